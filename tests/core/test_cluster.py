"""On a real scheduler with two worker processes, all on loopback."""

import importlib
import json
import logging
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import dask
import distributed
import numpy as np
import pandas as pd
import pytest

import offstat
from offstat.cli.main import main
from offstat.cli.scheduler import Scheduler
from offstat.core.chains import run_chains
from offstat.core.errors import quietly
from offstat.core.parallel import Pool
from offstat.workflow.examples import example
from offstat.workflow.examples.base import SECRET

LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
    "threads_per_worker": 1,
    "memory_limit": "8GB",
    "silence_logs": logging.CRITICAL,
}
PATIENCE = 120


@pytest.fixture(scope="module")
def tasks():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parent)  # which new processes inherit
        yield importlib.import_module("cluster_tasks")


@pytest.fixture(scope="module")
def cluster(tasks):
    with distributed.LocalCluster(n_workers=2, processes=True, **LOOPBACK) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    """Each test must leave nothing on the cluster, even while its client is open."""
    with distributed.Client(cluster, set_as_default=False) as client:
        client.wait_for_workers(2, PATIENCE)
        cluster.scheduler.transition_log.clear()
        yield client
        wait_until(lambda: not cluster.scheduler.tasks)
        wait_until(lambda: not any(client.run(lambda dask_worker: len(dask_worker.data)).values()))


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def kinds_run(cluster):
    return {entry[0].partition("-")[0] for entry in list(cluster.scheduler.transition_log)}


def chains(tasks, census, pool):
    """Too few draws at first, so that the chains are lengthened several times."""
    return run_chains(
        tasks.advance,
        census,
        start=0,
        finish=lambda draws: draws["x"],
        sampling=offstat.Sampling(draws=20),
        rng=np.random.default_rng(1),
        pool=pool,
    )


@pytest.mark.filterwarnings("ignore::offstat.OffstatWarning")
@pytest.mark.parametrize(
    ("name", "scale", "options", "work"),
    [
        ("decompose", 2, {"seed": 1}, "adjust"),
        ("choose_release", 1, {"secret": SECRET}, "try_given"),
        ("microaggregate", 1, {"seed": 1}, "anneal"),
        ("link_records", 1, {"seed": 1}, "search"),
    ],
)
def test_each_kind_of_work_gives_what_it_does_here(
    cluster, client, tmp_path, name, scale, options, work
):
    def table(answer):
        return answer.data if isinstance(answer, offstat.Release) else answer.summary()

    call = example(name, folder=tmp_path, scale=scale)
    here, there = call.run(**options), call.run(**options, executor=client)
    assert f"offstat_{work}" in kinds_run(cluster)
    pd.testing.assert_frame_equal(table(there), table(here), check_exact=True)


def test_shared_data_are_sent_once_for_all_the_rounds(tasks, client):
    census = tasks.Census(np.random.default_rng(0).random(2_000_000))
    expected = chains(tasks, census, Pool())
    assert expected.shape[1] >= 80
    sent, submit = [], client.submit

    def measured(function, *arguments, **options):
        sent.extend(map(sys.getsizeof, arguments))
        return submit(function, *arguments, **options)

    client.submit = measured
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert np.array_equal(chains(tasks, census, Pool(executor=client.get_executor())), expected)
    assert census.pickles == 1
    assert 1 < sum(sent) / census.values.nbytes < 1.05


def test_tasks_have_their_own_objects_even_if_they_are_equal(tasks, client):
    shared, rng = {"seen": [], "values": np.zeros(99_999)}, np.random.default_rng(0)
    found = Pool(executor=client).map(tasks.draw, [rng] * 4, shared=shared)
    assert found == [(rng.random(), 1, True)] * 4


def test_tasks_spread_over_the_workers_and_start_no_threads(tasks, client):
    pool = Pool(4, client)
    pids, is_alone, carried = zip(
        *pool.map(tasks.whereabouts, range(100), shared=pool), strict=True
    )
    assert len(pids) == 100
    assert set(pids) == set(client.run(os.getpid).values())
    assert all(is_alone)
    assert not any(carried)


def test_an_executors_choice_of_workers_is_kept(tasks, client):
    address, pid = client.run(os.getpid).popitem()
    pool = Pool(executor=client.get_executor(workers=[address]))
    assert {x[0] for x in pool.map(tasks.whereabouts, range(8), shared=pool)} == {pid}


@pytest.fixture(params=["dask", "processes", "threads"])
def executor(request, tasks):
    if request.param == "dask":
        yield request.getfixturevalue("client")
    elif request.param == "threads":
        with ThreadPoolExecutor(1) as threads:
            yield threads
    else:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as processes:
            yield processes


def test_errors_and_warnings_come_back(tasks, executor):
    pool = Pool(executor=executor)
    with pytest.warns(UserWarning) as caught, pytest.raises(tasks.Particular) as raised:
        pool.map(tasks.complain, [1, "bad"], shared="pay")
    assert (str(raised.value), raised.value.rows) == ("pay is wrong.", [3])
    assert [(str(x.message), x.category) for x in caught if "Unclosed" not in str(x.message)] == [
        ("Advice 1.", offstat.OffstatWarning),
        ("Advice bad.", offstat.OffstatWarning),
        ("Beware.", UserWarning),
    ]
    with quietly(), warnings.catch_warnings(action="error", category=offstat.OffstatWarning):
        assert pool.map(tasks.complain, [2, 4], shared=None) == [0.5, 0.25]
        with pytest.raises(ZeroDivisionError):
            pool.map(tasks.complain, [0], shared=None)


