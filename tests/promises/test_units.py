"""Rescaling amounts, renaming categories and reordering rows, all at once, change no conclusion."""

import re
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

import offstat

from .catalogue import edited, every, gives, has_input, run, takes, with_frames

FACTOR = 1e-6
EXEMPT = {
    "approve": "It copies bytes.",
    "init": "It names columns, and concludes nothing.",
    "read_network": "Its input is a model, which has no units.",
}
HAS_TIES = ("suppress",)
UNITLESS = {"weight", "count", "last_census"}
"""These count people."""
SPELT = {"month", "given_name", "surname", "born", "address", "postcode", "id"}
"""These are texts whose spelling is their meaning."""
LIMITS = ("top", "bottom", "width", "base", "grid", "below", "above")
"""The options that are in their column's units."""
TAG = re.compile("[a-z]{4}~")


def renamed(level, *, keeps_order):
    """A tag before the name reverses the levels' order, unless that would change a base level."""
    tag = "".join(chr(122 - (ord(x) - 97) % 26) for x in level.lower().ljust(4, "a")[:4])
    return f"{'same' if keeps_order else tag}~{level}"


def restated(call, *, keeps_order):
    """The same call on the same facts, put in another way."""
    scaled, levels = set(), set()

    def frame_of(frame):
        frame = frame.sample(frac=1, random_state=2)
        for name in frame.columns.difference([*UNITLESS, *SPELT]):
            if frame[name].dtype == float:
                frame[name] *= FACTOR
                scaled.add(name)
            elif frame[name].dtype == "str":
                names = {x: renamed(x, keeps_order=keeps_order) for x in frame[name].dropna()}
                frame[name] = frame[name].map(names)
                levels.update(names)
        return frame

    def option(value):
        if isinstance(value, dict):
            return {option(key): option(x) for key, x in value.items()}
        if isinstance(value, list):
            return list(map(option, value))
        is_level = isinstance(value, str) and value in levels
        return renamed(value, keeps_order=keeps_order) if is_level else value

    call = with_frames(call, frame_of)
    options = option(dict(call.options))
    if scaled & {options.get(key) for key in ("column", "x", "intake")}:
        options |= {x: np.multiply(options[x], FACTOR).tolist() for x in LIMITS if x in options}
    return replace(call, options=options)


def as_at_first(label):
    """Without the tags, and with each number's powers of `FACTOR` taken out."""

    def without_units(number):
        digits, power = f"{float(number[0]):.6e}".split("e")
        return f"{digits}e{int(power) % 6}"

    return re.sub(r"\d+(\.\d+)?(e[+-]\d+)?", without_units, TAG.sub("", str(label)))


def described(frame):
    """Each column's mean and spread, or its shares, with their sampling errors."""
    rows = {}
    for name, column in frame.items():
        if column.dtype.kind in "iuf":
            rows[name, "blank"] = column.isna()
            rows[name, "mean"] = column.dropna().astype(float)
            rows[name, "spread"] = (rows[name, "mean"] - column.mean()).abs()
        elif column.nunique() < 30:
            rows |= {(name, x): y for x, y in pd.get_dummies(column, dummy_na=True).items()}
    return pd.DataFrame(
        [(x.mean(), x.sem()) for x in rows.values()], list(rows), ["estimate", "sd"]
    )


def conclusions(answer):
    """Estimates with their errors, by label."""
    match answer:
        case offstat.Release():
            table = described(answer.data)
        case pd.DataFrame():
            table = described(answer)
        case list():
            table = described(pd.concat(answer)).eval(f"sd = sd * {len(answer) ** 0.5}")
        case _:
            table = answer.summary()
    return table.set_axis(list(map(as_at_first, table.index))).sort_index()


def concludes(name):
    return has_input(name) and not gives(name, offstat.Table, offstat.Shapes, type(None))


def allowed(name, found):
    """How far ties and Monte Carlo error may move each figure."""
    if gives(name, offstat.Release) and takes(name, "secret", "epsilon"):
        return 5 * found["sd"]  # each record meets another draw
    if takes(name, "seed", "secret") or name in HAS_TIES:
        return found["sd"].where(found["sd"] > 0, found["estimate"].abs() ** 0.5)
    return 0.02 * (name == "check_output")  # it also tries log(1 + x), as a requester might


@every(concludes, but=EXEMPT)
def test_units_names_and_order_change_no_conclusion(name, baseline, tmp_path):
    edit = partial(restated, keeps_order=takes(name, "formula"))
    answer = run(edited(baseline.call, edit, tmp_path))
    for verdict in ("verdict", "chosen"):
        assert getattr(answer, verdict, None) == getattr(baseline.answer, verdict, None)
    first, second = conclusions(baseline.answer), conclusions(answer)
    assert first.index.equals(second.index)
    sizes = [x["estimate"].abs() + x["sd"] + 1e-300 for x in (first, second)]
    second = second.div(FACTOR ** np.round(np.log(sizes[1] / sizes[0]) / np.log(FACTOR)), axis=0)
    slack = allowed(name, first) + 1e-6 * sizes[0]
    for column in ("estimate", "sd"):
        assert list(first.index[~((second[column] - first[column]).abs() <= slack)]) == []
