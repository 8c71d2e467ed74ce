"""The pass under JAX's transformations. Derivatives of any order come from forward mode alone.

Running the pass backwards would keep the weights of every round. But an instance has few numbers,
so its whole Jacobian is cheap, and the means' does not touch the weights at all.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, export

from jaxbandit.core.arrays import COUNT, float_dtype, is_moving, is_traced, refusing_derivatives
from jaxbandit.core.precision import using_float64
from jaxbandit.core.records import with_fields
from jaxbandit.engine.machine import devices, kernel_target
from jaxbandit.policies.policy import Policy
from jaxbandit.policies.thompson import Thompson
from jaxbandit.policies.wrappers import Floor
from jaxbandit.user_code.overrides import overridden

# Each direction in a policy's numbers has weights of its own.
_DIRECTIONS_AT_ONCE = 8


def differentiable(
    function: Callable, batch_ranks: list[int], rank: int, moving: frozenset = frozenset()
) -> Callable[..., Array]:
    """`function(moving, *arrays)`, in which `moving` are the places of those with a derivative.

    The first `batch_ranks` axes of the arrays broadcast to the first `rank` of the result, and no
    instance depends on the numbers of another.
    """

    @jax.custom_jvp
    def call(*arrays: Array) -> Array:
        own = functools.partial(function, moving)
        # Even a constant is traced under jit, scan and their like.
        is_staged = is_traced(jax.lax.iota(COUNT, 1))
        return (_lowered_in_64_bits(own) if is_staged and float_dtype() == np.float32 else own)(
            *arrays
        )

    def jvp(arrays: tuple, tangents: tuple) -> tuple[Array, Array]:
        places = [place for place, x in enumerate(tangents) if is_moving(x)]
        shapes = {place: arrays[place].shape[batch_ranks[place] :] for place in places}
        ends = np.cumsum([math.prod(shape) for shape in shapes.values()])

        def with_slopes(moving: frozenset, *arrays: Array) -> Array:
            def along(direction: Array) -> tuple:
                parts = zip(places, jnp.split(direction, ends[:-1]))
                steps = [x.reshape(shapes[at]) + jnp.zeros_like(arrays[at]) for at, x in parts]
                return jax.jvp(moved, [arrays[at] for at in places], steps)

            def moved(*own: Array) -> Array:
                return function(
                    moving, *(dict(enumerate(arrays)) | dict(zip(places, own))).values()
                )

            found, eye = [], np.eye(ends[-1], dtype=np.int8)
            for first in range(0, len(eye), _DIRECTIONS_AT_ONCE):
                directions = eye[first : first + _DIRECTIONS_AT_ONCE]
                found += jax.vmap(along, out_axes=(None, -1))(directions)
            return jnp.concatenate([found[0][..., None], *found[1::2]], -1)

        both = differentiable(with_slopes, batch_ranks, rank, moving.union(places))(*arrays)
        change = jnp.zeros(both.shape[:-1], both.dtype)
        for place, slopes in zip(places, jnp.split(both[..., 1:], ends[:-1], -1)):
            batch = arrays[place].shape[: batch_ranks[place]]
            step = tangents[place].reshape(*batch, *[1] * (change.ndim - rank), -1)
            change += (slopes * step).sum(-1).astype(both.dtype)
        return both[..., 0], change

    call.defjvp(jvp, symbolic_zeros=True)
    return call


def _lowered_in_64_bits(function: Callable[..., Array]) -> Callable[..., Array]:
    """For a 32-bit program, which could neither batch 64-bit code nor compile its argmax."""

    @jax.custom_batching.custom_vmap
    def call(*arrays: Array) -> Array:
        with using_float64():
            closed = jax.make_jaxpr(function)(*arrays)
            outer = {
                at: x for at, x in enumerate(closed.consts) if is_traced(x)
            }  # a user's closure

            def run(closed_over: dict, *arrays: Array) -> Array:
                constants = (dict(enumerate(closed.consts)) | closed_over).values()
                return jax.core.eval_jaxpr(closed.jaxpr, [*constants], *arrays)[0]

            shapes = jax.tree.map(
                lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), (outer, *arrays)
            )
            platforms = [kernel_target(devices()[0]) or export.default_export_platform()]
            exported = export.export(jax.jit(run), platforms=platforms)(*shapes)
        return exported.call(outer, *arrays)

    @call.def_vmap
    def batched(size: int, has_axes: list[bool], *arrays: Array) -> tuple[Array, bool]:
        axes = [0 if has_axis else None for has_axis in has_axes]
        return _lowered_in_64_bits(jax.vmap(function, axes))(*arrays), True

    return call


def without_jumps(record: Any) -> Any:
    """A policy whose derivative is an error, in each number at which its choices jump.

    The true one is 0 between the jumps, which says nothing of what the number does.
    """
    is_smooth = isinstance(record, Thompson | Floor) or (
        isinstance(record, Policy)
        and (record.chooses_by == "weights" or "arm_probabilities" in overridden(type(record)))
        and getattr(record, "smooth", True) is not False
    )
    fields = {}
    for name in record._leaf_names:
        value, title = vars(record)[name], f"{type(record).__name__}'s {name}"
        if isinstance(value, Policy):
            fields[name] = without_jumps(value)
        elif not is_smooth or name == "family":
            fields[name] = stepwise(title)(value)
    return with_fields(record, **fields)


def stepwise(name: str) -> Callable:
    return refusing_derivatives(
        f"an exact result moves in steps as {name} does, so it has no useful derivative there: "
        "compare a batch of values, or use jax.lax.stop_gradient"
    )
