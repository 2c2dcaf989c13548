"""Linking two files in which each person appears at most once."""

from collections.abc import Mapping, Sequence
from typing import Literal, get_args

import numpy as np
from numpy.random import Generator

from offstat.combine.linkage import decisions, fortini
from offstat.combine.linkage.agreement import Agreement
from offstat.combine.linkage.blocking import Blocking
from offstat.combine.linkage.candidates import find_candidates, pair_keys, with_decided
from offstat.combine.linkage.comparisons import Comparer
from offstat.combine.linkage.counts import Unseen, lost_share
from offstat.combine.linkage.decisions import Decision
from offstat.combine.linkage.evidence import Scales
from offstat.combine.linkage.files import Files
from offstat.combine.linkage.linkage import TOO_COARSE, Linkage
from offstat.combine.linkage.lookalikes import Lookalikes
from offstat.combine.linkage.patterns import Blanks, Vectors
from offstat.combine.linkage.result import Scored
from offstat.combine.linkage.sampler import (
    Chain,
    Graph,
    Start,
    anneal,
    find_start,
    run_chain,
    uniform_odds,
)
from offstat.core.arrays import Codes, Floats
from offstat.core.chains import Sampling
from offstat.core.checks import require_choice, require_number, which_rows
from offstat.core.draws import generator
from offstat.core.errors import InputError, advise
from offstat.core.parallel import ExecutorLike, Pool
from offstat.core.progress import announce
from offstat.io.files import TableLike
from offstat.release.inputs import DataLike

_CHAINS, _ROUNDS = 2, 50
_FORCED = 1e-150
"""The chance of a forced link among strangers: so small that the link is never undone."""


def link_records(
    a: DataLike,
    b: DataLike,
    *,
    fields: Sequence[str] | Mapping[str, str],
    id: str | None = None,
    names_in_b: Mapping[str, str] | None = None,
    links: TableLike | None = None,
    non_links: TableLike | None = None,
    threshold: float = 0.5,
    review_cost: float = 0.1,
    method: Literal["lookalike", "fortini"] = "lookalike",
    decision: Decision = "errors",
    overlap: float = 0.6,
    breadth: int = 8,
    sampling: Sampling = Sampling(),
    seed: int | None = None,
    workers: int | None = None,
    executor: ExecutorLike | None = None,
) -> Linkage:
    """Link two files that have no shared identifier, and hold each person at most once.

    Parameters
    ----------
    a, b
        The two files.
    fields
        The columns to compare, or a mapping from each to its kind: name, text, code, date,
        number, category, or auto to infer it.
    id
        The column that names each file's records. By default the index does.
    names_in_b
        What `b` calls any fields, or the id, that it names otherwise: {"surname": "last_name"}.
    links, non_links
        Pairs known to be one person, or two: tables with columns id_a and id_b.
    threshold
        Link a pair whose probability is above this. At 0.5 the expected errors are fewest.
    review_cost
        What a clerk's review costs, if a wrong decision costs 1.
    method
        The model: the default allows for typos, value frequencies and look-alikes; fortini is the
        paper's, in which a field agrees exactly or not at all.
    decision
        How links are chosen: by threshold (errors), by the paper's loss (rates), as the annealed
        posterior mode (mode), or by the paper's recalibration of it (recalibrated).
    overlap
        For fortini: the share of the smaller file that is expected in the other.
    breadth
        The most records of a file in one block. More finds a few more links, and takes longer.
    seed
        Makes the result repeatable.
    workers
        Threads to use; by default, all cores.
    """
    require_choice("method", method, ("lookalike", "fortini"))
    require_choice("decision", decision, get_args(Decision))
    require_number("threshold", threshold, least=0, most=1)
    require_number("review_cost", review_cost, least=0, most=0.5)
    require_number("overlap", overlap, least=0.001, most=0.999)
    rng, pool = generator(seed), Pool(workers, executor)
    files = Files.open({"a": a, "b": b}, id, fields, names_in_b)
    forced, barred = files.decided("links", links), files.decided("non_links", non_links)
    if np.unique(forced).size < forced.size:
        raise InputError("In links, a record has two partners. Keep one of them.")
    blocking = Blocking.of(files.fields, breadth)
    _advise_of_twins(blocking)

    paper = overlap if method == "fortini" else None
    whole, start, scales, lost = _fit(blocking, forced, barred, paper, rng, pool)
    announce("Drawing matchings")
    plan = start, sampling.draws or _ROUNDS
    chains = pool.map(run_chain, rng.spawn(_CHAINS), shared=plan)
    chain = Chain(
        _within_one(start.graph, np.mean([chain.probability for chain in chains], axis=0)),
        np.concatenate([chain.links for chain in chains]),
    )
    scored = _decide(whole, start, chain, decision, threshold, review_cost, rng)
    beyond = Unseen(start.dropped)
    if method != "fortini":
        beyond = Unseen.of(files.fields, start, chain.probability, lost)
    if beyond.bounds:
        advise(TOO_COARSE)
    return Linkage(
        origins=files.origins,
        files=files,
        scales=scales,
        scored=scored,
        unseen=beyond.lost + beyond.unforeseen,
        start=start,
        in_sight=chain.links,
        beyond=beyond,
        sampling=sampling,
        rng=rng,
        workers=workers,
    )


