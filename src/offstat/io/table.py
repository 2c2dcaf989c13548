"""A frame with its codebook, and the checked arrays that methods take from it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from offstat.core.arrays import Floats, Ints
from offstat.core.checks import which_rows
from offstat.core.errors import InputError, unknown
from offstat.io import numerals
from offstat.io.categories import Categories
from offstat.io.codebook import REASONS, Variable

_NUMBER, _CATEGORY = Variable(kind="number"), Variable(kind="category")


class Column(NamedTuple):
    """One column as a reader gives it: its array, its `Table.reasons` and its codebook entry."""

    values: Any
    reasons: NDArray[np.int8]
    variable: Variable

    def with_doubt(self, doubt: str) -> Self:
        """The column, marked as one that can be read in two ways."""
        return self._replace(variable=replace(self.variable, doubt=doubt))


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """Records and what is known about their columns.

    Parameters
    ----------
    frame
        The values. Every blank is NA, whatever its reason.
    codebook
        Each column's kind and labels.
    reasons
        For columns with blanks other than "not answered": each record's place in `BLANKS`.
    origins
        The files that the records came from, which no output may replace.
    """

    frame: pd.DataFrame
    codebook: Mapping[str, Variable]
    reasons: Mapping[str, NDArray[np.int8]] = field(default_factory=dict)
    origins: tuple[Path, ...] = ()

    @classmethod
    def of(cls, frame: pd.DataFrame) -> Self:
        """Wrap a frame, which is never changed, and infer its codebook."""
        given = frame.columns.tolist()
        names = list(map(str, given))
        frame = frame.copy(deep=False) if names == given else frame.set_axis(names, axis=1)
        if frame.columns.has_duplicates:
            twice = frame.columns[frame.columns.duplicated()][0]
            raise InputError(f"Two columns are named {twice!r}. Rename one.")
        return cls(frame, dict(zip(names, map(_variable, frame.dtypes.tolist()), strict=True)))

    @classmethod
    def from_columns(cls, columns: Mapping[str, Column]) -> Self:
        """Build a table from what a reader gives."""
        frame = pd.DataFrame({name: column.values for name, column in columns.items()}, copy=False)
        return cls(
            frame,
            {name: column.variable for name, column in columns.items()},
            {name: column.reasons for name, column in columns.items() if column.reasons.any()},
        )

    @classmethod
    def from_categories(cls, columns: Mapping[str, Categories]) -> Self:
        """Build a table from encoded columns, keeping the reasons for their blanks."""
        arrays = {name: column.column() for name, column in columns.items()}
        return cls.from_columns(
            {n: Column(x, columns[n].reasons(), _variable(x.dtype)) for n, x in arrays.items()}
        )

    def __len__(self) -> int:
        return len(self.frame)

    def __repr__(self) -> str:
        return f"<Table of {len(self):,} rows and {self.frame.shape[1]} columns>"

    def find(self, name: str) -> str:
        """The column that `name` means, allowing for letter case and stray spaces."""
        if name in self.frame:
            return name
        wanted = name.strip().casefold()
        found = [column for column in self.frame.columns if column.strip().casefold() == wanted]
        if len(found) != 1:
            raise unknown("column", name, self.frame.columns)
        return found[0]

    def spelt_as(self, names: Iterable[str]) -> Self:
        """This table with the columns that `names` mean renamed to exactly those names."""
        names, renames = list(names), dict[str, str]()
        if set(names) <= set(self.frame.columns.tolist()):
            return self
        for name in names:
            if renames.setdefault(self.find(name), name) != name:
                raise InputError(f"Column {name!r} is spelt in two ways. Use one spelling.")
        return self.renamed(renames)

    def renamed(self, renames: Mapping[str, str]) -> Self:
        """This table with new names for some columns."""
        return replace(
            self,
            frame=self.frame.rename(columns=renames),
            codebook={renames.get(name, name): entry for name, entry in self.codebook.items()},
            reasons={renames.get(name, name): why for name, why in self.reasons.items()},
        )

    def select(self, names: Iterable[str]) -> Self:
        """Only these columns."""
        frame = self.frame[list(names)]
        return replace(
            self,
            frame=frame,
            codebook={name: self.variable(name) for name in frame.columns},
            reasons={name: why for name, why in self.reasons.items() if name in frame},
        )

    def rows(self, places: Ints) -> Self:
        """Only these records, by position."""
        reasons = {name: why[places] for name, why in self.reasons.items()}
        return replace(self, frame=self.frame.iloc[places], reasons=reasons)

    def variable(self, name: str) -> Variable:
        """A column's entry in the codebook, also for a column added to the frame since."""
        return self.codebook.get(name) or _variable(self.frame[name].dtype)

    def labelled(self, name: str, levels: Iterable[str]) -> list[str]:
        """Levels of a column as a report shows them: by their labels, and blanks in words."""
        return list(map(self.variable(name).label_of, levels))

    def entries(self, names: Iterable[str | None]) -> dict[str, Variable]:
        """The codebook of these columns."""
        return {name: self.variable(name) for name in names if name is not None}

    def require_clear(self, names: Iterable[str]) -> None:
        """Refuse a column that can be read in two ways."""
        for name in names:
            if doubt := self.variable(name).doubt:
                raise InputError(doubt)

    def categories(self, name: str) -> Categories:
        """A column as category codes."""
        return Categories.of(self.frame[name], self.reasons.get(name))

    def key(self, name: str) -> Categories:
        """A column as category codes, where a category spelt in two ways would mislead."""
        categories = self._codes(name)
        if not categories.is_numeric and not self.variable(name).case_matters:
            folded = [level.casefold() for level in categories.levels]
            if len(set(folded)) < len(folded):
                by_size = np.argsort(-categories.counts, kind="stable")
                rarer = by_size[pd.Index(folded)[by_size].duplicated()]
                raise InputError(
                    f"Column {name!r} has categories that differ only in letter case, in "
                    f"{which_rows(np.isin(categories.codes, rarer))}. Read the file with "
                    "case='fold' to merge them, or case='keep' if they are different."
                )
        return categories

    def quantities(self, name: str) -> Categories:
        """A column as codes of finite numbers in increasing order. Blanks are allowed."""
        categories = self.categories(name)
        if categories.values.dtype.kind == "b":
            categories = replace(categories, values=categories.values.astype(np.int64))
        if not categories.is_numeric:
            numbers = _read_numbers(name, categories)
            values, place = np.unique(numbers, return_inverse=True)
            categories = categories.mapped(place, pd.Index(values))
        infinite = np.flatnonzero(np.isinf(categories.values.to_numpy(np.float64)))
        if infinite.size:
            rows = which_rows(np.isin(categories.codes, infinite))
            raise InputError(f"Column {name!r} is infinite in {rows}. Correct or blank them.")
        return categories

    def amounts(self, name: str) -> Floats:
        """A column of finite numbers, with NaN for a blank."""
        column = self.frame[name]
        if column.dtype in (np.float64, np.int64) and not np.isinf(column.to_numpy()).any():
            return column.to_numpy(np.float64, copy=True)
        return self.quantities(name).as_numbers()

    def numbers(self, name: str) -> Floats:
        """A column of finite numbers with no blanks."""
        numbers = self.amounts(name)
        if (is_blank := np.isnan(numbers)).any():
            rows = which_rows(is_blank)
            raise InputError(f"Column {name!r} is blank in {rows}. Fill them or drop the rows.")
        return numbers

    def positives(self, name: str) -> Floats:
        """A column of numbers above zero, such as weights."""
        numbers = self.numbers(name)
        if (numbers <= 0).any():
            rows = which_rows(numbers <= 0)
            raise InputError(
                f"Column {name!r} is zero or negative in {rows}. Correct them or drop the rows."
            )
        return numbers

    def weights(self, name: str | None) -> Floats:
        """Survey weights, or ones if there is no such column."""
        return np.ones(len(self)) if name is None else self.positives(name)

    def groups(self, name: str) -> Categories:
        """A column that puts every record in a group, such as a household or a stratum."""
        categories = self._codes(name)
        if categories.blanks:
            rows = which_rows(~categories.has_value)
            raise InputError(f"Column {name!r} is blank in {rows}. Give every record a group.")
        return categories

    def with_column(self, name: str, categories: Categories, *, relabel: bool = False) -> Self:
        """A copy with one column replaced. `relabel` says that its levels are new ones."""
        frame = self.frame.copy(deep=False)
        frame[name] = categories.column()
        variable = self.variable(name) if name in self.frame else _variable(frame[name].dtype)
        variable = replace(variable, kind=_variable(frame[name].dtype).kind, doubt="")
        if relabel:
            of_blanks = {code: text for code, text in variable.labels.items() if code in REASONS}
            variable = replace(variable, labels=of_blanks, case_matters=True)
        reasons = {**self.reasons, name: categories.reasons()}
        if not reasons[name].any():
            del reasons[name]
        return replace(
            self, frame=frame, codebook={**self.codebook, name: variable}, reasons=reasons
        )

    def with_labels(self, name: str, labels: Mapping[str, str]) -> Self:
        """A copy with more labels for one column's levels."""
        variable = replace(self.variable(name), labels={**labels, **self.variable(name).labels})
        return replace(self, codebook={**self.codebook, name: variable})

    def compacted(self, names: Iterable[str]) -> Self:
        """A copy with these text columns as categoricals, which are far quicker to encode."""
        texts = [name for name in names if self.frame[name].dtype == "str"]
        return replace(self, frame=self.frame.astype(dict.fromkeys(texts, "category")))

    def with_case_kept(self) -> Self:
        """A copy in which categories that differ only in letter case are meant to differ."""
        codebook = {name: replace(v, case_matters=True) for name, v in self.codebook.items()}
        return replace(self, codebook=codebook)

    def with_numbers(self, name: str, values: Floats) -> Self:
        """A copy with one column replaced by numbers."""
        return self.with_column(name, Categories.of(pd.Series(values)))

    def _codes(self, name: str) -> Categories:
        categories = self.categories(name)
        if categories.values.dtype.kind == "f":
            numbers = np.abs(categories.values.to_numpy(np.float64))
            if (np.isfinite(numbers) & (numbers >= numerals.LARGEST)).any():
                raise InputError(
                    f"Column {name!r} has codes of over 15 digits that were stored as numbers, "
                    "which loses their last digits. Export them again as text."
                )
        return categories


def _variable(dtype: Any) -> Variable:
    return _NUMBER if dtype.kind in "iuf" else _CATEGORY


def _read_numbers(name: str, categories: Categories) -> Floats:
    texts = categories.value_levels
    marks = numerals.possible_marks(texts)
    if not marks:
        faulty = [code for code, text in enumerate(texts) if not numerals.possible_marks([text])]
        if not faulty:
            raise InputError(f"Column {name!r} mixes decimal points and commas. Use one of them.")
        rows = which_rows(np.isin(categories.codes, faulty))
        raise InputError(
            f"Column {name!r} must hold numbers, but has text in {rows}. Correct them."
        )
    if len(marks) > 1 and numerals.depends_on_mark(texts):
        raise InputError(numerals.ambiguity(name))
    return numerals.parse_numbers(np.array([x.encode() for x in texts], np.bytes_), marks[0])
