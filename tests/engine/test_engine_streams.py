"""A run depends on its seed, number and instance, and on nothing about how it is computed."""

import jax
import numpy as np
import pytest
from engine_support import MEANS, assert_same_runs, both_engines, ucb, uniform_search

import jaxbandit as jb
from jaxbandit.engine import execute
from jaxbandit.engine.kernels import FusedDriver


@both_engines
def test_a_run_keeps_its_number(engine):
    whole, few = ucb(engine=engine), ucb(runs=50, first_run=7, engine=engine)
    np.testing.assert_array_equal(few.regret, whole.regret[7:57])
    assert len(np.unique(whole.pulls, axis=0)) > 50


@both_engines
def test_recording_changes_no_run(engine):
    even, chosen = ucb(engine=engine), ucb(record=[100, 0, 7], engine=engine)
    assert list(even.times) == [50, 100, 150, 200] and list(chosen.times) == [0, 7, 100, 200]
    assert_same_runs(chosen, even)
    np.testing.assert_array_equal(chosen.regret[:, 2], even.regret[:, 1])
    np.testing.assert_array_equal(chosen.regret[:, 0], 0)
    assert_same_runs(
        ucb(horizon=100, engine=engine), ucb(horizon=100, record=[1, 2, 3], engine=engine)
    )


@both_engines
@pytest.mark.parametrize("call", [ucb, uniform_search])
def test_launches_change_no_run(call, engine, monkeypatch):
    whole = call(engine=engine)
    monkeypatch.setattr(execute, "_FIRST_LAUNCH_ARM_ROUNDS", 700)
    monkeypatch.setattr(execute, "_LAUNCH_SECONDS", 1e-3)
    jax.tree.map(np.testing.assert_array_equal, call(engine=engine), whole)


def test_chunks_change_no_run(monkeypatch):
    whole = ucb()
    monkeypatch.setattr(FusedDriver, "chunk_lanes", lambda *_: 32)
    np.testing.assert_array_equal(ucb(runs=250).regret[:64], whole.regret)
    np.testing.assert_array_equal(ucb(runs=250).regret[186:], ucb(first_run=186).regret)


def test_an_integer_seed_is_its_key():
    for seed in (3, -3, 2**31 - 1):
        assert_same_runs(ucb(seed=jax.random.key(seed)), ucb(seed=seed))
    assert not np.array_equal(ucb(seed=3).pulls, ucb(seed=4).pulls)


def test_instances_are_independent_unless_their_noise_is_common():
    twins = np.stack([MEANS, MEANS])
    own = ucb(twins, runs=32)
    assert np.mean(np.all(own.pulls[0] == own.pulls[1], axis=-1)) < 0.2
    common = ucb(twins, runs=32, common_noise=True)
    np.testing.assert_array_equal(common.pulls, np.stack([ucb().pulls[:32]] * 2))


@pytest.mark.slow
def test_an_arms_nth_reward_is_the_same_under_every_policy():
    def rewards_by_arm(trace, place):
        arms, rewards = np.asarray(trace.arms[place]), np.asarray(trace.rewards[place])
        return [rewards[arms == arm] for arm in range(2)]

    problem, size = jb.Gaussian([0.0, -0.2]), {"horizon": 60, "runs": 4, "trace": True}
    evenly = jb.simulate(problem, jb.Uniform(), **size).trace
    tuned = jb.simulate(problem, jb.UCB(sigma=[0.5, 2.0]), **size).trace
    for policy, run in np.ndindex(2, 4):
        for one, other in zip(rewards_by_arm(evenly, run), rewards_by_arm(tuned, (policy, run))):
            shared = min(len(one), len(other))
            np.testing.assert_allclose(one[:shared], other[:shared], atol=1e-6)


def test_version_one_of_the_streams_is_frozen():
    """If this fails, users' seeds give other runs: undo the change, or raise STREAM_VERSION."""
    assert jb.STREAM_VERSION == 1
    assert ucb(seed=2026).pulls[:3].tolist() == [[169, 26, 5], [161, 30, 9], [154, 37, 9]]


@both_engines
def test_the_trace_can_hold_each_rounds_probabilities(engine):
    policy = jb.EpsilonGreedy(0.3)
    arms, _, probabilities = ucb(
        [1, 0, 0], policy, horizon=40, probabilities=True, engine=engine
    ).trace
    np.testing.assert_allclose(probabilities[:, 0], 1 / 3, 1e-6)
    np.testing.assert_array_equal(probabilities[:, 2].argmax(-1), arms[:, 2])
    np.testing.assert_allclose(
        probabilities[:, 3:], np.broadcast_to([0.8, 0.1, 0.1], (64, 37, 3)), 1e-6
    )
