"""The tables of docs/performance.md, from the stored results."""

import math
import re
from collections import defaultdict

from awkward import FUNCTIONS

SIZED = (
    "read_table", "key_frequencies", "suppress", "microaggregate", "synthesize",
    "tabulate", "regress", "link_records",
)  # fmt: skip
TARGETS = (10_000_000, 100_000_000)


def tables(results):
    """By marker, the Markdown for `results`: each case with what is stored for it."""
    of = defaultdict(list)
    for case, found in results:
        of[case.table].append((case, found))
    machines = dict.fromkeys(found["machine"] for _, found in results)
    return {
        "machine": "\n\n".join(machines),
        "functions": _functions(of["functions"], of["peers"]),
        "peers": _peers(of["peers"]),
        "shapes": _shapes(of["shapes"]),
        "census": _census(of["census"]),
        "sizing": _sizing(of["functions"], of["census"]),
    }


def write(page, texts):
    """Replace what lies between each table's markers. A table with no results is left as it is."""
    content = page.read_text(encoding="utf-8")
    for name, text in texts.items():
        start, end = f"<!-- {name} -->\n", f"<!-- end of {name} -->"
        before, rest = content.split(start)
        if text:
            content = f"{before}{start}\n{text}\n\n{rest[rest.index(end) :]}"
    page.write_text(content, encoding="utf-8")


def number(value):
    """To two significant figures, without an exponent."""
    if not value:
        return ""
    rounded = float(f"{value:.2g}")
    return f"{rounded:,.{max(0, 1 - math.floor(math.log10(abs(rounded))))}f}"


def _grid(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else ""


def _two_sizes(found):
    """The largest input, and the one a tenth its size."""
    return (found.get("tenth") or found["small"], found["large"]) if "large" in found else None


def _exponent(lesser, greater, size="scale"):
    return math.log(greater["cpu"] / lesser["cpu"]) / math.log(greater[size] / lesser[size])


def _functions(results, comparisons):
    ratios = defaultdict(list)
    for case, found in comparisons:
        ratios[case.function] += filter(None, (_ratio(x, found) for x in found.get("ours", ())))
    rows = []
    for case, found in results:
        wall = defaultdict(str, {k: number(x["wall"]) for k, x in found.items() if type(x) is dict})
        small, large, sizes = found.get("small"), found.get("large"), _two_sizes(found)
        heavy, alone = large or (None if small else found.get("first")), found.get("one_worker")
        inputs = " and ".join(f"{x['count']:,}" for x in (small, large) if x)
        own = ratios[case.function]
        rows.append(
            [
                f"`{case.function}`" + f" ({found.get('failure')})" * ("failure" in found),
                f"{inputs} {small['unit']}".strip() if small else "",
                *(wall[name] for name in ("first", "command", "small", "large")),
                number(heavy and heavy["cpu"]),
                number(alone and alone["wall"] / large["wall"]),
                f"{heavy['mb']:,.0f}" if heavy else "",
                f"{_exponent(*sizes):.1f}" if sizes else "",
                wall["saving"],
                " to ".join(dict.fromkeys(map(number, (min(own), max(own))))) if own else "",
            ]
        )
    header = "Function, Rows, First run, Command, Small, Large, CPU, Speed-up, MB, Growth, Saving"
    return _grid([*header.split(", "), "Peer"], rows)


def _cost(timing):
    return timing["seconds"] / (timing["draws"] or 1)


def _ratio(ours, found):
    return min(map(_cost, found["theirs"])) / _cost(ours) if found.get("theirs") else None


def _answer(timing):
    rate = timing["draws"] and f"{number(1 / _cost(timing))} effective draws a second"
    return rate or timing["answer"]


def _peers(results):
    rows = []
    for case, found in results:
        name = [f"`{case.function}`", case.title]
        for ours in found.get("ours", ()):
            tool = ", ".join(filter(None, ["offstat", ours["tool"]]))
            ratio = _ratio(ours, found)
            cause = case.cause if ratio and ratio < 2 else ""
            rows.append([*name, tool, number(ours["seconds"]), number(ratio), _answer(ours), cause])
            name = ["", ""]
        for theirs in found.get("theirs", ()):
            seconds = number(theirs["seconds"])
            rows.append([*name, theirs["tool"], seconds, "", _answer(theirs), ""])
        if "failure" in found:
            rows.append([*name, "", "", "", found["failure"], ""])
    return _grid(["Function", "Case", "Tool", "CPU", "Ratio", "Answer", "Why under 2"], rows)


def _shapes(results):
    cells, refusals = defaultdict(dict), defaultdict(list)
    for case, found in results:
        cell = found.get("failure") or number(found["call"]["wall"])
        if "refusal" in found:
            cell = f"refuses in {cell}"
            reason = re.split(r"(?<=\.) ", found["refusal"])[0]
            refusals[reason].append(f"`{case.function}` ({case.title})")
        elif "failure" not in found:
            cell += f" ({found['call']['mb']:,.0f})"
        cells[case.title][case.function] = cell
    rows = [[title, *(row.get(name, "") for name in FUNCTIONS)] for title, row in cells.items()]
    reasons = [f'- {", ".join(names)}: "{reason}"' for reason, names in refusals.items()]
    grid = _grid(["Shape", *(f"`{name}`" for name in FUNCTIONS)], rows)
    return "\n".join([grid, "", *reasons]).strip()


def _census(results):
    rows = [
        [case.title, found["failure"], "", ""]
        if "failure" in found
        else [case.title, *(f"{found['command'][key]:,.0f}" for key in ("wall", "cpu", "mb"))]
        for case, found in results
    ]
    return _grid(["`offstat publish`, 6 keys", "Wall", "CPU", "MB"], rows)


def extrapolated(lesser, greater, records):
    """Seconds and megabytes: on the line through two sizes, or by the exponent if that is more."""
    steps = (records - greater["count"]) / (greater["count"] - lesser["count"])
    seconds, megabytes = (
        greater[key] + steps * max(greater[key] - lesser[key], 0) for key in ("wall", "mb")
    )
    power = greater["wall"] * (records / greater["count"]) ** _exponent(lesser, greater, "count")
    return max(seconds, power), megabytes


def _duration(seconds):
    size, unit = (3600, "h") if seconds > 5400 else (60, "min") if seconds > 90 else (1, "s")
    return f"{number(seconds / size)} {unit}"


def _sizing(functions, census):
    measured = {f"`{c.function}`": _two_sizes(x) for c, x in functions if c.function in SIZED}
    if len(runs := [found["command"] for _, found in census if "command" in found]) == 2:
        measured["`offstat publish`, 6 keys"] = runs
    rows = []
    for name, sizes in measured.items():
        if sizes:
            guesses = [extrapolated(*sizes, records) for records in TARGETS]
            cells = [f"{_duration(time)}, {number(mb / 2**10)} GB" for time, mb in guesses]
            rows.append([name, f"{sizes[1]['count']:,}", *cells])
    return _grid(["Function", "Measured up to", *(f"{n:,}, extrapolated" for n in TARGETS)], rows)
