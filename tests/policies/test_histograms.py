"""Policies and strategies under `Bounded` with more than two bins."""

import json

import bounded_support as oracle
import jax
import numpy as np
import pandas as pd
import pytest
from bounded_support import REFERENCE, data_and_family, state_of
from numpy.testing import assert_allclose, assert_array_equal
from regret_support import assert_mean, final_regrets, simulated

import jaxbandit as jb

FAMILY, GRID, KEY = jb.Bounded(1, 5, bins=5), np.arange(1.0, 6), jax.random.key(0)
SETTING = jb.Setting(["a", "b", "c"], FAMILY)
COUNTS = np.array([[2, 8, 40, 40, 10], [0, 5, 30, 50, 15], [5, 15, 45, 35, 0]])
# Means at the ends of the range, constant arms and empty bins.
EDGES = [np.diag([9, 4, 3, 2, 6])[rows] for rows in ([0, 2, 4], [0, 1, 3], [4, 4, 0], [0, 0, 0])]
STOPPING = REFERENCE["stopping"][0]


def means_of(counts):
    return counts @ GRID / counts.sum(1)


def through_json(policy, state, setting=SETTING):
    return policy.state_from_dict(setting, json.loads(json.dumps(policy.state_to_dict(state))))


@pytest.mark.parametrize("counts", [COUNTS, *EDGES])
def test_the_indices_use_kinf(counts):
    stats, means, pulls = (
        state_of(jb.IMED(), SETTING, counts).stats,
        means_of(counts),
        counts.sum(1),
    )
    imed, klucb = indices(stats)
    with np.errstate(all="ignore"):
        to_best = oracle.kinf(GRID, counts, np.full(3, means.max()), 1, 5)
        at_bounds = oracle.kinf(GRID, counts, np.asarray(klucb, float), 1, 5)
    to_best = np.where(means == means.max(), 0, np.inf if means.max() == 5 else to_best)
    assert_allclose(imed, -(pulls * to_best + np.log(pulls)), rtol=1e-5)
    assert_allclose((pulls * at_bounds)[means < 5], np.log(pulls.sum()), rtol=1e-4)
    assert np.all(klucb >= means) and np.all(klucb <= 5)


@jax.jit
def indices(stats):
    return jb.IMED().index(SETTING, stats, KEY), jb.KLUCB().index(SETTING, stats, KEY)


@pytest.mark.parametrize("counts", [COUNTS, *EDGES[:2]])
def test_the_evidence_and_its_threshold(counts):
    strategy, order = jb.UniformSampling(), np.argsort(-means_of(counts))
    found = strategy.evidence(SETTING, state_of(strategy, SETTING, counts), delta=0.05)
    costs = [oracle.pair_cost(GRID, counts[order[0]], counts[arm]) for arm in order[1:]]
    assert_allclose(found.statistic, min(costs), rtol=1e-6)
    assert_allclose(found.threshold, np.log(2 / 0.05) + 2 * np.log(1 + counts.sum() / 2) + 2)


@pytest.mark.slow
@pytest.mark.parametrize("question", [jb.TopArms(2), jb.BeatsControl("a"), jb.AboveThreshold(3.4)])
def test_every_question_uses_kinf(question):
    setting = SETTING.replace(question=question)
    found = jb.likelihood_ratio(setting, state_of(jb.UniformSampling(), setting, COUNTS).stats)
    a_c, b_c, b_a = (oracle.pair_cost(GRID, *COUNTS[[*pair]]) for pair in ((0, 2), (1, 2), (1, 0)))
    to_level = COUNTS.sum(1) * oracle.kinf(GRID, COUNTS, np.full(3, 3.4), 1, 5)
    expected = {jb.TopArms: [a_c, b_c, a_c], jb.BeatsControl: [min(b_a, a_c), b_a, a_c]}
    assert_allclose(found.costs, expected.get(type(question), to_level), rtol=1e-6)


def test_thompson_draws_the_mean_of_a_dirichlet_law():
    policy, keys = jb.Thompson(), jax.random.split(KEY, 20_000)
    stats = state_of(policy, SETTING, EDGES[0]).stats
    draws = jax.jit(jax.vmap(lambda key: policy.index(SETTING, stats, key)))(keys)
    for arm, prior in enumerate(EDGES[0] + 1):
        mean = np.average(GRID, weights=prior)
        assert_mean(draws[:, arm], mean)
        spread = np.average((GRID - mean) ** 2, weights=prior) / (prior.sum() + 1)
        assert_mean((draws[:, arm] - mean) ** 2, spread)
    assert not policy.has_opening_round(SETTING)


