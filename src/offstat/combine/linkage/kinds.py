"""The kinds of field, and how they are told from the values."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Self, TypeAlias, get_args

import numpy as np
import pandas as pd

from offstat.combine.linkage.dates import share_of_dates
from offstat.core.arrays import Ints
from offstat.core.errors import InputError
from offstat.io.categories import spell
from offstat.io.codebook import BLANKS
from offstat.io.table import Table

Kind: TypeAlias = Literal["name", "text", "code", "date", "number", "category"]
KINDS: tuple[Kind, ...] = get_args(Kind)

MOST_CATEGORIES = 120
"""Enough for ages and years of birth."""
_SAMPLE, _MOSTLY = 2000, 0.7
_NAME = re.compile(
    r"name|naam|navn|namn|nimi|(^|[\W_]|pr[eé]|cog)nom(e|bre)?($|[\W_])|apellido|given|"
    r"nazwisko|imi[eę]|фамил|имя|отчеств|όνομα|επώνυμο|اسم|姓|名",
    re.IGNORECASE,
)
_PLACE = re.compile(r"street|road|town|city|place|district|region|country|area", re.IGNORECASE)


class Column(NamedTuple):
    """One file's column: each record's place among the distinct `texts`, or -1 for a blank."""

    codes: Ints
    texts: list[str]
    counts: Ints
    is_numeric: bool

    @classmethod
    def of(cls, table: Table, name: str) -> Self:
        """As `Table.categories`, but unsorted, which saves seconds on a million addresses."""
        column = table.frame[name]
        if column.dtype == "str":
            codes, values = pd.factorize(column)
            texts, is_numeric = [text.strip() for text in values.to_numpy(object)], False
        else:
            categories = table.categories(name)
            codes = np.where(categories.has_value, categories.codes, -1)
            texts, is_numeric = categories.value_levels, categories.is_numeric
        blanks = {spell(blank) for blank in BLANKS}
        given = np.array([text not in blanks for text in texts], np.bool_)
        if not given.all():
            codes = np.append(np.where(given, np.cumsum(given) - 1, -1), -1)[codes]
            texts = [text for text in texts if text not in blanks]
        return cls(codes, texts, np.bincount(codes + 1, minlength=len(texts) + 1)[1:], is_numeric)


def infer_kinds(
    columns: Mapping[str, Sequence[Column]], given: Mapping[str, Kind]
) -> dict[str, Kind]:
    """Each field's kind, from its columns in every file, unless it is `given`.

    Values cannot tell a surname from a town, so headings decide which words are names. If no
    heading says so, the first two fields of single words are.
    """
    kinds = {name: given.get(name) or _kind(files) for name, files in columns.items()}
    inferred = [name for name in kinds if name not in given]
    named = [
        name
        for name in inferred
        if _NAME.search(name)
        and not _PLACE.search(name)
        and kinds[name] in ("name", "text", "category")
        and not columns[name][0].is_numeric
    ]
    words = [name for name in inferred if kinds[name] == "name"]
    if not named and "name" not in given.values():
        named = [name for name in words if not _PLACE.search(name)][:2]
    for name in (*words, *named):
        kinds[name] = "name" if name in named else "text"
    return kinds


def require_dates_alike(name: str, files: Sequence[Column]) -> None:
    """Refuse dates that can be read in one file only: no true pair would agree on them."""
    shares = [share_of_dates(file.texts, file.counts) for file in files]
    if max(shares) > _MOSTLY and min(shares) < 0.1 and min(f.counts.sum() for f in files) > 10:
        raise InputError(
            f"Column {name!r} holds dates, but those of {'ab'[int(np.argmin(shares))]} cannot be "
            "read. Write them like 1984-01-31."
        )


def _kind(files: Sequence[Column]) -> Kind:
    if min(share_of_dates(file.texts, file.counts) for file in files) > _MOSTLY:
        return "date"
    texts = [text for file in files for text in file.texts]
    counts = np.concatenate([file.counts for file in files])
    step = len(texts) // _SAMPLE + 1
    some, weights = texts[::step], counts[::step]

    def share(pattern: str) -> float:
        found = re.compile(pattern).search
        return float(np.average([bool(found(text)) for text in some], weights=weights))

    lengths = np.bincount([len(text) for text in some], weights)
    are_numbers = all(file.is_numeric for file in files) or share(r"^-?\d+(\.\d+)?$") == 1
    is_short = lengths.size <= 2 or (are_numbers and lengths.size <= 3)
    is_few = len(texts) <= MOST_CATEGORIES * len(files) and len(set(texts)) <= MOST_CATEGORIES
    if is_short or (is_few and counts[counts == 1].sum() < 0.02 * counts.sum()):
        return "category"
    if are_numbers and share(r"^0\d") == 0:
        is_amount = share(r"[.e-]") > 0 or lengths.max() < 0.9 * lengths.sum()
        return "number" if is_amount else "code"
    if share(r"\d") > 0.5:
        return "text" if share(r"[^\W\d]{4}|[^\W\x00-\x7f]{2}") > 0.5 else "code"
    return "name" if share(r"\S \S") < 0.5 else "text"
