"""Trace a kernel's functions for one lane, and lower them to the graph of its whole loop."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxbandit.core.platforms import in_kernel, lowered_jaxpr

from .arrays import MAX_ELEMENTS, AnyArray, Long, array, carried, element_type, is_long, unflatten
from .graph import BOOL, MAX_OPERATIONS, UINT32, Graph, Unsupported, Value, require_at_most
from .memory import MAX_UNROLLED, Buffer, Table
from .rules import control, elementwise, indexing, matrices, reductions  # noqa: F401 (the table)
from .rules.context import Context, is_key
from .schedule import Schedule

_TARGETS = "cpu", "one-lane", "cuda"
_MAX_LEAVES = 500  # each is a pointer, and a CUDA kernel takes 4096 bytes of arguments


@dataclass(frozen=True)
class Location:
    """Where a scalar lives in memory: at `buffer[run * stride + offset]`."""

    buffer: int
    stride: int
    offset: int
    dtype: np.dtype


@dataclass(eq=False)
class Program:
    target: str
    # The buffers, one for each leaf that is not empty, are the state's, the inputs' and the shared.
    state: int
    own: int  # the first two kinds, which have a row for each run
    leaves: int  # all three
    tables: dict[Any, int]  # each `Table` of constants, and its buffer after those
    entry: Schedule  # whether a run is running, from memory
    main: Schedule  # whether it still runs when the loop ends, then the state
    stores: list[Location]  # of the state's scalars
    once: bool  # whether each run takes exactly one step

    @cached_property
    def operations(self) -> int:
        """In one step. Those of an inner loop or a sweep count once."""
        return self.main.operations(hoisted=False)

    @property
    def buffers(self) -> int:
        return self.leaves + len(self.tables)


def lower(
    step: Callable, running: Callable, state: Any, inputs: Any, shared: Any, target: str
) -> Program:
    """`while running(state, inputs): state = step(state, inputs)`, given shapes and dtypes."""
    if target not in _TARGETS:
        raise ValueError(f"target must be one of {list(_TARGETS)}, not {target!r}")
    shapes = _shapes((state, inputs, shared))
    arguments = shapes[:2] if shared is None else shapes
    stepper = _trace("step", step, arguments, shapes[0])[0]
    tester = _trace("running", running, arguments, jax.ShapeDtypeStruct((), BOOL))[0]
    return _lower(stepper, tester, shapes, target)


def lower_once(function: Callable, inputs: Any, shared: Any) -> tuple[Program, Any]:
    """`state = function(inputs, shared)`, and the shapes of that state."""
    arguments = _shapes((inputs, shared))
    jaxpr, state = _trace("function", function, arguments)
    return _lower(jaxpr, None, (_shapes(state), *arguments), "one-lane"), state


def _shapes(tree: Any) -> Any:
    require_at_most(_MAX_LEAVES, len(jax.tree.leaves(tree)), "arrays in the state and inputs")
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), tree)


def _described(tree: Any) -> tuple:
    leaves, structure = jax.tree.flatten(tree)
    return structure, [f"{leaf.dtype}{list(leaf.shape)}" for leaf in leaves]


def _trace(name: str, function: Callable, arguments: tuple, expected: Any = ...) -> tuple[Any, Any]:
    with in_kernel(True):
        traced = jax.jit(function).trace(*arguments)
        jaxpr, result = lowered_jaxpr(traced), traced.out_info
    if len(jaxpr.in_avals) > len(jax.tree.leaves(arguments)):
        raise Unsupported(f"the fused engine's {name} closes over a traced value; make it an input")
    if expected is not ... and _described(result) != _described(expected):
        raise TypeError(f"{name} must return {_described(expected)}, not {_described(result)}")
    return jaxpr, result


@np.errstate(all="ignore")  # constants fold to infinities and NaN as they should
def _lower(step: Any, running: Any, shapes: tuple, target: str) -> Program:
    """Without `running`, the step is taken once, and does not read the state."""
    state, inputs, shared = map(jax.tree.leaves, shapes)
    avals, count, once = [*state, *inputs, *shared], len(state), running is None
    # A rolled loop needs scratch, which on a GPU is far slower than registers.
    ctx = Context(Graph(always_unrolls=target == "cuda").constant(True, BOOL))
    loads = _loads(ctx.graph, avals, count + len(inputs))
    scalars = sum(aval.size for aval, x in zip(avals, loads) if not isinstance(x, Long))
    require_at_most(MAX_ELEMENTS, scalars, "elements in the state's and inputs' short arrays")

    def converted(rule: Callable, x: AnyArray, aval: Any) -> AnyArray:
        """The loop holds a short array of keys as their halves."""
        return rule(ctx, x) if is_key(aval) and not isinstance(x, Long) else x

    def call(jaxpr: Any, current: Sequence[AnyArray]) -> list[Any]:
        stored = [*zip([*current, *loads[count:]], avals)][count if once else 0 :]
        results = ctx.call(jaxpr, *(converted(elementwise.wrap, *pair) for pair in stored))
        return [converted(elementwise.unwrap, *pair) for pair in zip(results, jaxpr.out_avals)]

    def runs(current: Sequence[AnyArray], first: bool) -> Value:
        return ctx.active.like(first) if once else call(running, current)[0].item()

    def body(_: Value, *old: Value) -> list[Value]:
        new = call(step, unflatten(old, loads[:count]))
        return [runs(new, False), *carried(new, ctx.active, old)]

    entry = Schedule([runs(loads[:count], True)])
    starts = carried(loads[:count], ctx.active)
    unread = [x.like(0) if once and not x.size else x for x in starts]
    results = ctx.graph.loop([ctx.active, *unread], body)
    main = Schedule(results, results[0].args[0].detail)
    require_at_most(MAX_OPERATIONS, main.operations(), "scalar operations in a step")
    sources = dict.fromkeys(slot.source for x in (entry, main) for slot in x.slots.values())
    tables = [source for source in sources if isinstance(source, Table)]
    stored, own, leaves = (sum(x.size > 0 for x in part) for part in (state, state + inputs, avals))
    require_at_most(_MAX_LEAVES, leaves + len(tables), "arrays in the state, inputs and constants")
    numbered = {table: leaves + i for i, table in enumerate(tables)}
    stores = [x.detail for x in starts if not x.size]
    return Program(target, stored, own, leaves, numbered, entry, main, stores, once)


def _loads(graph: Graph, avals: Sequence[Any], own: int) -> list[AnyArray]:
    """The first leaves are a run's `own`, and the rest are shared."""
    loads: list[AnyArray] = []
    buffer = 0
    for i, aval in enumerate(avals):
        dtype, shape, shared = element_type(aval), aval.shape, i >= own
        if is_long(shape) or (shared and aval.size > MAX_UNROLLED):
            memory = graph.node("buffer", dtype, (), Buffer(buffer, shared), aval.size)
            loads.append(Long.of(memory, shape))
        else:
            if is_key(aval):
                dtype, shape = UINT32, (*shape, 2)
            size = math.prod(shape)
            locations = [Location(buffer, 0 if shared else size, k, dtype) for k in range(size)]
            loads.append(array([graph.node("load", dtype, (), at) for at in locations], shape))
        buffer += aval.size > 0
    return loads
