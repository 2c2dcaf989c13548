"""The tests that a release's columns must pass together, and the design effects that it states."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pandas as pd

from offstat.core.arrays import Codes, Floats
from offstat.core.cells import is_shared
from offstat.core.errors import UnsafeError, listing
from offstat.io.categories import Categories
from offstat.io.codebook import Blank
from offstat.io.table import Table
from offstat.release import leaks, weights
from offstat.release.design import Clustering, measure_clustering
from offstat.release.differencing import require_cells_uncut
from offstat.release.identities import find_identities
from offstat.release.known import household_sizes, structure_of
from offstat.release.leaks import LeakError, truths
from offstat.release.steps import (
    Calibration,
    Derived,
    RoundedWeights,
    StandIn,
    StratumTails,
    TailCodes,
)

if TYPE_CHECKING:
    from offstat.release.release import Release


def tested(
    release: "Release", names: Sequence[str], homes: Codes | None
) -> tuple[RoundedWeights, Table] | None:
    """Raise if a column undoes a step. Return any rounding of a weight that marks households."""
    table, weight = release.table, release.design.weight
    structure = structure_of(release.mechanism)
    others = [name for name in names if name != weight]
    found = []
    if untested := [name for name in others if name not in release.passed]:
        coded = {s.column for s in release.mechanism if isinstance(s, TailCodes | StratumTails)}
        tails = {h.column: h.where for h in release.hidden if h.column in coded}
        found = find_identities(*_true_and_shown(release, others), tails, homes)
        require_cells_uncut(release, {name: table.categories(name) for name in untested})
    for name in untested if release.hidden else ():
        found += leaks.find_leaks(name, as_clue(release, name), release.hidden, homes)
    if homes is not None and structure.household is None and untested:
        _require_households_hidden(release, others, homes)
    rounded = None
    if weight is not None:
        values, averaged = weights.as_tested(table, release.mechanism, weight)
        is_settled = (
            structure.household
            or weight in release.cleared
            or any(
                isinstance(step, Calibration | StandIn) and step.household in names
                for step in release.mechanism
            )
        )
        own = None if homes is None else homes[~averaged]
        if not is_settled and weights.marks_households(values[~averaged], own):
            rounded = table.with_numbers(weight, weights.rounded(values))
        # Without household numbers, the groups that a weight marks may be cells of the keys.
        if homes is not None and rounded is not None:
            values = rounded.positives(weight)
        clue = Categories.of(pd.Series(values)).blanked(averaged, Blank.SUPPRESSED)
        require_cells_uncut(release, {weight: clue})
        found += leaks.weight_leaks(
            weight, clue, release.hidden, table, homes, household_sizes(table, structure)
        )
    if found:
        raise LeakError(found)
    return None if rounded is None else (RoundedWeights(column=str(weight)), rounded)


def clustering(release: "Release", names: Sequence[str], clusters: Codes) -> Clustering:
    """The design effects of unpublished clusters, measured on the true values."""
    design, table = release.design, release.table
    before = truths(h for h in release.hidden if h.by != "recoding")
    first = truths(release.hidden)
    columns = {n: before.get(n) or table.categories(n) for n in names if n != design.weight}
    strata = None if design.strata is None else table.categories(design.strata).codes
    originals = {name: first.get(name, column) for name, column in columns.items()}
    numbers = {name: x.as_numbers() for name, x in originals.items() if x.is_numeric}
    numbers |= release.amounts
    return measure_clustering(columns, numbers, table.weights(design.weight), strata, clusters)


def _require_households_hidden(release: "Release", names: Sequence[str], homes: Codes) -> None:
    """Several amounts that members share can together be as good as a household number."""
    columns = {name: release.table.categories(name).codes for name in names}
    shared = [name for name in names if name in release.amounts and is_shared(columns[name], homes)]
    others = [codes for name, codes in columns.items() if name not in shared]
    if weights.rebuilt_with([columns[n] for n in shared], others, homes) > weights.MOST_MARKED:
        raise UnsafeError(
            f"The masked {listing(shared, 3)} would show who lives together. "
            "Publish the households, or fewer of their amounts."
        )


def as_clue(release: "Release", name: str) -> Categories:
    """What a column shows that could tell a hidden value.

    Where it does not apply is known to the suppression, which hides each record among others that
    are alike in that.
    """
    structure, column = structure_of(release.mechanism), release.table.categories(name)
    if name in structure.applies:
        return column.blanked(column.is_blank(Blank.NOT_APPLICABLE), Blank.SUPPRESSED)
    return column


def _true_and_shown(
    release: "Release", names: Sequence[str]
) -> tuple[dict[str, Floats], dict[str, Floats]]:
    """Of the numeric columns, but for those that are worked out from what is published."""
    derived = {step.column for step in release.mechanism if isinstance(step, Derived)}
    first = {h.column: h for h in reversed(release.hidden)}
    true, shown = {}, {}
    for name in names:
        column, hidden = release.table.categories(name), first.get(name)
        if column.is_numeric and name not in derived:
            true[name] = shown[name] = column.as_numbers()
            if name in release.amounts:
                true[name] = release.amounts[name]
            elif hidden and hidden.by == "recoding" and hidden.truth.is_numeric:
                true[name] = hidden.truth.as_numbers()
    return true, shown
