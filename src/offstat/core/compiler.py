"""All that offstat asks of Numba: its options, and its cache on disk."""

import os
import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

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
        compiled._cache = _Cache(function, numba.config.CACHE_DIR)
    finally:
        numba.config.CACHE_DIR = previous
    return compiled


def cache_folder() -> Path:
    """Where compiled kernels are kept."""
    return Path(os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("offstat"))


class _Named(caching.CacheImpl._locator_classes[0]):  # type: ignore[misc]
    """Numba's place for a kernel in the folder that we name, even if it cannot be written."""

    @classmethod
    def from_function(cls, function: Callable[..., Any], path: str) -> Self:
        return cls(function, path)


class _Places(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = [*caching.CacheImpl._locator_classes, _Named]


class _Files(caching.IndexDataCacheFile):  # type: ignore[misc]
    """A kernel's index and machine code. Whatever is damaged or misfiled is compiled again.

    Numba numbers the files of code, so an index names the wrong one if two processes took the same
    number at once, or if a save was cut short. Each file therefore says what it is for.
    """

    def save(self, key: Any, data: Any) -> None:
        labelled = self._dump(((self._version, self._source_stamp, key), data))
        super().save(key, zlib.compress(labelled, 0))  # for its checksum

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # a damaged pickle can raise anything
            label, data = pickle.loads(zlib.decompress(super().load(key)))
            if label == (self._version, self._source_stamp, key):
                return data
        return None

    def _load_index(self) -> Any:
        with suppress(Exception):
            return super()._load_index()
        return {}


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """Numba passes over a folder that it cannot write. We still read it: it may be shared."""

    _impl_class = _Places

    def __init__(self, function: Callable[..., Any], label: str) -> None:
        super().__init__(function)
        self.label = Path(label).name
        named = _Named(function, function.__code__.co_filename).get_cache_path()
        stamp = self._impl.locator.get_source_stamp()
        self.named, self._cache_file = (
            _Files(folder, self._impl.filename_base, stamp) for folder in (named, self.cache_path)
        )

    def _index_key(self, *arguments: Any) -> tuple[Any, ...]:
        """The label counts even where Numba falls back on a folder of its own choice."""
        return *super()._index_key(*arguments), self.label

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first import its whole compiler, though a cached kernel needs none of it."""
        rtsys.initialize(context)
        key = self._index_key(signature, context.codegen())
        for file in (self.named, self._cache_file):
            if (found := file.load(key)) is not None:
                return self._impl.rebuild(context, found)
        return None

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
