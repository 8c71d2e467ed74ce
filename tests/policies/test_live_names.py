"""Named arms in settings, totals, logs and saved states, and states that do not fit."""

import json
import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from saved_cases import CASES, CLICKS, FILE

import jaxbandit as jb

SAVED, KEY, THOMPSON = json.loads(FILE.read_text()), jax.random.key(0), jb.Thompson()
PLAIN = jb.Setting(2, jb.Bernoulli())
OLD_NEW, NEW_OLD = PLAIN.replace(arms=["old", "new"]), PLAIN.replace(arms=["new", "old"])
PULLS, WINS = {"old": 200, "new": 200}, {"new": 90, "old": 60}


def through_json(policy, state, setting, loader=None):
    data = json.loads(json.dumps(policy.state_to_dict(state)))
    return (loader or policy).state_from_dict(setting, data)


@pytest.mark.parametrize("family", [jb.UnknownVariance(), jb.Bounded(0, 5), jb.Poisson, "gaussian"])
def test_any_family_takes_names(family):
    setting = jb.Setting(["old", "new"], family).replace(horizon=9)
    assert (setting.arms, setting.names) == (2, ("old", "new"))
    state = THOMPSON.update(setting, THOMPSON.init(setting), "new", 3)
    state = THOMPSON.update(setting, state, pd.Series(["old", "new"], dtype="category"), [1, 2])
    assert state.stats.sums.tolist() == [1, 5]


def test_a_familys_values_and_a_control_follow_the_settings_names():
    family = jb.Gaussian(sigma={"new": 2, "old": 1})
    setting = jb.Setting(["old", "new"], family, question=jb.BeatsControl("new"))
    assert (setting.family.sigma.tolist(), setting.question.control) == ([1, 2], 1)
    turned = setting.replace(arms=["new", "old"])
    assert (turned.family.sigma.tolist(), turned.question.control) == ([2, 1], 0)


def test_labelled_totals_keep_the_order_given():
    state = THOMPSON.from_totals(PLAIN, PULLS, WINS)
    assert (state.names, state.stats.sums.tolist()) == (("old", "new"), [60, 90])
    assert THOMPSON.probabilities(PLAIN, state)[1] > 0.99
    assert THOMPSON.update(PLAIN, state, "new", 1).stats.sums.tolist() == [60, 91]
    assert through_json(THOMPSON, state, PLAIN).names == ("old", "new")
    assert THOMPSON.from_totals(NEW_OLD, PULLS, WINS).stats.sums.tolist() == [90, 60]


def test_a_state_is_matched_to_the_setting_by_name():
    state = THOMPSON.from_totals(OLD_NEW, [200, 200], [60, 90])
    for turned in through_json(THOMPSON, state, NEW_OLD), pickle.loads(pickle.dumps(state)):
        assert THOMPSON.probabilities(NEW_OLD, turned)[0] > 0.99


@pytest.mark.parametrize("name", CASES)
def test_a_state_of_an_earlier_release_loads_whole_and_can_be_reordered(name):
    (policy, setting), data = CASES[name], SAVED[name]
    setting = setting.replace(arms=["a", "b", "c"])
    state = policy.state_from_dict(setting, data)
    saved = policy.state_to_dict(state)
    for path, numbers in data.items():
        path = path.replace("memory", "stats.histogram.sums") if name == "histogram" else path
        assert_allclose(saved[path], np.array(numbers, float), rtol=1e-6, atol=1e-5, err_msg=path)
    turned = setting.replace(arms=["c", "a", "b"])
    if name == "committed":
        with pytest.raises(ValueError, match="cannot be put in the setting's order"):
            through_json(policy, state, turned)
        return
    other = through_json(policy, state, turned)
    assert_array_equal(other.stats.pulls, state.stats.pulls[[2, 0, 1]])
    assert policy.state_to_dict(through_json(policy, other, setting)) == saved


@pytest.mark.parametrize(
    "name",
    [
        name if name == "full window" else pytest.param(name, marks=pytest.mark.slow)
        for name in ["full window", "discount", "floored TsallisINF", "tracking", "KLLUCB"]
    ],
)
def test_a_reordered_state_goes_on_as_the_first_does(name):
    policy, probabilities = CASES[name][0], []
    first = CLICKS.replace(arms=["a", "b", "c"])
    for setting in first, first.replace(arms=["c", "a", "b"]):
        state = through_json(policy, policy.state_from_dict(first, SAVED[name]), setting)
        for arm, reward in zip("cacb", [1, 0, 1, 0]):
            state = policy.update(setting, state, arm, reward)
        probabilities.append(policy.probabilities(setting, state))
    assert_allclose(probabilities[1], probabilities[0][[2, 0, 1]], atol=1e-12)


