"""What one intruder achieves by matching the public file to a register."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.random import Generator

from offstat.core.arrays import Flags, Floats, Ints
from offstat.core.cells import ANY
from offstat.core.chains import Sampling
from offstat.core.parallel import Pool
from offstat.io.categories import Categories
from offstat.io.codebook import Blank
from offstat.io.table import Table
from offstat.protect.risk.guessing import best_guess, right_guesses
from offstat.protect.risk.intruder import BELIEVED, Intruder
from offstat.protect.risk.rosters import RosterIntruder
from offstat.protect.risk.survey import Survey
from offstat.release.release import Release
from offstat.workflow.audit import linking
from offstat.workflow.audit.counting import Count, count
from offstat.workflow.audit.files import Files
from offstat.workflow.audit.registers import Register
from offstat.workflow.job import Limits


class Risks(NamedTuple):
    """The model's chance of a right match for each public row: as it is, and with its true keys."""

    shown: Floats
    whole: Floats

    @classmethod
    def fitted(
        cls, files: Files, keys: Sequence[str], weights: Floats, rng: Generator, pool: Pool
    ) -> Self:
        """From the mixture, fitted to the true keys as they were recoded."""
        truth, shown, own = dict[str, Categories](), dict[str, Categories](), weights[files.source]
        for column in (files.columns[key] for key in keys):
            levels = pd.RangeIndex(column.levels.size)
            truth[column.name] = Categories.of(pd.Series(column.true[files.source]))
            codes = Categories(np.maximum(column.shown, 0), levels)
            shown[column.name] = codes.blanked(column.shown == ANY, Blank.SUPPRESSED)
        homes = {} if files.homes is None else {"": Categories.of(pd.Series(files.homes))}
        rows = {" ": Categories.of(pd.Series(np.zeros(len(files), np.int64)))}
        tables = [Table.from_categories(x | homes | rows) for x in (shown, truth)]
        survey = Survey(tables[1], truth, own * weights.sum() / own.sum())
        intruder: Intruder | RosterIntruder
        if homes:
            intruder = RosterIntruder(survey, "", int(rng.integers(2**63)), pool.workers)
        else:
            intruder, _ = Intruder.of(survey, sampling=Sampling(), rng=rng, pool=pool)
        return cls(*(intruder.exposure(Release(table)).risk for table in tables))


class Knowledge(NamedTuple):
    """What an intruder knows, and the office's limits for that, if it has any.

    The risk that was `predicted` comes with the model's `risks`. Without them, the model is fitted.
    """

    name: str
    keys: Sequence[str]
    amounts: Sequence[str]
    limits: Limits | None
    predicted: float | None = None
    risks: Risks | None = None


class Matches(NamedTuple):
    """By public row: the chance of a right match, and whether it is singled out, rightly or not.

    `respondents` is how many of them fit the row, or 0 if its own does not. `right` is the total
    of the chances, with any rows that were not tried. `chance_claims` is the standard deviation of
    the number singled out, from the errors that were drawn for a simulated register.
    """

    chance: Floats
    is_right: Flags
    is_false: Flags
    respondents: Ints
    right: float
    predicted: float
    chance_claims: float


