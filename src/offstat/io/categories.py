"""A column as category codes, in which each kind of blank is a level of its own."""

import datetime
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from offstat.core.arrays import Codes, Flags, Floats, Ints
from offstat.io.codebook import BLANKS, REASONS, Blank


def spell(value: object) -> str:
    """The one text for a value: how files hold it, and how mechanisms and jobs name it."""
    if isinstance(value, float | np.floating):
        number = float(value)
        return str(int(number)) if number.is_integer() and abs(number) < 1e15 else repr(number)
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return unicodedata.normalize("NFC", str(value).strip())


def spelt(values: "pd.Index[Any] | NDArray[Any]") -> list[str]:
    """`spell` for many values. JSON's encoder finds the same digits several times sooner."""
    if isinstance(values.dtype, pd.StringDtype) and "".join(texts := values.tolist()).isascii():
        return list(map(str.strip, texts))
    if isinstance(values, pd.CategoricalIndex) and len(values.categories) < 2 * len(values) + 20:
        texts = spelt(values.categories)
        return [texts[code] for code in values.codes.tolist()]
    if values.dtype.kind not in "iuf" or len(values) < 20:
        return list(map(spell, values.tolist()))
    numbers = np.asarray(values)
    listed = msgspec.json.encode(numbers.tolist())[1:-1].decode() + ","
    if numbers.dtype.kind != "f":
        return listed.split(",")[:-1]
    listed, size = listed.replace(".0,", ","), np.abs(numbers)
    for power in range(6, 10) if "e" in listed else ():
        listed = listed.replace(f"e-{power},", f"e-0{power},")
    texts = listed.split(",")[:-1]
    for place in np.flatnonzero((size >= 1e-5) & (size < 1e-4)).tolist():
        texts[place] = repr(float(numbers[place]))
    for place in np.flatnonzero(~(size < 1e15) | (np.signbit(numbers) & (size == 0))).tolist():
        texts[place] = spell(numbers[place])
    return texts


@dataclass(frozen=True, eq=False)
class Categories:
    """Codes that number `values` in order, and then the `blanks` that occur."""

    codes: Codes
    values: "pd.Index[Any]"
    blanks: tuple[Blank, ...] = ()

    @classmethod
    def of(cls, column: "pd.Series[Any]", reasons: NDArray[np.int8] | None = None) -> Self:
        """Encode a column. `reasons` holds, for each NA, its place in `BLANKS`."""
        codes, values = _factorized(column)
        if isinstance(values, pd.CategoricalIndex) and values.categories.dtype.kind in "iuf":
            return cls.of(pd.Series(np.asarray(values)).convert_dtypes().reindex(codes), reasons)
        if str(values.dtype).lower() == "float32":  # 0.7 must not become 0.69999
            values = pd.Index(np.asarray(values, np.float32).astype(str).astype(np.float64))
        if not pd.api.types.is_numeric_dtype(values.dtype):
            codes, values = _merge_spellings(codes, values)
        if reasons is not None:
            codes = np.where(codes == -1, -1 - reasons, codes)
        return cls.with_blanks(codes, values)

    @classmethod
    def with_blanks(cls, codes: Ints, values: "pd.Index[Any]") -> Self:
        """Build from codes in which `BLANKS[r]` is -1 - r."""
        if codes.min(initial=0) >= 0:
            return cls(codes.astype(np.int32, copy=False), values)
        present = np.bincount(-1 - codes[codes < 0], minlength=len(BLANKS)) > 0
        place = len(values) + np.cumsum(present) - 1
        renumber = np.concatenate([np.arange(len(values)), place[::-1]]).astype(np.int32)
        return cls(renumber[codes], values, tuple(BLANKS[r] for r in np.flatnonzero(present)))

    @property
    def size(self) -> int:
        """The number of levels, blanks included."""
        return len(self.values) + len(self.blanks)

    @cached_property
    def levels(self) -> list[str]:
        """Each level as text."""
        return spelt(self.values) + [blank.value for blank in self.blanks]

    @property
    def value_levels(self) -> list[str]:
        """The levels that are not blanks."""
        return self.levels[: len(self.values)]

    @cached_property
    def counts(self) -> Ints:
        """Records in each level."""
        return np.bincount(self.codes, minlength=self.size)

    @property
    def is_numeric(self) -> bool:
        """Whether the values are numbers."""
        return self.values.dtype.kind in "iuf"

    @property
    def has_value(self) -> Flags:
        """Which records are not blank."""
        return self.codes < len(self.values)

    def as_numbers(self) -> Floats:
        """Each record's number, or NaN for a blank."""
        return np.append(self.values.to_numpy(np.float64), [np.nan] * len(self.blanks))[self.codes]

    def is_blank(self, blank: Blank) -> Flags:
        """Which records have this kind of blank."""
        code = len(self.values) + self.blanks.index(blank) if blank in self.blanks else -1
        matches: Flags = self.codes == code
        return matches

    @property
    def was_blank(self) -> Flags:
        """Which records had no value before any protection."""
        by_level = np.zeros(self.size, np.bool_)
        by_level[len(self.values) :] = [blank.is_from_input for blank in self.blanks]
        return by_level[self.codes]

    def reasons(self) -> NDArray[np.int8]:
        """For each blank record, its place in `BLANKS`; 0 for the others."""
        by_level = np.zeros(self.size, np.int8)
        by_level[len(self.values) :] = [BLANKS.index(blank) for blank in self.blanks]
        return by_level[self.codes] if by_level.any() else np.zeros(self.codes.shape, np.int8)

    def blanked(self, where: Flags, blank: Blank) -> Self:
        """A copy in which the records `where` have `blank`."""
        codes = np.where(self.has_value, self.codes, -1 - self.reasons())
        return self.with_blanks(np.where(where, -1 - BLANKS.index(blank), codes), self.values)

    def mapped(self, new_code: Ints, values: "pd.Index[Any]") -> Self:
        """A copy in which the value with code i becomes `values[new_code[i]]`. Blanks stay."""
        renumber = np.concatenate([new_code, len(values) + np.arange(len(self.blanks))])
        return type(self)(renumber.astype(np.int32)[self.codes], values, self.blanks)

    def column(self) -> Any:
        """The array for a frame, with NA for every blank. Whole numbers stay whole."""
        if not self.blanks:
            return self.values.array.take(self.codes)
        nullable = self.values.dtype.kind in "iub"
        values = pd.Series(self.values).convert_dtypes().array if nullable else self.values.array
        return values.take(np.where(self.has_value, self.codes, -1), allow_fill=True)


