"""The one way that work runs in parallel."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self, TypeAlias, TypeVar

from offstat.core.blas import one_blas_thread
from offstat.core.checks import require_whole
from offstat.core.errors import InputError
from offstat.core.remote import Remote
from offstat.core.tasks import as_task, checkpoint, cores, is_in_task

__all__ = ["ExecutorLike", "Pool", "checkpoint"]

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


class Client(Protocol):
    """A `distributed.Client`, whose package need not be installed."""

    def get_executor(self) -> Any:
        """The client as an `Executor`."""


ExecutorLike: TypeAlias = Executor | Client


@dataclass(frozen=True)
class Pool:
    """Where work runs: on `executor` if there is one, else on `workers` threads (all cores).

    Inside a task, every pool works in the task's own thread: the outer one fills the cores.
    """

    workers: int | None = None
    executor: ExecutorLike | None = None
    _remote: Remote | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.workers is not None:
            require_whole("workers", self.workers)
        if self.executor is not None and not hasattr(self.executor, "submit"):
            raise InputError("executor must be a concurrent.futures.Executor or a Dask Client.")

    def __reduce__(self) -> tuple[type[Self], tuple[int | None]]:
        return type(self), (self.workers,)  # an executor never travels

    @one_blas_thread()
    def map(
        self, function: Callable[[Shared, Item], Outcome], items: Iterable[Item], *, shared: Shared
    ) -> list[Outcome]:
        """Return `function(shared, item)` for each item, in order.

        `function` must be defined at module level and leave `shared` as it is, and an item must
        carry its own random generator, so that the outcome is the same wherever it runs. For that
        reason too, BLAS has one thread in every call.
        """
        todo = list(items)
        if is_in_task() or not todo:
            return [function(shared, item) for item in todo]
        with self.keeping(shared) as pool:
            if pool._remote is not None:
                return pool._remote.map(function, todo)
        with ExitStack() as stack:
            threads, count = self.executor, min(len(todo), self.workers or cores())
            if not isinstance(threads, ThreadPoolExecutor):
                if count < 2:
                    return [function(shared, item) for item in todo]
                threads = stack.enter_context(ThreadPoolExecutor(count))
            return _on_threads(threads, lambda item: function(shared, item), todo)

    @contextmanager
    def keeping(self, data: object) -> Iterator[Self]:
        """A pool for several maps whose `shared` is or holds `data`, which is sent only once."""
        if self.executor is None or isinstance(self.executor, ThreadPoolExecutor) or is_in_task():
            yield self
        else:
            with (self._remote or _reach(self.executor, self.workers)).keeping(data) as remote:
                yield replace(self, _remote=remote)


def _on_threads(
    threads: Executor, work: Callable[[Item], Outcome], items: list[Item]
) -> list[Outcome]:
    stop = threading.Event()

    def task(item: Item) -> Outcome:
        with as_task(stop.is_set):
            return work(item)

    futures = [threads.submit(copy_context().run, task, item) for item in items]
    try:
        return [future.result() for future in futures]
    finally:
        stop.set()
        for future in futures:
            future.cancel()


def _reach(executor: Any, workers: int | None) -> Remote:
    if "distributed" in sys.modules:  # or else the executor cannot be Dask's
        from offstat.core.cluster import Cluster

        if cluster := Cluster.behind(executor):
            return cluster
    return Remote(executor, workers or cores())
