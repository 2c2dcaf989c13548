"""The result of linking two files."""

import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.random import Generator

from offstat.combine.linkage import report
from offstat.combine.linkage.counts import Unseen, disagreement, draw_population
from offstat.combine.linkage.regression import LinkedRegression, regress_linked
from offstat.combine.linkage.result import Paired, roughly
from offstat.combine.linkage.sampler import Start, run_chain
from offstat.core.arrays import Floats
from offstat.core.chains import Sampling, run_ensemble
from offstat.core.errors import ConvergenceError, counted
from offstat.core.parallel import Pool
from offstat.core.progress import announce
from offstat.results.page import Page, Section
from offstat.results.posterior import Posterior

DRAWS, FEWER_DRAWS, MANY_EDGES = 100, 40, 500_000
"""Draws to a chain. In a large job they are costly, and vary mostly by the links out of sight."""
SLIGHT = 0.25
"""More chains would add nothing if the links in sight have under this share of the whole sd."""
TOO_COARSE = (
    "The fields are too coarse or noisy to tell how many people the files share, and the "
    "probabilities are rough. Add a name, a date or a code."
)
FEWEST_FOR_POPULATION = 3
"""With fewer links the population has no mean or variance, so it is not estimated."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Linkage(Paired):
    """The links between two files, and how many people they share and stand for."""

    OPTIONS = ("evidence", "regress")

    start: Start
    in_sight: Floats
    """The draws of the links in sight, from the chains that gave the probabilities."""
    beyond: Unseen
    sampling: Sampling
    rng: Generator
    workers: int | None

    @property
    def is_blind(self) -> bool:
        """Whether the fields are so coarse that most true pairs cannot be picked out."""
        return self.beyond.bounds is not None

    @cached_property
    def posterior(self) -> Posterior:
        """Draws of `true_links` and `population`. Any chains run when this is first used."""
        announce("Counting the true links")
        rng = copy.deepcopy(self.rng)  # so that an interrupted run changes nothing
        seen = np.resize(self.in_sight, (self.sampling.chains, self.sampling.draws or DRAWS))
        links = self.beyond.added_to(seen, min(self.start.graph.sizes), rng)
        if self.is_blind or seen.std() < SLIGHT * links.std():
            return self._with_population(links, rng)
        draws = FEWER_DRAWS if self.start.belief.size > MANY_EDGES else DRAWS
        with ConvergenceError.presented(self._with_posterior):
            return run_ensemble(
                _count_links,
                (self.start, self.sampling.draws or draws, self.beyond),
                error=disagreement,
                finish=lambda chains: self._with_population(np.stack(chains), rng),
                sampling=self.sampling,
                rng=rng,
                pool=Pool(self.workers),
            )

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """The links made, the false and missed ones expected, the true links and the population.

        The population assumes that being in one file says nothing about being in the other.
        """
        table = self._summary(self.posterior.summary(level), level)
        ends, right = ["lower", "upper"], len(self.links) - self.false_links
        if self.beyond.bounds:
            table.loc["true_links", ends] = list(self.beyond.bounds)
            table.loc["true_links", "estimate"] = sum(self.beyond.bounds) / 2
            table.loc["false_links", ends] = [0, max(len(self.links) - self.beyond.bounds[0], 0)]
        elif self.scored.probability.max(initial=0) <= 0.5:  # all may be chance resemblance
            table.loc["true_links", "lower"] = 0
        # The missed links are the true ones less the right ones, so they are no surer than those.
        true, missed = (table.loc[row].to_dict() for row in ("true_links", "missed_links"))
        table.loc["missed_links", ["sd", *ends]] = [
            max(missed["sd"], true["sd"]),
            max(min(missed["lower"], true["lower"] - right), 0),
            max(missed["upper"], true["upper"] - right),
        ]
        return table.reindex(pd.Index([*table.index[:4], "population"], name="quantity"))

    def regress(self, formula: str) -> LinkedRegression:
        """Fit a linear regression across the files, allowing for wrong and missed links.

        Parameters
        ----------
        formula
            Fit this regression across the files, such as 'pay ~ age + sex', allowing for linkage
            error. A column that both files have is named with _a or _b after it.
        """
        return regress_linked(self.files, self.scored, formula)

    def finding(self) -> str:
        first, second = self.files.fields.sizes
        return (
            f"Made {counted(len(self.links), 'link')} between {first:,} and "
            f"{counted(second, 'record')}. {TOO_COARSE if self.is_blind else self._errors()}"
        )

    def page(self) -> Page:
        notes = (
            f"The missed and true links include about {roughly(self.unseen)} that were never "
            "compared, or agree too little to be picked out. The population assumes that being in "
            "one file says nothing about being in the other, and is blank if the files may share "
            "almost nobody. Intervals are 95%."
        )
        if self.is_blind:
            notes = (
                "The true links may be any number in their interval. The estimate is its middle."
            )
        sections = [Section("Estimates", [self.summary(), notes]), *report.sections(self)]
        return Page(title="Record linkage", finding=self.finding(), sections=sections)

    def _with_posterior(self, posterior: Posterior) -> "Linkage":
        partial = copy.copy(self)
        vars(partial)["posterior"] = posterior
        return partial

    def _with_population(self, links: Floats, rng: Generator) -> Posterior:
        draws = {"true_links": links}
        if links.min() >= FEWEST_FOR_POPULATION and len(self.links) and not self.is_blind:
            sizes = self.files.fields.sizes
            draws["population"] = np.stack([draw_population(chain, sizes, rng) for chain in links])
        return Posterior(draws)


def _count_links(plan: tuple[Start, int, Unseen], rng: Generator) -> Floats:
    start, rounds, unseen = plan
    return unseen.added_to(run_chain((start, rounds), rng).links, min(start.graph.sizes), rng)
