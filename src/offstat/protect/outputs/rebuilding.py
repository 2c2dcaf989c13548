"""How well a confidential column can be rebuilt from the outputs, among some records."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from offstat.core.arrays import Floats
from offstat.core.errors import InputError
from offstat.protect.outputs.columns import Column, normal_scores, tail_limits
from offstat.protect.outputs.limits import CHANCE, Limits
from offstat.protect.outputs.spans import Span

MOST_LEVELS, MOST_CODES = 500, 20
LARGEST = 10
DETERMINED = 1e-10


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


class _Target(NamedTuple):
    """A column on one scale. `back` turns its numbers into the column's own."""

    scale: str
    values: Floats
    back: Callable[[Floats], Floats] | None = None


class View(NamedTuple):
    """One way to read the requester's columns: without the outputs, and with them."""

    base: Span
    full: Span


class _Score(NamedTuple):
    r2: float
    is_coincidence: bool
    target: _Target
    view: View


@dataclass(frozen=True, eq=False)
class Rebuilder:
    """The views of the outputs. `tests` counts the chances that a request has of a coincidence."""

    views: Sequence[View]
    as_labels: Sequence[View]
    limits: Limits
    tests: int

    @classmethod
    def of(
        cls, known: Sequence[Column], outputs: Sequence[Column], limits: Limits, tests: int
    ) -> Self:
        """Read the numbers as they are, as ranks, as logarithms, and whole ones as labels."""
        records = outputs[0].values.size

        def view(change: Callable[[Column], Column]) -> View:
            base = [*known, *(y for x in known if not x.is_category and (y := change(x)) is not x)]
            changed = [x if x.is_category else change(x) for x in outputs]
            return View(Span.of(base, records), Span.of([*base, *changed], records))

        views = [view(lambda x: x), view(Column.ranked)]
        has_positive = any(not (x.is_category or np.any(x.values <= 0)) for x in outputs)
        logs = [view(Column.logged)] if has_positive else []
        labels = [
            View(views[0].base, Span.of([*known, *outputs, column], records))
            for column in map(Column.as_labels, outputs)
            if column is not None
        ]
        logs, labels = (
            [x for x in xs if x.full.freedom >= limits.freedom] for xs in (logs, labels)
        )
        return cls([*views, *logs], labels, limits, tests)

    @property
    def freedom(self) -> int:
        """The degrees of freedom that are left."""
        return min(view.full.freedom for view in self.views)

    def rebuild(self, column: Column, *, in_full: bool) -> Rebuilt | None:
        """The best rebuild, or None if the known columns leave nothing to find."""
        raw, r2_known, best, amount = [], [], None, None
        ranks = None if column.is_category else normal_scores(column.values)
        views = [*self.views, *(self._telling_labels(ranks[0]) if ranks else self.as_labels)]
        for target in _targets(column, ranks, self.limits):
            centred = target.values - target.values.mean()
            centred /= np.linalg.norm(centred)
            left = [(v.base.unexplained(centred), v.full.unexplained(centred)) for v in views]
            if min(before for before, _ in left) < DETERMINED:
                if target.scale not in ("levels", "clipped"):
                    return None
                continue
            if target.scale == ("levels" if column.is_category else "raw"):
                raw.append(max(1 - left[0][1] / left[0][0], 0))
                r2_known.append(round(1 - left[0][0], 12))
            for view, (before, after) in zip(views, left, strict=True):
                r2, is_coincidence = _adjusted(view, before, after), False
                if (
                    r2 >= self.limits.review_r2
                    and (rest := self._but_one(view, centred)) is not None
                ):
                    r2, is_coincidence = min(r2, rest), True
                score = _Score(r2, is_coincidence, target, view)
                best = _better(best, score)
                amount = amount if target.back is None else _better(amount, score)
        if best is None:
            return None
        shares = self._shares(column.values, amount) if amount and in_full else (np.nan,) * 3
        return Rebuilt(
            best.r2, max(raw), best.target.scale, max(r2_known), *shares, best.is_coincidence
        )

    def _telling_labels(self, scores: Floats) -> Sequence[View]:
        """The labels that bear on the column's ranks.

        Any small groups fit a skewed column well if its giants fall in the smallest of them.
        """
        centred = scores - scores.mean()
        return [
            view
            for view in self.as_labels
            if _by_chance(view, *(span.unexplained(centred) for span in view)) < CHANCE / 10
        ]

    def _but_one(self, view: View, centred: Floats) -> float | None:
        """The R² without one record, if it is all there is to the fit and chance explains it.

        In a small file of skewed amounts, one of many columns will have its giant in the same row
        as an output has. That fits well, and tells the requester nothing.
        """
        if self.tests / centred.size <= CHANCE:
            return None
        lost = [x.residuals(centred) ** 2 / np.maximum(1 - x.leverage, 1e-9) for x in view]
        record, leverage = np.argmax(lost[0] - lost[1]), view.full.added_leverage(view.base)
        if np.mean(leverage >= leverage[record] - 1e-9) * self.tests <= CHANCE:
            return None
        before, after = (
            max(x.unexplained(centred) - y[record], 0) for x, y in zip(view, lost, strict=True)
        )
        if before < DETERMINED:
            return 0.0
        return _adjusted(view, before, after) if _by_chance(view, before, after) > CHANCE else None

    def _shares(self, values: Floats, score: _Score) -> tuple[float, float, float]:
        """The amounts rebuilt closely: with the outputs, without, and among the largest."""
        (_, scaled, back), sizes = score.target, np.abs(values)
        assert back is not None
        with np.errstate(over="ignore"):
            known, close = (
                np.abs(back(scaled - x.residuals(scaled)) - values) < self.limits.within * sizes
                for x in score.view
            )
        amounts = int(np.count_nonzero(values))
        largest = np.argpartition(-sizes, min(LARGEST, amounts) - 1)[: min(LARGEST, amounts)]
        return close.sum() / amounts, known.sum() / amounts, close[largest].mean()


def _adjusted(view: View, before: float, after: float) -> float:
    return max(1 - after / before * view.base.freedom / view.full.freedom, 0.0)


def _by_chance(view: View, before: float, after: float) -> float:
    """The p-value of the F test that the outputs add nothing."""
    added = view.base.freedom - view.full.freedom
    if not added or after >= before:
        return 1.0
    return float(special.betainc(view.full.freedom / 2, added / 2, after / before))


def _better(first: _Score | None, second: _Score) -> _Score:
    return second if first is None or second.r2 > first.r2 + 1e-12 else first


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
        if 0 <= lowest < 1000:  # above that, it is the plain logarithm
            yield _Target("log1p", np.log1p(values), np.expm1)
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
