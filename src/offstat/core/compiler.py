"""All that offstat asks of Numba: its options, and its cache on disk."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core import caching, compiler_lock, event
from numba.core.runtime import rtsys

from offstat.core.progress import announce

LOCK = compiler_lock.global_compiler_lock
"""Numba's own, which it holds when it asks for a kernel's callee. A second could deadlock."""


def dispatcher(function: Callable[..., Any], digest: str, *, for_python: bool) -> Any:
    """Numba's form of a kernel, cached under `digest`. Call this with `LOCK` held."""
    compiled = numba.njit(
        function,
        nogil=True,
        error_model="numpy",
        no_cfunc_wrapper=True,
        no_cpython_wrapper=not for_python,
    )
    previous = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(cache_folder() / f"{digest}{'' if for_python else '-inner'}")
    try:
        with suppress(RuntimeError):  # Numba found nowhere to write
            compiled._cache = _Cache(function, numba.config.CACHE_DIR)
    finally:
        numba.config.CACHE_DIR = previous
    return compiled


def cache_folder() -> Path:
    """Where compiled kernels are kept."""
    return Path(os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("offstat"))


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any], label: str) -> None:
        super().__init__(function)
        self.label = Path(label).name

    def _index_key(self, *arguments: Any) -> tuple[Any, ...]:
        """The label counts even where Numba falls back on a folder of its own choice."""
        return *super()._index_key(*arguments), self.label

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first import its whole compiler, though a cached kernel needs none of it."""
        rtsys.initialize(context)
        with suppress(OSError):
            return self._load_overload(signature, context)

    def save_overload(self, *arguments: Any) -> None:
        """Numba lets a full disk fail the call that it has just compiled."""
        with suppress(OSError):
            super().save_overload(*arguments)


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Explains the pause of a first run."""

    def on_start(self, started: Any) -> None:
        function = started.data["dispatcher"].py_func
        if function.__module__.startswith("offstat."):
            announce(f"Compiling {function.__name__.strip('_')} (first run only)")

    def on_end(self, ended: Any) -> None:
        """Nothing to say: the next activity replaces the notice."""


event.register("numba:compile", _CompileNotice())
