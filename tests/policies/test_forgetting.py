"""SlidingWindow and Discounted."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from regret_support import THREE, TWO, WAITS, simulated
from regret_users import Bonus

import jaxbandit as jb
from jaxbandit.policies.player import Player

SETTING = jb.Setting(3, jb.UnknownVariance())


def shown(policy, arms, rewards, setting=SETTING):
    """The stats that the inner policy sees after a log."""
    stats, memory = policy.update(setting, policy.init(setting), arms, rewards)
    assert stats.t == len(arms)
    return policy._shown(Player(policy.policy, setting), stats, memory)


def expect_weighted(stats, arms, rewards, weights, rtol):
    for arm in range(3):
        w, x = weights[arms == arm], rewards[arms == arm].astype(float)
        mean = np.average(x, weights=w)
        assert_allclose(stats.pulls[arm], w.sum(), rtol=1e-6)
        assert_allclose(stats.means[arm], mean, rtol=1e-6, atol=1e-6)
        assert_allclose(stats.variances[arm], np.average((x - mean) ** 2, weights=w), rtol=rtol)
    assert_allclose(stats.t, weights.sum(), rtol=1e-6)


def log(rows, centre):
    rng = np.random.default_rng(rows)
    return rng.integers(3, size=rows), rng.normal(centre, 1, rows).astype(np.float32)


@pytest.mark.parametrize("centre", [0, 1e4])
@pytest.mark.parametrize("rows", [30, 50, 51, 199, 1_000_037])
def test_a_window_holds_the_last_rewards_and_forgets_an_outlier(rows, centre):
    arms, rewards = log(rows, centre)
    rewards[3] = 1e12 if rows > 100 else rewards[3]
    stats = shown(jb.SlidingWindow(jb.Thompson(), 50), arms, rewards)
    expect_weighted(stats, arms, rewards, 1.0 * (np.arange(rows) >= rows - 50), 1e-4)


def test_an_arm_leaves_the_window_without_a_trace():
    policy = jb.SlidingWindow(jb.Thompson(), 50)
    stats = shown(policy, [0, 0, 1, 1] + [1, 2] * 25, [0.1, 7.3, 5.1, 0.7] + [0, 0.3] * 25)
    assert_array_equal(stats.pulls, [0, 25, 25])
    assert_array_equal(stats.variances, 0)
    assert stats.sums[0] == 0


@pytest.mark.parametrize("discount", [0.5, 0.995, 1 - 2.0**-23])
def test_discounted_stats_are_weighted_ones(discount):
    arms, rewards = log(70_000, 1e4)
    weights = discount ** np.arange(len(arms))[::-1]
    stats = shown(jb.Discounted(jb.Thompson(), discount), arms, rewards)
    expect_weighted(stats, arms, rewards, weights, 1e-4)


def test_a_faded_arm_keeps_its_mean_until_it_is_unseen():
    policy = jb.Discounted(jb.Thompson(), 0.5)
    assert_allclose(shown(policy, [0] + [1] * 29, [3] + [0] * 29).means[0], 3)
    assert shown(policy, [0] + [1] * 30, [3] + [0] * 30).pulls[0] == 0


@pytest.mark.parametrize(
    ("policy", "problem", "options"),
    [
        (jb.KLUCB(), THREE, {}),
        pytest.param(jb.Thompson(), WAITS, {}, marks=pytest.mark.slow),
        pytest.param(Bonus(), TWO, {"feedback_every": 7}, marks=pytest.mark.slow),
    ],
)
def test_forgetting_nothing_gives_the_plain_runs(policy, problem, options):
    plain = simulated(problem, policy, 100, **options)
    for wrapped in (jb.SlidingWindow(policy, 100), jb.Discounted(policy, 1)):
        out = simulated(problem, wrapped, 100, **options)
        assert_array_equal(out.pulls, plain.pulls)
        assert_array_equal(out.recommended, plain.recommended)


def test_kl_ucb_picks_the_largest_index_at_the_smallest_counts():
    rng, setting, policy = np.random.default_rng(0), jb.Setting(3, jb.Bernoulli()), jb.KLUCB()
    pulls = (10 ** rng.uniform(-9, 2, (2000, 3))).astype(np.float32)
    stats = jb.Stats(pulls.sum(-1), pulls, pulls * rng.random(pulls.shape, np.float32), None)

    @jax.jit
    @jax.vmap
    def shortfall(stats):
        arm, _ = policy.choose(setting, stats, (), jax.random.key(0))
        index = policy.index(setting, stats, None)
        return index.max() - index.at[arm].get(mode="fill", fill_value=jnp.nan)

    assert np.max(shortfall(stats)) < 1e-4


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: jb.SlidingWindow(jb.UCB(), 0), "window must be at least 1"),
        (lambda: jb.SlidingWindow(jb.UCB(), 2.5), "window must be whole"),
        (lambda: jb.SlidingWindow(jb.UCB(), 10**9), "must not exceed"),
        (lambda: jb.SlidingWindow(jb.UCB, 5), r"write UCB\(\)"),
        (lambda: jb.SlidingWindow("ucb", 5), "must be a jaxbandit.Policy"),
        (lambda: jb.SlidingWindow(jb.Exp3(), 5), "decides from its stats"),
        (lambda: jb.Discounted(jb.SlidingWindow(jb.UCB(), 5), 0.9), "decides from its stats"),
        (lambda: jb.Discounted(jb.UCB(), 0), r"discount must be in \(0, 1\]"),
        (lambda: jb.Discounted(jb.UCB(), 1.01), r"discount must be in \(0, 1\]"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()
