"""What a job says of its columns, checked against the data."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pandas as pd

from offstat.core.arrays import Codes
from offstat.core.cells import is_shared
from offstat.core.errors import InputError, UnsafeError
from offstat.io.categories import Categories
from offstat.io.rules import Rule
from offstat.io.table import Table
from offstat.protect.holders import Holders, as_bytes, identities
from offstat.protect.range_means import has_many_zeros
from offstat.protect.structure import in_order, require_derived, with_structure
from offstat.release.inputs import DataLike, as_input
from offstat.release.release import Release
from offstat.release.steps import Structure
from offstat.workflow.job import Columns, Scenario

RECORD_ID = "(household and id)"
MOST_SPARSE = 2
FOLLOWS, MOST_TERMS, MOST_HOUSEHOLDS = 0.99, 500, 20_000


class Roles(NamedTuple):
    """The job's columns by their part in it.

    `keys` are those of all scenarios, and `kept` includes the sensitive and the exact columns.
    `shared` are the published columns that a household's members have in common. `locked` keys are
    never blanked, and `id` tells the records apart.
    """

    job: Columns
    keys: list[str]
    key_sets: list[list[str]]
    amounts: list[str]
    kept: list[str]
    derived: Mapping[str, Rule]
    shared: list[str]
    locked: list[str]
    id: str | None
    sparse: Sequence[str] = ()
    """The amounts that many records lack."""

    @property
    def published(self) -> list[str]:
        """The columns of the release, but for the design's and the redrawn numbers."""
        return [*self.keys, *self.amounts, *self.kept, *self.derived]

    @property
    def has_noise(self) -> bool:
        """Whether records cannot be made alike in their amounts while their zeros are kept."""
        return self.job.publish_households or len(self.sparse) > MOST_SPARSE

    def homes(self, table: Table) -> Codes | None:
        """Each record's household."""
        return None if self.job.household is None else table.groups(self.job.household).codes


def prepared(
    data: DataLike, job: Columns, scenarios: Sequence[Scenario], others: Sequence[str]
) -> tuple[Release, Roles]:
    """The input with its design and structure, and the roles. `others` are further columns used."""
    strata = [] if job.has_stand_in else list(filter(None, [job.strata]))
    key_sets = [[*dict.fromkeys([*x, *strata])] for x in (job.keys, *(s.keys for s in scenarios))]
    keys = list(dict.fromkeys(key for key_set in key_sets for key in key_set))
    amounts = [name for name in job.amounts if name not in job.derived]
    derived = in_order(job.derived)
    listed = dict.fromkeys([*job.keep, *job.sensitive, *job.exact])
    kept = [name for name in listed if name not in (*keys, *amounts, *derived, job.weight)]
    kept = [name for name in kept if name not in job.numbers]
    _require_apart(job, keys, amounts, kept)
    rules = [*derived.values(), *map(Rule.of, (*job.applies.values(), *job.edits))]
    used = [name for rule in rules for name in rule.columns]
    design = [job.weight, job.strata, job.cluster, job.household, job.design_weight, job.id]
    named = [*keys, *amounts, *kept, *derived, *job.applies, *job.household_columns, *job.pointers]
    release = as_input(data, columns=[*named, *used, *others, *design], allows=[])
    release = release.with_design(weight=job.weight, strata=next(iter(strata), None))
    table = release.table.compacted([*keys, *kept])

    Holders.of(table, job.household, job.household_columns)
    roles = Roles(job, keys, key_sets, amounts, kept, derived, [], strata, job.id)
    roles = roles._replace(sparse=[n for n in amounts if has_many_zeros(table.amounts(n))])
    if (homes := roles.homes(table)) is not None and homes.max() + 1 < len(table):
        shared = [n for n in roles.published if is_shared(table.categories(n).codes, homes)]
        roles = roles._replace(shared=shared)
        if job.id is not None and table.groups(job.id).size < len(table):
            ids = [as_bytes(table.groups(name)) for name in (str(job.household), job.id)]
            joined = np.strings.decode(ids[0] + b"/" + ids[1])
            table = table.with_column(RECORD_ID, Categories.of(pd.Series(joined, dtype="str")))
            roles = roles._replace(id=RECORD_ID)
    identities(table, None, roles.id)  # which refuses an id that repeats
    roles, edits = _with_derived_keys(roles, table)
    structure = _structure(roles, edits)
    release = replace(release, table=table)
    if structure != Structure() or job.applies or job.edits:
        whole = msgspec.structs.replace(structure, applies=job.applies, edits=(*job.edits, *edits))
        release = with_structure(release, whole, job.household)
        release = replace(release, mechanism=(*release.mechanism[:-1], structure))
    for name, rule in derived.items():
        require_derived(release.table, name, rule, job.household)
    return release, roles


