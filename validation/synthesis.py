"""Synthesis beside suppression: true risk, and plain R `survey` on one copy. About 2 minutes.

It needs R with `survey` on the path. `estimates.py` measures the coverage of pooled intervals.
"""

import io
import tempfile
from pathlib import Path

import pandas as pd
from common import CPS5, EUSILC6, population, rscript, shared_folder, show

import offstat

RUNS = 10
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


def true_risks(folder):
    cps, eusilc = population("cps"), read_eusilc()
    for name, people, sample, keys in (
        ("cps5, 14,964", cps, cps[:14_964], CPS5),
        ("cps5, 3,000", cps, cps[20_000:23_000], CPS5),
        ("eusilc as a census", eusilc, eusilc, EUSILC6),
        ("a fifth of eusilc", eusilc, eusilc.sample(frac=0.2, random_state=1), EUSILC6),
    ):
        row = {"case": name}
        for method in (offstat.suppress, offstat.synthesize):
            release = method(sample, keys=keys)
            release.save(folder / "risk", columns=keys, force=True)
            row[method.__name__] = right_matches(folder / "risk", sample, people, keys)
        yield row | {"by one copy": by_one_copy(release, sample, people, keys)}


def read_eusilc():
    return pd.read_csv(shared_folder() / "data" / "households" / "eusilc.csv.gz")


def youth_unemployment(folder):
    people = read_eusilc()
    files = {"confidential": people, "suppressed": offstat.suppress(people, keys=EUSILC6).data}
    for run in range(RUNS):
        secret = f"{run + 1:032}"
        release = offstat.synthesize(people, keys=EUSILC6, weight="rb050", secret=secret)
        files[f"synthetic {run + 1}"] = release.data
    for name, data in files.items():
        data[[*EUSILC6, "rb050"]].to_csv(folder / name, index=False)
    found = pd.read_csv(io.StringIO(rscript("-e", YOUTH, *files, folder=folder)))
    return found.set_axis(["file", "rate", "se"], axis=1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        show("True right matches at k = 3", list(true_risks(Path(name))))
        show("Unemployment at 16 to 29, in percent", youth_unemployment(Path(name)))
