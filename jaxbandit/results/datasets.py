"""Results, estimates, sweeps and dicts of them, all read as labelled Datasets."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas
import xarray

from jaxbandit.core.arrays import is_traced
from jaxbandit.results.quantities import FEW_COMMITMENTS, POOLED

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
        data = result.to_xarray(**({"means": means} if hasattr(result, "valid") else {}))
    name = headline(data)
    if np.size(data[name]) == 0:
        raise ValueError("the selection is empty, so there is nothing to show")
    # Under its own name, an estimate that is not reliable is NaN.
    return data.assign({name: data["value"]}) if {"value", "reliable"} <= set(data) else data


def frame_of_runs(data: xarray.Dataset) -> pandas.DataFrame:
    """A row for each run of a result's Dataset, as it ended. Other axes spread over columns."""
    data = data.drop_dims("round", errors="ignore").isel(time=-1, missing_dims="ignore")
    rows = [str(dim) for dim in data["valid"].dims]
    instance, run = np.divmod(data["run"], data.sizes["run"] // data.sizes.get(POOLED, 1))
    places = {dim: data[dim] for dim in rows} | {"run": run + data.attrs.get("first_run", 0)}
    if POOLED in data.dims:
        data, places = data.isel({POOLED: instance}), {POOLED: instance, **places}
    places |= {str(name): at for name, at in data.coords.items() if not at.ndim}
    by_run = {str(name): x for name, x in data.items() if "run" in x.dims}
    truth = {
        str(name): x for name, x in data.items() if str(name).startswith(("true_", "question_"))
    }
    arms = data.get("arm_name", data["arm"]).to_numpy()
    columns = {}
    for name, variable in (places | by_run | truth).items():
        own = [dim for dim in variable.dims if dim not in rows]
        sizes = {dim: data.sizes[dim] for dim in (*rows, *own)}
        values = variable.variable.set_dims(sizes).to_numpy()
        for index in np.ndindex(values.shape[len(rows) :]):
            labels = (arms[at] if dim == "arm" else at for dim, at in zip(own, index))
            columns["_".join(map(str, [name, *labels]))] = values[(..., *index)].ravel()
    return pandas.DataFrame(columns)
