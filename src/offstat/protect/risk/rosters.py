"""The risk of published households, to an intruder who knows their rosters.

Households of different sizes never match, so each size is a survey of its own, with one row a
household, and gets its own mixture.
"""

import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from numpy.random import Generator

from offstat.core.arrays import Codes, Floats, Ints
from offstat.core.chains import Sampling, run_ensemble
from offstat.core.parallel import Pool
from offstat.io.categories import Categories
from offstat.io.codebook import Blank
from offstat.io.table import Table
from offstat.protect.risk.intruder import BELIEVED, MODEL_MARGIN, Exposure, Intruder
from offstat.protect.risk.latent import QUICK, Model, Outsiders, latent_class
from offstat.protect.risk.survey import TOTALS, Estimate, Settings, Survey, totals
from offstat.protect.rosters import Rosters, roster_numbers, sorting_order
from offstat.release.known import patterns, structure_of
from offstat.release.release import Release
from offstat.release.steps import Recoding
from offstat.results.posterior import Posterior

LEAST_MODELLED = 10
"""With fewer households of a size than this, nobody outside the sample is taken to match them."""


@dataclass(frozen=True, eq=False)
class _Part:
    """The households of one size."""

    rows: Ints
    places: Sequence[tuple[int, Ints]]
    survey: Survey

    @property
    def is_modelled(self) -> bool:
        return len(self.rows) >= LEAST_MODELLED and not self.survey.is_census


def _parts(
    columns: Mapping[str, Categories], fixed: Sequence[Codes], homes: Codes, weights: Floats
) -> Iterator[_Part]:
    """The keys come in their `sorting_order`, after the fixed columns."""
    shared = sorting_order(columns, homes)
    entries = [*(Categories.of(pd.Series(x)) for x in fixed), *(columns[name] for name in shared)]
    codes = [entry.codes for entry in entries]
    rosters = Rosters.of(homes, codes, [False] * len(fixed) + list(shared.values()))
    for rows in rosters.by_size:
        places = rosters.places(rows)
        wide = {
            str(i): Categories(codes[j][where], pd.RangeIndex(entries[j].size))
            for i, (j, where) in enumerate(places)
        }
        yield _Part(rows, places, Survey(Table.from_categories(wide), wide, weights[rows].mean(1)))


@dataclass(frozen=True, eq=False)
class RosterIntruder:
    """Scores candidates in records: every member of a matched household is matched.

    Members are sorted by their recoded keys, so there is one fit for each recoding.
    """

    survey: Survey
    household: str
    seed: int
    workers: int | None = None
    _fits: dict[bytes, list[Intruder]] = field(default_factory=dict)
    _locks: dict[bytes, threading.Lock] = field(default_factory=dict)

    def __reduce__(self) -> tuple[type, tuple[Survey, str, int, int | None]]:
        return RosterIntruder, (self.survey, self.household, self.seed, self.workers)

    def exposure(self, release: Release) -> Exposure:
        """A key that PRAM or a swap changed counts as blank, since an intruder can ignore it."""
        table, columns = self.survey.table, dict(self.survey.columns)
        for step in release.mechanism:
            if isinstance(step, Recoding) and step.column in columns:
                columns[step.column] = step.apply(table)
                table = table.with_column(step.column, columns[step.column])
        fixed = patterns(table, structure_of(release.mechanism), list(columns))
        homes = table.groups(self.household).codes
        fixed = fixed if columns else [np.zeros_like(homes)]  # the size alone is then the roster
        parts = list(_parts(columns, fixed, homes, self.survey.weights))
        published, is_hidden = release.input_rows, [np.zeros(len(table), np.bool_)] * len(fixed)
        for name in sorting_order(columns, homes):
            true, shown = columns[name], release.table.categories(name)
            codes = pd.Index(true.levels).get_indexer(pd.Index(shown.levels))[shown.codes]
            is_hidden.append(np.zeros(len(table), np.bool_))
            is_hidden[-1][published] = codes != true.codes[published]
        is_in = np.isin(np.arange(len(table)), published)
        risk, bound, claims, known = np.zeros(len(table)), 0.0, 0, 0.0
        for part, intruder in zip(parts, self._fitted(parts), strict=True):
            wide = {
                name: column.blanked(is_hidden[j][where], Blank.SUPPRESSED)
                for (name, column), (j, where) in zip(
                    part.survey.columns.items(), part.places, strict=True
                )
            }
            found = intruder.exposure(Release(Table.from_categories(wide)))
            own, size = found.risk * is_in[part.rows[:, 0]], part.rows.shape[1]
            risk[part.rows] = own[:, None]
            share = size * own.sum() / found.correct
            bound, known = bound + share * found.bound, known + size * found.if_known
            claims += size * int(np.sum(own >= BELIEVED))
        return Exposure(float(risk.sum()), bound, claims, min(known, published.size), risk)

    def _fitted(self, parts: Sequence[_Part]) -> list[Intruder]:
        key = b"".join(part.survey.cells.codes.tobytes() for part in parts)
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._fits:
                self._fits[key] = _fit(parts, np.random.default_rng(self.seed), Pool(self.workers))
            return self._fits[key]


