"""The likelihood of each person's recalls, with the person's own effects summed out.

At a node, n residuals with mean r and centred sum of squares S are jointly normal, so only those
three numbers matter. Loops run along people, free of library calls, which lets them vectorise.
"""

import math
from typing import NamedTuple

import numpy as np

from offstat.core.arrays import Floats, Ints
from offstat.core.kernel import inlined, kernel
from offstat.core.parallel import checkpoint
from offstat.models.intake.model import Laws, Model
from offstat.models.intake.recalls import Recalls

MOST_WORK = 20_000_000
"""Nodes times rows in one call of the kernel, so that Ctrl-C is noticed."""


class Evidence(NamedTuple):
    """What the recalls say of each person: nodes' probabilities, and the mean residual."""

    nodes: Floats
    residuals: Floats


def log_likelihood(recalls: Recalls, model: Model, points: Floats) -> Floats:
    """The weighted log likelihood at each point; -inf outside the bounds."""
    inside = np.flatnonzero(model.contains(points))
    totals = np.full(len(points), -np.inf)
    size = max(MOST_WORK // (2 * model.nodes * recalls.person.size), 1)
    for start in range(0, inside.size, size):
        places = inside[start : start + size]
        totals[places] = _run(recalls, model.laws(points[places]), 1)[0]
    return totals


def by_person(recalls: Recalls, model: Model, points: Floats) -> Floats:
    """The log likelihood by point and person."""
    size = max(MOST_WORK // (2 * model.nodes * recalls.person.size), 1)
    blocks = np.split(points, range(size, len(points), size))
    return np.vstack([_run(recalls, model.laws(block), len(block))[1] for block in blocks])


def evidence(recalls: Recalls, laws: Laws) -> Evidence:
    """At a single point."""
    _, _, parts, residuals = _run(recalls, laws, 1)
    return Evidence(parts / parts.sum(axis=0), residuals)


def _run(recalls: Recalls, laws: Laws, kept: int) -> tuple[Floats, Floats, Floats, Floats]:
    checkpoint()
    people = recalls.counts.size
    totals, each = np.empty(len(laws.power)), np.empty((kept, people))
    parts, sums = np.empty((laws.rows.size, people)), np.empty((3, people))
    data = (recalls.logs, recalls.terms, recalls.person, recalls.counts, recalls.runs)
    of_point = (laws.amount, laws.chance, laws.power, laws.spread)
    of_node = (np.log(laws.shares), laws.shifts, laws.variances, np.exp(laws.lifts))
    by_row = np.empty(recalls.person.size)
    _likelihood(*data, recalls.weights, *of_point, *of_node, by_row, sums, parts, each, totals)
    return totals, each, parts, sums[0]


@inlined
def _series(x: float) -> float:
    """(exp(x) - 1) / x, for small x."""
    return 1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720 + x / 5040)))))


@inlined
def _exp(x: float) -> float:
    """For x <= 0, with exp(-250) as its floor."""
    x = (x if x > -250.0 else -250.0) * (1 / 256)
    y = 1 + x * _series(x)
    for _ in range(8):
        y *= y
    return y


@inlined
def _box_cox(log: float, power: float) -> float:
    """(exp(power log) - 1) / power, which is `log` at power 0."""
    y = log * (1 / 128) * _series(power * log * (1 / 128))
    for _ in range(7):
        y *= 2 + power * y
    return y


@kernel
def _likelihood(
    logs: Floats,
    terms: Floats,
    person: Ints,
    counts: Ints,
    runs: Ints,
    weights: Floats,
    amount: Floats,
    chance: Floats,
    powers: Floats,
    spreads: Floats,
    log_shares: Floats,
    shifts: Floats,
    variances: Floats,
    lifts: Floats,
    by_row: Floats,
    sums: Floats,
    parts: Floats,
    each: Floats,
    totals: Floats,
) -> None:
    """Fill `totals`. `each` gets a row a point if it has room; `sums` and `parts` keep the last."""
    means, squares, tops = sums[0], sums[1], sums[2]
    for point in range(powers.size):
        power, own = powers[point], each[min(point, len(each) - 1)]
        for row in range(logs.size):
            by_row[row] = _box_cox(logs[row], power)
        for term in range(len(terms)):
            column, coefficient = terms[term], amount[point, term]
            for row in range(logs.size):
                by_row[row] -= coefficient * column[row]
        start = 0
        for i in range(counts.size):
            total = square = jacobian = 0.0
            for row in range(start, start + counts[i]):
                total += by_row[row]
                square += by_row[row] * by_row[row]
                jacobian += logs[row]
            start += counts[i]
            means[i] = total / max(counts[i], 1)
            squares[i], tops[i] = square - total * means[i], -math.inf
            own[i] = (power - 1) * jacobian
        for run in range(runs.size - 1):
            people, n = slice(runs[run], runs[run + 1]), counts[runs[run]]
            mean, within, top = means[people], squares[people], tops[people]
            for node in range(len(parts)):
                part, v, shift = parts[node, people], variances[point, node], shifts[point, node]
                whole = v + n * spreads[point] * spreads[point]
                base = log_shares[point, node] - ((n - 1) * math.log(v) + math.log(whole)) / 2
                of_within, of_mean = 0.5 / v, 0.5 * n / whole
                for i in range(part.size):
                    gap = mean[i] - shift
                    height = base - of_within * within[i] - of_mean * gap * gap
                    part[i], top[i] = height, height if height > top[i] else top[i]
        for node in range(len(parts)):
            part = parts[node]
            for i in range(part.size):
                part[i] = _exp(part[i] - tops[i])
        if chance.shape[1]:
            for row in range(person.size):
                log_odds = 0.0
                for term in range(len(terms)):
                    log_odds += chance[point, term] * terms[term, row]
                by_row[row] = math.exp(-log_odds if row < logs.size else log_odds)
            for node in range(len(parts)):
                part, lift, drop = parts[node], lifts[point, node], 1 / lifts[point, node]
                for row in range(person.size):
                    part[person[row]] /= 1 + by_row[row] * (drop if row < logs.size else lift)
        for node in range(len(parts)):
            part = parts[node]
            for i in range(part.size):
                squares[i] = part[i] + (squares[i] if node else 0.0)
        total = 0.0
        for i in range(counts.size):
            own[i] += tops[i] + (math.log(squares[i]) if len(parts) > 1 else 0.0)
            total += weights[i] * own[i]
        totals[point] = total
