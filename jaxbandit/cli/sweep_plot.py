"""Which picture suits a sweep."""

import functools
import math
from collections.abc import Callable
from typing import Any

from jaxbandit import plots
from jaxbandit.cli.quantity import is_number
from jaxbandit.cli.sweep_settings import AXIS_SETTINGS
from jaxbandit.core.arguments import one_of
from jaxbandit.plots import series
from jaxbandit.sweeps.request import Task, chosen_task


def planned_plot(arguments: dict[str, Any], axis: str | None) -> Callable[..., Any]:
    """Decided from the arguments of `sweep`, so that a refusal comes before the simulation."""
    task = chosen_task(arguments, arguments["grid"])
    listed = {name: arguments.get(name) for name in AXIS_SETTINGS}
    axes = arguments["grid"] | {name: at for name, at in listed.items() if isinstance(at, list)}
    numeric = [name for name, values in axes.items() if all(map(is_number, values))]
    own = task.varying[-1]
    if task.name == "regret" and own not in axes:
        own = "time"
    if axis is None:
        varying = [name for name in numeric if len(axes[name]) > 1]
        axis = max(varying, key=lambda name: len(axes[name]), default=own)
    one_of("axis to draw along", axis, dict.fromkeys([*numeric, own]))
    others = [name for name in axes if name != axis]
    curves = len(arguments["policies"]) * math.prod(len(axes[name]) for name in others)
    if curves > series.MOST_SERIES:
        raise ValueError(
            f"a plot along {axis} would have {curves} curves, and at most {series.MOST_SERIES} can "
            "be told apart: choose another --plot-axis, or use --csv"
        )
    along_own, along_any = _plots(task)
    return along_own if axis == own else functools.partial(along_any, axis=axis)


def _plots(task: Task) -> tuple[Callable, Callable]:
    """For the task's own axis, and for any other."""
    if task.size == "budget":
        return plots.error_against_budget, plots.error_against_budget
    by_task: dict[str, tuple[Callable, Callable]] = {
        "regret": (plots.regret_curves, plots.regret_against_gap),
        "mean_regret": (plots.regret_curves, plots.regret_against_gap),
        "regret_tail": (plots.regret_tail, plots.regret_tail),
        "identification": (plots.stopping_against_risk, plots.stopping_against_gap),
        "error_probability": (plots.error_against_risk, plots.error_against_risk),
    }
    return by_task[task.name]
