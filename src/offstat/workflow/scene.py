"""What all the candidates of one choice share, and how a candidate is built in it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from offstat.core.cells import find_cells, side_by_side
from offstat.core.checks import require_names
from offstat.core.errors import quietly
from offstat.core.parallel import Pool, checkpoint
from offstat.core.secrecy import Secret
from offstat.protect.risk.intruder import Intruder
from offstat.release.release import Release
from offstat.workflow.job import STEPS, Limits
from offstat.workflow.utility import Yardstick


class Roles(NamedTuple):
    """What the job says of its columns. `kept` includes the sensitive and the exact ones."""

    keys: list[str]
    amounts: list[str]
    kept: list[str]
    sensitive: list[str]
    exact: list[str]
    strata: str | None
    cluster: str | None
    household: str | None
    design_weight: str | None


class Scene(NamedTuple):
    """All that the candidates have in common."""

    original: Release
    roles: Roles
    limits: Limits
    intruder: Intruder
    yardstick: Yardstick
    secret: Secret
    seed: int
    pool: Pool


def build(scene: Scene, steps: Sequence[Mapping[str, Any]], locked: Sequence[str] = ()) -> Release:
    """Apply a candidate's steps, by default to the job's keys or amounts."""
    release = scene.original
    for step in steps:
        checkpoint()
        arguments = {name: value for name, value in step.items() if name != "step"}
        if step["step"] == "pram":
            arguments["secret"] = scene.secret.text
        if step["step"] == "suppress":
            keys = arguments.setdefault("keys", scene.roles.keys)
            named = set(np.hstack(keys)) if keys and isinstance(keys, list) else set()
            own = require_names("locked", arguments.get("locked"), least=0)
            extra = [key for key in (*locked, scene.roles.strata) if key in named]
            arguments["locked"] = list(dict.fromkeys([*own, *extra]))
        if step["step"] == "microaggregate":
            arguments = {"columns": scene.roles.amounts, **arguments, "seed": scene.seed}
            arguments["household"] = _shared_by(scene.roles.household, release, arguments)
        with quietly():
            release = STEPS[step["step"]](release, **arguments)
    return release


def _shared_by(household: str | None, release: Release, arguments: Mapping[str, Any]) -> str | None:
    """The household column, if its members share everything that a microaggregation groups by."""
    if household is None:
        return None
    table = release.table
    names = [
        x
        for name in ("columns", "strata")
        for x in require_names(name, arguments.get(name), least=0)
    ]
    homes = table.groups(household)
    codes = [homes.codes, *(table.categories(table.find(name)).codes for name in names)]
    return household if len(find_cells(side_by_side(codes)).size) == homes.size else None
