"""Turns a public function into a command, by rewriting its signature."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_type_hints

import cyclopts
import docstring_parser
import pandas as pd

import offstat
from offstat.analyse.completion import Copies
from offstat.cli import terminal
from offstat.cli.options import Option, alternatives, option_for
from offstat.core.chains import Sampling
from offstat.core.errors import InputError, UnsafeError
from offstat.io.files import read_table
from offstat.io.folders import require_free
from offstat.io.layers import holds_shapes, write_shapes
from offstat.io.table import Table
from offstat.io.writing import format_of, write_table
from offstat.release.package import package_of
from offstat.release.release import Release
from offstat.results.records import Estimates, Records
from offstat.results.result import Result, with_index

_WRITING = ("secret", "force", "formats")
_OF_ONE_FILE = ("sheet", "not_answered", "not_applicable")
_PYTHON_ONLY = ("self", "executor", "sampling")


class _Parameter(NamedTuple):
    name: str
    option: Option
    help: str
    default: Any = None
    positional: bool = False


def as_command(name: str) -> Callable[..., None]:
    """The command for `offstat.NAME`: its arguments, and those for reading and for saving."""
    function = getattr(offstat, name)
    hints = get_type_hints(function)
    own = _parameters(function)
    tables = [p.name for p in own if Table in alternatives(hints[p.name])]
    reading = [p for p in _parameters(read_table)[1:] if tables and p.name != "compact"]
    sampling = _parameters(Sampling) if "sampling" in hints else []
    protects = hints["return"] is Release and bool(tables)
    # A result's method that makes a release becomes an option, which names the folder for it.
    offer = getattr(hints["return"], "offer", None)
    offered = _parameters(getattr(hints["return"], offer)) if offer else []
    saving = _parameters(Release.save)[1:] if protects or offer else []
    # A step that has its own `columns` takes those of `save` as --keep.
    spelt = {"columns": "keep"} if "columns" in hints else {}
    writes = "out" in hints
    methods = _methods(hints["return"])
    further = {p.name: _further(hints["return"], p.name) for p in methods}
    shown: dict[str, _Parameter] = {}
    for parameter in (
        *own,
        *methods,
        *sampling,
        *([_offer(hints["return"], offer)] if offer else []),
        *offered,
        *_output(writes),
        *(p for parameters in further.values() for p in parameters),
        *(p._replace(name=spelt.get(p.name, p.name)) for p in saving),
        *reading,
    ):
        shown.setdefault(parameter.name, parameter)  # a shared name keeps its first meaning

    # The parser would take these annotations for those of any options with the same names.
    def command(*_positional: Any, **_named: Any) -> None:
        given = _named | dict(zip(shown, _positional, strict=False))
        values = {key: shown[key].option.read(x) for key, x in given.items() if x is not None}

        def taken(parameters: list[_Parameter]) -> dict[str, Any]:
            return {p.name: values[p.name] for p in parameters if p.name in values}

        arguments, force = taken(own), values.get("force", False)
        out = None if writes else values.get("out")
        inputs = tuple(
            x.resolve() for key, x in arguments.items() if isinstance(x, Path) and key != "out"
        )
        gives = [get_type_hints(getattr(hints["return"], x))["return"] for x in taken(methods)]
        if out is not None and (protects or Release in gives) and _is_file(out):
            raise InputError("A release is a folder with its mechanism. Give --out a folder.")
        if out is not None and not _is_file(out):
            require_free(out, force=force, inputs=inputs)
        if len(taken(methods)) > 1:
            raise InputError(f"Give only one of --{' and --'.join(taken(methods))}.")
        in_use = {*arguments, "force", *(p.name for m in taken(methods) for p in further[m])}
        for method, parameters in further.items():
            if idle := taken(parameters).keys() - in_use:
                raise InputError(f"--{min(idle).replace('_', '-')} applies only with --{method}.")
        if offer and offer in values:
            require_free(values[offer], force=force, inputs=inputs)
        elif offer and (idle := taken([*offered, *saving]).keys() - {*arguments, "force"}):
            raise InputError(f"--{min(idle)} applies only with --{offer}.")
        with terminal.showing_progress():
            for table in arguments.keys() & tables if taken(reading) else ():
                options = taken(reading)
                if not shown[table].positional:  # a side table has other sheets and columns
                    options = {key: x for key, x in options.items() if key not in _OF_ONE_FILE}
                if options and not holds_shapes(arguments[table]):
                    arguments[table] = _read(arguments[table], options)
            if taken(sampling):
                arguments["sampling"] = Sampling(**taken(sampling))
            answer = function(**arguments)
            for method, argument in taken(methods).items():
                answer = getattr(answer, method)(argument, **taken(further[method]))
                if isinstance(answer, pd.DataFrame) and "estimate" in answer:
                    answer = Estimates(origins=inputs, table=answer)
            if protects:  # what is printed is then what would be saved
                names = {p.name: spelt.get(p.name, p.name) for p in saving}
                unused = values.keys() - {*_WRITING, *arguments} | {"household"} & values.keys()
                if "household" in arguments and arguments["household"] not in answer.data:
                    unused.remove("household")  # a table of counts has no records to group
                answer = answer.cleared_for_public(
                    **{k: values[x] for k, x in names.items() if x in unused}
                )
            if out is not None:
                _save(answer, out, inputs, {x: values[x] for x in _WRITING if x in values})
            if offer and offer in values:
                out, answer = values[offer], getattr(answer, offer)(**taken(offered))
                publishing = {key: x for key, x in taken(saving).items() if key not in _WRITING}
                answer = answer.cleared_for_public(**publishing)
                _save(answer, out, inputs, {x: values[x] for x in _WRITING if x in values})
        written = values.get("out", shown["out"].default) if writes else out
        terminal.show(answer, written and Path(written), as_json=values.get("json", False))
        if isinstance(answer, Result) and answer.refusal:
            raise UnsafeError(answer.refusal)

    command.__doc__ = docstring_parser.parse(inspect.getdoc(function) or "").description
    command.__signature__ = inspect.Signature([_declared(p) for p in shown.values()])  # type: ignore[attr-defined]
    return command


def _parameters(function: Callable[..., Any]) -> list[_Parameter]:
    hints = get_type_hints(function)
    described = {
        name.strip(): " ".join((entry.description or "").split())
        for entry in docstring_parser.parse(inspect.getdoc(function) or "").params
        for name in entry.arg_name.split(",")
    }
    return [
        _Parameter(
            name,
            option_for(name, hints[name]),
            described[name],
            p.default,
            p.kind != p.KEYWORD_ONLY,
        )
        for name, p in inspect.signature(function).parameters.items()
        if name not in _PYTHON_ONLY
    ]


def _offer(result: type[Result], method: str) -> _Parameter:
    summary = (inspect.getdoc(getattr(result, method)) or "").splitlines()[0]
    return _Parameter(method, Option(Path), f"{summary} Give the folder to save it in.")


def _methods(result: type) -> list[_Parameter]:
    """An option for each method that a result lists in `OPTIONS`: its first argument."""
    return [
        _parameters(getattr(result, name))[0]._replace(name=name, default=None, positional=False)
        for name in getattr(result, "OPTIONS", ())
    ]


def _further(result: type, method: str) -> list[_Parameter]:
    """The options for the other arguments of a method in `OPTIONS`."""
    return [p._replace(positional=False) for p in _parameters(getattr(result, method))[1:]]


def _output(writes: bool) -> list[_Parameter]:
    as_json = _Parameter("json", Option(bool), "Print JSON in place of a table.")
    if writes:
        return [as_json]
    return [
        _Parameter(
            "out",
            Option(Path),
            "The folder to save in, or a file such as x.csv for just the table.",
        ),
        _Parameter("force", Option(bool), "Replace an earlier output."),
        as_json,
    ]


def _declared(parameter: _Parameter) -> inspect.Parameter:
    """For the parser. Every default is None, which leaves the function's own in force."""
    name, option, text, default, positional = parameter
    required = default is inspect.Parameter.empty
    words = [text, option.hint] + [f"Default: {default}."] * bool(default and not required)
    details = cyclopts.Parameter(
        help=" ".join(words).strip().replace("`", ""),
        show_default=False,
        allow_leading_hyphen=bool(option.hint),
    )
    return inspect.Parameter(
        name,
        inspect.Parameter.POSITIONAL_ONLY if positional else inspect.Parameter.KEYWORD_ONLY,
        default=default if required else None,
        annotation=Annotated[option.type if required else option.type | None, details],
    )


