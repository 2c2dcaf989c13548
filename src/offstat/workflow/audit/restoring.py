"""Restoring keys from the file itself: by its columns, households, labels and mechanism."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from offstat.analyse.columns import Column
from offstat.analyse.constraints import Bars
from offstat.core.arrays import Codes, Flags, Ints
from offstat.core.cells import ANY, find_cells, is_shared, side_by_side
from offstat.core.errors import InputError, counted
from offstat.core.parallel import checkpoint
from offstat.io.categories import Categories
from offstat.io.codebook import BLANKS, Blank
from offstat.release.clearing import as_clue
from offstat.release.known import structure_of
from offstat.release.leaks import Hidden, find_leaks
from offstat.release.release import Release
from offstat.release.steps import LEAST_HOLDERS
from offstat.release.weights import as_tested
from offstat.workflow.audit.columns import Compared
from offstat.workflow.audit.counting import among_whole
from offstat.workflow.audit.files import Files
from offstat.workflow.audit.findings import Finding, Restoration
from offstat.workflow.audit.ordering import ROW_ORDER, by_order

ALWAYS = 0.95
MOST_POSSIBLE = 200


def restorations(files: Files, keys: Sequence[str]) -> Iterator[Restoration]:
    """Every way to get back a value that a blank, a recoding or a random change hid."""
    yield from _by_columns(files, keys)
    for name, column in files.columns.items():
        is_hidden = _is_hidden(files, column)
        ways = {
            "other household members": _by_members,
            "its labels": _by_labels,
            ROW_ORDER: by_order,
        }
        for source, way in ways.items() if is_hidden.any() else ():
            if (rows := np.flatnonzero(way(files, column) & is_hidden)).size:
                yield Restoration(name, source, rows.size, rows)
    blanked = [name for name in keys if (files.columns[name].shown == ANY).any()]
    ruled_out = _ruled_out(files, keys) if blanked else None
    for name in blanked:
        if (rows := np.flatnonzero(_by_elimination(files, name, keys, ruled_out))).size:
            source = "the mechanism, which leaves only one possible value"
            yield Restoration(name, source, rows.size, rows)


def label_findings(files: Files) -> Iterator[Finding]:
    """Labels that name a rare level which the data do not show."""
    for name, column in files.columns.items():
        hidden = column.true[files.source][_is_hidden(files, column)]
        is_rare = np.bincount(column.true, minlength=column.levels.size) < LEAST_HOLDERS
        if count := int((_named_unseen(files, column) & is_rare)[hidden].sum()):
            text = f"The labels of {name} name rare levels that {counted(count, 'blank')} hide."
            yield Finding("labels", name, "its labels", count, "review", text)


def _is_hidden(files: Files, column: Compared) -> Flags:
    return np.asarray((column.shown == ANY) & column.original.has_value[files.source])


def _hidden(files: Files, keys: Sequence[str]) -> Iterator[Hidden]:
    for name, column in files.columns.items():
        truth = Categories(column.true[files.source], pd.RangeIndex(column.levels.size))
        if (is_hidden := _is_hidden(files, column)).any():
            yield Hidden(name, "suppression", truth, is_hidden)
        if name in keys:
            if not (fits := column.fits(files.source)).all():
                yield Hidden(name, "PRAM", truth, ~fits)
            merged = find_cells([column.true, column.original.codes]).codes[:, 0]
            if (is_merged := np.bincount(merged) > 1).any():
                before = replace(column.original, codes=column.original.codes[files.source])
                yield Hidden(name, "recoding", before, is_merged[truth.codes], truth.codes)


def _clues(files: Files) -> Iterator[tuple[str, Categories]]:
    public = files.public
    apart = {files.household, *structure_of(public.mechanism).numbers, *public.design.replicates}
    for name in public.data.columns:
        if name == public.design.weight and public.cleared:
            yield name, _weight_clue(public, name)
        elif name not in apart:
            is_read = name in files.columns and not public.cleared
            yield name, files.columns[name].public if is_read else as_clue(public, name)
    if (homes := files.homes) is not None:
        yield "the number of members", Categories.of(pd.Series(np.bincount(homes)[homes]))
    yield ROW_ORDER, Categories(np.arange(len(files), dtype=np.int32), pd.RangeIndex(len(files)))


def _weight_clue(public: Release, name: str) -> Categories:
    """With its calibration undone. An average tells something only if it is a real weight too."""
    values, is_average = as_tested(public.table, public.mechanism, name)
    logs = np.round(np.log(values), 7)
    is_average &= ~np.isin(logs, logs[~is_average])
    return Categories.of(pd.Series(logs)).blanked(is_average, Blank.SUPPRESSED)


def _by_columns(files: Files, keys: Sequence[str]) -> Iterator[Restoration]:
    hidden, homes = list(_hidden(files, keys)), files.true_homes
    for name, clue in _clues(files) if hidden else ():
        checkpoint()
        targets = [x for x in hidden if name != ROW_ORDER or x.by != "suppression"]
        for leak in find_leaks(name, clue, targets, homes):
            if leak.by != "suppression" or leak.rows is None:
                yield Restoration(leak.target, name, leak.restored)
                continue
            column, is_told = files.columns[leak.target], np.zeros(len(files), np.bool_)
            is_told[leak.rows] = True
            if homes is not None and is_shared(column.true[files.source], homes):
                is_told = np.bincount(homes, is_told)[homes] > 0
            rows = np.flatnonzero(is_told & _is_hidden(files, column))
            sure = _without_exception(files, keys, column, clue, rows)
            yield Restoration(leak.target, name, rows.size, sure)


def _without_exception(
    files: Files, keys: Sequence[str], column: Compared, clue: Categories, rows: Ints
) -> Ints:
    """Of the rightly guessed `rows`, those that look like no wrongly guessed one.

    An intruder cannot tell the two apart, so putting the right ones back would split their group.
    """
    shown = [files.columns[key].shown for key in keys]
    looks = find_cells([clue.codes, *shown]).of_record
    is_missed = _is_hidden(files, column)
    is_missed[rows] = False
    return rows[~np.isin(looks[rows], looks[is_missed])]


def _by_members(files: Files, column: Compared) -> Flags:
    """A blank beside a member's value, in a column on which members never differ."""
    homes, seen = files.homes, column.shown != ANY
    if homes is None or not is_shared(column.shown[seen], homes[seen]):
        return np.zeros(len(files), np.bool_)
    shown = np.full(homes.max() + 1, ANY)
    shown[homes[seen]] = column.shown[seen]
    if files.household in files.original.frame:
        is_the_rule = is_shared(column.true, files.original.groups(str(files.household)).codes)
    else:
        is_the_rule = is_shared(column.true[files.source], homes)
    return np.asarray((shown[homes] != ANY) & is_the_rule)


