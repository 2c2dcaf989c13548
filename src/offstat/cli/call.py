"""One run of a command: check the options, read, compute, save and print."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from offstat.cli import terminal
from offstat.cli.interface import Interface, Method
from offstat.cli.parameters import Parameter, flag
from offstat.cli.saving import is_file, save
from offstat.cli.scheduler import Scheduler
from offstat.core.errors import InputError, UnsafeError
from offstat.io.files import read_table
from offstat.io.folders import require_free
from offstat.io.layers import holds_shapes
from offstat.release.package import package_of
from offstat.release.release import Release
from offstat.results.records import EstimateTable
from offstat.results.result import Result

WRITING = ("secret", "force", "formats")
"""The arguments of `Release.save` that say how it writes, and not what is published."""
OF_ONE_FILE = ("sheet", "not_answered", "not_applicable")


@dataclass(frozen=True)
class Call:
    """A command, and the values of the parameters that were given."""

    interface: Interface
    values: Mapping[str, Any]

    def run(self) -> None:
        """Do all that was asked."""
        self._check()
        out = self._out
        with terminal.showing_progress(), ExitStack() as connections:
            arguments = self._given(self.interface.own)
            if sampling := self._given(self.interface.sampling):
                arguments["sampling"] = self.interface.hints["sampling"](**sampling)
            if place := self._given(self.interface.scheduling):
                arguments["executor"] = connections.enter_context(Scheduler(**place).connected())
            answer = self.interface.function(**arguments | self._tables())
            method = self._method
            if method and not method.apart:
                answer = self._asked(answer, method)
            if self.interface.protects:
                answer = self._cleared(answer)
            if out is not None:
                self._save(answer, out)
            if method and method.apart:
                out = self.values[method.option.name]
                answer = self._cleared(self._asked(answer, method))
                self._save(answer, out)
        if self.interface.writes:
            out = self.values.get("out", self.interface.shown["out"].default)
        terminal.show(answer, out and Path(out), as_json=self.values.get("json", False))
        if isinstance(answer, Result) and answer.refusal:
            raise UnsafeError(answer.refusal)

    def _given(self, parameters: Iterable[Parameter]) -> dict[str, Any]:
        return {p.name: self.values[p.name] for p in parameters if p.name in self.values}

    @property
    def _out(self) -> Path | None:
        """Where the command saves, unless the function does so itself."""
        return None if self.interface.writes else self.values.get("out")

    @property
    def _inputs(self) -> tuple[Path, ...]:
        own = self._given(self.interface.own)
        return tuple(
            x.resolve() for name, x in own.items() if isinstance(x, Path) and name != "out"
        )

    @property
    def _method(self) -> Method | None:
        chosen = [method for method in self.interface.methods if method.option.name in self.values]
        if len(chosen) > 1:
            raise InputError(
                f"Give only one of {' and '.join(flag(x.option.name) for x in chosen)}."
            )
        return chosen[0] if chosen else None

    def _check(self) -> None:
        """Refuse now what would be ignored, or would fail only after the work."""
        out, chosen, force = self._out, self._method, self.values.get("force", False)
        if out is not None and not is_file(out):
            require_free(out, force=force, inputs=self._inputs)
        elif out and (self.interface.protects or (chosen and _replaces_by_release(chosen))):
            raise InputError("A release is a folder with its mechanism. Give --out a folder.")
        if chosen and chosen.apart:
            require_free(self.values[chosen.option.name], force=force, inputs=self._inputs)
        in_use = {"force", *self._given(self.interface.own), *self._serving(chosen)}
        for method in self.interface.methods:
            if idle := self._serving(method) - in_use:
                raise InputError(f"{flag(min(idle))} applies only with {flag(method.option.name)}.")

    def _serving(self, method: Method | None) -> set[str]:
        """The options given that a method would use."""
        if method is None:
            return set()
        saving = self.interface.saving.values() if method.apart else ()
        return set(self._given([*method.further, *saving]))

    def _tables(self) -> dict[str, Any]:
        """The files to which reading options apply. The function reads the others itself."""
        tables = {}
        for table in self.interface.tables:
            path, options = self.values.get(table.name), self._given(self.interface.reading)
            if not table.positional:  # a side table has other sheets and columns
                options = {name: x for name, x in options.items() if name not in OF_ONE_FILE}
            if not isinstance(path, Path) or not options or holds_shapes(path):
                continue
            if package_of(path):
                raise InputError(
                    "A release says how it is to be read. Leave out the reading options."
                )
            tables[table.name] = read_table(path, **options)
        return tables

    def _asked(self, result: Result, method: Method) -> Any:
        first = [] if method.apart else [self.values[method.option.name]]
        answer = getattr(result, method.option.name)(*first, **self._given(method.further))
        if isinstance(answer, pd.DataFrame) and "estimate" in answer:
            return EstimateTable(origins=self._inputs, table=answer)
        return answer

    def _cleared(self, release: Release) -> Release:
        """As it would be saved, so that this is also what is printed."""
        spent = {*WRITING}
        if self.interface.protects:
            spent |= self._given(self.interface.own).keys()
            if self.values.get("household") in release.data:  # a table of counts has none
                spent.discard("household")
        unspent = {name: p.name for name, p in self.interface.saving.items() if p.name not in spent}
        return release.cleared_for_public(
            **{name: self.values[spelt] for name, spelt in unspent.items() if spelt in self.values}
        )

    def _save(self, answer: Any, out: Path) -> None:
        save(answer, out, self._inputs, {x: self.values[x] for x in WRITING if x in self.values})


def _replaces_by_release(method: Method) -> bool:
    return method.gives_release and not method.apart
