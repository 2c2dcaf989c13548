"""A plain frame as a result, so that it can be printed and saved like any other."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from offstat.core.errors import counted
from offstat.results.page import Page, Section
from offstat.results.posterior import exact
from offstat.results.result import Result


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Records(Result):
    """One row for each record of the input, in its order."""

    records: pd.DataFrame

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """The least, median and greatest value of each numeric column."""
        table = self.overview()
        return exact(
            {f"{name}_{kind}": x for name, row in table.iterrows() for kind, x in row.items()}
        )

    def finding(self) -> str:
        rows, columns = self.records.shape
        return f"The table has {counted(rows, 'row')} and {counted(columns, 'column')}."

    def overview(self) -> pd.DataFrame:
        numbers = self.records.select_dtypes("number")
        return numbers.agg(["min", "median", "max"]).T.rename_axis("column")

    def frames(self) -> Mapping[str, pd.DataFrame]:
        return {"records": self.records}

    def page(self) -> Page:
        sections = [Section("Numeric columns", [self.overview()])]
        return Page(title="Records", finding=self.finding(), sections=sections)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class EstimateTable(Result):
    """A frame that already has the summary's columns."""

    table: pd.DataFrame

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """The frame, with the intervals that it came with."""
        return self.table

    def finding(self) -> str:
        return f"The table has {counted(len(self.table), 'estimate')}."

    def page(self) -> Page:
        sections = [Section("Table", [self.table])]
        return Page(title="Estimates", finding=self.finding(), sections=sections)
