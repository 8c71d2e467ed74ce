"""Results as pytrees, whose 64-bit counts cannot wrap.

In 32-bit mode `jit` and `vmap` cut an int64 leaf to int32, and say nothing. So such counts have
copies in floats among the leaves, and a count that comes back in 32 bits gives way to its copy.
"""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxbandit.core.arrays import T

# The fields that may hold counts of rounds.
_COUNTS = ("pulls", "times", "stopping_time", "budget", "observed", "_played")


def result_pytree(cls: type[T]) -> type[T]:
    """Register a dataclass. It has the copies where its `_has_wide_counts` is true."""
    fields = dataclasses.fields(cls)  # type: ignore[arg-type]
    statics = [field.name for field in fields if field.metadata.get("static")]
    names = [field.name for field in fields if field.name not in statics]
    counts = [name for name in names if name in _COUNTS]
    keys = [*map(jax.tree_util.GetAttrKey, (*names, "_counts_in_floats"))]

    def flatten(result: Any) -> tuple[list, tuple]:
        own = vars(result)
        copied = [own[name] for name in counts] if result._has_wide_counts else None
        children = [*(own[name] for name in names), jax.tree.map(_in_floats, copied)]
        return [*zip(keys, children)], tuple(own[name] for name in statics)

    def unflatten(static: tuple, children: Any) -> T:
        *values, copies = children
        own = dict(zip(names, values)) | dict(zip(statics, static))
        for name, copy in zip(counts, copies if isinstance(copies, list) else ()):
            own[name] = jax.tree.map(_unwrapped, own[name], copy, is_leaf=lambda x: x is None)
        return cls(**own)

    jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)
    return cls


def _in_floats(leaf: Any) -> Any:
    is_wide = isinstance(leaf, np.ndarray | np.generic) and leaf.dtype == np.int64
    return leaf.astype(float) if is_wide else leaf


def _unwrapped(leaf: Any, copy: Any) -> Any:
    dtypes = [str(getattr(x, "dtype", "")) for x in (leaf, copy)]
    return copy if dtypes == ["int32", "float32"] else leaf
