"""Pictures of results with 64-bit counts."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from plot_cases import line, new_axes, render

import jaxbandit as jb

ARMS, POLICY, ROUNDS = jb.Gaussian([0, -0.3]), jb.ExploreThenCommit(400), [10**3, 10**9, 10**18]


@pytest.fixture(scope="module")
def out():
    return jb.simulate(ARMS, POLICY, horizon=10**18, record=ROUNDS, runs=16)


def test_curves_and_their_references_reach_the_horizon(out):
    over_horizons = jb.sweep(ARMS, POLICY, horizon=ROUNDS, runs=16)  # the first does not leap
    bounds = {"log": jnp.log, "square": lambda t: (t * t) ** 0.25}
    for results in (out, over_horizons):
        ax = jb.plots.regret_curves(results, lai_robbins=True, bounds=bounds, ax=new_axes())
        assert ax.get_xscale() == "log"
        assert_allclose(line(ax, "Lai–Robbins"), [ROUNDS, 2 / 0.3 * np.log(ROUNDS)], 1e-6)
        assert_allclose(line(ax, "log")[1], np.log(ROUNDS), 1e-6)
        assert_allclose(line(ax, "square")[1], np.sqrt(ROUNDS), 1e-6)
    render(ax)


def test_the_pulls_of_a_worse_arm_can_be_seen(out):
    ax = jb.plots.pull_shares(out, ax=new_axes())
    assert_allclose([bar.get_height() for bar in ax.patches], [1, 400e-18])
    assert ax.get_yscale() == "log" and ax.get_ylim()[0] < 400e-18
    ax = jb.plots.confidence_intervals(out, ax=new_axes())
    assert [text.get_text() for text in ax.texts] == ["1e+18", "400"]
    widths = [np.ptp(x[:, 1]) for x in ax.collections[0].get_segments()]
    assert_allclose(widths, 2 * np.sqrt(2 * np.log(1e18) / np.array([1e18, 400])), 1e-6)


def test_boxes_of_short_and_long_searches():
    short = jax.device_get(jb.identify(ARMS, jb.UniformSampling(), delta=0.1, runs=16))
    times = short.stopping_time.astype(np.int64) * 10**15
    long = dataclasses.replace(short, stopping_time=times, _has_wide_counts=True)
    ax = jb.plots.stopping_boxes({"short": short, "long": long}, ax=new_axes())
    assert ax.get_xscale() == "log"
    assert_allclose(line(ax, "median")[0], np.median(short.stopping_time))
    assert ax.get_xlim()[1] > np.quantile(times, 0.95)
