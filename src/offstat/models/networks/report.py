"""The parts of a learnt network's report that explain how it was made."""

from collections.abc import Sequence

import pandas as pd

from offstat.core.errors import counted, listing
from offstat.models.networks.nodes import Node
from offstat.models.networks.survey import Survey
from offstat.results.page import Points, Section

BAYES_FACTORS = (
    "The log Bayes factor compares this graph with the same graph without the arc. Above 3 the "
    "evidence is strong, and above 5 very strong. It does not allow for the search."
)


def preparation(nodes: Sequence[Node], survey: Survey, dropped: int) -> Section:
    """What was done to the records."""
    points = [
        f"{node.name} was cut into bands: {listing(node.levels, 20)}."
        for node in nodes
        if node.cuts is not None
    ]
    if dropped:
        points.append(f"Left out for a missing value: {counted(dropped, 'record')}.")
    if survey.fills:
        points.append(
            f"The network imputed {counted(int(survey.gaps.sum()), 'missing value')} "
            f"{len(survey.fills)} times, taking them to be missing at random. Tables, queries and "
            "Bayes factors pool the imputations. The scores are those of the first."
        )
    if survey.sample.weights is not None:
        points.append(
            f"Allowing for weights and clusters, the {len(survey.codes):,} records count as "
            f"{survey.size:,.0f} independent ones."
        )
    return Section("How the records were used", [Points(points)] if points else [])


def choice(alphas: pd.DataFrame) -> Section:
    """The comparison of alphas, if there were several."""
    text = "Differences are the pairs of variables joined otherwise than in the chosen graph."
    if "accuracy" in alphas:
        text += (
            " Accuracy is how often a variable of a held-out record is classified rightly from "
            "its other variables."
        )
    table = alphas.rename(index=lambda alpha: f"{alpha:g}")
    return Section("The choice of alpha", [text, table] if len(alphas) > 1 else [])
