"""Errors and warnings. A message names the column, the rows and the remedy, and quotes no value."""

import difflib
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

EXTRAS = {
    "cluster": ["dask[distributed]>=2025.1"],
    "dp": ["opendp>=0.16"],
    "geo": ["geopandas>=1.1", "shapely>=2.1"],
    "parquet": ["pyarrow>=16"],
}
"""Each extra's packages, which can be installed by name wherever offstat itself came from."""


class OffstatError(Exception):
    """Base of every error that offstat raises on purpose."""

    def __reduce__(self) -> tuple[Any, ...]:
        # A subclass's own arguments need not be its `args`, so a pickle must not call `__init__`.
        return _bare, (type(self), self.args), vars(self)


def _bare(kind: type[OffstatError], args: tuple[object, ...]) -> OffstatError:
    return kind.__new__(kind, *args)


class InputError(OffstatError, ValueError):
    """The data, an argument or a file cannot be used as given."""


class UnsafeError(OffstatError):
    """What was about to be made public would disclose too much, so it was not written."""


class ConvergenceError(OffstatError):
    """A sampler reached its cap; `partial` holds what it had by then."""

    def __init__(self, message: str, partial: object = None) -> None:
        super().__init__(message)
        self.partial = partial

    @staticmethod
    @contextmanager
    def presented(as_result: Callable[[Any], object]) -> Iterator[None]:
        """Turn the partial answer of an error in this block into the method's own result."""
        try:
            yield
        except ConvergenceError as error:
            error.partial = as_result(error.partial)
            raise


class OffstatWarning(UserWarning):
    """The result is right, but a different request would serve better."""


_is_quiet = ContextVar("is_quiet", default=False)


def advise(message: str) -> None:
    """Warn the caller of a public function, unless this is inside `quietly`."""
    if not _is_quiet.get():
        warnings.warn(message, OffstatWarning, stacklevel=3)


@contextmanager
def quietly() -> Iterator[None]:
    """Hold back advice in this thread, as for a candidate that is only being tried."""
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import in this block into the command that installs what is missing."""
    try:
        yield
    except ImportError:
        packages = " ".join(f'"{requirement}"' for requirement in EXTRAS[extra])
        message = f"{purpose} need the extra {extra}. Run: python -m pip install {packages}"
        raise InputError(message) from None


def listing(names: Iterable[object], most: int = 12) -> str:
    """Join names for a sentence, as in `a, b and c`."""
    words = [str(name) for name in names]
    if len(words) > most:
        words = [*words[:most], f"{len(words) - most:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(count: int, noun: str) -> str:
    """Put a count before a regular noun, as in `1,200 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among the known ones, with the nearest as its remedy."""
    options = {option.casefold(): option for option in known}
    close = difflib.get_close_matches(str(name).casefold(), options, n=1)
    if close:
        return InputError(f"There is no {kind} {name!r}. Did you mean {options[close[0]]!r}?")
    return InputError(f"There is no {kind} {name!r}. Choose from {listing(options.values())}.")
