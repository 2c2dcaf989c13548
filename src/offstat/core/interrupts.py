"""Letting Ctrl-C through a call that would not notice it."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Outcome = TypeVar("Outcome")


def interruptibly(work: Callable[[], Outcome]) -> Outcome:
    """Run `work` on another thread, which Ctrl-C leaves behind at once."""
    future: Future[Outcome] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    while thread.is_alive():
        thread.join(0.1)  # on Windows, a wait without a limit takes no signal
    return future.result()
