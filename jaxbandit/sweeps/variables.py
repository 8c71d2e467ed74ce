"""The variables of a sweep's cells: their names, and their values in a result."""

from typing import Any

import numpy as np

from jaxbandit.core.records import described_fields
from jaxbandit.results.quantities import FEW_LOCK_INS, LEAST_STDERR
from jaxbandit.sweeps.summary import LEVEL, STOPPING_QUANTILES, summarise

_DIMENSIONS = {"policy", "arm", "arm_name", "done", "instance"}
_TRUTH = {"true_means", "true_sigma"}
_SHARED = {"stderr", "error_rate", "error_low", "error_high", "simple_regret", "invalid_runs"}
_OWN = {
    "regret": {"time", "mean_fixed_arm_regret", FEW_LOCK_INS},
    "identification": {"stop_rate", "capped_runs", *STOPPING_QUANTILES},
    "budget": set(),
}
_BY_RUN = {
    *("regret", "stopping_time", "stopped", "correct", "pulls", "means", "recommended", "valid"),
    *("observed", "trace_arms", "trace_rewards", "run", "round", "answer", LEAST_STDERR),
}


def reserved_names(task: Any, keep_runs: bool, variances: bool) -> set[str]:
    from jaxbandit.rare import RareEstimate  # it loads SciPy

    names = {headline(task.name), *_TRUTH, *_DIMENSIONS}
    names |= (
        set(RareEstimate.ARRAYS) if task.is_rare else {"mean_pulls", *_SHARED, *_OWN[task.name]}
    )
    names |= {"mean_variances", "variances"} if variances else set()
    return names | _BY_RUN if keep_runs else names


def cell_variables(result: Any, keep_runs: bool, risks: int) -> dict[str, tuple]:
    """Each instance of a result makes a cell, or one for each of its risks."""
    found, batch = summarise(result), _batch_shape(result)
    for prefix, record in (
        ("true", result.problem),
        ("question", getattr(result, "question", None)),
    ):
        for name, values, by_arm in () if record is None else described_fields(record):
            found[f"{prefix}_{name}"] = (("arm",) * by_arm, values)
    if keep_runs:
        for name, variable in result.to_xarray().data_vars.items():
            if "run" in variable.dims or "round" in variable.dims or name == LEAST_STDERR:
                dims = [LEVEL if dim == "delta" else dim for dim in variable.dims[len(batch) :]]
                found[name] = (tuple(dims), variable.values)
    return {
        name: _by_cell(dims, np.asarray(x) if batch else np.asarray(x)[None], risks)
        for name, (dims, x) in found.items()
    }


def _batch_shape(result: Any) -> tuple[int, ...]:
    return result.batch_shape


def _by_cell(dims: tuple, values: np.ndarray, risks: int) -> tuple:
    if LEVEL not in dims:
        return (dims, values if risks == 1 else np.repeat(values, risks, 0))
    values = np.moveaxis(values, 1 + dims.index(LEVEL), 1)
    rest = tuple(dim for dim in dims if dim != LEVEL)
    return (rest, values.reshape(len(values) * risks, *values.shape[2:]))


def headline(task: str) -> str:
    names = {
        "regret": "mean_regret",
        "identification": "mean_stopping_time",
        "budget": "error_rate",
    }
    return names.get(task, task)
