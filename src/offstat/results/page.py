"""The HTML page: one file, with no script and nothing loaded from elsewhere."""

import functools
import html
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import pandas as pd

from offstat import __version__
from offstat.results.display import shown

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


Part: TypeAlias = str | pd.DataFrame | Chart | Code | Points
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
        return _template().render(page=self, version=__version__)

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
    environment.filters.update(shown=shown, kind=lambda part: type(part).__name__)
    return environment.get_template("page.html")
