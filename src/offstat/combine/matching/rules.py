"""Constraints and questions in the data's own labels, as arrays over the joint table.

A condition, such as `age >= 16 or job == 'none'`, is read by `io.rules`. This adds shares of the
population: `P(condition)` and `P(condition | condition)`, and sums of their multiples.
"""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from offstat.combine.matching.files import Files
from offstat.combine.matching.scales import Scale, distinct
from offstat.core.arrays import Codes, Flags, Floats, Ints
from offstat.core.errors import InputError, unknown
from offstat.io.codebook import Blank
from offstat.io.rules import LONGEST, Rule, Span

CHUNK = 2_000_000
MOST_ENTRIES = 5_000_000
_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`"""


class Statement(NamedTuple):
    """A condition that everyone meets, or `sums` of the shares of `events` who meet `given`.

    A sum has a coefficient for each event, and last a constant. In a constraint it is at most 0.
    """

    text: str
    events: list[Rule]
    given: Rule | None = None
    sums: Floats | None = None

    @classmethod
    def of(cls, text: object, files: Files, *, is_question: bool = False) -> Self:
        """Parse a constraint, or a question, for which a bare condition means its share."""
        if not isinstance(text, str) or len(text) > LONGEST:
            raise InputError(f"A rule is a text of up to {LONGEST:,} characters.")
        names = [*files.x.names, *files.y.names, *files.z.names]
        outer, shares = _take_shares(_with_backticks(text, names))
        if not shares:
            return cls(
                text, [_condition(outer, names)], None, np.eye(1, 2) if is_question else None
            )
        events = [_condition(event, names) for event, _ in shares]
        givens = [None if given is None else _condition(given, names) for _, given in shares]
        if len({given and ast.dump(given.tree) for given in givens}) > 1:
            raise InputError(
                f"The shares in {text!r} are of different groups. Compare a share of a group only "
                "with numbers, and with other shares of that group."
            )
        try:
            tree = ast.parse(" ".join(outer.split()), mode="eval").body
            sums = [_sum(tree, len(events))] if is_question else _sides(tree, len(events))
            if not np.isfinite(sums).all():
                raise ValueError
        except (SyntaxError, ValueError, OverflowError, RecursionError):
            form = "P(y == 'a') - P(z == 1)" if is_question else "P(y == 'a') <= 2 * P(z == 1)"
            raise InputError(
                f"Cannot read {text!r}. Write a sum of shares and numbers, as in {form}."
            ) from None
        return cls(text, events, givens[0], np.array(sums))

    @property
    def conditions(self) -> list[Rule]:
        """The events, then the group if there is one."""
        return [*self.events, *([self.given] if self.given else [])]


@dataclass(frozen=True, eq=False)
class Grid:
    """Statements as arrays by pattern, level of y and level of z.

    Cells of the common variables have one pattern if no statement tells them apart.
    """

    pattern: Ints
    zeros: list[tuple[str, Flags]]
    """Each condition, and the cells that it allows."""
    limits: list[tuple[str, Floats]]
    """Each inequality, and the values whose mean is at most 0."""
    allowed: Flags
    target: Floats
    group: Floats
    """The question is the mean of `target` over that of `group`."""

    @classmethod
    def of(
        cls, files: Files, rules: Sequence[Statement], question: Statement | None = None
    ) -> Self:
        """Evaluate the constraints, and any question."""
        statements = [*rules, *([question] if question else [])]
        pattern, truth = _patterns(files, statements)
        zeros, limits = [], []
        allowed = np.ones((len(truth), *files.shape), np.bool_)
        target = group = np.ones(allowed.shape)
        layers = iter(truth.swapaxes(0, 1))
        for statement in statements:
            events = np.array([next(layers) for _ in statement.events])
            given = next(layers) if statement.given else np.ones_like(allowed)
            if statement.sums is None:
                zeros.append((statement.text, events[0]))
                allowed &= events[0]
                continue
            for *coefficients, constant in statement.sums:
                values = (np.tensordot(coefficients, events, 1) + constant) * given
                if statement is question:
                    target, group = values, given.astype(np.float64)
                else:
                    limits.append((statement.text, values / (np.abs(values).max() or 1)))
        return cls(pattern, zeros, limits, allowed, target, group)

    @property
    def is_common_free(self) -> bool:
        """Whether the question is the same in every cell of the common variables."""
        return all((values == values[0]).all() for values in (self.target, self.group))


@dataclass(frozen=True, eq=False)
class _Levels:
    """The `Values` of a rule: each variable's codes, along the axis of its block.

    A blank may stand for any value, except that not applicable is 0 and is no level.
    """

    axes: dict[str, tuple[Scale, Codes]]

    def numbers(self, name: str) -> Span:
        scale, codes = self.axes[name]
        if scale.ends is None:
            raise InputError(f"Column {name!r} has no numbers. Compare it by == or by in [...].")
        reach = [0 if blank == Blank.NOT_APPLICABLE else np.inf for blank in scale.column.blanks]
        low, high = scale.ends
        return Span(np.append(low, np.negative(reach))[codes], np.append(high, reach)[codes])

    def among(self, name: str, levels: Sequence[str]) -> Span:
        scale, codes = self.axes[name]
        must = np.zeros(scale.column.size, np.bool_)
        may = (
            np.append(
                must[: len(scale.column.values)],
                [b != Blank.NOT_APPLICABLE for b in scale.column.blanks],
            )
            > 0
        )
        for level in levels:
            is_measured = scale.is_amount or scale.cuts is not None
            if level in scale.places:
                must[scale.places[level]] = True
            elif is_measured and scale.ends is not None and re.fullmatch(r"-?[\d.]+", level):
                low, high = scale.ends
                must[: low.size] |= (low == float(level)) & (high == low)
                may[: low.size] |= (low <= float(level)) & (float(level) <= high)
            else:
                raise InputError(f"In {name!r}: {unknown('level', level, scale.quotable)}")
        return Span.of_truth(must[codes], (must | may)[codes])

    def household_total(self, span: Span) -> Span:
        raise InputError("A rule for matching is about one record, and cannot add over households.")

    def decide(self, rule: Rule, *, is_lenient: bool) -> Floats:
        """Where a condition holds. Where a blank hides that, it does so only if `is_lenient`."""
        must, may = rule.span(self)
        is_open = must != may
        for scale, codes in (self.axes[name] for name in rule.columns):
            is_open = is_open & (codes < len(scale.column.values))
        if is_open.any():
            raise InputError(
                f"The rule {rule.text.strip()!r} cuts through a band of an amount. Band that "
                "column yourself, at the limits that the rule names."
            )
        return may if is_lenient else must


def split_rules(text: str) -> list[str]:
    """The rules that one text holds between semicolons."""
    return [x.strip() for x in re.findall(rf"(?:{_QUOTED}|[^;])+", text) if x.strip()]


def partnered(allowed: Flags, side: int) -> Flags:
    """By pattern, which levels of y (side 0) or of z (side 1) have an allowed cell."""
    return np.asarray(allowed.any(axis=2 - side))


def _patterns(files: Files, statements: Sequence[Statement]) -> tuple[Ints, Flags]:
    """Each common cell's pattern, and each pattern's truth by condition, y and z."""
    conditions = [(rule, s.sums is None) for s in statements for rule in s.conditions]
    named = {name for rule, _ in conditions for name in rule.columns}
    kind, examples = distinct(files.x.codes[:, [name in named for name in files.x.names]])
    shape = (len(conditions), *files.shape)
    size = max(int(np.prod(shape)), 1)
    found: dict[bytes, int] = {}
    numbers, truths = [], list[Flags]()
    for cells in np.array_split(examples, min(1 + examples.size * size // CHUNK, examples.size)):
        blocks = [
            (files.x, files.x.codes[cells, None, None]),
            (files.y, files.y.codes[None, :, None]),
            (files.z, files.z.codes[None, None, :]),
        ]
        levels = _Levels(
            {s.name: (s, c[..., i]) for block, c in blocks for i, s in enumerate(block.scales)}
        )
        truth = np.empty((cells.size, *shape), np.bool_)
        for place, (rule, is_lenient) in enumerate(conditions):
            truth[:, place] = levels.decide(rule, is_lenient=is_lenient)
        for one in truth:
            numbers.append(found.setdefault(one.tobytes(), len(found)))
            if len(found) > len(truths):
                truths.append(one.copy())
        if len(truths) * size > MOST_ENTRIES:
            raise InputError("The rules tell too many cases apart. Use fewer, or merge levels.")
    return np.array(numbers)[kind], np.array(truths)


def _with_backticks(text: str, names: Sequence[str]) -> str:
    """Let a name such as `c.neti` stand bare."""
    odd = sorted((x for x in names if not x.isidentifier() and x[:1].isalpha()), key=len)
    bare = "".join(rf"|(?<![\w.])({re.escape(name)})(?![\w.])" for name in reversed(odd))
    return re.sub(_QUOTED + bare, lambda x: f"`{x[0]}`" if x.lastindex else x[0], text)


def _take_shares(text: str) -> tuple[str, list[tuple[str, str | None]]]:
    """The text with `P[i]` for each share, and each share's event and group."""
    outer, shares = "", list[tuple[str, str | None]]()
    depth, done, start, bar = 0, 0, 0, None
    for token in re.finditer(rf"{_QUOTED}|\bP\s*\(|[()|]", text):
        if not depth and token[0].startswith("P"):
            outer += f"{text[done : token.start()]}P[{len(shares)}]"
            depth, start, bar = 1, token.end(), None
        elif depth == 1 and token[0] == "|":
            bar = token.start()
        elif depth and token[0] in "()":
            depth += 1 if token[0] == "(" else -1
            if not depth:
                end, done = token.start(), token.end()
                shares.append((text[start : bar or end], text[bar + 1 : end] if bar else None))
    return (text, []) if depth else (outer + text[done:], shares)


def _condition(text: str, names: Sequence[str]) -> Rule:
    rule = Rule.of(text)
    for name in rule.columns:
        if name not in names:
            raise unknown("matched column", name, names)
    if not rule.is_condition:
        raise InputError(f"{text.strip()!r} is not a condition. Compare it with a level.")
    return rule


def _sides(tree: ast.expr, events: int) -> list[Floats]:
    """The sums that a chain of comparisons holds at or below 0. A strict one is not attained."""
    if not isinstance(tree, ast.Compare):
        raise ValueError
    terms, sums = [_sum(node, events) for node in (tree.left, *tree.comparators)], []
    for left, operator, right in zip(terms, tree.ops, terms[1:], strict=False):
        if not isinstance(operator, ast.Lt | ast.LtE | ast.Gt | ast.GtE | ast.Eq):
            raise ValueError
        sums += [left - right] * (not isinstance(operator, ast.Gt | ast.GtE))
        sums += [right - left] * (not isinstance(operator, ast.Lt | ast.LtE))
    return sums


def _sum(node: ast.expr, events: int) -> Floats:
    match node:
        case ast.Constant(int() | float() as number):
            return np.append(np.zeros(events), float(number))
        case ast.Subscript(ast.Name("P"), ast.Constant(int() as place)) if place < events:
            return np.asarray(np.arange(events + 1) == place, np.float64)
        case ast.UnaryOp(ast.USub(), operand):
            return -_sum(operand, events)
        case ast.BinOp(first, operator, second):
            left, right = _sum(first, events), _sum(second, events)
            if isinstance(operator, ast.Add | ast.Sub):
                return left + right if isinstance(operator, ast.Add) else left - right
            if isinstance(operator, ast.Mult) and not left[:-1].any():
                return right * float(left[-1])
            if isinstance(operator, ast.Mult) and not right[:-1].any():
                return left * float(right[-1])
            if isinstance(operator, ast.Div) and not right[:-1].any() and right[-1]:
                return left / float(right[-1])
    raise ValueError
