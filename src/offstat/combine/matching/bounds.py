"""Bounds on the mean of any value of the joint table, under the rules.

Prices for the levels of y and z that add up to at least the value give a bound that each file can
estimate alone (Ji, Lei and Spector, 2023). An inequality joins the value by a Lagrange multiplier.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from offstat.combine.matching.files import Files
from offstat.combine.matching.margins import Margins, Part
from offstat.combine.matching.rules import MOST_ENTRIES, Grid
from offstat.combine.matching.transport import Transport, outside, penalised
from offstat.core.arrays import Floats, Ints
from offstat.core.errors import ConvergenceError, InputError, listing
from offstat.core.parallel import Pool, checkpoint

CONTRADICTED = special.ndtri(1 - 1e-4)
"""The standard errors by which the data must break a rule for it to be refused."""
BLUR = 8.0
"""Prices that flipped with the noise would tie the folds together, and understate the variance."""
SEARCH_UNITS = 400
MOST_ROUNDS = 300
LEAST_MULTIPLIER, MOST_MULTIPLIER = 1e-10, 1e4


class Bound(NamedTuple):
    """Estimates of upper bounds, their variances, and the most that one more record could add."""

    estimate: Floats
    variance: Floats
    jump: Floats

    def limit(self, quantile: float) -> Floats:
        """As in Wilson's interval, a few records leave room above them even if none is a case."""
        skew = quantile**2 * self.jump / 2
        return np.asarray(self.estimate + skew + np.sqrt(quantile**2 * self.variance + skew**2))


class _Records(NamedTuple):
    """Some of a file's records: where they are, their places in a `Part`, and their levels."""

    rows: Ints | slice
    place: Ints
    level: Ints


