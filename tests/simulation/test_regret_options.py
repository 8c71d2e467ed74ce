"""Late feedback, observations, traces, constant arms and runs that go wrong."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from regret_support import TWO, assert_mean, final_regrets, simulated

import jaxbandit as jb

HORIZON, EVERY, ROUNDS = 60, 7, [0, 1, 7, 20, 60]
ARMS = jb.Gaussian([0.0, 0.5, 0.25], sigma=[1, 0.5, 2])


def everything(run):
    return {"t": run.t, "pulls": run.pulls, "means": run.means, "state": run.policy}


def traced(policy, engine):
    options = {"record": ROUNDS, "feedback_every": EVERY, "observe": everything, "trace": True}
    return jax.device_get(simulated(ARMS, policy, HORIZON, engine=engine, runs=32, **options))


def tallies(trace):
    """Pulls and reward sums after 0, 1, ... rounds: [runs, rounds + 1, K]."""
    pulled = np.pad(trace.arms[..., None] == np.arange(3), [(0, 0), (1, 0), (0, 0)])
    rewards = np.pad(trace.rewards.astype(float), [(0, 0), (1, 0)])
    return pulled.cumsum(axis=1), (pulled * rewards[..., None]).cumsum(axis=1)


@pytest.fixture(scope="module", params=["fused", pytest.param("scan", marks=pytest.mark.slow)])
def late_ucb(request):
    return traced(jb.UCB(), request.param)


def test_the_trace_accounts_for_the_result_and_the_observations(late_ucb):
    out, (pulls, sums) = late_ucb, tallies(late_ucb.trace)
    means = sums / np.where(pulls, pulls, np.nan)
    assert out.times.tolist() == ROUNDS
    assert np.all(out.observed["t"] == ROUNDS)
    np.testing.assert_array_equal(out.observed["pulls"], pulls[:, ROUNDS])
    np.testing.assert_allclose(out.observed["means"], means[:, ROUNDS], atol=1e-5)
    np.testing.assert_allclose(out.regret, pulls[:, ROUNDS] @ [0.5, 0, 0.25])
    np.testing.assert_array_equal(out.pulls, pulls[:, -1])
    np.testing.assert_allclose(out.means, means[:, -1], atol=1e-5)
    # The last batch is cut short by the horizon, and still counts.
    np.testing.assert_array_equal(out.recommended, np.nanargmax(means[:, -1], axis=-1))


def test_each_pull_has_the_largest_index_on_the_rewards_that_have_arrived(late_ucb):
    arrived = np.arange(HORIZON) // EVERY * EVERY
    pulls, sums = (x[:, arrived] for x in tallies(late_ucb.trace))
    n, log_t = np.maximum(pulls, 1), np.log(np.maximum(arrived, 1))[:, None]
    index = np.where(pulls > 0, sums / n + ARMS.sigma * np.sqrt(2 * log_t / n), np.inf)
    chosen = np.take_along_axis(index, late_ucb.trace.arms[..., None], axis=-1)[..., 0]
    assert np.all(chosen >= index.max(axis=-1) - 1e-5)
    assert np.all(late_ucb.observed["state"].stats.t == [0, 0, 7, 14, 56])


def test_observations_and_the_trace_reach_xarray(late_ucb):
    data = late_ucb.to_xarray()
    np.testing.assert_array_equal(data.trace_arms.sel(round=1), late_ucb.trace.arms[:, 0])
    np.testing.assert_array_equal(data.observed_pulls.sel(time=60), late_ucb.pulls)


class Diary(jb.Policy):
    """Its state depends on each arm and reward, and on their order."""

    def init(self, setting):
        return 0.0

    def select(self, setting, state, key):
        return jax.random.randint(key, (), 0, setting.arms), state

    def update(self, setting, state, arm, reward):
        return state / 2 + (arm + 1) * reward


@pytest.mark.slow
def test_a_policy_with_its_own_state_is_told_each_late_reward_in_order():
    out = traced(Diary(), "fused")
    for slot, t in enumerate(ROUNDS):
        arrived = t // EVERY * EVERY
        entries = ((out.trace.arms + 1) * out.trace.rewards)[:, :arrived]
        expected = entries @ 0.5 ** np.arange(arrived)[::-1]
        np.testing.assert_allclose(out.observed["state"][:, slot], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("policy", "worse_pulls"),
    [
        (jb.UCB(), 1),
        (jb.AdaptiveETC(), 1),
        (jb.KnownGap(0.3, 0.2), 1),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                (jb.KLUCB("star"), 1),
                (jb.Thompson(), 1),
                (jb.SequentialETC(0.2), 1),
                (jb.ExploreThenCommit(7), 7),
                (jb.Potential(0.3), 1),
            ]
        ),
    ],
    ids=repr,
)
def test_constant_arms_need_no_more_exploring(policy, worse_pulls):
    out = simulated(jb.Gaussian([0.1, 0.3], sigma=0), policy, 500)
    assert np.all(np.asarray(out.pulls) == [worse_pulls, 500 - worse_pulls])
    np.testing.assert_allclose(np.asarray(out.means) - [0.1, 0.3], 0, atol=1e-7)


@pytest.mark.slow
def test_a_mean_on_known_gaps_bar_does_not_clear_it():
    # 1/2 is not above 0.7 − 0.4/2, though floating point says so.
    policy, setting = jb.KnownGap(0.7, 0.4), jb.Setting(2, jb.Bernoulli())
    stats = jb.Stats.empty(2).add(0, 0.0).add(1, 1.0).add(1, 0.0)
    state, arms = policy.init(setting)._replace(stats=stats), []
    for _ in range(2):
        arm, state = policy.select(setting, state, jax.random.key(0))
        arms.append(int(arm))
    assert arms == [0, 1]


@pytest.mark.slow
def test_identify_then_commit_is_identification_followed_by_its_answer():
    problem, strategy = jb.Bernoulli([0.3, 0.7]), jb.TrackAndStop()
    found = jb.identify(problem, strategy, delta=0.1, runs=512, progress=False)
    lost = np.asarray(found.pulls)[:, 0] * 0.4
    assert np.all(found.correct)
    committing = final_regrets(problem, jb.IdentifyThenCommit(strategy, delta=0.1), 2000)
    assert np.mean(np.isclose(committing, lost, rtol=1e-5)) > 0.95


class BreaksAt(jb.IndexPolicy):
    rounds: int

    def index(self, setting, stats, key):
        return jnp.where((stats.t == self.rounds) & (stats.means > 0), jnp.nan, stats.means)


def test_a_nan_index_spoils_its_run_and_its_instances_averages_only():
    with pytest.warns(RuntimeWarning, match="not valid"):
        out = simulated(TWO, BreaksAt([10, 1000]), 50, runs=64)
    valid = np.asarray(out.valid)
    assert 0 < valid[0].sum() < 64
    assert valid[1].all()
    for average in (out.mean_regret, out.stderr, out.error_rate, out.quantiles(0.5)):
        assert np.isnan(np.asarray(average)[0]).all()
        assert np.isfinite(np.asarray(average)[1]).all()


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        (jb.EpsilonGreedy(0.3), [0.45, 0.1, 0.45]),
        (jb.Softmax(0.5), np.array([np.e, 1, np.e]) / (2 * np.e + 1)),
        (jb.Potential(1.0, 0.2), [4 / 9, 1 / 9, 4 / 9]),
        (jb.Potential(0.6, 0.2), [0.5, 0, 0.5]),
    ],
    ids=lambda x: repr(x) if isinstance(x, jb.Policy) else "",
)
def test_a_live_policy_draws_arms_with_its_stated_probabilities(policy, expected):
    setting = jb.Setting(3, "bernoulli")
    state = policy.init(setting)
    for arm, reward in [(0, 1), (0, 0), (1, 0), (2, 0), (2, True)]:
        state = policy.update(setting, state, arm, reward)
    np.testing.assert_allclose(policy.probabilities(setting, state), expected, atol=1e-6)
    keys = jax.random.split(jax.random.key(0), 20_000)
    arms = np.asarray(jax.vmap(lambda key: policy.select(setting, state, key)[0])(keys))
    for arm, probability in enumerate(expected):
        assert_mean(arms == arm, probability)
    assert int(policy.recommend(setting, state, keys[0])) in (0, 2)


def test_a_live_nan_index_raises():
    policy, setting = BreaksAt(2), jb.Setting(2, "gaussian")
    state = policy.update(setting, policy.update(setting, policy.init(setting), 0, 1), 1, 1)
    with pytest.raises(ValueError, match="BreaksAt chose no arm"):
        policy.select(setting, state, jax.random.key(0))
