"""Choosing public functions by their signatures, and changing their examples' input."""

import inspect
from contextlib import ExitStack
from dataclasses import replace
from typing import get_args, get_type_hints
from unittest import mock

import pandas as pd
import pytest

import offstat
from offstat.release.steps import Calibration, StandIn
from offstat.workflow.examples import NAMES, example

SECRET = "5ec2e7" * 8


def takes(name, *parameters):
    """Whether the function has any of these parameters."""
    return any(x in inspect.signature(getattr(offstat, name)).parameters for x in parameters)


def kinds(name):
    """The types that the function may return."""
    hint = get_type_hints(getattr(offstat, name))["return"]
    return get_args(hint) or (hint,)


def gives(name, *wanted):
    return any(issubclass(kind, wanted) for kind in kinds(name))


def has_input(name):
    """Inputs are the positional parameters."""
    parameters = inspect.signature(getattr(offstat, name)).parameters.values()
    return any(x.kind != x.KEYWORD_ONLY for x in parameters)


def every(rule=lambda name: True, *, but=()):
    """Run a test for each public function that meets the rule.

    `demo` is left out everywhere: it is `publish` on generated data, with a fresh secret.
    """
    assert set(but) <= set(NAMES)
    names = [x for x in NAMES if rule(x) and x not in (*but, "demo")]
    return pytest.mark.parametrize("name", names)


def run(call, **more):
    """Make the call with fixed randomness and one worker, unless `more` says otherwise."""
    usual = {"seed": 1, "secret": SECRET, "workers": 1} | more
    return call.run(**{key: x for key, x in usual.items() if takes(call.name, key)})


def frames_of(call):
    return [x for x in (*call.tables, *call.options.values()) if isinstance(x, pd.DataFrame)]


def with_frames(call, change):
    """The call with `change(frame)` for each frame among its arguments."""

    def changed(value):
        return change(value) if isinstance(value, pd.DataFrame) else value

    options = {key: changed(value) for key, value in call.options.items()}
    return replace(call, tables=tuple(map(changed, call.tables)), options=options)


def edited(call, edit, folder):
    """`edit(call)`. If its input is a release or a file, the call that made that is edited."""
    if frames_of(call):
        return edit(call)

    def editing(name):
        function = getattr(offstat, name)

        def stand_in(*tables, **options):
            inner = edit(replace(call, name=name, tables=tables, options=options))
            return function(*inner.tables, **inner.options)

        return stand_in

    with ExitStack() as stack:
        for maker in [x for x in NAMES if gives(x, offstat.Release, type(None))]:
            stack.enter_context(mock.patch.object(offstat, maker, editing(maker)))
        return example(call.name, folder=folder)


def contents(folder):
    """Everything in a folder, with each file's bytes."""
    return {x.relative_to(folder): x.is_file() and x.read_bytes() for x in folder.rglob("*")}


def target_of(call):
    return call.options.get("out") or call.tables[-1]


def aimed(call, target):
    """The call of a function that writes, with another target."""
    if "out" in call.options:
        return replace(call, options={**call.options, "out": target})
    return replace(call, tables=(*call.tables[:-1], target))


def ready(answer):
    """A design that shows who lives together can be saved only with its households."""
    steps = getattr(answer, "mechanism", ())
    homes = [x.household for x in steps if isinstance(x, Calibration | StandIn) and x.household]
    return answer.cleared_for_public(exact=homes[:1]) if homes else answer
