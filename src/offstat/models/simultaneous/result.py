"""The answer of `simultaneous`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from offstat.core.checks import require_names
from offstat.core.errors import InputError, counted, listing, unknown
from offstat.models.simultaneous import report, scenarios
from offstat.models.simultaneous.evidence import Evidence, exogeneity
from offstat.models.simultaneous.fitting import Fit
from offstat.release.inputs import DataLike, as_input
from offstat.results.display import estimate_in
from offstat.results.page import Page
from offstat.results.posterior import Posterior, tails
from offstat.results.result import Result


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Simultaneous(Result):
    """A system's posterior, and the evidence on whether to believe it. With `by`, each group's."""

    OPTIONS: ClassVar[tuple[str, ...]] = ("predict", "densities")

    by: str | None
    fits: Mapping[str, Fit]
    notes: tuple[str, ...] = ()
    restrictions: tuple[str, ...] = ()
    tests: Mapping[str, Evidence] = field(default_factory=dict)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """The coefficients as `outcome:term`, then the errors' `sd(a)` and `corr(a, b)`."""
        return self._by_group(lambda fit: fit.posterior.summary(level))

    @property
    def groups(self) -> dict[str, Self]:
        """Each group's own result."""
        return {
            label: replace(
                self, by=None, fits={"": fit}, tests={"": self.tests[label]} if self.tests else {}
            )
            for label, fit in self.fits.items()
        }

    @property
    def posterior(self) -> Posterior:
        """The draws. With `by`, names start with the group, and longer chains are thinned."""
        draws = {
            f"{label}, {name}" if self.by else name: x
            for label, fit in self.fits.items()
            for name, x in fit.posterior.draws.items()
        }
        length = min(x.shape[1] for x in draws.values())
        return Posterior(
            {n: x[:, np.arange(length) * x.shape[1] // length] for n, x in draws.items()}
        )

    @property
    def classical(self) -> pd.DataFrame:
        """Every coefficient by least squares and in two stages, with the instruments' tests."""
        return self._by_group(lambda fit: fit.classical)

    @cached_property
    def effects(self) -> pd.DataFrame:
        """The outcomes' effects on each other: the summary's, and those of every other fit."""
        return self._by_group(_effects)

    @property
    def modes(self) -> pd.DataFrame:
        """The modes of the fit with probits, if there is one; the greatest first."""
        return self._by_group(lambda fit: fit.modes)

    @property
    def cautions(self) -> list[str]:
        """Weak instruments, and why a probit was not trusted."""
        return [self.placed(label, x) for label, fit in self.fits.items() for x in fit.cautions]

    @cached_property
    def bayes_factors(self) -> pd.DataFrame:
        """For exogeneity, for the `restrictions`, and for each correlation's being zero."""
        tables = {}
        for label, fit in self.fits.items():
            zero = exogeneity(fit.structure)
            found = {"exogeneity": fit.evidence(zero)} if zero else {}
            found |= {"restrictions": self.tests[label]} if self.tests else {}
            found |= {f"{x} = 0": fit.evidence([x]) for x in fit.structure.correlations}
            tables[fit] = pd.DataFrame(
                [(x.factor, *x) for x in found.values()],
                pd.Index(list(found), name="hypothesis"),
                ["bayes_factor", "log_bayes_factor", "is_upper_bound"],
            )
        return self._by_group(lambda fit: tables[fit])

    def bayes_factor(self, zero: Sequence[str] = ()) -> "float | pd.Series[float]":
        """The Bayes factor for exogeneity, or for some quantities' being zero; one a group.

        Over 1, the data favour that. `zero` names rows of the summary, or terms that an equation
        leaves out. Where zero lies beyond all the draws, the figure is an upper bound.
        """
        names = require_names("zero", zero, least=0)
        factors = {
            label: fit.evidence(_testable(fit, names)).factor for label, fit in self.fits.items()
        }
        if self.by is None:
            return factors[""]
        return pd.Series(factors, name="bayes_factor").rename_axis(self.by)

    def predict(self, new: DataLike, level: float = 0.95) -> pd.DataFrame:
        """Each row's outcomes: the distribution of a new value, or of a binary one's probability.

        Parameters
        ----------
        new
            Rows to predict the outcomes of. An input that has a column here is set to it.
        level
            The share that the intervals hold.
        """
        release, structures = as_input(new, columns=[self.by], allows=()), self.fits.values()
        table = scenarios.table_for([fit.structure for fit in structures], release)
        if not len(table):
            raise InputError("There are no rows to predict.")
        labels = np.full(len(table), "")
        if self.by:
            groups = table.groups(self.by)
            labels = np.array(groups.levels)[groups.codes]
            if strange := set(groups.levels) - self.fits.keys():
                raise unknown(self.by, min(strange), self.fits)
        parts = [
            scenarios.predictions(fit, table, np.flatnonzero(labels == label), tails(level))
            for label, fit in self.fits.items()
        ]
        found = pd.concat(parts).sort_index(kind="stable")
        rows = table.frame.index.to_flat_index()[found.index].rename(
            table.frame.index.name or "row"
        )
        return found.set_index([rows, "outcome"])

    def densities(self, given: Mapping[str, float | str] | None = None) -> pd.DataFrame:
        """The continuous outcomes' posterior and prior predictive densities, over the fitted rows.

        Parameters
        ----------
        given
            Give the predictive densities with these inputs or controls set for everyone.
        """
        return self._by_group(
            lambda fit: scenarios.density_table(fit, {} if given is None else given)
        )

    def _effect_of(self, name: str) -> str:
        """An effect's name, which is its output's and then its input's, in words."""
        names = next(iter(self.fits.values())).structure.names
        output = max((x for x in names if name.startswith(f"{x}:")), key=len, default=None)
        return name if output is None else f"{name[len(output) + 1 :]} on {output}"

    def placed(self, label: str, sentence: str) -> str:
        """A sentence, after the group that it is about."""
        return f"Where {self.by} is {label}: {sentence}" if self.by else sentence

    def finding(self) -> str:
        fits = list(self.fits.values())
        words = [
            f"The fit has {counted(len(fits[0].structure.names), 'equation')} and "
            f"{counted(sum(fit.rows.size for fit in fits), 'row')}"
            + (f", in {counted(len(fits), 'group')}." if self.by else "."),
            *self.notes,
        ]
        effects = self.effects
        if not self.by and 0 < len(effects) <= 3:
            parts = [
                f"of {self._effect_of(name)} is {estimate_in(effects, row)}"
                for row, name in enumerate(effects.index)
            ]
            words.append(f"The effect {listing(parts)}.")
        if not self.by:
            words += report.verdicts(self.bayes_factors)
        notes = [self.placed(label, x) for label, fit in self.fits.items() for x in fit.notes]
        remarks = [*self.cautions, *notes]
        more = [f"The report has {counted(len(remarks) - 3, 'more remark')}."] * (len(remarks) > 3)
        return " ".join([*words, *remarks[:3], *more])

    def frames(self) -> Mapping[str, pd.DataFrame]:
        frames = {
            "effects": self.effects,
            "classical": self.classical,
            "bayes_factors": self.bayes_factors,
            "modes": self.modes,
            "densities": self.densities(),
            "diagnostics": self.diagnostics,
        }
        return {name: frame for name, frame in frames.items() if len(frame)}

    @cached_property
    def diagnostics(self) -> pd.DataFrame:
        """R-hat and the effective sample sizes, from all of each group's draws."""
        return self._by_group(lambda fit: fit.posterior.diagnostics())

    def page(self) -> Page:
        return Page(
            title="Simultaneous equations", finding=self.finding(), sections=report.sections(self)
        )

    def _by_group(self, table: Callable[[Fit], pd.DataFrame]) -> pd.DataFrame:
        if self.by is None:
            return table(self.fits[""])
        return pd.concat({label: table(fit) for label, fit in self.fits.items()}, names=[self.by])


def _effects(fit: Fit) -> pd.DataFrame:
    names = [name for name, _, _ in fit.structure.effects()]
    table = fit.posterior.summary().loc[names]
    for kind, posterior in fit.rivals.items():
        if posterior is not fit.posterior:
            table[kind] = [posterior.draws[name].mean() for name in names]
            table[f"{kind}_sd"] = [posterior.draws[name].std(ddof=1) for name in names]
    return table.join(fit.classical)


def _testable(fit: Fit, names: list[str]) -> list[str]:
    structure = fit.structure
    swapped = {
        f"corr({structure.names[j]}, {structure.names[k]})": name
        for name, (k, j) in structure.correlations.items()
    }
    names = list(dict.fromkeys(swapped.get(name, name) for name in names)) or exogeneity(structure)
    if not names:
        raise InputError("No input's error may be correlated with an output's. Name what to test.")
    for name in names:
        if name in structure.sds or (
            name.startswith("corr(") and name not in structure.correlations
        ):
            raise InputError(f"{name} is not a coefficient or a free correlation of the system.")
    return names
