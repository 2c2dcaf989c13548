"""The chain of the variances, the events and the coefficients, with the components summed out."""

from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Flags, Floats, Ints
from offstat.core.chains import Block
from offstat.core.kernel import kernel
from offstat.series.decomposition import bands, doubts
from offstat.series.decomposition.coefficients import redraw_coefficients
from offstat.series.decomposition.events import (
    VARIANCES,
    Events,
    extra_variances,
    redraw_events,
    unit_effect,
)
from offstat.series.decomposition.model import Model
from offstat.stats.proposals import Proposal


class Plan(NamedTuple):
    """How a chain moves: `offers` Metropolis steps a sweep, unless every variance is fixed.

    Each row of (kind, time) in `doubtful` is an event that is redrawn together with them.
    """

    model: Model
    proposal: Proposal | None
    offers: int
    doubtful: Ints


class State(NamedTuple):
    """Where a chain stands. With no point, it starts at a draw from the proposal."""

    point: Floats | None
    events: Events
    beta: Floats


def advance(plan: Plan, state: State, rng: Generator, steps: int) -> Block[State]:
    """Run one chain on."""
    model, proposal, offers, doubtful = plan
    points, log_weights = np.zeros((1, 0)), np.zeros(1)
    if proposal is not None:
        points = proposal.draw(1 + offers * steps, rng)
        if state.point is not None:
            points[0] = state.point
        log_weights = model.prior.log_density(points) - proposal.log_density(points)
    held, events = np.zeros(steps, np.int64), np.zeros((steps, *state.events.shape), np.int8)
    beta = np.zeros((steps, len(state.beta)))
    _sweeps(
        *model.prior.covariances(points),
        log_weights,
        model.structure.filters,
        model.structure.order,
        model.columns,
        model.groups,
        np.array([not g or state.beta[model.groups == g].any() for g in range(len(model.effects))]),
        model.gaps,
        model.allowed,
        doubtful,
        state.events.copy(),
        state.beta.copy(),
        rng,
        held,
        events,
        beta,
    )
    draws: dict[str, Any] = {"points": points[held], "events": events, "beta": beta}
    return Block(State(points[held[-1]], events[-1], beta[-1]), rng, draws)


@kernel
def _sweeps(
    covariances: Floats,
    growths: Floats,
    log_weights: Floats,
    filters: Floats,
    order: int,
    columns: Floats,
    groups: Ints,
    included: Flags,
    gaps: Floats,
    allowed: Flags,
    doubtful: Ints,
    events: Events,
    beta: Floats,
    rng: Generator,
    kept_points: Ints,
    kept_events: Events,
    kept_beta: Floats,
) -> None:
    """Start at the first of the points, offer the others in turn, and fill the `kept` arrays."""
    steps, now = len(kept_points), 0
    offers = (len(growths) - 1) // steps
    has_events = False
    for time in range(len(gaps)):
        has_events = has_events or allowed[0, time]
    effects = np.zeros((1 + len(doubtful), columns.shape[1]))
    residuals, sizes = effects[0], np.zeros(len(doubtful), np.int64)
    for j in range(len(doubtful)):
        effect = unit_effect(filters[doubtful[j, 0]], order, doubtful[j, 1], len(residuals))
        for i in range(len(effect)):
            effects[1 + j, i] = effect[i]
    for step in range(steps):
        for i in range(len(residuals)):
            residuals[i] = columns[len(beta), i]
        for j in range(len(beta)):
            kept = beta[j]
            for i in range(len(residuals)):
                residuals[i] -= kept * columns[j, i]
        for j in range(len(doubtful)):
            kind, time = doubtful[j, 0], doubtful[j, 1]
            sizes[j] = events[kind, time] if events[kind, time] else doubts.prior_size(rng)
            events[kind, time] = 0
        extra = bands.extra_band(filters, order, extra_variances(events, gaps))
        factor, height, chances = extra, -np.inf, residuals
        for turn in range(offers + 1):  # the first weighs the present point
            offer = step * offers + turn if turn else now
            trial = bands.factored(covariances[offer], growths[offer], extra)
            trial_height, trial_chances = doubts.weigh_choices(trial, effects, sizes)
            trial_height += log_weights[offer]
            if not turn or trial_height + rng.standard_exponential() > height or np.isnan(height):
                now, factor, height, chances = offer, trial, trial_height, trial_chances
        choice = doubts.drawn_choice(chances, rng)
        for j in range(len(doubtful)):
            if choice >> j & 1:
                events[doubtful[j, 0], doubtful[j, 1]] = sizes[j]
                bands.update(factor, effects[1 + j].copy(), VARIANCES[sizes[j]])
        if has_events:
            redraw_events(factor, filters, order, residuals, allowed, events, rng)
        if len(beta) and step % 2:  # they hardly depend on the rest
            redraw_coefficients(factor, columns, groups, included, beta, rng)
        kept_points[step] = now
        for time in range(len(gaps)):
            kept_events[step, 0, time], kept_events[step, 1, time] = (
                events[0, time],
                events[1, time],
            )
        for j in range(len(beta)):
            kept_beta[step, j] = beta[j]
