"""A version of the outputs that passes: clipped, with as little noise as will do."""

import hashlib
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from offstat.core.arrays import Floats
from offstat.core.errors import UnsafeError, advise, listing
from offstat.core.secrecy import Secret
from offstat.protect.outputs.columns import Column, tail_limits
from offstat.protect.outputs.evidence import Evidence, examine, parts_of, with_received
from offstat.protect.outputs.records import Exposure
from offstat.protect.outputs.request import Part, Request
from offstat.protect.outputs.spans import Span, triangle
from offstat.release.steps import OutputNoise

SLACK = 0.06
"""The search stops once the R² is below the cap by no more than this share of it."""
MOST_TRIALS, NUDGES = 40, 8
MOST_NOISE, MUCH_NOISE = 1e4, 10
MOST_STEPS = 50
"""An output with this few values can be guessed back from its noisy form."""
_KEEP = "Keep the outputs in the office, and release only statistics of them."


class Answer(NamedTuple):
    """The outputs as they go out, and the requester's best `guesses` of any that had few values.

    `hidden` are the rows of exposed records that only the noise protects.
    """

    outputs: Sequence[Column]
    guesses: Sequence[Column]
    step: OutputNoise
    hidden: frozenset[int] = frozenset()


def passes(request: Request, evidence: Evidence) -> bool:
    """Whether the outputs give nothing away."""
    return not evidence.exposures and request.limits.of_r2(evidence.r2) == "pass"


def answered(request: Request, answer: Answer) -> Request:
    """The request as it stands once it has this answer."""
    step, inside = answer.step, request.parts[0].rows.copy()
    asked = {output.name: output for output in request.outputs}
    for name, lower, upper in zip(step.columns, step.lower, step.upper, strict=True):
        inside &= ~(np.abs(_clipped(asked[name].values, lower, upper) - asked[name].values) > 0)
    # The clipped records can spoil a fit that is exact for all the others.
    parts = [*_visible(request), Part("records that were not clipped", inside, False)]
    request = request._replace(outputs=answer.outputs, models=(), parts=parts)
    return with_received(request, answer.guesses)


def _visible(request: Request) -> list[Part]:
    """The parts, less those that noise hides because belonging to them is itself confidential."""
    secret = [x.unusual() & request.parts[0].rows for x in request.confidential]
    parts = [
        part
        for part in request.parts
        if part.required or not any(np.array_equal(part.rows, rows) for rows in secret)
    ]
    return parts_of(parts, request.received, required=False) if request.received else parts


def safer(request: Request, evidence: Evidence, secret: Secret) -> Answer:
    """Bring every R² under `review_r2`. `evidence` is that of the request as it is."""
    numbers = [x for x in request.outputs if not x.is_category]
    if passes(request, evidence):
        unclipped = [(None, None)] * len(numbers)
        return Answer(request.outputs, (), _step(numbers, unclipped, np.zeros((1, len(numbers)))))
    spent = _spent(request)
    if few := [x.name for x in numbers if x.given.sum() < 3 * request.limits.clip]:
        raise UnsafeError(f"{listing(few)} would have too few records left after clipping. {_KEEP}")
    bounds = [_bounds(x.values[x.given], request.limits.clip) for x in numbers]
    clipped = [
        x._replace(values=_clipped(x.values, *ends))
        for x, ends in zip(numbers, bounds, strict=True)
    ]
    whole = request.parts[0].rows
    known = Span.of([x.of_rows(whole) for x in request.known], int(whole.sum()))
    floors, hidden = _floors(request, evidence.exposures, numbers, clipped, known)
    # Noise shaped like what the known columns leave of the outputs, tau times as large, divides
    # every partial R² by 1 + tau. Its root keeps directions that a covariance would round away.
    left = np.array([_left(known, x.of_rows(whole)) for x in clipped])
    root = triangle(left) / math.sqrt(known.freedom)
    draws = _normals(request, secret, len(root) + len(floors))

    def noisy(tau: float) -> Answer:
        factor = np.vstack([math.sqrt(tau) * root, np.diag(floors)])
        changed, guesses = {}, []
        for column, loadings in zip(clipped, factor.T, strict=True):
            values = column.values
            if sd := float(np.linalg.norm(loadings)):
                # The last digits of a sum of floats can tell its terms apart.
                values = np.round(values + loadings @ draws, 3 - math.floor(math.log10(sd)))
                guesses += _guesses(column, values, sd)
            changed[column.name] = column._replace(values=values)
        outputs = [changed.get(x.name, x) for x in request.outputs]
        return Answer(outputs, guesses, _step(numbers, bounds, factor), hidden)

    tau, answer = _least_noise(request, noisy, spent)
    if tau > MUCH_NOISE:
        cause = ", for earlier outputs have used up most of the cap" * (
            spent > 0.5 * request.limits.review_r2
        )
        advise(f"The noise has {tau:.0f} times the variance of the outputs{cause}. {_KEEP}")
    return answer


