"""What has no exact result is refused, with the reason."""

import re

import jax
import jax.numpy as jnp
import pytest
from regret_users import Exp3

import jaxbandit as jb

ARMS = jb.Bernoulli([0.6, 0.4])


class Noisy(jb.IndexPolicy):
    def index(self, setting, stats, key):
        return stats.means + jb.random.normal(key, (setting.arms,))


class TwoDraws(jb.StatsPolicy):
    def choose(self, setting, stats, memory, key):
        return (jb.argmax(stats.sums, key) + jb.argmax(stats.pulls, key, draw=1)) % 2, memory


class Challenger(jb.IndexPolicy):
    def index(self, setting, stats, key):
        return -1.0 * (jnp.arange(setting.arms) == jb.likelihood_ratio(setting, stats, key).leader)


class Optimistic(jb.Thompson):
    def argmax_scores(self, setting, stats, key):
        return jnp.maximum(self.index(setting, stats, key), stats.means)


class Backwards(jb.Uniform):
    def start(self, setting):
        return 1


class Flipped(jb.Bernoulli):
    def sample(self, key):
        return ~super().sample(key)


class Negative(jb.RandomisedPolicy):
    def weights(self, setting, stats):
        return stats.means - 2


class Undefined(jb.IndexPolicy):
    def index(self, setting, stats, key):
        return jnp.where(stats.sums == 4, jnp.nan, stats.means)


@pytest.mark.parametrize(
    ("problem", "policy", "message"),
    [
        (jb.Gaussian([0, 1]), jb.UCB(), "for Bernoulli arms.* is Gaussian"),
        (jb.Empirical([[0, 1], [1, 1]]), jb.UCB(), "for Bernoulli arms.* is Empirical"),
        (Flipped([0.6, 0.4]), jb.UCB(), "for Bernoulli arms.* is Flipped"),
        (jb.Piecewise(jb.Bernoulli([[0, 1], [1, 0]]), [0, 5]), jb.UCB(), "is Piecewise"),
        (ARMS, Exp3(), "Exp3 keeps a memory"),
        (ARMS, Backwards(), "Backwards keeps a memory"),
        (ARMS, jb.Strategy(sampling=jb.Exp3()), "Exp3 keeps a memory"),
        (ARMS, Noisy(), "Noisy .* known only by trials"),
        (ARMS, Challenger(), "Challenger .* known only by trials"),
        (ARMS, Optimistic(), "Optimistic .* known only by trials"),
        (ARMS, jb.Floor(TwoDraws(), 0.1), "TwoDraws .* known only by trials"),
        (ARMS, jb.Floor(jb.UCB(), 0.6), "floor must be at most 1/2"),
        (ARMS, jb.UCB(family=jb.Bounded(0, 0.5)), "outside that range"),
        (jb.Bernoulli([[0.6, 0.4]] * 3), jb.UCB([1, 2]), "the problem's batch"),
        (jb.Bernoulli([0.5] * 11), jb.UCB(), "at most 10 arms"),
        pytest.param(ARMS, Negative(), "Negative chooses no arm", marks=pytest.mark.exhaustive),
        (ARMS, Undefined(), "Undefined chooses no arm"),
    ],
)
def test_a_problem_or_a_policy(problem, policy, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jb.exact.regret(problem, policy, horizon=10)


@pytest.mark.parametrize(("arms", "policy"), [(2, jb.UCB()), (3, jb.UCB()), (2, jb.Uniform())])
def test_the_horizon_that_a_refusal_names_is_the_largest_that_is_taken(arms, policy):
    def trace(horizon):
        problem = jb.Bernoulli([0.5] * arms)
        return jax.eval_shape(lambda: jb.exact.regret(problem, policy, horizon=horizon))

    with pytest.raises(ValueError, match="too many states") as refusal:
        trace(10**18)
    largest = int(re.search(r"largest horizon is (\d+)", str(refusal.value))[1])
    assert trace(largest).shape == ()
    with pytest.raises(ValueError, match=f"largest horizon is {largest}"):
        trace(largest + 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"delta": 0.1}, "needs max_rounds"),
        ({"delta": 0.1, "max_rounds": 0}, "max_rounds must be at least 1"),
        ({"delta": 0.1, "max_rounds": 10**5}, "largest max_rounds is 5859"),
        ({"delta": 2, "max_rounds": 10}, "delta must lie"),
        ({"budget": [10, 10**5]}, "largest budget is 5859"),
        ({}, "needs delta"),
    ],
)
def test_a_search(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jb.exact.identify(ARMS, jb.UniformSampling(), **arguments)


@pytest.mark.parametrize(
    ("statistic", "message"),
    [
        (3, "must be a function"),
        (lambda stats: None, "must return real numbers"),
        (lambda stats: 1j * stats.t, "must return real numbers"),
        (lambda stats: 1 if stats.t > 3 else 0, "Branch with jnp.where"),
    ],
)
def test_a_statistic(statistic, message):
    with pytest.raises(TypeError, match=message):
        jb.exact.expectation(ARMS, jb.UCB(), statistic, horizon=10)
