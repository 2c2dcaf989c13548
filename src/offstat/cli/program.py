"""The process around a command. It imports little, so that Ctrl-C is clean from the start."""

import gc
import io
import os
import signal
import sys
from typing import NoReturn

from offstat.core.interrupts import interruptibly
from offstat.io.folders import abandon_drafts

FAILED, INTERRUPTED = 1, 130
OBJECTS_A_COLLECTION = 50_000
"""At Python's usual rate, importing the libraries sets off hundreds of collections."""


def run() -> NoReturn:
    """Run the command on another thread, so that Ctrl-C need not wait for it."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a label that the console cannot show
    gc.set_threshold(OBJECTS_A_COLLECTION)
    try:
        status = interruptibly(_command)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader of our output, such as head, has had enough
        os._exit(FAILED)
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        abandon_drafts()
        os.write(2, b"\r\x1b[2K\x1b[?25h" * os.isatty(2) + b"offstat: Interrupted.\n")
        os._exit(INTERRUPTED)
    gc.freeze()  # the system frees the memory far sooner than a last collection would
    sys.exit(status)


def _command() -> int:
    from offstat.cli.main import main

    return main()
