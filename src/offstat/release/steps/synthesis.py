"""The record of a partial synthesis."""

from collections.abc import Collection
from typing import Annotated, Self

import msgspec

from offstat.core.errors import counted, listing
from offstat.release.steps.suppression import Suppression

MOST_COPIES = 100


class Synthesis(Suppression, frozen=True, kw_only=True, tag="synthesis"):
    """A suppression whose blanks the office has filled, once for each of several `copies`.

    The draws follow the keys, the weight and the `given` columns, and no other.
    """

    copies: Annotated[int, msgspec.Meta(ge=2, le=MOST_COPIES)]
    given: tuple[str, ...] = ()

    @property
    def remedy(self) -> str:
        return "Use the data from before that step, or release.data for one synthetic copy."

    def among(self, published: Collection[str]) -> Self:
        """Without the names of given columns that are not published."""
        return msgspec.structs.replace(self, given=tuple(n for n in self.given if n in published))

    def describe(self) -> str:
        units = "rosters" if self.rosters else "records"
        if not self.changes:
            return f"No {units} were rare on {listing(self.keys)}, so none were redrawn."
        return (
            f"In the {units} that were rare on {listing(self.keys)}, "
            f"{counted(sum(self.blanks.values()), 'value')} of {listing(self.changes)} were "
            f"redrawn from a model, in each of {self.copies} copies. They are not the "
            f"respondents' own. At least {self.k} {'households' if self.household else 'records'} "
            "share the keys that are real."
        )

    def advice(self) -> str:
        return (
            "data.csv holds the first copy, and synthetic.csv lists each redrawn value in every "
            "copy. One copy gives fair estimates with slightly small standard errors. offstat "
            "averages the copies, and adds their variance divided by their number. The draws keep "
            f"their relation to {listing(['the keys', *self.given], 50)} only."
        )
