"""Results with 64-bit counts, while JAX is in 32-bit mode."""

import dataclasses
import statistics
from fractions import Fraction

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxbandit as jb
from jaxbandit.results.text import figure, with_error
from jaxbandit.results.warnings import result_warnings

LONG = 10**18 + 1
SIZE = {"runs": 16, "record": 3}
ARMS = jb.Gaussian([0, -0.3])


@pytest.fixture(scope="module")
def out():
    """Some of its runs commit to the wrong arm."""
    return jb.simulate(ARMS, jb.ExploreThenCommit(2), horizon=LONG, **SIZE)


@pytest.fixture(scope="module")
def search():
    """With stopping times whose sum is far past 64 bits, and their squares past a float32."""
    found = jb.identify(ARMS, jb.UniformSampling(), delta=0.1, runs=16)
    found = jax.device_get(found)
    times = 2**63 - 1 - 5 * 10**17 * np.arange(16)
    return dataclasses.replace(found, stopping_time=times, _has_wide_counts=True)


def exactly(values):
    values = [*map(Fraction, values.tolist())]
    return float(statistics.mean(values)), statistics.stdev(values) / len(values) ** 0.5


def test_averages_have_all_their_digits(out):
    mean, stderr = exactly(out.regret[:, -1])
    assert_allclose([out.mean_regret[-1], out.stderr[-1]], [mean, stderr], 1e-14)
    assert_allclose(out.quantiles(1)[-1], 0.3 * (LONG - 2), 1e-15)
    data = out.to_xarray()
    assert_allclose(data.mean_pulls[1], exactly(out.pulls[:, 1])[0], 1e-15)
    found = out.simple_regret, *out.error_interval(), *out.difference(out), out.mean_regret
    assert all(type(x) is np.ndarray and x.dtype == np.float64 for x in found)


def test_stopping_times_neither_wrap_nor_overflow(search):
    def summary(result):
        return result.mean_stopping_time, result.stderr, result.quantiles(1)

    expected = *exactly(search.stopping_time), 2.0**63
    assert_allclose(summary(search), expected, 1e-14)
    assert_allclose(jax.jit(summary)(search), expected, 1e-6)
    sooner = dataclasses.replace(search, stopping_time=search.stopping_time - 3)
    assert tuple(search.difference(sooner)) == (3, 0)
    assert jb.table({"a": search, "b": sooner}).to_pandas().above_best_stderr.max() == 0


def test_counts_become_floats_through_jit_and_stay_exact_otherwise(out):
    for through in (jax.jit(lambda x: x), jax.device_put):
        passed = through(out)
        assert_allclose(passed.pulls, out.pulls, 1e-7)
        assert_allclose(passed.times, out.times, 1e-7)
        assert_allclose(passed.mean_regret, out.mean_regret, 1e-6)
    stacked = jax.tree.map(lambda *x: np.stack(x), out, out)
    assert_allclose(jax.vmap(lambda x: x.pulls.sum(-1))(stacked), LONG, 1e-6)
    with pytest.warns(RuntimeWarning, match="share their noise"):
        assert stacked.pool().pulls.sum(-1).tolist() == [LONG] * 32
    assert jax.tree.map(lambda x: x[1], stacked).pulls.tolist() == out.pulls.tolist()


def test_exports_and_text_keep_the_counts_and_say_that_it_leapt(out):
    data, frame = out.to_xarray(), out.to_pandas()
    assert data.leapt and data.time[-1].item() == LONG
    assert (frame.pulls_0 + frame.pulls_1).tolist() == [LONG] * 16
    assert "with leaps" in repr(out) and f"at round {LONG}" in repr(out)
    assert ")e+1" in repr(jb.table(out))


def test_runs_that_leapt_pair_with_plain_ones_but_do_not_join_them(out):
    policy = jb.ExploreThenCommit(2)
    plain, leapt = (jb.simulate(ARMS, policy, horizon=60, leap=x, **SIZE) for x in (False, True))
    assert "leapt" not in plain.to_xarray() and isinstance(plain.mean_regret, jax.Array)
    mean, _ = exactly(leapt.regret[:, -1] - np.asarray(plain.regret)[:, -1])
    found = leapt.difference(plain).value[-1], -plain.difference(leapt).value[-1]
    assert_allclose(found, mean, 1e-12)
    with pytest.raises(ValueError):
        jax.tree.map(lambda *x: np.stack(x), plain, leapt)


def test_the_largest_cap_is_not_to_be_raised(search):
    (warning,) = result_warnings(dataclasses.replace(search, stopped=np.arange(16) > 0))
    assert str(warning).endswith("are NaN: give a tolerance")


def test_large_numbers_as_text():
    assert with_error(2.5e17, 1.23e15) == "(2.500 ± 0.012)e+17"
    assert with_error(50, 1.23e13) == "50 ± 1.2e+13"
    assert [*map(figure, (25 * 10**11, np.int64(2**63 - 1)))] == ["2.5e+12", str(2**63 - 1)]
