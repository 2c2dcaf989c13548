"""A network whose graph and tables are both differentially private.

The records reach them only through `_Counter`, and every number from it passes through
`add_privacy_noise` before it is used. Epsilon is spent on three things, which add up:

- each variable's own counts, of which a record changes one;
- each choice of a variable and its parents, by the highest noisy gain. A record can only raise a
  gain, by at most its weight, so one choice costs as much as one count (report noisy max);
- each family's table, of which a record changes one cell.

The growing of the graph follows Zhang and others' PrivBayes.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from offstat.core.arrays import Flags, Floats, Ints
from offstat.core.checks import require_number
from offstat.core.errors import InputError
from offstat.core.progress import announce
from offstat.models.networks.denoising import Noisy, denoised, nearest_counts
from offstat.models.networks.publishable import Publishable
from offstat.release.privacy import add_privacy_noise
from offstat.release.steps import LEAST_HOLDERS
from offstat.release.steps.networks import Privacy
from offstat.stats.networks.graphs import Rules, parents
from offstat.stats.networks.inference import Model

ON_MARGINS, ON_CHOICES = 0.15, 0.2
MOST_VARIABLES, MOST_PARENTS, MOST_CELLS = 100, 3, 20_000
WEIGHT_UNITS, TRIMMED = 1000, 0.01
SLIGHT_EFFECT = 0.2
ROOMY, CLEAR = 50, 20
"""A well-filled cell has this many records, and this many for each unit of the noise's scale."""
BY_CHANCE, BY_NOISE = 0.4, 0.25
"""What a cell's sampling sd and the noise's scale take from a family's gain."""


class Precision(NamedTuple):
    """A noisy count of the records, and the scale of the noise in a cell, both in full weights."""

    records: float
    scale: float
    effects: list[int]
    """Each variable's design effect from clusters. They have no noise, so they are kept coarse."""


def private_fit(
    public: Publishable,
    rules: Rules,
    epsilon: float,
    weight_limit: float | None,
    learnt: Flags | None = None,
) -> tuple[Model, Privacy, Precision]:
    """Fit noisy tables to a graph that is chosen with noise, unless it is `learnt` or all given."""
    epsilon, size = require_number("epsilon", epsilon, least=1e-4, most=1e6), len(public.nodes)
    if size > MOST_VARIABLES:
        raise InputError(f"A private network takes at most {MOST_VARIABLES} variables. Name fewer.")
    announce("Fitting a private network")
    counter = _Counter(public, weight_limit)
    budget = epsilon * (1 - 1e-12) / size  # so that the rounded parts cannot exceed the whole
    is_given = not (rules.allowed & ~rules.required).any()
    if learnt is None and not is_given:
        margins = [counter.noisy([x], budget * ON_MARGINS) for x in range(size)]
        families = _grown(counter, rules, margins, budget)
    else:
        graph = rules.required if learnt is None else learnt
        margins, families = (
            [],
            [counter.noisy([*parents(graph, x), x], budget) for x in range(size)],
        )
    model, records = denoised(families, margins)
    privacy = Privacy(
        epsilon=epsilon,
        covers_graph=learnt is None or is_given,
        levels_from_data=tuple(node.name for node in public.nodes if not node.is_declared),
        is_weighted=counter.weights is not None,
        limit_from_data=counter.weights is not None and weight_limit is None,
        has_required_arcs=bool(rules.required.any()),
    )
    effects = [math.ceil(effect - SLIGHT_EFFECT) for effect in public.survey.effects]
    return model, privacy, Precision(records, families[0].scale, effects)


