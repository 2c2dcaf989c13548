"""What all steps have in common."""

import msgspec
import pandas as pd

LEAST_HOLDERS = 10
"""A mechanism names a level only if the user declared it or this many records hold it."""


class Step(msgspec.Struct, frozen=True, kw_only=True, tag_field="step", forbid_unknown_fields=True):
    """One protection, as the public may know it. Levels are named by their text in the file."""

    @property
    def kind(self) -> str:
        """The step's name in a descriptor."""
        return str(self.__struct_config__.tag)

    @property
    def changes(self) -> tuple[str, ...]:
        """The columns whose values the step may have changed."""
        raise NotImplementedError

    @property
    def names(self) -> tuple[str, ...]:
        """The columns that must be published for the step to be understood."""
        return self.changes

    @property
    def keeps_expectations(self) -> bool:
        """Whether each record's published number is, on average, its true one."""
        return False

    @property
    def remedy(self) -> str:
        """What to do instead, for a method that cannot allow for the step."""
        return "Use the data from before that step, or release.data for a naive answer."

    def describe(self) -> str:
        """What was done, in a sentence or two."""
        raise NotImplementedError

    def advice(self) -> str:
        """How an analyst allows for it."""
        raise NotImplementedError

    def tables(self) -> dict[str, pd.DataFrame]:
        """The step's figures, by title."""
        return {}


class ColumnStep(Step, frozen=True, kw_only=True):
    """A step that changes one column."""

    column: str

    @property
    def changes(self) -> tuple[str, ...]:
        return (self.column,)


class MaskStep(ColumnStep, frozen=True, kw_only=True):
    """A step that, with `household`, protects once a value that the members share.

    `household` names the input's column, which need not be published.
    """

    household: str | None = None

    @property
    def sharing(self) -> str:
        """The words that say so."""
        return ", once for each household" if self.household else ""
