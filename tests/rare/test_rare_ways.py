"""Ways to an event that a search could miss: a first reward, one phase, the policy's own draws."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxbandit as jb

slow = pytest.mark.slow


def exhaustive(*values):
    return pytest.param(*values, marks=[slow, pytest.mark.exhaustive])


def assert_covers(estimate, exact):
    assert estimate.reliable and estimate.stderr <= 0.15 * estimate.value, estimate
    assert abs(estimate.value - exact) <= 4 * estimate.stderr, (estimate, exact)


@slow
@pytest.mark.parametrize(
    ("gap", "sigma", "seed"), [(0.5, 0.5, 1), (2, 1, 2), exhaustive(0.5, 0.25, 0)]
)
def test_a_first_reward_that_shuts_the_best_arm_out(gap, sigma, seed):
    rounds, others = 2401, np.arange(1, 2401)
    # The best arm's first reward must stay below the other's index, less its own bonus.
    noise = np.random.default_rng(0).normal(size=(1000, rounds - 1)).cumsum(axis=1) / others
    bonus = np.sqrt(2 * np.log(others + 1))
    bars = np.min(sigma * noise + bonus / np.sqrt(others) - bonus, axis=1)
    at_least = stats.norm.cdf(bars, gap, sigma).mean()
    found = jb.rare.regret_tail(
        jb.Gaussian([gap, 0], sigma), jb.UCB(sigma=1), horizon=3000, above=2400 * gap, seed=seed
    )
    assert_covers(found, at_least)  # every other way is far rarer


@slow
@pytest.mark.parametrize("seed", [0, exhaustive(1), exhaustive(2)])
def test_every_pair_of_a_question_counts_at_a_fixed_risk(seed):
    strategy = jb.TrackAndStop(threshold="mixture", exploration="sqrt")
    problem = jb.Gaussian([2, 0.8, 0.8, 0, 0, -1.5])
    found = jb.rare.error_probability(
        problem, strategy, delta=1e-4, question=jb.TopArms(3), seed=seed
    )
    assert_covers(found, 2.3e-36)  # the mean of many seeds; without one pair of four, 1.7e-36


def dropped(means, pulls, survivors):
    """The probability that so many of the other arms beat the first, whose mean is 0."""
    spread = pulls**-0.5
    points, step = np.linspace(min(means) - 9 * spread, 9 * spread, 2001, retstep=True)
    ahead = np.zeros((len(means), len(points)))
    ahead[0] = stats.norm.pdf(points, means[0], spread) * step
    for mean in means[1:]:
        law = stats.norm(mean, spread)
        ahead = ahead * law.cdf(points) + np.roll(ahead, 1, axis=0) * law.sf(points)
    return ahead[survivors:].sum()


@pytest.mark.parametrize(
    ("means", "budget"),
    [
        ([0, -0.5, -1], 1200),
        pytest.param([0, -0.5, -0.5, -0.5], 2400, marks=slow),
        pytest.param([0, -2e-8, -4e-8], 10**18, marks=slow),
        exhaustive([0, -0.5, -1, -1.5], 1200),
        exhaustive(list(-0.5 * np.arange(8)), 2400),
        exhaustive([0] + [-0.5] * 7, 4800),
    ],
)
def test_every_phase_of_sequential_halving(means, budget):
    phases, exact, left = math.ceil(math.log2(len(means))), 0, means
    while len(left) > 1:
        kept = math.ceil(len(left) / 2)
        exact += dropped(left, budget // (len(left) * phases), kept)
        left = left[:kept]
    found = jb.rare.error_probability(jb.Gaussian(means), jb.SequentialHalving(), budget=budget)
    assert_covers(found, exact)


@pytest.mark.parametrize("floor", [1e-8, 1e-20])
def test_a_forced_pull(floor):
    policy = jb.Floor(jb.ExploreThenCommit(100), floor)
    found = jb.rare.regret_tail(jb.Gaussian([0, -1]), policy, horizon=400, above=100.5, runs=4000)
    # In any round, even one that was the poor arm's turn, since that turn is still to come.
    assert_covers(found, 400 * floor + stats.norm.sf(50**0.5))


class Coin(jb.RandomisedPolicy):
    def weights(self, setting, stats):
        return jnp.ones(2)


@pytest.mark.parametrize(
    "policy", [jb.EpsilonGreedy(1.0), pytest.param(jb.TopTwo(), marks=slow), exhaustive(Coin())]
)
def test_pulls_shared_unevenly_by_a_fair_coin(policy):
    pulls = np.arange(1, 200)
    errors = stats.norm.sf(2 / np.sqrt(1 / pulls + 1 / (200 - pulls)))
    found = jb.rare.error_probability(jb.Gaussian([0, -2]), policy, budget=200)
    assert_covers(found, stats.binom.pmf(pulls - 1, 198, 0.5) @ errors)


@slow
@pytest.mark.parametrize(
    "policy",
    [
        jb.Floor(jb.Exp3(rate=0.2), 0.05),
        exhaustive(jb.SlidingWindow(jb.Softmax(0.3), window=20)),
        exhaustive(jb.Floor(jb.Floor(jb.Thompson(), 0.1), 0.1)),
    ],
)
def test_tilted_draws_agree_with_plain_simulation(policy):
    problem = jb.Bernoulli([0.8, 0.5, 0.3])
    regrets = np.asarray(jb.simulate(problem, policy, horizon=60, runs=100_000).regret[:, -1])
    above = np.quantile(regrets, 0.995) + 0.05
    plain = np.mean(regrets > above)
    found = jb.rare.regret_tail(problem, policy, horizon=60, above=above)
    assert found.reliable
    assert abs(found.value - plain) < 4 * math.hypot(found.stderr, math.sqrt(plain / 100_000))


class Slips(jb.IndexPolicy):
    """Greedy, but for a draw that nothing outside it can tilt."""

    def index(self, setting, stats, key):
        return jnp.where(jax.random.uniform(key) < 1e-6, -stats.means, stats.means)


class Steady(jb.IndexPolicy):
    def index(self, setting, stats, key):
        return stats.means


def test_only_draws_that_cannot_be_tilted_are_unreliable():
    problem, asked = jb.Gaussian([0, -10]), {"horizon": 3, "above": 15, "runs": 4000}
    assert_covers(jb.rare.regret_tail(problem, Steady(), **asked), stats.norm.sf(50**0.5))
    with pytest.warns(RuntimeWarning, match="own draws"):
        assert not jb.rare.regret_tail(problem, Slips(), **asked).reliable


def test_an_event_that_every_run_shows_is_not_certain():
    found = jb.rare.regret_tail(jb.Gaussian([0, -6]), Steady(), horizon=3, above=3, runs=4000)
    assert found.reliable and math.isclose(found.value, 1) and found.stderr > 0
