"""The chance that each of some independent draws is the largest, by quadrature.

With F each draw's distribution function and G their product, a draw's chance is ∫ G d log F. The
line is cut at quantiles of G, and each piece's mass is shared by the rises of log F across it.
That stays accurate when one law is a million times as narrow as another.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arrays import COUNT, as_float
from jaxbandit.core.platforms import never_whole
from jaxbandit.policies.chances import shares

_TABLE, _PIECES, _HALVINGS = 512, 64, 24
_TINY = 1e-30


class Laws(NamedTuple):
    """One law for each arm, with one peak. They may be on any common increasing scale."""

    centres: Array
    widths: Array
    reaches: Array  # in widths: how far from its centre a law still has mass that counts
    log_density: Callable[[Array], Array]  # at [points, K] widths from the centre, less that at 0


def chances_of_largest(laws: Laws) -> Array:
    centres = laws.centres - laws.centres.max()
    # A constant is given a width that nothing can notice.
    least = 1e-9 * jnp.maximum(laws.widths.max(), -centres.min())
    widths = jnp.maximum(laws.widths, jnp.maximum(least, _TINY))
    reaches = jnp.broadcast_to(as_float(laws.reaches), centres.shape)
    # Both grids are even in asinh: fine near a centre, and geometric in a heavy tail.
    spans, unit = jnp.arcsinh(reaches), widths.min()
    table = _distribution_table(laws, spans)

    def log_distributions(cuts: Array) -> Array:
        offsets = (unit * jnp.sinh(cuts)[:, None] - centres) / widths
        place = jnp.clip((jnp.arcsinh(offsets) / spans + 1) * (_TABLE / 2), 0, _TABLE)
        row = jnp.minimum(never_whole(place).astype(COUNT), _TABLE - 1)
        below, above = (jnp.take_along_axis(table, r, 0, mode="clip") for r in (row, row + 1))
        return jnp.log(jnp.maximum(below + (above - below) * (place - row), _TINY))

    levels = as_float(2 * np.log((np.arange(_PIECES) + 0.5) / _PIECES))

    def halve(_: Array, bracket: tuple) -> tuple:
        low, high = bracket
        middle = (low + high) / 2
        is_below = log_distributions(middle).sum(-1) < levels
        return jnp.where(is_below, middle, low), jnp.where(is_below, high, middle)

    end = jnp.full(_PIECES, jnp.arcsinh((widths * reaches).max() / unit))
    low, high = jax.lax.fori_loop(0, _HALVINGS, halve, (-end, end))
    # G may leap at its very start, where a constant lies.
    logs = log_distributions(jnp.concatenate([low[:1], high, end[:1]]))
    rises, masses = jnp.maximum(jnp.diff(logs, axis=0), 0), jnp.diff(jnp.exp(logs.sum(-1)))
    per_rise = jnp.maximum(masses, 0) / jnp.maximum(rises.sum(-1), _TINY)
    return shares((per_rise[:, None] * rises).sum(0))


def _distribution_table(laws: Laws, spans: Array) -> Array:
    """[_TABLE + 1, K], by the midpoint rule."""
    points = as_float(2 * (np.arange(_TABLE) + 0.5) / _TABLE - 1)[:, None] * spans
    masses = jnp.exp(laws.log_density(jnp.sinh(points))) * jnp.cosh(points)
    sums = jnp.cumsum(jnp.pad(masses, ((1, 0), (0, 0))), axis=0)
    return sums / sums[-1]
