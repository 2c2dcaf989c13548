"""The second look at a written file's weights and design, in plain Python as in `verify`."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from offstat.release.steps import (
    Calibration,
    PseudoDesign,
    ReplicateWeights,
    RoundedWeights,
    StandIn,
    Step,
)
from offstat.release.steps.calibration import Side

Columns = Mapping[str, Sequence[str]]


def calibration_faults(step: Calibration, columns: Columns) -> Iterator[str]:
    """The weights must add up to each margin."""
    weights = list(map(float, columns[step.column]))
    homes = columns[step.household] if step.household else range(len(weights))
    sizes = Counter(homes)
    if len(set(zip(homes, weights, strict=True))) > len(sizes):
        yield f"{step.column} differs within a household"
    for margin in step.margins:
        sums: dict[tuple[str, ...], float] = defaultdict(float)
        rows = zip(*(columns[side.column] for side in margin.sides), strict=True)
        for row, weight, home in zip(rows, weights, homes, strict=True):
            sums[row] += weight / sizes[home] if margin.of_households else weight
        found = [0.0] * len(margin.totals)
        for row, weight in sums.items():
            cells = itertools.product(*map(_shares, margin.sides, row))
            found = [x + weight * math.prod(cell) for x, cell in zip(found, cells, strict=True)]
        if any(abs(a - b) > 2e-4 * b for a, b in zip(found, margin.totals, strict=True)):
            yield (
                f"{step.column} misses the totals of {margin.name}, as it does if either is "
                "changed after calibration"
            )


def _shares(side: Side, value: str) -> Sequence[float]:
    if value in side.blanks:
        return side.blanks[value]
    if named := {value, value.removeprefix("'")} & set(side.classes):
        return [float(label in named) for label in side.classes]
    try:
        own, *bands = (
            [float(x) for x in t.strip("[()").split(",")] for t in (value, *side.classes)
        )
    except ValueError:
        return [0.0] * len(side.classes)
    return [float(band[0] <= own[0] < band[-1] and own[-1] <= band[-1]) for band in bands]


def stand_in_faults(step: StandIn, later: Sequence[Step], columns: Columns) -> Iterator[str]:
    """It must be the last step, and have the form that it claims."""
    harmless = RoundedWeights if isinstance(step, PseudoDesign) else ()
    if any(other.changes and not isinstance(other, harmless) for other in later):
        yield f"{step.columns[0]} was made before the last of the protection, which it could undo"
    if isinstance(step, PseudoDesign):
        strata, clusters = (columns[name] for name in step.columns)
        held = Counter(stratum for stratum, _ in set(zip(strata, clusters, strict=True)))
        if min(held.values()) < 2 or min(Counter(clusters).values()) < 3:
            yield f"{step.columns[1]} has a cluster that is alone, or that mixes under three"
        if step.household in columns:
            homes = columns[str(step.household)]
            if len(set(zip(homes, clusters, strict=True))) > len(set(homes)):
                yield f"{step.columns[1]} differs within a household"
    elif isinstance(step, ReplicateWeights):
        rows = zip(*(columns[name] for name in step.names), strict=True)
        for weight, *replicates in itertools.islice(rows, 200):
            if not 0.7 < sum(map(float, replicates)) / len(replicates) / float(weight) < 1.4:
                yield f"the replicates do not go with {step.weight}"
