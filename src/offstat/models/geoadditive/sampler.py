"""Draws from the posterior.

The variances move by Metropolis with the coefficients integrated out, so a Gaussian model's draws
are nearly independent. For counts, the coefficients are a function of h and of white noise x, under
a quadratic likelihood. What that leaves out enters each acceptance ratio, and x moves by
Hamiltonian steps that are exact for the quadratic part (Shahbaba et al. 2014).
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from offstat.core.arrays import Floats
from offstat.core.chains import Block, Draws, Sampling, run_chains
from offstat.core.parallel import Pool, checkpoint
from offstat.models.geoadditive.mode import Mode
from offstat.models.geoadditive.normal import Conditional, Quadratic
from offstat.models.geoadditive.proposals import ForEffects, Tables, for_curves
from offstat.stats.hamiltonian import Departure, retuned, turn

WARM_UP, PILOTS, PILOT = 20, 2, 75
TOGETHER = 3
"""Curves whose variances are offered as one."""
ACCEPTANCE, LEAST_LEAP, WILD = 0.87, 0.04, 1e6


class State(NamedTuple):
    """Where a chain stands."""

    h: Floats
    white: Floats


@dataclass(frozen=True, eq=False)
class Plan:
    """How chains move.

    `walk` is the root of the covariance of a random walk in the effects' h, and `leap` the length
    of a Hamiltonian step. `name` turns coefficients and the logs of the sds into named draws.
    """

    quadratic: Quadratic
    of_effects: ForEffects | None
    of_curves: Tables
    walk: Floats
    name: Callable[[Floats, Floats], Draws]
    leap: float = 1.0


def sample(
    mode: Mode,
    name: Callable[[Floats, Floats], Draws],
    *,
    rows: Collection[str],
    sampling: Sampling,
    rng: Generator,
    pool: Pool,
) -> Draws:
    """Run chains from the mode until they have converged."""
    here, model = mode.conditional, mode.conditional.quadratic.model
    count = len(model.effects)
    walk = 1.5 * np.linalg.cholesky(mode.covariance[:count, :count]) / math.sqrt(max(count, 1))
    of_effects = ForEffects.fitted(mode, rng) if count else None
    plan = Plan(here.quadratic, of_effects, for_curves(here, rng), walk, name)
    start = State(here.h, np.zeros(model.size))
    if not model.is_gaussian:
        plan, start = _tuned(plan, start, rng, pool)
    return run_chains(
        advance,
        plan,
        start=start,
        finish=lambda draws: draws,
        sampling=sampling,
        rng=rng,
        pool=pool,
        rows=rows,
        warm_up=WARM_UP if model.is_gaussian else 2 * WARM_UP,
    )


def advance(plan: Plan, state: State, rng: Generator, steps: int) -> Block[State]:
    """Run one chain on."""
    chain = _Chain(plan, state, rng)
    draws = plan.name(*chain.run(steps))
    return Block(State(chain.here.h, chain.white), rng, draws)


class _Chain:
    def __init__(self, plan: Plan, state: State, rng: Generator) -> None:
        self.plan, self.rng, self.model = plan, rng, plan.quadratic.model
        self.here, self.white, self.leap = (
            Conditional.at(plan.quadratic, state.h),
            state.white,
            plan.leap,
        )
        self.remainder, self.slope = self._left_out(self.here, self.white)

    def run(self, steps: int, *, is_tuning: bool = False) -> tuple[Floats, Floats]:
        """The coefficients after each step, and the logs of each tau and of sigma."""
        model, rng, count = self.model, self.rng, len(self.model.effects)
        draws, logs = np.empty((steps, model.size)), np.zeros((steps, self.here.h.size + 1))
        offers = self.plan.of_curves.draw(steps, rng)
        if (proposal := self.plan.of_effects) is not None:
            points = np.vstack([proposal.draw(steps, rng), self.here.h[:count]])
            densities = proposal.log_density(points)
            held = densities[-1]
        for step in range(steps):
            checkpoint()
            if proposal is not None:
                if self._offer(slice(count), points[step], held - densities[step]):
                    held = densities[step]
                # The quadratic can misjudge the variances, and a walk does not rely on it.
                if not model.is_gaussian and step % 3 == 0:
                    point = self.here.h[:count] + self.plan.walk @ rng.standard_normal(count)
                    if self._offer(slice(count), point, 0.0):
                        held = proposal.log_density(point[None])[0]
            for first in range(0, offers.shape[1], TOGETHER):
                self._offer_curves(first, offers[step, first : first + TOGETHER])
            if model.is_gaussian:
                rate = model.sigma_rate(self.here.h, self.here.squares)
                logs[step] = math.log(rate / rng.standard_gamma(model.sigma_shape)) / 2
                self.white = rng.normal(0, math.exp(logs[step, -1]), model.size)
            else:
                chance = self._glide()
                if is_tuning:
                    self.leap = retuned(self.leap, chance - ACCEPTANCE, step, LEAST_LEAP)
            draws[step] = self.here.coefficients(self.white)
            logs[step, :-1] += self.here.h
        return draws, logs

    def _offer_curves(self, first: int, values: Floats) -> None:
        start = len(self.model.effects) + first
        place = slice(start, start + values.size)
        old, new = (
            self.plan.of_curves.log_density(x.tolist(), first) for x in (self.here.h[place], values)
        )
        self._offer(place, values, old - new)

    def _offer(self, place: slice, values: Floats, correction: float) -> bool:
        h = self.here.h.copy()
        h[place] = values
        if (there := self.here.moved(h)) is None:
            return False
        remainder, slope = self._left_out(there, self.white)
        gain = there.height + remainder - self.here.height - self.remainder + correction
        if is_taken := self.rng.standard_exponential() > -gain:
            self.here, self.remainder, self.slope = there, remainder, slope
        return is_taken

    def _left_out(self, at: Conditional, white: Floats) -> tuple[float, Floats]:
        if self.model.is_gaussian:
            return 0.0, white
        return at.quadratic.remainder(at.coefficients(white))

    def _glide(self) -> float:
        """Offer x a Hamiltonian move, and return the chance that it was taken."""

        def departure(x: Floats, remainder: float, slope: Floats) -> Departure[Floats]:
            if not abs(remainder - self.remainder) < WILD:
                return Departure(x, -math.inf, x, slope)
            return Departure(x, remainder, self.here.whitened(self.model.gathered(slope)), slope)

        there, log_ratio = turn(
            lambda x: departure(x, *self._left_out(self.here, x)),
            departure(self.white, self.remainder, self.slope),
            self.leap,
            self.rng,
        )
        chance = math.exp(min(log_ratio, 0))
        if self.rng.random() < chance:
            self.white, self.remainder, _, self.slope = there
        return chance


class _Pilot(NamedTuple):
    """A short run: its draws of h, each row's mean predictor, curvature and slope, and its end."""

    h: Floats
    means: Floats
    leap: float
    state: State


