"""What a run remembers, so that a corrected edition cannot be joined with it to undo either."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
import pandas as pd

from offstat.core.arrays import Flags, Ints
from offstat.core.errors import InputError, UnsafeError, counted
from offstat.core.secrecy import Secret
from offstat.io import delimited
from offstat.io.categories import Categories
from offstat.io.codebook import Blank
from offstat.io.folders import CONFIDENTIAL, SECRET
from offstat.io.table import Table
from offstat.protect.holders import as_bytes
from offstat.release.release import Release
from offstat.release.steps import (
    AnyStep,
    Derived,
    Microaggregation,
    StandIn,
    StratumTails,
    TailCodes,
)
from offstat.workflow.roles import Roles

RECORD, VALUES = "edition.json", "edition.csv"


class Record(msgspec.Struct, kw_only=True):
    """`edition.json`: the steps with their limits fixed, and checksums of inputs and outputs."""

    format: int = 1
    name: str
    steps: str
    """As TOML, which unlike JSON can hold the infinite end of a band."""
    mechanism: tuple[AnyStep, ...]
    inputs: dict[str, str]
    public: dict[str, str]

    @classmethod
    def read(cls, folder: Path) -> Self:
        """From a run's folder."""
        try:
            record = msgspec.json.decode((folder / CONFIDENTIAL / RECORD).read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError):
            raise InputError(
                f"{folder.name} is not the folder of a run of publish that found a safe release. "
                f"Give the one that holds {CONFIDENTIAL}/{RECORD}."
            ) from None
        if record.format != 1:
            raise InputError(f"{RECORD} has format {record.format}. Upgrade offstat.")
        return record


def fixed(steps: Sequence[Mapping[str, Any]], release: Release) -> list[dict[str, Any]]:
    """The steps with the limits that their quantiles came to."""
    found = {s.column: s for s in release.mechanism if isinstance(s, TailCodes | StratumTails)}
    own = [dict(step) for step in steps]
    for step, side in ((step, side) for step in own for side in ("top", "bottom")):
        coded = found.get(step.get("column", ""))
        if isinstance(coded, TailCodes) and step.pop(f"{side}_quantile", None) is not None:
            step[side] = getattr(coded, side)
    return own


def write_values(
    path: Path, release: Release, original: Table, roles: Roles, secret: Secret
) -> None:
    """By id: for each protected column, what was published and a keyed hash of the true value."""
    rows, columns = release.input_rows, {"id": release.table.categories(str(roles.id))}
    for name in _protected(release):
        columns[f"shown {name}"] = release.table.categories(name)
        columns[f"true {name}"] = Categories.of(
            pd.Series(_marks(original, name, roles, secret)[rows])
        )
    delimited.write_columns(path, columns)


