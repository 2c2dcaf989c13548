"""The distribution of usual intake in a population, worked out without simulating people.

Given covariates and a node, usual intake rises with a normal level. So the share below an intake
is a weighted sum of normal probabilities.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator
from scipy import special

from offstat.core.arrays import Floats, Ints
from offstat.core.kernel import kernel
from offstat.core.parallel import checkpoint
from offstat.models.intake.amounts import ERROR_SHARES, ERRORS, Amounts, box_cox
from offstat.models.intake.fitting import Fit
from offstat.models.intake.splines import Spline
from offstat.models.intake.weighting import errors, root_of

PERCENTILES = (5, 10, 25, 50, 75, 90, 95)
FIGURES = ("mean", *(f"p{percent}" for percent in PERCENTILES))
MOST_CELLS = 24
BLOCK, MOST_AT_ONCE = 125, 16
"""Points and intakes in one call of the kernel, so that Ctrl-C is noticed."""


class Mixture(NamedTuple):
    """Normal laws of the level, by point and component, each with its own chance of eating."""

    amounts: Amounts
    spread: Floats
    rows: Ints
    shares: Floats
    centres: Floats
    chances: Floats

    def mean(self) -> Floats:
        """At each point."""
        levels = self.centres[..., None] + self.spread[:, None, None] * ERRORS
        amounts = self.amounts.at(self.rows[:, None], levels) @ ERROR_SHARES
        return np.asarray((self.shares * self.chances * amounts).sum(axis=1))

    def solved(self, given: Floats, *, inverse: bool) -> Floats:
        """The shares below these log intakes, or the log intakes with these shares below."""
        amounts, power = self.amounts, self.amounts.power[:, None]
        # The transformed amount that gives an intake is linear in the transformed intake.
        offsets = box_cox(1 / np.maximum(self.chances, 1e-30), power)
        table = (amounts.table, amounts.start, amounts.step, amounts.power)
        laws = (self.spread, self.shares, self.centres, offsets)
        runs = np.split(given, range(MOST_AT_ONCE, given.size, MOST_AT_ONCE))
        answers = [np.empty((len(power), run.size)) for run in runs]
        for run, answer in zip(runs, answers, strict=True):
            _solve(*table, *laws, self.rows, run, inverse, answer)
        return np.hstack(answers)


@dataclass(frozen=True, eq=False)
class Population:
    """People as a few cells of like covariates.

    `parts` are the cells' shares, and last the share of recalls that are positive. They come from
    the sample too, so each draw varies them: with the parameters by `links`, and alone by `root`.
    """

    fit: Fit
    spline: Spline | None
    profiles: Floats
    parts: Floats
    links: Floats
    root: Floats

    @classmethod
    def of(cls, fit: Fit, members: Ints, spline: Spline | None = None) -> Self:
        """The population that these of the fit's people stand for."""
        recalls, laws = fit.recalls, fit.model.laws(fit.mode[None])
        weights, profiles = recalls.weights[members], recalls.profiles[members]
        weights = weights / weights.sum()
        directions = np.vstack([x for x in (laws.amount, laws.chance) if x.size]).T
        indices = profiles @ directions
        cell = _cells(indices)
        inside = np.eye(cell.max() + 1)[cell]
        shares, centre = weights @ inside, weights @ profiles
        gaps = (inside.T * weights / shares[:, None]) @ profiles - centre
        if len(shares) > 1:  # give back the variance that was within the cells
            whole = weights @ (indices - weights @ indices) ** 2
            gaps *= np.sqrt(np.mean(whole / (shares @ (gaps @ directions) ** 2)))
        totals = recalls.totals[members]
        eaten = weights @ recalls.counts[members] / (weights @ totals)
        surplus = (recalls.counts[members] - eaten * totals) / (weights @ totals)
        parts, own = np.append(shares, eaten), np.zeros((recalls.counts.size, shares.size + 1))
        own[members] = np.column_stack([inside - shares, surplus]) / recalls.weights[members].sum()
        links, root = _sampling_errors(fit, own)
        return cls(fit, spline, centre + gaps, parts, links, root)

    def figures(self, points: Floats, rng: Generator) -> Floats:
        """The `FIGURES` at each point."""
        shares, rows = np.divide(PERCENTILES, 100), []
        for block, parts in self._blocks(points, rng):
            coarse = (
                self._mixture(block, parts, self.fit.model.nodes // 2 + 1)
                if self.fit.model.two_parts
                else None
            )
            fine = self._mixture(block, parts)
            percentiles = np.exp(fine.solved(shares, inverse=True))
            rows.append(np.column_stack([(coarse or fine).mean(), percentiles]))
        return np.asarray(self.fit.recalls.unit * np.vstack(rows))

    def below(self, points: Floats, limits: Floats, rng: Generator) -> Floats:
        """The share below each limit at each point."""
        logs = np.log(np.maximum(limits / self.fit.recalls.unit, 1e-100))
        mixtures = (self._mixture(*block) for block in self._blocks(points, rng))
        shares = np.vstack([mixture.solved(logs, inverse=False) for mixture in mixtures])
        return np.where(limits > 0, shares.clip(0, 1), 0)

    def _blocks(self, points: Floats, rng: Generator) -> Iterator[tuple[Floats, Floats]]:
        gaps = points - self.fit.mode - self.fit.offset
        moves = gaps @ self.links + errors(self.root, len(points), rng)
        parts = (self.parts + moves).clip(1e-9, 1)
        for start in range(0, len(points), BLOCK):
            checkpoint()
            yield points[start : start + BLOCK], parts[start : start + BLOCK]

    def _mixture(self, points: Floats, parts: Floats, nodes: int | None = None) -> Mixture:
        model, cells = self.fit.model, len(self.profiles)
        if model.two_parts:  # few nodes would leave steps in the distribution
            model = replace(model, nodes=nodes or max(model.nodes, 61 if cells < 5 else 31))
        laws = model.laws(points)
        centres = laws.amount @ self.profiles.T
        amounts = Amounts.of(self.fit.recalls, laws, centres, self.spline)
        shares = (
            laws.shares[..., None] * (parts[:, :-1] / parts[:, :-1].sum(axis=1)[:, None])[:, None]
        )
        if model.two_parts:
            chances = amounts.chances(self.fit.recalls, laws, self.profiles)
        else:
            chances = np.broadcast_to(parts[:, -1, None, None], shares.shape)
        by_component = (shares, laws.shifts[..., None] + centres[:, None], chances)
        flat = (x.reshape(len(points), -1) for x in by_component)
        return Mixture(amounts, laws.spread, np.repeat(laws.rows, cells), *flat)


def _sampling_errors(fit: Fit, own: Floats) -> tuple[Floats, Floats]:
    """The regression of weighted totals on the parameters, and a root of what that leaves.

    A cluster that is unusual in its covariates is often unusual in its diet too.
    """
    weighting, size = fit.recalls.weighting, fit.mode.size
    if fit.influence is None:
        return np.zeros((size, own.shape[1])), root_of(weighting.covariance(own))
    joint = weighting.covariance(np.hstack([fit.influence, own]))[size:]
    links = np.asarray(np.linalg.lstsq(fit.covariance, joint[:, :size].T)[0], np.float64)
    return links, root_of(joint[:, size:] - joint[:, :size] @ links)


def _cells(indices: Floats) -> Ints:
    """Number people by their values of one or two linear predictors, banded if there are many."""
    key = indices @ [1, math.pi][: indices.shape[1]]
    values, cell = np.unique(key.round(12), return_inverse=True)
    if values.size <= MOST_CELLS:
        return cell
    # Even steps of a normal law's probability, on twice the spread, suit the centre and the tails.
    scores = (indices - indices.mean(axis=0)) / np.maximum(indices.std(axis=0), 1e-12)
    bands = (special.ndtr(scores / 2).clip(0, 0.999) * (16 if indices.shape[1] == 1 else 7)).astype(
        np.int64
    )
    return np.unique(bands @ [1, 16][: indices.shape[1]], return_inverse=True)[1]


@kernel
def _solve(
    tables: Floats,
    starts: Floats,
    steps: Floats,
    powers: Floats,
    spreads: Floats,
    shares: Floats,
    centres: Floats,
    offsets: Floats,
    rows: Ints,
    given: Floats,
    inverse: bool,
    answers: Floats,
) -> None:
    """The inverse is by Newton's method within a bracket, from the answer at the point before."""
    for point in range(powers.size):
        power, step = powers[point], steps[point] / spreads[point]
        for k in range(given.size):
            log = given[k] if not inverse else answers[point - 1, k] if point else 0.0
            low, high, below = -200.0 / max(power, 1), 200.0 / max(power, 1), 0.0
            for _ in range(100):
                value, below, density = math.expm1(power * log) / power, 0.0, 0.0
                for part in range(rows.size):
                    row, factor = rows[part], 1 + power * offsets[point, part]
                    target = factor * value + offsets[point, part]
                    left, right = 0, tables.shape[2] - 1
                    while right - left > 1:
                        middle = (left + right) >> 1
                        if tables[point, row, middle] <= target:
                            left = middle
                        else:
                            right = middle
                    rise = max(tables[point, row, right] - tables[point, row, left], 1e-12)
                    z = (starts[point] - centres[point, part]) / spreads[point]
                    z += step * (left + (target - tables[point, row, left]) / rise)
                    if z > 6:
                        below += shares[point, part]
                    elif z > -6:
                        below += shares[point, part] * math.erfc(-z / math.sqrt(2)) / 2
                        density += shares[point, part] * math.exp(-z * z / 2) * factor / rise
                if not inverse:
                    break
                density *= step * (1 + power * value) / math.sqrt(2 * math.pi)
                low, high = (log, high) if below < given[k] else (low, log)
                move = min(max((given[k] - below) / max(density, 1e-300), -4.0), 4.0)
                log += move
                if abs(below - given[k]) < 1e-3 and abs(move) < 0.02:
                    break
                log = log if low < log < high else (low + high) / 2
                if high - low < 1e-9:
                    break
            answers[point, k] = log if inverse else below
