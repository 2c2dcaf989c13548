"""The risk of a protected file, to an intruder who knows the keys and the mechanism.

One fit of the mixture to the original keys serves every candidate. A published row stands for a
set of original cells: a recoded value for its band, and a blank for the levels that it may hide.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.random import Generator

from offstat.core.arrays import Codes, Flags, Floats, Ints
from offstat.core.cells import ANY, Cells, find_cells, side_by_side, sum_matches
from offstat.core.chains import Sampling, run_ensemble
from offstat.core.deferred import sparse
from offstat.core.diagnostics import between_chain_error
from offstat.core.parallel import Pool, checkpoint
from offstat.io.codebook import BLANKS, Blank
from offstat.protect.risk.latent import QUICK, Model, Outsiders
from offstat.protect.risk.poisson import mean_inverse
from offstat.protect.risk.survey import Survey
from offstat.release.known import history_of
from offstat.release.release import Release
from offstat.release.steps import Pram, Recoding, Suppression
from offstat.stats.design import identity
from offstat.stats.mixture import cell_masses, level_starts

MODEL_MARGIN = 0.1
"""The allowance for model error in the expected right matches."""
BELIEVED = 0.5


class Exposure(NamedTuple):
    """What an intruder who tries every record would achieve.

    `correct` is the expected number of right matches for an intruder who rules out the cells that
    are published whole. `bound` is for one who also works through the published counts and the
    order of the suppression rule, and adds the allowances for model and Monte Carlo error.
    `claims` counts the matches that this intruder would believe, and `if_known` the right matches
    of one who knows who is in the sample. With amounts, `linked` is the right matches on them,
    and `close` the share of their values that are published to within 10%, in records.
    """

    correct: float
    bound: float
    claims: int
    if_known: float
    risk: Floats
    chain_error: float = 0.0
    linked: float = math.nan
    close: float = math.nan
    by_amount: Mapping[str, "Exposure"] = {}
    """For an intruder who knows any one amount: the exposure with each, and with none as ""."""


class _Key(NamedTuple):
    """One key as the intruder sees it: recoded, and perhaps blanked or randomised.

    `merged` takes the original levels to the recoded ones. `truth` and `shown` are each record's
    recoded and published level. `reach` flags the levels that a blank may hide. `matrices` are
    those of PRAM, and `matrix_of` says which applied to each record.
    """

    merged: Ints
    truth: Codes
    shown: Codes
    reach: Flags
    matrices: Floats | None
    matrix_of: Ints


@dataclass(frozen=True, eq=False)
class Intruder:
    """Posterior draws of the population outside a survey, by chain. A census has none."""

    survey: Survey
    chains: Sequence[Sequence[Outsiders]]

    @classmethod
    def of(
        cls, survey: Survey, *, sampling: Sampling, rng: Generator, pool: Pool
    ) -> tuple[Self, Exposure]:
        """Fit the mixture until its chains agree; also return the unprotected file's exposure."""
        fits: list[tuple[Self, Exposure]] = []

        def error(chains: Sequence[Sequence[Outsiders]]) -> float:
            intruder = cls(survey, chains)
            exposure = intruder.exposure(Release(survey.table))
            fits.append((intruder, exposure))
            return exposure.chain_error / max(MODEL_MARGIN * exposure.correct, 1.0)

        if survey.is_census or not survey.columns:
            error([])
            return fits[-1]
        model = Model.of(survey, QUICK._replace(draws=sampling.draws or QUICK.draws))
        return run_ensemble(
            _run_chain,
            model,
            error=error,
            finish=lambda _: fits[-1],
            sampling=sampling,
            rng=rng,
            pool=pool,
        )

    def exposure(self, release: Release) -> Exposure:
        """Score a protected version of the survey."""
        if not self.survey.columns:  # with no keys, a match is a blind guess
            blind = self.survey.fraction
            return Exposure(
                blind, blind, 0, 1.0, np.full(self.survey.records, 1 / self.survey.population)
            )
        keys = [self._key(release, name) for name in self.survey.columns]
        # A match can be right only where PRAM left every key as it was.
        intact = np.logical_and.reduce([(k.shown == k.truth) | (k.shown == ANY) for k in keys])
        risk = np.zeros(intact.size)
        if not intact.any():
            return Exposure(0.0, 0.0, 0, 0.0, risk)
        cells = find_cells([key.truth for key in keys])
        rows = find_cells([key.shown if intact.all() else key.shown[intact] for key in keys])
        masses, home = self._masses(keys, rows.codes), cells.of_record[intact]
        inside, outside = _matches(cells, rows, home, masses, None)
        plain = informed = _chances(inside, outside)
        if (rows.codes == ANY).any():
            inside, outside = self._informed(release, keys, cells, rows, home, masses)
            informed = _chances(inside, outside)
        risk[intact] = plain.mean(axis=0)[rows.of_record]
        belief = informed.mean(axis=0)[rows.of_record] * self._unchanged(keys, rows, intact)
        totals = informed @ rows.size
        correct, error = float(risk.sum()), 0.0
        bound = max(float(totals.mean()), correct)
        if self.chains:
            error = float(between_chain_error(totals.reshape(len(self.chains), -1, 1))[0])
            bound = (1 + MODEL_MARGIN) * bound + error
        claims, known = int((belief >= BELIEVED).sum()), float((rows.size / inside).sum())
        return Exposure(correct, bound, claims, known, risk, error)

    def _informed(
        self,
        release: Release,
        keys: Sequence[_Key],
        cells: Cells,
        rows: Cells,
        home: Ints,
        masses: Floats,
    ) -> tuple[Ints, Floats]:
        """Each row's matches in and outside the sample, for an intruder who uses every clue."""
        reach, blank = [key.reach for key in keys], (rows.codes == ANY).any(axis=1)
        masses = masses.copy()
        masses[blank] = self._masses(keys, rows.codes[blank], reach)
        inside, outside = _matches(cells, rows, home, masses, reach)
        if not _is_pooled(release, list(self.survey.columns)):
            return inside, outside
        # Under this rule the sample's matches are the row's own group: the others went to earlier
        # groups, and are taken to carry off a like share of the population's matches.
        return rows.size, outside * (rows.size / inside)[:, None]

    def _key(self, release: Release, name: str) -> _Key:
        original = truth = self.survey.columns[name]
        history = history_of(release.mechanism, name)
        table = self.survey.table
        for step in history:
            if isinstance(step, Recoding):
                truth = step.apply(table)
                table = table.with_column(name, truth)
        prams = [step for step in history if isinstance(step, Pram)]
        labels = truth.levels
        for step in prams:
            kept = {*step.levels, *BLANKS}
            labels = [label if label in kept else Blank.RARE.value for label in labels]
        levels = pd.Index(dict.fromkeys([*labels, *(x for step in prams for x in step.levels)]))
        true = levels.get_indexer(pd.Index(labels)).astype(np.int32)[truth.codes]
        merged = np.zeros(original.size, np.int64)
        merged[original.codes] = true
        published = release.table.categories(name)
        shown = levels.get_indexer(pd.Index(published.levels)).astype(np.int32)[published.codes]
        blank = published.is_blank(Blank.SUPPRESSED)
        reach = np.ones(len(levels), np.bool_)
        if history and isinstance(last := history[-1], Suppression) and not prams:
            # The published counts show which listed levels were never blanked.
            unlisted = ~levels.isin(list(last.counts.get(name, ())))
            hidden = np.bincount(true[blank], minlength=len(levels)) > 0
            reach = hidden | (unlisted & (hidden & unlisted).any())
        matrices, matrix_of = None, np.zeros(len(true), np.int64)
        for step in prams:
            factor = np.array([part.over(list(levels)) for part in step.transitions])
            matrices = factor if matrices is None else matrices @ factor
            matrix_of = np.maximum(matrix_of, step.transition_of(release.table))
        return _Key(merged, true, shown, reach, matrices, matrix_of)

    def _profiles(
        self, keys: Sequence[_Key], draws: Sequence[Outsiders], reach: Sequence[Flags] | None = None
    ) -> Iterator[tuple[Floats, Floats]]:
        """Each draw, with its profiles over the keys' recoded levels and then a blank."""
        merges = []
        for j, key in enumerate(keys):
            merge = identity(key.reach.size)[key.merged].T
            blank = np.ones(key.merged.size) if reach is None else reach[j][key.merged] * 1.0
            merges.append(sparse.vstack([merge, sparse.csr_array(blank[None])]))
        merged = sparse.block_diag(merges, format="csr")
        for by_class, profiles in draws:
            checkpoint()
            yield by_class, merged @ profiles[: merged.shape[1]]

    def _masses(
        self, keys: Sequence[_Key], rows: Codes, reach: Sequence[Flags] | None = None
    ) -> Floats:
        """For each published row and draw, the mean number of outsiders whose keys fit it."""
        draws = [draw for chain in self.chains for draw in chain]
        if not draws:
            return np.zeros((len(rows), 1))
        sizes = [key.reach.size + 1 for key in keys]
        levels = np.add(rows % np.array(sizes), level_starts(sizes)[:-1], dtype=np.int32, order="C")
        masses = np.empty((len(rows), len(draws)))
        for i, draw in enumerate(self._profiles(keys, draws, reach)):
            masses[:, i] = cell_masses(levels, *draw)
        return masses

    def _unchanged(self, keys: Sequence[_Key], rows: Cells, intact: Flags) -> Floats | float:
        """The intruder's chance that PRAM left a record's keys alone, given what is published."""
        if all(key.matrices is None for key in keys):
            return 1.0
        width, strata = len(keys), [key.matrix_of[intact] for key in keys]
        kinds = find_cells(np.hstack([rows.codes[rows.of_record], side_by_side(strata)]))
        draws = [draw for chain in self.chains for draw in chain] or [self._independence()]
        blocks = [
            (key.reach.size + 1, 1 if key.matrices is None else len(key.matrices)) for key in keys
        ]
        size, count = np.array(blocks).T
        place = kinds.codes[:, :width] % size + kinds.codes[:, width:] * size
        levels = np.add(place, level_starts(list(size * count))[:-1], dtype=np.int32, order="C")
        stayed, seen = np.zeros(len(levels)), np.zeros(len(levels))
        for by_class, merged in self._profiles(keys, draws):
            by_key = np.split(merged, np.cumsum(size)[:-1])
            parts = [_after_pram(k.matrices, p) for k, p in zip(keys, by_key, strict=True)]
            for total, profiles in zip((stayed, seen), zip(*parts, strict=True), strict=True):
                total += cell_masses(levels, by_class, np.vstack(profiles))
        return (stayed / np.maximum(seen, 1e-300))[kinds.of_record]

    def _independence(self) -> Outsiders:
        """A census has no fit, so its keys are taken as independent for the beliefs about PRAM."""
        counts = np.concatenate([column.counts for column in self.survey.columns.values()])
        return Outsiders(np.ones(8), np.repeat(counts[:, None] / self.survey.records, 8, axis=1))


