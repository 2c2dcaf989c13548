"""Examples of estimates, each from a release whose protection it has to allow for."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

import offstat
from offstat.release.release import Release
from offstat.workflow.examples.base import SECRET, Example, Setting, call


def tabulate(given: Setting) -> Example:
    return call(_blanked(given), by=["marital", "sex"])


def mean(given: Setting) -> Example:
    return call(_top_coded(given), column="income", by=["sex"])


def total(given: Setting) -> Example:
    return call(_blanked(given), column="income", by=["marital"])


def ratio(given: Setting) -> Example:
    return call(_top_coded(given), column="income", denominator="household_size", by=["sex"])


def quantile(given: Setting) -> Example:
    return call(_top_coded(given), column="income", probability=[0.5, 0.9])


def poverty_rate(given: Setting) -> Example:
    return call(_top_coded(given), column="income", by=["sex"])


def gini(given: Setting) -> Example:
    return call(_top_coded(given), column="income")


def regress(given: Setting) -> Example:
    return call(_blanked(given), formula="income ~ sex + marital + tenure")


def complete(given: Setting) -> Example:
    return call(_blanked(given), copies=5)


def interval_mean(given: Setting) -> Example:
    rng, size = given.generator(), 1000 * given.scale
    income = np.round(rng.lognormal(10.5, 0.7, size))
    replies = pd.DataFrame(
        {
            "income": np.where(rng.random(size) < 0.2, np.nan, income),
            "low": np.round(income * rng.uniform(0.7, 0.98, size)),
            "high": np.round(income * rng.uniform(1.02, 1.3, size)),
            "weight": rng.uniform(50, 150, size).round(1),
        }
    )
    replies.loc[income > 150_000, ["income", "low", "high"]] = [np.nan, 150_000, np.nan]
    return call(replies, answer="income", lower="low", upper="high", weight="weight")


def _blanked(given: Setting) -> Release:
    keys = ["sex", "region", "marital", "education", "household_size"]
    survey = given.survey()[[*keys, "tenure", "income", "weight"]]
    release = offstat.suppress(survey, keys=keys, locked=["region"])
    return _published(given, release, ["tenure"], exact=["income"])


def _top_coded(given: Setting) -> Release:
    earners = given.survey(4000).query("income > 0")
    release = offstat.recode(earners, column="income", top=70_000)
    return _published(given, release, ["sex", "household_size"])


def _published(
    given: Setting, release: Release, columns: list[str], exact: Sequence[str] = ()
) -> Release:
    """The release as an analyst gets it."""
    out = given.folder / "public"
    release.save(
        out, columns=[*columns, *exact], exact=exact, weight="weight", secret=SECRET, force=True
    )
    return offstat.load_release(out)
