"""Problems and policies, brought to one batch shape."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arrays import is_traced, namespace
from jaxbandit.core.errors import silenced
from jaxbandit.core.lanes import each_lane, map_own
from jaxbandit.core.records import R, Record, advising, conditions_hold, map_fields
from jaxbandit.core.system import require_own_jax
from jaxbandit.families.assumed import Assumption
from jaxbandit.families.base import Family


def checked_problem(problem: Any) -> Family:
    if isinstance(problem, type) and issubclass(problem, Family):
        raise TypeError(f"problem is a class: give it means, as in {problem.__name__}([0.6, 0.4])")
    require_own_jax()
    if isinstance(problem, Record) and not isinstance(problem, Family) and hasattr(problem, "at"):
        raise TypeError(
            f"the arms of a {type(problem).__name__} change, so it has no one best arm to identify "
            "and no fixed gaps for a bound or a solver: for the arms of one round, use its at(t)"
        )
    if not isinstance(problem, Family):
        raise TypeError(
            f"problem must be arms such as jaxbandit.Bernoulli(means), got {type(problem).__name__}"
        )
    if isinstance(problem, Assumption):
        raise problem.refusal()
    if problem.means is None:
        raise ValueError(f"problem has no means: write {type(problem).__name__}([0.6, 0.4])")
    if problem._lost_in_float32 and is_traced(problem.means) and problem.means.dtype == np.float32:
        raise ValueError(
            "as an argument of jit, vmap or grad, the problem is rounded to float32, which cannot "
            "hold the gaps of its means: close over it, or turn on jax_enable_x64"
        )
    # A pytree operation, such as an optimiser's update, rebuilds it without its checks.
    with silenced():
        return problem.replace()


def broadcast_fields(record: R, batch: tuple[int, ...], arms: int) -> R:
    """Give each leaf the shape [*batch], or [*batch, K] if it is per arm."""

    def broadcast(name: str, leaf: Array, by_arm: bool) -> Array:
        if by_arm and np.shape(leaf)[-1:] not in ((), (1,), (arms,)):
            raise ValueError(
                f"{type(record).__name__}'s {name} has {np.shape(leaf)[-1]} values on its last "
                f"axis, but there are {arms} arms"
            )
        return namespace(leaf).broadcast_to(leaf, (*batch, arms) if by_arm else batch)

    with advising(record):
        return map_fields(broadcast, record)


def per_instance(function: Callable[[Any], Any], problem: Any) -> Any:
    """Map a function of one instance over the batch. An invalid traced instance gives NaN."""
    batch = problem.batch_shape
    flat = map_own(
        lambda leaf: leaf.reshape(math.prod(batch), *leaf.shape[len(batch) :]),
        broadcast_fields(problem, batch, problem.arms),
    )

    def guarded(instance: Family) -> Any:
        poison = jnp.where(conditions_hold(instance), 1, jnp.nan)
        return jax.tree.map(lambda leaf: leaf * poison, function(instance))

    return jax.tree.map(lambda leaf: leaf.reshape(batch + leaf.shape[1:]), each_lane(guarded, flat))
