"""`simultaneous`: the effects of inputs that people choose (Li and Poirier 2001)."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import get_args

import numpy as np

from offstat.core.chains import Sampling
from offstat.core.checks import (
    require_choice,
    require_list,
    require_names,
    require_number,
)
from offstat.core.draws import generator
from offstat.core.errors import ConvergenceError, InputError, advise, counted, listing, unknown
from offstat.core.parallel import ExecutorLike, Pool
from offstat.io.formula import parse_formula
from offstat.io.table import Table
from offstat.io.terms import values_of
from offstat.models.blanks import complete_rows
from offstat.models.simultaneous.fitting import Fit, Method, Request, fitted
from offstat.models.simultaneous.result import Simultaneous
from offstat.models.simultaneous.sampling import Sampler
from offstat.models.simultaneous.structure import Structure, in_order
from offstat.models.simultaneous.system import Priors, Rows
from offstat.release.inputs import DataLike, as_input

MOST_GROUPS = 100


def simultaneous(
    data: DataLike,
    *,
    equations: Sequence[str],
    linear: Sequence[str] = (),
    uncorrelated: Sequence[Sequence[str]] = (),
    priors: Mapping[str, Sequence[float]] | None = None,
    restrictions: Sequence[str] = (),
    by: str | None = None,
    drop_blanks: bool = False,
    method: Method = "guarded",
    sampling: Sampling = Sampling(),
    seed: int | None = None,
    workers: int | None = None,
    executor: ExecutorLike | None = None,
) -> Simultaneous:
    """Fit a recursive system of binary and continuous equations whose errors are correlated.

    Parameters
    ----------
    data
        One row a person.
    equations
        One formula for each input and output, in any order, as in "smoker ~ price + age" and
        "weight ~ smoker + age". An outcome with two values is a probit.
    linear
        Binary outcomes to fit as continuous.
    uncorrelated
        Pairs or larger sets of outcomes whose errors' correlations are fixed at zero.
    priors
        The mean and sd of a normal prior, in the data's units, for any `outcome:term`.
    restrictions
        Terms that the equations leave out, each as `outcome:term`. Gives the Bayes factor for
        leaving them out, from a second fit that has them.
    by
        A column whose groups are fitted separately.
    drop_blanks
        Leave out the rows that have a blank. By default they are refused.
    method
        "guarded" leads with a linear fit of a binary input if its probit cannot be trusted.
        "paper" always leads with the probit.
    seed
        Makes the draws repeatable.
    workers
        Threads for the chains; by default, one a core.
    """
    require_choice("method", method, get_args(Method))
    formulas = in_order([parse_formula(text) for text in require_list("equations", equations)])
    names = list(dict.fromkeys(x.column for formula in formulas for x in formula.factors))
    if by in names:
        raise InputError(f"Column {by!r} makes the groups, so it cannot be in an equation too.")
    release = as_input(data, columns=[*names, by], allows=())
    table = release.table.select([*names, *filter(None, [by])])
    table = complete_rows(table, drop_blanks=drop_blanks)
    linear = require_names("linear", linear, least=0)
    structure = Structure.of(formulas, table, linear=linear, uncorrelated=uncorrelated)
    restrictions = require_names("restrictions", restrictions, least=0)
    if present := [name for name in restrictions if name in structure.coefficients]:
        raise InputError(
            f"restrictions is for terms that are left out, and the system already has {present[0]}."
        )
    request = Request(
        _priors({} if priors is None else priors, structure.with_terms(restrictions)),
        method,
        Sampler(sampling, Pool(workers, executor)),
    )
    terms = [x for e in structure.equations for x in (*e.terms.values(), (e.outcome,))]
    rows, rng = Rows(values_of(terms, table), len(table)), generator(seed)
    notes = []
    if dropped := len(release.table) - len(table):
        notes.append(f"It leaves out {counted(dropped, 'row')} with blanks.")
    if release.design.weight:
        notes.append("The release's weights and design are not used.")
    result = Simultaneous(
        origins=table.origins,
        codebook=table.entries([*names, by]),
        by=by,
        fits={},
        notes=tuple(notes),
    )
    for label, part in _groups(rows, table, by):
        with _in_group(result, label):
            own, left_out = _varying(structure, part) if by else (structure, ())
            fit = fitted(own, part, request, int(rng.integers(2**63)))
        result = replace(
            result, fits={**result.fits, label: replace(fit, notes=fit.notes + left_out)}
        )
    if restrictions:
        tests = {}
        for label, fit in result.fits.items():
            with _in_group(result, label):
                tests[label] = fit.evidence(restrictions)
        result = replace(result, restrictions=tuple(restrictions), tests=tests)
    for caution in result.cautions:
        advise(caution)
    return result


def _priors(priors: object, structure: Structure) -> Priors:
    if not isinstance(priors, Mapping):
        raise InputError("priors must give a mean and an sd by name, as in {'y:x': [0, 1]}.")
    checked = {}
    for name, pair in priors.items():
        if name not in structure.coefficients:
            raise unknown("coefficient", name, structure.coefficients)
        what = f"The prior of {name}"
        numbers = [require_number(what, x) for x in require_list(what, pair)]
        if len(numbers) != 2 or numbers[1] <= 0:
            raise InputError(f"{what} must be a mean and a positive sd, not {pair!r}.")
        checked[name] = numbers[0], numbers[1]
    return checked


def _groups(rows: Rows, table: Table, by: str | None) -> Iterator[tuple[str, Rows]]:
    if by is None:
        yield "", rows
        return
    groups = table.groups(by)
    if groups.size > MOST_GROUPS:
        raise InputError(f"Column {by!r} has over {MOST_GROUPS} groups. Merge some.")
    for code, level in enumerate(groups.levels):
        yield level, rows.take(np.flatnonzero(groups.codes == code))


def _varying(structure: Structure, rows: Rows) -> tuple[Structure, tuple[str, ...]]:
    """Without the controls that are zero throughout a group, and a note that names them."""
    absent = {
        name: None
        for equation in structure.equations
        for name, term in equation.terms.items()
        if not (structure.sources(term) or rows.column(term).any())
    }
    equations = [
        x._replace(terms={name: term for name, term in x.terms.items() if name not in absent})
        for x in structure.equations
    ]
    note = f"No row has {listing(absent)}, which the equations therefore leave out."
    return replace(structure, equations=tuple(equations)), (note,) * bool(absent)


@contextmanager
def _in_group(result: Simultaneous, label: str) -> Iterator[None]:
    """Name the group in an error, and give a partial fit as the result so far."""
    try:
        yield
    except (InputError, ConvergenceError) as error:
        error.args = (result.placed(label, str(error)),)
        if isinstance(error, ConvergenceError):
            last = {label: error.partial} if isinstance(error.partial, Fit) else {}
            error.partial = replace(result, fits={**result.fits, **last})
        raise
