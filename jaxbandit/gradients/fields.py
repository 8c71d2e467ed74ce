"""The numeric fields of a problem and a policy, how far each may move, and which cause jumps.

A field's *place* is its index among the leaves of `(problem, policy)`. A class states conditions on
its fields, and not the ends of their ranges, so values are tried against those conditions.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Jaxpr, JaxprEqn, Literal
from jax.typing import ArrayLike

from jaxbandit.core.arguments import real_array
from jaxbandit.core.arrays import COUNT, as_float, float_dtype
from jaxbandit.core.lanes import Shared, each_lane, is_shared, map_own
from jaxbandit.core.platforms import inner_jaxprs
from jaxbandit.core.records import Record, conditions_hold, numeric_fields, with_fields
from jaxbandit.environments.changing import Environment, Piecewise, Problem, arms_at, reward_limits
from jaxbandit.environments.empirical import Empirical
from jaxbandit.families.base import Family, broadcast_fields
from jaxbandit.policies.player import policies_in, range_conditions
from jaxbandit.policies.policy import Policy
from jaxbandit.user_code.compiled import jit

MEANS = 0  # their place, if the problem is a family

Records = tuple[Problem, Policy]
Moves = dict[int, Array]  # tangents, by their field's place


class Field(NamedTuple):
    name: str
    value: Array
    # How many last axes hold one instance's numbers. None for parameters, which are no instance's.
    axes: int | None
    is_shared: bool = False  # by all lanes
    is_data: bool = False
    in_problem: bool = False
    is_derived: bool = False  # from other fields, which carry its derivative
    sets_means: bool = False  # and nothing else, as θ does

    @property
    def own_shape(self) -> tuple[int, ...]:
        return np.shape(self.value)[-self.axes :] if self.axes else ()

    @property
    def length(self) -> int:
        return math.prod(self.own_shape)

    def flat(self, x: Array) -> Array:
        """An array shaped like the value, with an instance's numbers along one last axis."""
        return x.reshape(*x.shape[: x.ndim - len(self.own_shape)], self.length)

    def unflat(self, x: Array) -> Array:
        return x.reshape((*x.shape[:-1], *self.own_shape))


def fields_of(records: Sequence[Any]) -> list[Field]:
    problem, policy = records
    return [*(x._replace(in_problem=True) for x in _fields(problem)), *_fields(policy)]


def _fields(record: Record, prefix: str = "") -> Iterator[Field]:
    own_axes = {name: len(axes) for name, _, axes in numeric_fields(record)}
    for (key,), node in jax.tree.leaves_with_path(record, is_leaf=lambda x: x is not record):
        name = prefix + key.name
        if isinstance(node, Record):
            found = list(_fields(node, f"{name}."))
        elif not is_shared(node):
            found = [Field(name, node, own_axes[key.name])]
            if isinstance(record, Family) and has_derived_means(record):
                is_derived, sets_means = (key.name == x for x in ("means", record._parameter))
                found = [found[0]._replace(is_derived=is_derived, sets_means=sets_means)]
        elif isinstance(node.value, Record):
            # A Piecewise's table has the batch's axes, and then one for the segments.
            is_table, found = isinstance(record, Piecewise) and not prefix, []
            for field in _fields(node.value, f"{name}."):
                axes = field.axes + 1 if is_table and field.axes is not None else None
                found.append(field._replace(axes=axes, is_shared=True))
        else:
            found = [Field(name, leaf, None, True) for leaf in jax.tree.leaves(node)]
        yield from (x._replace(is_data=True) if isinstance(record, Empirical) else x for x in found)


def has_derived_means(record: Any) -> bool:
    return isinstance(record, Family) and record._parameter != "means" and record.means is not None


def with_leaves(tree: Any, changed: Moves) -> Any:
    """Means that follow from the changed leaves change too."""
    leaves, structure = jax.tree.flatten(tree)
    moved = jax.tree.unflatten(structure, [changed.get(*leaf) for leaf in enumerate(leaves)])
    return _with_implied_means(moved, tree)


