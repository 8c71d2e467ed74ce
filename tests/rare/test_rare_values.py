"""Estimates against exact values and against plain simulation."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, stats

import jaxbandit as jb
from jaxbandit.families.builtin import FAMILIES

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "rare.json").read_text())


def problem_of(case):
    return FAMILIES[case["family"]](case["means"])


def policy_of(case):
    return getattr(jb, case.get("policy") or case["strategy"])(**case.get("params", {}))


def assert_exact(estimate, exact):
    assert np.all(estimate.reliable), estimate
    assert np.all(estimate.stderr <= 0.1 * estimate.value), estimate
    assert np.all(abs(estimate.value - exact) <= 4 * estimate.stderr), (estimate, exact)


@pytest.mark.parametrize("case", REFERENCE["stopping"])
def test_error_at_a_fixed_risk(case):
    found = jb.rare.error_probability(problem_of(case), policy_of(case), delta=case["delta"])
    assert_exact(found, case["error"])


@pytest.mark.parametrize("case", REFERENCE["budget"])
def test_error_within_a_budget(case):
    found = jb.rare.error_probability(problem_of(case), policy_of(case), budget=case["horizon"])
    assert_exact(found, case["error"])


@pytest.mark.parametrize("case", REFERENCE["commit"])
def test_mean_regret_of_a_commitment(case):
    found = jb.rare.mean_regret(problem_of(case), policy_of(case), horizon=case["horizon"])
    assert_exact(found, case["regret"])


@pytest.mark.parametrize("case", REFERENCE["tail"])
def test_tail_of_regret(case):
    asked = {name: case[name] for name in ("horizon", "above")}
    assert_exact(jb.rare.regret_tail(problem_of(case), policy_of(case), **asked), case["chance"])


@pytest.mark.slow
def test_two_standard_errors_cover_the_exact_value():
    case = REFERENCE["stopping"][1]
    arguments = problem_of(case), policy_of(case)
    found = [
        jb.rare.error_probability(*arguments, delta=case["delta"], runs=800, seed=seed)
        for seed in range(50)
    ]
    assert sum(abs(one.value - case["error"]) <= 2 * one.stderr for one in found) >= 43


def test_five_unequal_arms_with_the_best_in_the_middle():
    means, sigma = np.array([0.1, 0.45, 1.0, 0.3, -1.0]), np.array([1.5, 0.7, 0.5, 1.1, 3.0])
    spread = sigma / math.sqrt(100)

    def beaten(x):
        logs = stats.norm.logcdf(x, np.delete(means, 2), np.delete(spread, 2))
        return stats.norm.pdf(x, means[2], spread[2]) * -math.expm1(logs.sum())

    exact = integrate.quad(beaten, 0.3, 1.3, epsabs=0)[0]
    found = jb.rare.error_probability(jb.Gaussian(means, sigma), jb.Uniform(), budget=500)
    assert_exact(found, exact)


@pytest.mark.slow
def test_a_batch_of_exponential_arms_at_two_budgets():
    found = jb.rare.error_probability(
        jb.Exponential([[1, 2], [3, 1]]), jb.Uniform(), budget=[100, 40], runs=4000
    )
    # A ratio of two sums of n exponential rewards follows the F law on 2n and 2n degrees.
    assert_exact(found, stats.f.sf([[2], [3]], [100, 40], [100, 40]))
    assert found.to_xarray().error_probability.dims == ("batch_0", "budget")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("means", "sigma", "question", "deviations"),
    [
        ([0, -0.5, 0.4, 0.9], 0.25, jb.AboveThreshold(0.2), [8, 8]),
        ([1, 0, -2, -3], [0.1, 1, 3, 1], None, [10 / 1.01**0.5, 30 / 9.01**0.5]),
        pytest.param([1, 1, 0, 0], 1, jb.TopArms(2), [50**0.5] * 4, marks=pytest.mark.slow),
    ],
    ids=["both sides of a level", "a near arm and a noisy one", "four swaps"],
)
def test_equally_likely_errors_are_all_counted(means, sigma, question, deviations, seed):
    found = jb.rare.error_probability(
        jb.Gaussian(means, sigma), jb.UniformSampling(), budget=400, question=question, seed=seed
    )
    assert_exact(found, stats.norm.sf(deviations).sum())


def test_another_question_is_judged_by_the_true_means():
    found = jb.rare.error_probability(
        jb.Poisson([2, 3]), jb.Uniform(), budget=400, question=jb.AboveThreshold(2.501), runs=8000
    )
    assert_exact(found, stats.poisson.sf(500, 400) + stats.poisson.cdf(500, 600))


@pytest.mark.slow
@pytest.mark.parametrize("delta", [0.9, 0.2])
def test_a_common_error_agrees_with_plain_simulation(delta):
    arguments = jb.Bernoulli([0.45, 0.6]), jb.UniformSampling(threshold="heuristic")
    options = {"delta": delta, "tolerance": 0.05, "feedback_every": 3, "delay": 2}
    plain = float(jb.identify(*arguments, runs=20_000, seed=1, **options).error_rate)
    found = jb.rare.error_probability(*arguments, runs=4000, **options)
    assert found.reliable
    assert abs(found.value - plain) < 4 * math.hypot(found.stderr, math.sqrt(plain / 20_000))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*do not trust")
def test_hard_estimates_agree_or_are_marked():
    arguments = jb.Gaussian([0, -0.5, -1]), jb.TrackAndStop(threshold="heuristic")
    found = [jb.rare.error_probability(*arguments, delta=1e-10, seed=seed) for seed in (0, 1)]
    agree = abs(found[0].value - found[1].value) < 4 * math.hypot(*(x.stderr for x in found))
    assert agree or not all(one.reliable for one in found)
