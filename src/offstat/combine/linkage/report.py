"""The sections that the reports of linking and of deduplicating share."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from offstat.combine.linkage.result import LEAST_LISTED, Paired, evidence_at
from offstat.core.errors import listing
from offstat.results import charts
from offstat.results.page import Chart, Part, Section

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_EXAMPLES = {
    "A sure link": 1.0,
    "A likely pair": 0.9,
    "A doubtful pair": 0.5,
    "An unlikely pair": 0.1,
}


def sections(result: Paired) -> list[Section]:
    """The spread of the probabilities, the fields, their weights, and example pairs."""
    fields = result.files.fields
    described = pd.DataFrame(
        {"kind": fields.kinds, "blank %": 100 * (fields.codes < 0).mean(axis=0)},
        pd.Index(fields.names, name="field"),
    )
    about_fields: list[Part] = [
        "A field's kind decides how it is compared. To change one, give fields as a mapping.",
        described,
    ]
    if fields.unused:
        about_fields.append(f"Not used, being blank throughout a file: {listing(fields.unused)}.")
    about_weights = (
        "m is the share of true pairs that compare in this way, and u the share of strangers. "
        "Each bit doubles the odds of a link. These are averages: a rare value counts for more."
    )
    return [
        Section("Spread of the probabilities", [_spread(result)] if len(result.pairs) else []),
        Section("Fields", about_fields),
        Section("Learnt weights", [about_weights, _weights(result.weights), result.weights]),
        Section("Example pairs", _examples(result)),
    ]


def _spread(result: Paired) -> Chart:
    probability, linked = result.scored.probability, result.scored.linked

    def draw(axes: "Axes") -> None:
        groups = [probability[~linked & (probability >= LEAST_LISTED)], probability[linked]]
        axes.hist(
            groups, np.linspace(0, 1, 21).tolist(), stacked=True, log=True, rwidth=0.9,
            color=[charts.GREY, charts.BLUE], label=["not linked", "linked"],
        )  # fmt: skip
        axes.yaxis.set_major_formatter("{x:,.0f}")
        axes.yaxis.set_minor_formatter("")
        axes.set(xlabel="Probability of being one person", ylabel="Pairs", ylim=(0.7, None))
        axes.legend(loc="upper center", ncols=2)

    return charts.chart(draw, "Pairs by probability, on a logarithmic scale.", height=3)


def _weights(weights: pd.DataFrame) -> Chart:
    bits = weights.pivot(index="field", columns="comparison", values="bits")
    bits = bits.loc[weights["field"].unique()]
    series = {name: bits[name] for name in ("exact", "different")}
    caption = "What agreeing and differing on each field weigh."
    return charts.bars(list(bits.index), series, "Bits", caption)


def _examples(result: Paired) -> list[Part]:
    left, right, probability = result.scored[:3]
    parts: list[Part] = []
    for title, target in _EXAMPLES.items() if len(result.pairs) else ():
        distance = np.abs(probability - target)
        if distance.min() < (0.2 if target == 0.5 else 0.05):
            row = [int(distance.argmin())]
            named = result.files.listed(left[row], right[row], probability[row])
            pair = [named[column].iloc[0] for column in ("id_a", "id_b")]
            evidence = evidence_at(result, left[row], right[row])
            parts += [
                f"{title}: {pair[0]} and {pair[1]}. {evidence.finding()}",
                evidence.overview(),
            ]
    return parts
