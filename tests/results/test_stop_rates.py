"""At a fixed risk, a run that has not stopped has made no claim."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from result_cases import RUNS, stopping_result, two_arms
from scipy import stats

import jaxbandit as jb

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def half_capped(problem):
    """Of the 20 runs that stopped, 2 were wrong. So were 10 of the others."""
    result = stopping_result(problem, delta=0.1)
    result.stopped[..., 20:] = False
    result.correct[..., 18:30] = False
    return result


def test_errors_are_those_of_runs_that_stopped():
    result = half_capped(two_arms(0.5))
    assert_allclose([result.error_rate, result.stop_rate], [2 / RUNS, 20 / RUNS])
    wilson = stats.binomtest(2, RUNS).proportion_ci(method="wilson")
    assert_allclose(result.error_interval(), wilson, rtol=1e-5)
    assert "error rate 0.05, stop rate 0.5" in str(result)
    assert result.to_xarray().stop_rate == 0.5


def test_the_stop_rate_is_pooled_and_tabled():
    pooled = half_capped(two_arms([0.5, 1])).pool()
    assert_allclose([pooled.error_rate, pooled.stop_rate], [2 / RUNS, 20 / RUNS])
    table = jb.table(pooled)
    assert table.to_pandas()["stop_rate"].item() == 0.5
    assert "stop rate" in table.to_latex()


@pytest.mark.slow
def test_close_arms_that_are_capped_do_not_count_as_errors():
    out = jb.identify(jb.Bernoulli([0.5, 0.49]), jb.TrackAndStop(), delta=0.05, max_rounds=500)
    assert np.mean(out.recommended == 1) > 0.4
    assert_allclose(out.error_rate, np.mean(out.stopped & (out.recommended == 1)))
    assert out.error_rate <= out.stop_rate < 0.05


@pytest.mark.slow
def test_the_stop_rate_of_equal_arms_is_the_false_positive_rate():
    arms, strategy = jb.Gaussian([0.0, 0.0]), jb.TrackAndStop(threshold="heuristic")
    data = jb.sweep(arms, strategy, delta=0.05, max_rounds=10**4, keep_runs=True).squeeze()
    assert data.error_rate == 0
    assert_allclose(data.stop_rate, data.stopped.mean())
    assert abs(data.stop_rate - 0.085) < 4 * np.sqrt(0.085 / 1000)
