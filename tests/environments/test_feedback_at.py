"""`feedback_at` in plain rounds."""

import jax
import numpy as np
import pytest

import jaxbandit as jb

COINS = jb.Bernoulli([0.7, 0.4, 0.3])


def wide(*case):
    return pytest.param(*case, marks=[pytest.mark.slow, pytest.mark.exhaustive])


def received(run):
    return run.policy.stats.t


@pytest.mark.parametrize("delay", [0, pytest.param(4, marks=pytest.mark.slow)])
def test_rewards_arrive_at_each_look_and_at_the_end(delay):
    options = {"horizon": 30, "record": 30, "runs": 1, "delay": delay, "leap": False}
    out = jb.simulate(
        COINS, jb.UCB(), feedback_at=[20, 0, 3, 7, 7, 99], observe=received, **options
    )
    looks = [max(x for x in (0, 3, 7, 20, 30) if x <= t) for t in range(1, 31)]
    assert out.observed[0].tolist() == [max(look - delay, 0) for look in looks]


@pytest.mark.parametrize(
    ("policy", "late"),
    [
        (jb.EpsilonGreedy(), {"delay": 3}),
        wide(jb.SlidingWindow(jb.UCB(), 20), {}),
        wide(jb.UCB(), {"delay": jb.Poisson([6]), "max_delay": 30, "engine": "scan"}),
    ],
    ids=str,
)
def test_even_looks_give_the_runs_of_feedback_every(policy, late):
    options = {"horizon": 140, "runs": 16, "leap": False, **late}
    at = jb.simulate(COINS, policy, feedback_at=np.arange(7, 140, 7), **options)
    every = jb.simulate(COINS, policy, feedback_every=7, **options)
    for name in ("regret", "means", "recommended"):
        np.testing.assert_array_equal(getattr(at, name), getattr(every, name))


@pytest.mark.slow
@pytest.mark.parametrize("leap", [False, wide(True)])
def test_even_looks_give_the_stops_of_feedback_every(leap):
    options = {"delta": 0.1, "max_rounds": 5000, "runs": 32, "leap": leap}
    at = jb.identify(COINS, jb.UniformSampling(), feedback_at=range(0, 5000, 50), **options)
    every = jb.identify(COINS, jb.UniformSampling(), feedback_every=50, **options)
    np.testing.assert_array_equal(at.stopping_time, every.stopping_time)
    np.testing.assert_array_equal(at.means, every.means)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"feedback_at": 5}, "use feedback_every"),
        ({"feedback_at": [-1, 5]}, "must not be negative"),
        ({"feedback_at": [2.5]}, "whole"),
        ({"feedback_at": [5], "feedback_every": 2}, "not both"),
    ],
)
def test_bad_looks_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jb.simulate(COINS, jb.UCB(), horizon=10, **options)


def test_a_stop_at_a_cap_far_past_the_looks_is_warned_of():
    options = {"delta": 0.1, "max_rounds": 5000, "runs": 8, "leap": False}
    with pytest.warns(RuntimeWarning, match="8 of 8 runs went past the end .* 6, .*=5000"):
        jb.identify(COINS, jb.UniformSampling(), feedback_at=[3, 6], **options)
    assert jb.identify(COINS, jb.UniformSampling(), feedback_at=[3, 5000], **options).stopped.all()


def test_looks_must_be_concrete():
    with pytest.raises(TypeError, match="must be concrete"):
        jax.jit(lambda x: jb.simulate(COINS, jb.UCB(), horizon=10, feedback_at=x))(np.arange(3))
