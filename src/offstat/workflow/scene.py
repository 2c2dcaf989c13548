"""What all the candidates of one choice share, and how a candidate is built in it."""

import contextlib
import functools
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from offstat.core.checks import require_names
from offstat.core.errors import InputError, UnsafeError, quietly
from offstat.core.parallel import Pool, checkpoint
from offstat.core.secrecy import Secret
from offstat.protect.households import without
from offstat.protect.structure import rederived
from offstat.protect.suppression.rosters import TooRare
from offstat.release.release import Release
from offstat.workflow.bands import within_rules
from offstat.workflow.editions import Edition
from offstat.workflow.job import STEPS, Limits
from offstat.workflow.roles import Roles
from offstat.workflow.threats import Threat
from offstat.workflow.utility import Yardstick

Steps = Sequence[Mapping[str, Any]]


class Scene(NamedTuple):
    """All that the candidates have in common. The first threat is the job's own."""

    original: Release
    roles: Roles
    threats: Sequence[Threat]
    yardstick: Yardstick
    secret: Secret
    seed: int
    pool: Pool
    earlier: Edition | None = None

    @property
    def limits(self) -> Limits:
        """The job's own."""
        return self.threats[0].limits


def build(scene: Scene, steps: Steps, locked: Sequence[str] = ()) -> Release:
    """Apply a candidate's steps, if possible without a blank in a calibration margin."""
    job = scene.roles.job
    margins = [name for key in job.calibrate for name in (key, *key.split(":"))]
    if margins and not job.publish_households:  # with rosters, it would cost many households
        with contextlib.suppress(UnsafeError):
            return _built(scene, steps, [*locked, *margins])
    return _built(scene, steps, locked)


def _built(scene: Scene, steps: Steps, locked: Sequence[str]) -> Release:
    """Without the households that the steps cannot hide."""
    household, dropped = scene.roles.job.household, np.zeros(len(scene.original.table), np.bool_)
    while True:
        release = (
            without(scene.original, str(household), dropped) if dropped.any() else scene.original
        )
        try:
            for step in steps:
                for arguments in _arguments(scene, release, step, locked):
                    release = _applied(scene.earlier, release, step["step"], arguments)
        except TooRare as error:
            dropped[release.input_rows[error.rows]] = True
        else:
            release = rederived(release, scene.roles.derived, household)
            return scene.earlier.with_earlier_figures(release) if scene.earlier else release


def _applied(
    earlier: Edition | None, release: Release, kind: str, arguments: Mapping[str, Any]
) -> Release:
    checkpoint()
    if earlier is not None and kind in ("recode", "round_amounts"):
        names = [arguments["column"]] if kind == "recode" else arguments["columns"]
        return functools.reduce(earlier.recoded, names, release)
    with quietly():
        release = STEPS[kind](release, **arguments)
    return earlier.regrouped(release) if earlier and kind == "microaggregate" else release


def _arguments(
    scene: Scene, release: Release, step: Mapping[str, Any], locked: Sequence[str]
) -> Iterator[dict[str, Any]]:
    """A step's arguments with those that the job supplies; twice, for people and for households."""
    roles, job, kind = scene.roles, scene.roles.job, step["step"]
    supplied = {"secret": scene.secret.text, "seed": scene.seed, "id": roles.id}
    defaults = {"columns": roles.amounts, "keys": roles.keys}
    takes = inspect.signature(STEPS[kind]).parameters
    arguments = {name: x for name, x in {**defaults, **step, **supplied}.items() if name in takes}
    if kind == "synthesize":  # a derived column could not follow its source through the copies
        locked = [*locked, *(name for rule in roles.derived.values() for name in rule.columns)]
        arguments |= {"given": [*roles.kept, *roles.amounts, *roles.derived]}
        arguments |= {"workers": scene.pool.workers}
    if kind in ("suppress", "synthesize"):
        if "keys" not in step and len(roles.key_sets) > 1 and kind == "suppress":
            arguments["keys"] = roles.key_sets
        keys = arguments["keys"]
        named = set(np.hstack(keys)) if keys and isinstance(keys, list) else set()
        own = require_names("locked", arguments.get("locked"), least=0)
        extra = [key for key in (*locked, *roles.locked) if key in named]
        arguments["locked"] = list(dict.fromkeys([*own, *extra]))
        if job.publish_households or arguments.get("method", "pooled") == "pooled":
            arguments |= {"household": job.household, "publish_households": job.publish_households}
        yield arguments
    elif kind in ("drop_households", "swap_households"):
        if not job.publish_households:
            raise InputError(f"The step {kind} needs publish_households = true.")
        yield {**arguments, "household": job.household}
    elif "column" in takes:
        is_shared = {arguments["column"], arguments.get("by"), arguments.get("strata")} <= {
            *roles.shared,
            None,
        }
        arguments["household"] = job.household if is_shared else None
        yield within_rules(arguments, release, roles) if kind == "recode" else arguments
    else:
        if kind == "microaggregate" and job.household is not None:
            arguments.setdefault("keep_signs", True)
        columns = require_names("columns", arguments["columns"])
        if own := [name for name in columns if name not in roles.shared]:
            yield {**arguments, "columns": own}
        if shared := [name for name in columns if name in roles.shared]:
            if "strata" in arguments:
                strata = require_names("strata", arguments["strata"], least=0)
                arguments["strata"] = [name for name in strata if name in roles.shared]
            yield {**arguments, "columns": shared, "household": job.household}