def _fit(parts: Sequence[_Part], rng: Generator, pool: Pool) -> list[Intruder]:
    """Run chains of all the sizes until they agree on the total."""

    def intruders(chains: Sequence[list[list[Outsiders]]]) -> list[Intruder]:
        by_part = zip(parts, zip(*chains, strict=True), strict=True)
        return [Intruder(part.survey, own if part.is_modelled else []) for part, own in by_part]

    def error(chains: Sequence[list[list[Outsiders]]]) -> float:
        found = [x.exposure(Release(x.survey.table)) for x in intruders(chains)]
        sizes = np.array([part.rows.shape[1] for part in parts])
        margin = MODEL_MARGIN * sizes @ [x.correct for x in found]
        return float(
            np.linalg.norm(sizes * [x.chain_error for x in found]) / max(margin, sizes.max())
        )

    models = [Model.of(part.survey, QUICK) if part.is_modelled else None for part in parts]
    return run_ensemble(
        _run_chain, models, error=error, finish=intruders, sampling=Sampling(), rng=rng, pool=pool
    )


def _run_chain(models: Sequence[Model | None], rng: Generator) -> list[list[Outsiders]]:
    return [[] if model is None else list(model.draws(rng)) for model in models]


def by_household(survey: Survey, homes: Codes) -> Survey:
    """One row a household, with its own keys and, as one more, its members'."""
    shared = sorting_order(survey.columns, homes)
    first = np.unique(homes, return_index=True)[1]
    columns = {n: replace(x, codes=x.codes[first]) for n, x in survey.columns.items() if shared[n]}
    members = roster_numbers(homes, [x.codes for n, x in survey.columns.items() if not shared[n]])
    columns["members' keys"] = Categories.of(pd.Series(members[first]))
    weights = np.bincount(homes, survey.weights) / np.bincount(homes)
    table = replace(Table.from_categories(columns), origins=survey.table.origins)
    table = replace(table, codebook={**table.codebook, **survey.table.entries(survey.columns)})
    return Survey(table, columns, np.asarray(weights, np.float64))


def roster_estimate(
    people: Survey, homes: Codes, households: Survey, settings: Settings
) -> Estimate:
    """The default estimator for each size, put together by the cells of `households`."""
    p_unique, risk = np.empty((2, len(households.cells.size)))
    drawn, certain = [], np.zeros(len(TOTALS))
    for part in _parts(people.columns, [], homes, people.weights):
        size = part.survey.cells.size
        fit = Estimate((size == 1) * 1.0, 1 / size)
        if part.is_modelled:
            fit = latent_class(part.survey, settings)
        if fit.posterior is None:
            certain += totals(size, fit.p_unique, fit.risk)
        else:
            chains = settings.sampling.chains
            drawn.append(np.stack([fit.posterior.draws[name][:chains] for name in TOTALS], -1))
        cell, own = households.cells.of_record[homes[part.rows[:, 0]]], part.survey.cells.of_record
        p_unique[cell], risk[cell] = fit.p_unique[own], fit.risk[own]
    if not drawn:
        return Estimate(p_unique, risk)
    # The sizes' model errors go the same way, so their draws are added rank by rank.
    shape = drawn[0].shape
    ranks = np.argsort(np.argsort(drawn[0].reshape(-1, len(TOTALS)), axis=0), axis=0)
    summed = certain + np.sum([np.sort(x.reshape(ranks.shape), axis=0) for x in drawn], axis=0)
    summed = np.take_along_axis(summed, ranks, axis=0).reshape(shape)
    return Estimate(
        p_unique,
        risk,
        posterior=Posterior(dict(zip(TOTALS, np.moveaxis(summed, -1, 0), strict=True))),
    )