@dataclass(frozen=True, eq=False)
class Edition:
    """An earlier run, by the rows of the present input. `place` is -1 for a new record."""

    record: Record
    secret: Secret
    place: Ints
    shown: Mapping[str, Categories]
    is_same: Mapping[str, Flags]
    is_whole: bool
    """Whether every record that was published is still in the input."""

    @classmethod
    def of(cls, folder: Path, table: Table, roles: Roles) -> Self:
        """Match the records by their ids."""
        record, secret = Record.read(folder), secret_of(folder)
        if roles.id is None or not (folder / CONFIDENTIAL / VALUES).is_file():
            raise InputError(
                "A corrected edition needs id in both jobs, to tell which records are unchanged."
            )
        stored = dict(zip(*delimited.read_plain(folder / CONFIDENTIAL / VALUES), strict=True))
        ids, own = stored.pop("id"), table.groups(roles.id)
        listed = pd.Index(np.array(ids.texts, object)[ids.codes])
        place = listed.get_indexer(pd.Index(own.levels))[own.codes]
        if np.count_nonzero(place >= 0) < len(listed) / 2:
            raise InputError(f"Most values of {roles.job.id!r} are not those of the earlier run.")
        shown, is_same = {}, {}
        for name in (key.removeprefix("shown ") for key in stored if key.startswith("shown ")):
            values, reasons, _ = stored[f"shown {name}"].as_text()
            column = Categories.of(pd.Series(values), reasons)
            shown[name] = replace(column, codes=column.codes[place])
            marks = stored[f"true {name}"].as_numbers(".").values[place]
            is_same[name] = (place >= 0) & (marks == _marks(table, name, roles, secret))
        return cls(record, secret, place, shown, is_same, bool(np.sum(place >= 0) == len(listed)))

    @property
    def blanks(self) -> dict[str, Flags]:
        """What was suppressed. It stays so in a corrected record, which its other values match."""
        return {n: x.is_blank(Blank.SUPPRESSED) & (self.place >= 0) for n, x in self.shown.items()}

    def regrouped(self, release: Release) -> Release:
        """The release with its latest microaggregation replaced by the earlier one.

        Two groupings of the same amounts give equations that can be solved for them, and so do
        two scatters that differ by one record.
        """
        *before, step = release.mechanism
        olds = (s for s in self.record.mechanism if isinstance(s, Microaggregation))
        old, rows = next(s for s in olds if s.columns == step.changes), release.input_rows
        if not (self.is_whole and all(self.is_same[name][rows].all() for name in old.columns)):
            raise UnsafeError(
                f"The microaggregated {old.columns[0]} or its fellows were corrected, or records "
                "were added or removed. New means beside the old would give true amounts away."
            )
        table = release.table
        for name in (*old.columns, *filter(None, [old.flag])):
            column = replace(self.shown[name], codes=self.shown[name].codes[rows])
            values = column.values == "True" if name == old.flag else column.values.astype(float)
            table = table.with_column(name, replace(column, values=pd.Index(values)))
        amounts = {name: x for name, x in release.amounts.items() if name not in old.columns}
        return replace(release, table=table, mechanism=(*before, old), amounts=amounts)

    def require_unjoinable(self, release: Release) -> None:
        """Refuse a release that shows an unchanged value otherwise than the earlier one did."""
        rows = release.input_rows
        for name in self.shown.keys() & set(release.named):
            old, new = self.shown[name], release.table.categories(name)
            before = np.array(old.levels, object)[old.codes[rows]]
            differs = self.is_same[name][rows] & (before != np.array(new.levels, object)[new.codes])
            differs &= ~new.is_blank(Blank.SUPPRESSED)
            for step in release.mechanism:  # a tail's mean moves a little with any of its records
                if isinstance(step, TailCodes) and step.column == name:
                    was = pd.to_numeric(pd.Series(before), errors="coerce").to_numpy()
                    for then, now in zip(
                        step.tails(was), step.tails(new.as_numbers()), strict=True
                    ):
                        differs &= ~(then & now)
            if differs.any():
                raise UnsafeError(
                    f"In {counted(int(differs.sum()), 'unchanged record')}, {name} would differ "
                    "from the earlier edition, and the two together would undo its protection."
                )


def secret_of(folder: Path) -> Secret:
    """An earlier run's secret."""
    try:
        return Secret.of((folder / CONFIDENTIAL / SECRET).read_text(encoding="utf-8"))
    except (OSError, UnicodeError):
        raise InputError(f"{folder.name} has no {CONFIDENTIAL}/{SECRET} to read.") from None


def _protected(release: Release) -> list[str]:
    steps = [step for step in release.mechanism if not isinstance(step, Derived | StandIn)]
    names = [name for step in steps for name in step.changes if name != release.design.weight]
    flags = [step.flag for step in steps if isinstance(step, Microaggregation) and step.flag]
    return list(dict.fromkeys([*names, *flags]))


def _marks(table: Table, name: str, roles: Roles, secret: Secret) -> Ints:
    ids = as_bytes(table.groups(str(roles.id)))
    values = as_bytes(table.categories(name)) if name in table.frame else ids
    return (secret.record_uniforms(f"edition {name}", ids, values) * 1e14).astype(np.int64)
