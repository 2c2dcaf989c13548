"""`publish`: run a job file, and write the public and the confidential folder."""

import functools
import json
import platform
import shutil
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import msgspec
import tomli_w

from offstat import __version__
from offstat.analyse.completion import add_copies
from offstat.core.draws import generator
from offstat.core.errors import InputError, UnsafeError
from offstat.core.parallel import ExecutorLike, Pool
from offstat.core.progress import announce
from offstat.core.secrecy import Secret, SecretLike
from offstat.io.files import PathLike
from offstat.io.folders import CONFIDENTIAL, DRAFT, PUBLIC, SECRET, new_folder, require_free
from offstat.io.table import Table
from offstat.io.writing import require_formats
from offstat.release.package import checksum
from offstat.workflow.approving import RECEIPT, checksums, receipt
from offstat.workflow.audit.published import audit_folder
from offstat.workflow.choice import Choice
from offstat.workflow.editions import RECORD, VALUES, Record, secret_of, write_values
from offstat.workflow.estimands import Wanted
from offstat.workflow.job import Estimand, Job, Scenario, parse, read_job
from offstat.workflow.planning import Plan, choose, next_choice
from offstat.workflow.reading import read_data, read_register

LIBRARIES = ("numpy", "scipy", "pandas", "numba")
MOST_AUDITS = 3
"""If so many candidates fail, the job is at fault, and more tries would only wait for luck."""


class NoSafeRelease(UnsafeError):
    """No candidate met the limits. `choice` holds their scores."""

    def __init__(self, message: str, choice: Choice | None = None) -> None:
        super().__init__(message)
        self.choice = choice


def publish(
    job: PathLike,
    *,
    out: PathLike,
    draft: bool = False,
    corrects: PathLike | None = None,
    force: bool = False,
    secret: SecretLike | None = None,
    workers: int | None = None,
    executor: ExecutorLike | None = None,
) -> Choice:
    """Measure the risk, try protections, choose the most useful safe one, and write it.

    `out/public` may be published. `out/confidential` holds the full report, each record's risk,
    the secret, and the chosen steps as a job. If the written files fail their audit, the next safe
    candidate is tried. If none is left, only that folder is kept, and an error says why.

    Parameters
    ----------
    job
        The job file, such as `offstat init` writes.
    out
        The folder to write.
    draft
        Write only `out/confidential`, with the release inside it for review. `approve` releases it.
    corrects
        The folder of an earlier edition of the same records. Its steps, draws and blanks are kept.
    force
        Replace the folder of an earlier run.
    secret
        An earlier run's secret, to repeat it exactly. By default it is fresh.
    workers
        The number of threads; by default, one for each core.
    executor
        Runs the chains and candidates in place of threads.
    """
    earlier = None if corrects is None else Path(corrects)
    if earlier is not None and secret is not None:
        raise InputError("A corrected edition takes the earlier one's secret. Leave out secret.")
    key = Secret.of(secret) if earlier is None else secret_of(earlier)
    run = Run(Path(out), key, Pool(workers, executor), force, draft, earlier)
    return run_job(Path(job), run)


class Run(NamedTuple):
    """How a job is run. `extras` are more texts for the confidential folder, by name."""

    out: Path
    secret: Secret
    pool: Pool
    force: bool
    is_draft: bool = False
    corrects: Path | None = None
    extras: Mapping[str, str] = {}


