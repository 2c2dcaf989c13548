"""A published column as the analyst must read it: its levels, its PRAM and its blanks."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from offstat.core.arrays import Codes, Flags, Floats, Ints
from offstat.core.errors import InputError
from offstat.io.categories import Categories
from offstat.io.codebook import BLANKS, Blank
from offstat.io.table import Table
from offstat.release.draws import synthesis_of
from offstat.release.known import history_of
from offstat.release.release import Release
from offstat.release.steps import (
    Bands,
    Groups,
    Pram,
    Recoding,
    Rounding,
    Step,
    Suppression,
    TailCodes,
)
from offstat.release.steps.pram import is_invertible
from offstat.release.steps.recoding import band_edges
from offstat.stats.design import identity


@dataclass(frozen=True, eq=False, kw_only=True)
class Column:
    """One column, coded over every level that the data or the mechanism show it to have.

    Attributes
    ----------
    codes
        Each record's level, or -1 where it is suppressed.
    pool
        How many suppressed values have each level. The last entry counts those whose level the
        mechanism does not list.
    listed
        The levels that the mechanism names, and which are therefore not rare.
    is_hidden
        The records whose value is suppressed or synthetic.
    is_withheld
        Whether the counts are withheld, as they are when all blanks hide one level.
    unmix
        Undoes PRAM: row `offsets[record] + code` spreads a record over the true levels.
    is_shared
        Whether PRAM made one draw for each household.
    drawn
        If the office filled the blanks with synthetic values: the levels, as (copy, record).
    """

    name: str
    levels: list[str]
    published: Categories
    recodings: Sequence[Recoding]
    codes: Codes
    pool: Ints
    listed: Flags
    is_hidden: Flags
    is_withheld: bool
    offsets: Ints | int
    unmix: sparse.csr_array
    is_randomised: bool
    is_shared: bool
    drawn: Codes | None

    @classmethod
    def of(cls, release: Release, name: str) -> Self:
        """Read a column in the light of the mechanism."""
        published = release.table.key(name)
        history = history_of(release.mechanism, name)
        prams = _correctable_prams(release, name, history)
        recodings = [step for step in history if isinstance(step, Recoding)]
        draws, is_hidden = release.draws.get(name), published.is_blank(Blank.SUPPRESSED)
        if draws is not None:  # every level is then known, and nothing is left to impute
            published = replace(draws, codes=draws.codes[0])
        totals = _totals(name, history) if draws is None else {}
        named = [*(totals or ()), *(level for step in prams for level in step.levels)]
        visible = ~published.is_blank(Blank.SUPPRESSED)
        has_rare = not visible.all() and sum((totals or {}).values()) < len(visible) - 0.5
        levels = _in_order(published, [*named, *[Blank.RARE.value] * has_rare], recodings)
        place = pd.Index(levels).get_indexer(pd.Index(published.levels)).astype(np.int32)
        codes = place[published.codes]
        offsets, unmix = _unmixing(release.table, prams, levels)
        return cls(
            name=name,
            levels=levels,
            published=published,
            recodings=recodings,
            codes=codes,
            pool=_pool(levels, codes, totals),
            listed=pd.Index(levels).isin(named if visible.all() else list(totals or ())),
            is_hidden=is_hidden,
            is_withheld=totals is None,
            offsets=offsets,
            unmix=unmix,
            is_randomised=bool(prams),
            is_shared=any(step.household for step in prams),
            drawn=None if draws is None else place[draws.codes],
        )

    @cached_property
    def extents(self) -> tuple[Floats, Floats]:
        """The numbers that each level but the blanks stands for. A plain value has no width."""
        values = [level for level in self.levels if level not in BLANKS]
        if self.recodings and isinstance(self.recodings[-1], Bands):
            lower, upper = np.array([band_edges(level) for level in values]).reshape(-1, 2).T
            return lower, upper
        if not self.published.is_numeric or any(isinstance(s, Groups) for s in self.recodings):
            raise InputError(f"Column {self.name!r} is published as categories, not numbers.")
        if np.isinf(numbers := np.array(values, np.float64)).any():
            raise InputError(f"Column {self.name!r} has infinite values. Correct or blank them.")
        return coded_extents(numbers, self.recodings)

    @property
    def has_scale(self) -> bool:
        """Whether enough numbers are listed to place any rare ones among them."""
        return Blank.RARE not in self.levels or self.listed[: self.extents[0].size].sum() >= 2

    @property
    def has_blanks(self) -> bool:
        """Whether any value is suppressed."""
        return bool(self.pool.any())


def synthetic_copies(columns: Iterable[Column]) -> list[dict[str, Codes]]:
    """For each copy, the levels of those columns that have synthetic values; none if none has."""
    drawn = {column.name: column.drawn for column in columns if column.drawn is not None}
    return [dict(zip(drawn, codes, strict=True)) for codes in zip(*drawn.values(), strict=True)]


def require_followed(release: Release, names: Collection[str]) -> None:
    """Refuse to relate a synthetic column to one that its draws ignored."""
    step = synthesis_of(release.mechanism)
    if step is not None and (redrawn := [name for name in names if name in step.changes]):
        for name in set(names) - {*step.keys, *step.given, release.design.weight}:
            raise InputError(
                f"The synthetic values of {redrawn[0]!r} were drawn without regard to {name!r}, "
                "so the two would seem less related than they are. Estimate them apart."
            )


def coded_extents(values: Floats, steps: Sequence[Step]) -> tuple[Floats, Floats]:
    """Each number's range, closed on the left: itself, unless it is rounded or in a coded tail."""
    lower, upper = values.copy(), values.copy()
    for step in steps:
        if isinstance(step, TailCodes | Rounding):
            ends = step.edges(values)
            lower, upper = np.where(ends[0] < ends[1], ends, (lower, upper))
    return lower, upper


