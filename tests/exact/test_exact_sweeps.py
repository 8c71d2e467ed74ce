"""Exact values in sweeps, tables, plots and the search for the hardest instance."""

import numpy as np
import pytest
import xarray
from exact_support import REFERENCE
from matplotlib.figure import Figure

import jaxbandit as jb
from jaxbandit.exact import experiment

CASE = REFERENCE["regret"][0]
GRID = {"gap": [0.1, 0.2, 0.3]}


def arms(gap):
    return jb.Bernoulli({"old": 0.4 + gap, "new": 0.4})


def swept(**options):
    return jb.sweep(arms, jb.UCB(), grid=GRID, horizon=CASE["horizon"], **options)


def test_a_sweep_takes_one_pass_and_gives_the_usual_dataset(monkeypatch, tmp_path):
    passes, run = [], experiment.expected_values
    monkeypatch.setattr(experiment, "expected_values", lambda *x: passes.append(1) or run(*x))
    exact, simulated = swept(exact=True, store=tmp_path), swept(runs=4000)
    assert len(passes) == 1
    assert exact.mean_regret.sel(gap=0.3, time=50) == pytest.approx(CASE["regret"], rel=1e-10)
    assert not exact.stderr.any() and (exact.error_low == exact.error_high).all()
    assert {n: x.dims for n, x in exact.items()} == {n: x.dims for n, x in simulated.items()}
    assert (abs(exact.mean_regret - simulated.mean_regret) < 4.5 * simulated.stderr + 1e-6).all()
    assert (abs(exact.error_rate - simulated.error_rate) < 4 * np.sqrt(0.25 / 4000)).all()

    assert swept(exact=True, store=tmp_path, runs=7, seed=3).attrs["simulated_cells"] == 0
    xarray.testing.assert_equal(jb.load_sweep(tmp_path), exact)
    with pytest.warns(UserWarning, match="exact, from 1 to None"):
        xarray.testing.assert_equal(swept(runs=4000, store=tmp_path), simulated)

    both = {"exact": exact, "simulated": simulated}
    assert "2.62654 ± 0" in repr(jb.table(both))
    drawn = jb.plots.regret_against_gap(both, ax=Figure().subplots()).lines
    assert drawn[0].get_ydata()[-1] == pytest.approx(CASE["regret"]) and len(drawn) == 2


@pytest.mark.exhaustive
def test_a_policy_that_follows_the_grid_has_a_pass_for_each_value():
    grid = GRID | {"epsilon": [0.1, 0.5]}
    data = jb.sweep(
        arms, lambda epsilon: jb.EpsilonGreedy(epsilon), grid=grid, horizon=[9, 20], exact=True
    )
    problem = jb.Bernoulli([[[0.4 + gap, 0.4]] for gap in GRID["gap"]])
    wanted = jb.exact.regret(problem, jb.EpsilonGreedy(grid["epsilon"]), horizon=20, record=[9])
    np.testing.assert_allclose(data.mean_regret[0], wanted, rtol=1e-12)


@pytest.mark.exhaustive
def test_cells_may_have_any_number_of_arms():
    def problem(count):
        return jb.Bernoulli([0.5, 0.25, 0.0][:count])

    data = jb.sweep(problem, jb.Uniform(), grid={"count": [1, 2, 3]}, horizon=[6], exact=True)
    np.testing.assert_allclose(data.mean_regret.squeeze(), [0, 0.75, 1.5])


@pytest.mark.slow
def test_a_mean_that_the_cap_cuts_short_is_not_called_the_stopping_time():
    case, strategy = REFERENCE["identify"][2], jb.UniformSampling(threshold="heuristic")
    with pytest.warns(RuntimeWarning, match="in 2 of 4 cells a run may reach max_rounds=300"):
        data = jb.sweep(
            lambda top: jb.Bernoulli([0.3, 0.5] if top < 1 else [0, 1]),
            strategy,
            grid={"top": [0.5, 1]},
            delta=[0.05, 0.001],
            max_rounds=300,
            exact=True,
        ).squeeze("policy")
    for name in ("stop_rate", "error_rate", "mean_rounds"):
        assert data[name].sel(top=0.5, delta=0.05) == pytest.approx(case[name], rel=1e-9)
    assert data.mean_stopping_time.sel(top=0.5).isnull().all()
    certain = jb.identify(jb.Bernoulli([0, 1]), strategy, delta=[0.05, 0.001], runs=2)
    for name in ("mean_stopping_time", "median_stopping_time", "q95_stopping_time"):
        np.testing.assert_allclose(data[name].sel(top=1), certain.stopping_time[0])


def test_a_result_is_printed_and_tabled_and_equal_values_tie():
    def search(strategy):
        return jb.exact.identify(jb.Bernoulli([0.7, 0.4]), strategy, budget=2)

    out = search(jb.UniformSampling())
    assert "exact values on 2 Bernoulli arms" in repr(out) and "error rate 0.35" in repr(out)
    nudged = out.to_xarray().map(lambda x: x * (1 + 1e-14), keep_attrs=True)
    rows = jb.table({"one": out, "other": nudged}).to_pandas()
    assert rows.near_best.all() and not rows.stderr.any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"horizon": 10, "delay": 2}, "takes no delay, since its policy gets each reward at once"),
        ({"horizon": 10, "grid": {"feedback_every": [1, 2]}}, "gets each reward at once"),
        ({"horizon": 10, "keep_runs": True}, "takes no keep_runs, since it has no runs"),
        ({"horizon": 10, "rare": True}, "takes no rare"),
        ({"horizon": [10, 10**12]}, "largest horizon is 5859"),
        ({"delta": 0.1}, "needs max_rounds"),
    ],
)
def test_what_cannot_be_exact_is_refused_before_any_pass(arguments, message, monkeypatch):
    monkeypatch.setattr(experiment, "expected_values", None)
    with pytest.raises(ValueError, match=message):
        jb.sweep(arms(0.1), jb.UniformSampling(), exact=True, **arguments)


@pytest.mark.slow
def test_the_hardest_instance_beats_a_grid():
    found = jb.hardest_instance(
        jb.Bernoulli, jb.UCB(), lower=[0, 0], upper=1, horizon=20, exact=True
    )
    grid = np.stack(np.meshgrid(*[np.linspace(0, 1, 41)] * 2), -1)
    on_grid = jb.exact.regret(jb.Bernoulli(grid), jb.UCB(), horizon=20).max()
    assert on_grid * (1 - 1e-5) < found.value < on_grid * 1.01 and found.stderr == 0
