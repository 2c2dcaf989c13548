"""One series' posterior: the chain's draws, and the components that follow from them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Floats, Ints
from offstat.core.chains import Draws, Sampling, run_chains
from offstat.core.errors import ConvergenceError
from offstat.core.parallel import Pool
from offstat.series.decomposition.model import Model, Series, Settings
from offstat.series.decomposition.paths import Paths, States, draw_paths
from offstat.series.decomposition.sampler import Plan, advance
from offstat.series.decomposition.tuning import chosen_model, retuned, tuned_plan

DRAWS, WARM_UP = 500, 60
PATHS, MOST_PATHS = 1000, 4000
"""The states from which components are drawn: by default, and however many draws are asked for."""
FIRST_CAP = 4
WATCHED_TIMES = 3


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Fit:
    """Draws of the parameters, and evenly spaced states, from which `seed` redraws the same paths.

    The states' events are held as rows of (state, kind, time, size).
    """

    model: Model
    draws: Draws
    event_chances: Floats
    points: Floats
    beta: Floats
    events: Ints
    chains: int
    seed: int

    @classmethod
    def of(cls, model: Model, paths: int, seed: int, draws: Draws) -> Self:
        """Name the chain's draws, in the series' units."""
        chains, length = draws["beta"].shape[:2]
        points = draws["points"].reshape(chains * length, -1)
        sds = model.scale * model.prior.sds(points)
        named = {
            f"sd_{name}": sds[:, i]
            for i, name in enumerate(model.structure.names)
            if model.prior.is_free[i]
        }
        if model.prior.has_drift:
            named["sd_growth"] = np.exp(model.prior.drifts(points))
        for i, term in enumerate(model.terms):
            named[term.name] = model.scale * term.prior_sd * draws["beta"][..., i]
        if model.settings.outliers:
            named["events"] = 1.0 * np.count_nonzero(draws["events"], axis=(2, 3))
        kept = np.linspace(0, length - 1, min(length, -(-paths // chains))).astype(np.int64)
        points, events, beta = (np.concatenate(draws[x][:, kept]) for x in States._fields)
        return cls(
            model=model,
            draws={name: x.reshape(chains, length) for name, x in named.items()},
            event_chances=np.count_nonzero(draws["events"], axis=(0, 1)) / (chains * length),
            points=points,
            beta=beta,
            events=np.column_stack([*np.nonzero(events), events[events > 0]]).astype(np.int32),
            chains=chains,
            seed=seed,
        )

    @cached_property
    def paths(self) -> Paths:
        """The components, up to a year ahead."""
        return self.paths_with(self.model.series.per_year)

    def paths_with(self, ahead: int) -> Paths:
        """The components, up to `ahead` periods past the series."""
        events = np.zeros((len(self.points), *self.event_chances.shape), np.int8)
        events[tuple(self.events.T[:3])] = self.events[:, 3]
        states = States(self.points, events, self.beta)
        return draw_paths(self.model, states, ahead, np.random.default_rng(self.seed))

    def without_paths(self) -> Self:
        """A copy of a fiftieth the size, which draws the paths again if it needs them."""
        return replace(self)

    def parameters(self) -> Draws:
        """The draws of the parameters, or if there are none, of the latest trend."""
        if self.draws:
            return self.draws
        latest = self.paths.trend[: len(self.points), len(self.model.standard) - 1]
        return {"trend": (np.exp(latest) if self.model.log else latest).reshape(self.chains, -1)}

    def effect_chances(self) -> dict[str, float]:
        """The probability that each calendar effect is present."""
        terms = (term for term in self.model.terms if term.effect)
        return {term.effect: float(np.mean(self.draws[term.name] != 0)) for term in terms}

    def watched(self) -> Iterator[Draws]:
        """The parameters, and the components at the times where the chains differ most."""
        yield self.draws
        for name in ("trend", "seasonal"):
            draws = getattr(self.paths, name)[: len(self.points), : len(self.model.standard)]
            halves = np.array(
                [half.mean(axis=0) for half in np.array_split(draws, 2 * self.chains)]
            )
            worst = np.argsort(halves.var(axis=0) / draws.var(axis=0))[-WATCHED_TIMES:]
            yield {name: draws[:, worst].reshape(self.chains, -1, WATCHED_TIMES)}


def fit_series(
    series: Series, settings: Settings, sampling: Sampling, rng: Generator, pool: Pool
) -> Fit:
    """Sample until the parameters and the components have converged."""
    model, start = chosen_model(series, settings)
    plan = tuned_plan(model, start, rng)
    paths = PATHS if plan.proposal else MOST_PATHS
    if sampling.draws:
        paths = min(sampling.draws * sampling.chains, MOST_PATHS)
    draws = sampling.draws or max(DRAWS, paths // sampling.chains)

    def run(plan: Plan, cap: int) -> Fit:
        return run_chains(
            advance,
            plan,
            start=start._replace(point=None),
            finish=partial(Fit.of, model, paths, int(rng.integers(2**63))),
            sampling=replace(sampling, draws=draws, cap=cap),
            rng=rng,
            pool=pool,
            rows=("trend", "seasonal"),
            warm_up=WARM_UP if cap <= FIRST_CAP else DRAWS,
            watched=Fit.watched,
        )

    try:
        return run(plan, min(sampling.cap, FIRST_CAP))
    except ConvergenceError as error:
        if sampling.cap <= FIRST_CAP or not isinstance(first := error.partial, Fit):
            raise
    # The pilots missed part of the posterior, of which the failed run is a better guide.
    return run(retuned(plan, first.points, first.event_chances), sampling.cap)
