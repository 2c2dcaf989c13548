"""Posterior draws of means, totals and ratios from merged areas, under gamma models."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from offstat.analyse.areas import rates
from offstat.analyse.areas.gamma import Sums, effective_counts, stopping_likelihood
from offstat.analyse.areas.totals import Totals
from offstat.core.arrays import Floats
from offstat.core.chains import Draws, Sampling, run_chains
from offstat.core.checks import which_rows
from offstat.core.errors import InputError
from offstat.core.parallel import Pool

DRAWS, LEAST_AREAS = 5000, 5


class Model(NamedTuple):
    """`rule` is the n and p of the paper's posterior, or None for the default one."""

    totals: Totals
    rule: tuple[int, float] | None
    sampling: Sampling
    rng: Generator

    def mean(self, column: str) -> Draws:
        """The population's mean, its total if its size is known, and the values' shape."""
        sums, shapes = self._fitted(column)
        rate, population = sums.rates(shapes, self.rng), self.totals.population
        if population is None:
            return {"mean": shapes / rate, "shape": shapes}
        unseen = self.rng.standard_gamma((population - sums.counts.sum()) * shapes) / rate
        total = sums.totals.sum() + unseen
        return {"mean": total / population, "total": total, "shape": shapes}

    def ratio(self, column: str, denominator: str, pool: Pool) -> Draws:
        """The ratio of the population's totals, and the mean of its units' own rates."""
        (x, sizes), y = self._fitted(denominator), self._positive(column)
        size_shape, ratios = float(sizes.mean()), y / x.totals
        effective = effective_counts(x.counts, size_shape)
        sums = Sums(effective, effective * ratios)
        shapes = sums.shapes(sizes.size, self.rng).reshape(sizes.shape)
        finish = partial(self._with_ratio, y, x.totals, sums)
        if self.rule is None:
            return finish({"mean_rate": shapes / sums.rates(shapes, self.rng)})
        data = rates.Rates(x.counts.astype(np.int64), ratios, size_shape, self.rule[1])
        return run_chains(
            rates.advance,
            data,
            start=rates.start(data, float(shapes.mean())),
            finish=finish,
            sampling=self.sampling,
            rng=self.rng,
            pool=pool,
        )

    def _with_ratio(self, y: Floats, x: Floats, sums: Sums, draws: Draws) -> Draws:
        """Condition on the sample's own ratio, which stays right if rates vary with size."""
        like = draws["mean_rate"]
        precision = sums.shapes(like.size, self.rng).reshape(like.shape)
        precision *= x.sum() ** 2 / (np.square(x) / sums.counts).sum()
        factor, unsampled = precision / self.rng.standard_gamma(precision), self.totals.unsampled
        if 0 < unsampled < 1:
            unseen = precision * unsampled / (1 - unsampled)
            factor *= self.rng.standard_gamma(unseen) / unseen
        return {"ratio": y.sum() / x.sum() * (1 + unsampled * (factor - 1)), **draws}

    def _fitted(self, column: str) -> tuple[Sums, Floats]:
        counts, factor = self.totals.counts, None
        sums = Sums(counts, self._positive(column), paper=self.rule is not None)
        if self.rule is not None and self.totals.may_be_linear:
            # The last aggregate took whatever was left.
            last = np.argmax(self.totals.index) if self.totals.step else -1
            factor = partial(stopping_likelihood, np.delete(counts, last), *self.rule, self.rng)
        chains, draws = self.sampling.chains, self.sampling.draws or DRAWS
        return sums, sums.shapes(chains * draws, self.rng, factor).reshape(chains, draws)

    def _positive(self, column: str) -> Floats:
        step, totals = self.totals.step, self.totals.column(column)
        if step is not None and not step.is_simple:
            fault = "a simple random sample"
        elif totals.size < LEAST_AREAS:
            fault = f"{LEAST_AREAS} merged areas"
        elif (totals <= 0).any():
            fault = f"positive totals, which {column!r} lacks in {which_rows(totals <= 0)}"
        else:
            return totals
        raise InputError(f"The gamma model needs {fault}. Use method='design'.")
