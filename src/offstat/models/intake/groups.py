"""The whole analysis of one set of people: choosing the model, fitting it and drawing from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Floats, Ints
from offstat.core.chains import Sampling
from offstat.core.errors import ConvergenceError, InputError
from offstat.core.parallel import Pool
from offstat.models.intake import borrowing, disease, fitting
from offstat.models.intake.model import Model
from offstat.models.intake.paper import two_stages
from offstat.models.intake.population import FIGURES, Population
from offstat.models.intake.recalls import FEWEST_REPEATS, Recalls
from offstat.models.intake.sampling import INDEPENDENT_DRAWS, Stage, by_metropolis, large_sample

Method: TypeAlias = Literal["default", "nci", "paper"]

LARGE = 10_000
"""From this many people, with a fifth as many second recalls, the large-sample law serves."""
MANY_RECALLS = 10
"""Beyond this number a person's own effects are known too well for a few nodes."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The arguments of `usual_intake` that are not columns."""

    method: Method
    power: float | None
    within_share: float | None
    drift: float
    weekend_days: int
    pooled: bool
    sampling: Sampling
    pool: Pool


@dataclass(frozen=True, eq=False)
class Analysis:
    """One fitted model. `fault` says why its draws cannot be trusted, if they cannot."""

    stages: Sequence[Stage]
    disease: disease.Disease | None
    seed: int
    """For what is drawn later, so that asking twice gives one answer."""
    fault: str | None = None

    @property
    def recalls(self) -> Recalls:
        """The data."""
        return self.stages[0].fit.recalls

    @property
    def model(self) -> Model:
        """The model that was chosen."""
        return self.stages[0].fit.model

    @cached_property
    def points(self) -> Floats:
        """The parameters' draws, one chain after another."""
        return np.vstack([stage.points for stage in self.stages])


@dataclass(frozen=True, eq=False)
class Group:
    """One population of an analysis: its `place` among them, and its people."""

    levels: tuple[str, ...]
    analysis: Analysis
    place: int
    members: Ints

    @cached_property
    def figures(self) -> Floats:
        """By draw: the mean and the percentiles."""
        return np.vstack([stage.figures[:, self.place] for stage in self.analysis.stages])

    def estimate(self, figure: str) -> float:
        """The posterior median of one of the `FIGURES`."""
        return float(np.median(self.figures[:, FIGURES.index(figure)]))

    def below(self, limits: Floats, thinning: int = 1) -> Floats:
        """By draw: the share of usual intakes below each limit."""
        rng = np.random.default_rng(self.analysis.seed)
        return np.vstack(
            [
                stage.populations[self.place].below(stage.points[::thinning], limits, rng)
                for stage in self.analysis.stages
            ]
        )

    def risks(self, coefficients: Floats | None = None) -> tuple[Floats, Floats]:
        """Intakes from the 5th to the 95th percentile, and by draw the disease's risk at each."""
        assert self.analysis.disease is not None
        regression, own, _ = self.analysis.disease
        intakes = np.linspace(self.estimate("p5"), self.estimate("p95"), 21)
        draws = own if coefficients is None else coefficients
        return intakes, regression.risks(draws, intakes, self.members)

    def first_days(self) -> tuple[Floats, Floats]:
        """The first recalls, and weights that add up to 1."""
        recalls = self.analysis.recalls
        weights = recalls.first_day_weights(self.members)
        return recalls.intake[weights > 0], weights[weights > 0]


def spread(draws: Floats) -> Floats:
    """The standard deviation along the last axis, with the outer 0.5% at each end drawn in.

    In a small skewed sample the posterior has no variance, and one draw would decide the figure.
    """
    low, high = np.quantile(draws, [0.005, 0.995], axis=-1, keepdims=True)
    return np.asarray((draws.clip(low, high) - low).std(axis=-1, ddof=1))


