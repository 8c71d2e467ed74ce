"""A sweep's cells are what `simulate` and `identify` give, in labelled places."""

import json
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose, assert_array_equal
from sweep_support import GAPS, HORIZONS, SIZE, assert_same_cells, small_sweep, two_arms

import jaxbandit as jb
from jaxbandit.user_code.digests import Inspection, code_version


def assert_cell_is(cell, alone, names):
    for name in names:
        assert_allclose(cell[name], getattr(alone, name), rtol=1e-6, err_msg=name)


def test_cells_equal_simulate_alone_over_several_axes(calls):
    data = small_sweep(
        lambda gap, sigma: jb.Gaussian([0.0, -gap], sigma),
        {"low": jb.UCB(), "also": lambda: jb.UCB()},
        grid={"sigma": [1.0, 2.0], "gap": GAPS},
        seed=3,
        first_run=5,
        keep_runs=True,
    )
    assert calls == [6]  # equal cells are computed once, and cells of one shape together
    assert data.mean_regret.dims == data.stderr.dims == ("policy", "sigma", "gap", "time")
    assert data.regret.dims == ("policy", "sigma", "gap", "run", "time")
    assert data.time.values.tolist() == [20, 40, 60]
    assert data.run.values.tolist() == list(range(5, 21))
    for sigma in (1.0, 2.0):
        for gap in GAPS:
            problem = jb.Gaussian([0.0, -gap], sigma)
            alone = jb.simulate(problem, jb.UCB(), seed=3, first_run=5, **SIZE)
            cell = data.sel(policy="also", sigma=sigma, gap=gap)
            averages = ("mean_regret", "stderr", "error_rate", "simple_regret")
            assert_cell_is(cell, alone, (*averages, "regret", "pulls", "means", "recommended"))
            assert_allclose(cell.mean_pulls, np.mean(alone.pulls, 0))
            assert_allclose([cell.error_low, cell.error_high], alone.error_interval())
            assert_array_equal(cell.true_means, problem.means)


def test_horizons_make_an_axis_of_final_regrets():
    data = small_sweep(horizon=[20, 40, 60], record=None)
    assert data.mean_regret.dims == ("policy", "gap", "horizon")
    assert_array_equal(data.mean_regret, small_sweep().mean_regret)  # UCB ignores its horizon


def test_curves_of_several_horizons_share_a_time_axis():
    data = small_sweep(horizon=[30, 60]).mean_regret
    assert data.time.values.tolist() == [10, 20, 30, 40, 60]
    assert_array_equal(data.sel(horizon=60).dropna("time"), small_sweep().mean_regret)
    assert_array_equal(data.sel(horizon=30).dropna("time"), small_sweep(horizon=30).mean_regret)


@pytest.mark.slow
def test_cells_of_one_shape_compile_once():
    traces = []

    class Knows(jb.IndexPolicy):
        c: float = 1.0

        def index(self, setting, stats, key):
            if not isinstance(code_version.value, Inspection):
                traces.append(1)
            return stats.means + self.c * jnp.sqrt(jnp.log(setting.horizon) / stats.pulls)

    small_sweep(policies=Knows(), grid={"gap": np.linspace(0.1, 1, 6)})
    for_one_call = len(traces)
    grid = {"gap": GAPS, "c": [0.5, 2]}
    data = small_sweep(policies=lambda c: Knows(c), grid=grid, horizon=HORIZONS, seed=1)
    assert len(traces) == for_one_call > 0

    alone = jb.simulate(two_arms(0.5), Knows(2), seed=1, **{**SIZE, "horizon": 30})
    assert_allclose(
        data.mean_regret[0].sel(gap=0.5, c=2, horizon=30).dropna("time"), alone.mean_regret
    )


@pytest.mark.slow
def test_identification_cells_equal_identify_alone(tmp_path, calls):
    strategy = jb.UniformSampling()
    options = {"runs": 16, "keep_runs": True, "store": tmp_path, "grid": {"gap": [1.0, 2.0]}}
    jb.sweep(two_arms, strategy, delta=[0.01, 0.2], **options)
    data = jb.sweep(two_arms, strategy, delta=[0.01, 0.1, 1e-6, 0.2], **options)
    assert data.attrs["simulated_cells"] == 4 and len(calls) == 2
    for name in ("mean_stopping_time", "stderr", "error_rate"):
        assert data[name].dims == ("policy", "gap", "delta")
    names = ("mean_stopping_time", "stderr", "error_rate", "stopping_time", "correct", "pulls")
    for gap in (1.0, 2.0):
        for delta in data.delta.values:
            alone = jb.identify(two_arms(gap), strategy, delta=delta, runs=16)
            assert_cell_is(data.isel(policy=0).sel(gap=gap, delta=delta), alone, names)
    assert_same_cells(jb.load_sweep(tmp_path), data)

    options["grid"] = {"gap": [0.01, 4.0]}
    for _ in ("computed", "stored"):
        with pytest.warns(RuntimeWarning, match="2 of 4 cells have runs that reached max_rounds"):
            capped = jb.sweep(two_arms, strategy, delta=[0.01, 0.2], max_rounds=200, **options)
        assert_array_equal(capped.capped_runs[0], [[16, 16], [0, 0]])
        assert_array_equal(capped.mean_stopping_time[0].isnull(), [[True, True], [False, False]])


