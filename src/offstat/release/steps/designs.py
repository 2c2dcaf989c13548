"""Records of the columns that stand in for a confidential design."""

from offstat.release.steps.base import Step


class StandIn(Step, frozen=True, kw_only=True):
    """New `columns`, made by dealing the real clusters out at random within their strata.

    `household` names the input's column, which need not be published.
    """

    columns: tuple[str, ...]
    household: str | None = None

    @property
    def changes(self) -> tuple[str, ...]:
        return self.columns

    @property
    def remedy(self) -> str:
        return "It serves only for variances, and the estimators use it without being told."


class PseudoDesign(StandIn, frozen=True, kw_only=True, tag="pseudo_design"):
    """A stratum and a cluster, in that order, each of which mixes several real ones."""

    def describe(self) -> str:
        return (
            f"The columns {' and '.join(self.columns)} stand in for the sample design. Each mixes "
            "real strata and clusters, and is no place."
        )

    def advice(self) -> str:
        return f"In other programs, give {' and '.join(self.columns)} as the strata and clusters."


class ReplicateWeights(StandIn, frozen=True, kw_only=True, tag="replicate_weights"):
    """Fay's balanced half-samples: the `weight` times 0.5 or 1.5, and then calibrated as it was."""

    weight: str

    @property
    def names(self) -> tuple[str, ...]:
        return (self.weight, *self.columns)

    def describe(self) -> str:
        return (
            f"{len(self.columns)} replicate weights, {self.columns[0]} to {self.columns[-1]}, "
            "stand in for the sample design."
        )

    def advice(self) -> str:
        return "In other programs, the replicates are Fay's balanced half-samples, with rho 0.5."
