"""Questions whose answer is a set."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from identification_support import STRATEGIES, identify, identify_capped, state_of
from numpy.testing import assert_allclose

import jaxbandit as jb
from jaxbandit.contract import ContractError
from jaxbandit.solvers.pairs import Pairs
from jaxbandit.solvers.questions import is_correct

MEANS = np.array([0.3, 1.0, -0.6, 0.7, 0.0])
ANSWERS = [
    (jb.TopArms(3), [1, 1, 0, 1, 0]),
    (jb.BeatsControl(0), [0, 1, 0, 1, 0]),
    (jb.AboveThreshold(0.15), [1, 1, 0, 1, 0]),
]
each_question = pytest.mark.parametrize(
    ("question", "answer"), ANSWERS, ids=["top", "control", "level"]
)
ADAPTIVE = jb.TopTwo(beta="adaptive", threshold="heuristic")


class Backwards(jb.Question):
    def answer(self, means):
        return means > 0.5

    def pairs(self, answer):
        return Pairs(jnp.arange(len(answer)), level=0.5, ahead=~answer)


@pytest.mark.slow
@each_question
@pytest.mark.parametrize(
    "strategy",
    [STRATEGIES["D-tracking"], pytest.param(ADAPTIVE, marks=pytest.mark.exhaustive)],
    ids=["D", "top-two"],
)
def test_the_slope_is_the_characteristic_time(strategy, question, answer):
    problem = jb.Gaussian(MEANS)
    out = identify(problem, strategy, [1e-10, 1e-30], question=question, runs=256)
    assert np.all(out.answer == np.array(answer, bool)) and out.correct.all()
    weights, time, _ = jax.device_get(jb.optimal_allocation(problem, question=question))
    assert np.diff(out.mean_stopping_time)[0] / np.log(1e20) == pytest.approx(time, rel=0.06)
    assert_allclose(out.pulls[:, 1].sum(axis=0) / out.stopping_time[:, 1].sum(), weights, atol=0.04)


@pytest.mark.slow
@each_question
def test_the_proven_rule_keeps_its_risk_on_nearly_tied_arms(question, answer):
    problem = jb.Bernoulli(0.15 + 1e-4 * (MEANS - 0.15))
    out = identify_capped(problem, jb.UniformSampling(), 0.5, 3000, question=question)
    assert np.mean(out.stopped & ~out.correct) < 0.5
    assert np.array_equal(out.correct, np.all(out.answer == np.array(answer, bool), axis=-1))


def test_the_top_one_is_the_best_arm():
    best, top = (
        identify(jb.Gaussian(MEANS), STRATEGIES["uniform"], 0.1, runs=64, question=question)
        for question in (None, jb.TopArms(1))
    )
    assert np.array_equal(best.pulls, top.pulls)
    assert np.array_equal(top.answer, np.eye(5, dtype=bool)[best.recommended])


def test_answers_are_judged_pair_by_pair():
    answers = np.array(list(itertools.product([False, True], repeat=5)))
    means, tolerance = np.float32(MEANS), np.float32(0.3)
    lowest_in = np.where(answers, MEANS, np.inf).min(axis=1)
    highest_out = np.where(answers, -np.inf, MEANS).max(axis=1)
    for question, possible, level in [
        (jb.TopArms(2), answers.sum(axis=1) == 2, None),
        (jb.TopArms(4), answers.sum(axis=1) == 4, None),
        (jb.BeatsControl(0), ~answers[:, 0], 0.3),
        (jb.AboveThreshold(0.4), np.ones(32, bool), 0.4),
    ]:
        if level is None:
            worst = highest_out - lowest_in
        else:
            worst = np.maximum(level - lowest_in, highest_out - level)
        judge = jax.jit(jax.vmap(is_correct, (None, 0, None, None)))
        found = judge(question, answers[possible], means, tolerance)
        assert np.array_equal(found, worst[possible] < 0.3 + 1e-9)


def test_live_evidence_is_the_weakest_pair():
    strategy, pulls = jb.UniformSampling(threshold="slides"), np.array([400, 90, 30, 500, 200])
    setting = jb.Setting(5, jb.Gaussian(sigma=1), delta=0.1, tolerance=0.05, question=jb.TopArms(2))
    state = state_of(strategy, setting, MEANS, pulls)
    costs = {
        (a, b): (MEANS[a] - MEANS[b] + 0.05) ** 2 / 2 / (1 / pulls[a] + 1 / pulls[b])
        for a, b in itertools.product([1, 3], [0, 2, 4])
    }
    risks, weakest = np.array([0.1, 1e-9]), min(costs, key=costs.get)
    found = strategy.evidence(setting, state, risks)
    assert_allclose(found.statistic, costs[weakest], rtol=1e-5)
    assert_allclose(found.threshold, np.log(2 * (6 + 1) * pulls.sum() / risks), rtol=1e-5)
    assert (found.ahead[0], found.behind[0]) == weakest
    assert strategy.should_stop(setting, state, risks).tolist() == [True, False]
    assert strategy.answer(setting, state, jax.random.key(0)).tolist() == [0, 1, 0, 1, 0]
    ratio = jax.jit(jb.likelihood_ratio)(setting, state.stats)
    assert (ratio.leader, ratio.challenger) == weakest
    by_arm = [min(cost for pair, cost in costs.items() if arm in pair) for arm in range(5)]
    assert_allclose(ratio.costs, by_arm, rtol=1e-5)


def test_a_level_costs_one_divergence_and_an_unreachable_one_is_settled():
    strategy = jb.UniformSampling()
    setting = jb.Setting(2, jb.Bernoulli(), tolerance=0.1, question=jb.AboveThreshold(0.05))
    stats = state_of(strategy, setting, [0.5, 0.0], [10, 20]).stats
    costs = jax.jit(jb.likelihood_ratio)(setting, stats).costs
    assert_allclose(costs, [np.inf, -20 * np.log(0.85)], rtol=1e-5)


def test_the_weights_step_settles_on_the_optimal_weights():
    question = jb.TopArms(3)
    setting = jb.Setting(5, jb.Gaussian(sigma=1), question=question)
    stats = state_of(jb.UniformSampling(), setting, MEANS, [10] * 5).stats
    found = jax.jit(jb.weights_step)(setting, stats, jnp.full(5, 0.2))
    assert_allclose(found, jb.optimal_weights(jb.Gaussian(MEANS), question=question), atol=0.03)


@pytest.mark.exhaustive
def test_the_contract_covers_the_question():
    with pytest.raises(ContractError, match="a pair fails on the means"):
        jb.check_strategy(jb.UniformSampling(), question=Backwards())
    jb.check_strategy(jb.UniformSampling(), question=jb.BeatsControl(1))


@pytest.mark.parametrize(
    ("strategy", "question", "message"),
    [
        (jb.TrackAndStop(), lambda: jb.TopArms(0), "count must be at least 1"),
        (jb.TrackAndStop(), lambda: jb.TopArms(5), "count must be below the number of arms, 5"),
        (jb.TrackAndStop(), lambda: jb.BeatsControl(5), "control must be an arm, in 0 to 4"),
        (jb.TrackAndStop(), lambda: jb.BeatsControl(-1), "control must be an arm"),
        (jb.TrackAndStop(), lambda: jb.AboveThreshold(np.nan), "level must be finite"),
        (jb.TrackAndStop(), lambda: jb.TopArms, "question is a class"),
        (jb.TrackAndStop(), lambda: "top", "question must be one such as"),
        (jb.KLLUCB(), lambda: jb.TopArms(2), "finds only the best arm"),
        (jb.Strategy(sampling=jb.Racing()), lambda: jb.TopArms(2), "finds only the best arm"),
        (jb.TopTwo(), lambda: jb.BeatsControl(), "adaptive"),
    ],
)
def test_refusals(strategy, question, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jb.identify(jb.Gaussian(MEANS), strategy, delta=0.1, question=question())


def test_a_tie_warns_and_a_traced_control_out_of_range_is_invalid():
    options = {"delta": 0.5, "max_rounds": 5, "runs": 2, "engine": "fused"}
    problem, strategy = jb.Gaussian([1.0, 0.0, 0.0]), jb.UniformSampling()
    with pytest.warns(RuntimeWarning) as caught:
        jb.identify(problem, strategy, question=jb.BeatsControl(1), **options)
    assert "must part tie" in str(caught[0].message)
    asked = jax.jit(
        lambda x: jb.identify(problem, strategy, question=jb.BeatsControl(x), **options)
    )
    assert asked(np.array([2, 3])).valid.tolist() == [[True, True], [False, False]]
