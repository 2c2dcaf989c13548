"""Synthetic records from a network, as a release."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from offstat.core.arrays import Flags, Floats
from offstat.core.cells import find_cells, side_by_side
from offstat.core.checks import require_whole
from offstat.core.secrecy import Secret, SecretLike
from offstat.io.limits import require_size
from offstat.io.table import Table
from offstat.models.networks.nodes import Node
from offstat.models.networks.publishable import Publishable
from offstat.release.release import Release
from offstat.release.steps.networks import LEAST_IN_CELL, Copying, NetworkSynthesis, Privacy
from offstat.stats.networks.graphs import parents
from offstat.stats.networks.inference import Model


def drawn(
    nodes: Sequence[Node],
    model: Model,
    n: int,
    secret: SecretLike | None,
    origins: tuple[Path, ...],
    privacy: Privacy | None = None,
) -> Release:
    """Draw `n` records. Known draws would show the tables far better than the records do."""
    size, key, names = require_whole("n", n), Secret.of(secret), [node.name for node in nodes]
    require_size("The sample", size, len(nodes))
    # With the same draws, two networks that differ by a person would differ just by that person.
    tables = hashlib.sha256(b"".join(table.tobytes() for table in model.tables)).hexdigest()
    codes = model.draw(size, lambda x: key.uniforms(f"network {tables} {x}", size))
    table = Table.from_categories({x.name: x.column(codes[:, i]) for i, x in enumerate(nodes)})
    codebook = {x.name: replace(x.entry, kind=table.variable(x.name).kind) for x in nodes}
    step = NetworkSynthesis(
        parents={x: tuple(names[j] for j in parents(model.graph, i)) for i, x in enumerate(names)},
        levels={node.name: tuple(node.levels) for node in nodes},
        privacy=privacy,
    )
    return Release(replace(table, codebook=codebook, origins=origins).with_case_kept(), (step,))


def smoothed(public: Publishable, graph: Flags) -> Model:
    """Tables in which it hardly matters whether a cell holds nobody, one person or two.

    Such a cell gets up to one record, according to what the child's two-way tables with each
    parent predict. Their own small cells are treated in the same way.
    """

    def filled(variables: list[int], shares: Floats) -> Floats:
        counts = public.imputed_table(variables)
        is_small = public.table(variables) < LEAST_IN_CELL
        # The row's total must not show the small cells either, so it adds up their fillings.
        table = np.where(is_small, shares, counts)
        for _ in range(2):
            expected = table.sum(axis=-1, keepdims=True) * shares
            table = np.where(is_small, expected / (1 + expected), counts)
        return table

    tables = []
    for child, size in enumerate(public.levels):
        sources = parents(graph, child)
        table = filled([child], np.full(size, 1 / size))
        margin = guess = table / table.sum()
        for parent in sources:
            table = filled([parent, child], margin)
            guess = guess[..., None, :] * table / table.sum(axis=1, keepdims=True) / margin
            guess /= guess.sum(axis=-1, keepdims=True)
        tables.append(filled([*sources, child], guess) if len(sources) > 1 else table)
    return Model.of(graph, tables)


def with_copy_rates(release: Release, public: Publishable) -> Release:
    """The release with how often it copies. Exact rates are no part of a private mechanism."""
    (step,) = release.mechanism
    assert isinstance(step, NetworkSynthesis)
    real, size = public.completed(), len(public.codes)
    synthetic = side_by_side([node.encode(release.table) for node in public.nodes])
    cell = find_cells(np.concatenate([real, synthetic])).of_record
    holders = np.bincount(cell[:size], minlength=cell.max() + 1)[cell]
    others = {"": holders[size:], "real_": holders[:size] - 1}
    rates = {whose: (np.mean(n > 0), np.mean(n == 1)) for whose, n in others.items()}
    measures = {
        f"{whose}{kind}copies": float(rate)
        for whose, pair in rates.items()
        for kind, rate in zip(("", "unique_"), pair, strict=True)
    }
    if step.privacy is None:
        copies, real_copies = (
            Copying(any=round(float(x), 3), unique=round(float(y), 3)) for x, y in rates.values()
        )
        unit = 10 ** max(len(str(size)) - 2, 0)
        most = math.ceil(size / unit) * unit
        step = msgspec.structs.replace(
            step, most_records=most, copies=copies, real_copies=real_copies
        )
    return replace(release, mechanism=(step,), measures=measures)
