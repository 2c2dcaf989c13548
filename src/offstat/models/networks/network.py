"""A network with its tables: what every network can do, whether learnt, published or read."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar, TypeAlias

import numpy as np
import pandas as pd

from offstat.core.arrays import Flags, Floats
from offstat.core.cells import find_cells
from offstat.core.checks import require_names
from offstat.core.errors import InputError, counted, listing
from offstat.core.secrecy import SecretLike
from offstat.io.bif import Family, bif_text, read_bif
from offstat.io.codebook import Blank
from offstat.io.files import PathLike
from offstat.io.folders import new_file
from offstat.models.networks import synthesis
from offstat.models.networks.constraints import place_of, require_no_cycle
from offstat.models.networks.drawing import draw_graph
from offstat.models.networks.nodes import GAP, Node
from offstat.release.inputs import DataLike, as_input
from offstat.release.release import Release
from offstat.release.steps import Recoding
from offstat.release.steps.recoding import in_order
from offstat.results.page import Page, Section
from offstat.results.posterior import estimates, tails
from offstat.results.result import Result, json_rows
from offstat.stats.networks.graphs import compelled, parents
from offstat.stats.networks.inference import Evidence, Model

Conditions: TypeAlias = Mapping[str, object]

MOST_READ = 2000


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Network(Result):
    """A graph of categorical variables, with each one's distribution given its parents."""

    nodes: Sequence[Node]
    model: Model
    OPTIONS: ClassVar[tuple[str, ...]] = ("query", "sample")

    @property
    def names(self) -> list[str]:
        """The variables."""
        return [node.name for node in self.nodes]

    @property
    def arcs(self) -> pd.DataFrame:
        """One row an arc: `parent` and `child`."""
        children, sources = np.nonzero(self.model.graph)
        names = pd.Index(self.names)
        return pd.DataFrame({"parent": names[sources], "child": names[children]})

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """By variable, its distribution: one row for each combination of its parents' levels."""
        return {
            node.name: pd.DataFrame(
                table.reshape(-1, table.shape[-1]),
                self._cells(parents(self.model.graph, child)),
                node.index,
            )
            for child, (node, table) in enumerate(zip(self.nodes, self.model.tables, strict=True))
        }

    def query(
        self, target: str | Sequence[str], *, given: Conditions | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """The distribution of a variable under some conditions: one row for each of its levels.

        Parameters
        ----------
        target
            The variable whose distribution is wanted. In Python, a list gives a joint table.
        given
            The query's conditions: by variable, a level or a list of levels.
        level
            The probability of the query's intervals.
        """
        upper_tail = tails(level)[1]
        targets = [place_of(name, self.names) for name in require_names("target", target)]
        if not isinstance(given, Mapping | None):
            raise InputError("given must map variables to levels, such as {'sex': 'female'}.")
        places = {place_of(name, self.names): x for name, x in (given or {}).items()}
        evidence = {place: self.nodes[place].find(x) for place, x in places.items()}
        if both := [self.names[x] for x in targets if x in evidence]:
            raise InputError(
                f"{both[0]!r} is both the target and a condition. Make it one of them."
            )
        shares, log_chance = self.model.query(targets, evidence)
        if log_chance == -np.inf:
            raise InputError(
                f"The network gives no chance to {self._spelt(self._impossible(evidence))}, so "
                "these conditions are impossible. Change one of them."
            )
        return self._answer(targets, evidence, shares, log_chance, upper_tail)

    def log_probability(self, data: DataLike) -> "pd.Series[float]":
        """The log probability of each record's known values, on the input's index."""
        table = as_input(data, columns=self.names, allows=[Recoding]).table
        codes, _, of_record = find_cells([x.encode(table) for x in self.nodes])
        logs = self.model.log_probabilities(np.maximum(codes, 0))
        for row in np.flatnonzero((codes == GAP).any(axis=1)):
            known = {x: [code] for x, code in enumerate(codes[row].tolist()) if code != GAP}
            logs[row] = self.model.query([], known)[1]
        return pd.Series(logs[of_record], table.frame.index, name="log_probability")

    def sample(self, n: int, *, secret: SecretLike | None = None) -> Release:
        """Draw synthetic records, as a release.

        Parameters
        ----------
        n
            Draw this many synthetic records, as a release.
        secret
            Makes the synthetic records repeatable. By default it is fresh.
        """
        return synthesis.drawn(self.nodes, self.model, n, secret, origins=self.origins)

    def write_bif(self, path: PathLike, *, force: bool = False) -> None:
        """Write the network as a BIF file. Unless it is a published one, that is confidential."""
        with new_file(Path(path), force=force, inputs=self.origins) as draft:
            draft.write_text(self._bif(), encoding="utf-8")

    def save(self, folder: PathLike, *, force: bool = False) -> None:
        """Write the tables, the report and `network.bif`, for the owner's eyes only."""
        self.save_with(Path(folder), lambda _: {"network.bif": self._bif()}, force=force)

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """The share of each level of each variable."""
        if level not in self._summaries:  # it takes a query for each variable
            parts = {
                x.name: self.query(x.name, level=level).iloc[:, :4].set_axis(x.levels)
                for x in self.nodes
            }
            self._summaries[level] = pd.concat(parts, names=["variable", "level"])
        return self._summaries[level].copy()

    @cached_property
    def _summaries(self) -> dict[float, pd.DataFrame]:
        return {}

    def finding(self) -> str:
        return (
            f"The network joins {counted(len(self.nodes), 'variable')} by "
            f"{counted(len(self.arcs), 'arc')}."
        )

    def overview(self) -> pd.DataFrame:
        return self.arcs.assign(directed=self._directed()[self.model.graph])

    def frames(self) -> Mapping[str, pd.DataFrame]:
        return {"arcs": self.overview()}

    def as_json(self) -> dict[str, object]:
        return {**super().as_json(), "arcs": json_rows(self.overview())}

    def page(self) -> Page:
        sections = [self._graph(), self._shares()]
        return Page(title="Bayesian network", finding=self.finding(), sections=sections)

    def _answer(
        self, targets: list[int], evidence: Evidence, shares: Floats, log_chance: float, tail: float
    ) -> pd.DataFrame:
        """Bare tables do not say how well they are known."""
        unknown = np.full(shares.size, np.nan)
        return estimates(self._cells(targets), shares, unknown, unknown, unknown)

    def _directed(self) -> Flags:
        return compelled(self.model.graph)

    def _graph(self) -> Section:
        return Section("Graph", [draw_graph(self.names, self.model.graph, self._directed())])

    def _shares(self) -> Section:
        rows = [(node.name, label) for node in self.nodes for label in node.labels]
        index = pd.MultiIndex.from_tuples(rows, names=["variable", "level"])
        table = 100 * self.summary().set_axis(index).dropna(axis=1)
        return Section("Shares of each level (%)", [table])

    def _cells(self, variables: Sequence[int]) -> pd.Index:
        sides = [self.nodes[x].index for x in variables] or [pd.Index(["all"])]
        return sides[0] if len(sides) == 1 else pd.MultiIndex.from_product(sides)

    def _impossible(self, evidence: Evidence) -> Evidence:
        """As few of the conditions as are impossible together."""
        for place in list(evidence):
            rest = {x: levels for x, levels in evidence.items() if x != place}
            evidence = rest if self.model.query([], rest)[1] == -np.inf else evidence
        return evidence

    def _spelt(self, evidence: Evidence) -> str:
        return listing(
            f"{self.names[x]} = {' or '.join(self.nodes[x].levels[i] for i in levels)}"
            for x, levels in evidence.items()
        )

    def _bif(self) -> str:
        names, graph = self.names, self.model.graph
        return bif_text(
            [
                Family(node.name, node.levels, [names[x] for x in parents(graph, child)], table)
                for child, (node, table) in enumerate(
                    zip(self.nodes, self.model.tables, strict=True)
                )
            ]
        )


def read_network(path: PathLike) -> Network:
    """Read a Bayesian network from a BIF file, to query it or draw records from it.

    Parameters
    ----------
    path
        The file.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError("Give the path of a BIF file.")
    families = read_bif(Path(path))
    if len(families) > MOST_READ:
        raise InputError(f"The network is past the limit of {MOST_READ:,} variables.")
    names = [family.name for family in families]
    graph, tables, nodes = np.zeros((len(names), len(names)), np.bool_), [], []
    for child, (name, levels, sources, table) in enumerate(families):
        places = [names.index(x) for x in sources]
        graph[child, places] = True
        tables.append(table.transpose([*np.argsort(places), len(places)]))
        blanks = (Blank.NOT_APPLICABLE,) * (levels[-1] == Blank.NOT_APPLICABLE)
        values = in_order(list(levels[: len(levels) - len(blanks)]))
        nodes.append(Node(name=name, values=values, blanks=blanks))
    require_no_cycle(graph, names, "The file's arcs")
    return Network(origins=(Path(path).resolve(),), nodes=nodes, model=Model.of(graph, tables))
