"""The manual's tables: the wording in `rows.toml`, filled with the stored figures."""

import tomllib
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

from validation.figures import STORE, decoded, misses

PAGE = Path(__file__).parents[1] / "docs" / "accuracy.md"
WORDING = tomllib.loads(Path(__file__).with_name("rows.toml").read_text("utf-8"))
START, END = "<!-- validation/run.py writes from here -->\n", "<!-- to here -->\n"

PAPERS = {
    "Paper and function": "{paper}: {function}",
    "What we reproduce": "{reproduced}",
    "What we cannot, and why": "{cannot}",
}
METHODS = {"Function": "{function}", "Accuracy": "{accuracy}", "95% intervals cover": "{coverage}"}


def table(columns, rows):
    lines = [list(columns), ["---"] * len(columns)]
    lines += [[" ".join(cell.format(**row).split()) for cell in columns.values()] for row in rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def generated(store=STORE):
    found = {x.stem: decoded(x.read_text("utf-8")) for x in sorted(store.glob("*.json"))}
    modules = defaultdict(SimpleNamespace)
    for name, (rows, _) in found.items():
        module, function = name.split(".")
        setattr(modules[module], function, rows)
    papers, others = (
        [{key: text.format(**modules) for key, text in row.items()} for row in WORDING[kind]]
        for kind in ("paper", "other")
    )
    flags = {name: "; ".join(misses(rows)) for name, (rows, _) in found.items()}
    listed = "".join(f"- `{name}`: {text}.\n" for name, text in flags.items() if text)
    peers = sorted({peer for _, peer in found.values() if peer}, key=str.lower)
    return (
        f"\n## The papers\n\n{table(PAPERS, papers)}"
        f"\n## The default methods\n\n{table(METHODS, others + papers)}"
        f"\nThe peers that ran: {', '.join(peers)}.\n"
        "\n## Flagged figures\n\n" + (listed or "None.\n") + "\n"
    )


def updated(text, store=STORE):
    """The page, with what lies between its markers written again."""
    before, rest = text.split(START)
    return before + START + generated(store) + END + rest.split(END)[1]
