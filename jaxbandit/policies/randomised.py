"""Policies that explore at a fixed rate."""

from collections.abc import Iterator

import jax.numpy as jnp
from jax import Array

from jaxbandit.core.arguments import Condition, positive
from jaxbandit.core.arrays import as_float, largest, total
from jaxbandit.policies.base import RandomisedPolicy
from jaxbandit.policies.setting import Setting
from jaxbandit.policies.stats import Stats


class EpsilonGreedy(RandomisedPolicy):
    """A uniformly random arm with probability `epsilon`, otherwise the empirical best.

    >>> import jaxbandit as jb
    >>> jb.EpsilonGreedy(epsilon=[0.01, 0.1]).batch_shape
    (2,)
    """

    epsilon: float = 0.1

    shift_invariant = True

    def conditions(self) -> Iterator[Condition]:
        yield (self.epsilon >= 0) & (self.epsilon <= 1), "epsilon must be in [0, 1]", self.epsilon

    def weights(self, setting: Setting, stats: Stats) -> Array:
        best = as_float(stats.means == largest(stats.means))
        return self.epsilon / setting.arms + best * ((1 - self.epsilon) / total(best))

    def _key_revision(self) -> int:
        """Before revision 1, rounding distorted chances this small."""
        return int(0 < self.epsilon < 1e-3)


class Softmax(RandomisedPolicy):
    """Draws an arm with probability proportional to exp(m / temperature).

    >>> import jaxbandit as jb
    >>> jb.Softmax(temperature=0.05)
    Softmax(temperature=0.05)
    """

    temperature: float = 0.1

    shift_invariant = True

    def conditions(self) -> Iterator[Condition]:
        yield from positive(temperature=self.temperature)

    def weights(self, setting: Setting, stats: Stats) -> Array:
        return jnp.exp((stats.means - largest(stats.means)) / self.temperature)

    def _key_revision(self) -> int:
        """Before revision 1, rounding distorted the tiny chance that a wide gap gives."""
        return 1
