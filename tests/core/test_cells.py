import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from offstat.core.cells import ANY, find_cells, sum_matches


def codes(width):
    return arrays(
        np.int32, st.tuples(st.integers(1, 25), st.just(width)), elements=st.integers(ANY, 3)
    )


@given(st.integers(1, 4).flatmap(codes))
def test_cells_are_the_distinct_rows(rows):
    cells = find_cells(rows)
    assert len(cells.size) == len(np.unique(rows, axis=0))
    assert (cells.codes[cells.of_record] == rows).all()
    assert cells.size.sum() == len(rows)


def test_a_table_too_large_to_number_is_no_obstacle():
    rows = np.random.default_rng(1).integers(0, 10**6, (500, 30), dtype=np.int32)
    assert (find_cells(np.vstack([rows, rows])).size == 2).all()


@given(codes(3), codes(3), arrays(np.bool_, (3, 4)))
def test_matches_equal_a_direct_comparison(queries, rows, reach):
    values = np.arange(2.0 * len(rows)).reshape(-1, 2)
    reached = reach[np.arange(3), rows]
    q = queries[:, None]
    matches = ((q == rows) | (rows == ANY) | ((q == ANY) & reached)).all(axis=2)
    assert (sum_matches(queries, rows, values, list(reach)) == matches @ values).all()
