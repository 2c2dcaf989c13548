"""Rules about columns, such as `age >= 16` or `(sum(wage) + rent) / size`.

Python's parser reads them, but nothing is run: only the forms below are understood. A published
value may stand for a range, so a rule gives the least and the most that it could be. A condition is
0 or 1, and so gives (0, 1) where it cannot be decided.
"""

import ast
import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np

from offstat.core.arrays import Flags, Floats
from offstat.core.errors import InputError
from offstat.io.categories import spell

LONGEST = 5000
SAME = 1e-9
_TOTALS, _EXTREMES = ("sum", "count"), {"min": np.minimum, "max": np.maximum}
_MIRRORED = {ast.Lt: ast.Gt, ast.LtE: ast.GtE, ast.Gt: ast.Lt, ast.GtE: ast.LtE}


class Span(NamedTuple):
    """For each record, the least and the greatest value that something could have."""

    low: Floats
    high: Floats

    @classmethod
    def of_truth(cls, must: Flags, may: Flags) -> Self:
        """From where a condition must hold and where it may."""
        return cls(np.asarray(must, np.float64), np.asarray(may, np.float64))

    @property
    def negated(self) -> "Span":
        """The opposite condition."""
        return Span(1 - self.high, 1 - self.low)


class Values(Protocol):
    """What is known of the records."""

    def numbers(self, name: str) -> Span:
        """A column's numbers."""

    def among(self, name: str, levels: Sequence[str]) -> Span:
        """Whether a column has one of the levels."""

    def household_total(self, span: Span) -> Span:
        """The sum over each record's household."""


@dataclass(frozen=True, eq=False)
class Rule:
    """A parsed rule."""

    text: str
    tree: ast.expr

    @staticmethod
    @functools.lru_cache(256)
    def of(text: str) -> "Rule":
        """Parse a rule, in which backticks enclose a name that is not a plain word."""
        quoted = {f"_{i}_": name for i, name in enumerate(re.findall("`([^`]+)`", text))}
        places = iter(quoted)
        try:
            if len(text) > LONGEST:
                raise ValueError
            plain = re.sub("`[^`]+`", lambda _: next(places), " ".join(text.splitlines()).strip())
            rule = Rule(text, ast.parse(plain, mode="eval").body)
            for node in rule._names():
                node.id = quoted.get(node.id, node.id)
            rule.span(_Nothing())
        except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError):
            raise InputError(
                f"Cannot read the rule {text[:200]!r}. Use columns, numbers, 'levels', + - * /, "
                "comparisons such as == and in [1, 2], and, or, not, min, max, and the "
                "household's sum and count."
            ) from None
        return rule

    @property
    def columns(self) -> list[str]:
        """The columns that it names."""
        return list(dict.fromkeys(node.id for node in self._names()))

    @property
    def is_condition(self) -> bool:
        """Whether it is true or false, rather than a number."""
        return _is_condition(self.tree)

    @property
    def needs_households(self) -> bool:
        """Whether it adds over a household's members."""
        return any(_function(node) in _TOTALS for node in ast.walk(self.tree))

    def levels(self) -> Iterator[tuple[str, str]]:
        """The columns that it compares with a level written as text, and that level."""
        for left, _, right in self._comparisons():
            for item in right.elts if isinstance(right, ast.List | ast.Tuple) else [right]:
                if isinstance(left, ast.Name) and isinstance(_literal(item), str):
                    yield left.id, spell(_literal(item))

    def starts(self, name: str, *, is_whole: bool) -> set[float]:
        """The values of a column at which a band must start for the rule to be decided."""
        starts = set()
        for left, kind, right in self._comparisons():
            limit = _literal(right)
            if isinstance(left, ast.Name) and left.id == name and isinstance(limit, int | float):
                above = np.floor(limit) + 1 if is_whole else limit
                if kind in _MIRRORED:
                    starts.add(float(above if kind in (ast.Gt, ast.LtE) else limit))
        return starts

    def span(self, values: Values) -> Span:
        """What the rule gives for each record."""
        with np.errstate(all="ignore"):
            return _span(self.tree, values)

    def _names(self) -> list[ast.Name]:
        nodes = list(ast.walk(self.tree))
        functions = {node.func for node in nodes if isinstance(node, ast.Call)}
        names = (node for node in nodes if isinstance(node, ast.Name) and node not in functions)
        return sorted(names, key=lambda node: node.col_offset)

    def _comparisons(self) -> Iterator[tuple[ast.expr, type[ast.cmpop], ast.expr]]:
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Compare):
                yield from _pairs(node)


class _Nothing:
    """No records, on which a rule can be tried for its form."""

    def numbers(self, name: str) -> Span:
        return Span(np.empty(0), np.empty(0))

    def among(self, name: str, levels: Sequence[str]) -> Span:
        return self.numbers(name)

    def household_total(self, span: Span) -> Span:
        return span


