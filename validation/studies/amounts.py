"""Microaggregation (Kokolakis and Nanopoulos): losses, exact recovery, and the guard."""

import numpy as np

import offstat
from validation.figures import at_most, near
from validation.study import study

MODELS = {"census": "FEDTAX ~ AGI + EMCONTRB", "tarragona": "SALES ~ LABOR.COSTS + FIXED.ASSETS"}


def cases(run):
    for name in MODELS:
        data = run.csv(f"masking/{name}.csv")
        for k in (3, 5, 10):
            yield f"{name}, k = {k}", name, data, k


def masked(data, k, **options):
    return offstat.microaggregate(data, columns=list(data), k=k, **options)


@study(5)
def losses(run):
    """Loss and the paper's affinity, beside sdcMicro's MDAV. A trial is a seed."""
    for label, name, data, k in cases(run):
        runs = run.expected(f"masking/expected_{name}_sdcmicro.json")["runs"]
        peer = next(x for x in runs if (x["method"], x["k"]) == ("mdav", k))
        search = [masked(data, k, seed=seed).measures["loss"] for seed in range(run.trials)]
        mdav = masked(data, k, method="mdav").measures
        row = {
            "loss": at_most(np.mean(search), peer["loss"]),
            "worst": max(search),
            "MDAV loss": near(mdav["loss"], peer["loss"], 1e-4),
            "MDAV affinity": near(mdav["affinity"], peer["rho_star"], 1e-4),
            "hellinger": masked(data, k, criterion="hellinger", seed=1).measures["affinity"],
        }
        yield label, row


@study()
def recovery(run):
    """A regression on the saved release, against the original's. Gaps are in standard errors."""
    for label, name, data, k in cases(run):
        masked(data, k, seed=1).save(run.folder / "out", force=True)
        release = offstat.load_release(run.folder / "out")
        found, naive, truth = (
            offstat.regress(x, formula=MODELS[name], seed=1).summary()
            for x in (release, release.data, data)
        )
        gaps = [(abs(x["estimate"] - truth["estimate"]) / x["sd"]).max() for x in (found, naive)]
        flag, error = release.mechanism[0].flag, np.abs(found / truth - 1).max(axis=None)
        row = {
            "flagged": release.data[flag].sum() if flag else 0,
            "relative error": error if flag else at_most(error, 1e-9),
        }
        yield label, row | {"gap": gaps[0], "naive gap": gaps[1]}
