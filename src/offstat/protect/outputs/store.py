"""The office's record of its answers: an SQLite file that only its owner can read.

A run holds the file's lock from looking up a request until its answer is recorded. So two runs
cannot give two answers, and a run that is killed has given none.
"""

import io
import os
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from offstat.core.errors import InputError
from offstat.core.progress import announce
from offstat.io.folders import holds_release
from offstat.protect.outputs.columns import Column
from offstat.protect.outputs.remedy import Answer
from offstat.protect.outputs.request import Request
from offstat.release.steps import OutputNoise

FILE, FORMAT = "answers.sqlite", 1
SKETCH, LEAST_SHARED = 1024, 20
SAME = 1e-5
"""Outputs that agree to this share of their spread are the same, computed or written afresh."""

_SCHEMA = (
    "CREATE TABLE answers (id INTEGER PRIMARY KEY, marks BLOB, step BLOB, keys BLOB, hidden BLOB)",
    "CREATE TABLE columns (answer INTEGER, role TEXT, name TEXT, is_category INTEGER, cells BLOB)",
    "CREATE TABLE given (answer INTEGER, requester TEXT, terms TEXT)",
    f"PRAGMA user_version = {FORMAT}",
)


class Sketch(msgspec.Struct, frozen=True):
    """What recognises a column of amounts, even after it is cut down or some values are revised.

    `keys` has the key of each value that one record holds, by its hash, for hashes up to `reach`.
    """

    keys: dict[int, int]
    reach: int

    @classmethod
    def of(cls, keys: NDArray[np.uint64], column: Column) -> Self:
        """Sketch the column."""
        hashes = pd.util.hash_array(column.values, categorize=False)
        reach = int(np.iinfo(np.uint64).max) * SKETCH // max(hashes.size, SKETCH)
        rows = np.flatnonzero((hashes <= reach) & column.given)
        rows = rows[~pd.Index(hashes[rows]).duplicated(keep=False)]
        return cls(dict(zip(hashes[rows].tolist(), keys[rows].tolist(), strict=True)), reach)

    def has_keys_of(self, other: "Sketch") -> bool | None:
        """Whether the same values have the same keys; None if these are other values."""
        shared, reach = self.keys.keys() & other.keys.keys(), min(self.reach, other.reach)
        fewest = min(sum(value <= reach for value in x.keys) for x in (self, other))
        if len(shared) < max(LEAST_SHARED, 0.8 * fewest):
            return None
        return sum(self.keys[value] == other.keys[value] for value in shared) > 0.9 * len(shared)


class Stored(NamedTuple):
    """An earlier answer on the present records, with the outputs that were asked for."""

    number: int
    asked: Sequence[Column]
    answer: Answer

    def answer_to(self, outputs: Sequence[Column]) -> Answer | None:
        """The same answer, if these are all among its outputs, under any names."""
        places = [next((i for i, x in enumerate(self.asked) if _same(x, y)), -1) for y in outputs]
        if min(places) < 0:
            return None
        old, step = self.answer.outputs, self.answer.step
        columns = [old[i]._replace(name=x.name) for i, x in zip(places, outputs, strict=True)]
        noisy = [step.columns.index(old[i].name) for i in places if not old[i].is_category]
        step = OutputNoise(
            columns=tuple(x.name for x in columns if not x.is_category),
            lower=tuple(step.lower[i] for i in noisy),
            upper=tuple(step.upper[i] for i in noisy),
            covariance=tuple(tuple(step.covariance[i][j] for j in noisy) for i in noisy),
        )
        return self.answer._replace(outputs=columns, step=step)


