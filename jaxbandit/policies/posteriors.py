"""The posteriors of Thompson sampling. Each holds one law for each arm."""

from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from jaxbandit import random
from jaxbandit.core.arrays import some
from jaxbandit.policies.largest_draw import Laws, chances_of_largest
from jaxbandit.random.samplers import beta_log_odds, student

# Nearer than this to 0 or 1, Beta draws are compared by their odds.
_EDGE = 2.0**-12
# The standard deviations beyond which a normal law has no mass that counts.
_REACH = 6.0


class Posterior:
    def draw(self, key: Array) -> Array:
        raise NotImplementedError

    def scores(self, key: Array) -> Array:
        """Anything that is largest where the draw is."""
        return self.draw(key)

    def chances(self) -> Array:
        """In proportion to the chance that each draw is the largest."""
        return chances_of_largest(self._laws())

    def _laws(self) -> Laws:
        raise NotImplementedError


@dataclass
class Beta(Posterior):
    a: Array
    b: Array
    at_least_one: bool

    def draw(self, key: Array) -> Array:
        return random.beta(key, self.a, self.b, at_least_one=self.at_least_one)

    def scores(self, key: Array) -> Array:
        draws = self.draw(key)
        if self.at_least_one:
            return draws
        # A small prior puts many draws within rounding of an edge, where they would tie.
        at_edge = (draws < _EDGE) | (draws > 1 - _EDGE)
        return jnp.where(at_edge, beta_log_odds(key, self.a, self.b), draws)

    def _laws(self) -> Laws:
        """Of the log-odds, seen from the smaller parameter, whose share rounds least."""
        least, both = jnp.minimum(self.a, self.b), self.a + self.b
        share, side = least / both, jnp.where(self.a <= self.b, 1, -1)

        def log_density(offset: Array) -> Array:
            offset = side * offset
            near = jnp.log1p(share * jnp.expm1(offset))
            far = jnp.logaddexp(jnp.log1p(-share), jnp.log(share) + offset)
            return least * offset - both * jnp.where(abs(offset) < 1, near, far)

        return _on_log_scale(self.a / self.b, 1 / self.a + 1 / self.b, log_density)


@dataclass
class Normal(Posterior):
    means: Array
    sigma: Array
    pulls: Array

    def draw(self, key: Array) -> Array:
        noise = random.normal(key, self.pulls.shape)
        return self.means + self.sigma * noise / jnp.sqrt(self.pulls)

    def _laws(self) -> Laws:
        return Laws(self.means, self.sigma / jnp.sqrt(self.pulls), _REACH, lambda z: -z * z / 2)


@dataclass
class Gamma(Posterior):
    shape: Array
    rate: Array

    def draw(self, key: Array) -> Array:
        return random.gamma(key, self.shape, at_least_one=True) / self.rate

    def _laws(self) -> Laws:
        shape = self.shape
        return _on_log_scale(shape / self.rate, 1 / shape, lambda x: _log_gamma_density(shape, x))


@dataclass
class InverseGamma(Posterior):
    shape: Array
    scale: Array
    at_least_one: bool

    def draw(self, key: Array) -> Array:
        gamma = random.gamma(key, self.shape, at_least_one=True)
        if not self.at_least_one:  # a shape that allows it keeps its draw
            gamma = jnp.where(self.shape >= 1, gamma, random.gamma(key, self.shape))
        return self.scale / gamma

    def _laws(self) -> Laws:
        shape = self.shape
        return _on_log_scale(self.scale / shape, 1 / shape, lambda x: _log_gamma_density(shape, -x))


@dataclass
class Student(Posterior):
    means: Array
    scales: Array
    freedom: Array
    improper: Array  # an arm with too few rewards for a posterior comes first

    def draw(self, key: Array) -> Array:
        draws = self.means + self.scales * student(key, self.freedom)
        return jnp.where(self.improper, jnp.inf, draws)

    def chances(self) -> Array:
        return jnp.where(some(self.improper), self.improper, super().chances())

    def _laws(self) -> Laws:
        def log_density(z: Array) -> Array:
            return -(self.freedom + 1) / 2 * jnp.log1p(z * z / self.freedom)

        return Laws(self.means, self.scales, _REACH + 1e4 ** (1 / self.freedom), log_density)


def _on_log_scale(peak: Array, variance: Array, log_density: Callable[[Array], Array]) -> Laws:
    """Laws whose tails fall at least as exp(−|x|/variance), with `variance` that at the peak."""
    deviation = jnp.sqrt(variance)
    widths = jnp.minimum(deviation, 1)
    reaches = (_REACH * deviation + 12 * variance) / widths
    centres = jnp.log(jnp.maximum(peak, 1e-37))
    return Laws(centres, widths, reaches, lambda z: log_density(z * widths))


def _log_gamma_density(shape: Array, offset: Array) -> Array:
    return shape * (offset - jnp.expm1(offset))
