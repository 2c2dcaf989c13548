"""What a release of merged areas has beside its totals: the map's files, and its own guide.

Like every guide, this one is drawn from the published contents alone. It shows neither how many
records an area had nor why it was merged.
"""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from offstat.core.arrays import Floats
from offstat.core.errors import counted, listing
from offstat.io import delimited
from offstat.io.categories import Categories
from offstat.io.layers import as_shapes, write_layer
from offstat.io.shapes import Shapes
from offstat.io.table import Table
from offstat.release.steps import Step
from offstat.release.steps.areas import MERGED_AREA, RECORDS, MergedAreas
from offstat.results import maps
from offstat.results.page import Chart, Code, Page, Part, Points, Section

if TYPE_CHECKING:
    from offstat.release.package import Contents

LOOKUP, LAYER = "areas.csv", "areas.gpkg"
MOST_MAPS, MOST_LISTED = 3, 8


def merging_of(mechanism: Sequence[Step]) -> MergedAreas | None:
    """The step that merged areas, if there is one."""
    return next((step for step in mechanism if isinstance(step, MergedAreas)), None)


def joined(shapes: Shapes | Path, figures: pd.DataFrame) -> Shapes:
    """The merged areas' polygons with `figures`, which are indexed by merged area."""
    layer = as_shapes(shapes)
    numbers = layer.table.frame[MERGED_AREA].astype("Int64")
    frame = figures.reindex(numbers).reset_index()
    return replace(layer, table=Table.of(frame))


def write_map(folder: Path, step: MergedAreas, contents: "Contents") -> list[Path]:
    """Write which area is in which merged area, and their polygons if there are any."""
    columns = {str(name): Categories.of(column) for name, column in step.areas.items()}
    delimited.write_columns(folder / LOOKUP, columns, None)
    if contents.shapes is None:
        return [folder / LOOKUP]
    write_layer(
        joined(contents.shapes, contents.table.frame.set_index(MERGED_AREA)), folder / LAYER
    )
    return [folder / LOOKUP, folder / LAYER]


def headline(step: MergedAreas) -> str:
    """The release in a sentence."""
    return (
        f"This release has totals of {listing(step.columns)} for "
        f"{counted(len(step.members), 'merged area')}, made from "
        f"{counted(sum(map(len, step.members)), 'area')}."
    )


def totals_table(step: MergedAreas, contents: "Contents") -> pd.DataFrame:
    """One row a merged area: its published figures and its areas."""
    totals = contents.table.frame.set_index(MERGED_AREA).sort_index()
    members = {i: listing(areas, MOST_LISTED) for i, areas in enumerate(step.members, 1)}
    totals.insert(totals.shape[1], "areas", totals.index.map(members), allow_duplicates=True)
    return totals


def guide(step: MergedAreas, contents: "Contents", confidential: bool) -> Page:
    """The page that goes out with merged areas."""
    column = step.columns[0]
    example = (
        f"offstat area-estimates FOLDER --column {shlex.quote(column)}\n\n"
        f"import offstat\noffstat.area_estimates('FOLDER', column={column!r}).summary()"
    )
    files = f"data.csv has these totals, and {LOOKUP} says which merged area each area is in."
    files += f" {LAYER} has their polygons." * (contents.shapes is not None)
    withheld = [f"Not published: {listing(step.withheld, 50)}."] * bool(step.withheld)
    return Page(
        title="Guide to this release",
        finding=headline(step),
        confidential=confidential,
        sections=[
            Section("What was done", [Points([s.describe() for s in contents.mechanism])]),
            Section("Maps", _maps(step, contents)),
            Section(
                "How to allow for it",
                [
                    Points([step.advice(), *_design(step)]),
                    "With this release in FOLDER, from a shell or Python:",
                    Code(example),
                ],
            ),
            Section("Merged areas", [files, *withheld, totals_table(step, contents)]),
        ],
    )


def _design(step: MergedAreas) -> list[str]:
    points = []
    if step.weight:
        points.append(f"The totals are weighted, and {step.weight} is the sum of the weights.")
    else:
        drawn = f", which was drawn from {step.population:,}" if step.population else ""
        points.append(f"The totals are those of the sample{drawn}.")
    if any(None in row for row in step.covariance):
        points.append(
            "Some variances of the whole sample are not published. They are estimated from the "
            "differences between merged areas, which is less exact."
        )
    return points


def _maps(step: MergedAreas, contents: "Contents") -> list[Part]:
    if contents.shapes is None or len(contents.mechanism) > 1:
        return []
    layer = joined(contents.shapes, contents.table.frame.set_index(MERGED_AREA))
    sizes = layer.table.amounts(step.weight or RECORDS)
    shown = [
        (layer.table.amounts(name) / sizes, f"Mean of {name}", f"The mean of {name}.")
        for name in step.columns[:MOST_MAPS]
    ]
    caption = "The fewer records a merged area has, the less certain its figures are."
    shown.append((layer.table.amounts(RECORDS), "Records", caption))
    return [shaded(layer, *parts) for parts in shown]


def shaded(layer: Shapes, values: Floats, label: str, caption: str) -> Chart:
    """A map of merged areas, on which those withheld have NaN."""
    is_skewed = bool(np.nanmax(values) > 20 * np.nanmedian(values) > 0)
    return maps.shaded(layer, values, label, caption, log=is_skewed, missing="Not published")