def _correctable_prams(release: Release, name: str, history: Sequence[Step]) -> list[Pram]:
    prams = [step for step in history if isinstance(step, Pram)]
    for step in prams:
        later = release.mechanism[release.mechanism.index(step) + 1 :]
        fault = None
        if any(isinstance(s, Recoding) and s.column == name for s in later):
            fault = "was recoded after its PRAM"
        elif any(step.strata in s.changes for s in later):
            fault = f"has a PRAM by {step.strata}, which was changed afterwards"
        elif step.strata and any(
            not isinstance(s, Recoding) for s in history[: history.index(step)]
        ):
            fault = "has a PRAM by strata that follows another random step or suppression"
        elif not all(is_invertible(np.array(part.matrix)) for part in step.transitions):
            fault = "has a singular PRAM matrix"
        if fault:
            raise InputError(
                f"Column {name!r} {fault}, and no correction exists for that. Tabulate other "
                "columns, or use release.data for a naive table."
            )
    return prams


def _totals(name: str, history: Sequence[Step]) -> dict[str, float] | None:
    """The counts from before suppression, carried through any later steps."""
    counts = [step.counts.get(name) if isinstance(step, Suppression) else None for step in history]
    first = next((i for i, listed in enumerate(counts) if listed is not None), None)
    if first is None:
        return None
    totals = pd.Series(counts[first], dtype=np.float64)
    for step in history[first + 1 :]:
        if isinstance(step, Recoding) and len(totals):
            totals = totals.groupby(step.of_levels(list(totals.index))).sum()
        elif isinstance(step, Pram):
            # Blanks are imputed as if they too had been randomised, and then undone with the rest.
            levels = list(dict.fromkeys([*totals.index, *step.levels]))
            before = totals.reindex(levels, fill_value=0).to_numpy()
            totals = pd.Series(before @ step.transitions[0].over(levels), levels)
    return dict(zip(totals.index, totals.tolist(), strict=True))


def _in_order(published: Categories, named: list[str], recodings: Sequence[Recoding]) -> list[str]:
    levels = dict.fromkeys([*published.levels, *named])
    values = [level for level in levels if level not in BLANKS]
    last = recodings[-1] if recodings else None
    try:
        if isinstance(last, Bands):
            values.sort(key=band_edges)
        elif isinstance(last, Groups):
            values.sort(key=[*last.groups, last.other].index)
        elif published.is_numeric:
            values.sort(key=float)
        elif published.value_levels == sorted(published.value_levels):
            values.sort()
    except ValueError:
        raise InputError("The mechanism names a level that its column cannot have.") from None
    return values + [b.value for b in BLANKS if b in levels and b != Blank.SUPPRESSED]


def _pool(levels: list[str], codes: Codes, totals: dict[str, float] | None) -> Ints:
    blanks, pool = np.count_nonzero(codes < 0), np.zeros(len(levels) + 1)
    if totals is not None:
        visible = np.bincount(codes[codes >= 0], minlength=len(levels))
        before = np.array([totals.get(level, 0) for level in levels])
        pool[:-1] = np.maximum(before - visible, 0)
        pool[-1] = max(len(codes) - before.sum() - visible[before == 0].sum(), 0)
    if not pool.any():
        pool[-1] = blanks
    # After a later PRAM the counts are only expected ones, and need rounding to the blanks.
    reached = np.round(np.cumsum(pool) * blanks / max(pool.sum(), 1e-9))
    return np.diff(reached, prepend=0).astype(np.int64)


def _unmixing(
    table: Table, prams: list[Pram], levels: list[str]
) -> tuple[Ints | int, sparse.csr_array]:
    if not prams:
        return 0, identity(len(levels))
    first, *later = prams
    afterwards = np.eye(len(levels))
    for step in later:
        afterwards = afterwards @ step.transitions[0].over(levels)
    inverses = [np.linalg.inv(p.over(levels) @ afterwards) for p in first.transitions]
    stratum = first.transition_of(table)
    if (stratum < 0).any():
        raise InputError(f"The PRAM of {first.column!r} has no matrix for some of its strata.")
    return stratum * len(levels), sparse.csr_array(np.vstack(inverses))
