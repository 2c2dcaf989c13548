"""Turns a public function into a command, by rewriting its signature."""

import inspect
from collections.abc import Callable
from typing import Any

import offstat
from offstat.cli.call import Call
from offstat.cli.interface import Interface
from offstat.cli.parameters import docstring_of


def as_command(name: str) -> Callable[..., None]:
    """The command for `offstat.NAME`: its arguments, and those for reading and for saving."""
    interface = Interface(getattr(offstat, name))
    shown = interface.shown

    # The parser would take these annotations for those of any options with the same names.
    def command(*_positional: Any, **_named: Any) -> None:
        given = _named | dict(zip(shown, _positional, strict=False))
        values = {key: shown[key].option.read(x) for key, x in given.items() if x is not None}
        Call(interface, values).run()

    command.__doc__ = docstring_of(interface.function).description
    command.__signature__ = inspect.Signature([p.declared() for p in shown.values()])  # type: ignore[attr-defined]
    return command
