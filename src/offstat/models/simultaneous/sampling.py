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
from offstat.stats.hamiltonian import Normal, Walker, climb, laplace
from offstat.stats.shears import Shear

FAR_CORRELATION = 0.96
NEGLIGIBLE = 12.0
"""Chains leave out a mode whose mass is this many log units below the greatest."""
MOST_BEND = 0.4
DRAWS, DRAWS_A_REFRESH = 750, 5
CHEAP_DRAWS, FEW_COEFFICIENTS = 2000, 60
"""A small linear system draws more, which costs a tenth of a second."""


class Modes(NamedTuple):
    """The modes of a system with probits, the greatest first."""

    target: Target
    uniforms: Floats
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


class Course(NamedTuple):
    """What a Hamiltonian chain runs on. The normal fits are to the straightened posterior."""

    target: Target
    shear: Shear
    normals: list[Normal]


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
        course = _straightened(modes or find_modes(system, rng))
        announce("Sampling the system with probits")
        sampling = replace(self.sampling, draws=self.sampling.draws or DRAWS)
        return run(_advance, course, start=None, sampling=sampling, warm_up=hamiltonian.WARM_UP)


def find_modes(system: System, rng: Generator) -> Modes:
    """Climb from uncorrelated errors, and from each input's being almost tied to an output's."""
    announce("Searching for modes")
    target = Target.of(system)
    uniforms = target.uniforms(rng)
    density = functools.partial(target.density, uniforms)

    def polished(point: Floats) -> Normal:
        return laplace(density, climb(density, point, laplace(density, point).root).position)

    def is_new(point: Floats) -> bool:
        return all(np.linalg.norm(normal.whiten(point)) > 1 for normal in normals)

    first = polished(climb(density, *_start(target), 0.1).position)
    normals = [first]
    for place in _ridges(target, with_probit=True):
        root = first.holding([place])
        for side in (-1, 1):
            start = first.centre.copy()
            start[place] = side * math.atanh(FAR_CORRELATION)
            peak = climb(density, climb(density, start, root, 0.5).position, first.root, 0.01)
            if math.isfinite(peak.height) and is_new(peak.position):
                normal = polished(peak.position)
                normals += [normal] * is_new(normal.centre)
    return Modes(target, uniforms, sorted(normals, key=lambda normal: -normal.log_mass))


def _ridges(target: Target, *, with_probit: bool = False) -> list[int]:
    """The parameters for the correlations of inputs with their outputs."""
    structure = target.system.structure
    is_probit = [equation.is_probit or not with_probit for equation in structure.equations]
    return [
        target.place(k, j)
        for k, j in structure.correlations.values()
        if structure.feeds[k, j] and (is_probit[k] or is_probit[j])
    ]


def _straightened(modes: Modes) -> Course:
    """The modes that have mass, with the ridges that weak instruments leave made straight."""
    target, top = modes.target, modes.normals[0]
    normals = [x for x in modes.normals if x.log_mass > top.log_mass - NEGLIGIBLE]
    # A ridge bends by about its variance, and its width falls with the root of the rows.
    bends = (top.root**2).sum(axis=1) * math.sqrt(target.system.columns.shape[1])
    places = [place for place in _ridges(target) if bends[place] > MOST_BEND or len(normals) > 1]
    if not places:
        return Course(target, Shear(), normals)
    plain = functools.partial(target.density, modes.uniforms)
    shear = Shear.along(plain, top, places)
    density = functools.partial(shear.density, plain)
    centres = [normal.centre - shear.offset(normal.centre) for normal in normals]
    return Course(target, shear, [laplace(density, centre) for centre in centres])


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
    course: Course, state: tuple[Walker, Floats] | None, rng: Generator, steps: int
) -> Block[tuple[Walker, Floats] | None]:
    target, shear, normals = course
    walker, uniforms = state or (hamiltonian.dispersed(normals, rng), target.uniforms(rng))
    stride, parts = DRAWS_A_REFRESH if uniforms.size else steps, []
    for done in range(0, steps, stride):
        if uniforms.size:
            position = walker.position + shear.offset(walker.position)
            uniforms = target.refreshed(uniforms, position, rng)
        density = functools.partial(shear.density, functools.partial(target.density, uniforms))
        walker, positions = hamiltonian.walk(density, walker, rng, min(stride, steps - done))
        parts.append(positions + shear.offset(positions))
    return Block((walker, uniforms), rng, target.named(np.concatenate(parts)))
