"""The steps that suit each number, from its own scale."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arrays import COUNT, choose_tree, float_dtype
from jaxbandit.environments.base import Environment, Problem, means_at
from jaxbandit.families.base import Family
from jaxbandit.families.builtin import Gaussian
from jaxbandit.gradients.fields import MEANS, Records, fields_of, in_problem, is_means, with_leaves
from jaxbandit.gradients.numbers import Number, agreed, distances, least_over

# Over this share of its scale, a number's effect is taken to be straight.
_STRAIGHT = 0.1
_SAMPLED_ROUNDS = 64


class Steps(NamedTuple):
    """Each is [*batch]."""

    first: Array
    safe: Array  # a wider step than this must show that the runs respond in proportion
    resume: Array  # the least of those wider steps
    last: Array
    # Whether the rewards' own scale sets `safe`. If few decisions change within it, few are close.
    is_natural: Array


def is_location(name: str) -> bool:
    """Whether a field lies on the scale of rewards, where a relative step would make no sense."""
    return name.endswith(("mean", "means"))


def sampled_rounds(horizon: int) -> np.ndarray:
    """Where arms that change are looked at. Golden-ratio steps fall in with no period."""
    return (np.arange(_SAMPLED_ROUNDS) * (5**0.5 - 1) / 2 % 1 * float(horizon)).astype(COUNT)


def means_in(problem: Problem, rounds: Array) -> Array:
    """[*batch, rounds, K], in which one round stands for all if the arms never change."""
    if isinstance(problem, Environment):
        return means_at(problem, rounds)
    return jnp.broadcast_to(problem.means, (*problem.batch_shape, problem.arms))[..., None, :]


def smallest_gap(means: Array) -> Array:
    """The smallest positive gap along the last axis, or 1 if all the arms tie."""
    by_arm = means.max(axis=-1, keepdims=True) - means
    smallest = jnp.min(jnp.where(by_arm > 0, by_arm, jnp.inf), axis=-1)
    return jnp.where(smallest < jnp.inf, smallest, 1)


def own_gaps(means: Array) -> Array:
    """How far each arm is from the best of the others."""
    top = jax.lax.top_k(means, min(means.shape[-1], 2))[0]
    return jnp.maximum(top[..., :1] - means, top[..., :1] - top[..., -1:])


def steps_for(
    records: Records, numbers: Number, rounds: Array, horizon: Array, empirical: Array, share: Array
) -> Steps:
    """Along a first axis of numbers. `empirical` holds the runs' means, [..., runs, K]."""
    problem, batch = records[0], numbers.value.shape[1:]
    fields, by_arm, means = fields_of(records), (*batch, problem.arms), means_in(problem, rounds)
    gap = jnp.broadcast_to(own_gaps(means).mean(axis=-2), by_arm)
    noise = least_over(_spread(empirical), by_arm)
    nearest = smallest_gap(means).mean(axis=-1, keepdims=True)
    widest = jnp.ptp(means, axis=-1).max(axis=-1, keepdims=True)
    least_noise = noise.min(axis=-1, keepdims=True)
    inverse = 1 / jnp.maximum(widest, nearest)
    straight = jnp.maximum(share, _STRAIGHT)

    def of_location(gap: Array, noise: Array, last: Array, is_natural: bool) -> Steps:
        # No run tells a gap that is far inside the noise from a tie.
        scale = jnp.maximum(gap, noise / 4)
        scale = jnp.where(scale > 0, scale, nearest)
        safe = straight * jnp.maximum(scale, noise)
        return Steps(share * scale, safe, 2 * safe, last, is_natural)

    def of_field(place: int, value: Array) -> Steps:
        size = jnp.abs(value)

        def per_number(x: Array) -> Array:
            return x if value.shape[-1] == problem.arms else x.min(axis=-1, keepdims=True)

        if isinstance(problem, Family) and is_means(records, place):
            steps = of_location(per_number(gap), per_number(noise), straight * widest, True)
            for end in problem.reward_range:  # which, if no mean can be it, may be a singularity
                if problem.admits(end) is False:
                    steps = steps._replace(first=jnp.minimum(steps.first, share * abs(value - end)))
            return steps
        last = 100 * jnp.maximum(size, jnp.maximum(widest, inverse))
        if is_location(fields[place].name):
            return of_location(nearest, least_noise, last, False)
        # A value of 0 has no scale. It may be added to rewards, or multiply them.
        unit, blur = jnp.minimum(nearest, inverse), jnp.minimum(least_noise, inverse)
        zero = of_location(unit, blur, last, False)
        relative = _relative(size, last, share)
        if isinstance(problem, Gaussian) and place == MEANS + 1:
            safe = straight * jnp.maximum(size, per_number(gap) / 4)
            slight = Steps(share * size, safe, 2 * safe, safe, True)
            relative = choose_tree(size <= per_number(gap), slight, relative)
        return choose_tree(value == 0, zero, relative)

    def of_environment(place: int, value: Array) -> Steps:
        """A number that moves the means takes their step, in its own units."""
        rate, gap = _effect_on_means(problem, place, rounds, own_gaps(means))
        steps = of_location(gap, least_noise, straight * widest, True)
        # A slope that has all but vanished says nothing of how far it stays so.
        unit = jnp.minimum(1 / rate, jnp.maximum(jnp.abs(value), 1) * straight / steps.safe)
        unit = 1 / rate if is_location(fields[place].name) else unit
        steps = Steps._make([*(x * unit for x in steps[:-1]), True])
        return choose_tree(rate > 0, steps, of_field(place, value))

    parts, start = [], 0
    for place in numbers.direction:
        end = start + fields[place].length
        value = jnp.moveaxis(numbers.value[start:end], 0, -1)
        changes = isinstance(problem, Environment) and in_problem(records, place)
        found = (of_environment if changes else of_field)(place, value)
        parts.append([jnp.broadcast_to(x, value.shape) for x in found])
        start = end
    steps = Steps(*(jnp.moveaxis(jnp.concatenate(x, axis=-1), -1, 0) for x in zip(*parts)))
    steps = _near_an_end(records, numbers, horizon, steps, share)
    floats = np.finfo(float_dtype())
    visible = 2 * jnp.maximum(floats.eps * jnp.abs(numbers.value), floats.tiny)
    agree = jax.vmap(lambda number, x: agreed(records, number, x))
    widths = (agree(numbers, jnp.maximum(x, visible)) for x in steps[:-1])
    return Steps(*widths, steps.is_natural.astype(bool))  # type: ignore[call-arg]


