"""Writing SPSS and Stata files, whose rules for names, codes and labels are narrower than ours."""

import itertools
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from string import ascii_lowercase
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from offstat.core.errors import InputError
from offstat.io.categories import Categories, spell
from offstat.io.codebook import DECLARED_BLANKS, Blank, Variable
from offstat.io.names import plain_names
from offstat.io.numerals import LARGEST

_STATA_LETTERS = {Blank.NOT_APPLICABLE: "n", Blank.SUPPRESSED: "s", Blank.RARE: "r"}
_SPSS_TEXTS = {Blank.NOT_APPLICABLE: "(n/a)", Blank.SUPPRESSED: "(supp)", Blank.RARE: "(rare)"}
_SPSS_MISSING_CODES, _SPSS_MISSING_BYTES = 3, 8
_STATA_LARGEST = 2_147_483_620


class Changes(NamedTuple):
    """Where a file differs from the CSV: new names by old, and by column, new codes by old."""

    names: dict[str, str]
    codes: dict[str, dict[str, str]]


class _Coded(NamedTuple):
    """What the file holds for each level of a column, with labels and the missing codes."""

    cells: list[Any]
    labels: dict[Any, str]
    missing: list[Any]


def write_labelled(
    path: Path, columns: Mapping[str, Categories], codebook: Mapping[str, Variable]
) -> Changes:
    """Write a .sav or .dta file in which each kind of blank is a labelled missing code."""
    import pyreadstat

    is_stata = path.suffix.lower() == ".dta"
    names = plain_names(columns, "stata" if is_stata else "spss")
    coded = {n: _coded(column, codebook[n], is_stata) for n, column in columns.items()}
    frame = pd.DataFrame({names[n]: _cells(coded[n], c, is_stata) for n, c in columns.items()})
    titles = {new: codebook[n].label or (n if n != new else "") for n, new in names.items()}
    options: dict[str, Any] = {
        "column_labels": {n: x[:80] if is_stata else _cut(x, 256) for n, x in titles.items() if x},
        "variable_value_labels": {
            names[n]: {code: _cut(x, 32_000 if is_stata else 120) for code, x in c.labels.items()}
            for n, c in coded.items()
            if c.labels
        },
    }
    missing = {names[n]: column.missing for n, column in coded.items() if column.missing}
    write, read = pyreadstat.write_dta, pyreadstat.read_dta
    if is_stata:
        options["missing_user_values"] = missing
    else:
        write, read = pyreadstat.write_sav, pyreadstat.read_sav  # type: ignore[assignment]
        whole = [names[n] for n, column in coded.items() if _are_whole(column.cells)]
        options |= {"missing_ranges": missing, "variable_format": dict.fromkeys(whole, "F15.0")}
    try:
        write(frame, path, **options)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise InputError(f"Cannot write {path.name}: {error}. Use another format.") from None
    try:  # the library reports no failed write, so look for the last row
        last = read(path, row_offset=len(frame) - 1, output_format="dict")[0]
        is_whole = len(last[frame.columns[0]]) == 1
    except pyreadstat.ReadstatError:
        is_whole = False
    if not is_whole:
        raise OSError(0, "the disk took only a part of it")
    codes = {n: _new_codes(columns[n], column, is_stata) for n, column in coded.items()}
    return Changes(
        {old: new for old, new in names.items() if old != new},
        {name: changed for name, changed in codes.items() if changed},
    )


def _coded(column: Categories, variable: Variable, is_stata: bool) -> _Coded:
    levels = column.value_levels
    labels = [variable.labels.get(level, "") for level in levels]
    blanks = [blank for blank in column.blanks if blank or blank in variable.missing]
    values: list[Any] = levels
    if _stays_numeric(column):
        values = column.values.tolist()
    needs_numbers = any([*labels, len(blanks)]) if is_stata else len(blanks) > _SPSS_MISSING_CODES
    is_ordered = isinstance(column.values, pd.CategoricalIndex) and column.values.ordered
    if values is levels and (needs_numbers or is_ordered or not levels):
        values = _numbered(levels)
        labels = [
            label if label and level == str(value) else f"{level}: {label}" if label else level
            for level, label, value in zip(levels, labels, values, strict=True)
        ]
    codes: list[Any]
    if is_stata:
        codes, missing = _stata_missing(blanks, variable)
    elif values is levels:
        codes = missing = _spss_missing_texts(blanks, variable, levels)
    else:
        codes, missing = _spss_missing_numbers(blanks, variable, values)
    named = {
        value: label
        for value, label in zip(values, labels, strict=True)
        if label and not (is_stata and (value % 1 or abs(value) > _STATA_LARGEST))
    }
    named |= {code: variable.label_of(blank) for blank, code in zip(blanks, codes, strict=True)}
    of_blank = dict(zip(blanks, codes, strict=True))
    empty = "" if values is levels else None
    return _Coded(values + [of_blank.get(blank, empty) for blank in column.blanks], named, missing)


