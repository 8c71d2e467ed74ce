"""What regret and identification results share."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from jax import Array

from jaxbandit.core.arguments import broadcast_named
from jaxbandit.core.arrays import is_traced, namespace
from jaxbandit.core.errors import ResultWarning, expecting_nans, warn
from jaxbandit.core.names import names_of
from jaxbandit.core.records import static
from jaxbandit.families.base import Family, gaps
from jaxbandit.random.streams import STREAM_VERSION
from jaxbandit.results import display, export, pooling
from jaxbandit.results.estimate import Estimate, average, chance_interval, reported
from jaxbandit.results.numbers import counted
from jaxbandit.results.origin import Origin

if TYPE_CHECKING:
    import pandas
    import xarray


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    """Shapes are given without the axis of risks that a list of them adds after `runs`."""

    problem: Any  # broadcast to the batch, and then to the instances of a pooled result
    pulls: Array  # [*batch, runs, K]
    recommended: Array  # [*batch, runs]
    valid: Array  # [*batch, runs]
    observed: Any
    variances: Array | None = None  # [*batch, runs, K], with `variances=True`
    _origin: Origin | None = None
    _last_arms: Family | None = None
    _fine_gaps: Array | None = None
    engine: str = static()
    engine_reason: str = static()
    devices: int = static()
    stream_version: int = static(STREAM_VERSION)
    pooled: bool = static(False)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return np.shape(self.last_arms.means)[: -1 - self.pooled]

    @property
    def last_arms(self) -> Family:
        """The arms by which a recommendation is judged: those of the last round, if they change."""
        return self.problem if self._last_arms is None else self._last_arms

    @property
    def names(self) -> tuple[str, ...] | None:
        """The arms' names, if they have any."""
        return names_of(self.last_arms)

    @property
    def runs(self) -> int:
        return self.valid.shape[len(self.batch_shape)]

    def pool(self, axis: int | tuple[int, ...] | None = None) -> Self:
        """The batch's instances as one sample, or those along some of its axes.

        Their runs lie end to end, instance by instance. Standard errors and intervals count the
        instances, so they cover the draw of those as well as the noise.
        """
        return pooling.pooled(self, axis)

    def to_xarray(self) -> "xarray.Dataset":
        raise NotImplementedError

    def to_pandas(self, **options: Any) -> "pandas.DataFrame":
        """A row for each run as it ended, and for each of a list of risks or budgets.

        What an arm has takes a column for each, as in `pulls_0`, or `pulls_control` by its name.
        The options are those of `to_xarray`.
        """
        return export.frame(self.to_xarray(**options))

    def __repr__(self) -> str:
        return display.as_text(self)

    def _repr_html_(self) -> str | None:
        return display.as_html(self)

    def _summary(self) -> dict[str, Array]:
        raise NotImplementedError

    @property
    def _instances(self) -> int:
        """How many share the axis of runs."""
        return np.shape(self.last_arms.means)[-2] if self.pooled else 1

    @property
    def _gaps(self) -> Array:
        return gaps(self.last_arms) if self._fine_gaps is None else self._fine_gaps

    @property
    def _lost(self) -> Array:
        return recommended_gaps(self._gaps, self.recommended)

    def _average(self, samples: Array, sound: Array, axis: int) -> Estimate:
        value, stderr = average(samples, sound, axis, self._instances)
        return Estimate(value, self._if_independent(stderr))

    def _proportion_interval(
        self, happened: Array, sound: Array, axis: int, confidence: float
    ) -> tuple[Array, Array]:
        low, high = chance_interval(happened, sound, axis, confidence, self._instances)
        return self._if_independent(low), self._if_independent(high)

    @expecting_nans()
    def _if_independent(self, error: Array) -> Array:
        if not self.pooled or self._origin is None:
            return error
        is_shared = pooling.shares_noise(self._origin.streams)
        return reported(namespace(error, is_shared).where(is_shared, np.nan, error))

    def _require_paired(self, other: Any, mine: Array, theirs: str) -> None:
        if type(other) is not type(self):
            raise TypeError(f"other must be a {type(self).__name__}, got {type(other).__name__}")
        if other._instances != self._instances:
            raise ValueError(
                f"cannot pair the runs of {counted(self._instances, 'instance')} with those of "
                f"{other._instances}: pool() both results alike"
            )
        if other.runs != self.runs:
            raise ValueError(f"cannot pair {self.runs} runs with {other.runs}")
        broadcast_named({"this batch": self.batch_shape, "the other's": other.batch_shape})
        others = getattr(other, theirs)
        if mine.shape != others.shape or not (
            is_traced(mine, others) or np.array_equal(mine, others)
        ):
            raise ValueError(f"cannot pair results that differ in their {theirs}")

    def _dataset(self, variables: dict[str, tuple], coords: dict[str, Any]) -> "xarray.Dataset":
        return export.dataset(self, variables, coords)

    def _observed_variables(self, dims: tuple[str, ...]) -> dict[str, tuple]:
        return export.observed_variables(self.observed, len(self.batch_shape), dims)


def fine_gaps(arms: Any) -> Array | None:
    """Those of arms in float64, whose means lose them if `jit` rounds the result."""
    return gaps(arms) if arms.means.dtype == np.float64 else None


def recommended_gaps(by_arm: Array, recommended: Array) -> Array:
    """The gap of each recommended arm, from gaps that are broadcast to the batch."""
    xp = namespace(by_arm, recommended)
    by_arm = xp.asarray(by_arm)
    arms = xp.clip(xp.asarray(recommended), 0, by_arm.shape[-1] - 1)
    flat = arms.reshape(*by_arm.shape[:-1], -1)
    return xp.take_along_axis(by_arm, flat, axis=-1).reshape(arms.shape)


def warn_of_invalid_runs(valid: Array) -> None:
    for doubt in invalid_runs(valid):
        warn(doubt)


def invalid_runs(valid: Array) -> Iterator[ResultWarning]:
    if not is_traced(valid) and not np.all(valid):
        yield ResultWarning(
            f"{np.size(valid) - np.count_nonzero(valid)} of {np.size(valid)} runs are not valid (a "
            "NaN index or reward, an arm out of range, or means that leave their range), so "
            "their instances' means are NaN",
            "invalid",
        )
