"""Running tasks on Dask. Only a client or an address that the user gives is ever used."""

import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

import dask.config
import distributed
from distributed.cfexecutor import ClientExecutor
from distributed.protocol import dask_deserialize, dask_serialize

from offstat.core.errors import InputError, OffstatError
from offstat.core.parcels import Parcel
from offstat.core.progress import announce
from offstat.core.remote import LOST, Remote, other_version, run_batch, version

DISCONNECTED = "The scheduler was lost, or cancelled the work. Check the cluster, and run again."


@dataclass(frozen=True)
class Cluster(Remote):
    """A Dask client. Shared data are sent once, and workers then copy them from each other.

    They go as a task and are not scattered, so that the scheduler can replace a lost last copy.
    """

    places: Sequence[str] = ()
    """A worker's address for each of its threads, in turns."""
    options: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def behind(cls, executor: object) -> Self | None:
        """The cluster of a client or of its `get_executor()`, once its versions are checked."""
        client, options = executor, {}
        if isinstance(executor, ClientExecutor):
            client, options = executor._client, dict(executor._kwargs)
        if not isinstance(client, distributed.Client):
            return None
        if client.asynchronous or client.status != "running":
            raise InputError("executor must be a Dask client that is open and not asynchronous.")
        try:
            threads = client.nthreads()
            # Dask alone knows which workers meet the user's restrictions. Each task checks its own.
            free = [] if options.get("workers") or options.get("resources") else sorted(threads)
            _require_version(client, free)
        except OSError:
            raise OffstatError(DISCONNECTED) from None
        if not threads:
            announce("Waiting for a worker to join the scheduler")
        turns = range(max(threads.values(), default=0))
        places = [worker for turn in turns for worker in free if turn < threads[worker]]
        return cls(client, max(sum(threads.values()), 1), places=places, options=options)

    @contextmanager
    def holding(self, parcel: Parcel) -> Iterator[Any]:
        """Put a parcel on the cluster until the end of this block."""
        future = self._start(_hold, "shared", (parcel,), self.options)
        try:
            yield future
        finally:
            self.release([future])

    def submit(self, name: str, place: int, arguments: tuple[Any, ...]) -> Any:
        """Deal the batches out: Dask would queue them all where the shared data first landed."""
        options = dict(self.options)
        if self.places:
            worker = self.places[place % len(self.places)]
            options |= {"workers": [worker], "allow_other_workers": True}
        return self._start(_run, name, arguments, options)

    def result(self, future: Any) -> Any:
        """Wait for a batch. Dask runs it again if its worker is lost."""
        try:
            return future.result()
        except distributed.KilledWorker:
            raise OffstatError(LOST) from None
        except (CancelledError, OSError):
            raise OffstatError(DISCONNECTED) from None

    def release(self, futures: Sequence[Any]) -> None:
        """Dask stops and forgets a task that nobody wants."""
        for future in futures:
            future.release()

    def _start(
        self,
        function: Callable[..., Parcel],
        name: str,
        arguments: tuple[Any, ...],
        options: Mapping[str, Any],
    ) -> Any:
        if self.executor.status != "running":
            raise OffstatError(DISCONNECTED)
        key = f"offstat_{name}-{uuid.uuid4().hex}"  # not a hash, which could confirm a guess
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}):
            return self.executor.submit(function, *arguments, **{**options, "pure": False}, key=key)


def _require_version(client: Any, workers: list[str]) -> None:
    """Before any data leave. The scheduler unpickles tasks, so it needs offstat too."""
    try:
        found = {"The scheduler": client.run_on_scheduler(version)}
    except (ImportError, AttributeError) as error:
        found = {"The scheduler": error}
    if workers:
        replies = client.run(version, on_error="return")
        found |= {f"The worker at {address}": reply for address, reply in replies.items()}
    for who, theirs in found.items():
        if isinstance(theirs, ImportError | AttributeError):
            raise other_version(who, "no offstat that can run on a cluster", version())
        if isinstance(theirs, str) and theirs != version():  # any other error is a worker leaving
            raise other_version(who, f"offstat {theirs}", version())


def _hold(parcel: Parcel) -> Parcel:
    return parcel


def _run(*arguments: Any) -> Parcel:
    worker: Any = distributed.get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    try:
        return run_batch(*arguments, is_cancelled=lambda: task.state == "cancelled")
    except CancelledError:
        raise distributed.Reschedule from None  # in case the scheduler has changed its mind


def _for_the_wire(parcel: Parcel, context: object = None) -> tuple[dict[str, Any], list[Any]]:
    """Only a connection gives a context. A worker keeps in memory what it cannot spill."""
    if not context:
        raise PermissionError("offstat's data are confidential, and are never spilled to disk.")
    return {}, [parcel.pickled, *(memoryview(x) for x in parcel.buffers)]


dask_serialize.register(Parcel, _for_the_wire)
dask_deserialize.register(Parcel, lambda _, frames: Parcel.received(*frames))
