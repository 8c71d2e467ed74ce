"""Small cases with known answers, each a kind of fault that bandit libraries have had."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from regret_support import THREE, assert_mean, fed, final_regrets, simulated, stderr

import jaxbandit as jb
from jaxbandit.user_code.digests import Inspection, code_version

COINS = jb.Setting(2, jb.Bernoulli())
KEY = jax.random.key(0)


def choices(policy, setting, state, draws=100_000):
    keys = jax.random.split(KEY, draws)
    return np.asarray(jax.vmap(lambda key: policy.select(setting, state, key)[0])(keys))


def test_gaussian_thompson_reads_sigma_as_a_standard_deviation():
    policy, setting = jb.Thompson(), jb.Setting(2, jb.Gaussian(sigma=3))
    state = fed(policy, setting, [[1.0] * 4, [0.0] * 4])
    assert_mean(choices(policy, setting, state) == 0, 0.6813)


def test_both_kl_bounds_are_right_at_the_edges():
    problem = jb.Bernoulli([0, 0.5, 0.9, 1])
    bounds = jb.kl_lower(problem, 0.2), jb.kl_upper(problem, 0.2)
    expected = [[0, 0.212911, 0.621608, 0.818731], [0.181269, 0.787089, 0.994489, 1]]
    np.testing.assert_allclose(bounds, expected, atol=2e-6)


@pytest.mark.parametrize(
    ("rewards", "indices"),
    [
        ([[0], [1] * 99], (3.0349, 1.3050)),
        ([[0, 1] * 5, [1, 1, 1, 0, 0] * 18], (1.4597, 0.9199)),
    ],
    ids=["a resting arm's index grows", "t and N are not swapped"],
)
def test_ucb1_has_its_indices(rewards, indices):
    policy = jb.UCB(sigma=1)
    stats = fed(policy, COINS, rewards).stats
    np.testing.assert_allclose(policy.index(COINS, stats, KEY), indices, atol=1e-4)


class ShunsNewArms(jb.IndexPolicy):
    def index(self, setting, stats, key):
        return jnp.where(stats.pulls > 0, jnp.inf, jnp.nan)


@pytest.mark.parametrize(
    "policy", [jb.Greedy(), jb.UCB(), jb.KLUCB(), jb.MOSS(), jb.IMED(), ShunsNewArms()], ids=repr
)
def test_an_index_policy_tries_every_arm_first(policy):
    setting = jb.Setting(3, jb.Bernoulli(), horizon=3)
    for run in range(8):
        state = policy.init(setting)
        for t in range(3):
            arm, state = policy.select(setting, state, jax.random.key(3 * run + t))
            state = policy.update(setting, state, arm, int(arm) == 2)
        assert state.stats.pulls.tolist() == [1, 1, 1]


def test_a_simulation_tries_every_arm_first():
    assert np.all(
        np.asarray(simulated(jb.Bernoulli([0, 0, 1]), jb.KLUCB(), 3, record=3).pulls) == 1
    )


def test_the_first_arm_does_not_win_ties():
    forward, backward = (
        final_regrets(jb.Bernoulli(means), jb.Greedy(), 250, repeats=32, seed=seed)
        for seed, means in enumerate([[0.1, 0.1, 0.9], [0.9, 0.1, 0.1]])
    )
    assert_mean(forward, backward.mean(), stderr(backward))


def test_with_no_feedback_epsilon_greedy_spreads_its_pulls():
    regrets = final_regrets(jb.Bernoulli([0.2, 0.8]), jb.EpsilonGreedy(), 1000, feedback_every=1000)
    assert_mean(regrets, 300)
    assert regrets.std() == pytest.approx(0.6 * np.sqrt(250), rel=0.15)


def test_successes_are_not_counted_as_failures_too():
    stats = fed(jb.Thompson(), COINS, [[1] * 90 + [0] * 10]).stats
    np.testing.assert_array_equal(
        np.exp(jb.Bernoulli().posterior(stats).density().centres).round(4), np.float32([8.2727, 1])
    )
    # Against a uniform draw, a Beta draw wins as often as its mean.
    assert_mean(choices(jb.Thompson(), COINS, jb.PolicyState(stats, ())) == 0, 91 / 102)


@pytest.mark.parametrize(("horizon", "pulls"), [(100, (75, 25)), (30, (15, 15))])
def test_exploration_may_end_inside_a_batch_or_after_the_horizon(horizon, pulls):
    problem = jb.Gaussian([1, 0.5], sigma=0)
    for every in (20, 1):
        out = simulated(problem, jb.ExploreThenCommit(25), horizon, feedback_every=every)
        assert np.all(np.asarray(out.pulls) == pulls)


def test_a_long_run_keeps_only_its_recorded_rounds():
    def run(means):
        return jb.simulate(jb.Bernoulli(means), jb.UCB(), horizon=10**6, runs=1000, engine="scan")

    out = jax.eval_shape(run, np.full(10, 0.5))
    assert out.regret.shape == (1000, 100)
    assert out.regret.size * out.regret.dtype.itemsize < 1e6
    assert simulated(THREE, jb.KLUCB(), 1001).times.tolist() == [251, 501, 751, 1001]


def test_new_policy_objects_constants_and_seeds_are_compiled_once(capsys):
    class Counted(jb.IndexPolicy):
        c: float

        def index(self, setting, stats, key):
            if not isinstance(code_version.value, Inspection):
                print("traced")
            return stats.means + self.c / stats.pulls

    regrets = [final_regrets(THREE, Counted(c), 100, seed=c).mean() for c in range(10)]
    assert len(set(regrets)) == 10
    assert capsys.readouterr().out == "traced\n"
