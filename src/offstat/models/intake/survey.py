"""Reading and checking the recalls, the people and their design."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from offstat.core.arrays import Flags, Floats, Ints
from offstat.core.cells import speakers
from offstat.core.checks import which_rows
from offstat.core.errors import InputError
from offstat.io.table import Table
from offstat.models.intake.weighting import Weighting
from offstat.release import steps
from offstat.release.inputs import DataLike, as_input
from offstat.release.release import Release
from offstat.release.variances import design_of, require_one_design, with_replicates

MOST_RECALLS, MOST_TERMS, MOST_GROUPS = 366, 40, 200
WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


@dataclass(frozen=True, kw_only=True)
class Columns:
    """The columns that `usual_intake` was given."""

    person: str
    intake: str
    recall: str | None
    weekend: str | None
    covariates: Sequence[str]
    categorical: Sequence[str]
    """The covariates that were written C(x)."""
    outcome: str | None
    by: Sequence[str]
    weight: str | None
    strata: str | None
    cluster: str | None
    replicates: Sequence[str]
    replicate_scale: float | None


@dataclass(frozen=True, kw_only=True, eq=False)
class Survey:
    """Checked arrays: `person` to `later` by row, and the rest by person, in the order of `ids`."""

    columns: Columns
    table: Table
    person: Ints
    intake: Floats
    weekend: Floats | None
    later: Floats | None
    ids: "pd.Index[Any]"
    covariates: pd.DataFrame
    outcome: Floats | None
    group: Ints
    groups: pd.DataFrame
    """One row a group, with its level in each column of `by`."""
    weighting: Weighting
    design: str
    """The design, in words."""


def read_survey(data: DataLike, columns: Columns) -> Survey:
    """Check everything that can be traced to rows."""
    release = _opened(data, columns)
    table, design = release.table, release.design
    people = table.groups(columns.person)
    person = people.codes.astype(np.int64)
    if (long := people.counts > MOST_RECALLS).any():
        raise InputError(
            f"Column {columns.person!r} gives one person over {MOST_RECALLS} recalls, in "
            f"{which_rows(long[person])}. Name the column that identifies people."
        )
    intake = table.numbers(columns.intake)
    if (intake < 0).any():
        raise InputError(
            f"Column {columns.intake!r} is negative in {which_rows(intake < 0)}. Correct them, or "
            "drop the rows if they are codes for a missing recall."
        )
    cluster = columns.cluster or design.cluster
    fixed: dict[str, Any] = {x: table.groups(x).codes for x in (design.strata, cluster) if x}
    fixed |= {name: table.numbers(name) for name in (design.weight, *design.replicates) if name}
    fixed |= {name: table.key(name).codes for name in (*columns.by, *columns.covariates)}
    if columns.outcome:
        fixed[columns.outcome] = _flags(table, columns.outcome, "with the disease")
    speaker = speakers(people.codes)
    for name, values in fixed.items():
        if (differs := values != values[speaker]).any():
            raise InputError(
                f"Column {name!r} varies within a person: in {which_rows(differs)} it differs "
                "from the person's first row. Give each person one value."
            )
    first = np.unique(speaker)
    first = first[np.argsort(person[first])]
    variance, clustering = design_of(replace(release, table=table.rows(first)), cluster)
    effect = clustering.numbers.get(columns.intake, clustering.size) if clustering else 1.0
    is_complex = bool(design.names or cluster or clustering)
    group, groups = _groups(table, columns.by, first)
    return Survey(
        columns=columns,
        table=table,
        person=person,
        intake=intake,
        weekend=_flags(table, columns.weekend, "for a weekend") if columns.weekend else None,
        later=_later(table, columns.recall, person) if columns.recall else None,
        ids=people.values.rename(columns.person),
        covariates=_covariates(table, columns, first),
        outcome=fixed[columns.outcome][first] if columns.outcome else None,
        group=group,
        groups=groups,
        weighting=Weighting(variance, np.arange(first.size), is_complex, effect),
        design=_in_words(release, cluster),
    )


def _opened(data: DataLike, columns: Columns) -> Release:
    names = [columns.person, columns.intake, columns.recall, columns.weekend, columns.outcome]
    roles = [*filter(None, names), *columns.covariates]
    if twice := [name for name in roles if roles.count(name) > 1]:
        raise InputError(f"Column {twice[0]!r} is given two roles. Give it one.")
    require_one_design(columns.replicates, columns.strata, columns.cluster)
    release = as_input(data, columns=[*names, *columns.covariates, *columns.by], allows=())
    design = [columns.weight or release.design.weight, columns.strata, columns.cluster]
    release = as_input(release, columns=design, allows=steps.DESIGN_STEPS)
    release = release.with_design(weight=columns.weight, strata=columns.strata)
    return with_replicates(release, columns.replicates, columns.replicate_scale)


def _flags(table: Table, name: str, meaning: str) -> Floats:
    column = table.categories(name)
    words = [level.casefold() for level in column.levels]
    if set(words) <= WORDS.keys():
        return np.array([WORDS[word] for word in words])[column.codes]
    values = table.numbers(name)
    if (other := (values != 0) & (values != 1)).any():
        raise InputError(
            f"Column {name!r} is neither 0 nor 1 in {which_rows(other)}. Code it 1 {meaning}, "
            "and 0 otherwise."
        )
    return values


def _later(table: Table, name: str, person: Ints) -> Floats:
    order = table.numbers(name)
    if (again := pd.DataFrame({"person": person, "order": order}).duplicated().to_numpy()).any():
        raise InputError(
            f"Column {name!r} repeats a person's recall in {which_rows(again)}. Drop the copies, "
            "or check that each person has an identifier of their own."
        )
    later: Flags = order > order.min()
    if 2 * np.count_nonzero(~later) <= person.max():
        raise InputError(
            f"Under half of the people have the lowest number in column {name!r}. Number each "
            "person's recalls 1, 2 and so on."
        )
    return later.astype(np.float64)


def _covariates(table: Table, columns: Columns, first: Ints) -> pd.DataFrame:
    """A number as it stands, and a category as an indicator of each level but the first."""
    terms: dict[str, Floats] = {}
    for name in columns.covariates:
        column, variable = table.key(name), table.variable(name)
        if column.blanks:
            rows = which_rows(~column.has_value)
            raise InputError(f"Column {name!r} is blank in {rows}. Fill them or drop the rows.")
        is_labelled = set(column.levels) <= set(variable.labels)
        is_category = is_labelled or isinstance(table.frame[name].dtype, pd.CategoricalDtype)
        if column.is_numeric and not is_category and name not in columns.categorical:
            terms[name] = table.numbers(name)[first]
        else:
            labels = table.labelled(name, column.levels[1 : MOST_TERMS + 2])
            codes = column.codes[first]
            terms |= {f"{name}[{x}]": (codes == i) * 1.0 for i, x in enumerate(labels, 1)}
        if len(terms) > MOST_TERMS:
            raise InputError(
                f"With column {name!r} the covariates have over {MOST_TERMS} terms. Merge levels, "
                "use fewer covariates, or correct any text in a column of numbers."
            )
    return pd.DataFrame(terms, range(first.size))


def _groups(table: Table, by: Sequence[str], first: Ints) -> tuple[Ints, pd.DataFrame]:
    if not by:
        return np.zeros(first.size, np.int64), pd.DataFrame(index=range(1))
    columns = {name: table.groups(name) for name in by}
    codes = np.stack([column.codes[first] for column in columns.values()], axis=1)
    cells, group = np.unique(codes, axis=0, return_inverse=True)
    if len(cells) > MOST_GROUPS:
        raise InputError(f"There are over {MOST_GROUPS} groups. Use fewer columns or levels in by.")
    levels = {name: np.array(columns[name].levels)[x] for name, x in zip(by, cells.T, strict=True)}
    return group, pd.DataFrame(levels)


def _in_words(release: Release, cluster: str | None) -> str:
    design = release.design
    words = [f"weighted by {design.weight}" if design.weight else "unweighted"]
    if design.replicates and not cluster:
        return f"{words[0]}, with {len(design.replicates)} replicate weights"
    words += [f"stratified by {design.strata}"] * bool(design.strata)
    words += [f"clustered by {cluster}"] * bool(cluster)
    return ", ".join(words)
