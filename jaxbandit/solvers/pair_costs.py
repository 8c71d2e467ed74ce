"""The cheapest way to bring a pair level."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arrays import float_dtype
from jaxbandit.core.records import numeric_fields
from jaxbandit.families import Family
from jaxbandit.families.solvers import solvers_of
from jaxbandit.solvers.pairs import Pairs, by_kind, family_of, ordered, taken

# A constant arm is given this share of the other arm's variance, to keep divergences finite.
LEAST_VARIANCE_SHARE = 1e-12


def pair_divergences(
    family: Family,
    means: Array,
    pairs: Pairs,
    own_weight: Array,
    other_weight: Array,
    tolerance: Array | None = None,
) -> tuple[Array, Array]:
    """The divergences of each pair's `arm` and `other`, where their weighted sum is least.

    The one ahead moves to u, and the one behind to u + ε. A level does not move.
    """
    own = family_of(family, pairs.arm), taken(means, pairs.arm)

    def between_arms() -> tuple[Array, Array]:
        other = family_of(family, pairs.other), taken(means, pairs.other)
        (leading, top), (trailing, low) = ordered(pairs, own, other)
        leading_weight, weight = ordered(pairs, own_weight, other_weight)
        ratio = weight / leading_weight
        return ordered(pairs, *_meeting(leading, top, trailing, low, ratio, tolerance))

    def against_level() -> tuple[Array, Array]:
        level = pairs.level
        if tolerance is not None:
            level = level - jnp.where(pairs.ahead, tolerance, -tolerance)
        divergence = _to_level(*own, level)
        return divergence, jnp.zeros_like(divergence)

    return by_kind(pairs, between_arms, against_level)


def _to_level(family: Family, means: Array, level: Array) -> Array:
    """Infinite for a level that no arm of the family can reach."""
    low, high = family.reward_range
    is_reached = (level >= low) & (level <= high)
    return jnp.where(is_reached, family.kl(means, jnp.where(is_reached, level, means)), jnp.inf)


def _meeting(
    leading: Family, top: Array, family: Family, means: Array, ratio: Array, tolerance: Array | None
) -> tuple[Array, Array]:
    """d(top, u) and d(means, u + ε) at the u minimising first + ratio × second."""
    gap = top - means if tolerance is None else top - means + tolerance
    ahead, behind = solvers_of(leading), solvers_of(family)
    if behind.sigma is not None:
        return _gaussian_costs(ahead.sigma, behind.sigma, gap, ratio)
    # Arms that differ only in their means meet at the pooled mean.
    if tolerance is None and not any(by_arm for _, _, by_arm in numeric_fields(family)):
        down, up = _split(gap, ratio)
    else:
        down, up = _balanced_steps(family, leading, top, means, gap, ratio)
    return ahead.step(top, -down), behind.step(means, up)


def _split(gap: Array, share: Array) -> tuple[Array, Array]:
    """The leader's step down and the challenger's step up, when down/up is `share`."""
    up = gap / (1 + share)
    return share * up, up


def _gaussian_costs(
    leading_sigma: Array, sigma: Array, gap: Array, ratio: Array
) -> tuple[Array, Array]:
    # In units of the pair's larger σ, so that no scale of rewards underflows when it is squared.
    unit = jax.lax.stop_gradient(jnp.maximum(leading_sigma, sigma))
    over_unit = 1 / jnp.where(unit > 0, unit, 1)
    leading, other = (leading_sigma * over_unit) ** 2, (sigma * over_unit) ** 2
    gap = gap * over_unit
    floor = LEAST_VARIANCE_SHARE * jnp.where(unit > 0, 1, gap**2 + 1e-20)
    leading, other = jnp.maximum(leading, floor), jnp.maximum(other, floor)
    pull = gap / (leading * ratio + other)
    return 0.5 * (pull * ratio * leading) * (pull * ratio), 0.5 * (pull * other) * pull


def _balanced_steps(
    family: Family, leading: Family, top: Array, means: Array, gap: Array, ratio: Array
) -> tuple[Array, Array]:
    """Split the gap where the two costs have equal slopes: down/V(u) = ratio × up/V(u + ε)."""
    low, high = family.reward_range
    down, up = _split(gap, _balanced_share(family, leading, top, means, gap, ratio))
    return jnp.minimum(down, top - low), jnp.minimum(up, high - means)


def _excess(
    share: Array,
    family: Family,
    leading: Family,
    top: Array,
    means: Array,
    gap: Array,
    ratio: Array,
) -> Array:
    """It rises through 0 at the balanced share, or jumps there if an arm meets an edge."""
    (low, high), (down, up) = family.reward_range, _split(gap, share)
    slopes = share * family.variance(means + up) - ratio * leading.variance(top - down)
    return jnp.where(top - down < low, 1, jnp.where(means + up > high, -1, slopes))


@jax.custom_jvp
def _balanced_share(*pair: Array) -> Array:
    """Bisection on log(down/up), by a factor whose square root is taken at each step."""

    def halve(_: Array, search: tuple) -> tuple:
        share, factor = search
        return jnp.where(_excess(share, *pair) > 0, share / factor, share * factor), jnp.sqrt(
            factor
        )

    gap = pair[-2]
    start = (jnp.ones_like(gap), jnp.asarray(1e8, gap.dtype))
    return jax.lax.fori_loop(0, np.finfo(float_dtype()).nmant, halve, start)[0]


@_balanced_share.defjvp
def _balanced_share_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    share = _balanced_share(*primals)
    _, slope = jax.jvp(lambda share: _excess(share, *primals), (share,), (jnp.ones_like(share),))
    _, moved = jax.jvp(lambda *pair: _excess(share, *pair), primals, tangents)
    return share, -moved / jnp.where(slope > 0, slope, jnp.inf)
