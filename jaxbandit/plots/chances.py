"""Small chances on logarithmic axes: errors against the budget or the risk, and regret's tail."""

import numpy as np
from matplotlib.axes import Axes

from jaxbandit.plots import drawing
from jaxbandit.plots.curves import (
    Bounds,
    Curve,
    Reference,
    add_key,
    curves_along,
    mean_curve,
    plot_curves,
)
from jaxbandit.plots.series import Series, require_runs, sources
from jaxbandit.results.datasets import Results, headline, pooled_instances
from jaxbandit.results.estimate import average, rate_interval

_TAIL_POINTS = 40


def error_against_budget(
    results: Results,
    *,
    axis: str = "budget",
    bounds: Bounds = None,
    math: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """The chance of a wrong answer against the budget, from `identify` or `jaxbandit.rare`.

    Where no run erred, a triangle marks the top of the interval. An unreliable estimate is hollow,
    with no line or band.

    Args:
        axis: another axis of a sweep to draw along.
        bounds: more lines by label: a number or a function of the budgets.
        math: typeset what the labels have between dollar signs.
    """
    return _plot(_errors(results, axis), axis, "error probability", bounds, math, ax)


def error_against_risk(
    results: Results,
    *,
    axis: str = "delta",
    bounds: Bounds = None,
    math: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """The chance of a wrong answer against the risk δ that was promised, and the line of δ itself.

    The marks and options are those of `error_against_budget`.
    """
    return _plot(_errors(results, axis), axis, "error probability", bounds, math, ax)


def regret_tail(
    results: Results,
    *,
    axis: str = "above",
    bounds: Bounds = None,
    math: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """The chance that the final regret is above each level, from `simulate` or `jaxbandit.rare`.

    The marks and options are those of `error_against_budget`.
    """
    curves = []
    for source in sources(results):
        if headline(source.data) == "regret_tail":
            curves += [mean_curve(one, axis) for one in curves_along([source], axis)]
        elif headline(source.data) == "mean_regret" and "reliable" not in source.data:
            require_runs([source], "regret", "valid")
            curves += map(_counted_tail, source.at_horizon().split([]))
        else:
            raise TypeError(
                "this plot draws regret, from simulate or rare.regret_tail, but got "
                + headline(source.data)
            )
    return _plot(curves, axis, "chance of more regret", bounds, math, ax)


def _errors(results: Results, axis: str) -> list[Curve]:
    whole = []
    for source in sources(results):
        if headline(source.data) not in ("error_probability", "error_rate", "mean_stopping_time"):
            raise TypeError(
                "this plot draws errors, from identify or rare.error_probability, but got "
                + headline(source.data)
            )
        data = source.data.drop_vars("mean_stopping_time", errors="ignore")
        whole.append(source._replace(data=data))
    return [mean_curve(one, axis) for one in curves_along(whole, axis)]


def _counted_tail(series: Series) -> Curve:
    regret, valid = series.along("regret"), series.along("valid") == 1
    positive = regret[valid & (regret > 0)]
    low, high = np.quantile(positive, [0.01, 1]) if positive.size else (1, 1)
    levels = np.geomspace(0.9 * low, high, _TAIL_POINTS)
    above, instances = regret > levels[:, None], pooled_instances(series.data)
    chance = np.asarray(average(above, valid, -1).value)
    band = np.asarray(rate_interval(above, valid, -1, 0.95, instances))
    return Curve(series.label, levels, chance, tuple(band), np.ones(len(levels), bool))


def _plot(
    curves: list[Curve],
    axis: str,
    quantity: str,
    bounds: Bounds,
    math: bool,
    ax: Axes | None,
) -> Axes:
    names = drawing.axis_name(axis), quantity
    reference = Reference("δ", [1.0] * len(curves), np.asarray) if axis == "delta" else None
    seen = list(map(_without_zeros, curves))
    ax, lines = plot_curves(ax, seen, names, math, bounds=bounds, reference=reference)
    lost = 0
    for curve, line in zip(curves, lines):
        top = curve.band[1]
        unseen = (curve.y == 0) & curve.reliable & (top > 0)
        lost += int(np.sum((curve.y == 0) & ~unseen))
        if unseen.any():
            ax.plot(curve.x[unseen], top[unseen], "v", color=line.get_color(), mfc="none")
            add_key(ax, "never seen: the top of its interval", marker="v", mfc="none")
    drawing.note(ax, f"{lost} not drawn: estimated as 0" if lost else "")
    drawing.note_missing(ax, *(curve.y for curve in curves))
    if any(np.any(np.asarray(line.get_ydata()) > 0) for line in ax.lines):
        ax.set_yscale("log")
    x = np.concatenate([curve.x for curve in curves])
    if x.min() > 0 and (axis in ("delta", "budget", "above") or drawing.spans_decades(x)):
        ax.set_xscale("log")
    drawing.show_legend(ax, "bands: 95% intervals")
    return ax


def _without_zeros(curve: Curve) -> Curve:
    y, low, high = (np.where(curve.y > 0, values, np.nan) for values in (curve.y, *curve.band))
    return curve._replace(y=y, band=(np.maximum(low, y / 100), high))
