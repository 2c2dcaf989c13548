"""How each type of argument is written on a command line."""

import os
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin

from offstat.core.errors import InputError
from offstat.release.privacy import Gaussian, Laplace, PrivacyNoise


class Option(NamedTuple):
    """The type that the parser sees, how its value becomes the argument, and a hint."""

    type: Any
    read: Callable[[Any], Any] = lambda value: value
    hint: str = ""


def option_for(name: str, annotation: Any) -> Option:
    """Choose the spelling from the argument's type."""
    kinds = [kind for kind in alternatives(annotation) if kind is not NoneType]
    if object in kinds:
        return Option(str, _file_or_columns, "Write as a file, or as columns of the data: a,b,c.")
    if any(kind is Path or get_origin(kind) is os.PathLike for kind in kinds):
        return Option(Path)
    if Laplace in kinds:
        return Option(str, _noise, "Write as laplace:SCALE or gaussian:SD.")
    if len(kinds) == 1 and (kinds[0] in (bool, int, float, str) or get_origin(kinds[0]) is Literal):
        return Option(kinds[0])
    if str in kinds:
        return Option(str)
    items = [get_args(kind)[0] for kind in kinds if get_origin(kind) is Sequence]
    inner = [get_args(item)[0] for item in items if get_origin(item) is Sequence]
    plain = [item for item in (*items, *inner) if item in (str, float)]
    tables = any(get_origin(kind) is Mapping for kind in (*kinds, *items))

    def read(text: str) -> object:
        if float in kinds and not plain and "=" not in text and not text.endswith(".toml"):
            return _number(name, text)
        if not plain or (tables and ("=" in text or text.endswith(".toml"))):
            return _toml(name, text)
        rows = [_split(name, row, plain[0]) for row in (text.split(";") if inner else [text])]
        return rows if len(rows) > 1 or plain[0] not in items else rows[0]

    hints = ["a number"] * (float in kinds)
    hints += ["a,b,c"] * bool(set(plain) & set(items)) + ["a,b;c,d"] * bool(inner)
    hints += ["TOML, inline or as a file"] * tables
    return Option(str, read, f"Write as {' or '.join(hints)}.")


def alternatives(annotation: Any) -> Iterator[Any]:
    """The members of a union, or the type itself."""
    if get_origin(annotation) in (Union, UnionType):
        for member in get_args(annotation):
            yield from alternatives(member)
    else:
        yield annotation


def _file_or_columns(text: str) -> object:
    return Path(text) if Path(text).exists() else _split("The columns", text, str)


def _split(name: str, text: str, kind: Callable[[str], object]) -> list[object]:
    try:
        return [kind(item.strip()) for item in text.split(",") if item.strip()]
    except ValueError:
        raise InputError(f"{name} must be numbers with commas between them.") from None


def _number(name: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{name} must be a number.") from None


def _noise(text: str) -> PrivacyNoise:
    law, _, size = text.casefold().partition(":")
    if law not in ("laplace", "gaussian") or not size:
        raise InputError("noise must be written like laplace:48 or gaussian:68.")
    return (Laplace if law == "laplace" else Gaussian)(_number("The size of the noise", size))


def _toml(name: str, text: str) -> object:
    """A file's content, or its part that is named like the option, or an inline value."""
    try:
        if not text.endswith(".toml"):
            return tomllib.loads(f"x = {text if text.startswith(('[', '{')) else f'{{{text}}}'}")[
                "x"
            ]
        content = tomllib.loads(Path(text).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {Path(text).name}: {error.strerror}.") from None
    except (UnicodeError, tomllib.TOMLDecodeError):
        raise InputError(
            f"{name} must be TOML, such as 'a = 1, b = [2, 3]', or a .toml file."
        ) from None
    return content.get(name, content.get(name.removesuffix("s"), content))
