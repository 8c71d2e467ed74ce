"""Plots with a place for each arm: shares of the pulls, and confidence intervals."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxbandit.core.arguments import count
from jaxbandit.core.platforms import enable_x64
from jaxbandit.environments.empirical import Empirical
from jaxbandit.families.base import Family
from jaxbandit.families.builtin import Bounded
from jaxbandit.plots import drawing, references, style
from jaxbandit.plots.series import Series, require_runs, sources, split_all
from jaxbandit.results.datasets import Results, headline, pooled_instances
from jaxbandit.results.estimate import average
from jaxbandit.results.quantities import POOLED
from jaxbandit.solvers.allocation import optimal_allocation
from jaxbandit.user_code.compiled import jit

_MOST_COUNTS = 60
_MOST_NAMES = 40


def pull_shares(
    results: Results,
    *,
    optimal: bool | None = None,
    family: Family | None = None,
    question: Any = None,
    math: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Each arm's share of the pulls of all the runs, against the optimal weights w*.

    Args:
        optimal: whether to mark w*. By default it is marked where it is known.
        family, question: for a Dataset of a family or a question that is not built in.
        math: typeset what the labels have between dollar signs. Arms' names stay as they are.
    """
    series, text = _by_arm(sources(results, None, family, question)), drawing.text_style(math)
    is_marked = references.wanted("optimal", optimal, series)
    targets = [_optimal_weights(one) for one in series if is_marked]
    shares = [_shares(one) for one in series]
    ax = drawing.axes_or_new(ax)
    places, width = _places(series)
    for number, (one, x, (share, stderr)) in enumerate(zip(series, places, shares)):
        bars = ax.bar(x, share, width, yerr=2 * stderr, error_kw={"ecolor": "0.25", "lw": 1})
        colour = style.safe(bars[0].get_facecolor())
        for bar in bars:
            bar.set(facecolor=colour, edgecolor="white", linewidth=0, hatch=style.hatch(number))
        drawing.labelled(bars[0], one.label, text)
    for number, (x, weights) in enumerate(zip(places, targets)):
        marks = ax.hlines(weights, x - width / 2, x + width / 2, color="black")
        drawing.labelled(marks, "optimal weights w*" if number == len(series) - 1 else "")
    drawing.note_missing(ax, *(share for share, _ in shares))
    ax.margins(y=0.3)  # room for the legend
    has_bars = any(np.isfinite(stderr).any() for _, stderr in shares)
    _finish(ax, series, "share of pulls", f"error bars: {drawing.ERROR_BARS}" if has_bars else None)
    return ax


