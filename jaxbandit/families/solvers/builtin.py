"""The solvers of the built-in divergences."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arrays import float_dtype
from jaxbandit.families.divergence import exponential_kl, gaussian_kl, poisson_kl
from jaxbandit.families.solvers.general import Solvers
from jaxbandit.families.solvers.largest_bound import upper_bound_scores
from jaxbandit.families.solvers.roots import TINY, at_least, bernoulli_distance, log_ratio_root


class BernoulliSolvers(Solvers):
    def step(self, mean: Array, step: Array) -> Array:
        return _poisson_step(mean, step) + _poisson_step(1 - mean, -step)

    def upper_scores(self, means: Array, levels: Array) -> Array:
        return upper_bound_scores(means, levels)

    def _search(self, mean: Array, level: Array, upper: bool) -> Array:
        near, far = (mean, 1 - mean) if upper else (1 - mean, mean)
        y = bernoulli_distance(near, far, level)
        return mean - far * jnp.expm1(-y) if upper else mean * jnp.exp(-y)


class BoundedSolvers(BernoulliSolvers):
    def step(self, mean: Array, step: Array) -> Array:
        return super().step(self.family.to_unit(mean), step / (self.family.high - self.family.low))

    def upper_scores(self, means: Array, levels: Array) -> Array:
        return super().upper_scores(self.family.to_unit(means), levels)

    def _search(self, mean: Array, level: Array, upper: bool) -> Array:
        return self.family.from_unit(super()._search(self.family.to_unit(mean), level, upper))


class GaussianSolvers(Solvers):
    @property
    def sigma(self) -> Array:
        return self.family.sigma

    def step(self, mean: Array, step: Array) -> Array:
        return gaussian_kl(step, self.sigma)

    def _search(self, mean: Array, level: Array, upper: bool) -> Array:
        width = self.sigma * jnp.sqrt(2 * level)
        width = jnp.where(jnp.isposinf(level) & (self.sigma == 0), 0, width)
        return mean + width if upper else mean - width


class PoissonSolvers(Solvers):
    def step(self, mean: Array, step: Array) -> Array:
        return _poisson_step(mean, step)

    def _search(self, mean: Array, level: Array, upper: bool) -> Array:
        s = log_ratio_root(jnp.clip(level / at_least(mean, TINY), TINY**2, 1e30), upper)
        return mean + level + mean * s if upper else mean * jnp.exp(s)


class ExponentialSolvers(Solvers):
    def step(self, mean: Array, step: Array) -> Array:
        return exponential_kl(mean, _moved(mean, step), step)

    def _search(self, mean: Array, level: Array, upper: bool) -> Array:
        return mean * jnp.exp(-log_ratio_root(jnp.minimum(level, 1e30), not upper))


def _poisson_step(mean: Array, step: Array) -> Array:
    return poisson_kl(mean, _moved(mean, step), step)


def _moved(mean: Array, step: Array) -> Array:
    """mean + step, which rounding must not carry onto the edge, where divergences are infinite."""
    return jnp.maximum(mean + step, mean * np.finfo(float_dtype()).epsneg)
