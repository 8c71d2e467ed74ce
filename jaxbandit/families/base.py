"""What a family of arms is."""

import math
from collections.abc import Iterator
from typing import ClassVar, Self, TypeVar

import numpy as np
from jax import Array

from jaxbandit.core.arguments import Condition, broadcast_named, is_table
from jaxbandit.core.arrays import at_arm, float_dtype, is_traced
from jaxbandit.core.records import (
    Record,
    advising,
    map_fields,
    numeric_fields,
    per_arm,
    with_fields,
)
from jaxbandit.families.mistakes import warn_of_one_armed_batch
from jaxbandit.families.precision import is_blurred, loses_gaps

F = TypeVar("F", bound="Family")


class Family(Record):
    """Arms of one kind, known by their means.

    With `means`, of shape [*batch, K], it is a problem. Without, it is what a policy may know:
    the kind of arm and parameters such as σ. A subclass writes `sample`, and `kl` and `variance`
    for the policies and bounds that use them.
    """

    means: Array = per_arm(default=None)

    # The arms' names, if `means` came as a dict, a Series or a frame.
    names = None

    reward_range: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    # Whether a reward x has score (x − µ) / variance(µ). Subclasses do not inherit the promise.
    exponential_family: ClassVar[bool] = False
    # True if a policy that assumes this family reads `stats.variances`.
    reads_variances: ClassVar[bool] = False
    # True if an unbounded `reward_range` says only that the range is not known.
    range_is_unknown: ClassVar[bool] = False

    def sample(self, key: Array) -> Array:
        """One reward. Here every field holds the number of a single arm."""
        raise TypeError(f"{type(self).__name__} must define sample(self, key)")

    def kl(self, p: Array, q: Array) -> Array:
        """The divergence d(p, q) between arms of means p and q, elementwise."""
        raise TypeError(
            f"{type(self).__name__} arms have no divergence. Let the policy assume a family: "
            "family=Bounded(low, high) for a known range, or family=UnknownVariance() if it can "
            "learn the variance. A family of your own must define kl(self, p, q) for this use"
        )

    def variance(self, mean: Array) -> Array:
        """The variance of a reward, elementwise."""
        raise TypeError(f"{type(self).__name__} must define variance(self, mean) for this use")

    @property
    def scale(self) -> Array | None:
        """The sub-Gaussian scale, if there is one. Hoeffding's lemma gives it for a range."""
        low, high = self.reward_range
        return (high - low) / 2 if math.isfinite(high - low) else None

    @property
    def family(self) -> Self:
        """This problem without its means."""
        return with_fields(self, means=None)

    @property
    def arms(self) -> int:
        """The number of arms."""
        if self.means is None or np.ndim(self.means) == 0:
            raise ValueError(
                f"the problem has no arms: give a list of means, as in {type(self).__name__}"
                "([0.6, 0.4])"
            )
        return self._per_arm_shape()[-1]

    def admits(self, mean: Array) -> Array:
        """Whether an arm can have this mean, elementwise."""
        low, high = self.reward_range
        return (mean >= low) & (mean <= high) & (abs(mean) < math.inf)

    def conditions(self) -> Iterator[Condition]:
        if self.means is not None:
            yield self.admits(self.means), f"means must be {self._admitted()}", self.means

    def _admitted(self) -> str:
        low, high = self.reward_range
        return f"finite numbers in [{low:g}, {high:g}], not NaN"

    def _convert_fields(self) -> None:
        given = self.means
        super()._convert_fields()
        # A table has had its own warning.
        if self.means is not None and not is_traced(self.means) and not is_table(given):
            warn_of_one_armed_batch(self)

    def _is_blurred(self) -> bool:
        return self.means is not None and is_blurred(self)

    @property
    def _noise(self) -> Array:
        """About how far rewards stray. Where nothing says, about as far as the means differ."""
        return np.ptp(self.means) or 1

    def _check(self) -> None:
        if self.means is not None and np.size(self.means) == 0:
            raise ValueError(f"{type(self).__name__}: means is empty, so there are no arms")
        self._per_arm_shape()
        super()._check()
        if float_dtype() == np.float32 and loses_gaps(self):
            vars(self)["_lost_in_float32"] = True

    def _per_arm_shape(self) -> tuple[int, ...]:
        with advising(self):
            return broadcast_named(
                {name: np.shape(leaf) for name, leaf, by_arm in numeric_fields(self) if by_arm}
            )


def one_arm(family: F, arm: Array) -> F:
    """The family of one arm."""
    return map_fields(
        lambda _, leaf, by_arm: at_arm(leaf, arm) if by_arm and np.ndim(leaf) else leaf, family
    )


def gaps(problem: Family) -> Array:
    return problem.means.max(axis=-1, keepdims=True) - problem.means
