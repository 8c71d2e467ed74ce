"""Every consumer reads a result through its quantities, so a new one is defined in one place."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose
from result_cases import RUNS, regret_result, stopping_result, two_arms
from scipy import stats

import jaxbandit as jb
from jaxbandit.results import quantities
from jaxbandit.results.estimate import average
from jaxbandit.results.quantities import Quantity, columns
from jaxbandit.results.result import LEVEL, Result, summarise

FIRST_ARM = Quantity(
    "first_arm_pulls",
    quantities.SIMULATED,
    lambda out: out._average(out.pulls[..., 0]),
    errors=("first_arm_stderr",),
    direction=1,
)


@pytest.fixture
def add_summary(monkeypatch):
    return lambda: monkeypatch.setitem(quantities.QUANTITIES, FIRST_ARM.name, FIRST_ARM)


def test_a_summary_has_the_dimensions_that_its_result_has():
    regret, stopping = summarise(regret_result()), summarise(stopping_result(two_arms([1, 2])))
    assert [regret[name].dims for name in ("stderr", "error_low", "mean_pulls")] == [
        ("time",),
        (),
        ("arm",),
    ]
    assert stopping["mean_pulls"].dims == (LEVEL, "arm")
    assert stopping["q95_stopping_time"].values.shape == (2, 3)


def test_a_new_summary_is_exported_and_tabled(add_summary):
    add_summary()
    few = regret_result()
    many = dataclasses.replace(few, pulls=few.pulls + 500)
    assert_allclose(few.to_xarray().first_arm_stderr, stats.sem(few.pulls[:, 0]), rtol=1e-5)
    table = jb.table({"few": few, "many": many}, quantity="first_arm_pulls")
    assert table.to_pandas()["marked"].tolist() == [False, True]
    assert "first arm pulls" in str(table)


@pytest.mark.slow
def test_a_new_summary_is_swept_and_older_cells_are_nan_in_it(add_summary, tmp_path):
    def swept(gaps):
        return jb.sweep(
            lambda gap: two_arms(gap), jb.Uniform(), grid={"gap": gaps}, horizon=10, store=tmp_path
        )

    swept([1.0])
    add_summary()
    assert_allclose(swept([1.0, 2.0]).first_arm_pulls.squeeze(), [np.nan, 5])
    assert "5 ± 0" in str(jb.table(jb.load_sweep(tmp_path), quantity="first_arm_pulls"))


def test_a_table_marks_no_quantity_that_has_no_standard_error():
    results = {seed: stopping_result(delta=0.1, seed=seed) for seed in (0, 1)}
    results[1].correct[:30] = False
    frame = jb.table(results, quantity="error_rate").to_pandas()
    assert_allclose(frame["error_rate"], [0, 30 / RUNS])
    assert frame["stderr"].isna().all() and not frame["near_best"].any()
    with pytest.raises(ValueError, match="did you mean 'simple_regret'"):
        jb.table(results, quantity="simple regret")


def test_errors_within_a_budget_have_no_mark_if_pooled_instances_share_their_noise():
    results = {}
    for errors in (1, 30):
        result = stopping_result(two_arms([1, 2, 3]), delta=0.1)
        result.correct[:, :errors] = False
        data = dataclasses.replace(result, delta=None, budget=np.array(50)).pool().to_xarray()
        results[errors] = data.assign(stderr=np.nan)  # as `pool` gives it for them
    assert not jb.table(results).to_pandas()["marked"].any()


def test_a_result_without_runs_needs_only_its_attributes():
    class Exact(Result):
        problem, task = two_arms(0.5), "budget"
        error_rate, simple_regret, invalid_runs = (0.25, 0.25, 0.25), 0.125, 0
        mean_pulls, mean_variances = np.array([4.0, 6.0]), None

        def _coords(self):
            return {"budget": 10}

    assert (
        str(Exact()) == "Exact: 2 Gaussian arms\n  budget 10, error rate 0.25, simple regret 0.125"
    )
    assert summarise(Exact())["mean_pulls"].dims == ("arm",)


def test_what_a_row_lacks_is_a_dash():
    row = {"mean_stopping_time": 12.0, "stderr": 0.5, "capped_runs": 0}
    assert list(columns("identification", row).values()) == ["12.00 ± 0.50", *"----", "0"]


def test_a_large_batch_is_averaged_in_slices_with_the_same_bits():
    samples = np.random.default_rng(0).random((70, 100, 200), np.float32)
    valid = np.arange(70)[:, None, None] != 69
    whole = np.array(average(samples, valid, 1))
    np.testing.assert_array_equal(whole[:, 68], average(samples[68], True, 0))
    assert np.isnan(whole[:, 69]).all()
