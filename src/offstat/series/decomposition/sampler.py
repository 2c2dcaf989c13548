"""The chain of the variances, the events and the coefficients, with the components summed out."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Flags, Floats, Ints
from offstat.core.chains import Block
from offstat.core.kernel import kernel
from offstat.series.decomposition import bands
from offstat.series.decomposition.coefficients import redraw_coefficients
from offstat.series.decomposition.events import Events, extra_variances, redraw_events
from offstat.series.decomposition.model import Model
from offstat.stats.proposals import Proposal

OFFERS = 4
"""Independence Metropolis steps for the variances in each iteration."""


class State(NamedTuple):
    """Where a chain stands. With no point, it starts at a draw from the widest law."""

    point: Floats | None
    events: Events
    beta: Floats


def advance(
    shared: tuple[Model, Proposal | None], state: State, rng: Generator, steps: int
) -> Block[State]:
    """Run one chain on. There is no proposal if every variance is fixed."""
    model, proposal = shared
    points, log_weights = np.zeros((1, 0)), np.zeros(1)
    if proposal is not None:
        points = proposal.draw(1 + OFFERS * steps, rng)
        points[0] = _far_point(proposal, rng) if state.point is None else state.point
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
        model.series.observed,
        model.allowed,
        state.events.copy(),
        state.beta.copy(),
        rng,
        held,
        events,
        beta,
    )
    draws = {"points": points[held], "events": events, "beta": beta}
    return Block(State(points[held[-1]], events[-1], beta[-1]), rng, draws)


def _far_point(proposal: Proposal, rng: Generator) -> Floats:
    return np.asarray(Proposal(proposal.laws[-1:]).draw(1, rng)[0])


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
    observed: Flags,
    allowed: Flags,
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
    for time in range(len(observed)):
        has_events = has_events or allowed[0, time]
    residuals = np.zeros(columns.shape[1])
    for step in range(steps):
        for i in range(len(residuals)):
            residuals[i] = columns[len(beta), i]
        for j in range(len(beta)):
            kept = beta[j]
            for i in range(len(residuals)):
                residuals[i] -= kept * columns[j, i]
        extra = bands.extra_band(filters, order, extra_variances(events, observed))
        factor = bands.factored(covariances[now], growths[now], extra)
        height = bands.log_likelihood(factor, residuals) + log_weights[now]
        for offer in range(1 + step * offers, 1 + (step + 1) * offers):
            trial = bands.factored(covariances[offer], growths[offer], extra)
            trial_height = bands.log_likelihood(trial, residuals) + log_weights[offer]
            if trial_height + rng.standard_exponential() > height or np.isnan(height):
                now, factor, height = offer, trial, trial_height
        if has_events:
            redraw_events(factor, filters, order, residuals, allowed, events, rng)
        if len(beta):
            redraw_coefficients(factor, columns, groups, included, beta, rng)
        kept_points[step] = now
        for time in range(len(observed)):
            kept_events[step, 0, time], kept_events[step, 1, time] = events[0, time], events[1, time]
        for j in range(len(beta)):
            kept_beta[step, j] = beta[j]