def _named_unseen(files: Files, column: Compared) -> Flags:
    """The levels that a label or a list of categories names, and no row shows."""
    table = files.public.table
    named, values = set(table.variable(column.name).labels), table.frame[column.name]
    if isinstance(values.dtype, pd.CategoricalDtype) and not files.public.cleared:
        named |= set(Categories.of(pd.Series(values.cat.categories)).levels)
    if not named:
        return np.zeros(column.levels.size, np.bool_)
    is_named = column.levels.isin([*named, *pd.to_numeric(list(named), errors="coerce")])
    is_seen = np.bincount(column.shown[column.shown != ANY], minlength=is_named.size) > 0
    return np.asarray(is_named & ~is_seen & column.levels.notna())


def _by_labels(files: Files, column: Compared) -> Flags:
    """All the blanks, if they hide the one level that is labelled and not shown."""
    unseen, hidden = _named_unseen(files, column), _is_hidden(files, column)
    is_told = unseen.sum() == 1 and unseen[column.true[files.source][hidden]].all()
    return np.full(len(files), is_told)


def _ruled_out(files: Files, keys: Sequence[str]) -> Codes | None:
    """The cells that are shown whole, if only other cells have blanks."""
    columns = [files.columns[key] for key in keys]
    cells = find_cells([column.shown for column in columns])
    is_whole = (cells.codes != ANY).all(axis=1)
    blanked = files.source[~is_whole[cells.of_record]]
    true, whole = side_by_side([column.true[blanked] for column in columns]), cells.codes[is_whole]
    return whole if np.mean(~among_whole(true, whole)) >= ALWAYS else None


def _by_elimination(files: Files, name: str, keys: Sequence[str], ruled_out: Codes | None) -> Flags:
    """Blanks for which the counts, the rules and the rows that are shown whole leave one level."""
    column, found = files.columns[name], np.zeros(len(files), np.bool_)
    rows = np.flatnonzero(column.shown == ANY)
    levels, possible = _possible(files, column)
    if levels.size > MOST_POSSIBLE:
        return found
    if ruled_out is not None:
        shown = side_by_side([files.columns[key].shown[rows] for key in keys])
        alone = np.flatnonzero((shown == ANY).sum(axis=1) == 1)
        tried = find_cells(shown[alone])
        codes = np.repeat(tried.codes, levels.size, axis=0)
        codes[:, keys.index(name)] = np.tile(levels, len(tried.codes))
        is_out = among_whole(codes, ruled_out).reshape(-1, levels.size)
        possible[alone] &= ~is_out[tried.of_record]
    truth = column.true[files.source[rows]]
    found[rows] = (possible.sum(axis=1) == 1) & (levels[possible.argmax(axis=1)] == truth)
    return found & _is_hidden(files, column)


def _possible(files: Files, column: Compared) -> tuple[Codes, Flags]:
    """The levels that a blank may hide by the mechanism, and as (blank, level), by the rules."""
    levels = np.flatnonzero(np.bincount(column.true)).astype(np.int32)
    blanks = int(np.sum(column.shown == ANY))
    public = files.public
    if not public.cleared or levels.size > MOST_POSSIBLE:
        return levels, np.ones((blanks, min(levels.size, MOST_POSSIBLE)), np.bool_)
    try:
        read = Column.of(replace(public, draws={}), column.name)
    except InputError:
        return levels, np.ones((blanks, levels.size), np.bool_)
    texts = ["" if text in BLANKS else text for text in read.levels]
    is_numeric = column.levels.dtype.kind == "f"
    labels = pd.Index(pd.to_numeric(texts, errors="coerce") if is_numeric else texts)
    place = np.full(column.levels.size + 1, len(read.levels))  # a level that nothing lists
    listed = np.array(read.levels) != Blank.RARE
    place[column.levels.get_indexer(labels)[listed]] = np.flatnonzero(listed)
    place = place[levels]
    may_hide = np.where(np.append(read.listed, False), read.pool > 0, read.pool[-1] > 0)
    bars = Bars.of(public, read)
    return levels, (~bars.barred[:, place] & may_hide[place])[bars.kind]
