"""A graph as SVG, in layers with parents above their children."""

import html
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from offstat.core.arrays import Flags
from offstat.results.charts import BLUE, FAINT, GREY, shorten
from offstat.results.page import Chart
from offstat.stats.networks.graphs import topological

HEIGHT, STEP, LETTER, GAP, BEND = 26, 68, 7.4, 14, 2
ROW_WIDTH, PASSES = 700, 12
CAPTION = (
    "Variables that are not joined are related only through others. A line has no arrow if the "
    "other direction would fit as well. An arrow does not show a cause."
)


def draw_graph(names: Sequence[str], graph: Flags, directed: Flags) -> Chart:
    """Draw every arc, with a head if it is `directed`."""
    labels = [shorten(name) for name in names]
    widths = [LETTER * len(label) + 18 for label in labels]
    depths, paths = _depths(graph, widths), []
    for child, parent in np.argwhere(graph).tolist():
        # A long arc gets a point of its own in each layer that it passes.
        passed = range(depths[parent] + 1, depths[child])
        paths.append([parent, *range(len(depths), len(depths) + len(passed)), child])
        depths += passed
        widths += [BEND] * len(passed)
    x = _places(depths, widths, paths)
    y = [HEIGHT / 2 + 2 + STEP * depth for depth in depths]
    parts = [
        '<marker id="head" viewBox="0 0 8 8" refX="7" refY="4" markerWidth="6" markerHeight="6" '
        f'orient="auto"><path d="M0 0L8 4L0 8z" fill="{GREY}"/></marker>'
    ]
    for path in paths:
        parent, child = path[0], path[-1]
        # Arcs meet a box nearer to where they come from, which keeps their heads apart.
        start, end = (
            x[box] + widths[box] / 2.4 * np.tanh((x[other] - x[box]) / 130)
            for box, other in ((parent, path[1]), (child, path[-2]))
        )
        points = [(start, y[parent] + HEIGHT / 2)]
        points += [
            (x[point], y[point] + side * HEIGHT / 2) for point in path[1:-1] for side in (-1, 1)
        ]
        points += [(end, y[child] - HEIGHT / 2)]
        line = "L".join(f"{across:.1f} {down:.1f}" for across, down in points)
        head = ' marker-end="url(#head)"' * bool(directed[child, parent])
        parts.append(f'<path d="M{line}" fill="none" stroke="{GREY}" stroke-width="1.3"{head}/>')
    for node, label in enumerate(labels):
        parts.append(
            f'<rect x="{x[node] - widths[node] / 2:.1f}" y="{y[node] - HEIGHT / 2:.1f}" rx="5" '
            f'width="{widths[node]:.1f}" height="{HEIGHT}" fill="{FAINT}" stroke="{BLUE}"/>'
            f'<text x="{x[node]:.1f}" y="{y[node] + 4.5:.1f}">{html.escape(label)}</text>'
        )
    width = max(place + size / 2 for place, size in zip(x, widths, strict=True)) + 2
    height = max(y) + HEIGHT / 2 + 2
    arcs = "; ".join(f"{labels[path[0]]} and {labels[path[-1]]}" for path in paths) or "nothing"
    svg = (
        f'<svg role="img" aria-label="A graph that joins {html.escape(arcs)}." '
        f'width="{width:.0f}" height="{height:.0f}" style="min-width: {0.7 * width:.0f}px" '
        f'viewBox="0 0 {width:.0f} {height:.0f}" font-size="13" text-anchor="middle" '
        f'stroke-linejoin="round">{"".join(parts)}</svg>'
    )
    return Chart(svg, CAPTION)


def _depths(graph: Flags, widths: Sequence[float]) -> list[int]:
    """Each variable's layer. Those without any arc fill rows at the foot."""
    depths, order = np.zeros(len(graph), np.int64), topological(graph)
    for node in order:
        depths[node] = depths[graph[node]].max(initial=-1) + 1
    for node in order[::-1]:
        if graph[:, node].sum() > graph[node].sum():  # going down then shortens the arcs
            depths[node] = depths[graph[:, node]].min() - 1
    is_alone = ~(graph | graph.T).any(axis=1)
    filled = np.cumsum(np.add(widths, GAP)[is_alone])
    depths[is_alone] = depths[~is_alone].max(initial=-1) + 1 + (filled - filled[:1]) // ROW_WIDTH
    return [int(depth) for depth in depths]


def _places(depths: list[int], widths: list[float], paths: list[list[int]]) -> list[float]:
    """Move each point towards its neighbours, a layer at a time, keeping the layer apart."""
    layers, near = defaultdict(list), defaultdict(list)
    for point, depth in enumerate(depths):
        layers[depth].append(point)
    for upper, lower in (pair for path in paths for pair in pairwise(path)):
        near[upper].append(lower)
        near[lower].append(upper)
    x = np.zeros(len(depths))
    for turn in range(2 * PASSES):
        # At first only the layer just placed pulls, which undoes crossings; then both do.
        side = 0 if turn >= PASSES else 1 if turn % 2 else -1
        for depth in sorted(layers, reverse=bool(turn % 2)):
            wishes = {}
            for point in layers[depth]:
                pulls = [x[other] for other in near[point] if side in (0, depths[other] - depth)]
                wishes[point] = sum(pulls) / len(pulls) if pulls else x[point]
            layer = sorted(wishes, key=wishes.__getitem__)
            sizes = np.array([widths[point] + GAP for point in layer])
            packed = np.cumsum(sizes) - sizes / 2
            shifts = np.array([wishes[point] for point in layer]) - packed
            pushed = np.maximum.accumulate(shifts) + np.minimum.accumulate(shifts[::-1])[::-1]
            x[layer] = packed + pushed / 2
    return [float(place) for place in x - (x - np.divide(widths, 2)).min() + 2]
