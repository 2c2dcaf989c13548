"""How well a confidential column can be rebuilt from the outputs, among some records."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from offstat.core.arrays import Floats
from offstat.core.errors import InputError
from offstat.protect.outputs.columns import Column, normal_scores, tail_limits
from offstat.protect.outputs.limits import CHANCE, Limits
from offstat.protect.outputs.views import DETERMINED, View, Views

MOST_LEVELS, MOST_CODES = 500, 20
LARGEST = 10
_WHOLE_SCALES = ("raw", "log", "log1p")
"""Whoever knows a column on one of these scales knows the column."""

_SHIFTS = (1e-2, 1e-5)
"""What is added before the logarithm of a column with zeros, as shares of its median amount."""


class Rebuilt(NamedTuple):
    """The figures for one column. The manual describes each."""

    r2: float
    r2_raw: float = np.nan
    scale: str = ""
    r2_known: float = np.nan
    within: float = np.nan
    within_known: float = np.nan
    largest_within: float = np.nan
    is_coincidence: bool = False
    is_curved: bool = False


class _Target(NamedTuple):
    """A column on one scale. `back` turns its numbers into the column's own."""

    scale: str
    values: Floats
    back: Callable[[Floats], Floats] | None = None


class _Score(NamedTuple):
    """One target in one view. `before` and `after` are the shares of it that are left."""

    r2: float
    is_coincidence: bool
    target: _Target
    view: View
    before: float
    after: float


@dataclass(frozen=True, eq=False)
class Rebuilder:
    """`tests` counts the chances that a request has of a coincidence."""

    views: Views
    limits: Limits
    tests: int

    @property
    def freedom(self) -> int:
        """The degrees of freedom that are left."""
        return min(view.full.freedom for view in self.views.straight)

    def rebuild(self, column: Column, *, in_full: bool) -> Rebuilt | None:
        """The best rebuild, or None if the known columns leave nothing to find."""
        raw, r2_known, best, amount = [], [], None, None
        for score in self._all_scores(column):
            if score.before < DETERMINED:
                return None
            best = _better(best, score)
            amount = amount if score.target.back is None else _better(amount, score)
            is_plain = score.target.scale == ("levels" if column.is_category else "raw")
            if is_plain and score.view is self.views.straight[0]:
                raw.append(max(1 - score.after / score.before, 0))
                r2_known.append(round(1 - score.before, 12))
        if best is None:
            return None
        shares = self._shares(column.values, amount) if amount and in_full else (np.nan,) * 3
        marks = (best.is_coincidence, best.view.is_curved)
        return Rebuilt(best.r2, max(raw), best.target.scale, max(r2_known), *shares, *marks)

    def _all_scores(self, column: Column) -> Iterator[_Score]:
        """Every scale in every view, and then along the best straight rebuild."""
        ranks = None if column.is_category else normal_scores(column.values)
        views, best = [*self.views.straight, *_telling(self.views.grouped, ranks)], None
        for target in _targets(column, ranks, self.limits):
            for score in self._scores(target, views):
                best = _better(best, score) if score.view.columns else best
                yield score
        if best is None or best.is_coincidence or not _telling([best.view], ranks):
            return
        if _is_telling(best.view, best.before, best.after):
            curves = _telling(self.views.along(best.view, best.target.values), ranks)
            for target in _targets(column, ranks, self.limits) if curves else ():
                yield from self._scores(target, curves)

    def _scores(self, target: _Target, views: Sequence[View]) -> Iterator[_Score]:
        centred = target.values - target.values.mean()
        centred /= np.linalg.norm(centred)
        left = [view.unexplained(centred) for view in views]
        if min(before for before, _ in left) < DETERMINED:
            if target.scale in _WHOLE_SCALES:
                yield _Score(0, False, target, views[0], 0, 0)
            return
        for view, (before, after) in zip(views, left, strict=True):
            r2 = view.adjusted(before, after)
            rest = self._but_one(view, centred) if r2 >= self.limits.review_r2 else None
            r2 = r2 if rest is None else min(r2, rest)
            yield _Score(r2, rest is not None, target, view, before, after)

    def _but_one(self, view: View, centred: Floats) -> float | None:
        """The R² without one record, if it is all there is to the fit and chance explains it.

        In a small file of skewed amounts, one of many columns will have its giant in the same row
        as an output has. That fits well, and tells the requester nothing.
        """
        if self.tests / centred.size <= CHANCE:
            return None
        lost = [x.residuals(centred) ** 2 / np.maximum(1 - x.leverage, 1e-9) for x in view.spans]
        record, leverage = np.argmax(lost[0] - lost[1]), view.full.added_leverage(view.base)
        if np.mean(leverage >= leverage[record] - 1e-9) * self.tests <= CHANCE:
            return None
        before, after = (
            max(x - y[record], 0) for x, y in zip(view.unexplained(centred), lost, strict=True)
        )
        if before < DETERMINED:
            return 0.0
        return view.adjusted(before, after) if view.by_chance(before, after) > CHANCE else None

    def _shares(self, values: Floats, score: _Score) -> tuple[float, float, float]:
        """The amounts rebuilt closely: with the outputs, without, and among the largest."""
        (_, scaled, back), sizes = score.target, np.abs(values)
        assert back is not None
        with np.errstate(over="ignore"):
            known, close = (
                np.abs(back(scaled - x.residuals(scaled)) - values) < self.limits.within * sizes
                for x in score.view.spans
            )
        amounts = int(np.count_nonzero(values))
        largest = np.argpartition(-sizes, min(LARGEST, amounts) - 1)[: min(LARGEST, amounts)]
        return close.sum() / amounts, known.sum() / amounts, close[largest].mean()