def _require_apart(job: Columns, keys: list[str], amounts: list[str], kept: list[str]) -> None:
    if not (job.keys or amounts):
        raise InputError("Name what an intruder may know: give keys, amounts or both.")
    if both := set(amounts) & {*keys, job.weight}:
        raise InputError(f"Column {both.pop()!r} cannot be both an amount and a key or the weight.")
    if job.weight in keys or (job.design_weight and not job.weight):
        raise InputError("The weight cannot be a key, and design_weight goes only with weight.")
    if job.household is None and (job.household_columns or job.publish_households):
        raise InputError("household_columns and publish_households need household.")
    if job.pointers and not (job.publish_households and job.id):
        raise InputError("pointers need id, and publish_households = true.")
    for name in filter(None, (job.cluster, job.household, job.design_weight, job.id)):
        if name in (*keys, *amounts, *kept):
            raise UnsafeError(
                f"Refusing to publish {name!r}, which groups the records or names them. "
                "Leave it out."
            )
    published = {*keys, *amounts, *kept, *job.derived}
    for name, text in job.derived.items():
        for source in set(Rule.of(text).columns) - published:
            raise InputError(
                f"The derived column {name!r} would give away {source!r}, which is not published. "
                "Add that to keys, amounts or keep."
            )


def _with_derived_keys(roles: Roles, table: Table) -> tuple[Roles, list[str]]:
    """Make keys of the columns that follow from keys, and that are published as they are.

    Those are a household's, such as its equivalised size, when rosters are published; a blank in
    one would spread to all that is derived from it. Also return the rules that then must hold.
    """
    keys = {*roles.keys}
    promoted = [name for name in roles.derived if name in keys]
    if roles.job.publish_households and (homes := roles.homes(table)) is not None:
        for name in roles.shared:
            rule = roles.derived.get(name)
            if (rule and keys.issuperset(rule.columns) and name not in keys) or (
                name in roles.kept and _follows(table, name, roles.keys, homes)
            ):
                promoted.append(name)
    edits = [f"`{name}` == {rule.text}" for name, rule in roles.derived.items() if name in promoted]
    new = [name for name in promoted if name not in keys]
    sources = {name for rule in roles.derived.values() for name in rule.columns}
    return roles._replace(
        keys=[*roles.keys, *new],
        key_sets=[[*key_set, *new] for key_set in roles.key_sets],
        kept=[name for name in roles.kept if name not in new],
        derived={n: rule for n, rule in roles.derived.items() if n not in promoted},
        locked=[
            *roles.locked,
            *new,
            *(n for n in roles.keys if n in sources and n in roles.shared),
        ],
    ), edits


def _follows(table: Table, name: str, keys: Sequence[str], homes: Codes) -> bool:
    """Whether a household's number is a weighted count of its members by their keys."""
    column, count = table.categories(name), min(homes.max() + 1, MOST_HOUSEHOLDS)
    columns = [key for key in map(table.categories, keys) if key.size <= MOST_TERMS]
    if not column.is_numeric or column.blanks or not columns:
        return False
    rows, terms = homes < count, list[Any]()
    for key in columns:
        cells = homes[rows].astype(np.int64) * key.size + key.codes[rows]
        terms.append(np.bincount(cells, minlength=count * key.size).reshape(count, -1) * 1.0)
    x, y = np.column_stack([*terms, np.ones(count)]), np.empty(count)
    y[homes[rows]] = column.as_numbers()[rows]
    slopes, _, rank, _ = np.linalg.lstsq(x.T @ x, x.T @ y)
    error = np.square(y - x @ slopes).sum() / max(count - rank, 1)
    return bool(count > 2 * rank and error < (1 - FOLLOWS) * y.var())


def _structure(roles: Roles, edits: Sequence[str]) -> Structure:
    """What the release says of itself: only the rules that bear on its own columns."""
    job, published = roles.job, set(roles.published)
    households: dict[str, Any] = {}
    if job.publish_households:
        households = {
            "household": job.household,
            "household_columns": tuple(roles.shared),
            "person": job.id,
            "pointers": job.pointers,
        }
    return Structure(
        **households,
        applies={name: text for name, text in job.applies.items() if name in published},
        edits=tuple(x for x in (*job.edits, *edits) if published.issuperset(Rule.of(x).columns)),
    )
