"""A published column as a number: exact, in a known range, or a group's centre."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.random import Generator

from offstat.analyse.columns import Column, coded_extents
from offstat.core.arrays import Codes, Flags, Floats
from offstat.core.errors import InputError
from offstat.io.codebook import Blank
from offstat.release.known import history_of
from offstat.release.release import Release
from offstat.release.steps import (
    LEAST_HOLDERS,
    Bands,
    Derived,
    Groups,
    Microaggregation,
    Noise,
    Pram,
    Rounding,
    Step,
    StratumTails,
    Suppression,
    TailCodes,
)
from offstat.release.steps.recoding import Ranges

MOST_GAPS = 0.02
NEGLIGIBLE = 0.002


@dataclass(frozen=True, eq=False, kw_only=True)
class Quantity:
    """What each level of a column says about the number behind it. A blank level is NaN.

    Attributes
    ----------
    column
        The column's levels, if it has blanks to impute, PRAM to undo, or bands.
    lower, upper
        Each level's range, which has no width where the number is exact.
    means, zeros, dominated
        Each range's published mean, or NaN; its share of zeros; whether its mean omits an outlier.
    heaped
        The rounded values whose mean is withheld though many hold them, as for a flat benefit.
    shown
        Each record's number as published, if some of them stand for coded tails.
    gaps
        The level of a derived column that a blanked source left without a value, if there is one.
    log_variance
        Of any multiplicative noise, which the numbers and their ranges still hold.
    """

    name: str
    column: Column | None
    codes: Codes
    lower: Floats
    upper: Floats
    means: Floats
    zeros: Floats
    dominated: Flags
    heaped: Flags
    shown: Floats | None
    is_whole: bool = False
    has_weighted_means: bool = False
    gaps: int | None = None
    log_variance: float = 0.0

    @classmethod
    def of(cls, release: Release, name: str) -> Self:
        """Read a column in the light of the mechanism."""
        history = history_of(release.mechanism, name)
        if len(history) > 1 and any(isinstance(step, Microaggregation) for step in history):
            raise InputError(
                f"Column {name!r} was microaggregated and changed by another step too, and no "
                "correction exists for that. Other columns can be estimated."
            )
        if any(isinstance(step, Groups) for step in history):
            raise InputError(
                f"Column {name!r} is published as categories. Use tabulate, or C({name})."
            )
        column, gaps = None, _gaps(release, name, history)
        if any(isinstance(step, Bands | Suppression | Pram) for step in history):
            column = Column.of(release, name)
            codes, size, (lower, upper) = column.codes, len(column.levels), column.extents
            if not column.has_scale:
                raise InputError(
                    f"Too much of {name!r} is hidden to treat it as a number. Use tabulate."
                )
        else:
            numbers = release.table.quantities(name)
            codes, size = numbers.codes, numbers.size
            lower, upper = _extents(numbers.values.to_numpy(np.float64), history)
        lower, upper = (np.append(x, np.full(size - x.size, np.nan)) for x in (lower, upper))
        ranged = [step for step in history if isinstance(step, Bands | TailCodes | Rounding)]
        owners = {
            int(level): _owner(ranged, lower[level], upper[level])
            for level in np.flatnonzero(lower < upper)
        }
        for step in history:
            if isinstance(step, StratumTails):
                _require_last(release, step)
                codes, numbers_shown = codes.copy(), release.table.amounts(name)
                for part, rows in step.strata(release.table):
                    ranged.append(part)
                    for tail in (rows[inside] for inside in part.tails(numbers_shown[rows])):
                        if tail.size:  # each stratum's tail is a level of its own
                            codes[tail], owners[lower.size] = lower.size, part
                            ends = part.edges(numbers_shown[tail[:1]])
                            lower, upper = np.append(lower, ends[0]), np.append(upper, ends[1])
        size = lower.size
        means, zeros, dominated = np.full(size, np.nan), np.zeros(size), np.zeros(size, np.bool_)
        for level, owner in owners.items():
            if owner.means:
                label = owner.name_of(lower[level], upper[level])
                means[level] = owner.means.get(label, np.nan)
                zeros[level], dominated[level] = owner.zeros.get(label, 0), label in owner.dominated
        heaped = np.zeros(size, np.bool_)
        for step in history:
            if isinstance(step, Rounding):
                own = [level for level, owner in owners.items() if owner is step]
                heaped[own] = step.is_coarse(lower[own], upper[own]) & np.isnan(means[own])
                heaped &= np.bincount(codes[codes >= 0], minlength=size) >= LEAST_HOLDERS
                later = [level for level, owner in owners.items() if owner is not step]
                lower[later], upper[later] = (step.before(x[later]) for x in (lower, upper))
        return cls(
            name=name,
            column=column,
            codes=codes,
            lower=lower,
            upper=upper,
            means=means,
            zeros=zeros,
            dominated=dominated,
            heaped=heaped,
            shown=release.table.amounts(name) if ranged and column is None else None,
            is_whole=bool(ranged) and ranged[0].is_whole,
            has_weighted_means=any(step.is_weighted for step in ranged),
            gaps=gaps,
            log_variance=sum(step.log_variance for step in history if isinstance(step, Noise)),
        )

    @property
    def is_coarse(self) -> bool:
        """Whether some numbers are known only to a range."""
        return bool((self.lower < self.upper).any())

    @property
    def typical(self) -> Floats:
        """One number a level: the mean if it is known, else the middle, or an open range's end."""
        with np.errstate(invalid="ignore"):
            middle = (self.lower + self.upper - self.is_whole * (self.lower < self.upper)) / 2
        end = np.where(np.isinf(self.lower), self.upper, self.lower)
        return np.where(np.isnan(self.means), np.where(np.isinf(middle), end, middle), self.means)

    def numbers(self, codes: Codes, rng: Generator) -> Floats:
        """The typical number for each code. A rare level gets one that no listed level has."""
        numbers = self.typical[codes]
        if self.gaps is not None:
            lost = codes == self.gaps
            numbers[lost] = rng.choice(numbers[~np.isnan(numbers)], int(lost.sum()))
        if self.column is not None and Blank.RARE in self.column.levels:
            rare = codes == self.column.levels.index(Blank.RARE)
            numbers[rare] = self._unlisted(self.column, int(rare.sum()), rng)
        return numbers

    def _unlisted(self, column: Column, count: int, rng: Generator) -> Floats:
        """Draws from the gaps in the listed numbers and beyond, likelier where those thin out."""
        listed = np.flatnonzero(column.listed & ~np.isnan(self.lower))
        known = self.typical[listed]
        held = (
            np.bincount(column.codes[column.codes >= 0], minlength=len(column.levels))[listed]
            + column.pool[listed]
        )
        step, reach = np.median(np.diff(known)), np.arange(1, 2 + count // 5)
        spots = np.concatenate(
            [
                (known[:, None] + [-step, step]).ravel(),
                known[0] - step * reach,
                known[-1] + step * reach,
            ]
        )
        nearest = np.abs(spots[:, None] - known).argmin(axis=1)
        is_free = (np.abs(spots - known[nearest]) > step / 2) & ((spots >= 0) | (known[0] < 0))
        odds = is_free / np.maximum(held[nearest], 1) ** 2
        return rng.choice(spots, count, p=odds / odds.sum())


def _gaps(release: Release, name: str, history: Sequence[Step]) -> int | None:
    """A derived column's blanks are filled from its other values, which will do for a few."""
    if not any(isinstance(step, Derived) for step in history):
        return None
    if len(history) > 1:
        raise InputError(
            f"Column {name!r} is derived and was changed by another step too, and no correction "
            "exists for that. Its sources can be estimated."
        )
    numbers = release.table.quantities(name)
    lost = numbers.is_blank(Blank.SUPPRESSED)
    if lost.sum() > MOST_GAPS * (lost | numbers.has_value).sum():
        raise InputError(
            f"Over {MOST_GAPS:.0%} of {name!r} is suppressed along with its sources, and no "
            "correction exists for that. Its sources can be estimated."
        )
    return int(numbers.codes[lost.argmax()]) if lost.any() else None


def _extents(values: Floats, history: Sequence[Step]) -> tuple[Floats, Floats]:
    """Each number's range. Rounding that is tiny beside the number and the column is ignored."""
    lower, upper = coded_extents(values, history)
    if values.size and any(isinstance(step, Rounding) for step in history):
        scale = np.minimum(np.abs(values), np.ptp(np.quantile(values, [0.25, 0.75])))
        is_fine = upper - lower < NEGLIGIBLE * scale
        lower, upper = np.where(is_fine, values, (lower, upper))
    return lower, upper


def _owner(ranged: Sequence[Ranges], lower: float, upper: float) -> Ranges:
    """The latest step that gives a range, and so may have its mean."""
    for step in reversed(ranged):
        inside = np.array([lower if np.isfinite(lower) else np.nextafter(upper, -np.inf)])
        if not isinstance(step, TailCodes) or np.any(step.tails(inside)):
            return step
    return ranged[-1]


def _require_last(release: Release, step: StratumTails) -> None:
    later = release.mechanism[release.mechanism.index(step) + 1 :]
    if any(set(step.names) & set(other.changes) for other in later):
        raise InputError(
            f"Column {step.column!r} has codes by {step.by}, and one of the two was changed "
            "afterwards. No correction exists for that: code the tails last."
        )
