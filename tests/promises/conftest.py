"""Each promise is one test over every public function, on the call that `examples` has for it."""

import copy
import functools
import itertools
import socket
import warnings
from functools import cached_property

import pytest

import offstat
from offstat.io.layers import holds_shapes
from offstat.workflow.examples import example

from .catalogue import aimed, contents, frames_of, run, target_of, with_frames


class Baseline:
    """A function's example, its input as it was, and the answer to it."""

    def __init__(self, name, folder):
        self.call, self.folder = example(name, folder=folder), folder
        self.frames, self.files = copy.deepcopy(frames_of(self.call)), contents(folder)
        self.options = repr(self.call.options)

    @cached_property
    def answer(self):
        return run(self.call)

    @cached_property
    def on_files(self):
        """The call with each frame in a file, alone in its folder."""
        homes = (self.folder / f"input_{number}" for number in itertools.count())

        def written(frame):
            if holds_shapes(frame):
                offstat.write_shapes(frame, path := next(homes) / "input.gpkg")
            else:
                offstat.write_table(frame, path := next(homes) / "input.parquet")
            return path

        return with_frames(self.call, written)

    @cached_property
    def again(self):
        call = self.on_files
        if "out" in call.options:
            call = aimed(call, target_of(call).with_stem("again"))
        return run(call, workers=3)


@pytest.fixture(scope="session")
def baseline_of(tmp_path_factory):
    return functools.cache(lambda name: Baseline(name, tmp_path_factory.mktemp("example")))


@pytest.fixture
def baseline(name, baseline_of):
    """One run serves all six promises, since tests/conftest.py keeps them on one worker."""
    return baseline_of(name)


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    """Whatever these tests do fails if it opens a socket or looks up a host."""

    def refuse(*arguments, **options):
        pytest.fail("The network was used.")

    monkeypatch.setattr(socket.socket, "__init__", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)


@pytest.fixture(autouse=True)
def without_advice():
    with warnings.catch_warnings(action="ignore", category=offstat.OffstatWarning):
        yield
