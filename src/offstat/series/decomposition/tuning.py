"""Before the chains: a place to start, the choice of logs, and a proposal for the variances."""

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Floats
from offstat.core.parallel import checkpoint
from offstat.series.decomposition import bands
from offstat.series.decomposition.events import VARIANCES, Events, change_variance, evidence
from offstat.series.decomposition.model import Model, Series, Settings
from offstat.series.decomposition.sampler import State, advance
from offstat.stats.metropolis import LogDensity, find_mode, fit_proposal
from offstat.stats.proposals import Proposal

OBVIOUS = 5.0
"""The z score from which chains start with an event in place."""
MARGIN = 1.0
"""What levels must gain in log posterior to be chosen over logs."""
PILOTS = (50, 100, 200)


def chosen_model(series: Series, settings: Settings) -> tuple[Model, State]:
    """The model of the logs or of the levels, and a state near its mode."""
    if settings.log is not None or np.nanmin(series.values) <= 0:
        model = Model.of(series, settings, log=bool(settings.log))
        return model, _rough_state(model)
    models = [Model.of(series, settings, log=log) for log in (True, False)]
    states = [_rough_state(model) for model in models]
    # With the same events in both, a shock cannot decide the matter.
    events = np.maximum(states[0].events, states[1].events)
    count = series.observed.sum() - models[0].structure.order
    heights = [MARGIN - count * np.nanmean(np.log(series.values)), 0.0]
    for i, model in enumerate(models):
        log_posterior = _log_posterior(model, events, states[i].beta)
        mode = find_mode(log_posterior, model.prior.usual)[0]
        heights[i] += log_posterior(mode[None])[0] - count * np.log(model.scale)
        states[i] = states[i]._replace(point=mode)
    best = int(np.argmax(heights))
    return models[best], states[best]


def tuned_proposal(model: Model, state: State, rng: Generator) -> Proposal | None:
    """A mixture of t laws fitted to pilot runs, with the widest law last."""
    if not model.prior.usual.size:
        return None
    powers = [model.prior.powers(0.5), model.prior.powers(1)]
    for steps in PILOTS:
        checkpoint()
        if steps < PILOTS[-1]:  # the events and the regression may still be far from home
            start = model.prior.usual if state.point is None else state.point
            log_posterior = _log_posterior(model, state.events, state.beta)
            fitted, mode = fit_proposal(log_posterior, start, rng, powers=powers, rounds=2)
            state = state._replace(point=mode)
        proposal = Proposal([*fitted.laws, fitted.laws[0].widened(2)])
        block = advance((model, proposal), state, rng, steps)
        state, points = block.state, block.draws["points"]
        fitted = fitted.matched(points, np.ones(steps))
    # The level and the slope can trade off along a curve, which one law a quarter follows.
    roots = np.exp(points * powers[0])
    roots = (roots - roots.mean(axis=0)) / np.maximum(roots.std(axis=0), 1e-12)
    along = np.argsort(np.argsort(roots @ np.linalg.svd(roots, full_matrices=False)[2][0]))
    law = fitted.laws[0]
    quarters = [law.matched(points, 1.0 * (4 * along // len(along) == q)) for q in range(4)]
    return Proposal([*fitted.laws, *quarters, law.widened(2)])


def _log_posterior(model: Model, events: Events, beta: Floats) -> LogDensity:
    extra, residuals, prior = model.extra_band(events), model.residuals(beta), model.prior

    def log_posterior(points: Floats) -> Floats:
        heights = bands.log_likelihoods(*prior.covariances(points), extra, residuals)
        return heights + prior.log_density(points)

    return log_posterior


def _rough_state(model: Model) -> State:
    """A robust regression of the differences, and then the events that are beyond doubt."""
    columns, beta = model.columns[:-1], np.zeros(len(model.terms))
    for _ in range(8):
        weighted = columns / np.maximum(np.abs(model.residuals(beta)), 1)
        precision = weighted @ columns.T + np.eye(len(beta))
        beta = np.linalg.solve(precision, weighted @ model.columns[-1])
    events = np.zeros(model.allowed.shape, np.int8)
    covariances, growths = model.prior.covariances(model.prior.usual[None])
    factor = bands.factored(covariances[0], growths[0], model.extra_band(events))
    filters, order = model.structure.filters, model.structure.order
    found = evidence(factor, filters, order, model.residuals(beta))
    for _ in range(events.shape[1] // 4):
        is_open = model.allowed & (events == 0) & (found[1] > 0)
        pulls, precisions = found[0] * is_open, np.where(is_open, found[1], 1)
        kind, time = np.unravel_index(np.argmax(pulls**2 / precisions), events.shape)
        if pulls[kind, time] ** 2 < OBVIOUS**2 * precisions[kind, time]:
            break
        effect = pulls[kind, time] / precisions[kind, time]
        size = events[kind, time] = 1 + np.searchsorted(4 * VARIANCES[1:-1], effect**2)
        change_variance(factor, filters, order, found, int(kind), int(time), VARIANCES[size])
    return State(None, events, beta)
