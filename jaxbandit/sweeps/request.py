"""The arguments of a sweep, checked before anything is built."""

import inspect
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxbandit.core.arguments import count, flag, one_of, risks
from jaxbandit.core.arrays import float_dtype, is_traced
from jaxbandit.core.errors import warn
from jaxbandit.core.records import Record
from jaxbandit.engine.choice import ENGINES
from jaxbandit.engine.machine import require_memory
from jaxbandit.random import streams
from jaxbandit.simulation.identify import identify
from jaxbandit.simulation.simulate import simulate
from jaxbandit.sweeps.calls import call_arguments
from jaxbandit.sweeps.choices import is_function, labelled_policies, labels_and_source, receives
from jaxbandit.sweeps.grid import CELL_BYTES, Axis, Grid, make_axis, noting_point
from jaxbandit.sweeps.tasks import chosen_task
from jaxbandit.sweeps.variables import reserved_names

# The arguments whose values are whole numbers, and the least of each.
COUNTS = {"horizon": 1, "budget": 1, "feedback_every": 1, "delay": 0}
_FLAGS = ("trace", "keep_runs", "variances", "rare")
_USUAL = {"first_run": 0, "common_noise": True}


class Request:
    """`given` holds the keyword arguments that bear on the numbers; None asks for a default."""

    def __init__(self, problem: Any, policies: Any, grid: Any, given: dict[str, Any]) -> None:
        if not isinstance(grid, Mapping | None):
            raise TypeError(f'grid must be a dict, such as {{"gap": [0.1, 0.2]}}, got {grid!r}')
        grid, given = dict(grid or {}), _asked(given)
        unusual = [n for n in given if n not in _USUAL or not np.array_equal(given[n], _USUAL[n])]
        self.task = task = chosen_task(unusual, grid)
        self.policy_axis, self.policies = labelled_policies(policies)
        self.observe = given.get("observe")
        self.keep_runs = any(name in given for name in ("keep_runs", "trace", "observe"))
        taken = reserved_names(task, self.keep_runs, "variances" in given)
        self._sources = _take_sources(given)
        functions = [problem, *self.policies, *self._sources.values()]
        # These two of a grid's names are the functions' own, if any function takes them.
        theirs = {"question", *(["delay"] * any(receives(f, "delay") for f in functions))}
        varying = [name for name in task.varying if name in given or name not in theirs]
        self.grid = _grid(grid, given, varying, taken, self._sources)
        if "delay" in grid and "delay" not in (*varying, *self._sources):
            _warn_unless_delay_is_named(functions)
        self.shape = (len(self.policies), *self.grid.shape)

        plain = inspect.signature(simulate if task.size == "horizon" else identify).parameters
        self._given = {n: p.default for n, p in plain.items() if p.default is not p.empty} | given
        self.shared = self._shared_arguments()
        # One call of `identify` takes all the risks. Every other argument has one value a call.
        self.deltas = self._deltas() if task.name == "identification" else None
        self.final_only = "horizon" in self.grid.dims and "record" not in given
        names = [n for n in varying if n in self.grid.axes and (n != "delta" or task.is_rare)]
        self._plain = [name for name in names if name not in self._sources]
        self._named = {
            name: self.grid.named_by(source, name) if is_function(source) else []
            for name, source in self._sources.items()
        }
        self.used = {axis for axes in self._named.values() for axis in axes}
        over = {*names, *self.used}
        self.calls = [self._call(point) for point in self.grid.points(over)]
        self.call_of = np.arange(len(self.calls), dtype=np.int32).reshape(
            self.grid.shape_over(over)
        )
        self.times = None
        if task.name == "regret" and not self.final_only:
            self.times = np.unique(np.concatenate([call["record"] for call in self.calls]))
        self._require_room()

    def attributes(self) -> dict[str, Any]:
        """The arguments, as values that netCDF can hold."""
        same = {name: value for name, value in self.calls[0].items() if name not in self.grid.dims}
        fixed = {**self.shared, **same}
        if isinstance(self._given["seed"], int | np.integer):
            fixed["seed"] = self._given["seed"]
        if self.observe is not None:
            fixed["observe"] = getattr(self.observe, "__name__", type(self.observe).__name__)
        for name, axes in self._named.items():
            if axes and name not in self.grid.dims:
                first = f", first {fixed[name]!r}" if name in fixed else ""
                fixed[name] = f"a function of {' and '.join(axes)}{first}"
        fixed["engine_requested"] = fixed.pop("engine")
        return {
            "task": self.task.name,
            **{name: _attribute(value) for name, value in fixed.items() if name != "record"},
            **numerics(),
        }

    def _call(self, point: dict[str, Any]) -> dict[str, Any]:
        given = self._given | {name: point[name] for name in self._plain}
        if self.final_only:
            given["record"] = 1
        horizons = self.grid.axes["horizon"].values if self.task.size == "horizon" else []
        for name, source in self._sources.items():
            own = {axis: point[axis] for axis in self._named[name]}
            with noting_point(f"the {name}", own):
                given[name] = source(**own) if is_function(source) else source
        return call_arguments(self.task, given, horizons)

    def _require_room(self) -> None:
        points = 1 if self.times is None else len(self.times)
        run_bytes = 4 * points + 24
        if self.shared.get("trace"):
            run_bytes += 8 * max(call["horizon"] for call in self.calls)
        cell_bytes = CELL_BYTES + 8 * points + self.keep_runs * self.shared["runs"] * run_bytes
        require_memory(len(self.policies) * self.grid.size * cell_bytes, "the sweep's result")

    def _shared_arguments(self) -> dict[str, Any]:
        """All of these enter the keys. So a later one must be left out at its default."""
        given = self._given
        one_of("engine", given["engine"], ENGINES)
        words = streams.seed_key(given["seed"])
        if is_traced(words):
            raise TypeError("sweep cannot run under jit, vmap or grad: use simulate or identify")
        shared = {
            "runs": count("runs", given["runs"]),
            "seed": np.array(jax.device_get(words), np.uint32),
        }
        if not self.task.is_rare:
            shared["first_run"] = count("first_run", given["first_run"], minimum=0)
            shared["common_noise"] = given["common_noise"]
        shared["engine"] = given["engine"]
        if self.task.takes("trace"):
            shared["trace"] = given["trace"]
        if self.task.takes("max_rounds"):
            shared["max_rounds"] = count("max_rounds", given["max_rounds"])
        return shared | ({"variances": True} if given["variances"] else {})

    def _deltas(self) -> np.ndarray:
        values = self.grid.axes["delta"].values
        if risks(values).ndim > 1:
            raise ValueError(f"delta must be one risk or a list of them, got {values}")
        return np.array(values, float)


