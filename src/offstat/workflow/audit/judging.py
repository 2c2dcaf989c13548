"""An audit from start to end, and its verdict under the office's limits or without any."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from numpy.random import Generator

from offstat.core.arrays import Floats
from offstat.core.errors import counted, listing
from offstat.core.parallel import Pool
from offstat.core.progress import announce
from offstat.io.table import Table
from offstat.protect.outputs.limits import Verdict
from offstat.results.display import number, percent
from offstat.workflow.audit.amounts import rebuilt_amounts
from offstat.workflow.audit.files import Files
from offstat.workflow.audit.findings import Finding, Restoration
from offstat.workflow.audit.matching import Knowledge, Matches, match
from offstat.workflow.audit.ordering import order_findings
from offstat.workflow.audit.recognising import is_serial
from offstat.workflow.audit.registers import Register
from offstat.workflow.audit.restoring import label_findings, restorations
from offstat.workflow.audit.result import Audit
from offstat.workflow.job import Limits


def run_audit(
    files: Files,
    intruders: Sequence[Knowledge],
    register: Table | None,
    id: str | None,
    weights: Floats | None,
    rng: Generator,
    pool: Pool,
) -> Audit:
    """Restore what can be, and then match. `weights` are by the original's rows."""
    announce("Auditing the files")
    keys = list(dict.fromkeys(key for known in intruders for key in known.keys))
    restored, limits = (
        [*restorations(files, keys), *rebuilt_amounts(files, keys)],
        intruders[0].limits,
    )
    found = [x.finding(_gravity(x, keys, limits)) for x in restored]
    found += [*order_findings(files), *label_findings(files), *_identifiers(files, id, register)]
    for restoration in restored:
        if restoration.rows is not None:
            files = files.restored(restoration.column, restoration.rows)
    rows = {}
    for known in intruders:
        if any(x.rows is not None and x.column in known.keys for x in restored):
            known = known._replace(risks=None)
        listed = (
            None
            if register is None
            else Register.of(register, files, known.keys, known.amounts, id)
        )
        matches = match(files, known, listed, weights, rng, pool)
        found += _match_findings(files, known, matches, has_register=register is not None)
        rows[known.name or listing([*known.keys, *known.amounts])] = {
            "predicted": matches.predicted,
            "right_matches": matches.right,
            "singled_out": int(matches.is_right.sum()),
            "falsely_singled_out": int(matches.is_false.sum()),
        }
    against = "the respondents alone" if weights is None else "a simulated register"
    return Audit(
        origins=(
            *files.public.table.origins,
            *files.original.origins,
            *(register.origins if register else ()),
        ),
        found=found,
        matches=pd.DataFrame.from_dict(rows, orient="index").rename_axis("intruder"),
        restored=_count(restored),
        records=len(files),
        register=against if register is None else f"a register of {len(register):,} people",
    )


def _gravity(restoration: Restoration, keys: Sequence[str], limits: Limits | None) -> Verdict:
    """A restored key is put back, and the limits then judge it. Anything else undoes k."""
    is_put_back = restoration.rows is not None and restoration.column in keys
    return "review" if limits and (is_put_back or limits.least_group == 1) else "refuse"


def _count(restored: Sequence[Restoration]) -> int:
    """Each value once, however many ways lead to it."""
    total = 0
    for name in {x.column for x in restored}:
        own = [x for x in restored if x.column == name]
        blanks = [x for x in own if x.rows is not None]
        rows = {row for x in blanks if x.rows is not None for row in x.rows.tolist()}
        total += max([len(rows), *(x.values for x in blanks)])
        total += max((x.values for x in own if x.rows is None), default=0)
    return total


def _identifiers(files: Files, id: str | None, register: Table | None) -> Iterator[Finding]:
    """The `id`, or in another tool's file any column like it, with the original's values."""
    for name, column in files.columns.items():
        is_like_one = not files.public.cleared and is_serial(column.original)
        if (name == id or is_like_one) and np.mean(column.shown == column.true[files.source]) > 0.5:
            is_known = name == id or (register is not None and name in register.frame)
            text = f"The file holds {name}, which names every record."
            yield Finding(
                "identifier", name, "", len(files), "refuse" if is_known else "review", text
            )


def _match_findings(
    files: Files, known: Knowledge, matches: Matches, *, has_register: bool
) -> Iterator[Finding]:
    limits, records, columns = (
        known.limits,
        len(files.original),
        listing([*known.keys, *known.amounts]),
    )
    whose = "roster" if files.homes is not None else "row"

    def finding(check: str, count: int, verdict: Verdict, text: str) -> Finding:
        return Finding(
            check, columns, known.name, count, verdict, f"{known.name}: " * bool(known.name) + text
        )

    least = 2 if limits is None else limits.least_group
    rare = int(np.sum((matches.respondents > 0) & (matches.respondents < least)))
    right, false = int(matches.is_right.sum()), int(matches.is_false.sum())
    if limits is None:
        if right:
            text = (
                f"The register singles out {counted(right, 'record')} by the {whose}'s {columns}."
            )
            yield finding("singled out", right, "refuse", text)
        if rare > right:
            text = f"For {counted(rare, 'record')}, no other respondent fits the {whose}."
            yield finding("unique", rare, "review", text)
        return
    if rare:
        text = f"For {counted(rare, 'record')}, fewer than k = {least} respondents fit the {whose}."
        yield finding("k", rare, "refuse", text)
    # Where keys were changed at random, only a real register shows whether a claim deserves belief.
    is_intact = all(files.columns[key].fits(files.source).all() for key in known.keys)
    claims = right + false if is_intact or (has_register and right >= false) else 0
    for check, value, share in (
        ("correct", matches.right, limits.correct),
        ("claims", claims, limits.claims),
    ):
        if share is not None and value > share * records * (1 + 1e-9):
            what = "right matches" if check == "correct" else "matches to believe"
            text = f"There are {number(value)} {what}, and the limit is {number(share * records)}."
            if check == "claims" and value - 2 * matches.chance_claims <= share * records:
                text += " The simulated register's random errors could explain the excess."
                yield finding(check, round(value), "review", text)
            else:
                yield finding(check, round(value), "refuse", text)
    most = limits.record_risk if has_register else None
    if most is not None and (over := int(np.sum(matches.chance > most * (1 + 1e-9)))):
        text = f"For {counted(over, 'record')}, the risk is over {percent(most)}."
        yield finding("record_risk", over, "refuse", text)
