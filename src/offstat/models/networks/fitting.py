"""Choosing alpha and the graph, and imputing what the records lack."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.random import Generator

from offstat.core.arrays import Flags, Floats, Ints
from offstat.core.errors import InputError
from offstat.core.progress import announce
from offstat.models.networks.survey import Survey
from offstat.stats.networks import exact
from offstat.stats.networks.graphs import Rules, distance
from offstat.stats.networks.imputation import first_fill, refill, unit_prior
from offstat.stats.networks.inference import Model
from offstat.stats.networks.scores import Sample, graph_score
from offstat.stats.networks.search import ROUNDS, Found, Search

Method: TypeAlias = Literal["order", "exact", "k2", "exhaustive", "given"]
Criterion: TypeAlias = Literal["score", "accuracy"]
Prior: TypeAlias = Literal["unit", "bdeu"]

LADDER, PAPERS_ALPHAS = (1, 5, 20, 50, 100, 200, 500, 1000), (1, 5, 10, 20)
FOLDS = 5
FINISHED_VARIABLES, FINISHED_WORK = 15, 10**9
MOST_SETS = 1 << exact.MOST_VARIABLES
RELEARNINGS, SWEEPS, IMPUTATIONS, THINNING = 4, 10, 10, 3


class Fit(NamedTuple):
    """The chosen graph, with what each alpha that was tried gave."""

    graph: Flags
    alpha: float
    score: float
    is_optimal: bool
    trials: Sequence[tuple[float, Found]]
    predictions: Sequence[tuple[float, float]]

    def comparison(self) -> pd.DataFrame:
        """One row an alpha."""
        rows = {
            alpha: (score, int(graph.sum()), distance(graph, self.graph))
            for alpha, (graph, score) in self.trials
        }
        table = pd.DataFrame.from_dict(rows, "index", columns=["score", "arcs", "differences"])
        if self.predictions:
            table[["accuracy", "log_probability"]] = self.predictions
        return table.rename_axis("alpha")


@dataclass(frozen=True, kw_only=True)
class Learner:
    """The settings of `learn_network`. Without `alphas`, it climbs the ladder."""

    method: Method
    rules: Rules
    order: Ints
    rounds: int | None
    alphas: Sequence[float]
    criterion: Criterion
    prior: Prior

    def require_feasible(self, levels: Ints) -> None:
        """Refuse a search that would not end."""
        if self.method == "exact" and len(levels) > exact.MOST_VARIABLES:
            raise InputError(
                f"The exact search takes at most {exact.MOST_VARIABLES} variables. Name fewer "
                "columns, or use the default method."
            )
        is_listing = self.method == "exhaustive"
        if is_listing and exact.count_sets(levels, self.rules, MOST_SETS + 1) > MOST_SETS:
            raise InputError(
                f"The exhaustive search would score over {MOST_SETS:,} families. Give a lower "
                "most_parents, or use k2."
            )

    def learn(self, survey: Survey, rng: Generator) -> tuple[Fit, Survey]:
        """The fit, and the survey with its imputations, of which the score is that of the first."""
        sample, gaps = survey.sample, survey.gaps
        if not gaps.any():
            return self._fit(sample, rng), survey
        sample, graph = first_fill(sample, gaps, rng), None
        alpha = float(np.median(self.alphas or PAPERS_ALPHAS))
        for _ in range(RELEARNINGS):
            announce("Imputing missing values")
            graph = self._search(Search(sample, self.rules), alpha, rng, 1, graph).graph
            sample = refill(sample, gaps, graph, SWEEPS, rng)
        fit, fills = self._fit(sample, rng), [sample.codes.T[gaps.T]]
        announce("Imputing missing values")
        while len(fills) < IMPUTATIONS:
            sample = refill(sample, gaps, fit.graph, THINNING, rng)
            fills.append(sample.codes.T[gaps.T])
        return fit, replace(survey, fills=fills)

    def model(self, graph: Flags, counts: Sequence[Floats], alpha: float) -> Model:
        """The posterior means of the tables."""
        is_unit = self.prior == "unit"
        return Model.of(graph, [unit_prior(x) if is_unit else x + alpha / x.size for x in counts])

    def _fit(self, sample: Sample, rng: Generator) -> Fit:
        by_accuracy = self.criterion == "accuracy"
        alphas = self.alphas or (PAPERS_ALPHAS if by_accuracy else LADDER)
        rounds = ROUNDS if self.rounds is None else self.rounds
        is_climbing = not self.alphas and not by_accuracy
        trials: list[tuple[float, Found]] = []
        search = Search(sample, self.rules, several=len(alphas) > 1)
        for alpha in alphas:
            announce(f"Searching at alpha {alpha:g}")
            start = trials[-1][1].graph if trials else None
            effort = min(rounds, 1) if is_climbing else rounds
            trials.append((float(alpha), self._search(search, alpha, rng, effort, start)))
            if is_climbing and len(trials) > 1 and trials[-1][1].score <= trials[-2][1].score:
                break
        predictions = self._predictions(sample, alphas, rng) if by_accuracy else []
        best = int(np.argmax([x[0] for x in predictions] or [x[1].score for x in trials]))
        alpha, found = trials[best]
        if is_optimal := self._ends_exactly(sample):
            announce("Searching all graphs")
            graph = exact.exact_search(sample, alpha, self.rules)
            found = Found(graph, graph_score(sample, graph, alpha))
        elif is_climbing and self.method == "order":
            found = self._search(search, alpha, rng, rounds, found.graph)
        trials[best] = alpha, found
        return Fit(found.graph, alpha, found.score, is_optimal, trials, predictions)

    def _ends_exactly(self, sample: Sample) -> bool:
        size = len(sample.levels)
        if self.method != "order" or self.rounds is not None or size > FINISHED_VARIABLES:
            return self.method == "exact"
        sets = exact.count_sets(sample.levels, self.rules, MOST_SETS)
        return sets * len(sample.distinct().codes) <= FINISHED_WORK

    def _search(
        self, search: Search, alpha: float, rng: Generator, rounds: int, start: Flags | None
    ) -> Found:
        if self.method in ("order", "exact"):
            return search.among_orders(alpha, rng, rounds=rounds, start=start)
        graph = self.rules.required
        if self.method == "k2":
            graph = search.k2(alpha, self.order)
        elif self.method == "exhaustive":
            graph = exact.exhaustive_search(search.sample, alpha, self.rules, self.order)
        return Found(graph, graph_score(search.sample, graph, alpha))

    def _predictions(
        self, sample: Sample, alphas: Sequence[float], rng: Generator
    ) -> list[tuple[float, float]]:
        """By alpha, on held-out records: how often a variable is classified rightly from the
        others, and the mean log probability."""
        size, width = sample.codes.shape
        if size < FOLDS:
            raise InputError(f"Choosing by accuracy needs at least {FOLDS} records.")
        fold, marks = rng.permutation(size) % FOLDS, np.zeros((len(alphas), 2, size))
        for held in (fold == number for number in range(FOLDS)):
            announce("Classifying held-out records")
            known, codes, graph = sample.rows(~held), sample.codes[held], None
            search = Search(known, self.rules, several=True)
            for place, alpha in enumerate(alphas):
                graph = self._search(search, alpha, rng, 1, graph).graph
                model = self.model(graph, known.families(graph), alpha)
                guesses = [model.given_the_rest(codes, x).argmax(axis=1) for x in range(width)]
                marks[place, 0, held] = np.mean(guesses == codes.T, axis=0)
                marks[place, 1, held] = model.log_probabilities(codes)
        return [(x, y) for x, y in np.average(marks, axis=2, weights=sample.weights).tolist()]
