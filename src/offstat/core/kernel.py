"""The package's Numba decorators. Numba itself loads only when a kernel is first called."""

import functools
import hashlib
import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar, cast

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile `function` on first use: cached on disk, free of the GIL, exact in its arithmetic.

    A kernel takes only arrays, scalars and a `Generator`. Pass arrays from elsewhere through
    `for_kernel`.
    """
    return cast(Function, Kernel(function))


def inlined(function: Function) -> Function:
    """A piece of a kernel's innermost loop, compiled into its callers to save passing arrays."""
    return cast(Function, Kernel(function, inline="always"))


class Kernel:
    """Stands for Numba's dispatcher. `py_func` and `targetoptions` are what its inliner reads."""

    def __init__(self, function: Callable[..., Any], **options: object) -> None:
        functools.update_wrapper(self, function)
        self.py_func, self.targetoptions = function, options
        self.dispatchers: dict[bool, Any] = {}

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        dispatcher = self.dispatchers.get(True) or self._dispatcher(for_python=True)
        return dispatcher(*arguments, **named)

    @property
    def _numba_type_(self) -> Any:
        """What another kernel calls, which needs no slow-to-compile wrapper for Python."""
        return self._dispatcher(for_python=True in self.dispatchers)._numba_type_

    def _dispatcher(self, *, for_python: bool) -> Any:
        from offstat.core import compiler

        with compiler.LOCK:
            if for_python not in self.dispatchers:
                self.dispatchers[for_python] = compiler.dispatcher(
                    self.py_func, self.digest(), for_python=for_python
                )
        return self.dispatchers[for_python]

    def digest(self) -> str:
        """Of all that is compiled in: Numba notices a change only in the kernel's own file."""
        return hashlib.sha256(b"\0".join(_ingredients(self, {}))).hexdigest()[:16]


def _ingredients(value: Any, seen: dict[int, object]) -> Iterator[bytes]:
    """The source of a function and of those it calls, their constants, and their tuples' fields."""
    value = getattr(value, "__wrapped__", value)
    if isinstance(value, int | float | str | np.generic | np.ndarray):
        yield pickle.dumps(np.asarray(value).tolist()) + np.asarray(value).dtype.str.encode()
    elif isinstance(value, tuple):
        for item in value:
            yield from _ingredients(item, seen)
    elif id(value) not in seen:
        seen[id(value)] = value
        used = [*getattr(value, "__args__", ())]  # of an annotation such as tuple[Counts, ...]
        if isinstance(value, type) and hasattr(value, "_fields"):
            used = [value._fields, *value.__annotations__.values()]
        elif isinstance(value, FunctionType):
            yield _source(value.__code__.co_filename)
            yield from _instructions(value.__code__)
            used = [value.__defaults__, *value.__annotations__.values(), *_globals_of(value)]
        yield from _ingredients(tuple(used), seen)


def _instructions(code: CodeType) -> Iterator[bytes]:
    """What was imported, which is not what the file says if it has been upgraded since."""
    yield code.co_code + repr(code.co_names).encode()
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
        else:
            yield repr(constant).encode()


def _globals_of(function: FunctionType) -> Iterator[object]:
    """Those that it names, also as attributes of the modules that it names."""
    names = sorted(_names(function.__code__))
    for value in (function.__globals__.get(name) for name in names):
        if not isinstance(value, ModuleType):
            yield value
        elif value.__name__.startswith("offstat."):
            yield from (vars(value).get(name) for name in names)


def _names(code: CodeType) -> set[str]:
    inner = (_names(x) for x in code.co_consts if isinstance(x, CodeType))
    return set(code.co_names).union(*inner)


@functools.cache
def _source(path: str) -> bytes:
    return hashlib.sha256(Path(path).read_bytes()).digest()
