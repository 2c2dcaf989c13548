"""Maps on the page, and the layers that a result saves."""

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely

from offstat import read_shapes
from offstat.results import maps
from offstat.results.records import Records


def squares(side):
    x, y = np.divmod(np.arange(side**2), side)
    return read_shapes(geopandas.GeoDataFrame(geometry=shapely.box(x, y, x + 1, y + 1)))


@pytest.mark.parametrize("options", [{}, {"log": True}, {"centre": 1.0}])
def test_a_missing_value_is_shown_as_such(options):
    def svg(values):
        return maps.shaded(squares(2), values, "<b>", "", missing="Withheld", **options).svg

    assert "Withheld" not in svg([0, 0, 0, 0])
    assert "Withheld" in svg([0, 1, 500, np.nan])
    assert "<b>" not in svg([np.nan] * 4)


def test_a_large_map_is_drawn_as_pixels():
    drawn = maps.shaded(squares(50), np.arange(2500), "Count", "")
    assert drawn.svg.count("<path") < 50


def test_a_grid_takes_outlines_and_points():
    grid = ([[1, 2], [np.nan, 4]], (0, 2, 0, 2), "Density", "")
    bare, full = maps.image(*grid), maps.image(*grid, outlines=squares(2), points=np.ones((1, 2)))
    assert full.svg.count("<path") == bare.svg.count("<path") + 5


def test_a_result_saves_its_layers(tmp_path):
    class Mapped(Records):
        def layers(self):
            return {"areas": squares(2).with_columns(self.records)}

    result = Mapped(records=pd.DataFrame({"estimate": [1.5, 2, 3, 4]}, index=list("dcba")))
    result.save(tmp_path / "out")
    result.save(tmp_path / "out", force=True)
    saved = read_shapes(tmp_path / "out" / "areas.gpkg")
    assert saved.table.frame["estimate"].tolist() == [1.5, 2, 3, 4]
    assert saved.crs is None
