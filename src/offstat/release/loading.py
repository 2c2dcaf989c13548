"""Opening a saved release."""

from pathlib import Path

from offstat.io.files import PathLike
from offstat.release import package
from offstat.release.release import Release


def load_release(folder: PathLike) -> Release:
    """Open a saved release, after checking that its data are the ones that were published.

    Parameters
    ----------
    folder
        The folder that holds `datapackage.json`.
    """
    return read_release(package.package_of(Path(folder)) or Path(folder))


def read_release(folder: Path, *, compact: bool = False) -> Release:
    """The release in a folder. If `compact`, its text is held as categoricals, to save memory."""
    table, mechanism, design, draws, shapes = package.read_package(folder, compact=compact)
    cleared = tuple(table.frame.columns)
    return Release(table, mechanism, design, cleared=cleared, draws=draws, shapes=shapes)