def _factorized(column: "pd.Series[Any]") -> tuple[Ints, "pd.Index[Any]"]:
    """Each record's place among the values, which are in order unless they are objects."""
    if column.dtype == np.float64 and _is_varied(numbers := column.to_numpy()):
        is_given = ~np.isnan(numbers)
        distinct, places = np.unique(numbers[is_given], return_inverse=True)
        codes = np.full(len(column), -1)
        codes[is_given] = places
        return codes, pd.Index(distinct)
    if column.dtype == np.int64 and len(column) > 1000:  # a narrow range needs no hashing
        numbers = column.to_numpy()
        least = int(numbers.min())
        if int(numbers.max()) - least < 2 * len(numbers):
            offsets = numbers - least
            is_held = np.bincount(offsets) > 0
            return (np.cumsum(is_held) - 1)[offsets], pd.Index(np.flatnonzero(is_held) + least)
    if isinstance(held := column.array, pd.Categorical):
        used = np.flatnonzero(np.bincount(held.codes + 1)[1:])
        place = np.full(len(held.categories) + 1, -1, np.int32)
        place[used] = np.arange(used.size)
        levels = pd.CategoricalIndex(pd.Categorical.from_codes(used, dtype=held.dtype))
        return np.take(place, held.codes), levels
    if getattr(column.dtype, "storage", None) == "python":  # pandas sorts such text slowly
        codes, found = pd.factorize(column)
        order = np.array(sorted(range(len(found)), key=found.tolist().__getitem__), np.int64)
        return np.append(np.argsort(order), -1)[codes], found[order]
    return pd.factorize(column, sort=column.dtype != object)


def _is_varied(numbers: Floats) -> bool:
    """Whether there are so few repeats, or so few numbers, that sorting beats hashing."""
    step = numbers.size // 1000 + 1
    return step == 1 or np.unique(numbers[::step]).size > 0.8 * numbers.size / step


def _merge_spellings(codes: Ints, values: "pd.Index[Any]") -> tuple[Ints, "pd.Index[Any]"]:
    """Merge values with the same text, and turn the codes of blanks into blanks."""
    texts = spelt(values)
    distinct = [text for text in dict.fromkeys(texts) if text not in REASONS]
    if values.dtype == object and len(distinct) == len(texts):
        values = values.infer_objects()
    respelt = values.dtype == "str" and texts != values.tolist()
    if values.dtype == object or len(distinct) < len(texts) or respelt:
        values = pd.Index(sorted(distinct), dtype="str")
        place = {text: code for code, text in enumerate(values)}
        place |= {text: -1 - reason for text, reason in REASONS.items()}
        renumber = [place[text] for text in texts]
    elif values.is_monotonic_increasing:
        return codes, values
    else:
        renumber = np.argsort(values.argsort()).tolist()
        values = values.sort_values()
    return np.array([*renumber, -1], np.int64)[codes], values
