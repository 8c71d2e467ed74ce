"""The result of the functions of `jaxbandit.rare`."""

import dataclasses
import math
from typing import Any, ClassVar

import numpy as np

from jaxbandit.families.base import Family
from jaxbandit.results.quantities import Quantity, Result
from jaxbandit.results.text import counted, figure, with_error

_ROWS_SHOWN = 12


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RareEstimate(Result):
    """Estimates in float64. Each array is [*batch], or [*batch, L] for a list of L levels.

    Read `reliable` first: where it is false, `value` and `stderr` may be off by any factor.
    """

    problem: Family  # broadcast to the batch
    quantity: str  # the name of the function
    axis: str | None  # "delta", "budget" or "above"
    levels: np.ndarray | None  # [] or [L]
    runs: int  # the fewest behind each estimate, without its pilots
    log_value: np.ndarray  # finite even where `value` is too small for a float64
    relative_error: np.ndarray
    effective_runs: np.ndarray  # as many runs of equal weight would be as precise
    tail_shape: np.ndarray  # the Pareto shape of the largest weights
    unfinished: np.ndarray  # the chance that a run reaches max_rounds
    invalid_runs: np.ndarray
    doubts: np.ndarray  # of str: why an estimate is not reliable, or ""
    _asked: dict[str, Any] = dataclasses.field(default_factory=dict)  # the question and tolerance

    ARRAYS: ClassVar[tuple[str, ...]] = (
        *("value", "stderr", "log_value", "relative_error", "reliable"),
        *("effective_runs", "tail_shape", "unfinished", "invalid_runs"),
    )

    @property
    def value(self) -> np.ndarray:
        """The estimate."""
        return np.exp(self.log_value)

    @property
    def stderr(self) -> np.ndarray:
        """Its standard error; NaN for an event that was never seen."""
        return self.value * self.relative_error

    @property
    def reliable(self) -> np.ndarray:
        """Whether every diagnostic passed."""
        return np.asarray(self.doubts) == ""

    @property
    def delta(self) -> np.ndarray | None:
        """The risks, if they are the levels."""
        return self.levels if self.axis == "delta" else None

    @property
    def budget(self) -> np.ndarray | None:
        """The budgets, if they are the levels."""
        return self.levels if self.axis == "budget" else None

    @property
    def above(self) -> np.ndarray | None:
        """The regrets, if they are the levels."""
        return self.levels if self.axis == "above" else None

    @property
    def task(self) -> str:
        return self.quantity

    def _measure(self, quantity: Quantity) -> np.ndarray:
        """Under the name of the function, an unreliable value is NaN."""
        if quantity.name == self.quantity:
            return np.where(self.reliable, self.value, np.nan)
        return super()._measure(quantity)

    def _coords(self) -> dict[str, Any]:
        return {} if self.axis is None else {self.axis: self.levels}

    def _attributes(self) -> dict[str, Any]:
        return super()._attributes() | {"runs": self.runs, **self._asked}

    def _repr_html_(self) -> None:
        """The text says why an estimate is unreliable, which a table would not."""

    def __repr__(self) -> str:
        batch = f", batch {self.batch_shape}" if self.batch_shape else ""
        arms = counted(self.problem.arms, f"{type(self.problem).__name__} arm")
        places = list(np.ndindex(np.shape(self.log_value)))
        lines = [f"RareEstimate: {self.quantity} from {self.runs} runs on {arms}{batch}"]
        lines += [f"  {self._place(at)}{self._reading(at)}" for at in places[:_ROWS_SHOWN]]
        if hidden := places[_ROWS_SHOWN:]:
            doubtful = sum(not self.reliable[at] for at in hidden)
            lines.append(f"  ... and {len(hidden)} more, of which {doubtful} UNRELIABLE")
        return "\n".join(lines)

    def _place(self, at: tuple[int, ...]) -> str:
        instance, level = at[: len(self.batch_shape)], at[len(self.batch_shape) :]
        place = f"{list(instance)} " if instance else ""
        return (
            place if self.levels is None else f"{place}{self.axis} {figure(self.levels[level])}: "
        )

    def _reading(self, at: tuple[int, ...]) -> str:
        log_value = float(self.log_value[at])
        # Past the range of a float64, the power of ten is written apart.
        power = math.floor(log_value / math.log(10)) if -math.inf < log_value < -650 else 0
        value, suffix = math.exp(log_value - power * math.log(10)), f"e{power}" if power else ""
        if not self.reliable[at]:  # with no error bar, which would be the least credible part
            return f"UNRELIABLE, the runs say {value:.2g}{suffix} but {self.doubts[at]}"
        reading = with_error(value, value * self.relative_error[at])
        reading = f"({reading}){suffix}" if power else reading
        return f"{reading}, from {self.effective_runs[at]:.0f} effective runs"


def labelled_arrays(estimate: RareEstimate) -> dict[str, np.ndarray]:
    """The one that bears the quantity's name holds only what can be relied on."""
    arrays = {estimate.quantity: np.where(estimate.reliable, estimate.value, np.nan)}
    return arrays | {name: np.asarray(getattr(estimate, name)) for name in estimate.ARRAYS}
