"""Finding the records of one file that are the same person."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from offstat.combine.linkage import report
from offstat.combine.linkage.blocking import Blocking
from offstat.combine.linkage.candidates import find_candidates, with_decided
from offstat.combine.linkage.comparisons import Comparer
from offstat.combine.linkage.counts import expected_unseen, lost_share, with_unseen
from offstat.combine.linkage.duplicates import Mixture
from offstat.combine.linkage.evidence import Scales
from offstat.combine.linkage.files import Files
from offstat.combine.linkage.groups import CERTAIN, form_groups, implied_links, score_groups
from offstat.combine.linkage.partitions import LEAST_ODDS, Partitions, sample_partitions
from offstat.combine.linkage.patterns import Vectors
from offstat.combine.linkage.result import Paired
from offstat.core.arrays import Ints
from offstat.core.chains import Sampling
from offstat.core.checks import require_number, which_rows
from offstat.core.draws import generator
from offstat.core.errors import ConvergenceError, InputError, counted
from offstat.core.parallel import ExecutorLike, Pool
from offstat.core.progress import announce
from offstat.io.files import TableLike
from offstat.release.inputs import DataLike
from offstat.results.page import Page, Section
from offstat.results.posterior import Posterior

MODEL_ERROR = 1.0
"""The data cannot tell a twin from a renamed duplicate, so the count of people is given a further
standard deviation, of this many times the expected wrong decisions."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Duplicates(Paired):
    """One file's records, grouped into people. The links are all the pairs within a group."""

    ERROR_SPREAD = 1.0

    group: Ints
    posterior: Posterior
    """Draws of `people`: how many different ones the file holds."""

    @cached_property
    def records(self) -> pd.DataFrame:
        """On the input's index: `id`, `person` (numbered from 1), and that person's `records`."""
        columns = {"id": self.files.ids[0].array, "person": self.group + 1}
        frame = pd.DataFrame(columns, self.files.tables[0].frame.index)
        return frame.assign(records=np.bincount(self.group)[self.group])

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """The links made, the false and missed ones expected, and the number of people."""
        return self._summary(self.posterior.summary(level), level)

    def frames(self) -> Mapping[str, pd.DataFrame]:
        return {"records": self.records, **super().frames()}

    def finding(self) -> str:
        return (
            f"Put {counted(self.group.size, 'record')} into "
            f"{counted(int(self.group.max()) + 1, 'group')}, one a person, with "
            f"{counted(len(self.links), 'link')}. {self._errors()} The expected errors may be "
            "off severalfold."
        )

    def page(self) -> Page:
        sizes = pd.Series(np.bincount(self.group), name="records").value_counts().sort_index()
        sections = [
            Section("Estimates", [self.summary(), "A link is any two records of one group."]),
            Section("Groups by size", [sizes.to_frame("groups")]),
            *report.sections(self),
        ]
        return Page(title="Duplicates", finding=self.finding(), sections=sections)


def deduplicate(
    data: DataLike,
    *,
    fields: Sequence[str] | Mapping[str, str],
    id: str | None = None,
    links: TableLike | None = None,
    non_links: TableLike | None = None,
    threshold: float = 0.5,
    review_cost: float = 0.1,
    breadth: int = 8,
    sampling: Sampling = Sampling(),
    seed: int | None = None,
    workers: int | None = None,
    executor: ExecutorLike | None = None,
) -> Duplicates:
    """Group the records of one file that are the same person, keeping housemates apart.

    Parameters
    ----------
    data
        The file.
    fields
        The columns to compare, or a mapping from each to its kind: name, text, code, date,
        number, category, or auto to infer it.
    id
        The column that names the records. By default the index does.
    links, non_links
        Pairs known to be one person, or two: tables with columns id_a and id_b.
    threshold
        Merge two groups if the mean probability of the pairs between them is above this.
    review_cost
        What a clerk's review costs, if a wrong decision costs 1.
    breadth
        Half the most records in one block. More finds a few more links, and takes longer.
    sampling
        The chains that give the probabilities. More are added until they agree.
    seed
        Makes the result repeatable.
    workers
        Threads to use; by default, all cores.
    """
    require_number("threshold", threshold, least=0, most=1)
    require_number("review_cost", review_cost, least=0, most=0.5)
    rng, pool = generator(seed), Pool(workers, executor)
    files = Files.open({"data": data}, id, fields)
    records, width = files.fields.codes.shape
    forced, barred = files.decided("links", links), files.decided("non_links", non_links)
    forced = implied_links(records, forced, barred)
    blocking = Blocking.of(files.fields, breadth)
    _require_distinct(blocking)

    comparer = Comparer.of(files.fields, rng)
    pairs, tally, notes = find_candidates(blocking, comparer, pool)
    announce("Learning the weights")
    mixture = Mixture.fit(comparer, tally)
    pairs = with_decided(pairs, comparer, forced, barred, exclusive=False)
    vectors, vector = Vectors.among(pairs.packed, width)
    odds = mixture.odds(vectors, vector, pairs.chance)
    counts = np.bincount(vector, odds / (1 + odds), len(vectors)).astype(np.float64)
    lost = lost_share(blocking, notes, mixture.duplicates, vectors, counts, rng)
    odds[: len(forced)] = CERTAIN
    kept = odds > 1.01 * LEAST_ODDS
    left, right = pairs.left[kept], pairs.right[kept]

    announce("Grouping the records")
    alone = odds[kept] / (1 + odds[kept])
    start = form_groups(records, left, right, alone, 0.5, len(forced), barred)
    unseen = float(odds[~kept].sum()) + expected_unseen(counts.sum(), lost, 2 * len(odds))

    def grouped(drawn: Partitions) -> Duplicates:
        probability, people = drawn
        probability[: len(forced)] = 1
        group = form_groups(records, left, right, probability, threshold, len(forced), barred)
        repeats = records - people
        # In a large group a lost pair seldom matters, as other pairs join its records.
        hidden = unseen * (repeats.mean() / max(probability.sum(), 1)) ** 2
        scored = score_groups(group, left, right, probability, review_cost)
        doubt = (
            np.abs(scored.linked - scored.probability).sum()
            * repeats.mean()
            / max(probability.sum(), 1)
        )
        repeats = with_unseen(repeats, hidden, records - 1, rng) + rng.normal(
            0, MODEL_ERROR * doubt, repeats.shape
        )
        return Duplicates(
            origins=files.origins,
            files=files,
            scales=Scales(comparer, mixture.duplicates, mixture.relatives),
            scored=scored,
            unseen=unseen,
            group=group,
            posterior=Posterior({"people": np.clip(np.rint(records - repeats), 1, records)}),
        )

    with ConvergenceError.presented(grouped):
        return grouped(sample_partitions(left, right, odds[kept], start, sampling, rng, pool))


def _require_distinct(blocking: Blocking) -> None:
    fields = blocking.fields
    if fields.are_vague() or set(fields.kinds) == {"category"}:
        raise InputError(
            "These fields cannot tell a duplicate from a stranger who is alike by chance. Add a "
            "name, a date of birth or an address."
        )
    crowded = blocking.crowded & (fields.coincidences() < 1)
    if crowded.any():
        raise InputError(
            f"Groups of over {blocking.most_alike} records are equal on every field, in "
            f"{which_rows(crowded)}. Keep one of each, or blank the values that are placeholders."
        )
