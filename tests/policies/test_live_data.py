"""Live states from totals, from logs and from JSON."""

import json
from decimal import Decimal
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from regret_support import fed
from scipy import special

import jaxbandit as jb

CLICKS, REVENUE = jb.Setting(2, jb.Bernoulli(), horizon=1000), jb.Setting(2, jb.UnknownVariance())
COUNTS = jb.Setting(2, jb.Poisson())
UCB, THOMPSON = jb.UCB(), jb.Thompson()
OUTCOMES = [[1] * 60 + [0] * 140, [1] * 90 + [0] * 110]


def one_by_one(policy, setting, arms, rewards):
    state = policy.init(setting)
    for arm, reward in zip(arms, rewards):
        state = policy.update(setting, state, arm, reward)
    return state


def assert_same(first, second):
    jax.tree.map(lambda a, b: assert_array_equal(a, b, strict=True), first, second)


@pytest.mark.parametrize("policy", [jb.EpsilonGreedy(0.2), jb.TrackAndStop()], ids=repr)
def test_totals_give_the_state_of_single_updates(policy):
    assert_same(policy.from_totals(CLICKS, [200, 200], [60, 90]), fed(policy, CLICKS, OUTCOMES))


def test_what_follows_from_totals():
    policy = jb.EpsilonGreedy(0.2)
    state = policy.from_totals(CLICKS, pulls=pd.Series([200, 200]), sums=[60, 90])
    assert_allclose(policy.probabilities(CLICKS, state), [0.1, 0.9])
    assert_allclose(jb.likelihood_ratio(CLICKS, state.stats).statistic, 4.8247, atol=1e-4)
    assert jb.TrackAndStop().should_stop(
        CLICKS, jb.TrackAndStop().from_totals(CLICKS, [2000] * 2, [600, 900]), 0.01
    )
    variances = jb.UCBV().from_totals(CLICKS, [200, 200], [60, 90]).stats.variances
    assert_allclose(variances, np.var(OUTCOMES, axis=1), rtol=1e-6)


def test_totals_then_logs_then_single_rewards_add_up():
    rng, policy = np.random.default_rng(0), jb.Thompson()
    frame = pd.DataFrame({"arm": rng.integers(2, size=9000), "x": rng.normal(1e4, 1, 9000)})
    early = frame[:4000].groupby("arm").x
    state = policy.from_totals(REVENUE, early.count(), early.sum(), early.var(ddof=0))
    state = policy.update(REVENUE, state, frame.arm[4000:-20], frame.x[4000:-20])
    state = policy.update(REVENUE, state, [], [])
    for arm, reward in zip(frame.arm[-20:], frame.x[-20:]):
        state = policy.update(REVENUE, state, arm, reward)
    whole = frame.groupby("arm").x
    assert state.stats.t == 9000
    assert_array_equal(state.stats.pulls, whole.count())
    assert_allclose(state.stats.means, whole.mean(), rtol=1e-14)
    assert_allclose(state.stats.variances, whole.var(ddof=0), rtol=1e-10)


@pytest.mark.parametrize("policy", [jb.UCB(), jb.SlidingWindow(jb.UCB(), 7)], ids=repr)
def test_a_log_is_its_rows_in_order(policy):
    arms, rewards = np.random.default_rng(0).integers(2, size=(2, 45))
    expected, start = one_by_one(policy, CLICKS, arms, rewards), policy.init(CLICKS)
    assert_same(policy.update(CLICKS, start, list(arms), rewards == 1), expected)
    traced = jax.jit(lambda *log: policy.update(CLICKS, start, *log))(arms, rewards)
    assert_same(traced, jax.tree.map(jnp.asarray, expected))


@pytest.mark.parametrize(
    "policy",
    [jb.UCBV(), jb.Floor(jb.SlidingWindow(jb.UCB(), 5), 0.1), jb.Exp3(), jb.TrackAndStop()],
    ids=repr,
)
def test_a_state_survives_json(policy):
    state = one_by_one(policy, CLICKS, [0, 1, 1, 0, 1, 1], [0.1, 0.7, 1, 0.3, 0, 1 / 3])
    text = json.dumps(policy.state_to_dict(state), allow_nan=False)
    assert_same(policy.state_from_dict(CLICKS, json.loads(text)), state)


