"""The answer of `learn_network`: a network that still has its records."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
import pandas as pd
from scipy import special

from offstat.core.arrays import Flags, Floats
from offstat.core.checks import require_choice
from offstat.core.errors import InputError, advise, counted
from offstat.core.secrecy import SecretLike
from offstat.io.files import PathLike
from offstat.models.networks import report, synthesis
from offstat.models.networks.constraints import place_of, require_no_cycle
from offstat.models.networks.fitting import Fit, Learner
from offstat.models.networks.network import Network
from offstat.models.networks.privacy import private_fit
from offstat.models.networks.publishable import Publishable
from offstat.models.networks.published import PublishedNetwork
from offstat.models.networks.survey import Survey
from offstat.release.release import Release
from offstat.results.page import Page, Section
from offstat.results.posterior import estimates
from offstat.stats.networks import scores
from offstat.stats.networks.graphs import MOST_CELLS, compelled, parents
from offstat.stats.networks.inference import Evidence
from offstat.stats.networks.search import order_search

TRUST = 10
"""In a query, the network's answer counts as this many records."""
PUBLISHED_ALPHA = 5


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LearntNetwork(Network):
    """A survey's network. Its tables show single people, so it is confidential."""

    survey: Survey
    learner: Learner
    fit: Fit
    dropped: int
    OPTIONS: ClassVar[tuple[str, ...]] = ("query", "sample", "publish")

    @property
    def alpha(self) -> float:
        """The prior's weight, in records."""
        return self.fit.alpha

    @property
    def alphas(self) -> pd.DataFrame:
        """By alpha tried: the score, the arcs, and their differences from the chosen graph."""
        return self.fit.comparison()

    @property
    def is_optimal(self) -> bool:
        """Whether every other graph that keeps the rules is known to score no higher."""
        return self.fit.is_optimal

    @property
    def score(self) -> float:
        """The log BDeu score: the graph's log marginal likelihood."""
        return self.fit.score

    @cached_property
    def variables(self) -> pd.DataFrame:
        """By variable: its levels, cells and missing values, and its part in four scores."""
        rows, penalty = [], math.log(self.survey.size) / 2
        for counts in next(self.survey.completed()).families(self.model.graph):
            likelihood = scores.log_likelihood(counts)
            rows.append(
                {
                    "levels": counts.shape[-1],
                    "cells": counts.size,
                    "bdeu": scores.bdeu(counts, self.alpha),
                    "k2": scores.log_marginal(counts, 1),
                    "bic": likelihood - penalty * scores.free_parameters(counts),
                    "log_likelihood": likelihood,
                }
            )
        table = pd.DataFrame(rows, pd.Index(self.names, name="variable"))
        table.insert(2, "missing", self.survey.gaps.sum(axis=0))
        return table

    @cached_property
    def bayes_factors(self) -> pd.DataFrame:
        """The arcs, with whether the data or the rules fix their direction, and their evidence."""
        logs = [self.log_bayes_factor(parent, child) for parent, child in self.arcs.to_numpy()]
        return super().overview().assign(log_bayes_factor=np.array(logs, np.float64))

    def log_bayes_factor(self, parent: str, child: str) -> float:
        """The log Bayes factor of this graph with the arc, against this graph without it."""
        tail, head = place_of(parent, self.names), place_of(child, self.names)
        graph = self.model.graph.copy()
        if not graph[head, tail]:
            graph[head, tail] = True
            require_no_cycle(graph, self.names, "With that arc, the arcs")
        family = [*parents(graph, head), head]
        if math.prod(self.survey.levels[family].tolist()) > MOST_CELLS:
            raise InputError(f"With that arc, the table of {child!r} is past {MOST_CELLS:,} cells.")
        tables = [sample.table(range(len(family))) for sample in self.survey.completed(family)]
        logs = [
            scores.bdeu(x, self.alpha) - scores.bdeu(x.sum(axis=family.index(tail)), self.alpha)
            for x in tables
        ]
        return float(np.mean(logs))

    def sample(
        self,
        n: int,
        *,
        epsilon: float | None = None,
        weight_limit: float | None = None,
        secret: SecretLike | None = None,
    ) -> Release:
        """Draw synthetic records, as a release whose `measures` say how often they copy real ones.

        Parameters
        ----------
        n
            Draw this many synthetic records, as a release.
        epsilon
            The privacy loss for one record. A page needs it; without it, synthetic records have no
            formal guarantee.
        weight_limit
            With epsilon, the most that a record's weight counts. By default, a round number that
            about 1% of the weights exceed.
        secret
            Makes synthetic records without epsilon repeatable. By default it is fresh.
        """
        if epsilon is None and weight_limit is not None:
            raise InputError("weight_limit applies only with epsilon.")
        public = Publishable.of(self.nodes, self.survey)
        if epsilon is None:
            model, privacy = synthesis.smoothed(public, self.model.graph), None
        else:
            model, privacy, _ = private_fit(public, self.learner.rules, epsilon, weight_limit)
        release = synthesis.drawn(public.nodes, model, n, secret, self.origins, privacy)
        return synthesis.with_copy_rates(release, public)

    def publish(
        self,
        path: PathLike,
        *,
        epsilon: float | None = None,
        graph: Literal["private", "learnt"] = "private",
        weight_limit: float | None = None,
        title: str = "Explore the survey",
        force: bool = False,
    ) -> PublishedNetwork:
        """Refit a small network with privacy noise, write it as a page to query, and return it.

        Parameters
        ----------
        path
            Write a public HTML page, where readers query a network with privacy noise, to this
            file.
        epsilon
            The privacy loss for one record. Each call spends it anew.
        graph
            For the page. "private" chooses the graph with noise too. "learnt" searches the exact
            records at an alpha of 5 or less, and leaves the graph outside the guarantee.
        weight_limit
            As for `sample`.
        title
            The page's heading.
        force
            Replace the file.
        """
        require_choice("graph", graph, ("private", "learnt"))
        if epsilon is None:
            raise InputError(
                "Give epsilon, such as 1: exact tables would disclose single people, so the page "
                "needs noise."
            )
        public, rules, learnt = Publishable.of(self.nodes, self.survey), self.learner.rules, None
        if graph == "learnt":
            sample, alpha = next(self.survey.completed()), min(self.alpha, PUBLISHED_ALPHA)
            learnt = order_search(sample, alpha, rules, np.random.default_rng(0)).graph
        model, privacy, precision = private_fit(public, rules, epsilon, weight_limit, learnt)
        network = PublishedNetwork(
            origins=self.origins,
            nodes=public.nodes,
            model=model,
            privacy=privacy,
            precision=precision,
        )
        network.publish(Path(path), title=title, force=force)
        return network

    def finding(self) -> str:
        rank = "the highest possible" if self.is_optimal else "the highest found"
        rank = "for the graph given" if self.learner.method == "given" else rank
        strongest = [
            f" The evidence is strongest for the one between {parent} and {child}."
            for parent, child in self.overview().reset_index()[["parent", "child"]].to_numpy()[:1]
        ]
        return (
            f"{super().finding()}{''.join(strongest)} From "
            f"{counted(len(self.survey.codes), 'record')} at alpha "
            f"{self.alpha:g}, its log BDeu score is {self.score:,.2f}, {rank}."
        )

    def overview(self) -> pd.DataFrame:
        return self.bayes_factors.sort_values("log_bayes_factor", ascending=False)

    def frames(self) -> Mapping[str, pd.DataFrame]:
        return {**super().frames(), "variables": self.variables, "alphas": self.alphas}

    def as_json(self) -> dict[str, object]:
        return {**super().as_json(), "alpha": self.alpha, "score": self.score}

    def page(self) -> Page:
        sections = [
            self._graph(),
            report.preparation(self.nodes, self.survey, self.dropped),
            Section("Evidence for each arc", [report.BAYES_FACTORS, self.overview()]),
            report.choice(self.alphas),
            Section("Variables", [self.variables]),
            self._shares(),
        ]
        return Page(title="Bayesian network", finding=self.finding(), sections=sections)

    def _directed(self) -> Flags:
        rules = self.learner.rules
        return compelled(self.model.graph, rules.required | ~rules.allowed.T)

    def _answer(
        self, targets: list[int], evidence: Evidence, shares: Floats, log_chance: float, tail: float
    ) -> pd.DataFrame:
        """The records that meet the evidence, with the network as their prior.

        Intervals from the tables' posterior would assume the graph, and miss half the time.
        """
        seen, size, records = self.survey.shares(targets, evidence)
        if not records:
            advise(
                f"No record has {self._spelt(evidence)}. These conditions may be impossible, and "
                "the answer rests on the network alone."
            )
        hits = size * seen + TRUST * shares
        misses = np.maximum(size + TRUST - hits, 1e-300)
        mean = hits / (hits + misses)
        lower = np.where(seen > 0, special.betaincinv(hits, misses, 1 - tail), 0)
        upper = np.where((seen < 1) & (size > 0), special.betaincinv(hits, misses, tail), 1)
        sd = np.sqrt(mean * (1 - mean) / (size + TRUST + 1))
        table = estimates(
            self._cells(targets), mean, sd, np.fmin(lower, mean), np.fmax(upper, mean)
        )
        return table.assign(network=shares, records=records)
