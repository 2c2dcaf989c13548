"""A fused file, which always comes with the bounds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from offstat.combine.matching import report
from offstat.combine.matching.files import Files
from offstat.combine.matching.fusing import Draws
from offstat.combine.matching.scales import blaming
from offstat.core.arrays import Floats, Ints
from offstat.core.checks import require_names
from offstat.core.errors import InputError, counted, listing
from offstat.io.files import PathLike
from offstat.io.table import Table
from offstat.io.writing import write_table
from offstat.results.display import number, percent
from offstat.results.page import Page, Part, Section
from offstat.results.result import Result

_HOW = {
    "nearest": "its nearest donor",
    "once": "a near donor that no other record has",
    "random": "a random donor",
    "rank": "the donor of the same rank",
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Fusion(Result):
    """The records of `a` with donated columns, and where their table lies within the bounds."""

    matching: Result
    files: Files
    draws: Draws
    donated: Table
    bounds: pd.DataFrame
    """The matching's bounds, with the `fused` share, and across tilts its `least` and `most`."""
    target_bounds: tuple[float, float] | None = None
    """The bounds on what the tilts move."""

    @classmethod
    def of(
        cls,
        matching: Result,
        files: Files,
        bounds: pd.DataFrame,
        draws: Draws,
        columns: Sequence[str],
    ) -> Self:
        """A donated column that `a` has too gets the suffix `_donor`."""
        names = list(dict.fromkeys([*files.z.names, *require_names("columns", columns, least=0)]))
        with blaming("b"):
            given = files.b.with_columns(names).select(names)
        own = files.a.table.frame
        new = {name: f"{name}_donor" if name in own else name for name in names}
        if twice := [x for x in new.values() if x in own or list(new.values()).count(x) > 1]:
            raise InputError(
                f"The fused file would have two columns named {twice[0]!r}. Rename one."
            )
        donated = Table(
            given.frame.rename(columns=new),
            {new[name]: entry for name, entry in given.codebook.items()},
            {new[name]: why for name, why in given.reasons.items()},
        )
        tables = np.array(
            [np.mean([_shares(files, x) for x in tilt], axis=0) for tilt in draws.donors]
        )
        shares = {"fused": tables[np.abs(draws.tilts).argmin()]}
        if len(tables) > 1:
            shares |= {"least": tables.min(axis=0), "most": tables.max(axis=0)}
        return cls(
            origins=matching.origins,
            codebook=matching.codebook,
            matching=matching,
            files=files,
            draws=draws,
            donated=donated,
            bounds=bounds.assign(**shares),
        )

    @cached_property
    def table(self) -> Table:
        """The fused file with its labels: of several, the first copy at the tilt nearest to 0."""
        return self._with(self._first)

    @property
    def data(self) -> pd.DataFrame:
        """The fused file, on the index of `a`."""
        return self.table.frame

    @cached_property
    def copies(self) -> dict[float, list[pd.DataFrame]]:
        """The fused files by tilt. Rubin's rule pools those of one tilt only."""
        pairs = zip(self.draws.tilts, self.draws.donors, strict=True)
        return {tilt: [self._with(rows).frame for rows in copies] for tilt, copies in pairs}

    @property
    def donors(self) -> pd.DataFrame:
        """For each record of `data`, its `donor` in the index of `b`, and any Gower `distance`."""
        donor = self.files.b.table.frame.index.to_flat_index().take(self._first)
        table = pd.DataFrame({"donor": donor}, self.files.a.table.frame.index)
        return table if self.draws.distance is None else table.assign(distance=self.draws.distance)

    @property
    def range(self) -> pd.DataFrame | None:
        """By tilt, the `mean` of the target over the copies, and its `least` and `most`."""
        if (moved := self.draws.moved) is None:
            return None
        columns = {
            "mean": moved.mean(axis=1),
            "least": moved.min(axis=1),
            "most": moved.max(axis=1),
        }
        return pd.DataFrame(columns, pd.Index(self.draws.tilts, name="tilt"))

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """The matching's summary, with the fused shares as the estimate."""
        return self.matching.summary(level).assign(estimate=self.bounds["fused"].to_numpy())

    def overview(self) -> pd.DataFrame:
        return self.files.indexed(self.bounds)

    def finding(self) -> str:
        method, (tilts, copies, records) = self.draws.method, self.draws.donors.shape
        how = _HOW.get(method) or f"a drawn donor in each of {tilts * copies} copies"
        names = listing(self.donated.frame.columns)
        done = f"Each of {counted(records, 'record')} has {names} from {how}."
        if self.range is not None and self.target_bounds is not None:
            lower, upper = map(number, self.target_bounds)
            least, most = (number(x) for x in self.range["mean"].agg(["min", "max"]))
            return (
                f"{done} Across the tilts, {self.draws.target} runs from {least} to {most}. Its "
                f"bounds are {lower} and {upper}."
            )
        basis = (
            "rests on the third file"
            if method == "model" and self.files.third
            else "rests on independence given the common columns, which the data cannot check"
        )
        width = (self.bounds["upper"] - self.bounds["lower"]).mean()
        return (
            f"{done} The fused table {basis}: the true cells may lie anywhere in ranges that span "
            f"{percent(width)} of the population on average."
        )

    def frames(self) -> Mapping[str, pd.DataFrame]:
        return {"bounds": self.overview()} | ({} if self.range is None else {"range": self.range})

    def save(self, folder: PathLike, *, force: bool = False) -> None:
        """Write `fused.csv`, the bounds, the report, and any copies as `tilt_T_copy_N.csv`."""

        def write_files(draft: Path) -> dict[str, str]:
            write_table(self.table, draft / "fused.csv")
            links = {"row_a": 1 + np.arange(self._first.size), "row_b": 1 + self._first}
            write_table(self.donors.drop(columns="donor").assign(**links), draft / "donors.csv")
            if self.draws.method not in _HOW:
                for tilt, copies in zip(self.draws.tilts, self.draws.donors, strict=True):
                    for copy, rows in enumerate(copies, start=1):
                        write_table(self._with(rows), draft / f"tilt_{tilt:g}_copy_{copy}.csv")
            return {}

        self.save_with(Path(folder), write_files, force=force)

    def page(self) -> Page:
        uses = np.bincount(self._first)
        about: list[Part] = [
            f"The file uses {np.count_nonzero(uses):,} of the {len(self.files.b):,} donors, and "
            f"none more than {counted(int(uses.max()), 'time')}."
        ]
        if (distance := self.draws.distance) is not None:
            about.append(
                f"Gower's distance to the donor is {number(distance.mean())} on average and at "
                f"most {number(distance.max())}. It is 0 for {percent((distance < 1e-12).mean())} "
                "of the records."
            )
        level = self.files.z.of_record
        fused = self.bounds["fused"].to_numpy().reshape(self.files.shape).sum(axis=0)
        margins = {
            "fused file": fused,
            "donors": np.bincount(level, self.files.b.weights) / level.size,
        }
        about.append(report.margin_chart(self.files, margins))
        across: list[Part] = []
        if self.range is not None:
            across = [
                f"Each tilt gives {self.draws.target} another value that the files allow.",
                self.range,
            ]
        sections = [
            Section("Across the range", across),
            report.bounds_section(self.files, self.bounds),
            Section("Donors", about),
        ]
        return Page(title="Fused file", finding=self.finding(), sections=sections)

    @property
    def _first(self) -> Ints:
        return np.asarray(self.draws.donors[np.abs(self.draws.tilts).argmin(), 0])

    def _with(self, rows: Ints) -> Table:
        own, given = self.files.a.table, self.donated.rows(rows)
        return replace(
            own,
            frame=own.frame.assign(**{str(name): x.array for name, x in given.frame.items()}),
            codebook={**own.codebook, **given.codebook},
            reasons={**own.reasons, **given.reasons},
            origins=self.origins,
        )


def _shares(files: Files, donors: Ints) -> Floats:
    cell = files.y.of_record * len(files.z) + files.z.of_record[donors]
    return np.bincount(cell, files.a.weights, len(files.y) * len(files.z)) / cell.size
