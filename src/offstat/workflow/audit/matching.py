"""What one intruder achieves by matching the public file to a register."""

from collections.abc import Sequence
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

    if draws := {key: x for key, x in files.public.draws.items() if key in known.keys}:
        true = {key: files.columns[key].recode(files.original) for key in known.keys}
        true = {key: replace(x, codes=x.codes[files.source]) for key, x in true.items()}
        guesses, whole = (
            right_guesses(true, draws, files.homes),
            count(truth.keys, listed.keys, own),
        )
        if_right = _belief(whole, outside.whole) * whole.is_among
        chance = np.maximum(chance, best_guess(guesses, if_right))
        predicted = risks and np.maximum(risks.shown, best_guess(guesses, risks.whole))

    untried, listed = 0.0, register or respondents.with_errors(rng)
    is_certain = is_claimed.copy()
    people = linking.link_people(public, truth, listed, rng, pool.workers)
    stands = np.ones(people.rows.size) if known.amounts else outside.whole[people.rows]
    if known.amounts and register is None and weights is not None:
        stands = 1 / (1 + linking.rivals(public, listed, weights, people.rows))
    found = [(people, stands)]
    if known.amounts and register is None:  # some of a real register's amounts would be exact
        exact = linking.left_exact(public, truth)
        rivals = 0 if weights is None else linking.rivals(public, respondents, weights, exact.rows)
        stands = exact.is_right / (1 + rivals)
        found.append((exact, stands))
        is_certain[exact.rows] |= stands > BELIEVED
    if listed.keys.homes is not None:
        rosters = linking.link_rosters(public.keys, truth.keys.codes, listed, rng, pool.workers)
        found.append((rosters, outside.whole[rosters.rows]))
    for (rows, is_own, scale), stands in found:
        gain = np.maximum(stands * is_own - chance[rows], 0)
        chance[rows], untried = chance[rows] + gain, untried + (scale - 1) * gain.sum()
        is_right[rows] |= stands * is_own > BELIEVED
        is_claimed[rows] |= stands > BELIEVED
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


def _belief(counted: Count, risk: Floats) -> Floats:
    """The chance that a row's match is right, if its own person is among those who fit."""
    belief = (counted.fitting > 0) / np.maximum(counted.fitting, counted.alike)
    return np.asarray(np.minimum(belief, risk))