def match(
    files: Files,
    known: Knowledge,
    register: Register | None,
    weights: Floats | None,
    rng: Generator,
    pool: Pool,
) -> Matches:
    """Count who fits each row, and then link the rows that are alone.

    Without a register the respondents stand in for one, with errors when they are linked. The
    people outside the sample then come from the risk model, if there are `weights`.
    """
    public = Register.of_rows(files, known.keys, known.amounts)
    respondents = Register.of_respondents(files, known.keys, known.amounts)
    truth, listed, risks = respondents.behind(files), register or respondents, known.risks
    if risks is None and weights is not None:
        risks = Risks.fitted(files, known.keys, weights, rng, pool)
    outside = Risks(*np.ones((2, len(files)))) if register or risks is None else risks
    own = listed.own_keys(truth.keys.codes)
    inside = count(public.keys, respondents.keys, truth.keys.codes)
    counted = count(public.keys, listed.keys, own) if register else inside
    belief = _belief(counted, outside.shown)
    chance, predicted = belief * counted.is_among, None if risks is None else risks.shown
    is_right, is_claimed = chance > BELIEVED, belief > BELIEVED

    if (guesses := _right_guesses(files, known.keys)) is not None:
        whole = count(truth.keys, listed.keys, own)
        if_right = _belief(whole, outside.whole) * whole.is_among
        chance = np.maximum(chance, best_guess(guesses, if_right))
        predicted = risks and np.maximum(risks.shown, best_guess(guesses, risks.whole))

    untried, is_certain = 0.0, is_claimed.copy()
    sides = _Sides(public, truth, respondents, register)
    for (rows, is_own, scale), stands, is_exact in _links(sides, weights, outside, rng, pool):
        gain = np.maximum(stands * is_own - chance[rows], 0)
        chance[rows], untried = chance[rows] + gain, untried + (scale - 1) * gain.sum()
        is_right[rows] |= stands * is_own > BELIEVED
        is_claimed[rows] |= stands > BELIEVED
        is_certain[rows] |= is_exact & (stands > BELIEVED)
    homes = np.arange(len(files)) if files.homes is None else files.homes
    by_chance = np.bincount(homes, is_claimed & ~is_certain) * (register is None)
    return Matches(
        chance,
        is_right,
        is_claimed & ~is_right,
        np.maximum(inside.fitting, inside.alike) * inside.is_among,
        float(chance.sum() + untried),
        known.predicted or (np.nan if predicted is None else float(predicted.sum())),
        float(np.linalg.norm(by_chance)),
    )


def _right_guesses(files: Files, keys: Sequence[str]) -> Flags | None:
    """Where each way of reading the synthetic copies gives the true keys, if any are synthetic."""
    draws = {key: x for key, x in files.public.draws.items() if key in keys}
    if not draws:
        return None
    true = {key: files.columns[key].recode(files.original) for key in keys}
    true = {key: replace(x, codes=x.codes[files.source]) for key, x in true.items()}
    return right_guesses(true, draws, files.homes)


class _Sides(NamedTuple):
    """The public rows, the respondent behind each, all the respondents, and any real register."""

    public: Register
    truth: Register
    respondents: Register
    register: Register | None


def _links(
    sides: _Sides, weights: Floats | None, outside: Risks, rng: Generator, pool: Pool
) -> Iterator[tuple[linking.Links, Floats, bool]]:
    """Each way's links, their chances against outsiders, and whether they need no luck."""
    public, truth, respondents, register = sides
    if not linking.is_worth_trying(public):
        return
    listed = register or respondents.with_errors(rng)

    def unrivalled(among: Register, rows: Ints) -> Floats:
        if register or weights is None:
            return np.ones(rows.size)
        return 1 / (1 + linking.rivals(public, among, weights, rows))

    people = linking.link_people(public, truth, listed, rng, pool)
    stands = unrivalled(listed, people.rows) if public.amounts else outside.whole[people.rows]
    yield people, stands, False
    if public.amounts and register is None:  # some of a real register's amounts would be exact
        exact = linking.left_exact(public, truth)
        yield exact, unrivalled(respondents, exact.rows), True
    if listed.keys.homes is not None:
        rosters = linking.link_rosters(public.keys, truth.keys.codes, listed, rng, pool)
        yield rosters, outside.whole[rosters.rows], False


def _belief(counted: Count, risk: Floats) -> Floats:
    """The chance that a row's match is right, if its own person is among those who fit."""
    belief = (counted.fitting > 0) / np.maximum(counted.fitting, counted.alike)
    return np.asarray(np.minimum(belief, risk))
