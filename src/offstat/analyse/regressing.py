"""`regress`: linear and logistic regressions that allow for a release's protection."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from offstat.analyse.domains import Domains
from offstat.analyse.estimates import Estimates, as_sample, run
from offstat.analyse.regression import Errors, Family, Regression
from offstat.analyse.tabulation import read_classes
from offstat.core.chains import Sampling
from offstat.core.errors import advise, listing
from offstat.core.parallel import ExecutorLike, Pool
from offstat.io.formula import parse_formula
from offstat.release.inputs import DataLike


def regress(
    data: DataLike,
    *,
    formula: str,
    family: Family = "gaussian",
    by: Sequence[str] = (),
    weight: str | None = None,
    strata: str | None = None,
    cluster: str | None = None,
    replicates: Sequence[str] = (),
    replicate_scale: float | None = None,
    cuts: Mapping[str, Sequence[float]] | None = None,
    errors: Errors | None = None,
    unflagged: bool = False,
    sampling: Sampling = Sampling(),
    seed: int | None = None,
    workers: int | None = None,
    executor: ExecutorLike | None = None,
) -> Estimates:
    """Fit a linear or logistic regression, allowing for a release's protection.

    Parameters
    ----------
    data
        A release, its folder, or unprotected records.
    formula
        As in "log(pay) ~ age + sex * region". A number enters as one even if it is published in
        bands; C(x) gives its categories. Records that lack a value are left out.
    family
        "gaussian" or "linear" for least squares; "binomial" or "logistic" for log odds.
    by
        Columns whose groups each get their own fit.
    weight, strata, cluster
        The sample design. A release supplies its own.
    replicates
        Columns of replicate weights in place of strata and clusters, or a pattern such as "rep*".
    replicate_scale
        What multiplies the replicates' sum of squares. By default it is inferred from them.
    cuts
        For a numeric or banded column in `by`, the points at which groups start.
    errors
        By default, errors are design-based if there is a design, PRAM or noise; else classical.
    unflagged
        Leave out the groups that a microaggregation flagged. The fit to the rest is exact.
    sampling
        How many completed copies each chain draws.
    seed
        Makes the result repeatable.
    workers
        The number of threads; by default, one for each core.
    executor
        Runs the chains in place of threads.
    """
    model, domains = parse_formula(formula), Domains(read_classes(by, cuts, None, least=0))
    columns = [*(factor.column for factor in model.factors), *domains.classes]
    release = as_sample(
        data, columns, weight, strata, cluster, replicates, replicate_scale, is_linear=True
    )
    request = Regression.of(release, model, domains, family, errors, cluster)
    request, outcome = replace(request, is_unflagged=unflagged), request.outcome.name
    result = run(
        release,
        request,
        cluster,
        title=f"{'Logistic' if request.is_logistic else 'Linear'} regression of {outcome}",
        axis="Coefficient" + (" (log odds)" if request.is_logistic else ""),
        sampling=sampling,
        seed=seed,
        pool=Pool(workers, executor),
    )
    terms = result.index.get_level_values("term")
    if left_out := terms.difference(terms[~np.isnan(result.found.estimate)]).tolist():
        advise(f"Left out {listing(left_out)}, which the data do not determine.")
    return result
