"""Live decisions keep their digits, and assume no scale that nobody stated."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxbandit as jb
from jaxbandit.core.platforms import enable_x64

pytestmark = pytest.mark.filterwarnings("error")

CLICKS, NORMAL = jb.Setting(2, jb.Bernoulli()), jb.Setting(2, jb.Gaussian(sigma=1))
STRATEGY, THOMPSON, KEY = jb.TrackAndStop(), jb.Thompson(), jax.random.key(0)


@pytest.mark.parametrize("pulls", [10**9, 10**12])
def test_a_few_failures_in_billions(pulls):
    state = STRATEGY.from_totals(CLICKS, [pulls] * 2, [pulls - 25, pulls - 35])
    expected = 25 * np.log(25 / 30) + 35 * np.log(35 / 30)
    assert_allclose(STRATEGY.evidence(CLICKS, state, 0.05).statistic, expected, rtol=1e-3)
    assert_allclose(jb.likelihood_ratio(CLICKS, state.stats).statistic, expected, rtol=1e-3)
    assert not STRATEGY.should_stop(CLICKS, state, 0.05)
    assert not jb.LikelihoodStopping()(CLICKS, state.stats, 0.05)
    assert_allclose(THOMPSON.probabilities(CLICKS, state._replace(memory=()))[0], 0.9, atol=3e-3)
    arm, state = STRATEGY.select(CLICKS, state, KEY)
    state = STRATEGY.update(CLICKS, STRATEGY.update(CLICKS, state, arm, 1), [0, 1], [0, 0])
    state = STRATEGY.state_from_dict(CLICKS, STRATEGY.state_to_dict(state))
    assert (state.stats.t, state.stats.sums.sum()) == (2 * pulls + 3, 2 * pulls - 59)


def test_counts_pass_32_bits_and_are_never_wrapped_round():
    policy = jb.Floor(jb.Racing(), 0.1)
    setting = CLICKS.replace(delta=0.1)
    state = policy.from_totals(setting, [2**31 - 1, 0], [5, 0])
    state = policy.update(setting, policy.select(setting, state, KEY)[1], 0, 1)
    assert state.stats.pulls.tolist() == [2**31, 0]
    with pytest.raises(ValueError, match="only with jax_enable_x64"):
        jax.jit(policy.select)(setting, state, KEY)


def test_single_updates_far_from_zero_give_the_evidence_of_those_near_it():
    noise = np.random.default_rng(0).normal(size=400)
    state = STRATEGY.init(NORMAL)
    for t, reward in enumerate(1e7 + 0.5 + noise):
        state = STRATEGY.update(NORMAL, state, t % 2, reward)
    means = noise.reshape(-1, 2).mean(0)
    assert_allclose(state.stats.means - (1e7 + 0.5), means, atol=1e-8)
    found = STRATEGY.evidence(NORMAL, state, 0.05).statistic
    assert_allclose(found, 50 * np.ptp(means) ** 2, rtol=1e-5)
    probability = stats.norm.cdf((means[0] - means[1]) * 10)
    assert_allclose(
        THOMPSON.probabilities(NORMAL, state._replace(memory=()))[0], probability, atol=2e-3
    )


def test_a_policys_and_a_settings_own_numbers_keep_their_digits():
    policy = jb.Potential(best_mean=1e7 + 0.5)
    state = policy.from_totals(NORMAL, [1, 1], [1e7 + 0.25, 1e7])
    assert_allclose(policy.probabilities(NORMAL, state), [0.8, 0.2])
    above = NORMAL.replace(question=jb.AboveThreshold(1e7 + 0.2))
    assert STRATEGY.answer(above, state, KEY).tolist() == [True, False]
    ratings = jb.Setting(2, jb.Bounded(0.1, 0.7))
    state = THOMPSON.update(ratings, THOMPSON.init(ratings), [0, 1], np.float32([0.1, 0.7]))
    assert_allclose(state.stats.sums, [0.1, 0.7], rtol=1e-7)


@pytest.mark.parametrize("policy", [THOMPSON, jb.Floor(jb.Softmax(0.1), 1 / 3)], ids=repr)
def test_numpy_takes_the_probabilities(policy):
    setting, rng = jb.Setting(3, jb.Bernoulli()), np.random.default_rng(0)
    for _ in range(20):
        state = policy.from_totals(setting, [99] * 3, rng.binomial(99, [0.5, 0.5, 0.1]))
        probabilities = policy.probabilities(setting, state)
        assert probabilities.dtype == np.float64 and abs(probabilities.sum() - 1) < 1e-15
        rng.choice(3, p=probabilities), rng.multinomial(10, probabilities)


def test_a_state_goes_through_the_users_scan_and_back():
    setting, policy = jb.Setting(["old", "new"], jb.Bernoulli()), jb.Exp3(0.1)

    def visit(state, key):
        arm, state = policy.select(setting, state, key)
        return policy.update(setting, state, arm, 1.0 * arm), arm

    start = policy.update(setting, policy.init(setting), "old", 1)
    state, arms = jax.lax.scan(visit, start, jax.random.split(KEY, 9))
    state = policy.update(setting, state, "new", 0.1)
    assert state.names == ("old", "new")
    assert state.stats.sums.tolist() == [1, int(arms.sum()) + 0.1]
    with enable_x64(True):
        assert isinstance(policy.probabilities(setting, state), jax.Array)


def test_a_users_own_policy_decides_in_float64_too():
    class Highest(jb.Policy):
        def init(self, setting):
            return jnp.zeros(setting.arms)

        def select(self, setting, state, key):
            return jnp.argmax(state), state

        def update(self, setting, state, arm, reward):
            return state.at[arm].max(reward)

    policy = Highest()
    state = policy.update(NORMAL, policy.update(NORMAL, policy.init(NORMAL), 0, 1e7), 1, 1e7 + 0.1)
    assert policy.select(setting=NORMAL, state=state, key=KEY)[0] == 1


UNSTATED = r"Gaussian\(sigma=30\).*Bounded.*UnknownVariance"


@pytest.mark.parametrize("policy", [STRATEGY, THOMPSON, jb.UCB(), jb.KLUCB(), jb.IMED()], ids=repr)
def test_no_sigma_is_assumed_of_live_rewards(policy):
    for assumed, family in [(None, jb.Gaussian()), (None, "gaussian"), (jb.Gaussian, jb.Bounded())]:
        setting, own = jb.Setting(2, family), policy.replace(family=assumed)
        with pytest.raises(ValueError, match=UNSTATED):
            own.select(setting, own.from_totals(setting, [9, 9], [2, 3]), KEY)


def test_no_sigma_is_assumed_of_data():
    data = jb.Empirical([[0, 60], [3, 63]])
    with pytest.raises(ValueError, match=UNSTATED):
        jb.identify(data, jb.TrackAndStop(family=jb.Gaussian()), delta=0.05)
    setting = jb.Setting(2, jb.Gaussian())
    with pytest.raises(ValueError, match=UNSTATED):
        STRATEGY.should_stop(setting, STRATEGY.from_totals(setting, [9, 9], [2, 3]), 0.05)


@pytest.mark.parametrize(
    ("policy", "family"),
    [
        (jb.UCB(sigma=3), jb.Gaussian()),
        (jb.UCB(), jb.Gaussian().replace(sigma=3)),
        (jb.UCB(family=jb.Gaussian(sigma=3)), jb.Gaussian()),
        (jb.UCB(family=jb.Gaussian()), jb.Gaussian([0, 1])),
    ],
)
def test_a_sigma_that_is_stated_or_not_read_is_enough(policy, family):
    setting = jb.Setting(2, family)
    assert policy.select(setting, policy.from_totals(setting, [9, 9], [2, 3]), KEY)[0] == 1


@pytest.mark.parametrize("means", [{"old": 20, "new": 22}, [0, 0]])
def test_means_that_only_name_the_arms_state_no_sigma(means):
    strategy, totals = jb.TrackAndStop(), ([1000, 1000], [0, 900])
    for sigma, stops in ((1, True), (30, False)):
        setting = jb.Setting(2, jb.Gaussian(means, sigma), delta=0.05)
        assert strategy.should_stop(setting, strategy.from_totals(setting, *totals)) == stops
    setting = jb.Setting(2, jb.Gaussian(means), delta=0.05)
    with pytest.raises(ValueError, match="sigma"):
        strategy.should_stop(setting, strategy.from_totals(setting, *totals))


def test_a_clash_of_integer_types_is_explained():
    class Branching(jb.StatsPolicy):
        def choose(self, setting, stats, memory, key):
            return jax.lax.cond(stats.t < 9, lambda: stats.t % 2, stats.means.argmax), memory

    setting = jb.Setting(2, jb.Bernoulli())
    with pytest.raises(TypeError, match="runs in float64"):
        Branching().select(setting, Branching().init(setting), jax.random.key(0))
