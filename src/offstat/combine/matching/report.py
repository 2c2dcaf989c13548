"""The sections that the reports of a matching and of a fused file share."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from offstat.combine.matching.files import Files
from offstat.core.arrays import Floats
from offstat.core.errors import listing
from offstat.results import charts
from offstat.results.page import Chart, Part, Points, Section

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARKS = {
    "independent": ("o", charts.BLUE, "if independent"),
    "third": ("s", charts.INK, "with the third file"),
    "fused": ("|", charts.ORANGE, "fused"),
}


def sections(
    files: Files,
    bounds: pd.DataFrame,
    common: pd.DataFrame,
    rules: Sequence[str],
    notes: Sequence[str],
) -> list[Section]:
    """Warnings, the bounds, the constraints and the comparison of the files."""
    sizes = f"File a has {len(files.a):,} records and file b has {len(files.b):,}."
    if files.third is not None:
        sizes += f" The third file has {len(files.third.survey):,}."
    about: list[Part] = [sizes]
    if banded := [s.name for s in (*files.y.scales, *files.z.scales) if s.cuts is not None]:
        about.append(f"Cut into bands near the deciles: {listing(banded)}.")
    if len(common):
        about += [
            "The files should agree on each common column. The distance is the share of one file "
            "that would have to change level for them to agree exactly.",
            common,
        ]
    return [
        Section("Warnings", [Points(notes)] if notes else []),
        bounds_section(files, bounds),
        Section("Constraints", [Points(rules)] if rules else []),
        Section("The files", about),
    ]


def bounds_section(files: Files, bounds: pd.DataFrame) -> Section:
    """The cells' ranges, drawn and listed."""
    words = (
        "Neither survey has both variables, so they cannot say where in its range a cell lies. The "
        "ends cannot all be reached at once: to bound a sum of cells, ask for it by query. The "
        "independent table assumes that the common columns explain the whole association."
    )
    return Section("Bounds", [words, _ranges(files, bounds), files.indexed(bounds)])


def margin_chart(files: Files, shares: Mapping[str, Floats]) -> Chart:
    """The donated variable's distribution."""
    caption = f"The shares of {listing(files.z.names)} in the fused file and among the donors."
    return charts.bars(files.z.words(), shares, "Share of the population", caption, rows="Level")


def _ranges(files: Files, bounds: pd.DataFrame) -> Chart:
    labels = [f"{row} · {column}" for row in files.y.words() for column in files.z.words()]
    widths = (bounds["upper"] - bounds["lower"]).to_numpy()
    kept = np.sort(np.argsort(-widths, kind="stable")[: charts.MOST_ROWS])
    shown, places = bounds.iloc[kept], np.arange(kept.size)

    def draw(axes: "Axes") -> None:
        axes.barh(
            places,
            widths[kept],
            0.62,
            left=shown["lower"],
            color=charts.SKY,
            alpha=0.45,
            label="bounds",
        )
        if "least" in shown:
            axes.hlines(places, shown["least"], shown["most"], charts.ORANGE, label="across tilts")
        for name, (marker, colour, label) in _MARKS.items():
            if name in shown:
                size = 9 if marker == "|" else 4
                axes.plot(shown[name], places, marker, color=colour, ms=size, mew=1.5, label=label)
        charts.label_rows(axes, [labels[i] for i in kept], "Share of the population", "Cell")

    which = "Each cell" if kept.size == widths.size else f"The {kept.size} least certain cells"
    caption = f"{which} of {listing(files.y.names)} by {listing(files.z.names)}."
    return charts.chart(draw, caption)
