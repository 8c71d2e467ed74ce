import jax
import jax.numpy as jnp
import numpy as np
import pytest
import solver_oracle as oracle
from numpy.testing import assert_allclose
from solver_oracle import NAMES

import jaxbandit as jb
from jaxbandit.core.platforms import enable_x64
from jaxbandit.families.builtin import FAMILIES

SIZE = 2000  # one shape for all tests, so that each function compiles once


def problem_of(name, means, sigma=1.0):
    if name == "gaussian":
        return jb.Gaussian(means, sigma=sigma * jnp.ones(SIZE))
    return FAMILIES[name](means)


def reference(kind, name, *fields):
    cases = [{"sigma": 1.0, **case} for case in oracle.REFERENCE[kind] if case["family"] == name]
    return [np.resize(np.array([case[field] for case in cases], float), SIZE) for field in fields]


def fuzz(name, seed=0):
    rng = np.random.default_rng(seed)
    levels = oracle.log_uniform(rng, 1e-10, 30 if name == "exponential" else 1e3, SIZE)
    return oracle.hard_means(name, rng, SIZE), oracle.rounded(levels)


def _slopes(bound, problem, level):
    """The derivatives in the mean and the level, in reverse and then in forward mode."""

    def function(means, level):
        return bound(problem.replace(means=means), level)

    at, one, zero = (problem.means, level), jnp.ones(SIZE), jnp.zeros(SIZE)
    reverse = jax.vjp(function, *at)[1](one)
    return reverse, [jax.jvp(function, at, moved)[1] for moved in ((one, zero), (zero, one))]


slopes = jax.jit(_slopes, static_argnums=0)


def assert_slopes(found, by_mean, by_level):
    for mode in found:
        for value, expected in zip(mode, (by_mean, by_level)):
            known = np.isfinite(expected)
            # At an end of the range, the reference has no slope.
            assert np.isfinite(value)[known | (expected is by_level)].all()
            assert_allclose(np.asarray(value)[known], expected[known], rtol=5e-3, atol=3e-6)


@pytest.mark.parametrize("name", NAMES)
def test_kl_matches_the_reference(name):
    p, q, sigma, expected = reference("kl", name, "p", "q", "sigma", "value")
    assert_allclose(jb.kl(problem_of(name, p, sigma), q), expected, rtol=1e-4)
    assert_allclose(oracle.kl(name, p, q, sigma), expected, rtol=1e-9)


@pytest.mark.parametrize("name", NAMES)
def test_kl_of_close_and_distant_means(name):
    p, q = fuzz(name)[0], fuzz(name, seed=1)[0]
    shrink = oracle.log_uniform(np.random.default_rng(2), 1e-7, 0.9, SIZE)
    q[::2] = oracle.rounded(p * (1 - shrink))[::2]
    assert_allclose(jb.kl(problem_of(name, p), q), oracle.kl(name, p, q), rtol=1e-5)


@pytest.mark.parametrize("name", NAMES)
def test_bounds_match_the_reference(name):
    mean, level, sigma, *ends = reference(
        "kl_bounds", name, "mean", "level", "sigma", "lower", "upper"
    )
    for upper, bound in enumerate((jb.kl_lower, jb.kl_upper)):
        found = bound(problem_of(name, mean, sigma), level)
        assert_allclose(found, ends[upper], rtol=1e-5, atol=1e-6)
        slow = oracle.bound(name, mean, level, upper, sigma)
        assert_allclose(slow, ends[upper], rtol=1e-9, atol=1e-15)


@pytest.mark.parametrize("name", NAMES)
def test_bounds_at_hard_means_and_levels(name):
    mean, level = fuzz(name)
    for upper, bound in enumerate((jb.kl_lower, jb.kl_upper)):
        found, expected = (
            bound(problem_of(name, mean), level),
            oracle.bound(name, mean, level, upper),
        )
        assert_allclose(found, expected, rtol=1e-5, atol=1e-6 if name == "gaussian" else 1e-16)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_derivatives_in_both_modes(name):
    mean, level, sigma, *expected = reference(
        "kl_bounds", name, "mean", "level", "sigma", "d_upper_d_mean", "d_upper_d_level"
    )
    assert_slopes(slopes(jb.kl_upper, problem_of(name, mean, sigma), level), *expected)

    mean, level = fuzz(name)
    for upper, bound in enumerate((jb.kl_lower, jb.kl_upper)):
        q = oracle.bound(name, mean, level, upper)
        with np.errstate(all="ignore"):
            inside = oracle.variance(name, mean) > 0
            by_level = np.where(inside, oracle.variance(name, q) / (q - mean), np.nan)
            by_mean = by_level * oracle.natural_gap(name, mean, q)
        assert_slopes(slopes(bound, problem_of(name, mean), level), by_mean, by_level)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bernoulli", "poisson"])
