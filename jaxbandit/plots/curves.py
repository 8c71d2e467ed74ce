"""Curves with their bands, and the lines that they are held against."""

import itertools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from jaxbandit.core.arguments import real_array
from jaxbandit.plots import drawing, style
from jaxbandit.plots.series import Series, axis_name, is_numeric, split_all, with_axis
from jaxbandit.results.datasets import headline, reliability
from jaxbandit.results.text import POOL_ADVICE

# By label: a number or a function of the points. An array's order could differ from theirs.
Bounds = Mapping[Any, Any] | None

_MOST_MARKERS = 20
_MARKER_SPACING = 0.14  # of the axes' diagonal, on a curve of more points than that

# A second call on the same axes goes on to new dashes and markers.
_drawn: weakref.WeakSet[Line2D] = weakref.WeakSet()


class Curve(NamedTuple):
    label: str
    x: np.ndarray
    y: np.ndarray
    band: Sequence[np.ndarray]
    reliable: np.ndarray


class Reference(NamedTuple):
    """For each curve, a constant times `shape(x)`."""

    name: str
    constants: list[float]
    shape: Callable


def curves_along(whole: list[Series], axis: str) -> list[Series]:
    whole = [with_axis(source, axis) for source in whole]
    if not all(is_numeric(source.data[axis]) for source in whole):
        raise ValueError(f"axis {axis!r} must hold numbers to draw a curve along it")
    return split_all(whole, [axis])


def mean_curve(series: Series, axis: str) -> Curve:
    """With two standard errors to each side, or the interval of an error rate."""
    data, name = series.data, headline(series.data)
    y = series.along(name)
    if name == "error_rate":
        band = series.along("error_low"), series.along("error_high")
    else:
        band = y - 2 * series.along("stderr"), y + 2 * series.along("stderr")
    return Curve(series.label, series.along(axis), y, band, reliability(data).to_numpy())


def plot_curves(
    ax: Axes | None,
    curves: list[Curve],
    names: tuple[str, str],
    math: bool,
    *,
    bounds: Bounds = None,
    argument: Callable = np.asarray,
    reference: Reference | None = None,
) -> tuple[Axes, list[Line2D]]:
    """All but the legend. `argument` turns a place on the x axis into what `bounds` take."""
    points, text = np.unique(np.concatenate([one.x for one in curves])), drawing.text_style(math)
    bound_values = _bound_values(bounds, argument(points))
    ax = drawing.axes_or_new(ax)
    lines = [drawing.labelled(_draw_curve(ax, curve), curve.label, text) for curve in curves]
    ax.update_datalim(np.c_[points, points], updatey=False)  # points with no value count too
    if reference is not None:
        _draw_reference(ax, reference, lines)
    patterns = itertools.cycle(((1, 1.5), (6, 2, 1, 2), (10, 3), (6, 2, 1, 2, 1, 2)))
    for (label, y), pattern in zip(bound_values.items(), patterns):
        marker = "_" if len(points) == 1 else ""
        (line,) = ax.plot(points, y, color="0.25", linewidth=1, dashes=pattern, marker=marker)
        drawing.labelled(line, label, text)
    if not all(curve.reliable.all() for curve in curves):
        add_key(ax, "unreliable estimate", marker="o", mfc="none", markersize=7)
    if any(np.any(np.isfinite(x.y) & np.isnan(x.band[1]) & x.reliable) for x in curves):
        drawing.note(ax, POOL_ADVICE)
    drawing.note_missing(ax, *(curve.y for curve in curves))
    ax.set_xlabel(names[0], **text)
    ax.set_ylabel(names[1])
    return ax, lines


def plot_against(
    whole: list[Series], axis: str, bounds: Bounds, math: bool, ax: Axes | None
) -> Axes:
    """The headline along any axis, which is logarithmic if it spans decades."""
    series = curves_along(whole, axis)
    curves = [mean_curve(one, axis) for one in series]
    names = axis_name(series[0].data[axis]), drawing.axis_name(headline(series[0].data))
    ax, _ = plot_curves(ax, curves, names, math, bounds=bounds)
    if drawing.spans_decades(np.concatenate([curve.x for curve in curves])):
        ax.set_xscale("log")
    drawing.show_legend(ax, f"bands: {drawing.ERROR_BARS}")
    return ax


def add_key(ax: Axes, label: str, **look: Any) -> None:
    """An entry in the legend for markers that series of any colour may have."""
    if all(line.get_label() != label for line in ax.lines):
        drawing.labelled(ax.plot([], [], linestyle="", color="0.25", **look)[0], label)


def _draw_curve(ax: Axes, curve: Curve) -> Line2D:
    """A line that breaks at NaN and passes through no unreliable point, which is hollow."""
    x, number = curve.x, sum(line in _drawn for line in ax.lines)
    y, low, high = (np.where(curve.reliable, values, np.nan) for values in (curve.y, *curve.band))
    known = np.pad(np.isfinite(y), 1)
    is_alone = known[1:-1] & ~known[:-2] & ~known[2:]
    (line,) = ax.plot(x, y, linestyle=style.dashes(number), marker=style.marker(number), ms=4)
    colour = style.safe(line.get_color())
    line.set_color(colour)
    _drawn.add(line)
    if known.sum() > _MOST_MARKERS and not is_alone.any():
        # Staggered, so that curves that coincide both show.
        line.set_markevery((_MARKER_SPACING * (0.4 * (number + 1) % 1), _MARKER_SPACING))
    ax.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
    if is_alone.any():
        ax.vlines(x[is_alone], low[is_alone], high[is_alone], color=colour)
    if (doubted := ~curve.reliable).any():
        ax.plot(x[doubted], curve.y[doubted], style.marker(number), color=colour, mfc="none", ms=7)
    return line


def _draw_reference(ax: Axes, reference: Reference, lines: list[Line2D]) -> None:
    """In black if the curves share one constant, else in each one's colour."""
    by_constant: dict[float, list[Line2D]] = {}
    for line, constant in zip(lines, reference.constants):
        if np.isfinite(constant):
            by_constant.setdefault(constant, []).append(line)
    for number, (constant, sharing) in enumerate(by_constant.items()):
        x = np.unique(np.concatenate([line.get_xdata() for line in sharing]))
        colour = "black" if len(set(reference.constants)) == 1 else sharing[0].get_color()
        (line,) = ax.plot(x, constant * reference.shape(x), dashes=(8, 4), color=colour, lw=0.9)
        drawing.labelled(line, "" if number else reference.name)


def _bound_values(bounds: Bounds, x: np.ndarray) -> dict[str, np.ndarray]:
    if bounds is None:
        return {}
    if not isinstance(bounds, Mapping):
        raise TypeError(f"bounds must be a dict by label, got {type(bounds).__name__}")
    found = {}
    for label, bound in bounds.items():
        y = real_array(f"bound {label!r}", bound(x) if callable(bound) else bound)
        if y.ndim and not (callable(bound) and y.shape == x.shape):
            raise ValueError(
                f"bound {label!r} must be one number, or a function with a value for each of the "
                f"{len(x)} points, got shape {y.shape}"
            )
        found[str(label)] = np.broadcast_to(np.where(np.isfinite(y), y, np.nan), x.shape)
    return found
