"""The audit against true counts, on our releases, and on sdcMicro's. About 3 minutes.

It needs R with sdcMicro on the path.
"""

import tempfile
import time
from pathlib import Path

import pandas as pd
from common import CPS5, CPS8, EUSILC6, population, rscript, shared_folder, show, true_correct

import offstat
from offstat.workflow import publishing

K_ANON = """
suppressMessages(library(sdcMicro))
arguments <- commandArgs(TRUE)
people <- read.csv(arguments[1], stringsAsFactors = TRUE)
made <- kAnon(createSdcObj(people, keyVars = arguments[-(1:2)], weightVar = "rb050"), k = 3)
write.csv(extractManipData(made), arguments[2], row.names = FALSE)
"""
CPS_JOB = f"keys = {CPS5}\npopulation = 299_285\n[limits]\ncorrect = 0.01\nclaims = 0.001"


def against_the_truth():
    people = population("cps")
    for keys, records in ((CPS5, 14_964), (CPS5, 3000), (CPS8, 10_000)):
        sample = people[:records]
        for name, data in (("none", sample), ("k = 3", offstat.suppress(sample, keys=keys).data)):
            public = data[keys].sample(frac=1, random_state=1)
            audit = offstat.audit_release(public, sample, keys=keys, register=people, seed=1)
            yield {
                "case": f"cps{len(keys)}, {records:,}",
                "protection": name,
                "true": true_correct(people, data, keys),
                "audit": audit.matches["right_matches"].iloc[0],
                "verdict": audit.verdict,
            }


def of_sdcmicro(eusilc, folder):
    rscript("-e", K_ANON, eusilc, folder / "theirs.csv", *EUSILC6)
    audit = offstat.audit_release(folder / "theirs.csv", eusilc, keys=EUSILC6, seed=1)
    blanks = pd.read_csv(folder / "theirs.csv")["db040"].isna().sum()
    print(f"\nsdcMicro's kAnon has {blanks} blanks of region. Verdict: {audit.verdict}")
    print(*audit.findings.query("source == 'rb050'")["text"], sep="\n")


def of_our_jobs(eusilc, folder):
    """The audit's CPU seconds, beside those of the rest of `publish`, once all is compiled."""
    population("cps")[:14_964].to_csv(folder / "cps.csv", index=False)
    households = Path(__file__).with_name("eusilc.toml").read_text()
    audit_folder, spent = publishing.audit_folder, []

    def timed(*arguments):
        start, audit = time.process_time(), audit_folder(*arguments)
        spent.append(time.process_time() - start)
        return audit

    publishing.audit_folder = timed
    for data, job in ((folder / "cps.csv", CPS_JOB), (eusilc, households)):
        (folder / "job.toml").write_text(f"data = '{data}'\n{job}")
        start = time.process_time()
        audit = offstat.publish(folder / "job.toml", out=folder / "out", force=True).audit
        rest = time.process_time() - start - spent[-1]
        figures = {"verdict": audit.verdict, "audit": spent[-1], "rest": rest}
        yield {"data": data.name, **figures, **audit.matches.iloc[0]}


if __name__ == "__main__":
    source = (shared_folder() / "data" / "households" / "eusilc.csv.gz").resolve()
    show("Right matches, with the whole population as the register", list(against_the_truth()))
    with tempfile.TemporaryDirectory() as name:
        of_sdcmicro(source, Path(name))
        show("Inside publish", list(of_our_jobs(source, Path(name))))
