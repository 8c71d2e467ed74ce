"""A gradient with its standard error."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arguments import count, unmasked
from jaxbandit.core.arrays import as_float, is_traced, map_rows
from jaxbandit.core.errors import warn
from jaxbandit.gradients.unseen import least_errors, seeds_of
from jaxbandit.random.streams import derived_seed
from jaxbandit.results.estimate import at_least, average


class GradientEstimate(NamedTuple):
    """Means over independent repeats. `gradient` and `stderr` have the structure of the point."""

    value: Array
    value_stderr: Array
    gradient: Any
    stderr: Any


def estimate_gradient(
    function: Callable[[Any, Array], Array], point: Any, *, repeats: int = 32, seed: Any = 0
) -> GradientEstimate:
    """Average the value and gradient of `function(point, seed)` over independent seeds.

    `function` passes its seed to `expected_regret` or `expected_stopping_time`. `point` is a
    number, an array or a pytree of them. A function with several values gets their Jacobian.
    The errors allow for lock-ins too rare for the runs, as those of `simulate` do.
    """
    if not callable(function):
        raise TypeError(f"function must be a function of a point and a seed, got {function!r}")
    point = jax.tree.map(
        lambda x: as_float(unmasked("point", x)), point, is_leaf=lambda x: isinstance(x, list)
    )

    def repeat(number: Array) -> Callable[[Any], Array]:
        return lambda point: function(point, derived_seed(seed, number))

    repeats = count("repeats", repeats, minimum=2)
    with warnings.catch_warnings(record=True) as caught:
        found = map_rows(lambda number: _differentiated(repeat(number), point), jnp.arange(repeats))
        least = least_errors(repeat(0), point, _differentiated, repeats)
    # Each warning once, however many repeats gave it.
    for message in {str(warning.message): warning.message for warning in caught}.values():
        warn(message)  # type: ignore[arg-type]
    means = jax.tree.map(lambda x: average(x, True, 0).value, found)
    errors = jax.tree.map(
        lambda x, *least: at_least(average(x, True, 0), *least).stderr, found, *least
    )
    if not is_traced(found, errors) and all(jnp.all(x == x[0]) for x in jax.tree.leaves(found)):
        has_errors = any(map(np.any, jax.tree.leaves(errors)))
        if not has_errors or seeds_of(repeat(0), point) == seeds_of(repeat(1), point):
            warn(
                RuntimeWarning(
                    "every repeat gave the same answer, so the standard errors show no noise: "
                    "does the function pass its seed on?"
                )
            )
    return GradientEstimate(means[1], errors[1], means[0], errors[0])


def _differentiated(function: Callable[[Any], Array], point: Any) -> tuple[Any, Array]:
    """The Jacobian and the value."""
    return jax.jacrev(lambda point: (function(point),) * 2, has_aux=True)(point)
