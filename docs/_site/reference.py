"""The reference: a page for each public name and each kind of result, from the docstrings."""

import contextlib
import dataclasses
import inspect
import io
import os
import re
import shutil
from functools import cached_property
from pathlib import Path
from typing import get_args
from unittest import mock

import docstring_parser
from navigation import toctree

import offstat
from offstat._catalogue import COMMANDS
from offstat.cli.main import main

PUBLIC = {name: getattr(offstat, name) for name in offstat.__all__}
FOR_USERS = {
    "Release": "data mechanism design measures tables areas save report",
    "Result": "summary finding refusal frames layers report save as_json",
    "Shapes": "table geometry crs to_geopandas",
    "Table": "frame codebook",
    "ConvergenceError": "",
    "Laplace": "sd",
    "Gaussian": "",
}
"""Classes whose other members serve the package itself."""
SHARED = {*vars(offstat.Result)} - {"summary", "save"}
"""What every result has is described once, on the page of `Result`."""
BUILT_BY_USERS = ("Sampling", "Laplace", "Gaussian", "Variable")


def members(kind):
    """What a user may reach on a class, by name: a method, a property, or a field's description."""
    found = {}
    for base in reversed([base for base in kind.__mro__ if is_ours(base)]):
        for entry in docstring_parser.parse_from_object(base).params:
            found |= {name.strip(): entry.description or "" for name in entry.arg_name.split(",")}
        for name, member in vars(base).items():
            if inspect.isfunction(member) or isinstance(member, property | cached_property):
                found[name] = member
    if kind.__name__ in FOR_USERS:
        return {name: found[name] for name in FOR_USERS[kind.__name__].split()}
    hidden = set()
    if issubclass(kind, offstat.Result):
        hidden = {*SHARED, "origins", "codebook", *["save"] * (kind.save is offstat.Result.save)}
    return {
        name: member
        for name, member in found.items()
        if not (name.startswith("_") or name.isupper() or name in hidden)
    }


def is_ours(kind):
    return inspect.isclass(kind) and kind.__module__.startswith("offstat.")


def returned(member):
    """The documented classes that a function or a property gives."""
    if inspect.isclass(member):
        return []
    function = getattr(member, "fget", None) or getattr(member, "func", member)
    hint = getattr(function, "__annotations__", {}).get("return")
    if isinstance(hint, str):  # a class that is defined later, or imported only for checking types
        hint = function.__globals__.get(hint)
    return [
        kind
        for kind in get_args(hint) or [hint]
        if is_ours(kind) and (kind.__name__ in PUBLIC or hasattr(kind, "save"))
    ]


def classes():
    """The public classes, and every kind of result that can be reached from a public name."""
    found = [x for x in PUBLIC.values() if inspect.isclass(x)]
    found += [kind for x in PUBLIC.values() for kind in returned(x)]
    for kind in found:  # which grows
        found += {x for member in members(kind).values() for x in returned(member)} - {*found}
    return sorted({*found}, key=lambda kind: kind.__name__)


def signature(function):
    """Names and defaults. The descriptions say more than the long unions of the types do."""
    whole = inspect.signature(function)
    plain = [p.replace(annotation=p.empty) for p in whole.parameters.values() if p.name != "self"]
    return str(inspect.Signature(plain))


def link(thing):
    return f"[`{thing.__name__}`](/reference/{file_of(thing)}.md)"


def file_of(thing):
    """`density` and `Density` need different files where letter case is ignored."""
    return f"class-{thing.__name__}" if inspect.isclass(thing) else thing.__name__


def described(member, docstring):
    """A docstring as Markdown: its text, its arguments, and a link to what comes back."""
    parsed = docstring_parser.parse(docstring or "", docstring_parser.Style.NUMPYDOC)
    parts = [parsed.description or ""]
    for entry in parsed.meta if not inspect.isclass(member) else ():
        names = entry.arg_name.split(",") if hasattr(entry, "arg_name") else ()
        term = ", ".join(f"`{name.strip()}`" for name in names) or entry.args[0].capitalize()
        parts.append(f"{term}\n: {' '.join((entry.description or '').split())}")
    if kinds := returned(member):
        parts.append(f"Returns {' or '.join(map(link, kinds))}.")
    return "\n\n".join(parts)


