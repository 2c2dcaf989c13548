"""R writes a labelled survey for SPSS and Stata. Each is published, and R opens the result."""

import offstat
from validation.figures import at_least
from validation.studies.known import job_file, secret
from validation.study import long_study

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
keys = ["age", "sex", "region", "marital"]
keep = ["tenure"]
weight = "weight"
formats = ["sav", "dta"]
limits.correct = 0.01
"""


@long_study(needs="haven")
def labels(run):
    """The labels that haven finds, and whether both formats gave the same release."""

    def in_r(text):
        (run.folder / "script.R").write_text(text)
        return run.peer("script.R")

    offstat.write_table(offstat.generate_survey(records=5000, seed=2), run.folder / "survey.csv")
    in_r(WRITE)
    for kind in ("sav", "dta"):
        job = job_file(run, f"survey.{kind}", JOB)
        offstat.publish(job, out=run.folder / kind, secret=secret(0))
    for line in in_r(READ).splitlines():
        file, counts = line.split(" : ")
        yield file, {"counts": counts}
    first, second = ((run.folder / x / "public" / "data.csv").read_text() for x in ("sav", "dta"))
    yield "data.csv", {"same": at_least(first.replace("(missing a)", "(missing r)") == second, 1)}
