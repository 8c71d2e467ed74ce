"""The solvers that need nothing of a family but its `kl`."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.families.base import Family
from jaxbandit.families.solvers.roots import TINY

Method = TypeVar("Method", bound=Callable)


class Solvers:
    """Elementwise, and without checks."""

    def __init__(self, family: Any) -> None:
        self.family = family

    @property
    def sigma(self) -> Array | None:
        """σ if the divergence is (p − q)²/(2σ²), which gives more problems a closed form."""
        return None

    def is_at_end(self, mean: Array, upper: bool | None = None) -> Array:
        """Whether a mean is at that end of its range, or at either, where d is infinitely steep."""
        if upper is None:
            return self.is_at_end(mean, False) | self.is_at_end(mean, True)
        end = self.family.reward_range[upper]
        return (jnp.abs(mean - end) < TINY) & self.family.admits(end)

    def step(self, mean: Array, step: Array) -> Array:
        """d(mean, mean + step). A built-in's stays exact for a step below the mean's rounding."""
        return self.family.kl(mean, mean + step)

    def bound(self, mean: Array, level: Array, upper: bool) -> Array:
        """One end of {q : d(mean, q) ≤ level}."""
        is_zero = level == 0
        return jnp.where(is_zero, mean, self._search(mean, jnp.where(is_zero, 1, level), upper))

    def upper_scores(self, means: Array, levels: Array) -> Array:
        """For all arms: anything that is largest, and ties, where the upper bound is."""
        return self.bound(means, levels, upper=True)

    def _search(self, mean: Array, level: Array, upper: bool) -> Array:
        """`bound` at a level other than 0."""
        return _general_bound(self.family, mean, level, upper)


_DECLARED: dict[Callable, type[Solvers]] = {}


def solved_by(solvers: type[Solvers]) -> Callable[[Method], Method]:
    """Decorates a `kl`, not its class, so that a subclass with another `kl` leaves them behind."""

    def declare(kl: Method) -> Method:
        _DECLARED[kl] = solvers
        return kl

    return declare


def solvers_of(family: Family) -> Solvers:
    return _DECLARED.get(type(family).kl, Solvers)(family)


@functools.partial(jax.custom_jvp, nondiff_argnums=(3,))
def _general_bound(family: Family, mean: Array, level: Array, upper: bool) -> Array:
    """Bisection on the logarithm of the distance from the mean, for any divergence."""
    edge, sign = (family.reward_range[1], 1) if upper else (family.reward_range[0], -1)

    def at(exponent: Array) -> Array:
        return jnp.clip(mean + sign * jnp.exp(exponent), *family.reward_range)

    def halve(step: Array, low: Array) -> Array:
        middle = low + 120 * 0.5 ** (step + 1).astype(low.dtype)
        return jnp.where(family.kl(mean, at(middle)) <= level, middle, low)

    start = jnp.zeros_like(family.kl(mean, mean) + level) - 60
    found = at(jax.lax.fori_loop(0, np.finfo(start.dtype).nmant + 8, halve, start))
    found = jnp.where(jnp.isposinf(level), edge, found) if math.isinf(edge) else found
    return jnp.where(level >= 0, found, jnp.nan)


@_general_bound.defjvp
def _general_bound_jvp(upper: bool, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    family, mean, _ = primals
    q = _general_bound(*primals, upper)
    slope = jax.jvp(lambda q: family.kl(mean, q), (q,), (jnp.ones_like(q),))[1]
    moved = jax.jvp(lambda family, mean: family.kl(mean, q), primals[:2], tangents[:2])[1]
    return q, jnp.where(q == family.reward_range[upper], 0, (tangents[2] - moved) / slope)
