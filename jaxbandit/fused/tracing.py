"""A kernel's functions as jaxprs, for the shapes and dtypes of one lane."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax

from jaxbandit.core.platforms import in_kernel, lowered_jaxpr

from .graph import BOOL
from .limits import MAX_LEAVES, Unsupported, require_at_most


@dataclass(eq=False)
class Traced:
    step: Any
    running: Any  # None for a step that is taken once, and does not read the state
    state: Any  # its shapes and dtypes
    inputs: Any
    shared: Any


def trace(step: Callable, running: Callable, state: Any, inputs: Any, shared: Any = None) -> Traced:
    """Of `while running(state, inputs): state = step(state, inputs)`."""
    state, inputs, shared = _shapes((state, inputs, shared))
    arguments = (state, inputs) if shared is None else (state, inputs, shared)

    def jaxpr_of(name: str, function: Callable, expected: Any) -> Any:
        jaxpr, result = _jaxpr(name, function, *arguments)
        if _described(result) != _described(expected):
            raise TypeError(f"{name} must return {_described(expected)}, not {_described(result)}")
        return jaxpr

    stepper = jaxpr_of("step", step, state)
    tester = jaxpr_of("running", running, jax.ShapeDtypeStruct((), BOOL))
    return Traced(stepper, tester, state, inputs, shared)


def trace_once(function: Callable, inputs: Any, shared: Any) -> Traced:
    """Of `state = function(inputs, shared)`."""
    inputs, shared = _shapes((inputs, shared))
    jaxpr, result = _jaxpr("function", function, inputs, shared)
    return Traced(jaxpr, None, _shapes(result), inputs, shared)


def _shapes(tree: Any) -> Any:
    require_at_most(MAX_LEAVES, len(jax.tree.leaves(tree)), "arrays in the state and inputs")
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), tree)


def _described(tree: Any) -> tuple:
    leaves, structure = jax.tree.flatten(tree)
    return structure, [f"{leaf.dtype}{list(leaf.shape)}" for leaf in leaves]


def _jaxpr(name: str, function: Callable, *arguments: Any) -> tuple[Any, Any]:
    with in_kernel(True):
        traced = jax.jit(function).trace(*arguments)
        jaxpr = lowered_jaxpr(traced)
    if len(jaxpr.in_avals) > len(jax.tree.leaves(arguments)):
        raise Unsupported(f"the fused engine's {name} closes over a traced value; make it an input")
    return jaxpr, traced.out_info