def _tuned(plan: Plan, state: State, rng: Generator, pool: Pool) -> tuple[Plan, State]:
    """Refit the quadratic to pilot runs, and then the proposals.

    Small counts have a skewed posterior, which the mean slope and curvature fit far better than
    those at the mode.
    """
    model = plan.quadratic.model
    pilots = pool.map(_pilot, rng.spawn(PILOTS), shared=(replace(plan, leap=0.5), state.h))
    quadratic = Quadratic.of(model, *np.mean([pilot.means for pilot in pilots], axis=0))
    here = Conditional.at(quadratic, np.vstack([pilot.h for pilot in pilots]).mean(axis=0))
    plan = replace(plan, quadratic=quadratic, of_curves=for_curves(here, rng), leap=_leap(pilots))
    later = pool.map(_pilot, rng.spawn(PILOTS), shared=(plan, here.h))
    if plan.of_effects is not None:
        h = np.vstack([pilot.h for pilot in pilots + later])
        plan = replace(plan, of_effects=plan.of_effects.matched(h[:, : len(model.effects)]))
    return replace(plan, leap=_leap(later)), later[0].state


def _pilot(shared: tuple[Plan, Floats], rng: Generator) -> _Pilot:
    plan, h = shared
    model = plan.quadratic.model
    chain = _Chain(plan, State(h, rng.standard_normal(model.size)), rng)
    draws, logs = (x[PILOT // 5 :] for x in chain.run(PILOT, is_tuning=True))
    means = np.zeros((3, model.rows.shape[0]))
    for linear in map(model.linear, draws):
        checkpoint()
        means += linear, model.outcome.information(linear), model.outcome.slope(linear)[1]
    return _Pilot(logs[:, :-1], means / len(draws), chain.leap, State(chain.here.h, chain.white))


def _leap(pilots: list[_Pilot]) -> float:
    return float(np.mean([pilot.leap for pilot in pilots]))
