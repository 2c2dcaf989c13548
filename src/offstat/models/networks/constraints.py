"""The user's rules for the graph, checked and turned into matrices."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd

from offstat.core.arrays import Flags, Ints
from offstat.core.checks import require_list, require_names, require_whole
from offstat.core.errors import InputError, listing, unknown
from offstat.stats.networks.graphs import MOST_CELLS, Rules, find_cycle

Arcs: TypeAlias = Sequence[Sequence[str]] | pd.DataFrame


def place_of(name: object, names: Sequence[str]) -> int:
    """A variable's number."""
    if not isinstance(name, str) or name not in names:
        raise unknown("variable", name, names)
    return names.index(name)


def require_no_cycle(graph: Flags, names: Sequence[str], arcs: str) -> None:
    """Refuse a graph with a cycle, and name it. `arcs` says which they are."""
    if cycle := find_cycle(graph):
        path = " -> ".join(names[x] for x in [*cycle, cycle[0]])
        raise InputError(f"{arcs} form a cycle: {path}. Remove one of them.")


def read_rules(
    names: Sequence[str],
    levels: Ints,
    *,
    required: Arcs,
    forbidden: Arcs,
    tiers: Sequence[Sequence[str]],
    most_parents: int | None,
) -> Rules:
    """The rules, once they are known not to contradict each other."""
    needed, barred = _matrix("required", required, names), _matrix("forbidden", forbidden, names)
    require_no_cycle(needed, names, "The required arcs")
    groups = [require_names("each tier", tier) for tier in require_list("tiers", tiers)]
    require_names("tiers", [name for group in groups for name in group], least=0)
    tier = np.full(len(names), np.nan)  # which compares as false: no tier, no restriction
    for number, group in enumerate(groups):
        tier[[place_of(name, names) for name in group]] = number
    backwards = tier[:, None] < tier
    _require_apart(needed, barred, names, "is also forbidden")
    _require_apart(needed, backwards, names, "leads to an earlier tier")
    if most_parents is not None:
        most_parents = require_whole("most_parents", most_parents, least=0)
    for child in np.flatnonzero(needed.any(axis=1)).tolist():
        if most_parents is not None and needed[child].sum() > most_parents:
            raise InputError(f"{names[child]!r} has more required parents than most_parents.")
        if math.prod(levels[needed[child]].tolist()) * int(levels[child]) > MOST_CELLS:
            raise InputError(
                f"With its required parents, the table of {names[child]!r} is past the limit of "
                f"{MOST_CELLS:,} cells. Require fewer, or merge levels."
            )
    return Rules.of(
        len(names), required=needed, forbidden=barred | backwards, most_parents=most_parents
    )


def read_order(order: Sequence[str], names: Sequence[str], rules: Rules) -> Ints:
    """The variables' numbers in the user's order, or else in that of the columns."""
    places = [place_of(name, names) for name in require_names("order", order, least=0) or names]
    if absent := [name for place, name in enumerate(names) if place not in places]:
        raise InputError(f"order must list every variable. Add {listing(absent)}.")
    rank = np.argsort(places)
    _require_apart(rules.required, rank[:, None] < rank, names, "goes against the order")
    return np.array(places, np.int64)


def _matrix(argument: str, arcs: Arcs, names: Sequence[str]) -> Flags:
    if isinstance(arcs, pd.DataFrame):
        is_named = {"parent", "child"} <= set(arcs.columns)
        arcs = (arcs[["parent", "child"]] if is_named else arcs).to_numpy().tolist()
    graph = np.zeros((len(names), len(names)), np.bool_)
    for arc in require_list(argument, arcs):
        if not isinstance(arc, list | tuple | np.ndarray) or len(arc) != 2:
            raise InputError(f"{argument} must list pairs of a parent and a child, not {arc!r}.")
        graph[place_of(arc[1], names), place_of(arc[0], names)] = True
    return graph


def _require_apart(required: Flags, barred: Flags, names: Sequence[str], fault: str) -> None:
    for child, parent in np.argwhere(required & barred):
        raise InputError(
            f"The required arc {names[parent]} -> {names[child]} {fault}. Change one of the two."
        )
