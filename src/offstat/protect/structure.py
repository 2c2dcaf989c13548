"""Checking an input against its declared structure, and keeping derived columns true to it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from offstat.core.cells import find_cells, is_shared
from offstat.core.checks import which_rows
from offstat.core.errors import InputError, UnsafeError, counted
from offstat.io.codebook import Blank
from offstat.io.rules import Rule
from offstat.io.table import Table
from offstat.protect.deriving import with_derived
from offstat.release.arranging import pointed
from offstat.release.known import Known, structure_of
from offstat.release.release import Release
from offstat.release.steps import Structure

MOST_DECIMALS = 8


def with_structure(release: Release, structure: Structure, household: str | None) -> Release:
    """Mark what does not apply, and refuse an input that breaks the structure."""
    table = release.table
    for text in (*structure.applies.values(), *structure.edits):
        require_usable(Rule.of(text), table, household)
    for _ in range(2):  # a rule may rest on a column that another marks
        for name, text in structure.applies.items():
            column, may = (
                table.categories(name),
                Rule.of(text).span(Known.of(table, (), household)).high,
            )
            absent = ~column.has_value & (may == 0)
            if (absent & ~column.is_blank(Blank.NOT_APPLICABLE)).any():
                table = table.with_column(name, column.blanked(absent, Blank.NOT_APPLICABLE))
    for rule, target, rows in Known.of(table, (), household).breaches(structure):
        what = f"Column {target!r} breaks its rule" if target else "The data break the edit rule"
        raise InputError(f"{what} {rule.text!r} in {which_rows(rows)}. Correct them, or the rule.")
    if structure.person is not None:
        numbers = [table.groups(name).codes for name in structure.numbers[:2]]
        cells = find_cells(numbers)
        if (twice := cells.size[cells.of_record] > 1).any():
            raise InputError(
                f"Column {structure.person!r} repeats within a household in {which_rows(twice)}. "
                "Give each member a number of their own."
            )
    for name in structure.pointers:
        pointed(table, structure, name)
    cluster = release.design.cluster or structure.household
    design = msgspec.structs.replace(release.design, cluster=cluster)
    return replace(release, design=design).then(structure, table)


def with_households(release: Release, household: str, keys: Sequence[str]) -> Release:
    """The release with its households published, if they are not already."""
    if structure_of(release.mechanism).household == household:
        return release
    if any(isinstance(step, Structure) for step in release.mechanism):
        raise InputError("This release was declared without published households.")
    homes = release.table.groups(household).codes
    shared = tuple(key for key in keys if is_shared(release.table.categories(key).codes, homes))
    return with_structure(
        release, Structure(household=household, household_columns=shared), household
    )


def require_usable(rule: Rule, table: Table, household: str | None) -> None:
    """Refuse a rule with a misspelt level, or one that needs households where there are none."""
    if rule.needs_households and household is None:
        raise InputError(f"The rule {rule.text!r} adds over a household. Give household.")
    for name, level in rule.levels():
        if level not in table.categories(name).levels:
            raise InputError(
                f"The rule {rule.text!r} names a level {level!r} that no record of {name!r} has. "
                "Check its spelling."
            )


def in_order(derived: Mapping[str, str]) -> dict[str, Rule]:
    """The derived columns, each after those that it uses."""
    waiting, done = {name: Rule.of(text) for name, text in derived.items()}, dict[str, Rule]()
    while waiting:
        ready = [name for name, rule in waiting.items() if waiting.keys().isdisjoint(rule.columns)]
        if not ready:
            raise InputError(f"The derived column {next(iter(waiting))!r} depends on itself.")
        done |= {name: waiting.pop(name) for name in ready}
    return done


def require_derived(table: Table, name: str, rule: Rule, household: str | None) -> None:
    """Refuse a column that its formula does not give, to the decimals that the file has."""
    require_usable(rule, table, household)
    given = table.amounts(name)
    found = Known.of(table, (), household, adds=True).exactly(rule)
    slack = 10.0 ** -_decimals(table, name) * 0.501 + 1e-7 * np.abs(given)
    if (wrong := ~np.isnan(given) & ~(np.abs(found - given) <= slack)).any():
        raise InputError(
            f"Column {name!r} differs from its [derived] rule in {which_rows(wrong)}. "
            "Correct them, or the rule."
        )


def rederived(release: Release, derived: Mapping[str, Rule], household: str | None) -> Release:
    """Work the derived columns out again from the protected values, and check the other rules."""
    for name, rule in derived.items():
        table = release.table
        if any(name in step.changes for step in release.mechanism):
            raise InputError(f"Column {name!r} is derived. Protect its sources, not the column.")
        true, sources = table.amounts(name), rule.columns
        values = Known.of(table, release.mechanism, household, adds=True).exactly(rule)
        # Where nothing changed the formula gives the true value, but without its rounding.
        is_same = np.isnan(true) | (np.abs(values - true) <= 1e-7 * np.abs(true))
        values = np.where(is_same, true, np.round(values, _decimals(table, name)))
        release = with_derived(
            release,
            column=name,
            rule=rule.text,
            sources=sources,
            values=values,
            household=household,
        )
    known = Known.of(release.table, release.mechanism, household)
    for rule, _, rows in known.breaches(structure_of(release.mechanism)):
        raise UnsafeError(
            f"The protection breaks {rule.text!r} in {counted(int(rows.sum()), 'record')}. "
            "Keep PRAM within it by strata or zeros, or declare the total under [derived]."
        )
    return release


def _decimals(table: Table, name: str) -> int:
    values = table.quantities(name).values.to_numpy(np.float64)
    fits = (d for d in range(MOST_DECIMALS) if (np.round(values, d) == values).all())
    return next(fits, MOST_DECIMALS)
