"""How many people the files share, the links lost in blocking included, and how many there are."""

import numpy as np
from numpy.random import Generator
from scipy import special

from offstat.combine.linkage.agreement import Agreement
from offstat.combine.linkage.blocking import Blocking
from offstat.combine.linkage.comparisons import BITS
from offstat.combine.linkage.patterns import Vectors
from offstat.core.arrays import Floats, Ints

LOSS_ERROR = 0.4
"""The standard deviation of the log odds of loss. Lost links are inferred from those found."""
BLIND = 0.5
"""The share lost at which the links in sight are no longer trusted to tell of the rest."""
_SIMULATED, _MOST_LOST = 20_000, 0.99
_REFITS, _GRID = 3, 400


def lost_share(
    blocking: Blocking,
    notes: Ints,
    model: Agreement,
    vectors: Vectors,
    counts: Floats,
    rng: Generator,
) -> float:
    """The share of true pairs that blocking misses, by simulating their errors.

    The links that were found, `counts`, have too few errors. So the simulated losses are added to
    them, and the model is fitted again.
    """
    for _ in range(_REFITS):
        share, lost, shares = _simulate(blocking, notes, model, rng)
        completed = np.append(counts, shares * counts.sum() / (1 - share))
        everything = np.ones(vectors.width, np.bool_)
        model = model.with_tree(vectors.beside(lost), completed, dependent=everything)
    return _simulate(blocking, notes, model, rng)[0]


def _simulate(
    blocking: Blocking, notes: Ints, model: Agreement, rng: Generator
) -> tuple[float, Vectors, Floats]:
    """The share of true pairs that are lost, with their vectors and the share of each."""
    fields = blocking.fields
    probes = rng.integers(blocking.probes.size, size=_SIMULATED)
    other = fields.files()[-1 if blocking.probes[0] == 0 else 0]
    partners = other[rng.integers(len(other), size=_SIMULATED)]
    levels = model.simulate((fields.codes[blocking.probes[probes]] < 0) | (partners < 0), rng)
    lost = levels[~blocking.would_find(notes, probes, levels, rng)]
    width = len(fields.names)
    vectors, vector = Vectors.among((lost << BITS * np.arange(width)).sum(axis=1), width)
    shares = np.bincount(vector, minlength=len(vectors)) / _SIMULATED
    return min(len(lost) / _SIMULATED, _MOST_LOST), vectors, shares


def expected_unseen(seen: float, lost: float, most: int) -> float:
    """The links that go with `seen` ones if a share is `lost`, and there are `most` in all."""
    if lost >= BLIND:
        return (most - seen) / 2
    return max(min(seen * lost / (1 - lost), most - seen), 0.0)


def with_unseen(seen: Floats, unseen: float, most: int, rng: Generator) -> Floats:
    """Add to each draw of the links in sight a draw of those out of it."""
    scale = rng.lognormal(-(LOSS_ERROR**2) / 2, LOSS_ERROR, seen.shape)
    return np.minimum(seen + rng.poisson(unseen * scale), most)


def draw_population(links: Floats, sizes: tuple[int, ...], rng: Generator) -> Floats:
    """The dual-system population for each draw of the links, with a prior of 1 / N^2.

    It is drawn from a grid of the number of people who are in neither file.
    """
    h = links[:, None]
    only_a, only_b = sizes[0] - h, sizes[1] - h
    centre = (only_a + 1) * (only_b + 1) / (h + 1) + 1
    spread = np.sqrt(1 / (h + 1) + 1 / (only_a + 1) + 1 / (only_b + 1) + 1 / centre)
    edges = np.floor(centre * np.exp(spread * np.linspace(-9, 9, _GRID + 1)))
    width = np.diff(edges)
    neither = edges[:, :-1] + np.maximum(width - 1, 0) / 2
    total = neither + only_a + only_b + h
    log_mass = (
        special.gammaln(neither + only_a + 1)
        + special.gammaln(neither + only_b + 1)
        - special.gammaln(neither + 1)
        - special.gammaln(total + 1)
        - 2 * np.log(total)
    )
    mass = np.cumsum(np.exp(log_mass - log_mass.max(axis=1, keepdims=True)) * width, axis=1)
    rows, cell = np.arange(len(h)), (mass < rng.random(h.shape) * mass[:, -1:]).sum(axis=1)
    within = np.floor(rng.random(len(h)) * width[rows, cell])
    return np.asarray(edges[rows, cell] + within + sum(sizes) - links)
