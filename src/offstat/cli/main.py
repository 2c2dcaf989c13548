"""The `offstat` command. Only the command that is asked for is imported."""

import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import cyclopts

from offstat import __version__
from offstat._catalogue import COMMANDS
from offstat.core.errors import OffstatError, UnsafeError
from offstat.core.interrupts import interruptibly
from offstat.io.folders import abandon_drafts

FAILED, BAD_INPUT, UNSAFE, INTERRUPTED = 1, 2, 3, 130


def run() -> NoReturn:
    """The program. The command runs on another thread, so Ctrl-C need not wait for it."""
    try:
        status = interruptibly(main)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader of our output, such as head, has had enough
        os._exit(FAILED)
    except KeyboardInterrupt:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        abandon_drafts()
        os.write(2, b"\r\x1b[2K\x1b[?25h" * os.isatty(2) + b"offstat: Interrupted.\n")
        os._exit(INTERRUPTED)
    sys.exit(status)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    tokens = list(sys.argv[1:] if arguments is None else arguments)
    try:
        command, bound, _ = _app(tokens[:1]).parse_args(
            tokens, print_error=False, exit_on_error=False
        )
        command(*bound.args, **bound.kwargs)
    except cyclopts.CycloptsError as error:
        return _fail(f"{error} See offstat {' '.join(tokens[:1])} --help.", BAD_INPUT)
    except UnsafeError as error:
        return _fail(str(error), UNSAFE)
    except OffstatError as error:
        return _fail(str(error), BAD_INPUT if isinstance(error, ValueError) else FAILED)
    except MemoryError:
        return _fail("There is not enough memory. Use fewer rows or columns.", FAILED)
    return 0


def _app(wanted: Sequence[str]) -> cyclopts.App:
    app = cyclopts.App(
        name="offstat",
        version=__version__,
        help="Measure the risk in confidential microdata, protect them, and analyse the release.",
        help_format="plaintext",
        default_parameter=cyclopts.Parameter(negative=()),
    )
    for place, (name, (_, summary)) in enumerate(COMMANDS.items()):
        spelt = name.replace("_", "-")
        if spelt in wanted:
            from offstat.cli.adapter import as_command

            app.command(as_command(name), name=spelt)
        else:
            app.command(cyclopts.App(name=spelt, help=summary, sort_key=place))
    return app


def _fail(message: str, status: int) -> int:
    print("offstat:", *message.split(), file=sys.stderr)
    return status
