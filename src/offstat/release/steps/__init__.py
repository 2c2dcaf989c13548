"""The steps of a mechanism. Each records what was done in a form that is safe to publish."""

from typing import TypeAlias

from offstat.release.steps.areas import MergedAreas
from offstat.release.steps.base import LEAST_HOLDERS, ColumnStep, MaskStep, Step
from offstat.release.steps.calibration import Calibration
from offstat.release.steps.coordinates import RoundedCoordinates
from offstat.release.steps.counts import NoisyCounts
from offstat.release.steps.derived import Derived
from offstat.release.steps.designs import PseudoDesign, ReplicateWeights, StandIn
from offstat.release.steps.errors import AddedError
from offstat.release.steps.households import DroppedHouseholds, Structure, Swap
from offstat.release.steps.masking import Noise, Rounding, StratumTails
from offstat.release.steps.microaggregation import Microaggregation
from offstat.release.steps.networks import NetworkSynthesis
from offstat.release.steps.output_noise import OutputNoise
from offstat.release.steps.pram import Pram, Transition
from offstat.release.steps.recoding import Bands, Groups, Recoding, TailCodes
from offstat.release.steps.suppression import Suppression
from offstat.release.steps.synthesis import Synthesis
from offstat.release.steps.weights import MeanWeights, RoundedWeights

AnyStep: TypeAlias = (
    Bands
    | Groups
    | TailCodes
    | Suppression
    | Synthesis
    | Pram
    | Microaggregation
    | MeanWeights
    | RoundedWeights
    | Derived
    | Rounding
    | Noise
    | StratumTails
    | Calibration
    | PseudoDesign
    | ReplicateWeights
    | Structure
    | DroppedHouseholds
    | Swap
    | OutputNoise
    | RoundedCoordinates
    | NetworkSynthesis
    | NoisyCounts
    | MergedAreas
)

WEIGHT_STEPS = (MeanWeights, RoundedWeights, Calibration)
"""The steps after which a weight can be used as it stands."""
DESIGN_STEPS = (*WEIGHT_STEPS, PseudoDesign)
"""The same for the weight, the strata and the clusters."""

__all__ = [
    "DESIGN_STEPS",
    "LEAST_HOLDERS",
    "WEIGHT_STEPS",
    "AddedError",
    "AnyStep",
    "Bands",
    "Calibration",
    "ColumnStep",
    "Derived",
    "DroppedHouseholds",
    "Groups",
    "MaskStep",
    "MeanWeights",
    "MergedAreas",
    "Microaggregation",
    "NetworkSynthesis",
    "Noise",
    "NoisyCounts",
    "OutputNoise",
    "Pram",
    "PseudoDesign",
    "Recoding",
    "ReplicateWeights",
    "RoundedCoordinates",
    "RoundedWeights",
    "Rounding",
    "StandIn",
    "Step",
    "StratumTails",
    "Structure",
    "Suppression",
    "Swap",
    "Synthesis",
    "TailCodes",
    "Transition",
]
