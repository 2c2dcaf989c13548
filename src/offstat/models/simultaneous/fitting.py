"""One group's fit, and the guard against a probit input that rests on normal errors alone.

A probit input lets the shape of an output's errors inform its effect. If they are not normal, the
effect can be precise and absurd. So the input is also fitted as linear, which uses only the
instruments, and that fit leads unless the two bear each other out.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy import special

from offstat.core.arrays import Flags, Floats
from offstat.core.draws import generator
from offstat.core.errors import ConvergenceError, listing
from offstat.models.simultaneous.evidence import Evidence, evidence
from offstat.models.simultaneous.identification import classical
from offstat.models.simultaneous.sampling import Modes, Sampler, find_modes
from offstat.models.simultaneous.structure import Structure
from offstat.models.simultaneous.system import Priors, Rows, System
from offstat.results.display import number
from offstat.results.posterior import Posterior

Method: TypeAlias = Literal["guarded", "paper"]

WEAK_F = 10
TIED = 0.9
"""A correlation of errors that a probit reaches more often by misfit than in truth."""
MOST_GAP, NOTABLE_GAP = 2.0, 1.0
"""Between the two fits' effects, in sds of the linear one."""
BORROWED = 0.9
"""A probit fit whose sd is under this share of the linear one's owes that to its assumptions."""
NOT_NORMAL, UNEQUAL = 13.8, 3.3
"""Jarque and Bera's statistic, and a z for the variances, that the model exceeds once in 1,000."""


class Request(NamedTuple):
    """What is the same for every group."""

    priors: Priors
    method: Method
    sampler: Sampler


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Fit:
    """The leading system and its posterior. `rivals` has the guard's linear and probit fits."""

    system: System
    posterior: Posterior
    rows: Rows
    request: Request
    seed: int
    classical: pd.DataFrame
    modes: pd.DataFrame
    rivals: Mapping[str, Posterior] = field(default_factory=dict)
    cautions: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def structure(self) -> Structure:
        """That of the leading fit."""
        return self.system.structure

    def evidence(self, zero: Sequence[str]) -> Evidence:
        """For these being zero. Terms that the system leaves out are added, and it is refitted."""
        system, posterior, rng = self.system, self.posterior, generator(self.seed)
        if added := [name for name in zero if name not in posterior.draws]:
            structure = self.structure.with_terms(added)
            classical(structure, self.rows, self.request.priors)
            system = System.of(structure, self.rows, self.request.priors)
            posterior = self.request.sampler.posterior(system, rng)
        return evidence(system, posterior, zero, rng)


def fitted(structure: Structure, rows: Rows, request: Request, seed: int) -> Fit:
    """Check the system on these rows, and sample it."""
    table, rng = classical(structure, rows, request.priors), generator(seed)
    system, sampler = System.of(structure, rows, request.priors), request.sampler
    is_probit = np.array([equation.is_probit for equation in structure.equations])
    modes = find_modes(system, rng) if is_probit.any() else None
    peaks = pd.DataFrame() if modes is None else modes.table()

    def sampled(system: System, request: Request, modes: Modes | None = None) -> Fit:
        def as_fit(posterior: Posterior) -> Fit:
            return Fit(
                system=system,
                posterior=posterior,
                rows=rows,
                request=request,
                seed=seed,
                classical=table,
                modes=peaks,
                cautions=tuple(_weak(table)),
            )

        with ConvergenceError.presented(as_fit):
            return as_fit(sampler.posterior(system, rng, modes))

    is_exposed = structure.feeds & structure.free & is_probit[:, None]
    inputs = np.flatnonzero((is_exposed & ~is_probit).any(axis=1)).tolist()
    if not inputs:
        fit = sampled(system, request, modes)
        return _cautioned(
            fit,
            [f"{x}: the fit rests on normal errors." for x in _tied(structure, peaks, is_exposed)],
        )

    linear = structure.with_linear(inputs)
    of_inputs = [structure.coefficients[p] for p in np.flatnonzero(np.isin(system.owners, inputs))]
    plain = request._replace(priors={k: x for k, x in request.priors.items() if k not in of_inputs})
    robust = sampled(System.of(linear, rows, plain.priors), plain)
    doubts = list(_tied(structure, peaks, is_exposed))
    return _guarded(robust, lambda: sampled(system, request, modes), inputs, doubts)


