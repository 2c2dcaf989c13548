"""Keeping BLAS to one thread, for the many small matrices of a sampler."""

import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import ThreadpoolController


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """On small matrices BLAS threads only wait for each other, and for the chains' own threads.

    Some builds have a limit for each thread. Others have one for the process, which only the first
    thread to ask may set. So both a pool and its tasks ask.
    """
    loaded = frozenset(sys.modules.keys() & {"scipy.linalg", "scipy.special"})
    with _controller(loaded).limit(limits=1, user_api="blas"):
        yield


@functools.cache
def _controller(loaded: frozenset[str]) -> ThreadpoolController:
    """Searching for libraries is slow, so it is repeated only when SciPy has loaded its own."""
    return ThreadpoolController()
