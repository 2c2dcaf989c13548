"""What a reader must know of a fit: the data behind it, the model chosen, and any doubts."""

from collections.abc import Iterator, Sequence

import numpy as np

from offstat.core.errors import counted
from offstat.models.intake.groups import Group, Method, spread
from offstat.models.intake.survey import Survey
from offstat.models.intake.weighting import effective_number
from offstat.results.display import number, percent

FEW_REPEATS, FEW_CLUSTERS = 25, 8
MOST_GAP = 0.05
"""Of the interquartile range: how far the fitted mean may be from that of the first recalls."""


def facts(group: Group) -> dict[str, float]:
    """The group's data, and the check of its fitted mean."""
    recalls, members = group.analysis.recalls, group.members
    repeats, totals = members[recalls.totals[members] > 1], recalls.totals[members].sum()
    intakes, weights = group.first_days()
    return {
        "people": members.size,
        "recalls": totals,
        "zero_recalls": totals - recalls.counts[members].sum(),
        "people_with_two": repeats.size,
        "effective_with_two": round(effective_number(recalls.weights[repeats])),
        "first_recall_mean": float(weights @ intakes) if weights.size else np.nan,
        "fitted_mean": group.estimate("mean"),
    }


def cautions(groups: Sequence[Group], survey: Survey, method: Method) -> Iterator[str]:
    """Reasons to doubt the result."""
    if method == "paper" and survey.outcome is not None:
        yield (
            "The paper's slope is biased towards 0, nearly as much as that on the mean recall, and "
            "its interval does not allow for this. The default method corrects it."
        )
    if (freedom := survey.weighting.variance.freedom) < FEW_CLUSTERS:
        yield f"The design leaves {counted(freedom, 'degree')} of freedom, so intervals are rough."
    for group in groups:
        recalls, known = group.analysis.recalls, facts(group)
        fitted, seen = known["fitted_mean"], known["first_recall_mean"]
        span = group.estimate("p75") - group.estimate("p25")
        if abs(fitted - seen) > max(MOST_GAP * span, 3 * float(spread(group.figures[:, 0]))):
            yield (
                f"{_lead(group)}The fitted mean is {number(fitted)}, but that of the first recalls "
                f"is {number(seen)}. Look for outliers, and for later recalls that differ. If no "
                "power makes the recalls near normal, try method='paper'."
            )
        repeats = effective_number(recalls.weights[recalls.counts > 1])
        if repeats < FEW_REPEATS and not group.analysis.model.borrowed and not group.place:
            yield (
                f"{_lead(group)}The people with two positive recalls count as only {repeats:.0f}, "
                "so the outer percentiles are unsure. A donor survey would help."
            )


def choices(groups: Sequence[Group]) -> Iterator[str]:
    """The forms that the data called for."""
    for group in groups:
        if group.place:
            continue
        analysis, alone = group.analysis, sum(x.analysis is group.analysis for x in groups) == 1
        recalls, lead = analysis.recalls, _lead(group) * alone
        if analysis.model.two_parts:
            yield (
                f"{lead}{percent(1 - recalls.eaten)} of recalls are zero, so usual intake is a "
                "person's chance of eating times their amount on such days."
            )
        elif zeros := recalls.person.size - recalls.logs.size:
            yield f"{lead}With {counted(zeros, 'zero recall')}, all have the same chance of a zero."
        if recalls.is_coarse:
            yield f"{lead}Many people's recalls are tied, so all have the same error variance."
        if recalls.floor:
            yield f"{lead}Intakes lie above a floor, and the power applies to the excess."
        if analysis.model.two_populations:
            yield f"{lead}People fall into a lower and an upper population, and both are fitted."
        if knots := [stage.spline.knots for stage in analysis.stages if stage.spline]:
            yield (
                f"{lead}A spline follows the power. The {len(knots)} that were drawn have "
                f"{np.mean(knots):.1f} knots on average."
            )


def _lead(group: Group) -> str:
    return f"Group {', '.join(group.levels)}: " if group.levels else ""
