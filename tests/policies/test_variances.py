"""The variances in a run's stats, and the traits that ask for them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxbandit as jb
from jaxbandit.policies.player import traits


@jax.jit
def counted(arms, rewards):
    start = jb.Stats.empty(3, rewards.dtype, variances=True)
    return jax.lax.scan(lambda stats, pull: (stats.add(*pull), None), start, (arms, rewards))[0]


@pytest.mark.parametrize(("centre", "sigma"), [(0, 1), (1e6, 1), (-1e3, 1e-3), (0, 1e-12)])
def test_variances_match_numpy_at_any_distance_from_zero(centre, sigma):
    rng = np.random.default_rng(0)
    arms, rewards = rng.integers(2, size=100_000), rng.normal(centre, sigma, 100_000)
    rewards = np.where(arms == 0, rewards, 0.1).astype(np.float32)
    found = counted(arms, rewards).variances
    assert_allclose(found[0], rewards[arms == 0].astype(float).var(), rtol=1e-6)
    assert_array_equal(found[1:], 0)


def test_variances_of_booleans():
    stats = counted(np.array([0, 0, 0, 0, 1]), np.array([1, 0, 0, 0, 1], bool))
    assert_allclose(stats.variances, [3 / 16, 0, 0], rtol=1e-6)
    assert stats.totals.dtype == np.int32


def test_variances_do_not_stall_past_the_precision_of_float32():
    def add(t, stats):
        return stats.add(jnp.zeros((), int), 1000.0 + t % 4)

    stats = jax.lax.fori_loop(0, 4 * 10**7, add, jb.Stats.empty(1, variances=True))
    assert_allclose(stats.variances, 1.25, rtol=1e-6)


def test_variances_are_kept_only_on_request():
    with pytest.raises(ValueError, match="reads_variances"):
        _ = jb.Stats.empty(2).variances


def test_traits_reach_nested_policies_rules_and_families():
    class Rule(jb.StoppingRule):
        reads_variances = True

    def function(setting, stats, delta):
        return False

    function.reads_variances = True
    assert traits(jb.UCB()) == (False, False, True, False)
    assert traits(jb.UCB(), jb.UnknownVariance()).reads_variances
    assert traits(jb.IdentifyThenCommit(jb.KLLUCB())).reads_delta
    for strategy in (
        jb.TopTwo(stopping=Rule()),
        jb.TopTwo(stopping=function),
        jb.Strategy(sampling=jb.Thompson(family=jb.UnknownVariance())),
    ):
        assert traits(jb.IdentifyThenCommit(strategy)).reads_variances