def test_keys_and_infinities_survive_json():
    class Own(jb.Policy):
        def init(self, setting):
            return {"key": jax.random.key(0), "best": jnp.zeros(2)}

    state = {"key": jax.random.key(2**31 + 5), "best": jnp.array([-jnp.inf, 0.1])}
    text = json.dumps(Own().state_to_dict(state), allow_nan=False)
    restored = Own().state_from_dict(CLICKS, json.loads(text))
    assert restored["key"] == state["key"]
    assert_array_equal(restored["best"], state["best"])


def totals(*arguments, policy=THOMPSON, setting=CLICKS):
    return policy.from_totals(setting, *arguments)


def logged(arms, rewards, policy=UCB, setting=CLICKS):
    return policy.update(setting, policy.init(setting), arms, rewards)


def restored(policy=UCB, setting=CLICKS, **changes):
    saved = jb.UCB().state_to_dict(jb.UCB().init(CLICKS))
    return policy.state_from_dict(setting, saved | {f"stats.{k}": v for k, v in changes.items()})


IN_RANGE = jb.Floor(jb.UCB(family=jb.Bounded(0, 5)), 0.1)
BAD = {
    r"Bernoulli rewards in \[0, 1\]": lambda: totals([10, 10], [11, 0]),
    "sums / pulls must lie in": lambda: totals([10, 10], [-1, 0]),
    "sums cannot come from": lambda: totals([10**7, 10], [10**7 + 1, 0]),
    "pulls must not be negative": lambda: totals([-1, 10], [0, 0]),
    "pulls must be whole": lambda: totals([1.5, 10], [0, 0]),
    "no pulls must have a sum of 0": lambda: totals([0, 10], [1, 0]),
    "sums must be finite": lambda: totals([1, 10], [np.nan, 0]),
    "one number for each of the 2 arms": lambda: totals([1, 1, 1], [0, 0, 0]),
    "past the limit": lambda: totals([10**16] * 2, [0, 0]),
    "multiply them by the pulls.* got 0.3": lambda: totals([200, 200], [0.3, 0.45]),
    "Bernoulli sums must be whole": lambda: totals([10**7] * 2, [10**6 + 0.5, 5]),
    "Poisson sums must be whole": lambda: totals([200, 200], [2.5, 3], setting=COUNTS),
    "Poisson reward is a count": lambda: logged([0, 1], [2, 2.5], THOMPSON, COUNTS),
    "pass variances=": lambda: totals([5, 5], [1, 2], setting=REVENUE),
    "finite, not negative": lambda: totals([5, 5], [1, 2], [1, -1], setting=REVENUE),
    "variances divide by the pulls": lambda: totals([2, 2], [1, 1], [0.5, 0.5]),
    "cannot restore Exp3": lambda: totals([5, 5], [1, 2], policy=jb.Exp3()),
    "cannot restore Strategy": lambda: totals(
        [5, 5], [1, 2], policy=jb.Strategy(sampling=jb.Discounted(jb.UCB(), 0.9))
    ),
    "whether it has committed": lambda: totals([5, 5], [1, 2], policy=jb.ExploreThenCommit(3)),
    "arm must be in 0 to 1, got 2": lambda: logged([0, 2], [1, 1]),
    "arm must be whole": lambda: logged([0, np.nan], [1, 1]),
    "the arms have no names": lambda: logged(pd.Series(["a", "b"]), [1, 1]),
    "equally long": lambda: logged([0, 1], [1, 1, 0]),
    "must be finite .* got nan": lambda: logged([0, 1], [1, np.nan]),
    r"Bounded reward .* \[0, 5\], got 6": lambda: logged([0, 1], [1, 6], IN_RANGE, REVENUE),
    r"Bounded reward .* \[0, 5\], got -1": lambda: logged(0, -1, IN_RANGE, REVENUE),
    "another kind of policy": lambda: restored(jb.Exp3()),
    r"has shape \(2,\), but": lambda: restored(setting=jb.Setting(3, jb.Bernoulli())),
    "must be whole numbers": lambda: restored(pulls=[0.5, 1]),
    "must sum to": lambda: restored(pulls=[3, 1]),
    "must be numbers": lambda: restored(totals=["a", 1]),
    "json.loads first": lambda: jb.UCB().state_from_dict(CLICKS, "{}"),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input(message):
    with pytest.raises((ValueError, TypeError), match=message):
        BAD[message]()


@pytest.mark.parametrize(
    ("family", "totals", "message"),
    [
        (jb.Gaussian(sigma=1), ([200, 200], [4000, 4100], [2500, 2400]), r"2.5e\+03.*UnknownVar"),
        (jb.Poisson(), ([200, 200], [400, 600], [2, 30]), "arm 1 .* Poisson assumes 3:"),
    ],
    ids=["another sigma", "overdispersed"],
)
def test_variances_that_belie_the_family_warn(family, totals, message):
    with pytest.warns(RuntimeWarning, match=message) as caught:
        THOMPSON.from_totals(jb.Setting(2, family), *totals)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.filterwarnings("error")
def test_sound_totals_do_not_warn():
    rng = np.random.default_rng(0)
    for family, draw in [(jb.Gaussian(sigma=1), rng.normal), (jb.Exponential(), rng.exponential)]:
        for pulls in [2, 10, 30, 1000] * 20:
            x = draw(size=(2, pulls))
            THOMPSON.from_totals(jb.Setting(2, family), [pulls] * 2, x.sum(1), x.var(1))
    for sums in ([10, 25], [5 * 10**6] * 2, [10**7] * 2, [0, 0], np.array([0.07, 0.29]) * 10**7):
        state = THOMPSON.from_totals(CLICKS, [10**7] * 2, sums)
        assert_allclose(state.stats.sums, sums)


def test_numbers_from_a_database():
    expected = fed(THOMPSON, CLICKS, OUTCOMES)
    assert_same(totals([Decimal(200), 200], [Decimal(60), Fraction(90)]), expected)
    assert_same(totals(pd.Series([200, 200], dtype="Int64"), {0: Decimal(60), 1: 90}), expected)
    state = THOMPSON.update(REVENUE, THOMPSON.init(REVENUE), Decimal(0), Decimal("19.99"))
    state = THOMPSON.update(REVENUE, state, [1, 1], [Decimal("0.5"), Fraction(1, 4)])
    assert state.stats.sums.tolist() == [19.99, 0.75]


@pytest.mark.parametrize("trace", [-1.7e-18, 1.7e-18, 2e-34])
def test_a_variance_that_is_0_but_for_rounding(trace):
    state = totals([3, 100], [0.1 + 0.1 + 0.1, 20], [trace, 0.01], setting=REVENUE)
    assert state.stats.variances.tolist() == [0, 0.01]
    assert THOMPSON.update(REVENUE, state, 0, 0.1).stats.variances[0] == 0
    assert THOMPSON.update(REVENUE, state, [0] * 3, [0.1] * 3).stats.variances[0] == 0


def test_a_small_variance_far_from_zero_is_kept():
    state = totals([100, 100], [1e11, 1e11 + 5], [1, 0.01], setting=REVENUE)
    assert_allclose(state.stats.variances, [1, 0.01])


def chosen(policy, state, times, seed):
    arms = []
    for key in jax.random.split(jax.random.key(seed), times):
        arm, state = policy.select(CLICKS, state, key)
        arms.append(int(arm))
    return arms, state


@pytest.mark.parametrize("policy", [jb.Exp3(0.5), jb.TsallisINF()], ids=repr)
def test_a_late_reward_is_weighted_by_the_probability_of_its_choice(policy):
    first, state = chosen(policy, policy.init(CLICKS), 10, 0)
    for arm in first[:3]:
        state = policy.update(CLICKS, state, arm, 0)
    probabilities = policy.probabilities(CLICKS, state)
    second, state = chosen(policy, state, 5, 1)
    state = policy.state_from_dict(CLICKS, policy.state_to_dict(state))
    losses = 2 * np.bincount(first) + np.bincount(second, minlength=2) / probabilities
    for arm in sorted(first[3:] + second):
        state = policy.update(CLICKS, state, arm, 0)
    assert_allclose(state.memory.sums.value, losses, rtol=1e-12)
    if isinstance(policy, jb.Exp3):
        assert_allclose(policy.probabilities(CLICKS, state), special.softmax(-losses / 2))


def test_a_floors_own_choices_teach_exp3_nothing_however_late():
    policy = jb.Floor(jb.Exp3(0.5), 0.25)
    state, arms, own = policy.init(CLICKS), [], []
    for seed in range(20):
        (arm,), state = chosen(policy, state, 1, seed)
        arms.append(arm)
        own += [] if state.memory.own else [arm]
    for arm in arms[::-1]:
        state = policy.update(CLICKS, state, arm, 0)
    assert 0 < len(own) < 20
    assert_allclose(state.memory.inner.sums.value, 2 * np.bincount(own))
