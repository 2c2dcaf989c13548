"""Fienberg and Makov's three ways to tune Ewens's urn on subsamples of the sample.

Subsamples overlap, so they hold no more information than the sample does. The paper treats them
as independent; here they share one sample's weight.
"""

import numpy as np
from numpy.random import Generator
from scipy import optimize, special

from offstat.core.arrays import Floats, Ints
from offstat.core.errors import InputError
from offstat.protect.risk import urns
from offstat.protect.risk.survey import Estimate, Settings, Survey

FRACTIONS = np.array([0.05, 0.1, 0.2, 0.35, 0.5, 0.75])
REPLICATES = 5
LEAST_RECORDS = 200


def subsampling(survey: Survey, settings: Settings) -> Estimate:
    """Section 3.1: fit (11) by least squares, so that (4) predicts which uniques stay unique."""
    n = survey.records
    trials = _trials(survey.cells.of_record, settings.rng)
    fraction, theta, stayed = trials.T

    def misfit(shape: Floats) -> Floats:
        gamma = theta ** _exponent(fraction, *shape)
        return np.asarray((fraction * n + gamma - 1) / (n + gamma - 1) - stayed)

    beta, delta = optimize.least_squares(misfit, [1.0, 0.0], bounds=([0.05, -3], [20, 3])).x
    gamma = _own_theta(survey) ** float(_exponent(np.array(survey.fraction), beta, delta))
    parameters = {"gamma": gamma, "beta": beta, "delta": delta}
    return urns.averaged(survey, [urns.Urn(gamma, survey.population)], parameters)


def bayesian_updating(survey: Survey, settings: Settings) -> Estimate:
    """Section 3.2: the posterior (15) from nested subsamples, with beta and delta summed out.

    The priors are uniform for beta on 0.05 to 1, and normal with sd 2 for delta.
    """
    _require_records(survey.records)
    order = settings.rng.permutation(survey.cells.of_record)
    sizes = np.round(np.append(FRACTIONS, 1) * survey.records).astype(np.int64)
    cells = np.array([np.unique(order[:size]).size for size in sizes])
    beta, delta = (
        x.reshape(-1, 1) for x in np.meshgrid(np.linspace(0.05, 1, 12), np.linspace(-6, 6, 81))
    )
    exponent = _exponent(np.minimum(sizes / survey.population, 1), beta, delta)
    relative = exponent / exponent[:, -1:]

    def log_posterior(gamma: Floats) -> Floats:
        # `gamma` is (11) at the whole sample, which is the value that (16) needs.
        at_sizes = np.exp(np.clip(np.log(gamma)[:, None, None] * relative, -30, 60))
        likelihood = urns.log_likelihood(at_sizes, sizes, cells).mean(axis=2)
        summed: Floats = special.logsumexp(likelihood - delta[:, 0] ** 2 / 8, axis=1)
        return summed

    return urns.from_log_posterior(survey, log_posterior)


def regression(survey: Survey, settings: Settings) -> Estimate:
    """Section 4: predict N* / N of (18) from the fraction, theta and their product.

    Parts of the sample stand in for the paper's populations. The model is on the log scale, which
    keeps N* positive, and its predictive distribution gives the interval.
    """
    rows = []
    for share in (0.4, 0.7, 1.0):
        size = max(round(share * survey.records), min(LEAST_RECORDS, survey.records))
        part = settings.rng.permutation(survey.cells.of_record)[:size]
        fraction, theta, stayed = _trials(part, settings.rng).T
        effective = (fraction * size + (1 - stayed) * (theta - 1)) / stayed
        rows.append([fraction, theta, np.log(np.maximum(effective, 1) / size)])
    fraction, theta, ratio = np.concatenate(rows, axis=1)
    own = _own_theta(survey)
    terms, new = _terms(fraction, theta), _terms(np.array([survey.fraction]), np.array([own]))[0]
    inverse = np.linalg.pinv(terms)
    freedom = len(ratio) - terms.shape[1]
    variance = np.square(ratio - terms @ inverse @ ratio).sum() / freedom
    spread = np.sqrt(variance * (1 + REPLICATES * np.square(new @ inverse).sum()))
    quantiles = special.stdtrit(freedom, (np.arange(urns.NODES) + 0.5) / urns.NODES)
    centre = float(new @ inverse @ ratio)
    sizes = survey.population * np.exp(np.clip(centre + spread * quantiles, -10, 10))
    parameters = {"theta": own, "N* / N": float(np.exp(centre))}
    return urns.averaged(survey, [urns.Urn(own, size) for size in sizes], parameters)


def _exponent(fraction: Floats, beta: float | Floats, delta: float | Floats) -> Floats:
    """The power of theta in (11)."""
    return np.asarray((2 - fraction**beta) ** delta)


def _terms(fraction: Floats, theta: Floats) -> Floats:
    return np.stack([np.ones(fraction.size), fraction, np.log(theta), fraction * np.log(theta)], 1)


def _own_theta(survey: Survey) -> float:
    return urns.fitted_theta(survey.records, len(survey.cells.size))


def _trials(cell: Ints, rng: Generator) -> Floats:
    """For each subsample: its fraction, its theta, and the share of its uniques that stay so."""
    _require_records(cell.size)
    whole, trials = np.bincount(cell), []
    for fraction in np.repeat(FRACTIONS, REPLICATES):
        size = round(fraction * cell.size)
        part = np.bincount(rng.choice(cell, size, replace=False), minlength=whole.size)
        stayed = (np.count_nonzero(whole[part == 1] == 1) + 0.5) / (np.count_nonzero(part == 1) + 1)
        trials.append([size / cell.size, urns.fitted_theta(size, int(np.sum(part > 0))), stayed])
    return np.array(trials)


def _require_records(count: int) -> None:
    if count < LEAST_RECORDS:
        raise InputError(
            f"This method needs {LEAST_RECORDS} records to subsample. Use the default."
        )