@dataclass(frozen=True, eq=False)
class Bounder:
    """With `ratios`, the margins are working models, and the records correct them.

    Without, the margins are taken as exact. A value is an array by pattern, y and z.
    """

    files: Files
    margins: Margins
    grid: Grid
    ratios: Floats | None
    pool: Pool

    def upper(self, values: Sequence[Floats], *, sign: int = 1) -> Bound:
        """Bounds on `sign` times each value, in a row for each set of rules; the last has all.

        Every row is valid, and a rule that adds nothing to a bound can add noise to its estimate.
        """
        step = 1 + MOST_ENTRIES // (self.grid.allowed.size * (1 + len(self.grid.limits)))
        batches = ([sign * x for x in values[i : i + step]] for i in range(0, len(values), step))
        return Bound(*np.concatenate([self._upper(batch) for batch in batches], axis=2))

    def _upper(self, values: Sequence[Floats]) -> Floats:
        tasks = []
        if self.ratios is not None and self.grid.zeros:
            tasks += [(value[:, None], np.ones(1)) for value in values]
        layers = [self._layers(value) for value in values]
        if self.ratios is not None or not self.grid.limits:
            tasks += [(each[:, :1], np.ones(1)) for each in layers]
        if self.grid.limits:
            best = self._multipliers(layers, self._slack, MOST_MULTIPLIER)[0]
            tasks += zip(layers, best, strict=True)
        found = self.pool.map(Bounder._evaluate, tasks, shared=self)
        return np.moveaxis(np.reshape(found, (-1, len(values), 3)), 2, 0)

    def require_consistent(self) -> None:
        """Refuse structural zeros and inequalities that the data contradict."""
        if self.grid.zeros and self.ratios is not None and self._breaks(outside(self.grid.allowed)):
            alone = [text for text, cells in self.grid.zeros if self._breaks(outside(cells))]
            raise _contradiction(alone or [text for text, _ in self.grid.zeros], not alone)
        if self.grid.limits and self._violation[1] > 1e-9:
            multipliers = self._violation[0]
            layers = self._layers(np.zeros(self.grid.allowed.shape))
            if self._breaks(np.tensordot(layers, multipliers, (1, 0))):
                names, values = zip(*self.grid.limits, strict=True)
                texts = list(dict.fromkeys(compress(names, multipliers[1:] > 1e-6)))
                if not self._breaks(-np.tensordot(multipliers[1:], values, 1)):
                    texts += [text for text, _ in self.grid.zeros]
                raise _contradiction(texts, len(texts) > 1)

    def independent(self) -> Floats:
        """The table if y and z are independent given the common variables, with no rules."""
        files, filled = self.files, self.margins.filled()
        p, q = filled.p, filled.q
        table = (p * self.margins.mass) @ q.T
        if self.ratios is None:
            return table
        units = files.split(self.margins.of_record)
        factors = np.split(self.ratios * files.weights, [len(files.a)])
        residuals = []
        for unit, factor, own, chances in zip(
            units, factors, (files.y, files.z), (p, q), strict=True
        ):
            seen = np.bincount(own.of_record * p.shape[1] + unit, factor / unit.size, chances.size)
            seen = seen.reshape(chances.shape)
            residuals.append(seen - chances * seen.sum(axis=0))
        table = np.maximum(table + residuals[0] @ q.T + p @ residuals[1].T, 0)
        return np.asarray(table / table.sum())

    def _breaks(self, value: Floats) -> bool:
        """Whether a mean that the rules hold at 0 or above is surely below it."""
        return bool(
            Bound(*self._evaluate((value[:, None], np.ones(1)))).limit(CONTRADICTED) < -1e-9
        )

    def _layers(self, value: Floats) -> Floats:
        """By pattern: the value, and the room in each inequality."""
        own = [penalised(*pair) for pair in zip(value, self.grid.allowed, strict=True)]
        return np.concatenate([np.array(own)[:, None], self._rooms], axis=1)

    @cached_property
    def _rooms(self) -> Floats:
        allowed = self.grid.allowed
        rooms = [
            [penalised(-x[i], cells) for _, x in self.grid.limits]
            for i, cells in enumerate(allowed)
        ]
        return np.array(rooms).reshape(len(allowed), -1, *self.files.shape)

    def _evaluate(self, task: tuple[Floats, Floats]) -> Floats:
        """The fields of a `Bound`, for some layers and their multipliers."""
        checkpoint()
        layers, multipliers = task
        files, total = self.files, float(self._unknown_totals(layers, multipliers) @ multipliers)
        scores = np.empty(len(files.a)), np.empty(len(files.b))
        tops = [-np.inf, -np.inf]
        for number, part in enumerate(self._parts):
            problem = Transport.of(layers[part.pattern])
            prices = problem.prices(multipliers, part.p, part.q, BLUR * self._noise)
            modelled = prices.of_rows + prices.of_columns
            total += float(part.mass @ modelled)
            if self.ratios is None:
                continue
            sides = [
                (files.share_of_a, prices.rows, prices.of_rows, problem.row_group),
                (1 - files.share_of_a, prices.columns, prices.of_columns, problem.column_group),
            ]
            for side, (share, price, expected, group) in enumerate(sides):
                rows, place, level = self._records[number][side]
                surprises, own = price - expected, share * modelled
                surprise = surprises.take((group * own.size).take(level) + place)
                scores[side][rows] = own.take(place) + self._ratios[side][rows] * surprise
                tops[side] = max(tops[side], (own + surprises.max(axis=0)).max())
        if self.ratios is None:
            return np.array([total, 0, 0])
        surveys = files.a, files.b
        means, variances = np.transpose(
            [x.mean(own) for x, own in zip(surveys, scores, strict=True)]
        )
        jumps = (tops - means) * [x.unit_variance * x.effect for x in surveys]
        return np.array([means.sum(), variances.sum(), max(*jumps, 0)])

    def _unknown_totals(self, layers: Floats, multipliers: Floats) -> Floats:
        """Each layer's total in the units that one file lacks, where any partner may be taken."""
        totals = np.zeros(multipliers.size)
        for pattern, rows, columns in self._unknown:
            for mass, values in (
                (rows, layers[pattern]),
                (columns, layers[pattern].swapaxes(1, 2)),
            ):
                best = np.tensordot(multipliers, values, 1).argmax(axis=1)
                totals += values[:, np.arange(mass.size), best] @ mass
        return totals

    def _multipliers(
        self, problems: Sequence[Floats], slack: float, most: float
    ) -> tuple[Floats, Floats]:
        """For each problem, the multipliers that give the least bound, and that bound.

        The bound is convex in them, and each best table gives a plane below it (Kelley, 1960).
        """
        count, size = len(problems), 1 + len(self.grid.limits)
        tries = np.hstack([np.ones((count, 1)), np.full((count, size - 1), LEAST_MULTIPLIER)])
        best, least = tries.copy(), np.full(count, np.inf)
        planes: list[list[Floats]] = [[] for _ in problems]
        parts, open_ = self._search_parts, np.arange(count)
        merged = [[Transport.of(layers[part.pattern]) for part in parts] for layers in problems]
        for _ in range(MOST_ROUNDS):
            for i in open_.tolist():
                plane = self._unknown_totals(problems[i], tries[i])
                for problem, part in zip(merged[i], parts, strict=True):
                    plane += problem.totals(tries[i], part.p, part.q, part.mass)
                plane[1:] += slack
                planes[i].append(plane)
                if plane @ tries[i] < least[i]:
                    best[i], least[i] = tries[i], plane @ tries[i]
            floors, tries[open_, 1:] = _lowest([np.array(planes[i]) for i in open_], most)
            open_ = open_[least[open_] - floors > (1e-9 if self.ratios is None else 1e-5)]
            if not open_.size:
                return np.where(best > LEAST_MULTIPLIER, best, 0), least
        raise ConvergenceError("The bounds under the inequalities did not settle. Use fewer.")

    @cached_property
    def _violation(self) -> tuple[Floats, float]:
        """The inequalities that cannot hold at the margins, and by how much in all."""
        best, least = self._multipliers([self._layers(np.zeros(self.grid.allowed.shape))], 0, 1)
        return best[0], max(-float(least[0]), 0)

    @property
    def _slack(self) -> float:
        """Room for the working models' error, without which a multiplier would run away."""
        return self._violation[1] + 0.05 * self._noise

    @cached_property
    def _noise(self) -> float:
        """The scale of the margins' sampling error."""
        variance = self.files.a.unit_variance + self.files.b.unit_variance
        return 0 if self.ratios is None else math.sqrt(variance)

    @cached_property
    def _parts(self) -> list[Part]:
        return self.margins.parts(self.grid, self.margins.is_known)

    @cached_property
    def _search_parts(self) -> list[Part]:
        if self.ratios is None:
            return self._parts
        return self.margins.thinned(SEARCH_UNITS).parts(self.grid)

    @cached_property
    def _unknown(self) -> list[tuple[int, Floats, Floats]]:
        parts = self.margins.parts(self.grid, ~self.margins.is_known)
        return [(part.pattern, part.p @ part.mass, part.q @ part.mass) for part in parts]

    @cached_property
    def _ratios(self) -> list[Floats]:
        assert self.ratios is not None
        return np.split(self.ratios, [len(self.files.a)])

    @cached_property
    def _records(self) -> list[list[_Records]]:
        """By part and file."""
        number, place = (np.empty(self.margins.cell.size, np.int64) for _ in range(2))
        for i, part in enumerate(self._parts):
            number[part.units], place[part.units] = i, np.arange(part.units.size)
        sides = zip(
            self.files.split(self.margins.of_record), (self.files.y, self.files.z), strict=True
        )
        found: list[list[_Records]] = [[] for _ in self._parts]
        for unit, own in sides:
            for i, records in enumerate(found):
                rows = np.flatnonzero(number[unit] == i) if len(found) > 1 else slice(None)
                records.append(_Records(rows, place[unit[rows]], own.of_record[rows]))
        return found


def _contradiction(texts: Sequence[str], together: bool) -> InputError:
    return InputError(
        f"No table that fits the two files can obey {listing(map(repr, texts))}"
        f"{' together' * together}. Drop or loosen {'one' if together else 'it'}."
    )


def _lowest(planes: Sequence[Floats], most: float) -> tuple[Floats, Floats]:
    """The lowest point of each set of planes, as one linear programme."""
    from scipy.optimize import linprog

    size = planes[0].shape[1]
    rows = sparse.block_diag([np.hstack([-np.ones((len(x), 1)), x[:, 1:]]) for x in planes])
    ranges = [(None, None), *[(LEAST_MULTIPLIER, most)] * (size - 1)] * len(planes)
    found = linprog(
        np.tile(np.eye(size)[0], len(planes)),
        rows,
        -np.concatenate(planes)[:, 0],
        bounds=ranges,
        options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
    )
    if not found.success:
        raise ConvergenceError("The inequalities' numbers differ too much in size. Round them.")
    points = found.x.reshape(-1, size)
    return points[:, 0], np.maximum(points[:, 1:], LEAST_MULTIPLIER)
