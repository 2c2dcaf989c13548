"""Writing output so that nothing is lost: build it beside its place, then rename it in."""

import json
import os
import shutil
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from offstat.core.errors import InputError

if sys.platform != "win32":
    import fcntl

FILES_PROPERTY = "offstat:files"
"""In a folder's descriptor: the files that offstat wrote, and so may replace."""
DESCRIPTORS = ("datapackage.json", "summary.json")
PUBLIC, CONFIDENTIAL, SECRET = "public", "confidential", "secret.txt"
DRAFT = "draft"

_drafting: set[Path] = set()
_placing = threading.RLock()
"""Held while a draft is begun or put in place, so that an interruption falls before or after."""


@contextmanager
def new_folder(
    target: Path, *, force: bool, inputs: Iterable[Path] = (), private: bool
) -> Iterator[Path]:
    """Yield an empty folder, which becomes `target` if the block ends without an error."""
    target, inputs = target.resolve(), tuple(inputs)
    require_free(target, force=force, inputs=inputs)
    if private:
        _require_outside_releases(target)
    with _draft(target) as draft:
        _restore(target)
        _require_replaceable(target, force, inputs)  # another run may have come first
        draft.mkdir(mode=0o700 if private else 0o777)
        yield draft
        for file in filter(Path.is_file, draft.rglob("*") if private else draft.iterdir()):
            _finish(file, private)
        _require_replaceable(target, force, inputs)
        if _kind(target) not in (None, _kind(draft)):
            raise InputError(f"{target.name} holds another kind of output. Choose another folder.")
        with _placing:
            try:
                if target.exists():
                    target.rename(_beside(target, "old"))
                draft.rename(target)
            finally:
                _restore(target)


@contextmanager
def new_file(
    target: Path, *, force: bool, inputs: Iterable[Path] = (), private: bool = True
) -> Iterator[Path]:
    """Yield an empty file, which becomes `target` if the block ends without an error."""
    named, target = target.name, target.resolve()
    if target in inputs:
        raise InputError(f"{target.name} is an input, and is never replaced. Choose another name.")
    if private:
        _require_outside_releases(target)
    with _draft(target) as draft:
        if target.exists() and not force:
            raise InputError(f"{named} exists. Choose another name, or use force to replace it.")
        draft = draft.with_name(named)
        draft.touch()
        yield draft
        _finish(draft, private)
        with _placing:
            draft.replace(target)


def require_free(target: Path, *, force: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuse a folder that cannot be written without loss. Call this before a long run too."""
    target = target.resolve()
    if not target.name or target == Path.cwd():
        raise InputError("The output needs a folder of its own. Name one inside this folder.")
    with _reported(target):
        if _beside(target, "old").exists() or _beside(target, "new").exists():
            with _draft(target):  # waits for a run that is writing, and tidies after a killed one
                _restore(target)
        _require_replaceable(target, force, inputs)
        home = next(folder for folder in target.parents if folder.exists())
    if not (home.is_dir() and os.access(home, os.W_OK | os.X_OK)):
        raise InputError(f"Cannot write {target.name} in {home.name}. Choose another place.")


def abandon_drafts() -> None:
    """Delete all unfinished output and let no more be placed, as the process is about to end."""
    _placing.acquire()
    for scratch in list(_drafting):
        shutil.rmtree(scratch, ignore_errors=True)


def holds_release(folder: Path) -> bool:
    """Whether a folder has the descriptor of a release."""
    descriptor = folder / DESCRIPTORS[0]
    try:
        return descriptor.is_file() and b'"offstat:' in descriptor.read_bytes()
    except OSError:
        return False


def _require_replaceable(target: Path, force: bool, inputs: Iterable[Path]) -> None:
    if not target.exists() or (target.is_dir() and not any(target.iterdir())):
        return
    if any(path.is_relative_to(target) for path in inputs):
        raise InputError(f"{target.name} holds an input of this run. Choose another folder.")
    if not _is_ours(target):
        raise InputError(
            f"{target.name} holds files that offstat did not write. Choose another folder."
        )
    if not force:
        raise InputError(
            f"{target.name} exists. Choose another folder, or use force to replace it."
        )


def _require_outside_releases(target: Path) -> None:
    for folder in target.parents:
        if holds_release(folder):
            raise InputError(f"{folder.name} is public, and this output is not. Put it elsewhere.")


def _kind(folder: Path) -> str | None:
    """What tells one of our folders from another: a whole run, its secret, a release, a result."""
    marks = (CONFIDENTIAL, PUBLIC, SECRET, *DESCRIPTORS)
    return next((mark for mark in marks if (folder / mark).exists()), None)


def _is_ours(folder: Path) -> bool:
    if not folder.is_dir() or folder.is_symlink():
        return False
    held = {path.name for path in folder.iterdir()}
    for name in held.intersection(DESCRIPTORS):
        try:
            return held <= set(json.loads((folder / name).read_bytes())[FILES_PROPERTY])
        except (ValueError, KeyError, TypeError, RecursionError):
            return False
    return held <= {PUBLIC, CONFIDENTIAL} and all(_is_ours(folder / name) for name in held)


def _beside(target: Path, role: str) -> Path:
    return target.with_name(f".{target.name}.offstat-{role}")


def _restore(target: Path) -> None:
    """Put back a folder that was set aside, unless its successor has arrived."""
    old = _beside(target, "old")
    if old.exists():
        # It moves into the scratch folder first, so a half-deleted one is never restored.
        old.rename(_beside(target, "new") / "work" / old.name if target.exists() else target)


def _finish(file: Path, private: bool) -> None:
    """A full disk may show only when the bytes are flushed, which must precede the renaming."""
    with file.open("rb+") as opened:
        os.fsync(opened.fileno())
    if private:
        file.chmod(0o600)


@contextmanager
def _draft(target: Path) -> Iterator[Path]:
    """A path in a scratch folder that only its owner can enter, and only one run at a time."""
    scratch = _beside(target, "new")
    work = scratch / "work"
    with _reported(target), _locked(scratch):
        try:
            with _placing:
                _drafting.add(scratch)
                if work.exists():  # left by a run that was killed
                    shutil.rmtree(work)
                work.mkdir()
            yield work / target.name
        finally:
            shutil.rmtree(work, ignore_errors=True)
            _drafting.discard(scratch)


@contextmanager
def _locked(scratch: Path) -> Iterator[None]:
    """Make the folder and wait for its lock, which ends with the process that holds it."""
    lock = scratch / "lock"
    while True:
        with _placing:
            scratch.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                scratch.mkdir(mode=0o700)
        try:
            scratch.chmod(0o700)
            if sys.platform == "win32":
                lock.unlink(missing_ok=True)  # which fails while another run has it open
            held = lock.open("ab")
        except FileNotFoundError:  # the run before has just removed the folder
            continue
        with held:
            if sys.platform != "win32":
                fcntl.flock(held, fcntl.LOCK_EX)
            if os.fstat(held.fileno()).st_nlink:
                try:
                    yield
                finally:
                    if sys.platform == "win32":
                        held.close()
                    with suppress(OSError):
                        lock.unlink()
                        scratch.rmdir()
                return


@contextmanager
def _reported(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or type(error).__name__
        raise InputError(f"Cannot write {target.name}: {cause}. Choose another place.") from None
