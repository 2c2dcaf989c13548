"""The part of `verify` that looks at rounded coordinates, in plain Python like the rest."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from offstat.io.codebook import Blank
from offstat.release.steps import LEAST_HOLDERS, RoundedCoordinates, Step


def coordinate_faults(
    step: RoundedCoordinates, later: Sequence[Step], columns: Mapping[str, Sequence[str]]
) -> Iterator[str]:
    """Each value must be on the grid, and each cell and the blanks must have k holders."""
    if any(records < LEAST_HOLDERS for *_, records in step.pools):
        yield f"a pool of {step.x} and {step.y} counts too few records"
    changed = [s for s in later if {step.x, step.y} & set(s.changes)]
    if any(s.kind != "suppression" for s in changed):
        return
    for name, side in zip((step.x, step.y), step.grid, strict=True):
        if not all(_is_multiple(text, side) for text in set(columns[name]) - set(Blank)):
            yield f"{name} has a value that is not on its grid"
    if changed:  # more blanks split the cells, and disclose no more
        return
    cells = list(zip(columns[step.x], columns[step.y], strict=True))
    records = holders = Counter(cells)
    if step.household is not None and step.household in columns:
        pairs = set(zip(cells, columns[step.household], strict=True))
        holders = Counter(cell for cell, _ in pairs)
    hidden = (Blank.SUPPRESSED.value, Blank.SUPPRESSED.value)
    if records[hidden] < step.blanks:
        yield f"{step.x} and {step.y} have fewer blanks than were made"
    blanks = set(Blank)
    for cell, count in holders.items():
        if (cell[0] in blanks) != (cell[1] in blanks):
            yield f"only one of {step.x} and {step.y} is blank in a row"
        if count < step.k and (cell == hidden or cell[0] not in blanks):
            yield f"a cell of {step.x} and {step.y} has fewer than {step.k} holders"


def _is_multiple(text: str, side: float) -> bool:
    try:
        steps = float(text) / side
        return math.isclose(steps, round(steps), rel_tol=1e-12, abs_tol=1e-9)
    except (ValueError, OverflowError):
        return False
