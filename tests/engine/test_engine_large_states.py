"""A job costs what its rounds need. Were a round to copy the state, these would take hours."""

import numpy as np
import pytest
from engine_support import programs

import jaxbandit as jb
from jaxbandit.core.options import Options
from jaxbandit.engine import execute
from jaxbandit.environments.feedback import checked_feedback
from jaxbandit.fused import host

ARMS = jb.Bernoulli([0.6, 0.5])
LONG = 2**17


def test_a_long_trace_ends_where_a_copy_outlasts_a_launch(monkeypatch):
    monkeypatch.setattr(execute, "_LAUNCH_SECONDS", 1e-5)
    with programs() as found:
        out = jb.simulate(ARMS, jb.UCB(), horizon=10**6, runs=1, trace=True)
    np.testing.assert_array_equal(np.bincount(out.trace.arms[0]), out.pulls[0])
    assert found[0].size * found[0].state_bytes < 1.1 * 8 * 10**6


@pytest.mark.parametrize(
    ("policy", "options", "plain"),
    [
        (jb.SlidingWindow(jb.UCB(), 2**24), {}, {}),
        (jb.UCB(), {"delay": 5, "max_delay": 10**9}, {"delay": 5}),
    ],
)
def test_room_that_a_run_cannot_use_is_not_taken(policy, options, plain):
    horizon = 10**5 if options else 100
    with programs() as found:
        out = jb.simulate(ARMS, policy, horizon=horizon, runs=1, **options)
    expected = jb.simulate(ARMS, jb.UCB(), horizon=horizon, runs=1, **plain)
    np.testing.assert_array_equal(out.regret, expected.regret)
    assert found[0].size * found[0].state_bytes < 10**6


@pytest.mark.parametrize("delays", [jb.Poisson([5]), jb.Exponential([1000])])
def test_a_queue_holds_the_longest_delay_that_can_be_drawn(delays):
    options = Options(delay=delays, max_delay=10**9)
    feedback = checked_feedback(options, horizon=10**9, arms=2, one_by_one=False)
    assert -np.log(2.0**-33) * delays.means[0] < feedback.queue_length <= 2**15


def windowed(**options):
    return jb.simulate(ARMS, jb.SlidingWindow(jb.UCB(), LONG // 2), horizon=LONG, **options).pulls


def delayed(**options):
    delays = {"delay": jb.Exponential([LONG / 8]), "max_delay": LONG}
    return jb.simulate(ARMS, jb.UCB(), horizon=LONG, **delays, **options).pulls


def identified(**options):
    return jb.identify(ARMS, jb.UniformSampling(), delta=[0.1, 0.01], **options).stopping_time


@pytest.mark.parametrize(
    ("job", "options"),
    [
        pytest.param(delayed, {}, marks=pytest.mark.slow),
        pytest.param(windowed, {"delay": 5, "trace": True}, marks=pytest.mark.slow),
        pytest.param(windowed, {"feedback_every": 5}, marks=pytest.mark.exhaustive),
        pytest.param(identified, {"delay": LONG // 8, "runs": 5}, marks=pytest.mark.exhaustive),
    ],
)
def test_scan_changes_a_long_state_in_place(job, options):
    scan, fused = (job(**{"runs": 1} | options, engine=engine) for engine in ("scan", "fused"))
    np.testing.assert_array_equal(scan, fused)


def test_ctrl_c_while_a_committed_policys_means_are_drawn(monkeypatch):
    out = jb.simulate(ARMS, jb.ExploreThenCommit(5), horizon=1000, runs=16, engine="fused")

    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(host.Kernel, "launch", interrupted)
    with pytest.raises(KeyboardInterrupt):
        _ = out.means
