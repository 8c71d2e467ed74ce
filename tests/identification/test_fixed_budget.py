"""Identification within a budget."""

import math
from fractions import Fraction

import jax
import numpy as np
import pytest
from identification_support import QUESTIONS, identify
from scipy.stats import norm

import jaxbandit as jb
from jaxbandit.identification.fixed_budget import best_few

SIX_ARMS, RUNS = jb.Bernoulli(QUESTIONS["budget"][0]["means"]), 20_000


def rejects_schedule(arms, budget):
    harmonic = Fraction(1, 2) + sum(Fraction(1, i) for i in range(2, arms + 1))
    return [math.ceil((budget - arms) / (harmonic * left)) for left in range(arms, 1, -1)]


@pytest.mark.parametrize("case", QUESTIONS["budget"], ids=lambda case: case["policy"])
def test_the_reference_error_rates(case):
    strategy, rate = getattr(jb, case["policy"])(**case["params"]), case["error_rate"]
    out = identify(jb.Bernoulli(case["means"]), strategy, None, budget=case["budget"], runs=RUNS)
    assert abs(out.error_rate - rate) < 4 * np.sqrt(rate * (1 / RUNS + 1 / case["runs"]))
    assert out.stopped.all() and np.all(out.pulls.sum(axis=-1) == case["budget"])


def test_successive_rejects_keeps_its_schedule():
    """At 7 every phase ends at once, and at 240 each quota is whole before it is rounded."""
    budgets = [240, 7, 12, 31]
    out = identify(SIX_ARMS, jb.SuccessiveRejects(), None, budget=budgets, runs=RUNS)
    for place, budget in enumerate(budgets):
        assert np.all(np.sort(out.pulls[:, place])[:, :-1] == rejects_schedule(6, budget))
    assert out.to_xarray()["error_rate"].budget.values.tolist() == budgets
    for arms, budget in [(2, 2**31 - 1), (3, 10**9 + 3), (40, 123_456_789)]:
        state = jb.SuccessiveRejects().init(jb.Setting(arms, jb.Bernoulli(), horizon=budget))
        assert state.memory.quota == rejects_schedule(arms, budget)[0]


def test_halving_breaks_ties_evenly_and_ignores_rounds_left_over():
    equal = jb.Bernoulli([0.5] * 6)
    out = identify(equal, jb.SequentialHalving(), None, budget=[18, 23], runs=RUNS)
    assert np.all(np.sort(out.pulls[:, 0]) == [1, 1, 1, 3, 6, 6])
    assert np.array_equal(out.recommended[:, 0], out.recommended[:, 1])
    assert np.all(abs(out.answer[:, 0].mean(axis=0) - 1 / 6) < 4 * np.sqrt(1 / 6 / RUNS))


@pytest.mark.parametrize("arms", [9, 70])
def test_the_best_few_against_a_sort(arms):
    rng = np.random.default_rng(arms)
    scores = rng.choice(np.float32([-1e30, -2, -0.0, 0, 1e-20, 3, 3.5]), (50, arms))
    among = (rng.uniform(size=scores.shape) < 0.7) | (np.arange(arms) == 0)
    numbers = rng.integers(1, among.sum(axis=1) + 1, dtype=np.int32)
    kept = jax.jit(jax.vmap(best_few))(scores, among, numbers, np.arange(50, dtype=np.uint32))
    for row, allowed, number, found in zip(scores, among, numbers, np.asarray(kept)):
        assert np.all(found <= allowed)
        assert np.array_equal(np.sort(row[found]), np.sort(row[allowed])[-number:])


def test_any_policy_may_sample_for_any_question():
    means, levels, budgets = np.array([0.5, 0.0, -0.3]), np.array([0.2, -0.1]), np.array([30, 300])
    question = jb.AboveThreshold(levels)
    out = identify(jb.Gaussian(means), jb.Uniform(), None, budget=budgets, question=question)
    distances = abs(means - levels[:, None, None]) * np.sqrt(budgets / 3)[:, None]
    expected = 1 - norm.cdf(distances).prod(axis=-1)
    assert np.all(abs(out.error_rate - expected) < 4 * np.sqrt(expected / out.runs))
    assert out.answer.shape == (2, out.runs, 2, 3) and "budget 300" in repr(out)
    assert np.all(out.difference(out).value == 0)


@pytest.mark.exhaustive
def test_live_calls_keep_the_contract():
    jb.check_strategy(jb.SequentialHalving(), jb.Bernoulli([0.7, 0.5, 0.3]), max_rounds=40)


def test_the_budget_is_all_that_must_be_concrete():
    def error_rate(means):
        return jb.identify(jb.Gaussian(means), jb.Uniform(), budget=[4, 8], runs=8).error_rate

    assert jax.eval_shape(error_rate, np.zeros((3, 2), np.float32)).shape == (3, 2)


@pytest.mark.parametrize(
    ("strategy", "options", "message"),
    [
        (jb.TrackAndStop(), {"delta": 0.1, "budget": 100}, "delta or budget, not both"),
        (jb.TrackAndStop(), {}, "needs delta, the risk of a wrong answer, or budget"),
        (jb.UCBE(), {"delta": 0.1}, "budget in place of delta"),
        (jb.KLLUCB(), {"budget": 100}, "samples according to the risk"),
        (jb.Uniform(), {"budget": 5}, "too small: Uniform needs at least 6 rounds"),
        (jb.SuccessiveRejects(), {"budget": [100, 6]}, "too small.* at least 7 rounds"),
        (jb.SequentialHalving(), {"budget": 17}, "too small.* at least 18 rounds"),
        (jb.SequentialHalving(), {"budget": 99, "feedback_every": 2}, "each reward at once"),
        (jb.SuccessiveRejects(), {"budget": 99, "question": jb.TopArms(2)}, "only the best arm"),
        (jb.Uniform(), {"budget": 10.5}, "budget must be whole"),
        (jb.Uniform(), {"budget": []}, "one number of rounds or a list"),
        (jb.Uniform(), {"budget": 100, "max_rounds": 50}, "max_rounds is below the budget"),
    ],
)
def test_refusals(strategy, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jb.identify(SIX_ARMS, strategy, **options)


@pytest.mark.parametrize("planner", [jb.SequentialHalving, jb.SuccessiveRejects])
def test_a_strategy_with_its_own_answer_is_no_sampling_rule(planner):
    with pytest.raises(ValueError, match="gives its own answer"):
        jb.Strategy(sampling=planner())
