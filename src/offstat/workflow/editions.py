"""What a run remembers, so that a corrected edition cannot be joined with it to undo either."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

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
from offstat.protect.recoding import AnyRecoding, recoded
from offstat.release.draws import synthesis_of
from offstat.release.release import Release
from offstat.release.steps import (
    LEAST_HOLDERS,
    AnyStep,
    Derived,
    Microaggregation,
    ReplicateWeights,
    StandIn,
    Suppression,
)
from offstat.workflow.roles import Roles

RECORD, VALUES = "edition.json", "edition.csv"
DEAL = ("dealt stratum", "dealt place")


class Record(msgspec.Struct, kw_only=True):
    """`edition.json`: the steps, their mechanism, and checksums of the inputs and outputs."""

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
    if release.deal is not None:
        columns |= {
            name: Categories.of(pd.Series(x))
            for name, x in zip(DEAL, release.deal[rows].T, strict=True)
        }
    delimited.write_columns(path, columns)


@dataclass(frozen=True, eq=False)
class Edition:
    """An earlier run, by the rows of the present input. `place` is -1 for a new record."""

    record: Record
    secret: Secret
    place: Ints
    shown: Mapping[str, Categories]
    is_same: Mapping[str, Flags]
    withdrawn: int
    """How many of the records that were published are no longer in the input."""
    deal: Ints | None

    @classmethod
    def of(cls, folder: Path, table: Table, roles: Roles) -> Self:
        """Match the records by their ids."""
        record, secret = Record.read(folder), secret_of(folder)
        if synthesis_of(record.mechanism):
            raise UnsafeError(
                "The earlier edition has synthetic keys. New draws beside the old would give an "
                "intruder more guesses than its limits allowed for, so it cannot be corrected."
            )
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
        deal = None
        if DEAL[0] in stored:
            had_replicates = any(isinstance(step, ReplicateWeights) for step in record.mechanism)
            if had_replicates != bool(roles.job.replicates):
                raise InputError(
                    "A corrected edition must publish its design as the earlier one did."
                )
            deal = np.column_stack([stored[name].as_numbers(".").values[place] for name in DEAL])
            deal[place < 0] = -1
        withdrawn = len(listed) - int(np.sum(place >= 0))
        return cls(record, secret, place, shown, is_same, withdrawn, deal)

    @property
    def blanks(self) -> dict[str, Flags]:
        """What was suppressed. It stays so in a corrected record, which its other values match."""
        return {n: x.is_blank(Blank.SUPPRESSED) & (self.place >= 0) for n, x in self.shown.items()}

    def recoded(self, release: Release, name: str) -> Release:
        """Repeat a column's next recoding, with its limits and its means.

        Means that differed by one record would give that record's value.
        """
        olds, done = (
            [s for s in steps if isinstance(s, AnyRecoding) and s.column == name]
            for steps in (self.record.mechanism, release.mechanism)
        )
        step = olds[len(done)]
        return recoded(release, step, step.apply(release.table))

    def with_earlier_figures(self, release: Release) -> Release:
        """For the same reason, with the earlier shifts, and the counts if few records changed."""
        mechanism = list(release.mechanism)
        for place, step in enumerate(mechanism):
            olds = [old for old in self.record.mechanism if type(old) is type(step)]
            if isinstance(step, Derived):
                same = (x for x in olds if isinstance(x, Derived) and x.rule == step.rule)
                mechanism[place] = next((x for x in same if x.changes == step.changes), step)
            elif isinstance(step, Suppression):
                counts = {
                    n: x
                    for old in olds
                    if isinstance(old, Suppression)
                    for n, x in old.counts.items()
                }
                kept = {
                    n: x
                    for n, x in counts.items()
                    if n in step.counts and self._changes(n, release) < LEAST_HOLDERS
                }
                mechanism[place] = msgspec.structs.replace(step, counts=step.counts | kept)
        return replace(release, mechanism=tuple(mechanism))

    def _changes(self, name: str, release: Release) -> int:
        return self.withdrawn + int(np.sum(~self.is_same[name][release.input_rows]))

    def regrouped(self, release: Release) -> Release:
        """The release with its latest microaggregation replaced by the earlier one.

        Two groupings of the same amounts give equations that can be solved for them, and so do
        two scatters that differ by one record.
        """
        *before, step = release.mechanism
        olds = (s for s in self.record.mechanism if isinstance(s, Microaggregation))
        old, rows = next(s for s in olds if s.columns == step.changes), release.input_rows
        if not (not self.withdrawn and all(self.is_same[name][rows].all() for name in old.columns)):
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
