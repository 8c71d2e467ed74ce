"""Plots of pooled instances, named arms, data, arms that change and other questions."""

import dataclasses

import numpy as np
import pytest
from bounded_support import REFERENCE, data_and_family
from numpy.testing import assert_allclose
from plot_cases import band_edges, legend_texts, line, new_axes, note
from result_cases import TIMES, regret_result, stopping_result, two_arms
from scipy import special, stats

import jaxbandit as jb
from jaxbandit import plots

GAPS = np.linspace(0.2, 1, 50)


def marks(ax, label):
    (found,) = [part for part in ax.collections if part.get_label() == label]
    return np.array(found.get_segments())[:, 0]


def test_a_pooled_curve_counts_instances_and_has_their_mean_line():
    result = regret_result(two_arms(GAPS))
    with pytest.raises(ValueError, match=r"pool\(\)"):
        plots.regret_curves(result)
    ax = plots.regret_curves(result.pool(), lai_robbins=True, ax=new_axes())
    width = np.ptp(band_edges(ax.collections[0], TIMES), axis=0)
    assert_allclose(width, 4 * stats.sem(result.regret.mean(1)), rtol=1e-4)
    assert_allclose(line(ax, "Lai–Robbins")[1], np.mean(2 / GAPS) * np.log(TIMES), rtol=1e-5)


def test_every_other_plot_takes_a_pooled_result():
    result = stopping_result(two_arms(GAPS), delta=0.1)
    pooled = result.pool()
    ax = plots.pull_shares(pooled, ax=new_axes())
    pulls = result.pulls.sum(1)
    others = pulls.sum(0) - pulls
    jackknife = (others / others.sum(1, keepdims=True)).std(0) * np.sqrt(len(GAPS) - 1)
    bars = np.array(ax.collections[0].get_segments())[:, :, 1]
    assert_allclose(np.ptp(bars, axis=1), 4 * jackknife, rtol=0.02)
    assert_allclose(marks(ax, "optimal weights w*")[:, 1], 0.5, rtol=1e-4)
    ax = plots.stopping_boxes(pooled, ax=new_axes())
    assert_allclose(line(ax, "median")[0], np.median(result.stopping_time))
    least = np.mean(8 / GAPS**2) * 0.8 * np.log(9)
    assert_allclose(marks(ax, "lower bound on the mean")[:, 0], least, rtol=1e-4)
    ax = plots.confidence_intervals(pooled, run=3 * result.runs + 1, ax=new_axes())
    assert_allclose(ax.lines[0].get_ydata(), result.means[3, 1])
    assert_allclose(marks(ax, "true mean")[:, 1], [-GAPS[3], 0], rtol=1e-6)


def test_a_partly_pooled_result_stands_at_its_mean_gaps():
    gaps = np.array([[0.1, 0.3], [0.5, 0.9]])
    result = stopping_result(two_arms(gaps), delta=0.1)
    ax = plots.stopping_against_gap({"s": result.pool(1)}, ax=new_axes())
    assert_allclose(line(ax, "s"), [[0.2, 0.7], result.stopping_time.mean((1, 2))], rtol=1e-5)
    assert ax.get_xlabel().startswith("mean gap")
    image = plots.heat_map(result.pool(1), ax=new_axes()).images[0].get_array()
    assert_allclose(image, [result.stopping_time.mean((1, 2))], rtol=1e-5)


def test_a_curve_of_one_run_points_to_pool():
    data = regret_result().to_xarray()
    ax = plots.regret_curves(data.assign(stderr=data.stderr * np.nan), ax=new_axes())
    assert "pool()" in note(ax)


@pytest.mark.parametrize("plot", [plots.pull_shares, plots.confidence_intervals])
def test_arms_keep_their_names_as_text_even_among_formulas(plot):
    named = regret_result(jb.Gaussian({"$5 or $6": 0.0, "_b": -1.0}))
    ax = plot({r"$\alpha$": named}, math=True, ax=new_axes())
    ticks = [(tick.get_text(), tick.get_parse_math()) for tick in ax.get_xticklabels()]
    assert ticks == [("$5 or $6", False), ("_b", False)]
    assert ax.get_legend().get_texts()[0].get_parse_math()
    other = regret_result(jb.Gaussian({"_b": -1.0, "$5 or $6": 0.0}))
    ax = plot({"a": named, "b": other}, ax=new_axes())
    assert "_b" not in [tick.get_text() for tick in ax.get_xticklabels()]


def test_data_have_no_bounds_and_say_why():
    result = stopping_result(jb.Empirical([[0, 0, 1], [0, 1]]), delta=0.1)
    options = {
        plots.stopping_against_risk: "slope",
        plots.stopping_boxes: "lower_bound",
        plots.pull_shares: "optimal",
    }
    for plot, option in options.items():
        for form in (result, result.to_xarray()):
            assert set(legend_texts(plot({"s": form}, ax=new_axes()))) <= {"s", "median", "mean"}
            with pytest.raises(ValueError, match="resample data"):
                plot(form, **{option: True})


