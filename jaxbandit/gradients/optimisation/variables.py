"""A policy's fields, as an optimiser sees them."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arguments import one_of
from jaxbandit.core.lanes import is_array_part
from jaxbandit.core.records import numeric_fields, parameter_fields
from jaxbandit.environments.base import Problem
from jaxbandit.gradients.fields import Records, fields_of, with_leaves
from jaxbandit.gradients.numbers import distances, is_inside, numbers_at, suits_problem
from jaxbandit.gradients.scales import is_location
from jaxbandit.policies.policy import Policy
from jaxbandit.user_code.compiled import jit

Point = dict[str, Any]


class Variables:
    """A point holds them by name: `parameters()` as they are, and arguments on even scales.

    In a tree of parameters, None stands for each leaf that is no array of floats.
    """

    def __init__(self, problem: Problem, policy: Policy, names: Any, gap: Array) -> None:
        if policy.batch_shape:
            name = type(policy).__name__
            raise ValueError(f"tune takes one policy, but {name} has batch {policy.batch_shape}")
        self._policy, self._gap = policy, gap
        arguments = {name: leaf for name, leaf, _ in numeric_fields(policy) if _is_float(leaf)}
        trees = {name: _floats(tree) for name, tree in parameter_fields(policy)}
        trees = {name: tree for name, tree in trees.items() if jax.tree.leaves(tree)}
        chosen = _chosen(policy, names, [*arguments, *trees])
        self._first = {name: value for name, value in arguments.items() if name in chosen}
        self.start: Point = {name: jnp.zeros_like(value) for name, value in self._first.items()}
        self.start |= {name: tree for name, tree in trees.items() if name in chosen}
        fields = fields_of((problem, policy))
        places = {x.name: place for place, x in enumerate(fields)}  # the policy's come last
        self._places = {name: places[name] for name in self._first}
        self._room = {name: _room((problem, policy), place) for name, place in self._places.items()}

    def is_argument(self, name: str) -> bool:
        return name in self._first

    def arguments_at(self, point: Point) -> dict[str, Array]:
        return {
            name: value + point[name] * self._gap
            if is_location(name)
            else _moved(value, point[name], *self._room[name])
            for name, value in self._first.items()
        }

    def allows(self, problem: Problem, point: Point) -> Array:
        """Whether the policy is valid there, and each argument can still move both ways."""
        policy = self.policy_at(point)
        inside = [is_inside((problem, policy), place).all() for place in self._places.values()]
        return functools.reduce(jnp.logical_and, inside, suits_problem(problem, policy).all())

    def policy_at(self, point: Point) -> Policy:
        fields = fields_of([self._policy])
        changed: dict[int, Array] = {}
        for name, tree in (point | self.arguments_at(point)).items():
            places = [
                place
                for place, field in enumerate(fields)
                if f"{field.name}.".startswith(f"{name}.") and _is_float(field.value)
            ]
            changed.update(zip(places, jax.tree.leaves(tree), strict=True))
        return with_leaves(self._policy, changed)


@functools.partial(jit, static_argnames="place")
def _room(records: Records, place: int) -> tuple[Array, Array]:
    """How far an argument may rise and fall. A positive one stays so."""
    value = fields_of(records)[place].value
    found = jax.vmap(functools.partial(distances, records))(numbers_at(records, (place,)))
    above, below = found.reshape(value.size, 2, -1).min(axis=-1).T.reshape(2, *value.shape)
    return above, jnp.where((value > 0) & (below > 0.99 * value), value, below)


def _moved(value: Array, x: Array, above: Array, below: Array) -> Array:
    """x moves the log-odds between the two ends, or in the log-distance from one."""
    is_free = jnp.isinf(above) & jnp.isinf(below)
    # In the lower half of its range it starts as fast as its logarithm would move it.
    log = x * jnp.where(is_free, 0, 1 + jnp.minimum(below / above, 1))
    slowness = jnp.where(is_free, 1, 1 / below + jnp.exp(log) / above)
    moved = value + jnp.where(is_free, x, jnp.expm1(log) / slowness)
    # This form keeps its digits on the way to 0.
    return jnp.where(below == value, jnp.exp(log) * (1 + value / above) / slowness, moved)


def _is_float(leaf: Any) -> bool:
    return is_array_part(leaf) and jnp.issubdtype(leaf.dtype, np.floating)


def _floats(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.asarray(leaf) if _is_float(leaf) else None, tree)


def _chosen(policy: Policy, names: Any, continuous: list[str]) -> list[str]:
    if not continuous:
        raise ValueError(
            f"{policy!r} has no continuous argument to tune: give a starting value, as in "
            "UCB(sigma=...). Whole numbers have no gradient, so sweep them"
        )
    if names is None:
        return continuous
    names = [names] if isinstance(names, str) else list(names)
    if not names:
        raise ValueError("arguments is empty, so there is nothing to tune")
    for name in names:
        one_of(f"continuous argument of {type(policy).__name__}", name, continuous)
    return names
