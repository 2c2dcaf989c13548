"""What every method returns."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from offstat import __version__
from offstat.io.codebook import Variable
from offstat.io.files import PathLike
from offstat.io.folders import FILES_PROPERTY, holds_release, new_file, new_folder
from offstat.io.layers import write_layer
from offstat.io.shapes import Shapes
from offstat.io.writing import write_table
from offstat.results.labels import labelled, legend
from offstat.results.page import Page, Section


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Result(ABC):
    """A method's answer. It comes from the records, so whatever it saves is confidential.

    A subclass gives `summary`, `finding` and `page`, and lists its other frames in `frames`.
    """

    origins: tuple[Path, ...] = ()
    """The input files, which saving never replaces."""
    codebook: Mapping[str, Variable] = field(default_factory=dict)
    """The columns that the result is about, whose labels its report shows."""
    OPTIONS: ClassVar[tuple[str, ...]] = ()
    """The methods that the command offers as options."""

    @abstractmethod
    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """One row a quantity, with columns estimate, sd, lower and upper."""

    @abstractmethod
    def finding(self) -> str:
        """The answer in a plain sentence or two."""

    @abstractmethod
    def page(self) -> Page:
        """The report."""

    @property
    def refusal(self) -> str | None:
        """Why nothing may be published, for a result that decides so."""
        return None

    def overview(self) -> pd.DataFrame:
        """The table that the command line prints."""
        return self.summary()

    def frames(self) -> Mapping[str, pd.DataFrame]:
        """The tables to save beside the summary, by file name."""
        return {}

    def layers(self) -> Mapping[str, Shapes]:
        """The layers to save as GeoPackages, by file name. The first is the main one."""
        return {}

    def report(self, path: PathLike, *, force: bool = False) -> None:
        """Write the report as one HTML file. It replaces an earlier report; `force`, any file."""
        write_page(self._labelled_page(), Path(path), force=force, inputs=self.origins)

    def save(self, folder: PathLike, *, force: bool = False) -> None:
        """Write the tables as CSV, `summary.json` and `report.html`, for the owner's eyes only."""
        self.save_with(Path(folder), lambda _: {}, force=force)

    def save_with(
        self,
        folder: Path,
        more: Callable[[Path], Mapping[str, str]],
        *,
        later: Iterable[str] = (),
        force: bool = False,
    ) -> None:
        """As `save`. `more(folder)` gives more texts by name; `later` are files yet to be added."""
        with new_folder(folder, force=force, inputs=self.origins, private=True) as draft:
            for name, frame in {"summary": self.summary(), **self.frames()}.items():
                write_table(with_index(frame), draft / f"{name}.csv")
            for name, layer in self.layers().items():
                write_layer(layer, draft / f"{name}.gpkg")
            for name, text in {"report.html": self._labelled_page().html(), **more(draft)}.items():
                (draft / name).write_text(text, encoding="utf-8")
            files = sorted(["summary.json", *later, *(path.name for path in draft.iterdir())])
            content = {**self.as_json(), "offstat:version": __version__, FILES_PROPERTY: files}
            (draft / "summary.json").write_text(json.dumps(content, indent=1), encoding="utf-8")

    def as_json(self) -> dict[str, Any]:
        """The finding and the summary's rows, in plain types."""
        return {"finding": self.finding(), "summary": json_rows(self.summary())}

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.finding()}>"

    def _repr_html_(self) -> str:
        return self._labelled_page().framed()

    def _labelled_page(self) -> Page:
        page = self.page()
        sections = [
            replace(
                section,
                parts=[
                    labelled(part, self.codebook) if isinstance(part, pd.DataFrame) else part
                    for part in section.parts
                ],
            )
            for section in page.sections
        ]
        return replace(page, sections=[*sections, Section("Labels", legend(self.codebook))])


def json_rows(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """A table's rows as JSON objects, in which a blank is null."""
    plain = with_index(frame).astype(object)
    text = plain.to_json(
        orient="records", double_precision=15, date_format="iso", default_handler=str
    )
    rows: list[dict[str, Any]] = json.loads(text)
    return rows


def write_page(page: Page, path: Path, *, force: bool, inputs: tuple[Path, ...]) -> None:
    """Write one page, over an earlier one if need be."""
    force = force or _is_earlier(path, page)
    with new_file(path, force=force, inputs=inputs, private=page.confidential) as draft:
        draft.write_text(page.html(), encoding="utf-8")


def _is_earlier(path: Path, page: Page) -> bool:
    """Whether a file is a report for the same readers, which could be made again.

    A release's own guide is not, nor is a page that holds data, whose noise cannot be drawn twice.
    """
    if path.suffix != ".html" or not path.is_file() or holds_release(path.parent):
        return False
    text = path.read_bytes()
    is_confidential = b"Confidential</span>" in text
    is_report = b"Made with offstat" in text and b"<script" not in text
    return is_report and is_confidential == page.confidential


def with_index(frame: pd.DataFrame) -> pd.DataFrame:
    """A named index as columns, unless the columns already say the same."""
    names = [name for name in frame.index.names if name is not None and name not in frame]
    return frame.reset_index(names) if names else frame
