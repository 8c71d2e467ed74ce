"""Whether floats are fine enough for a problem. Distances are counted in spacings of floats."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arrays import AnyArray, is_traced
from jaxbandit.core.precision import given_digits

# Rounding may move a gap by 0.1%. Among more numbers than this, some are bound to lie that close.
_LEAST_GAP, _FEW_NUMBERS = 2**10, 64
# A smaller share of a mean is itself a rounding error, such as that of 0.1 + 0.2 from 0.3.
_NO_GAP = 1e-13
# Of a reward's noise. Arms that tie are pulled until their means are known far better than that.
_LEAST_NOISE, _LEAST_NOISE_IN_A_TIE = 2**12, 2**16
# Below both of these, a run would show mostly rounding.
_LOST_GAP, _LOST_NOISE = 2**5, 2**4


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