@pytest.mark.slow
def test_multinomial_thompson_is_that_thompson():
    data = jb.Empirical([[1, 2.5, 5], [3, 3.2]])
    policies = jb.Thompson(family=FAMILY), jb.MultinomialThompson(5, family=jb.Bounded(1, 5))
    assert_array_equal(*(simulated(data, policy, 100).pulls for policy in policies))
    batch = jb.MultinomialThompson(5, family=jb.Bounded([0, 1], 5))
    assert_array_equal(
        simulated(data, batch, 100).pulls[1], simulated(data, policies[0], 100).pulls
    )


@pytest.mark.parametrize(
    "record",
    [
        pytest.param(
            record, marks=pytest.mark.slow if record["bins"] == 5 else pytest.mark.exhaustive
        )
        for record in REFERENCE["regret"]
    ],
)
def test_reference_regret(record):
    data, family = data_and_family(record)
    regrets = final_regrets(
        data, getattr(jb, record["policy"])(family=family), record["horizon"], 8
    )
    assert_mean(regrets, record["mean_regret"], record["stderr"])


@pytest.mark.exhaustive
def test_reference_stopping_time():
    data, family = data_and_family(STOPPING)
    out = jb.identify(data, jb.TopTwo(family=family), delta=STOPPING["delta"], runs=4000)
    assert_mean(np.asarray(out.stopping_time), STOPPING["mean_rounds"], STOPPING["stderr"])


@pytest.mark.slow
def test_on_skewed_data_track_and_stop_needs_far_fewer_rounds_and_keeps_its_risk():
    def search(counts, family, **options):
        data, strategy = (
            jb.Empirical.from_counts(STOPPING["values"], counts),
            jb.TrackAndStop(family=family),
        )
        return jb.identify(data, strategy, delta=0.05, runs=512, engine="fused", **options)

    _, family = data_and_family(STOPPING)
    fine, coarse = (search(STOPPING["counts"], x) for x in (family, jb.Bounded(0, 10)))
    assert fine.error_rate <= 0.05 and fine.mean_stopping_time < 0.2 * coarse.mean_stopping_time
    # The best arm owes its lead to a rare reward, and looks the worst until that comes.
    assert search([[97, 0, 0, 0, 3], [80, 20, 0, 0, 0], [9, 1, 0, 0, 0]], family).error_rate <= 0.05
    for constant in np.eye(5)[[[0, 4, 2], [1, 0, 0]]]:
        out = search(constant, family)
        assert out.stopped.all() and out.correct.all()
    # With empty end bins a pair's cost bends sharply, and tracking must still reach w*.
    narrow = [[0, 0, 1, 9, 0], [0, 0, 2, 8, 0], [0, 1, 0, 0, 0]]
    rounds = search(narrow, family).mean_stopping_time
    time = jb.characteristic_time(
        jb.Empirical.from_counts(STOPPING["values"], narrow), family=family
    )
    assert_allclose(rounds, time * (np.log(40) + 2 * np.log1p(rounds / 2) + 2), rtol=0.1)


@pytest.mark.exhaustive
@pytest.mark.parametrize("engine", ["fused", "scan"])
@pytest.mark.parametrize(
    ("strategy", "options"),
    [
        (jb.TrackAndStop(tracking="C"), {"tolerance": 0.1}),
        (jb.TrackAndStop(), {"question": jb.TopArms(2)}),
        (jb.TopTwo(beta="adaptive"), {"question": jb.BeatsControl(0)}),
        (jb.BestChallenger(), {"question": jb.AboveThreshold(3.3)}),
        (jb.TopTwo("t3c"), {"delay": 3}),
        (jb.TopTwo("ttucb"), {"feedback_at": np.arange(1, 500) * 100}),
        (jb.KLLUCB(), {}),
        (jb.Racing(), {"tolerance": 0.1}),
    ],
    ids=repr,
)
def test_every_strategy_gains(strategy, options, engine):
    data, options = jb.Empirical.from_counts(GRID, COUNTS), options | {"engine": engine}
    fine, coarse = (
        jb.identify(data, strategy.replace(family=x), delta=0.05, runs=64, **options)
        for x in (FAMILY, jb.Bounded(1, 5))
    )
    assert fine.stopped.all() and fine.error_rate <= 0.05 and not fine.leapt
    assert fine.mean_stopping_time < 0.5 * coarse.mean_stopping_time


