"""Stopping times: their means against the risk or the gap, and their distributions."""

import functools
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxbandit import theory
from jaxbandit.core.arrays import float_dtype
from jaxbandit.families.base import Family
from jaxbandit.plots import drawing, references, style
from jaxbandit.plots.curves import (
    Bounds,
    Reference,
    curves_along,
    mean_curve,
    plot_against,
    plot_curves,
)
from jaxbandit.plots.series import Series, require_runs, sources, split_all
from jaxbandit.results.datasets import Results
from jaxbandit.results.estimate import quantiles
from jaxbandit.solvers.allocation import characteristic_time

_BOX_LEVELS = {"whislo": 0.05, "q1": 0.25, "med": 0.5, "q3": 0.75, "whishi": 0.95}
_BOX_HEIGHT = 0.55


def stopping_against_risk(
    results: Results,
    *,
    slope: bool | None = None,
    bounds: Bounds = None,
    family: Family | None = None,
    question: Any = None,
    math: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Mean stopping time against log(1/δ), with error bands and the line T* log(1/δ).

    Args:
        slope: whether to draw that line. By default it is drawn where T* is known.
        bounds: more lines by label: a number or a function of the risks δ.
        family, question: for a Dataset of a family or a question that is not built in.
        math: typeset what the labels have between dollar signs.
    """
    series = curves_along(sources(results, "mean_stopping_time", family, question), "delta")
    reference = None
    if references.wanted("slope", slope, series):
        times = [references.constant(one, characteristic_time, "T*") for one in series]
        reference = Reference("T* log(1/δ)", times, np.asarray)
    falling = [one._replace(data=one.data.isel(delta=slice(None, None, -1))) for one in series]
    curves = [mean_curve(one, "delta") for one in falling]
    risks = np.unique(np.concatenate([curve.x for curve in curves]))
    risk_at = dict(zip(-np.log(risks), risks))  # as they were typed
    ax, _ = plot_curves(
        ax,
        [curve._replace(x=-np.log(curve.x)) for curve in curves],
        ("log(1/δ) (nats)", drawing.axis_name("mean_stopping_time")),
        math,
        bounds=bounds,
        argument=np.vectorize(risk_at.get),
        reference=reference,
    )
    drawing.show_legend(ax, f"bands: {drawing.ERROR_BARS}")
    return ax


def stopping_against_gap(
    results: Results,
    *,
    axis: str = "gap",
    bounds: Bounds = None,
    math: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Mean stopping time against the gap. The options are those of `regret_against_gap`."""
    whole = sources(results, "mean_stopping_time")
    ax = plot_against(whole, axis, bounds, math, ax)
    times = [source.along("mean_stopping_time").ravel() for source in whole]
    if drawing.spans_decades(np.concatenate(times)):
        ax.set_yscale("log")
    return ax


def stopping_boxes(
    results: Results,
    *,
    lower_bound: bool | None = None,
    family: Family | None = None,
    question: Any = None,
    math: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """A box for each result and risk: the quartiles, whiskers at 5% and 95%, and the mean.

    A capped run counts as later than every other. A part that would need its time is left out.

    Args:
        lower_bound: whether to mark the least mean, T* kl(δ, 1 − δ). By default it is marked where
            T* is known.
        family, question: for a Dataset of a family or a question that is not built in.
        math: typeset what the labels have between dollar signs.
    """
    whole = sources(results, "mean_stopping_time", family, question)
    require_runs(whole, "stopping_time", "stopped", "valid")
    series, text = split_all(whole, []), drawing.text_style(math)
    boxes = [_box(one) for one in series]
    is_bounded = references.wanted("lower_bound", lower_bound, series)
    least = [_least_mean(one) for one in series if is_bounded]
    ax = drawing.axes_or_new(ax)
    rows = np.arange(len(series))
    parts = ax.bxp(
        boxes,
        rows,
        widths=_BOX_HEIGHT,
        orientation="horizontal",
        showmeans=True,
        showfliers=False,
        manage_ticks=False,
        medianprops={"color": style.safe("C0"), "linewidth": 2},
        meanprops={"marker": "D", "ms": 4, "mfc": style.safe("C1"), "mec": style.safe("C1")},
    )
    drawing.labelled(parts["medians"][0], "median")
    drawing.labelled(parts["means"][0], "mean")
    if np.isfinite(least).any():
        marks = ax.vlines(least, rows - 0.5, rows + 0.5, "black", "dashed", linewidth=1)
        drawing.labelled(marks, "lower bound on the mean")
    ax.set_yticks(rows, [_box_label(one) for one in series], **text)
    ax.locator_params("x", nbins=5)
    # The legend has a strip of its own, above the first box.
    ax.set(xlabel="stopping time (pulls)", ylim=(len(series) - 0.5, -0.5 - 0.35 * len(series)))
    drawing.show_legend(ax, "whiskers: 5% to 95%")
    return ax


def _least_mean(series: Series) -> float:
    """NaN where the bound does not apply. It is for the exact answer, with no tolerance."""
    delta = series.data["delta"].item()
    if references.tolerance(series) or not np.finfo(float_dtype()).tiny <= delta <= 0.5:
        return np.nan
    bound = functools.partial(theory.sample_complexity, delta=delta)
    least = references.constant(series, bound, "the lower bound")
    return least if np.isfinite(least) else np.nan


def _flags(series: Series, name: str) -> np.ndarray:
    """A cell that is not computed yet holds NaN in place of its flags."""
    return series.along(name) == 1


def _box(series: Series) -> dict[str, float]:
    times = np.where(_flags(series, "stopped"), series.along("stopping_time"), np.inf)
    found = np.asarray(quantiles(times, _flags(series, "valid"), list(_BOX_LEVELS.values()), -1))
    return {**dict(zip(_BOX_LEVELS, found)), "mean": float(series.along("mean_stopping_time"))}


def _box_label(series: Series) -> str:
    valid, stopped = _flags(series, "valid"), _flags(series, "stopped")
    trouble = ""
    if not series.is_done:
        trouble = "(not computed)"
    elif not valid.all():
        trouble = f"({np.count_nonzero(~valid)} of {valid.size} not valid)"
    elif not stopped.all():
        trouble = f"({np.count_nonzero(~stopped)} of {valid.size} capped)"
    return "\n".join(filter(None, [series.label, trouble]))
