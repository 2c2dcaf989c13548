"""What analysts need from a release: the job's estimands, or those that stand in for them."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from offstat.analyse.classes import Classes, Cuts, Members
from offstat.analyse.tabulation import read_classes
from offstat.core.errors import InputError
from offstat.io.categories import Categories
from offstat.io.formula import Formula, parse_formula
from offstat.io.table import Table
from offstat.workflow import ladder
from offstat.workflow.job import Estimand

MOST_LEVELS, MOST_CELLS = 5000, 100_000


class Wanted(NamedTuple):
    """A table of shares by `classes`; or in each of them, a `column`'s mean or a regression."""

    classes: Mapping[str, Classes]
    column: str = ""
    formula: Formula | None = None
    family: str = "gaussian"
    importance: float = 1.0

    @classmethod
    def of(cls, estimand: Estimand) -> "Wanted":
        """Check one of the job's estimands."""
        statistic = estimand.statistic
        if (statistic == "mean") != bool(estimand.column) or (statistic == "regression") != bool(
            estimand.formula
        ):
            raise InputError(
                "An estimand has a column if its statistic is 'mean', "
                "and a formula if it is 'regression'."
            )
        classes = read_classes(
            estimand.by, estimand.cuts, estimand.groups, least=statistic == "share"
        )
        formula = parse_formula(estimand.formula) if estimand.formula else None
        return cls(classes, estimand.column, formula, estimand.family, estimand.importance)

    @property
    def is_table(self) -> bool:
        """Whether the quantities are shares."""
        return not self.column and self.formula is None

    @property
    def columns(self) -> list[str]:
        """The columns that it uses."""
        modelled = [factor.column for factor in self.formula.factors] if self.formula else []
        return [*filter(None, [self.column]), *modelled, *self.classes]

    @property
    def name(self) -> str:
        """The estimand in a few words."""
        what = (
            f"regression of {self.formula.outcome.text}" if self.formula else f"mean {self.column}"
        )
        return " by ".join([what] * (not self.is_table) + list(self.classes))

    def fixed_on(self, table: Table) -> "Wanted":
        """With its classes in terms of the original levels, so that no recoding can change them."""
        fixed: dict[str, Classes] = {}
        for name, classes in self.classes.items():
            column = table.key(name)
            if isinstance(classes, Members):
                if not set(column.value_levels) <= {
                    x for old in classes.groups.values() for x in old
                }:
                    raise InputError(
                        f"An estimand's groups leave out levels of {name!r}. List them all."
                    )
                classes = classes._replace(exhaustive=True)
            elif classes is None and column.size > MOST_LEVELS:
                raise InputError(
                    f"Column {name!r} has too many levels for an estimand. Give cuts or groups."
                )
            fixed[name] = classes or _each_level(column)
        return self._replace(classes=fixed)


def usual_estimands(
    table: Table, keys: Mapping[str, Categories], amounts: Sequence[str]
) -> list[Wanted]:
    """Every pair of keys, and each amount's mean overall and by each key.

    A quantity such as age is tabulated both in full detail and in round bands.
    """
    sides: list[tuple[str, Classes, int]] = []
    for name, column in keys.items():
        if column.size <= MOST_LEVELS and column.value_levels:
            sides.append((name, _each_level(column), column.size))
        if ladder.is_quantity(table, name, column):
            sides.append(
                (name, Cuts(ladder.band_starts(ladder.bands(name, column), column)), column.size)
            )
    pairs = [
        {a: first, b: second}
        for (a, first, m), (b, second, n) in itertools.combinations(sides, 2)
        if a != b and m * n <= MOST_CELLS
    ]
    paired = {name for pair in pairs for name in pair}
    tables = pairs + [{name: classes} for name, classes, _ in sides if name not in paired]
    coarsest = {name: classes for name, classes, _ in sides}
    domains = [{}, *({name: classes} for name, classes in coarsest.items())]
    return [*map(Wanted, tables), *(Wanted(by, amount) for amount in amounts for by in domains)]


def _each_level(column: Categories) -> Members:
    return Members({level: [level] for level in column.value_levels}, exhaustive=True)
