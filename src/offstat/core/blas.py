"""Keeping BLAS to one thread, for the many small matrices of a sampler."""

import functools
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import ThreadpoolController

_lock, _limit, _users = threading.Lock(), ExitStack(), 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """On small matrices BLAS threads only wait for each other, and for the chains' own threads.

    The limit is the whole process's, so it is lifted when the last of its users has finished.
    """
    global _users
    with _lock:
        if not _users:
            loaded = frozenset(sys.modules.keys() & {"scipy.linalg", "scipy.special"})
            _limit.enter_context(_controller(loaded).limit(limits=1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.close()


@functools.cache
def _controller(loaded: frozenset[str]) -> ThreadpoolController:
    """Searching for libraries is slow, so it is repeated only when SciPy has loaded its own."""
    return ThreadpoolController()