@dataclass(frozen=True, eq=False)
class Store:
    """The locked store, as it bears on one file of records."""

    database: sqlite3.Connection
    keys: NDArray[np.uint64]
    sketches: Sequence[Sketch]

    def require_same_keys(self) -> None:
        """Refuse records that were answered before under other keys."""
        for (text,) in self.database.execute("SELECT DISTINCT marks FROM answers").fetchall():
            earlier = msgspec.msgpack.decode(text, type=list[Sketch])
            found = {old.has_keys_of(new) for old in earlier for new in self.sketches}
            if False in found and True not in found:
                raise InputError(
                    "The store has answers about these records under other keys, and cannot match "
                    "them. Use the same id, or the same index, as before."
                )

    def answers(self, requester: str = "") -> Iterator[Stored]:
        """The answers under any of these keys that the requester may hold.

        An answer given without a name may be anyone's, and a request without one may be too.
        """
        query = (
            "SELECT DISTINCT answer FROM given WHERE ?1 = '' OR requester IN (?1, '') ORDER BY 1"
        )
        for (number,) in self.database.execute(query, (_name(requester),)).fetchall():
            if (stored := self._read(number)) is not None:
                yield stored

    def terms(self, number: int, requester: str) -> list[str]:
        """The terms on which the requester was given an answer; none, if it never was."""
        query = "SELECT terms FROM given WHERE answer = ? AND requester = ?"
        return [terms for (terms,) in self.database.execute(query, (number, _name(requester)))]

    def received(self, requester: str) -> list[Column]:
        """All that the requester has been given."""
        return [
            column._replace(name=f"earlier {column.name}")
            for stored in self.answers(requester)
            for column in (*stored.answer.outputs, *stored.answer.guesses)
            if column.given.any()
        ]

    def hidden(self, requester: str) -> set[int]:
        """The rows that the requester has singled out before, and been given with noise."""
        return {row for stored in self.answers(requester) for row in stored.answer.hidden}

    def add(self, asked: Sequence[Column], answer: Answer) -> int:
        """Record a new answer, and return its number."""
        row = (
            msgspec.msgpack.encode(self.sketches),
            msgspec.json.encode(answer.step),
            _packed(self.keys),
            _packed(self.keys[sorted(answer.hidden)]),
        )
        number = self.database.execute(
            "INSERT INTO answers VALUES (NULL, ?, ?, ?, ?)", row
        ).lastrowid
        for role, columns in {
            "asked": asked,
            "given": answer.outputs,
            "guess": answer.guesses,
        }.items():
            for name, values, is_category in columns:
                cells = (number, role, name, is_category, _packed(values))
                self.database.execute("INSERT INTO columns VALUES (?, ?, ?, ?, ?)", cells)
        return number or 0

    def give(self, number: int, requester: str, terms: str) -> None:
        """Record that the requester has an answer, which was checked on these terms."""
        self.database.execute(
            "INSERT INTO given VALUES (?, ?, ?)", (number, _name(requester), terms)
        )

    def _read(self, number: int) -> Stored | None:
        query = "SELECT step, keys, hidden FROM answers WHERE id = ?"
        step, keys, hidden = self.database.execute(query, (number,)).fetchone()
        source = pd.Index(_unpacked(keys)).get_indexer(pd.Index(self.keys))
        if source.max() < 0:
            return None
        found: dict[str, list[Column]] = {"asked": [], "given": [], "guess": []}
        query = "SELECT role, name, is_category, cells FROM columns WHERE answer = ? ORDER BY rowid"
        for role, name, is_category, cells in self.database.execute(query, (number,)):
            found[role].append(Column(name, _unpacked(cells), bool(is_category)).placed(source))
        rows = frozenset(np.flatnonzero(np.isin(self.keys, _unpacked(hidden))).tolist())
        noise = msgspec.json.decode(step, type=OutputNoise)
        answer = Answer(found["given"], found["guess"], noise, rows)
        return Stored(number, found["asked"], answer)


@contextmanager
def locked(folder: Path, keys: "pd.Index[Any]", request: Request) -> Iterator[Store]:
    """Open the store, making it if need be. Its changes are kept only if the block succeeds."""
    if not keys.is_unique:
        raise InputError("The store needs a key for each record. Name a column of them as id.")
    plain = keys.to_numpy(np.int64) if keys.dtype.kind in "iu" else keys.map(str).to_numpy(object)
    hashes = pd.util.hash_array(plain, categorize=False)
    try:
        with closing(sqlite3.connect(_private_file(folder), 0.2, isolation_level=None)) as database:
            _insist(database, "BEGIN EXCLUSIVE")
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version not in (0, FORMAT):
                raise InputError(f"The store {folder.name} is from a later offstat. Upgrade.")
            for statement in _SCHEMA if version == 0 else ():
                database.execute(statement)
            store = Store(database, hashes, _sketches(hashes, request))
            store.require_same_keys()
            yield store
            _insist(database, "COMMIT")
    except (OSError, sqlite3.Error, msgspec.DecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise InputError(
            f"Cannot use the store {folder.name}: {cause}. If it is damaged, restore it from a "
            "backup: a new store would give fresh noise, which can be averaged with the old."
        ) from None


def _private_file(folder: Path) -> Path:
    folder = folder.resolve()
    if any(holds_release(place) for place in (folder, *folder.parents)):
        raise InputError(
            "The store is confidential, and cannot lie in a release. Put it elsewhere."
        )
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if all(path.name.startswith(FILE) for path in folder.iterdir()):
        folder.chmod(0o700)
    path = folder / FILE
    if not path.exists():
        # Closing a handle on a file drops the process's locks on it: use another name.
        with tempfile.NamedTemporaryFile(dir=folder, prefix=FILE, delete=False) as draft:
            pass
        with suppress(FileExistsError):
            os.link(draft.name, path)
        Path(draft.name).unlink()
    path.chmod(0o600)
    return path


def _insist(database: sqlite3.Connection, statement: str) -> None:
    """Wait for the lock in short spells, between which Ctrl-C works."""
    while True:
        try:
            database.execute(statement)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            announce("Waiting for another run to finish with the store")
        else:
            return


def _sketches(keys: NDArray[np.uint64], request: Request) -> list[Sketch]:
    """Those of the confidential amounts, or of the outputs if categories are all there is."""
    for columns in (request.confidential, request.outputs):
        sketches = (Sketch.of(keys, x) for x in columns if not x.is_category)
        if found := [x for x in sketches if len(x.keys) >= LEAST_SHARED]:
            break
    return found


def _name(requester: str) -> str:
    return " ".join(requester.casefold().split())


def _same(old: Column, new: Column) -> bool:
    given = new.given
    if old.is_category != new.is_category or not np.array_equal(old.given, given):
        return False
    gaps = np.abs(old.values - new.values)[given]
    return bool(gaps.max() <= SAME * new.values[given].std())


def _packed(values: NDArray[Any]) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, values)
    return buffer.getvalue()


def _unpacked(cells: bytes) -> Any:
    return np.load(io.BytesIO(cells))
