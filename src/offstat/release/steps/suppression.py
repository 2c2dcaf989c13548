"""The record of a local suppression."""

from typing import Annotated, Literal, TypeAlias

import msgspec
import pandas as pd

from offstat.core.errors import counted, listing
from offstat.io.codebook import Blank
from offstat.release.steps.base import Step

Rule: TypeAlias = Literal["pooled", "source", "wildcard"]
Count: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=10**12)]

_PROMISES: dict[Rule, str] = {
    "pooled": "every published row of {keys} occurs at least {k} times",
    "source": "at least {k} of the original records share each row's visible values of {keys}",
    "wildcard": "each row of {keys} matches at least {k} rows, if a blank matches anything",
}
_HOUSEHOLDS = "every published row of {keys} occurs in at least {k} households"
_ROSTERS = "at least {k} households have the same {keys} for all their members"


class Suppression(Step, frozen=True, kw_only=True, tag="suppression"):
    """Values of rare records blanked until each set of keys is k-anonymous under `rule`.

    `blanks` counts the values suppressed in each column. `counts` holds a column's one-way counts
    from before the step, for the levels that 10 records hold. It lacks a column whose blanks all
    hide the same level, because the counts would restore them. With `household`, which need not
    be published, k counts households; with `rosters` too, it counts their whole rosters.
    """

    key_sets: tuple[tuple[str, ...], ...]
    k: Count
    rule: Rule
    locked: tuple[str, ...] = ()
    linked: dict[str, tuple[str, ...]] = {}
    blanks: dict[str, Count]
    counts: dict[str, dict[str, Count]]
    household: str | None = None
    rosters: bool = False

    @property
    def keys(self) -> tuple[str, ...]:
        """Every column that is in a key set."""
        return tuple(dict.fromkeys(key for keys in self.key_sets for key in keys))

    @property
    def changes(self) -> tuple[str, ...]:
        return tuple(name for name, count in self.blanks.items() if count)

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.keys, *(name for names in self.linked.values() for name in names))

    def describe(self) -> str:
        promise = (
            _ROSTERS if self.rosters else _HOUSEHOLDS if self.household else _PROMISES[self.rule]
        )
        promises = (promise.format(keys=listing(s), k=self.k) for s in self.key_sets)
        total = counted(sum(self.blanks.values()), "value")
        text = f"Suppression removed {total}, so that {'; and '.join(promises)}."
        if self.locked:
            text += f" It left {listing(self.locked)} whole."
        for key, names in self.linked.items():
            text += f" Where {key} is suppressed, so is {listing(names)}."
        return text

    def advice(self) -> str:
        return (
            "Suppressed values belong to rare records, so they are not missing at random and "
            "leaving them out biases every table. tabulate imputes them, keeping to the counts "
            "from before suppression, and widens the intervals."
        )

    def tables(self) -> dict[str, pd.DataFrame]:
        rows = [
            (name, level or Blank.NOT_ANSWERED.label, count)
            for name, counts in self.counts.items()
            for level, count in counts.items()
        ]
        frame = pd.DataFrame(rows, columns=["column", "level", "records"])
        return {f"Counts before {self.kind}": frame} if rows else {}
