"""Policies, rules and changing arms past 2³¹ rounds, where no plain test can play."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from leap_support import assert_leaps_keep_the_law
from numpy.testing import assert_allclose

import jaxbandit as jb
from jaxbandit.core.precision import using_64_bits
from jaxbandit.engine.round import Lane, play_round, start_run
from jaxbandit.environments.changing import last_arms

LONGEST = 2**63 - 1
COINS = jb.Bernoulli([0.5, 0.4])


def _lane(problem, policy):
    return Lane(problem, policy, (np.uint32(0), np.uint32(1)), np.int64(LONGEST))


@pytest.mark.parametrize(
    ("policy", "counter"),
    [
        (jb.Exp3(), "t"),
        (jb.TsallisINF(), "t"),
        (jb.AdaptiveETC(), "sweeps"),
        (jb.IdentifyThenCommit(jb.UniformSampling()), "explored"),
    ],
)
def test_a_memory_counts_past_32_bits(policy, counter):
    with using_64_bits():
        run = start_run(lane := _lane(COINS, policy))
        late = {counter: getattr(run.memory, counter) + (2**31 - 1)}
        run = run._replace(memory=run.memory._replace(**late))
        for _ in range(2):
            run, _ = play_round(run, lane)
        assert run.valid and int(getattr(run.memory, counter)) >= 2**31


@pytest.mark.slow
@pytest.mark.parametrize(
    "policy",
    [
        *(jb.Greedy(), jb.UCB(), jb.MOSS(), jb.KLUCB(), jb.KLUCB("star", c=1), jb.IMED()),
        *(jb.UCBV(), jb.EpsilonGreedy(0), jb.Softmax(1e-3), jb.Potential(0.5, 0.1)),
    ],
    ids=repr,
)
def test_a_round_at_a_quintillion_pulls_the_best_arm(policy):
    with using_64_bits():
        run = start_run(lane := _lane(COINS, policy))
        pulls = jnp.array([10**18, 10**9])
        totals = jnp.array([5 * 10**17, 4 * 10**8])
        stats = run.stats._replace(t=pulls.sum(), pulls=pulls, totals=totals)
        run, _ = play_round(run._replace(stats=stats), lane)
        assert run.valid and run.stats.pulls.tolist() == [10**18 + 1, 10**9]


@pytest.mark.parametrize("family", [jb.Bernoulli, jb.Poisson, jb.Exponential])
def test_bounds_and_evidence_at_a_quintillion_pulls_are_the_gaussian_ones(family):
    n, mean, gap = 10**18, 0.25, 2.0**-27
    with using_64_bits():
        setting, variance = jb.Setting(2, family), float(family().variance(mean))
        stats = jb.Stats(np.int64(2 * n), np.array([n, n]), n * np.array([mean + gap, mean]))
        found = jax.jit(
            lambda stats: (
                jb.KLUCB().index(setting, stats, None)[1] - mean,
                jb.likelihood_ratio(setting, stats).statistic,
                jb.likelihood_ratio(setting.replace(tolerance=gap), stats).statistic / 4,
            )
        )(stats)
    width, ratio = np.sqrt(2 * variance * np.log(2.0 * n) / n), n * gap**2 / (4 * variance)
    assert_allclose(found, [width, ratio, ratio], rtol=1e-6)


@pytest.mark.filterwarnings("ignore::jaxbandit.core.errors.ResultWarning")
@pytest.mark.slow
@pytest.mark.parametrize("policy", [jb.Greedy(), jb.IMED(), jb.MOSS()], ids=repr)
def test_indices_that_tie_on_whole_rewards_leap_with_their_law(policy):
    problem = jb.Bernoulli([[0.3, 0.5], [0.1, 0.05], [1, 0.9]])
    assert_leaps_keep_the_law(problem, policy, horizon=400, runs=20_000)
    out = jb.simulate(problem, policy, horizon=10**18, runs=4)
    assert out.leapt and out.valid.all()


def test_arms_change_past_32_bits():
    starts, period = [0, 5 * 10**9, 5 * 10**9 + 1], 10**10
    arms = jb.Piecewise(jb.Bernoulli([[0, 0], [1, 0], [0, 1]]), starts=starts, period=period)
    rounds = [2**32, starts[1] - 1, starts[1], starts[2], 3 * period + starts[1]]
    assert arms.at(7 * 10**9).means.tolist() == [0, 1]
    with using_64_bits():
        found = [last_arms(arms.replace(), t + 1).means.tolist() for t in rounds]
    assert found == [[0, 0], [0, 0], [1, 0], [0, 1], [1, 0]]
    assert jb.simulate(arms, jb.Uniform(), horizon=10, runs=1).regret.max() == 0


@pytest.mark.parametrize("horizon", [10**18, LONGEST])
@pytest.mark.parametrize(
    "policy",
    [jb.MOSS(), jb.ExploreThenCommit(LONGEST), jb.IdentifyThenCommit(jb.UniformSampling())],
    ids=repr,
)
def test_live_use_takes_a_long_horizon(policy, horizon):
    setting = jb.Setting(2, "bernoulli", horizon).replace(delta=0.1)
    state = policy.init(setting)
    for _ in range(2):
        arm, state = policy.select(setting, state, jax.random.key(0))
        state = policy.update(setting, state, arm, 1)
    saved = json.loads(json.dumps(policy.state_to_dict(state)))
    assert policy.state_from_dict(setting, saved).stats.pulls.tolist() == [1, 1]


def test_a_live_index_reads_a_long_horizon():
    setting, policy = jb.Setting(2, "bernoulli", 10**18), jb.MOSS()
    stats = policy.from_totals(setting, [100, 100], [50, 50]).stats
    assert_allclose(policy.index(setting, stats, None), 0.5 + np.sqrt(np.log(5e15) / 100), 1e-6)
