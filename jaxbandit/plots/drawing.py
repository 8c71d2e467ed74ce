"""What the plots share: their input, their style, literal text, legends and notes.

Series differ in colour, in dashes and in markers, so that they survive print in grey.
"""

import weakref
from typing import Any, TypeVar

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_hex

from jaxbandit.core.arguments import flag
from jaxbandit.results.datasets import Series
from jaxbandit.results.quantities import AT_RISK, IDENTIFYING, RARE, RARE_REGRET, RARE_TAIL, REGRET

A = TypeVar("A", bound=Artist)
Ax = Axes | None  # None for a new figure

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
ERROR_BARS = "±2 standard errors"

# Six of Okabe and Ito's colours, then four of Tol's. Black is left to reference lines.
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#882255", "#999933", "#332288", "#888888"),
)
_USUAL_COLOURS = matplotlib.rcParamsDefault["axes.prop_cycle"].by_key()["color"]
_IN_PLACE_OF = dict(zip(map(to_hex, _USUAL_COLOURS), COLOURS))

# What a plot may draw: how to ask for it, and the tasks whose results have it.
_DRAWN = {
    "regret": ("simulate or a sweep with horizon=", (REGRET, RARE_REGRET)),
    "stopping times": ("identify or a sweep with delta=", (AT_RISK,)),
    "regret's tail": ("simulate or rare.regret_tail", (REGRET, RARE_TAIL)),
    "errors": ("identify or rare.error_probability", IDENTIFYING),
}

# How each label of ours is written, which a second call on the same axes must keep.
_texts: weakref.WeakKeyDictionary[Artist, dict[str, Any]] = weakref.WeakKeyDictionary()


def having(what: str, whole: list[Series]) -> list[Series]:
    """The series, once each is known to have what the plot draws."""
    origin, tasks = _DRAWN[what]
    for series in whole:
        if series.task not in tasks:
            got = f"rare.{series.task}" if series.task in RARE else f"the {series.headline.label}"
            raise TypeError(f"this plot draws {what}, from {origin}, but got {got}")
    return whole


def require_runs(whole: list[Series], *names: str) -> None:
    for name in names:
        if any(name not in series.data for series in whole):
            is_exact = any(series.data.attrs.get("engine") == "exact" for series in whole)
            advice = "an exact result has no runs" if is_exact else "sweep with keep_runs=True"
            raise ValueError(f"this plot needs each run's {name}: {advice}")


def wanted(name: str, choice: bool | None, series: list[Series]) -> bool:
    """Whether to draw a line from theory: as asked, or by default if every series has one."""
    return all(one.has_theory for one in series) if choice is None else flag(name, choice)


def safe(colour: Any) -> Any:
    """Ours in place of one of matplotlib's default colours. A user's own cycle is kept."""
    return _IN_PLACE_OF.get(to_hex(colour), colour)


def marker(number: int) -> str:
    return "os^DPX*"[number % 7]


def dashes(number: int) -> str:
    """Series that share a colour never share these, up to the 40th."""
    return ("-", "--", "-.", ":")[(number + number // 20) % 4]


def axes_or_new(ax: Ax) -> Axes:
    if ax is None:
        from matplotlib import pyplot  # A caller with its own Figure needs no backend.

        ax = pyplot.subplots(layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be one matplotlib Axes, got {type(ax).__name__}")
    return ax


def text_style(math: bool) -> dict[str, Any]:
    return {"parse_math": True} if flag("math", math) else LITERAL


def labelled(artist: A, label: str, text: dict[str, Any] = LITERAL) -> A:
    if label:
        artist.set_label(label)
        _texts[artist] = text
    return artist


def with_legend(ax: Axes, title: str | None) -> Axes:
    """matplotlib's own would read `$` as maths and drop labels that start with an underscore."""
    ours = [artist for artist in ax.get_children() if artist in _texts]
    handles = ours + [handle for handle in ax.get_legend_handles_labels()[0] if handle not in ours]
    if not handles:
        return ax
    legend = ax.legend(
        handles,
        [""] * len(handles),
        title=title,
        fontsize="small",
        title_fontsize="x-small",
        handlelength=3.5,  # long enough to tell the dashes apart
        edgecolor="none",
        alignment="left",
        ncols=1 + len(handles) // 14,
    )
    for text, handle in zip(legend.get_texts(), handles):
        text.set(text=handle.get_label(), **(_texts[handle] if handle in ours else {}))
    return ax


def note(ax: Axes, text: str) -> None:
    ax.set_title(text, loc="right", fontsize="x-small", color="firebrick", **LITERAL)


def note_missing(ax: Axes, *values: np.ndarray) -> None:
    if missing := sum(np.count_nonzero(~np.isfinite(x)) for x in values):
        note(ax, f"{missing} not drawn: runs capped or not valid, or cells not computed")


def spans_decades(values: np.ndarray) -> bool:
    """Whether a logarithmic scale suits the values."""
    values = values[np.isfinite(values)]
    return bool(values.size and values.min() > 0 and values.max() / 12 > values.min())


def is_crowded(values: np.ndarray) -> bool:
    """Whether half of these positive values would be lost in a linear scale's first thousandth."""
    values = values[np.isfinite(values)]
    return spans_decades(values) and np.quantile(values, 0.5, method="lower") < values.max() / 1000
