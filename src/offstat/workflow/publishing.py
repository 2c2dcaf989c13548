"""`publish`: run a job file, and write the public and the confidential folder."""

import functools
import json
import platform
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import cast

import msgspec

from offstat import __version__
from offstat.analyse.completion import add_copies
from offstat.core.errors import InputError, UnsafeError
from offstat.core.parallel import Pool
from offstat.core.progress import announce
from offstat.core.secrecy import Secret, SecretLike
from offstat.io.files import PathLike, read_table
from offstat.io.folders import CONFIDENTIAL, PUBLIC, SECRET, new_folder, require_free
from offstat.io.writing import require_formats
from offstat.release.package import package_of
from offstat.workflow.choice import Choice
from offstat.workflow.choosing import choose_release
from offstat.workflow.estimands import Wanted
from offstat.workflow.job import Estimand, Job, parse, read_job

LIBRARIES = ("numpy", "scipy", "pandas", "numba")


class NoSafeRelease(UnsafeError):
    """No candidate met the limits. `choice` holds their scores."""

    def __init__(self, message: str, choice: Choice | None = None) -> None:
        super().__init__(message)
        self.choice = choice


def publish(
    job: PathLike,
    *,
    out: PathLike,
    force: bool = False,
    secret: SecretLike | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
) -> Choice:
    """Measure the risk, try protections, choose the most useful safe one, and write it.

    `out/public` may be published. `out/confidential` holds the full report, each record's risk,
    the job and the secret. If no candidate is safe, only that is written, and an error says why.

    Parameters
    ----------
    job
        The job file, such as `offstat init` writes.
    out
        The folder to write.
    force
        Replace the folder of an earlier run.
    secret
        An earlier run's secret, to repeat it exactly. By default it is fresh.
    workers
        The number of threads; by default, one for each core.
    executor
        Runs the chains and candidates in place of threads.
    """
    return run_job(Path(job), Path(out), Secret.of(secret), Pool(workers, executor), force=force)


def run_job(
    path: Path,
    out: Path,
    secret: Secret,
    pool: Pool,
    *,
    force: bool,
    extras: Mapping[str, str] | None = None,
) -> Choice:
    """`publish`, with any `extras` to file in the confidential folder by name."""
    job, text = read_job(path)
    if "\0" in job.data:
        raise InputError("The job's data must be the name of a file.")
    source = path.parent / job.data
    inputs = (path.resolve(), source.resolve())
    require_free(out, force=force, inputs=inputs)
    _require_estimands_published(job)
    if package_of(source):
        raise InputError("The job's data are a folder or a release. Name the confidential file.")
    announce("Reading the data")
    table = read_table(source, **msgspec.structs.asdict(job.read))
    formats = require_formats(job.formats, table)
    own = ("data", "read", "formats", "copies")
    arguments = {name: x for name, x in msgspec.structs.asdict(job).items() if name not in own}
    found = choose_release(
        table, **arguments, secret=secret.text, workers=pool.workers, executor=pool.executor
    )
    choice = replace(cast(Choice, found), origins=inputs)
    if choice.release is None and (out / PUBLIC).exists():
        raise NoSafeRelease(
            f"{choice.refusal} The earlier run in {out.name} is left as it was.", choice
        )
    announce("Writing the release and the reports")
    files = {"job.toml": text, SECRET: secret.text + "\n", "versions.json": _versions()}
    with new_folder(out, force=force, inputs=inputs, private=False) as draft:
        if choice.release is not None:
            extend = functools.partial(
                add_copies, copies=job.copies, seed=secret.seed("copies"), pool=pool
            )
            choice.release.write(
                draft / PUBLIC,
                secret,
                force=False,
                formats=formats,
                extend=extend if job.copies else None,
            )
        choice.save_with(draft / CONFIDENTIAL, {**files, **(extras or {})})
    if choice.release is None:
        raise NoSafeRelease(
            f"{choice.refusal} See {Path(out.name, CONFIDENTIAL, 'report.html')}.", choice
        )
    return choice


def _require_estimands_published(job: Job) -> None:
    published = {*job.keys, *job.amounts, *job.keep, *job.sensitive, *job.exact, job.strata}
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
