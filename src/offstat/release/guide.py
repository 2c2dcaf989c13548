"""The public report: what was done to the data, and how to allow for it.

It is drawn from the published contents alone, so it cannot say more than they do.
"""

import shlex
from collections.abc import Mapping, Sequence

import pandas as pd

from offstat.core.errors import counted, listing
from offstat.io.codebook import COMMON_BLANKS, Blank, Variable
from offstat.release import areas, counts_guide
from offstat.release.known import structure_of
from offstat.release.package import Contents, published_codebook
from offstat.release.steps import (
    AddedError,
    Derived,
    DroppedHouseholds,
    Microaggregation,
    NetworkSynthesis,
    Noise,
    NoisyCounts,
    Pram,
    RoundedCoordinates,
    StandIn,
    Step,
    StratumTails,
    Suppression,
    Swap,
    Synthesis,
)
from offstat.results import charts
from offstat.results.labels import legend
from offstat.results.page import Code, Page, Part, Points, Section


def column_summary(contents: Contents) -> pd.DataFrame:
    """One row a column: the steps that changed it, and its blanks of each kind."""
    rows = {}
    for name in contents.table.frame.columns.difference([*contents.design.replicates], sort=False):
        column = contents.table.categories(name)
        steps = [step.kind.replace("_", " ") for step in contents.mechanism if name in step.changes]
        steps += ["new numbers"] * (name in structure_of(contents.mechanism).numbers)
        declared = set(column.blanks) - set(COMMON_BLANKS)
        rows[name] = {
            "protection": ", ".join(steps) or "none",
            "levels": len(column.values),
            **{blank.label: int(column.is_blank(blank).sum()) for blank in COMMON_BLANKS},
            "missing code": sum(int(column.is_blank(b).sum()) for b in declared),
        }
    summary = pd.DataFrame.from_dict(rows, orient="index").rename_axis("column")
    summary = summary.loc[
        :, summary.any() | summary.columns.isin(["levels", Blank.SUPPRESSED.label])
    ]
    return summary.rename(columns={Blank.SUPPRESSED.label: "redrawn"} if contents.draws else {})


def headline(contents: Contents) -> str:
    """The release in a sentence."""
    if (merging := areas.merging_of(contents.mechanism)) is not None:
        return areas.headline(merging)
    steps = [step for step in contents.mechanism if not isinstance(step, StandIn)]
    if steps and isinstance(steps[-1], NoisyCounts):
        return counts_guide.headline(steps[-1])
    changed = dict.fromkeys(name for step in steps for name in step.changes)
    size = f"{counted(len(contents.table), 'record')} and "
    size += counted(contents.table.frame.shape[1], "column")
    if any(isinstance(step, NetworkSynthesis) for step in steps):
        return f"This release has {size}. Every record is synthetic: it was drawn from a model."
    if dropped := sum(step.households for step in steps if isinstance(step, DroppedHouseholds)):
        size += f", and leaves out {counted(dropped, 'household')}"
    if not changed:
        return f"This release has {size}. No {'answer' if dropped else 'value'} was changed."
    return f"This release has {size}. To protect respondents, {listing(changed)} " + (
        "was changed." if len(changed) == 1 else "were changed."
    )


def described(mechanism: Sequence[Step]) -> list[str]:
    """Each step in words. Columns that were treated alike share a sentence."""
    alike: dict[str, list[str]] = {}
    for step in mechanism:
        text, own = step.describe(), [step.column] if isinstance(step, Noise) else []
        alike.setdefault(text.removeprefix("".join(own)), []).extend(own)
    return [
        f"{'Each of ' * (len(x) > 1)}{listing(x, 50)}{text}" for text, x in alike.items() if text
    ]


def guide(contents: Contents, *, files: Sequence[str] = (), confidential: bool = False) -> Page:
    """The page that goes out with a release."""
    if (merging := areas.merging_of(contents.mechanism)) is not None:
        return areas.guide(merging, contents, confidential)
    mechanism, summary = contents.mechanism, column_summary(contents)
    if mechanism and isinstance(mechanism[-1], NoisyCounts):
        return counts_guide.guide(mechanism[-1], contents.table, confidential=confidential)
    biased = any(
        isinstance(step, Suppression | Pram | Microaggregation | Noise | AddedError)
        and step.changes
        and not isinstance(step, Synthesis)
        for step in mechanism
    )
    warning = " Plain estimates from the data can be biased: use the corrections below." * biased
    if swapped := [step.column for step in mechanism if isinstance(step, Swap)]:
        warning += f" The data understate differences by {listing(swapped)}."
    warning += " Some of the values are synthetic." * bool(contents.draws)
    codebook = published_codebook(contents.table)
    shuffled = [] if structure_of(mechanism).household else [_SHUFFLED]
    figures: list[Part] = []
    for step in mechanism:
        for title, frame in step.tables().items():
            figures += [f"{title}:", _with_labels(frame, step.changes, codebook)]
    return Page(
        title="Guide to this release",
        finding=headline(contents) + warning,
        confidential=confidential,
        sections=[
            Section(
                "What was done",
                [Points([*described(mechanism), *shuffled])],
            ),
            Section("How to allow for it", [*_advice(contents), *_kit(files)]),
            Section(
                "Columns",
                [
                    summary,
                    _CODES,
                    *_other_formats(files),
                    *_blank_chart(summary, len(contents.table)),
                ],
            ),
            Section("Labels", legend(codebook)),
            Section("The mechanism's figures", figures),
        ],
    )


