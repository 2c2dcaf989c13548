"""Drawing the copies: proposals from the model, kept to the rules and balanced."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Codes, Flags, Floats, Ints
from offstat.core.errors import UnsafeError, counted
from offstat.core.parallel import Pool, checkpoint
from offstat.io.categories import Categories
from offstat.protect.synthesis.balancing import Balance, take_proposals
from offstat.protect.synthesis.layout import Layout
from offstat.protect.synthesis.model import FOLDS, Fit, Lesson, Proposer, fit_fold
from offstat.release.draws import Draws
from offstat.release.known import Known, structure_of
from offstat.release.release import Release
from offstat.release.steps import Step, Structure

BLOCK = 20_000
LEAST_TAUGHT = 200
"""With fewer rare records the model also learns from others. Each would else be known by being
the one whose keys its own draws never have."""
BARRED_ROUNDS, MOST_ROUNDS = 100, 2000
"""Tries at a unit's first draw: before only the declared rules count, and before giving up."""
SWEEPS = 6
"""Later proposals for each key."""


class Rules(NamedTuple):
    """The rules that bear on redrawn keys, with the other columns that they use."""

    structure: Structure
    columns: Mapping[str, Categories]
    mechanism: Sequence[Step]

    @classmethod
    def of(cls, release: Release, keys: Sequence[str]) -> Self:
        """From the release's structure."""
        structure = structure_of(release.mechanism).about(keys)
        used = {*structure.applies, *structure.used}
        names = [name for name in used if name in release.data and name not in keys]
        return cls(structure, {n: release.table.categories(n) for n in names}, release.mechanism)

    def broken(self, part: Layout, levels: Codes) -> Flags:
        """For each unit, whether a member would break a rule with these levels."""
        columns = {n: replace(x, codes=x.codes[part.rows]) for n, x in self.columns.items()}
        for key, codes in zip(part.keys, levels.T, strict=True):
            columns[key.name] = replace(key.column, codes=codes)
        known = Known(columns.get, len(levels), self.mechanism, part.unit.astype(np.int32))
        is_broken = np.zeros(part.unit[-1] + 1, np.bool_)
        for breach in known.breaches(self.structure):
            is_broken[part.unit[breach.rows]] = True
        return is_broken


class _Block(NamedTuple):
    layout: Layout
    fold: Ints
    balance: Balance


def draw_copies(whole: Layout, rules: Rules, copies: int, rng: Generator, pool: Pool) -> Draws:
    """Every redrawn key in every copy."""
    sizes, tiers, units = whole.sizes(), whole.tiers(), whole.unit[-1] + 1
    is_risky = whole.is_redrawn.any(axis=1)
    in_risky_unit = (np.bincount(whole.unit, is_risky) > 0)[whole.unit]
    turn = rng.permutation(units)[whole.unit]
    short = max(LEAST_TAUGHT - int(is_risky.sum()), 0)
    is_taught = is_risky | np.isin(turn, np.sort(turn[~in_risky_unit])[:short])
    fold = np.unique(np.where(is_taught | in_risky_unit, turn, -1), return_inverse=True)[1] % FOLDS
    lesson = Lesson.of(whole, sizes, is_taught, fold)
    folds = enumerate(rng.spawn(FOLDS))

    risky, blocks = whole.among(in_risky_unit), []
    for flags in risky.blocks(BLOCK, rng):
        part = risky.among(flags)
        own = part.is_redrawn.any(axis=1)
        codes = part.variables(part.truth)[own]
        balance = Balance.of(tiers, codes, sizes, part.values[own], int(own.sum()))
        blocks.append(_Block(part, fold[in_risky_unit][flags], balance))
    tasks = [(block, copy) for block in blocks for copy in range(copies)]
    items = zip(tasks, rng.spawn(len(tasks)), strict=True)
    codes = np.stack([np.tile(key.column.codes, (copies, 1)) for key in whole.keys], axis=2)
    with pool.keeping(lesson) as pool:
        fits = pool.map(fit_fold, folds, shared=(lesson, copies))
        drawn = pool.map(_draw, items, shared=(lesson, fits, rules))
    for (block, copy), levels in zip(tasks, drawn, strict=True):
        codes[copy, block.layout.rows] = levels
    return {key.name: replace(key.column, codes=codes[:, :, j]) for j, key in enumerate(whole.keys)}


class _Copy:
    """One block of one copy. It starts from the truth, where every table is right."""

    def __init__(self, block: _Block, rules: Rules) -> None:
        self.layout, self.rules, self.levels = block.layout, rules, block.layout.truth.copy()
        self.variables = block.layout.variables(self.levels)
        self.gaps = np.zeros(block.balance.precision.size)

    def offer(
        self, part: Layout, rows: Ints, proposal: Codes, allowance: Floats, balance: Balance
    ) -> Flags:
        """Which units of `part`, whose places in the block are `rows`, take their proposal."""
        checkpoint()
        allowance[self.rules.broken(part, proposal)] = -np.inf
        proposed, bounds = part.variables(proposal), np.append(part.starts, rows.size)
        taken = take_proposals(
            self.variables[rows], proposed, part.values, bounds, allowance, *balance, self.gaps
        )
        moved = taken[part.unit]
        self.levels[rows[moved]], self.variables[rows[moved]] = proposal[moved], proposed[moved]
        return taken


def _draw(
    shared: tuple[Lesson, Sequence[Fit], Rules], item: tuple[tuple[_Block, int], Generator]
) -> Codes:
    """Every unit takes its first possible draw. Later ones mend what that did to the tables."""
    (lesson, fits, rules), ((block, number), rng) = shared, item
    layout, fold, balance = block
    proposer, copy = Proposer(layout, fold, lesson, fits, number), _Copy(block, rules)
    every = np.arange(layout.rows.size)
    part, rows = layout, every
    for turn in range(MOST_ROUNDS):
        balance = balance.without_bars() if turn == BARRED_ROUNDS else balance
        any_misfit = np.full(part.starts.size, np.inf)
        taken = copy.offer(part, rows, proposer.whole(rows, rng), any_misfit, balance)
        if taken.all():
            break
        part, rows = part.among(~taken[part.unit]), rows[~taken[part.unit]]
    else:
        raise UnsafeError(
            f"The model found no keys that meet the rules for {counted(rows.size, 'record')}. "
            "Lock the keys that the rules tie down, or suppress."
        )
    members = math.ceil(every.size / layout.starts.size)
    for j, key in [*enumerate(layout.keys)] * SWEEPS:
        own = block.balance.about(layout.variables_of(j))
        for _ in range(1 if key.is_shared else members):
            proposal = proposer.one_key(j, copy.levels, rng)
            copy.offer(layout, every, proposal, rng.standard_exponential(layout.starts.size), own)
    return copy.levels
