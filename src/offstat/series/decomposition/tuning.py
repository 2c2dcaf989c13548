"""Before the chains: a place to start, the choice of logs, and a proposal for the variances."""

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Floats, Ints
from offstat.core.parallel import checkpoint
from offstat.series.decomposition import bands
from offstat.series.decomposition.events import VARIANCES, Events, change_variance, evidence
from offstat.series.decomposition.model import Model, Series, Settings
from offstat.series.decomposition.sampler import Plan, State, advance
from offstat.stats.metropolis import LogDensity, find_mode
from offstat.stats.proposals import Proposal, StudentLaw

OBVIOUS = 5.0
"""The z score from which chains start with an event in place."""
MARGIN = 1.0
"""What levels must gain in log posterior to be chosen over logs."""
SETTLING, PILOTS = (10, 40), (100, 200)
OFFERS = 3
WIDER = 1.6
MOST_DOUBTFUL, LEAST_DOUBT = 6, 0.03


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


def tuned_plan(model: Model, state: State, rng: Generator) -> Plan:
    """Fit t laws of the standard deviations to pilot runs, and find the events in doubt."""
    none = np.zeros((0, 2), np.int64)
    if not model.prior.usual.size:
        return Plan(model, None, 0, none)
    for steps in SETTLING:  # the events and the regression may still be far from home
        start = model.prior.usual if state.point is None else state.point
        mode, covariance = find_mode(_log_posterior(model, state.events, state.beta), start)
        law = StudentLaw.around(mode, covariance, power=model.prior.powers)
        plan = Plan(model, _with_wide(law), OFFERS, none)
        block = advance(plan, state._replace(point=mode), rng, steps)
        state = block.state
    points, chances = block.draws["points"], (block.draws["events"] > 0).mean(axis=0)
    for steps in PILOTS:
        checkpoint()
        # A pilot whose proposal is too narrow would miss the tails, and so keep it narrow.
        proposal = _with_wide(_matched(law, points).widened(1.25))
        plan = Plan(model, proposal, 2 * OFFERS, _doubtful(chances))
        block = advance(plan, block.state, rng, steps)
        points = np.concatenate([points[SETTLING[-1] :], block.draws["points"]])
        chances = (chances + 2 * (block.draws["events"] > 0).mean(axis=0)) / 3
    # The root of a standard deviation suits a posterior that reaches 0, and itself suits a ridge.
    root, between = (
        _matched(StudentLaw.around(mode, covariance, power=x * law.power, df=df), points)
        for x, df in ((0.5, 6), (0.75, 4))
    )
    proposal = Proposal([_matched(law, points), root, root, between.widened(1.4)])
    doubtful = _doubtful(chances)
    return Plan(model, proposal, OFFERS + bool(len(doubtful)), doubtful)


def retuned(plan: Plan, points: Floats, chances: Floats) -> Plan:
    """A slower and surer plan, from the draws of a run that did not converge."""
    if plan.proposal is None:
        return plan
    law = _matched(plan.proposal.laws[0], points)
    proposal = Proposal([law, law.widened(WIDER), law.widened(WIDER**2)])
    return Plan(plan.model, proposal, 3 * OFFERS, _doubtful(chances))


def _matched(law: StudentLaw, draws: Floats) -> StudentLaw:
    """Repeats count as one heavy point, so that a pilot that sticks cannot collapse the law."""
    points, counts = np.unique(draws, axis=0, return_counts=True)
    return law.matched(points, counts.astype(np.float64))


def _with_wide(law: StudentLaw) -> Proposal:
    return Proposal([law, law.widened(WIDER)])


def _doubtful(chances: Floats) -> Ints:
    """The events whose chances are nearest to even."""
    flat = chances.ravel()
    nearest = np.argsort(np.abs(flat - 0.5), kind="stable")[:MOST_DOUBTFUL]
    places = nearest[np.abs(flat[nearest] - 0.5) < 0.5 - LEAST_DOUBT]
    return np.column_stack(np.divmod(places, chances.shape[1]))


def _log_posterior(model: Model, events: Events, beta: Floats) -> LogDensity:
    extra, residuals, prior = model.extra_band(events), model.residuals(beta)[None], model.prior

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
    times = len(model.standard)
    events = np.zeros((2, times), np.int8)
    covariances, growths = model.prior.covariances(model.prior.usual[None])
    factor = bands.factored(covariances[0], growths[0], model.extra_band(events))
    filters, order = model.structure.filters, model.structure.order
    found = evidence(factor, filters, order, model.residuals(beta))
    for _ in range(times // 4):
        is_open = model.allowed & (events == 0) & (found[1] > 0)
        pulls, precisions = found[0] * is_open, np.where(is_open, found[1], 1)
        kind, time = divmod(int(np.argmax(pulls**2 / precisions)), times)
        if pulls[kind, time] ** 2 < OBVIOUS**2 * precisions[kind, time]:
            break
        effect = pulls[kind, time] / precisions[kind, time]
        size = events[kind, time] = 1 + np.searchsorted(4 * VARIANCES[1:-1], effect**2)
        change_variance(factor, filters, order, found, kind, time, VARIANCES[size])
    return State(None, events, beta)
