"""Synthesis beside suppression: true risk, and plain R `survey` on one copy."""

import io

import pandas as pd

import offstat
from validation.figures import at_most
from validation.studies.known import CPS5, EUSILC, EUSILC6, secret
from validation.study import long_study, study

YOUTH = """
suppressMessages(library(survey))
found <- sapply(commandArgs(TRUE), function(path) {
  people <- read.csv(path, na.strings = c("", "(not answered)", "(not applicable)"))
  design <- svydesign(~1, weights = ~rb050, data = people)
  youth <- subset(design, age >= 16 & age <= 29 & pl030 %in% 1:3)
  rate <- svymean(~as.numeric(pl030 == 3), youth)
  100 * c(rate = unname(coef(rate)), se = SE(rate))
})
write.csv(t(found))
"""


def right_matches(folder, sample, people, keys):
    audit = offstat.audit_release(folder, sample, keys=keys, register=people, seed=1)
    return audit.matches["right_matches"].iloc[0]


def by_one_copy(release, sample, people, keys):
    """Counted without the audit: the right matches of an intruder who believes the first copy."""
    sizes = people.groupby(keys, dropna=False)[keys[0]].transform("size")[sample.index]
    shown = release.data[keys].astype(sample[keys].dtypes)
    is_own = (shown.eq(sample[keys]) | (shown.isna() & sample[keys].isna())).all(axis=1)
    return (is_own / sizes).sum()


@study()
def risks(run):
    """True right matches at k = 3."""
    cps, eusilc, out = run.population("cps"), run.csv(EUSILC), run.folder / "out"
    for name, people, sample, keys in (
        ("cps5, 14,964", cps, cps[:14_964], CPS5),
        ("cps5, 3,000", cps, cps[20_000:23_000], CPS5),
        ("eusilc as a census", eusilc, eusilc, EUSILC6),
        ("a fifth of eusilc", eusilc, eusilc.sample(frac=0.2, random_state=1), EUSILC6),
    ):
        releases = (
            offstat.suppress(sample, keys=keys),
            offstat.synthesize(sample, keys=keys, secret=secret(1)),
        )
        found = []
        for release in releases:
            release.save(out, columns=keys, force=True)
            found.append(right_matches(out, sample, people, keys))
        row = {"suppress": found[0], "synthesize": at_most(found[1], found[0])}
        yield name, row | {"by one copy": by_one_copy(releases[1], sample, people, keys)}


@long_study(10, needs="survey")
def youth(run):
    """Unemployment at 16 to 29, in per cent, by R's survey with no correction."""
    people = run.csv(EUSILC)
    files = {"confidential": people, "suppressed": offstat.suppress(people, keys=EUSILC6).data}
    for trial in range(1, run.trials + 1):
        release = offstat.synthesize(people, keys=EUSILC6, weight="rb050", secret=secret(trial))
        files[f"synthetic {trial}"] = release.data
    for name, data in files.items():
        data[[*EUSILC6, "rb050"]].to_csv(run.folder / name, index=False)
    for name, rate, se in pd.read_csv(io.StringIO(run.peer("-e", YOUTH, *files))).to_numpy():
        yield name, {"rate": rate, "se": se}