def _near_an_end(
    records: Records, numbers: Number, horizon: Array, steps: Steps, share: Array
) -> Steps:
    """No number's scale is above its distance from the nearer end of its range."""

    def scale_of(number: Number, is_natural: Array) -> Array:
        size, distance = jnp.abs(number.value), distances(records, number).min(axis=0)
        distance = jnp.where(distance > 0.99 * size, jnp.maximum(distance, size), distance)
        # A number that makes the arms jump may be a round, whose effect ends at the horizon.
        to_horizon = jnp.maximum(jnp.abs(horizon - number.value), 1 / _STRAIGHT)
        distance = jnp.where(is_natural, jnp.inf, distance)
        return jnp.where(number.jumps, jnp.minimum(distance, to_horizon), distance)

    limits = _relative(jax.vmap(scale_of)(numbers, steps.is_natural), jnp.inf, share)
    return Steps._make([*map(jnp.minimum, steps[:-1], limits[:-1]), steps.is_natural])


def _relative(scale: Array, last: Array, share: Array) -> Steps:
    """Steps of about the scale itself say little of the slope. Wider ones suit a tiny value."""
    return Steps(share * scale, jnp.maximum(share, 2 * _STRAIGHT) * scale, 4 * scale, last, 0)


def _effect_on_means(problem: Problem, place: int, rounds: Array, gaps: Array) -> tuple:
    """[*batch, n]: the most that each number moves a mean, and the gap of those that it moves."""
    field = fields_of([problem])[place]

    def effect(direction: Array) -> tuple[Array, Array]:
        _, slopes = jax.jvp(
            lambda x: means_at(with_leaves(problem, {place: x}), rounds),
            (field.value,),
            (jnp.broadcast_to(field.unlisted(direction), field.value.shape),),
        )
        rates = jnp.abs(slopes)
        return rates.max((-2, -1)), (rates * gaps).sum((-2, -1)) / rates.sum((-2, -1))

    return jax.vmap(effect, out_axes=-1)(jnp.eye(field.length))


def _spread(empirical: Array) -> Array:
    """How much each arm's empirical mean varies among runs. A constant arm borrows the largest."""
    spread = jnp.nan_to_num(jnp.nanstd(empirical - jnp.nanmax(empirical, -2, keepdims=True), -2))
    return jnp.where(spread > 0, spread, spread.max(axis=-1, keepdims=True))
