"""The files to be linked, their ids, and the pairs that clerks have decided."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from offstat.combine.linkage.comparisons import MOST_FIELDS
from offstat.combine.linkage.fields import Fields, encode, require_numbers_apart
from offstat.combine.linkage.kinds import KINDS, Kind
from offstat.core.arrays import Codes, Floats, Ints
from offstat.core.checks import require_choice, require_names, which_rows
from offstat.core.errors import InputError, advise, listing, unknown
from offstat.core.progress import announce
from offstat.io.categories import spell
from offstat.io.files import TableLike, read_table
from offstat.io.table import Table
from offstat.release.inputs import DataLike, as_input
from offstat.release.steps import Suppression


@dataclass(frozen=True, eq=False, repr=False)
class Files:
    """One table or two, whose records are numbered in one series."""

    tables: tuple[Table, ...]
    ids: "tuple[pd.Index[Any], ...]"
    fields: Fields

    @classmethod
    def open(
        cls,
        data: Mapping[str, DataLike],
        id: str | None,
        fields: Sequence[str] | Mapping[str, str],
        names_in_b: Mapping[str, str] | None = None,
    ) -> Self:
        """Read, check and encode the files, which `data` holds by their arguments' names."""
        names = require_names("fields", fields)
        if len(names) > MOST_FIELDS:
            raise InputError(f"There are {len(names)} fields. Name the best {MOST_FIELDS}.")
        if id in names:
            raise InputError(f"Column {id!r} is both the id and a field. Use it as one of them.")
        given: dict[str, Kind] = {}
        for name, kind in fields.items() if isinstance(fields, Mapping) else ():
            require_choice("kind of field", kind, (*KINDS, "auto"))
            if kind in KINDS:
                given[name] = kind
        aliases = {"b": _aliases(names_in_b, [*names, *filter(None, [id])])}
        announce("Reading the fields")
        tables, ids = [], []
        for label, source in data.items():
            try:
                theirs = aliases.get(label, {})
                columns = [x and theirs.get(x, x) for x in (id, *names)]
                table = as_input(source, columns=columns, allows=[Suppression]).table
                tables.append(_renamed(table, theirs))
                ids.append(_ids(tables[-1], id))
            except InputError as error:
                if len(data) == 1:
                    raise
                raise InputError(f"In {label}: {error}") from None
        encoded = encode(tables, names, given)
        require_numbers_apart(encoded)
        if encoded.unused:
            advise(f"Not used, being blank throughout a file: {listing(encoded.unused)}.")
        return cls(tuple(tables), tuple(ids), encoded)

    @property
    def origins(self) -> tuple[Path, ...]:
        """The paths that were read."""
        return tuple(path for table in self.tables for path in table.origins)

    @property
    def starts(self) -> tuple[int, int]:
        """Where the files of a pair's left and right records start in the series."""
        return 0, sum(self.fields.sizes[:-1])

    def listed(self, left: Codes, right: Codes, probability: Floats) -> pd.DataFrame:
        """Pairs by their ids."""
        ids_a, ids_b = self.ids[0].take(left), self.ids[-1].take(right - self.starts[1])
        return pd.DataFrame({"id_a": ids_a, "id_b": ids_b, "probability": probability})

    def values(self, side: int, records: Codes) -> pd.DataFrame:
        """The fields, as they were given, of some left (0) or right (1) records."""
        frame = self.tables[-side].frame[list(self.fields.names)]
        return frame.iloc[records - self.starts[side]].reset_index(drop=True)

    def find(self, side: int, ids: Sequence[object]) -> Ints:
        """The records with these ids, or -1."""
        places = self._spelt[-side].get_indexer(pd.Index([spell(one) for one in ids], dtype="str"))
        return np.where(places < 0, -1, places + self.starts[side])

    def decided(self, name: str, pairs: TableLike | None) -> Codes:
        """The distinct pairs of a table with columns id_a and id_b, one to a row."""
        if pairs is None or (isinstance(pairs, pd.DataFrame) and pairs.empty):
            return np.empty((0, 2), np.int32)
        frame, sides = read_table(pairs).spelt_as(["id_a", "id_b"]).frame, []
        for side, column in enumerate(["id_a", "id_b"]):
            sides.append(self.find(side, frame[column].tolist()))
            if (sides[-1] < 0).any():
                raise InputError(
                    f"Column {column!r} of {name} has an unknown id in "
                    f"{which_rows(sides[-1] < 0)}. Correct them or drop the rows."
                )
        return np.unique(np.sort(np.stack(sides, axis=1), axis=1), axis=0).astype(np.int32)

    @cached_property
    def _spelt(self) -> "list[pd.Index[str]]":
        return [pd.Index([spell(x) for x in ids.to_numpy(object)], dtype="str") for ids in self.ids]


def _aliases(given: object, names: Sequence[str]) -> Mapping[str, str]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(isinstance(x, str) for x in given.values()):
        raise InputError("names_in_b must give b's name for each: {'surname': 'last_name'}.")
    for name in given:
        if name not in names:
            raise unknown("field", name, names)
    if len({given.get(name, name) for name in names}) < len(names):
        raise InputError("names_in_b uses a column of b twice. Give each field its own.")
    return given


def _renamed(table: Table, aliases: Mapping[str, str]) -> Table:
    """The table with its columns named as in the first file."""
    for ours, theirs in aliases.items():
        if ours in table.frame and ours not in aliases.values():
            raise InputError(
                f"There is a column {ours!r} as well as {theirs!r}. Rename or drop it."
            )
    return table.renamed({theirs: ours for ours, theirs in aliases.items()})


def _ids(table: Table, id: str | None) -> "pd.Index[Any]":
    ids = table.frame.index.to_flat_index() if id is None else pd.Index(table.frame[id])
    name = "The index" if id is None else f"Column {id!r}"
    blank = np.asarray(ids.isna())
    if ids.dtype in ("str", object):
        ids_as_read = ids.astype("str").str.strip()
        blank = blank | np.asarray(ids_as_read == "")
    else:
        ids_as_read = ids
    if blank.any():
        raise InputError(f"{name} is blank in {which_rows(blank)}. Give every record an id.")
    if len(ids_as_read.array.unique()) < len(ids):
        raise InputError(
            f"{name} repeats an id in {which_rows(ids_as_read.duplicated())}. Give every record "
            "its own id."
        )
    return ids
