"""Sweeps over θ and the features, and the bounds that plots draw from them."""

import numpy as np
import pytest
from linear_support import FEATURES, PROBLEM, THETA
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import jaxbandit as jb

pytestmark = pytest.mark.slow

SIZES = {"horizon": 100, "runs": 16, "record": 2, "progress": False}


def problem(dimension, size):
    features = np.random.default_rng(0).normal(size=(dimension + 2, dimension))
    return jb.Linear(features, np.full(dimension, size))


def drawn_constants(results, **options):
    ax = jb.plots.regret_curves(results, lai_robbins=True, ax=Figure().add_subplot(), **options)
    first = next(i for i, line in enumerate(ax.lines) if "Lai" in line.get_label())
    return ax.lines[first].get_label(), [x.get_ydata()[-1] / np.log(100) for x in ax.lines[first:]]


def test_a_stored_sweep_gives_each_cells_runs_and_its_structured_bound(tmp_path):
    grid = {"dimension": [2, 3], "size": [1, 2]}
    jb.sweep(problem, jb.LinUCB(), grid=grid, store=tmp_path / "cells", **SIZES)
    data = jb.load_sweep(tmp_path / "cells")
    cells = [problem(dimension, size) for dimension in (2, 3) for size in (1, 2)]
    alone = [jb.simulate(x, jb.LinUCB(), **SIZES).mean_regret for x in cells]
    assert_allclose(data.mean_regret.values.reshape(4, 2), alone, rtol=1e-5)
    name, constants = drawn_constants(data)
    assert name == "Graves–Lai"
    assert_allclose(constants, [jb.lai_robbins(x) for x in cells], rtol=1e-4)


def test_a_store_tells_apart_features_that_give_the_same_means(tmp_path):
    options = SIZES | {"store": tmp_path / "cells"}
    first = jb.sweep(PROBLEM, jb.LinUCB(), **options)
    with pytest.warns(UserWarning, match="computed again"):
        second = jb.sweep(jb.Linear(FEATURES * 8, THETA / 8), jb.LinUCB(), **options)
    assert (first.mean_regret != second.mean_regret).all()


def test_a_plot_can_draw_the_bound_of_independent_arms_instead():
    result = jb.simulate(PROBLEM, jb.LinUCB(), **SIZES)
    assert_allclose(drawn_constants(result)[1], jb.lai_robbins(PROBLEM), rtol=1e-4)
    name, constants = drawn_constants(result, family=jb.Gaussian())
    assert name == "Lai–Robbins"
    assert_allclose(constants, jb.lai_robbins(jb.Gaussian(PROBLEM.means)), rtol=1e-4)


def test_an_axis_cannot_take_the_name_of_thetas():
    with pytest.raises(ValueError, match="its own axis 'feature'"):
        jb.sweep(lambda feature: problem(2, feature), jb.LinUCB(), grid={"feature": [1]}, **SIZES)
