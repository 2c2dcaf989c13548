"""Working models: each record's chances of the levels, from the records outside its fold.

They only choose among valid bounds, so a poor model costs width and never coverage.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator
from scipy import sparse

from offstat.combine.matching.files import Files
from offstat.combine.matching.scales import Block, Scale, distinct
from offstat.core.arrays import Floats, Ints
from offstat.core.parallel import checkpoint

FOLDS = 5
KNOTS = 10
MOST_FITTED = 30_000
MOST_STEPS, MEMORY = 40, 8
PRIOR_SIZES = (1.0, 4.0, 16.0, 64.0, 256.0, 1e9)
"""How many records the logit may count for beside a cell's own."""


class Folds(NamedTuple):
    """Units, each a cell of the common variables in one fold, and the cells' terms."""

    terms: sparse.csr_array
    cell: Ints
    fold: Ints
    of_record: Ints

    @classmethod
    def of(cls, files: Files, rng: Generator) -> Self:
        """Deal out each file's clusters at random."""
        fold = np.concatenate(
            [rng.permutation(s.units.max() + 1)[s.units] % FOLDS for s in (files.a, files.b)]
        )
        unit, example = distinct(np.stack([files.x.of_record, fold], axis=1))
        return cls(_terms(files.x), files.x.of_record[example], fold[example], unit)

    def predict(self, unit: Ints, level: Ints, weights: Floats, levels: int) -> Floats:
        """By level and unit: the cell's own shares, shrunk to a multinomial logit's."""
        cells = self.terms.shape[0]
        counts = _counts(level, unit, weights, (levels, self.cell.size))
        kept = slice(None, None, 1 if cells <= MOST_FITTED else 1 + unit.size // MOST_FITTED)
        seen, row = np.unique(self.cell[unit[kept]], return_inverse=True)
        place = self.fold[unit[kept]] * seen.size + row
        held = _counts(level[kept], place, weights[kept], (levels, FOLDS * seen.size))
        held = held.reshape(levels, FOLDS, -1)
        slopes = _fit(self.terms[seen], held.sum(axis=1, keepdims=True) - held)
        logits = np.empty_like(counts)
        for fold in range(FOLDS):
            units = np.flatnonzero(self.fold == fold)
            logits[:, units] = (self.terms[self.cell[units]] @ slopes[:, :, fold]).T
        chances = np.exp(logits - logits.max(axis=0))
        chances /= chances.sum(axis=0)
        others = _counts(level, self.cell[unit], weights, (levels, cells))[:, self.cell] - counts
        others = np.maximum(others, 0)
        sizes, found = others.sum(axis=0), np.nonzero(counts)
        own, modelled, size = others[found], chances[found], sizes[found[1]]
        fits = [counts[found] @ np.log((own + n * modelled) / (size + n)) for n in PRIOR_SIZES]
        prior = PRIOR_SIZES[int(np.argmax(fits))]
        return np.asarray((others + prior * chances) / (sizes + prior))


def _counts(row: Ints, column: Ints, weights: Floats, shape: tuple[int, int]) -> Floats:
    totals = np.bincount(row * shape[1] + column, weights, shape[0] * shape[1])
    return totals.reshape(shape).astype(np.float64, copy=False)


def _terms(x: Block) -> sparse.csr_array:
    """A constant and main effects, scaled so that each coefficient's prior is N(0, 1)."""
    parts = [sparse.csr_array(np.full((len(x), 1), 3.0))]
    for scale, codes in zip(x.scales, x.codes.T, strict=True):
        parts.append(_basis(scale)[codes])
    return sparse.hstack(parts, format="csr")


def _basis(scale: Scale) -> sparse.csr_array:
    """By level: an effect for each category, and for many numbers a broken line."""
    size = scale.column.size
    own = sparse.eye_array(size, format="csr")
    if scale.ends is None or scale.ends.shape[1] <= KNOTS:
        return own
    values = scale.ends.shape[1]
    counts = scale.column.counts[:values]
    ranks = np.cumsum(counts) - counts / 2
    place = (ranks - ranks[0]) / np.ptp(ranks) * (KNOTS - 1)
    left = np.minimum(place.astype(np.int64), KNOTS - 2)
    where = (np.tile(np.arange(values), 2), np.concatenate([left, left + 1]))
    line = sparse.csr_array(
        (np.concatenate([left + 1 - place, place - left]), where), (size, KNOTS)
    )
    if scale.is_amount:
        return sparse.hstack([2 * line, own[:, values:]], format="csr")
    return sparse.hstack([line, own / 2], format="csr")


def _fit(terms: sparse.csr_array, counts: Floats) -> Floats:
    """Penalised logits for counts by level, fold and cell, by L-BFGS; by term, level and fold.

    SciPy's L-BFGS takes no preconditioner, and importing it takes longer than this whole fit.
    """
    sizes, across = counts.sum(axis=0), terms.T.tocsr()
    shares = (counts.sum(axis=(1, 2)) + 1) / (counts.sum() + len(counts))
    observed = across @ counts.reshape(-1, terms.shape[0]).T
    gram = across @ (terms * sizes.mean(axis=0)[:, None])
    terms, across = terms.astype(np.float32), across.astype(np.float32)  # twice as quick

    def loss(slopes: Floats) -> tuple[float, Floats]:
        logits = np.ascontiguousarray((terms @ slopes.astype(np.float32)).T).reshape(counts.shape)
        top = logits.max(axis=0)
        logits -= top
        odds = np.exp(logits, out=logits)
        total = odds.sum(axis=0)
        odds *= (sizes / total).astype(np.float32)
        value = np.vdot(sizes, np.log(total, dtype=np.float64) + top) + np.vdot(
            slopes, slopes / 2 - observed
        )
        return float(value), across @ odds.reshape(-1, terms.shape[0]).T - observed + slopes

    if gram.shape[0] <= 400:
        spreads, axes = np.linalg.eigh(gram.toarray())
    else:
        spreads, axes = gram.diagonal(), sparse.eye_array(gram.shape[0], format="csr")
    curvature = 1 + spreads[:, None] * np.repeat(shares, FOLDS)
    slopes = np.zeros_like(observed)
    slopes[0] = np.repeat(np.log(shares) - np.log(shares).mean(), FOLDS) / 3
    (value, gradient), history = loss(slopes), list[tuple[Floats, Floats]]()
    for _ in range(MOST_STEPS):
        checkpoint()
        step, parts = -gradient, []
        for moved, turned in reversed(history):
            parts.append(np.vdot(moved, step) / np.vdot(moved, turned))
            step = step - parts[-1] * turned
        step = axes @ (axes.T @ step / curvature)
        for (moved, turned), part in zip(history, reversed(parts), strict=True):
            step = step + (part - np.vdot(turned, step) / np.vdot(moved, turned)) * moved
        if -np.vdot(step, gradient) < 0.01 * FOLDS * len(counts):
            break
        while (new := loss(slopes + step))[0] > value + 1e-4 * np.vdot(step, gradient):
            step /= 2
        history = [*history[-MEMORY:], (step, new[1] - gradient)]
        slopes, (value, gradient) = slopes + step, new
    return np.asarray(slopes.reshape(-1, len(counts), FOLDS))