def _fit(
    blocking: Blocking,
    forced: Codes,
    barred: Codes,
    overlap: float | None,
    rng: Generator,
    pool: Pool,
) -> tuple[Graph, Start, Scales, float]:
    """All candidates, the chains' start, the model, and the share of links lost in blocking.

    With an `overlap`, the model is the paper's.
    """
    fields, width = blocking.fields, len(blocking.fields.names)
    model: Agreement | fortini.Saturated = Agreement.beforehand(
        fields, Blanks.of(fields, within=False)
    )
    if overlap is not None:
        model = fortini.Saturated.beforehand(fields)
    comparer = Comparer.of(fields, rng)
    pairs, within, notes = find_candidates(blocking, comparer, pool)
    pairs = with_decided(pairs, comparer, forced, barred, exclusive=True)
    announce("Learning the weights")
    if overlap is None:
        vectors, vector = Vectors.among(pairs.packed, width)
        lookalikes = Lookalikes.fit(fields, within).across(fields, vectors, vector, pairs.chance)
        chance = lookalikes.strangers(vectors, vector, pairs.chance)
    else:
        lookalikes, chance = None, np.ones(len(pairs.left))
        vectors, vector = Vectors.among(fortini.exact_or_not(pairs.packed, width), width)
    chance[: len(forced)] = _FORCED
    whole = Graph(fields.sizes, pairs.left, pairs.right, vectors, vector, chance)
    del pairs

    def lost(model: object, vectors: Vectors, counts: Floats) -> float:
        if not isinstance(model, Agreement):
            return 0.0
        return lost_share(blocking, notes, model, vectors, counts, rng)

    def prior(model: object, vectors: Vectors, counts: Floats) -> Floats:
        if overlap is not None:
            return fortini.binomial_odds(fields.sizes, overlap)
        return uniform_odds(fields.sizes, lost(model, vectors, counts))

    start = find_start(whole, model, prior)
    assert isinstance(start.model, Agreement | fortini.Saturated)
    share = lost(start.model, start.graph.vectors, start.graph.counts(start.belief))
    return whole, start, Scales(comparer, start.model, lookalikes), share


def _within_one(graph: Graph, probability: Floats) -> Floats:
    """Monte Carlo error can take a right record's total past 1."""
    totals = np.bincount(graph.right, probability)
    return np.asarray(probability / np.maximum(totals[graph.right], 1))


def _decide(
    whole: Graph,
    start: Start,
    chain: Chain,
    decision: Decision,
    threshold: float,
    review_cost: float,
    rng: Generator,
) -> Scored:
    graph, probability = start.graph, chain.probability
    left, right = graph.left, graph.right
    if decision == "recalibrated":
        chosen = pair_keys(*decisions.recalibrated(whole, start, chain, rng))
        new = np.setdiff1d(chosen, pair_keys(left, right))
        left = np.append(left, new >> 32).astype(np.int32)
        right = np.append(right, new & 0xFFFFFFFF).astype(np.int32)
        probability = np.append(probability, np.zeros(new.size))
        linked = np.isin(pair_keys(left, right), chosen)
    else:
        if decision == "mode":
            held = anneal(start, start.odds, rng)
        elif decision == "rates":
            held = decisions.least_rates(graph, probability)
        else:
            held = graph.greedy(probability, min(threshold, 1 - 1e-12))
        linked = np.bincount(graph.linked(held), minlength=left.size) > 0
    doubtful = decisions.doubtful(left, right, probability, review_cost)
    return Scored(left, right, probability, linked, doubtful)


def _advise_of_twins(blocking: Blocking) -> None:
    first = blocking.fields.sizes[0]
    for name, alike in (("a", blocking.alike[0, :first]), ("b", blocking.alike[1, first:])):
        if (alike > 1).any():
            advise(
                f"In {name}, {which_rows(alike > 1)} equal another on every field, so they share "
                "any link's probability. Add a field, or deduplicate if they are one person."
            )