_SHUFFLED = "The saved rows are in random order."
_CODES = (
    f"In data.csv an empty cell means not answered. Other blanks are written out in brackets, like "
    f"{Blank.SUPPRESSED}; tell other programs to read them as missing."
)


def _with_labels(
    frame: pd.DataFrame, changed: Sequence[str], codebook: Mapping[str, Variable]
) -> pd.DataFrame:
    """A step's table, which lists levels of several columns, or has one column's on both sides."""
    if {"column", "level"} <= set(frame.columns):
        pairs = zip(frame["column"], frame["level"], strict=True)
        return frame.assign(
            level=[codebook[n].label_of(x) if n in codebook else x for n, x in pairs]
        )
    if len(changed) == 1 and frame.index.tolist() == frame.columns.tolist():
        label = codebook[changed[0]].label_of
        return frame.rename(index=label, columns=label)
    return frame


def _other_formats(files: Sequence[str]) -> list[Part]:
    others = sorted(name for name in files if name.startswith("data.") and name != "data.csv")
    text = (
        f"The same records are in {listing(others)}, with their labels. datapackage.json lists "
        "any names and codes that a format could not take as they are."
    )
    return [text] if others else []


def _advice(contents: Contents) -> list[Part]:
    design = contents.design
    points = list(dict.fromkeys(step.advice() for step in contents.mechanism if step.changes))
    if any(isinstance(step, NetworkSynthesis) for step in contents.mechanism):
        return [Points(points)]
    if design.weight:
        points.append(f"Weight by the column {design.weight}, as tabulate does without being told.")
    if design.strata:
        points.append(f"The sample is stratified by {design.strata}.")
    if design.cluster:
        points.append(f"The clusters are in {design.cluster}.")
    if design.clustering:
        effects = [f"{name} {effect:g}" for name, effect in design.clustering.effects.items()]
        points.append(
            "Households or clusters are not shown. tabulate allows for them; in other programs, "
            f"multiply a variance from the weights alone by "
            f"its column's design effect: {listing(effects, 50)}."
        )
    masks = Microaggregation | AddedError | Noise | StratumTails | Derived
    masked = [n for s in contents.mechanism if isinstance(s, masks) for n in s.changes]
    changed = [name for step in contents.mechanism for name in step.changes]
    names = dict.fromkeys([*changed, *contents.table.frame.columns])
    unsuited = (*design.names, *masked, *structure_of(contents.mechanism).numbers)
    by = [name for name in names if name not in unsuited][:2]
    if any(isinstance(step, RoundedCoordinates) for step in contents.mechanism):
        command, call = "density FOLDER --out map", "density('FOLDER')"
    elif masked:
        command, call = (
            f"mean FOLDER --column {shlex.quote(masked[0])}",
            f"mean('FOLDER', column={masked[0]!r})",
        )
    elif not by:
        return [Points(points)]
    else:
        command, call = (
            f"tabulate FOLDER --by {shlex.quote(','.join(by))}",
            f"tabulate('FOLDER', by={by!r})",
        )
    example = f"offstat {command}\n\nimport offstat\noffstat.{call}.summary()"
    return [Points(points), "With this release in FOLDER, from a shell or Python:", Code(example)]


def _kit(files: Sequence[str]) -> list[Part]:
    copies = [name for name in files if name.startswith("copy_")]
    if not copies:
        return []
    return [
        f"For R or Stata, this folder has {len(copies)} completed copies, in which every protected "
        "value is drawn afresh from the public files. A drawn value is not the respondent's own. "
        "Run the "
        "analysis on each and pool the results, as analyse.R and analyse.do do. codebook.csv "
        "describes their columns."
    ]


def _blank_chart(summary: pd.DataFrame, records: int) -> list[Part]:
    kind = "redrawn" if "redrawn" in summary else Blank.SUPPRESSED.label
    blanks = summary[kind]
    shares = 100 * blanks[blanks > 0].sort_values(ascending=False) / records
    if shares.empty:
        return []
    caption = f"The more of a column is {kind}, the wider the intervals of its cross-tables."
    return [
        charts.bars(list(shares.index), {"": shares}, f"Values {kind} (%)", caption, rows="Column")
    ]
