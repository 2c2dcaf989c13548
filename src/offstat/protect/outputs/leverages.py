"""The share of each record's fitted value that a model takes from the record's own outcome."""

import warnings
from typing import Any

import numpy as np

from offstat.core.arrays import Floats
from offstat.protect.outputs.columns import Column
from offstat.protect.outputs.spans import Span, orthonormal


def of_statsmodels(results: Any, records: int) -> Floats:
    """The hat values, with any weights, and the pull of a random intercept."""
    model = results.model
    design = np.asarray(getattr(model, "wexog", model.exog), np.float64)
    if hasattr(model, "iweights"):  # a generalised linear model
        weights = np.asarray(model.iweights * model.family.weights(results.mu))
        design = model.exog * np.sqrt(weights)[:, None]
    leverage = _hat(design if len(design) == records else model.exog)
    if np.size(getattr(results, "cov_re", ())):
        between = np.asarray(results.cov_re)[0, 0]
        leverage += (1 - leverage) * between / (_sizes(model.groups) * between + results.scale)
    return leverage


def of_sklearn(model: Any, inputs: Any) -> Floats | None:
    """For linear models, trees and their ensembles, and nearest neighbours; else None."""
    if hasattr(model, "coef_"):
        columns = [Column("the model's terms", x) for x in np.asarray(inputs, np.float64).T]
        return Span.of(columns, len(inputs)).leverage
    if hasattr(model, "apply") and hasattr(model, "predict"):
        with warnings.catch_warnings():  # boosting hands a frame to trees that saw an array
            warnings.filterwarnings("ignore", "X has feature names")
            leaves = model.apply(inputs)
        shares = np.array([1 / _sizes(tree) for tree in leaves.reshape(len(leaves), -1).T])
        if hasattr(model, "learning_rate"):  # each tree fits a share of what the others left
            return np.asarray(1 - np.prod(1 - min(model.learning_rate, 1) * shares, axis=0))
        return np.asarray(shares.mean(axis=0))
    if hasattr(model, "kneighbors") and hasattr(model, "weights"):
        # Weights by distance put everything on the record itself.
        share = 1 / model.n_neighbors if model.weights in ("uniform", None) else 1.0
        return np.full(inputs.shape[0], share)
    return None


def _hat(design: Floats) -> Floats:
    """Unlike a span this adds no constant, for weights have scaled the model's own."""
    lengths = np.linalg.norm(design, axis=0)
    basis = orthonormal((design[:, lengths > 0] / lengths[lengths > 0]).T)
    return np.asarray(np.einsum("ij,ij->j", basis, basis))


def _sizes(groups: Any) -> Floats:
    """The size of each record's group."""
    _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return sizes[codes].astype(np.float64)
