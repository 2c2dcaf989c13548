"""Reading SPSS, Stata and SAS files, with their labels and declared missing codes."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from string import ascii_lowercase
from typing import Any

from offstat.core.errors import InputError
from offstat.core.interrupts import interruptibly
from offstat.io.categories import spell
from offstat.io.codebook import COMMON_BLANKS, DECLARED_BLANKS, Blank
from offstat.io.limits import require_size
from offstat.io.table import Column
from offstat.io.texts import Spelling
from offstat.io.values import column_of, distinct, shortest

READERS = {
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".dta": "read_dta",
    ".sas7bdat": "read_sas7bdat",
}

_BY_LABEL = {blank.label: blank for blank in COMMON_BLANKS[1:]}
_MONTHS = re.compile(r"%-?tm|MOYR|MONYY|YYM[MO]N?[CDNPS]?\d*\.?$", re.IGNORECASE)
_QUARTERS = re.compile(r"%-?tq|QYR|YYQ", re.IGNORECASE)


def read_labelled(path: Path, encoding: str | None, spelling: Spelling) -> dict[str, Column]:
    """Read a file whose suffix is in `READERS`. Such a file states its own encoding, as a rule."""
    reader = READERS[path.suffix.lower()]
    _, header = _parsed(reader, path, encoding=encoding, metadataonly=True)
    require_size(path.name, header.number_rows or 0, header.number_columns)
    formats = {name: form or "" for name, form in header.original_variable_types.items()}
    periods = [x for x in formats.values() if x[:1] != "%" and _period_of(x)]
    data, about = _parsed(
        reader, path, encoding=encoding, user_missing=True, extra_date_formats=periods
    )
    labels = about.variable_value_labels or _catalogued(path, about, encoding)
    columns = {}
    for name in about.column_names:
        codes, values = distinct(data.pop(name))
        meanings = {code: text.strip() for code, text in labels.get(name, {}).items() if text}
        blanks, spelt = _declared(values, meanings, about, name)
        if tidy := _period_of(formats[name]) or _precision_of(about.readstat_variable_types[name]):
            values = [value if value in blanks else tidy(value) for value in values]
        column = column_of(name, codes, values, spelling, blanks)
        variable = replace(
            column.variable,
            label=(about.column_names_to_labels.get(name) or "").strip(),
            labels={
                blanks[code].value if code in blanks else spell(code): text
                for code, text in meanings.items()
                if code in blanks or isinstance(code, str) == _is_text(about, name)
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
    values: Sequence[Any], labels: Mapping[Any, str], about: Any, name: str
) -> tuple[dict[Any, Blank], dict[str, str]]:
    """The blank for each of a column's missing codes, and each blank's code as text."""
    letters = about.missing_user_values.get(name, [])
    spans = [(span["lo"], span["hi"]) for span in about.missing_ranges.get(name, [])]
    codes = [low for low, high in spans if low == high] + letters
    if ranges := [(low, high) for low, high in spans if low != high]:
        inside = {x for x in (*labels, *values) for low, high in ranges if low <= x <= high}
        codes += sorted(inside.difference(codes), key=lambda code: (code not in labels, code))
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
    return blanks, spelt


def _period_of(form: str) -> Callable[[Any], str] | None:
    """How to spell the values of a monthly or quarterly format. Stata counts them from 1960."""
    months = 1 if _MONTHS.match(form) else 3 if _QUARTERS.match(form) else 0

    def spelt(value: Any) -> str:
        if form[0] == "%":
            year, month = divmod(1960 * 12 + int(value) * months, 12)
        else:
            year, month = value.year, value.month - 1
        return f"{year}-{month + 1:02}" if months == 1 else f"{year}Q{month // 3 + 1}"

    return spelt if months else None


def _precision_of(kind: str) -> Callable[[Any], Any] | None:
    if kind != "float":
        return None
    return lambda x: shortest(x) if isinstance(x, float) and not x.is_integer() else x
