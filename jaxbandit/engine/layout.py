"""`vmap` over the last axis that keeps it last.

XLA's CPU kernels vectorise along the last axis, so lanes belong there. `jax.vmap` moves its axis to
the front wherever an arm's value meets a run's, and the transposes then cost more than the round.
Mapping a jaxpr one equation at a time avoids them.

XLA also copies cheap operations into every kernel that uses them, so a run's random draw would be
hashed again for each arm. It never copies a division. Dividing by a 1 that it cannot see is exact,
and makes it store the value.

A long array must change in place, or each round would copy it. So in a branch or a loop its writes
are masked, and not the array. And XLA is shown that each write comes after the reads before it.
"""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, Literal

_CALLS = {"jit": "jaxpr"} | dict.fromkeys(
    ("closed_call", "eval_jaxpr", "custom_jvp_call", "custom_vjp_call"), "call_jaxpr"
)
_ELEMENTWISE = {
    *("add", "sub", "mul", "div", "rem", "max", "min", "pow", "select_n", "clamp"),
    *("eq", "ne", "lt", "le", "gt", "ge"),
    *("and", "or", "xor", "shift_left", "shift_right_logical", "shift_right_arithmetic"),
}
_STORED_BY_XLA = {"div", "sqrt", "rsqrt", "log", "log1p", "exp", "expm1", "while", "scan"}
# The longest chains that are cheaper to repeat than to store: for each arm, and for each user.
_CHEAP_TO_SPREAD, _CHEAP_TO_SHARE = 2, 6
_LONG = 1024  # elements in a lane


def map_last(function: Callable, ones: Array, *args: Any) -> Any:
    """`jax.vmap(function, -1, -1)(*args)`. `ones` has a 1 for each lane, and is no constant."""
    one_lane = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[:-1], x.dtype), args)
    jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*one_lane)
    results = _Mapper(ones).evaluate(jaxpr, [_Value(x) for x in jax.tree.leaves(args)])
    return jax.tree.unflatten(jax.tree.structure(shapes), [v.array for v in results])


def _product_with_shared(
    operands: list[Array], shared_side: int, *, dimension_numbers: tuple, **params: Any
) -> Array:
    """A network's layer as one matrix times another. In any other form XLA transposes the lanes."""
    summed = dimension_numbers[0]
    shared, own = (
        jnp.moveaxis(operands[side], summed[side], range(len(summed[side])))
        for side in (shared_side, 1 - shared_side)
    )
    outputs, rest = shared.shape[len(summed[0]) :], own.shape[len(summed[0]) :]
    size = math.prod(own.shape[: len(summed[0])])
    product = jax.lax.dot_general(
        shared.reshape(size, math.prod(outputs)).T,
        own.reshape(size, math.prod(rest)),
        (((1,), (0,)), ((), ())),
        **params,
    ).reshape(*outputs, *rest)
    if shared_side == 0:
        return product
    return jnp.moveaxis(product, range(len(outputs)), range(-1 - len(outputs), -1))


def _sets_one_entry(eqn: Any) -> bool:
    """`apply` is a scatter too, with a function."""
    return (
        eqn.primitive.name == "scatter"
        and eqn.params["update_jaxpr"] is None
        and [var.aval.shape for var in eqn.invars[1:]] == [(1,), ()]
        and eqn.invars[0].aval.ndim == 1
    )


def _can_drop(scatter: Any) -> bool:
    """Whether an index of −1 can stand for no write."""
    indices, mode = scatter.invars[1].aval, scatter.params["mode"]
    return indices.size > 0 and indices.dtype.kind == "i" and mode != jax.lax.GatherScatterMode.CLIP


@dataclasses.dataclass
class _Value:
    array: Array  # with lanes if it has one more axis than its variable
    depth: int = 0  # operations since a stored value
    fits_float: bool = False  # for an integer
    # Of a long array: the one from which it differs in active lanes only, and what was read of it.
    origin: "_Value | None" = None
    reads: list[Array] = dataclasses.field(default_factory=list)

    def comes_from(self, other: "_Value") -> bool:
        return self is other or (self.origin is not None and self.origin.comes_from(other))


