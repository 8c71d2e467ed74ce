"""Arms that resample data."""

import pickle

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from engine_support import both_engines, programs
from scipy import stats

import jaxbandit as jb
from jaxbandit.families.base import broadcast_fields, one_arm

DRAWS = 100_000


def draws(problem, arm):
    keys = jax.random.split(jax.random.key(0), DRAWS)
    return np.asarray(jax.jit(jax.vmap(one_arm(problem, arm).sample))(keys))


@pytest.mark.parametrize(
    "problem",
    [
        jb.Empirical([[7], [1, 1, 1, 3, 3, 4], [8, 9]]),
        jb.Empirical.from_counts([0, 1, 2, 3, 4, 5], [[1] * 6, [0, 3, 0, 2, 1, 0], [1] * 6]),
    ],
    ids=["samples", "counts"],
)
def test_each_value_is_drawn_in_proportion(problem):
    values, counts = np.unique(draws(problem, 1), return_counts=True)
    assert values.tolist() == [1, 3, 4] and problem.means[1] == pytest.approx(13 / 6)
    assert stats.chisquare(counts, np.array([3, 2, 1]) / 6 * DRAWS).pvalue > 1e-4


@pytest.mark.slow
def test_ten_million_observations_are_held_once():
    data = np.arange(10**7, dtype=np.float32) / 10**7
    with programs() as found:
        out = jb.simulate(jb.Empirical([data[:100], data]), jb.Uniform(), horizon=20, runs=10_000)
    assert max(found[0].state_bytes, found[0].result_bytes) < 1000
    assert abs(np.mean(out.means[:, 1]) - 0.5) < 4 / np.sqrt(12 * 10**5)


@both_engines
def test_a_batch_of_histograms_gives_each_instance_its_own_rewards(engine):
    problem = jb.Empirical.from_counts([2, 5], [[[1, 0], [0, 1]], [[0, 9], [9, 0]]])
    out = jb.simulate(problem, jb.Greedy(), horizon=10, runs=16, record=1, engine=engine)
    np.testing.assert_array_equal(out.means[:, 0], [[2, 5], [5, 2]])
    np.testing.assert_array_equal(out.mean_regret, [[3], [3]])


def test_a_frame_gives_arms_in_the_order_of_their_names():
    frame = pd.DataFrame({"variant": [10, 2, 10, 2, 2], "won": [True, False, True, True, False]})
    problem = jb.Empirical.from_frame(frame, arm="variant", reward="won")
    copy = pickle.loads(pickle.dumps(problem))
    assert copy.names == ("2", "10") and copy.means.tolist() == pytest.approx([1 / 3, 1])


def test_a_list_or_a_frame_may_have_more_arms_than_rewards():
    table = np.arange(6).reshape(3, 2)
    for data in (list(table), pd.DataFrame(table.T)):
        assert jb.Empirical(data).means.tolist() == [0.5, 2.5, 4.5]


def test_a_policy_is_shown_no_data():
    assert not jax.tree.leaves(jb.Setting(2, jb.Empirical([[1, 2], [3]])).family)


def test_data_may_be_traced():
    def means(data):
        return jb.Empirical([data, 2 * data]).means, jb.Empirical.from_counts(
            [0, 4], data[None]
        ).means

    found = jax.jit(means)(jnp.array([1.0, 3.0]))
    np.testing.assert_array_equal(np.concatenate(found), [2, 4, 3])