@pytest.mark.exhaustive
@pytest.mark.parametrize("policy", [jb.IMED, jb.KLUCB, jb.Thompson, jb.TrackAndStop])
@pytest.mark.parametrize(("arms", "bins"), [(16, 16), (32, 32), (100, 16), (3, 1000)])
def test_many_arms_and_bins_fit_a_kernel(policy, arms, bins):
    problem = jb.Bernoulli(np.linspace(0, 1, arms))
    assert simulated(problem, policy(family=jb.Bounded(0, 1, bins)), 150, runs=8).valid.all()


def test_a_log_a_histogram_and_single_rewards_give_one_state():
    policy, values = jb.IMED(), [1.0, 2.25, 5.0]
    log = pd.DataFrame({"arm": [*"abcabca"], "reward": [1, 2.25, 5, 2.25, 2.25, 1, 1]})
    one_by_one = policy.init(SETTING)
    for arm, reward in log.to_numpy():
        one_by_one = policy.update(SETTING, one_by_one, arm, reward)
    logged = policy.update(SETTING, policy.init(SETTING), log.arm, log.reward)
    counted = policy.from_counts(SETTING, values, pd.crosstab(log.arm, log.reward).iloc[::-1, ::-1])
    crossed = pd.crosstab(log.arm, log.reward).to_numpy()
    traced = jax.jit(lambda counts: policy.from_counts(SETTING, values, counts))(crossed)
    for state in (one_by_one, logged, counted, traced, through_json(policy, logged)):
        expected = [[2, 0.75, 0.25, 0, 0], [0, 1.5, 0.5, 0, 0], [1, 0, 0, 0, 1]]
        assert_array_equal(state.stats.histogram.counts, expected)
        assert_array_equal(state.stats.histogram.values, GRID)
        assert (state.stats.pulls.tolist(), state.stats.sums.tolist()) == (
            [3, 2, 2],
            [4.25, 4.5, 6],
        )
    turned = through_json(policy, logged, SETTING.replace(arms=["c", "a", "b"]))
    assert_array_equal(turned.stats.histogram.counts, np.array(expected)[[2, 0, 1]])


def test_counts_restore_any_policy_that_totals_do():
    setting, counts = jb.Setting(3, jb.UnknownVariance()), [[0, 3, 0], [1, 0, 3], [0, 0, 0]]
    stats = jb.Thompson().from_counts(setting, [0, 0.1, 4], counts).stats
    assert_allclose(
        [stats.pulls, stats.means, stats.variances], [[3, 4, 0], [0.1, 3, 0], [0, 3, 0]]
    )


def test_counts_do_not_drift_in_float32():
    def add(stats, _):
        return stats.add(0, 1.1), None

    stats = jb.IMED().from_counts(SETTING, [1.1], [[2**24], [0], [0]]).stats
    stats = jax.jit(lambda x: jax.lax.scan(add, x, length=10**5)[0])(stats)
    assert_allclose(
        stats.histogram.counts[0, :2], np.array([0.9, 0.1]) * (2**24 + 10**5), rtol=1e-6
    )


@pytest.mark.parametrize(
    "policy", [jb.SlidingWindow(jb.IMED(), 7), jb.Discounted(jb.IMED(), 0.8)], ids=repr
)
def test_forgetting_forgets_the_histogram_too(policy):
    rng = np.random.default_rng(0)
    arms, rewards = rng.integers(3, size=40), rng.uniform(1, 5, 40)
    own = policy.update(SETTING, policy.init(SETTING), arms, rewards).memory.own
    ages = np.arange(40)[::-1]
    weights = ages < 7 if hasattr(policy, "window") else 0.8**ages
    expected = (np.eye(3)[arms].T * weights) @ np.maximum(1 - abs(rewards[:, None] - GRID), 0)
    assert_allclose(getattr(own, "recent", own).histogram.counts, expected, atol=1e-6)


