"""Results as text: plain values, the heading, and a table's columns."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np

from jaxbandit.core.records import Record
from jaxbandit.results.text import counted, figure, with_error, with_interval

_ARMS_SHOWN = 20
_USUAL = {"first_run": 0, "feedback_every": 1, "delay": 0, "max_delay": None, "tolerance": 0}
_RARE_TITLES = {
    "error_probability": "error probability",
    "regret_tail": "chance of more regret",
    "mean_regret": "mean regret",
}


def plain(value: Any) -> Any:
    """Python's own types, with None for NaN and infinity. A float32 0.1 becomes 0.1."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, Record):
        return repr(value)
    if isinstance(value, jax.Array | np.ndarray):
        value = np.asarray(value)[()]
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        typed = value.astype(str).astype(float).astype(object)
        typed[~np.isfinite(value)] = None
        return typed.tolist()
    if isinstance(value, list | tuple | np.ndarray):
        return [plain(item) for item in value]
    if isinstance(value, float | np.floating):
        return float(str(value)) if math.isfinite(value) else None
    return value.item() if isinstance(value, np.generic) else value


def listed(values: Iterable[Any], names: Iterable[str] | None = None) -> str:
    shown = [f"{value:.10g}" for value in plain(list(values))]
    return ", ".join(shown if names is None else map(" ".join, zip(names, shown)))


def heading(facts: Mapping[str, Any]) -> str:
    means, names, sigma = facts["means"], facts.get("arm_names"), facts.get("sigma")
    if facts["family"] == "empirical":
        return _data_heading(facts)
    arms = f"{facts['family'].capitalize()} arms with means "
    if "starts" in facts:
        arms += ("; then, linearly, " if facts["interpolate"] else "; then ").join(
            f"{listed(row, names)} {'at' if facts['interpolate'] else 'from'} round {start}"
            for row, start in zip(means, facts["starts"])
        )
        arms += "" if facts["period"] is None else f"; period {facts['period']}"
    else:
        arms += listed(means, names)
    return arms if sigma is None else f"{arms} and sigma {listed(_one_if_equal(sigma))}"


def settings(sizes: Mapping[str, Any]) -> str:
    """The runs and the seed, and whatever else is not at its default."""
    usual = _USUAL | {"question": None}
    unusual = [name for name in usual if sizes.get(name, usual[name]) != usual[name]]
    others = [f"{name.replace('_', ' ')} {sizes[name]}" for name in ("seed", *unusual)]
    return ", ".join([counted(sizes["runs"], "run"), *others])


def columns(found: Mapping[str, Any]) -> dict[str, str]:
    """The columns for one row of a summary. What it lacks, as old stored cells do, is a dash."""
    if "reliable" in found:
        title = next(title for name, title in _RARE_TITLES.items() if name in found)
        estimate = with_error(found["value"], found["stderr"])
        return {
            title: estimate if found["reliable"] else f"unreliable ({figure(found['value'], 1)}?)",
            "effective runs": figure(found["effective_runs"], 3),
        }
    row = {}
    if "mean_regret" in found:
        row["mean regret"] = with_error(found["mean_regret"], found["stderr"])
        row |= zip(("5%", "median", "95%"), map(figure, found.get("quantiles", {}).values()))
    if "mean_fixed_arm_regret" in found:
        row["against a fixed arm"] = with_error(found["mean_fixed_arm_regret"], found["stderr"])
    if "mean_stopping_time" in found:
        row["mean stopping time"] = with_error(found["mean_stopping_time"], found["stderr"])
        row["median"] = figure(found.get("median_stopping_time", math.nan))
        row["95%"] = figure(found.get("q95_stopping_time", math.nan))
    if "lower_bound" in found:
        row["lower bound"] = figure(found["lower_bound"])
    rates = (found[name] for name in ("error_rate", "error_low", "error_high"))
    row["error rate [95%]"] = with_interval(*rates)
    if "capped_runs" in found:
        row["stop rate"] = figure(found.get("stop_rate", math.nan))
        row["capped"] = figure(found["capped_runs"])
    elif "mean_regret" not in found:
        row["simple regret"] = figure(found["simple_regret"], 3)
    return row


def _data_heading(facts: Mapping[str, Any]) -> str:
    arms = [f"{name} {figure(mean)}" for name, mean in zip(facts["arm_names"], facts["means"])]
    if "observations" in facts:
        arms = [f"{arm} ({counted(int(n), 'row')})" for arm, n in zip(arms, facts["observations"])]
    more = f", and {len(arms) - _ARMS_SHOWN} more" if len(arms) > _ARMS_SHOWN else ""
    assumed = f"A policy that names no family assumes {facts['assumed']}"
    return f"Arms from data with means {', '.join(arms[:_ARMS_SHOWN])}{more}\n{assumed}"


def _one_if_equal(values: np.ndarray) -> np.ndarray:
    return values[:1] if np.all(values == values[0]) else values
