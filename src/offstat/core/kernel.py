"""The package's one Numba decorator."""

import functools
import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
from numba.core import event

from offstat.core.progress import announce

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile `function` on first use: cached on disk, free of the GIL, exact in its arithmetic.

    A kernel takes only arrays, scalars and a `Generator`. Pass arrays from elsewhere through
    `for_kernel`.
    """
    compiler = functools.partial(numba.njit, nogil=True, error_model="numpy")
    previous = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(_cache_folder())
    try:
        compiled = compiler(cache=True)(function)
        # Numba lets a full disk fail the call that it has just compiled.
        compiled._cache.save_overload = _if_possible(compiled._cache.save_overload)
        return cast(Function, compiled)
    except RuntimeError:  # Numba found nowhere to write
        return cast(Function, compiler()(function))
    finally:
        numba.config.CACHE_DIR = previous


def inlined(function: Function) -> Function:
    """A piece of a kernel's innermost loop, compiled into its callers to save passing arrays."""
    return cast(Function, numba.njit(inline="always", error_model="numpy")(function))


def _if_possible(save: Callable[..., None]) -> Callable[..., None]:
    def attempt(*arguments: Any) -> None:
        with suppress(OSError):
            save(*arguments)

    return attempt


@functools.cache
def _cache_folder() -> Path:
    # Numba notices a change only in a kernel's own file, so a caller would keep a stale callee.
    # Naming the folder after every kernel's source renews them all together.
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        source = path.read_bytes()
        if b"@kernel" in source:
            digest.update(source)
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("offstat")
    return Path(root) / digest.hexdigest()[:16]


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Explains the pause of a first run."""

    def on_start(self, started: Any) -> None:
        function = started.data["dispatcher"].py_func
        if function.__module__.startswith("offstat."):
            announce(f"Compiling {function.__name__.strip('_')} (first run only)")

    def on_end(self, ended: Any) -> None:
        """Nothing to say: the next activity replaces the notice."""


event.register("numba:compile", _CompileNotice())
