"""Examples of measuring risk and of protecting records."""

import numpy as np

from offstat.workflow.examples.base import KEYS, Example, Setting, call

HOUSEHOLDS = {"household": "household", "weight": "weight"}


def assess_risk(given: Setting) -> Example:
    return call(given.survey(), keys=KEYS, weight="weight")


def key_frequencies(given: Setting) -> Example:
    return call(given.survey(), keys=KEYS, weight="weight", sensitive=["health"])


def special_uniques(given: Setting) -> Example:
    return call(given.survey(), keys=[*KEYS, "education", "occupation"], weight="weight")


def recode(given: Setting) -> Example:
    return call(given.survey(), column="age", width=5, top=80)


def suppress(given: Setting) -> Example:
    return call(given.survey(), keys=["sex", "region", "marital", "education"])


def synthesize(given: Setting) -> Example:
    return call(given.survey(), keys=["sex", "region", "marital", "education"], given=["tenure"])


def pram(given: Setting) -> Example:
    return call(given.survey(), column="marital", keep=0.9)


def round_amounts(given: Setting) -> Example:
    return call(given.survey(), columns=["income"], digits=2)


def add_noise(given: Setting) -> Example:
    return call(given.survey(), columns=["income"], id="person")


def microaggregate(given: Setting) -> Example:
    earners = given.survey(4000).query("income > 0").reset_index(drop=True)
    return call(earners, columns=["income", "household_income", "age"])


def calibrate(given: Setting) -> Example:
    survey = given.survey()
    margins = {
        name: (1.02 * survey.groupby(name)["weight"].sum()).to_dict() for name in ("region", "sex")
    }
    return call(survey, margins=margins, **HOUSEHOLDS)


def pseudo_design(given: Setting) -> Example:
    return call(given.survey(), strata="stratum", **HOUSEHOLDS)


def replicate_weights(given: Setting) -> Example:
    return call(given.survey(), replicates=64, strata="stratum", **HOUSEHOLDS)


def drop_households(given: Setting) -> Example:
    return call(given.survey(), larger_than=5, **HOUSEHOLDS)


def swap_households(given: Setting) -> Example:
    return call(given.survey(), column="region", keys=["region", "age", "sex"], **HOUSEHOLDS)


def check_output(given: Setting) -> Example:
    survey = given.survey()
    noise = given.generator().normal(size=len(survey))
    scored = survey.assign(score=np.log1p(survey["income"]) + 4 * noise)
    return call(scored, output="score", confidential=["income", "household_income"], known=["age"])