def directive(kind, heading, body, depth=3):
    return f"{':' * depth}{{py:{kind}}} {heading}\n\n{body}\n{':' * depth}\n"


def command_help(command):
    with (
        contextlib.redirect_stdout(io.StringIO()) as text,
        mock.patch.dict(os.environ, COLUMNS="84"),
    ):
        main([command, "--help"])
    usage, _, rest = text.getvalue().partition("\n")
    return f"{usage}\n\n{rest[rest.index('╭') :]}"  # the page has the description already


def function_page(name, function, manual):
    command = name.replace("_", "-")
    used = re.compile(rf"offstat\.{name}\(|\$ offstat {command}\s")
    pages = [
        f"[{text.splitlines()[0].removeprefix('# ')}](/{file})"
        for file, text in manual.items()
        if used.search(text)
    ]
    body = described(function, inspect.getdoc(function))
    parts = [f"# {name}\n", directive("function", f"offstat.{name}{signature(function)}", body)]
    if pages:
        parts.append(f"Examples: {'; '.join(pages)}.\n")
    if name in COMMANDS:
        parts.append(f"## offstat {command}\n\n```text\n{command_help(command)}```\n")
    return "\n".join(parts)


def class_page(kind):
    name, parts = kind.__name__, [described(kind, inspect.getdoc(kind)) + "\n"]
    if makers := [x for x in PUBLIC.values() if kind in returned(x)]:
        parts.append(f"Made by {', '.join(map(link, makers))}.\n")
    if issubclass(kind, offstat.Result) and kind is not offstat.Result:
        parts.append(f"It also has the methods of {link(offstat.Result)}, such as `save`.\n")
    for member_name, member in sorted(members(kind).items()):
        if isinstance(member, str):
            parts.append(directive("attribute", member_name, member))
            continue
        body = described(member, inspect.getdoc(getattr(kind, member_name)))
        if inspect.isfunction(member):
            parts.append(directive("method", member_name + signature(member), body))
        else:
            parts.append(directive("attribute", member_name, body))
    heading = f"offstat.{name}" if name in PUBLIC else name
    if name in BUILT_BY_USERS and dataclasses.is_dataclass(kind):
        heading += signature(kind)
    return f"# {name}\n\n" + directive("class", heading, "\n".join(parts), depth=4)


def write_pages(app):
    """Into `docs/reference`, which is not kept in the repository."""
    source = Path(app.srcdir)
    manual = {path.name: path.read_text("utf-8") for path in sorted(source.glob("*.md"))}
    pages = {n: function_page(n, x, manual) for n, x in PUBLIC.items() if not inspect.isclass(x)}
    pages |= {file_of(kind): class_page(kind) for kind in classes()}
    shutil.rmtree(source / "reference", ignore_errors=True)
    (source / "reference").mkdir()
    for name, text in pages.items():
        (source / "reference" / f"{name}.md").write_text(text, encoding="utf-8")


def add_lists(app, page, source):
    """The tables of `reference.md`."""
    if page != "reference":
        return
    functions, kinds = [x for x in PUBLIC.values() if not inspect.isclass(x)], classes()
    for title, things in ("Functions", functions), ("Results and classes", kinds):
        source[0] += f"\n## {title}\n\n| Name | Summary |\n|---|---|\n"
        for thing in things:
            summary = inspect.getdoc(thing).splitlines()[0].replace("|", "\\|")
            source[0] += f"| {link(thing)} | {summary} |\n"
    source[0] += toctree(f"reference/{file_of(thing)}" for thing in (*functions, *kinds))


def link_names(app, page, source):
    """Link a function's name in the manual's text. `mean` or `total` alone may be a plain word."""
    if page.startswith("reference"):
        return

    def linked(match):
        name = match["name"]
        is_function = inspect.isfunction(PUBLIC.get(name))
        return link(PUBLIC[name]) if is_function and ("_" in name or page == "index") else match[0]

    skipped = r"^```(?s:.*?)^```|^#.*|\[[^]\n]*\]\("  # examples, headings and links
    source[0] = re.sub(rf"{skipped}|`(?P<name>[^`\n]+)`", linked, source[0], flags=re.MULTILINE)


def setup(app):
    app.connect("builder-inited", write_pages)
    app.connect("source-read", add_lists)
    app.connect("source-read", link_names)
