"""The result of `identify`."""

import dataclasses
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import Array

from jaxbandit.core.arrays import COUNT, namespace
from jaxbandit.results.base import Result
from jaxbandit.results.estimate import Estimate, at_least, quantiles, unseen_share

if TYPE_CHECKING:
    import xarray


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class IdentificationResult(Result):
    """Stopping times, and each run's state when it stopped.

    A list of D risks or budgets adds an axis after `runs`, and at the end of each average.
    """

    delta: Array  # [] or [D]; None under a budget
    budget: Array | None = None  # [] or [D]
    question: Any = None  # broadcast to the batch; None for the default, the best arm
    tolerance: Array | None = None
    means: Array  # [*batch, runs, K]: NaN for an arm never pulled
    stopping_time: Array  # [*batch, runs]: `max_rounds` where not `stopped`
    stopped: Array  # [*batch, runs]
    correct: Array  # [*batch, runs]: the answer orders no pair wrongly by more than the tolerance
    _answer: Array | None = None  # None where it is the recommended arm

    @property
    def answer(self) -> Array:
        """For each arm, whether the run's answer names it: [*batch, runs, K]."""
        if self._answer is not None:
            return self._answer
        return self.recommended[..., None] == np.arange(self.pulls.shape[-1], dtype=COUNT)

    @property
    def mean_stopping_time(self) -> Array:
        """[*batch]; NaN for an instance with a run that has not stopped."""
        return self._average(self.stopping_time, self.stopped, self._run_axis).value

    @property
    def stderr(self) -> Array:
        """The standard error of `mean_stopping_time`, or under a budget of `error_rate`."""
        if self.budget is not None:
            errors = self._average(self._wrong, self.valid, self._run_axis)
            return at_least(errors, unseen_share(errors.value, self.runs)).stderr
        return self._average(self.stopping_time, self.stopped, self._run_axis).stderr

    @property
    def error_rate(self) -> Array:
        """The share of all runs that stopped and were wrong: [*batch]."""
        return self._average(self._wrong, self.valid, self._run_axis).value

    @property
    def stop_rate(self) -> Array:
        """The share of runs that stopped: [*batch]. On equal arms, the false positive rate."""
        return self._average(self.stopped, self.valid, self._run_axis).value

    @property
    def simple_regret(self) -> Array:
        """The mean gap of the recommended arm: [*batch]."""
        return self._average(self._lost, self.valid, self._run_axis).value

    def error_interval(self, confidence: float = 0.95) -> tuple[Array, Array]:
        """Wilson's interval for `error_rate`."""
        return self._proportion_interval(self._wrong, self.valid, self._run_axis, confidence)

    def quantiles(self, levels: Any = (0.05, 0.5, 0.95)) -> Array:
        """Quantiles of the stopping time, in place of the run axis. NaN past a capped run."""
        xp = namespace(self)
        times = xp.where(xp.asarray(self.stopped), xp.asarray(self.stopping_time), np.inf)
        return quantiles(times, self.valid, levels, self._run_axis)

    def difference(self, other: "IdentificationResult") -> Estimate:
        """This mean stopping time minus the other's, paired run by run: [*batch].

        Under a budget, it is the difference of the error rates.
        """
        if getattr(other, "_goal", self._goal) != self._goal:
            raise ValueError("cannot pair a result at a fixed risk with one within a budget")
        self._require_paired(other, getattr(self, self._goal), self._goal)
        xp = namespace(self, other)
        if self.budget is None:
            mine, theirs = (xp.asarray(x.stopping_time) for x in (self, other))
        else:
            mine, theirs = (xp.asarray(x._wrong, COUNT) for x in (self, other))
        stopped = xp.asarray(self.stopped) & xp.asarray(other.stopped)
        found = self._average(mine - theirs, stopped, self._run_axis)
        if self.budget is None:
            return found
        return at_least(found, *(unseen_share(x.error_rate, x.runs) for x in (self, other)))

    def to_xarray(self) -> "xarray.Dataset":
        """A labelled copy, with the dimensions batch_0, ..., run, delta or budget, and arm."""
        risk = (self._goal,) * self._has_risk_axis
        averages = ("mean_stopping_time", "stderr", "error_rate", "stop_rate", "simple_regret")
        by_run = ("stopping_time", "stopped", "recommended", "correct", "valid")
        by_arm = ("pulls", "means", "answer")
        variables = {
            **{name: (getattr(self, name), risk) for name in averages},
            **{name: (getattr(self, name), ("run", *risk)) for name in by_run},
            **{name: (getattr(self, name), ("run", *risk, "arm")) for name in by_arm},
            **self._observed_variables(("run", *risk)),
        }
        return self._dataset(variables, {self._goal: self._goals})

    @property
    def _wrong(self) -> Array:
        """A capped run has made no claim."""
        xp = namespace(self.correct, self.stopped)
        return xp.asarray(self.stopped) & ~xp.asarray(self.correct)

    @property
    def _has_risk_axis(self) -> bool:
        return self.valid.ndim > len(self.batch_shape) + 1

    @property
    def _run_axis(self) -> int:
        return -2 if self._has_risk_axis else -1

    @property
    def _goal(self) -> str:
        return "delta" if self.budget is None else "budget"

    @property
    def _goals(self) -> np.ndarray:
        """The budgets, or the risks as they were typed: 0.1, not the float32 nearest to it."""
        shape = self.valid.shape[-1:] if self._has_risk_axis else ()
        goals = np.asarray(getattr(self, self._goal)).reshape(-1, *shape)[0]
        return goals.astype(str).astype(float) if self.budget is None else goals

    def _summary(self) -> dict[str, Array]:
        errors = self.error_rate
        goals = {self._goal: np.broadcast_to(self._goals, errors.shape)}
        if self.budget is not None:
            return goals | {"error rate": errors, "simple regret": self.simple_regret}
        times = {"stopping time": self.mean_stopping_time, "±": self.stderr}
        return goals | times | {"error rate": errors, "stop rate": self.stop_rate}
