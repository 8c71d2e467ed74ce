"""The quantities that results measure, each defined once, and `Result`, which has them.

Printing, exports, tables, plots, sweeps and the command all read results through this module. To
add a summary, add a `Quantity` to `_DEFINITIONS`. Sweeps store it by its name, and cells that were
stored without it are NaN in it.
"""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import jax
import numpy as np

from jaxbandit.core.arrays import float_dtype, is_traced
from jaxbandit.core.lanes import map_own
from jaxbandit.core.records import described_fields
from jaxbandit.results.text import POOL_ADVICE, as_html, counted, figure, with_error, with_interval
from jaxbandit.version import __version__

if TYPE_CHECKING:
    import xarray

# The dimension of a list of risks, budgets or regrets. A Dataset calls it delta, budget or above.
LEVEL = "level"
# The dimension of the true parameters along the instances that were pooled.
POOLED = "pooled_instance"
ROWS_SHOWN = 8

# A task says what made a result: `simulate`, `identify` at a risk or within a budget, or one of the
# functions of `jaxbandit.rare`.
REGRET, AT_RISK, BUDGET = "regret", "identification", "budget"
SIMULATED = (REGRET, AT_RISK, BUDGET)
RARE = ("error_probability", "regret_tail", "mean_regret")

# The standard error that unseen lock-ins allow. Paired differences of the runs need it.
LEAST_STDERR = "least_stderr"
# True where the final standard error is that one.
FEW_LOCK_INS = "few_lock_ins"
# The same flag in stores of earlier releases, whose standard error left the lock-ins out.
FEW_COMMITMENTS = "few_wrong_commitments"
# A sweep's cell that lacks one of these has 0 and not NaN, which as a flag would be true.
ZERO_IF_ABSENT = ("reliable", FEW_LOCK_INS, FEW_COMMITMENTS, LEAST_STDERR)

_STDERR, _INTERVAL = ("stderr",), ("error_low", "error_high")
_DIAGNOSTICS: tuple[str, ...] = ("stderr", "log_value", "relative_error", "reliable")
_DIAGNOSTICS += ("effective_runs", "tail_shape", "unfinished")


class Quantity(NamedTuple):
    """Something that is measured on each instance, at each risk, budget or level."""

    name: str
    tasks: tuple[str, ...]  # whose results have it
    # From a result's runs: the value, a tuple of it and its errors, or None if it does not apply.
    # By default it is the result's attribute of this name.
    measure: Callable[[Any], Any] | None = None
    errors: tuple[str, ...] = ()  # the names of its standard error, or of its 95% interval's ends
    dim: str = ""  # "time" or "arm", if it has a value for each
    direction: int = -1  # -1 if lower is better, 1 if higher is, 0 if neither
    samples: str = ""  # each run's variable that it is the mean of, by which tables pair the runs
    title: str = ""  # its label, if that is not its name
    short: str = ""  # its label among the command's columns, if that differs
    unit: str = ""
    digits: int = 4  # to print, if it has no error

    @property
    def label(self) -> str:
        return self.title or self.name.replace("_", " ")

    @property
    def has_interval(self) -> bool:
        return len(self.errors) == 2

    @property
    def axis_label(self) -> str:
        return f"{self.label} ({self.unit})" if self.unit else self.label

    def heading(self, short: bool = False) -> str:
        return (self.short if short and self.short else self.label) + " [95%]" * self.has_interval

    def text(self, row: Mapping[str, Any]) -> str:
        """Its value in a row of variables, with its error. A value that is missing is a dash."""
        value, *errors = (row.get(name, math.nan) for name in (self.name, *self.errors))
        if self.has_interval:
            return with_interval(value, *errors)
        return with_error(value, *errors) if errors else figure(value, self.digits)


def _mean_by_arm(out: Any, runs: np.ndarray | None) -> Any:
    """With no standard error, which would take most of a summary's time."""
    if runs is None:
        return None
    mean = runs.mean(out._run_axis - 1, dtype=float)
    return np.where(out.valid.all(out._run_axis)[..., None], mean, np.nan).astype(float_dtype())


