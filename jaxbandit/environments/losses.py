"""Regret on arms that change, added up round by round."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arrays import at_arm, compensated_sum, float_dtype, largest
from jaxbandit.families import Family


class Losses(NamedTuple):
    """Each is a sum, and what rounding has kept out of it."""

    to_the_best: tuple[Array, Array]  # of each round
    to_each_arm: tuple[Array, Array]  # [K]

    @classmethod
    def none_yet(cls, arms: int) -> "Losses":
        zero, zeros = jnp.zeros((), float_dtype()), jnp.zeros(arms, float_dtype())
        return cls((zero, zero), (zeros, zeros))

    def add(self, arms: Family, arm: Array) -> "Losses":
        got = at_arm(arms.means, arm)
        return Losses(
            compensated_sum(*self.to_the_best, largest(arms.means) - got),
            compensated_sum(*self.to_each_arm, arms.means - got),
        )

    @property
    def dynamic_regret(self) -> Array:
        return self.to_the_best[0]

    @property
    def fixed_arm_regret(self) -> Array:
        return largest(self.to_each_arm[0])
