"""Which inputs of a function can make it jump. JAX's derivative is blind to that."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

from jaxbandit.core.arrays import COUNT
from jaxbandit.core.lanes import map_own
from jaxbandit.environments.base import Environment, Problem, arms_at
from jaxbandit.families.base import Family, broadcast_fields
from jaxbandit.user_code.compiled import jit

_JUMPING = {"floor", "ceil", "round", "sign", "rem"}
# These compare a number, and are continuous in it all the same.
_CONTINUOUS = {"is_finite", "custom_jvp_call", "leaky_relu", "elu", "celu", "selu", "hard_tanh"}


class Paths(NamedTuple):
    """The places of the inputs that reach a value. One may reach it in both ways."""

    smooth: frozenset[int] = frozenset()
    jumping: frozenset[int] = frozenset()

    def __or__(self, other: "Paths") -> "Paths":
        return Paths(self.smooth | other.smooth, self.jumping | other.jumping)


def paths_through(function: Callable, *arguments: Any) -> Paths:
    """From the float leaves of the arguments, by their places, to any output."""
    jaxpr = jax.make_jaxpr(lambda *arguments: function(*arguments))(*arguments).jaxpr
    inputs = [Paths(frozenset([place] * _is_float(x))) for place, x in enumerate(jaxpr.invars)]
    return _joined(_outputs(jaxpr, inputs))


def jumping_places(problem: Problem) -> frozenset[int]:
    """The fields of an environment that act through a comparison, a floor or the like."""
    if not isinstance(problem, Environment):
        return frozenset()
    return paths_through(_first_arms, problem, COUNT(0)).jumping


@jit
def _first_arms(problem: Environment, t: Array) -> Family:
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
    name, found = eqn.primitive.name, _joined(inputs)
    if found == Paths() or {name, str(eqn.params.get("name"))} & _CONTINUOUS or _is_guard(eqn):
        return [found if _is_float(x) else found._replace(smooth=frozenset()) for x in eqn.outvars]
    bodies = [x for x in jax.tree.leaves(eqn.params) if isinstance(x, Jaxpr | ClosedJaxpr)]
    for body in (x.jaxpr if isinstance(x, ClosedJaxpr) else x for x in bodies):
        if name == "jit":
            return _outputs(body, inputs)
        # In a loop or a branch, any float is taken to depend on any input.
        found |= _joined(_outputs(body, [found if _is_float(x) else Paths() for x in body.invars]))
    jumped = Paths(jumping=found.jumping if bodies else found.smooth | found.jumping)
    return [found if _is_float(x) and name not in _JUMPING else jumped for x in eqn.outvars]


def _is_guard(eqn: JaxprEqn) -> bool:
    """A test for NaN, or for one exact number, which changes a function at a point at most."""
    if eqn.primitive.name not in ("eq", "ne"):
        return False
    return eqn.invars[0] is eqn.invars[1] or any(isinstance(x, Literal) for x in eqn.invars)


def _joined(paths: Sequence[Paths]) -> Paths:
    return functools.reduce(operator.or_, paths, Paths())


def _is_float(var: Any) -> bool:
    return hasattr(var.aval, "dtype") and jnp.issubdtype(var.aval.dtype, jnp.inexact)
