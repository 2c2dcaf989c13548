"""`audit_release`: test a public file as an intruder would."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from numpy.random import Generator

from offstat.core.arrays import Ints
from offstat.core.checks import require_names
from offstat.core.draws import generator
from offstat.core.errors import InputError
from offstat.core.parallel import ExecutorLike, Pool
from offstat.core.secrecy import Secret
from offstat.io.table import Table
from offstat.protect.risk.survey import read_survey
from offstat.release.arranging import arranged
from offstat.release.inputs import DataLike, as_input
from offstat.release.known import structure_of
from offstat.release.release import Release
from offstat.release.steps import Step
from offstat.workflow.audit.files import Files
from offstat.workflow.audit.judging import run_audit
from offstat.workflow.audit.matching import Knowledge
from offstat.workflow.audit.recognising import household_columns
from offstat.workflow.audit.registers import in_the_register
from offstat.workflow.audit.relating import unrelated
from offstat.workflow.audit.result import Audit
from offstat.workflow.job import Limits, parse

AUDITED_LIMITS = ("k", "correct", "claims", "record_risk")


def audit_release(
    public: DataLike,
    original: DataLike,
    *,
    keys: Sequence[str],
    amounts: Sequence[str] = (),
    register: DataLike | None = None,
    id: str | None = None,
    household: str | None = None,
    weight: str | None = None,
    population: float | None = None,
    limits: Mapping[str, Any] | None = None,
    seed: int | None = None,
    workers: int | None = None,
    executor: ExecutorLike | None = None,
) -> Audit:
    """Match a public file to a register, and try to restore its protected values.

    Without limits, the verdict is to refuse if a record is singled out or a value is restored.

    Parameters
    ----------
    public
        A release, its folder, or a file that another tool protected.
    original
        The confidential records that it was made from.
    keys
        The columns that an intruder may know.
    amounts
        Numbers that an intruder knows too.
    register
        The population, with the keys coded as in the original. By default one is simulated.
    id
        The column that names people in the original and the register. Without it, the register is
        taken to have every respondent as the original does.
    household
        The household's number, if it is not recognised. Rosters are matched where it is published.
    weight, population
        The original's survey weight, or the size of the population, for the predicted risk and a
        simulated register. A release supplies its weight. With neither, the intruder knows who
        took part.
    limits
        The office's k, correct, claims and record_risk, as in a job file.
    seed
        Makes the result repeatable.
    workers
        The number of threads; by default, one for each core.
    executor
        Runs the risk model's chains in place of threads.
    """
    names, numbers = (
        require_names("keys", keys, least=0),
        require_names("amounts", amounts, least=0),
    )
    if not (names or numbers) or set(names) & set(numbers):
        raise InputError("Name what an intruder may know, each column as a key or as an amount.")
    policy = None if not limits else parse(limits, Limits, "limits")
    for name in set(limits or ()) - set(AUDITED_LIMITS):
        raise InputError(f"The audit does not test the limit {name}. Leave it out.")
    table = as_input(original, columns=[*names, *numbers, id, household], allows=[]).table
    rng, weights = generator(seed), None
    release, source = _as_saved(as_input(public, columns=[], allows=[]), [*names, *numbers], rng)
    try:
        release = as_input(release, columns=[*names, *numbers], allows=[Step])
    except InputError as error:
        raise unrelated(
            str(error).partition(". ")[0].rstrip(".").replace("There is", "it has")
        ) from None
    if weight is None and population is None and release.design.weight in table.frame:
        weight = release.design.weight
    if weight is not None or population is not None:
        weights = read_survey(
            table, keys=[], weight=weight, population=population, least_keys=0
        ).weights
    listed = None if register is None else as_input(register, columns=[], allows=[]).table
    if household is not None and listed is not None and household in release.table.frame:
        with in_the_register():
            listed.find(household)
    if household is None and not release.cleared:
        release, household = _with_households(release, table, [*names, *numbers, str(id)])
    files = Files.of(release, table, names, household, source, rng)
    known = Knowledge("", names, numbers, policy)
    return run_audit(files, [known], listed, id, weights, rng, Pool(workers, executor))


def _with_households(
    public: Release, original: Table, known: Sequence[str]
) -> tuple[Release, str | None]:
    """Another tool's file, with any household numbers under the original's name for them."""
    if (found := household_columns(public.table, original, known)) is None:
        return public, None
    table, (name, own) = public.table, found
    if name != own:
        others = table.select(other for other in table.frame.columns if other != name)
        table = others.with_column(own, table.categories(name))
    return replace(public, table=table), own


def _as_saved(
    release: Release, known: Sequence[str], rng: Generator
) -> tuple[Release, Ints | None]:
    """A release that is still in memory, as saving would leave it, with each row's source."""
    if not release.hidden and not release.amounts:
        return release, None
    wanted = {*release.named, *(release.table.find(name) for name in known)}
    names = [name for name in release.data.columns if name in wanted]
    secret = Secret.of(rng.bytes(16))
    table, order = arranged(release.table.select(names), structure_of(release.mechanism), secret)
    draws = {name: replace(x, codes=x.codes[:, order]) for name, x in release.draws.items()}
    saved = Release(
        table.rows(order), release.mechanism, release.design, cleared=tuple(names), draws=draws
    )
    return saved, release.input_rows[order]
