"""Model formulas such as `log(pay) ~ age + I(age**2) + sex * region`.

formulaic parses the algebra of terms. Nothing is evaluated as Python: a factor must be a column's
name, or one of a fixed list of functions of it.
"""

import ast
import re
from collections.abc import Callable, Container, Iterator
from typing import NamedTuple

import numpy as np

from offstat.core.arrays import Floats
from offstat.core.errors import InputError
from offstat.io.categories import spell

FUNCTIONS: dict[str, Callable[[Floats], Floats]] = {
    "log": np.log,
    "log1p": np.log1p,
    "sqrt": np.sqrt,
}

_NAME = r"(?:`(?P<quoted>[^`]+)`|(?P<plain>[\w.]+))"
_CALL = re.compile(rf"(?P<function>C|{'|'.join(FUNCTIONS)})\({_NAME}\)")
_POWER = re.compile(rf"I\({_NAME} (?:\*\*|\^) (?P<power>[2-9])\)")
_EQUALS = re.compile(
    rf"I\({_NAME} == (?P<level>'[^'\\]*'|\"[^\"\\]*\"|-?\d+(?:\.\d+)?|True|False)\)"
)


class Factor(NamedTuple):
    """A column as it enters a term.

    `function` is "" for the column itself, "C" for its categories, "is" for the indicator of
    `level`, "power", or one of `FUNCTIONS`.
    """

    text: str
    column: str
    function: str = ""
    level: str = ""
    power: int = 1

    def contrast(self, name: str) -> str:
        """The name of a level such as `sex[male]`, when that is set against the first level."""
        return name.replace(f"{self.text}[", f"{self.text}[T.", 1)

    def apply(self, numbers: Floats) -> Floats:
        """A numeric factor's values. NaN stays NaN."""
        with np.errstate(divide="ignore", invalid="ignore"):
            values = FUNCTIONS.get(self.function, lambda x: x**self.power)(numbers)
        if (np.isfinite(numbers) & ~np.isfinite(values)).any():
            raise InputError(f"{self.text} is undefined for some records. Drop them, or use log1p.")
        return values


class Formula(NamedTuple):
    """An outcome and its terms, simplest first. The intercept is the term with no factors."""

    outcome: Factor
    terms: tuple[tuple[Factor, ...], ...]

    @property
    def factors(self) -> list[Factor]:
        """Each factor once, the outcome first."""
        return list(dict.fromkeys([self.outcome, *(x for term in self.terms for x in term)]))

    def contrasts(self, categories: Container[Factor]) -> Iterator[list[tuple[Factor, bool]]]:
        """Each term's factors, and whether each is one of `categories` that loses its first level.

        As in R, it does where the model has the term without it.
        """
        spanned = {frozenset(term) for term in self.terms}
        for term in self.terms:
            yield [(x, x in categories and frozenset(term) - {x} in spanned) for x in term]
            if len(term) == 1 and term[0] in categories:
                spanned.add(frozenset())  # with no intercept, the first category supplies one


def parse_formula(text: str, own: Callable[[str], Factor | None] = lambda _: None) -> Formula:
    """Read `outcome ~ terms`. `own` reads the calls that only one method has, such as s(x)."""
    import formulaic
    from formulaic.errors import FormulaicError

    try:
        sides = formulaic.Formula(text)
        ((outcome,),) = (term.factors for term in sides.lhs)
        terms = [[(x.expr, x.eval_method.name) for x in term.factors] for term in sides.rhs]
    except (FormulaicError, SyntaxError, AttributeError, ValueError, TypeError):
        raise InputError(
            f"Cannot read the formula {text!r}. Write one outcome and its terms, as in y ~ x + z."
        ) from None
    if not terms:
        raise InputError("The formula has no terms. For a mean, write y ~ 1.")
    factors = [
        () if term == [("1", "LITERAL")] else tuple(own(x[0]) or _factor(*x) for x in term)
        for term in terms
    ]
    return Formula(_factor(outcome.expr, outcome.eval_method.name), tuple(factors))


def _factor(text: str, kind: str) -> Factor:
    if kind == "LOOKUP":
        return Factor(text, text)
    match = _CALL.fullmatch(text) or _POWER.fullmatch(text) or _EQUALS.fullmatch(text)
    if match is None:
        raise InputError(
            f"{text} cannot be used in a formula. Use a column's name, C(x), log(x), log1p(x), "
            "sqrt(x), I(x**2) or I(x == 'level')."
        )
    parts, column = match.groupdict(), match["quoted"] or match["plain"]
    if "power" in parts:
        return Factor(text, column, "power", power=int(parts["power"]))
    if "level" in parts:
        return Factor(text, column, "is", level=spell(ast.literal_eval(parts["level"])))
    return Factor(text, column, parts["function"])
