"""LinUCB and LinearThompson, against reference runs and their formulas."""

import jax
import numpy as np
import pytest
from linear_support import FEATURES, PROBLEM, THETA, cases, problem_of
from numpy.testing import assert_allclose
from regret_support import assert_mean

import jaxbandit as jb

KEY = jax.random.key(0)


def oful(features, pulls, sums, sigma, regularisation, delta):
    """In float64. An arm's rewards weigh 1/σ², in units of the largest σ."""
    weights = (sigma.max() / sigma) ** 2
    design = np.eye(features.shape[1]) + features.T * (weights * pulls) @ features / regularisation
    covariances = features @ np.linalg.solve(design, features.T) / regularisation
    width = sigma.max() * np.sqrt(np.linalg.slogdet(design)[1] - 2 * np.log(delta))
    bonus = (width + np.sqrt(regularisation)) * np.sqrt(np.diag(covariances))
    return covariances @ (weights * sums) + bonus


@cases("regret")
def test_regret_matches_the_reference(case):
    for row in case["results"]:
        policy = getattr(jb, row["policy"])(**row["params"])
        sizes = {"horizon": case["horizon"], "record": case["times"], "runs": 1024}
        regret = np.asarray(jb.simulate(problem_of(case), policy, **sizes).regret)
        for found, mean, error in zip(regret.T, row["mean_regret"], row["stderr"]):
            assert_mean(found, mean, error)


@pytest.mark.parametrize("shape", [(6, 3), (3, 5), (40, 12)], ids=str)
def test_the_index_is_ofuls_even_beside_an_arm_of_a_billion_pulls(shape):
    rng, arms = np.random.default_rng(0), shape[0]
    features, sigma = rng.normal(size=shape), rng.uniform(1, 2, arms)
    pulls = np.append(10**9, rng.integers(0, 3, arms - 1))
    sums = pulls * rng.normal(size=arms)
    policy, setting = jb.LinUCB(0.5, delta=0.1), jb.Setting(arms, jb.Linear(features, sigma=sigma))
    stats = jb.Stats(pulls.sum(), np.int32(pulls), np.float32(sums))
    found = jax.jit(policy.index)(setting, stats, KEY)
    assert_allclose(found, oful(features, pulls, sums, sigma, 0.5, 0.1), rtol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(6, 3), (40, 34)], ids=str)
def test_updates_choose_as_a_fit_in_float64_would(shape):
    rng, horizon = np.random.default_rng(1), 3000
    features, sigma = rng.normal(size=shape), rng.uniform(1, 2, shape[0])
    problem = jb.Linear(features, rng.normal(size=shape[1]) / 10, sigma)
    result = jb.simulate(problem, jb.LinUCB(1e-3), horizon=horizon, runs=1, trace=True)
    pulls, sums = np.zeros((2, shape[0]))
    for arm, reward in zip(np.asarray(result.trace.arms[0]), np.asarray(result.trace.rewards[0])):
        index = oful(features, pulls, sums, sigma, 1e-3, 1 / horizon)
        assert index[arm] >= index.max() * (1 - 1e-3)
        pulls[arm] += 1
        sums[arm] += reward


@pytest.mark.slow
@pytest.mark.parametrize("kind", [jb.LinUCB, jb.LinearThompson])
def test_the_units_of_the_features_change_nothing(kind):
    """With 24 columns of 10³, det V is far past float32. Their rank is 2."""
    features, scales = np.tile(FEATURES[[0, 1, 2, 3, 3]], 12), np.array([1, 1e-3, 1e3])
    features[2] *= 1.1  # rounding would part arms of equal norms
    features[1] *= 0.9
    problem = jb.Linear(features * scales[:, None, None], np.tile(THETA, 12) / 12 / scales[:, None])
    policy = kind(scales**2, **({"norm": 1 / scales} if kind is jb.LinUCB else {}))
    result = jb.simulate(problem, policy, horizon=300, runs=64, common_noise=True)
    same = np.isclose(result.regret[1:, :, -1], result.regret[0, :, -1], rtol=1e-4)
    assert result.valid.all() and same.mean() > 0.95


@pytest.mark.slow
def test_a_large_common_mean_loses_no_update():
    features = np.column_stack([np.ones(4), FEATURES])
    regrets = [
        jb.simulate(
            jb.Linear(features, [offset, *THETA]), jb.LinUCB(1e-6, width=4), horizon=10**6, runs=64
        )
        for offset in (0, 1000)
    ]
    assert_mean(
        np.asarray(regrets[1].regret[:, -1]), regrets[0].mean_regret[-1], regrets[0].stderr[-1]
    )


def test_the_first_pull_is_of_the_longest_arm_and_ties_are_fair():
    problem = jb.Linear([[0.1, 0], [3, 4], [3, 4], [0, -5]], [0, 0])
    pulls = jb.simulate(problem, jb.LinUCB(), horizon=1, runs=3000).pulls
    for found, wanted in zip(np.asarray(pulls).T, [0, 1 / 3, 1 / 3, 1 / 3]):
        assert_mean(found, wanted)


def test_an_arm_that_was_never_pulled_can_be_recommended():
    policy, setting = jb.LinUCB(), jb.Setting(4, PROBLEM.family)
    state = policy.from_totals(setting, [99, 99, 0, 0], [99, 99, 0, 0])
    assert policy.recommend(setting, state, KEY) == 2


@pytest.mark.slow
@pytest.mark.parametrize("policy", [jb.LinUCB(), jb.LinearThompson()], ids=repr)
def test_they_keep_every_promise_of_a_policy(policy):
    assert jb.check_policy(policy, problem=PROBLEM) is None


@pytest.mark.slow
def test_features_can_be_assumed_of_other_rewards():
    coins = jb.Bernoulli(FEATURES[:3] @ [0.8, 0.2])
    policy = jb.LinearThompson(family=jb.Linear(FEATURES[:3], sigma=0.5))
    result = jb.simulate(coins, policy, horizon=2000, runs=64)
    assert result.pulls[:, 0].mean() > 1700