def _count_of(runs: Callable[[Any], np.ndarray]) -> Callable[[Any], np.ndarray]:
    return lambda out: np.sum(runs(out), out._run_axis, np.int32)


# In the order of a Dataset's variables. A task's first quantity is its headline.
_DEFINITIONS = (
    Quantity("error_probability", ("error_probability",), errors=_STDERR),
    Quantity("regret_tail", ("regret_tail",), errors=_STDERR, title="chance of more regret"),
    Quantity(
        "mean_regret",
        (REGRET, "mean_regret"),
        lambda out: out._mean_regret(),
        errors=_STDERR,
        dim="time",
        samples="regret",
        unit="reward units",
    ),
    Quantity(
        "mean_fixed_arm_regret",
        (REGRET,),
        lambda out: None if out._last_arms is None else out.against_best_fixed_arm().mean_regret,
        errors=_STDERR,
        dim="time",
        short="against a fixed arm",
    ),
    Quantity(
        "mean_stopping_time",
        (AT_RISK,),
        lambda out: out._average(out.stopping_time, out.stopped),
        errors=_STDERR,
        samples="stopping_time",
        unit="pulls",
    ),
    Quantity("median_stopping_time", (AT_RISK,), lambda out: out.quantiles(0.5), short="median"),
    Quantity("q95_stopping_time", (AT_RISK,), lambda out: out.quantiles(0.95), short="95%"),
    Quantity("stop_rate", (AT_RISK,), direction=1),
    Quantity("capped_runs", (AT_RISK,), _count_of(lambda x: x.valid & ~x.stopped), short="capped"),
    Quantity("error_rate", SIMULATED, lambda x: (x.error_rate, *x.error_interval()), _INTERVAL),
    Quantity("simple_regret", SIMULATED, unit="reward units", digits=3),
    Quantity("value", RARE, errors=_STDERR),
    *(Quantity(name, RARE, direction=0, digits=3) for name in _DIAGNOSTICS),
    Quantity("invalid_runs", SIMULATED + RARE, _count_of(lambda out: ~out.valid)),
    Quantity("mean_pulls", SIMULATED, lambda x: _mean_by_arm(x, x.pulls), dim="arm", direction=0),
    Quantity(
        "mean_variances", SIMULATED, lambda x: _mean_by_arm(x, x.variances), dim="arm", direction=0
    ),
    Quantity(FEW_LOCK_INS, (REGRET,), lambda out: out._few_lock_ins(), direction=0),
)
QUANTITIES = {quantity.name: quantity for quantity in _DEFINITIONS}

# A result's attributes that have a value for each run, in the order of its exports.
_CURVES = ("regret", "pulls", "means", "recommended", "valid")
_STOPS = ("stopping_time", "stopped", "recommended", "correct", "valid", "pulls", "means", "answer")
_TRACE = ("trace_arms", "trace_rewards", "trace_probabilities")
RUN_NAMES = {*_CURVES, *_STOPS, *_TRACE, "variances", "observed", "run", "round", LEAST_STDERR}

# What is shown after a task's headline, by a printed result and by the command.
_PRINTED = {REGRET: ["error_rate"], AT_RISK: ["error_rate", "stop_rate"], BUDGET: ["simple_regret"]}
_COLUMNS = _PRINTED | {
    AT_RISK: ["median_stopping_time", "q95_stopping_time", *_PRINTED[AT_RISK], "capped_runs"]
}


def quantities_of(task: str) -> list[Quantity]:
    return [quantity for quantity in QUANTITIES.values() if task in quantity.tasks]


def headline(task: str) -> Quantity:
    """The quantity that a task is about, by which policies are compared."""
    return quantities_of(task)[0]


def summary_names(task: str) -> set[str]:
    """The variables that the summary of a task's result can have."""
    return {name for each in quantities_of(task) for name in (each.name, *each.errors)}


