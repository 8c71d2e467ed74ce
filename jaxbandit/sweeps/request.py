"""The arguments of a sweep, checked before anything is built: its task, its grid and its calls."""

import collections
import contextlib
import errno
import inspect
import itertools
import math
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Set
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbandit.core.arguments import count, count_array, one_of, round_count, suggestion, unmasked
from jaxbandit.core.arrays import COUNT, is_traced
from jaxbandit.core.errors import warn
from jaxbandit.core.options import Options
from jaxbandit.core.records import Record
from jaxbandit.engine.machine import require_memory
from jaxbandit.engine.plan import ENGINES
from jaxbandit.environments.feedback import checked_looks
from jaxbandit.families.base import Family
from jaxbandit.random.streams import seed_key
from jaxbandit.results import quantities
from jaxbandit.results.result import RUN_NAMES
from jaxbandit.simulation.api import checked_goal, recorded_rounds
from jaxbandit.solvers.questions import BestArm, Question
from jaxbandit.sweeps.tasks import KEEP_RUNS, Task, changed_arguments, chosen_task, defaults

# The arguments whose values are whole numbers, and the least of each.
_COUNTS = {"horizon": 1, "budget": 1, "feedback_every": 1, "delay": 0}
# What a cell takes besides its curves and runs: its key, its labels and its single numbers.
_CELL_BYTES = 256
_DATASET_NAMES = ("policy", "arm", "arm_name", "done", "instance", "true_means", "true_sigma")
# Where Colab's Files pane mounts Google Drive, and the two other usual places.
_MOUNT_POINTS = (Path("/content/drive"), Path("/content/gdrive"), Path("/gdrive"))


class Axis(NamedTuple):
    """What functions receive, and what the Dataset shows. One fixed value has 0-d labels."""

    values: list
    labels: np.ndarray


def _axis(name: str, given: Any, least: int | None = None) -> Axis:
    """`least` is given for an axis of counts, whose labels no float may round."""
    if isinstance(given, Set | Mapping):
        raise TypeError(f"axis {name!r} must be a list, got a {type(given).__name__}")
    if isinstance(given, range):  # the one kind of axis that can be long before it takes any room
        require_memory(_CELL_BYTES * len(given), "the sweep's result")
    # float32 labels stay float32, so that both 0.1 and the array's own items select them.
    is_float32 = hasattr(given, "__array__") and np.asarray(given).dtype == np.float32
    given = _plain(name, given) if hasattr(given, "__array__") else given
    is_list = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    values = [_plain(name, value) for value in (given if is_list else [given])]
    if not values:
        raise ValueError(f"axis {name!r} is empty")
    if least is not None:
        values, is_float32 = [round_count(name, value, least) for value in values], False
    are_small = all(isinstance(value, int | float) and abs(value) < 2**63 for value in values)
    if are_small or all(isinstance(value, float) for value in values):
        labels = np.array(values, np.float32 if is_float32 else None)
    else:
        labels = np.array([str(value) for value in values], object)
    label, times = collections.Counter(labels.tolist()).most_common(1)[0]
    if times > 1:
        raise ValueError(f"axis {name!r} has the label {label!r} {times} times: keep one")
    return Axis(values, labels if is_list else labels.reshape(()))


