"""The default: the weighted mean of the amounts, with the design's variance.

It takes no variance from the widths, so bounds that are too narrow do no harm.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from offstat.analyse.intervals.filling import Filled
from offstat.core.arrays import Floats, Ints
from offstat.core.parallel import checkpoint
from offstat.stats.variance import Scores, Variance

SCORES_A_BATCH = 2_000_000


class Linear(NamedTuple):
    """An estimate from `size` amounts, the scores of `records`, and the variance of assumptions."""

    estimate: float
    size: int
    records: Ints
    scores: Floats
    assumed: float = 0.0


class DesignMean(NamedTuple):
    """An estimate with its sampling variance, and the variance of what had to be assumed."""

    estimate: float
    variance: float
    assumed: float
    skewness: float
    freedom: int

    @property
    def sd(self) -> float:
        """Of both together."""
        return float(np.sqrt(self.variance + self.assumed))

    def interval(self, upper_tail: float) -> tuple[float, float]:
        """The union of Student's interval and Hall's (1992), which allows for skewness."""
        t, k = special.stdtrit(self.freedom, upper_tail), self.skewness
        q = np.array([t, -t]) - k / 6
        root = np.cbrt(1 + k * q)
        reach = np.maximum(3 * q / (root**2 + root + 1) * [1, -1], t)  # 3 (root - 1) / k
        below, above = np.sqrt(
            reach**2 * self.variance + special.ndtri(upper_tail) ** 2 * self.assumed
        )
        return self.estimate - below, self.estimate + above


class Design(NamedTuple):
    """The variance that `mean` uses, and the effect of any clusters that are not published."""

    variance: Variance
    effect: float

    def means(self, estimates: Iterable[Linear]) -> list[DesignMean]:
        """Give each estimate its variance."""
        means = []
        for batch in _batches(estimates):
            starts = np.cumsum([0, *(x.records.size for x in batch)])
            entries = [
                np.concatenate([getattr(x, n) for x in batch]) for n in ("scores", "records")
            ]
            shape = (len(self.variance.sample.weights), len(batch))
            scores = sparse.csc_array((*entries, starts), shape).tocsr()
            variances = self.variance.of(Scores(scores)) * self.effect
            owner = np.repeat(np.arange(len(batch)), np.diff(starts))
            reach = self.variance.sample.clusters_in(entries[1], owner, len(batch))
            for x, variance, k, clusters in zip(
                batch, variances, self.variance.skewness(scores), reach.tolist(), strict=True
            ):
                freedom = min(max(min(x.size, clusters) - 1, 1), self.variance.freedom)
                means.append(DesignMean(x.estimate, variance, x.assumed, k, freedom))
        return means


def plain_mean(values: Floats, weights: Floats, records: Ints) -> Linear:
    """The weighted mean of amounts that were given."""
    shares = weights / weights.sum()
    mean = float(shares @ values)
    return Linear(mean, len(values), records, shares * (values - mean))


def filled_mean(filled: Filled, records: Ints, members: Ints) -> Linear:
    """The mean of some `members` of those filled together, who are the sample's `records`."""
    own = filled.answers.weights[members]
    mean = plain_mean(filled.values[members], own, members)
    shares = np.zeros(len(records))
    shares[members] = own / own.sum()
    scores, assumed = filled.influence(shares)
    scores[members] += mean.scores
    return mean._replace(records=records[scores != 0], scores=scores[scores != 0], assumed=assumed)


def _batches(estimates: Iterable[Linear]) -> Iterator[Sequence[Linear]]:
    batch, size = [], 0
    for estimate in estimates:
        checkpoint()
        batch.append(estimate)
        size += estimate.records.size
        if size > SCORES_A_BATCH:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
