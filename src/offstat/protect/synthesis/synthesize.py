"""The `synthesize` step: a release with no blanks, in which rare records have drawn keys."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from offstat.core.arrays import Codes
from offstat.core.cells import is_shared
from offstat.core.checks import require_names, require_whole
from offstat.core.errors import InputError, unknown
from offstat.core.parallel import ExecutorLike, Pool
from offstat.core.progress import announce
from offstat.core.secrecy import Secret, SecretLike
from offstat.protect.structure import with_households, with_structure
from offstat.protect.suppression.records import Task
from offstat.protect.suppression.suppress import MOST_KEYS, with_blanks
from offstat.protect.synthesis.drawing import Rules, draw_copies
from offstat.protect.synthesis.layout import Layout
from offstat.protect.synthesis.risky import risky_values
from offstat.protect.synthesis.variables import Given, Key, cross
from offstat.release.inputs import DataLike, as_input
from offstat.release.known import structure_of
from offstat.release.leaks import COLUMN_SKILL
from offstat.release.release import Release
from offstat.release.steps import Recoding, Step, Structure, Suppression, Synthesis
from offstat.release.steps.synthesis import MOST_COPIES

MOST_GIVEN = 100


def synthesize(
    data: DataLike,
    *,
    keys: Sequence[str],
    k: int = 3,
    copies: int = 5,
    given: Sequence[str] | None = None,
    locked: Sequence[str] = (),
    zeros: Sequence[str] = (),
    applies: Mapping[str, str] | None = None,
    edits: Sequence[str] = (),
    household: str | None = None,
    publish_households: bool = False,
    weight: str | None = None,
    secret: SecretLike | None = None,
    workers: int | None = None,
    executor: ExecutorLike | None = None,
) -> Release:
    """Redraw the keys of rare records from a model, in several copies, and leave no blanks.

    Parameters
    ----------
    data
        The records, or a release to protect further.
    keys
        The columns that an intruder may know.
    k
        A record is redrawn if fewer than this many have its keys.
    copies
        How many times to draw. Analysts pool the copies.
    given
        The columns whose relation to the keys is kept; by default, all the others.
    locked
        Keys that are never redrawn.
    zeros
        Amounts that the k records must all have or all lack, since masking keeps their zeros.
    applies
        By column, the condition under which it has a value, such as "age >= 16".
    edits
        Conditions that every record meets, and every draw must.
    household
        The household's number. k then counts households.
    publish_households
        Publish the households under new numbers, and redraw every rare roster as a whole.
        Otherwise each member has draws of their own, which do not show who lives together.
    weight
        The survey weight, which the release then carries.
    secret
        At least 128 bits, to repeat the draws. By default it is fresh.
    workers
        The number of threads; by default, one for each core.
    executor
        Draws the copies in place of threads.
    """
    k, copies = require_whole("k", k), require_whole("copies", copies, least=2)
    names, fixed = require_names("keys", keys), require_names("locked", locked, least=0)
    zeros, asked = require_names("zeros", zeros, least=0), require_names("given", given, least=0)
    for name in set(fixed) - set(names):
        raise unknown("key", name, names)
    if len(names) > MOST_KEYS or copies > MOST_COPIES:
        raise InputError(f"synthesize takes at most {MOST_KEYS} keys and {MOST_COPIES} copies.")
    if publish_households and household is None:
        raise InputError("publish_households needs household.")
    release = as_input(data, columns=[*asked, *zeros, household, weight], allows=[Step])
    if any(isinstance(step, Suppression) for step in release.mechanism):
        raise InputError("These data were suppressed or synthesized already. Use the original.")
    release = as_input(release, columns=names, allows=[Recoding]).with_design(weight=weight)
    release = _with_rules(release, names, applies, edits, household, publish_households)
    table, rng = release.table, Secret.of(secret).generator("synthesis")
    task = Task.of(release, names, k, fixed, {}, household, zeros)
    blank = risky_values(task, rosters=publish_households)

    redrawn = [Key.of(table, n, x, k, task.homes, rng) for n, x in blank.items() if x.any()]
    if not publish_households:  # the same draws in every copy would be a household number
        redrawn = [key._replace(is_shared=False) for key in redrawn]
    columns = _given(release, asked if given is not None else None, names, redrawn, household)
    step = Synthesis(
        key_sets=(tuple(names),),
        k=k,
        rule="pooled",
        locked=tuple(fixed),
        blanks={},
        counts={},
        household=household,
        rosters=publish_households,
        copies=copies,
        given=tuple(columns),
    )
    blanked = with_blanks(release, step, task.columns, blank, task.homes)
    if not redrawn:
        return blanked
    announce("Drawing synthetic keys")
    others = [Given.of(table, name) for name in names if not blank[name].any()]
    shown = [Given(codes, np.zeros_like(codes), None) for codes in task.fixed]
    classes = {key.name: key.band[key.column.codes] for key in redrawn}
    kept = [x.classes for x in (*others, *columns.values(), *shown)]
    redrawn = [
        key.split_by([*kept, *(x for name, x in classes.items() if name != key.name)])
        for key in redrawn
    ]
    weights = table.weights(release.design.weight)
    layout = Layout.of(
        redrawn, others, [*columns.values(), *shown], weights, task.homes, publish_households
    )
    rules = Rules.of(release, [key.name for key in redrawn])
    return replace(blanked, draws=draw_copies(layout, rules, copies, rng, Pool(workers, executor)))


def _with_rules(
    release: Release,
    keys: Sequence[str],
    applies: Mapping[str, str] | None,
    edits: Sequence[str],
    household: str | None,
    rosters: bool,
) -> Release:
    if not isinstance(applies, Mapping | None):
        raise InputError("applies must map each column to its condition.")
    if not (applies or edits):
        return with_households(release, str(household), keys) if rosters else release
    if any(isinstance(step, Structure) for step in release.mechanism):
        raise InputError("This release has its rules already. Leave out applies and edits.")
    texts = tuple(require_names("edits", edits, least=0))
    structure = Structure(applies=dict(applies or {}), edits=texts)
    release = as_input(release, columns=[*structure.applies, *structure.used], allows=[Step])
    if rosters:
        homes = release.table.groups(str(household)).codes
        shared = tuple(key for key in keys if is_shared(release.table.key(key).codes, homes))
        structure = msgspec.structs.replace(
            structure, household=household, household_columns=shared
        )
    return with_structure(release, structure, household)


def _given(
    release: Release,
    asked: Sequence[str] | None,
    keys: Sequence[str],
    redrawn: Sequence[Key],
    household: str | None,
) -> dict[str, Given]:
    """The columns to draw from, without any that would give a redrawn key back."""
    numbers = structure_of(release.mechanism).numbers
    apart = {*keys, *numbers, household, *release.design.names} - {release.design.strata} | {*keys}
    names = [n for n in (release.data.columns if asked is None else asked) if n not in apart]
    if len(names) > MOST_GIVEN:
        raise InputError(
            f"The draws can follow at most {MOST_GIVEN} columns. Name those that matter in given."
        )
    columns = {name: Given.of(release.table, name) for name in names}
    return {
        name: column
        for name, column in columns.items()
        if not any(_tells(column.classes, key.column.codes) for key in redrawn)
    }


def _tells(clue: Codes, key: Codes) -> bool:
    """Whether guessing a key from the clue removes most of the errors of guessing blind."""
    table = cross(clue, key)
    # A record is no evidence about itself.
    right, blind = np.maximum(table.max(axis=1) - 1, 0).sum(), table.sum(axis=0).max()
    return bool(right - blind > COLUMN_SKILL * (key.size - blind))
