"""A result as an xarray Dataset or a pandas frame."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxbandit.core.lanes import map_own
from jaxbandit.core.records import described_fields
from jaxbandit.version import __version__

if TYPE_CHECKING:
    import pandas
    import xarray

# The dimension of the true parameters along the instances that were pooled.
POOLED = "pooled_instance"


def dataset(result: Any, variables: dict[str, tuple], coords: dict[str, Any]) -> "xarray.Dataset":
    """`variables` gives each one's values and its dimensions after the batch's."""
    import xarray

    batch = tuple(f"batch_{axis}" for axis in range(len(result.batch_shape)))
    pooled = (POOLED,) * result.pooled
    records = {"true": result.problem, "question": getattr(result, "question", None)}
    variables = {
        f"{prefix}_{name}": (leaf, pooled + ("arm",) * by_arm)
        for prefix, record in records.items()
        for name, leaf, by_arm in (() if record is None else described_fields(record))
    } | variables
    for name, values in zip(("error_low", "error_high"), result.error_interval()):
        variables[name] = (values, variables["error_rate"][1])
    if result.variances is not None:
        variables["variances"] = (result.variances, variables["pulls"][1])
    coords = {"arm": np.arange(result.last_arms.arms), **coords}
    if result.names is not None:
        coords["arm_name"] = ("arm", np.array(result.names, object))
    if result.pooled:
        coords[POOLED] = np.arange(result._instances)
    return xarray.Dataset(
        {name: (batch + dims, np.asarray(x)) for name, (x, dims) in variables.items()},
        coords,
        _attributes(result),
    )


def observed_variables(observed: Any, batch_axes: int, dims: tuple[str, ...]) -> dict[str, tuple]:
    variables = {}
    for path, leaf in jax.tree.leaves_with_path(observed):
        name = "observed" + "_" * bool(path)
        name += jax.tree_util.keystr(path, simple=True, separator="_")
        own = range(leaf.ndim - batch_axes - len(dims))
        variables[name] = (leaf, (*dims, *(f"{name}_{axis}" for axis in own)))
    return variables


def frame(data: "xarray.Dataset") -> "pandas.DataFrame":
    """A row for each run of a result's Dataset, as it ended. Other axes spread over columns."""
    import pandas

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


def _attributes(result: Any) -> dict[str, Any]:
    attributes = {
        "family": type(result.problem).__name__,
        "engine": result.engine,
        "stream_version": result.stream_version,
        "jaxbandit_version": __version__,
    }
    if (origin := result._origin) is not None:
        attributes |= {"seed": origin.seed, "first_run": origin.first_run, "policy": origin.policy}
    question, tolerance = (getattr(result, name, None) for name in ("question", "tolerance"))
    return attributes | asked_attributes(question, tolerance)


def asked_attributes(question: Any, tolerance: Any) -> dict[str, Any]:
    """Each is left out at its default."""
    attributes: dict[str, Any] = {}
    if question is not None:
        attributes["question"] = repr(map_own(_one_if_equal, question))
    if tolerance is not None:
        attributes["tolerance"] = float(str(np.ravel(tolerance)[0]))
    return attributes


def _one_if_equal(values: Any) -> np.ndarray:
    values = np.asarray(values)
    return np.asarray(values.flat[0]) if np.all(values == values.flat[0]) else values
