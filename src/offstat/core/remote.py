"""Running tasks in other processes, as if they had run here."""

import functools
import os
import secrets
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

from offstat import __version__
from offstat.core.errors import InputError, OffstatError, OffstatWarning, advise
from offstat.core.parcels import Parcel
from offstat.core.sources import fingerprint
from offstat.core.tasks import as_task, checkpoint

BATCHES_A_THREAD = 8
"""Enough to even out the load, and few enough that sending them costs little."""
LOST = "A task ended the worker processes that ran it, perhaps for lack of memory. Give them more."

_MACHINE = secrets.token_hex(8)


class Reply(NamedTuple):
    """All that a batch gave. An error is returned, as a worker would log one that it raised."""

    outcomes: list[Any]
    warned: Sequence[tuple[str, type[Warning]]] = ()
    error: Exception | None = None


@dataclass(frozen=True)
class Remote:
    """Any executor. It has nowhere to keep shared data, which therefore go with each batch."""

    executor: Any
    threads: int
    kept: tuple[object, ...] = ()
    handles: tuple[Any, ...] = ()
    """For each thing kept, what stands for it among a task's arguments."""

    @contextmanager
    def keeping(self, data: object) -> Iterator[Self]:
        """With `data` as what the tasks share."""
        with self.holding(Parcel.to_share(data, self.kept)) as handle:
            yield replace(self, kept=(*self.kept, data), handles=(*self.handles, handle))

    def map(self, function: Callable[[Any, Any], Any], items: list[Any]) -> list[Any]:
        """Return `function(shared, item)` for each item, where `shared` was the last to be kept."""
        count = min(len(items), BATCHES_A_THREAD * self.threads)
        ends = [len(items) * place // count for place in range(count + 1)]
        futures, outcomes = [], []
        try:
            for place, (start, end) in enumerate(pairwise(ends)):
                batch = Parcel.of((function, items[start:end]))
                arguments = version(), _process(), batch, *self.handles
                futures.append(self.submit(function.__name__.strip("_"), place, arguments))
            for future in futures:
                outcomes += _delivered(self.result(future).open())
        finally:
            self.release(futures)
        return outcomes

    @contextmanager
    def holding(self, parcel: Parcel) -> Iterator[Any]:
        """Put a parcel where the tasks of this block can get it."""
        yield parcel

    def submit(self, name: str, place: int, arguments: tuple[Any, ...]) -> Any:
        """Start `run_batch`, and return its future."""
        return self.executor.submit(run_batch, *arguments)

    def result(self, future: Any) -> Any:
        """Wait for a batch."""
        try:
            return future.result()
        except BrokenExecutor:
            raise OffstatError(LOST) from None

    def release(self, futures: Sequence[Any]) -> None:
        """Give up these batches, finished or not."""
        for future in futures:
            future.cancel()


def version() -> str:
    """What a worker must match. Code from between two releases has the number of the first."""
    return f"{__version__} ({fingerprint()})"


def other_version(who: str, theirs: str, ours: str) -> InputError:
    """The refusal of a process whose results could differ from this one's."""
    return InputError(
        f"{who} has {theirs}, and this program has offstat {ours}. "
        "Install the same version everywhere, and restart the workers."
    )


def run_batch(
    wanted: str,
    sender: str,
    batch: Parcel,
    *kept: Parcel,
    is_cancelled: Callable[[], bool] = lambda: False,
) -> Parcel:
    """The worker's side of `Remote.map`. Each batch opens its own copy of every object."""
    warned: dict[tuple[str, type[Warning]], None] = {}
    try:
        if wanted != version():
            raise other_version("A worker", f"offstat {version()}", wanted)
        with as_task(is_cancelled), ExitStack() as stack:
            if sender != _process():  # in the sender's own process, a warning needs no help
                stack.enter_context(_LISTENER.recording(warned))
            opened: list[object] = []
            for parcel in kept:
                opened.append(parcel.open(opened))
            (function, items), outcomes = batch.open(), []
            for item in items:
                checkpoint()
                outcomes.append(function(opened[-1], item))
        return Parcel.of(Reply(outcomes, list(warned)))
    except CancelledError:
        raise
    except Exception as error:
        return Parcel.of(Reply([], list(warned), _portable(error)))


def _process() -> str:
    return f"{_MACHINE}-{os.getpid()}"


def _portable(error: Exception) -> Exception:
    """A pickle drops the traceback, and some errors do not survive one."""
    trace = "On the worker:\n" + "".join(traceback.format_tb(error.__traceback__))
    try:
        Parcel.of(error).open()
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    if not isinstance(error, OffstatError):
        error.add_note(trace)
    return error


def _delivered(reply: Reply) -> list[Any]:
    for message, category in reply.warned:
        if category is OffstatWarning:
            advise(message)
        else:
            warnings.warn(message, category, stacklevel=2)
    if reply.error is not None:
        raise reply.error
    return reply.outcomes


class _Listener:
    """Gives each task its own warnings, though Python has one handler for all the threads."""

    def __init__(self) -> None:
        self.lock, self.tasks, self.undo = threading.Lock(), 0, ExitStack()
        self.record: ContextVar[dict[Any, None] | None] = ContextVar("record", default=None)

    @contextmanager
    def recording(self, record: dict[Any, None]) -> Iterator[None]:
        token = self.record.set(record)
        with self.lock:
            if not self.tasks:
                self.undo.enter_context(warnings.catch_warnings(action="always"))
                warnings.showwarning = functools.partial(self.show, warnings.showwarning)
            self.tasks += 1
        try:
            yield
        finally:
            self.record.reset(token)
            with self.lock:
                self.tasks -= 1
                if not self.tasks:
                    self.undo.close()

    def show(self, usual: Callable[..., None], message: Any, category: Any, *place: Any) -> None:
        if (record := self.record.get()) is None:
            usual(message, category, *place)
        else:
            record[str(message), category] = None


_LISTENER = _Listener()
