"""Long horizons, many arms, and sizes that are refused."""

import numpy as np
import pytest
from engine_support import programs, ucb

import jaxbandit as jb


@pytest.mark.exhaustive
def test_float32_is_right_after_a_hundred_million_rounds():
    """A plain float32 sum of rewards near 1000 would stop growing before round 2e7."""
    means, horizon = np.array([1000.0, 999.5]), 10**8
    out = jb.simulate(jb.Gaussian(means), jb.Uniform(), horizon=horizon, runs=1, record=1)
    assert out.pulls.tolist() == [[horizon // 2] * 2]
    np.testing.assert_allclose(out.regret, horizon / 4, rtol=1e-7)
    np.testing.assert_allclose(out.means[0], means, rtol=0, atol=4 / np.sqrt(horizon / 2) + 1e-4)


def test_a_shift_of_the_means_leaves_the_regret():
    out = jb.simulate(
        jb.Gaussian([[0.0, -0.25], [1000.0, 999.75]]),
        jb.UCB(),
        horizon=20_000,
        runs=256,
        record=1,
        common_noise=True,
    )
    near, far = out.mean_regret[:, -1]
    assert abs(far - near) < 0.2 * out.stderr[0, -1]  # the runs are paired


@pytest.mark.slow
def test_a_thousand_arms():
    means = np.linspace(0.9, 0.1, 1000)
    out = jb.simulate(jb.Bernoulli(means), jb.KLUCB(), horizon=1100, runs=8, record=[1000])
    assert out.engine == "fused"
    np.testing.assert_allclose(out.regret[:, 0], np.sum(0.9 - means), rtol=1e-5)
    assert out.valid.all() and (out.pulls.sum(axis=-1) == 1100).all()


def test_memory_does_not_follow_the_horizon():
    with programs() as found:
        short, long = ucb(horizon=100), ucb(horizon=10**5)
    assert found[1].state_bytes <= found[0].state_bytes + 4  # the round from which to try streaks
    assert short.regret.nbytes == long.regret.nbytes
    assert long.times[-1] == 10**5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 2**63}, "horizon"),
        ({"runs": 10**9, "horizon": 10**6, "record": 10**5}, "too large for memory"),
        ({"runs": 10**6, "horizon": 10**9, "trace": True}, "the trace .* too large for memory"),
        ({"horizon": 10**18, "trace": True}, "the trace .* too large for memory"),
        ({"runs": 10**7, "observe": lambda run: np.zeros(10**5)}, "too large for memory"),
        ({"first_run": 2**31 - 5}, "first_run"),
        ({"seed": 2**40}, "seed"),
    ],
)
def test_sizes_past_the_limits_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        ucb(**options)
