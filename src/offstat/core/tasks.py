"""What a task knows while it runs, on a thread or on another machine."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar

from offstat.core.blas import one_blas_thread

_is_cancelled: ContextVar[Callable[[], bool] | None] = ContextVar("is_cancelled", default=None)


@contextmanager
def as_task(is_cancelled: Callable[[], bool]) -> Iterator[None]:
    """Run this block on one core, until a `checkpoint` finds that it is no longer wanted."""
    token = _is_cancelled.set(is_cancelled)
    try:
        with one_blas_thread():
            checkpoint()
            yield
    finally:
        _is_cancelled.reset(token)


def is_in_task() -> bool:
    """Whether this code is one of several tasks that already share the cores."""
    return _is_cancelled.get() is not None


def checkpoint() -> None:
    """Call between kernels in a long task: ends it after Ctrl-C or another task's failure."""
    if (is_cancelled := _is_cancelled.get()) and is_cancelled():
        raise CancelledError


def cores() -> int:
    """How many this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
