"""The structure that a file keeps, and the steps that act on whole households."""

from collections.abc import Iterable
from typing import Annotated

import msgspec
import pandas as pd

from offstat.core.errors import InputError, counted, listing
from offstat.io.rules import Rule
from offstat.release.steps.base import ColumnStep, Step


class Structure(Step, frozen=True, kw_only=True, tag="structure"):
    """What holds in the release as it did in the input. It changes no value.

    With `household`, the households are published, under new numbers; so is any `person` column,
    and the `pointers` hold the new number of another member. `applies` says when a column has a
    value, and each of the `edits` is true of every record.
    """

    household: str | None = None
    household_columns: tuple[str, ...] = ()
    person: str | None = None
    pointers: tuple[str, ...] = ()
    applies: dict[str, str] = {}
    edits: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for text in (*self.applies.values(), *self.edits):
            if not Rule.of(text).is_condition:
                raise InputError(f"The rule {text!r} must be a condition, such as age >= 16.")
        if (self.pointers and not self.person) or (self.person and not self.household):
            raise InputError("pointers need id, and published households.")

    @property
    def changes(self) -> tuple[str, ...]:
        return ()

    @property
    def numbers(self) -> tuple[str, ...]:
        """The columns that are numbered afresh when the release is written."""
        return (*filter(None, [self.household, self.person]), *self.pointers)

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.numbers, *self.household_columns, *self.applies)

    @property
    def used(self) -> list[str]:
        """The columns that the rules' conditions name."""
        texts = (*self.applies.values(), *self.edits)
        return list(dict.fromkeys(name for text in texts for name in Rule.of(text).columns))

    def about(self, names: Iterable[str]) -> "Structure":
        """Just the rules that bear on these columns."""
        wanted = set(names)
        applies = {n: x for n, x in self.applies.items() if wanted & {n, *Rule.of(x).columns}}
        edits = tuple(text for text in self.edits if wanted & {*Rule.of(text).columns})
        return Structure(applies=applies, edits=edits)

    def describe(self) -> str:
        parts = []
        if self.household:
            parts.append(
                f"Members of a household are adjacent, and {listing(self.numbers)} "
                f"{'hold' if self.person else 'holds'} new numbers, in random order."
            )
        if self.household and self.household_columns:
            parts.append(f"Members share {listing(self.household_columns)}.")
        if self.applies or self.edits:
            parts.append("The declared rules hold in the data and in every completed copy.")
        return " ".join(parts)

    def tables(self) -> dict[str, pd.DataFrame]:
        columns: dict[str, list[str]] = {}
        for name, text in self.applies.items():
            columns.setdefault(text, []).append(name)
        rows = [(f"{listing(names, 50)}: applies if", text) for text, names in columns.items()]
        rows += [("always", text) for text in self.edits]
        return {"Rules": pd.DataFrame(rows, columns=["kind", "rule"])} if rows else {}


class DroppedHouseholds(Step, frozen=True, kw_only=True, tag="dropped_households"):
    """Households left out. The largest that remain carry their share of the `weight`, if any."""

    households: Annotated[int, msgspec.Meta(ge=0)]
    weight: str | None = None

    @property
    def changes(self) -> tuple[str, ...]:
        return ()

    def describe(self) -> str:
        text = f"Left out for a rare size or make-up: {counted(self.households, 'household')}."
        if self.weight:
            text += " The largest of the others carry their weight, so the population is kept."
        return text + " Estimates for very large households cannot be made."


class Swap(ColumnStep, frozen=True, kw_only=True, tag="swap"):
    """Pairs of households of one size that exchanged their areas and weights."""

    household: str
    share: Annotated[float, msgspec.Meta(ge=0, le=1)]

    def describe(self) -> str:
        return (
            f"About {self.share:.0%} of the households, half of them chosen for a rare roster, "
            f"show the {self.column} of another household of the same size."
        )

    def advice(self) -> str:
        return (
            f"Each {self.column} keeps its people and its households of each size. Other "
            f"differences between them shrink by about {self.share:.0%}, and more for large "
            "households; the estimators do not correct that."
        )
