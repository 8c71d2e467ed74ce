"""Running sums and variances that do not drift. A plain float32 sum stops growing at 2²⁴ terms."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arrays import compensated_sum, float_dtype


class Sum(NamedTuple):
    """Kahan's compensated sum."""

    value: Array
    residue: Array  # what rounding has kept out of the value

    @classmethod
    def zeros(cls, *shape: int) -> "Sum":
        zeros = jnp.zeros(shape, float_dtype())
        return cls(zeros, zeros)

    def plus(self, term: Array) -> "Sum":
        return Sum(*compensated_sum(self.value, self.residue, term))

    def scaled(self, factor: Array) -> "Sum":
        """The change waits in the residue for the next `plus`: a product would round it away."""
        return Sum(self.value, factor * self.residue + (factor - 1) * self.value)


class Spread(NamedTuple):
    """Welford's recurrence for each arm. Equal rewards give exactly no spread."""

    centres: Sum  # the means, to twice the working precision
    squares: Sum  # of the deviations from them

    @classmethod
    def zeros(cls, arms: int) -> "Spread":
        return cls(Sum.zeros(arms), Sum.zeros(arms))

    def counting(self, pulled: Array, reward: Array, pulls: Array, sign: int = 1) -> "Spread":
        """With one reward more, or one less if `sign` is −1, which leaves its arm `pulls`."""
        deviation = jnp.where(pulled, (reward - self.centres.value) - self.centres.residue, 0)
        step = deviation * (sign / pulls)
        squares = self.squares.plus(sign * deviation * (deviation - step))
        return Spread(self.centres.plus(step), squares)
