"""A codebook's labels, as reports show them."""

from collections.abc import Mapping

import pandas as pd

from offstat.core.errors import listing
from offstat.io.categories import spell
from offstat.io.codebook import Variable
from offstat.results.page import Part

MOST_LISTED = 30


def labelled(frame: pd.DataFrame, codebook: Mapping[str, Variable]) -> pd.DataFrame:
    """With labels in place of codes, in each level of the index that is named like a column."""
    for place, name in enumerate(frame.index.names):
        variable = codebook.get(str(name))
        if variable is not None and (variable.labels or variable.missing):
            words = {x: variable.label_of(spell(x)) for x in frame.index.unique(place)}
            frame = frame.rename(index=words, level=place)
    return frame


def legend(codebook: Mapping[str, Variable]) -> list[Part]:
    """A table of what the labelled columns and their codes mean, if there are any."""
    rows = {}
    for name, variable in codebook.items():
        codes = [f"{variable.missing.get(x, x)} = {text}" for x, text in variable.labels.items()]
        if variable.label or codes:
            rows[name] = {"meaning": variable.label, "codes": listing(codes, MOST_LISTED)}
    return [pd.DataFrame.from_dict(rows, orient="index").rename_axis("column")] if rows else []
