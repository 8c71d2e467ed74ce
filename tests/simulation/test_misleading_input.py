"""Input that would give a plausible wrong number, or an obscure error, is named for what it is."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from regret_support import THREE, TWO, fed, simulated

import jaxbandit as jb
from jaxbandit.families.base import checked_problem

KEY = jax.random.key(0)
COINS = jb.Setting(2, jb.Bernoulli(), delta=0.1)
HIDDEN = np.ma.array([0.3, 0.9, 0.2], mask=[0, 1, 0])

MASKED = {
    "means": lambda: jb.Bernoulli(HIDDEN),
    "a ratio": lambda: jb.Bernoulli(np.ma.divide([3, 0, 1], [10, 0, 10])),
    "rows in a list": lambda: jb.Bernoulli([[HIDDEN], [HIDDEN]]),
    "an entry of a list": lambda: jb.Bernoulli([0.3, np.ma.masked]),
    "sigma": lambda: jb.Gaussian([0, 1, 2], sigma=HIDDEN),
    "a policy's field": lambda: jb.UCB(sigma=HIDDEN),
    "delta": lambda: jb.identify(THREE, jb.TrackAndStop(), delta=HIDDEN),
    "record": lambda: simulated(THREE, jb.UCB(), 9, record=np.ma.array([1, 2], mask=[0, 1])),
    "seed": lambda: simulated(THREE, jb.UCB(), 9, seed=np.ma.array(3, mask=True)),
    "kl": lambda: jb.kl(THREE, HIDDEN),
    "scores": lambda: jb.argmax(HIDDEN, KEY),
    "a sampler's mean": lambda: jb.random.bernoulli(KEY, HIDDEN),
    "a reward": lambda: jb.Stats.empty(2).add(0, np.ma.masked),
}


@pytest.mark.parametrize("call", MASKED.values(), ids=MASKED)
def test_masked_entries_are_refused(call):
    with pytest.raises(ValueError, match="has masked entries"):
        call()


def test_a_mask_that_hides_nothing_is_ignored():
    assert jb.Bernoulli(np.ma.array([0.25, 0.5], mask=False)).means.tolist() == [0.25, 0.5]


@pytest.mark.parametrize(
    "make",
    [
        lambda column: jb.Bernoulli(column),
        lambda column: jb.Bernoulli(column.to_numpy()),
        lambda column: jb.Gaussian([0, 1, 2], sigma=column),
    ],
)
def test_a_single_column_is_warned_of_once(make):
    with pytest.warns(RuntimeWarning, match=r"shape \(3, 1\)") as caught:
        checked_problem(make(pd.DataFrame({"rate": [0.3, 0.9, 0.2]})))
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    "means",
    [
        [1000, 999.99997, 0],
        [0, 1000, 999.9999],
        [[1000, 999.99997, 0], *[[3, 2, 1]] * 999],
    ],
)
def test_the_smallest_gap_is_the_one_that_must_survive_rounding(means):
    assert jb.Gaussian(means, sigma=1e-4).means.tolist() == means


@pytest.mark.parametrize(
    ("arm", "reward", "message"),
    [
        (np.array([0, 1]), 1.0, r"arm has shape \(2,\)"),
        (0, [1.0, 0.0], r"reward has shape \(2,\)"),
        (2, 1.0, "arm must be in 0 to 1, got 2"),
        (jnp.asarray(-1), 1.0, "got -1"),
        (0.5, 1.0, "arm must be whole"),
    ],
)
def test_stats_count_one_real_pull_at_a_time(arm, reward, message):
    with pytest.raises(ValueError, match=message):
        jb.Stats.empty(2).add(arm, reward)


def test_boolean_stats_refuse_a_fraction():
    with pytest.raises(ValueError, match="only 0 and 1"):
        jb.Stats.empty(2, jnp.bool_).add(0, 0.5)


@pytest.mark.parametrize(
    ("policy", "call"),
    [
        (jb.TrackAndStop(), lambda policy, state: policy.should_stop(COINS, state)),
        (jb.Racing(), lambda policy, state: policy.recommend(COINS, state, KEY)),
        (jb.UCB(), lambda policy, state: policy.recommend(COINS, state, KEY)),
        (jb.ExploreThenCommit(1), lambda policy, state: policy.recommend(COINS, state, KEY)),
        (jb.Softmax(), lambda policy, state: policy.probabilities(COINS, state)),
        (jb.UCB(), lambda policy, state: jb.likelihood_ratio(COINS, state.stats)),
    ],
)
def test_a_state_of_other_arms_is_refused(policy, call):
    state = policy.init(jb.Setting(3, jb.Bernoulli(), delta=0.1))
    with pytest.raises(ValueError, match="the state has 3 arms, but the setting has 2"):
        call(policy, state)


def test_every_method_sees_the_assumed_family():
    class Scales(jb.Policy):
        def init(self, setting):
            return setting.family.scale

    assumed = jb.Gaussian(sigma=[2, 3])
    stats = fed(jb.UCB(), COINS, [[1, 0], [1]]).stats
    expected = np.array([0.5, 1]) + np.array([2, 3]) * np.sqrt(2 * np.log(3) / np.array([2, 1]))
    for policy in (jb.UCB(family=assumed), jb.KLUCB(family=assumed)):
        np.testing.assert_allclose(policy.index(COINS, stats, KEY), expected, rtol=1e-5)
    assert Scales(family=assumed).init(setting=COINS).tolist() == [2, 3]


@pytest.mark.parametrize(
    "seed", [np.array(2**32 + 5), np.array(2**63, np.uint64), np.array(-(2**40))]
)
def test_an_array_seed_that_would_repeat_another_is_refused(seed):
    with pytest.raises(ValueError, match="does not fit in 32 bits"):
        simulated(THREE, jb.UCB(), 9, seed=seed)


class Table(jb.Family):
    values: float = 0.0

    def sample(self, key):
        return self.means + self.values[jb.random.bernoulli(key, 0.5).astype(int)]


class Drawn(Table):
    def sample(self, key):
        return self.means + jax.random.choice(key, self.values)


class Sliced(jb.IndexPolicy):
    def index(self, setting, stats, key):
        return stats.means[: setting.horizon]


class Linear(jb.IndexPolicy):
    matrix: float

    def index(self, setting, stats, key):
        return self.matrix @ stats.means


class Buffered(jb.StatsPolicy):
    def start(self, setting):
        return jnp.zeros(setting.horizon)


class Branching(jb.IndexPolicy):
    def index(self, setting, stats, key):
        return stats.means if stats.t > 5 else -stats.means


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: simulated(Table([0, 1], [-1, 1]), jb.Greedy(), 9), r"Table.sample .* values has"),
        (lambda: simulated(TWO, Linear(np.eye(2)), 9), r"Linear.index .* matrix has shape \(2, 2"),
        (lambda: simulated(Drawn([0, 1], [-1, 1]), jb.Greedy(), 9), "Drawn.sample .* values has"),
        (lambda: Linear(np.eye(2)).init(COINS), "matrix has shape"),
        (lambda: simulated(TWO, jb.Strategy(sampling=Linear(np.eye(2))), 9), "matrix has shape"),
    ],
)
def test_a_table_as_a_field_is_explained(call, message):
    with pytest.raises((ValueError, TypeError), match=rf"(?s){message}.*batch axes.*jaxbandit\."):
        call()


@pytest.mark.parametrize(
    ("policy", "place"),
    [(Buffered(), "Buffered.start"), (Branching(), "Branching.index"), (Sliced(), "Sliced.index")],
)
def test_a_traced_value_used_as_a_python_one_is_explained(policy, place):
    with pytest.raises(TypeError, match=rf"^{place} \(line \d+\) .*setting\.horizon") as raised:
        simulated(TWO, policy, 9)
    assert "static_argnums" not in str(raised.value)


def top_two(setting, stats, key):
    return jnp.argsort(stats.means)[-2:]


def python_set(setting, stats, key):
    return {0, 1}


@pytest.mark.parametrize("function", [top_two, python_set])
def test_a_recommendation_that_is_no_arm_is_named(function):
    strategy = jb.Strategy(sampling=jb.Uniform(), recommendation=function)
    with pytest.raises(TypeError, match=f"^the recommendation {function.__name__} must give"):
        jb.identify(TWO, strategy, delta=0.1)


@pytest.mark.parametrize("policy", [jb.KLUCB(), jb.ExploreThenCommit(1)])
def test_jax_debug_nans_finds_none_of_ours(policy):
    usual = simulated(THREE, policy, 2)
    jax.config.update("jax_debug_nans", True)  # not the context, which worker threads do not see
    try:
        out = simulated(THREE, policy, 2)
        found = out.mean_regret, out.stderr, out.means, out.quantiles()
    finally:
        jax.config.update("jax_debug_nans", False)
    np.testing.assert_array_equal(found[0], usual.mean_regret)
    assert np.isnan(found[2]).sum() == out.runs  # two rounds leave one of three arms unseen
