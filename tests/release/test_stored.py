"""Releases that earlier versions saved. They are never written again."""

import json
from pathlib import Path
from typing import get_args

import pytest

import offstat
from offstat.release.steps import AnyStep

STORED = sorted(Path(__file__).parent.glob("format_*"))


def kinds(folder):
    stored = json.loads((folder / "datapackage.json").read_text("utf-8"))
    return [step["step"] for step in stored["offstat:mechanism"]]


def test_every_kind_of_step_is_stored():
    known = {step.__struct_config__.tag for step in get_args(AnyStep)}
    assert {kind for folder in STORED for kind in kinds(folder)} == known


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_it_opens_whole(folder):
    release = offstat.load_release(folder)
    header, *rows = (folder / "data.csv").read_text("utf-8").splitlines()
    assert [step.kind for step in release.mechanism] == kinds(folder)
    assert release.data.shape == (len(rows), header.count(",") + 1)


def test_estimates_from_format_1():
    release = offstat.load_release(STORED[0])
    assert release.design.weight == "weight"
    shares = offstat.tabulate(release, by=["age", "tenure"], seed=1).table["estimate"]
    assert shares.sum() == pytest.approx(1, abs=0.01)


def test_labels_and_codes_from_format_1():
    table = offstat.load_release(STORED[0].with_name("format_1_labelled") / "data.sav").table
    assert table.labelled("job", table.categories("job").levels) == [
        *(
            "Working",
            "Retired",
            "Student",
            "not answered",
            "Not applicable",
            "Don't know",
            "Refused",
        )
    ]
    assert sorted(table.variable("job").missing.values()) == ["97", "98", "99"]
    assert {"01001", "NA"} < set(table.frame["area"])


def test_synthetic_copies_from_format_1():
    shares = offstat.tabulate(STORED[0].with_name("format_1_synthesis"), by=["marital"]).summary()
    assert shares.loc["divorced", ["estimate", "sd"]].tolist() == pytest.approx(
        [0.0517, 0.0153], abs=1e-4
    )


def test_masks_and_designs_from_format_1():
    masks, replicates = (STORED[0].with_name(f"format_1_{x}") for x in ("masks", "replicates"))
    gini = offstat.gini(masks, column="gross").summary().iloc[0]
    assert gini[["estimate", "sd"]].tolist() == pytest.approx([0.6038, 0.0198], abs=1e-4)
    share = offstat.tabulate(replicates, by=["sex"]).summary().loc["male"]
    assert share[["estimate", "sd"]].tolist() == pytest.approx([0.4945, 0.0402], abs=1e-4)
