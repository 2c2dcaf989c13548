"""`check_output`: whether a researcher's record-level outputs give confidential columns away."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from offstat.core.arrays import Flags
from offstat.core.cells import find_cells
from offstat.core.checks import require_names
from offstat.core.errors import InputError, listing
from offstat.io.files import PathLike
from offstat.io.table import Table
from offstat.protect.outputs.columns import Column
from offstat.protect.outputs.evidence import examine, parts_of, with_received, without_outliers
from offstat.protect.outputs.limits import Limits, LimitsLike
from offstat.protect.outputs.matching import Matched, OutputLike, keys_of
from offstat.protect.outputs.request import Part, Request
from offstat.protect.outputs.result import OutputCheck
from offstat.protect.outputs.store import locked
from offstat.release.inputs import DataLike, as_input

MOST_GROUPS = 200


def check_output(
    data: DataLike,
    *,
    output: OutputLike,
    confidential: Sequence[str],
    known: Sequence[str] = (),
    received: OutputLike | None = None,
    id: str | None = None,
    by: Sequence[str] = (),
    features: Sequence[str] = (),
    limits: LimitsLike | None = None,
    store: PathLike | None = None,
    requester: str | None = None,
) -> OutputCheck:
    """Test how well scores, fitted values, residuals or labels rebuild confidential columns.

    Parameters
    ----------
    data
        The confidential records.
    output
        What is asked for: a table with a row for each record that it covers, or names of the
        data's columns. From Python, also a fitted statsmodels or scikit-learn model, or a list.
    confidential
        The columns to protect.
    known
        Columns that the requester may already know.
    received
        Outputs that the requester already has, in the same forms.
    id
        The column that identifies records in the data and the outputs. Frames may use their index.
    by
        Columns whose groups are also checked one by one.
    features
        The columns of a scikit-learn model that was fitted to an array.
    limits
        The office's limits, as a TOML file or, from Python, a mapping.
    store
        The office's folder of earlier answers, which then count as received.
    requester
        Whose earlier answers count. Those with no name count for everyone.
    """
    policy, secrets = Limits.of(limits), require_names("confidential", confidential)
    clues, groups = require_names("known", known, least=0), require_names("by", by, least=0)
    table = as_input(data, columns=[*secrets, *clues, *groups, id], allows=()).table
    if both := sorted(set(secrets) & {*clues, id}):
        raise InputError(f"{listing(both)} cannot be both confidential and known. Choose one.")
    columns = [Column.of(table, name) for name in secrets]
    if empty := [column.name for column in columns if not column.given.any()]:
        raise InputError(f"Column {empty[0]!r} is blank for every record. Leave it out.")
    asked = Matched(table, columns, require_names("features", features, least=0), id)
    asked.add(output)
    if not asked.columns:
        raise InputError("There are no outputs to check. Give a table of them, or a fitted model.")
    before = replace(asked, columns=[], models=[], labels={}, origins=[])
    before.add([] if received is None else received)
    if id is None and asked.key not in (None, *clues) and table.frame[asked.key].dtype.kind in "iu":
        before.add(asked.key)  # distinct whole numbers that nobody called a key may be amounts
    whole = Part("all records", np.logical_or.reduce([x.given for x in asked.columns]), True)
    parts = parts_of([whole, *_groups(table, groups, whole.rows)], asked.columns, required=True)
    if not whole.rows.all():  # the choice of records may itself follow a confidential column
        parts.append(Part("records with or without outputs", np.ones_like(whole.rows), False))
    known_columns = [Column.of(table, name) for name in clues]
    request = Request(columns, known_columns, asked.columns, (), asked.models, parts, policy)
    request, history = without_outliers(with_received(request, before.columns)), []
    keys = keys_of(table, id)
    if store is not None:
        with locked(Path(store), keys, request) as opened:
            history = opened.received(requester or "")
    return OutputCheck(
        origins=(*table.origins, *asked.origins, *before.origins),
        request=request,
        evidence=examine(with_received(request, history)),
        matched=asked,
        keys=keys,
        store=None if store is None else Path(store),
        requester=requester or "",
    )


def _groups(table: Table, by: Sequence[str], covered: Flags) -> list[Part]:
    if not by:
        return []
    columns = [table.categories(name) for name in by]
    cells = find_cells([column.codes for column in columns])
    if len(cells.codes) > MOST_GROUPS:
        raise InputError(f"by makes over {MOST_GROUPS} groups. Merge levels, or use fewer columns.")
    labels = [table.labelled(name, x.levels) for name, x in zip(by, columns, strict=True)]
    parts = []
    for place, codes in enumerate(cells.codes):
        levels = (f"{n} {levels[code]}" for n, levels, code in zip(by, labels, codes, strict=True))
        parts.append(
            Part(f"records with {listing(levels)}", (cells.of_record == place) & covered, True)
        )
    return [part for part in parts if part.rows.any()]
