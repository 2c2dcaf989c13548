"""The audit of another tool's file, when the call names nothing but the keys."""

import numpy as np
import pandas as pd
import pytest

import offstat
from offstat import InputError

pytestmark = pytest.mark.filterwarnings("ignore::offstat.OffstatWarning")

COARSE = ["sex", "tenure"]


def audit(public, original, keys=COARSE, **options):
    shuffled = public.sample(frac=1, random_state=0)
    return offstat.audit_release(shuffled, original, keys=keys, seed=1, **options)


def checks(result):
    return result.verdict, [*result.findings["check"]]


@pytest.mark.parametrize("name", ["household", "number"])
def test_household_numbers_are_recognised(survey, name):
    keys = ["sex", "region"]
    original = survey[:1500].rename(columns={"household": "h1"} if name == "number" else {})
    public = original[keys].assign(**{name: survey["household"] * 7919 % 10_007})
    assert checks(audit(public, original, keys, register=original)) == ("refuse", ["singled out"])
    assert checks(audit(public, original, keys, register=original[keys])) == ("review", ["unique"])
    assert audit(public[keys], original, keys, register=original).verdict == "pass"


def test_amounts_with_ties_are_no_household_numbers(survey):
    original = survey[COARSE].assign(pay=np.random.default_rng(0).integers(0, 1500, len(survey)))
    assert audit(original, original).verdict == "pass"


def test_the_originals_numbers_are_found_and_new_ones_pass(survey):
    original = survey[COARSE].assign(id=np.arange(len(survey)))
    assert checks(audit(original, original, register=original)) == ("refuse", ["identifier"])
    assert checks(audit(original, original)) == ("review", ["identifier"])
    renumbered = original.sample(frac=1, random_state=1).assign(id=np.arange(len(survey)))
    assert offstat.audit_release(renumbered, original, keys=COARSE).verdict == "pass"


def test_an_index_gives_the_inputs_order_back(survey):
    assert checks(audit(survey[COARSE].reset_index(), survey)) == ("review", ["row order"])


def test_a_total_that_the_original_lacks_and_a_top_code_in_words(survey):
    original = survey[[*COARSE, "income", "housing_benefit"]]
    total, coded = original.eval("income + housing_benefit"), original["income"].clip(upper=60_000)
    found = audit(original.assign(income=coded, total=total), original)
    assert (found.verdict, found.restored) == ("refuse", (original["income"] > 60_000).sum())
    sound = original.assign(income=coded).eval("total = income + housing_benefit")
    assert audit(sound, original).verdict == "pass"
    worded = original.assign(income=coded.astype(str).mask(coded == 60_000, "60000+"), total=total)
    assert "restored from total" in audit(worded, original.assign(total=total)).refusal


def test_a_renamed_or_rescaled_weight(survey):
    weight = survey["region"].astype("category").cat.codes * 10.0 + 50
    original, keys = survey[["sex", "region"]].assign(w=weight), ["sex", "region"]
    public = original.assign(region=original["region"].mask(original.index % 100 == 0))
    for changed in (public.rename(columns={"w": "wt"}), public.assign(w=weight / weight.mean())):
        assert audit(changed, original, keys).restored == public["region"].isna().sum()
    assert audit(original.assign(w=weight / weight.mean()), original, keys).verdict == "pass"


def test_a_smaller_file_must_fit_better_than_another_sample_would(survey):
    other = offstat.generate_survey(records=800, seed=99)
    for columns in (COARSE, [*COARSE, "income"]):
        with pytest.raises(InputError, match="cannot be related"):
            audit(other[columns], survey)
        assert audit(survey[[*columns, "region"]][10:], survey).verdict == "pass"
    assert audit(survey[[*COARSE, "income"]].sample(800, random_state=0), survey).verdict == "pass"


def test_a_guess_that_is_sometimes_wrong_does_not_split_a_group():
    rows = [(level, level, "f") for level in "abc" for _ in range(60)]
    rows += [("a", "a", "m"), ("a", "a", "m"), ("b", "a", "m")]
    original = pd.DataFrame(rows, columns=["born", "citizen", "sex"])
    public = original.assign(born=original["born"].mask(original["sex"] == "m"))
    result = audit(public, original, [*original], limits={"k": 3})
    assert checks(result) == ("review", ["restored"])
