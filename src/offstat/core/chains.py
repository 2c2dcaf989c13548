"""Running samplers until their answer can be trusted.

`run_chains` is for a posterior that every chain can explore, and lengthens the chains.
`run_ensemble` is for one whose chains settle in different modes, and adds more of them.
"""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeAlias, TypeVar

import numpy as np
from numpy.random import Generator

from offstat.core import diagnostics
from offstat.core.arrays import Floats
from offstat.core.checks import require_whole
from offstat.core.errors import ConvergenceError
from offstat.core.parallel import Pool, checkpoint

Data = TypeVar("Data")
State = TypeVar("State")
Member = TypeVar("Member")
Answer = TypeVar("Answer")

Draws: TypeAlias = Mapping[str, Floats]
"""Draws by name: (draw, ...) from one chain, and (chain, draw, ...) from several."""

LEAST_ESS = 400
MOST_RHAT, MOST_ROW_RHAT = 1.01, 1.05
MOST_CHAIN_ERROR = 1 / 3
"""Monte Carlo error between chains, as a share of the uncertainty that it sits beside."""
STEPS_A_CALL = 250
"""Short enough that Ctrl-C is noticed."""


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """How much a sampler draws. It runs on past these figures if it has not converged.

    Parameters
    ----------
    draws
        Draws to keep from each chain; by default, the method's own number.
    chains
        Chains to start with.
    cap
        The most work to do before giving up, as a multiple of the first attempt.
    """

    draws: int | None = None
    chains: int = 4
    cap: int = 32

    def __post_init__(self) -> None:
        if self.draws is not None:
            require_whole("draws", self.draws, least=4)
        require_whole("chains", self.chains, least=2)
        require_whole("cap", self.cap)


@dataclass(frozen=True)
class Block(Generic[State]):
    """A stretch of one chain: its draws, and all that is needed to go on from there."""

    state: State
    rng: Generator
    draws: Draws = field(default_factory=dict)


Advance: TypeAlias = Callable[[Data, State, Generator, int], Block[State]]


def run_chains(
    advance: Advance[Data, State],
    data: Data,
    *,
    start: State,
    finish: Callable[[Draws], Answer],
    sampling: Sampling,
    rng: Generator,
    pool: Pool,
    rows: Collection[str] = (),
    warm_up: int | None = None,
    watched: Callable[[Answer], Iterable[Draws]] | None = None,
) -> Answer:
    """Warm chains up, then double their length until every quantity has converged.

    `advance(data, state, rng, steps)` runs one chain on and must not change `state` in place.
    `finish` turns the draws into the answer, or into the partial one at the cap. Quantities named
    in `rows` (one value an area or period) get the looser limit on R-hat. The warm-up is as long as
    the first attempt, unless the sampler knows better. `watched(answer)` yields the quantities that
    must converge, the cheapest first, if they are not the draws themselves.
    """
    first = sampling.draws or 1000
    blocks = [Block(start, child) for child in rng.spawn(sampling.chains)]
    with pool.keeping(data) as pool:
        blocks = pool.map(_extend, blocks, shared=(advance, data, warm_up or first))
        blocks = [Block(block.state, block.rng) for block in blocks]
        length = 0
        while True:
            steps = min(max(length, first), first * sampling.cap - length)
            blocks = pool.map(_extend, blocks, shared=(advance, data, steps))
            length += steps
            draws = stack([block.draws for block in blocks])
            finished = functools.cache(functools.partial(finish, draws))
            faults = (_unconverged(x, rows) for x in (watched(finished()) if watched else [draws]))
            fault = next(filter(None, faults), None)
            if fault is None:
                return finished()
            if length >= first * sampling.cap:
                message = f"No convergence in {length:,} draws a chain: {fault}."
                raise ConvergenceError(f"{message} Raise draws or cap.", finished())


def run_ensemble(
    chain: Callable[[Data, Generator], Member],
    data: Data,
    *,
    error: Callable[[Sequence[Member]], float],
    finish: Callable[[Sequence[Member]], Answer],
    sampling: Sampling,
    rng: Generator,
    pool: Pool,
) -> Answer:
    """Run whole chains, and then more of them until the error between them is small.

    `error(members)` is that Monte Carlo error, divided by the uncertainty that the answer reports.
    """
    members: list[Member] = []
    most = sampling.chains * sampling.cap
    with pool.keeping(data) as pool:
        while True:
            more = min(max(len(members) // 2, sampling.chains), most - len(members))
            members += pool.map(chain, rng.spawn(more), shared=data)
            if error(members) <= MOST_CHAIN_ERROR:
                return finish(members)
            if len(members) >= most:
                message = f"The {len(members)} chains still disagree. Raise chains or cap."
                raise ConvergenceError(message, finish(members))


def stack(chains: Sequence[Draws]) -> Draws:
    """Put several chains' draws together, the chain first."""
    return {name: np.stack([draws[name] for draws in chains]) for name in chains[0]}


def _extend(shared: tuple[Advance[Data, State], Data, int], block: Block[State]) -> Block[State]:
    advance, data, steps = shared
    parts = [block.draws] if block.draws else []
    for done in range(0, steps, STEPS_A_CALL):
        checkpoint()
        block = advance(data, block.state, block.rng, min(STEPS_A_CALL, steps - done))
        parts.append(block.draws)
    draws = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return Block(block.state, block.rng, draws)


def _unconverged(draws: Draws, rows: Collection[str]) -> str | None:
    for name, values in draws.items():
        flat = values.reshape(*values.shape[:2], -1)
        if not np.isfinite(flat).all():
            return f"{name} has draws that are not finite"
        rhat, ess = diagnostics.rhat(flat).max(), diagnostics.ess_bulk(flat).min()
        if rhat >= (MOST_ROW_RHAT if name in rows else MOST_RHAT) or ess < LEAST_ESS:
            return f"{name} has R-hat {rhat:.3f} and {ess:.0f} effective draws"
    return None
