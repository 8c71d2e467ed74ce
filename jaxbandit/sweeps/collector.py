"""`Collector`, which puts finished cells in their places and makes a sweep's Dataset."""

import collections
from typing import Any, NamedTuple

import numpy as np
import xarray

from jaxbandit.core.errors import ResultWarning, warn
from jaxbandit.results.quantities import ZERO_IF_ABSENT, headline
from jaxbandit.results.result import Summary, Variable

KEY = np.dtype("S32")  # 128 bits, in hexadecimal


class Block(NamedTuple):
    """Some finished cells: what one call computes, and what one file of a store holds."""

    keys: np.ndarray  # [cells]
    variables: Summary  # [cells, ...]
    times: np.ndarray | None
    provenance: dict[str, Any]  # the engine and the versions that computed it

    def only(self, rows: np.ndarray) -> "Block":
        variables = {name: Variable(dims, x[rows]) for name, (dims, x) in self.variables.items()}
        return self._replace(keys=self.keys[rows], variables=variables)


class Collector:
    """The result, filled in block by block. What no block gives is NaN."""

    def __init__(self, description: dict[str, Any], keys: np.ndarray) -> None:
        self.description, self.keys = description, keys
        self.keep_runs, self.attributes = description["keep_runs"], description["attributes"]
        self.done = np.zeros(len(keys), bool)
        self.block_sizes = np.zeros(len(keys), np.int32)  # of the block that gave each cell
        self._order = np.argsort(keys)
        self._variables: Summary = {}
        self._given = collections.defaultdict[str, np.ndarray](lambda: np.zeros(len(keys), bool))
        self._provenance = collections.defaultdict[str, set](set)

    def places(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The unfinished cells that have one of these keys, and which one each has."""
        first, last = (np.searchsorted(self.keys, keys, x, self._order) for x in ("left", "right"))
        rows = np.repeat(np.arange(len(keys)), last - first)
        among_equals = np.arange(len(rows)) - np.searchsorted(rows, rows)
        places = self._order[first[rows] + among_equals]
        wanted = ~self.done[places]
        return places[wanted], rows[wanted]

    def add(self, block: Block) -> None:
        places, rows = self.places(block.keys)
        if not len(places):
            return
        for name, (dims, values) in block.only(rows).variables.items():
            self._put(name, places, *self._on_time_axis(dims, values, block.times))
        for name, value in block.provenance.items():
            self._provenance[name].add(value)
        self.done[places] = True
        self.block_sizes[places] = len(block.keys)

    def dataset(self) -> xarray.Dataset:
        axes, times = self.description["axes"], self.description["times"]
        coords: dict[str, Any] = {x["name"]: np.array(x["labels"], x["dtype"]) for x in axes}
        dims = tuple(name for name, labels in coords.items() if labels.ndim)
        shape = tuple(len(coords[dim]) for dim in dims)
        if times is not None:
            coords["time"] = np.array(times)
        variables = {}
        for name, (own, values) in (self._variables or self._nothing_yet()).items():
            absent = ~(self._given[name] & self.done)
            if absent.any() and name not in ZERO_IF_ABSENT:
                values = _holding_nan(values)
                values[absent] = np.nan
            variables[name] = (dims + own, values.reshape(shape + values.shape[1:]))
            for dim, size in zip(own, values.shape[1:]):
                if dim in ("arm", "run"):
                    first = self.attributes["first_run"] if dim == "run" else 0
                    coords[dim] = first + np.arange(size)
        if (names := self.description.get("arm_names")) and "arm" in coords:
            labels = np.array(names["values"], object)[..., : len(coords["arm"])]
            coords["arm_name"] = (names["dims"], labels)
        coords["done"] = (dims, self.done.reshape(shape))
        provenance = {name: "; ".join(sorted(seen)) for name, seen in self._provenance.items()}
        data = xarray.Dataset(variables, coords, self.attributes | provenance)
        if "mean_fixed_arm_regret" in data:  # on arms that do not change, it is the regret
            data["mean_fixed_arm_regret"] = data["mean_fixed_arm_regret"].fillna(data.mean_regret)
        return data

    def _nothing_yet(self) -> Summary:
        times, quantity = self.description["times"], headline(self.attributes["task"])
        dims, shape = ((), ()) if times is None else (("time",), (len(times),))
        names = [quantity.name] if quantity.has_interval else [quantity.name, *quantity.errors]
        return {name: Variable(dims, np.empty((len(self.keys), *shape))) for name in names}

    def _on_time_axis(self, dims: tuple, values: np.ndarray, recorded: Any) -> tuple:
        """A block may have recorded only some of the sweep's rounds."""
        times = self.description["times"]
        if "time" not in dims or recorded is None or (times and len(times) == len(recorded)):
            return dims, values
        axis = 1 + dims.index("time")
        if times is None:
            return tuple(dim for dim in dims if dim != "time"), values.take(-1, axis)
        shape = (*values.shape[:axis], len(times), *values.shape[axis + 1 :])
        spread = np.full(shape, np.nan, _holding_nan(values).dtype)
        spread[(slice(None),) * axis + (np.searchsorted(times, recorded),)] = values
        return dims, spread

    def _put(self, name: str, places: np.ndarray, dims: tuple, part: np.ndarray) -> None:
        if name not in self._variables:
            for axis in self.description["axes"]:
                if axis["name"] in dims:
                    raise ValueError(
                        f"the result's {name} has its own axis {axis['name']!r}, so give that axis "
                        "of grid another name"
                    )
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
    """Over all the cells, stored ones included."""
    failures = {
        "invalid_runs": "runs that are not valid (a NaN index or reward, or an arm out of range)",
        "capped_runs": f"runs that reached max_rounds={data.attrs.get('max_rounds')}",
    }
    for name, failure in failures.items():
        if name in data and (cells := np.count_nonzero(data.variables[name].values > 0)):
            message = f"{cells} of {data['done'].size} cells have {failure}"
            warn(RuntimeWarning(f"{message}, so their means are NaN: see {name}"))
    is_exact = "mean_rounds" in data.data_vars
    if is_exact and (cells := np.count_nonzero(data["mean_stopping_time"].isnull())):
        message = (
            f"in {cells} of {data['done'].size} cells a run may reach max_rounds="
            f"{data.attrs['max_rounds']}, so their mean_stopping_time is NaN: see mean_rounds"
        )
        warn(RuntimeWarning(message))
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
