"""Needs R with `haven` on the path. About a minute.

R writes a labelled survey for SPSS and Stata. Each goes through `publish`, and R opens the result.
"""

import tempfile
from pathlib import Path

from in_r import rscript

import offstat

WRITE = """
library(haven)
d <- read.csv("survey.csv")[c("age", "sex", "region", "marital", "tenure", "weight")]
words <- sort(unique(d$marital))
code <- match(d$marital, words)
labels <- setNames(seq_along(words), words)
refuses <- seq_along(code) %% 40 == 0
d$marital <- labelled_spss(ifelse(refuses, 99, code), c(labels, Refused = 99), na_values = 99,
                           label = "Marital status")
write_sav(d, "survey.sav")
d$marital <- labelled(ifelse(refuses, tagged_na("r"), code), c(labels, Refused = tagged_na("r")),
                      label = "Marital status")
write_dta(d, "survey.dta")
"""
READ = """
library(haven)
for (file in Sys.glob(c("*/public/data.sav", "*/public/data.dta"))) {
  d <- if (endsWith(file, "sav")) read_sav(file, user_na = TRUE) else read_dta(file)
  counts <- table(as_factor(d$marital))
  stopifnot(attr(d$marital, "label") == "Marital status", counts[c("Refused", "suppressed")] > 0,
            sum(is.na(d$marital)) == sum(counts[c("Refused", "suppressed")]))
  cat(file, ":", paste(names(counts), counts, collapse = ", "), "\\n")
}
"""
JOB = """
data = "survey.{}"
keys = ["age", "sex", "region", "marital"]
keep = ["tenure"]
weight = "weight"
formats = ["sav", "dta"]
limits.correct = 0.01
"""


def script(folder, text):
    (folder / "script.R").write_text(text)
    return "script.R"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        offstat.write_table(offstat.generate_survey(records=5000, seed=2), folder / "survey.csv")
        rscript(script(folder, WRITE), folder=folder)
        for kind in ("sav", "dta"):
            (folder / "job.toml").write_text(JOB.format(kind))
            offstat.publish(folder / "job.toml", out=folder / kind, secret="0" * 32)
        print(rscript(script(folder, READ), folder=folder))
        first, second = ((folder / x / "public" / "data.csv").read_text() for x in ("sav", "dta"))
        print("The same release:", first.replace("(missing a)", "(missing r)") == second)
