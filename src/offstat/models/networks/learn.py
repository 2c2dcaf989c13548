"""`learn_network`: one model of all a survey's variables."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Literal, TypeVar, get_args

import numpy as np
import pandas as pd

from offstat.core.arrays import Codes, Floats
from offstat.core.cells import side_by_side
from offstat.core.checks import (
    require_choice,
    require_list,
    require_names,
    require_number,
    require_rising,
    require_whole,
)
from offstat.core.draws import generator
from offstat.core.errors import InputError, advise, listing
from offstat.io.categories import Categories
from offstat.io.scales import LEAST_NUMBERS
from offstat.io.table import Table
from offstat.models.networks.constraints import Arcs, place_of, read_order, read_rules
from offstat.models.networks.fitting import Criterion, Learner, Method, Prior
from offstat.models.networks.learnt import LearntNetwork
from offstat.models.networks.nodes import GAP, Node, read_node
from offstat.models.networks.survey import Survey
from offstat.release import steps
from offstat.release.design import measure_clustering
from offstat.release.inputs import DataLike, as_input
from offstat.release.release import Release
from offstat.stats.networks.graphs import parents

Setting = TypeVar("Setting")

MOST_VARIABLES = 300


def learn_network(
    data: DataLike,
    *,
    alpha: float | Sequence[float] | None = None,
    columns: Sequence[str] = (),
    weight: str | None = None,
    cluster: str | None = None,
    levels: Mapping[str, Sequence[str | float]] | None = None,
    cuts: Mapping[str, Sequence[float]] | None = None,
    bands: int = 4,
    missing: Literal["impute", "drop"] = "impute",
    required: Arcs = (),
    forbidden: Arcs = (),
    tiers: Sequence[Sequence[str]] = (),
    most_parents: int | None = None,
    method: Method = "order",
    order: Sequence[str] = (),
    rounds: int | None = None,
    choose_by: Criterion = "score",
    prior: Prior = "unit",
    seed: int | None = None,
) -> LearntNetwork:
    """Learn a Bayesian network of a survey, to query, to draw records from, or to publish.

    Parameters
    ----------
    data
        The records.
    alpha
        The prior's weight in records, or several to choose from. By default it is raised from 1
        while the score rises.
    columns
        The variables. By default, every column but those of the design, and record numbers.
    weight
        The column of survey weights.
    cluster
        The column of households or other clusters, whose records are not independent.
    levels
        By column, all its levels, in order. Such a column is never cut into bands.
    cuts
        By numeric column, the values at which a new band starts.
    bands
        About how many bands a number gets if it has no cuts.
    missing
        Whether missing values are imputed, or their records are left out.
    required, forbidden
        Arcs, each a parent and a child, that the graph must have and must not have.
    tiers
        Groups of variables. No arc leads from a later group to an earlier one.
    most_parents
        A limit on each variable's parents.
    method
        "order" searches among orders, and ends exactly if there are few variables; "exact" always
        does. "k2" and "exhaustive" are the paper's searches within one order. "given" takes the
        required arcs as the graph.
    order
        For "k2" and "exhaustive": all the variables, parents first. By default, as the columns.
    rounds
        The rounds of the order search, in place of five and the exact finish.
    choose_by
        How alpha is chosen: by the score, or as in the paper, by the accuracy of classification.
    prior
        For the tables: "unit" adds one record to each row; the paper's "bdeu", alpha in all.
    seed
        Makes the search and the imputations repeatable.
    """
    require_choice("method", method, get_args(Method))
    require_choice("choose_by", choose_by, get_args(Criterion))
    require_choice("prior", prior, get_args(Prior))
    require_choice("missing", missing, ("impute", "drop"))
    if require_names("order", order, least=0) and method not in ("k2", "exhaustive"):
        raise InputError("order is for the methods k2 and exhaustive. For others, give tiers.")
    alphas, bands, rng = _alphas(alpha), require_whole("bands", bands, least=2), generator(seed)
    names = require_names("columns", columns, least=0)
    release = as_input(data, columns=[*names, weight, cluster], allows=[steps.Step])
    weight, cluster = weight or release.design.weight, cluster or release.design.cluster
    of_design = {weight, cluster, *release.design.names}
    names = names or _variables(release.table, of_design)
    if not 1 <= len(names) <= MOST_VARIABLES:
        raise InputError(f"A network takes 1 to {MOST_VARIABLES} variables. Name them in columns.")
    as_input(release, columns=[weight], allows=steps.WEIGHT_STEPS)
    table = as_input(release, columns=names, allows=[steps.Recoding]).table
    listed, edges = _by_column("levels", levels, names), _by_column("cuts", cuts, names)
    if both := listed.keys() & edges.keys():
        raise InputError(f"Give {min(both)!r} either levels or cuts.")
    edges = {x: _inner_edges(x, numbers) for x, numbers in edges.items()}
    read = [
        read_node(table, x, levels=listed.get(x), cuts=edges.get(x), bands=bands) for x in names
    ]
    nodes, codes = [node for node, _ in read], side_by_side([column for _, column in read])
    weights = None if weight is None else table.positives(weight)
    effects = np.ones(len(names))
    if cluster is not None or release.design.effects is not None:
        known = {node.name: (node, column) for node, column in read}
        effects = _design_effects(release, known, table.weights(weight), cluster)
    if missing == "drop":
        is_whole = (codes != GAP).all(axis=1)
        if not is_whole.any():
            raise InputError(
                "Every record has a missing value. Impute them, or name fewer columns."
            )
        codes, weights = codes[is_whole], None if weights is None else weights[is_whole]
    sizes = np.array([len(node.levels) for node in nodes], np.int64)
    rules = read_rules(
        names, sizes, required=required, forbidden=forbidden, tiers=tiers, most_parents=most_parents
    )
    learner = Learner(
        method=method,
        rules=rules._replace(allowed=rules.required) if method == "given" else rules,
        order=read_order(order, names, rules)
        if method in ("k2", "exhaustive")
        else np.argsort(sizes),
        rounds=None if rounds is None else require_whole("rounds", rounds, least=0),
        alphas=alphas,
        criterion=choose_by,
        prior=prior,
    )
    learner.require_feasible(sizes)
    survey = Survey(codes=codes, levels=sizes, weights=weights, effects=effects)
    fit, survey = learner.learn(survey, rng)
    counts = [survey.table([*parents(fit.graph, x), x]) for x in range(len(names))]
    return LearntNetwork(
        origins=table.origins,
        codebook={node.name: node.entry for node in nodes},
        nodes=nodes,
        model=learner.model(fit.graph, counts, fit.alpha),
        survey=survey,
        learner=learner,
        fit=fit,
        dropped=len(table) - len(codes),
    )


def _variables(table: Table, of_design: set[str | None]) -> list[str]:
    """Bands of the records' own numbers would only show the file's order."""
    names = [name for name in table.frame.columns if name not in of_design]
    if serial := [name for name in names if _is_serial(table.frame[name])]:
        advise(
            f"The records are numbered by {listing(serial)}, which the network leaves out. To "
            "choose the variables, give columns."
        )
    return [name for name in names if name not in serial]


def _is_serial(column: "pd.Series[int]") -> bool:
    return (
        column.dtype.kind in "iu"
        and len(column) >= LEAST_NUMBERS
        and column.is_unique
        and int(column.max()) - int(column.min()) < 2 * len(column)
    )


def _alphas(alpha: object) -> list[float]:
    if alpha is None:
        return []
    given = [alpha] if isinstance(alpha, Real | str) else require_list("alpha", alpha)
    return sorted({require_number("alpha", x, least=1e-6, most=1e6) for x in given})


def _by_column(
    argument: str, settings: Mapping[str, Setting] | None, names: Sequence[str]
) -> dict[str, Setting]:
    if not isinstance(settings, Mapping | None):
        raise InputError(f"{argument} must give a list for each of some columns.")
    return {names[place_of(name, names)]: x for name, x in (settings or {}).items()}


def _inner_edges(name: str, cuts: object) -> list[float]:
    return [x for x in require_rising(f"cuts for {name}", cuts) if np.isfinite(x)]


def _design_effects(
    release: Release, known: Mapping[str, tuple[Node, Codes]], weights: Floats, cluster: str | None
) -> Floats:
    """Each variable's design effect: measured on the clusters, or as the release states it."""
    clustering = release.design.effects
    if cluster is not None:
        columns = {
            name: Categories.with_blanks(codes.astype(np.int64), node.index)
            for name, (node, codes) in known.items()
        }
        groups = release.table.groups(cluster)
        if groups.size < 2:
            raise InputError(f"Column {cluster!r} has only one cluster. Leave cluster out.")
        clustering = measure_clustering(columns, {}, weights, None, groups.codes)
    assert clustering is not None
    return np.maximum([clustering.unstratified.get(x, clustering.size) for x in known], 1.0)
