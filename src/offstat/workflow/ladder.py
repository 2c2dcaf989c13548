"""The candidates that are tried when a job lists none: a few recodings, each with rising k."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from offstat.core.arrays import Flags, Floats
from offstat.core.cells import is_shared
from offstat.core.errors import listing
from offstat.io.categories import Categories, spell
from offstat.io.scales import is_quantity, round_above
from offstat.io.table import Table
from offstat.protect.holders import Holders
from offstat.release.steps import LEAST_HOLDERS
from offstat.workflow.bands import band_starts, bands, rule_starts
from offstat.workflow.job import Limits
from offstat.workflow.roles import Roles

RECODINGS = 3
SMALL_CATEGORY, OTHER = 0.01, "small categories"
NOISES, TOP_SHARE = (0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5), 0.01

JobStep = dict[str, Any]


class Rung(NamedTuple):
    """A recoding with a k, and the noise in any amounts that get it.

    While k is 1, `area` is the column in which rare households are swapped if that `is_swapped`.
    """

    words: str
    recodings: list[JobStep]
    k: int
    noise: Mapping[str, float]
    area: str | None
    is_swapped: bool = False
    is_synthetic: bool = False

    @property
    def name(self) -> str:
        """The candidate in a few words."""
        parts = [self.words, f"k = {self.k}", *[f"{self.area} swapped"] * self.is_swapped]
        parts += ["synthetic keys"] * self.is_synthetic
        if sds := [100 * sd for sd in self.noise.values()]:
            spread = f" to {max(sds):g}%, {np.mean(sds):.3g}% on average" * (max(sds) > min(sds))
            parts.append(f"noise of {min(sds):g}%{spread}")
        return ", ".join(parts)

    def steps(self, table: Table, roles: Roles) -> list[JobStep]:
        """Amounts are grouped among rows with the same keys, so that k holds for both together.

        Amounts that cannot be made alike in that way get noise.
        """
        steps = list(self.recodings)
        if self.is_swapped:
            steps.append({"step": "swap_households", "column": self.area})
        if self.k > 1 and roles.keys:
            zeros = {"zeros": list(roles.sparse)} if roles.sparse and not roles.has_noise else {}
            steps.append(
                {"step": "synthesize" if self.is_synthetic else "suppress", "k": self.k, **zeros}
            )
        if self.noise:
            for sd in sorted(set(self.noise.values())):
                columns = [name for name, own in self.noise.items() if own == sd]
                steps.append({"step": "add_noise", "columns": columns, "sd": sd})
            tops = (_top_code(table, name, roles) for name in self.noise)
            steps += filter(None, tops)
        if self.k > 1 and (rest := [name for name in roles.amounts if name not in self.noise]):
            steps.append(
                {"step": "microaggregate", "columns": rest, "k": self.k, "strata": roles.keys}
            )
        return steps

    def synthetic(self) -> "Rung":
        """The same, with rare keys redrawn in place of blanks."""
        return self._replace(k=max(self.k, 2), is_swapped=False, is_synthetic=True)

    def higher(self, records: int, telling: Mapping[str, float]) -> "Rung | None":
        """The next rung, if there is one. Noise rises in the `telling` amounts as far as it can."""
        noise = dict(self.noise)
        for name in telling.keys() & noise.keys():
            wanted = noise[name] * min(telling[name], 4)
            noise[name] = next((x for x in NOISES if x >= wanted and x > noise[name]), NOISES[-1])
        if noise != self.noise:
            return self._replace(noise=noise)
        if self.k == 1 and self.area and not (self.is_swapped or self.is_synthetic):
            return self._replace(is_swapped=True)
        k = 3 if self.k < 3 else int(round_above(self.k))
        least = dict.fromkeys(self.noise, NOISES[0])
        return self._replace(k=k, noise=least, is_swapped=False) if k <= records else None


def ladder(table: Table, roles: Roles, limits: Limits, k: int, weights: Floats) -> list[Rung]:
    """No recoding, then ever wider bands; the wider ones also merge small categories."""
    areas = {
        n: _merged_areas(n, table.key(n), weights, x) for n, x in limits.area_population.items()
    }
    first = [step for step in areas.values() if step]
    keys = {key: table.key(key) for key in roles.keys if key not in (*roles.locked, *areas)}
    is_roster, homes = roles.job.publish_households, roles.homes(table)
    if is_roster and homes is not None:  # no recoding hides a household's size, or what it decides
        sizes = np.bincount(homes)[homes].astype(np.int32)
        keys = {key: column for key, column in keys.items() if not is_shared(column.codes, sizes)}
    numbers = {key: column for key, column in keys.items() if is_quantity(table, key, column)}
    merges = [step for key in keys if key not in numbers and (step := _merge(key, keys[key]))]
    places = [n for n in (*areas, *keys) if n in roles.shared and not table.key(n).is_numeric]
    area = (
        max(places, key=lambda n: (n in areas, table.key(n).size), default=None)
        if is_roster
        else None
    )
    # Noise in an amount that members share would mark them out, unless they are shown anyway.
    noised = [name for name in roles.amounts if is_roster or name not in roles.shared]
    base = Rung("no recoding", first, k, dict.fromkeys(noised * roles.has_noise, NOISES[0]), area)
    rungs = [base._replace(words="small areas merged") if first else base]
    for coarseness in range(RECODINGS):
        steps = [bands(key, column, coarseness) for key, column in numbers.items()]
        words = [f"{step['column']} in bands of {spell(step['width'])}" for step in steps]
        steps = [_on_rules(step, numbers[step["column"]], roles) for step in steps]
        if coarseness > 0 and merges:
            steps += merges
            words.append("small categories merged")
        if all(first + steps != rung.recodings for rung in rungs):
            words += ["small areas merged"] * bool(first)
            rungs.append(base._replace(words=listing(words), recodings=first + steps))
    # Hardly any roster of several people recurs with every age in single years.
    return rungs[1:] if is_roster and numbers and k > 1 else rungs


def _on_rules(step: JobStep, column: Categories, roles: Roles) -> JobStep:
    """The bands with the edge nearest to each start of a rule moved onto it."""
    if not (starts := rule_starts(step["column"], column, roles)):
        return step
    near = step["width"] / 2
    edges = [x for x in band_starts(step, column) if min(abs(x - y) for y in starts) >= near]
    breaks = [-math.inf, *sorted({*edges, *starts}), math.inf]
    return {"step": "recode", "column": step["column"], "breaks": breaks}


def _merge(name: str, column: Categories) -> JobStep | None:
    counts = column.counts[: len(column.values)]
    return _keeping(name, column, counts >= max(LEAST_HOLDERS, SMALL_CATEGORY * len(column.codes)))


def _merged_areas(name: str, column: Categories, weights: Floats, least: float) -> JobStep | None:
    """The smallest areas as one, until it and all the others have enough people."""
    people = np.bincount(column.codes, weights)[: len(column.values)]
    order, large = np.argsort(people), np.ones(people.size, np.bool_)
    if (small := np.count_nonzero(people < least)) > 0:
        large[order[: max(small, np.searchsorted(np.cumsum(people[order]), least) + 1)]] = False
    return _keeping(name, column, large & (column.counts[: people.size] >= LEAST_HOLDERS))


def _keeping(name: str, column: Categories, large: Flags) -> JobStep | None:
    if np.count_nonzero(~large) < 2 or not large.any():
        return None
    groups = {x: [x] for x, kept in zip(column.value_levels, large, strict=True) if kept}
    return {"step": "recode", "column": name, "groups": groups, "other": OTHER}


def _top_code(table: Table, name: str, roles: Roles) -> JobStep | None:
    """The top hundredth of those who have the amount, and at least ten, get their mean."""
    holders = Holders.of(table, roles.job.household if name in roles.shared else None)
    values = table.amounts(name)[holders.first]
    if np.sum(values > 0) < 3 * LEAST_HOLDERS:
        return None
    share = float(f"{TOP_SHARE * np.sum(values > 0) / np.sum(~np.isnan(values)):.2g}")
    return {"step": "recode", "column": name, "top_quantile": 1 - share, "tail": "mean"}
