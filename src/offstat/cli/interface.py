"""Which options a command has: its function's own, and those that the function's types bring."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self, get_type_hints

from offstat.cli.options import Option, alternatives
from offstat.cli.parameters import Parameter, docstring_of, parameters_of
from offstat.cli.scheduler import Scheduler
from offstat.io.files import read_table
from offstat.io.table import Table
from offstat.release.release import Release

OUT = Parameter(
    "out", Option(Path), "The folder to save in, or a file such as x.csv for just the table."
)
FORCE = Parameter("force", Option(bool), "Replace an earlier output.")
JSON = Parameter("json", Option(bool), "Print JSON in place of a table.")


class Method(NamedTuple):
    """A method that a result lists in `OPTIONS`.

    Its option takes its first argument, and what it gives replaces the result. If it has only
    keywords, it is `apart`: its option names a folder for the release that it makes.
    """

    option: Parameter
    further: Sequence[Parameter]
    gives_release: bool
    apart: bool

    @classmethod
    def of(cls, method: Callable[..., Any]) -> Self:
        """Read its signature."""
        name, further = method.__name__, parameters_of(method)
        if apart := not further[0].positional:
            text = f"{docstring_of(method).short_description} Give the folder to save it in."
            option = Parameter(name, Option(Path), text)
        else:
            option = further.pop(0)._replace(name=name, default=None, positional=False)
        further = [p._replace(positional=False) for p in further]
        return cls(option, further, get_type_hints(method)["return"] is Release, apart)


@dataclass(frozen=True)
class Interface:
    """A public function's parameters on the command line, in groups by where their values go."""

    function: Callable[..., Any]

    @cached_property
    def hints(self) -> dict[str, Any]:
        """The types of the function's arguments and of what it returns."""
        return get_type_hints(self.function)

    @cached_property
    def own(self) -> list[Parameter]:
        """To the function."""
        return parameters_of(self.function)

    @property
    def tables(self) -> list[Parameter]:
        """Those of its own that are files of data."""
        return [p for p in self.own if Table in alternatives(self.hints[p.name])]

    @property
    def protects(self) -> bool:
        """Whether the function is a step that makes a release."""
        return self.hints["return"] is Release and bool(self.tables)

    @property
    def writes(self) -> bool:
        """Whether the function saves its own output."""
        return "out" in self.hints

    @cached_property
    def reading(self) -> list[Parameter]:
        """To `read_table`."""
        return parameters_of(read_table)[1:] if self.tables else []

    @cached_property
    def sampling(self) -> list[Parameter]:
        """To `Sampling`."""
        return parameters_of(self.hints["sampling"]) if "sampling" in self.hints else []

    @cached_property
    def scheduling(self) -> list[Parameter]:
        """To `Scheduler`, whose client becomes the `executor`."""
        return parameters_of(Scheduler) if "executor" in self.hints else []

    @cached_property
    def methods(self) -> list[Method]:
        """To the result."""
        result = self.hints["return"]
        return [Method.of(getattr(result, name)) for name in getattr(result, "OPTIONS", ())]

    @cached_property
    def saving(self) -> dict[str, Parameter]:
        """To `Release.save`, by its names. Beside a step's own `columns`, these are --keep."""
        if not self.protects and not any(method.apart for method in self.methods):
            return {}
        spelt = {"columns": "keep"} if "columns" in self.hints else {}
        found = parameters_of(Release.save)[1:]
        return {p.name: p._replace(name=spelt.get(p.name, p.name)) for p in found}

    @cached_property
    def shown(self) -> dict[str, Parameter]:
        """All of them, in the order of the help. A shared name keeps its first meaning."""
        shown: dict[str, Parameter] = {}
        for parameter in (
            *self.own,
            *(method.option for method in self.methods),
            *self.sampling,
            *([JSON] if self.writes else [OUT, FORCE, JSON]),
            *(p for method in self.methods for p in method.further),
            *self.saving.values(),
            *self.reading,
            *self.scheduling,
        ):
            shown.setdefault(parameter.name, parameter)
        return shown
