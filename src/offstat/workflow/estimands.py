"""What analysts need from a release: the job's estimands, or those that stand in for them."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from offstat.analyse.classes import Classes, Cuts, Members
from offstat.analyse.tabulation import read_classes
from offstat.core.errors import InputError
from offstat.io.categories import Categories
from offstat.io.formula import Formula, parse_formula
from offstat.io.scales import is_quantity
from offstat.io.table import Table
from offstat.workflow.bands import band_starts, bands
from offstat.workflow.job import Estimand
from offstat.workflow.roles import Roles

MOST_LEVELS, MOST_CELLS, MOST_AMOUNTS = 5000, 100_000, 3


class Wanted(NamedTuple):
    """A table of shares by `classes`; or in each of them, a `statistic` or a regression."""

    classes: Mapping[str, Classes]
    statistic: str = "share"
    column: str = ""
    options: Mapping[str, Any] = {}
    formula: Formula | None = None
    family: str = "gaussian"
    importance: float = 1.0
    tolerance: float | None = None

    @classmethod
    def of(cls, estimand: Estimand) -> "Wanted":
        """Check one of the job's estimands."""
        statistic = estimand.statistic
        is_of_column = statistic not in ("share", "regression")
        if (statistic != "total" and is_of_column != bool(estimand.column)) or (
            statistic == "regression"
        ) != bool(estimand.formula):
            raise InputError(
                "An estimand has a formula if its statistic is 'regression', neither a formula nor "
                "a column if it is 'share', and otherwise a column."
            )
        options = ("denominator", "probability", "fraction", "threshold")
        return cls(
            read_classes(estimand.by, estimand.cuts, estimand.groups, least=statistic == "share"),
            statistic,
            estimand.column,
            {name: getattr(estimand, name) for name in options},
            parse_formula(estimand.formula) if estimand.formula else None,
            estimand.family,
            estimand.importance,
            estimand.tolerance,
        )

    @property
    def is_table(self) -> bool:
        """Whether the quantities are shares."""
        return self.statistic == "share"

    @property
    def columns(self) -> list[str]:
        """The columns that it uses."""
        modelled = [factor.column for factor in self.formula.factors] if self.formula else []
        own = filter(None, [self.column, self.options.get("denominator")])
        return [*own, *modelled, *self.classes]

    @property
    def name(self) -> str:
        """The estimand in a few words."""
        subject = self.formula.outcome.text if self.formula else self.column or "people"
        what = f"{self.statistic.replace('_', ' ')} of {subject}"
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


def usual_estimands(table: Table, roles: Roles) -> list[Wanted]:
    """Every pair of keys, and each amount's mean overall and by each key.

    A quantity such as age is tabulated both in full detail and in round bands. Derived
    amounts stand for their parts, and where they get noise the largest few stand for the rest.
    """
    keys = {
        name: table.key(name)
        for name in roles.key_sets[0]
        if name in (*roles.job.keys, roles.job.strata)
    }
    amounts = [
        n
        for n, rule in roles.derived.items()
        if set(rule.columns) & {*roles.amounts, *roles.derived}
    ]
    amounts = amounts or roles.amounts
    if roles.has_noise:
        amounts = sorted(amounts, key=lambda n: -np.nansum(np.abs(table.amounts(n))))[:MOST_AMOUNTS]
    sides: list[tuple[str, Classes, int]] = []
    for name, column in keys.items():
        is_number = is_quantity(table, name, column)
        is_banded = is_number and roles.job.publish_households
        if column.size <= MOST_LEVELS and column.value_levels and not is_banded:
            sides.append((name, _each_level(column), column.size))
        if is_number:
            sides.append((name, Cuts(band_starts(bands(name, column), column)), column.size))
    pairs = [
        {a: first, b: second}
        for (a, first, m), (b, second, n) in itertools.combinations(sides, 2)
        if a != b and m * n <= MOST_CELLS
    ]
    paired = {name for pair in pairs for name in pair}
    tables = pairs + [{name: classes} for name, classes, _ in sides if name not in paired]
    coarsest = {name: classes for name, classes, _ in sides}
    domains = [{}, *({name: classes} for name, classes in coarsest.items())]
    return [
        *map(Wanted, tables),
        *(Wanted(by, "mean", amount) for amount in amounts for by in domains),
    ]


def _each_level(column: Categories) -> Members:
    return Members({level: [level] for level in column.value_levels}, exhaustive=True)
