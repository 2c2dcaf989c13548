"""From a system to its posterior: the search for modes, and the choice of a sampler."""

import functools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator

from offstat.core.arrays import Floats
from offstat.core.chains import Block, Sampling, run_chains
from offstat.core.parallel import Pool
from offstat.core.progress import announce
from offstat.models.simultaneous import gibbs
from offstat.models.simultaneous.density import Target
from offstat.models.simultaneous.system import System
from offstat.results.posterior import Posterior
from offstat.stats import hamiltonian
from offstat.stats.hamiltonian import Normal, Walker, climb, curvature_at

FAR_CORRELATION = 0.96
NEGLIGIBLE = 12.0
"""Chains leave out a mode whose mass is this many log units below the greatest."""
DRAWS, DRAWS_A_REFRESH = 750, 5
CHEAP_DRAWS, FEW_COEFFICIENTS = 2000, 60
"""A small linear system draws more, which costs a tenth of a second."""


class Modes(NamedTuple):
    """The modes of a system with probits, the greatest first."""

    target: Target
    normals: list[Normal]

    def table(self) -> pd.DataFrame:
        """Each mode's effects and correlations, and its log mass against the greatest."""
        structure = self.target.system.structure
        values = self.target.named(np.array([normal.centre for normal in self.normals]))
        names = [*(name for name, _, _ in structure.effects()), *structure.correlations]
        masses = np.array([normal.log_mass for normal in self.normals])
        return pd.DataFrame(
            {"log_mass": masses - masses[0], **{name: values[name] for name in names}},
            pd.RangeIndex(1, len(masses) + 1, name="mode"),
        )


@dataclass(frozen=True)
class Sampler:
    """The user's settings for the chains."""

    sampling: Sampling
    pool: Pool

    def posterior(self, system: System, rng: Generator, modes: Modes | None = None) -> Posterior:
        """Run chains until they converge."""
        run = functools.partial(run_chains, finish=Posterior, rng=rng, pool=self.pool)
        if not any(equation.is_probit for equation in system.structure.equations):
            announce("Sampling the linear system")
            start = gibbs.State(np.eye(len(system.targets)))
            draws = CHEAP_DRAWS if len(system.owners) <= FEW_COEFFICIENTS else DRAWS
            sampling = replace(self.sampling, draws=self.sampling.draws or draws)
            return run(gibbs.advance, system, start=start, sampling=sampling, warm_up=gibbs.WARM_UP)
        modes = modes or find_modes(system, rng)
        announce("Sampling the system with probits")
        sampling = replace(self.sampling, draws=self.sampling.draws or DRAWS)
        return run(_advance, modes, start=None, sampling=sampling, warm_up=hamiltonian.WARM_UP)


def find_modes(system: System, rng: Generator) -> Modes:
    """Climb from uncorrelated errors, and from each input's being almost tied to an output's."""
    announce("Searching for modes")
    target, structure = Target.of(system), system.structure
    density = functools.partial(target.density, target.uniforms(rng))

    def normal_at(point: hamiltonian.Point) -> tuple[Normal, Floats]:
        curvature = curvature_at(density, point.position)
        return Normal.at(point.position, point.height, curvature), curvature

    apart = climb(density, *_start(target), 0.1)
    first, curvature = normal_at(climb(density, apart.position, normal_at(apart)[0].root))
    normals = [first]
    for k, j in structure.correlations.values():
        has_probit = structure.equations[k].is_probit or structure.equations[j].is_probit
        if not (structure.feeds[k, j] and has_probit):
            continue
        is_held = np.arange(target.size) == target.place(k, j)
        rest = Normal.at(first.centre[~is_held], 0, curvature[np.ix_(~is_held, ~is_held)])
        root = np.eye(target.size)[:, ~is_held] @ rest.root
        for side in (-1, 1):
            start = np.where(is_held, side * math.atanh(FAR_CORRELATION), first.centre)
            peak = climb(density, climb(density, start, root, 0.5).position, first.root, 0.01)
            distances = [np.linalg.norm(normal.whiten(peak.position)) for normal in normals]
            if min(distances) > 1 and math.isfinite(peak.height):
                peak = climb(density, peak.position, normal_at(peak)[0].root)
                if all(np.linalg.norm(x.whiten(peak.position)) > 1 for x in normals):
                    normals.append(normal_at(peak)[0])
    return Modes(target, sorted(normals, key=lambda normal: -normal.log_mass))


def _start(target: Target) -> tuple[Floats, Floats]:
    """Least squares for the continuous equations, and the directions that keep errors apart."""
    system, first = target.system, target.owners.size
    start, rows = np.zeros(target.size), system.columns.shape[1]
    root = np.eye(target.size, first + target.targets.size) / math.sqrt(2 * rows)
    for j, outcome in enumerate(system.targets):
        own = np.flatnonzero(system.owners == j)
        block, columns = np.ix_(own, own), system.places[own]
        gram, cross = system.gram[np.ix_(columns, columns)], system.gram[columns, outcome]
        prior, variance = target.precision[block], 2.0
        if not system.structure.equations[j].is_probit:
            left = system.gram[outcome, outcome] - cross @ np.linalg.solve(gram, cross)
            variance = left / rows
            start[first + target.rank[j]] = math.log(variance) / 2
        else:
            cross = np.zeros(own.size)
        precision = gram / variance + prior
        start[own] = np.linalg.solve(precision, cross / variance + prior @ system.prior_mean[own])
        root[block] = Normal.at(start[own], 0, precision).root
    return start, root


def _advance(
    modes: Modes, state: tuple[Walker, Floats] | None, rng: Generator, steps: int
) -> Block[tuple[Walker, Floats] | None]:
    target, least = modes.target, modes.normals[0].log_mass - NEGLIGIBLE
    walker, uniforms = state or (
        hamiltonian.dispersed([x for x in modes.normals if x.log_mass > least], rng),
        target.uniforms(rng),
    )
    stride, parts = DRAWS_A_REFRESH if uniforms.size else steps, []
    for done in range(0, steps, stride):
        if uniforms.size:
            uniforms = target.refreshed(uniforms, walker.position, rng)
        density = functools.partial(target.density, uniforms)
        walker, positions = hamiltonian.walk(density, walker, rng, min(stride, steps - done))
        parts.append(positions)
    return Block((walker, uniforms), rng, target.named(np.concatenate(parts)))