class _Mapper:
    """Where a lane is not `active`, its results will be thrown away."""

    def __init__(self, ones: Array, active: Array | None = None) -> None:
        self.ones, self.lanes, self.active = ones, len(ones), active

    def within(self, active: Array) -> "_Mapper":
        return _Mapper(self.ones, active if self.active is None else active & self.active)

    def evaluate(self, closed: ClosedJaxpr, args: Sequence[_Value]) -> list[_Value]:
        """The results, all with lanes."""
        results = self._inline(closed, args)
        return [
            _Value(self._spread(value, var.aval, var.aval.shape))
            for value, var in zip(results, closed.jaxpr.outvars)
        ]

    def _inline(self, closed: ClosedJaxpr, args: Sequence[_Value]) -> list[_Value]:
        jaxpr = closed.jaxpr
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*map(_Value, closed.consts), *args]))

        def read(var: Any) -> _Value:
            return _Value(var.val) if isinstance(var, Literal) else values[var]

        uses = collections.Counter(id(var) for eqn in jaxpr.eqns for var in eqn.invars)
        for eqn in jaxpr.eqns:
            for var, value in zip(eqn.outvars, self._apply(eqn, [read(v) for v in eqn.invars])):
                if uses[id(var)] > 1 and var.aval.ndim == 0 and jnp.ndim(value.array) == 1:
                    self._store(value, _CHEAP_TO_SHARE)
                values[var] = value
        return [read(var) for var in jaxpr.outvars]

    def _apply(self, eqn: Any, args: list[_Value]) -> list[_Value]:
        name, params = eqn.primitive.name, eqn.params
        if name in _CALLS:
            return self._inline(params[_CALLS[name]], args)
        if name == "cond" and params.get("branches_platforms"):
            branches = dict(zip(params["branches_platforms"], params["branches"]))
            return self._inline(branches.get(("cpu",), params["branches"][-1]), args[1:])
        if name == "cond" and any(var.aval.size > _LONG for var in eqn.outvars):
            return self._cond(eqn, args)
        if name == "while":
            return self._while(eqn, args)
        first = eqn.invars[0].aval if args else None
        if first is not None and first.size > _LONG and jnp.ndim(args[0].array) > first.ndim:
            if name.startswith("scatter") and _can_drop(eqn):
                return [self._write(eqn, *args)]
            if name in ("gather", "dynamic_slice"):
                return [self._read(eqn, args)]
        return self._primitive(eqn, args)

    def _primitive(self, eqn: Any, args: list[_Value]) -> list[_Value]:
        name, params = eqn.primitive.name, eqn.params
        axes = [-1 if jnp.ndim(x.array) > v.aval.ndim else None for x, v in zip(args, eqn.invars)]
        bind = functools.partial(eqn.primitive.bind, **params)
        if -1 not in axes:
            result = bind(*(x.array for x in args))
        elif name in _ELEMENTWISE:
            shape = eqn.outvars[0].aval.shape
            result = bind(*(self._spread(x, var.aval, shape) for x, var in zip(args, eqn.invars)))
        elif _sets_one_entry(eqn):
            result = self._set_one_entry(eqn, args)
        elif name == "dot_general" and None in axes and not params["dimension_numbers"][1][0]:
            result = _product_with_shared([x.array for x in args], axes.index(None), **params)
        elif name == "broadcast_in_dim":
            shape = (*params["shape"], self.lanes)
            if eqn.outvars[0].aval.size > eqn.invars[0].aval.size:
                self._store(args[0])
            kept = (*params["broadcast_dimensions"], len(shape) - 1)
            result = jax.lax.broadcast_in_dim(args[0].array, shape, kept)
        else:
            result = jax.vmap(bind, axes, -1)(*(x.array for x in args))
        depth = (
            0
            if name in _STORED_BY_XLA or -1 not in axes
            else 1 + max((x.depth for x in args), default=0)
        )
        fits_float = name == "clamp" and all(
            isinstance(bound, Literal) and abs(float(bound.val)) < 2**24
            for bound in eqn.invars[::2]
        )
        results = result if eqn.primitive.multiple_results else [result]
        return [_Value(array, depth, fits_float) for array in results]

    def _set_one_entry(self, eqn: Any, args: list[_Value]) -> Array:
        """Under `jax.vmap`, a write to a queue or a window would transpose the whole of it."""
        row, place, value = (
            self._spread(x, v.aval, v.aval.shape) for x, v in zip(args, eqn.invars)
        )
        if place.dtype.itemsize < 4:  # too narrow to number the lanes
            place = place.astype(jnp.int32)
        places = jnp.stack([place[0], jnp.arange(self.lanes, dtype=place.dtype)], axis=-1)
        axes = jax.lax.ScatterDimensionNumbers((), (0, 1), (0, 1))
        return jax.lax.scatter(
            row, places, value, axes, unique_indices=True, mode=eqn.params["mode"]
        )

    def _read(self, eqn: Any, args: list[_Value]) -> _Value:
        (value,) = self._primitive(eqn, args)
        if jnp.issubdtype(value.array.dtype, jnp.number):
            ones = jnp.broadcast_to(self.ones.astype(value.array.dtype), value.array.shape)
            value = _Value(jax.lax.div(value.array, ones))
            args[0].reads.append(value.array)
        return value

    def _write(self, eqn: Any, old: _Value, indices: _Value, new: _Value) -> _Value:
        kept = self.ones > 0 if self.active is None else self.active
        for read in old.reads:
            kept &= (self.ones > 0) | (read == 0).reshape(-1, self.lanes).any(axis=0)
        aval = eqn.invars[1].aval
        places = jnp.where(kept, self._spread(indices, aval, aval.shape), -1)
        dropping = {"mode": jax.lax.GatherScatterMode.FILL_OR_DROP, "indices_are_sorted": False}
        eqn = eqn.replace(params=eqn.params | dropping)
        return _Value(self._primitive(eqn, [old, _Value(places), new])[0].array, origin=old)

    def _cond(self, eqn: Any, args: list[_Value]) -> list[_Value]:
        branches, (index, *operands) = eqn.params["branches"], args
        which = jnp.clip(self._spread(index, eqn.invars[0].aval, ()), 0, len(branches) - 1)
        # Copies, so that an origin is one within the branch.
        own = [dataclasses.replace(x, origin=None) for x in operands]
        results = [self.within(which == i)._inline(x, own) for i, x in enumerate(branches)]

        def chosen(aval: Any, *cases: _Value) -> _Value:
            for operand, copy in zip(operands, own):
                changed = [case for case in cases if case is not copy]
                if len(changed) < 2 and all(case.comes_from(copy) for case in changed):
                    return dataclasses.replace(*changed, origin=operand) if changed else operand
            arrays = [self._spread(case, aval, aval.shape) for case in cases]
            return _Value(jax.lax.select_n(jnp.broadcast_to(which, arrays[0].shape), *arrays))

        return [chosen(var.aval, *cases) for var, *cases in zip(eqn.outvars, *results)]

    def _while(self, eqn: Any, args: list[_Value]) -> list[_Value]:
        params, avals = eqn.params, [var.aval for var in eqn.outvars]
        split, start = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]

        def copies(values: list[_Value]) -> list[_Value]:
            """So that no value stored inside the loop is used after it."""
            return [_Value(x.array) for x in values]

        def running(carry: list[Array]) -> Array:
            inputs = [*copies(args[:split]), *map(_Value, carry)]
            goes_on = self.evaluate(params["cond_jaxpr"], inputs)[0].array
            return goes_on if self.active is None else goes_on & self.active

        def step(carry: list[Array]) -> list[Array]:
            active, old = running(carry), [*map(_Value, carry)]
            inputs = [*copies(args[split:start]), *old]
            new = _Mapper(self.ones, active)._inline(params["body_jaxpr"], inputs)
            return [
                x.array
                if x.comes_from(before)
                else jnp.where(active, self._spread(x, aval, aval.shape), before.array)
                for x, before, aval in zip(new, old, avals)
            ]

        first = [self._spread(x, aval, aval.shape) for x, aval in zip(args[start:], avals)]
        last = jax.lax.while_loop(lambda carry: jnp.any(running(carry)), step, first)
        return [_Value(array, origin=before) for array, before in zip(last, args[start:])]

    def _spread(self, value: _Value, aval: Any, shape: tuple[int, ...]) -> Array:
        """The array with the shape [*shape, lanes]."""
        if jnp.ndim(value.array) == aval.ndim:
            array = jnp.asarray(value.array, aval.dtype)[..., None]
        else:
            if math.prod(shape) > aval.size:
                self._store(value)
            array = value.array
        return jnp.broadcast_to(array, (*shape, self.lanes))

    def _store(self, value: _Value, cheap: int = _CHEAP_TO_SPREAD) -> None:
        dtype = value.array.dtype
        is_float = jnp.issubdtype(dtype, jnp.floating)
        if value.depth > cheap and (is_float or dtype == jnp.bool_ or value.fits_float):
            exact = dtype if is_float else jnp.float32
            divided = value.array.astype(exact) / self.ones.astype(exact)
            value.array, value.depth = divided.astype(dtype), 0
