"""The `offstat` command. Only the command that is asked for is imported."""

import sys
from collections.abc import Sequence

import cyclopts

from offstat import __version__
from offstat._catalogue import COMMANDS
from offstat.core.errors import OffstatError, UnsafeError

FAILED, BAD_INPUT, UNSAFE = 1, 2, 3
SECTIONS = {
    "workflow": "The main job",
    "release": "The main job",
    "protect": "Risk and protection",
    "analyse": "Estimates",
    "combine": "Linkage and matching",
    "models": "Survey models",
    "series": "Time series",
}
"""By package, its commands' heading in the help."""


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
    groups = {x: cyclopts.Group(x, sort_key=place) for place, x in enumerate(SECTIONS.values())}
    for place, (name, (module, summary)) in enumerate(COMMANDS.items()):
        spelt = name.replace("_", "-")
        if spelt in wanted:
            from offstat.cli.adapter import as_command

            app.command(as_command(name), name=spelt)
        else:
            group = groups[SECTIONS[module.partition(".")[0]]]
            app.command(cyclopts.App(name=spelt, help=summary, sort_key=place, group=group))
    return app


def _fail(message: str, status: int) -> int:
    print("offstat:", *message.split(), file=sys.stderr)
    return status
