"""The ways in which a requester might read the outputs, beside the columns that they know."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from offstat.core.arrays import Floats
from offstat.protect.outputs.columns import Column
from offstat.protect.outputs.spans import Span

DETERMINED = 1e-10
"""The share of a column's variance below which nothing is left of it."""


class View(NamedTuple):
    """One way to read the requester's columns: without the outputs, and with them."""

    base: Span
    full: Span
    is_curved: bool = False
    columns: Sequence[Column] = ()
    """What `full` is made of, if curves may be added to it."""

    @property
    def spans(self) -> tuple[Span, Span]:
        """Without the outputs, and with them."""
        return self.base, self.full

    def unexplained(self, centred: Floats) -> tuple[float, float]:
        """What is left of a centred target's squares before the outputs are used, and after."""
        squares = float(centred @ centred)
        return max(squares - self.base.explained(centred), 0), max(
            squares - self.full.explained(centred), 0
        )

    def adjusted(self, before: float, after: float) -> float:
        """The partial R², adjusted for degrees of freedom."""
        return max(1 - after / before * self.base.freedom / self.full.freedom, 0.0)

    def by_chance(self, before: float, after: float) -> float:
        """The p-value of the F test that the outputs add nothing."""
        added = self.base.freedom - self.full.freedom
        if added <= 0 or after >= before:
            return 1.0
        return float(special.betainc(self.full.freedom / 2, added / 2, after / before))


@dataclass(frozen=True, eq=False)
class Views:
    """All but the first two `straight` views are dropped if they leave under `freedom` degrees."""

    known: Sequence[Column]
    outputs: Sequence[Column]
    freedom: int
    with_curves: bool

    @cached_property
    def straight(self) -> list[View]:
        """The numbers as they are, as ranks, and as logarithms, which undo a product or ratio."""
        logs = self._usable([self._changed(Column.logged)])
        return [self._changed(lambda x: x), self._changed(Column.ranked), *logs]

    @cached_property
    def grouped(self) -> list[View]:
        """Each output's values as labels, or else along a curve."""
        base, views = self.straight[0].base, []
        for output in (x for x in self.outputs if not x.is_category):
            if (labels := output.as_labels()) is not None:
                views.append(View(base, self._span([*self.known, *self.outputs, labels])))
            elif self.with_curves and _adds_to(base, output):
                full = self._span([*self.known, output, *output.ramps()])
                views.append(View(base, full, is_curved=True))
        return self._usable(views)

    def along(self, view: View, target: Floats) -> list[View]:
        """A curve in the mix of outputs with which a straight view rebuilds a target."""
        mix = view.base.residuals(target) - view.full.residuals(target)
        # Rounding errors follow the target, and must not order records whose outputs are equal.
        ramps = Column("the outputs", np.round(mix / mix.std(), 6)).ramps()
        return self._usable([View(view.base, self._span([*view.columns, *ramps]), is_curved=True)])

    def _changed(self, change: Callable[[Column], Column]) -> View:
        numbers = (x for x in self.known if not x.is_category)
        base = [*self.known, *(y for x in numbers if (y := change(x)) is not x)]
        full = [*base, *(x if x.is_category else change(x) for x in self.outputs)]
        return View(self._span(base), self._span(full), columns=full if self.with_curves else ())

    def _span(self, columns: Sequence[Column]) -> Span:
        return Span.of(columns, self.outputs[0].values.size)

    def _usable(self, views: Sequence[View]) -> list[View]:
        return [view for view in views if view.full.freedom >= self.freedom]


def _adds_to(known: Span, output: Column) -> bool:
    if not output.given.any():
        return False
    values = output.filled()
    return bool(np.var(known.residuals(values)) > DETERMINED * np.var(values))
