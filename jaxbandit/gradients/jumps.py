"""Which inputs can make a function jump. JAX's derivative misses that, so its jaxpr is read."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Jaxpr, JaxprEqn, Literal

from jaxbandit.core.arrays import COUNT
from jaxbandit.core.lanes import map_own
from jaxbandit.core.platforms import inner_jaxprs
from jaxbandit.environments.changing import Environment, Problem, arms_at
from jaxbandit.families.base import Family, broadcast_fields
from jaxbandit.user_code.compiled import jit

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
