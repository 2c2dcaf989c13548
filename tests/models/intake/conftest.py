import numpy as np
import pandas as pd
import pytest
from scipy import special


def simulate(people=600, *, seed=1, between=0.4, within=0.5, repeats=0.6, keen=None, upper=0.0):
    """Log-normal recalls, one a row, whose column `usual` is the truth.

    With `keen`, the spread of people's log odds of eating, about half the days are zero.
    """
    rng = np.random.default_rng(seed)
    age, own, other = rng.standard_normal((3, people))
    level = 0.2 * age + between * own + upper * (rng.random(people) < 0.15)
    chance = 1.0 if keen is None else special.expit(keen * (0.5 * own + 0.87 * other))
    usual = 100 * chance * np.exp(level + within**2 / 2) * (4 + 3 * np.exp(0.2)) / 7
    frame = pd.DataFrame({"person": np.arange(people), "age": age, "usual": usual})
    frame["ill"] = rng.random(people) < special.expit(0.5 - usual / 100 + 0.5 * age)
    frame["sex"] = rng.choice(["f", "m"], people)
    frame["weight"] = rng.uniform(1, 4, people)
    days = []
    for later in (0, 1):
        weekend = rng.random(people) < 0.25
        amount = 100 * np.exp(level + 0.2 * weekend - 0.15 * later + rng.normal(0, within, people))
        intake = amount * (rng.random(people) < chance)
        day = frame.assign(recall=1 + later, weekend=weekend * 1, intake=intake)
        days.append(day[rng.random(people) < (repeats if later else 1)])
    return pd.concat(days, ignore_index=True)


@pytest.fixture(scope="session")
def recalls():
    return simulate


@pytest.fixture(scope="session")
def columns():
    return {name: name for name in ("person", "intake", "recall", "weekend")}
