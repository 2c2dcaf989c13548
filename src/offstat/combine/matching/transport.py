"""The greatest mean of a value among tables with given margins, for many pairs of margins.

This is a transport problem. Its dual gives each row and each column a price, such that the two
prices of a cell add up to at least its value. Any such prices bound the mean in every table.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from offstat.core.arrays import Flags, Floats, Ints, for_kernel
from offstat.core.kernel import kernel
from offstat.core.parallel import checkpoint

TINY = 1e-13
WORK = 50_000_000


class Prices(NamedTuple):
    """By problem: the prices of the merged rows and columns, and their means."""

    rows: Floats
    columns: Floats
    of_rows: Floats
    of_columns: Floats


@dataclass(frozen=True, eq=False)
class Transport:
    """Layers of values on one table, with the rows that are alike merged, and the columns.

    For one cell's bound that leaves two rows and two columns.
    """

    layers: Floats
    row_group: Ints
    column_group: Ints

    @classmethod
    def of(cls, layers: Floats) -> Self:
        """From values by layer, row and column."""
        (row_group, rows), (column_group, columns) = (_alike(layers.swapaxes(0, i)) for i in (1, 2))
        return cls(layers[:, rows][:, :, columns], row_group, column_group)

    def prices(self, multipliers: Floats, p: Floats, q: Floats, blur: float = 0) -> Prices:
        """The best prices for a sum of the layers. `p` and `q` have one column a problem.

        `blur` is the margins' relative error, within which a choice of two prices is hedged.
        """
        values, p, q = self._merged(multipliers, p, q)
        if values.shape[1] <= 2:
            rows, columns = _two_columns(values, p, q, blur)
        elif values.shape[0] <= 2:
            columns, rows = _two_columns(values.T, q, p, blur)
        else:
            rows, columns, _ = _solve(values, p, q, np.zeros(p.shape[1]))
        return Prices(
            rows, columns, np.einsum("ju,ju->u", rows, p), np.einsum("ku,ku->u", columns, q)
        )

    def totals(self, multipliers: Floats, p: Floats, q: Floats, mass: Floats) -> Floats:
        """Each layer's total over the best tables, which are weighted by `mass`."""
        table = _solve(*self._merged(multipliers, p, q), mass)[2]
        return np.asarray((self.layers * table).sum(axis=(1, 2)))

    def _merged(self, multipliers: Floats, p: Floats, q: Floats) -> tuple[Floats, Floats, Floats]:
        _, rows, columns = self.layers.shape
        return (
            np.einsum("l,ljk->jk", multipliers, self.layers),
            np.eye(rows)[:, self.row_group] @ p,
            np.eye(columns)[:, self.column_group] @ q,
        )


def outside(allowed: Flags) -> Floats:
    """Values whose mean is 0 if only allowed cells are used, and otherwise below it."""
    return np.where(allowed, 0.0, -1.0)


def penalised(values: Floats, allowed: Flags) -> Floats:
    """Values that are just so low in the forbidden cells that no best table need use one.

    Mass moves round a cycle of cells, which gains at most their range for each row that it visits,
    and at most all the values' sizes. A larger penalty would only add noise to the prices.
    """
    if allowed.all():
        return values
    free = values[allowed] if allowed.any() else np.zeros(1)
    middle = np.quantile(free, 0.5, method="nearest")
    penalty = min(np.abs(free - middle).sum(), np.ptp(free) * min(values.shape))
    return np.where(allowed, values, middle - penalty)


def _alike(items: Floats) -> tuple[Ints, list[int]]:
    """Each item's group of equal ones, and the first of each group."""
    found: dict[bytes, int] = {}
    group = [found.setdefault(item.tobytes(), len(found)) for item in items + 0.0]  # -0 becomes 0
    return np.array(group), [group.index(number) for number in range(len(found))]


