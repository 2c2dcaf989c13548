"""Reading the files that a job names."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from offstat.core.errors import InputError
from offstat.io.files import read_table
from offstat.io.joining import with_household_columns
from offstat.io.table import Table
from offstat.release.package import package_of
from offstat.workflow.job import Job, Reading


def read_data(sources: Sequence[Path], job: Job) -> Table:
    """The people's file, joined to any file of their households."""
    if any(map(package_of, sources)):
        raise InputError("The job's data are a folder or a release. Name the confidential file.")
    if len(sources) == 1:
        return read_table(sources[0], **msgspec.structs.asdict(job.read), compact=True)
    if job.household is None:
        raise InputError("household_data needs household, the column that joins the two files.")
    people, households = (_read_part(source, job.read) for source in sources)
    joined = with_household_columns(people, households, job.household)
    return read_table(joined, as_text=job.read.as_text, **_blanks(job.read))


def _read_part(path: Path, reading: Reading) -> Table:
    """A file that has only some of the job's columns, before its blanks are declared."""
    options = msgspec.structs.asdict(reading)
    options.update(dict.fromkeys([*_blanks(reading), "as_text"]))
    table = read_table(path, **options)
    names = {name.strip().casefold() for name in table.frame.columns}
    own = [name for name in reading.as_text if name.strip().casefold() in names]
    options["as_text"] = own
    return read_table(path, **options) if own else table


def _blanks(reading: Reading) -> dict[str, Any]:
    return {"not_answered": reading.not_answered, "not_applicable": reading.not_applicable}


def read_register(path: Path, job: Job) -> Table:
    """It is read as the data are, but for their sheet."""
    table = _read_part(path, msgspec.structs.replace(job.read, sheet=None))
    own: dict[str, Any] = {
        kind: {name: x for name, x in (codes or {}).items() if name in table.frame}
        for kind, codes in _blanks(job.read).items()
    }
    table = read_table(table, **own)
    try:
        return table.spelt_as(
            [*job.keys, *([job.household] if job.household and job.publish_households else [])]
        )
    except InputError as error:
        raise InputError(f"In the register: {error}") from None
