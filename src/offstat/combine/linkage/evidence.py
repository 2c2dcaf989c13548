"""The weight of a pair, and how it is made up field by field."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from offstat.combine.linkage.agreement import Agreement
from offstat.combine.linkage.comparisons import BLANK, DIFFERENT, EXACT, LABELS, Comparer
from offstat.combine.linkage.fortini import Saturated, exact_or_not
from offstat.combine.linkage.patterns import Vectors
from offstat.core.arrays import Codes, Floats, Ints


class Excess(Protocol):
    """What allows for look-alikes in the chance that two different people compare as a pair do."""

    def strangers(self, vectors: Vectors, vector: Codes, chance: Floats) -> Floats: ...


class Explanation(NamedTuple):
    """One pair's comparisons, and its weights in bits by field and by adjustment."""

    comparisons: list[str]
    fields: Floats
    adjustments: dict[str, float]


@dataclass(frozen=True, eq=False, repr=False)
class Scales:
    """All that was learnt about how to weigh a pair."""

    comparer: Comparer
    model: Agreement | Saturated
    lookalikes: Excess | None

    def explain(self, left: Codes | Ints, right: Codes | Ints) -> Explanation:
        """Take the weight of one pair apart."""
        kinds = self.comparer.fields.kinds
        packed, chances = self.comparer.by_field(left, right)
        if isinstance(self.model, Saturated):
            packed, chances = exact_or_not(packed, len(kinds)), np.ones_like(chances)
        vectors = Vectors(packed, len(kinds))
        levels, chance = vectors.levels[0], chances.prod()
        table = self.model.weights() if isinstance(self.model, Saturated) else self.model.by_level()
        bits = np.log2(table[np.arange(len(kinds)), levels] / chances[0])
        together = np.log2(self.model.likelihood(vectors)[0] / chance) - bits.sum()
        adjustments = {"errors that go together": float(together)}
        if self.lookalikes is not None:
            joint = self.comparer.compare(left, right)[1]
            alike = self.lookalikes.strangers(vectors, np.zeros(1, np.int32), joint)[0]
            adjustments["look-alikes and related fields"] = float(np.log2(chance / alike))
        words = [LABELS[kind][level] for kind, level in zip(kinds, levels, strict=True)]
        return Explanation(words, bits, adjustments)

    def table(self) -> pd.DataFrame:
        """By field and level: the share of true pairs (m), that of strangers (u), and the bits."""
        fields, model = self.comparer.fields, self.model
        m, u = model.by_level(), self.comparer.frequencies
        if isinstance(model, Saturated):
            u = m / model.weights()
        rows = [
            (name, kind, label, m[field, level], u[field, level])
            for field, (name, kind) in enumerate(zip(fields.names, fields.kinds, strict=True))
            for level, label in enumerate(LABELS[kind][:BLANK])
            if label and (isinstance(model, Agreement) or level in (EXACT, DIFFERENT))
        ]
        table = pd.DataFrame(rows, columns=["field", "kind", "comparison", "m", "u"])
        return table.assign(bits=np.log2(table["m"] / table["u"]))
