"""Smooth terms: P-splines `s(x)`, and the random walks `rw1(x)` and `rw2(x)`."""

import ast
import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from offstat.core.arrays import Floats
from offstat.core.checks import require_number, require_whole, which_rows
from offstat.core.errors import InputError, unknown
from offstat.io.formula import FUNCTIONS, Factor
from offstat.io.table import Table

SPLINE_KNOTS, WALK_KNOTS, MOST_KNOTS = 20, 100, 400
CLOSEST = 1e-3
"""A walk steps from value to value unless two are within this share of their range."""

_START = re.compile(r"(s|rw1|rw2)\(")
_CURVE = re.compile(
    rf"(?P<kind>s|rw1|rw2)\((?P<name>(?:(?P<function>{'|'.join(FUNCTIONS)})\()?"
    r"(?:`(?P<quoted>[^`]+)`|(?P<plain>[\w.]+))(?(function)\)))"
    r"(?P<options>(?:, \w+=-?[\d.e+-]+)*)\)"
)
_CUBIC = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6
_LINEAR = np.array([[1.0, 0.0], [-1.0, 1.0]])


def curve_factor(text: str) -> Factor | None:
    """The factor of a formula that `text` stands for, if it is a curve."""
    if not _START.match(text):
        return None
    if (match := _CURVE.fullmatch(text)) is None:
        raise InputError(
            f"Cannot read the curve {text}. It takes one column, as in s(x), s(log(x)) or "
            "s(x, knots=30)."
        )
    return Factor(text, match["quoted"] or match["plain"], match["function"] or "")


@dataclass(frozen=True, eq=False)
class Curve:
    """A sum of B-splines, cubic or linear, whose coefficients take a random walk of `order`."""

    factor: Factor
    name: str
    knots: Floats
    is_cubic: bool
    order: int

    @classmethod
    def of(cls, factor: Factor, table: Table) -> Self:
        """The curve that a factor asks for, over the range of the data."""
        match = _CURVE.fullmatch(factor.text)
        assert match is not None
        is_cubic = match["kind"] == "s"
        options = _options(match["options"], ["knots", "lower", "upper", *["order"] * is_cubic])
        order = options.get("order", 1 if match["kind"] == "rw1" else 2)
        if order not in (1, 2):
            raise InputError(f"The order of {factor.text} must be 1 or 2.")
        values = np.unique(factor.apply(table.numbers(factor.column)))
        if values.size < 3:
            raise InputError(
                f"Column {factor.column!r} has under 3 different values, too few for a curve. "
                "Enter it as a plain term."
            )
        lower = require_number("lower", options.get("lower", values[0]))
        upper = require_number("upper", options.get("upper", values[-1]))
        if lower > values[0] or upper < values[-1]:
            raise InputError(f"The range of {factor.text} must hold all the data. Widen it.")
        count = options.get("knots", SPLINE_KNOTS if is_cubic else WALK_KNOTS)
        require_number("knots", require_whole("knots", count, least=3), least=3, most=MOST_KNOTS)
        knots = np.union1d(values, [lower, upper])
        is_crowded = knots.size > count or np.diff(knots).min() < CLOSEST * (upper - lower)
        if is_cubic or is_crowded:
            knots = np.linspace(lower, upper, int(count))
        return cls(factor, match["name"].replace("`", ""), knots, is_cubic, int(order))

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return self.knots.size + 2 * self.is_cubic

    def values(self, table: Table) -> Floats:
        """Each row's place on the curve's axis."""
        return self.factor.apply(table.numbers(self.factor.column))

    def basis(self, x: Floats) -> sparse.csr_array:
        """The B-splines at `x`. Each row sums to 1."""
        slack = 1e-9 * np.ptp(self.knots)
        if (outside := ~((x >= self.knots[0] - slack) & (x <= self.knots[-1] + slack))).any():
            raise InputError(
                f"Column {self.factor.column!r} is outside the range of its curve in "
                f"{which_rows(outside)}. Drop them, or fit again over a wider range, as in "
                f"s({self.name}, lower=..., upper=...)."
            )
        span = np.clip(np.searchsorted(self.knots, x, "right") - 1, 0, self.knots.size - 2)
        polynomials = _CUBIC if self.is_cubic else _LINEAR
        width = len(polynomials)
        share = (x - self.knots[span]) / np.diff(self.knots)[span]
        heights = np.vander(share, width, increasing=True) @ polynomials
        columns, starts = span[:, None] + np.arange(width), np.arange(x.size + 1) * width
        return sparse.csr_array((heights.ravel(), columns.ravel(), starts), (x.size, self.size))

    def components(self) -> tuple[Floats, Floats, float]:
        """Coefficients of the free slope, if any, and of wiggles with independent priors.

        The wiggles are scaled to a typical variance of 1. The last value is what it was before
        (Sørbye and Rue 2014).
        """
        places = np.arange(self.size) if self.is_cubic else self.knots - self.knots[0]
        places = places * (self.size - 1) / places[-1]
        gaps = np.diff(places)[:, None]
        steps = np.diff(np.eye(self.size), axis=0) / gaps
        if self.order == 1:
            steps *= np.sqrt(gaps)
        else:  # for unequal gaps: Lindgren and Rue (2008)
            steps = np.diff(steps, axis=0) / np.sqrt((gaps[1:] + gaps[:-1]) / 2)
        wiggles = np.linalg.pinv(steps)
        scale = float(np.exp(np.log(np.square(wiggles).sum(axis=1)).mean()))
        return places[:, None][:, : self.order - 1], wiggles / np.sqrt(scale), scale


def _options(text: str, known: list[str]) -> dict[str, Any]:
    options = {}
    for name, value in re.findall(r"(\w+)=([^,]+)", text):
        if name not in known:
            raise unknown("option of a curve named", name, known)
        try:
            options[name] = ast.literal_eval(value)
        except (ValueError, SyntaxError):
            raise InputError(f"A curve's {name} must be a number.") from None
    return options
