"""How many people the files share, the links out of sight included, and how many there are."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator
from scipy import special

from offstat.combine.linkage.agreement import Agreement
from offstat.combine.linkage.blocking import Blocking
from offstat.combine.linkage.comparisons import BITS, BLANK, EXACT
from offstat.combine.linkage.fields import Fields
from offstat.combine.linkage.patterns import Vectors
from offstat.combine.linkage.sampler import Start
from offstat.core import diagnostics
from offstat.core.arrays import Floats, Ints

LOSS_ERROR = 0.4
"""The standard deviation of the log odds of loss. Lost links are inferred from those found."""
MISJUDGED = 0.15
"""How far the model may misjudge a number of errors: a standard deviation, as a share of it."""
BLIND = 0.5
"""The share lost at which the links in sight are no longer trusted to tell of the rest."""
_SIMULATED, _MOST_LOST = 20_000, 0.99
_REFITS, _GRID = 3, 400
_SURE = 0.999


class Unseen(NamedTuple):
    """The true links between two files that the probabilities leave out."""

    lost: float = 0.0
    """Those that the model expects: never compared, or too unlikely to keep."""
    unforeseen: float = 0.0
    """An allowance for true pairs that agree less than the model has learnt that any do."""
    doubt: float = 0.0
    """A standard deviation for how far the model may misjudge the unlinked pairs in sight."""
    bounds: tuple[int, int] | None = None
    """If the fields cannot tell how many links there are: the sure ones, and the most possible."""

    @classmethod
    def of(cls, fields: Fields, start: Start, probability: Floats, lost: float) -> Self:
        """Judge what is out of sight, if blocking loses a share `lost` of the links.

        Errors are learnt from the pairs that stand out, so the worst are underrated, and the more
        so as fewer stand out. The form of the allowance for that is empirical.
        """
        most, seen = min(fields.sizes), float(probability.sum())
        sure = int(np.count_nonzero(probability > _SURE))
        # Amounts may differ by any margin, so they count as singling people out only if they did.
        if lost >= BLIND or (fields.are_vague(numbers=False) and sure <= seen / 2):
            return cls(lost=max((sure + most) / 2 - seen, 0), bounds=(sure, most))
        unseen = start.dropped + expected_unseen(seen + start.dropped, lost, most)
        missed = np.where(probability > 0.5, 0, probability)
        levels = start.graph.vectors.levels
        has_errors = ((levels != EXACT) & (levels != BLANK)).any(axis=1)[start.graph.vector]
        share = (missed.sum() + unseen) / (seen + unseen + 1)
        unforeseen = (missed[has_errors].sum() + unseen) * np.sqrt(share)
        room = max(most - seen - unseen, 0.0)
        return cls(unseen, min(float(unforeseen), room), MISJUDGED * min(float(missed.sum()), room))

    def added_to(self, seen: Floats, most: int, rng: Generator) -> Floats:
        """Draws of all the links, from draws of those in sight. The allowance may well be nil."""
        if self.bounds:
            return np.rint(rng.uniform(*self.bounds, size=seen.shape))
        allowance = rng.poisson(self.unforeseen * rng.chisquare(1, seen.shape))
        seen = np.maximum(seen + np.rint(rng.normal(0, self.doubt, seen.shape)), 0)
        return with_unseen(seen + allowance, self.lost, most, rng)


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
    probes = np.sort(rng.integers(blocking.probes.size, size=_SIMULATED))  # quicker to look up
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


def disagreement(chains: Sequence[Floats]) -> float:
    """The error between chains' draws of a count, beside their spread or one record."""
    draws = np.stack(chains)
    return float(diagnostics.between_chain_error(draws[:, :, None])[0] / max(draws.std(), 1))