def run_job(path: Path, run: Run) -> Choice:
    """`publish`, once its arguments are read."""
    (job, text), out = read_job(path), run.out
    if "\0" in job.data + (job.household_data or "") + (job.register or ""):
        raise InputError("The job's data must be the name of a file.")
    sources = [(path.parent / x).resolve() for x in (job.data, job.household_data) if x is not None]
    others = [x.resolve() for x in (run.corrects, job.register and path.parent / job.register) if x]
    inputs = (path.resolve(), *sources, *others)
    require_free(out, force=run.force, inputs=inputs)
    _require_estimands_published(job)
    announce("Reading the data")
    table = read_data(sources, job)
    register = read_register(path.parent / job.register, job) if job.register else None
    job = msgspec.structs.replace(job, formats=tuple(require_formats(job.formats, table)))
    read = {str(source): checksum(source) for source in sources}
    plan = Plan(job, job.limits, job.candidates, job.estimands, job.scenarios, run.corrects)
    choice = replace(choose(table, plan, run.secret, None, run.pool), origins=inputs)
    _require_not_lost(choice, out)
    announce("Writing the release and the reports")
    texts = {"job.toml": text, SECRET: run.secret.text + "\n", "versions.json": _versions()}
    with new_folder(out, force=run.force, inputs=inputs, private=False) as folder:
        choice = _written(choice, job, run, register, folder / PUBLIC)
        for _ in range(MOST_AUDITS - 1):
            if not (choice.audit and choice.refusal and (other := next_choice(choice))):
                break
            choice = _written(other, job, run, register, folder / PUBLIC)
        _require_not_lost(choice, out)

        def more(confidential: Path) -> dict[str, str]:
            records = _records(choice, run, read, folder / PUBLIC, confidential)
            chosen = {"chosen.toml": _as_job(text, path.parent, job, choice)} if records else {}
            return {**texts, **records, **chosen, **run.extras}

        choice.save_with(folder / CONFIDENTIAL, more, later=[RECEIPT] * run.is_draft)
    if choice.release is None:
        raise NoSafeRelease(
            f"{choice.refusal} See {Path(out.name, CONFIDENTIAL, 'report.html')}.", choice
        )
    return choice


def _require_not_lost(choice: Choice, out: Path) -> None:
    if choice.release is None and (out / PUBLIC).exists():
        raise NoSafeRelease(
            f"{choice.refusal} The earlier run in {out.name} is left as it was.", choice
        )


def _written(choice: Choice, job: Job, run: Run, register: Table | None, public: Path) -> Choice:
    """Write the chosen release, if any, and audit it. One that the audit refuses is removed."""
    best = choice.best
    if best is None or best.release is None:
        return choice
    extend = functools.partial(
        add_copies, copies=job.copies, seed=run.secret.seed("copies"), pool=run.pool
    )
    order = best.release.write(
        public, run.secret, force=False, formats=job.formats, extend=extend if job.copies else None
    )
    rng = generator(run.secret.seed("audit"))
    audit = audit_folder(public, choice.scene, best, order, register, rng, run.pool)
    if audit.refusal:
        shutil.rmtree(public)
    return replace(choice, audit=audit)


def _records(
    choice: Choice, run: Run, read: dict[str, str], public: Path, confidential: Path
) -> dict[str, str]:
    """The texts that record a release, by name. A draft is moved in among them."""
    best, scene = choice.best, choice.scene
    if best is None or best.release is None or choice.refusal:
        return {}
    if run.is_draft:
        public = public.rename(confidential / DRAFT)
    if scene.roles.id is not None:
        write_values(
            confidential / VALUES, best.release, scene.original.table, scene.roles, run.secret
        )
    record = Record(
        name=best.name,
        steps=tomli_w.dumps({"steps": best.settled_steps}),
        mechanism=best.release.mechanism,
        inputs=read,
        public=checksums(public),
    )
    texts = {RECORD: msgspec.json.format(msgspec.json.encode(record, enc_hook=str)).decode()}
    return texts if run.is_draft else {**texts, RECEIPT: receipt(record)}


def _as_job(text: str, folder: Path, read: Job, choice: Choice) -> str:
    """The job with the chosen steps as its one candidate."""
    paths = {name: getattr(read, name) for name in ("data", "household_data", "register")}
    job = tomllib.loads(text) | {
        name: str((folder / x).resolve()) for name, x in paths.items() if x
    }
    job["candidate"] = [{"name": x.name, "steps": x.settled_steps} for x in [choice.best] if x]
    return f"# The chosen steps, to use again. Point data at the new file.\n{tomli_w.dumps(job)}"


def _require_estimands_published(job: Job) -> None:
    published = {
        *job.keys,
        *job.amounts,
        *job.keep,
        *job.sensitive,
        *job.exact,
        *job.derived,
        job.strata,
    }
    published |= {key for x in job.scenarios for key in parse(x, Scenario, "a [[scenario]]").keys}
    for estimand in job.estimands:
        for name in Wanted.of(parse(estimand, Estimand, "an [[estimand]]")).columns:
            if name not in published:
                raise InputError(
                    f"An estimand uses {name!r}, which is not published. "
                    "Check its spelling, or add it to keep."
                )


def _versions() -> str:
    versions = {"offstat": __version__, "python": platform.python_version()}
    return json.dumps(versions | {name: metadata.version(name) for name in LIBRARIES}, indent=1)
