"""Cells that were stored before `stop_rate`, and before `stderr` allowed for lock-ins."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxbandit as jb
from jaxbandit.results import quantities
from jaxbandit.sweeps import revisions

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::RuntimeWarning")]


def test_only_cells_whose_errors_were_too_small_are_computed_again(tmp_path, monkeypatch):
    def sweep(store):
        arms, grid = jb.Gaussian([0.0, -0.5]), {"n": [2, 100, 400]}
        policy = lambda n: jb.ExploreThenCommit(n)  # noqa: E731
        return jb.sweep(arms, policy, grid=grid, horizon=10**6, record=2, store=store)

    with monkeypatch.context() as earlier:
        earlier.setattr(revisions, "SUMMARY_VERSION", 1)
        earlier.setattr(jb.RegretResult, "_stderr_floor", lambda _, mean: 0 * mean)
        stored = sweep(tmp_path)
    assert stored.stderr.sel(n=100).max() == 0 and jb.load_sweep(tmp_path).equals(stored)
    resumed = sweep(tmp_path)
    assert resumed.simulated_cells == 1 and resumed.equals(sweep(None))
    assert jb.load_sweep(tmp_path).equals(resumed) and sweep(tmp_path).simulated_cells == 0


def test_only_cells_that_counted_capped_errors_are_computed_again(tmp_path, monkeypatch):
    def sweep(store):
        arms, grid = lambda gap: jb.Gaussian([0.0, -gap]), {"gap": [0, 0.05, 1.5, 4]}
        sizes = {"delta": 0.05, "max_rounds": 100, "runs": 64}
        return jb.sweep(arms, jb.UniformSampling(), grid=grid, store=store, **sizes)

    with monkeypatch.context() as earlier:
        earlier.setattr(revisions, "SUMMARY_VERSION", 1)
        earlier.setattr(quantities, "QUANTITIES", dict(quantities.QUANTITIES))
        del quantities.QUANTITIES["stop_rate"]
        earlier.setattr(jb.IdentificationResult, "_wrong", property(lambda x: ~np.array(x.correct)))
        stored = sweep(tmp_path)
    with pytest.warns(UserWarning, match="counts capped runs"):
        loaded = jb.load_sweep(tmp_path)
    assert loaded.drop_vars("stop_rate").equals(stored)
    resumed, fresh = sweep(tmp_path), sweep(None)
    assert resumed.simulated_cells == 1 and resumed.equals(fresh)
    assert_allclose(loaded.stop_rate, fresh.stop_rate)
    assert_array_equal(jb.load_sweep(tmp_path).error_rate, fresh.error_rate)