def test_an_earlier_release_kept_the_digits_of_large_totals_apart():
    state = THOMPSON.state_from_dict(CLICKS, SAVED["large"])
    assert state.stats.sums.tolist() == [10**9 - 25, 10**9 - 35, 0]


@pytest.mark.parametrize(("name", "window"), [("window", 20), ("window", 30), ("full window", 9)])
def test_a_window_is_checked_though_an_earlier_release_did_not_save_it(name, window):
    policy = jb.SlidingWindow(jb.UCB() if name == "window" else jb.UCBV(), window)
    policy = policy if name == "window" else jb.Floor(policy, 0.1)
    with pytest.raises(ValueError, match=f"another window than {window}"):
        policy.state_from_dict(CLICKS, SAVED[name])


RATINGS = jb.Setting(3, jb.Bounded(0, 5))
MISFITS = {
    "window=40": (jb.SlidingWindow(jb.UCB(), 40), jb.SlidingWindow(jb.UCB(), 20), CLICKS),
    "discount=0.9": (jb.Discounted(jb.UCB(), 0.9), jb.Discounted(jb.UCB(), 0.99), CLICKS),
    "not suit TsallisINF": (jb.Exp3(), jb.TsallisINF(), CLICKS),
    "not suit KLLUCB": (jb.Uniform(), jb.KLLUCB(), CLICKS),
    r"range \[0, 1\]": (jb.MultinomialThompson(3), None, RATINGS),
    "delta 0.05": (jb.Racing(), None, CLICKS.replace(delta=0.001)),
    "horizon 1000": (jb.SequentialHalving(), None, CLICKS.replace(horizon=500)),
}


@pytest.mark.parametrize("message", MISFITS)
def test_a_memory_is_refused_by_what_did_not_make_it(message):
    policy, loader, setting = MISFITS[message]
    with pytest.raises(ValueError, match=message):
        through_json(policy, policy.init(CLICKS), setting, loader)


def test_stats_suit_any_policy_in_whose_range_they_lie():
    state = THOMPSON.from_totals(RATINGS, [9, 9, 9], [2, 30, 4])
    assert through_json(THOMPSON, state, RATINGS, jb.UCB()).stats.t == 27
    with pytest.raises(ValueError, match=r"Bernoulli rewards in \[0, 1\]"):
        through_json(THOMPSON, state, CLICKS)


def test_a_live_control_is_named():
    strategy, sums = jb.TrackAndStop(), pd.Series(WINS)
    for arms in (2, ["old", "new"], ["new", "old"]):
        setting = jb.Setting(arms, jb.Bernoulli(), question=jb.BeatsControl("old"))
        state = strategy.from_totals(setting, 0 * sums + 200, sums)
        answer = dict(zip(state.names, strategy.answer(setting, state, KEY)))
        assert answer == {"old": False, "new": True}
    with pytest.raises(ValueError, match=r"which of the arms .* is the control"):
        strategy.from_totals(PLAIN.replace(question=jb.BeatsControl()), 0 * sums + 200, sums)


DIGITS = PLAIN.replace(arms=[1, 2])
BAD = {
    "names that differ": lambda: jb.Setting(["a", "a"], jb.Bernoulli()),
    "a set, which has no order": lambda: jb.Setting({"a", "b"}, jb.Bernoulli()),
    "the family must name the arms": lambda: OLD_NEW.replace(
        family=jb.Gaussian(sigma={"a": 1, "b": 2})
    ),
    "did you mean 'new'": lambda: THOMPSON.update(OLD_NEW, THOMPSON.init(OLD_NEW), "New", 1),
    "numbers or their names": lambda: THOMPSON.update(DIGITS, THOMPSON.init(DIGITS), [1], [1]),
    "its order is unclear": lambda: THOMPSON.from_totals(OLD_NEW, [200, 100], WINS),
    "the 2 arms, each once": lambda: THOMPSON.from_totals(PLAIN, {"a": 1}, {"a": 1}),
    "the state is of the arms": lambda: through_json(THOMPSON, THOMPSON.init(OLD_NEW), DIGITS),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_names(message):
    with pytest.raises((ValueError, TypeError), match=message):
        BAD[message]()
