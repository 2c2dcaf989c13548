import pytest

import offstat
from offstat.workflow import warming
from offstat.workflow.examples import NAMES
from offstat.workflow.examples.variants import VARIANTS


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_every_variant_is_in_a_group():
    assert set(VARIANTS) <= {x for names in warming.GROUPS.values() for x in names} <= set(NAMES)


def test_it_compiles_into_the_named_folder_and_skips_what_lacks_an_extra(cache, monkeypatch):
    monkeypatch.setattr(warming, "GROUPS", {"few": ("cluster_series", "change_support")})
    monkeypatch.setitem(warming._PACKAGES, "geo", "a_package_that_is_absent")
    with pytest.warns(offstat.OffstatWarning, match=r"change_support.*offstat\[geo\]"):
        done = offstat.warm_up()
    files = [file.name for file in cache.rglob("*.nbc")]
    assert done.new == done.kernels == len(files) > 0
    assert not any(name.startswith("overlaps") for name in files)


def test_a_folder_that_cannot_be_made_is_refused(cache):
    cache.touch()
    with pytest.raises(offstat.InputError, match="NUMBA_CACHE_DIR"):
        offstat.warm_up()
