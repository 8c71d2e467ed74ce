"""The pass under JAX's transformations. Derivatives of any order come from forward mode alone.

Running the pass backwards would keep the weights of every round. But an instance has few numbers,
so its whole Jacobian is cheap, and the means' does not touch the weights at all.
"""

import functools
import math
from collections.abc import Callable, Collection, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, export

from jaxbandit.core.arrays import COUNT, float_dtype, is_moving, is_traced, refusing_derivatives
from jaxbandit.core.lanes import map_own
from jaxbandit.core.precision import using_float64
from jaxbandit.core.records import with_fields
from jaxbandit.engine.machine import devices, kernel_target
from jaxbandit.policies.policy import Policy
from jaxbandit.policies.thompson import Thompson
from jaxbandit.policies.wrappers import Floor
from jaxbandit.user_code.overrides import overridden

# Slopes that are taken together. Each one in a policy's numbers has weights of its own.
_AT_ONCE = 8


def transformed(function: Callable[[Any, Collection[int]], Any], tree: Any, rank: int) -> Array:
    """`function(tree, moving)` in JAX's precision. `moving` are the leaves that have derivatives.

    The result and the leaves that are not `Shared` have `rank` batch axes, which broadcast. No
    instance depends on the numbers of another.
    """
    leaves, structure = jax.tree.flatten(tree)
    ranks = jax.tree.leaves(map_own(lambda _: rank, jax.tree.map(lambda _: 0, tree)))
    traced, dtype = [place for place, leaf in enumerate(leaves) if is_traced(leaf)], float_dtype()

    def of_traced(moving: frozenset, *arrays: Array) -> Array:
        now = jax.tree.unflatten(structure, _replaced(leaves, traced, arrays))
        found = function(now, [traced[place] for place in moving])
        with using_float64():
            return found.astype(dtype)

    call = _differentiable(of_traced, [ranks[place] for place in traced], rank, frozenset())
    return call(*(leaves[place] for place in traced))


def _differentiable(
    function: Callable, ranks: list[int], rank: int, moving: frozenset
) -> Callable[..., Array]:
    @jax.custom_jvp
    def call(*arrays: Array) -> Array:
        own: Callable = functools.partial(function, moving)
        # Under jit, scan and their like, even a constant is traced.
        if float_dtype() == np.float32 and is_traced(jax.lax.iota(COUNT, 1)):
            own = _lowered_in_64_bits(own)
        return own(*arrays)

    def jvp(arrays: tuple, tangents: tuple) -> tuple[Array, Array]:
        places = [place for place, x in enumerate(tangents) if is_moving(x)]
        shapes = [arrays[place].shape[ranks[place] :] for place in places]
        *cuts, count = np.cumsum([*map(math.prod, shapes)]).tolist()

        def with_slopes(moving: frozenset, *arrays: Array) -> Array:
            """On a last axis: the value, and its slope in each number of an instance."""

            def moved(*own: Array) -> Array:
                return function(moving, *_replaced(arrays, places, own))

            def along(direction: Any) -> tuple:
                own, parts = [arrays[place] for place in places], jnp.split(direction, cuts)
                steps = [jnp.zeros_like(x) + y.reshape(z) for x, y, z in zip(own, parts, shapes)]
                return jax.jvp(moved, own, steps)

            groups = np.split(np.eye(count, dtype=bool), range(_AT_ONCE, count, _AT_ONCE))
            values, slopes = zip(*map(jax.vmap(along, out_axes=(None, -1)), groups))
            return jnp.concatenate([values[0][..., None], *slopes], -1)

        both = _differentiable(with_slopes, ranks, rank, moving.union(places))(*arrays)
        change = jnp.zeros(both.shape[:-1], both.dtype)
        for place, slopes in zip(places, jnp.split(both[..., 1:], cuts, -1)):
            batch = arrays[place].shape[: ranks[place]]
            step = tangents[place].reshape(*batch, *[1] * (change.ndim - rank), -1)
            change += (slopes * step).sum(-1).astype(both.dtype)
        return both[..., 0], change

    call.defjvp(jvp, symbolic_zeros=True)
    return call


def _replaced(items: Iterable, places: Iterable[int], others: Iterable) -> list:
    return [*(dict(enumerate(items)) | dict(zip(places, others))).values()]


def _lowered_in_64_bits(function: Callable[..., Array]) -> Callable[..., Array]:
    """For a 32-bit program, which could neither batch 64-bit code nor compile its argmax."""

    @jax.custom_batching.custom_vmap
    def call(*arrays: Array) -> Array:
        with using_float64():
            closed = jax.make_jaxpr(function)(*arrays)
            places = [place for place, x in enumerate(closed.consts) if is_traced(x)]
            outer = [closed.consts[place] for place in places]  # which a user's code closes over

            def run(outer: list, *arrays: Array) -> Array:
                constants = _replaced(closed.consts, places, outer)
                return jax.core.eval_jaxpr(closed.jaxpr, constants, *arrays)[0]

            given = outer, *arrays
            shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), given)
            platforms = [kernel_target(devices()[0]) or export.default_export_platform()]
            exported = export.export(jax.jit(run), platforms=platforms)(*shapes)
        return exported.call(*given)

    @call.def_vmap
    def batched(size: int, has_axes: list[bool], *arrays: Array) -> tuple[Array, bool]:
        axes = [0 if has_axis else None for has_axis in has_axes]
        return _lowered_in_64_bits(jax.vmap(function, axes))(*arrays), True

    return call


def without_jumps(record: Any) -> Any:
    """A policy whose derivative is an error, in each number at which its choices jump.

    The true one is 0 between the jumps, which says nothing of what the number does.
    """
    written = overridden(type(record))
    is_drawn = isinstance(record, Thompson | Floor) and not written & {"index", "choose"}
    is_drawn |= record.chooses_by == "weights" or "arm_probabilities" in written
    is_smooth = is_drawn and getattr(record, "smooth", True) is not False
    fields = {}
    for name in record._leaf_names:
        value, title = vars(record)[name], f"{type(record).__name__}'s {name}"
        if isinstance(value, Policy):
            fields[name] = without_jumps(value)
        elif not is_smooth or name in ("family", "stopping", "threshold", "recommendation"):
            fields[name] = stepwise(title)(value)
    return with_fields(record, **fields)


def stepwise(name: str) -> Callable:
    return refusing_derivatives(
        f"an exact result moves in steps as {name} does, so it has no useful derivative there: "
        "compare a batch of values, or use jax.lax.stop_gradient"
    )