def test_no_value_reaches_a_log_or_a_disk(tasks, cluster, client):
    def spill(dask_worker):
        held = len(dask_worker.data.memory)
        dask_worker.data.evict()
        return held, len(dask_worker.data.disk)

    with Pool(executor=client).keeping("Hortensia") as pool, quietly():
        with pytest.warns(UserWarning), pytest.raises(tasks.Particular):
            pool.map(tasks.complain, ["bad"], shared="Hortensia")
        held, spilled = zip(*client.run(spill).values(), strict=True)
        described = repr([(x.key, x.run_spec) for x in list(cluster.scheduler.tasks.values())])
    assert any(held)
    assert not any(spilled)
    assert "offstat_shared" in described
    assert "Hortensia" not in described + repr(client.get_worker_logs()) + repr(client.get_events())


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_ctrl_c_stops_the_running_tasks_and_drops_the_rest(tasks, client, tmp_path):
    def press():
        wait_until(lambda: len(list(tmp_path.glob("started*"))) == 2)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Thread(target=press, daemon=True).start()
        with pytest.raises(KeyboardInterrupt):
            Pool(executor=client).map(tasks.linger, range(16), shared=tmp_path)
    finally:
        signal.signal(signal.SIGINT, previous)
    wait_until(
        lambda: not any(client.run(lambda dask_worker: len(dask_worker.state.tasks)).values())
    )
    assert len(list(tmp_path.glob("started*"))) == len(list(tmp_path.glob("ended*"))) < 16


def test_a_worker_with_other_code_is_refused_before_it_gets_data(tasks, cluster, client):
    def pretend(digest):
        from offstat.core import remote, sources

        remote.fingerprint = (lambda: digest) if digest else sources.fingerprint

    odd = [min(client.nthreads())]
    client.run(pretend, "older", workers=odd)
    try:
        with pytest.raises(offstat.InputError, match=rf"worker at {odd[0]} has offstat .*older"):
            Pool(executor=client).map(tasks.thread, range(2), shared=None)
        assert not kinds_run(cluster)
        with pytest.raises(offstat.InputError, match="Install the same version"):
            Pool(executor=client.get_executor(workers=odd)).map(tasks.thread, [0], shared=None)
    finally:
        client.run(pretend, None)


@pytest.fixture
def command(tmp_path, capsys):
    """Runs cluster-series, whose batches of series are the cheapest work to send."""
    example("cluster_series", folder=tmp_path).tables[0].to_csv(tmp_path / "a.csv", index=False)
    line = ["cluster-series", tmp_path / "a.csv", "--transform", "log_difference", "--json"]

    def command(*options, status=0):
        assert main([str(word) for word in (*line, *options)]) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out)

    return command


def test_the_command_uses_only_the_scheduler_that_it_is_given(
    cluster, client, command, monkeypatch
):
    monkeypatch.setenv("DASK_SCHEDULER_ADDRESS", cluster.scheduler_address)
    with (
        dask.config.set({"scheduler-address": cluster.scheduler_address}),
        distributed.Client(cluster, set_as_default=True),
    ):
        here = command()
        assert "Write --scheduler as" in command("--scheduler", "", status=2)
    assert not kinds_run(cluster)
    assert command("--scheduler", cluster.scheduler_address) == here
    assert kinds_run(cluster)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"scheduler": "127.0.0.1"}, "HOST:PORT"),
        ({"scheduler": "tls://127.0.0.1:1"}, "needs --tls-ca-file"),
        ({"scheduler": "elsewhere.invalid:1"}, "needs --tls-ca-file"),
        ({"scheduler": "tcp://127.0.0.1:1", "tls_cert": Path("me.pem")}, "not encrypted"),
        ({"tls_cert": Path("me.pem")}, "only with --scheduler"),
    ],
)
def test_a_doubtful_address_is_refused_without_connecting(given, words):
    with pytest.raises(offstat.InputError, match=words):
        Scheduler(**given).address()


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_tls_admits_only_the_right_certificate(command, tmp_path, monkeypatch):
    def certificate(name):
        cert, key = tmp_path / f"{name}.pem", tmp_path / f"{name}.key"
        line = f"openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN={name}"
        subprocess.run([*line.split(), "-out", cert, "-keyout", key], check=True)
        return cert, key

    def options(cert, key):
        return "--scheduler", address, "--tls-ca-file", cert, "--tls-cert", cert, "--tls-key", key

    (cert, key), other = certificate("office"), certificate("other")
    files = {f"tls_{role}_cert": str(cert) for role in ("client", "scheduler", "worker")}
    files |= {name.replace("cert", "key"): str(key) for name in files}
    security = distributed.Security(tls_ca_file=str(cert), require_encryption=True, **files)
    with distributed.LocalCluster(
        n_workers=1, processes=False, protocol="tls://", security=security, **LOOPBACK
    ) as secured:
        address = secured.scheduler_address
        assert address.startswith("tls://127.0.0.1")
        assert command(*options(cert, key)) == command()
        assert kinds_run(secured)
        monkeypatch.setattr("offstat.cli.scheduler.PATIENCE", 1)
        assert "and the certificates" in command(*options(*other), status=2)


def test_losing_every_worker_and_so_every_copy_loses_nothing(tasks, client, tmp_path):
    victims = tuple(client.run(os.getpid).values())
    census = tasks.Census(np.random.default_rng(0).random(100_000), victims, tmp_path / "killed")
    assert np.array_equal(
        chains(tasks, census, Pool(executor=client)), chains(tasks, census, Pool())
    )
    assert census.marker.exists()
    assert census.pickles == 1
