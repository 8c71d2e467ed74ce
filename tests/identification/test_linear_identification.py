"""Track-and-Stop and the stopping rule on linear arms."""

import json

import jax
import numpy as np
import pytest
from linear_support import FEATURES, PROBLEM, THETA, cases, problem_of
from numpy.testing import assert_allclose, assert_array_equal
from regret_support import assert_mean, stderr

import jaxbandit as jb

KEY, STRATEGY, SETTING = jax.random.key(0), jb.TrackAndStop(), jb.Setting(4, PROBLEM.family)


@cases("glr")
def test_the_evidence_in_any_units(case):
    for unit in (1, 1e-3, 1e3):
        family = jb.Linear(unit * np.array(case["features"]), sigma=case["sigma"])
        setting = jb.Setting(len(case["counts"]), family)
        state = STRATEGY.from_totals(setting, case["counts"], case["sums"])
        margin = STRATEGY.evidence(setting, state, case["delta"])
        assert_allclose(margin[:2], [case["Z"], case["threshold"]], rtol=1e-6)
        assert margin.ahead == STRATEGY.recommend(setting, state, KEY) == case["leader"]
        assert np.flatnonzero(state.memory.spanning).tolist() == sorted(case["spanning_set"])
        stops = STRATEGY.should_stop(setting, state, case["delta"])
        assert stops == (case["Z"] > case["threshold"])


@cases("stopping")
def test_stopping_times_match_the_reference(case):
    result = jb.identify(problem_of(case), STRATEGY, delta=case["delta"], runs=400)
    times = np.asarray(result.stopping_time).T
    for found, mean, error in zip(times, case["mean_stopping_time"], case["stderr"]):
        assert_mean(found, mean, error)
    assert not result.error_rate.any()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("strategy", "asked"),
    [
        (jb.TrackAndStop(tracking="C"), {}),
        (STRATEGY, {"tolerance": 0.2}),
        (STRATEGY, {"question": jb.AboveThreshold(0.5)}),
        (STRATEGY, {"question": jb.BeatsControl(2)}),
    ],
    ids=["C", "tolerance", "level", "control"],
)
def test_the_time_grows_as_a_tenth_more_than_the_bound(strategy, asked):
    problem = PROBLEM.replace(sigma=[1, 2, 1, 0.5])
    result = jb.identify(problem, strategy, delta=[1e-15, 1e-35], runs=1024, **asked)
    slopes = np.diff(result.stopping_time)[:, 0] / np.log(1e20)
    # The log det in the threshold grows too, by about 2% of that.
    wanted = 1.1 * 1.02 * float(jb.characteristic_time(problem, **asked))
    assert_mean(slopes, wanted, error=0.01 * wanted)
    assert not result.error_rate.any()


@pytest.mark.slow
def test_the_threshold_holds_under_a_sampling_that_seeks_chance_leads():
    """Every arm is at the level, so a stop on either side is a deviation that β must bound."""
    strategy = jb.Strategy(sampling=jb.LinUCB(width=1))
    options = {"question": jb.AboveThreshold(0), "delta": 0.5, "max_rounds": 2000, "runs": 1024}
    with pytest.warns(RuntimeWarning, match="max_rounds"):
        result = jb.identify(jb.Linear([[1], [2]], [0]), strategy, **options)
    assert 0 < result.stopped.mean() < 0.5 - 4 * stderr(np.asarray(result.stopped))


@pytest.mark.slow
def test_only_a_spanning_set_is_forced():
    features = np.concatenate([FEATURES, np.random.default_rng(0).uniform(-0.2, 0.2, (60, 2))])
    result = jb.identify(jb.Linear(features, THETA), STRATEGY, delta=1e-6, runs=64)
    assert result.stopped.all() and not result.error_rate.any()
    assert result.pulls[:, 4:].sum(axis=1).mean() < 15
    assert np.all(result.pulls[:, :2].min(axis=1) >= np.sqrt(result.stopping_time) - 2)


@pytest.mark.slow
@pytest.mark.parametrize("tracking", ["D", "C"])
def test_batches_leap_with_the_law_of_plain_rounds(tracking):
    options = {"delta": 0.01, "feedback_every": 50, "runs": 512}
    leapt, plain = (
        jb.identify(PROBLEM, jb.TrackAndStop(tracking=tracking), leap=x, seed=int(x), **options)
        for x in (True, False)
    )
    assert leapt.leapt and not plain.leapt
    assert_mean(np.asarray(leapt.stopping_time), plain.mean_stopping_time, plain.stderr)


def test_it_waits_until_the_arms_pulled_cover_the_spanning_set():
    def stops(pulls):
        sums = np.multiply(pulls, FEATURES @ (50 * THETA))
        return STRATEGY.should_stop(SETTING, STRATEGY.from_totals(SETTING, pulls, sums), 0.1)

    assert stops([1, 1, 0, 0]) and stops([0, 0, 99, 99])
    assert not (stops([10**6, 0, 0, 0]) or stops([0, 0, 10**6, 0]) or stops([0, 0, 1, 1]))


@pytest.mark.parametrize(
    "strategy", [STRATEGY, jb.Racing(stopping=jb.LinearStopping())], ids=["tracking", "racing"]
)
def test_the_answer_is_that_of_least_squares(strategy):
    setting = SETTING.replace(delta=0.1)
    state = strategy.from_totals(setting, [99, 99, 0, 0], [99, 99, 0, 0])
    assert strategy.answer(setting, state, KEY).tolist() == [False, False, True, False]


@pytest.mark.parametrize(
    "strategy",
    [
        jb.UniformSampling(),
        pytest.param(jb.BestChallenger(), marks=pytest.mark.slow),
        pytest.param(jb.TrackAndStop(family=jb.Gaussian(sigma=1)), marks=pytest.mark.slow),
    ],
    ids=repr,
)
def test_other_strategies_plainly_ignore_the_features(strategy):
    problems = PROBLEM, jb.Gaussian(PROBLEM.means)
    linear, plain = (jb.identify(x, strategy, delta=0.1, runs=16) for x in problems)
    assert_array_equal(linear.pulls, plain.pulls)


@pytest.mark.parametrize(
    ("strategy", "options", "message"),
    [
        (jb.TrackAndStop(threshold="gaussian"), {}, "not proven for linear arms"),
        (jb.TrackAndStop(stopping=jb.LikelihoodStopping()), {}, "must be a LinearStopping"),
        (jb.UniformSampling(stopping=jb.LinearStopping()), {"leap": True}, "LinearStopping may"),
    ],
)
def test_what_is_not_proven_is_refused(strategy, options, message):
    with pytest.raises(ValueError, match=message):
        jb.identify(PROBLEM, strategy, delta=0.1, runs=1, **options)


def test_a_live_state_is_saved_whole():
    state = STRATEGY.from_totals(SETTING, [5, 5, 0, 0], [5, 1, 0, 0])
    _, state = STRATEGY.select(SETTING, state, KEY)
    text = json.dumps(STRATEGY.state_to_dict(state))
    loaded = STRATEGY.state_from_dict(SETTING, json.loads(text))
    jax.tree.map(assert_array_equal, loaded, state)


@pytest.mark.exhaustive
def test_it_keeps_every_promise_of_a_strategy():
    assert jb.check_strategy(STRATEGY, problem=PROBLEM) is None
