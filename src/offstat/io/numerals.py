"""Numbers written as text, with either decimal mark and with or without thousands separators."""

import re
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from offstat.core.arrays import Floats

Mark: TypeAlias = Literal[".", ","]
MARKS: tuple[Mark, Mark] = (".", ",")

NO_NUMBER = frozenset({"NA", "na", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "."})
"""How statistical programs write a missing number. Among words, `NA` may be Namibia."""
LARGEST = 1e15
"""From here on a whole number may lose digits as a float, so it is a code."""

_POWERS = np.array([10**power for power in range(16)], np.float64)
_MANY = 200
_MINUS = "\u2212"  # as Nordic spreadsheets write it
_SPACES = " '\u00a0\u202f\u2019"


def _pattern(mark: Mark) -> re.Pattern[str]:
    # A leading zero or a 16th digit marks a code, which must stay as it was typed.
    separator = f"[{_SPACES}{_other(mark)}]"
    plain = rf"(?:(?:0|[1-9]\d{{0,14}})(?:[{mark}]\d+)?|[{mark}]\d+)"
    exponent = r"(?:[eE][+-]\d{1,3})?"  # with its sign: 1E5 may be a code
    grouped = rf"[1-9]\d{{0,2}}(?:{separator}\d{{3}}){{1,4}}(?:[{mark}]\d+)?"
    return re.compile(rf"[-+{_MINUS}]?(?:{plain}{exponent}|{grouped})", re.ASCII)


def _other(mark: Mark) -> Mark:
    return "," if mark == "." else "."


_PATTERNS = {mark: _pattern(mark) for mark in MARKS}


def possible_marks(texts: Sequence[str]) -> list[Mark]:
    """The decimal marks under which every text is a number: none, one, or both."""
    return [mark for mark in MARKS if all(map(_PATTERNS[mark].fullmatch, texts))]


def depends_on_mark(texts: Sequence[str]) -> bool:
    """Whether numbers that either mark can read would differ between the two, as 1.234 does."""
    joined = "".join(texts)
    return "." in joined or "," in joined


def are_amounts(shapes: Sequence[str]) -> bool:
    """Whether numbers can show a file's decimal mark, as codes like 47.11 or 1,3 cannot."""
    return not all(re.fullmatch(r"11?(?:[.,][01]1?)?", shape) for shape in shapes)


def ambiguity(name: str) -> str:
    """The message for a column in which that is so."""
    return (
        f"In column {name!r} the point or comma could mark decimals or thousands. "
        "Read the file with decimal='.' or decimal=','."
    )


def shapes_of(cells: NDArray[np.bytes_]) -> NDArray[np.bytes_]:
    """The cells with 1 for every digit but a leading zero.

    A cell is a number if its shape is, and a million numbers have only a handful of shapes.
    """
    letters = cells.view(np.uint8)
    is_digit = letters - np.uint8(ord("0")) < 10
    changes = np.empty_like(is_digit)
    changes[1:] = is_digit[:-1]
    changes[:: cells.itemsize] = False
    changes |= letters != ord("0")
    changes &= is_digit
    shapes: NDArray[np.uint8] = letters - (letters - np.uint8(ord("1"))) * changes
    return shapes.view(cells.dtype)


def parse_numbers(cells: NDArray[np.bytes_], mark: Mark) -> Floats:
    """Read UTF-8 cells that `possible_marks` has accepted for `mark`."""
    ignored = f" '{_other(mark)}".encode() + bytes(range(128, 256))

    def parsed(part: NDArray[np.bytes_], kind: type[np.generic], dropped: bytes) -> NDArray[Any]:
        padded = part.astype(f"S{part.itemsize + 1}").tobytes().replace(_MINUS.encode(), b"-")
        plain = padded.translate(bytes.maketrans(b"\0" + mark.encode(), b" ."), dropped)
        return np.fromstring(plain, kind, sep=" ")

    if len(cells) < _MANY:
        return parsed(cells, np.float64, ignored)
    # Up to 15 digits are exact as an integer, and one division then rounds as strtod would.
    # That is several times quicker than reading a float.
    size, point = np.strings.str_len(cells), np.strings.find(cells, mark.encode())
    is_short = size <= 16
    is_short[np.flatnonzero(cells.view(np.uint8) > ord("9")) // cells.itemsize] = False
    short = cells if is_short.all() else cells[is_short]
    decimals = np.where(point < 0, 0, size - point - 1)[is_short]
    values = np.empty(len(cells))
    values[is_short] = parsed(short, np.int64, ignored + mark.encode()) / _POWERS[decimals]
    values[~is_short] = parsed(cells[~is_short], np.float64, ignored)
    return values


def are_dotted_codes(cells: NDArray[np.bytes_], shapes: Sequence[str], mark: Mark) -> bool:
    """Whether the cells hold a pair like 10.1 and 10.10, which as numbers would be merged.

    10 and 10.0 are no such pair, since programs write one number in both ways; nor are zeros.
    """
    parts = {(x[: x.index(mark)], len(x)) for x in shapes if mark in x}
    if len(parts) == len(dict(parts)):  # no two have as many digits before the mark but not after
        return False
    point = mark.encode()
    padded = {x for x in cells[np.strings.endswith(cells, b"0")].tolist() if point in x}
    bare = [x for x in (cell.rstrip(b"0") for cell in padded) if x.lstrip(b"-+0") != point]
    if len(found := set(bare)) < len(bare):
        return True
    found = {cell for cell in found if not cell.endswith(point)}
    return bool(found) and not found.isdisjoint(cells.tolist())
