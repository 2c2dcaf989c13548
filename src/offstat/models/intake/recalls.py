"""One group's recalls, laid out for the likelihood."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import special

from offstat.core.arrays import Flags, Floats, Ints, for_kernel
from offstat.core.errors import InputError
from offstat.models.intake.survey import Survey
from offstat.models.intake.weighting import Weighting, effective_number
from offstat.stats.fits import orthogonalise

FEWEST_PEOPLE, FEWEST_EFFECTIVE, FEWEST_REPEATS = 20, 10, 5
FEW_ZEROS, FEW_TIES = 0.05, 0.2


@dataclass(frozen=True, kw_only=True, eq=False)
class Recalls:
    """People in order of their `counts` of positive recalls; rows by person, with zeros last.

    Covariates are centred, and divided by their standard deviation or, if they have two values, by
    their range. So coefficients are free of units.
    """

    person: Ints
    intake: Floats
    counts: Ints
    unit: float
    """The geometric mean of the positive intakes, less the floor."""
    logs: Floats
    """The logs of those amounts in that unit."""
    floor: float = 0.0
    """An amount that is part of every positive intake, and is not transformed."""
    terms: Floats
    """By term and row: 1, any weekend, any later recall, and the covariates."""
    names: list[str]
    centres: Floats
    spreads: Floats
    profiles: Floats
    """By person and term: the terms on a weekday's first recall."""
    weekend_share: float
    """The weekend's share of the week; 0 if it has no term."""
    days: int
    """How many terms come before the covariates."""
    is_first: Flags
    outcome: Floats | None
    weighting: Weighting

    @classmethod
    def of(cls, survey: Survey, members: Ints, covariates: pd.DataFrame, weekend_days: int) -> Self:
        """Lay out these people, leaving out covariates that the others determine among them."""
        eaten = survey.intake > 0
        counts = np.bincount(survey.person[eaten], minlength=len(survey.ids))
        members = members[np.argsort(counts[members], kind="stable")]
        place = np.full(counts.size, -1)
        place[members] = np.arange(members.size)
        rows = np.flatnonzero(place[survey.person] >= 0)
        rows = rows[np.lexsort((survey.intake[rows], place[survey.person[rows]], ~eaten[rows]))]
        person, intake = place[survey.person[rows]], survey.intake[rows]
        days = {"intercept": np.ones(rows.size)}
        if survey.weekend is not None:
            days["weekend"] = survey.weekend[rows]
        if survey.later is not None and 0 < survey.later[rows].mean() < 1:
            days["later_recall"] = survey.later[rows]
        values = covariates.iloc[members].loc[:, lambda x: x.nunique() > 1]
        _require_enough(survey, counts[members], intake, values.shape[1])
        if effective_number(survey.weighting.of(members).weights) < FEWEST_EFFECTIVE:
            raise InputError(
                f"The weights are so uneven that the people count as under {FEWEST_EFFECTIVE}. "
                "Check the largest weights."
            )
        spreads = values.std().where(values.nunique() > 2, values.max() - values.min())
        scaled = ((values - values.mean()) / spreads).to_numpy(np.float64)
        terms = np.column_stack([*days.values(), scaled[person]])
        if not orthogonalise(terms[intake > 0, : len(days)])[0].all():
            raise InputError(
                "Among the positive intakes, the weekend or the recall's number never varies, or "
                "one fixes the other. Leave out weekend or recall."
            )
        kept = orthogonalise(terms)[0]
        blank = np.zeros((members.size, len(days) - 1))
        logs = np.log(intake[intake > 0])
        return cls(
            person=person,
            intake=intake,
            counts=counts[members],
            unit=float(np.exp(logs.mean())),
            logs=logs - logs.mean(),
            terms=for_kernel(terms[:, kept].T, np.float64),
            names=[name for name, keep in zip([*days, *values], kept, strict=True) if keep],
            centres=np.append(np.zeros(len(days)), values.mean().to_numpy(np.float64))[kept],
            spreads=np.append(np.ones(len(days)), spreads.to_numpy(np.float64))[kept],
            profiles=np.column_stack([np.ones(members.size), blank, scaled])[:, kept],
            weekend_share=weekend_days / 7 * (survey.weekend is not None),
            days=len(days),
            is_first=days.get("later_recall", np.zeros(rows.size)) == 0,
            outcome=None if survey.outcome is None else survey.outcome[members],
            weighting=survey.weighting.of(members),
        )

    def above(self, floor: float) -> Self:
        """The same recalls, measured from a floor."""
        logs = np.log(self.intake[: self.logs.size] - floor)
        return replace(self, floor=floor, unit=float(np.exp(logs.mean())), logs=logs - logs.mean())

    @cached_property
    def weights(self) -> Floats:
        """The people's weights, with mean 1."""
        return self.weighting.weights

    @cached_property
    def totals(self) -> Ints:
        """Each person's recalls, zeros included."""
        return np.bincount(self.person)

    @cached_property
    def means(self) -> Floats:
        """Each person's mean recall."""
        return np.asarray(np.bincount(self.person, self.intake) / self.totals)

    @cached_property
    def eaten(self) -> float:
        """The weighted share of recalls that are positive."""
        return 1 - float(self.weights @ (self.totals - self.counts) / (self.weights @ self.totals))

    @cached_property
    def runs(self) -> Ints:
        """Where each run of people with equal `counts` starts, and where the last ends."""
        return np.flatnonzero(np.diff(self.counts, prepend=-1, append=-1))

    @property
    def has_repeats(self) -> bool:
        """Whether the recalls can tell variation between days from that between people."""
        return bool(np.count_nonzero(self.counts > 1) >= FEWEST_REPEATS)

    @property
    def tied(self) -> float:
        """The share of positive recalls, after a person's lowest, that equal the one before."""
        same_person = np.diff(self.person[: self.logs.size]) == 0
        return float(np.mean(np.diff(self.logs)[same_person] == 0)) if self.has_repeats else 0.0

    @property
    def is_coarse(self) -> bool:
        """Whether ties are so common that a flexible model would fit the rounding."""
        return self.tied > FEW_TIES

    @property
    def is_episodic(self) -> bool:
        """Whether zeros are common, or else recur in the same people too often for chance."""
        zeros = self.totals - self.counts
        share = zeros.sum() / self.totals.sum()
        pairs, expected = (
            special.comb(zeros, 2).sum(),
            special.comb(self.totals, 2).sum() * share**2,
        )
        return bool(share > FEW_ZEROS or (pairs > 2 and special.pdtrc(pairs - 1, expected) < 1e-3))

    def first_day_weights(self, members: Ints) -> Floats:
        """By row: weights under which these people's first recalls make up a week."""
        weights = self.weights[self.person] * self.is_first * np.isin(self.person, members)
        weights /= np.maximum(np.bincount(self.person, self.is_first), 1)[self.person]
        weights /= weights.sum() or 1
        if self.weekend_share and 1e-9 < (seen := weights @ self.terms[1]) < 1 - 1e-9:
            share = self.weekend_share
            weights *= np.where(self.terms[1] > 0, share / seen, (1 - share) / (1 - seen))
        return weights

    def in_units(self, coefficients: Floats, terms: Ints | slice = slice(None)) -> Floats:
        """Rows of coefficients of `terms`, the intercept first, for the covariates as given."""
        converted = coefficients / self.spreads[terms]
        converted[:, 0] -= converted @ self.centres[terms]
        return converted


def _require_enough(survey: Survey, counts: Ints, intake: Floats, covariates: int) -> None:
    name, needed = survey.columns.intake, FEWEST_PEOPLE + 2 * covariates
    if (eaters := np.count_nonzero(counts)) < needed:
        raise InputError(
            f"Column {name!r} is positive for {eaters} of the people, and the model needs "
            f"{needed}. Use more people, or fewer covariates."
        )
    if np.unique(intake[intake > 0]).size < 3:
        raise InputError(f"Column {name!r} has under 3 different positive values. Give amounts.")