def _plain(name: str, value: Any) -> Any:
    if hasattr(value, "__array__"):
        value = np.asarray(unmasked(f"axis {name!r}", value)).tolist()
    if isinstance(value, list | tuple):
        items = [_plain(name, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if not isinstance(value, int | float | str | None):
        raise TypeError(
            f"axis {name!r} must hold numbers or text, got {value!r}: give it a name, and look "
            "the name up in your function"
        )
    if value != value:
        raise ValueError(f"axis {name!r} holds a NaN, which cannot be a label")
    return value


def _labelled_policies(policies: Any) -> tuple[Axis, list]:
    if isinstance(policies, Mapping):
        return _axis("policy", list(policies)), list(policies.values())
    listed = list(policies) if isinstance(policies, list | tuple) else [policies]
    names = [getattr(policy, "__name__", type(policy).__name__) for policy in listed]
    labels = [n if names.count(n) == 1 or callable(x) else repr(x) for n, x in zip(names, listed)]
    return _axis("policy", labels), listed


class Source:
    """A problem, a policy, a question or a delay: one object, or a function of some axes."""

    def __init__(self, title: str, given: Any) -> None:
        self.title, self._given = title, given
        # Called, a class would quietly take any axis named like one of its fields.
        self._is_function = callable(given) and not isinstance(given, Record | type)
        listed = inspect.signature(given).parameters.values() if self._is_function else ()
        self.takes_all = any(x.kind is x.VAR_KEYWORD for x in listed)
        self.named = {x.name: x for x in listed if x.kind not in (x.VAR_KEYWORD, x.VAR_POSITIONAL)}
        self.axes: list[str] = []  # those that it receives, once the request has its axes

    def at(self, point: dict[str, Any]) -> Any:
        return self._given(**point) if self._is_function else self._given


def function_of(axes: list[str], make: Callable[[Mapping[str, Any]], Any]) -> Callable[..., Any]:
    """A function that names these axes, and gives `make` their values."""

    def in_cell(**cell: Any) -> Any:
        return make(cell)

    # `sweep` reads only the names, and only this kind of parameter may be called `lambda`.
    named = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in axes]
    in_cell.__signature__ = inspect.Signature(named)  # type: ignore[attr-defined]
    return in_cell


def _take_source(name: str, given: dict[str, Any]) -> Source | None:
    """Take an argument's objects out of `given`. Several leave their labels, to make an axis."""
    value = given.get(name)
    if callable(value) or isinstance(value, Record):
        return Source(f"the {name}", given.pop(name))
    if isinstance(value, Mapping):
        given[name] = list(value)
    elif isinstance(value, list | tuple) and any(isinstance(x, Record | type) for x in value):
        given[name] = list(map(repr, value))
        value = dict(zip(given[name], value))
    else:
        return None
    return Source(f"the {name}", function_of([name], lambda cell: value[cell[name]]))


def at_point(point: dict[str, Any]) -> str:
    listed = ", ".join(f"{name}={value!r}" for name, value in point.items())
    return f" at {listed}" if listed else ""


@contextlib.contextmanager
def noting(place: str) -> Iterator[None]:
    """An error says where in the sweep it arose."""
    try:
        yield
    except Exception as error:
        error.add_note(f"in {place}")
        raise


class Request:
    """A sweep's axes, and the checked arguments of each of its calls. None asks for a default."""

    def __init__(self, problem: Any, policies: Any, grid: Any, arguments: dict[str, Any]) -> None:
        if not isinstance(grid, Mapping | None):
            raise TypeError(f'grid must be a dict, such as {{"gap": [0.1, 0.2]}}, got {grid!r}')
        grid, given = dict(grid or {}), {n: x for n, x in arguments.items() if x is not None}
        self.task = task = chosen_task(given, grid)
        self.keep_runs = any(given.get(name) for name in KEEP_RUNS)
        self.shared = _shared_arguments(task, given)
        self.seed = given.get("seed", Options.seed)

        self.policy_axis, listed = _labelled_policies(policies)
        labels = self.policy_axis.labels.tolist()
        self.problem = Source("the problem", problem)
        self.policies = [Source(f"policy {label!r}", x) for label, x in zip(labels, listed)]
        self.sources = {n: x for n in ("delay", "question") if (x := _take_source(n, given))}
        functions = [self.problem, *self.policies, *self.sources.values()]
        self._make_axes(grid, given, functions)
        self.dims = [name for name, axis in self.axes.items() if axis.labels.ndim]
        self._give_axes(functions)
        self.shape = (len(self.policies), *self.shape_over(self.dims))

        # One call of `identify` takes all the risks. Every other argument has one value a call.
        if task.size == "delta":
            checked_goal(risks := self.axes["delta"].values, None)
        self.deltas = np.array(risks, float) if task.name == quantities.AT_RISK else None
        over = {n for n in self.axes if n not in self._own and (n != "delta" or task.is_rare)}
        over = over.union(*(source.axes for source in self.sources.values()))
        is_final = "horizon" in self.dims and "record" not in given
        given = defaults() | given | ({"record": 1} if is_final else {})
        self.calls = [self._call(given, point) for point in self.points(over)]
        self.call_of = np.arange(len(self.calls), dtype=COUNT).reshape(self.shape_over(over))
        self.times = None
        if task.name == quantities.REGRET and not is_final:
            self.times = np.unique(np.concatenate([call["record"] for call in self.calls]))
        self._require_room()

    def shape_over(self, names: Collection[str]) -> tuple[int, ...]:
        """The shape over the grid of something that varies only along these axes."""
        return tuple(len(self.axes[dim].values) if dim in names else 1 for dim in self.dims)

    def points(self, names: Collection[str]) -> Iterator[dict[str, Any]]:
        """Every combination of these axes' values, in the order of `shape_over`."""
        ordered = [name for name in self.axes if name in names]
        for values in itertools.product(*(self.axes[name].values for name in ordered)):
            yield dict(zip(ordered, values))

    def _make_axes(self, grid: dict, given: dict[str, Any], functions: list[Source]) -> None:
        """Those of the grid, and then those of the arguments that may vary."""
        is_named = any("delay" in x.named for x in functions)
        # An axis called question is the functions' own, and so is one called delay if they take it.
        takes_delay = is_named or any(x.takes_all for x in functions)
        theirs = {"question", "delay"} if takes_delay else {"question"}
        varying = [name for name in self.task.varying if name in given or name not in theirs]
        summaries = quantities.quantities_of(self.task.name)
        reserved = {name for x in summaries for name in (x.name, *x.errors)} - {"mean_variances"}
        reserved -= set() if self.task.is_exact else {"mean_rounds"}
        reserved |= {*_DATASET_NAMES, quantities.LEAPT, *(RUN_NAMES if self.keep_runs else ())}
        reserved |= {"time"} if self.task.name == quantities.REGRET else set()
        reserved |= {"variances", "mean_variances"} if given.get("variances") else set()
        for name in grid:
            if not isinstance(name, str) or not name:
                raise TypeError(f"an axis needs a name in text, got {name!r}")
            if name in reserved:
                raise ValueError(f"the result has its own {name!r}, so give that axis another name")
            if name in varying and (name in given or name in self.sources):
                raise ValueError(f"{name} is both an argument and an axis of grid: keep one")
        values = grid | {name: given[name] for name in varying if name in given}
        least = {n: x for n, x in _COUNTS.items() if n in varying and n not in self.sources}
        self.axes = {name: _axis(name, listed, least.get(name)) for name, listed in values.items()}
        self._own = [name for name in grid if name not in varying]  # only functions receive these
        if "delay" in self._own and "delay" not in self.sources and not is_named:
            message = (
                "the axis 'delay' of grid goes to a function's **axes, so no reward is delayed: "
                "pass delay=[...] to sweep for that. If the axis is the function's own, name it as "
                "a parameter"
            )
            warn(UserWarning(message))

    def _give_axes(self, functions: list[Source]) -> None:
        """Each function receives the axes that it names, and each axis must change something."""
        for source in functions:
            for name, parameter in source.named.items():
                if name in self.axes:
                    source.axes.append(name)
                elif parameter.default is parameter.empty:
                    advice = suggestion(name, self.axes)
                    raise ValueError(f"{source.title} takes {name!r}, which is not an axis{advice}")
            if source.takes_all:
                source.axes += [*self._own, *self.dims]
        for name in self._own:
            if any(name in source.axes for source in functions):
                continue
            if name in Options.fields() and self.task.takes(name):
                raise ValueError(f"{name} cannot be an axis: pass one {name}= to each sweep")
            raise ValueError(
                f"no function takes the axis {name!r}, so it would change nothing: name it, as in "
                f"`lambda {name}: ...`, or leave it out"
            )

    def _call(self, given: dict[str, Any], point: dict[str, Any]) -> dict[str, Any]:
        """The arguments in which calls may differ. As in `_shared_arguments`, all enter keys."""
        task, given = self.task, given | {n: x for n, x in point.items() if n not in self._own}
        for name, source in self.sources.items():
            own = {axis: point[axis] for axis in source.axes}
            with noting(source.title + at_point(own)):
                given[name] = source.at(own)
        call = {"feedback_every": given["feedback_every"], **_delay(given)}
        if task.is_exact and call != {"feedback_every": 1}:  # which an axis can still ask for
            raise ValueError(
                "an exact sweep gets each reward at once: leave out delay and feedback_every"
            )
        if task.size == "horizon":
            call["horizon"] = given["horizon"]
        else:
            call["tolerance"] = _finite("tolerance", given, 0, "finite and not negative")
            call |= _question(given.get("question"))
        if task.takes("record"):
            call["record"] = _recorded(given, max(self.axes["horizon"].values))
        if task.takes("above"):
            call["above"] = _finite("above", given, -math.inf, "a finite number")
        if task.size == "budget":
            call["budget"] = given["budget"]
        if task.size == "delta" and task.is_rare:
            call["delta"] = float(given["delta"])
        return call

    def _require_room(self) -> None:
        points = 1 if self.times is None else len(self.times)
        run_bytes = 4 * points + 24
        if self.shared.get("trace") or self.shared.get("probabilities"):
            run_bytes += 8 * max(self.axes["horizon"].values)
        cell_bytes = _CELL_BYTES + 8 * points + (self.keep_runs and self.shared["runs"] * run_bytes)
        require_memory(math.prod(self.shape) * cell_bytes, "the sweep's result")


def _shared_arguments(task: Task, given: dict[str, Any]) -> dict[str, Any]:
    """The options that all calls share, and that enter the keys.

    The first release keyed those named here even at their defaults. Any other is left out at its
    default, so that a new option changes no stored key.
    """
    changed = changed_arguments(given)
    values = defaults() | changed
    one_of("engine", values["engine"], ENGINES)
    if is_traced(seed := seed_key(values["seed"])):
        raise TypeError("sweep cannot run under jit, vmap or grad: use simulate or identify")
    shared = {
        "runs": count("runs", values["runs"]),
        "seed": np.array(jax.device_get(seed), np.uint32),
        "first_run": count("first_run", values["first_run"], minimum=0),
        **{name: values[name] for name in ("common_noise", "engine", "trace")},
        "max_rounds": round_count("max_rounds", values["max_rounds"]),
    }
    apart = (*shared, *task.varying, "record", "max_delay")
    shared |= {n: changed[n] for n in Options.fields() if n in changed and n not in apart}
    if "feedback_at" in shared:
        shared["feedback_at"] = checked_looks(shared["feedback_at"])
    taken = {name: value for name, value in shared.items() if task.takes(name)}
    return taken | ({"exact": True} if task.is_exact else {})


def _delay(given: dict[str, Any]) -> dict[str, Any]:
    delay, most = given["delay"], given["max_delay"]
    cut = {} if most is None else {"max_delay": count("max_delay", most, minimum=0)}
    if isinstance(delay, Family):
        require_single(delay, "delay")
    elif not (delay := count("delay", delay, minimum=0)):
        return {}
    return {"delay": delay, **cut}


def _question(question: Any) -> dict[str, Any]:
    if question is None or type(question) is BestArm:
        return {}
    if not isinstance(question, Question):
        raise TypeError(f"question must be one such as jaxbandit.TopArms(2), got {question!r}")
    require_single(question, "question")
    return {"question": question}


def _recorded(given: dict[str, Any], longest: int) -> np.ndarray:
    record, horizon = unmasked("record", given["record"]), given["horizon"]
    if np.ndim(record) == 1:
        # A round may lie past a short horizon, but not past them all.
        rounds = count_array("record", record, np.int64)
        record = rounds[(rounds <= horizon) | (rounds > longest)]
    return recorded_rounds(record, horizon)


def _finite(name: str, given: dict[str, Any], least: float, kind: str) -> float:
    value = given[name]
    if not (isinstance(value, int | float) and value >= least and math.isfinite(value)):
        raise ValueError(f"{name} must be {kind}, got {value!r}")
    return float(value)


def require_single(record: Record, what: str) -> None:
    if record.batch_shape:
        raise ValueError(
            f"a cell of a sweep holds one {what}, but this is a batch of shape "
            f"{record.batch_shape}: make the batch an axis of grid"
        )


def require_mounted(path: Path) -> None:
    """While Google Drive is not mounted on Colab, its paths lead to the runtime's own disk."""
    target = path.resolve()
    for point in _MOUNT_POINTS:
        below = [folder for folder in (target, *target.parents) if folder.is_relative_to(point)]
        # Elsewhere than on Colab, a folder that is there already is on a disk that lasts.
        is_ordinary = "COLAB_RELEASE_TAG" not in os.environ and any(x.is_dir() for x in below[:-1])
        if below and not (is_ordinary or any(map(os.path.ismount, below))):
            raise FileNotFoundError(
                errno.ENOENT,
                f"Google Drive is not mounted at {point}, so files there would be lost with the "
                f'runtime. First run: from google.colab import drive; drive.mount("{point}")',
                str(path),
            )
