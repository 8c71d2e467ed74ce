"""Russian roulette: runs that no longer matter are dropped, and the survivors count for them.

A run survives with a chance p that depends only on its past, and its weight is then divided by p.
So every expectation stays what it was.
"""

import math

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arrays import as_float
from jaxbandit.core.records import Record
from jaxbandit.random import uniform

# Far above the spacing of uniform draws, so that a run survives with just the chance intended.
_LEAST_CHANCE = 1 / 8


class Roulette(Record):
    """A run lives on with a chance of its weight over the floor, or of `patience` over its age."""

    log_floor: float = -math.inf
    patience: float = math.inf

    def spun(self, boost: Array, log_weight: Array, t: Array, key: Array) -> Array:
        """The next `boost`: one over the chance of having survived so far, or 0 once dropped."""
        deserved = jnp.fmin(jnp.exp(log_weight - self.log_floor), self.patience / as_float(t))
        chance = jnp.clip(deserved * boost, _LEAST_CHANCE, 1)
        return jnp.where((chance == 1) | (uniform(key) < chance), boost / chance, 0)