def _cells(coded: _Coded, column: Categories, is_stata: bool) -> "pd.Series[Any]":
    cells = coded.cells
    numbers = [cell for cell in cells if not isinstance(cell, str | None)] if is_stata else []
    if is_stata and (coded.missing or numbers):
        is_small = _are_whole(numbers) and max(map(abs, numbers), default=0) <= _STATA_LARGEST
        kind = int if is_small else float
        cells = [cell if isinstance(cell, str | None) else kind(cell) for cell in cells]
        return pd.Series(np.array(cells, object)[column.codes], dtype=object)
    # The library walks through the rows, which takes several times as long in pandas' own text.
    stored = object if any(issubclass(x, str) for x in set(map(type, cells))) else np.float64
    return pd.Series(np.array(cells, stored)[column.codes], dtype=stored)


def _numbered(levels: list[str]) -> list[int]:
    """Codes for text. A level that is a small whole number keeps it."""
    own = {x: int(x) for x in levels if re.fullmatch(r"0|-?[1-9][0-9]{0,8}", x)}
    fresh = itertools.count(max([0, *own.values()]) + 1)
    return [own[level] if level in own else next(fresh) for level in levels]


def _stata_missing(blanks: list[Blank], variable: Variable) -> tuple[list[str], list[str]]:
    """Letters: the input's own, else the usual one if that is free."""
    usual = dict(zip(DECLARED_BLANKS, ascii_lowercase, strict=True)) | _STATA_LETTERS
    own = {b: x[1] for b in blanks if re.fullmatch(r"\.[a-z]", x := variable.missing.get(b, ""))}
    for blank in sorted(set(blanks) - own.keys(), reverse=True, key=DECLARED_BLANKS.__contains__):
        free = [x for x in (usual.get(blank), *ascii_lowercase) if x and x not in own.values()]
        if not free:
            raise InputError("A column has more kinds of blank than Stata's 26. Merge some.")
        own[blank] = free[0]
    letters = [own[blank] for blank in blanks]
    return letters, letters


def _spss_missing_texts(blanks: list[Blank], variable: Variable, levels: list[str]) -> list[str]:
    taken, codes = set(levels), []
    for blank in blanks:
        usual = (variable.missing.get(blank), _SPSS_TEXTS.get(blank))
        options = itertools.chain(usual, (f"({number})" for number in itertools.count(1)))
        fits = (x for x in options if x and len(x.encode()) <= _SPSS_MISSING_BYTES)
        codes.append(next(code for code in fits if code not in taken))
        taken.add(codes[-1])
    return codes


def _spss_missing_numbers(
    blanks: list[Blank], variable: Variable, values: list[float]
) -> tuple[list[float], list[Any]]:
    """The input's own codes where they fit, and else -91, -92 and so on, or lower ones.

    SPSS takes three missing codes, or one range and one code.
    """
    texts = {blank: variable.missing.get(blank, "") for blank in blanks}
    own = {b: float(x) for b, x in texts.items() if re.fullmatch(r"-?\d+(\.\d+)?", x)}
    own = {blank: code for blank, code in own.items() if code not in values}
    start = -90.0
    while start > min([start, *values, *own.values()]) and start > -LARGEST:
        start = 10 * start - 90
    for kept in (own, {}):
        below = (start - step for step in itertools.count(1))
        beside = itertools.count(max(kept.values()) + 1) if kept and len(blanks) > 3 else below
        codes = [kept[blank] if blank in kept else next(beside) for blank in blanks]
        if len(codes) <= _SPSS_MISSING_CODES:
            return codes, list(codes)
        if not any(min(codes) <= value <= max(codes) for value in values):
            break
    return codes, [{"lo": min(codes), "hi": max(codes)}]


def _new_codes(column: Categories, coded: _Coded, is_stata: bool) -> dict[str, str]:
    kept = len(column.values) if _stays_numeric(column) else 0  # a number is its own code
    cells = [
        f".{cell}" if is_stata and cell in coded.missing else "" if cell is None else spell(cell)
        for cell in coded.cells[kept:]
    ]
    return {old: new for old, new in zip(column.levels[kept:], cells, strict=True) if old != new}


def _stays_numeric(column: Categories) -> bool:
    """Whole numbers that a float would not hold are written as text."""
    if column.values.dtype.kind in "iu":
        return bool((np.abs(column.values.to_numpy(np.float64)) < LARGEST).all())
    return column.is_numeric


def _are_whole(cells: Iterable[Any]) -> bool:
    return all(not isinstance(x, str) and x % 1 == 0 for x in cells if x is not None)


def _cut(text: str, size: int) -> str:
    return text.encode()[:size].decode(errors="ignore")
