"""The one way that work runs in parallel."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from offstat.core.blas import one_blas_thread
from offstat.core.checks import require_whole

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_worker = threading.local()


@dataclass(frozen=True)
class Pool:
    """Where work runs: on `executor` if there is one, else on `workers` threads (all cores)."""

    workers: int | None = None
    executor: Executor | None = None

    def __post_init__(self) -> None:
        if self.workers is not None:
            require_whole("workers", self.workers)

    @one_blas_thread()
    def map(
        self, function: Callable[[Shared, Item], Outcome], items: Iterable[Item], *, shared: Shared
    ) -> list[Outcome]:
        """Return `function(shared, item)` for each item, in order.

        `function` must be defined at module level, and an item must carry its own random
        generator, so that the outcome is the same wherever it runs. For that reason too, BLAS
        has one thread in every call.
        """
        todo, task = list(items), partial(_run, function)
        if self.executor is not None:
            futures = [self.executor.submit(task, shared, item) for item in todo]
            try:
                return [future.result() for future in futures]
            finally:
                for future in futures:
                    future.cancel()
        threads = min(len(todo), self.workers or _cores())
        if threads < 2 or hasattr(_worker, "stop"):  # an outer map already fills the cores
            return [task(shared, item) for item in todo]
        stop = threading.Event()
        pool = ThreadPoolExecutor(threads, initializer=setattr, initargs=(_worker, "stop", stop))
        try:
            return list(pool.map(lambda item: task(shared, item), todo))
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)


def checkpoint() -> None:
    """Call between kernels in a long task: ends it after Ctrl-C or another task's failure."""
    if hasattr(_worker, "stop") and _worker.stop.is_set():
        raise CancelledError


def _run(function: Callable[[Shared, Item], Outcome], shared: Shared, item: Item) -> Outcome:
    with one_blas_thread():
        return function(shared, item)


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
