"""A codebook, and short scripts that pool completed copies in R and Stata.

The scripts refer to columns only by plain names made here, so no text of the data can run in them.
"""

from pathlib import Path

import jinja2
import numpy as np
import pandas as pd
from scipy import linalg

from offstat.io import delimited
from offstat.io.categories import Categories
from offstat.io.names import plain_names
from offstat.io.table import Table
from offstat.release.release import Release
from offstat.release.steps import LEAST_HOLDERS, Calibration, Microaggregation, Synthesis
from offstat.release.variances import replicates_of

MOST_LISTED = 50


def write_kit(folder: Path, release: Release, copy: Table, copies: int) -> None:
    """Write `codebook.csv`, `analyse.R` and `analyse.do` for copies like `copy`."""
    codebook = _codebook(release, copy)
    table = Table.of(codebook.reset_index())
    delimited.write_columns(
        folder / "codebook.csv", {n: table.categories(n) for n in table.frame.columns}
    )

    plain, design = codebook["script_name"], release.design
    is_number, is_changed = codebook["kind"] == "number", codebook["protection"] != ""
    suitable = ~codebook.index.isin(design.names) & (
        is_number | (codebook["levels"] <= MOST_LISTED)
    )
    # The examples use a protected number if there is one, and then another protected column.
    first, *others = sorted(
        codebook.index[suitable] if suitable.any() else codebook.index,
        key=lambda name: (not is_changed[name], not is_number[name]),
    )
    if design.replicates:
        weights = {
            f"replicate{i}": release.table.categories(n) for i, n in enumerate(design.replicates, 1)
        }
        delimited.write_columns(folder / "replicates.csv", weights)
    strata = (
        None if design.effects or design.replicates else design.strata
    )  # the effects cover the strata too
    values = {
        "copies": copies,
        "names": list(plain),
        "classes": ["numeric" if number else "character" for number in is_number],
        "numbers": list(plain[is_number]),
        "texts": list(plain[~is_number]),
        "imputed": list(plain[is_changed & ~codebook.index.isin(design.names)]) or [plain[first]],
        "weight": design.weight and plain[design.weight],
        "strata": strata and plain[strata],
        "cluster": design.cluster and plain[design.cluster],
        "replicates": len(design.replicates),
        "scale": design.replicates and replicates_of(release).scale,
        "margins": _write_margins(folder, release),
        "has_effects": design.effects is not None,
        "first": plain[first],
        "second": plain[others[0]] if others and is_number[first] else None,
        "effect": codebook["design_effect"][first],
        "is_synthetic": bool(release.draws),
        # Beside imputed values, Rubin's rule is the safe one.
        "is_only_synthetic": bool(release.draws)
        and all(
            isinstance(step, Synthesis) or set(step.changes) <= set(design.names)
            for step in release.mechanism
        ),
        "is_microaggregated": any(isinstance(step, Microaggregation) for step in release.mechanism),
    }
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("offstat.analyse", "."), trim_blocks=True
    )
    for name in ("analyse.R", "analyse.do"):
        text = templates.get_template(f"{name}.jinja").render(values)
        (folder / name).write_text(text, encoding="utf-8")


def _write_margins(folder: Path, release: Release) -> int:
    """Write each record's part in the calibrated totals, less those that the others imply."""
    steps = [step for step in release.mechanism if isinstance(step, Calibration)]
    if not steps or release.design.replicates:  # which are calibrated already
        return 0
    parts = steps[-1].parts(release.table)
    _, triangle, order = linalg.qr((parts.T @ parts).toarray(), pivoting=True)
    kept = np.sort(order[np.abs(np.diag(triangle)) > 1e-9 * abs(triangle[0, 0])])
    columns = {
        f"margin{i}": Categories.of(pd.Series(parts[:, [j]].toarray()[:, 0].round(9)))
        for i, j in enumerate(kept, start=1)
    }
    delimited.write_columns(folder / "margins.csv", columns)
    return kept.size


def _codebook(release: Release, copy: Table) -> pd.DataFrame:
    clustering, rows = release.design.effects, {}
    plain = plain_names(copy.frame.columns, "scripts")
    for name in copy.frame.columns:
        column, variable = copy.categories(name), copy.variable(name)
        effect = 1.0
        if clustering is not None and name != release.design.weight:
            effect = (column.is_numeric and clustering.numbers.get(name)) or clustering.effects.get(
                name, clustering.size
            )
        common = []
        if not column.is_numeric and column.size <= MOST_LISTED:
            common = [
                x
                for x, n in zip(column.value_levels, column.counts, strict=False)
                if n >= LEAST_HOLDERS
            ]
        rows[name] = {
            "script_name": plain[name],
            "kind": "number" if column.is_numeric else "category",
            "label": variable.label,
            "levels": len(column.values),
            "common_levels": "; ".join(copy.labelled(name, common)),
            "protection": " ".join(s.describe() for s in release.mechanism if name in s.changes),
            "design_effect": effect,
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("column")
