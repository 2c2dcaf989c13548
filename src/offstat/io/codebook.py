"""What a frame cannot say about its columns: kinds, labels and the reasons for blanks."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from string import ascii_lowercase
from typing import Literal, TypeAlias

Kind: TypeAlias = Literal["number", "category"]


class Blank(StrEnum):
    """Why a value is absent. In a frame each is NA; in a text file each has this code.

    The missing codes that a column declares, such as "don't know" and "refused", are `MISSING_A`
    to `MISSING_Z`, like Stata's `.a` to `.z`. The codebook says what each one stands for.
    """

    _ignore_ = "letter"

    NOT_ANSWERED = ""
    NOT_APPLICABLE = "(not applicable)"
    SUPPRESSED = "(suppressed)"
    RARE = "(rare level)"
    for letter in ascii_lowercase:
        vars()[f"MISSING_{letter.upper()}"] = f"(missing {letter})"

    @property
    def label(self) -> str:
        """The reason in words."""
        return self.value.strip("()") or "not answered"

    @property
    def is_from_input(self) -> bool:
        """Whether the record had no value to begin with."""
        return self not in (Blank.SUPPRESSED, Blank.RARE)


BLANKS = tuple(Blank)
COMMON_BLANKS, DECLARED_BLANKS = BLANKS[:4], BLANKS[4:]
REASONS = {blank.value: reason for reason, blank in enumerate(BLANKS)}
"""Each blank's place in `BLANKS`, by its code."""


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
        What its values and blanks mean, by their codes as a CSV file holds them.
    missing
        For a blank, the missing code that the input had for it, such as "99" or ".a".
    case_matters
        Whether categories that differ only in letter case are meant to be different.
    doubt
        If the column can be read in two ways, the error that using it raises.
    """

    kind: Kind
    label: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    missing: Mapping[str, str] = field(default_factory=dict)
    case_matters: bool = False
    doubt: str = ""

    def label_of(self, level: str) -> str:
        """A level as a report shows it: by its label, and a blank in words."""
        level = _BY_WORDS.get(level, level)
        if level in self.labels or level not in REASONS:
            return self.labels.get(level, level)
        is_declared = level in DECLARED_BLANKS and level in self.missing
        return f"missing {self.missing[level]}" if is_declared else Blank(level).label


_BY_WORDS = {blank.label: blank.value for blank in BLANKS}
