"""Two made-up registers of one population, for the manual and the tests."""

import numpy as np
import pandas as pd
from numpy.random import Generator

from offstat.core.checks import require_number, require_whole
from offstat.core.draws import generator

_SYLLABLES = [c + v for c in "bdfghjklmnprstvz" for v in "aeiou"]
_TYPOS = {"given_name": 0.06, "surname": 0.06, "born": 0.03, "address": 0.08, "postcode": 0.02}
_BLANKS, _MOVES, _RENAMED, _SWAPPED, _TWINS = 0.02, 0.08, 0.02, 0.01, 0.03


def generate_people(
    *, people: int = 5000, coverage: float = 0.7, noise: float = 1.0, seed: int | None = None
) -> pd.DataFrame:
    """Generate the records of a census and a tax register, one after the other.

    People live in households, and some are twins. Both sources have typos and blanks. By the time
    of the second, some people have moved or been renamed. The column `person` is the truth.

    Parameters
    ----------
    people
        The size of the population.
    coverage
        Each person's chance of being in each source.
    noise
        Multiplies the rate of every error.
    seed
        Makes the records repeatable.
    """
    people, rng = require_whole("people", people), generator(seed)
    require_number("coverage", coverage, least=0, most=1)
    require_number("noise", noise, least=0, most=10)
    population, sources = _population(people, rng), []
    for source in ("census", "tax"):
        rows = rng.permutation(people)[: rng.binomial(people, coverage)]
        records = population.iloc[rows].reset_index(names="person")
        if source == "tax":
            _change(records, noise, rng)
        for name, rate in _TYPOS.items():
            mistyped = rng.random(len(rows)) < rate * noise
            records.loc[mistyped, name] = [_typo(x, rng) for x in records.loc[mistyped, name]]
            records[name] = records[name].mask(rng.random(len(rows)) < _BLANKS * noise)
        records.insert(0, "source", source)
        records.insert(0, "id", [f"{source[0]}{row + 1}" for row in range(len(rows))])
        sources.append(records)
    return pd.concat(sources, ignore_index=True)


def _population(people: int, rng: Generator) -> pd.DataFrame:
    def words(distinct: int, syllables: int) -> "pd.Series[str]":
        spelt = ["".join(row).title() for row in rng.choice(_SYLLABLES, (distinct, syllables))]
        return pd.Series(spelt).iloc[(distinct * rng.random(people) ** 2).astype(int)]

    home = np.cumsum(rng.random(people) < 0.4)
    head = np.searchsorted(home, home)
    is_child, female = np.arange(people) - head > 1, rng.random(people) < 0.5
    days = rng.uniform(32, 85, people)[head] + rng.normal(-26.0 * is_child, 3)
    twins = np.flatnonzero(is_child & np.roll(is_child, 1) & (rng.random(people) < _TWINS))
    days[twins] = days[twins - 1]
    born = np.datetime64("2024-12-31") - (365.25 * np.abs(days)).astype("timedelta64[D]")
    surname = words(8000, 4).to_numpy()
    street = (words(1500, 3) + " Street").to_numpy()
    postcode = 10_000 + 37 * rng.integers(min(people // 200 + 9, 2400), size=people)
    columns = {
        "given_name": np.where(female, words(400, 3), words(400, 2) + "n"),
        "surname": np.where(rng.random(people) < 0.8, surname[head], surname),
        "sex": np.where(female, "female", "male"),
        "born": born.astype(str),
        "address": (rng.integers(1, 90, people).astype(str).astype(object) + " " + street)[head],
        "postcode": postcode.astype(str)[head],
    }
    return pd.DataFrame(columns, dtype="str")


def _change(records: pd.DataFrame, noise: float, rng: Generator) -> None:
    for rate, names in ((_MOVES, ["address", "postcode"]), (_RENAMED, ["surname"])):
        changed = rng.random(len(records)) < rate * noise
        records.loc[changed, names] = rng.permutation(records[names].to_numpy())[: changed.sum()]
    swapped, names = rng.random(len(records)) < _SWAPPED * noise, ["given_name", "surname"]
    records.loc[swapped, names] = records.loc[swapped, names[::-1]].to_numpy()


def _typo(text: str, rng: Generator) -> str:
    place = rng.choice([i for i, letter in enumerate(text) if letter.isalnum()])
    letters = "0123456789" if text[place].isdigit() else "abcdefghijklmnopqrstuvwxyz"
    return f"{text[:place]}{letters[rng.integers(len(letters))]}{text[place + 1 :]}"
