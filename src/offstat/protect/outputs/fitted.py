"""The outputs of a fitted statsmodels or scikit-learn model. Neither library is imported."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from offstat.core.arrays import Floats
from offstat.core.errors import InputError, listing
from offstat.io.table import Table
from offstat.protect.outputs import leverages
from offstat.protect.outputs.spans import MOST_ENTRIES

_TABLE = "Give its outputs as a frame on the data's index."


class Fitted(NamedTuple):
    """Outputs by row label. `is_verified` if the model's own data bear the labels out."""

    frame: pd.DataFrame
    leverage: Floats | None = None
    outcome: Floats | None = None
    is_verified: bool = False


def outputs_of(model: Any, data: Table, features: Sequence[str]) -> Fitted:
    """Fitted values, predictions, scores, components or cluster labels."""
    if isinstance(getattr(model, "scores", None), pd.DataFrame):
        return Fitted(model.scores)
    libraries = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    if "statsmodels" in libraries:
        return _of_statsmodels(model, data.frame)
    if "sklearn" in libraries:
        return _of_sklearn(model, data, features)
    raise InputError(
        f"Cannot match a {type(model).__name__} to the records, for it has no key. Give a frame "
        "on the data's index, as in pd.DataFrame(values, index=data.index), or a fitted model."
    )


def _of_statsmodels(results: Any, data: pd.DataFrame) -> Fitted:
    if isinstance(getattr(results, "factors", None), pd.DataFrame):
        return Fitted(results.factors)
    model = getattr(results, "model", None)
    labels = getattr(getattr(model, "data", None), "row_labels", None)
    if hasattr(results, "factor_scoring") and labels is not None:
        return Fitted(pd.DataFrame(results.factor_scoring(), labels).add_prefix("factor_"))
    if model is None or "fittedvalues" not in dir(results):
        raise InputError(f"This {type(results).__name__} has no fitted values. Fit it. {_TABLE}")
    outcome, name = np.asarray(model.endog, np.float64), model.endog_names
    if labels is None:
        labels, name = data.index, _column_equal_to(outcome, data)
    # A discrete model's "fitted values" are on the scale of its link.
    values = results.predict() if hasattr(model, "cdf") else results.fittedvalues
    frame = pd.DataFrame(np.asarray(values), labels)
    frame = (
        frame.add_prefix("fitted_") if frame.shape[1] > 1 else frame.set_axis(["fitted"], axis=1)
    )
    rows = data.index.get_indexer(labels) if data.index.is_unique else np.array([-1])
    is_verified = isinstance(name, str) and name in data and data[name].dtype.kind in "biuf"
    if is_verified and (rows >= 0).all() and outcome.ndim == 1:
        own = data[name].to_numpy(np.float64, na_value=np.nan)[rows]
        is_verified = _are_in_step(outcome, own)
        if not is_verified:
            raise InputError(
                f"The model's {name} is not that of the data's rows with the same labels. Fit it "
                "to the data without resetting their index."
            )
    leverage = leverages.of_statsmodels(results, len(frame))
    return Fitted(frame, leverage, outcome if outcome.ndim == 1 else None, is_verified)


def _column_equal_to(outcome: Floats, data: pd.DataFrame) -> str:
    for name in data.select_dtypes(["number", "bool"]) if outcome.shape == (len(data),) else ():
        if _are_in_step(outcome, data[name].to_numpy(np.float64, na_value=np.nan)):
            return str(name)
    raise InputError(
        "The model was fitted to arrays, and its outcome is no column of the data, so its rows "
        "cannot be matched. Fit it to the frame."
    )


def _are_in_step(outcome: Floats, column: Floats) -> bool:
    """Whether the outcome is the column or a rising function of it, such as its logarithm."""
    steps = np.diff(outcome[np.argsort(column)])
    return bool(np.ptp(column) > 0 and (steps >= -1e-9 * np.ptp(outcome)).all())


def _of_sklearn(model: Any, data: Table, features: Sequence[str]) -> Fitted:
    names = list(features) or list(getattr(model, "feature_names_in_", ()))
    if not names:
        raise InputError(
            "The model does not know its columns. Fit it to a frame, or give features."
        )
    inputs: Any = data.frame[[data.find(name) for name in names]].set_axis(names, axis=1)
    inputs = inputs if hasattr(model, "feature_names_in_") else inputs.to_numpy()
    final = getattr(model, "best_estimator_", model)
    try:
        while hasattr(final, "steps"):
            inputs = final[:-1].transform(inputs) if len(final) > 1 else inputs
            final = final[-1]
        method = next(
            filter(lambda x: hasattr(final, x), ("predict_proba", "predict", "transform"))
        )
        values = _dense(getattr(final, method)(inputs))
    except (StopIteration, ValueError, TypeError, AttributeError):
        raise InputError(
            f"Cannot apply the {type(model).__name__} to {listing(names, 4)}. {_TABLE}"
        ) from None
    _require_same_scale(final, inputs, values)
    frame = pd.DataFrame(values, data.frame.index)
    are_labels = method == "predict" and (hasattr(final, "labels_") or hasattr(final, "classes_"))
    stem = {"predict_proba": "probability", "predict": "fitted", "transform": "component"}[method]
    stem = "label" if are_labels else stem
    frame.columns = (
        [stem] if frame.shape[1] == 1 else [f"{stem}_{x + 1}" for x in range(frame.shape[1])]
    )
    leverage = leverages.of_sklearn(final, _dense(inputs) if hasattr(final, "coef_") else inputs)
    return Fitted(frame.astype("category") if are_labels else frame, leverage, None, True)


def _require_same_scale(model: Any, inputs: Any, values: Floats) -> None:
    """A model that was fitted to rescaled columns gives other outputs than the requester's."""
    centres = getattr(model, "mean_", getattr(model, "cluster_centers_", None))
    if centres is not None:
        given = np.asarray(_dense(inputs), np.float64)
        slack = 1e-6 * (np.ptp(given, axis=0) + 1)
        inside = (centres >= given.min(axis=0) - slack) & (centres <= given.max(axis=0) + slack)
        if np.ndim(centres) == 1:
            inside &= np.abs(centres - given.mean(axis=0)) <= 0.5 * given.std(axis=0) + slack
        own = getattr(model, "labels_", ())
        is_other = len(own) == len(values) and not np.allclose(
            np.bincount(own, minlength=len(centres)),
            np.bincount(values, minlength=len(centres)),
            atol=0.02 * len(own) + 1,
        )
        if is_other or not inside.all():
            raise InputError(
                "The model was not fitted to these columns as they stand. Put any scaling in a "
                f"pipeline with it. Or else: {_TABLE.lower()}"
            )


def _dense(values: Any) -> Any:
    if sparse.issparse(values) and values.shape[0] * values.shape[1] > MOST_ENTRIES:
        raise InputError(f"The model has too many terms to check. {_TABLE}")
    return values.toarray() if sparse.issparse(values) else np.asarray(values)