def analysed(
    recalls: Recalls,
    members: Sequence[Ints],
    donor: Analysis | None,
    settings: Settings,
    rng: Generator,
) -> Analysis:
    """Fit one model to the recalls, with a population for each set of `members`."""
    model, fault = _model(recalls, donor, settings), None
    outcome = recalls.outcome
    regression = None if outcome is None else disease.Regression(recalls, outcome)
    try:
        stages = _stages(recalls, model, members, settings, rng)
    except ConvergenceError as error:
        if not isinstance(error.partial, Stage | list):
            raise
        stages = error.partial if isinstance(error.partial, list) else [error.partial]
        fault = str(error)
    if regression is None:
        effect = None
    elif settings.method == "paper":
        effect = disease.cut(regression, stages, rng)
    else:
        effect = disease.integrated(regression, stages, rng)
    return Analysis(stages, effect, int(rng.integers(2**62)), fault)


def _stages(
    recalls: Recalls, model: Model, members: Sequence[Ints], settings: Settings, rng: Generator
) -> list[Stage]:
    sampling, pool = settings.sampling, settings.pool
    if settings.method == "paper":
        return two_stages(recalls, model, members, sampling, rng, pool)
    fit = fitting.fitted(recalls, model)
    if model.two_parts:
        fit = fitting.with_enough_nodes(fit)
    if settings.method == "nci":
        fit = fit if model.borrowed or model.two_parts else fitting.at_maximum_likelihood(fit)
    elif not (model.two_parts or recalls.is_coarse):
        fit = fitting.with_best_shape(fit, pool)
    if settings.method == "default":
        fit = fitting.with_higher_powers(fit)
    if fit.leans_left and not model.two_parts:  # there a power leaves the percentiles biased
        return two_stages(recalls, model, members, sampling, rng, pool)
    populations = [Population.of(fit, people) for people in members]
    is_large = recalls.counts.size >= LARGE and np.count_nonzero(recalls.counts > 1) >= LARGE / 5
    if settings.method == "nci" or recalls.weighting.is_complex or is_large:
        count = sampling.chains * (sampling.draws or INDEPENDENT_DRAWS)
        return [large_sample(fit, populations, count, rng)]
    return [by_metropolis(fit, populations, sampling, rng, pool)]


def _model(recalls: Recalls, donor: Analysis | None, settings: Settings) -> Model:
    two_parts = recalls.is_episodic
    if donor is not None:
        two_parts |= donor.model.two_parts and recalls.eaten < 1
        if two_parts != donor.model.two_parts:
            raise InputError(
                "Zero intakes are common in one of the survey and its donor, and rare in the "
                "other. Use a donor that is more like the survey."
            )
        borrowed = borrowing.from_donor(donor.model, donor.points, settings.drift)
    elif settings.within_share is not None:
        borrowed = borrowing.from_share(settings.within_share, settings.drift)
    else:
        borrowed = {}
    _require_days(recalls, two_parts, borrowed)
    if two_parts and settings.method == "paper":
        raise InputError("The paper's method cannot take many zero intakes. Use the default.")
    unequal = settings.method != "nci" and not (two_parts or recalls.is_coarse)
    many = np.quantile(recalls.totals, 0.9) > MANY_RECALLS
    model = Model(
        terms=len(recalls.names),
        scale=float(recalls.logs.std()),
        power=settings.power,
        unequal=unequal and (recalls.has_repeats or "sd_log_variance" in borrowed),
        two_parts=two_parts,
        stress=float(np.mean(recalls.weights**2)) if borrowed else 1.0,
        nodes=(41 if many else 21) if two_parts else (21 if many else 9),
    )
    return replace(model, borrowed={name: x for name, x in borrowed.items() if name in model.names})


def _require_days(recalls: Recalls, two_parts: bool, borrowed: borrowing.Borrowed) -> None:
    repeats = np.count_nonzero(recalls.counts > 1)
    if not recalls.has_repeats and ("sd_chance" if two_parts else "within_share") not in borrowed:
        raise InputError(
            f"{repeats or 'None'} of the {recalls.counts.size:,} people "
            f"{'has' if repeats < 2 else 'have'} a second recall"
            f"{' with two positive intakes' * (recalls.eaten < 1)}, and it takes {FEWEST_REPEATS} "
            "to tell days from people. Give a donor survey that has second recalls"
            f"{'.' if two_parts else ', or within_share.'}"
        )
    if recalls.tied > 0.99:
        raise InputError(
            "Each person's recalls are all the same, so the rows seem to be copies. Give each "
            "day's own intake, one row a recall."
        )
