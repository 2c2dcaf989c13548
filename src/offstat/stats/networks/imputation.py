"""Gibbs sampling of the values that records lack, given a graph."""

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Flags, Floats, Ints
from offstat.core.parallel import checkpoint
from offstat.stats.networks.inference import posterior_draw
from offstat.stats.networks.scores import Sample


def unit_prior(counts: Floats) -> Floats:
    """A family's table with one more record in each row, spread evenly over the levels."""
    return counts + 1 / int(counts.shape[-1])


def first_fill(sample: Sample, gaps: Flags, rng: Generator) -> Sample:
    """A copy with each gap drawn from the variable's known values."""
    codes = sample.codes.copy()
    for variable in np.flatnonzero(gaps.any(axis=0)):
        lacking = gaps[:, variable]
        codes[lacking, variable] = rng.choice(codes[~lacking, variable], lacking.sum())
    return sample._replace(codes=codes)


def refill(sample: Sample, gaps: Flags, graph: Flags, sweeps: int, rng: Generator) -> Sample:
    """A copy after drawing the tables, and then every gap given its record, `sweeps` times."""
    is_open = np.asarray(gaps.any(axis=1))
    settled, changing = sample.rows(~is_open).families(graph), sample.rows(is_open)
    lacking = [np.flatnonzero(column) for column in gaps[is_open].T]
    for _ in range(sweeps):
        counts = zip(settled, changing.families(graph), strict=True)
        model = posterior_draw(graph, [unit_prior(fixed + rest) for fixed, rest in counts], rng)
        for variable, rows in enumerate(lacking):
            if rows.size:
                checkpoint()
                weights = model.given_the_rest(changing.codes[rows], variable)
                changing.codes[rows, variable] = _pick(weights, rng)
    codes = sample.codes.copy()
    codes[is_open] = changing.codes
    return sample._replace(codes=codes)


def _pick(weights: Floats, rng: Generator) -> Ints:
    ends = weights.cumsum(axis=1)
    luck = rng.random(len(ends)) * ends[:, -1]
    return np.asarray((ends[:, :-1] <= luck[:, None]).sum(axis=1), np.int64)
