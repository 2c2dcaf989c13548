"""Matching by Bayesian networks, after Marella, Vicard and Vitale.

The nodes are the common columns, then those of y, then those of z.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np
import pandas as pd
from numpy.random import Generator

from offstat.combine.matching.files import Files
from offstat.combine.matching.margins import Margins
from offstat.combine.matching.scales import Block, Scale, blaming
from offstat.core.arrays import Codes, Flags, Floats, Ints
from offstat.core.errors import InputError, listing, unknown
from offstat.io.categories import spell
from offstat.io.files import TableLike, read_table
from offstat.stats.networks.graphs import MOST_CELLS, Rules, find_cycle, parents
from offstat.stats.networks.scores import Sample, effective_weights
from offstat.stats.networks.search import order_search

ALPHA = 1.0
MOST_LEVELS = 1000


@dataclass(frozen=True, eq=False)
class Graph:
    """One graph on all the columns. Without z it is the graph of `a`, and without y that of `b`."""

    scales: Sequence[Scale]
    matrix: Flags
    """By child and parent."""

    @classmethod
    def learnt(cls, files: Files, rng: Generator) -> Self:
        """The common columns' graph from both files, to which each file adds its own columns.

        No arc leads into a common column: one from y and one from z would need a table that
        neither file has.
        """
        scales, common = _scales(files), np.arange(len(files.x.scales))
        matrix = np.zeros((len(scales), len(scales)), np.bool_)
        if common.size > 1:
            sample = _sample(scales, common, slice(None), files.weights)
            matrix[np.ix_(common, common)] = order_search(
                sample, ALPHA, Rules.of(common.size), rng
            ).graph
        for _, nodes, rows in _sides(files):
            own = np.ix_(nodes, nodes)
            forbidden = np.repeat(nodes[:, None] < common.size, nodes.size, axis=1)
            rules = Rules.of(nodes.size, required=matrix[own], forbidden=forbidden)
            sample = _sample(scales, nodes, rows, files.weights[rows])
            matrix[own] = order_search(sample, ALPHA, rules, rng).graph
        return cls(scales, matrix)

    @classmethod
    def given(cls, files: Files, arcs: TableLike) -> Self:
        """An expert's graph, if each file can estimate its own part."""
        scales = _scales(files)
        names = [scale.name for scale in scales]
        matrix = np.zeros((len(names), len(names)), np.bool_)
        with blaming("graph"):
            frame = read_table(arcs).spelt_as(["parent", "child"]).frame
            for ends in zip(*(frame[end].map(spell) for end in ("child", "parent")), strict=True):
                if strangers := [end for end in ends if end not in names]:
                    raise unknown("matched column", strangers[0], names)
                matrix[names.index(ends[0]), names.index(ends[1])] = True
        if cycle := [names[node] for node in find_cycle(matrix)]:
            raise InputError(
                f"The graph has a cycle: {' -> '.join([*cycle, cycle[0]])}. Drop an arc."
            )
        for block in (files.y, files.z):
            if blocked := blocking_pair(matrix, [names.index(name) for name in block.names]):
                node, one, other = (repr(names[i]) for i in blocked)
                raise InputError(
                    f"In the graph, {node} is not c-removable: {one} and {other} are in its clan "
                    "but are not joined. The file that lacks it could not estimate its own part. "
                    "Add an arc between them, or reverse one."
                )
        for child, name in enumerate(names):
            family = [*parents(matrix, child), child]
            if np.prod([float(scales[node].column.size) for node in family]) > 100 * MOST_CELLS:
                raise InputError(
                    f"The table of {name!r} and its parents is too large. Drop an arc."
                )
        return cls(scales, matrix)

    @property
    def arcs(self) -> pd.DataFrame:
        """Each arc's `parent` and `child`."""
        names = np.array([scale.name for scale in self.scales])
        parent, child = np.nonzero(self.matrix.T)
        return pd.DataFrame({"parent": names[parent], "child": names[child]})

    def margins(self, files: Files, draws: Floats | None = None) -> Margins:
        """Each file's distribution of its own columns given the common ones, under its graph.

        `draws` multiply the records' weights, for a bootstrap.
        """
        common, found = len(files.x.scales), []
        example = np.empty(len(files.x), np.int64)
        example[files.x.of_record] = np.arange(files.x.of_record.size)
        for block, nodes, rows in _sides(files):
            graph = self.matrix[np.ix_(nodes, nodes)]
            sample = _sample(self.scales, nodes, rows, files.weights[rows])
            if draws is not None:
                sample = sample._replace(
                    weights=effective_weights(files.weights[rows]) * draws[rows]
                )
            codes: list[Codes] = [scale.codes[example] for scale in self.scales[:common]]
            codes += list(block.codes.T[:, :, None])
            chances = np.ones((len(block), len(files.x)))
            for child in range(nodes.size):
                if max(family := [*parents(graph, child), child]) >= common:
                    table = sample.table(family)
                    table += ALPHA / table.shape[-1]
                    table /= table.sum(axis=-1, keepdims=True)
                    chances *= table[tuple(codes[node] for node in family)]
            found.append(chances)
        return Margins.by_cell(files, *found)

    def describe(self, files: Files) -> str:
        """What the graph says of the two variables."""
        first, second = (nodes[len(files.x.scales) :] for _, nodes, _ in _sides(files))
        is_joined = (self.matrix | self.matrix.T)[np.ix_(first, second)].any()
        pair = f"{listing(files.y.names)} to {listing(files.z.names)}"
        return "The bounds hold if each file's part of this graph is right. " + (
            f"The arcs that join {pair} have tables that neither file can estimate."
            if is_joined
            else f"No arc joins {pair}: if none is missing, the independent table is the true one."
        )