def test_float64(name):
    mean, level = fuzz(name)
    with enable_x64():
        for upper, bound in enumerate((jb.kl_lower, jb.kl_upper)):
            found = np.asarray(bound(problem_of(name, mean), level))
            assert_allclose(found, oracle.bound(name, mean, level, upper), rtol=1e-10, atol=1e-16)


def test_bernoulli_bounds_at_the_edges():
    means = np.resize([0, 0.5, 0.9, 1], SIZE)
    for level, lower, upper in [
        (0.2, [0, 0.212911, 0.621608, 0.818731], [0.181269, 0.787089, 0.994489, 1]),
        (0, means[:4], means[:4]),
        (1e-36, means[:4], means[:4]),
        (np.inf, 0, 1),
    ]:
        levels = np.full(SIZE, level)
        assert_allclose(jb.kl_lower(jb.Bernoulli(means), levels)[:4], lower, atol=1e-6)
        assert_allclose(jb.kl_upper(jb.Bernoulli(means), levels)[:4], upper, atol=1e-6)


@pytest.mark.parametrize("differentiate", [jax.jacfwd, jax.jacrev])
def test_an_infinite_slope_is_nan_and_spoils_no_other(differentiate):
    def values(means, level):
        arms = jb.Bernoulli(means)
        return jnp.stack(
            [jb.kl_upper(arms, level), jb.kl_lower(arms, level), jb.kl(arms, level + 0.5)]
        )

    means, level = jnp.array([0, 1, 0.5, 0.5]), jnp.array([0.2, 0.2, 0, 1e-3])
    jacobians = np.array(jax.jit(differentiate(values, (0, 1)))(means, level))
    assert not jacobians[..., ~np.eye(4, dtype=bool)].any()
    by_mean, by_level = np.diagonal(jacobians, axis1=-2, axis2=-1)
    nan, shrunk = np.nan, np.exp(-0.2)
    assert_allclose(by_mean[:, :3], [[nan, 0, 1], [0, nan, 1], [nan, nan, 0]], atol=1e-6)
    expected = [[shrunk, 0, nan], [0, -shrunk, nan], [1 / 0.3, -1 / 0.7, 0]]
    assert_allclose(by_level[:, :3], expected, rtol=1e-5, atol=1e-6)
    assert np.isfinite([by_mean[:, 3], by_level[:, 3]]).all()


def test_a_level_far_below_a_poisson_mean_leaves_the_mean():
    found = jb.kl_upper(jb.Poisson(np.full(SIZE, 1e20)), np.full(SIZE, 1e-30))
    assert_allclose(found, 1e20, rtol=1e-6)


def test_a_constant_arm_has_no_width_and_an_infinite_divergence():
    problem = problem_of("gaussian", np.ones(SIZE), sigma=0.0)
    assert_allclose(jb.kl_upper(problem, np.resize([0, 3, np.inf], SIZE)), 1)
    assert_allclose(jb.kl(problem, np.resize([1, 2], SIZE))[:2], [0, np.inf])


class OwnPoisson(jb.Poisson):
    def kl(self, p, q):
        return q - p + p * jnp.log(p / q)


@pytest.mark.slow
def test_a_users_divergence_gets_bounds_and_derivatives():
    rng = np.random.default_rng(0)
    mean, level = (oracle.rounded(rng.uniform(0.2, 5, SIZE)) for _ in range(2))
    q = oracle.bound("poisson", mean, level, upper=True)
    assert_allclose(jb.kl_upper(OwnPoisson(mean), level), q, rtol=1e-5)
    lower = oracle.bound("poisson", mean, level, upper=False)
    assert_allclose(jb.kl_lower(OwnPoisson(mean), level), lower, rtol=1e-5, atol=3e-6)
    by_level = q / (q - mean)
    assert_slopes(
        slopes(jb.kl_upper, OwnPoisson(mean), level), by_level * np.log(q / mean), by_level
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jb.kl_upper(jb.Bernoulli([0.5]), -1), "level must not be negative"),
        (lambda: jb.kl_lower(jb.Bernoulli([0.5]), np.nan), "level must not be negative or NaN"),
        (lambda: jb.kl(jb.Bernoulli([0.5]), 1.5), r"q must be .* \[0, 1\]"),
        (lambda: jb.kl(jb.Poisson([1, 2]), [1, 2, 3]), "do not broadcast"),
        (lambda: jb.kl([0.5], 0.4), "problem must be arms"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_bad_traced_input_gives_nan():
    bounds = jax.jit(lambda means, level: jb.kl_upper(jb.Poisson(means), level))
    found = bounds(jnp.array([-1.0, 1, 1]), jnp.array([1.0, -1, 1]))
    assert np.isnan(found).tolist() == [True, True, False]
