"""The Bayesian Interchange Format (BIF), a text file of a network's levels and tables.

Its names are plain words. Any other name is written as a near word, with the true one in a comment.
"""

import itertools
import json
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from offstat.core.arrays import Floats
from offstat.core.errors import InputError

MOST_BYTES, MOST_CELLS = 50_000_000, 20_000_000
ROUNDING = 0.002
"""How far from 1 a row's probabilities may add up."""

_TOKEN = re.compile(
    r'"[^"\n]*"|//[^\n]*|/\*.*?(?:\*/|\Z)|[{}();\[\]]|[^\s{}();\[\],|"]+', re.DOTALL
)
_SPELLING = "// spelling "
_KEYWORDS = {
    "default",
    "discrete",
    "network",
    "probability",
    "property",
    "table",
    "type",
    "variable",
}


class Family(NamedTuple):
    """A variable. The axes of its table are its parents and then itself."""

    name: str
    levels: Sequence[str]
    parents: Sequence[str]
    table: Floats


def bif_text(families: Sequence[Family]) -> str:
    """The file's text, with every digit of the probabilities."""
    names = dict(zip((x.name for x in families), _words([x.name for x in families]), strict=True))
    words = {x.name: _words(x.levels) for x in families}
    lines = ["network unknown {", "}"]
    for name, levels, _, _ in families:
        listed = ", ".join(words[name])
        lines += [
            f"variable {names[name]} {{",
            f"  type discrete [ {len(levels)} ] {{ {listed} }};",
        ]
        lines += ["}"]
    for name, levels, parents, table in families:
        given = f" | {', '.join(names[x] for x in parents)}" if parents else ""
        lines.append(f"probability ( {names[name]}{given} ) {{")
        rows = itertools.product(*(words[x] for x in parents))
        for row, shares in zip(rows, table.reshape(-1, len(levels)).tolist(), strict=True):
            start = f"({', '.join(row)})" if parents else "table"
            lines.append(f"  {start} {', '.join(map(repr, shares))};")
        lines.append("}")
    for name, levels, _, _ in families:
        if [names[name], *words[name]] != [name, *levels]:
            lines.append(_SPELLING + json.dumps([names[name], name, *levels]))
    return "\n".join([*lines, ""])


def read_bif(path: Path) -> list[Family]:
    """Read a file, which may come from a stranger. Whether it has a cycle is not checked."""
    try:
        if not path.is_file() or path.stat().st_size > MOST_BYTES:
            raise InputError(
                f"Cannot read {path.name}: there is no such file, or it is past the limit of "
                f"{MOST_BYTES:,} bytes."
            )
        tokens = _TOKEN.findall(path.read_text("utf-8-sig"))
    except (OSError, UnicodeError):
        raise InputError(f"Cannot read {path.name} as UTF-8 text. Give a BIF file.") from None
    try:
        families = _families([x for x in tokens if not x.startswith(("//", "/*"))])
        return _respelt(families, [x for x in tokens if x.startswith(_SPELLING)])
    except InputError as error:
        raise InputError(f"{path.name} is not a valid BIF file: {error}.") from None


def _words(texts: Sequence[str]) -> list[str]:
    words: dict[str, None] = {}
    for text in texts:
        plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
        word = re.sub(r"\W+", "_", plain).strip("_")
        if not word[:1].isalpha() or word in _KEYWORDS:
            word = f"x{word}"
        numbered = (f"{word}_{number}" for number in itertools.count(2))
        words[next(x for x in itertools.chain([word], numbered) if x not in words)] = None
    return list(words)


def _blocks(tokens: list[str]) -> Iterator[tuple[list[str], list[list[str]]]]:
    """The words before each outer pair of braces, and those of each statement inside it."""
    head: list[str] = []
    body: list[list[str]] = [[]]
    depth = 0
    for token in tokens:
        depth += (token == "{") - (token == "}")
        if token == "}" and depth <= 0:
            yield head, [words for words in body if words and words[0] != "property"]
            head, body = [], [[]]
        elif token == ";":
            body.append([])
        elif token not in ("{", "}", "[", "]") and (depth or token not in ("(", ")")):
            (body[-1] if depth else head).append(token.strip('"'))
    if depth or head:
        raise InputError("its braces do not match")


def _families(tokens: list[str]) -> list[Family]:
    levels: dict[str, list[str]] = {}
    laws: dict[str, tuple[list[str], list[list[str]]]] = {}
    for head, body in _blocks(tokens):
        match head, body:
            case ["variable", name], [["type", "discrete", size, *listed]] if name not in levels:
                if not listed or not size == str(len(listed)) == str(len(set(listed))):
                    raise InputError(f"{name!r} does not list {size} different levels")
                levels[name] = listed
            case ["probability", name, *parents], _ if name not in laws:
                laws[name] = parents, body
            case ["network", *_], _:
                pass
            case _:
                raise InputError(f"the block {' '.join(head[:2])[:60]!r} is unknown or repeated")
    named = {*laws, *(name for parents, _ in laws.values() for name in parents)}
    if stray := (named - levels.keys()) | (levels.keys() - laws.keys()):
        raise InputError(f"{min(stray)!r} needs both a variable block and a probability block")
    if not levels:
        raise InputError("it has no variable")
    sides = {name: [levels[x] for x in (*laws[name][0], name)] for name in levels}
    if sum(math.prod(map(len, axes)) for axes in sides.values()) > MOST_CELLS:
        raise InputError(f"its tables are past the limit of {MOST_CELLS:,} cells")
    for name, (parents, _) in laws.items():
        if len(set(parents)) < len(parents) or len(parents) > 30:
            raise InputError(f"{name!r} has a parent twice, or over 30 parents")
    return [Family(x, levels[x], laws[x][0], _table(x, sides[x], laws[x][1])) for x in levels]


def _table(name: str, sides: list[list[str]], body: list[list[str]]) -> Floats:
    shape = [len(side) for side in sides]
    table, default = np.full(shape, np.nan), np.full(shape[-1], np.nan)
    try:
        for kind, *words in body:
            if kind == "table":  # the child's level changes slowest, and the last parent's fastest
                table = np.moveaxis(np.array(words, float).reshape(shape[-1], *shape[:-1]), 0, -1)
            elif kind == "default":
                default = np.array(words, float).reshape(shape[-1])
            else:
                end = words.index(")")
                row = tuple(x.index(word) for x, word in zip(sides[:-1], words[:end], strict=True))
                table[row] = np.array(words[end + 1 :], float).reshape(shape[-1])
    except ValueError:
        raise InputError(f"a row in the table of {name!r} does not fit its levels") from None
    table = np.where(np.isnan(table).all(axis=-1, keepdims=True), default, table)
    if not ((table >= 0) & (table <= 1)).all() or (abs(table.sum(axis=-1) - 1) > ROUNDING).any():
        raise InputError(f"a row in the table of {name!r} is missing or does not add up to 1")
    return table


def _respelt(families: list[Family], comments: list[str]) -> list[Family]:
    true = {x.name: [x.name, *x.levels] for x in families}
    try:
        for comment in comments:
            word, *texts = json.loads(comment.removeprefix(_SPELLING))
            is_whole = len(texts) == len(true[word]) == len(set(texts[1:])) + 1
            if not is_whole or not all(isinstance(x, str) and x.encode() for x in texts):
                raise ValueError
            true[word] = texts
        if len({texts[0] for texts in true.values()}) < len(true):
            raise ValueError
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError("a spelling comment does not fit its variable; delete it") from None
    return [
        Family(true[name][0], true[name][1:], [true[x][0] for x in parents], table)
        for name, _, parents, table in families
    ]
