"""Results, estimates, sweeps and dicts of them, all read as labelled Datasets."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray

from jaxbandit.core.arrays import is_traced
from jaxbandit.results.export import POOLED
from jaxbandit.results.regret import RegretResult
from jaxbandit.results.unseen import FEW_COMMITMENTS

# A result, a rare event's estimate or a sweep's Dataset; or a dict of those by label.
Results = Any

_HEADLINES = ("error_probability", "regret_tail", "mean_regret", "mean_stopping_time", "error_rate")
_TITLES = {"delta": "δ", "batch_0": "instance"}


class Source(NamedTuple):
    label: str
    data: xarray.Dataset
    given: Any


def sources(results: Results, *, means: bool = False) -> list[Source]:
    """The empirical `means` can be costly."""
    is_labelled = isinstance(results, Mapping) and not isinstance(results, xarray.Dataset)
    labelled = results if is_labelled else {"": results}
    if not labelled:
        raise ValueError("results is empty, so there is nothing to show")
    return [Source(str(label), _dataset(one, means), one) for label, one in labelled.items()]


def headline(data: xarray.Dataset) -> str:
    """The variable by which policies are compared. The lower it is, the better."""
    for name in _HEADLINES:
        if name in data and not (name == "mean_stopping_time" and "budget" in data.coords):
            return name
    raise TypeError(
        "expected the result of simulate, identify or sweep, but got a Dataset with none of "
        + ", ".join(_HEADLINES)
    )


def at_horizon(data: xarray.Dataset) -> xarray.Dataset:
    """The last recorded round, which in a sweep over horizons is each one's own."""
    if "time" not in data.dims:
        return data
    has_own = "horizon" in data.coords and data["horizon"].isin(data["time"]).all()
    return data.sel(time=data["horizon"]) if has_own else data.isel(time=-1)


def pooled_instances(data: xarray.Dataset) -> int:
    """1 if the runs are those of one instance."""
    return data.sizes.get(POOLED, 1)


def reliability(data: xarray.Dataset) -> xarray.DataArray:
    """False for a rare event's estimate that is in doubt, and for an error that is too small."""
    values = data[headline(data)]
    if FEW_COMMITMENTS in data:
        return (data[FEW_COMMITMENTS] != 1).broadcast_like(values).transpose(*values.dims)
    return data["reliable"] != 0 if "reliable" in data else xarray.ones_like(values, bool)


def axis_title(dim: str) -> str:
    return _TITLES.get(dim, dim)


def _dataset(result: Any, means: bool) -> xarray.Dataset:
    if isinstance(result, xarray.Dataset):
        data = result
    elif not hasattr(result, "to_xarray") or not hasattr(result, "runs"):
        raise TypeError(
            "results must be what simulate, identify or sweep returns, or a dict of those by "
            f"label, got {type(result).__name__}"
        )
    elif is_traced(result):
        raise TypeError("cannot show a traced result: return it from jit or vmap first")
    else:
        data = result.to_xarray(**({"means": means} if isinstance(result, RegretResult) else {}))
    name = headline(data)
    if np.size(data[name]) == 0:
        raise ValueError("the selection is empty, so there is nothing to show")
    # Under its own name, an estimate that is not reliable is NaN.
    return data.assign({name: data["value"]}) if {"value", "reliable"} <= set(data) else data