def test_live_input_that_cannot_serve_is_refused():
    policy = jb.IMED()
    state, coarse = state_of(policy, SETTING, COUNTS), SETTING.replace(family=jb.Bounded(1, 5))
    wider, finer = (SETTING.replace(family=x) for x in (jb.Bounded(0, 5, 5), jb.Bounded(1, 5, 9)))
    for call, message in [
        (lambda: policy.from_totals(SETTING, [1, 1, 1], [2, 2, 2]), "how the rewards were spread"),
        (lambda: policy.from_counts(SETTING, GRID, COUNTS / 100), "counts must be whole"),
        (lambda: policy.from_counts(SETTING, GRID, COUNTS[:2]), "each of the 3 arms"),
        (lambda: policy.from_counts(SETTING, GRID + 1, COUNTS), r"in the range \[1, 5\]"),
        (lambda: jb.Exp3().from_counts(SETTING, GRID, COUNTS), "cannot restore Exp3"),
        (lambda: policy.select(wider, state, KEY), r"keep one of 5 bins on \[1, 5\]"),
        (lambda: policy.select(SETTING, policy.init(coarse), KEY), "keep none"),
        (lambda: policy.update(coarse, state, 0, 1), "the family that it was made with"),
        (lambda: through_json(policy, state, wider), r"needs a histogram of 5 bins on \[0, 5\]"),
        (lambda: through_json(policy, state, finer), "has shape"),
        (lambda: through_json(policy, state, coarse), "saved with a histogram"),
        (lambda: through_json(policy, policy.init(coarse)), "saved with no histogram"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_under_jit_a_state_of_another_range_gives_no_arm():
    state, wider = state_of(jb.IMED(), SETTING, COUNTS), SETTING.replace(family=jb.Bounded(0, 9, 5))
    for policy in (jb.IMED(), jb.Thompson()):
        assert jax.jit(policy.select)(wider, state, KEY)[0] == 3
    assert np.isnan(jax.jit(jb.IMED().update)(wider, state, 0, 8.0).stats.histogram.counts[0]).all()


def test_jobs_that_cannot_be_right_are_refused():
    data, finer = jb.Empirical([[1, 5], [2]]), jb.IMED(family=jb.Bounded(1, 5, bins=9))
    for policy, options, message in [
        (jb.IMED(family=FAMILY), {"leap": True}, "reads a histogram, which a sum"),
        (jb.IMED(family=FAMILY), {"horizon": 10**12}, "days or more.*reads a histogram"),
        (jb.Floor(finer, 0.1, family=FAMILY), {}, "share one histogram"),
        (jb.Floor(jb.IMED(family=FAMILY), 0.1, family=jb.Bounded(0, 5, 5)), {}, "share one"),
        (jb.Thompson(alpha=2, family=FAMILY), {}, "not a histogram of 5 bins"),
    ]:
        with pytest.raises(ValueError, match=message):
            jb.simulate(data, policy, **{"horizon": 9} | options)
    with pytest.raises(ValueError, match="'informational' is not proven for a histogram"):
        jb.identify(data, jb.UniformSampling(threshold="informational", family=FAMILY), delta=0.1)
    with pytest.raises(ValueError, match="'kinf' is for rewards in a range"):
        jb.identify(jb.Gaussian([0, 1]), jb.UniformSampling(threshold="kinf"), delta=0.1)
    for bins, message in [(1, "at least 2"), (2.5, "whole"), (10**5, "at most 10000")]:
        with pytest.raises(ValueError, match=message):
            jb.Bounded(bins=bins)


@pytest.mark.slow
def test_a_sweep_over_bins_stores_each_cell_apart(tmp_path):
    data = jb.Empirical([[1, 2.5, 5], [3, 3.2]])
    policies = {"IMED": lambda bins: jb.IMED(family=jb.Bounded(1, 5, bins))}
    options = {"horizon": 100, "runs": 512, "progress": False, "store": tmp_path}
    for bins in (2, 5):
        found = jb.sweep(data, policies, grid={"bins": [bins]}, **options)
        expected = simulated(data, policies["IMED"](bins), 100).mean_regret[-1]
        assert_allclose(found.mean_regret.values.ravel()[-1], expected, rtol=1e-5)
