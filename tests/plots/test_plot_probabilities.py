import numpy as np
import pytest
from numpy.testing import assert_allclose
from plot_cases import band_edges, legend_texts, line, new_axes, note, render
from result_cases import RUNS, rare_estimate, regret_result, stopping_result, two_arms
from scipy import stats

from jaxbandit import plots

LEVELS = [0.001, 0.01, 0.1]


def wilson(count):
    return stats.binomtest(count, RUNS).proportion_ci(method="wilson")


def test_counted_errors_have_wilsons_band_and_none_seen_has_an_upper_limit():
    result = stopping_result(delta=LEVELS)
    result.correct[:2, 1] = result.correct[:4, 2] = False
    ax = plots.error_against_risk({"s": result}, ax=new_axes())
    assert_allclose(line(ax, "s"), [LEVELS, [np.nan, 2 / RUNS, 4 / RUNS]], rtol=1e-6)
    assert_allclose(band_edges(ax.collections[0], LEVELS[1:]).T, [wilson(2), wilson(4)], rtol=1e-5)
    limit = next(part for part in ax.lines if part.get_marker() == "v")
    assert_allclose(limit.get_xydata(), [[0.001, wilson(0).high]], rtol=1e-5)
    assert_allclose(line(ax, "δ"), [LEVELS, LEVELS])
    assert (ax.get_xscale(), ax.get_yscale(), note(ax)) == ("log", "log", "")


@pytest.mark.parametrize(
    ("plot", "quantity", "axis"),
    [
        (plots.error_against_risk, "error_probability", "delta"),
        (plots.error_against_budget, "error_probability", "budget"),
        (plots.regret_tail, "regret_tail", "above"),
        (plots.regret_curves, "mean_regret", "horizon"),
    ],
)
def test_an_unreliable_estimate_is_hollow_and_off_the_line(plot, quantity, axis):
    estimate = rare_estimate(quantity, axis, LEVELS, [1e-100, 1e-9, 1e-3], [True, True, False])
    # As a sweep keeps it.
    stored = estimate.assign(value=estimate[quantity], **{quantity: estimate[quantity] * np.nan})
    for data in (estimate, stored):
        ax = plot({"s": data}, ax=new_axes())
        assert_allclose(line(ax, "s")[1], [1e-100, 1e-9, np.nan])
        assert_allclose(band_edges(ax.collections[0], LEVELS[:1]), [[0.9e-100], [1.1e-100]])
        hollow = ax.lines[1]
        assert_allclose(hollow.get_xydata(), [[0.1, 1e-3]])
        assert (hollow.get_markerfacecolor(), hollow.get_linestyle()) == ("none", "None")
        assert "unreliable estimate" in legend_texts(ax)


def test_an_event_that_was_never_found_is_counted_in_a_note():
    nothing = rare_estimate("regret_tail", "above", LEVELS, np.zeros(3), np.zeros(3, bool))
    ax = plots.regret_tail(nothing, ax=new_axes())
    render(ax)
    assert note(ax).startswith("3 not drawn")


def test_a_heat_map_leaves_unreliable_estimates_out():
    estimate = rare_estimate("error_probability", "delta", LEVELS, reliable=[True, False, True])
    ax = plots.heat_map(estimate.expand_dims(gap=[0.5]), ax=new_axes())
    assert ax.images[0].get_array().mask.ravel().tolist() == [False, True, False]
    assert note(ax) == "1 not drawn: unreliable estimates"


def test_the_tail_of_a_plain_result_counts_its_runs():
    result = regret_result(two_arms([0.5, 0.2]))
    levels, shares = line(plots.regret_tail({"p": result.pool()}, ax=new_axes()), "p")
    expected = [np.mean(result.regret[..., -1] > level) for level in levels]
    assert_allclose(np.nan_to_num(shares), expected, rtol=1e-6)


def test_the_wrong_kind_of_result_is_named():
    with pytest.raises(TypeError, match="draws errors"):
        plots.error_against_budget(regret_result())
    with pytest.raises(TypeError, match="draws regret"):
        plots.regret_tail(stopping_result())
    with pytest.raises(ValueError, match="unknown axis 'budget'"):
        plots.error_against_budget(stopping_result())
