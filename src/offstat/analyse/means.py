"""`mean`: the population's mean of a column, overall or by group."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from offstat.analyse.copies import Needs
from offstat.analyse.domains import Domains, combined
from offstat.analyse.estimates import LEVEL_STEPS, Estimates, opened, run
from offstat.analyse.pooling import Found, Rows, Setting
from offstat.analyse.tabulation import read_classes
from offstat.core.chains import Sampling
from offstat.core.errors import listing
from offstat.core.parallel import Pool
from offstat.release.inputs import DataLike, as_input
from offstat.release.release import Release


@dataclass(frozen=True)
class Means:
    """The request for a column's mean in each domain."""

    column: str
    domains: Domains

    @classmethod
    def of(cls, release: Release, column: str, domains: Domains) -> "Means":
        """Check that the domains can be told apart."""
        as_input(release, columns=domains.classes, allows=LEVEL_STEPS)
        return cls(column, domains)

    @property
    def needs(self) -> Needs:
        by = list(self.domains.classes)
        return Needs(
            self.domains.levels, [self.column, *self.domains.numbers], [by] * (len(by) > 1)
        )

    def index(self, setting: Setting) -> "pd.Index[Any]":
        return combined(self.domains.sides(setting) or [pd.Index(["mean"], name="quantity")])

    def fit(self, setting: Setting, rows: Rows) -> Found:
        size, domain, y = (
            len(self.index(setting)),
            self.domains.of_rows(setting, rows),
            rows.numbers[self.column],
        )
        used = (domain >= 0) & ~np.isnan(y)
        record, weights, domain, y = rows.record[used], rows.weights[used], domain[used], y[used]
        total = np.bincount(domain, weights, size)
        total = np.where(total > 1e-12, total, np.nan)
        means = np.bincount(domain, weights * y, size) / total
        influence = np.nan_to_num(weights * (y - means[domain]) / total[domain])
        count = setting.sample.weights.size
        variance = setting.variances(
            sparse.csr_array((influence, (record, domain)), shape=(count, size))
        )
        if (clustering := setting.clustering) is not None:
            alike = clustering.correlation(self.column, of_number=True)
            variance = variance * (
                1 + (clustering.size - 1) * alike * self.domains.agreement(setting)
            )
        records = np.bincount(domain, weights / setting.sample.weights[record], size).astype(
            np.float64
        )
        # One record gives a mean but no variance, and so no estimate that can be reported.
        means[records < 1.5] = np.nan
        return Found(means, variance, np.clip(records - 1, 1, setting.sample.freedom), records)


def mean(
    data: DataLike,
    *,
    column: str,
    by: Sequence[str] = (),
    weight: str | None = None,
    strata: str | None = None,
    cluster: str | None = None,
    cuts: Mapping[str, Sequence[float]] | None = None,
    sampling: Sampling = Sampling(),
    seed: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
) -> Estimates:
    """Estimate a column's mean in the population, allowing for a release's protection.

    Parameters
    ----------
    data
        A release, its folder, or unprotected records.
    column
        A number, even if it is published in bands. Records without it are left out.
    by
        Columns whose groups each get a mean. A group needs two records.
    weight, strata, cluster
        The sample design. A release supplies its own.
    cuts
        For a numeric or banded column in `by`, the points at which groups start.
    sampling
        How many completed copies each chain draws.
    seed
        Makes the result repeatable.
    workers
        The number of threads; by default, one for each core.
    executor
        Runs the chains in place of threads.
    """
    domains = Domains(read_classes(by, cuts, None, least=0))
    release = opened(data, [column, *domains.classes], weight, strata, cluster)
    values = release.table.categories(column).values
    return run(
        release,
        Means.of(release, column, domains),
        cluster,
        title=f"Mean of {column}" + (f" by {listing(domains.classes)}" if domains.classes else ""),
        axis=f"Mean of {column}",
        are_shares=values.dtype.kind in "biuf" and bool(np.isin(values, [0, 1]).all()),
        sampling=sampling,
        seed=seed,
        pool=Pool(workers, executor),
    )
