"""A network's probabilities: exact conditional ones, those of whole records, and draws."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Codes, Flags, Floats, Ints
from offstat.core.errors import InputError
from offstat.core.parallel import checkpoint
from offstat.stats.networks.graphs import ancestors, parents, topological
from offstat.stats.networks.scores import cell_numbers

MOST_PRODUCT = 20_000_000
"""The most cells that a query may hold at once."""

Evidence = Mapping[int, Sequence[int]]
"""By variable, the levels that it may have."""


class Plan(NamedTuple):
    """An order in which to sum variables out, and the largest product that it builds."""

    order: list[int]
    cells: int


class Model(NamedTuple):
    """A graph with a table for each variable, whose axes are its parents and then itself."""

    graph: Flags
    tables: Sequence[Floats]

    @classmethod
    def of(cls, graph: Flags, masses: Sequence[Floats]) -> Self:
        """Scale each row of each table to add up to 1."""
        return cls(graph, [mass / mass.sum(axis=-1, keepdims=True) for mass in masses])

    @property
    def levels(self) -> Ints:
        """The number of each variable's levels."""
        return np.array([table.shape[-1] for table in self.tables], np.int64)

    def family(self, child: int) -> list[int]:
        """The variables on the axes of the child's table."""
        return [*parents(self.graph, child), child]

    def plan(self, targets: Sequence[int], evidence: Evidence, needed: Flags) -> Plan:
        """Among the `needed` variables, always sum out the one with the smallest product."""
        sizes = [len(evidence.get(x, range(size))) for x, size in enumerate(self.levels)]
        near: dict[int, set[int]] = {x: set() for x in np.flatnonzero(needed).tolist()}
        for child in near:
            scope = {x for x in self.family(child) if sizes[x] > 1}
            for member in scope:
                near[member] |= scope

        def cells(x: int) -> int:
            return math.prod(sizes[other] for other in near[x])

        costs = {x: cells(x) for x in near if sizes[x] > 1 and x not in targets}
        order, largest = [], math.prod(sizes[x] for x in targets)
        while costs:
            order.append(x := min(costs, key=costs.__getitem__))
            largest = max(largest, costs.pop(x))
            for other in near[x] - {x}:
                near[other] = (near[other] | near[x]) - {x}
                if other in costs:
                    costs[other] = cells(other)
        return Plan(order, largest)

    def query(self, targets: Sequence[int], evidence: Evidence) -> tuple[Floats, float]:
        """The targets' flattened joint table given the evidence, and the evidence's log chance.

        If the evidence is impossible, these are NaN and minus infinity.
        """
        needed = ancestors(self.graph, [*targets, *evidence])
        plan = self.plan(targets, evidence, needed)
        if plan.cells > MOST_PRODUCT:
            raise InputError(
                f"This query needs a table of {plan.cells:.3g} cells, past the limit of "
                f"{MOST_PRODUCT:,}. Ask about fewer variables, or learn the network with a lower "
                "most_parents."
            )
        children = np.flatnonzero(needed).tolist()
        factors = [_Factor.of(self.family(x), self.tables[x], evidence) for x in children]
        log_scale = 0.0
        for x in [*plan.order, None]:
            checkpoint()
            joined = [f for f in factors if x is None or x in f.scope]
            factors = [f for f in factors if x is not None and x not in f.scope]
            scope = [*dict.fromkeys(y for f in joined for y in f.scope)]
            scope = list(targets) if x is None else scope
            product = np.ones([1] * len(scope))
            for factor in joined:
                product = product * factor.spread(scope)
                if not (total := float(product.sum())):
                    return np.full(math.prod(self.levels[list(targets)]), np.nan), -math.inf
                product, log_scale = product / total, log_scale + math.log(total)
            if x is not None:
                summed = product.sum(axis=scope.index(x))
                factors.append(_Factor([y for y in scope if y != x], summed))
        return product.ravel(), log_scale

    def log_probabilities(self, codes: Codes) -> Floats:
        """Of complete records."""
        total, levels = np.zeros(len(codes)), self.levels
        for child, table in enumerate(self.tables):
            with np.errstate(divide="ignore"):
                total += np.log(table).ravel()[cell_numbers(codes, levels, self.family(child))]
        return total

    def given_the_rest(self, codes: Codes, variable: int) -> Floats:
        """By record, weights for the variable's levels given all its other values."""
        levels = self.levels
        weights, steps = np.ones((len(codes), levels[variable])), np.arange(levels[variable])
        for child in [variable, *np.flatnonzero(self.graph[:, variable]).tolist()]:
            family = self.family(child)
            stride = math.prod(levels[family[family.index(variable) + 1 :]].tolist())
            first = cell_numbers(codes, levels, family) - stride * codes[:, variable]
            weights *= self.tables[child].ravel()[first[:, None] + stride * steps]
            weights /= weights.max(axis=1, keepdims=True)
        return weights

    def draw(self, size: int, uniforms: Callable[[int], Floats]) -> Codes:
        """Draw records, parents first. `uniforms(variable)` gives a number for each record."""
        codes, levels = np.zeros((size, len(self.graph)), np.int32, order="F"), self.levels
        for child in topological(self.graph).tolist():
            checkpoint()
            row = cell_numbers(codes, levels, parents(self.graph, child))
            luck, ends = uniforms(child), self.tables[child].reshape(-1, levels[child]).cumsum(1)
            for end in (ends / ends[:, -1:]).T[:-1]:
                codes[:, child] += luck >= end[row]
        return codes


def posterior_draw(graph: Flags, masses: Sequence[Floats], rng: Generator) -> Model:
    """Draw each row of each table from the Dirichlet law with these parameters."""
    # A gamma draw with a tiny shape rounds to 0, so it is drawn as its logarithm.
    logs = [np.log(rng.standard_gamma(x + 1)) - rng.exponential(size=x.shape) / x for x in masses]
    relative = [np.maximum(x - x.max(axis=-1, keepdims=True), -100) for x in logs]
    return Model.of(graph, [np.exp(x) for x in relative])


class _Factor(NamedTuple):
    scope: list[int]
    values: Floats

    @classmethod
    def of(cls, family: list[int], table: Floats, evidence: Evidence) -> Self:
        """The part of a table that agrees with the evidence, without the axes that it settles."""
        for axis, x in enumerate(family):
            if x in evidence:
                table = table.take(evidence[x], axis)
        scope = [x for x, size in zip(family, table.shape, strict=True) if size > 1]
        return cls(scope, table.squeeze())

    def spread(self, scope: list[int]) -> Floats:
        """The values, with an axis for each variable of a wider scope."""
        sizes = dict(zip(self.scope, self.values.shape, strict=True))
        axes = [self.scope.index(x) for x in scope if x in sizes]
        return self.values.transpose(axes).reshape([sizes.get(x, 1) for x in scope])
