"""The part of `verify` that looks at a table of noisy counts, in plain Python like the rest."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence

from offstat.release.steps import NoisyCounts


def count_faults(
    step: NoisyCounts, names: Sequence[str], steps: int, columns: Mapping[str, Sequence[str]]
) -> Iterator[str]:
    """The file must hold each cell once, with a whole count and nothing else."""
    if steps > 1:
        yield "noisy counts take no other step"
    for name in set(names) - {*step.by, step.column}:
        yield f"the privacy guarantee does not cover {name}"
    cells = list(zip(*(columns[name] for name in step.by), strict=True))
    if not len(cells) == len(set(cells)) == step.cells:
        yield "a cell is missing or repeated"
    if not all(re.fullmatch("-?[0-9]+", text) for text in columns[step.column]):
        yield f"{step.column} is not always a whole number"
    # One unit moves one count by 1, or by `members`.
    reach = (step.members or 1) / step.scale
    loss, stated = (reach, step.epsilon) if step.rho is None else (reach**2 / 2, step.rho)
    if not math.isclose(loss, stated or 0, rel_tol=1e-9):
        yield "the noise does not give the stated privacy loss"