def _spent(request: Request) -> float:
    """The R² that no noise can remove: that of labels, and of what was received before."""
    labels = [x for x in request.outputs if x.is_category]
    if not labels and not request.received:
        return 0.0
    blank = Column("", np.zeros(request.parts[0].rows.size))
    rest = request._replace(outputs=labels or [blank], models=())
    evidence = examine(rest, in_full=False)
    if not passes(rest, evidence) or len(labels) == len(request.outputs):
        causes = [f"the labels in {listing((x.name for x in labels), 3)}"] * bool(labels)
        causes += ["the outputs received before"] * bool(request.received)
        raise UnsafeError(
            f"No noise can make this request pass, because {listing(causes)} give too much away. "
            + ("Ask for fewer, larger groups." if labels else _KEEP)
        )
    return evidence.r2


def _least_noise(
    request: Request, noisy: Callable[[float], Answer], spent: float
) -> tuple[float, Answer]:
    """Search tau, with the same draws throughout, and check each trial in full."""
    cap = request.limits.review_r2
    enough = max(cap * (1 - SLACK), spent + 0.3 * (cap - spent))
    aim, tau, low, high, best = (cap + enough) / 2, 0.0, 0.0, math.inf, None
    for trial in range(MOST_TRIALS):
        answer = noisy(tau)
        evidence = examine(answered(request, answer), in_full=False)
        if passes(request, evidence):
            high, best = tau, answer
            if evidence.r2 >= enough:
                break
        elif tau and evidence.r2 < cap and trial < NUDGES:
            tau *= 1.01  # a noisy value has met a true one by chance
            continue
        else:
            low = tau
        if high - low <= 0.01 * low or low > MOST_NOISE:
            break
        tau = (1 + tau) * evidence.r2 / aim - 1
        if trial > 2 or not low < tau < high:
            tau = 3 * low + 0.1 if best is None else (low + high) / 2
    if best is None:
        raise UnsafeError(f"No clipping and noise make these outputs pass. {_KEEP}")
    return high, best


def _bounds(values: Floats, count: int) -> tuple[float | None, float | None]:
    """Limits that take in `count` or more records at each end, and are no single record's value."""
    ordered = np.sort(values)
    lower, upper = tail_limits(ordered, count)
    if lower == upper:
        return lower, upper
    grid = 10.0 ** math.floor(math.log10((upper - lower) / 200))
    digits = 1 - round(math.log10(grid))
    return (
        None if lower == ordered[0] else round((math.ceil(lower / grid) + 0.5) * grid, digits),
        None if upper == ordered[-1] else round((math.floor(upper / grid) - 0.5) * grid, digits),
    )


def _clipped(values: Floats, lower: float | None, upper: float | None) -> Floats:
    return values.clip(-np.inf if lower is None else lower, np.inf if upper is None else upper)


