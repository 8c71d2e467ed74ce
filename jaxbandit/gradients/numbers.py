"""The numbers of a problem and a policy, moved one at a time within their ranges."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arrays import as_float, float_dtype
from jaxbandit.core.lanes import each_lane
from jaxbandit.core.records import Record, conditions_hold
from jaxbandit.environments.base import Problem, reward_limits
from jaxbandit.environments.piecewise import Piecewise
from jaxbandit.families.base import broadcast_fields
from jaxbandit.gradients.fields import Records, fields_of, in_problem, with_leaves
from jaxbandit.gradients.jumps import jumping_places
from jaxbandit.policies.player import policies_in, range_conditions
from jaxbandit.policies.policy import Policy
from jaxbandit.user_code.compiled import jit

# A step that leaves a field's range is halved, at most this often.
_HALVINGS = 24


class Number(NamedTuple):
    """One number of each instance."""

    direction: dict[int, Array]  # by the field's place: 1 at this number and 0 at all the others
    in_problem: Array
    jumps: Array  # whether it makes an environment's arms jump
    value: Array  # [*batch]


def numbers_at(records: Records, places: tuple[int, ...]) -> Number:
    """All the numbers of the fields at `places`, along a first axis."""
    fields = [fields_of(records)[place] for place in places]
    batch = np.broadcast_shapes(*(record.batch_shape for record in records))
    lengths = [field.length for field in fields]
    directions = jnp.split(jnp.eye(sum(lengths)), np.cumsum(lengths)[:-1], axis=1)
    parts = [jnp.broadcast_to(x.listed(x.value), (*batch, x.length)) for x in fields]
    values = jnp.moveaxis(jnp.concatenate(parts, axis=-1), -1, 0)
    owners = jnp.asarray(in_problem(records, np.repeat(places, lengths)))
    jumps = jnp.asarray(np.isin(np.repeat(places, lengths), list(jumping_places(records[0]))))
    return Number(dict(zip(places, directions)), owners, jumps, values)


def least_over(values: Array, shape: tuple[int, ...]) -> Array:
    """The minimum over the axes along which `shape` is broadcast."""
    padded = (1,) * (values.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size == 1)
    return values.min(axes, keepdims=True).reshape(shape)


def agreed(records: Records, number: Number, steps: Array) -> Array:
    """[*batch]: the least step among the risks and the policies that share the number."""
    steps = least_over(steps, number.value.shape)
    return jnp.where(number.in_problem, least_over(steps, records[0].batch_shape), steps)


def shifted(records: Records, number: Number, shift: Array) -> dict[int, Array]:
    """The leaves that move. A problem keeps its batch shape, since its noise depends on it."""
    fields, leaves = fields_of(records), {}
    for place, direction in number.direction.items():
        own = least_over(shift, records[0].batch_shape) if in_problem(records, place) else shift
        leaves[place] = fields[place].value + fields[place].unlisted(own[..., None] * direction)
    return leaves


def room(records: Records, number: Number, step: Array, uneven: Array) -> Array:
    """[2, *batch]: how far up and down the number goes, which is less than `step` near an edge.

    The two are equal, unless they may be `uneven`.
    """
    tries = jnp.multiply.outer(0.5 ** jnp.arange(_HALVINGS + 1), step)
    almost_to_zero = jnp.minimum(jnp.abs(number.value) * (1 - 2.0**-20), step)
    tries = jnp.concatenate([tries, jnp.where(uneven, almost_to_zero, 0)[None]])

    def fits(shift: Array) -> Array:
        return (number.value + shift != number.value) & _is_valid(records, number, shift)

    fit = jax.vmap(jax.vmap(fits))(jnp.stack([tries, -tries]))
    return jnp.max(jnp.where(fit & (uneven | fit.all(axis=0)), tries, 0), axis=1)


def distances(records: Records, number: Number) -> Array:
    """[2, *batch]: to the upper and the lower end of the number's range, or infinite.

    A class states conditions and no ends, so these are found by bisection on the logarithm.
    """
    floats = np.finfo(float_dtype())

    def towards(sign: Array) -> Array:
        def halve(_: Array, search: tuple) -> tuple:
            near, factor = search
            further = _is_valid(records, number, sign * (near * factor))
            return jnp.where(further, near * factor, near), jnp.sqrt(factor)

        start = jnp.full_like(number.value, floats.tiny), 1 / floats.tiny
        return jax.lax.fori_loop(0, floats.bits, halve, start)[0]

    found = jax.vmap(towards)(as_float([1, -1]))
    return jnp.where(found < floats.max / 16, found, jnp.inf)


@functools.partial(jit, static_argnames="place")
def is_inside(records: Records, place: int, margin: Array = 0.0) -> Array:
    """Whether a policy's argument can move both ways. It broadcasts against the value.

    From an end that it may take, as a chance may be 0 or 1, it must be `margin` away.
    """
    field, floats = fields_of(records)[place], np.finfo(float_dtype())
    batch = field.listed(field.value).shape[:-1]

    def allows(value: Array) -> Array:
        holds = suits_problem(records[0], with_leaves(records, {place: value})[1])
        return least_over(holds, batch).reshape(batch + (1,) * len(field.own_shape))

    whole = jnp.round(field.value)
    is_near = allows(whole) & (jnp.abs(field.value - whole) < margin)
    nudge = 4 * jnp.maximum(floats.eps * jnp.abs(field.value), floats.tiny)
    nudge = jnp.maximum(nudge, jnp.where(is_near, margin, 0))
    return allows(field.value + nudge) & allows(field.value - nudge)


def suits_problem(problem: Problem, policy: Policy) -> Array:
    """Whether each instance of the policy meets its conditions, those on these arms too."""
    holds = _holds(policy, problem.arms)
    for fits, _, _ in range_conditions(policy, *reward_limits(problem)):
        holds &= fits
    return holds


def _is_valid(records: Records, number: Number, shift: Array) -> Array:
    problem, policy = with_leaves(records, shifted(records, number, shift))
    holds = _holds(problem, records[0].arms)
    return jnp.where(number.in_problem, holds, suits_problem(records[0], policy))


def _holds(record: Record, arms: int) -> Array:
    """Whether each instance meets the record's conditions."""
    if isinstance(record, Piecewise):
        return _holds(record.segments, arms).all(axis=-1)

    def holds(instance: Record) -> Array:
        found = conditions_hold(instance)
        for policy in policies_in(instance):
            for fits, _, _ in policy.conditions_for(arms):
                found &= jnp.all(fits)
        return found

    for _ in record.batch_shape:
        holds = functools.partial(each_lane, holds)
    return jnp.asarray(holds(broadcast_fields(record, record.batch_shape, arms)))
