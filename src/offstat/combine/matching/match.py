"""`match_surveys`: the joint tables that two surveys of different people allow."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from scipy import special

from offstat.combine.matching import margins as fixed
from offstat.combine.matching.bounds import Bounder
from offstat.combine.matching.files import DesignNames, Files
from offstat.combine.matching.limits import Limits
from offstat.combine.matching.margins import Margins
from offstat.combine.matching.models import Folds
from offstat.combine.matching.networks import Graph
from offstat.combine.matching.result import Matching
from offstat.combine.matching.rules import Grid, Statement, partnered, split_rules
from offstat.core.checks import require_choice, require_list, require_names, which_rows
from offstat.core.draws import generator
from offstat.core.errors import InputError, advise, counted, listing
from offstat.core.parallel import Pool
from offstat.core.progress import announce
from offstat.io.files import TableLike
from offstat.release.inputs import DataLike
from offstat.results.display import percent

METHODS = ("cross_fitted", "plug_in", "network")
FEW_RECORDS = 30_000
"""With fewer, threads would only queue for the interpreter."""
RECORDS_A_LEVEL = 5
"""With fewer records than this for each level in a common cell, the plug-in is much too narrow."""


def match_surveys(
    a: DataLike,
    b: DataLike,
    *,
    y: Sequence[str],
    z: Sequence[str],
    common: Sequence[str],
    constraints: str | Sequence[str] = (),
    weight: str | None = None,
    strata: str | None = None,
    cluster: str | None = None,
    third: DataLike | None = None,
    method: Literal["cross_fitted", "plug_in", "network"] = "cross_fitted",
    graph: TableLike | None = None,
    seed: int | None = None,
    workers: int | None = None,
) -> Matching:
    """Bound the joint table of variables that two surveys of one population hold apart.

    No record has both, so the data fix only a range for each cell. The result gives that range,
    and fuses the files.

    Parameters
    ----------
    a, b
        The two surveys, of different people.
    y
        The column or columns of `a` to cross with `z`. An amount is cut into bands.
    z
        The column or columns of `b`.
    common
        Columns that both files have, with the same levels.
    constraints
        What is known besides: conditions that everyone meets, such as
        "job != 'employee' or income != 'none'", and inequalities between shares, such as
        "P(job == 'employee' | income == 'high') >= 0.5". In one text, put semicolons between them.
    weight
        The column of survey weights, in every file.
    strata, cluster
        The columns of the sample design, in every file.
    third
        A sample of the same population that has both `y` and `z`. It narrows the bounds.
    method
        `cross_fitted` gives confidence limits. `plug_in` is the formula at the observed shares, and
        `network` at those of Bayesian networks: neither allows for sampling error.
    graph
        For the `network` method, an expert's arcs in place of learnt ones: a table with columns
        `parent` and `child`.
    seed
        Makes the result repeatable.
    workers
        The number of threads; by default, one for each core if the files are large.
    """
    require_choice("method", method, METHODS)
    if graph is not None and method != "network":
        raise InputError("graph applies only with method='network'.")
    rng = generator(seed)
    names = require_names("common", common, least=0), require_names("y", y), require_names("z", z)
    texts = split_rules(constraints) if isinstance(constraints, str) else constraints or ()
    announce("Reading the files")
    files = Files.open((a, b, third), names, DesignNames(weight, strata, cluster))
    pool = Pool(1 if workers is None and files.weights.size < FEW_RECORDS else workers)
    rules = [Statement.of(text, files) for text in require_list("constraints", texts)]
    grid = Grid.of(files, rules)
    _require_partners(files, grid)
    comparison = fixed.compare_common(files)
    differing = listing(comparison.index[comparison["differs"]])
    notes, ratios, deviance, network = list[str](), None, None, None
    announce("Fitting the margins")
    if method == "cross_fitted":
        folds = Folds.of(files, rng)
        margins = Margins.cross_fitted(files, folds, (files.a.weights, files.b.weights), pool)
        margins = margins.possible(grid)
        ratios = fixed.density_ratios(files, folds) if differing else np.ones(files.weights.size)
    elif method == "plug_in":
        margins, deviance = _plug_in(files, grid, notes)
    else:
        network = Graph.learnt(files, rng) if graph is None else Graph.given(files, graph)
        margins = network.margins(files).possible(grid)
        margins = fixed.constrained(margins, grid, np.full(len(files.x), files.share_of_a))
    if differing:
        notes.append(
            f"The files differ in {differing} by more than chance. The table is for the two files "
            "pooled. If they should describe one population, check their weights."
        )
    announce("Bounding the cells")
    bounder = Bounder(files, margins, grid, ratios, pool)
    bounder.require_consistent()
    cells = np.eye(int(np.prod(files.shape))).reshape(-1, 1, *files.shape)
    limits = Limits.of(bounder, [np.broadcast_to(cell, grid.allowed.shape) for cell in cells])
    if conflicts := int(limits.conflicts(0.01 / len(cells)).sum()):
        raise InputError(
            f"In {counted(conflicts, 'cell')}, the third file lies outside what the other two and "
            "the constraints allow. Check that it has the same population and levels."
        )
    for note in notes:
        advise(note)
    return Matching(
        origins=files.origins,
        codebook=files.a.table.entries(files.y.names) | files.b.table.entries(files.z.names),
        method=method,
        rules=rules,
        limits=limits,
        common=comparison,
        deviance=deviance,
        graph=network,
        notes=notes,
    )


def _require_partners(files: Files, grid: Grid) -> None:
    """Refuse structural zeros that a record breaks whatever its unknown variable is."""
    cells = files.split(files.x.of_record)
    for side, (file, cell, own) in enumerate(zip("ab", cells, (files.y, files.z), strict=True)):
        place = grid.pattern[cell], own.of_record
        if (stranded := ~partnered(grid.allowed, side)[place]).any():
            first = place[0][stranded.argmax()], place[1][stranded.argmax()]
            alone = [text for text, x in grid.zeros if not partnered(x, side)[first]]
            texts = alone or [text for text, x in grid.zeros if partnered(~x, side)[first]]
            other = listing((files.z if file == "a" else files.y).names)
            raise InputError(
                f"Under {listing(map(repr, texts))}, no value of {other} is possible for "
                f"{which_rows(stranded)} of {file}. Correct the rules or the records."
            )


def _plug_in(files: Files, grid: Grid, notes: list[str]) -> tuple[Margins, float | None]:
    """The likeliest margins, and twice the log likelihood that the zeros cost. Adds to `notes`."""
    counts = fixed.tallies(files)
    sizes = [count.sum(axis=0) for count in counts]
    free = Margins.by_cell(files, *counts)
    is_thin = (sizes[0] < RECORDS_A_LEVEL * len(files.y)) | (
        sizes[1] < RECORDS_A_LEVEL * len(files.z)
    )
    if free.mass[is_thin].sum() > 0.1:
        notes.append(
            f"{percent(free.mass[is_thin].sum())} of the records are in common cells too small for "
            "the plug-in, whose bounds there are too narrow. Cells that one file lacks get the "
            f"widest bounds, and hold {percent(free.mass[~free.is_known].sum())}. Use the default "
            "method."
        )
    if not grid.zeros:
        return free, None
    margins = fixed.constrained(free, grid, sizes[0] / (sizes[0] + sizes[1]))
    deviance = 2 * sum(
        float((special.xlogy(count, before) - special.xlogy(count, after)).sum())
        for count, before, after in zip(
            counts, (free.p, free.q), (margins.p, margins.q), strict=True
        )
    )
    moved = int((margins.p != free.p).any(axis=0).sum())
    if moved and special.chdtrc(moved, deviance) < 0.001:
        notes.append(
            f"The data contradict the structural zeros: the deviance is {deviance:.1f} in "
            f"{counted(moved, 'common cell')}. The margins were moved to fit them."
        )
    return margins, deviance
