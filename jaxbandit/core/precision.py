"""Float32 by default, and float64 for a call whose numbers float32 cannot tell apart.

A call that leaps, or that may play over 2³¹ − 1 rounds, has 64-bit counts as well.

A number that is rounded to float32 keeps the digits that it was given with, for such a call.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbandit.core.arrays import AnyArray, P, T, float_dtype, is_traced, wide_counts
from jaxbandit.core.platforms import enable_x64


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

    def widened(leaf: AnyArray) -> AnyArray:
        if not isinstance(leaf, np.ndarray | jax.Array) or leaf.dtype != np.float32:
            return leaf
        return jnp.asarray(leaf, float) if is_traced(leaf) else given_digits(leaf)

    return jax.tree.map(widened, tree)


def _owner(array: Any) -> _Rounded | None:
    owner = array
    while type(owner) is np.ndarray:
        owner = owner.base
    return owner if isinstance(owner, _Rounded) and owner.dtype == array.dtype else None


def needs_float64(*values: Any) -> bool:
    """Whether JAX is set to float32, which is too coarse for a record in these values."""
    if float_dtype() == np.float64:
        return False
    records = filter(_is_record, jax.tree.leaves(values, is_leaf=_is_record))
    return any(record._needs_float64() for record in records)


@contextlib.contextmanager
def using_float64() -> Iterator[None]:
    """Whatever JAX's setting. A user's code may not expect what else that changes."""
    is_set = float_dtype() == np.float64
    try:
        with enable_x64(True):
            yield
    except TypeError as error:
        if not is_set and re.search(r"(int|float)64", str(error)):
            error.add_note(
                "This call runs in float64, where JAX's default integers have 64 bits too, though "
                f"{'' if wide_counts.value else 'counts and '}arms keep 32. Give both sides one "
                "type, with astype."
            )
        raise


@contextlib.contextmanager
def using_64_bits() -> Iterator[None]:
    """For counts as well as floats."""
    with wide_counts(True), using_float64():
        yield


def present_precision() -> Callable[[], contextlib.AbstractContextManager]:
    """What restores it for code that runs after the call has returned, as a derivative rule may."""
    if wide_counts.value:
        return using_64_bits
    return using_float64 if float_dtype() == np.float64 else contextlib.nullcontext


def precise(function: Callable[P, T], is_long: Callable[..., bool] | None = None) -> Callable[P, T]:
    """Run a function in float64, on the given digits, where its arguments need that.

    Its arrays then come back in NumPy, since JAX would round them at their next use. Where
    `is_long` holds of the arguments, its counts have 64 bits too.
    """

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        has_wide_counts = bool(is_long and not wide_counts.value and is_long(*args, **kwargs))
        if not (has_wide_counts or needs_float64(*args, *kwargs.values())):
            return function(*args, **kwargs)
        dtypes = {jnp.dtype(kind): jax.dtypes.canonicalize_dtype(kind) for kind in (float, int)}
        would_wrap = has_wide_counts and float_dtype() == np.float32
        if would_wrap:
            dtypes[jnp.dtype(int)] = float_dtype()

        def returned(leaf: AnyArray) -> AnyArray:
            if is_traced(leaf):
                return leaf.astype(dtypes.get(leaf.dtype, leaf.dtype))
            if would_wrap and is_traced_call and getattr(leaf, "dtype", None) == np.int64:
                return np.asarray(leaf, float)
            return np.asarray(leaf) if isinstance(leaf, jax.Array) else leaf

        with using_64_bits() if has_wide_counts else using_float64():
            wide = {name: _widened(value) for name, value in kwargs.items()}
            found = function(*map(_widened, args), **wide)
            is_traced_call = is_traced(found)
            return jax.tree.map(returned, found)

    return call


def _widened(value: Any) -> Any:
    """Other arguments get their digits as they are checked."""
    return in_float64(value) if _is_record(value) else value


def _is_record(value: Any) -> bool:
    return hasattr(type(value), "_needs_float64")
