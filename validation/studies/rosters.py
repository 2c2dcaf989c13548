"""The estimated risk of rosters against the truth, on 2% samples of households.

One population is generated. The other repeats eusilc's households with their ages moved a little,
so it has far fewer kinds of household than a sample can show.
"""

import itertools
from collections import Counter, defaultdict

import numpy as np
import pandas as pd

import offstat
from validation.figures import at_least
from validation.studies.known import EUSILC
from validation.study import long_study, study

FRACTION, HOUSEHOLDS = 0.02, 300_000


def from_eusilc(run, rng):
    people = run.csv(EUSILC)
    members = list(people.groupby("db030").indices.values())
    drawn = [members[i] for i in rng.integers(len(members), size=HOUSEHOLDS)]
    home = np.repeat(np.arange(HOUSEHOLDS), list(map(len, drawn)))
    people = people.iloc[np.concatenate(drawn)]
    age = people["age"] + rng.integers(-3, 4, HOUSEHOLDS)[home] + rng.integers(-1, 2, home.size)
    region = rng.choice(people["db040"], HOUSEHOLDS)[home]
    columns = {"household": home, "region": region, "age": age.clip(0), "sex": people["rb090"]}
    return pd.DataFrame(columns).reset_index(drop=True)


def rosters(frame, keys):
    """By household: its region and its members' keys, with None for a blank."""
    cells = frame[["household", "region", *keys]].astype(object)
    found = defaultdict(list)
    for home, *row in cells.where(cells.notna(), None).itertuples(index=False):
        found[home].append(tuple(row))
    return {home: tuple(sorted(rows, key=str)) for home, rows in found.items()}


def true_correct(population, published, keys):
    """The sum of 1 / F over people. A roster with blanks matches none that is published whole."""
    counts, shown = Counter(rosters(population, keys).values()), rosters(published, keys)
    whole = {roster for roster in shown.values() if None not in itertools.chain(*roster)}
    codes, by_size = defaultdict(itertools.count().__next__, {None: -1}), defaultdict(list)
    for roster in counts.keys() - whole:
        by_size[len(roster)].append(roster)
    arrays = {
        m: np.array([[[codes[x] for x in r] for r in y] for y in z]) for m, z in by_size.items()
    }
    sizes = {m: np.array([counts[roster] for roster in z]) for m, z in by_size.items()}
    total = 0.0
    for roster, held in Counter(shown.values()).items():
        matches, size = counts[roster], len(roster)
        if roster not in whole:
            own = np.array([[codes[x] for x in row] for row in roster])[:, None, :]
            fits = ((arrays[size][:, None] == own) | (own < 0)).all(axis=3)
            is_match = fits.any(axis=2).all(axis=1)
            for chosen in itertools.chain(
                *(itertools.combinations(range(size), n) for n in range(2, size + 1))
            ):
                rows = np.flatnonzero(is_match)  # Hall's condition for pairing the members off
                is_match[rows] = fits[rows][:, chosen].any(axis=1).sum(axis=1) >= len(chosen)
            matches = sizes[size][is_match].sum()
        total += size * held / matches
    return total


def generated():
    return offstat.generate_survey(records=700_000, fraction=1, seed=8)


def compared(people, width, k, samples, rng):
    """The true share of right matches, and the range of the estimate over the truth."""
    keys = [key for key in ("age", "sex", "marital") if key in people]
    population, ratios = people.assign(age=people["age"] // width), []
    for _ in range(samples):
        is_in = rng.random(population["household"].max() + 1) < FRACTION
        sample = population[is_in[population["household"]]].assign(weight=1 / FRACTION)
        choice = offstat.choose_release(
            sample,
            keys=["region", *keys],
            weight="weight",
            household="household",
            publish_households=True,
            limits={"k": k},
            candidates={"only": [{"step": "suppress", "k": k}] * (k > 1)},
            estimands=[{"by": "sex"}],
            seed=1,
        )
        truth = true_correct(population, choice.release.data, keys)
        ratios.append(choice.candidates["correct"].iloc[0] / truth)
    # The limit on right matches allows for an estimate that is a tenth too low, and no more.
    return {
        "share": truth / len(sample),
        "least": at_least(min(ratios), 1 / 1.1),
        "most": max(ratios),
    }


@study(1)
def banded(run):
    """Generated households in 10-year bands, at k = 3."""
    yield "generated", compared(generated(), 10, 3, run.trials, np.random.default_rng(8))


@long_study(3)
def ladder(run):
    """Both populations, by the width of the age bands and k."""
    rng = np.random.default_rng(8)
    for name, people in ("generated", generated()), ("EU-SILC", from_eusilc(run, rng)):
        for width, k in (1, 1), (5, 1), (10, 1), (5, 3), (10, 3):
            yield f"{name}, {width} years, k = {k}", compared(people, width, k, run.trials, rng)
