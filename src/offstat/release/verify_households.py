"""The second look at published households, in plain Python like the rest of it."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from offstat.io.codebook import Blank
from offstat.release.steps import Structure, Suppression
from offstat.release.verify_design import Columns


def structure_faults(step: Structure, columns: Columns) -> Iterator[str]:
    """Households are numbered in their order, share their columns, and hold whom they point to."""
    if step.household is None:
        return
    homes = columns[step.household]
    runs = [home for home, _ in itertools.groupby(homes)]
    if runs != [str(number) for number in range(1, len(runs) + 1)]:
        yield f"{step.household} does not number adjacent members afresh"
    for name in step.household_columns:
        if len(set(zip(homes, columns[name], strict=True))) > len(set(homes)):
            yield f"{name} differs within a household"
    members = set(zip(homes, columns[step.person], strict=True)) if step.person else set()
    for name in step.pointers:
        pairs = set(zip(homes, columns[name], strict=True)) - members
        if any(number not in ("0", *Blank) for _, number in pairs):
            yield f"{name} points outside its household"


def roster_faults(step: Suppression, keys: Sequence[str], columns: Columns) -> Iterator[str]:
    """Every roster occurs k times."""
    members = defaultdict(list)
    rows = zip(columns[str(step.household)], *(columns[key] for key in keys), strict=True)
    for home, *row in rows:
        members[home].append(tuple(row))
    if min(Counter(tuple(sorted(roster)) for roster in members.values()).values()) < step.k:
        yield f"a roster occurs fewer than {step.k} times"
