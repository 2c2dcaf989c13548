"""Figures that are held to a reference, and the files that keep each study's table."""

import json
import re
from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

STORE = Path(__file__).with_name("stored")
LEVEL, SIGNIFICANCE = 0.95, 0.01


@dataclass(frozen=True)
class Figure:
    """A measured value, what it is held to, and whether it missed. A NaN always misses."""

    value: float
    reference: float
    missed: bool
    trials: int | None = None

    def __format__(self, spec):
        text = re.sub(r"e-0(?=\d)", "e-", format(self.value, spec or ".6g")).replace("0e+00", "0")
        return f"**{text}** ⚑" if self.missed else text


def near(value, reference, within):
    return Figure(float(value), float(reference), not abs(value - reference) <= within)


def at_most(value, limit):
    return Figure(float(value), float(limit), not value <= limit)


def at_least(value, floor):
    return Figure(float(value), float(floor), not value >= floor)


def coverage(trials):
    """From each independent trial's hit, or the share of its intervals that held the truth.

    A share varies no more than a single hit does, so the binomial test is safe for both. The t
    test is the keener one where each trial has many intervals.
    """
    shares = np.asarray(trials, float)
    mean, count = shares.mean(), shares.size
    chance = stats.binom.cdf(np.round(shares.sum()), count, LEVEL)
    if count > 1 and shares.std() > 0:
        chance = min(chance, stats.t.cdf((mean - LEVEL) / stats.sem(shares), count - 1))
    return Figure(float(mean), LEVEL, not chance >= SIGNIFICANCE, count)


def holds(summary, truth):
    """Whether each interval of a summary holds its true value."""
    return (summary["lower"] <= truth) & (truth <= summary["upper"])


def averaged(trials, covers=()):
    """The means of dicts, one a trial. Those named in `covers` are held to 95%."""
    means = {}
    for name in pd.unique(np.array([name for trial in trials for name in trial], object)):
        values = [float(trial[name]) for trial in trials if name in trial]
        means[name] = coverage(values) if name in covers else np.mean(values)
    return means


def by_case(trials, covers=()):
    """From pairs of a case and a trial: each case's row, then the row "all" that pools them."""
    cases = defaultdict(list)
    for case, trial in trials:
        cases[case].append(trial)
    for case, found in cases.items():
        yield case, averaged(found, covers)
    yield "all", averaged([trial for found in cases.values() for trial in found], covers)


def encoded(rows, peer=None):
    """A study's table as JSON, with a line to a row."""

    def plain(x):
        if isinstance(x, Figure):
            return {name: plain(y) for name, y in asdict(x).items() if y is not None}
        x = x.item() if isinstance(x, np.generic) else x
        return float(f"{x:.8g}") if isinstance(x, float) else x

    if len({label for label, _ in rows}) != len(rows) or not rows:
        raise ValueError("A study needs rows, each with a label of its own.")
    lines = ",\n".join(
        f"  {json.dumps(label)}: {json.dumps({name: plain(x) for name, x in row.items()})}"
        for label, row in rows
    )
    return f'{{"peer": {json.dumps(peer)}, "rows": {{\n{lines}\n}}}}\n'


def decoded(text):
    """A study's rows by label, and the peer that it ran."""
    found = json.loads(
        text, object_hook=lambda x: Figure(**x) if {"value", "reference"} <= set(x) else x
    )
    return found["rows"], found["peer"]


def stored(name):
    return decoded((STORE / f"{name}.json").read_text("utf-8"))[0]


def misses(rows):
    """Each flagged figure of a table, in words."""
    for label, row in rows.items():
        for name, x in row.items():
            if isinstance(x, Figure) and x.missed:
                gap = f"{x.value:.4g} against {x.reference:.4g}"
                yield f"{label}, {name}: " + (f"{x.value:.1%} in {x.trials}" if x.trials else gap)
