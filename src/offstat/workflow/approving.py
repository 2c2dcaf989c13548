"""`approve`: release a draft that has been reviewed, byte for byte."""

import datetime
import json
import shutil
from collections.abc import Mapping
from pathlib import Path

from offstat.core.errors import InputError, advise
from offstat.io.files import PathLike
from offstat.io.folders import CONFIDENTIAL, DRAFT, PUBLIC, new_file, new_folder
from offstat.release.loading import load_release
from offstat.release.package import checksum
from offstat.release.release import Release
from offstat.workflow.editions import Record

RECEIPT = "released.json"


def approve(folder: PathLike) -> Release:
    """Release the draft that `publish` left for review, exactly as it is.

    It writes `public` beside `confidential`, and records the checksums of the input and of the
    published files in `confidential/released.json`.

    Parameters
    ----------
    folder
        The folder of a run of `publish` with `draft`.
    """
    folder = Path(folder)
    record, draft = Record.read(folder), folder / CONFIDENTIAL / DRAFT
    if not draft.is_dir() or (folder / PUBLIC).exists():
        raise InputError(f"{folder.name} has no draft that waits for approval.")
    with new_folder(folder / PUBLIC, force=False, private=False) as public:
        for file in draft.iterdir():
            shutil.copyfile(file, public / file.name)
        if checksums(public) != record.public:
            raise InputError("The draft has been changed since it was made. Run publish again.")
        with new_file(folder / CONFIDENTIAL / RECEIPT, force=True) as file:
            file.write_text(receipt(record), encoding="utf-8")
    for name, then in record.inputs.items():
        if Path(name).is_file() and checksum(Path(name)) != then:
            advise(f"{Path(name).name} has changed since the draft was made from it.")
    return load_release(folder / PUBLIC)


def checksums(folder: Path) -> dict[str, str]:
    """Of each file, by name."""
    return {file.name: checksum(file) for file in sorted(folder.iterdir())}


def receipt(record: Record) -> str:
    """When a release was made, and from what."""
    now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    parts: Mapping[str, object] = {
        "released": now,
        "inputs": record.inputs,
        "public": record.public,
    }
    return json.dumps(parts, indent=1)