def columns(task: str, row: Mapping[str, Any]) -> dict[str, str]:
    """A row of a task's variables as the cells of a table, by their headings."""
    if task in RARE:
        text = QUANTITIES["value"].text(row)
        text = text if row["reliable"] else f"unreliable ({figure(row['value'], 1)}?)"
        return {headline(task).label: text, "effective runs": figure(row["effective_runs"], 3)}
    names = [name for name in ["mean_fixed_arm_regret"] if name in row] + _COLUMNS[task]
    return {quantity.heading(short=True): quantity.text(row) for quantity in _shown(task, names)}


def _shown(task: str, names: list[str]) -> list[Quantity]:
    return [headline(task), *(QUANTITIES[name] for name in names)]


class Variable(NamedTuple):
    dims: tuple[str, ...]  # after the batch's
    values: np.ndarray


Summary = dict[str, Variable]


class Result:
    """What has quantities. A subclass can be printed, exported, tabled, plotted and swept."""

    problem: Any  # broadcast to the batch
    pooled = False

    @property
    def task(self) -> str:
        """What made it, which decides its quantities."""
        raise NotImplementedError

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return np.shape(self.problem.means)[:-1]

    def variables(self, keep_runs: bool = False, means: bool = True) -> Summary:
        """Its summary, the numbers of its problem and question, and if asked those of each run."""
        found = summarise(self)
        records = {"true": self.problem, "question": getattr(self, "question", None)}
        for prefix, record in records.items():
            for name, values, by_arm in () if record is None else described_fields(record):
                dims = (POOLED,) * self.pooled + ("arm",) * by_arm
                found[f"{prefix}_{name}"] = Variable(dims, np.asarray(values))
        return (
            found | _run_variables(self, means) if keep_runs and self.task in SIMULATED else found
        )

    def to_xarray(self, *, means: bool = True) -> "xarray.Dataset":
        """A labelled copy, with the dimensions batch_0, ..., run, time, arm and the levels' name.

        Leaving out the empirical `means` saves drawing them for a policy that commits.
        """
        import xarray

        batch = [f"batch_{axis}" for axis in range(len(self.batch_shape))]
        coords, variables = self._coords(), {}
        for name, (dims, values) in self.variables(True, means).items():
            named = [next(iter(coords)) if dim == LEVEL else dim for dim in dims]
            variables[name] = (batch + named, values)
        data = xarray.Dataset(variables, coords, self._attributes())
        numbered = [dim for dim in ("arm", POOLED) if dim in data.dims]
        return data.assign_coords({dim: np.arange(data.sizes[dim]) for dim in numbered})

    def __repr__(self) -> str:
        if not self._has_values:
            return f"{type(self).__name__}(engine={getattr(self, 'engine', None)!r})"
        heading, rows, remarks = self._printed(lambda *numbers: " ± ".join(map(figure, numbers)))
        lines = [
            f"{list(index)} " * bool(index) + ", ".join(map(" ".join, row.items()))
            for index, row in rows.items()
        ]
        return "\n  ".join([heading, *lines, *remarks])

    def _repr_html_(self) -> str | None:
        if not self._has_values:
            return None
        heading, rows, remarks = self._printed(with_error)
        table = [{"": str(list(index))} | row if index else row for index, row in rows.items()]
        return as_html(table, int("" in table[0]), [heading], remarks)

    @property
    def _has_values(self) -> bool:
        """Not under a trace, nor after `jax.tree.map` has put other things in its leaves."""
        leaves = jax.tree.leaves(self)
        are_arrays = all(x is self or hasattr(x, "__array__") for x in leaves)
        return bool(leaves) and are_arrays and not is_traced(leaves)

    def _printed(self, with_stderr: Callable) -> tuple[str, dict[tuple, dict[str, str]], list[str]]:
        """The heading, the cells of the first rows by their index, and what to say under them."""
        final, is_one_run = self._at_horizon(), getattr(self, "runs", None) == 1
        columns = {}
        for name, places in itertools.islice(final._coords().items(), 1):
            columns = {"at round": [places[-1]]} if name == "time" else {name: [places]}
        for quantity in _shown(self.task, _PRINTED.get(self.task, [])):
            found = _measured(final, quantity).values()
            numbers = [x[..., -1] if "time" in dims else x for dims, x in found]
            has_stderr = not (quantity.has_interval or is_one_run)
            columns[quantity.label.removeprefix("mean ")] = numbers if has_stderr else numbers[:1]
        shape = numbers[0].shape

        def cell(numbers: list, index: tuple) -> str:
            value, *stderr = (np.broadcast_to(x, shape)[index] for x in numbers)
            return with_stderr(value, *stderr) if stderr else figure(value)

        rows = {
            index: {label: cell(numbers, index) for label, numbers in columns.items()}
            for index in itertools.islice(np.ndindex(shape), ROWS_SHOWN)
        }
        hidden = math.prod(shape) - ROWS_SHOWN
        remarks = [f"... and {hidden} more"] * (hidden > 0) + [POOL_ADVICE] * is_one_run
        return f"{type(self).__name__}: {self._heading()}", rows, remarks

    def _heading(self) -> str:
        return counted(self.problem.arms, f"{type(self.problem).__name__} arm")

    def _at_horizon(self) -> Self:
        """Without earlier rounds, which are costly to average."""
        return self

    def _measure(self, quantity: Quantity) -> Any:
        """As `Quantity.measure`. A result that keeps no runs has an attribute for each."""
        return getattr(self, quantity.name)

    def _coords(self) -> dict[str, Any]:
        """Of its Dataset. The levels, or else the recorded rounds, come first."""
        return {}

    def _attributes(self) -> dict[str, Any]:
        return {"family": type(self.problem).__name__, "jaxbandit_version": __version__}


