"""Microaggregation's losses, exact recovery from its scatter, and the guard. Under a minute."""

import tempfile

import numpy as np
import pandas as pd
from common import shared_folder, show

import offstat

MODELS = {"census": "FEDTAX ~ AGI + EMCONTRB", "tarragona": "SALES ~ LABOR.COSTS + FIXED.ASSETS"}


def main():
    losses, recovery = [], []
    for name, formula in MODELS.items():
        data = pd.read_csv(shared_folder() / "data" / "masking" / f"{name}.csv")

        def masked(data=data, **options):
            return offstat.microaggregate(data, columns=list(data), **options)

        for k in (3, 5, 10):
            search = [masked(k=k, seed=seed).measures["loss"] for seed in range(5)]
            mdav, hellinger = masked(k=k, method="mdav"), masked(k=k, criterion="hellinger", seed=1)
            losses.append(
                {
                    "file": name,
                    "k": k,
                    "loss": np.mean(search),
                    "worst of 5": max(search),
                    "MDAV": mdav.measures["loss"],
                    "hellinger affinity": hellinger.measures["affinity"],
                    "MDAV affinity": mdav.measures["affinity"],
                }
            )
            with tempfile.TemporaryDirectory() as folder:
                masked(k=k, seed=1).save(f"{folder}/out")
                release = offstat.load_release(f"{folder}/out")
            found, naive, truth = (
                offstat.regress(x, formula=formula, seed=1).summary()
                for x in (release, release.data, data)
            )
            flag = release.mechanism[0].flag
            recovery.append(
                {
                    "file": name,
                    "k": k,
                    "flagged": release.data[flag].sum() if flag else 0,
                    "relative error": f"{np.abs(found / truth - 1).max(axis=None):.1e}",
                    "worst gap, in its sd": (
                        np.abs(found["estimate"] - truth["estimate"]) / found["sd"]
                    ).max(),
                    "the same, naive": (
                        np.abs(naive["estimate"] - truth["estimate"]) / naive["sd"]
                    ).max(),
                }
            )
    show("Loss and affinity", losses)
    show("Regression on the saved release, against the original", recovery)


if __name__ == "__main__":
    main()