def _guarded(robust: Fit, sample: Callable[[], Fit], inputs: list[int], doubts: list[str]) -> Fit:
    """Choose between the linear fit and the probit, which is not sampled if it is already out."""
    is_guarded = robust.request.method == "guarded"
    names = listing(robust.structure.names[k] for k in inputs)
    probit, rivals = None, {"linear": robust.posterior}
    notes: list[str] = []
    if not (doubts and is_guarded):
        try:
            probit = sample()
        except ConvergenceError:
            if not is_guarded:
                raise
            doubts = ["Its chains did not converge"]
    if probit is not None:
        rivals["probit"] = probit.posterior
        more, notes = _compared(probit, robust, inputs)
        doubts = doubts + more
    why = "".join(f" {doubt}." for doubt in doubts[:3])
    if probit is None or (doubts and is_guarded):
        caution = (
            f"The estimates treat {names} as linear, which is robust to errors that are not "
            f"normal, because the fit with a probit cannot be trusted.{why}"
        )
        return _cautioned(replace(robust, rivals=rivals), [caution])
    caution = f"The fit with {names} as a probit cannot be trusted, unlike the linear one.{why}"
    return _cautioned(replace(probit, rivals=rivals, notes=tuple(notes)), [caution] * bool(doubts))


def _compared(probit: Fit, robust: Fit, inputs: list[int]) -> tuple[list[str], list[str]]:
    """Reasons to doubt the probit fit, and lesser things to tell."""
    doubts, notes, structure = [], [], probit.structure
    for name, sources, j in structure.effects():
        if structure.equations[j].is_probit or not set(sources) & set(inputs):
            continue
        ours, theirs = probit.posterior.draws[name], robust.posterior.draws[name]
        gap = abs(ours.mean() - theirs.mean()) / theirs.std()
        both = (
            f"{name} is {number(ours.mean())} (sd {number(ours.std())}) with the probit and "
            f"{number(theirs.mean())} (sd {number(theirs.std())}) in the linear fit"
        )
        misfit = _misfit(probit, [k for k in sources if k in inputs], j)
        odd = f"The errors of {structure.names[j]} {misfit}, and {both}"
        if gap > MOST_GAP:
            doubts.append(f"The two disagree: {both}")
        elif misfit and ours.std() < BORROWED * theirs.std():
            doubts.append(odd)
        elif misfit and gap > NOTABLE_GAP:
            notes.append(f"{odd}.")
    return doubts, notes


def _misfit(fit: Fit, inputs: list[int], j: int) -> str | None:
    """How an output's errors depart from the model, if they clearly do."""
    structure, draws = fit.structure, fit.posterior.draws
    errors = fit.rows.values[structure.equations[j].outcome] - _fitted_values(fit, j)
    z = (errors - errors.mean()) / errors.std()
    if z.size * (np.mean(z**3) ** 2 / 6 + (np.mean(z**4) - 3) ** 2 / 24) > NOT_NORMAL:
        return "are not normal"
    for name, (k, output) in structure.correlations.items():
        if output == j and k in inputs:
            chosen = fit.rows.values[structure.equations[k].outcome]
            a = (2 * chosen - 1) * _fitted_values(fit, k)
            mills = np.exp(-a * a / 2 - special.log_ndtr(a)) / np.sqrt(2 * np.pi)
            excess = (z * z - 1 + draws[name].mean() ** 2 * a * mills) * (chosen - chosen.mean())
            if abs(excess.sum()) > UNEQUAL * np.linalg.norm(excess):
                return f"have a variance that depends on {structure.names[k]}"
    return None


def _fitted_values(fit: Fit, j: int) -> Floats:
    equation, total = fit.structure.equations[j], np.zeros(fit.rows.size)
    for name, term in equation.terms.items():
        total += fit.posterior.draws[f"{equation.name}:{name}"].mean() * fit.rows.column(term)
    return total


def _tied(structure: Structure, peaks: pd.DataFrame, is_exposed: Flags) -> Iterator[str]:
    for name, (k, j) in structure.correlations.items():
        if is_exposed[k, j] and abs(value := peaks[name].iloc[0]) > TIED:
            yield f"At the probit fit's highest mode, {name} is {value:.3f}"


def _weak(table: pd.DataFrame) -> Iterator[str]:
    weak = table["conditional_f"][table["conditional_f"] < WEAK_F]
    if len(weak):
        names = listing((f"{name} (F {f:.1f})" for name, f in weak.items()), 4)
        yield (
            f"The instruments are weak for {names}: with a first-stage F under {WEAK_F}, an "
            "estimate leans on the prior and towards least squares."
        )


def _cautioned(fit: Fit, cautions: Sequence[str]) -> Fit:
    return replace(fit, cautions=(*cautions, *fit.cautions))
