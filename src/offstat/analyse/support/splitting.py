"""Sharing each drawn count among its source's pieces, and adding the pieces up by target.

A piece is taken to stray from its mean as a source of its size does. Pieces are broken off one at
a time, the smallest first, each by a beta share of that variance. One Dirichlet for them all would
give a small piece next to no weight in nearly every draw.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.random import Generator

from offstat.analyse.support.likelihood import WIDE_FACTOR, WIDE_SHARE
from offstat.analyse.support.pieces import Pieces
from offstat.core.arrays import Floats, Ints
from offstat.core.parallel import checkpoint

MEAN_FACTOR = 1 - WIDE_SHARE + WIDE_SHARE * WIDE_FACTOR
_TINY = 1e-100


@dataclass(frozen=True, eq=False)
class Splitter:
    """`design` has the model's columns for each piece that lies in a source."""

    pieces: Pieces
    design: Floats

    def split(self, truths: Ints, parameters: Floats, rng: Generator) -> tuple[Ints, Floats]:
        """For each row of true counts and of parameters, the targets' counts; and their mean."""
        pieces, weights = self.pieces, parameters[:, :-2].T
        relative, clumps = MEAN_FACTOR * parameters[:, -2:].T ** 2
        drawn = np.zeros((pieces.targets + 1, len(truths)), np.int64)
        expected = np.zeros(pieces.targets + 1)
        sizes = self.design @ weights.mean(axis=1)
        starts = np.searchsorted(pieces.source, np.arange(pieces.sources + 1))
        for left, (start, end) in zip(truths.T, pairwise(starts), strict=True):
            *smaller, largest = start + np.argsort(sizes[start:end])
            own = self.design[start:end]
            rest, squares = own.sum(axis=0) @ weights, (own.T @ own @ weights * weights).sum(axis=0)
            rate = left / rest
            for piece in smaller:
                checkpoint()
                mean = np.maximum(self.design[piece] @ weights, _TINY)
                rest, squares = np.maximum(rest - mean, _TINY), squares - mean**2
                share = mean / (mean + rest)
                # By the delta method, from the relative variances of the piece and of the rest.
                spread = relative * share * (1 - share) * (1 + np.clip(squares / rest**2, 0, 1))
                spread += clumps / (mean + rest)
                shapes = share / spread, rest / (mean + rest) / spread
                taken = rng.binomial(left, rng.beta(*shapes))
                drawn[pieces.target[piece]] += taken
                expected[pieces.target[piece]] += rate @ mean
                left = left - taken
            drawn[pieces.target[largest]] += left
            expected[pieces.target[largest]] += rate @ rest
        return drawn[:-1].T, expected[:-1] / len(truths)