FRAME = pd.DataFrame({"arm": ["a", "b", None], "reward": [1, np.nan, 2], "note": ["x", "y", "z"]})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jb.Empirical(), "a list of rewards for each arm"),
        (lambda: jb.Empirical([1, 2]), "one list for each arm"),
        (lambda: jb.Empirical(np.ones((5, 2))), r"shape \(5, 2\) has more arms.*transpose"),
        (lambda: jb.Empirical(jnp.ones((2, 3, 1))), r"shape \(2, 3, 1\) has more arms"),
        (lambda: jb.Empirical({"a": [1], "b": []}), "arm 'b' has no data"),
        (lambda: jb.Empirical([[1], [2, np.nan]]), "arm 1 must be finite, not NaN, but entry 1"),
        (lambda: jb.Empirical([np.ma.array([1, 2], mask=[0, 1])]), "masked"),
        (lambda: jb.Empirical([[1], [2]]).replace(means=[3, 4]), "follows from its data"),
        (lambda: jb.Empirical.from_counts([0, 1], [[1, 1], [0, 0]]), "arm 1 has no data"),
        (lambda: jb.Empirical.from_counts([0, 1], [[1, -1]]), "not negative"),
        (lambda: jb.Empirical.from_counts([0, 1], [[1, 1, 1]]), "each of the 2 values"),
        (lambda: jb.Empirical.from_frame(FRAME, arm="arm", reward="note"), "row 2 .* no 'arm'"),
        (lambda: jb.Empirical.from_frame(FRAME, arm="note", reward="reward"), "row 1 .* 'reward'"),
        (lambda: jb.Empirical.from_frame(FRAME, arm="note", reward="note"), "real number"),
        (lambda: jb.Empirical.from_frame(FRAME, arm="note", reward="Reward"), "mean 'reward'"),
    ],
)
def test_bad_data_name_their_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_data_outside_an_assumed_range_are_refused():
    def search(problem, high):
        policy = jb.KLUCB(family=jb.Bounded(0, high))
        return jax.eval_shape(lambda: jb.simulate(problem, policy, horizon=10, runs=1))

    data = jb.Empirical([[0, 5], [1, 6]])
    assert search(data, 6).pulls.shape == (1, 2)
    for problem in (data, jb.Piecewise(data, [0])):
        with pytest.raises(ValueError, match="Bounded"):
            search(problem, 5)


def test_variances_are_kept_on_request():
    problem = jb.Empirical([[1000, 1002], [5]])
    out = jb.simulate(problem, jb.Uniform(), horizon=50, runs=16, variances=True, trace=True)
    rewards = np.asarray(out.trace.rewards, float).reshape(16, 25, 2)
    np.testing.assert_allclose(out.variances, rewards.var(axis=1), 1e-5)


class Binarised(jb.Policy):
    inner: jb.Policy

    def init(self, setting):
        return self.inner.init(jb.Setting(2, jb.Bernoulli()))

    def select(self, setting, state, key):
        return self.inner.select(jb.Setting(2, jb.Bernoulli()), state, key)

    def update(self, setting, state, arm, reward):
        return self.inner.update(jb.Setting(2, jb.Bernoulli()), state, arm, reward > 0)


def test_a_users_wrapper_may_bring_rewards_into_an_assumed_range():
    policy = Binarised(jb.UCB(family=jb.Bernoulli()))
    out = jax.eval_shape(lambda: jb.simulate(jb.Empirical([[-5], [5]]), policy, horizon=9, runs=1))
    assert out.pulls.shape == (1, 2)


class TestSupport(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_it_has_each_arms_values_and_probabilities(self):
        def moments(data):
            support = data.support()
            drawn = support.values * (support.probabilities > 0)
            means = support.by_arm("add", support.probabilities * support.values)
            return means, support.by_arm("maximum", drawn)

        samples = jb.Empirical([[0, 0, 3], [1, 2]])
        counts = jb.Empirical.from_counts([0, 1, 2, 3, 9], [[2, 0, 0, 1, 0], [0, 1, 1, 0, 0]])
        for data in (samples, counts, broadcast_fields(samples, (3,), 2)):
            means, largest = self.variant(moments)(data)
            np.testing.assert_allclose(means, data.means, 1e-6)
            np.testing.assert_array_equal(largest, np.broadcast_to([3, 2], data.means.shape))


def test_the_support_keeps_a_value_that_32_bits_would_miss():
    support = jb.Empirical.from_counts([0, 1], [[1, 1e-12]]).support()
    np.testing.assert_allclose(support.probabilities, [1, 1e-12], 1e-3)
