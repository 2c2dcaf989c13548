"""Press and Marquis's (2001) five point estimators and three intervals, for one group."""

from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from offstat.analyse.intervals.answers import Answers
from offstat.analyse.intervals.design import DesignMean
from offstat.analyse.intervals.normal import LEAST_ANSWERS, Answered, Mixed
from offstat.core.arrays import Floats

Centre: TypeAlias = Literal["median", "midpoint"]

COLUMNS = ("estimate", "sd", "lower", "upper", "interval", "records")
Row: TypeAlias = tuple[float, float, float, float, str, int]


class Priors(NamedTuple):
    """The paper's `delta` and `phi`, which it does not state. None stands for a flat prior."""

    delta: float | None
    phi: float | None

    def fit(self, answers: Answers, centre: Centre) -> Mixed | None:
        """The paper's model for the answers that have a width, if there are enough."""
        used = answers.take(answers.shows_position)
        if len(used.point) < LEAST_ANSWERS:
            return None
        prior_mean = median(answers) if centre == "median" else average(answers.middle, answers)
        return Answered(used.point, used.width / 6).paper(prior_mean, self.delta, self.phi)


def average(values: Floats, answers: Answers) -> float:
    """The weighted mean of those that are not NaN."""
    given = ~np.isnan(values)
    return (
        float(np.average(values[given], weights=answers.weights[given])) if given.any() else np.nan
    )


def median(answers: Answers) -> float:
    """Of the answers, weighted; halfway between two that share the middle."""
    x, weights = answers.point[answers.has_point], answers.weights[answers.has_point]
    if not x.size:
        return np.nan
    ends = np.quantile(x, [0.5 - 1e-10, 0.5 + 1e-10], weights=weights, method="inverted_cdf")
    return float(ends.mean())


def estimators(
    answers: Answers, of_answers: DesignMean | None, priors: Priors | None
) -> dict[str, Row]:
    """Rows of `COLUMNS`. The Bayes estimators are blank without `priors`."""
    points, bounded = int(answers.has_point.sum()), int(answers.has_bounds.sum())
    nan, middle = np.nan, average(answers.middle, answers)
    mean, sd = (nan, nan) if of_answers is None else (of_answers.estimate, of_answers.sd)
    margin, half = 1.96 * sd, average(answers.width, answers) / 2
    rows = {
        "sample_mean": (mean, sd, mean - margin, mean + margin, "95% confidence", points),
        "median": (median(answers), nan, nan, nan, "", points),
        "midpoint": (middle, nan, nan, nan, "", bounded),
    }
    centres: tuple[Centre, ...] = ("median", "midpoint")
    for centre in centres:
        found = priors and priors.fit(answers, centre)
        used = int(answers.shows_position.sum())
        rows[f"bayes_{centre}"] = (
            (found.estimate, found.sd, *found.interval(0.975), "95% credible", used)
            if found
            else (nan, nan, nan, nan, "", 0)
        )
    return rows | {"argi": (nan, nan, middle - half, middle + half, "mean bounds", bounded)}
