"""`choose_release`: score candidate protections, and pick the most useful safe one."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from offstat.core.checks import require_choice, require_names
from offstat.core.parallel import ExecutorLike, Pool
from offstat.core.secrecy import Secret, SecretLike
from offstat.release.inputs import DataLike, as_input
from offstat.workflow.choice import Choice
from offstat.workflow.job import Columns, parse
from offstat.workflow.planning import Candidates, Plan, choose
from offstat.workflow.trottini import NormalChoice, choose_by_posteriors


def choose_release(
    data: DataLike,
    *,
    limits: Mapping[str, Any],
    keys: Sequence[str] = (),
    amounts: Sequence[str] = (),
    weight: str | None = None,
    population: float | None = None,
    candidates: Candidates = (),
    estimands: Sequence[Mapping[str, Any]] = (),
    keep: Sequence[str] = (),
    sensitive: Sequence[str] = (),
    exact: Sequence[str] = (),
    strata: str | None = None,
    cluster: str | None = None,
    household: str | None = None,
    design_weight: str | None = None,
    household_columns: Sequence[str] = (),
    publish_households: bool = False,
    id: str | None = None,
    pointers: Sequence[str] = (),
    applies: Mapping[str, str] | None = None,
    edits: Sequence[str] = (),
    derived: Mapping[str, str] | None = None,
    calibrate: Mapping[str, Any] | None = None,
    pseudo_design: bool = False,
    replicates: int = 0,
    scenarios: Sequence[Mapping[str, Any]] = (),
    method: Literal["microdata", "normal"] = "microdata",
    secret: SecretLike | None = None,
    seed: int | None = None,
    workers: int | None = None,
    executor: ExecutorLike | None = None,
) -> Choice | NormalChoice:
    """Score candidate protections, and pick the most useful of those that meet the limits.

    The result's `.release` is None if no candidate is safe, and `.refusal` then says why.

    Parameters
    ----------
    data
        The confidential records. For method "normal", one row a candidate.
    limits
        As in a job file, such as `correct` and `claims` as shares, and `k` (3 unless given).
        For method "normal", `iek` and `rdh`.
    keys
        The columns that an intruder may know.
    amounts
        Numeric columns to protect and publish, which an intruder may know too.
    weight, population
        The survey weight, or the size of the population.
    candidates
        Each with a `name` and `steps`, as in a job file; or a mapping from names to steps or to
        releases of `data`. By default, a ladder of recodings and values of k.
    estimands
        The tables, figures and regressions that analysts need, as in a job file. By default, the
        keys' two-way tables and the amounts' means by each key.
    keep
        Columns to publish as they are.
    sensitive
        Columns to keep, and whose diversity to report.
    exact
        Columns to keep even though they look like identifiers, free text or exact amounts.
    strata
        The sample's strata, which are published as a locked key unless stand-ins replace them.
    cluster, household
        Group numbers. By default only their effect on variances is published.
    design_weight
        The weight before calibration. If the weight must be averaged, this part of it is kept.
    household_columns
        Columns that a household's members must share. Those that they do share are found anyway.
    publish_households
        Publish the households under new numbers. The limits then apply to their rosters.
    id
        The person's number, in the file or in the household. It ties a record's draws to it.
    pointers
        Columns that hold the id of another member, such as a spouse. They are numbered afresh.
    applies
        By column, the condition under which it has a value, such as "age >= 16".
    edits
        Conditions that every record meets, and must still meet once it is protected.
    derived
        By column, the formula that gives it from others. It is worked out again after protection.
    calibrate
        Margins to rake the published weight to, as in a job file.
    pseudo_design
        Publish pseudo-strata and pseudo-clusters in place of the design.
    replicates
        Publish this many replicate weights in place of the design.
    scenarios
        Further intruders, each with a `name`, `keys`, and any `amounts` and `limits`.
    method
        "microdata", or "normal" for the paper's rule on normal posteriors.
    secret
        At least 128 bits, to repeat PRAM's draws and, without `seed`, the whole run.
    seed
        Makes the scores repeatable.
    workers
        The number of threads; by default, one for each core.
    executor
        Runs the chains and candidates in place of threads.
    """
    require_choice("method", method, ("microdata", "normal"))
    if method == "normal":
        return choose_by_posteriors(as_input(data, columns=[], allows=[]).table, limits)
    lists = {"keys": keys, "amounts": amounts, "keep": keep, "sensitive": sensitive, "exact": exact}
    lists |= {"household_columns": household_columns, "pointers": pointers, "edits": edits}
    columns = {
        **{name: require_names(name, value, least=0) for name, value in lists.items()},
        **{"weight": weight, "population": population, "design_weight": design_weight},
        **{"strata": strata, "cluster": cluster, "household": household, "id": id},
        **{"publish_households": publish_households, "calibrate": calibrate or {}},
        **{"pseudo_design": pseudo_design, "replicates": replicates},
        **{"applies": applies or {}, "derived": derived or {}},
    }
    plan = Plan(parse(columns, Columns, "the arguments"), limits, candidates, estimands, scenarios)
    return choose(data, plan, Secret.of(secret), seed, Pool(workers, executor))
