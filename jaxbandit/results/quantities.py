"""The quantities that results measure, each defined once.

Printing, exports, tables, plots, sweeps and the command all take them from here. To add a summary,
add a `Quantity` to `_DEFINITIONS`. Sweeps store it by its name, and cells that were stored without
it are NaN in it.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxbandit.core.arrays import float_dtype
from jaxbandit.core.precision import precise
from jaxbandit.results.text import figure, with_error, with_interval

# A task says what made a result: `simulate`, `identify` at a risk or within a budget, or one of the
# functions of `jaxbandit.rare`.
REGRET, AT_RISK, BUDGET = "regret", "identification", "budget"
SIMULATED = (REGRET, AT_RISK, BUDGET)
RARE = RARE_ERROR, RARE_TAIL, RARE_REGRET = "error_probability", "regret_tail", "mean_regret"
IDENTIFYING = (AT_RISK, BUDGET, RARE_ERROR)  # those that answer a question

# The standard error that unseen lock-ins allow. Paired differences of the runs need it.
LEAST_STDERR = "least_stderr"
# True where the final standard error is that one.
FEW_LOCK_INS = "few_lock_ins"
# The same flag in stores of earlier releases, whose standard error left the lock-ins out.
FEW_COMMITMENTS = "few_wrong_commitments"
# True where the runs took leaps.
LEAPT = "leapt"
# A sweep's cell that lacks one of these has 0 and not NaN, which as a flag would be true.
ZERO_IF_ABSENT = ("reliable", FEW_LOCK_INS, FEW_COMMITMENTS, LEAST_STDERR, LEAPT)

_STDERR, _INTERVAL = ("stderr",), ("error_low", "error_high")
_DIAGNOSTICS = ("relative_error", "reliable", "effective_runs", "tail_shape", "unfinished")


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
        label = self.short if short and self.short else self.label
        return f"{label} [95%]" if self.has_interval else label

    def text(self, row: Mapping[str, Any]) -> str:
        """Its value in a row of variables, with its error. A value that is missing is a dash."""
        value, *errors = (row.get(name, math.nan) for name in (self.name, *self.errors))
        if self.has_interval:
            return with_interval(value, *errors)
        return with_error(value, *errors) if errors else figure(value, self.digits)


@precise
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
    Quantity("error_probability", (RARE_ERROR,), errors=_STDERR),
    Quantity("regret_tail", (RARE_TAIL,), errors=_STDERR, title="probability of more regret"),
    Quantity(
        "mean_regret",
        (REGRET, RARE_REGRET),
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
    # Of min(τ, max_rounds). Only an exact result has it, where some run is nearly always capped.
    Quantity("mean_rounds", (AT_RISK,), lambda out: None, unit="pulls", digits=6),
    Quantity("median_stopping_time", (AT_RISK,), lambda out: out.quantiles(0.5), short="median"),
    Quantity("q95_stopping_time", (AT_RISK,), lambda out: out.quantiles(0.95), short="95%"),
    Quantity("stop_rate", (AT_RISK,), direction=1),
    Quantity("capped_runs", (AT_RISK,), _count_of(lambda x: x.valid & ~x.stopped), short="capped"),
    Quantity("error_rate", SIMULATED, lambda x: (x.error_rate, *x.error_interval()), _INTERVAL),
    Quantity("simple_regret", SIMULATED, unit="reward units", digits=3),
    Quantity("value", RARE, errors=_STDERR),
    *(Quantity(name, RARE, direction=0, digits=3) for name in ("stderr", "log_value")),
    *(Quantity(name, RARE, direction=0, digits=3) for name in _DIAGNOSTICS),
    Quantity("invalid_runs", SIMULATED + RARE, _count_of(lambda out: ~out.valid)),
    Quantity("mean_pulls", SIMULATED, lambda x: _mean_by_arm(x, x.pulls), dim="arm", direction=0),
    Quantity(
        "mean_variances", SIMULATED, lambda x: _mean_by_arm(x, x.variances), dim="arm", direction=0
    ),
    Quantity(FEW_LOCK_INS, (REGRET,), lambda out: out._few_lock_ins(), direction=0),
)
QUANTITIES = {quantity.name: quantity for quantity in _DEFINITIONS}

# What is shown after a task's headline, by a printed result and by the command.
PRINTED = {REGRET: ["error_rate"], AT_RISK: ["error_rate", "stop_rate"], BUDGET: ["simple_regret"]}
_QUANTILES = ["median_stopping_time", "q95_stopping_time"]
_COLUMNS = PRINTED | {AT_RISK: [*_QUANTILES, *PRINTED[AT_RISK], "capped_runs"]}


def quantities_of(task: str) -> list[Quantity]:
    return [quantity for quantity in QUANTITIES.values() if task in quantity.tasks]


def headline(task: str) -> Quantity:
    """The quantity that a task is about, by which policies are compared."""
    return quantities_of(task)[0]


def columns(task: str, row: Mapping[str, Any]) -> dict[str, str]:
    """A row of a task's variables as the cells of the command's table, by their headings."""
    if task in RARE:
        text = QUANTITIES["value"].text(row)
        text = text if row["reliable"] else f"unreliable ({figure(row['value'], 1)}?)"
        return {headline(task).label: text, "effective runs": figure(row["effective_runs"], 3)}
    names = [headline(task).name, *row.keys() & {"mean_fixed_arm_regret"}, *_COLUMNS[task]]
    return {QUANTITIES[name].heading(short=True): QUANTITIES[name].text(row) for name in names}