def _with_implied_means(moved: Any, before: Any) -> Any:
    def part(new: Any, old: Any) -> Any:
        if all(map(operator.is_, jax.tree.leaves(new), jax.tree.leaves(old))):
            return new
        if is_shared(new):
            return Shared(_with_implied_means(new.value, old.value))
        if has_derived_means(new):
            return with_fields(new, means=real_array("means", new._implied_means()))
        return new

    return jax.tree.map(part, moved, before, is_leaf=lambda x: is_shared(x) or has_derived_means(x))


class Coordinate(NamedTuple):
    """One number of a field, in each instance."""

    direction: Moves  # 1 at this number, and 0 at all the others
    in_problem: Array
    jumps: Array  # whether it makes an environment's arms jump
    value: Array  # [*batch]

    @classmethod
    def at(cls, records: Records, places: tuple[int, ...]) -> "Coordinate":
        """Those of all the fields at `places`, along a first axis."""
        fields = [fields_of(records)[place] for place in places]
        batch = np.broadcast_shapes(*(record.batch_shape for record in records))
        lengths = [field.length for field in fields]
        directions = jnp.split(jnp.eye(sum(lengths)), np.cumsum(lengths)[:-1], axis=1)
        values = [jnp.broadcast_to(x.flat(x.value), (*batch, x.length)) for x in fields]
        return cls(
            dict(zip(places, directions)),
            jnp.asarray(np.repeat([field.in_problem for field in fields], lengths)),
            jnp.asarray(np.repeat(np.isin(places, list(jumping_places(records[0]))), lengths)),
            jnp.moveaxis(jnp.concatenate(values, axis=-1), -1, 0),
        )

    def shifted(self, records: Records, shift: Array) -> Moves:
        """The leaves that move. A problem keeps its batch shape, since its noise depends on it."""
        fields, leaves = fields_of(records), {}
        for place, direction in self.direction.items():
            field = fields[place]
            own = least_over(shift, records[0].batch_shape) if field.in_problem else shift
            leaves[place] = field.value + field.unflat(own[..., None] * direction)
        return leaves

    def allows(self, records: Records, shift: Array) -> Array:
        problem, policy = with_leaves(records, self.shifted(records, shift))
        holds = _meets_conditions(problem, records[0].arms)
        return jnp.where(self.in_problem, holds, suits_problem(records[0], policy))

    def distances_to_ends(self, records: Records) -> Array:
        """[2, *batch]: up and down, by bisection on the logarithm. Infinite without an end."""
        floats = np.finfo(float_dtype())

        def towards(sign: Array) -> Array:
            def halve(_: Array, search: tuple) -> tuple:
                near, factor = search
                further = self.allows(records, sign * (near * factor))
                return jnp.where(further, near * factor, near), jnp.sqrt(factor)

            start = jnp.full_like(self.value, floats.tiny), 1 / floats.tiny
            return jax.lax.fori_loop(0, floats.bits, halve, start)[0]

        found = jax.vmap(towards)(as_float(np.array([1, -1])))
        return jnp.where(found < floats.max / 16, found, jnp.inf)


def least_over(values: Array, shape: tuple[int, ...]) -> Array:
    """The minimum over the axes along which `shape` is broadcast."""
    padded = (1,) * (values.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size == 1)
    return values.min(axes, keepdims=True).reshape(shape)


@functools.partial(jit, static_argnames="place")
def is_inside(records: Records, place: int, margin: ArrayLike = 0.0) -> Array:
    """Whether a policy's argument can move both ways. It broadcasts against the value.

    From an end that it may take, as a probability may be 0 or 1, it must be `margin` away.
    """
    field, floats = fields_of(records)[place], np.finfo(float_dtype())
    batch = field.flat(field.value).shape[:-1]

    def allows(value: Array) -> Array:
        holds = suits_problem(*with_leaves(records, {place: value}))
        return least_over(holds, batch).reshape(batch + (1,) * len(field.own_shape))

    whole = jnp.round(field.value)
    is_near = allows(whole) & (jnp.abs(field.value - whole) < margin)
    nudge = 4 * jnp.maximum(floats.eps * jnp.abs(field.value), floats.tiny)
    nudge = jnp.maximum(nudge, jnp.where(is_near, margin, 0))
    return allows(field.value + nudge) & allows(field.value - nudge)