def _run_chain(model: Model, rng: Generator) -> list[Outsiders]:
    return list(model.draws(rng))


def _matches(
    cells: Cells, rows: Cells, home: Ints, masses: Floats, reach: Sequence[Flags] | None
) -> tuple[Ints, Floats]:
    """For each published row, the original records and the mean outsiders who could be it.

    `home` is each record's cell. A cell with a complete record is never blanked, so it is ruled
    out for the rows that have a blank.
    """
    cell = np.empty(len(rows.size), np.int64)
    cell[rows.of_record] = home
    inside, blank = cells.size[cell], (rows.codes == ANY).any(axis=1)
    if not blank.any():
        return inside, masses
    unseen = np.ones(len(cells.size), np.bool_)
    unseen[cell[~blank]] = False
    queries, sizes = rows.codes[blank], cells.size[unseen, None].astype(np.float64)
    inside[blank] = np.maximum(sum_matches(queries, cells.codes[unseen], sizes, reach)[:, 0], 1)
    outside = masses.copy()
    outside[blank] -= sum_matches(queries, rows.codes[~blank], masses[~blank], reach)
    return inside, np.maximum(outside, 0)


def _chances(inside: Ints, outside: Floats) -> Floats:
    """The chance that a match is right, as (draw, row)."""
    return np.array([mean_inverse(inside, draw.copy()) for draw in outside.T])


def _is_pooled(release: Release, keys: Sequence[str]) -> bool:
    """Whether the published rows are exactly the groups of one pooled suppression."""
    steps = [s for s in release.mechanism if set(s.changes) & set(keys)]
    if any(isinstance(step, Pram) for step in steps) or not steps:
        return False
    return isinstance(steps[-1], Suppression) and steps[-1].rule == "pooled"


def _after_pram(matrices: Floats | None, profile: Floats) -> tuple[Floats, Floats]:
    """Profiles of being published as a level: by staying in it, and by any route."""
    if matrices is None:
        return profile, profile
    levels, blank = profile[:-1], profile[-1:]
    stayed = [part for m in matrices for part in (np.diag(m)[:, None] * levels, blank)]
    return np.vstack(stayed), np.vstack([part for m in matrices for part in (m.T @ levels, blank)])
