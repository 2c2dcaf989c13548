"""The reasons for a verdict, in words for the checker and in words for the requester."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from offstat.core.errors import counted, listing
from offstat.protect.outputs.evidence import Evidence
from offstat.protect.outputs.limits import Limits, Verdict, worst
from offstat.protect.outputs.records import Exposure
from offstat.protect.outputs.request import Request
from offstat.results import charts
from offstat.results.page import Page, Points, Section

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_HEADLINES = {"pass": "Passed.", "review": "Needs review.", "refuse": "Refused."}
_SCALES = {
    "raw": "",
    "clipped": " without its extremes",
    "log": " for its logarithm",
    "log1p": " for its logarithm",
    "size": " for its size",
    "ranks": " for its ranks",
    "levels": " for one of its levels",
}
_TESTS = {
    "model": "The model fits {records} mostly from {their} own outcome",
    "copy": "An output is the very value of {variable} for {records}",
    "order": "An output follows {variable} exactly for {records}",
    "close": "An output makes {records} stand out, and is close to {their} {variable}",
    "moved": "An output lists the {variable} of {records} in other rows",
    "alone": "The outputs single out {records}, as a dummy does",
}
_ADVICE = {
    "rebuilt": "Ask for fewer outputs, or leave the columns named above out of the model.",
    "records": "Drop terms that mark very few records, or take logarithms of skewed ones.",
    "known": "The office will judge what you already hold.",
}
_NO_PROOF = (
    "A pass is not a proof. An output that is scrambled, or that leaks only in a subgroup, can "
    "escape: read the code that made it, and name subgroups with by."
)


class Reason(NamedTuple):
    """`plain` names columns and counts records. `detail` has the figures, which stay inside."""

    verdict: Verdict
    topic: str
    plain: str
    detail: str = ""

    @property
    def for_checker(self) -> str:
        return f"{self.plain} ({self.detail})." if self.detail else f"{self.plain}."


def reasons(request: Request, evidence: Evidence) -> list[Reason]:
    """Each reason against the request, gravest first."""
    found = [*_rebuilt(request, evidence), *_exposed(evidence.exposures)]
    if left := [x.name for x in request.confidential if x.name not in evidence.rebuilt]:
        plain = f"Nothing is left to protect in {listing(left)}"
        found.append(Reason("review", "known", plain, "constant, or fixed by the known columns"))
    return sorted(found, key=lambda reason: reason.verdict != "refuse")


def finding(verdict: Verdict, texts: Sequence[str], r2: float) -> str:
    """The verdict and its first reason."""
    if not texts:
        return f"Passed. The best rebuild of a confidential column has R² {r2:.2f}."
    more = f" The report has {counted(len(texts) - 1, 'more reason')}." * (len(texts) > 1)
    return f"{_HEADLINES[verdict]} {texts[0]}{more}"


def notes(request: Request, evidence: Evidence, key: str | None, has_store: bool) -> list[str]:
    """What was checked."""
    covered = np.logical_or.reduce([x.given for x in request.outputs])
    earlier = [x.name for x in request.received] + ["any answers in the store"] * has_store
    texts = [
        f"Outputs: {listing(x.name for x in request.outputs)}, for {covered.sum():,} of the "
        f"{counted(covered.size, 'record')}, matched by {key or 'their row labels'}.",
        f"Known to the requester: {listing(x.name for x in request.known) or 'no column'}.",
        f"Received before: {listing(earlier) or 'nothing'}.",
    ]
    if parts := [part.name for part in request.parts[1:]]:
        texts.append(f"Also checked by themselves: {listing(parts, 6)}.")
    if blank := [x.name for x in request.confidential if not x.given[covered].all()]:
        texts.append(f"Checked only where not blank: {listing(blank)}.")
    if lucky := [name for name, found in evidence.rebuilt.items() if found.is_coincidence]:
        texts.append(
            f"A close fit to {listing(lucky)} rests on one record, as it often does by chance in "
            "a file this small. R² leaves that record out, and the plain R² does not."
        )
    return [*texts, _NO_PROOF]


def for_checker(
    headline: str,
    texts: Sequence[str],
    variables: pd.DataFrame,
    records: pd.DataFrame,
    checked: Sequence[str],
    limits: Limits,
) -> Page:
    """The confidential report."""
    variables = variables.sort_values("r2", ascending=False, kind="stable")
    shown = variables.head(charts.MOST_ROWS)

    def draw(axes: "Axes") -> None:
        colours = {"pass": charts.BLUE, "review": charts.GREY, "refuse": charts.ORANGE}
        places = np.arange(len(shown))
        axes.barh(places, shown["r2"].fillna(0), 0.7, color=[colours[x] for x in shown["verdict"]])
        labels = [f"{name} ({verdict})" for name, verdict in shown["verdict"].items()]
        charts.label_rows(axes, labels, "R² of the best rebuild", "Column", pitch=0.25)
        axes.set_xlim(0, 1)
        for limit in (limits.review_r2, limits.refuse_r2):
            axes.axvline(limit, color=charts.INK, linestyle=":", linewidth=1)

    caption = "The dotted lines are the limits for review and for refusal."
    key = (
        "R² is the share that the outputs explain of what the known columns leave, on the worst "
        "scale and adjusted for degrees of freedom. Close is the share of amounts rebuilt to "
        f"within {limits.within:.0%}. Exposed counts records given away one by one."
    )
    table = variables.rename(columns={"r2": "R²", "within": "close"})
    policy = pd.DataFrame({"value": limits._asdict()}).rename_axis("limit")
    return Page(
        title="Output check",
        finding=headline,
        sections=[
            Section("Reasons", [Points(texts)] * bool(texts)),
            Section(
                "Confidential columns",
                [charts.chart(draw, caption), table, key],
            ),
            Section("Exposed records", [records.head(20)] * bool(len(records))),
            Section("What was checked", [Points(checked)]),
            Section("Limits", [policy]),
        ],
    )


def for_requester(verdict: Verdict, found: Sequence[Reason], request: Request) -> Page:
    """Even an R² would help to rebuild a column, so this page has none.

    Nor does it name the outputs: a dummy's name holds a level or an identifier.
    """
    outcome = {
        "pass": "Your outputs passed the automatic check.",
        "review": "Your outputs need review by a member of the office before they can leave.",
        "refuse": "Your outputs are refused, because they would disclose confidential data.",
    }
    advice = [*dict.fromkeys(_ADVICE[reason.topic] for reason in found)]
    advice += ["Ask for statistics of the outputs, or for a version with noise."] * bool(found)
    return Page(
        title="Your request for outputs",
        finding=outcome[verdict],
        confidential=False,
        sections=[
            Section("What you asked for", [f"{counted(len(request.outputs), 'output')}."]),
            Section("Why", [Points([f"{reason.plain}." for reason in found])] * bool(found)),
            Section("What you can do", [Points(advice)] * bool(found)),
        ],
    )


def _rebuilt(request: Request, evidence: Evidence) -> Iterator[Reason]:
    for name, (found, part) in sorted(evidence.best.items(), key=lambda item: -item[1][0].r2):
        if (verdict := request.limits.of_r2(found.r2)) != "pass":
            among = f", among {part.name}" * (part is not request.parts[0])
            degree = "closely" if verdict == "refuse" else "in part"
            plain = f"The outputs rebuild {name} {degree}"
            how = _SCALES[found.scale] + ", along a curve" * found.is_curved
            yield Reason(verdict, "rebuilt", plain, f"R² {found.r2:.4f}{how}{among}")


def _exposed(exposures: Sequence[Exposure]) -> Iterator[Reason]:
    alike: dict[tuple[str, str | None], list[Exposure]] = defaultdict(list)
    for exposure in exposures:
        alike[exposure.kind, exposure.variable].append(exposure)
    for (kind, variable), found in alike.items():
        count = np.unique(np.concatenate([x.rows for x in found])).size
        words = {"records": counted(count, "record"), "their": "its" if count == 1 else "their"}
        leverage = f"leverage {max(x.leverage for x in found):.2f}"
        leverage *= kind not in ("copy", "order", "moved")
        plain = _TESTS[kind].format(variable=variable, **words)
        yield Reason(worst(x.verdict for x in found), "records", plain, leverage)
