"""Whether floats are fine enough for a problem. Distances are counted in spacings of floats."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arrays import AnyArray, is_traced, namespace
from jaxbandit.core.precision import given_digits

# Rounding may move a gap by 0.1%. Among more numbers than this, some are bound to lie that close.
_LEAST_GAP, _FEW_NUMBERS = 2**10, 64
# A smaller share of a mean is itself a rounding error, such as that of 0.1 + 0.2 from 0.3.
_NO_GAP = 1e-13
# Of a reward's noise. Arms that tie are pulled until their means are known far better than that.
_LEAST_NOISE, _LEAST_NOISE_IN_A_TIE = 2**12, 2**16
# Below both of these, a run would show mostly rounding.
_LOST_GAP, _LOST_NOISE = 2**5, 2**4
# Features in float64 get more room, since they may have come out of a long computation.
_ROUNDING_IN_32, _ROUNDING_IN_64 = 4 * 2.0**-23, 2.0**-42
_MOST_RATIO = 16  # of two columns' sizes, or the larger one's rounding would hide the other
_ZERO_COLUMN = 1e-15  # one this far below the largest is float64's rounding, as sin(π) is


def _spacing(x: Any, dtype: Any = np.float32) -> AnyArray:
    """Of floats near x. It is NaN past their range."""
    return (jnp if isinstance(x, Array) else np).spacing(abs(x).astype(dtype))


@np.errstate(all="ignore")  # bad means are refused later
def is_too_fine(family: Any) -> bool:
    """Whether float32 is too coarse for these concrete arms, in any instance."""
    means = np.atleast_1d(given_digits(family.means))
    rising, size = np.sort(means), means.size
    to_next = rising[..., 1:] - rising[..., :-1]

    def any_close(distances: np.ndarray, near: np.ndarray, numbers: int) -> bool:
        least = _LEAST_GAP * min(_FEW_NUMBERS / numbers, 1) * _spacing(near)
        return bool(((distances > _NO_GAP * abs(near)) & (distances < least)).any())

    marks = np.concatenate([rising[..., -1:], _ends(family)], -1)
    if any_close(abs(means[..., None] - marks[..., None, :]), means[..., None], size):
        return True
    if any_close(to_next, rising[..., 1:], size * means.shape[-1]):
        return True
    if ((to_next > 0) & (to_next < np.finfo(np.float32).tiny)).any():  # XLA would flush it to 0
        return True
    has_ties = (to_next < _spacing(rising[..., 1:])).any(axis=-1, keepdims=True)
    least = np.where(has_ties, _LEAST_NOISE_IN_A_TIE, _LEAST_NOISE) * _spacing(means)
    noise = family._noise
    return bool(((noise > 0) & (noise < least)).any())


@np.errstate(all="ignore")
def loses_gaps(family: Any) -> bool:
    """Whether these means are in float64, and float32 would move a gap among them by over 1%."""
    means = family.means
    if not isinstance(means, np.ndarray) or means.dtype != np.float64:
        return False
    given = np.sort(np.concatenate([np.atleast_1d(means), _ends(family)], -1))
    gaps, rounded = np.diff(given), np.diff(given.astype(np.float32))
    return bool(np.any((gaps > _NO_GAP * abs(given[..., 1:])) & (abs(rounded / gaps - 1) > 0.01)))


def _ends(family: Any) -> np.ndarray:
    """Of each instance's range."""
    ends = [end for end in family.reward_range if isinstance(end, int | float)]
    return np.full((*family.means.shape[:-1], len(ends)), ends, float)


@np.errstate(all="ignore")
def is_narrow(low: Any, high: Any) -> bool:
    """Whether float32 is too coarse for a range of rewards."""
    low, high = given_digits(low), given_digits(high)
    return bool(np.any((low < high) & (high - low < _LEAST_NOISE * _spacing(high))))


def is_resolved(means: Array, noise: Array) -> Array:
    """For each instance, whether the precision that its means have can show the best arms."""
    return (_compiled_is_resolved if is_traced(means, noise) else _is_resolved)(means, noise)


@np.errstate(all="ignore")
def _is_resolved(means: Array, noise: Array) -> Array:
    best = means.max(axis=-1, keepdims=True)
    step = _spacing(best, means.dtype)
    lost = (best - means < _LOST_GAP * step) & (noise > 0) & (noise < _LOST_NOISE * step)
    return lost.sum(axis=-1) < 2


_compiled_is_resolved = jax.jit(_is_resolved)


def rounding_of(features: Any) -> Any:
    """The share of an arm's norm that rounding may have changed: [*batch].

    Numbers that float32 holds may have been through it, unless they are all whole.
    """
    if features.dtype != np.float64:
        return _ROUNDING_IN_32
    is_whole = ((features == features.round()) & (abs(features) < 2**23)).all((-2, -1))
    has_more_bits = (features.view(np.uint64) & np.uint64(2**29 - 1) != 0).any((-2, -1))
    return namespace(features).where(is_whole | has_more_bits, _ROUNDING_IN_64, _ROUNDING_IN_32)


def feature_units(features: Any) -> AnyArray:
    """[*batch, 1, d]: the largest column's size, or a smaller unit for a far smaller column."""
    xp, sizes = namespace(features), abs(features).max(axis=-2, keepdims=True)
    most = sizes.max(axis=-1, keepdims=True)
    is_own = (sizes > _ZERO_COLUMN * most) & (_MOST_RATIO * sizes < most)
    return xp.where(is_own, _MOST_RATIO * sizes, xp.where(most > 0, most, 1))


def least_singular_value(features: Any) -> float:
    """Of concrete arms scaled to norm 1, in any instance, among those that are not rounding."""
    if is_traced(features) or not np.isfinite(features := given_digits(features)).all():
        return 1
    scaled = features / feature_units(features)
    norms = np.linalg.norm(scaled, axis=-1, keepdims=True)
    values = np.linalg.svd(scaled / np.where(norms > 0, norms, 1), compute_uv=False)
    return values.min(initial=1, where=values > rounding_of(features)[..., None] * values[..., :1])
