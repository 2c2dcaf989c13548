"""The audit inside `publish`: of the folder just written, for each of the job's intruders."""

from pathlib import Path

from numpy.random import Generator

from offstat.core.arrays import Ints
from offstat.core.parallel import Pool
from offstat.io.table import Table
from offstat.protect.risk.guessing import unsynthesized
from offstat.protect.risk.intruder import Exposure
from offstat.release.loading import read_release
from offstat.release.release import Release
from offstat.workflow.audit.files import Files
from offstat.workflow.audit.judging import run_audit
from offstat.workflow.audit.matching import Knowledge, Risks
from offstat.workflow.audit.result import Audit
from offstat.workflow.scene import Scene
from offstat.workflow.threats import Threat
from offstat.workflow.trials import Trial


def audit_folder(
    folder: Path,
    scene: Scene,
    trial: Trial,
    order: Ints,
    register: Table | None,
    rng: Generator,
    pool: Pool,
) -> Audit:
    """`order` is that in which the trial's release was written."""
    release, roles = trial.release, scene.roles
    assert release is not None
    source, original = release.input_rows[order], scene.original.table
    files = Files.of(
        read_release(folder, compact=True), original, roles.keys, roles.job.household, source, rng
    )
    intruders = [
        _knowledge(threat, exposure, release, source)
        for threat, exposure in zip(scene.threats, trial.exposures, strict=True)
    ]
    id = roles.id if register is not None and roles.id in register.frame else None
    return run_audit(files, intruders, register, id, scene.threats[0].survey.weights, rng, pool)


def _knowledge(threat: Threat, exposure: Exposure, release: Release, source: Ints) -> Knowledge:
    """An intruder who knows any one amount is given the most telling."""
    amounts = threat.amounts
    if by_amount := {name: x.bound for name, x in exposure.by_amount.items() if name}:
        amounts = [max(by_amount, key=by_amount.__getitem__)]
    shown = (
        threat.on_keys(release).risk[source] if amounts or release.draws else exposure.risk[source]
    )
    whole = threat.on_keys(unsynthesized(release)).risk[source] if release.draws else shown
    keys = list(threat.survey.columns)
    return Knowledge(
        threat.name, keys, amounts, threat.limits, exposure.correct, Risks(shown, whole)
    )
