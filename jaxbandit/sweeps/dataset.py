"""Putting finished cells in their places in a Dataset."""

import collections
import warnings
from typing import Any

import numpy as np
import xarray

from jaxbandit.core.errors import ResultWarning, warn
from jaxbandit.results.quantities import FEW_COMMITMENTS, FEW_LOCK_INS, LEAST_STDERR
from jaxbandit.sweeps.block import Block, Variable
from jaxbandit.sweeps.cells import Cells
from jaxbandit.sweeps.tasks import headline

# As a flag, NaN would be true.
_ZERO_IF_ABSENT = ("reliable", FEW_LOCK_INS, FEW_COMMITMENTS, LEAST_STDERR)


def describe(cells: Cells) -> dict[str, Any]:
    """All that a Dataset needs besides its cells, as JSON values."""
    request = cells.request
    axes = {"policy": request.policy_axis, **request.grid.axes}
    names = cells.arm_names()
    return {
        "axes": [
            {"name": name, "dtype": axis.labels.dtype.name, "labels": axis.labels.tolist()}
            for name, axis in axes.items()
        ],
        "times": None if request.times is None else request.times.tolist(),
        "keep_runs": request.keep_runs,
        "attributes": {**request.attributes(), **cells.attributes},
        **({} if names is None else {"arm_names": names}),
    }