class _Counter:
    """Whole counts, to which one record adds at most `unit`, and their noisy versions."""

    def __init__(self, public: Publishable, limit: float | None) -> None:
        weights, self.public, self.unit = public.survey.weights, public, 1
        self.weights: Floats | None = None
        if weights is not None:
            limit = _round_limit(weights) if limit is None else limit
            relative = weights / require_number("weight_limit", limit, least=1e-300)
            self.weights, self.unit = np.rint(np.minimum(relative, 1) * WEIGHT_UNITS), WEIGHT_UNITS
        elif limit is not None:
            raise InputError("weight_limit applies only to a network with a weight.")

    def noisy(self, variables: Sequence[int], epsilon: float) -> Noisy:
        """A table with noise, in units of the largest weight."""
        noisy, _ = add_privacy_noise(self._table(variables), epsilon=epsilon, by_most=self.unit)
        return Noisy(list(variables), noisy / self.unit, 1 / epsilon)

    def gain(self, variables: Sequence[int], expected: Floats, scale: float) -> int:
        """The records beyond a public table of `expected` ones, less what chance and noise cost.

        The gain is confidential, and goes only to `choose`.
        """
        excess = self._table(variables) - np.rint(expected * self.unit).astype(np.int64)
        cost = np.sqrt(BY_CHANCE**2 * expected + (BY_NOISE * scale) ** 2).sum()
        return int(np.maximum(excess, 0).sum()) - round(float(cost) * self.unit)

    def choose(self, gains: Sequence[int], epsilon: float) -> int:
        """The place of the highest gain after noise. Nothing else of them may be used."""
        noisy, _ = add_privacy_noise(np.array(gains, np.int64), epsilon=epsilon, by_most=self.unit)
        return int(noisy.argmax())

    def _table(self, variables: Sequence[int]) -> Ints:
        return self.public.table(variables, self.weights).astype(np.int64)


def _round_limit(weights: Floats) -> float:
    """A number of one digit that few weights exceed, and that is not set by fewer than ten."""
    rank = min(max(int(TRIMMED * weights.size), LEAST_HOLDERS), weights.size)
    high = float(np.partition(weights, -rank)[-rank])
    unit = 10.0 ** math.floor(math.log10(high))
    return math.ceil(high / unit) * unit


def _grown(counter: _Counter, rules: Rules, margins: list[Noisy], budget: float) -> list[Noisy]:
    """Add the variables one by one, each with parents from one family that is already measured."""
    levels, on_table = counter.public.levels.tolist(), budget * (1 - ON_MARGINS - ON_CHOICES)
    total = max(float(np.mean([x.counts.sum() for x in margins])), 1)
    shares = [nearest_counts(x.counts, total) / total for x in margins]
    bases: dict[tuple[int, ...], Floats] = {(): np.array(total)}
    gains: dict[int, dict[tuple[int, ...], int]] = {x: {} for x in range(len(levels))}
    families: dict[int, Noisy] = {}
    while gains:
        ready = _next_children(rules, list(gains))
        for child, (base, counts) in itertools.product(ready, bases.items()):
            added = [x for x in parents(rules.required, child) if x not in base]
            sources, family = tuple(sorted([*base, *added])), [*base, *added, child]
            is_legal = rules.allowed[child, list(base)].all() and len(sources) <= rules.most_parents
            is_small = not base or math.prod(levels[x] for x in family) <= MOST_CELLS
            if is_legal and is_small and sources not in gains[child]:
                for x in family[len(base) :]:
                    counts = counts[..., None] * shares[x]
                gains[child][sources] = counter.gain(family, counts, 1 / on_table)
        options = [(*sources, child) for child in ready for sources in gains[child]]
        if families:
            offers = [gains[family[-1]][family[:-1]] for family in options]
            chosen = options[counter.choose(offers, budget * ON_CHOICES)]
            chosen = _widened(chosen, options, levels, total / (ROOMY + CLEAR / on_table))
        else:  # no gain tells the roots apart, so the one with the smallest table starts
            chosen = min(options, key=lambda family: levels[family[-1]])
        *others, child = chosen
        families[child] = counter.noisy(chosen, on_table)
        del gains[child]
        table = nearest_counts(families[child].counts, total)
        for count in range(MOST_PARENTS):
            for kept in itertools.combinations(others, count):
                absent = tuple(axis for axis, x in enumerate(others) if x not in kept)
                bases[(*kept, child)] = table.sum(axis=absent)
    return [families[child] for child in range(len(levels))]


def _widened(
    chosen: tuple[int, ...], options: list[tuple[int, ...]], levels: list[int], most_cells: float
) -> tuple[int, ...]:
    """The largest family that holds the chosen one and whose cells are still well filled.

    A gain cannot see a second parent that matters only beside the first. This uses no record.
    """
    cells = {
        family: math.prod(levels[x] for x in family)
        for family in options
        if family[-1] == chosen[-1] and set(family) > set(chosen) and len(chosen) > 1
    }
    return max((x for x in cells if cells[x] <= most_cells), key=len, default=chosen)


def _next_children(rules: Rules, left: list[int]) -> list[int]:
    """Those whose required parents are placed, and that wait for the fewest of an earlier tier."""
    earlier = rules.allowed & ~rules.allowed.T
    waits = {x: earlier[x, left].sum() for x in left if not rules.required[x, left].any()}
    return [x for x, count in waits.items() if count == min(waits.values())]