def summarise(result: Result) -> Summary:
    """Each quantity of a concrete result, and its errors, in NumPy."""
    result = jax.device_get(result)
    parts = (_measured(result, quantity) for quantity in quantities_of(result.task))
    return {name: variable for part in parts for name, variable in part.items()}


def _measured(result: Result, quantity: Quantity) -> Summary:
    if (found := result._measure(quantity)) is None:
        return {}
    arrays = [np.asarray(x) for x in (found if isinstance(found, tuple) else [found])]
    possible = [LEVEL, quantity.dim] if quantity.dim else [LEVEL]
    dims = tuple(possible[len(possible) + len(result.batch_shape) - arrays[0].ndim :])
    return {name: Variable(dims, x) for name, x in zip((quantity.name, *quantity.errors), arrays)}


def _run_variables(out: Any, means: bool) -> Summary:
    runs, found = ("run", LEVEL)[: -out._run_axis], {}
    time = ("time",) * (out.task == REGRET)
    for name in (*(_CURVES if time else _STOPS), "variances"):
        if (means or name != "means") and (values := getattr(out, name)) is not None:
            own = time if name == "regret" else ("arm",) * (values.ndim - out.valid.ndim)
            found[name] = runs + own, values
    for path, leaf in jax.tree.leaves_with_path(out.observed):
        key = jax.tree_util.keystr(path, simple=True, separator="_")
        name = f"observed_{key}" if path else "observed"
        own = tuple(f"{name}_{axis}" for axis in range(leaf.ndim - out.valid.ndim - len(time)))
        found[name] = runs + time + own, leaf
    for name, values in zip(_TRACE, getattr(out, "trace", None) or ()):
        if values is not None:
            found[name] = ("run", "round", "arm")[: values.ndim - len(out.batch_shape)], values
    return {name: Variable(dims, np.asarray(values)) for name, (dims, values) in found.items()}


def asked_attributes(question: Any, tolerance: Any) -> dict[str, Any]:
    """For a Dataset. Each is left out at its default."""

    def one_if_equal(values: Any) -> np.ndarray:
        values = np.asarray(values)
        return np.asarray(values.flat[0]) if np.all(values == values.flat[0]) else values

    attributes: dict[str, Any] = {}
    if question is not None:
        attributes["question"] = repr(map_own(one_if_equal, question))
    if tolerance is not None:
        attributes["tolerance"] = float(str(np.ravel(tolerance)[0]))
    return attributes
