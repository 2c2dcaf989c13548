import numpy as np
import pytest
from scipy import sparse

from offstat.stats.cholesky import SparseCholesky


def precision(seed, ridge=0.3):
    """The Laplacian of a random graph, which is singular without its ridge."""
    edges = sparse.random_array((30, 30), density=0.1, rng=np.random.default_rng(seed))
    edges = edges + edges.T
    return sparse.diags_array(edges.sum(axis=0) + ridge) - edges


@pytest.mark.parametrize("matrix", [precision(1), precision(1, 5), precision(2)])
def test_a_factor_agrees_with_dense_algebra_after_any_update(matrix):
    factor = SparseCholesky(precision(1))
    factor.update(matrix)
    dense, right = matrix.toarray(), np.random.default_rng(0).normal(size=(30, 3))
    assert factor.log_determinant == pytest.approx(np.linalg.slogdet(dense)[1])
    assert factor.solve(right) == pytest.approx(np.linalg.solve(dense, right))
    assert factor.solve(right[:, 0]) == pytest.approx(np.linalg.solve(dense, right[:, 0]))
    root = factor.colour(np.eye(30))
    assert root @ root.T == pytest.approx(np.linalg.inv(dense))
    assert factor.whiten(right) == pytest.approx(root.T @ right)


def test_draws_have_the_mean_and_variance_of_the_precision():
    covariance, right = np.linalg.inv(precision(1).toarray()), np.ones((30, 4000))
    draws = SparseCholesky(precision(1)).draw(right, np.random.default_rng(0))
    scores = (draws - covariance @ right) / np.sqrt(np.diag(covariance))[:, None]
    assert np.abs(scores.mean(axis=1)).max() < 4 / np.sqrt(4000)
    assert np.abs(scores.var(axis=1) - 1).max() < 4 * np.sqrt(2 / 4000)


@pytest.mark.parametrize("ridge", [0, -0.01, np.nan])
def test_a_matrix_that_is_not_positive_definite_is_refused(ridge):
    with pytest.raises(np.linalg.LinAlgError):
        SparseCholesky(precision(1, ridge))
    factor = SparseCholesky(precision(1))
    before = factor.solve(np.ones(30))
    with pytest.raises(np.linalg.LinAlgError):
        factor.update(precision(1, ridge))
    assert (factor.solve(np.ones(30)) == before).all()


def test_a_factor_with_other_entries_leaves_the_first_as_it_was():
    first = SparseCholesky(precision(1))
    upper = sparse.triu(3 * precision(1, 2), format="csc").sorted_indices()
    for factor, matrix in (
        (first.with_entries(upper.data), 3 * precision(1, 2)),
        (first, precision(1)),
    ):
        inverse = np.linalg.inv(matrix.toarray())
        assert factor.solve(np.eye(30)) == pytest.approx(inverse)
        assert factor.inverse_diagonal() == pytest.approx(np.diag(inverse))
        assert factor.log_determinant == pytest.approx(-np.linalg.slogdet(inverse)[1])
    with pytest.raises(np.linalg.LinAlgError):
        first.with_entries(sparse.triu(precision(1, -0.01), format="csc").sorted_indices().data)