def blocking_pair(graph: Flags, nodes: Sequence[int]) -> tuple[int, int, int] | None:
    """A node that cannot be c-removed in any order, and a pair in its clan that prevents it.

    Removing one node never blocks another, so the first that can go may go.
    """
    graph, left = graph.copy(), list(nodes)
    while left:
        pairs = [_unjoined(graph, node) for node in left]
        if None not in pairs and pairs[0]:
            return left[0], *pairs[0]
        node = left.pop(pairs.index(None))
        graph[node] = graph[:, node] = False
    return None


def _unjoined(graph: Flags, node: int) -> tuple[int, int] | None:
    """Two of the node's clan that are not adjacent and are not both its parents."""
    children = graph[:, node]
    clan = np.flatnonzero(graph[node] | children | graph[children].any(axis=0)).tolist()
    for one, other in combinations(clan, 2):
        if not (graph[one, other] or graph[other, one] or graph[node, [one, other]].all()):
            return one, other
    return None


def _scales(files: Files) -> list[Scale]:
    scales = [scale.banded() for block in (files.x, files.y, files.z) for scale in block.scales]
    if large := [scale.name for scale in scales if scale.column.size > MOST_LEVELS]:
        raise InputError(
            f"Column {large[0]!r} has over {MOST_LEVELS:,} levels. Merge some of them."
        )
    return scales


def _sides(files: Files) -> list[tuple[Block, Ints, slice]]:
    """For each file: its own columns, all its nodes, and its rows among those of both."""
    x, y, z = np.split(
        np.arange(len(files.x.scales) + len(files.y.scales) + len(files.z.scales)),
        np.cumsum([len(files.x.scales), len(files.y.scales)]),
    )
    return [
        (files.y, np.append(x, y), slice(len(files.a))),
        (files.z, np.append(x, z), slice(len(files.a), None)),
    ]


def _sample(scales: Sequence[Scale], nodes: Ints, rows: slice, weights: Floats) -> Sample:
    """A common column has the records of both files, of which `rows` are wanted."""
    columns = [scales[node].codes for node in nodes]
    codes = np.stack([x if x.size == weights.size else x[rows] for x in columns], axis=1)
    return Sample.of(
        codes, [scales[node].column.size for node in nodes], effective_weights(weights)
    )
