"""Reading SPSS, Stata and SAS files, with their labels and declared missing codes."""

import datetime
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import numpy as np

from offstat.core.errors import InputError
from offstat.core.interrupts import interruptibly
from offstat.io.categories import spell
from offstat.io.codebook import COMMON_BLANKS, DECLARED_BLANKS, Blank
from offstat.io.limits import require_size
from offstat.io.spelling import Spelling
from offstat.io.table import Column
from offstat.io.values import column_of, distinct, shortest

READERS = {
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".dta": "read_dta",
    ".sas7bdat": "read_sas7bdat",
}

_BY_LABEL = {blank.label: blank for blank in COMMON_BLANKS[1:]}
LEAST_USED = 10
"""A number in a missing range is a code only if it has a label or this many records."""

_DAY, _SECOND = datetime.timedelta(days=1), datetime.timedelta(seconds=1)
_1960, _1582 = datetime.datetime(1960, 1, 1), datetime.datetime(1582, 10, 14)
_MONTHS = re.compile(r"%-?tm|MOYR|MONYY|YYM[MO]N?[CDNPS]?\d*\.?$", re.IGNORECASE)
_QUARTERS = re.compile(r"%-?tq|QYR|YYQ", re.IGNORECASE)
_MOMENTS = re.compile(r"%-?t[cC]|DATETIME|DATEAMPM|YMDHMS|(?:[BE]|IS)8601D[TN]")
_DAYS = re.compile(r"%-?t?d|[AEJS]?DATE|DDMMYY|MMDDYY|YYMMDD|W[EO]..DAT|(?:[BE]|IS)8601DA|EURDFD")


def read_labelled(path: Path, encoding: str | None, spelling: Spelling) -> dict[str, Column]:
    """Read a file whose suffix is in `READERS`. Such a file states its own encoding, as a rule."""
    reader = READERS[path.suffix.lower()]
    _, header = _parsed(reader, path, encoding=encoding, metadataonly=True)
    require_size(path.name, header.number_rows or 0, header.number_columns)
    data, about = _parsed(
        reader, path, encoding=encoding, user_missing=True, disable_datetime_conversion=True
    )
    labels = about.variable_value_labels or _catalogued(path, about, encoding)
    columns = {}
    for name in about.column_names:
        is_double = about.readstat_variable_types[name] == "double"
        has_letters = bool(about.missing_user_values.get(name))
        codes, values = distinct(data.pop(name), are_floats=is_double and not has_letters)
        meanings = {code: text.strip() for code, text in labels.get(name, {}).items() if text}
        counts = {}
        if about.missing_ranges.get(name):
            counts = dict(zip(values, np.bincount(codes[codes >= 0]).tolist(), strict=True))
        blanks, spelt = _declared(counts, meanings, about, name)
        tidy = _tidying(about, name, is_spss=reader == "read_sav")
        try:
            tidied = values if tidy is None else [x if x in blanks else tidy(x) for x in values]
        except (OverflowError, ValueError):
            raise InputError(
                f"Column {name!r} has a date format, but a value that is no date. Correct it."
            ) from None
        column = column_of(name, codes, tidied, spelling, blanks)
        # A label goes to the value as it is now spelt, or to the blank that its code became.
        now = {code: blank.value for code, blank in blanks.items() if blank}
        if meanings:
            held, first = np.unique(codes, return_index=True)
            shown = map(spell, column.values[first[held >= 0]])
            now |= {old: new for old, new in zip(values, shown, strict=True) if old not in blanks}
        variable = replace(
            column.variable,
            label=(about.column_names_to_labels.get(name) or "").strip(),
            labels={
                now.get(code, spell(code)): text
                for code, text in meanings.items()
                if code in now or isinstance(code, str) == _is_text(about, name)
            },
            missing=spelt,
        )
        columns[name] = column._replace(variable=variable)
    return columns


