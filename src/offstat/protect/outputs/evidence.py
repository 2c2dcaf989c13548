"""Everything that the check finds out about a request."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from offstat.core.arrays import Flags
from offstat.core.errors import InputError, counted, listing
from offstat.core.parallel import Pool
from offstat.core.progress import announce
from offstat.protect.outputs.columns import Column
from offstat.protect.outputs.limits import Verdict, worst
from offstat.protect.outputs.rebuilding import Rebuilder, Rebuilt
from offstat.protect.outputs.records import Exposure, exposures
from offstat.protect.outputs.request import LEAST_PART, Part, Request
from offstat.protect.outputs.spans import Span
from offstat.protect.outputs.views import Views

PARTIAL = 0.9
"""An output that has values for no more than this share of the records is checked on those too."""
LARGEST_PART, LARGEST_CURVED = 100_000, 20_000
"""The sizes of the samples on which further parts, and curves, are checked."""


class Evidence(NamedTuple):
    """By column, the rebuild from all records and the part in which it is best.

    A column is absent from `rebuilt` if it is constant, or the known columns determine it.
    """

    rebuilt: Mapping[str, Rebuilt]
    best: Mapping[str, tuple[Rebuilt, Part]]
    exposures: Sequence[Exposure]

    @property
    def r2(self) -> float:
        """The highest R² of any column in any part."""
        return max((found.r2 for found, _ in self.best.values()), default=0.0)


def examine(request: Request, *, in_full: bool = True) -> Evidence:
    """Run every test. `in_full` adds the figures that no verdict rests on."""
    rebuilt, best = {}, dict[str, tuple[Rebuilt, Part]]()
    for part in request.parts:
        is_whole = part is request.parts[0]
        rows = part.rows if part.required else _sample(part.rows, LARGEST_PART)
        results = list(_rebuilds(request, part._replace(rows=rows), is_whole, in_full and is_whole))
        if is_whole:
            rebuilt = dict(results)
        if rows.sum() > LARGEST_CURVED:
            sample = Part(part.name, _sample(rows, LARGEST_CURVED), False)
            results += [x for x in _rebuilds(request, sample, False, False) if x[1].is_curved]
        for name, found in results:
            if name not in best or found.r2 > best[name][0].r2 + 1e-9:
                best[name] = (found, part)
    return Evidence(rebuilt, best, exposures(request))


def verdict_on(name: str, request: Request, evidence: Evidence) -> Verdict:
    """The verdict on one confidential column."""
    verdicts = [x.verdict for x in evidence.exposures if x.variable == name]
    if name in evidence.best:
        verdicts.append(request.limits.of_r2(evidence.best[name][0].r2))
    return worst(verdicts if name in evidence.rebuilt else [*verdicts, "review"])


def parts_of(parts: Sequence[Part], outputs: Sequence[Column], *, required: bool) -> list[Part]:
    """Add the sets of records to which outputs confine themselves, by blanks or a constant."""
    parts, whole = list(parts), parts[0].rows
    found = [Part(f"records that have {x.name}", x.given & whole, required) for x in outputs]
    found.append(Part("records that have every output", np.all([x.rows for x in found], 0), False))
    for output in (x for x in outputs if not x.is_category):
        rows = output.unusual() & whole
        if LEAST_PART <= rows.sum() <= PARTIAL * whole.sum() and np.ptp(output.values[rows]):
            found.append(Part(f"records whose {output.name} is not its usual value", rows, False))
    for part in (x for x in found if x.rows.sum() <= PARTIAL * whole.sum()):
        if not any(np.array_equal(part.rows, other.rows) for other in parts):
            parts.append(part)
    return parts


def with_received(request: Request, columns: Sequence[Column]) -> Request:
    """The request from someone who also has these outputs."""
    if not columns:
        return request
    parts = parts_of(request.parts, columns, required=False)
    return request._replace(received=[*request.received, *columns], parts=parts)


def without_outliers(request: Request) -> Request:
    """Add the ordinary records as a part, if a few others dominate some mix of the outputs.

    Wild values, or a code such as -999, spoil a fit that may be exact for all the rest.
    """
    whole = request.parts[0].rows
    columns = [x.of_rows(whole) for x in (*request.known, *request.outputs, *request.received)]
    basis = Span.of(columns, int(whole.sum())).basis
    distances = np.einsum("ij,ij->j", basis, basis) * basis.shape[1]  # chi-squared if normal
    is_wild = distances > len(basis) + 3 * math.sqrt(2 * len(basis)) + 5
    if not is_wild.any() or np.linalg.eigvalsh(basis[:, is_wild] @ basis[:, is_wild].T)[-1] < 0.5:
        return request
    rows = whole.copy()
    rows[whole] = ~is_wild
    return request._replace(
        parts=[*request.parts, Part("records that are not outliers", rows, False)]
    )


def _sample(rows: Flags, size: int) -> Flags:
    """At most `size` of the rows, and the same ones in every run."""
    if rows.sum() <= size:
        return rows
    chosen = np.zeros_like(rows)
    chosen[np.random.default_rng(0).choice(np.flatnonzero(rows), size, replace=False)] = True
    return chosen


def _rebuilds(
    request: Request, part: Part, is_whole: bool, in_full: bool
) -> Iterator[tuple[str, Rebuilt]]:
    """Columns with the same blanks share their decompositions."""
    alike: dict[bytes, list[Column]] = defaultdict(list)
    for column in request.confidential:
        alike[np.packbits(column.given & part.rows).tobytes()].append(column)
    targets = sum(
        int(np.nanmax(x.values)) + 1 if x.is_category else 1 for x in request.confidential
    )
    for columns in alike.values():
        rows, limits = columns[0].given & part.rows, request.limits
        freedom = 0
        if rows.sum() > limits.freedom:
            known = [x.of_rows(rows) for x in request.known]
            outputs = [x.of_rows(rows) for x in (*request.outputs, *request.received)]
            views = Views(known, outputs, limits.freedom, bool(rows.sum() <= LARGEST_CURVED))
            rebuilder = Rebuilder(views, limits, targets * len(request.parts))
            freedom = rebuilder.freedom
        if freedom < limits.freedom:
            if not part.required or not (rows.any() or is_whole):
                continue
            raise InputError(
                f"Cannot check {columns[0].name!r} among {part.name}: with "
                f"{counted(int(rows.sum()), 'value')}, the outputs and known columns leave under "
                f"{limits.freedom} degrees of freedom. Use fewer columns, or more records."
            )
        announce(f"Rebuilding {listing([column.name for column in columns], 3)}")
        pool = Pool(None if rows.sum() >= LARGEST_CURVED else 1)
        results = pool.map(_rebuild, columns, shared=(rebuilder, rows, in_full))
        yield from ((x.name, found) for x, found in zip(columns, results, strict=True) if found)


def _rebuild(shared: tuple[Rebuilder, Flags, bool], column: Column) -> Rebuilt | None:
    rebuilder, rows, in_full = shared
    return rebuilder.rebuild(column.of_rows(rows), in_full=in_full)
