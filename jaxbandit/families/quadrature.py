"""The probability that each of some independent draws is the largest, accurate in proportion.

With f a draw's density, F its distribution function and G the product of all F, that is ∫ G f/F.
All F and all these integrals advance together from left to right, by Gauss's collocation. A step
suits the narrowest law that has mass left, so widths may differ by any factor.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import legendre

from jaxbandit.core.arrays import as_float, at_arm, first_best, float_dtype, largest, some, total
from jaxbandit.core.platforms import not_unrolled
from jaxbandit.families.densities import Density

_NODES = 8
# The longest step near a peak, in widths, and beyond the bends, as a share of the way to them.
_STEP, _SHARE = 3.5, 0.5
# The most by which the logarithm of a density, and that of G, may change in a step.
_FALL, _RISE = 28.0, 20.0


class _March(NamedTuple):
    places: Array
    below: Array  # each F at its place
    wins: Array  # [K], or as the first row above the overlaps


def probabilities_of_largest(laws: Density) -> Array:
    return _differentiable(laws, False)


def probabilities_and_overlaps(laws: Density) -> tuple[Array, Array]:
    """With ∫ G (f/F)_a (f/F)_b for each two draws, [K, K]: the density of their tying for first."""
    found = _differentiable(laws, True)
    return found[0], found[1:]


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _differentiable(laws: Density, overlaps: bool) -> Array:
    return _integrals(laws, overlaps)


@_differentiable.defjvp
def _integrals_jvp(overlaps: bool, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """By the whole Jacobian, since a loop of unknown length cannot be run backwards."""
    (laws,) = primals
    slopes = jnp.concatenate(jax.tree.leaves(jax.jacfwd(_integrals)(laws, overlaps)), -1)
    return _integrals(laws, overlaps), slopes @ jnp.hstack(jax.tree.leaves(tangents))


def _integrals(laws: Density, overlaps: bool) -> Array:
    kind = np.finfo(float_dtype())
    level = 52.0 if kind.bits == 64 else 20.0  # tails of less than e^−level are left out
    lowest, highest, log_peaks = not_unrolled(
        lambda x: (-x.reach(level, False), x.reach(level, True), x.log_peaks + 0 * x.widths), laws
    )
    # The law that begins last can be told apart from the others only near its own peak.
    centres = laws.centres - at_arm(laws.centres, first_best(laws.centres + lowest * laws.widths))
    widths = jnp.maximum(laws.widths, 64 * kind.eps * abs(centres))
    starts, ends = jax.lax.stop_gradient((centres + lowest * widths, centres + highest * widths))
    start, bends = largest(starts), laws.bends

    def advance(march: _March) -> _March:
        places, below, wins = march
        has_mass, z = places < ends, (places - centres) / widths
        log, slope = laws.log_and_slope(z)
        longest = jnp.maximum(_STEP, _SHARE * (abs(z) - bends))
        own = jnp.where(has_mass, (1 / longest + abs(slope) / _FALL) / widths, 0)
        hazard = total(jnp.where(has_mass, jnp.exp(log + log_peaks) / below / widths, 0))
        common = largest(own) + hazard / jnp.maximum(_RISE, -total(jnp.log(below)) - level)
        # Each F first comes to the start by steps of its own, before which G is nothing.
        is_early = some(places < start)
        steps = jnp.maximum(1 / jnp.where(is_early, own, common), 2 * kind.eps * abs(places))
        after = places + jax.lax.stop_gradient(steps)
        after = jnp.where(is_early, jnp.minimum(after, start), after)
        lengths = (after - places) / widths

        def at(node: Array) -> Array:
            log = laws.log_and_slope(z + node * lengths)[0]
            return jnp.where(has_mass, lengths * jnp.exp(log + log_peaks), 0)

        nodes, weights, partial = map(as_float, _gauss_rule())
        masses = jax.lax.map(at, nodes)
        floor = 2 * kind.tiny**0.5  # a derivative divides by its square
        inside = jnp.maximum(below + (partial[:, :, None] * masses).sum(1), floor)
        gains = (weights * inside.prod(-1))[:, None] * (masses / inside)
        if overlaps:
            hazards = masses / inside / jnp.where(is_early, 1, after - places)
            rows = jnp.pad(hazards, ((0, 0), (1, 0)), constant_values=1)
            gains = rows[:, :, None] * gains[:, None]
        wins += jnp.where(is_early, 0, gains.sum(0))
        return _March(after, below + (weights[:, None] * masses).sum(0), wins)

    is_past = ends <= start
    below = jnp.where(is_past, 1, as_float(np.exp(-level)))
    wins = jnp.zeros((len(starts) + 1, len(starts)) if overlaps else len(starts), starts.dtype)
    first = _March(jnp.where(is_past, start, starts), below, wins)
    wins = jax.lax.while_loop(lambda march: some(march.places < ends), advance, first).wins
    # Only a law that is out of the floats' range loses mass.
    return jnp.where(abs(total(wins[0] if overlaps else wins) - 1) < 0.01, wins, jnp.nan)


def _gauss_rule() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """On [0, 1]: the nodes, their weights, and for each node those of the integral up to it."""
    nodes, weights = legendre.leggauss(_NODES)
    basis = np.linalg.inv(legendre.legvander(nodes, _NODES - 1))
    return (
        (nodes + 1) / 2,
        weights / 2,
        legendre.legval(nodes, legendre.legint(basis, lbnd=-1)).T / 2,
    )