def _parsed(reader: str, path: Path, **options: Any) -> tuple[dict[str, list[Any]], Any]:
    import pyreadstat

    def parse() -> tuple[dict[str, list[Any]], Any]:
        with path.open("rb") as file:  # reading through Python lets Ctrl-C in
            return getattr(pyreadstat, reader)(file, output_format="dict", **options)  # type: ignore[no-any-return]

    try:
        return interruptibly(parse)
    except OSError as error:
        raise InputError(f"Cannot read {path.name}: {error.strerror}. Check the file.") from None
    except (
        pyreadstat.ReadstatError,
        pyreadstat.PyreadstatError,
        ValueError,
        OverflowError,
    ) as error:
        if isinstance(error, UnicodeError) or re.search("encoding|character set", str(error)):
            raise InputError(
                f"The text in {path.name} cannot be decoded. Set encoding, often to cp1252."
            ) from None
        raise InputError(
            f"Cannot read {path.name}: it is damaged, or is not a {path.suffix} file."
        ) from None


def _catalogued(path: Path, about: Any, encoding: str | None) -> dict[str, dict[Any, str]]:
    """SAS keeps value labels apart, in a catalogue named like the data or `formats`."""
    for catalogue in (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")):
        if path.suffix.lower() == ".sas7bdat" and catalogue.is_file():
            formats = _parsed("read_sas7bcat", catalogue, encoding=encoding)[1].value_labels
            return {name: formats.get(form, {}) for name, form in about.variable_to_label.items()}
    return {}


def _is_text(about: Any, name: str) -> bool:
    return bool(about.readstat_variable_types[name] == "string")


def _declared(
    counts: Mapping[Any, int], labels: Mapping[Any, str], about: Any, name: str
) -> tuple[dict[Any, Blank], dict[str, str]]:
    """The blank for each of a column's missing codes, and each blank's code as text."""
    letters = about.missing_user_values.get(name, [])
    spans = [(span["lo"], span["hi"]) for span in about.missing_ranges.get(name, [])]
    codes = [low for low, high in spans if low == high] + letters
    ranges = [(low, high) for low, high in spans if low != high]
    inside = {x for low, high in ranges for x in (*labels, *counts) if low <= x <= high}
    used = {x for x in inside.difference(codes) if x in labels or counts[x] >= LEAST_USED}
    codes += sorted(used, key=lambda code: (code not in labels, code))
    own = dict(zip(ascii_lowercase, DECLARED_BLANKS, strict=True))
    blanks: dict[Any, Blank] = {}
    for code in codes:
        free = (blank for blank in DECLARED_BLANKS if blank not in blanks.values())
        named = _BY_LABEL.get(labels.get(code, "").casefold())
        if named is not None and named not in blanks.values():
            blanks[code] = named
        elif letters:
            blanks[code] = own.get(code.lower(), Blank.NOT_ANSWERED)
        else:
            blanks[code] = next(free, Blank.NOT_ANSWERED)
    spelt = {b.value: f".{x.lower()}" if letters else spell(x) for x, b in blanks.items() if b}
    return dict.fromkeys(inside, Blank.NOT_ANSWERED) | blanks, spelt


def _tidying(about: Any, name: str, *, is_spss: bool) -> Callable[[Any], Any] | None:
    """What turns a stored number into a date, a period or the number that was typed."""
    form = "" if _is_text(about, name) else about.original_variable_types[name] or ""
    months = 1 if _MONTHS.match(form) else 3 if _QUARTERS.match(form) else 0
    is_stata, is_moment = form[:1] == "%", bool(_MOMENTS.match(form))
    unit = _SECOND / (1000 if is_stata else 1) if is_spss or is_moment else _DAY

    def moment(value: float) -> datetime.datetime:
        return (_1582 if is_spss else _1960) + value * unit

    def period(value: float) -> str:
        if is_stata:  # which counts the periods themselves
            year, month = divmod(1960 * 12 + int(value) * months, 12)
        else:
            year, month = moment(value).year, moment(value).month - 1
        return f"{year}-{month + 1:02}" if months == 1 else f"{year}Q{month // 3 + 1}"

    if months or is_moment or _DAYS.match(form):
        return period if months else moment
    if about.readstat_variable_types[name] == "float":
        return lambda x: x if x.is_integer() else shortest(x)
    return None
