"""What a frame cannot say about its columns: kinds, labels and the reasons for blanks."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, TypeAlias

Kind: TypeAlias = Literal["number", "category"]


class Blank(StrEnum):
    """Why a value is absent. In a frame each is NA; in a file each has this code."""

    NOT_ANSWERED = ""
    NOT_APPLICABLE = "(not applicable)"
    SUPPRESSED = "(suppressed)"
    RARE = "(rare level)"

    @property
    def label(self) -> str:
        """The reason in words."""
        return self.value.strip("()") or "not answered"


BLANKS = tuple(Blank)


@dataclass(frozen=True, kw_only=True)
class Variable:
    """One column's entry in a codebook.

    Parameters
    ----------
    kind
        Whether the column holds numbers or categories. As a key it is always read as categories.
    label
        What the column means.
    labels
        What its codes mean, by the code as it is written in a file.
    case_matters
        Whether categories that differ only in letter case are meant to be different.
    """

    kind: Kind
    label: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    case_matters: bool = False
