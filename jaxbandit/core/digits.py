"""A number that is rounded to float32 keeps the digits that it was given with."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbandit.core.arrays import Array, T, is_traced


class _Rounded(np.ndarray):
    """Owns the memory of a plain float32 array, so every view of that leads back to `given`."""

    given: np.ndarray


def rounded(numbers: np.ndarray, dtype: Any) -> np.ndarray:
    """A read-only copy in a precision, from which `given_digits` gets the numbers back."""
    given = np.array(given_digits(numbers), order="C")
    with np.errstate(over="ignore"):
        array = given.astype(dtype, copy=False)
    if array is not given and not (array == given).all():
        owner = _Rounded(given.shape, dtype)
        owner[...], owner.given = array, given
        given.flags.writeable = owner.flags.writeable = False
        array = np.asarray(owner)
    array.flags.writeable = False
    return array


def has_more_digits(array: Any) -> bool:
    return _owner(array) is not None


def given_digits(array: Any) -> np.ndarray:
    """Concrete numbers in float64, as they were before `rounded`."""
    if (owner := _owner(array)) is None:
        return np.asarray(array, float)
    if array.base is owner and (array.shape, array.strides) == (owner.shape, owner.strides):
        return owner.given
    offset, strides = array.ctypes.data - owner.ctypes.data, [2 * step for step in array.strides]
    return np.ndarray(array.shape, float, owner.given, 2 * offset, strides)


def in_float64(tree: T) -> T:
    """With the given digits in place of each float32 array. A tracer needs `enable_x64`."""

    def widened(leaf: Array) -> Array:
        if not isinstance(leaf, np.ndarray | jax.Array) or leaf.dtype != np.float32:
            return leaf
        return jnp.asarray(leaf, float) if is_traced(leaf) else given_digits(leaf)

    return jax.tree.map(widened, tree)


def _owner(array: Any) -> _Rounded | None:
    owner = array
    while type(owner) is np.ndarray:
        owner = owner.base
    return owner if isinstance(owner, _Rounded) and owner.dtype == array.dtype else None
