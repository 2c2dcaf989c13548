"""An amount for each respondent who gave a range, and what estimating it adds to the variance.

Each stage fills some records from others. `Filled.influence` goes back through the stages, so that
a record which lends its amount carries the weight of those that borrow it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from offstat.analyse.intervals.answers import Answers
from offstat.analyse.intervals.tail import BEYOND_SD, Tail
from offstat.core.arrays import Flags, Floats
from offstat.core.errors import counted

Stage: TypeAlias = Callable[[Floats, Floats], float]
"""Adds to the scores and to the weights that records carry; returns the variance of assumptions."""

LEAST_LENDERS, AMPLE_LENDERS = 5, 10
LEAST_IN_TAIL, AMPLE_IN_TAIL = 10, 50
TAIL_SHARE = 0.25
POSITION_SD, CARD_POSITION_SD = 0.1, 0.05
"""The doubt about a position that the data do not show, as a share of the width."""


@dataclass(eq=False)
class Filled:
    """An amount for each of `answers`, of whom everyone gave something.

    An open bracket stays NaN if too few amounts show the tail.
    """

    answers: Answers
    values: Floats = field(init=False)
    position: float | None = None
    """Where answers lie on average, from 0 at the lower bound to 1 at the upper."""
    is_thin: bool = False
    """Whether a filled amount rests on few records."""
    is_guessed: bool = False
    notes: list[str] = field(default_factory=list)
    _stages: list[Stage] = field(default_factory=list)

    def __post_init__(self) -> None:
        answers = self.answers
        self.values = np.where(answers.has_point, answers.point, answers.middle)
        is_range = ~answers.has_point & (answers.width > 0)
        pairs = np.unique((answers.lower + 1j * answers.upper)[is_range])
        is_card = 3 * pairs.size <= is_range.sum()  # the same few brackets recur
        are_apart = is_card and bool((pairs.imag[:-1] <= pairs.real[1:]).all())
        has_positions, left = answers.shows_position.any(), is_range
        # One position cannot serve a card, whose amounts crowd to the foot of its higher brackets.
        if is_range.any() and (are_apart if has_positions else is_card):
            left = self._by_bracket(is_range)
        if has_positions:
            self._by_position(left)
        elif left.any() and are_apart and pairs.size > 1:
            self._by_slope(left, pairs.real, pairs.imag)
        elif left.any():
            self._guess(left, "the mid-point", CARD_POSITION_SD if is_card else POSITION_SD)
        if answers.is_open.any():
            self._by_tail(is_range & is_card)

    def influence(self, weights: Floats) -> tuple[Floats, float]:
        """What filling adds to `weights @ values`: scores, and the variance of assumptions."""
        scores, carried = np.zeros(len(weights)), weights.copy()
        assumed = sum(stage(scores, carried) for stage in reversed(self._stages))
        return scores, assumed

    def _by_position(self, is_range: Flags) -> None:
        """Ranges get the position that answers have within their own bounds."""
        answers = self.answers
        shows, widths = answers.shows_position, answers.width[is_range]
        weights, offsets = answers.weights[shows], (answers.point - answers.middle)[shows]
        total = weights @ answers.width[shows]
        shift = float(weights @ offsets / total)
        self.position = 0.5 + shift
        if not is_range.any():
            return
        self.values[is_range] += shift * widths
        moves = weights * (offsets - shift * answers.width[shows]) / total
        self.is_thin |= moves.size < AMPLE_LENDERS
        # So few answers cannot show their own spread. Take that of a position chosen at random.
        doubt = 1 / 12 / moves.size if moves.size < LEAST_LENDERS else 0

        def stage(scores: Floats, carried: Floats) -> float:
            lever = float(carried[is_range] @ widths)
            scores[shows] += lever * moves
            return lever**2 * doubt

        self._note(
            is_range, "only a range", f"{self.position:.0%} of the way up, as answers are", stage
        )

    def _by_bracket(self, is_range: Flags) -> Flags:
        """A card's brackets get the mean of the answers in them. Returns those with too few."""
        lower, upper = self.answers.lower, self.answers.upper
        # An edge that two brackets share belongs to the higher one.
        is_shared = np.isin(upper, lower[~self.answers.has_point])
        end = np.where(is_shared, upper, np.nextafter(upper, np.inf))
        lent = self._lend(self.answers.has_point, is_range, end, "only a range")
        return is_range & ~lent

    def _by_slope(self, is_range: Flags, lower: Floats, upper: Floats) -> None:
        """Within a card's bracket, the log density rises as it does between its neighbours."""
        bracket, width = np.searchsorted(lower, self.values, "right") - 1, upper - lower
        inside = (bracket >= 0) & (self.values <= upper[bracket])
        inside &= self.answers.has_point | (self.answers.width > 0)  # not a box for "none"
        density = np.bincount(bracket[inside], self.answers.weights[inside]) / width
        rise = np.gradient(np.log(density), lower + width / 2) * width
        rise[np.abs(rise) < 1e-6] = 1e-6
        position = 0.5 + 0.5 / np.tanh(rise / 2) - 1 / rise
        self.values[is_range] = (lower + position * width)[bracket[is_range]]
        self._guess(is_range, "the mean that the brackets' shares suggest", CARD_POSITION_SD)

    def _guess(self, is_range: Flags, where: str, doubt: float) -> None:
        self.is_thin = self.is_guessed = True
        widths = self.answers.width[is_range]

        def stage(scores: Floats, carried: Floats) -> float:
            return float(doubt * carried[is_range] @ widths) ** 2

        where += f", with an error of {doubt:.0%} of the width that all share"
        self._note(is_range, "only a range", where, stage)

    def _lend(self, lends: Flags, borrows: Flags, end: Floats, who: str) -> Flags:
        """Give records the mean of the lenders from their lower bound to `end`, if enough are."""
        lenders = np.flatnonzero(lends)[np.argsort(self.values[lends], kind="stable")]
        amounts, weights = self.values[lenders], self.answers.weights[lenders]
        first, last = (np.searchsorted(amounts, x[borrows]) for x in (self.answers.lower, end))
        is_enough, lent = last - first >= LEAST_LENDERS, borrows.copy()
        lent[borrows] = is_enough
        if not lent.any():
            return lent
        first, last = first[is_enough], last[is_enough]
        self.is_thin |= bool((last - first < AMPLE_LENDERS).any())
        mass, total = (np.append(0, x.cumsum()) for x in (weights, weights * amounts))
        mass = mass[last] - mass[first]
        self.values[lent] = means = (total[last] - total[first]) / mass

        def spread(parts: Floats) -> Floats:
            starts, ends = (np.bincount(x, parts, len(lenders) + 1) for x in (first, last))
            return np.asarray((starts - ends).cumsum()[:-1] * weights)

        def stage(scores: Floats, carried: Floats) -> float:
            parts = carried[lent] / mass
            more = spread(parts)
            scores[lenders] += more * amounts - spread(parts * means)
            carried[lenders] += more
            return 0.0

        self._note(lent, who, "the mean of the amounts in their bracket", stage)
        return lent

    def _by_tail(self, on_card: Flags) -> None:
        """Open brackets get the mean of the amounts in them if ample, or else a fitted tail's."""
        answers, is_open = self.answers, self.answers.is_open
        if is_open.all():
            return
        lower = np.where(on_card | is_open, answers.lower, self.values)
        upper = np.where(on_card, answers.upper, np.where(is_open, np.inf, self.values))
        share = min(max(TAIL_SHARE, 2 * LEAST_IN_TAIL / np.count_nonzero(~is_open)), 1)
        threshold = np.quantile(
            lower[~is_open], 1 - share, weights=answers.weights[~is_open], method="inverted_cdf"
        )
        if (is_cut := on_card & (lower < threshold) & (threshold < upper)).any():
            # Within a bracket, the fit would see those who answered and miss those who did not.
            edge = upper[is_cut].max()
            is_ample = np.count_nonzero(lower[~is_open] > edge) >= AMPLE_IN_TAIL
            threshold = edge if is_ample else lower[is_cut].min()
        inside = (lower >= threshold) & (upper > threshold)
        seen = np.sort(lower[inside & ~is_open])
        if seen.size < LEAST_IN_TAIL:
            return
        above = seen.size - np.searchsorted(seen, lower)
        high, tail = inside & is_open & (above < AMPLE_IN_TAIL), None
        if high.any():
            tail = Tail.fit(
                lower[inside] - threshold, upper[inside] - threshold, answers.weights[inside]
            )
        if tail is not None:
            self.is_thin |= seen.size < AMPLE_IN_TAIL
            excess = lower[high] - threshold
            beyond = tail.beyond(excess)
            self.values[high] = lower[high] + beyond
            unseen = beyond * high.sum() / (high.sum() + above[high])

            def stage(scores: Floats, carried: Floats) -> float:
                moves, of_prior = tail.influence(excess, carried[high])
                scores[inside] += moves
                return of_prior + float(BEYOND_SD * carried[high] @ unseen) ** 2

            self._note(high, "an open bracket", "its mean under a generalised Pareto tail", stage)
        if (left := np.isnan(self.values)).any():
            self._lend(~left, left, np.full(len(left), np.inf), "an open bracket")

    def _note(self, who: Flags, gave: str, where: str, stage: Stage) -> None:
        self._stages.append(stage)
        self.notes.append(f"{counted(int(who.sum()), 'record')} with {gave}: placed at {where}.")
