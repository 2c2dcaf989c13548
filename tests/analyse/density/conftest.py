import numpy as np
import pandas as pd
import pytest
import shapely

import offstat


@pytest.fixture(scope="session")
def homes():
    """Two round towns; most of the first one's homes are old."""
    rng = np.random.default_rng(1)
    is_first = rng.random(4000) < 0.5
    points = np.where(is_first[:, None], [0, 0], [4, 1]) + rng.standard_normal((4000, 2))
    old = rng.random(4000) < np.where(is_first, 0.8, 0.1)
    return pd.DataFrame({"x": points[:, 0], "y": points[:, 1], "old": old})


@pytest.fixture
def cells(homes):
    return homes.assign(**homes[["x", "y"]].round())


@pytest.fixture
def layer():
    def make(geometry, crs=None, **columns):
        table = offstat.Table.of(pd.DataFrame(columns, index=range(len(geometry))))
        return offstat.read_shapes(offstat.Shapes(table, np.array(geometry, object)), crs=crs)

    return make


@pytest.fixture
def tiles(layer, homes):
    """Squares of a given side and shift over the towns, with their true counts."""

    def make(side, shift=0.0):
        x, y = np.arange(-6, 9, side) + shift, np.arange(-6, 7, side) + shift
        x, y = (axis.ravel() for axis in np.meshgrid(x, y))
        boxes = shapely.box(x, y, x + side, y + side)
        inside = shapely.contains_xy(boxes[:, None], homes["x"], homes["y"])
        return layer(
            boxes, count=inside.sum(axis=1), old=(inside & homes["old"].values).sum(axis=1)
        )

    return make
