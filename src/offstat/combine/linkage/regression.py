"""Regression across two linked files, after Lahiri and Larsen (2005).

A record's outcome is regressed on its terms averaged over its possible partners. The chance that
it has none gets coefficients of its own, so the unlinked may differ from the linked, and a wrong
partner may resemble the right one.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from offstat.combine.linkage.files import Files
from offstat.combine.linkage.result import Scored
from offstat.core.arrays import Codes, Floats
from offstat.core.errors import InputError, counted, listing, unknown
from offstat.io.formula import Factor, Formula, parse_formula
from offstat.io.table import Table
from offstat.results import charts
from offstat.results.page import Page, Section
from offstat.results.posterior import estimates, tails
from offstat.results.result import Result
from offstat.results.words import words
from offstat.stats.fits import fit

MOST_TERMS = 200
_LEAST_CHANCE = 0.01


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LinkedRegression(Result):
    """Coefficients among the people who are in both files, with sandwich errors."""

    formula: str
    coefficients: "pd.Series[float]"
    errors: Floats
    freedom: int
    people: float
    left_out: float
    """The expected links that have a blank in the formula's columns."""

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """One row a term."""
        values = self.coefficients.to_numpy()
        reach = special.stdtrit(self.freedom, tails(level)[1]) * self.errors
        return estimates(
            self.coefficients.index, values, self.errors, values - reach, values + reach
        )

    def finding(self) -> str:
        blanks = f" Blanks leave out about {self.left_out:,.0f} more." * (self.left_out >= 0.5)
        links = counted(round(self.people), "link")
        return f"Fitted {self.formula} to about {links}, allowing for linkage error.{blanks}"

    def page(self) -> Page:
        table = self.summary()
        chart = charts.intervals(
            list(map(words, table.index)), table, "Coefficient", "With 95% intervals.", rows="Term"
        )
        sections = [Section("Coefficients", [table, chart])]
        return Page(title="Regression on linked files", finding=self.finding(), sections=sections)


def regress_linked(files: Files, scored: Scored, text: str) -> LinkedRegression:
    """Fit the formula `text` to the pairs, weighted by their probabilities."""
    formula = parse_formula(text)
    rows = scored.left, scored.right - files.starts[1]
    places = {factor: _locate(files, factor.column) for factor in formula.factors}
    columns = {
        factor: _columns(factor, files.tables[side], name, rows[side])
        for factor, (side, name) in places.items()
    }
    if len(columns[formula.outcome]) > 2:
        raise InputError(
            f"The outcome {formula.outcome.text} must be a number, or have two levels."
        )
    outcome = list(columns[formula.outcome].values())[-1]
    terms = dict(itertools.islice(_terms(formula, columns, outcome.size), MOST_TERMS + 1))
    if len(terms) > MOST_TERMS:
        raise InputError(f"The model has over {MOST_TERMS} coefficients. Drop or merge some.")
    known = np.isfinite(sum(terms.values(), outcome))
    chance = scored.probability[known]
    _, first, record = np.unique(
        rows[places[formula.outcome][0]][known], return_index=True, return_inverse=True
    )
    linked = np.bincount(record, chance)
    used = linked > _LEAST_CHANCE
    freedom = int(linked.sum()) - 2 * len(terms)
    if freedom < 1:
        raise InputError("There are too few links for this regression. Drop terms.")
    x = np.stack(
        [np.bincount(record, chance * term[known]) for term in terms.values()],
        axis=1,
        dtype=np.float64,
    )
    x, linked = x[used], np.minimum(linked[used, None], 1)
    if (1 - linked).sum() > 1:
        x = np.hstack([x, x * (1 - linked) / linked])
    found = fit(x, outcome[known][first][used], np.ones(len(x)), logistic=False)
    if not found.kept[: len(terms)].all():
        aliased = [name for name, kept in zip(terms, found.kept, strict=False) if not kept]
        raise InputError(f"Among the links, other terms determine {listing(aliased)}. Drop them.")
    variances = (found.influence**2).sum(axis=0) * len(x) / max(len(x) - x.shape[1], 1)
    return LinkedRegression(
        origins=files.origins,
        formula=text,
        coefficients=pd.Series(found.coefficients[: len(terms)], pd.Index(terms, name="term")),
        errors=np.sqrt(variances[: len(terms)]),
        freedom=freedom,
        people=float(chance.sum()),
        left_out=float(scored.probability[~known].sum()),
    )


def _locate(files: Files, name: str) -> tuple[int, str]:
    """The file that holds a column of the formula, and its name there."""
    sides = [side for side, table in enumerate(files.tables) if name in table.frame]
    if len(sides) == 2:
        raise InputError(f"Both files have a column {name!r}. Write {name}_a or {name}_b.")
    if sides:
        return sides[0], name
    for side, suffix in enumerate(["_a", "_b"]):
        if name.endswith(suffix) and name[:-2] in files.tables[side].frame:
            return side, name[:-2]
    raise unknown(
        "column", name, [column for table in files.tables for column in table.frame.columns]
    )


def _columns(factor: Factor, table: Table, name: str, rows: Codes) -> dict[str, Floats]:
    """A factor's number, or an indicator for each of its levels, by pair. A blank is NaN."""
    categories = table.categories(name)
    if factor.function not in ("", "C", "is") or (not factor.function and categories.is_numeric):
        return {factor.text: factor.apply(table.amounts(name)[rows])}
    codes = np.where(categories.has_value, categories.codes, np.nan)[rows]
    present = np.unique(codes[~np.isnan(codes)]).astype(np.int64)
    names = {f"{factor.text}[{categories.levels[code]}]": code for code in present}
    if factor.function == "is":
        if factor.level not in categories.levels:
            raise InputError(f"Column {name!r} has no level {factor.level!r}. Check its spelling.")
        names = {factor.text: categories.levels.index(factor.level)}
    if not 0 < len(names) <= MOST_TERMS:
        raise InputError(f"Column {name!r} must have 1 to {MOST_TERMS} levels among the links.")
    return {label: np.where(np.isnan(codes), np.nan, codes == x) for label, x in names.items()}


def _terms(
    formula: Formula, columns: dict[Factor, dict[str, Floats]], pairs: int
) -> Iterator[tuple[str, Floats]]:
    """Each coefficient's name, and its values by pair."""
    for term in formula.contrasts([x for x in columns if x.text not in columns[x]]):
        choices = []
        for factor, less in term:
            pieces = list(columns[factor].items())
            choices.append([(factor.contrast(n), x) for n, x in pieces[1:]] if less else pieces)
        for chosen in itertools.product(*choices):
            values = np.prod([np.ones(pairs), *(x for _, x in chosen)], axis=0)
            yield ":".join(name for name, _ in chosen) or "Intercept", values