@pytest.mark.slow
def test_data_have_their_bounds_under_a_histogram():
    record = REFERENCE["constants"][0]
    data, family = data_and_family(record)
    searched = jb.identify(data, jb.UniformSampling(family=family), delta=[0.1, 0.01], runs=8)
    ax = plots.stopping_against_risk(searched, ax=new_axes())
    assert_allclose(line(ax, "T* log(1/δ)")[1], record["T_star"] * np.log([10, 100]), rtol=1e-4)
    ax = plots.pull_shares(searched, ax=new_axes())
    assert_allclose(marks(ax, "optimal weights w*")[:, 1], record["w_star"], rtol=1e-4)

    # Each instance of a batch has its own, and a pool has their mean.
    counts = [np.array(record["counts"])[::-1] + 9, record["counts"]]
    batch = jb.Empirical.from_counts(record["values"], counts)
    played, rates = regret_result(batch), np.asarray(jb.lai_robbins(batch, family=family))
    for result, expected in ((played, rates), (played.pool(), [rates.mean()])):
        ax = plots.regret_curves(result, lai_robbins=True, family=family, ax=new_axes())
        found = [x.get_ydata()[-1] / np.log(TIMES[-1]) for x in ax.lines[len(expected) :]]
        assert_allclose(found, expected, rtol=1e-5)
    assert_allclose(rates[1], record["lai_robbins"], rtol=1e-4)
    coins = jb.Bernoulli([0.7, 0.4])
    ax = plots.regret_curves(regret_result(coins), lai_robbins=True, family=family, ax=new_axes())
    expected = jb.lai_robbins(jb.Empirical.from_counts([0, 1], [[3, 7], [6, 4]]), family=family)
    assert_allclose(line(ax, "Lai–Robbins")[1], expected * np.log(TIMES), rtol=1e-5)


@pytest.mark.slow
def test_intervals_on_data_assume_only_their_range():
    result = regret_result(jb.Empirical([[0, 0, 2], [0, 1]]))
    ax = plots.confidence_intervals(result, level=3, ax=new_axes())
    ends, means = np.array(ax.collections[0].get_segments())[:, :, 1].T / 2, result.means[0] / 2
    divergence = special.rel_entr(means, ends) + special.rel_entr(1 - means, 1 - ends)
    assert_allclose(result.pulls[0] * divergence, 3, rtol=1e-3)


def test_arms_that_change_have_curves_and_shares_but_no_bounds():
    changing = jb.Piecewise(two_arms([0.5, -0.5]), starts=[0, 500])
    last = regret_result(two_arms(-0.5))
    result = dataclasses.replace(last, problem=changing, _last_arms=last.problem)
    assert len(plots.regret_curves(result, ax=new_axes()).lines) == 1
    assert legend_texts(plots.pull_shares({"p": result}, ax=new_axes())) == ["p"]
    with pytest.raises(ValueError, match="Lai–Robbins line: the arms change"):
        plots.regret_curves(result, lai_robbins=True)
    with pytest.raises(ValueError, match="the arms change"):
        plots.confidence_intervals(result)


@pytest.mark.slow
@pytest.mark.parametrize("convert", [lambda result: result, lambda result: result.to_xarray()])
def test_references_follow_each_instances_question(convert):
    means, levels = np.array([0.0, -1.0]), np.array([-0.25, 0.5])
    result = stopping_result(jb.Gaussian([means, means]), delta=0.1)
    result = convert(dataclasses.replace(result, question=jb.AboveThreshold(levels)))
    costs = 2 / (means - levels[:, None]) ** 2
    ax = plots.stopping_against_risk(result, ax=new_axes())
    assert_allclose([x.get_ydata()[0] for x in ax.lines[2:]], costs.sum(1) * np.log(10), rtol=1e-4)
    least = marks(plots.stopping_boxes(result, ax=new_axes()), "lower bound on the mean")[:, 0]
    assert_allclose(least, costs.sum(1) * 0.8 * np.log(9), rtol=1e-4)
    weights = marks(plots.pull_shares(result, ax=new_axes()), "optimal weights w*")[:, 1]
    assert_allclose(weights, costs[1] / costs[1].sum(), rtol=1e-4)


@pytest.mark.slow
def test_the_slope_follows_a_tolerance_and_an_unknown_question_has_none():
    result = stopping_result(two_arms(0.5), delta=0.1)
    lenient = dataclasses.replace(result, tolerance=np.float32(0.5))
    ax = plots.stopping_against_risk(lenient, ax=new_axes())
    assert_allclose(line(ax, "T* log(1/δ)")[1], 8 * np.log(10), rtol=1e-4)
    assert legend_texts(plots.stopping_boxes(lenient, ax=new_axes())) == ["median", "mean"]
    data = result.to_xarray().assign_attrs(question="Mine(size=3)")
    assert len(plots.stopping_against_risk(data, ax=new_axes()).lines) == 1
    with pytest.raises(ValueError, match="pass question="):
        plots.stopping_against_risk(data, slope=True)
