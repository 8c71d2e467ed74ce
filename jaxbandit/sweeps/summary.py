"""What sweeps and the commands keep of a result."""

import concurrent.futures
from typing import Any

import jax
import numpy as np

from jaxbandit.core.arrays import float_dtype
from jaxbandit.core.platforms import enable_x64
from jaxbandit.engine import machine
from jaxbandit.environments.changing import Environment
from jaxbandit.results.estimate import Estimate, average, proportion_interval
from jaxbandit.results.quantities import FEW_LOCK_INS
from jaxbandit.results.simulated import RegretResult

# Each variable's dimensions after the batch's, and its values.
Summary = dict[str, tuple[tuple[str, ...], Any]]
# The dimension that a list of risks, budgets or levels adds.
LEVEL = "level"

STOPPING_QUANTILES = {"median_stopping_time": 0.5, "q95_stopping_time": 0.95}
# Averaging this many numbers at a time keeps the temporaries in the cache.
_SLICE = 2**19


def summarise(result: Any) -> Summary:
    """The averages over the runs of a result or a rare estimate, with at most one batch axis."""
    if not hasattr(result, "valid"):
        return _of_rare_event(result)
    result = jax.device_get(result)
    valid, runs = result.valid, len(result.batch_shape)
    level = (LEVEL,) * (valid.ndim > runs + 1)

    def mean(samples: np.ndarray) -> np.ndarray:
        return _average(samples, valid[..., None], runs)[0]

    found: Summary = {}
    if isinstance(result, RegretResult):
        regret, stderr = _average(result.regret, valid[..., None], runs)
        least = result._least_error(regret)
        curves, few = (regret, np.maximum(stderr, least)), (least > np.asarray(stderr))[..., -1]
        found = {name: (("time",), x) for name, x in zip(("mean_regret", "stderr"), curves)}
        if isinstance(result.problem, Environment):
            fixed = mean(result.against_best_fixed_arm().regret)
            found["mean_fixed_arm_regret"] = (("time",), fixed)
    elif result.budget is None:
        found = {name: (level, x) for name, x in _stopping_times(result, runs).items()}
    error_rate = np.asarray(result.error_rate)
    low, high = proportion_interval(error_rate, result.runs, 0.95)
    found |= {
        "error_rate": (level, error_rate),
        "error_low": (level, low),
        "error_high": (level, high),
        "simple_regret": (level, result.simple_regret),
        "invalid_runs": (level, np.sum(~valid, runs, np.int32)),
        "mean_pulls": ((*level, "arm"), mean(result.pulls)),
    }
    if result.variances is not None:
        found["mean_variances"] = ((*level, "arm"), mean(result.variances))
    if isinstance(result, RegretResult) and few.any():
        found[FEW_LOCK_INS] = ((), few)
    return {name: (dims, np.asarray(x)) for name, (dims, x) in found.items()}


def _of_rare_event(estimate: Any) -> Summary:
    from jaxbandit.rare.estimate import labelled_arrays  # its package loads SciPy

    is_list = np.ndim(estimate.value) > len(estimate.problem.batch_shape)
    return {name: ((LEVEL,) * is_list, x) for name, x in labelled_arrays(estimate).items()}


def _stopping_times(result: Any, runs: int) -> dict[str, Any]:
    mean, stderr = _average(result.stopping_time, result.stopped, runs)
    quantiles = np.asarray(result.quantiles(list(STOPPING_QUANTILES.values())))
    return {
        "mean_stopping_time": mean,
        "stderr": stderr,
        **dict(zip(STOPPING_QUANTILES, np.moveaxis(quantiles, runs, 0))),
        "stop_rate": result.stop_rate,
        "capped_runs": np.sum(result.valid & ~result.stopped, runs, np.int32),
    }


def _average(samples: np.ndarray, sound: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    if axis == 0:
        return average(samples, sound, 0)
    step = max(_SLICE // samples[0].size, 1)
    slices = [slice(first, first + step) for first in range(0, len(samples), step)]
    x64 = float_dtype() == np.float64

    def of_slice(part: slice) -> Estimate:
        with enable_x64(x64):  # it is local to a thread
            return average(samples[part], sound[part], 1)

    # The simulation has used every core, so on one this would be a growing share of the time.
    with concurrent.futures.ThreadPoolExecutor(machine.cores()) as pool:
        means, errors = zip(*pool.map(of_slice, slices))
    return np.concatenate(means), np.concatenate(errors)
