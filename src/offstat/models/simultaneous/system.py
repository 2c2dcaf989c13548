"""A system on one set of rows: standardised columns, the prior, and the way back to users' units.

On that scale every coefficient is N(0, 2.5²) unless the user says otherwise, each free error sd
is Exponential(1), and the free correlations are uniform over the positive definite matrices.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from offstat.core.arrays import Floats, Ints
from offstat.core.chains import Draws
from offstat.io.terms import Piece, Term, product
from offstat.models.simultaneous.structure import Structure

PRIOR_SD = 2.5

Priors: TypeAlias = Mapping[str, tuple[float, float]]
"""The mean and sd of some coefficients, in users' units."""


class Rows(NamedTuple):
    """The values of the pieces, in `size` rows."""

    values: Mapping[Piece, Floats]
    size: int

    def column(self, term: Term) -> Floats:
        """A term's values."""
        return product(term, self.values, self.size)

    def take(self, places: Ints) -> "Rows":
        """Only these rows."""
        return Rows({piece: x[places] for piece, x in self.values.items()}, len(places))


@dataclass(frozen=True, eq=False)
class System:
    """The standardised system. Each distinct column is one row of `columns`.

    Coefficient p multiplies column `places[p]` in equation `owners[p]`, and equation j explains
    column `targets[j]`. In users' units, the coefficients are `shift + to_user @ b`, and the sds
    are `scales` times these. The prior makes `prior_root @ (b - prior_mean)` standard normal.
    """

    structure: Structure
    columns: Floats
    gram: Floats
    owners: Ints
    places: Ints
    targets: Ints
    scales: Floats
    shift: Floats
    to_user: Floats
    prior_root: Floats
    prior_mean: Floats

    @classmethod
    def of(cls, structure: Structure, rows: Rows, priors: Priors) -> Self:
        """An equation is centred if it has an intercept."""
        keys: dict[tuple[Term, bool], int] = {}
        slots, targets = [], []
        for j, equation in enumerate(structure.equations):
            is_centred = () in equation.terms.values()
            for term in equation.terms.values():
                slots.append((j, keys.setdefault((term, is_centred and bool(term)), len(keys))))
            targets.append(keys.setdefault(((equation.outcome,), is_centred), len(keys)))
        owners, places = np.array(slots).T.copy()
        columns, centres, spreads = np.empty((len(keys), rows.size)), *np.zeros((2, len(keys)))
        for place, (term, is_centred) in enumerate(keys):
            values = rows.column(term)
            centres[place] = values.mean() if is_centred else 0.0
            spreads[place] = _spread(values, is_centred=is_centred)
            columns[place] = (values - centres[place]) / spreads[place]

        is_probit = np.array([equation.is_probit for equation in structure.equations])
        scales = np.where(is_probit, 1.0, spreads[targets])
        slopes = scales[owners] / spreads[places]
        to_user, shift = np.diag(slopes), np.zeros(len(slots))
        for p in np.flatnonzero(places == keys.get(((), False), -1)).tolist():
            to_user[p] -= np.where(owners == owners[p], slopes * centres[places], 0)
            shift[p] = 0.0 if is_probit[owners[p]] else centres[targets[owners[p]]]
        root, pull = np.eye(len(slots)) / PRIOR_SD, np.zeros(len(slots))
        for p, name in enumerate(structure.coefficients):
            if name in priors:
                mean, sd = priors[name]
                root[p], pull[p] = to_user[p] / sd, (mean - shift[p]) / sd
        return cls(
            structure,
            columns,
            columns @ columns.T,
            owners,
            places,
            np.array(targets),
            scales,
            shift,
            to_user,
            root,
            np.asarray(np.linalg.solve(root, pull), np.float64),
        )

    @property
    def prior_precision(self) -> Floats:
        """That of the standardised coefficients."""
        return self.prior_root.T @ self.prior_root

    def named(self, coefficients: Floats, covariances: Floats) -> Draws:
        """Standardised draws, the draw first, in users' units and by name."""
        structure = self.structure
        sds = np.sqrt(np.einsum("djj->jd", covariances))
        values = self.to_user @ coefficients.T + self.shift[:, None]
        return {
            **dict(zip(structure.coefficients, values, strict=True)),
            **{name: sds[j] * self.scales[j] for name, j in structure.sds.items()},
            **{
                name: covariances[:, k, j] / (sds[k] * sds[j])
                for name, (k, j) in structure.correlations.items()
            },
        }


def _spread(values: Floats, *, is_centred: bool) -> float:
    """The gap between a column's two values, or else its root mean square about its centre or 0."""
    low, high = values.min(), values.max()
    if low < high and ((values == low) | (values == high)).all():
        return float(high - low if is_centred else max(-low, high))
    return float(values.std() if is_centred else np.sqrt(np.mean(values**2)))
