"""The answer of `check_output`, and the safer version of the request."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from offstat.core.checks import require_number
from offstat.core.errors import InputError, UnsafeError
from offstat.core.secrecy import Secret, SecretLike
from offstat.io.files import PathLike
from offstat.io.table import Table
from offstat.protect.outputs import remedy, reports
from offstat.protect.outputs.evidence import Evidence, examine, verdict_on, with_received
from offstat.protect.outputs.limits import Verdict, worst
from offstat.protect.outputs.matching import Matched, keys_of
from offstat.protect.outputs.rebuilding import Rebuilt
from offstat.protect.outputs.request import Request
from offstat.protect.outputs.store import Store, locked
from offstat.release.release import Release
from offstat.results.page import Page
from offstat.results.posterior import exact
from offstat.results.result import Result, json_rows, write_page

REQUESTER_REPORT = "requester.html"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class OutputCheck(Result):
    """The verdict on a request. `evidence` also counts what `store` holds for the `requester`."""

    OPTIONS = ("safer",)

    request: Request
    evidence: Evidence
    matched: Matched
    keys: "pd.Index[Any]"
    """What the store knows the records by."""
    store: Path | None
    requester: str

    @property
    def verdict(self) -> Verdict:
        """One of "pass", "review" and "refuse"."""
        return worst(reason.verdict for reason in self._reasons)

    @property
    def reasons(self) -> list[str]:
        """Why the request does not pass, gravest first."""
        return [reason.for_checker for reason in self._reasons]

    @property
    def variables(self) -> pd.DataFrame:
        """How well each confidential column can be rebuilt, and the verdict on it."""
        rows, evidence = {}, self.evidence
        for name in (column.name for column in self.request.confidential):
            whole = evidence.rebuilt.get(name, Rebuilt(np.nan, r2_known=1.0))
            best, part = evidence.best.get(name, (whole, None))
            exposed = {row for x in evidence.exposures if x.variable == name for row in x.rows}
            rows[name] = {
                "verdict": verdict_on(name, self.request, evidence),
                **whole._replace(r2=best.r2, scale=best.scale)._asdict(),
                "exposed": len(exposed),
                "among": part.name if part else "",
            }
        table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("variable")
        return table.drop(columns=["is_coincidence", "is_curved"])

    @property
    def records(self) -> pd.DataFrame:
        """The records that are exposed one by one, by key, with the test that found each."""
        keys, found = keys_of(self.matched.data, self.matched.key), self.evidence.exposures
        sizes = [x.rows.size for x in found]
        columns = {"test": [x.kind for x in found], "variable": [x.variable for x in found]}
        columns["output"] = [x.output for x in found]
        rows = np.concatenate([np.zeros(0, np.int64), *(x.rows for x in found)])
        index = pd.Index(keys[rows].to_flat_index(), name="record", tupleize_cols=False)
        return pd.DataFrame(
            {n: np.array(x, object).repeat(sizes) for n, x in columns.items()}, index
        )

    def safer(
        self,
        *,
        store: PathLike | None = None,
        requester: str | None = None,
        cap: float | None = None,
        secret: SecretLike | None = None,
    ) -> Release:
        """Make a version of the outputs that passes.

        In memory it also has the key and the known columns; `save` writes those only if asked.

        Parameters
        ----------
        store
            The office's folder of earlier answers. The same request gets the same answer from it.
        requester
            Whose earlier answers count against this one. Those with no name count for all.
        cap
            The R² to stay under; by default, the limit for review.
        secret
            Fixes the noise. By default it is fresh.
        """
        folder = self.store if store is None else Path(store)
        if folder is None:
            raise InputError(
                "Give store, the folder in which the office keeps its answers. Without one, a "
                "request could be repeated and its noise averaged away."
            )
        request, key, limits = self.request, Secret.of(secret), self.request.limits
        if cap is not None:
            cap = require_number("cap", cap, least=0.01, most=limits.refuse_r2)
            request = request._replace(limits=limits._replace(review_r2=cap))
        with locked(folder, self.keys, request) as opened:
            answer = self._answer(opened, request, requester or self.requester, key)
        return self._release(answer)

    def requester_report(self, path: PathLike, *, force: bool = False) -> None:
        """Write the page for the requester, which quotes no value and no measure of the data."""
        write_page(self._requester_page(), Path(path), force=force, inputs=self.origins)

    def save(self, folder: PathLike, *, force: bool = False) -> None:
        """Write the checker's tables and report, and `requester.html` to send on."""
        texts = {REQUESTER_REPORT: self._requester_page().html()}
        self.save_with(Path(folder), lambda _: texts, force=force)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Each column's R². It describes these records, and so has no sampling error."""
        return exact({str(name): r2 for name, r2 in self.variables["r2"].items()})

    def finding(self) -> str:
        return reports.finding(self.verdict, self.reasons, self.evidence.r2)

    @property
    def refusal(self) -> str | None:
        return "The outputs are refused." if self.verdict == "refuse" else None

    def overview(self) -> pd.DataFrame:
        table = self.variables
        idle = ["r2_known"] * (not self.request.known) + ["among"] * (len(self.request.parts) == 1)
        return table.drop(columns=idle).round(6)

    def frames(self) -> Mapping[str, pd.DataFrame]:
        records = {"records": self.records} if self.evidence.exposures else {}
        return {"variables": self.variables, **records}

    def as_json(self) -> dict[str, Any]:
        variables = json_rows(self.variables)
        return {
            "verdict": self.verdict,
            "reasons": self.reasons,
            "variables": variables,
        } | super().as_json()

    def page(self) -> Page:
        return reports.for_checker(
            self.finding(),
            self.reasons,
            self.overview(),
            self.records,
            self._notes(),
            self.request.limits,
        )

    @cached_property
    def _reasons(self) -> list[reports.Reason]:
        return reports.reasons(self.request, self.evidence)

    def _notes(self) -> list[str]:
        return reports.notes(self.request, self.evidence, self.matched.key, self.store is not None)

    def _requester_page(self) -> Page:
        return reports.for_requester(self.verdict, self._reasons, self.request)

    def _answer(self, store: Store, request: Request, requester: str, key: Secret) -> remedy.Answer:
        names = [sorted(x.name for x in part) for part in (request.confidential, request.known)]
        terms = repr([*names, len(request.parts), len(request.received), *request.limits])
        history = store.received(requester)
        now = with_received(request, history)
        for stored in store.answers():
            if (answer := stored.answer_to(request.outputs)) is None:
                continue
            if terms not in store.terms(stored.number, requester):
                if not remedy.passes(now, examine(remedy.answered(now, answer), in_full=False)):
                    raise UnsafeError(
                        "These outputs were answered before, and that answer does not pass on the "
                        "present terms. A second one could be averaged with it, so none is given."
                    )
                store.give(stored.number, requester, terms)
            return answer
        is_current = not history and self.store is None and request is self.request
        answer = remedy.safer(
            now, self.evidence if is_current else examine(now, in_full=False), key
        )
        if answer.hidden & store.hidden(requester):
            raise UnsafeError(
                "These outputs expose a record that an earlier request exposed. The two answers "
                "could be averaged, so no second one is given."
            )
        store.give(store.add(request.outputs, answer), requester, terms)
        return answer

    def _release(self, answer: remedy.Answer) -> Release:
        data, labels = self.matched.data, self.matched.labels
        kept = dict.fromkeys(
            [*filter(None, [self.matched.key]), *(x.name for x in self.request.known)]
        )
        table = data.select(name for name in kept if all(x.name != name for x in answer.outputs))
        outputs = {x.name: labels.get(x.name, x.values) for x in answer.outputs}
        frame = pd.concat([table.frame, pd.DataFrame(outputs, table.frame.index)], axis=1)
        codebook = {**Table.of(frame).codebook, **table.codebook}
        table = replace(table, frame=frame, codebook=codebook, origins=self.origins)
        return Release(table, (answer.step,) if answer.step.columns else (), cleared=tuple(outputs))
