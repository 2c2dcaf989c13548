import numpy as np
import pytest
from scipy import special

from offstat import InputError
from offstat.core.draws import dirichlet, log_beta, occupied_tables
from offstat.core.secrecy import Secret


def assert_mean(draws, expected):
    assert np.all(
        np.abs(np.mean(draws, 0) - expected) <= 4 * np.std(draws, 0) / np.sqrt(len(draws))
    )


@pytest.mark.parametrize(
    ("customers", "a"), [(0, 1.0), (1, 0.1), (30, 5.0), (5000, 0.7), (900, 40.0)]
)
def test_tables_have_the_moments_of_their_bernoulli_sum(customers, a):
    rng, chance = np.random.default_rng(1), a / (a + np.arange(customers))
    draws = np.array([occupied_tables(customers, a, rng) for _ in range(20_000)])
    assert_mean(draws, round(chance.sum(), 12))
    assert_mean((draws - chance.sum()) ** 2, np.sum(chance * (1 - chance)))


def test_tiny_shapes_do_not_underflow():
    rng, shape = np.random.default_rng(2), np.array([1e-4, 2e-4, 1e-4])
    assert_mean([dirichlet(shape, rng) for _ in range(5000)], shape / shape.sum())
    assert_mean(
        [log_beta(1e-3, 50.0, rng) for _ in range(5000)],
        special.digamma(1e-3) - special.digamma(50.001),
    )


def test_a_secret_repeats_by_purpose_and_is_fresh_by_default(secret):
    key = Secret.of(secret)
    assert (key.uniforms("a", 9) == Secret.of(secret).uniforms("a", 9)).all()
    assert (key.uniforms("a", 9) != key.uniforms("b", 9)).all()
    assert Secret.of(None) != Secret.of(None)
    assert secret not in repr(key)
    assert_mean(key.uniforms("a", 10_000), 0.5)


@pytest.mark.parametrize("weak", [42, "password", b"12345678"])
def test_a_short_secret_is_refused(weak):
    with pytest.raises(InputError, match="128 bits"):
        Secret.of(weak)
