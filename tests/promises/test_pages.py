"""Every page opens with its finding, has charts that anyone can read, and loads nothing."""

import html
import re
from xml.etree import ElementTree

import matplotlib
import numpy as np

import offstat
from offstat.release.guide import headline
from offstat.results import charts, maps
from offstat.results.result import Result

from .catalogue import every, gives, ready

PALETTE = {*charts.SERIES, charts.GREY, charts.FAINT, *maps.STEPS, "#ffffff", "none"}
SCALES = {
    matplotlib.colors.to_hex(colour)
    for name in (maps.SEQUENTIAL, maps.DIVERGING, charts.ORDERED)
    for colour in matplotlib.colormaps[name](np.arange(256))
}
NAMESPACES = r'xmlns(:xlink)?="http://www.w3.org/[^"]*"'


def groups(element, kind):
    """The parts that matplotlib drew directly inside an element."""
    return [x for x in element.findall("{*}g") if x.get("id", "").startswith(f"{kind}_")]


def check_chart(svg):
    root = ElementTree.fromstring(svg)
    description = root.get("aria-label")
    assert description
    panels = [axes for figure in groups(root, "figure") for axes in groups(figure, "axes")]
    for place, axes in enumerate(panels):
        named = [bool(groups(axis, "text")) for axis in groups(axes, "matplotlib.axis")]
        if place:
            assert any(named), f"a colour bar has no name: {description}"
        elif not description.startswith("Map"):
            assert named == [True, True], f"an axis has no name: {description}"
    colours = set(re.findall(r'(?:fill|stroke)(?:: |=")(?!url)([#\w]+)', svg))
    assert colours <= (PALETTE | SCALES if len(panels) > 1 else PALETTE)


@every(lambda name: gives(name, Result, offstat.Release))
def test_a_page_is_plain_readable_and_whole(name, baseline, tmp_path):
    answer = ready(baseline.answer)
    answer.report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")

    is_public = isinstance(answer, offstat.Release)
    finding = headline(answer.cleared_for_public().contents) if is_public else answer.finding()
    assert f">{'Public' if is_public else 'Confidential'}</span>" in page
    opening = html.unescape(re.search(r"</h1>\s*<p[^>]*>(.*?)</p>", page)[1])
    assert opening.startswith(finding)
    assert re.fullmatch(r"[A-Z\d“].*\.", opening)
    assert not re.search(r"\b(nan|inf|None)\b|\[T\.|\.\d{5}", opening)

    for svg in re.findall(r"<svg.*?</svg>", page, re.DOTALL):
        check_chart(svg)

    assert "default-src 'none'" in page
    references = re.findall(r'(?:src|href)="(.{5})|url\((.{5})', page)
    assert all("".join(x).startswith(("#", "data:")) for x in references)
    assert not re.search(r"://|@import|<link", re.sub(NAMESPACES, "", page))
