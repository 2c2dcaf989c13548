"""Top and bottom codes: their limits and means, for a whole column or for each stratum."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import msgspec
import numpy as np

from offstat.core.arrays import Floats
from offstat.core.checks import require_number, which_rows
from offstat.core.errors import InputError
from offstat.io.categories import Categories, spell
from offstat.protect.range_means import Held, has_many_zeros, with_means
from offstat.release.release import Release
from offstat.release.steps import LEAST_HOLDERS, StratumTails, TailCodes
from offstat.release.steps.recoding import tidy

Limit: TypeAlias = float | Mapping[Any, float]


class Side(NamedTuple):
    """What the user asked for at the "top" or the "bottom"."""

    name: str
    limit: Limit | None
    quantile: float | None

    def found(self, held: Held, *, keeps_signs: bool = False) -> float | None:
        """The limit for these values."""
        if self.quantile is None:
            return None if self.limit is None else require_number(self.name, self.limit)
        if self.limit is not None:
            raise InputError(f"Give {self.name} or {self.name}_quantile, not both.")
        require_number(f"{self.name}_quantile", self.quantile, least=0, most=1)
        sign = 1 if self.name == "top" else -1
        values, weights = held.values, held.weights
        if values.size < 2 * LEAST_HOLDERS:
            raise InputError(
                f"Column {held.column!r} has too few values for a quantile. Give {self.name}."
            )
        near = float(np.quantile(values, self.quantile, weights=weights, method="inverted_cdf"))
        if keeps_signs:  # the limit must not fall among the zeros, or beyond them
            own = values[sign * values > 0] if (sign * values > 0).any() else values[values != 0]
            if own.size < LEAST_HOLDERS:
                raise InputError(
                    f"Column {held.column!r} has too few amounts at its {self.name} for a "
                    f"quantile. Give {self.name}."
                )
            values, near = own, float(np.clip(near, own.min(), own.max()))
        # Even rounded, a quantile in the far tail would describe the one or two records there.
        low, high = np.sort(values)[[LEAST_HOLDERS - 1, -LEAST_HOLDERS]]
        last = high if sign > 0 else low
        near = float(np.clip(near, low, high)) if low <= high else float(last)
        return round_limit(near, float(last), held.values, -sign)

    def within(self, level: str | None) -> "Side":
        """For one stratum; or with None, the tightest of the strata's limits."""
        if not isinstance(self.limit, Mapping):
            return self
        limits = {spell(key): require_number(self.name, x) for key, x in self.limit.items()}
        tightest = (min if self.name == "top" else max)(limits.values(), default=None)
        return self._replace(limit=tightest if level is None else limits.get(level, tightest))


class Coding(NamedTuple):
    """A request for tail codes."""

    top: Side
    bottom: Side
    by_mean: bool
    keeps_signs: bool

    def step(self, held: Held, household: str | None) -> TailCodes:
        """The codes for these values, with the means that may be published."""
        top, bottom = limits(self.top, self.bottom, held, keeps_signs=self.keeps_signs)
        step = TailCodes(column=held.column, top=top, bottom=bottom, household=household)
        if self.keeps_signs:
            step = _keeping_signs(step, held.values)
        for name, inside in zip(("top_mean", "bottom_mean"), step.tails(held.values), strict=True):
            if self.by_mean and inside.any():
                if inside.sum() < LEAST_HOLDERS:
                    raise InputError(
                        f"A tail of {held.column!r} has under {LEAST_HOLDERS} "
                        f"{'households' if household else 'records'}, which its mean would "
                        "disclose. Move the limit inwards, or use tail='limit'."
                    )
                mean = np.average(held.values[inside], weights=held.weights[inside])
                step = msgspec.structs.replace(step, **{name: float(mean)})
        return with_means(step, held)

    def _has_enough(self, held: Held) -> bool:
        try:
            limits(self.top, self.bottom, held, keeps_signs=self.keeps_signs)
        except InputError:
            return False
        return int(np.count_nonzero(held.values)) >= 2 * LEAST_HOLDERS

    def by_stratum(
        self, release: Release, held: Held, by: str, household: str | None
    ) -> tuple[StratumTails, Categories]:
        """The step and the coded column. Strata too small for codes of their own share some."""
        strata, parts = release.table.key(by), dict[str, TailCodes]()
        for side in (self.top, self.bottom):
            _require_listed(side, strata, by)
        stratum, is_rest = strata.codes[held.rows], np.ones(held.rows.size, np.bool_)
        is_declared = any(isinstance(side.limit, Mapping) for side in (self.top, self.bottom))
        for code, level in enumerate(strata.value_levels):
            own = held.among(stratum == code)
            if is_declared or self._has_enough(own):
                coding = self._replace(top=self.top.within(level), bottom=self.bottom.within(level))
                parts[level] = coding.step(own, household)
                is_rest &= stratum != code
        tightest = (self.top.within(None), self.bottom.within(None))
        top, bottom = limits(*tightest, held, keeps_signs=self.keeps_signs)
        others = held.among(is_rest)
        fixed = Coding(
            Side("top", top, None), Side("bottom", bottom, None), False, self.keeps_signs
        )
        rest = fixed.step(others, household)
        if self.by_mean:
            with contextlib.suppress(InputError):  # too few for a mean: they get the limit
                rest = fixed._replace(by_mean=True).step(others, household)
        step = StratumTails(column=held.column, by=by, parts=parts, rest=rest, household=household)
        return step, step.apply(release.table)


def limits(
    top: Side, bottom: Side, held: Held, *, keeps_signs: bool = False
) -> tuple[float | None, float | None]:
    """The two limits, if they are given."""
    high, low = (side.found(held, keeps_signs=keeps_signs) for side in (top, bottom))
    if high is not None and low is not None and low >= high:
        raise InputError("bottom must be below top.")
    return high, low


def are_amounts(values: Floats) -> bool:
    """Whether a zero means none of something, as it does not in a column of ages or small codes."""
    return has_many_zeros(values) or not np.all((values == np.round(values)) & (abs(values) < 1000))


def round_limit(near: float, last: float, taken: Floats, direction: int) -> float:
    """Two digits near `near`, moved in `direction` past `last` and off the `taken` numbers."""
    unit = 10.0 ** (math.floor(math.log10(abs(near))) - 1) if near else 1.0
    limit = round(near / unit) * unit
    if direction * (limit - last) < 0:
        limit += direction * unit
    while (tidy(np.array([limit])) == taken).any():
        limit, unit = limit + direction * unit / 2, unit / 10
    return float(tidy(np.array([limit]))[0])


def _keeping_signs(step: TailCodes, values: Floats) -> TailCodes:
    has_zero = bool(np.any(step.tails(np.zeros(1))))
    step = msgspec.structs.replace(step, keeps_zeros=has_zero)
    if (np.sign(step.coded(values)) != np.sign(values)).any():
        raise InputError(
            f"The limit would change the sign of some amounts of {step.column!r}, or make them "
            "zero. Put it on their side of zero, or give keep_signs=False."
        )
    return step


def _require_listed(side: Side, strata: Categories, by: str) -> None:
    if isinstance(side.limit, Mapping):
        listed = set(map(spell, side.limit))
        missing = [code for code, level in enumerate(strata.value_levels) if level not in listed]
        if missing:
            rows = which_rows(np.isin(strata.codes, missing))
            raise InputError(f"{side.name} has no limit for the {by} of {rows}. List every level.")
