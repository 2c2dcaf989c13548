"""Opening a text file, plain or compressed, with an explanation for each way that it can fail."""

import bz2
import csv
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from offstat.core.errors import InputError


def _only_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX/" not in n]
        if len(names) != 1:
            raise InputError(f"{path.name} holds {len(names)} files. Unpack the one to read.")
        return archive.open(names[0])


OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _only_member,
}


def binary(path: Path) -> Any:
    """The file's bytes, unpacked."""
    opener = OPENERS.get(path.suffix.lower())
    return path.open("rb") if opener is None else opener(path)


@contextmanager
def opened(path: Path, encoding: str, errors: str = "strict") -> Iterator[IO[str]]:
    """The file's text, with its line ends as they are."""
    try:
        "".encode(encoding)
    except (LookupError, ValueError, TypeError):
        raise InputError(f"There is no encoding {encoding!r}. Try cp1252 or utf-16.") from None
    with (
        explained(path, encoding),
        io.TextIOWrapper(binary(path), encoding, errors, newline="") as file,
    ):
        yield file


@contextmanager
def explained(path: Path, encoding: str) -> Iterator[None]:
    """Turn a failure to read or decode the file into an error that names the cause."""
    damage = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError, csv.Error)
    try:
        yield
    except UnicodeError as error:
        line = _undecodable_line(path, encoding) if isinstance(error, UnicodeDecodeError) else 1
        raise InputError(
            f"Line {line} of {path.name} is not {encoding} text. "
            "Set encoding, often to cp1252 or utf-16."
        ) from None
    except (OSError, *damage) as error:
        cause = getattr(error, "strerror", None) or "it is damaged or is not a table"
        raise InputError(f"Cannot read {path.name}: {cause}. Check the file.") from None


def _undecodable_line(path: Path, encoding: str) -> int:
    with opened(path, encoding, "replace") as file:
        return next((number for number, line in enumerate(file, 1) if "\ufffd" in line), 1)
