"""Policies side by side: each one's headline, and how far it is above the best."""

import collections
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import xarray

from jaxbandit.results import datasets
from jaxbandit.results.estimate import Estimate, average, unseen_share
from jaxbandit.results.quantities import FEW_LOCK_INS, LEAST_STDERR
from jaxbandit.solvers.questions import BestArm

# Results at different values of these are not compared, even where they are no axes.
_TERMS = ("horizon", "delta", "budget", "above", "question", "tolerance")
_USUALLY_ASKED = {"question": repr(BestArm()), "tolerance": 0.0}
_ERRORS = ("error_rate", "error_low", "error_high")
_BY_RUN = {"mean_regret": "regret", "mean_stopping_time": "stopping_time", "error_rate": "correct"}
_ROUNDING = 1e-4  # of a mean in float32, with room to spare


class Entry(NamedTuple):
    """One policy at one place."""

    label: str
    place: dict[str, Any]
    value: float
    stderr: float
    least_stderr: float  # for what is too rare to show in the runs
    reliable: bool
    errors: dict[str, float]  # the error rate and its interval, for identification
    stop_rate: float
    runs: np.ndarray | None  # the values that were averaged
    instances: int
    # The rest is known once it has met its rivals.
    excess: Estimate = Estimate(math.nan, math.nan)
    paired: bool = False
    near_best: bool = False
    marked: bool = False


def entries(source: datasets.Source) -> Iterator[Entry]:
    data = datasets.at_horizon(source.data)
    if "time" in data.coords and "horizon" not in data.dims:
        data = data.assign_coords(horizon=data["time"])
    name = datasets.headline(data)
    is_search = name in ("mean_stopping_time", "error_rate")
    if is_search or name == "error_probability":
        asked = {term: data.attrs.get(term, usual) for term, usual in _USUALLY_ASKED.items()}
        data = data.assign_coords({term: x for term, x in asked.items() if term not in data.coords})
    dims = [str(dim) for dim in data[name].dims]

    def flat(values: xarray.DataArray) -> list:
        return values.broadcast_like(data[name]).transpose(*dims).to_numpy().ravel().tolist()

    axes = dict.fromkeys([*dims, *(term for term in (*_TERMS, "policy") if term in data.coords)])
    places = {axis: flat(data[axis]) for axis in axes}
    policies = places.pop("policy", None)
    errors = {error: flat(data[error]) for error in _ERRORS if is_search and error in data}
    stop_rates = flat(data.get("stop_rate", data[name] * math.nan))
    runs, instances = _runs(data, name, dims), datasets.pooled_instances(data)
    values, reliable = flat(data[name]), flat(datasets.reliability(data))
    if name == "error_rate" and runs is not None:
        stderrs = np.asarray(average(runs, True, -1, instances).stderr).tolist()
    elif "stderr" in data:
        stderrs = flat(data["stderr"])
    else:
        stderrs = flat((data[name] * (1 - data[name]) / (data.attrs["runs"] - 1)) ** 0.5)
    least = flat(data.get(LEAST_STDERR, xarray.zeros_like(data[name])))
    if name == "error_rate":
        count = data.sizes.get("run") or data.attrs.get("runs", 1)
        least = unseen_share(np.array(values), count).tolist() if count > 1 else least
    elif FEW_LOCK_INS in data:
        least = np.where(flat(data[FEW_LOCK_INS] == 1), stderrs, least).tolist()
    for cell, value in enumerate(values):
        names = [source.label] * bool(source.label)
        if policies is not None and (data.sizes.get("policy", 1) > 1 or not names):
            names.append(str(policies[cell]))
        yield Entry(
            ", ".join(names) or str(data.attrs.get("policy", "")),
            {axis: at[cell] for axis, at in places.items()},
            value,
            max(stderrs[cell], least[cell]),
            least[cell],
            reliable[cell],
            {error: at[cell] for error, at in errors.items()},
            stop_rates[cell],
            None if runs is None else runs[cell],
            instances,
        )


def compared(everyone: list[Entry]) -> list[Entry]:
    """Place by place. An entry with no rival, no value or no trust takes no part.

    None is near the best if an untrusted one is lower, or if unseen runs could change the order
    of those that are. None is marked unless another is beaten.
    """
    by_place = collections.defaultdict(list)
    for entry in everyone:
        by_place[frozenset(entry.place.items())].append(entry)
    return [entry for rivals in by_place.values() for entry in _against_the_best(rivals)]


def _against_the_best(rivals: list[Entry]) -> list[Entry]:
    def competes(entry: Entry) -> bool:
        return entry.reliable and math.isfinite(entry.value)

    if sum(map(competes, rivals)) < 2:
        return rivals
    best = min(filter(competes, rivals), key=lambda entry: entry.value)
    rivals = [_against(best, entry) if competes(entry) else entry for entry in rivals]
    near = [entry for entry in rivals if entry.near_best]
    rests_on_unseen = any(0 < entry.stderr <= entry.least_stderr for entry in near)
    if (rests_on_unseen and len(near) > 1) or any(entry.value < best.value for entry in rivals):
        return [entry._replace(near_best=False) for entry in rivals]
    is_tie = len(near) == sum(map(competes, rivals))
    return [entry._replace(marked=entry.near_best and not is_tie) for entry in rivals]


def _against(best: Entry, entry: Entry) -> Entry:
    if entry is best:
        return entry._replace(near_best=math.isfinite(best.stderr))
    stderr, paired = math.hypot(entry.stderr, best.stderr), False
    if entry.runs is not None and best.runs is not None and not math.isnan(stderr):
        # Pairs of runs that share no noise are still a fair sample of the difference.
        paired = (entry.runs.size, entry.instances) == (best.runs.size, best.instances)
        if paired:
            stderr = float(average(entry.runs - best.runs, True, 0, best.instances).stderr)
            stderr = max(stderr, entry.least_stderr, best.least_stderr)
    excess = entry.value - best.value
    return entry._replace(
        excess=Estimate(excess, stderr), paired=paired, near_best=excess <= 2 * stderr
    )


def _runs(data: xarray.Dataset, name: str, dims: list[str]) -> np.ndarray | None:
    """[cells, runs], if they were kept."""
    if _BY_RUN.get(name) not in data:
        return None
    runs = data[_BY_RUN[name]].transpose(*dims, ...).to_numpy().reshape(data[name].size, -1)
    runs = 1.0 - runs if name == "error_rate" else runs
    drift = abs(runs.mean(axis=1, dtype=float) - data[name].to_numpy().ravel())
    if (drift > _ROUNDING * abs(runs).mean(axis=1)).any():
        raise ValueError(
            f"{name} is not the mean of this Dataset's runs, as happens after a selection along "
            "'run': simulate with the runs that you want, or use drop_dims('run') to show "
            f"{name} as it is"
        )
    return runs
