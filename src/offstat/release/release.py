"""Protected data together with the mechanism that made them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import msgspec
import numpy as np
import pandas as pd

from offstat.core.arrays import Flags, Floats, Ints
from offstat.core.checks import require_names
from offstat.core.errors import InputError, UnsafeError
from offstat.core.secrecy import Secret, SecretLike
from offstat.io.files import PathLike
from offstat.io.folders import new_folder
from offstat.io.shapes import Shapes
from offstat.io.table import Table
from offstat.io.writing import require_formats
from offstat.release import clearing, guide, package, scatter, screening, weights
from offstat.release.areas import merging_of
from offstat.release.arranging import arranged, renumbering
from offstat.release.design import Design
from offstat.release.draws import Draws, filled, synthesis_of
from offstat.release.known import structure_of
from offstat.release.leaks import Hidden
from offstat.release.steps import AnyStep, StandIn, Suppression, Synthesis
from offstat.release.verify import verify
from offstat.results.result import write_page


@dataclass(frozen=True, eq=False, repr=False)
class Release:
    """Data after protection, and the record of how they were protected.

    In memory a release is still confidential: it has every column of the input, in the input's
    order. Only what `save` writes is public.

    Attributes
    ----------
    table
        The data with their codebook.
    mechanism
        The steps, in the order in which they were applied.
    design
        The weight, strata and clustering that estimates use.
    measures
        How well the latest microaggregation or merging of areas did. They are not published.
    """

    table: Table
    mechanism: tuple[AnyStep, ...] = ()
    design: Design = field(default_factory=Design)
    hidden: tuple[Hidden, ...] = ()
    """What the steps hid, for the test of other columns. It is never written."""
    cleared: tuple[str, ...] = ()
    """Columns already judged fit to publish."""
    passed: tuple[str, ...] = ()
    """Columns that are known to undo none of the steps so far."""
    amounts: Mapping[str, Floats] = field(default_factory=dict)
    """The true values of masked amounts, for their scatter and the tests. Never written."""
    measures: Mapping[str, float] = field(default_factory=dict)
    rows: Ints | None = None
    """The input's rows that remain, if some were dropped."""
    earlier_blanks: Mapping[str, Flags] = field(default_factory=dict)
    """By the input's rows: what an earlier edition suppressed, and suppression must again."""
    deal: Ints | None = None
    """By the input's rows: the pseudo-stratum and the place in it that each was dealt, or -1."""
    telling: Mapping[str, set[str]] = field(default_factory=dict)
    """By key, the levels that another column gives away, which no blank could hide."""
    draws: Draws = field(default_factory=dict)
    """The synthetic values, which are blank in `table`."""
    shapes: Shapes | Path | None = None
    """The polygons of merged areas, or the file that holds them."""

    @property
    def input_rows(self) -> Ints:
        """Each record's place in the input."""
        return np.arange(len(self.table)) if self.rows is None else self.rows

    @property
    def data(self) -> pd.DataFrame:
        """The values as they stand, with NA for every blank. Estimates from these are naive.

        Of a synthetic release, this is the first copy.
        """
        return self.as_published.frame

    @cached_property
    def as_published(self) -> Table:
        """The table with the first copy's synthetic values, if there are any."""
        return filled(self.table, self.draws, 0)

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The mechanism's figures by title, such as PRAM matrices and counts."""
        return {title: frame for step in self.mechanism for title, frame in step.tables().items()}

    @property
    def areas(self) -> pd.DataFrame:
        """After `aggregate_areas`: each `area` and its `merged_area`, which is NA if withheld."""
        if (step := merging_of(self.mechanism)) is None:
            raise AttributeError("Only a release of merged areas has areas.")
        return step.areas

    @property
    def named(self) -> list[str]:
        """The columns that `save` writes without being asked."""
        parts = (*self.mechanism, self.design)
        return list(dict.fromkeys([*self.cleared, *(n for part in parts for n in part.names)]))

    def then(self, step: AnyStep, table: Table, *hidden: Hidden) -> Self:
        """The release after one more step, which turned the data into `table`."""
        if (last := synthesis_of(self.mechanism)) and (
            isinstance(step, Suppression) or set(step.changes) & set(last.keys)
        ):
            raise InputError("The keys of a synthetic release are final. Synthesize them last.")
        is_of_design = isinstance(step, StandIn) or set(step.changes) <= {self.design.weight}
        return replace(
            self,
            table=table,
            mechanism=(*self.mechanism, step),
            hidden=(*self.hidden, *hidden),
            passed=self.passed if is_of_design and not hidden else (),
        )

    def with_design(self, *, weight: str | None = None, strata: str | None = None) -> Self:
        """Name the columns that hold the survey weight and the stratum, if they are given."""
        design = self.design
        if weight is not None:
            design = msgspec.structs.replace(design, weight=str(self.table.find(weight)))
            self.table.positives(self.table.find(weight))
        if strata is not None:
            design = msgspec.structs.replace(design, strata=self.table.find(strata))
        return replace(self, design=design)

    def with_scatters(self, names: Iterable[str]) -> Self:
        """Take each microaggregation's sums again, against these columns and the present weight."""
        table, mechanism = scatter.retaken(self, names)
        return replace(self, table=table, mechanism=mechanism)

    def cleared_for_public(
        self,
        *,
        columns: Sequence[str] = (),
        weight: str | None = None,
        strata: str | None = None,
        cluster: str | None = None,
        household: str | None = None,
        exact: Sequence[str] = (),
    ) -> Self:
        """The release once its columns have passed the tests. See `save` for the arguments."""
        release, find = self.with_design(weight=weight, strata=strata), self.table.find
        meant = [find(name) for name in require_names("exact", exact, least=0)]
        kept = [find(name) for name in require_names("columns", columns, least=0)]
        mechanism = renumbering(release.mechanism, [*meant, *self.cleared])
        release = replace(release, mechanism=mechanism)
        wanted = {*release.named, *kept, *meant}
        names = [name for name in self.data.columns if name in wanted]
        self.table.require_clear(names)
        if not names:
            raise InputError("No column would be published. Name some with columns.")
        structure = structure_of(release.mechanism)
        household = household or structure.household
        for group in filter(None, (household, cluster)):
            if find(group) in wanted and find(group) != structure.household:
                raise UnsafeError(
                    f"Refusing to publish the group numbers in {group!r}. Leave it out."
                )
        homes = None if household is None else self.table.groups(find(household)).codes
        names = [name for name in names if name not in structure.numbers]
        excused = {*self.cleared, *meant, release.design.weight, *release.design.replicates}
        screening.refuse_identifying(
            self.table, [n for n in names if n not in excused], homes, release.mechanism
        )
        weights.require_mixed(self.table, release.mechanism, [*names, *structure.numbers])
        replicates = set(release.design.replicates)  # they say what the weight and clusters do
        names = [name for name in names if name not in replicates]
        if rounded := clearing.tested(release, names, homes):
            release = release.then(*rounded)
        has_clusters = release.design.cluster or replicates
        if (units := cluster or household) is not None and not has_clusters:
            clustering = clearing.clustering(release, names, self.table.groups(find(units)).codes)
            design = msgspec.structs.replace(release.design, clustering=clustering)
            release = replace(release, design=design)
        release = replace(release.with_scatters(names), cleared=(), passed=tuple(names))
        return replace(release, cleared=tuple(dict.fromkeys([*names, *release.named])))

    def save(
        self,
        folder: PathLike,
        *,
        columns: Sequence[str] = (),
        weight: str | None = None,
        strata: str | None = None,
        cluster: str | None = None,
        household: str | None = None,
        exact: Sequence[str] = (),
        formats: Sequence[str] = (),
        secret: SecretLike | None = None,
        force: bool = False,
    ) -> None:
        """Write the public Data Package: `data.csv`, `datapackage.json` and `report.html`.

        Only the columns that a step or an argument names are written, with the rows shuffled.
        Nothing is written if a column identifies people, undoes a step, or belies the mechanism.

        Parameters
        ----------
        folder
            Where to write.
        columns
            Further columns to publish as they are.
        weight, strata
            Columns of the sample design, which are published for the analyst's estimates.
        cluster, household
            Columns of group numbers. They are not published; their effect on variances is.
        exact
            Columns to publish even though they look like identifiers, free text or exact amounts.
        formats
            Also write the data, with their labels, as any of xlsx, sav, dta and parquet.
        secret
            Fixes the order of the rows. By default it is fresh.
        force
            Replace a folder that offstat wrote.
        """
        formats = require_formats(formats, self.table)
        self.cleared_for_public(
            columns=columns,
            weight=weight,
            strata=strata,
            cluster=cluster,
            household=household,
            exact=exact,
        ).write(Path(folder), Secret.of(secret), force=force, formats=formats)

    def write(
        self,
        folder: Path,
        secret: Secret,
        *,
        force: bool,
        formats: Sequence[str] = (),
        extend: Callable[[Path], None] | None = None,
    ) -> Ints:
        """Write a release that is `cleared_for_public`, and return the order of its rows.

        `extend` adds files to the folder.
        """
        if not self.cleared or set(self.named) != set(self.cleared):
            raise UnsafeError("Only a release that has passed its tests can be written. Use save.")
        table, order = arranged(self.contents.table, structure_of(self.mechanism), secret)
        contents = self.contents._replace(table=table)
        with new_folder(folder, force=force, inputs=self.table.origins, private=False) as draft:
            package.write_package(draft, contents, order, formats)
            verify(draft / package.DATA, list(contents.table.frame.columns), self.mechanism)
            if extend is not None:
                extend(draft)
            page = guide.guide(contents, files=[path.name for path in draft.iterdir()]).html()
            (draft / package.REPORT).write_text(page, encoding="utf-8")
            package.list_files(draft)
        return order

    def report(self, path: PathLike, *, force: bool = False) -> None:
        """Write the analyst's guide to the columns that the steps name."""
        page = guide.guide(self.cleared_for_public().contents)
        write_page(page, Path(path), force=force, inputs=self.table.origins)

    @property
    def contents(self) -> package.Contents:
        """The named columns, in the input's order, with the mechanism and the design."""
        names = self.data.columns[self.data.columns.isin(self.named)]
        mechanism = tuple(s.among(names) if isinstance(s, Synthesis) else s for s in self.mechanism)
        table = self.table.select(names)
        return package.Contents(table, mechanism, self.design, self.draws, self.shapes)

    def __repr__(self) -> str:
        return f"<Release: {guide.headline(self.contents)}>"

    def _repr_html_(self) -> str:
        return guide.guide(self.contents, confidential=True).framed()
