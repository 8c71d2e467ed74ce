"""Each figure script runs at its quick size, and its saved data agree with the theory."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray
from PIL import Image

pytestmark = pytest.mark.example

FOLDER = Path(__file__).parents[2] / "scripts" / "figures"
SCRIPTS = sorted(path.stem for path in FOLDER.glob("*.py") if path.stem != "figure_script")
IN_CI = {"regret_policies", "stopping_times"}  # the notebooks draw much of the rest


def run_script(name, *options):
    command = [sys.executable, FOLDER / f"{name}.py", *options]
    return subprocess.run(command, capture_output=True, text=True)


def check_regret_policies(data):
    final = data["regret"].mean_regret.isel(time=-1)
    gaps = data["regret"].true_means.max() - data["regret"].true_means
    assert final.sel(policy="uniform") == pytest.approx(float(final.time * gaps.mean()), rel=1e-4)
    line = data["regret"].lai_robbins * np.log(final.time)
    assert (abs(final.sel(policy=["KL-UCB", "Thompson"]) / line - 0.9) < 0.25).all()
    assert (final.drop_sel(policy=["KL-UCB", "Thompson"]) > 3 * line).all()


def check_allocation(data):
    tracked = data["track_and_stop"].pulls.sel(delta=1e-30).mean("run")
    np.testing.assert_allclose(tracked / tracked.sum(), data["track_and_stop"].weights, atol=0.03)
    earned = data["kl_ucb"].pulls.mean("run")
    assert earned[0] > 0.8 * earned.sum()


def check_stopping_times(data):
    ratio, table = data["grid"].ratio, data["table_4_arms"]
    assert (ratio > 1).all()
    assert (ratio.sel(delta=1e-30) < 1.4).all()
    assert (abs(table.mean_stopping_time - table.published) < 4 * table.stderr).all()


def check_etc_against_ucb(data):
    tuned = data["tuned"].to_dataset()
    assert tuned.reliable.all() and data["unknown_gap"].reliable.all()
    assert (abs(tuned.mean_regret - data["exact"].mean_regret) < 4 * tuned.stderr).all()


def check_bounded_regret(data):
    regret = data["horizon"].mean_regret
    late_growth = regret.sel(time=10**18) - regret.sel(time=10**9)
    assert late_growth.sel(policy="known gap") == 0 and late_growth.sel(policy="UCB") > 70


def check_open_question(data):
    found = data["Gaussian_3_arms"]
    least, greatest = found.extreme
    assert 1 < least <= found.sampled.min() + 1e-4
    assert found.sampled.max() < greatest < 2


def check_identify_then_commit(data):
    found = data["2_arms"].to_dataset().isel(horizon=-1)
    assert found.rho == pytest.approx(2.118, abs=1e-3)
    kl_ucb, proven, heuristic = found.mean_regret
    assert proven > heuristic > 1.5 * kl_ucb
    assert abs(data["rare"].mean_regret - heuristic) < 4 * found.stderr[-1]


def check_true_errors(data):
    errors = data["errors"]
    assert errors.reliable.all()
    assert ((errors.error_probability > 0) & (errors.error_probability < errors.delta)).all()


def check_exact_regret(data):
    found = data["square"]
    np.testing.assert_allclose(found.regret, found.regret.values.swapaxes(1, 2), atol=1e-12)
    assert not found.regret.values.diagonal(0, 1, 2).any()
    above_the_grid = found.hardest_regret / found.regret.max(["first", "second"])
    assert ((above_the_grid > 1 - 1e-5) & (above_the_grid < 1.02)).all()


def check_switching_arms(data):
    # From a plain NumPy simulation of 3000 runs, with standard errors below 0.5.
    known = {"UCB": 190.9, "Thompson": 214.1, "UCB, window 300": 106.1}
    final = data["dynamic"].to_dataset().isel(time=-1).sel(policy=list(known))
    assert (abs(final.mean_regret - list(known.values())) < 4 * final.stderr).all()
    assert (data["fixed_arm"].mean_regret <= data["dynamic"].mean_regret + 1e-3).all()


def check_linear_arms(data):
    regret, stopping = data["regret"].to_dataset().isel(horizon=-1), data["stopping"]
    assert regret.graves_lai == pytest.approx(32, rel=1e-3)
    assert regret.mean_regret.sel(policy="LinUCB") > 1.5 * 32 * np.log(regret.horizon)
    assert (stopping.mean_stopping_time > stopping.lower_bound).all()
    with_features, without = stopping.mean_stopping_time
    assert (without > 5 * with_features).all()


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.exhaustive] * (name not in IN_CI)) for name in SCRIPTS],
)
def test_a_script_saves_its_data_and_its_figure(name, tmp_path):
    out = tmp_path / "new folder"
    finished = run_script(name, "--quick", "--out", out)
    assert finished.returncode == 0, finished.stderr
    assert "Warning" not in finished.stderr
    with Image.open(out / f"{name}_quick.png") as picture:
        # Empty axes are all grey.
        coloured = np.ptp(np.asarray(picture.convert("RGB")), axis=-1) > 50
    assert all(column.sum() > 500 for column in np.array_split(coloured, 2, axis=1))
    paper = (out / f"{name}_quick.pdf").read_bytes()
    assert paper.startswith(b"%PDF") and b"/Type3" not in paper
    with xarray.open_datatree(out / f"{name}_quick.nc") as data:
        globals()[f"check_{name}"](data)


def test_an_output_folder_that_cannot_be_made_is_refused_before_the_work(tmp_path):
    (tmp_path / "file").touch()
    finished = run_script(SCRIPTS[0], "--out", tmp_path / "file")
    assert finished.returncode == 2
    assert "cannot use" in finished.stderr


def test_redrawing_needs_saved_data(tmp_path):
    finished = run_script(SCRIPTS[0], "--redraw", "--out", tmp_path)
    assert finished.returncode == 2
    assert "without --redraw first" in finished.stderr
