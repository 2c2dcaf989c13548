"""The audit against true counts, on our releases, and on sdcMicro's."""

import time

import pandas as pd

import offstat
from offstat.workflow import publishing
from validation.figures import near
from validation.studies.known import CPS5, CPS8, EUSILC, EUSILC6, EUSILC_JOB, job_file, true_correct
from validation.study import long_study, study

K_ANON = """
suppressMessages(library(sdcMicro))
arguments <- commandArgs(TRUE)
people <- read.csv(arguments[1], stringsAsFactors = TRUE)
made <- kAnon(createSdcObj(people, keyVars = arguments[-(1:2)], weightVar = "rb050"), k = 3)
write.csv(extractManipData(made), arguments[2], row.names = FALSE)
"""
CPS_JOB = f"keys = {CPS5}\npopulation = 299_285\n[limits]\ncorrect = 0.01\nclaims = 0.001"


@study()
def counts(run):
    """Right matches with the whole population as the register, beside a plain count."""
    people, gaps = run.population("cps"), []
    for keys, records in ((CPS5, 14_964), (CPS5, 3000), (CPS8, 10_000)):
        sample = people[:records]
        for name, data in (("none", sample), ("k = 3", offstat.suppress(sample, keys=keys).data)):
            public = data[keys].sample(frac=1, random_state=1)
            audit = offstat.audit_release(public, sample, keys=keys, register=people, seed=1)
            found, true = audit.matches["right_matches"].iloc[0], true_correct(people, data, keys)
            gaps.append(abs(found - true))
            row = {"right": near(found, true, 1e-3), "verdict": audit.verdict}
            yield f"cps{len(keys)}, {records:,}, {name}", row
    yield "all", {"files": len(gaps), "largest gap": max(gaps)}


@long_study(needs="sdcMicro")
def sdcmicro(run):
    """What the weight gives away in sdcMicro's kAnon of EU-SILC."""
    theirs = run.folder / "theirs.csv"
    run.peer("-e", K_ANON, run.path(EUSILC), theirs, *EUSILC6)
    audit = offstat.audit_release(theirs, run.path(EUSILC), keys=EUSILC6, seed=1)
    row = {
        "blanks of region": pd.read_csv(theirs)["db040"].isna().sum(),
        "verdict": audit.verdict,
        "findings": " ".join(audit.findings.query("source == 'rb050'")["text"]),
    }
    yield "kAnon", row


@long_study()
def jobs(run):
    """The audit inside `publish`, and its CPU seconds beside the rest's."""
    run.population("cps")[:14_964].to_csv(run.folder / "cps.csv", index=False)
    audit_folder, spent = publishing.audit_folder, []

    def timed(*arguments):
        start, audit = time.process_time(), audit_folder(*arguments)
        spent.append(time.process_time() - start)
        return audit

    publishing.audit_folder = timed
    for data, job in ((run.folder / "cps.csv", CPS_JOB), (run.path(EUSILC), EUSILC_JOB)):
        start = time.process_time()
        audit = offstat.publish(job_file(run, data, job), out=run.folder / "out", force=True).audit
        rest = time.process_time() - start - spent[-1]
        figures = {"verdict": audit.verdict, "audit": spent[-1], "rest": rest}
        yield data.name, {**figures, **audit.matches.iloc[0]}