def _floors(
    request: Request,
    found: Sequence[Exposure],
    outputs: Sequence[Column],
    clipped: Sequence[Column],
    known: Span,
) -> tuple[Floats, frozenset[int]]:
    """Each output's own noise, as an sd, and the exposed rows that need it despite clipping.

    Noise of variance v cuts a leverage h to h s / (s + v), where s is the errors' variance.
    """
    floors, names, whole = np.zeros(len(outputs)), [x.name for x in outputs], request.parts[0].rows
    hidden: set[int] = set()
    for exposure in (x for x in found if x.kind != "alone"):
        place = names.index(exposure.output) if exposure.output in names else None
        if place is None or exposure.errors is None:
            raise UnsafeError(f"No noise can hide the records that these outputs expose. {_KEEP}")
        values = outputs[place].values
        if np.var(_left(known, outputs[place].of_rows(whole))) < 1e-9 * np.nanvar(values):
            raise UnsafeError(
                f"The known columns and the other records' {exposure.output} would restore what "
                "was hidden. Fit the model again, without the records or terms that stand out."
            )
        if rows := exposure.rows[(clipped[place].values == values)[exposure.rows]].tolist():
            errors = exposure.errors[~np.isnan(exposure.errors)]
            spread = _clipped(errors, *_bounds(errors, request.limits.clip)).var()
            excess = exposure.leverage / request.limits.review_leverage - 1
            floors[place] = max(floors[place], math.sqrt(spread * excess))
            hidden.update(rows if floors[place] else ())
    moved = np.all([x.values != y.values for x, y in zip(outputs, clipped, strict=True)], axis=0)
    alone = {row for x in found if x.kind == "alone" for row in x.rows[~moved[x.rows]].tolist()}
    if alone - hidden:  # noise would blur the test, and leave the record standing out
        raise UnsafeError(f"No noise can hide the records that the outputs single out. {_KEEP}")
    return floors, frozenset(hidden)


def _left(known: Span, output: Column) -> Floats:
    """What the known columns leave of an output, scaled up to make good its blanks."""
    return known.residuals(output.filled()) / math.sqrt(output.given.mean())


def _normals(request: Request, secret: Secret, count: int) -> Floats:
    """Draws that differ between requests even under one secret, so that they cannot cancel."""
    digest = hashlib.sha256(repr(request.limits).encode())
    for column in (*request.confidential, *request.known, *request.outputs, *request.received):
        digest.update(column.values.tobytes())
    for part in request.parts:
        digest.update(part.rows.tobytes())
    size, purpose = request.parts[0].rows.size, f"output noise {digest.hexdigest()}"
    return np.array(
        [
            special.ndtri(secret.uniforms(f"{purpose} {x}", size).clip(2.0**-54))
            for x in range(count)
        ]
    )


def _guesses(column: Column, noisy: Floats, sd: float) -> list[Column]:
    """The likeliest true value behind each noisy one, for an output whose values lie far apart."""
    levels, counts = np.unique(column.values[column.given], return_counts=True)
    if levels.size > MOST_STEPS:
        is_whole = sd < 1 and np.mean(levels == np.round(levels)) > 0.9
        return [column._replace(values=np.round(noisy))] * bool(is_whole)
    best, guess = np.full(noisy.size, -np.inf), np.full(noisy.size, np.nan)
    for place, (level, count) in enumerate(zip(levels, counts, strict=True)):
        odds = math.log(count) - ((noisy - level) / sd) ** 2 / 2
        guess[odds > best], best = place, np.fmax(odds, best)
    return [column._replace(values=guess)]


def _step(
    outputs: Sequence[Column], bounds: Sequence[tuple[float | None, float | None]], factor: Floats
) -> OutputNoise:
    return OutputNoise(
        columns=tuple(x.name for x in outputs),
        lower=tuple(lower for lower, _ in bounds),
        upper=tuple(upper for _, upper in bounds),
        covariance=tuple(map(tuple, (factor.T @ factor).tolist())),
    )