def _two_columns(values: Floats, p: Floats, q: Floats, blur: float) -> tuple[Floats, Floats]:
    """The first column takes the rows that gain most by it, and costs what the last one gains."""
    gains = values[:, 0] - values[:, -1]
    order = np.argsort(-gains)
    price, taken = np.full(p.shape[1], gains[order[0]]), np.zeros(p.shape[1])
    for row, following in pairwise(order):
        taken += p[row]
        middle = (taken + q[0]) / 2
        doubt = 2 * blur * np.sqrt(np.abs(middle * (1 - middle))) + 1e-100
        price += np.clip(0.5 + (q[0] - taken) / doubt, 0, 1) * (gains[following] - gains[row])
    columns = np.zeros_like(q)
    columns[0] = price
    return np.maximum(values[:, :1] - price, values[:, -1:]), columns


def _solve(values: Floats, p: Floats, q: Floats, mass: Floats) -> tuple[Floats, Floats, Floats]:
    margins = for_kernel(np.vstack([p, -q]).T, np.float64)
    values, mass = for_kernel(values, np.float64), for_kernel(mass, np.float64)
    prices, table = np.empty_like(margins), np.zeros_like(values)
    step = 1 + WORK // (values.size * sum(values.shape))
    for start in range(0, mass.size, step):
        checkpoint()
        part = slice(start, start + step)
        _dual_simplex(values, margins[part], mass[part], prices[part], table)
    return prices.T[: len(p)], prices.T[len(p) :], table


@kernel
def _dual_simplex(
    values: Floats, margins: Floats, mass: Floats, prices: Floats, table: Floats
) -> None:
    """Solve each problem from the last one's tree of cells. The prices are valid at every step.

    The nodes are the rows and then the columns, whose `margins` are negative. Row 0 is the root.
    """
    rows, columns = values.shape
    nodes = rows + columns
    parent, order = np.zeros(nodes, np.int64), np.zeros(nodes, np.int64)
    mark, price, surplus = np.zeros(nodes, np.int64), np.zeros(nodes), np.zeros(nodes)
    for j in range(1, rows):
        best = 0
        for k in range(columns):
            if values[j, k] - values[0, k] > values[j, best] - values[0, best]:
                best = k
        parent[j] = rows + best
    is_new = True
    for problem in range(len(margins)):
        for step in range(200 * nodes):
            if is_new:
                _walk(values, parent, order, price)
                is_new = False
            for node in range(nodes):
                surplus[node], mark[node] = margins[problem, node], 0
            leaving, worst = 0, 0.0
            for place in range(nodes - 1, 0, -1):
                node = order[place]
                surplus[parent[node]] += surplus[node]
                flow = surplus[node] if node < rows else -surplus[node]
                if flow < -TINY:
                    if step > 3 * nodes:  # Bland's rule, which cannot cycle
                        flow = -1 / (min(node, parent[node]) * nodes + max(node, parent[node]))
                    if flow < worst:
                        leaving, worst = node, flow
            if leaving == 0:
                break
            for node in order[1:]:
                mark[node] = 1 if node == leaving else mark[parent[node]]
            # The branch below `leaving` has a surplus if that is a column, and else a shortage.
            side = 1 if leaving >= rows else 0
            row, column, least = -1, -1, np.inf
            for j in range(rows):
                for k in range(rows, nodes if mark[j] == side else 0):
                    slack = price[j] + price[k] - values[j, k - rows]
                    if mark[k] != side and slack < least - TINY:
                        row, column, least = j, k, slack
            if row < 0:
                break
            node, above = (row, column) if side else (column, row)
            while above != leaving:  # hang the branch from the new cell
                following = parent[node]
                parent[node] = above
                node, above = following, node
            is_new = True
        for node in range(nodes):
            prices[problem, node] = price[node]
            if 0 < node < rows:
                table[node, parent[node] - rows] += mass[problem] * surplus[node]
            elif node >= rows:
                table[parent[node], node - rows] -= mass[problem] * surplus[node]


@kernel
def _walk(values: Floats, parent: Ints, order: Ints, price: Floats) -> None:
    """List each node after its parent, at the price that makes their cell tight."""
    rows, found = len(values), 1
    for place in range(order.size):
        above = order[place]
        for node in range(rows if above < rows else 1, order.size if above < rows else rows):
            if parent[node] == above:
                order[found] = node
                price[node] = values[min(node, above), max(node, above) - rows] - price[above]
                found += 1