def _telling(views: Sequence[View], ranks: tuple[Floats, Floats] | None) -> Sequence[View]:
    """The views that bear on a column's ranks, if it has any.

    Any small groups fit a skewed column well if its giants fall in the smallest of them.
    """
    if ranks is None or not views:
        return views
    centred = ranks[0] - ranks[0].mean()
    return [view for view in views if _is_telling(view, *view.unexplained(centred))]


def _is_telling(view: View, before: float, after: float) -> bool:
    """A request has many curves, and the F test flatters them when a column is mostly zeros."""
    return view.by_chance(before, after) < CHANCE / (10_000 if view.is_curved else 10)


def _better(first: _Score | None, second: _Score) -> _Score:
    return second if first is None or second.r2 > first.r2 + 1e-12 else first


def _shifted_log(values: Floats, shift: float) -> _Target:
    return _Target("log", np.log(values + shift), lambda x: np.exp(x) - shift)


def _targets(
    column: Column, ranks: tuple[Floats, Floats] | None, limits: Limits
) -> Iterator[_Target]:
    values, least = column.values, 1
    if (lowest := values.min()) == values.max():
        return
    if ranks is not None:
        scores, ordered = ranks
        yield _Target("raw", values, lambda x: x)
        # Giants hold most of the variance, and would hide how well the rest are rebuilt.
        clipped = values.clip(*tail_limits(ordered, limits.clip))
        if np.ptp(clipped) and clipped.var() < 0.98 * values.var():
            yield _Target("clipped", clipped, lambda x: x)
        if lowest > 0:
            yield _Target("log", np.log(values), np.exp)
        if lowest == 0:  # how far under the amounts log1p puts a zero depends on their units
            typical = ordered[(ordered.searchsorted(0, "right") + ordered.size) // 2]
            yield from (_shifted_log(values, typical * share) for share in _SHIFTS)
        if 0 <= lowest < 1000:  # above that, it is the plain logarithm
            yield _Target("log1p", np.log1p(values), np.expm1)
        if lowest < 0 and np.ptp(sizes := np.abs(values)):  # a square hides only the sign
            yield _Target("size", np.log(sizes.clip(sizes[sizes > 0].min() / 2)))
        yield _Target(
            "ranks",
            scores,
            lambda x: ordered.take((special.ndtr(x) * x.size).astype(int), mode="clip"),
        )
        if np.count_nonzero(np.diff(ordered)) >= MOST_CODES:
            return
        least = limits.freedom  # so few numbers may be codes; their rare ones are just a tail
    codes = column.codes()
    if codes.max() >= MOST_LEVELS:
        raise InputError(
            f"Column {column.name!r} has over {MOST_LEVELS} categories. If it holds numbers, "
            "correct the text in it; if not, merge its levels."
        )
    for level in np.flatnonzero(np.bincount(codes) >= least):
        yield _Target("levels", (codes == level).astype(np.float64))
