import math
import sys

import numpy as np
import pytest

import offstat
from offstat.release.privacy import add_privacy_noise


@pytest.mark.parametrize(
    ("budget", "law"),
    [
        ({"epsilon": 0.7, "cells": 3}, offstat.Laplace(3 / 0.7)),
        ({"epsilon": 4, "cells": 2, "by_most": 2}, offstat.Laplace(1)),
        ({"rho": 0.1, "cells": 2, "by_most": 3}, offstat.Gaussian(math.sqrt(18 / 0.2))),
    ],
)
def test_noise_follows_the_law_that_the_budget_asks_for(budget, law):
    counts = np.arange(6000).reshape(3, -1)
    noisy, noise = add_privacy_noise(counts, **budget)
    assert type(noise) is type(law)
    assert law.sd <= noise.sd == pytest.approx(law.sd, rel=1e-12)
    assert noisy.dtype == np.int64
    errors = np.arange(-200, 201)
    chances = np.exp(law.log_density(errors))
    seen = ((noisy - counts).reshape(-1, 1) <= errors).mean(axis=0)
    # The noise takes no seed. By the DKW inequality this fails once in a billion runs.
    assert np.abs(seen - chances.cumsum() / chances.sum()).max() < math.sqrt(10.7 / counts.size)


def test_noise_is_never_repeated_and_the_counts_are_left_alone():
    counts = np.zeros(100, np.int64)
    first, second = (add_privacy_noise(counts, epsilon=0.1)[0] for _ in range(2))
    assert (first != second).any()
    assert not counts.any()


@pytest.mark.parametrize(
    ("budget", "message"),
    [
        ({}, "either epsilon"),
        ({"epsilon": 1, "rho": 1}, "either epsilon"),
        ({"epsilon": 0}, "above 0"),
        ({"rho": math.inf}, "finite"),
        ({"epsilon": 1e-30}, "out of range"),
        ({"epsilon": 1, "cells": 0}, "at least 1"),
    ],
)
def test_a_bad_budget_is_refused(budget, message):
    with pytest.raises(offstat.InputError, match=message):
        add_privacy_noise(np.arange(3), **budget)


def test_weighted_counts_are_refused():
    with pytest.raises(offstat.InputError, match="whole counts"):
        add_privacy_noise(np.array([1.5]), epsilon=1)


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "opendp", None)
    with pytest.raises(offstat.InputError, match=r"pip install .opendp"):
        add_privacy_noise(np.arange(3), epsilon=1)
