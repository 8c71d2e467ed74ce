"""A formula is written for one instance, and states its conditions as it goes."""

import collections
import functools
import inspect
import math
from collections.abc import Callable
from typing import Any, Concatenate

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxbandit.core.arguments import broadcast_named, real_array, require
from jaxbandit.core.arrays import MAX_COUNT, P, T, float_dtype, is_traced, without_slopes
from jaxbandit.core.platforms import is_tracing
from jaxbandit.core.precision import precise
from jaxbandit.core.records import conditions_hold
from jaxbandit.families.base import Family, broadcast_fields, checked_problem
from jaxbandit.families.builtin import Gaussian
from jaxbandit.user_code.compiled import jit


class Instance:
    """One problem of the batch, with the conditions that a formula has put on it."""

    def __init__(self, problem: Family) -> None:
        self.problem = problem
        self.best_mean = jnp.max(problem.means)
        self.gaps = self.best_mean - problem.means
        self.worse = self.gaps > 0
        # Ordered, since jit sorts a plain dictionary and the first failure is the one to report.
        self.conditions: dict[str, tuple[Array, ArrayLike | None]] = collections.OrderedDict()

    def needs(self, holds: Array, message: str, quoted: ArrayLike | None = None) -> None:
        self.conditions[message] = (holds, quoted)

    def needs_one_best_arm(self) -> None:
        self.needs(jnp.sum(~self.worse) == 1, "the best arms must not tie")

    def needs_horizon(self, horizon: Array) -> None:
        holds = (horizon >= 1) & (horizon < math.inf)
        self.needs(holds, "horizon must be finite and at least 1", horizon)

    def gap(self) -> Array:
        """The gap between two arms."""
        if self.problem.arms != 2:
            raise ValueError(f"this is for two arms, but the problem has {self.problem.arms}")
        return jnp.abs(self.problem.means[0] - self.problem.means[1])

    def positive_gap(self) -> Array:
        gap = self.gap()
        self.needs_one_best_arm()
        return gap

    def gaussian_sigmas(self) -> Array:
        if not isinstance(self.problem, Gaussian):
            raise ValueError(f"this is for Gaussian arms, not {type(self.problem).__name__}")
        return self.problem.sigma

    def common_sigma(self) -> Array:
        sigmas = self.gaussian_sigmas()
        self.needs(jnp.all(sigmas == sigmas[0]), "the arms must have the same sigma")
        self.needs(sigmas[0] > 0, "sigma must be positive", sigmas[0])
        return jnp.mean(sigmas)

    def sum_over_worse_arms(self, term: Callable[[Array], Array]) -> Array:
        """Σ term(Δ) over Δ > 0. The best arms borrow a gap, to keep derivatives finite."""
        borrowed = jnp.where(jnp.any(self.worse), jnp.max(self.gaps), 1)
        terms = term(jnp.where(self.worse, self.gaps, borrowed))
        return self.without_slope_at_ties(jnp.sum(terms, where=self.worse))

    def without_slope_at_ties(self, value: Array) -> Array:
        """For a value with terms in 1/Δ, which jumps as tied best arms part."""
        return without_slopes(value, self.problem.means, ~self.worse & (jnp.sum(~self.worse) > 1))


def formula(function: Callable[Concatenate[Instance, P], T]) -> Callable[Concatenate[Family, P], T]:
    """Make `function(instance, **numbers)` a function of `problem`, and of arrays of numbers."""

    name, signature = function.__name__, inspect.signature(function)
    first, *others = signature.parameters.values()

    @functools.wraps(function)
    def over_batch(problem: Family, **numbers: Any) -> Any:
        for unknown in numbers.keys() - {each.name for each in others}:
            raise TypeError(f"{name}() got an unexpected keyword argument {unknown!r}")
        # `jit` would take a function that no module exports for a user's, and trace it again.
        return evaluate(name, over_batch, problem, **numbers)

    parameters = [first.replace(name="problem", annotation=Family), *others]
    vars(over_batch)["__signature__"] = signature.replace(parameters=parameters)
    return over_batch  # type: ignore[return-value]


def _is_long(*arguments: Any, horizon: Any = None, **numbers: Any) -> bool:
    """Under a trace in 32-bit mode, 64 bits could not be handed back."""
    is_narrow = float_dtype() == np.float32 and (is_tracing() or is_traced(arguments, numbers))
    if horizon is None or is_narrow or is_traced(horizon):
        return False
    return bool(np.any(real_array("horizon", horizon) > MAX_COUNT))


@functools.partial(precise, is_long=_is_long)
def evaluate(name: str, function: Callable, problem: Any, *options: Any, **numbers: Any) -> Any:
    """`function(instance, *options, **numbers)` over the batch. `options` are not traced.

    Where a traced instance breaks a condition, floats are NaN and integers are 0.
    """
    # None leaves an optional number out. For any other it is an error.
    optional = inspect.unwrap(function).__kwdefaults__ or {}
    numbers = {key: x for key, x in numbers.items() if x is not None or key not in optional}
    problem = checked_problem(problem)
    numbers = {key: real_array(key, value) for key, value in numbers.items()}
    shapes = {key: np.shape(value) for key, value in numbers.items()}
    batch = broadcast_named({"the problem's batch": problem.batch_shape, **shapes})
    try:
        value, conditions = _over_batch(function, options, batch, problem, numbers)
        if not is_traced(problem, numbers):
            for message, (holds, quoted) in conditions.items():
                require(holds, message, quoted)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    return value


@functools.partial(jit, static_argnums=(0, 1, 2))
def _over_batch(
    function: Callable, options: tuple, batch: tuple, problem: Any, numbers: dict
) -> Any:
    def on_instance(problem: Family, numbers: dict) -> Any:
        instance = Instance(problem)
        value = inspect.unwrap(function)(instance, *options, **numbers)
        valid = conditions_hold(problem)
        for holds, _ in instance.conditions.values():
            valid = valid & holds
        return jax.tree.map(lambda x: _nan_unless(valid, x), value), instance.conditions

    mapped = on_instance
    for _ in batch:
        mapped = jax.vmap(mapped)
    numbers = {name: jnp.broadcast_to(value, batch) for name, value in numbers.items()}
    return mapped(broadcast_fields(problem, batch, problem.arms), numbers)


def _nan_unless(valid: ArrayLike, x: Array) -> Array:
    # A product, so that the gradient is NaN too.
    return x * jnp.where(valid, 1, jnp.nan if jnp.issubdtype(x.dtype, jnp.floating) else 0)
