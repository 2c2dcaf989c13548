"""Numbers written as text, with either decimal mark and with or without thousands separators."""

import re
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from offstat.core.arrays import Floats

Mark: TypeAlias = Literal[".", ","]
MARKS: tuple[Mark, Mark] = (".", ",")

NO_NUMBER = frozenset({"NA", "na", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "."})
"""How statistical programs write a missing number. Among words, `NA` may be Namibia."""

_SPACES = " '\u00a0\u202f\u2019"


def _pattern(mark: Mark) -> re.Pattern[str]:
    # A leading zero or a 16th digit marks a code, which must stay as it was typed.
    separator = f"[{_SPACES}{_other(mark)}]"
    whole = rf"(?:0|[1-9]\d{{0,14}}|[1-9]\d{{0,2}}(?:{separator}\d{{3}}){{1,4}})"
    exponent = r"(?:[eE][+-]\d{1,3})?"  # with its sign: 1E5 may be a code
    return re.compile(rf"[+-]?(?:{whole}(?:[{mark}]\d+)?|[{mark}]\d+){exponent}", re.ASCII)


def _other(mark: Mark) -> Mark:
    return "," if mark == "." else "."


_PATTERNS = {mark: _pattern(mark) for mark in MARKS}


def possible_marks(texts: Sequence[str]) -> list[Mark]:
    """The decimal marks under which every text is a number: none, one, or both."""
    marks = [mark for mark in MARKS[:1] if all(map(_PATTERNS[mark].fullmatch, texts))]
    if marks and not depends_on_mark(texts):
        return list(MARKS)
    return marks + [mark for mark in MARKS[1:] if all(map(_PATTERNS[mark].fullmatch, texts))]


def depends_on_mark(texts: Sequence[str]) -> bool:
    """Whether numbers that either mark can read would differ between the two, as 1.234 does."""
    joined = "".join(texts)
    return "." in joined or "," in joined


def parse_numbers(texts: Sequence[str], mark: Mark) -> Floats:
    """Read texts that `possible_marks` has accepted for `mark`."""
    plain = str.maketrans(mark, ".", _SPACES + _other(mark))
    return np.array("\n".join(texts).translate(plain).split(), dtype=np.float64)


def are_dotted_codes(texts: Sequence[str], mark: Mark) -> bool:
    """Whether the texts hold a pair like 10.1 and 10.10, which as numbers would be merged."""
    padded = [text for text in texts if text.endswith("0") and mark in text]
    shorter = {text[:-1] for text in padded if text.rstrip("0")[-1] != mark}
    return not shorter.isdisjoint(texts)
