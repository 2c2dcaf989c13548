"""A command's parameters, read from a function's signature and docstring."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, get_type_hints

import cyclopts
import docstring_parser

from offstat.cli.options import Option, option_for

PYTHON_ONLY = ("self", "executor", "sampling", "compact")


class Parameter(NamedTuple):
    """One argument or option."""

    name: str
    option: Option
    help: str
    default: Any = None
    positional: bool = False

    def declared(self) -> inspect.Parameter:
        """For the parser. Every default is None, which leaves the function's own in force."""
        name, option, text, default, positional = self
        required = default is inspect.Parameter.empty
        words = [text, option.hint] + [f"Default: {default}."] * bool(default and not required)
        details = cyclopts.Parameter(
            help=" ".join(words).strip().replace("`", ""),
            show_default=False,
            allow_leading_hyphen=bool(option.hint),
            negative=[flag(f"no_{name}")] if default is True else (),
        )
        return inspect.Parameter(
            name,
            inspect.Parameter.POSITIONAL_ONLY if positional else inspect.Parameter.KEYWORD_ONLY,
            default=default if required else None,
            annotation=Annotated[option.type if required else option.type | None, details],
        )


def parameters_of(function: Callable[..., Any]) -> list[Parameter]:
    """Those that can be written on a command line."""
    hints = get_type_hints(function)
    described = {
        name.strip(): " ".join((entry.description or "").split())
        for entry in docstring_of(function).params
        for name in entry.arg_name.split(",")
    }
    return [
        Parameter(
            name,
            option_for(name, hints[name]),
            described[name],
            p.default,
            p.kind != p.KEYWORD_ONLY,
        )
        for name, p in inspect.signature(function).parameters.items()
        if name not in PYTHON_ONLY
    ]


def docstring_of(function: Callable[..., Any]) -> docstring_parser.Docstring:
    """The parts of its numpydoc docstring."""
    return docstring_parser.parse(inspect.getdoc(function) or "", docstring_parser.Style.NUMPYDOC)


def flag(name: str) -> str:
    """A parameter's name as it is typed."""
    return f"--{name.replace('_', '-')}"