def confidence_intervals(
    results: Results,
    *,
    run: int = 0,
    level: float | None = None,
    family: Family | None = None,
    math: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """One run's intervals {q : N d(m, q) ≤ level} when it ends, with each arm's pull count N.

    Args:
        run: the run's place in the result.
        level: by default log(2Kt/δ) at a risk δ, and otherwise log t, which makes the upper ends
            KL-UCB's indices.
        family: the kind of arms, for a Dataset of a family that is not built in. For arms that
            resample data it is by default `Bounded`, over the range of the data.
        math: typeset what the labels have between dollar signs. Arms' names stay as they are.
    """
    whole, text = sources(results, None, family, means=True), drawing.text_style(math)
    if any("true_means" not in source.data for source in whole):
        raise ValueError(f"cannot draw confidence intervals: {references.CHANGING}")
    require_runs(whole, "pulls", "means", "valid")
    series = _by_arm(whole)
    run, runs = count("run", run, minimum=0), min(one.data.sizes["run"] for one in series)
    if run >= runs:
        raise ValueError(f"run must be below the number of runs, {runs}, got {run}")
    if level is not None and not (np.ndim(level) == 0 and 0 <= level < np.inf):
        raise ValueError(f"level must be one finite number that is not negative, got {level!r}")
    if not all(one.is_done for one in series):
        raise ValueError("the sweep has cells that are not computed yet: select finished ones")
    series = [_one_run(one, run) for one in series]
    intervals = [_intervals(one, level) for one in series]
    ax = drawing.axes_or_new(ax)
    places, width = _places(series)
    crowded = sum(map(len, places))
    for number, (one, x, (lower, means, upper)) in enumerate(zip(series, places, intervals)):
        (centres,) = ax.plot(x, means, style.marker(number), markersize=5)
        centres.set_color(style.safe(centres.get_color()))
        drawing.labelled(centres, one.label or "empirical mean", text)
        ax.vlines(x, lower, upper, color=centres.get_color(), linewidth=2)
        truth = ax.hlines(one.along("true_means"), x - width / 2, x + width / 2, "black", lw=1)
        drawing.labelled(truth, "true mean" if number == len(series) - 1 else "")
        if crowded <= _MOST_COUNTS and one.along("valid") == 1:
            _write_counts(ax, x, upper, one, upright=crowded > 10)
    _note_unfinished(ax, series)
    ax.margins(y=0.15)
    _finish(ax, series, "mean reward", "numbers: pulls")
    return ax


def _by_arm(whole: list[Series]) -> list[Series]:
    if not all({"pulls", "mean_pulls"} & set(source.data) for source in whole):
        raise ValueError("this result has nothing by arm: the plot needs the pulls")
    return [_without_padding(one) for one in split_all([x.at_horizon() for x in whole], [])]


def _one_run(series: Series, run: int) -> Series:
    data, problem = series.data, series.problem
    instance = run * pooled_instances(data) // data.sizes["run"]
    if isinstance(problem, Empirical):
        problem = Bounded(np.min(problem.values), np.max(problem.values))
    data = data.isel({"run": run, POOLED: instance}, missing_dims="ignore")
    return series._replace(data=data, problem=problem)


def _without_padding(series: Series) -> Series:
    """A sweep pads its shorter instances with NaN. A cell not yet computed is all NaN."""
    name = next(name for name in ("true_means", "mean_pulls", "pulls") if name in series.data)
    exists = series.data[name].notnull().any([x for x in series.data[name].dims if x != "arm"])
    return series._replace(data=series.data.isel(arm=exists)) if exists.any() else series


def _places(series: list[Series]) -> tuple[list[np.ndarray], float]:
    """Where each series puts its arms, side by side, and the width that each one has."""
    width = 0.8 / len(series)
    offsets = width * (np.arange(len(series)) + 0.5) - 0.4
    return [one.along("arm") + offset for one, offset in zip(series, offsets)], width


def _finish(ax: Axes, series: list[Series], quantity: str, meaning: str | None) -> None:
    arms = max(one.along("arm").max() for one in series) + 1
    ax.xaxis.set_major_locator(MaxNLocator(20, integer=True, min_n_ticks=1))
    names = _arm_names(series)
    if 0 < len(names) <= _MOST_NAMES:
        is_long = len(names) * max(map(len, names.values())) > 45
        slant: dict = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if is_long else {}
        ax.set_xticks(list(names), list(names.values()), **drawing.LITERAL | slant)
    ax.set(xlabel="arm", ylabel=quantity, xlim=(-0.6, arms - 0.4))
    drawing.show_legend(ax, meaning)


def _arm_names(series: list[Series]) -> dict[int, str]:
    """Empty unless every series gives each arm the same name."""
    if any("arm_name" not in one.data.coords for one in series):
        return {}
    pairs = {pair for one in series for pair in zip(one.along("arm"), one.along("arm_name"))}
    names = dict(sorted(pairs))
    return names if len(names) == len(pairs) and all(names.values()) else {}


def _shares(series: Series) -> tuple[np.ndarray, np.ndarray]:
    """Mean pulls over mean rounds, with that ratio's standard error where the runs were kept."""
    has_runs = "pulls" in series.data
    pulls = series.along("pulls", "run", "arm") if has_runs else series.along("mean_pulls")[None]
    rounds = pulls.sum(axis=1, keepdims=True, dtype=float)
    # A capped or invalid run has made the mean NaN.
    mean = series.along(headline(series.data))
    share = np.where(np.isfinite(mean), pulls.mean(axis=0) / max(rounds.mean(), 1), np.nan)
    residuals = (pulls - share * rounds) / max(rounds.mean(), 1)
    return share, np.asarray(average(residuals, True, 0, pooled_instances(series.data)).stderr)


def _optimal_weights(series: Series) -> np.ndarray:
    """NaN where arms tie that the question must part. Pooled instances weigh as their T* does."""
    if not series.is_done:
        return np.full(series.data.sizes["arm"], np.nan)
    weights, time, _ = map(np.asarray, references.each_instance(series, optimal_allocation, "w*"))
    time = np.where(np.isfinite(time), time, np.nan).reshape(-1)
    return time @ np.atleast_2d(weights) / time.sum()


def _intervals(series: Series, level: float | None) -> np.ndarray:
    """Rows of lower ends, means and upper ends, with NaN for an arm that was never pulled."""
    family, pulls = references.assumed_family(series), np.nan_to_num(series.along("pulls"))
    if level is None:
        level = np.log(max(pulls.sum(), 1))
        if "delta" in series.data.coords:
            level += np.log(2 * len(pulls)) - np.log(series.along("delta"))
    seen = (pulls > 0) & (series.along("valid") == 1)
    means = np.where(seen, series.along("means"), series.along("true_means"))
    with enable_x64(means.dtype == np.float64):
        return np.where(seen, _ends(family, means, level / np.maximum(pulls, 1)), np.nan)


@jit
def _ends(family: Family, means: np.ndarray, levels: np.ndarray) -> list:
    lower, upper = (family.kl_bound(means, levels, upper=side) for side in (False, True))
    return [lower, means, upper]


def _write_counts(
    ax: Axes, places: np.ndarray, upper: np.ndarray, series: Series, upright: bool
) -> None:
    heights = np.where(np.isfinite(upper), upper, series.along("true_means"))
    for x, y, pulls in zip(places, heights, series.along("pulls")):
        ax.annotate(
            f"{int(pulls):,}",
            (x, y),
            (0, 3),
            textcoords="offset points",
            ha="center",
            va="bottom",
            fontsize="small",
            rotation=90 * upright,
        )


def _note_unfinished(ax: Axes, series: list[Series]) -> None:
    if any(one.along("valid") != 1 for one in series):
        drawing.note(ax, "a run that is not valid is not drawn")
    elif any("stopped" in one.data and one.along("stopped") != 1 for one in series):
        drawing.note(ax, "a run was capped: its intervals are those at max_rounds")
