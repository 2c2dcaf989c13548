"""Deciding which of a file's columns are numbers, dates or text, and how it spells them."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from offstat.io import dates, numerals
from offstat.io.codebook import Blank
from offstat.io.dates import Order
from offstat.io.numerals import Mark
from offstat.io.table import Column
from offstat.io.texts import TextColumn


class Spelling(NamedTuple):
    """What the user says about a file's numbers and dates."""

    decimal: Mark | None = None
    dates: Order | None = None
    blanks: Mapping[str, Mapping[str, Blank]] = {}
    """By column, in lower case: the texts that stand for blanks."""
    as_text: frozenset[str] = frozenset()
    """The columns, in lower case, that stay as typed."""
    compact: bool = False
    """Whether text that mostly repeats becomes a categorical."""


def typed(
    columns: Mapping[str, TextColumn], spelling: Spelling, *, has_commas: bool = False
) -> dict[str, Column]:
    """Type a file's columns. One that shows its decimal mark or its order settles the others.

    In a file that `has_commas` between its fields, a point is a decimal point.
    """
    columns = {n: x.with_blanks(spelling.blanks.get(n.casefold(), {})) for n, x in columns.items()}
    kept = {name for name in columns if name.casefold() in spelling.as_text}
    days = {
        name: {} if name in kept else column.as_dates()
        for name, column in columns.items()
        # As a number, 10.2020 would lose its zero.
        if name in kept or set(column.numerals) <= {"11.1111"}
    }
    marks = {
        name: numerals.possible_marks(column.numerals)
        for name, column in columns.items()
        if name not in kept and column.numerals and not days.get(name)
    }
    amounts = (x for name, x in marks.items() if numerals.are_amounts(columns[name].numerals))
    usual = spelling.decimal or _shown(amounts)
    order = spelling.dates or _shown(map(list, days.values()))
    found = {}
    for name in list(columns):
        column = columns.pop(name)
        if name not in marks:
            found[name] = dated(name, column, days.pop(name), spelling._replace(dates=order))
            continue
        shapes, mark = column.numerals, marks[name][0]
        if len(marks[name]) > 1 and numerals.depends_on_mark(shapes):
            is_plain = has_commas and "," not in "".join(shapes)
            if not (usual or is_plain):
                found[name] = column.as_text().with_doubt(numerals.ambiguity(name))
                continue
            mark = spelling.decimal or ("." if is_plain else usual)
        is_denied = spelling.decimal not in (None, *marks[name])
        if is_denied or numerals.are_dotted_codes(column.cells, shapes, mark):
            found[name] = column.as_text(compact=spelling.compact)
        else:
            found[name] = column.as_numbers(mark)
    return found


def dated(
    name: str, column: TextColumn, days: Mapping[Order, list[str]], spelling: Spelling
) -> Column:
    """A column of text, in which dates have their one spelling if it is clear."""
    if len(days) > 1 and days["dmy"] != days["mdy"]:
        if spelling.dates is None:
            return column.as_text().with_doubt(dates.ambiguity(name))
        return column.as_text(days[spelling.dates], compact=spelling.compact)
    return column.as_text(next(iter(days.values()), None), compact=spelling.compact)


def _shown(options: Iterable[list[Any]]) -> Any:
    """The option that all columns with only one agree on, or None."""
    shown = {choices[0] for choices in options if len(choices) == 1}
    return shown.pop() if len(shown) == 1 else None
