"""Regret against time, and against the gap."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from jaxbandit import theory
from jaxbandit.core.arguments import flag
from jaxbandit.families.base import Family
from jaxbandit.plots import drawing, references
from jaxbandit.plots.curves import (
    Bounds,
    Reference,
    curves_along,
    mean_curve,
    plot_against,
    plot_curves,
)
from jaxbandit.plots.series import Series, require_runs, sources
from jaxbandit.results.datasets import Results
from jaxbandit.results.estimate import quantiles as run_quantiles


def regret_curves(
    results: Results,
    *,
    lai_robbins: bool = False,
    bounds: Bounds = None,
    quantiles: tuple[float, float] | None = None,
    family: Family | None = None,
    math: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Mean regret against the round, or against a sweep's horizons, with error bands.

    Args:
        lai_robbins: draw the asymptotic lower bound, the instance's constant times log t.
        bounds: more lines by label: a number or a function of the rounds.
        quantiles: two levels, such as (0.05, 0.95), to show the runs' spread as the band.
        family: the kind of arms, for a Dataset of a family that is not built in.
        math: typeset what the labels have between dollar signs.
    """
    whole = sources(results, "mean_regret", family)
    axis = "horizon" if all(map(_is_over_horizons, whole)) else "time"
    whole = list(map(_over_time, whole)) if axis == "time" else whole
    if quantiles is not None:
        if np.shape(quantiles) != (2,):
            raise ValueError(f"quantiles must be two levels, as in (0.05, 0.95), got {quantiles!r}")
        require_runs(whole, "regret", "valid")
    series = list(map(_recorded_rounds, curves_along(whole, axis)))
    curves, meaning = [mean_curve(one, axis) for one in series], drawing.ERROR_BARS
    if quantiles is not None:
        curves = [x._replace(band=_spread(one, axis, quantiles)) for x, one in zip(curves, series)]
        meaning = "quantiles {:g} to {:g}".format(*quantiles)
    reference = None
    if flag("lai_robbins", lai_robbins):
        rates = [references.constant(x, theory.lai_robbins, "the Lai–Robbins line") for x in series]
        reference = Reference("Lai–Robbins", rates, lambda t: np.log(np.maximum(t, 1)))
    names = drawing.axis_name(axis), drawing.axis_name("mean_regret")
    ax, _ = plot_curves(ax, curves, names, math, bounds=bounds, reference=reference)
    drawing.show_legend(ax, f"bands: {meaning}")
    return ax


def regret_against_gap(
    results: Results,
    *,
    axis: str = "gap",
    bounds: Bounds = None,
    math: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Mean regret at the horizon against the gap, with error bands.

    Args:
        axis: the sweep's axis to draw along. Where none is named gap, the gap is that between
            each instance's two best means.
        bounds: more lines by label: a number or a function of the gaps.
        math: typeset what the labels have between dollar signs.
    """
    whole = [source.at_horizon() for source in sources(results, "mean_regret")]
    return plot_against(whole, axis, bounds, math, ax)


def _is_over_horizons(series: Series) -> bool:
    data = series.data
    return "time" not in data.dims and ("horizon" in data.dims or "time" not in data.coords)


def _over_time(series: Series) -> Series:
    """Final regrets by horizon can stand beside other results' curves."""
    if not _is_over_horizons(series):
        return series
    data = series.data.drop_vars("time", errors="ignore")
    return series._replace(data=data.rename(horizon="time"))


def _recorded_rounds(series: Series) -> Series:
    """In a sweep over horizons, a sound cell is NaN at the rounds that only others recorded."""
    data = series.data
    if "time" in data.dims and "invalid_runs" in data and (data["invalid_runs"] == 0).all():
        return series._replace(data=data.dropna("time", subset=["mean_regret"]))
    return series


def _spread(series: Series, axis: str, levels: Any) -> tuple:
    valid = series.data["valid"].fillna(False).astype(bool)
    regret = series.data["regret"].where(valid).transpose("run", axis).to_numpy()
    return tuple(np.asarray(run_quantiles(regret, True, levels, -2)))