def _is_layer(out: Path) -> bool:
    return holds_shapes(out) and out.suffix.lower() != ".json"


def _is_file(out: Path) -> bool:
    return bool(format_of(out)) or _is_layer(out)


def _read(path: Path, options: dict[str, Any]) -> Table:
    if package_of(path):
        raise InputError("A release says how it is to be read. Leave out the reading options.")
    return read_table(path, **options)


def _save(
    answer: Release | Result | Copies | pd.DataFrame,
    out: Path,
    inputs: tuple[Path, ...],
    writing: dict[str, Any],
) -> None:
    force = writing.get("force", False)
    if isinstance(answer, Release):
        answer.save(out, **writing)
    elif isinstance(answer, Copies):
        answer.save(out, force=force)
    elif _is_layer(out):
        layers = list(answer.layers().values()) if isinstance(answer, Result) else []
        if not layers:
            raise InputError(f"This result has no map to write to {out.name}. Give --out a folder.")
        table = replace(layers[0].table, origins=inputs)
        write_shapes(replace(layers[0], table=table), out, force=force)
    elif format_of(out):
        frame = with_index(answer.overview()) if isinstance(answer, Result) else answer
        write_table(replace(Table.of(frame), origins=inputs), out, force=force)
    elif isinstance(answer, Result):
        answer.save(out, force=force)
    else:
        Records(origins=inputs, records=answer).save(out, force=force)
