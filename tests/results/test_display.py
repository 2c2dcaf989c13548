import itertools

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb

from offstat.results import charts, maps
from offstat.results.display import estimate_in, number, shown
from offstat.results.words import headings

# Machado, Oliveira and Fernandes (2009), at full severity, on linear RGB
DEUTERANOPIA = [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]]
PROTANOPIA = [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]]
TO_XYZ = np.array([[0.412, 0.358, 0.180], [0.213, 0.715, 0.072], [0.019, 0.119, 0.950]])


def least_distance(colours, eye):
    """Between any two, in CIELAB."""
    linear = np.array([to_rgb(x) for x in colours]) ** 2.2
    x, y, z = np.cbrt(TO_XYZ @ (eye @ linear.T).clip(0, 1) / TO_XYZ.sum(axis=1)[:, None])
    seen = np.column_stack([116 * y, 500 * (x - y), 200 * (y - z)])
    return min(np.linalg.norm(a - b) for a, b in itertools.combinations(seen, 2))


@pytest.mark.parametrize("eye", [DEUTERANOPIA, PROTANOPIA])
def test_colour_blind_readers_can_tell_the_colours_apart(eye):
    assert least_distance([*charts.SERIES, charts.GREY], eye) > 20
    assert least_distance(maps.STEPS, eye) > 20
    assert least_distance(["#009e73", "#707a84", "#cc79a7"], eye) < 20  # green, grey and pink


def summary(*figures):
    return pd.DataFrame([figures], columns=["estimate", "lower", "upper"])


def test_figures_have_the_digits_that_their_interval_calls_for():
    narrow, wide = summary(100.234, 100.071, 100.397), summary(756272933.1, 683418280, 829127586)
    assert estimate_in(narrow, 0) == "100.23 (95% interval 100.07 to 100.40)"
    assert shown(narrow, 1).rows == [["100.23", "100.07", "100.40"]]
    assert estimate_in(wide, 0) == "756,000,000 (95% interval 683,000,000 to 829,000,000)"
    assert number(-3.21e-8) == "-3.21e-08"
    assert shown(pd.DataFrame({"p": [0.04, 1.0]}), 2).rows == [["0.04"], ["1.00"]]


def test_only_our_own_headings_are_reworded():
    assert headings(["estimate", "sd", "lower", "upper"])[1:3] == ["std. error", "lower 95%"]
    assert headings(["lower", "net_pay", "p_value"]) == ["lower", "net_pay", "p-value"]


def test_long_labels_that_differ_at_the_end_stay_distinct():
    stem = "Highest level of education that the respondent completed = "
    assert len({charts.folded(stem + x, charts.ROW_LETTERS) for x in ("primary", "degree")}) == 2