def numerics() -> dict[str, Any]:
    """What decides the numbers, besides the arguments."""
    return {"precision": str(float_dtype()), "stream_version": streams.STREAM_VERSION}


def _asked(given: dict[str, Any]) -> dict[str, Any]:
    given = given | {name: flag(name, given[name]) for name in (*_FLAGS, "common_noise")}
    return {n: value for n, value in given.items() if (value if n in _FLAGS else value is not None)}


def _take_sources(given: dict[str, Any]) -> dict[str, Any]:
    """What gives each cell its delay and its question, where an axis of numbers does not."""
    sources: dict[str, Any] = {}
    for name in (name for name in ("delay", "question") if name in given):
        labels, source = labels_and_source(name, given.pop(name))
        if labels is not None:
            given[name] = labels
        if source is not None:
            sources[name] = source
    return sources


def _warn_unless_delay_is_named(functions: list) -> None:
    if not any(receives(function, "delay", by_name=True) for function in functions):
        message = (
            "the axis 'delay' of grid goes to a function's **axes, so no reward is delayed: pass "
            "delay=[...] to sweep for that. If the axis is the function's own, name it as a "
            "parameter"
        )
        warn(UserWarning(message))


def _grid(grid: dict, given: dict, varying: list[str], taken: set[str], sources: dict) -> Grid:
    for name in grid:
        if not isinstance(name, str) or not name:
            raise TypeError(f"an axis needs a name in text, got {name!r}")
        if name in taken:
            raise ValueError(f"the result has its own {name!r}, so give that axis another name")
        if name in varying and (name in given or name in sources):
            raise ValueError(f"{name} is both an argument and an axis of grid: keep one")
    values = {**grid, **{name: given[name] for name in varying if name in given}}
    axes = {name: make_axis(name, listed) for name, listed in values.items()}
    for name in (name for name in varying if name in COUNTS.keys() & axes.keys() - sources.keys()):
        counts = [count(name, value, COUNTS[name]) for value in axes[name].values]
        axes[name] = Axis(counts, np.reshape(counts, axes[name].labels.shape))
    return Grid(axes, varying)


def _attribute(value: Any) -> Any:
    if isinstance(value, Record):
        return repr(value)
    return int(value) if isinstance(value, bool) else np.asarray(value).tolist()
