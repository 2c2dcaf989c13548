import re

import hypothesis
import pytest

import offstat

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """A file stays on one worker. So do the promises about one function, which share its run."""
    from xdist.scheduler import LoadFileScheduling

    class Scheduling(LoadFileScheduling):
        def _split_scope(self, nodeid):
            function = re.search(r"promises/.*\[(\w+)", nodeid)
            return function[1] if function else super()._split_scope(nodeid)

    return Scheduling(config, log) if config.getvalue("dist") == "loadfile" else None


@pytest.fixture(scope="session")
def people():
    """A whole population, so that true risks and shares can be counted."""
    return offstat.generate_survey(records=100_000, fraction=1, seed=7).drop(columns="weight")


@pytest.fixture
def sample(people):
    return people.sample(4000, random_state=1)


@pytest.fixture
def survey():
    """A household sample whose weight is fixed by the stratum."""
    return offstat.generate_survey(records=4000, seed=3)


@pytest.fixture
def keys():
    return ["age", "sex", "region", "marital"]


@pytest.fixture
def secret():
    return "0123456789abcdef0123456789abcdef"