def test_attributes_record_the_arguments_and_survive_netcdf(tmp_path):
    data = small_sweep(seed=7)
    alone = jb.simulate(two_arms(0.5), jb.UCB(), **SIZE)
    expected = {
        **{"task": "regret", "seed": 7, "runs": 16, "horizon": 60, "family": "Gaussian"},
        **{"jaxbandit_version": jb.__version__, "jax_version": jax.__version__},
        **{"stream_version": alone.stream_version, "engine": alone.engine, "precision": "float32"},
    }
    assert {name: data.attrs[name] for name in expected} == expected
    assert json.loads(data.attrs["policies"]) == {"UCB": repr(jb.UCB())}
    data.to_netcdf(tmp_path / "copy.nc", engine="h5netcdf")
    xarray.testing.assert_identical(xarray.load_dataset(tmp_path / "copy.nc"), data)
    assert_same_cells(small_sweep(seed=jax.random.key(7)), data)


@pytest.mark.slow
def test_the_engine_can_be_chosen_and_is_not_mixed_up_in_a_store(tmp_path):
    fused, scan = (small_sweep(engine=name, store=tmp_path) for name in ("fused", "scan"))
    assert (fused.engine, scan.engine, scan.simulated_cells) == ("fused", "scan", 3)
    assert (abs(fused.mean_regret - scan.mean_regret) <= scan.stderr).all()


def test_independent_noise_follows_the_label_and_not_the_position():
    def sweep(copies, **options):
        return small_sweep(lambda copy: two_arms(0.5), grid={"copy": copies}, **options)

    assert len(np.unique(sweep([1, 2, 3]).mean_regret[..., -1])) == 1
    apart = sweep([1, 2, 3], common_noise=False, keep_runs=True)
    assert len(np.unique(apart.means[0, :, 0, 0])) == 3
    moved = sweep([3, 9, 1], common_noise=False, keep_runs=True)
    assert_same_cells(moved.sel(copy=[1, 3]), apart.sel(copy=[1, 3]))


@pytest.mark.slow
def test_observed_values_traces_and_unequal_numbers_of_arms(tmp_path):
    def problem(arms):
        return jb.Bernoulli(np.linspace(0.9, 0.1, arms))

    options = {"observe": lambda run: {"a/b": run.pulls[0]}, "trace": True, "engine": "scan"}
    data = small_sweep(problem, grid={"arms": [2, 3]}, store=tmp_path, **options)
    assert_array_equal(data.pulls.sum("arm"), 60)
    assert_array_equal(data.pulls[0].sel(arm=2).isnull().all("run"), [True, False])
    assert_array_equal((data.trace_arms == 0).sum("round"), data.pulls.sel(arm=0))
    assert_array_equal(data["observed_a/b"].sel(time=60), data.pulls.sel(arm=0))
    assert_same_cells(jb.load_sweep(tmp_path), data)


@pytest.mark.exhaustive
def test_working_memory_does_not_follow_the_number_of_cells(calls):
    def working_bytes(cells):
        tracemalloc.start()
        try:
            data = small_sweep(gaps=np.linspace(0.1, 1, cells), record=60)
            return tracemalloc.get_traced_memory()[1] - data.nbytes
        finally:
            tracemalloc.stop()

    small_sweep(gaps=np.linspace(0.1, 1, 256), record=60)  # compiles
    few, many = working_bytes(512), working_bytes(2048)
    assert set(calls) == {256}
    # Each cell's runs take 4,000 bytes, and its key and label a hundred or two. The runs of a batch
    # or two may or may not have been freed yet.
    assert many - few < 300 * (2048 - 512) + 4000 * 2 * 256


def test_each_warning_comes_once_however_many_calls_give_it(calls):
    """The rule stops at once, so it is wrong far more often than δ, and a tie costs no time."""
    hasty = jb.UniformSampling(stopping=lambda setting, stats, delta: stats.t >= 2)
    options = {"delta": 0.001, "runs": 64, "feedback_every": [2, 3], "engine": "scan"}
    with pytest.warns(RuntimeWarning) as caught:
        jb.sweep(two_arms, hasty, grid={"gap": [0, 0.1, 0.2]}, **options)
    assert len(calls) == 2 and [each.message.kind for each in caught] == ["ties", "errors"]
    assert {each.filename for each in caught} == {__file__}