def _span(node: ast.expr, values: Values) -> Span:
    match node:
        case ast.Name(name):
            return values.numbers(name)
        case ast.Constant(int() | float() as number):
            return Span(np.array(float(number)), np.array(float(number)))
        case ast.UnaryOp(ast.USub(), operand):
            return _negative(_span(operand, values))
        case ast.UnaryOp(ast.Not(), operand) if _is_condition(operand):
            return _span(operand, values).negated
        case ast.BinOp(left, operator, right):
            return _arithmetic(_span(left, values), operator, _span(right, values))
        case ast.BoolOp(operator, parts) if all(map(_is_condition, parts)):
            extreme = np.minimum if isinstance(operator, ast.And) else np.maximum
            return _extreme(extreme, [_span(part, values) for part in parts])
        case ast.Compare():
            return _extreme(np.minimum, [_compared(*pair, values) for pair in _pairs(node)])
        case ast.Call(ast.Name(name), [part], []) if name in _TOTALS:
            if name == "sum" or _is_condition(part):
                return values.household_total(_span(part, values))
        case ast.Call(ast.Name(name), [_, _, *_] as parts, []) if name in _EXTREMES:
            return _extreme(_EXTREMES[name], [_span(part, values) for part in parts])
    raise ValueError


def _arithmetic(a: Span, operator: ast.operator, b: Span) -> Span:
    if isinstance(operator, ast.Add | ast.Sub):
        b = b if isinstance(operator, ast.Add) else _negative(b)
        return Span(a.low + b.low, a.high + b.high)
    if not isinstance(operator, ast.Mult | ast.Div):
        raise ValueError
    combine = np.multiply if isinstance(operator, ast.Mult) else np.divide
    corners = np.array(np.broadcast_arrays(*(combine(x, y) for x in a for y in b)))
    is_open = np.isnan(corners).any(axis=0)
    if isinstance(operator, ast.Div):
        is_open |= (b.low <= 0) & (b.high >= 0)
    return Span(
        np.where(is_open, -np.inf, corners.min(axis=0)),
        np.where(is_open, np.inf, corners.max(axis=0)),
    )


def _compared(left: ast.expr, kind: type[ast.cmpop], right: ast.expr, values: Values) -> Span:
    if kind in (ast.NotEq, ast.NotIn):
        return _compared(left, ast.Eq if kind is ast.NotEq else ast.In, right, values).negated
    items = right.elts if kind is ast.In and isinstance(right, ast.List | ast.Tuple) else [right]
    literals = [_literal(item) for item in items]
    if kind in (ast.Eq, ast.In) and isinstance(left, ast.Name) and None not in literals:
        return values.among(left.id, [spell(literal) for literal in literals])
    a, b = _span(left, values), _span(right, values)
    if kind is ast.Eq:
        return _extreme(np.minimum, [_at_most(a, b), _at_most(b, a)])
    if kind not in _MIRRORED:
        raise ValueError
    span = _at_most(a, b) if kind in (ast.LtE, ast.Gt) else _at_most(b, a)
    return span if kind in (ast.LtE, ast.GtE) else span.negated


def _at_most(a: Span, b: Span) -> Span:
    """Equal numbers may differ in their last digits, if they were reached by different sums."""

    def holds(x: Floats, y: Floats) -> Flags:
        return np.asarray((x <= y) | np.isclose(x, y, rtol=SAME, atol=0))

    return Span.of_truth(holds(a.high, b.low), holds(a.low, b.high))


def _pairs(node: ast.Compare) -> Iterator[tuple[ast.expr, type[ast.cmpop], ast.expr]]:
    """Each comparison of a chain, with any constant on the right."""
    sides = [node.left, *node.comparators]
    for left, operator, right in zip(sides, node.ops, sides[1:], strict=False):
        kind: type[ast.cmpop] = type(operator)
        if _literal(left) is not None and isinstance(right, ast.Name):
            left, kind, right = right, _MIRRORED.get(kind, kind), left
        yield left, kind, right


def _literal(node: ast.expr) -> str | float | None:
    match node:
        case ast.Constant(str() | int() | float() as value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
    return None


def _function(node: ast.AST) -> str | None:
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else None


def _is_condition(node: ast.expr) -> bool:
    is_not = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)
    return is_not or isinstance(node, ast.Compare | ast.BoolOp)


def _negative(span: Span) -> Span:
    return Span(-span.high, -span.low)


def _extreme(extreme: np.ufunc, spans: Sequence[Span]) -> Span:
    return Span(*(functools.reduce(extreme, ends) for ends in zip(*spans, strict=True)))
