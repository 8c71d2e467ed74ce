"""The least errors that rare lock-ins allow, of a user's function of mean regrets and its gradient.

Such a function returns no error. So it is called again, with each mean regret moved by its own
least error, and the change in its result is the error of that.
"""

import contextvars
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arrays import float_dtype, is_moving, is_traced, map_rows, namespace
from jaxbandit.core.errors import expecting_nans, silenced
from jaxbandit.families.base import gaps
from jaxbandit.gradients.linear import change_along
from jaxbandit.gradients.objectives import Inputs, LockIns, Objective

# Stands in for each mean over runs. It gets the objective, its inputs, and the call that simulates.
Substitute = Callable[[Objective, Inputs, Callable[[], Array]], Array]
_substitute = contextvars.ContextVar[Substitute | None]("substitute", default=None)

# So few runs show nothing, and the error is then the whole cost of the lock-ins.
_NO_RUNS = 0.5
_STEP = 2.0**-8


def substituted(objective: Objective, inputs: Inputs, simulated: Callable[[], Array]) -> Array:
    if (substitute := _substitute.get()) is None:
        return simulated()
    with jax.disable_jit(False):
        return substitute(objective, inputs, simulated)


def _called_with(substitute: Substitute, function: Callable, point: Any) -> Array:
    token = _substitute.set(substitute)
    try:
        # A compiled function would not be called again.
        with jax.disable_jit(), silenced(), expecting_nans():
            return function(point)
    finally:
        _substitute.reset(token)


def seeds_of(function: Callable, point: Any) -> list:
    """Those of the function's means. One that is traced equals no other."""
    seeds = []

    def note(objective: Objective, inputs: Inputs, _: Callable) -> Array:
        seeds.append(np.asarray(objective.options.get("seed", np.nan)).tolist())
        return jnp.ones(objective.shape(inputs))

    _called_with(note, function, point)
    return seeds


def least_errors(function: Callable, point: Any, differentiated: Callable, repeats: int) -> list:
    """Errors that `differentiated(function, point)` has at least, once averaged over repeats."""
    means = 0

    def count(objective: Objective, inputs: Inputs, _: Callable) -> Array:
        nonlocal means
        ones = np.ones(objective.shape(inputs), float_dtype())
        if lock_ins := objective.lock_ins(inputs):
            may_cost = is_traced(lock_ins) or lock_ins.least_error(ones, _NO_RUNS).any()
            means += ones.size * bool(may_cost)
        return jnp.asarray(ones)

    def moved(sign: int, times: int) -> Any:
        """The nth mean moves by signⁿ times the error that so many repeats leave it."""
        done = 0

        def move(objective: Objective, inputs: Inputs, simulated: Callable) -> Array:
            nonlocal done
            mean = simulated()
            if not sign or (lock_ins := objective.lock_ins(inputs)) is None:
                return mean
            signs = sign ** (done + np.arange(mean.size).reshape(mean.shape))
            done += mean.size
            error = objective.least_error(inputs, mean, objective.options["runs"] * times)
            return mean + signs * error * math.prod(map(_relative_cost, lock_ins.apart()))

        return differentiated(functools.partial(_called_with, move, function), point)

    _called_with(count, function, point)
    if not means:
        return []
    plain = moved(0, repeats)
    # In a sum of means the runs add up, and in a difference the errors do.
    ways = [(1, repeats * means)] + [(-1, repeats)] * (means > 1)
    return [jax.tree.map(lambda x, y: abs(x - y), moved(*way), plain) for way in ways]


@jax.custom_jvp
def _relative_cost(lock_ins: LockIns) -> Array:
    """1, with the slopes of the logarithm of the lock-ins' cost: [*batch]."""
    return jnp.ones_like(lock_ins.arms.means[..., 0])


@functools.partial(_relative_cost.defjvp, symbolic_zeros=True)
def _relative_change(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """By differences, since the bound has infinite branches and would take seconds to compile."""
    ones, xp = _relative_cost(*primals), namespace(primals)
    (lock_ins,) = primals if xp is jnp else jax.device_get(primals)
    (leaves, structure), by_arm = jax.tree.flatten(lock_ins), gaps(lock_ins.arms)
    gap = xp.where(by_arm > 0, by_arm, np.inf).min(-1, keepdims=True)

    def slope(place: int, direction: Array) -> Array:
        value = leaves[place].reshape(*ones.shape, -1)
        is_means = leaves[place] is lock_ins.arms.means
        scale = xp.maximum(by_arm, gap) if is_means else xp.where(value == 0, gap, abs(value))
        step = xp.maximum(_STEP * scale, abs(value) * np.finfo(value.dtype).eps)
        sides = value + step * direction, value - step * direction

        def cost(x: Array) -> Array:
            changed = [*leaves[:place], x.reshape(leaves[place].shape), *leaves[place + 1 :]]
            return jax.tree.unflatten(structure, changed).least_error(xp.zeros_like(ones), _NO_RUNS)

        up, down = map(cost, sides)
        found = 2 * (up - down) / (up + down) / (sides[0] - sides[1]).sum(-1)
        return xp.where(xp.isfinite(found), found, 0)

    change = jnp.zeros_like(ones)
    for place, move in enumerate(jax.tree.leaves(tangents)):
        if is_moving(move):
            directions = xp.eye(math.prod(move.shape[ones.ndim :]), dtype=ones.dtype)
            with np.errstate(all="ignore"):
                slopes = jnp.moveaxis(map_rows(functools.partial(slope, place), directions), 0, -1)
            change += change_along(ones, slopes, move.reshape(slopes.shape))
    return ones, change
