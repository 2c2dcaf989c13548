"""A linear or logistic model, and its fit to one completed copy with design-based errors."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from offstat.analyse.added_errors import noise_in, noisy_steps
from offstat.analyse.columns import Column
from offstat.analyse.copies import Needs
from offstat.analyse.domains import Domains, combined
from offstat.analyse.estimates import LEVEL_STEPS
from offstat.analyse.pooling import Found, Rows, Setting
from offstat.analyse.terms import Piece, is_absent, lay_out
from offstat.core.arrays import Floats, Ints
from offstat.core.checks import require_choice
from offstat.core.errors import InputError
from offstat.io.formula import Formula
from offstat.release.inputs import as_input
from offstat.release.release import Release
from offstat.release.steps import AddedError, Bands, Microaggregation, Noise, Pram
from offstat.stats import fits, noisy

Family: TypeAlias = Literal["gaussian", "binomial", "linear", "logistic"]
Errors: TypeAlias = Literal["classical", "design"]

IS_LOGISTIC = {"gaussian": False, "linear": False, "binomial": True, "logistic": True}
MOST_ENTRIES = 200_000_000


@dataclass(frozen=True, eq=False)
class Regression:
    """The request for a formula's coefficients in each domain."""

    formula: Formula
    domains: Domains
    categories: Mapping[str, Column]
    outcome: Piece
    pieces: Sequence[Sequence[Piece]]
    is_logistic: bool
    is_classical: bool
    noises: Sequence[AddedError]
    is_unflagged: bool = False

    @classmethod
    def of(
        cls,
        release: Release,
        formula: Formula,
        domains: Domains,
        family: str,
        errors: Errors | None,
        cluster: str | None = None,
    ) -> Self:
        """Lay out the coefficients, or refuse a model that no correction exists for."""
        require_choice("family", family, IS_LOGISTIC)
        as_input(release, columns=domains.classes, allows=LEVEL_STEPS)
        _require_recoverable(release, formula, domains, logistic=IS_LOGISTIC[family])
        noises = noisy_steps(release, formula, logistic=IS_LOGISTIC[family])
        categories, outcome, pieces = lay_out(release, formula)
        used = {factor.column for factor in formula.factors} | set(domains.classes)
        is_randomised = any(
            isinstance(s, Pram | Noise) and s.column in used for s in release.mechanism
        )
        design, cluster = release.design, cluster or release.design.cluster
        is_plain = not (
            design.weight
            or design.strata
            or design.clustering
            or cluster
            or is_randomised
            or noises
        )
        if errors is not None:
            require_choice("kind of errors", errors, ("classical", "design"))
        if errors == "classical" and not is_plain:
            raise InputError(
                "Classical errors ignore weights, clusters, PRAM and noise. Use errors='design'."
            )
        return cls(
            formula,
            domains,
            categories,
            outcome,
            pieces,
            IS_LOGISTIC[family],
            is_plain and errors != "design",
            noises,
        )

    @property
    def needs(self) -> Needs:
        every = [self.outcome, *(piece for pieces in self.pieces for piece in pieces)]
        numbers = [piece.factor for piece in every if piece.code is None]
        by = list(self.domains.classes)
        terms = [[factor.column for factor in term] for term in self.formula.terms]
        return Needs(
            levels=list(dict.fromkeys([*self.categories, *self.domains.levels])),
            numbers=list(dict.fromkeys([*(x.column for x in numbers), *self.domains.numbers])),
            interactions=[
                x for term in terms for x in (term, [*by, *term] * bool(by)) if len(x) > 1
            ],
            positive=[factor.column for factor in numbers if factor.function in ("log", "sqrt")],
        )

    def index(self, setting: Setting) -> "pd.Index[Any]":
        names = [":".join(piece.name for piece in pieces) or "Intercept" for pieces in self.pieces]
        return combined([*self.domains.sides(setting), pd.Index(names, name="term")])

    def fit(self, setting: Setting, rows: Rows) -> Found:
        if rows.record.size * len(self.pieces) > MOST_ENTRIES:
            raise InputError("The model is too large for this many records. Use fewer terms.")
        one = np.ones(rows.record.size)
        x = np.stack(
            [math.prod((p.values(rows) for p in pieces), start=one) for pieces in self.pieces],
            axis=1,
        )
        y, domain = self.outcome.values(rows), self.domains.of_rows(setting, rows)
        used = ~np.isnan(x.sum(axis=1) + y)
        for masked in setting.completer.masked if self.is_unflagged else ():
            used &= ~masked.flagged[rows.record]
        for name, column in self.categories.items():
            used &= ~is_absent(column)[rows.codes[name]]
        if self.is_logistic and not np.isin(y[used], [0, 1]).all():
            raise InputError(
                f"A logistic outcome must be 0 or 1, or have two levels, "
                f"unlike {self.formula.outcome.text}."
            )
        size = len(self.index(setting)) // len(self.pieces)
        found = np.full((len(Found._fields), size, len(self.pieces)), np.nan)
        noise = noise_in(self.noises, [*self.pieces, [self.outcome]], rows)
        for place in np.unique(domain[used & (domain >= 0)]):
            part = np.flatnonzero(used & (domain == place))
            try:
                self._fit_one(
                    setting,
                    x[part],
                    y[part],
                    rows.record[part],
                    rows.weights[part],
                    noise.of_rows(part),
                    found[:, place],
                )
            except InputError:  # among many domains, one that is too small is left out
                if size == 1:
                    raise
        return Found(*found.reshape(len(found), -1))

    def _fit_one(
        self,
        setting: Setting,
        x: Floats,
        y: Floats,
        record: Ints,
        weights: Floats,
        noise: noisy.ErrorModel,
        out: Floats,
    ) -> None:
        sample = setting.sample
        records = float(np.sum(weights / sample.weights[record]))
        kept, coefficients, inverse, influence, residuals = (
            noisy.fit(x, y, weights, noise)
            if noise.sources
            else fits.fit(x, y, weights, logistic=self.is_logistic)
        )
        freedom = records - kept.sum()
        if freedom < 1:
            raise InputError("There are no more records than coefficients. Use fewer terms.")
        if self.is_classical:
            dispersion = weights[0] if self.is_logistic else weights @ residuals**2 / freedom
            variance, freedom = dispersion * inverse, 1e9 if self.is_logistic else freedom
        else:
            gather = sparse.csr_array(
                (weights, (record, np.arange(record.size))),
                shape=(sample.weights.size, record.size),
            )
            variance = setting.variances(gather @ sparse.csr_array(influence))
            variance = variance * self._cluster_effects(setting)[kept]
            freedom = max(min(freedom, setting.variance.freedom + 1 - kept.sum()), 1)
        out[:2, kept], out[2:, kept] = (coefficients, variance), [[freedom], [records]]

    def _cluster_effects(self, setting: Setting) -> Floats:
        """Moulton's factor, from how alike members are on the outcome and on each term."""
        if (clustering := setting.clustering) is None:
            return np.ones(len(self.pieces))

        def alike(piece: Piece) -> float:
            return max(clustering.correlation(piece.factor.column, of_number=piece.code is None), 0)

        shared = alike(self.outcome) * self.domains.agreement(setting) * (clustering.size - 1)
        return np.array([1 + shared * math.prod(map(alike, pieces)) for pieces in self.pieces])


def _require_recoverable(
    release: Release, formula: Formula, domains: Domains, *, logistic: bool
) -> None:
    used = {factor.column for factor in formula.factors}
    for step in release.mechanism:
        if isinstance(step, Microaggregation) and (masked := sorted(used & set(step.columns))):
            bent = [
                x
                for x in formula.factors
                if x.function not in ("", "C", "is") or (x.function and x.column in masked)
            ]
            if logistic or domains.classes or bent or any(len(term) > 1 for term in formula.terms):
                raise InputError(
                    f"Column {masked[0]!r} is microaggregated, and no correction exists for this "
                    "model. Means by group can be estimated, and linear regressions on the whole "
                    "file with no interactions or functions."
                )
    for factor in formula.factors:
        kinds = {type(step) for step in release.mechanism if factor.column in step.changes}
        if kinds >= {Bands, Pram} and factor.function not in ("", "C", "is"):
            raise InputError(
                f"Column {factor.column!r} is banded and randomised, and no correction exists for "
                f"{factor.text}. It can enter as it is, or as C({factor.column})."
            )
