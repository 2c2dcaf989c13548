"""The words and charts of a system's report."""

import functools
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from offstat.core.arrays import Floats
from offstat.models.simultaneous import scenarios
from offstat.models.simultaneous.fitting import WEAK_F, Fit
from offstat.models.simultaneous.structure import described
from offstat.results import charts
from offstat.results.display import number
from offstat.results.page import Chart, Part, Points, Section

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from offstat.models.simultaneous.result import Simultaneous

MOST_CHARTS, MOST_GROUPS_DRAWN = 6, 5
_DASHES = ("-", "--", ":", "-.", (0, (8, 2)))
ESTIMATORS = {
    "probit": "With the probit",
    "linear": "Linear fit",
    "two_stage": "Two-stage least squares",
    "ols": "Least squares",
}


def verdicts(factors: pd.DataFrame) -> Iterator[str]:
    """A sentence for exogeneity, and one for the restrictions."""
    for name, subject in (("exogeneity", "exogeneity"), ("restrictions", "the restrictions")):
        if name in factors.index:
            factor = float(factors["bayes_factor"][name])
            verb = "favour" if factor > 3 else "are against" if factor < 1 / 3 else "say little on"
            figure = _factor(factor, is_bound=bool(factors["is_upper_bound"][name]))
            yield f"The data {verb} {subject} (Bayes factor {figure})."


def sections(result: "Simultaneous") -> list[Section]:
    """Everything under the finding."""
    fits, factors, checks = result.fits, result.bayes_factors, result.diagnostics
    remarks = [result.placed(k, x) for k, fit in fits.items() for x in (*fit.cautions, *fit.notes)]
    figures = [_factor(x, is_bound=y) for x, _, y in factors.itertuples(index=False)]
    tested = f" The restrictions leave out {', '.join(result.restrictions)}." * bool(result.tests)
    evidence: list[Part] = [
        "A Bayes factor over 1 favours the hypothesis. Exogeneity is that no input's error is "
        f"correlated with an output's, so that least squares would do.{tested}",
        pd.DataFrame({"Bayes factor": figures}, factors.index),
    ]
    modes: list[Part] = [
        "The modes of the fit with probits. The log mass is set against the greatest, and "
        "its chains visit every mode that has any mass.",
        result.modes,
    ]
    coefficients: list[Part] = [
        *(result.placed(k, f"The outcomes are {described(x.structure)}.") for k, x in fits.items()),
        "A probit's coefficients are on the scale of an error with sd 1. "
        * any(x.is_probit for fit in fits.values() for x in fit.structure.equations)
        + "The greatest R-hat is "
        f"{checks['rhat'].max():.3f}, and the least effective sample size is "
        f"{checks['ess_bulk'].min():,.0f}.",
        result.summary(),
    ]
    return [
        Section("Remarks", [Points(remarks)] * (len(remarks) > 3)),
        Section("Effects", list(_effects(result))),
        Section("Instruments", list(_instruments(result))),
        Section("Bayes factors", evidence if len(factors) else []),
        Section("Modes", modes if len(result.modes) > len(fits) else []),
        Section("Predictive densities", list(_densities(result))),
        Section("All the parameters", coefficients),
    ]


def _factor(factor: float, *, is_bound: bool) -> str:
    if factor < 0.001:
        return "under 0.001"
    return f"{'under ' * is_bound}{number(factor) if factor < 1e6 else f'{factor:.1e}'}"


def _effects(result: "Simultaneous") -> Iterator[Part]:
    table = result.effects
    if not len(table):
        return
    yield (
        "The posterior allows for unobserved causes that an input shares with an output. Least "
        "squares (ols) does not. It and two-stage least squares treat every outcome as continuous, "
        "so for a binary output they are changes in its probability."
    )
    yield table.drop(columns=["first_stage_f", "conditional_f", "sargan_p"])
    caption = "Estimates and 95% intervals."
    if len(table) == 1 and not any(x.is_probit for x in _first(result).structure.equations[-1:]):
        row = table.iloc[0]
        rows = {"Posterior": row[["estimate", "lower", "upper"]].tolist()}
        for kind, label in ESTIMATORS.items():
            if kind in row:
                rows[label] = row[kind] + np.array([0, -1.96, 1.96]) * row[f"{kind}_sd"]
        frame = pd.DataFrame(list(rows.values()), columns=["estimate", "lower", "upper"])
        yield charts.intervals(
            list(rows), frame, f"Effect: {table.index[0]}", caption, rows="Method"
        )
    elif len(table) > 1:
        labels = [", ".join(x) if result.by else x for x in table.index]
        yield charts.intervals(
            labels, table, "Effect, in the units of each output", caption, rows="Effect"
        )


def _instruments(result: "Simultaneous") -> Iterator[Part]:
    table = result.effects[["first_stage_f", "conditional_f", "sargan_p"]].dropna(how="all")
    if len(table):
        yield (
            f"Every equation is identified. Instruments are weak where F is under {WEAK_F}. The "
            "conditional F asks whether they move an input apart from the equation's other inputs. "
            "Where there are instruments to spare, a small Sargan p-value says that they "
            "disagree."
        )
        yield table.dropna(axis=1, how="all")


def _densities(result: "Simultaneous") -> Iterator[Chart]:
    """The paper's figures: each output by group, or else with its first input set low and high."""
    first = _first(result)
    structure = first.structure
    fits = list(result.fits.items())[:MOST_GROUPS_DRAWN]
    as_fitted = {label or "As fitted": scenarios.curves(fit, fit.rows, {}) for label, fit in fits}
    plain = next(iter(as_fitted.values()))
    outputs = [j for j in plain if structure.feeds[:, j].any()] or list(plain)
    settings = functools.cache(lambda k: _settings(first, k))
    for j in outputs[:MOST_CHARTS]:
        lines = as_fitted
        if not result.by and structure.feeds[:, j].any():
            lines = lines | settings(int(structure.feeds[:, j].argmax()))
        curves = {label: found[j] for label, found in lines.items()}
        caption = f"The predictive density of {structure.names[j]}, over the rows that were fitted."
        yield charts.chart(functools.partial(_draw, curves, structure.names[j]), caption, height=3)


def _settings(fit: Fit, k: int) -> dict[str, dict[int, Floats]]:
    equation = fit.structure.equations[k]
    values = fit.rows.values[equation.outcome]
    ends = [0.0, 1.0] if equation.is_binary else np.quantile(values, [0.1, 0.9]).tolist()
    names = [number(x) for x in ends]
    if equation.outcome.level is not None and equation.outcome.factor.function != "is":
        names = list(equation.outcome.levels)
    return {
        f"{equation.name} set to {name}": scenarios.curves(fit, fit.rows, {k: np.array([x])})
        for name, x in zip(names, ends, strict=True)
    }


def _draw(curves: Mapping[str, Floats], name: str, axes: "Axes") -> None:
    for (label, curve), colour, dashes in zip(curves.items(), charts.SERIES, _DASHES, strict=False):
        axes.plot(curve[:, 0], curve[:, 1], color=colour, linestyle=dashes, label=label)
    curve = next(iter(curves.values()))
    axes.plot(curve[:, 0], curve[:, 2], color=charts.GREY, linewidth=0.7, label="Prior")
    axes.set(xlabel=name, ylabel="Density", yticks=[], ylim=(0, None))


def _first(result: "Simultaneous") -> Fit:
    return next(iter(result.fits.values()))
