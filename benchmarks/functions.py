"""Every public function and its command, on its example at several scales."""

import inspect
import itertools
import pickle
import shutil
import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
import tomli_w
from measuring import OFFSTAT, SEED, Case, best, first_run, kernel_cache, timed, timed_command

import offstat
from offstat._catalogue import COMMANDS
from offstat.workflow.examples import example
from offstat.workflow.examples.base import SECRET

SCALES = {
    "publish": 20, "assess_risk": 50, "suppress": 500, "microaggregate": 100, "tabulate": 100,
    "regress": 20, "read_table": 500, "write_table": 200, "demo": 10, "init": 100, "approve": 10,
    "choose_release": 10, "audit_release": 50, "load_release": 100, "key_frequencies": 500,
    "special_uniques": 200, "recode": 200, "pram": 200, "round_amounts": 200, "add_noise": 200,
    "synthesize": 100, "calibrate": 200, "pseudo_design": 200, "replicate_weights": 50,
    "drop_households": 200, "swap_households": 100, "check_output": 200, "mean": 50, "total": 10,
    "ratio": 20, "quantile": 20, "poverty_rate": 20, "gini": 20, "complete": 10,
    "interval_mean": 200, "link_records": 50, "deduplicate": 20, "match_surveys": 50,
    "decompose": 10, "cluster_series": 100, "round_coordinates": 100, "density": 20,
    "aggregate_areas": 100, "area_estimates": 100, "noisy_counts": 200, "change_support": 10,
    "geoadditive": 10, "factor_analysis": 200, "usual_intake": 10, "simultaneous": 200,
    "learn_network": 100, "read_network": 10, "generate_survey": 200, "generate_people": 100,
    "read_shapes": 100, "write_shapes": 100,
}  # fmt: skip
"""By function, in the order of running, how many times larger its large input is."""
WIDE = ("decompose", "cluster_series")


def measure(name, place):
    small, call = _prepared(name, 1)
    yield {"small": best(call)[0] | _size(small, 1)}
    if name in COMMANDS:
        words = [*OFFSTAT, *_command_line(small)]
        small.reset()
        yield {"command": timed_command(*words)}
    else:
        Path("example.pickle").write_bytes(pickle.dumps(small))
        words = [
            sys.executable,
            "-c",
            "import pickle; pickle.load(open('example.pickle','rb')).run()",
        ]
    if place.is_trial:
        return
    small.reset()
    yield {"first": first_run(*words)}
    scale = SCALES[name]
    if scale > 10:  # the small input would show fixed costs, not growth
        tenth, call = _prepared(name, scale // 10)
        yield {"tenth": best(call, enough=0.5)[0] | _size(tenth, scale // 10)}
    large, call = _prepared(name, scale)
    used, answer = best(call, enough=0.5)
    yield {"large": used | _size(large, scale)}
    if 1 < used["wall"] < 30 and "workers" in _parameters(name):
        yield {"one_worker": timed(partial(call, workers=1))[0]}
    if hasattr(answer, "save") and "out" not in large.options:
        yield {"saving": timed(partial(answer.save, "saved"))[0]}


def warming(place):
    """It fills the cache that the other cases use."""
    if not place.is_trial:
        shutil.rmtree(kernel_cache(), ignore_errors=True)
    yield {"first": timed_command(*OFFSTAT, "warm-up")}


def helping(place):
    runs = [timed_command(*OFFSTAT, "--help") for _ in range(3)]
    yield {"first": runs[0], "command": min(runs, key=lambda run: run["wall"])}


def _parameters(name):
    return inspect.signature(getattr(offstat, name)).parameters


def _fixed(name):
    """The options that make a run repeatable."""
    fixed = {"seed": SEED, "secret": SECRET, "workers": 2}
    return {key: value for key, value in fixed.items() if key in _parameters(name)}


def _folder(scale):
    return Path(f"scale_{scale}").resolve()


def _saveable(made):
    """In a form that a command takes, and whose answer may be published."""
    options = dict(made.options)
    if made.name in ("calibrate", "pseudo_design", "replicate_weights"):
        del options["household"]  # the weights or clusters would show who lives together
    if made.name == "check_output":
        options |= {"output": made.tables[0][["person", options["output"]]], "id": "person"}
    return replace(made, options=options)


def _prepared(name, scale):
    made = _saveable(example(name, folder=_folder(scale), scale=scale, seed=SEED))

    def call(**more):
        answer = made.run(**_fixed(name) | more)
        if isinstance(answer, offstat.Result):
            answer.summary()  # some results put off their work until then
        return answer

    return made, call


def _size(made, scale):
    """Of the first table, or of the file that stands for it."""
    first = made.tables[0] if made.tables else None
    frame = first.data if isinstance(first, offstat.Release) else first
    if isinstance(frame, pd.DataFrame):
        count, unit = (frame.shape[1] - 1, "series") if made.name in WIDE else (len(frame), "")
    elif first is None:
        count, unit = made.options.get("records") or made.options["people"], ""
    elif files := sorted(_folder(scale).rglob("*.csv"), key=lambda file: len(file.parts)):
        with files[0].open("rb") as lines:
            count, unit = sum(1 for _ in lines) - 1, ""
    else:
        count, unit = first.stat().st_size // 1000, "kB"
    return {"scale": scale, "count": count, "unit": unit}


def _command_line(made):
    """The same call as a command, which reads its tables from files and saves its answer."""
    paths = (Path(f"input_{number}") for number in itertools.count())
    words = [made.name.replace("_", "-"), *(_spelt(x, next(paths)) for x in made.tables)]
    saving = {} if made.obstacle or "out" in made.options else {"out": "out", "force": True}
    for key, value in {**made.options, **_fixed(made.name), **saving}.items():
        flag = f"--{key.replace('_', '-')}"
        words.append(flag if value is True else f"{flag}={_spelt(value, next(paths))}")
    return words


def _spelt(value, path):
    if isinstance(value, offstat.Release):
        if value.table.origins:  # it was loaded from a folder
            return _folder(1) / "public"
        value.save(path, secret=SECRET)
    elif hasattr(value, "geometry"):
        offstat.write_shapes(value, path := path.with_suffix(".gpkg"))
    elif isinstance(value, pd.DataFrame):
        offstat.write_table(value, path := path.with_suffix(".csv"))
    elif isinstance(value, Mapping):
        (path := path.with_suffix(".toml")).write_text(tomli_w.dumps(value))
    elif isinstance(value, offstat.Laplace):
        return f"laplace:{value.scale}"
    else:
        return ",".join(map(str, value)) if isinstance(value, list) else value
    return path


CASES = [
    Case("functions", "warm_up", "", warming, 600),
    Case("functions", "--help", "", helping),
    *(Case("functions", name, "", partial(measure, name), 240) for name in SCALES),
]
