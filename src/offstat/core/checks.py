"""Checks of arguments, which may come from a job file as well as from Python."""

import math
from collections.abc import Collection, Iterable, Mapping
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np

from offstat.core.arrays import Flags
from offstat.core.errors import InputError, counted, listing, unknown


def require_number(
    name: str, value: object, *, least: float = -math.inf, most: float = math.inf
) -> float:
    """Return `value` if it is a finite number in the closed range."""
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number, not {value!r}.")
    if not least <= float(value) <= most:
        bound = f"at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
        raise InputError(f"{name} must be {bound}, not {value!r}.")
    return float(value)


def require_whole(name: str, value: object, *, least: int = 1) -> int:
    """Return `value` if it is a whole number of at least `least`."""
    number = require_number(name, value, least=least)
    if not number.is_integer():
        raise InputError(f"{name} must be a whole number, not {value!r}.")
    return int(number)


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Refuse a `value` that is not among `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise unknown(name, value, choices)


def require_list(name: str, value: object) -> list[Any]:
    """Return the items of a list, a tuple or an array."""
    if not isinstance(value, Iterable) or isinstance(value, str | Mapping):
        raise InputError(f"{name} must be a list, not {value!r}.")
    return list(value)


def require_names(name: str, value: object, *, least: int = 1) -> list[str]:
    """Return one column name, or several different ones, as a list."""
    several = isinstance(value, Iterable) and not isinstance(value, str)
    names = list(value) if isinstance(value, Iterable) and several else [value]
    names = [] if value is None else names
    if len(names) < least or not all(isinstance(item, str) for item in names):
        raise InputError(f"{name} must be a list of column names, not {value!r}.")
    if twice := {item for item in names if names.count(item) > 1}:
        raise InputError(f"{name} names {listing(sorted(map(str, twice)))} twice. Name each once.")
    return [str(item) for item in names]


def require_rising(name: str, value: object, *, least: int = 1) -> list[float]:
    """Return a list of strictly increasing numbers, whose ends may be infinite."""
    items = list(value) if isinstance(value, Iterable) else []
    numbers = [float(x) for x in items if isinstance(x, Real) and not math.isnan(x)]
    if len(numbers) < max(least, len(items)) or any(a >= b for a, b in pairwise(numbers)):
        raise InputError(f"{name} must be {least} or more increasing numbers, not {value!r}.")
    return numbers


def which_rows(faulty: Flags) -> str:
    """Count the faulty records and name the first few, numbered from 1 below the header."""
    rows = np.flatnonzero(faulty) + 1
    first = ", ".join(str(row) for row in rows[:3]) + (", ..." if rows.size > 3 else "")
    return f"{counted(rows.size, 'row')} (number {first})"
