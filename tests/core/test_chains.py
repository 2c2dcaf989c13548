import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from arviz_stats.base import array_stats

from offstat import ConvergenceError, Posterior, Sampling
from offstat.core import diagnostics
from offstat.core.chains import Block, run_chains, run_ensemble
from offstat.core.parallel import Pool, checkpoint


def autoregress(memory, x, rng, steps):
    """A chain whose stationary distribution is N(0, 1)."""
    draws = np.empty(steps)
    for step in range(steps):
        x = draws[step] = memory * x + np.sqrt(1 - memory**2) * rng.normal()
    return Block(x, rng, {"x": draws})


def sample_of(memory, pool=None, **sampling):
    return run_chains(
        autoregress,
        memory,
        start=30.0,
        finish=Posterior,
        sampling=Sampling(**sampling),
        rng=np.random.default_rng(1),
        pool=pool or Pool(),
    )


def test_chains_run_on_until_they_converge_on_the_exact_answer():
    posterior = sample_of(0.95, draws=500)
    rhat, ess, _ = posterior.diagnostics().loc["x"]
    assert posterior.draws["x"].shape[1] > 500
    assert rhat < 1.01
    assert ess >= 400
    assert abs(posterior.summary()["estimate"].item()) < 4 / np.sqrt(ess)
    assert posterior.to_datatree()["posterior"]["x"].dims == ("chain", "draw")


def test_draws_do_not_depend_on_where_they_run():
    with ThreadPoolExecutor(3) as executor:
        runs = [
            sample_of(0.5, pool).draws["x"] for pool in (Pool(1), Pool(4), Pool(executor=executor))
        ]
    assert (runs[0] == runs[1]).all()
    assert (runs[0] == runs[2]).all()


def test_at_the_cap_the_error_carries_the_partial_result():
    with pytest.raises(ConvergenceError, match="R-hat") as caught:
        sample_of(0.9999, draws=100, cap=4)
    assert caught.value.partial.draws["x"].shape == (4, 400)


def test_an_ensemble_grows_until_its_error_is_small():
    def run(cap):
        return run_ensemble(
            lambda _, rng: rng.normal(),
            None,
            error=lambda m: 4 / len(m),
            finish=len,
            sampling=Sampling(cap=cap),
            rng=np.random.default_rng(1),
            pool=Pool(),
        )

    assert run(32) == 12
    with pytest.raises(ConvergenceError) as caught:
        run(2)
    assert caught.value.partial == 8


def test_a_failure_stops_the_other_tasks():
    def task(finished, item):
        if item == 0:
            raise KeyError
        for _ in range(3000):
            checkpoint()
            time.sleep(0.01)
        finished.append(item)

    finished = []
    with pytest.raises(KeyError):
        Pool(2).map(task, [0, 1, 2], shared=finished)
    assert not finished


@pytest.mark.parametrize("memory", [-0.5, 0.0, 0.9])
@pytest.mark.parametrize("tied", [False, True])
def test_diagnostics_agree_with_arviz(memory, tied):
    rng = np.random.default_rng(3)
    draws = np.array([autoregress(memory, 0.0, rng, 601).draws["x"] + 0.05 * i for i in range(4)])
    draws = np.round(draws) if tied else draws
    ours = draws[:, :, None]
    assert diagnostics.rhat(ours).item() == pytest.approx(array_stats.rhat(draws), abs=1e-4)
    assert diagnostics.ess_bulk(ours).item() == pytest.approx(
        array_stats.ess(draws, method="bulk"), rel=0.01
    )
    tail = array_stats.ess(draws, method="tail", prob=(0.05, 0.95))
    assert diagnostics.ess_tail(ours).item() == pytest.approx(tail, rel=0.01)