class Collector:
    """The result, filled in block by block. What no block gives is NaN."""

    def __init__(self, description: dict[str, Any], keys: np.ndarray) -> None:
        self.description, self.keys = description, keys
        self.keep_runs = description["keep_runs"]
        self.done = np.zeros(len(keys), bool)
        self.block_sizes = np.zeros(len(keys), np.int32)  # of the block that gave each cell
        self._order = np.argsort(keys)
        self._variables: dict[str, Variable] = {}
        self._given = collections.defaultdict[str, np.ndarray](lambda: np.zeros(len(keys), bool))
        self._provenance = collections.defaultdict[str, set](set)

    def wants(self, keys: np.ndarray) -> bool:
        return len(self.places(keys)[0]) > 0

    def add(self, block: Block) -> None:
        places, rows = self.places(block.keys)
        for name, (dims, values) in block.variables.items():
            if self.keep_runs or "run" not in dims:
                self._put(name, places, self._on_time_axis(Variable(dims, values[rows]), block))
        for name, value in block.provenance.items():
            self._provenance[name].add(value)
        self.done[places] = True
        self.block_sizes[places] = len(block.keys)

    def dataset(self) -> xarray.Dataset:
        description = self.description
        coords: dict[str, Any] = {
            axis["name"]: np.array(axis["labels"], axis["dtype"]) for axis in description["axes"]
        }
        dims = tuple(name for name, labels in coords.items() if labels.ndim)
        shape = tuple(len(coords[dim]) for dim in dims)
        attributes = dict(description["attributes"])
        attributes |= {name: "; ".join(sorted(seen)) for name, seen in self._provenance.items()}
        if description["times"] is not None:
            coords["time"] = np.array(description["times"])

        variables = {}
        for name, (own, values) in (self._variables or self._nothing_yet()).items():
            absent = ~(self._given[name] & self.done)
            if absent.any() and name not in _ZERO_IF_ABSENT:
                values = _holding_nan(values)
                values[absent] = np.nan
            variables[name] = (dims + own, values.reshape(shape + values.shape[1:]))
            for dim, size in zip(own, values.shape[1:]):
                if dim in ("arm", "run"):
                    coords[dim] = np.arange(size) + (attributes["first_run"] if dim == "run" else 0)
        if (names := description.get("arm_names")) and "arm" in coords:
            labels = np.array(names["values"], object)[..., : len(coords["arm"])]
            coords["arm_name"] = (names["dims"], labels)
        coords["done"] = (dims, self.done.reshape(shape))
        data = xarray.Dataset(variables, coords, attributes)
        if "mean_fixed_arm_regret" in data:  # on arms that do not change, it is the regret
            data["mean_fixed_arm_regret"] = data["mean_fixed_arm_regret"].fillna(data.mean_regret)
        return data

    def _nothing_yet(self) -> dict[str, Variable]:
        times = self.description["times"]
        dims, shape = ((), ()) if times is None else (("time",), (len(times),))
        task = self.description["attributes"]["task"]
        names = [headline(task)] + ["stderr"] * (task != "budget")
        return {name: Variable(dims, np.empty((len(self.keys), *shape))) for name in names}

    def places(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The unfinished cells that have one of these keys, and which one each has."""
        first, last = (
            np.searchsorted(self.keys, keys, side, self._order) for side in ("left", "right")
        )
        rows = np.repeat(np.arange(len(keys)), last - first)
        among_equals = np.arange(len(rows)) - np.searchsorted(rows, rows)
        places = self._order[first[rows] + among_equals]
        wanted = ~self.done[places]
        return places[wanted], rows[wanted]

    def _on_time_axis(self, variable: Variable, block: Block) -> Variable:
        (dims, values), times = variable, self.description["times"]
        if "time" not in dims or block.times is None:
            return variable
        axis = 1 + dims.index("time")
        if times is None:
            return Variable(tuple(dim for dim in dims if dim != "time"), values.take(-1, axis))
        if len(times) == len(block.times):
            return variable
        shape = (*values.shape[:axis], len(times), *values.shape[axis + 1 :])
        spread = np.full(shape, np.nan, _holding_nan(values).dtype)
        spread[(slice(None),) * axis + (np.searchsorted(times, block.times),)] = values
        return Variable(dims, spread)

    def _put(self, name: str, places: np.ndarray, variable: Variable) -> None:
        dims, part = variable
        if name not in self._variables:
            empty = np.zeros((len(self.keys), *part.shape[1:]), part.dtype)
            self._variables[name] = Variable(dims, empty)
        known_dims, whole = self._variables[name]
        if dims != known_dims:
            raise ValueError(
                f"{name} has dimensions {known_dims} in one cell and {dims} in another: sweep "
                "them separately"
            )
        # Cells may differ in their number of arms.
        shape = tuple(np.maximum(whole.shape[1:], part.shape[1:]))
        whole, part = _padded(whole, shape), _padded(part, shape)
        whole = whole.astype(np.result_type(whole, part), copy=False)
        whole[places] = part
        self._variables[name] = Variable(dims, whole)
        self._given[name][places] = True


def warn_of_failed_runs(data: xarray.Dataset) -> None:
    troubles = {
        "invalid_runs": "runs that are not valid (a NaN index or reward, or an arm out of range)",
        "capped_runs": f"runs that reached max_rounds={data.attrs.get('max_rounds')}",
    }
    for name, trouble in troubles.items():
        cells = np.count_nonzero(data.variables[name].values > 0) if name in data else 0
        if cells:
            warnings.warn(
                f"{cells} of {data['done'].size} cells have {trouble}, so their means are NaN: "
                f"see {name}",
                RuntimeWarning,
                stacklevel=3,
            )
    if "reliable" in data.data_vars and not data["reliable"].all():
        message = (
            f"{np.count_nonzero(~data['reliable'])} of {data['done'].size} estimates are not "
            f"reliable, so their {data.attrs['task']} is NaN: see effective_runs and tail_shape, "
            "and try more runs"
        )
        warn(ResultWarning(message, "unreliable"))


def _holding_nan(values: np.ndarray) -> np.ndarray:
    return values if values.dtype.kind in "fc" else values.astype(float)


def _padded(values: np.ndarray, shape: tuple) -> np.ndarray:
    if values.shape[1:] == shape:
        return values
    widths = [(0, 0), *((0, new - old) for new, old in zip(shape, values.shape[1:]))]
    return np.pad(_holding_nan(values), widths, constant_values=np.nan)
