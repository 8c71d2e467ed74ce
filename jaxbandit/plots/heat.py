"""One quantity over two axes."""

from typing import Any

import matplotlib
import numpy as np
import xarray
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LogNorm, Normalize
from matplotlib.patches import Rectangle

from jaxbandit.core.arguments import flag, one_of
from jaxbandit.plots import drawing
from jaxbandit.plots.series import axis_name, sources, with_axis
from jaxbandit.results.datasets import Results, headline, reliability
from jaxbandit.results.text import label_of

_MOST_TICKS = 12
_MOST_WRITTEN = 10


def heat_map(
    results: Results,
    *,
    value: str | None = None,
    x: str = "gap",
    y: str | None = None,
    log: bool | None = None,
    math: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """One policy's mean stopping time, or another variable, over the gap and the risk.

    Args:
        value: the variable to draw. By default the one that `table` shows.
        x, y: the sweep's axes. The gap is found as in `regret_against_gap`. By default y is the
            risk, or the budget.
        log: whether the colours are logarithmic. By default they are if the values vary widely.
        math: typeset what the axes' names and values have between dollar signs.
    """
    grid, reliable = _grid(results, value, x, y)
    text_style = drawing.text_style(math)
    values = np.where(reliable, grid, np.nan).astype(float)
    if log is None:
        log = drawing.spans_decades(values)
    if flag("log", log) and np.any(values <= 0):
        raise ValueError(f"log colours need positive values, but {grid.name} has others")
    ax = drawing.axes_or_new(ax)
    # Cells without a value are clear, so this shows through them.
    hatching = Rectangle((0, 0), 1, 1, transform=ax.transAxes, zorder=0, linewidth=0)
    hatching.set(hatch="///", facecolor="white", edgecolor="0.7")
    ax.add_artist(hatching)
    has_values = np.isfinite(values).any()
    image = ax.imshow(
        np.ma.masked_invalid(values),
        cmap=matplotlib.colormaps["viridis"],
        norm=LogNorm() if log and has_values else Normalize(),
        origin="lower",
        aspect="auto",
        interpolation="nearest",
    )
    if has_values:
        colour_bar = ax.figure.colorbar(image, ax=ax)
        colour_bar.set_label(drawing.axis_name(str(grid.name)).replace("_", " "), **text_style)
    if max(values.shape) <= _MOST_WRITTEN:
        for row, column in np.argwhere(np.isfinite(values)):
            cell = values[row, column]
            colour = "white" if np.less(image.norm(cell), 0.6) else "black"
            text = f"{cell:,.0f}" if 100 <= abs(cell) < 1e6 else f"{cell:.3g}"
            ax.text(column, row, text, ha="center", va="center", color=colour, fontsize="x-small")
    for axis, dim in zip((ax.yaxis, ax.xaxis), grid.dims):
        _name_axis(axis, grid[dim], text_style)
    if sum(len(tick.get_text()) + 1 for tick in ax.get_xticklabels()) > 40:
        ax.tick_params("x", labelrotation=45)
    if not reliable.all():
        drawing.note(ax, f"{np.count_nonzero(~reliable)} not drawn: unreliable estimates")
    drawing.note_missing(ax, values[reliable])
    return ax


def _grid(results: Results, value: str | None, x: str, y: str | None) -> tuple:
    """The values over (y, x), and which of them are reliable."""
    whole = sources(results)
    if len(whole) > 1:
        raise ValueError(f"a heat map shows one result, but got {len(whole)}: pass one of them")
    if y is None:
        y = "budget" if "budget" in whole[0].data.coords else "delta"
    if x == y:
        raise ValueError(f"x and y must be two axes, but both are {x!r}")
    series = whole[0] if "time" in (x, y) else whole[0].at_horizon()
    for axis in (x, y):
        series = with_axis(series, axis)
    data = series.data
    if value is None:
        value = headline(data)
    one_of("value", value, [str(name) for name in data if {x, y} <= set(data[name].dims)])
    others = [dim for dim in data[value].dims if dim not in (x, y)]
    for dim in others:
        if data.sizes[dim] > 1:
            raise ValueError(
                f"a heat map has two axes, but {value} also varies along {dim}: select one, as "
                f"in data.isel({dim}=0), or make instances one sample with result.pool(axis=...)"
            )
    grid = data[value].squeeze(others).transpose(y, x)
    if value not in (headline(data), "value", "log_value"):
        return grid, np.ones(grid.shape, bool)
    return grid, reliability(data).squeeze(others).transpose(y, x).to_numpy()


def _name_axis(axis: Axis, values: xarray.DataArray, text_style: dict[str, Any]) -> None:
    ticks = range(0, values.size, -(-values.size // _MOST_TICKS))
    axis.set_ticks(ticks, [label_of(values[tick].item()) for tick in ticks], **text_style)
    axis.set_label_text(axis_name(values), **text_style)
    axis.grid(False)
