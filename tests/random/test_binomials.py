"""The binomial and the multinomial against SciPy's, for counts from 0 to 2⁶³ − 1."""

import contextlib

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxbandit as jb
from jaxbandit.core.precision import using_64_bits
from jaxbandit.random.binomials import binomial_quantile

KEY, DRAWS, LARGEST = jax.random.key(0), 2**14, 2**63 - 1
TAILS = np.geomspace(1e-10, 0.5, 400)

quantile = jax.jit(binomial_quantile)


@pytest.mark.parametrize(
    ("bits", "error", "most"),
    [(using_64_bits, 0.002, 10**12), (contextlib.nullcontext, 0.01, 10**6)],
)
def test_quantiles_out_to_the_far_tails(bits, error, most):
    """No sample could show these errors. Each level lies in its quantile's step, or nearly."""
    counts = np.array([1, 2, 7, 20, 39, 40, 41, 60, 120, 1000, 10**4, most])[:, None, None]
    means = np.array([1e-12, 1e-3, 0.5, 3, 9.9, 10.1, 12, 19.9, 30, 500, np.inf])[:, None]
    with bits():
        p = np.asarray(jax.numpy.minimum(means / counts, 0.5))
        tails = np.asarray(jax.numpy.asarray(TAILS))
        arguments = np.broadcast_arrays(tails, counts, p)
        low, high = (np.asarray(quantile(arguments[0], x, *arguments[1:])) for x in (False, True))
    law = stats.binom(counts, p.astype(float))
    steps = (law.cdf(low - 1), law.cdf(low)), (law.sf(high), law.sf(high - 1))
    for start, end in steps:
        assert np.all(start <= tails * (1 + error) + 1e-12)
        assert np.all(end >= tails * (1 - error) - 1e-12)


def test_huge_counts_give_exact_integers():
    p = np.array([0, 1, 1e-18, 1 - 2.0**-53, 0.3])
    with using_64_bits():
        found = np.asarray(jb.random.binomial(KEY, np.full((DRAWS, 1), LARGEST), p))
    assert found.dtype == np.int64
    assert np.all(found[:, 0] == 0) and np.all(found[:, 1] == LARGEST)
    for rare, mean in ((found[:, 2], LARGEST * 1e-18), (LARGEST - found[:, 3], 1024)):
        assert abs(rare.mean() - mean) < 4 * (mean / DRAWS) ** 0.5
    assert stats.chisquare(np.bincount(found[:, 4] % 16)).pvalue > 1e-4


def test_a_count_that_jax_cannot_hold_gives_floats():
    assert jb.random.binomial(KEY, 2**31 - 1, 1.0) == 2**31 - 1
    found = jb.random.binomial(KEY, 2**31, 1.0)
    assert found.dtype == np.float32 and found == 2.0**31


def test_one_key_gives_draws_that_rise_with_the_count_and_the_chance():
    counts, chances = np.arange(200), np.linspace(0, 1, 101)
    draw = jax.vmap(jax.vmap(jb.random.binomial, (None, None, 0)), (None, 0, None))
    found = jax.jit(jax.vmap(lambda key: draw(key, counts, chances)))(jax.random.split(KEY, 8))
    assert np.all(np.diff(found, axis=1) >= 0) and np.all(np.diff(found, axis=2) >= 0)


def multinomials(count, weights):
    draw = jax.vmap(lambda key: jb.random.multinomial(key, count, weights))
    return np.asarray(draw(jax.random.split(KEY, DRAWS)))


def test_multinomial():
    weights = np.array([3, 0, 5, 2])
    found = multinomials(4, weights)
    assert_array_equal(found.sum(-1), 4)
    outcomes, seen = np.unique(found, axis=0, return_counts=True)
    expected = DRAWS * stats.multinomial(4, weights / 10).pmf(outcomes)
    assert stats.chisquare(seen, expected).pvalue > 1e-4


def test_a_rare_outcome_survives_a_count_in_float32():
    found = multinomials(10**13, [1e-12, 1, 1e-12, 2e-12])[:, [0, 2, 3]]
    assert_allclose(found.mean(0), [10, 10, 20], atol=4 * (20 / DRAWS) ** 0.5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jb.random.binomial(KEY, -1, 0.5), "not negative"),
        (lambda: jb.random.binomial(KEY, 2.5, 0.5), "whole number"),
        (lambda: jb.random.binomial(KEY, 2, 1.5), "p must be"),
        (lambda: jb.random.multinomial(KEY, 2, [0, 0]), "not all be 0"),
        (lambda: jb.random.multinomial(KEY, [2, 3], [1, 1]), "one count"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
