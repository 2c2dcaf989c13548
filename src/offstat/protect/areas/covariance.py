"""The design covariance of the grand totals, without the entries that would expose a respondent.

Such an entry is in effect the whole sample's sum of a square or a product. With the merged areas'
totals, it gives the sum of the records' deviations from their areas' means, squared or multiplied.
"""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from offstat.core.arrays import Flags, Floats, Ints
from offstat.protect.areas.rules import remainders_of, sums_by
from offstat.stats.design import Sample
from offstat.stats.variance import Scores, Variance

LEAST_UNKNOWNS = 10
"""Respondents, less one for each total that is published, for every column that is."""
LARGEST, MOST_SHARE = 3, 0.9
"""So many respondents must hold less of a sum: one of three could solve for the other two."""


def covariance(scores: Floats, sample: Sample) -> Floats:
    """Of the sums of the columns of `scores`, which are weighted already."""
    size, variance = scores.shape[1], Variance(sample)
    scale = np.abs(scores).sum(axis=0)
    own = [variance.of(Scores(sparse.csr_array(x[:, None])))[0] for x in (scores / scale).T]
    result = np.diag(own)
    for i, j in itertools.combinations(range(size), 2):
        difference = scores[:, [i]] / scale[i] - scores[:, [j]] / scale[j]
        apart = variance.of(Scores(sparse.csr_array(difference)))[0]
        result[i, j] = result[j, i] = (own[i] + own[j] - apart) / 2
    scale *= result.diagonal() > 0  # or rounding error would stand for a zero
    return np.asarray(result * np.outer(scale, scale))


def safe_entries(amounts: Floats, groupings: Sequence[Ints], respondent: Ints | None) -> Flags:
    """For each two columns of `amounts`, whether their covariance may be published.

    `groupings` are those whose totals are known or are taken out: merged areas, and any strata.
    """
    size = amounts.shape[1]
    is_safe = np.ones((size, size), np.bool_)
    respondents = len(amounts) if respondent is None else np.unique(respondent).size
    columns = np.column_stack([amounts, *remainders_of(amounts)])
    for group in groupings:
        counts = np.bincount(group)
        is_safe &= respondents - np.count_nonzero(counts) >= LEAST_UNKNOWNS * size
        deviations = columns - sums_by(group, columns, counts.size)[group] / counts[group, None]
        if not is_safe.any():
            break
        if not all(_is_spread(np.square(x), respondent) for x in deviations.T[size:]):
            is_safe &= np.eye(size, dtype=np.bool_)  # the products would give a remainder's squares
        for i, j in itertools.combinations_with_replacement(range(size), 2):
            x, y = deviations[:, i], deviations[:, j]
            terms = [x * y, amounts[:, i] * amounts[:, j], *[np.square(x - y)] * (i != j)]
            is_safe[i, j] = is_safe[j, i] = is_safe[i, j] and all(
                _is_spread(np.abs(term), respondent) for term in terms
            )
    return is_safe


def published(matrix: Floats, is_safe: Flags) -> tuple[tuple[float | None, ...], ...]:
    """`matrix` with None for what is unsafe. Its first row, the count's, is not in `is_safe`."""
    alone = np.append(True, is_safe.diagonal())
    shown = np.pad(is_safe, (1, 0), constant_values=True) & np.outer(alone, alone)
    return tuple(
        tuple(float(f"{x:.12g}") if is_shown else None for x, is_shown in zip(*row, strict=True))
        for row in zip(matrix, shown, strict=True)
    )


def _is_spread(terms: Floats, respondent: Ints | None) -> bool:
    held = terms if respondent is None else np.bincount(respondent, terms)
    top = np.partition(held, -LARGEST)[-LARGEST:]
    return bool(top.sum() < MOST_SHARE * held.sum())
