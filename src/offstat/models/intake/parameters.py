"""The draws of an analysis under the names, and in the units, that users read."""

import numpy as np

from offstat.core.arrays import Floats
from offstat.models.intake.groups import Analysis
from offstat.models.intake.model import BOUNDS


def named(analysis: Analysis, points: Floats) -> dict[str, Floats]:
    """Amounts' coefficients and variances are on the scale (intake^power - 1) / power.

    Any floor is taken from the intake first. The unit of that scale is fixed at the estimated
    power. After a spline they are on the scale of normal scores.
    """
    recalls, model, spline = analysis.recalls, analysis.model, analysis.stages[0].spline
    laws, given = model.laws(points), dict(zip(model.names, points.T, strict=True))
    power = max(float(np.median(laws.power)), 1e-9)
    factor = 1.0 if spline else recalls.unit**power
    amount = recalls.in_units(factor * laws.amount)
    amount[:, 0] += (factor - 1) / power
    total = (factor * model.scale * np.exp(given["log_total"])) ** 2
    values = {f"amount:{name}": x for name, x in zip(recalls.names, amount.T, strict=True)}
    if model.two_parts:
        chance = recalls.in_units(laws.chance)
        values |= {f"chance:{name}": x for name, x in zip(recalls.names, chance.T, strict=True)}
    values["between_variance"] = (factor * laws.between) ** 2
    values["within_variance"] = total * given["within_share"]
    values["power"] = laws.power + (spline.power if spline else 0)
    if recalls.floor:
        values["floor"] = np.full(len(points), recalls.floor)
    return values | {name: given[name] for name in BOUNDS if name in given}


def of_disease(analysis: Analysis) -> dict[str, Floats]:
    """The log odds of the disease, by term."""
    if analysis.disease is None:
        return {}
    regression, coefficients, _ = analysis.disease
    names = ["Intercept", *(analysis.recalls.names[term] for term in regression.terms[1:]), "slope"]
    return dict(zip(names, regression.in_units(coefficients).T, strict=True))


def slopes(analysis: Analysis) -> dict[str, Floats]:
    """The method's own slope, and those from plugging in one figure a person."""
    if analysis.disease is None:
        return {}
    regression, coefficients, plugged = analysis.disease
    draws = {"slope": coefficients} | {f"slope_on_{name}": x for name, x in plugged.items()}
    return {name: regression.in_units(x)[:, -1] for name, x in draws.items()}
