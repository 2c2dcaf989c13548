import json

import pytest

import offstat
from offstat import InputError
from offstat.io.folders import FILES_PROPERTY, new_folder, require_free


def write(target, text, **options):
    with new_folder(target, **{"force": True, "private": True, **options}) as draft:
        (draft / "summary.json").write_text(json.dumps({FILES_PROPERTY: ["summary.json", "a.csv"]}))
        (draft / "a.csv").write_text(text)


@pytest.fixture
def out(tmp_path):
    write(tmp_path / "out", "first")
    return tmp_path / "out"


def test_only_force_replaces_and_nothing_is_left_behind(out):
    with pytest.raises(InputError, match="force"):
        write(out, "second", force=False)
    write(out, "second")
    assert (out / "a.csv").read_text() == "second"
    assert list(out.parent.iterdir()) == [out]
    assert (out.stat().st_mode | (out / "a.csv").stat().st_mode) & 0o077 == 0


def test_force_spares_inputs_and_other_files(out):
    with pytest.raises(InputError, match="input"):
        write(out, "second", inputs=[out / "a.csv"])
    (out / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="did not write"):
        write(out, "second")
    assert (out / "a.csv").read_text() == "first"


def test_force_replaces_only_the_same_kind_of_output(sample, out):
    with pytest.raises(InputError, match="another kind"):
        offstat.recode(sample, column="age", width=5).save(out, force=True)


def test_nothing_confidential_goes_inside_a_release(sample, tmp_path):
    offstat.recode(sample, column="age", width=5).save(tmp_path / "public")
    with pytest.raises(InputError, match="is public"):
        write(tmp_path / "public" / "risk", "confidential")
    with pytest.raises(InputError, match="is public"):
        offstat.write_table(sample, tmp_path / "public" / "all.csv")


def test_a_failure_keeps_the_earlier_output(out):
    with pytest.raises(InputError, match="No space"), new_folder(out, force=True, private=True):
        raise OSError(28, "No space left on device")
    assert (out / "a.csv").read_text() == "first"
    assert list(out.parent.iterdir()) == [out]


def test_the_next_run_restores_a_folder_left_aside(out):
    out.rename(out.with_name(".out.offstat-old"))
    require_free(out, force=True)
    assert (out / "a.csv").read_text() == "first"
