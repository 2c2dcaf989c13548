"""The public report on a table of noisy counts, drawn from the published contents alone."""

import numpy as np
import pandas as pd

from offstat.core.errors import counted, listing
from offstat.io.table import Table
from offstat.release.privacy import margin
from offstat.release.steps import NoisyCounts
from offstat.results import charts
from offstat.results.page import Chart, Code, Page, Points, Section

SHOWN = 20


def headline(step: NoisyCounts) -> str:
    """The table in a sentence."""
    return f"This release has {counted(step.cells, 'noisy count')}, by {listing(step.by)}."


def guide(step: NoisyCounts, table: Table, *, confidential: bool) -> Page:
    """The page that goes out with the table."""
    reach = margin(step.noise)
    covered = [
        f"Whatever else a reader knows, the loss bounds what one {step.unit} can do to the chance "
        f"of any table. Changing one {step.unit} is a removal and an addition.",
        *["It assumes that each person is counted once."] * (step.members is None),
        "The list of cells was declared beforehand. The number of records is not published.",
        "The noise came from OpenDP, without a seed. Nobody can draw it again.",
        "The loss is for this table alone. Those of tables from the same people add up.",
    ]
    usage = [
        step.advice(),
        f"At least 95% of counts are within {reach:,} of the true ones. The noise in a sum of n "
        f"counts has a standard deviation of at most {step.noise.sd:.3g} times the root of n.",
        "For counts by area, change_support reads the noise from this folder. It gives sharper "
        "counts that are never negative, and counts for other boundaries.",
    ]
    example = "offstat change-support FOLDER TARGET.geojson --shapes AREAS.geojson"
    return Page(
        title="Guide to this release",
        finding=f"{headline(step)} {step.guarantee()}",
        confidential=confidential,
        sections=[
            Section("What was done", [step.describe()]),
            Section("What the guarantee covers", [Points(covered)]),
            Section("How to allow for it", [Points(usage), Code(example)]),
            Section("The largest counts", [_largest(step, table, reach)]),
        ],
    )


def _largest(step: NoisyCounts, table: Table, reach: int) -> Chart:
    counts = table.numbers(step.column)
    rows = np.argsort(-counts, kind="stable")[:SHOWN]
    columns = {name: table.rows(rows).categories(name) for name in step.by}
    parts = [table.labelled(n, (x.levels[code] for code in x.codes)) for n, x in columns.items()]
    largest = counts[rows]
    bounds = pd.DataFrame({"estimate": largest, "lower": largest - reach, "upper": largest + reach})
    labels = [", ".join(cell) for cell in zip(*parts, strict=True)]
    caption = "The published counts, with the reach of their noise. data.csv has them all."
    return charts.intervals(labels, bounds, "Published count", caption, rows=", ".join(step.by))
