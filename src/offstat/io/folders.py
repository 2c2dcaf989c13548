"""Writing output so that nothing is lost: build it beside its place, then rename it in."""

import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from offstat.core.errors import InputError

FILES_PROPERTY = "offstat:files"
"""In a folder's descriptor: the files that offstat wrote, and so may replace."""
DESCRIPTORS = ("datapackage.json", "summary.json")
PUBLIC, CONFIDENTIAL, SECRET = "public", "confidential", "secret.txt"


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
        draft.mkdir(mode=0o700 if private else 0o777)
        yield draft
        if private:
            for file in draft.iterdir():
                file.chmod(0o600)
        require_free(target, force=force, inputs=inputs)
        if _kind(target) not in (None, _kind(draft)):
            raise InputError(f"{target.name} holds another kind of output. Choose another folder.")
        aside = _aside(target)
        if target.exists():
            target.rename(aside)
        draft.rename(target)
        _discard(aside)


@contextmanager
def new_file(
    target: Path, *, force: bool, inputs: Iterable[Path] = (), private: bool = True
) -> Iterator[Path]:
    """Yield an empty file, which becomes `target` if the block ends without an error."""
    target = target.resolve()
    if target in inputs:
        raise InputError(f"{target.name} is an input, and is never replaced. Choose another name.")
    if private:
        _require_outside_releases(target)
    if target.exists() and not force:
        raise InputError(f"{target.name} exists. Choose another name, or use force to replace it.")
    with _draft(target) as draft:
        draft.touch(mode=0o600 if private else 0o666)
        yield draft
        draft.replace(target)


def require_free(target: Path, *, force: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuse a folder that cannot be written without loss. Call this before a long run too."""
    target = target.resolve()
    if not target.name or target == Path.cwd():
        raise InputError("The output needs a folder of its own. Name one inside this folder.")
    with _reported(target):
        if _aside(target).exists():  # a run was killed while it swapped the folders
            if target.exists():
                _discard(_aside(target))
            else:
                _aside(target).rename(target)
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


def holds_release(folder: Path) -> bool:
    """Whether a folder has the descriptor of a release."""
    descriptor = folder / DESCRIPTORS[0]
    return descriptor.is_file() and b'"offstat:' in descriptor.read_bytes()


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
        except (ValueError, KeyError, TypeError):
            return False
    return held <= {PUBLIC, CONFIDENTIAL} and all(_is_ours(folder / name) for name in held)


def _aside(target: Path) -> Path:
    return target.with_name(f".{target.name}.offstat-old")


def _discard(folder: Path) -> None:
    # Renaming first means that a half-deleted folder is never mistaken for one to restore.
    if folder.exists():
        shutil.rmtree(folder.rename(_scratch(folder)))


def _scratch(target: Path) -> Path:
    return target.with_name(f".{target.name}.offstat-{os.getpid()}-{secrets.token_hex(4)}")


@contextmanager
def _draft(target: Path) -> Iterator[Path]:
    draft = _scratch(target)
    with _reported(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
        finally:
            if draft.is_dir():
                shutil.rmtree(draft)
            draft.unlink(missing_ok=True)


@contextmanager
def _reported(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or type(error).__name__
        raise InputError(f"Cannot write {target.name}: {cause}. Choose another place.") from None
