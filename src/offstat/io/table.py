"""A frame with its codebook, and the checked arrays that methods take from it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from offstat.core.arrays import Floats
from offstat.core.checks import which_rows
from offstat.core.errors import InputError, unknown
from offstat.io.categories import Categories
from offstat.io.codebook import Blank, Variable
from offstat.io.numerals import depends_on_mark, parse_numbers, possible_marks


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
        frame = frame.rename(columns=str)
        if frame.columns.has_duplicates:
            twice = frame.columns[frame.columns.duplicated()][0]
            raise InputError(f"Two columns are named {twice!r}. Rename one.")
        return cls(frame, {str(name): _variable(dtype) for name, dtype in frame.dtypes.items()})

    @classmethod
    def from_categories(cls, columns: Mapping[str, Categories]) -> Self:
        """Build a table from encoded columns, keeping the reasons for their blanks."""
        frame = pd.DataFrame({name: column.column() for name, column in columns.items()})
        reasons = {name: column.reasons() for name, column in columns.items() if column.blanks}
        return replace(cls.of(frame), reasons=reasons)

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
        renames: dict[str, str] = {}
        for name in names:
            if renames.setdefault(self.find(name), name) != name:
                raise InputError(f"Column {name!r} is spelt in two ways. Use one spelling.")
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

    def variable(self, name: str) -> Variable:
        """A column's entry in the codebook, also for a column added to the frame since."""
        return self.codebook.get(name) or _variable(self.frame[name].dtype)

    def labelled(self, name: str, levels: Iterable[str]) -> list[str]:
        """Levels of a column as a report shows them: by their labels, and blanks in words."""
        labels = {blank.value: blank.label for blank in Blank} | dict(self.variable(name).labels)
        return [labels.get(level, level) for level in levels]

    def categories(self, name: str) -> Categories:
        """A column as category codes."""
        return Categories.of(self.frame[name], self.reasons.get(name))

    def key(self, name: str) -> Categories:
        """A column as category codes, where a category spelt in two ways would mislead."""
        categories = self.categories(name)
        if not categories.is_numeric and not self.variable(name).case_matters:
            folded = pd.Index([level.casefold() for level in categories.levels])
            if folded.has_duplicates:
                by_size = np.argsort(-categories.counts, kind="stable")
                rarer = by_size[folded[by_size].duplicated()]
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
        return self.quantities(name).as_numbers()

    def numbers(self, name: str) -> Floats:
        """A column of finite numbers with no blanks."""
        categories = self.quantities(name)
        if categories.blanks:
            rows = which_rows(~categories.has_value)
            raise InputError(f"Column {name!r} is blank in {rows}. Fill them or drop the rows.")
        return categories.as_numbers()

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
        categories = self.categories(name)
        if categories.blanks:
            rows = which_rows(~categories.has_value)
            raise InputError(f"Column {name!r} is blank in {rows}. Give every record a group.")
        return categories

    def with_column(self, name: str, categories: Categories, *, relabel: bool = False) -> Self:
        """A copy with one column replaced. `relabel` says that its levels are new ones."""
        frame = self.frame.copy(deep=False)
        frame[name] = categories.column()
        variable = self.variable(name) if name in self.frame else _variable(frame[name].dtype)
        variable = replace(variable, kind=_variable(frame[name].dtype).kind)
        if relabel:
            variable = replace(variable, labels={}, case_matters=True)
        reasons = {**self.reasons, name: categories.reasons()}
        if not reasons[name].any():
            del reasons[name]
        return replace(
            self, frame=frame, codebook={**self.codebook, name: variable}, reasons=reasons
        )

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


def _variable(dtype: Any) -> Variable:
    return Variable(kind="number" if dtype.kind in "iuf" else "category")


def _read_numbers(name: str, categories: Categories) -> Floats:
    texts = categories.value_levels
    marks = possible_marks(texts)
    if not marks:
        faulty = [code for code, text in enumerate(texts) if not possible_marks([text])]
        if not faulty:
            raise InputError(f"Column {name!r} mixes decimal points and commas. Use one of them.")
        rows = which_rows(np.isin(categories.codes, faulty))
        raise InputError(
            f"Column {name!r} must hold numbers, but has text in {rows}. Correct them."
        )
    if len(marks) > 1 and depends_on_mark(texts):
        raise InputError(
            f"In column {name!r} the point or comma could mark decimals or thousands. "
            "Read the file with decimal='.' or decimal=','."
        )
    return parse_numbers(texts, marks[0])
