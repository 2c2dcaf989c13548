"""The HTML page: one file, with nothing loaded from elsewhere."""

import base64
import functools
import hashlib
import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import pandas as pd

from offstat import __version__
from offstat.results.display import shown
from offstat.results.words import headings, worded

if TYPE_CHECKING:
    import jinja2


@dataclass(frozen=True)
class Chart:
    """A drawing from `offstat.results.charts`, and what it shows."""

    svg: str
    caption: str


@dataclass(frozen=True)
class Code:
    """Lines for the reader to copy."""

    text: str


@dataclass(frozen=True)
class Points:
    """A bulleted list."""

    items: Sequence[str]


@dataclass(frozen=True)
class Script:
    """A script of ours that builds its own part of the page from `data`, and its styles."""

    code: str
    style: str
    data: Mapping[str, object]

    @property
    def digest(self) -> str:
        """By which the page lets this script run, and no other."""
        return base64.b64encode(hashlib.sha256(self.code.encode()).digest()).decode()


Part: TypeAlias = str | pd.DataFrame | Chart | Code | Points | Script
"""Text is a paragraph. All text is escaped, wherever it came from."""


@dataclass(frozen=True)
class Section:
    """A heading and what stands under it."""

    heading: str
    parts: Sequence[Part]


@dataclass(frozen=True, kw_only=True)
class Page:
    """A report that opens with its finding in a plain sentence."""

    title: str
    finding: str
    sections: Sequence[Section]
    confidential: bool = True

    def html(self) -> str:
        """The whole page."""
        scripts = [x for section in self.sections for x in section.parts if isinstance(x, Script)]
        return _template().render(page=self, scripts=scripts, version=__version__)

    def framed(self) -> str:
        """The page for a notebook, in a frame that keeps its styles to itself."""
        style = "width: 100%; height: 36em; border: 0"
        return f'<iframe sandbox style="{style}" srcdoc="{html.escape(self.html())}"></iframe>'


@functools.cache
def _template() -> "jinja2.Template":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("offstat.results", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(
        shown=shown, worded=worded, headings=headings, kind=lambda part: type(part).__name__
    )
    return environment.get_template("page.html")
