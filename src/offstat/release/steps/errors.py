"""What the steps that add an error to numbers have in common."""

from collections.abc import Mapping
from typing import TypeAlias

from offstat.core.arrays import Floats
from offstat.release.steps.base import Step

Covariances: TypeAlias = dict[tuple[str, str], Floats | float]


class AddedError(Step, frozen=True, kw_only=True):
    """Each published number is the true one plus an error with mean zero.

    The errors of different records, and of different steps, are independent. That and their
    covariances are all that `regress` needs to correct a linear model.
    """

    def covariances(self, published: Mapping[str, Floats]) -> Covariances:
        """The errors' covariance for each pair of the `published` columns, in both orders.

        It is one number, or an unbiased estimate for each record. A pair left out has none.
        """
        raise NotImplementedError

    @property
    def remedy(self) -> str:
        return "Only its means and linear regressions can be estimated."
