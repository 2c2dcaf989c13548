"""The record of a wholly synthetic file, drawn from a Bayesian network."""

from typing import Annotated

import msgspec
import pandas as pd

from offstat.core.errors import listing
from offstat.release.steps.base import LEAST_HOLDERS, Step
from offstat.results.display import percent

LEAST_IN_CELL = 3
"""Without noise, a cell of a network's table that fewer records hold is not used as it stands."""


class Copying(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The shares of records that equal a real record, and one that is unique among the real."""

    any: float
    unique: float


class Privacy(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The guarantee of a network with noisy tables, and what it does not cover."""

    epsilon: Annotated[float, msgspec.Meta(gt=0)]
    covers_graph: bool
    levels_from_data: tuple[str, ...] = ()
    is_weighted: bool = False
    limit_from_data: bool = False
    has_required_arcs: bool = False

    def claims(self) -> list[str]:
        """The guarantee in words."""
        covered = "graph and tables are" if self.covers_graph else "tables are"
        claims = [
            f"The network's {covered} differentially private with epsilon = {self.epsilon:g}, "
            "for one record added or removed. For someone with several records, or a household, "
            "multiply epsilon by their number."
        ]
        if not self.covers_graph:
            claims.append("The graph was learnt without noise, and is outside that guarantee.")
        if self.has_required_arcs:
            claims.append("Some arcs were fixed by the publisher, and are taken as public.")
        if self.levels_from_data:
            claims.append(
                f"The levels or bands of {listing(self.levels_from_data, 50)} come from the data, "
                f"and are outside that guarantee. Each is held by at least {LEAST_HOLDERS} "
                "records; any rarer value is treated as not answered."
            )
        if self.is_weighted:
            claims.append(
                "Records count by their survey weights, up to a limit. The guarantee takes the "
                "other records' weights as fixed"
                + ", and does not cover the limit, a round number near the largest weights."
                * self.limit_from_data
                + "." * (not self.limit_from_data)
            )
        return claims


class NetworkSynthesis(Step, frozen=True, kw_only=True, tag="network_synthesis"):
    """Every record was drawn from a network in which each column has these `parents`.

    With `privacy`, the network had noise. With `most_records`, it was fitted to about that many
    real records without noise, and `copies` compares the draws with them. `real_copies` compares
    each real record with the others. With neither, the network was read from a file.
    """

    parents: dict[str, tuple[str, ...]]
    levels: dict[str, tuple[str, ...]]
    privacy: Privacy | None = None
    most_records: int | None = None
    copies: Copying | None = None
    real_copies: Copying | None = None

    def __post_init__(self) -> None:
        named = {name for names in self.parents.values() for name in names}
        if self.parents.keys() != self.levels.keys() or not named <= self.levels.keys():
            raise ValueError("the network's arcs do not fit its columns")

    @property
    def changes(self) -> tuple[str, ...]:
        return tuple(self.levels)

    @property
    def remedy(self) -> str:
        return (
            "Synthetic records hold only what their network does, so no interval from them would "
            "be honest. Query the network, or use release.data for a naive answer."
        )

    def describe(self) -> str:
        sentences = ["Every record is synthetic, and was drawn from a Bayesian network."]
        if self.privacy is not None:
            sentences += self.privacy.claims()
        elif self.most_records is not None:
            sentences.append(
                f"Levels with fewer than {LEAST_HOLDERS} real records were left out, and cells "
                f"with fewer than {LEAST_IN_CELL} were filled from coarser tables. No noise was "
                "added, so there is no formal guarantee of privacy."
            )
        else:
            sentences.append("Its tables were used as given, with no protection.")
        if self.copies is not None and self.real_copies is not None:
            sentences.append(
                f"By chance, {percent(self.copies.any)} of the records equal a real one, and "
                f"{percent(self.copies.unique)} a unique real one. Comparing each real record "
                f"with the others gives {percent(self.real_copies.any)} and "
                f"{percent(self.real_copies.unique)}."
            )
        return " ".join(sentences)

    def advice(self) -> str:
        return (
            "Use these records to explore and to test programs, and confirm any finding on the "
            "real data. Each column depends on the others only through the network's arcs, and "
            "an impossible combination may occur now and then. No weight is needed."
        )

    def tables(self) -> dict[str, pd.DataFrame]:
        drawn = {"drawn given": [listing(names, 50) for names in self.parents.values()]}
        return {"The network": pd.DataFrame(drawn, pd.Index(list(self.parents), name="column"))}
