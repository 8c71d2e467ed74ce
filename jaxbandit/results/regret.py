"""The result of `simulate`."""

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxbandit.core.arrays import is_traced, namespace
from jaxbandit.core.errors import expecting_nans
from jaxbandit.core.platforms import enable_x64
from jaxbandit.engine.skipped_rewards import final_means
from jaxbandit.engine.tasks.committed import Remainder
from jaxbandit.results.base import Result
from jaxbandit.results.estimate import Estimate, at_least, quantiles
from jaxbandit.results.lock_ins import LockIn
from jaxbandit.results.unseen import LEAST_STDERR, Seen, least_error

if TYPE_CHECKING:
    import xarray


class Trace(NamedTuple):
    """Every pull, in order: [*batch, runs, horizon]."""

    arms: Array
    rewards: Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RegretResult(Result):
    """Regret curves, and each run's state at the horizon.

    An average is NaN for an instance with a run that is not `valid`.
    """

    times: Array  # [P]
    regret: Array  # [*batch, runs, P]: the sum of each round's gap
    trace: Trace | None
    _means: Array | Remainder
    _fixed_arm_regret: Array | None = None
    _lock_in: LockIn | None = None

    @property
    def means(self) -> Array:
        """The empirical means: [*batch, runs, K], NaN for an arm never pulled.

        For a policy that commits, the first reading draws the rewards of the rounds since.
        """
        if not isinstance(self._means, Remainder):
            return self._means
        if (means := vars(self).get("_final_means")) is None:
            with enable_x64(self.regret.dtype == np.float64), expecting_nans():
                means = final_means(self._means, self.engine)
        if not is_traced(means):
            vars(self)["_final_means"] = means
        return means

    @property
    def mean_regret(self) -> Array:
        """[*batch, P]"""
        return self._average(self.regret, self._sound, -2).value

    @property
    def stderr(self) -> Array:
        """The standard error of `mean_regret`: [*batch, P].

        For a policy that commits or is greedy, it allows for lock-ins too rare for these runs.
        """
        found = self._average(self.regret, self._sound, -2)
        return at_least(found, self._least_error(found.value)).stderr

    @property
    def error_rate(self) -> Array:
        """The share of runs that recommend an arm that is not a best one: [*batch]."""
        return self._average(self._lost > 0, self.valid, -1).value

    @property
    def simple_regret(self) -> Array:
        """The mean gap of the recommended arm: [*batch]."""
        return self._average(self._lost, self.valid, -1).value

    def against_best_fixed_arm(self) -> "RegretResult":
        """The same runs, with regret against the one arm that has been best in total so far.

        It differs only on arms that change, where it can be negative.
        """
        if self._fixed_arm_regret is None:
            return self
        return dataclasses.replace(self, regret=self._fixed_arm_regret)

    def error_interval(self, confidence: float = 0.95) -> tuple[Array, Array]:
        """Wilson's interval for `error_rate`."""
        return self._proportion_interval(self._lost > 0, self.valid, -1, confidence)

    def quantiles(self, levels: Any = (0.05, 0.5, 0.95)) -> Array:
        """Quantiles of regret over runs: [*batch, Q, P], or [*batch, P] for one level."""
        return quantiles(self.regret, self._sound, levels, -2)

    def difference(self, other: "RegretResult") -> Estimate:
        """This mean regret minus the other's, paired run by run: [*batch, P]."""
        self._require_paired(other, self.times, "times")
        xp = namespace(self, other)
        differences = xp.asarray(self.regret) - xp.asarray(other.regret)
        found = self._average(differences, self._sound & other._sound, -2)
        return at_least(found, *(x._least_error(x.mean_regret) for x in (self, other)))

    def to_xarray(self, *, means: bool = True) -> "xarray.Dataset":
        """A labelled copy, with the dimensions batch_0, ..., run, time and arm.

        Leaving out the empirical `means` saves drawing them for a policy that commits.
        """
        found = self._average(self.regret, self._sound, -2)
        least = self._least_error(found.value)
        variables = {
            "mean_regret": (found.value, ("time",)),
            "stderr": (at_least(found, least).stderr, ("time",)),
            **({LEAST_STDERR: (least, ("time",))} if np.any(least) else {}),
            "error_rate": (self.error_rate, ()),
            "simple_regret": (self.simple_regret, ()),
            "regret": (self.regret, ("run", "time")),
            "pulls": (self.pulls, ("run", "arm")),
            **({"means": (self.means, ("run", "arm"))} if means else {}),
            "recommended": (self.recommended, ("run",)),
            "valid": (self.valid, ("run",)),
            **self._observed_variables(("run", "time")),
        }
        coords = {"time": self._times}
        if self.trace is not None:
            coords["round"] = np.arange(1, self._times[-1] + 1)
            variables["trace_arms"] = (self.trace.arms, ("run", "round"))
            variables["trace_rewards"] = (self.trace.rewards, ("run", "round"))
        if (chances := getattr(self.trace, "probabilities", None)) is not None:
            variables["trace_probabilities"] = (chances, ("run", "round", "arm"))
        return self._dataset(variables, coords)

    @property
    def _times(self) -> Array:
        """`times` without the axes that an outer vmap adds."""
        return namespace(self.times).asarray(self.times).reshape(-1, self.times.shape[-1])[0]

    @property
    def _sound(self) -> Array:
        return namespace(self.valid).asarray(self.valid)[..., None]

    def _least_error(self, mean: Array) -> Array:
        """For the mean regret at the last recorded rounds, as many as it has."""
        if self._lock_in is None:
            return np.zeros(mean.shape, mean.dtype)
        times = self._times[-mean.shape[-1] :]
        seen = Seen(mean, self.error_rate, self.simple_regret)
        arms = self.last_arms
        return least_error(self._lock_in, arms, times, seen, self.runs, self.pooled, self._gaps)

    def _summary(self) -> dict[str, Array]:
        final = self._average(np.asarray(self.regret)[..., -1:], self._sound, -2)
        value, stderr = np.asarray(at_least(final, self._least_error(final.value)))[..., 0]
        label = f"at round {self._times[-1]}, regret"
        return {label: value, "±": stderr, "error rate": self.error_rate}


def played_stats(result: RegretResult) -> tuple[Array, Array]:
    """The pulls and means of the rounds that can have affected regret."""
    if isinstance(result._means, Remainder):
        return result._means.stats.pulls, result._means.stats.means
    return result.pulls, result._means