def suits_problem(problem: Problem, policy: Policy) -> Array:
    """Whether each instance of the policy meets its conditions, those on these arms too."""
    holds = _meets_conditions(policy, problem.arms)
    for fits, _, _ in range_conditions(policy, *reward_limits(problem)):
        holds &= fits
    return holds


def _meets_conditions(record: Record, arms: int) -> Array:
    if isinstance(record, Piecewise):
        return _meets_conditions(record.segments, arms).all(axis=-1)

    def holds(instance: Record) -> Array | bool:
        found = conditions_hold(instance)
        for policy in policies_in(instance):
            for fits, _, _ in policy.conditions_for(arms):
                found &= jnp.all(fits)
        return found

    for _ in record.batch_shape:
        holds = functools.partial(each_lane, holds)
    return jnp.asarray(holds(broadcast_fields(record, record.batch_shape, arms)))


# JAX's derivative misses jumps, so they are read from a function's jaxpr.
_JUMPING = {"floor", "ceil", "round", "sign", "rem"}
# These compare a number, and are continuous in it all the same.
_CONTINUOUS = {"is_finite", "custom_jvp_call", "leaky_relu", "elu", "celu", "selu", "hard_tanh"}


class Paths(NamedTuple):
    """The places of the inputs that reach a value. One may reach it in both ways."""

    smooth: frozenset[int] = frozenset()
    jumping: frozenset[int] = frozenset()


def paths_through(function: Callable, *arguments: Any) -> Paths:
    """From the float leaves of the arguments to any output."""
    jaxpr = jax.make_jaxpr(lambda *arguments: function(*arguments))(*arguments).jaxpr
    inputs = [Paths(frozenset([place] * _is_float(x))) for place, x in enumerate(jaxpr.invars)]
    return _union(_outputs(jaxpr, inputs))


def jumping_places(problem: Problem) -> frozenset[int]:
    """The fields of an environment that act through a comparison, a floor or the like."""
    if not isinstance(problem, Environment):
        return frozenset()
    return paths_through(first_instance, problem, COUNT(0)).jumping


@jit
def first_instance(problem: Environment, t: Array) -> Family:
    """Its arms in round `t`."""
    batch = problem.batch_shape
    whole = broadcast_fields(problem, batch, problem.arms)
    return arms_at(map_own(lambda x: x[(0,) * len(batch)], whole), t)


def _outputs(jaxpr: Jaxpr, inputs: Sequence[Paths]) -> list[Paths]:
    known = dict(zip(jaxpr.invars, inputs, strict=True))

    def read(var: Any) -> Paths:
        return Paths() if isinstance(var, Literal) else known.get(var, Paths())

    for eqn in jaxpr.eqns:
        known.update(zip(eqn.outvars, _results(eqn, [*map(read, eqn.invars)])))
    return [*map(read, jaxpr.outvars)]


def _results(eqn: JaxprEqn, inputs: list[Paths]) -> list[Paths]:
    name, found, bodies = eqn.primitive.name, _union(inputs), inner_jaxprs(eqn)
    # A test for NaN, or for one exact number, changes a function at a point at most.
    is_guard = name in ("eq", "ne") and (
        eqn.invars[0] is eqn.invars[1] or any(isinstance(x, Literal) for x in eqn.invars)
    )
    if found == Paths() or {name, str(eqn.params.get("name"))} & _CONTINUOUS or is_guard:
        return [found if _is_float(x) else Paths(jumping=found.jumping) for x in eqn.outvars]
    if name == "jit":
        return _outputs(bodies[0], inputs)
    for body in bodies:  # in a loop or a branch, any float is taken to depend on any input
        inputs = [found if _is_float(x) else Paths() for x in body.invars]
        found = _union([found, *_outputs(body, inputs)])
    jumped = Paths(jumping=found.jumping if bodies else found.smooth | found.jumping)
    return [found if _is_float(x) and name not in _JUMPING else jumped for x in eqn.outvars]


def _union(paths: Sequence[Paths]) -> Paths:
    smooth = frozenset(place for each in paths for place in each.smooth)
    return Paths(smooth, frozenset(place for each in paths for place in each.jumping))


def _is_float(var: Any) -> bool:
    return hasattr(var.aval, "dtype") and jnp.issubdtype(var.aval.dtype, jnp.inexact)
