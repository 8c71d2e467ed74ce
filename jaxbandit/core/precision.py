"""A call runs in float64 when float32 is too coarse for one of its records."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec

import jax
import jax.numpy as jnp
import numpy as np

from jaxbandit.core.arrays import Array, T, float_dtype, is_traced
from jaxbandit.core.compat import enable_x64
from jaxbandit.core.digits import in_float64
from jaxbandit.core.pytree import Record

P = ParamSpec("P")


def needs_float64(*values: Any) -> bool:
    """Whether JAX is set to float32, which is too coarse for a record in these values."""
    if float_dtype() == np.float64:
        return False
    nodes = jax.tree.leaves(values, is_leaf=lambda node: isinstance(node, Record))
    return any(node._needs_float64() for node in nodes if isinstance(node, Record))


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
                "counts and arms keep 32. Give both sides one type, with astype."
            )
        raise


def precise(function: Callable[P, T]) -> Callable[P, T]:
    """Run a function in float64, on the given digits, where its arguments need that.

    Its arrays then come back in NumPy, since JAX would round them at their next use.
    """

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if not needs_float64(*args, *kwargs.values()):
            return function(*args, **kwargs)
        dtypes = {jnp.dtype(kind): jax.dtypes.canonicalize_dtype(kind) for kind in (float, int)}

        def returned(leaf: Array) -> Array:
            if is_traced(leaf):
                return leaf.astype(dtypes.get(leaf.dtype, leaf.dtype))
            return np.asarray(leaf) if isinstance(leaf, jax.Array) else leaf

        with using_float64():
            wide = {name: _widened(value) for name, value in kwargs.items()}
            return jax.tree.map(returned, function(*map(_widened, args), **wide))

    return call


def _widened(value: Any) -> Any:
    """Other arguments get their digits as they are checked."""
    return in_float64(value) if isinstance(value, Record) else value
