"""Time `check_output` and `factor_analysis` beside ACRO, statsmodels and R, in CPU seconds."""

import argparse
import resource
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from run import in_new_process

import offstat

ACRO = """
import logging, sys, time, acro, pandas
logging.disable(logging.CRITICAL)
data = pandas.read_csv(sys.argv[1])
checker, times = acro.ACRO(), []
for _ in range(5):
    start = time.process_time()
    checker.ols(data["y"], data.drop(columns="y"))
    times.append(time.process_time() - start)
print(min(times), checker.results.get_index(0).status)
"""
FACTANAL = """
words <- commandArgs(TRUE); x <- as.matrix(read.csv(words[1])); count <- as.integer(words[2])
run <- function() if (nrow(x) == ncol(x)) factanal(covmat = x, factors = count) else
  factanal(x, count, scores = "Bartlett")
repeats <- if (nrow(x) > 1e4) 2 else 20
fit <- run(); used <- system.time(for (i in 1:repeats) run())
cat((used[[1]] + used[[2]]) / repeats, signif(fit$criteria[["objective"]], 6))
"""


def timed(call, repeats):
    """The first call's time, the least of the later ones, and the answer."""
    times = []
    for _ in range(1 + repeats):
        start = time.process_time()
        answer = call()
        times.append(time.process_time() - start)
    return times[0], min(times[1:]), answer


def ours(name, call, repeats=3):
    first, warm, answer = timed(call, repeats)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak //= 2**20 if sys.platform == "darwin" else 2**10
    return {"case": name, "first s": first, "warm s": warm, "peak MB": peak, "answer": answer}


def external(name, command, frame, *more):
    """A peer that reads the frame from a file, and prints its seconds and its answer."""
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(Path(folder, "data.csv"), index=False)
        run = subprocess.run(
            [*command, "data.csv", *more], cwd=folder, capture_output=True, text=True, check=True
        )
    seconds, answer = run.stdout.split()[-2:]
    return {"case": f"  {name}", "warm s": float(seconds), "answer": answer}


def amounts(records, columns):
    rng = np.random.default_rng(1)
    loadings = np.kron(np.eye(5), rng.uniform(0.4, 0.9, columns // 5))
    values = rng.normal(size=(records, 5)) @ loadings + 0.6 * rng.normal(size=(records, columns))
    return pd.DataFrame(values).add_prefix("c")


def dummy(options):
    import statsmodels.api as sm

    data = pd.read_csv(options.shared / "data" / "masking" / "census.csv")
    design = data[["AFNLWGT", "EMCONTRB"]].assign(const=1.0, one=(data.index == 1069) * 1.0)

    def call():
        fit = sm.OLS(data["INTVAL"], design).fit()
        return offstat.check_output(data, output=fit, confidential=["INTVAL"]).verdict

    rows = [ours("fit and check a model with a dummy, 1,080 rows", call, 5)]
    if options.acro:
        rows.append(external("ACRO", [options.acro, "-c", ACRO], design.assign(y=data["INTVAL"])))
    return rows


def large(options, records):
    data = amounts(records, 20)
    scores, data = offstat.factor_analysis(data, factors=5).scores, np.exp(8 + data)
    check = offstat.check_output

    def safer():
        with tempfile.TemporaryDirectory() as store:
            return check(data, output=scores, confidential=list(data)).safer(store=store) and ""

    size = f"{records:,} x 5 x 20"
    return [
        ours(
            f"check, {size}", lambda: check(data, output=scores, confidential=list(data)).verdict, 1
        ),
        ours(f"check and safer, {size}", safer, 1),
    ]


def factors(options, records):
    if records:
        name, count, data = f"factors and scores, {records:,} x 20", 5, amounts(records, 20)
    else:
        path = options.shared / "data" / "masking" / "iab_correlations.csv"
        name, count, data = "factors of the paper's matrix", 4, pd.read_csv(path, index_col=0)

    def call():
        fit = offstat.factor_analysis(data, factors=count)
        return f"{fit.discrepancy:.6g}" if not records or len(fit.scores) else ""

    rows = [ours(name, call)]
    from statsmodels.multivariate.factor import Factor

    def statsmodels():
        given = {"endog": data} if records else {"corr": data, "nobs": 12_814}
        fit = Factor(n_factor=count, method="ml", **given).fit()
        fit.rotate("varimax")
        return fit, fit.factor_scoring() if records else None

    warnings.simplefilter("ignore")
    _, seconds, (fit, _) = timed(statsmodels, 2)
    ratio = np.linalg.solve(fit.fitted_cov, fit.model.corr)
    discrepancy = np.trace(ratio) - np.linalg.slogdet(ratio)[1] - len(ratio)
    rows.append({"case": "  statsmodels", "warm s": seconds, "answer": f"{discrepancy:.6g}"})
    if shutil.which("Rscript"):
        rows.append(external("R factanal", ["Rscript", "-e", FACTANAL.strip()], data, str(count)))
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds data/")
    parser.add_argument("--acro", help="a Python interpreter that has ACRO")
    options = parser.parse_args()
    cases = [
        (dummy,),
        *((factors, records) for records in (0, 2000, 200_000)),
        *((large, records) for records in (10_000, 1_000_000)),
    ]
    rows = [row for case, *sizes in cases for row in in_new_process(case, options, *sizes)]
    print(pd.DataFrame(rows).to_string(index=False, na_rep="", float_format="{:.4g}".format))


if __name__ == "__main__":
    main()
