"""The samplers against SciPy's distributions, in the bulk and in the tails."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxbandit as jb
from jaxbandit.random import samplers
from jaxbandit.random.samplers import log_gamma_ratio

DRAWS = 2**18
LEVELS = np.array([1e-4, 1e-3, 0.01, *np.arange(0.05, 1, 0.1), 0.99, 0.999, 0.9999])
EXTREME_BITS = np.array([0, 1, 2**31 - 1, 2**31, 2**32 - 2, 2**32 - 1], np.uint32)


def _draw(sampler, key, parameters, **options):
    arguments = [jnp.full(DRAWS, value) for value in parameters] or [(DRAWS,)]
    return sampler(key, *arguments, **options)


_draw = jax.jit(_draw, static_argnums=0, static_argnames="at_least_one")


def draw(sampler, *parameters, **options):
    found = _draw(sampler, jax.random.key(1), tuple(map(float, parameters)), **options)
    return np.asarray(found, float)


def assert_follows(draws, law, levels=LEVELS):
    """The counts below each quantile are binomial. 1e-5 is about 4.4 standard errors."""
    assert np.isfinite(draws).all()
    points = law.ppf(levels)
    counts = np.searchsorted(np.sort(draws), points, side="right")
    low, high = stats.binom.interval(1 - 1e-5, len(draws), law.cdf(points))
    assert np.all((low <= counts) & (counts <= high))


@pytest.mark.parametrize(
    ("sampler", "law"),
    [
        (jb.random.uniform, stats.uniform()),
        (jb.random.normal, stats.norm()),
        (jb.random.exponential, stats.expon()),
    ],
)
def test_samplers_without_parameters(sampler, law):
    draws = draw(sampler)
    assert_follows(draws, law)
    assert abs(np.corrcoef(draws[1:], draws[:-1])[0, 1]) < 4 / DRAWS**0.5


@pytest.mark.parametrize("mean", [0, 1e-4, 0.3, 0.5, 0.9999, 1])
def test_bernoulli(mean):
    assert stats.binomtest(int(draw(jb.random.bernoulli, mean).sum()), DRAWS, mean).pvalue > 1e-4


@pytest.mark.parametrize(("mean", "ones"), [(0, 0), (1e-8, 43), (1, 100)])
def test_bernoulli_uses_all_32_bits(mean, ones, monkeypatch):
    """43 of the 2³² bits are a share of 1e-8."""
    bits = np.arange(100, dtype=np.uint32), np.uint32(2**31)
    monkeypatch.setattr(samplers, "random_bits", lambda *_: bits)
    assert np.sum(jb.random.bernoulli(None, mean)) == ones


@pytest.mark.slow
@pytest.mark.parametrize("shape", [0.2, 0.99, 1, 1.5, 2, 7, 100, 1e6])
def test_gamma(shape):
    assert_follows(draw(jb.random.gamma, shape), stats.gamma(shape))
    if shape >= 1:
        assert_follows(draw(jb.random.gamma, shape, at_least_one=True), stats.gamma(shape))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("a", "b"), [(1, 1), (1, 2), (91, 11), (0.5, 0.7), (0.2, 3), (1, 1e8), (1e6, 3e6)]
)
def test_beta(a, b):
    assert_follows(draw(jb.random.beta, a, b), stats.beta(a, b))
    if min(a, b) >= 1:
        assert_follows(draw(jb.random.beta, a, b, at_least_one=True), stats.beta(a, b))


@pytest.mark.slow
def test_tiny_beta_parameters_give_the_ends():
    draws = draw(jb.random.beta, 1e-6, 3e-6)
    assert np.all((draws >= 0) & (draws <= 1))
    assert abs(draws.mean() - 0.25) < 4 * (0.25 * 0.75 / DRAWS) ** 0.5


@pytest.mark.slow
@pytest.mark.parametrize("mean", [0, 1e-4, 0.5, 3, 9.999, 10, 14.5, 300, 1e6])
def test_poisson(mean):
    draws = draw(jb.random.poisson, mean)
    assert np.all((draws >= 0) & (draws == np.round(draws)))
    assert abs(draws.mean() - mean) <= 4 * (mean / DRAWS) ** 0.5
    assert_follows(draws, stats.poisson(mean))


def test_gamma_quantiles_out_to_the_largest_normal_draw():
    """A sample cannot show an error this small, so the formula is compared directly."""
    z, shape = np.meshgrid(np.linspace(-6.7, 6.7, 135), [1, 1.2, 2, 3, 10, 100, 1e4])
    x = shape * np.exp(np.asarray(jax.jit(log_gamma_ratio)(z, shape), float))
    tail = np.where(z < 0, special.gammainc(shape, x), special.gammaincc(shape, x))
    assert_allclose(tail, special.ndtr(-abs(z)), rtol=1e-3, atol=1e-8)
    assert_allclose(tail, special.ndtr(-abs(z)), rtol=0.05)


@pytest.mark.slow
def test_the_most_extreme_bits_give_finite_draws(monkeypatch):
    bits = [grid.ravel() for grid in np.meshgrid(EXTREME_BITS, EXTREME_BITS)]
    monkeypatch.setattr(samplers, "random_bits", lambda *_, **__: tuple(map(jnp.asarray, bits)))

    @jax.jit
    def draws(parameter):
        return {
            "uniform": jb.random.uniform(None),
            "normal": jb.random.normal(None),
            "exponential": jb.random.exponential(None),
            "gamma": jb.random.gamma(None, parameter),
            "beta": jb.random.beta(None, parameter, 1.0),
            "poisson": jb.random.poisson(None, parameter),
        }

    for parameter in (1e-30, 0.5, 1.0, 10.0, 1e30):
        found = jax.device_get(draws(parameter))
        assert all(np.isfinite(values).all() for values in found.values())
        assert 0 < found["uniform"].min() < found["uniform"].max() < 1
        assert found["exponential"].min() > 0
        assert_allclose(abs(found["normal"]).max(), np.sqrt(66 * np.log(2)), rtol=1e-5)
        assert min(found[name].min() for name in ("gamma", "beta", "poisson")) >= 0
        assert found["beta"].max() <= 1
