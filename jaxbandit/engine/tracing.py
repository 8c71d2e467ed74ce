"""What tracing a task shows before anything compiles. The calls that follow reuse the traces."""

import functools
from typing import Any, NamedTuple

import jax
from jax import Array

from jaxbandit.core.arrays import COUNT, float_dtype, is_traced
from jaxbandit.core.lanes import map_own, separated
from jaxbandit.engine.compiled import CompiledTask, compiled_task
from jaxbandit.engine.drivers.base import Driver
from jaxbandit.engine.round import Lane
from jaxbandit.engine.tasks.base import Task
from jaxbandit.user_code.traces import code_version


class Shapes(NamedTuple):
    """A task and the shapes of its arguments, as a cache key."""

    compiled: CompiledTask
    driver: Driver
    size: int  # lanes in a piece
    structure: Any
    leaves: tuple
    context: tuple  # what else JAX traces again for

    def arguments(self) -> tuple:
        return jax.tree.unflatten(self.structure, self.leaves)


class Footprint(NamedTuple):
    """Of one lane."""

    state_bytes: int
    result_bytes: int


class Findings(NamedTuple):
    obstacle: str | None  # why the fused engine cannot compile the task
    tracers: tuple  # the traced values that a user's functions close over
    jaxpr: Any


def shapes_of(task: Task, devices: tuple, piece: Lane, size: int, times: Array) -> Shapes:
    lanes = map_own(lambda x: jax.ShapeDtypeStruct((size, *x.shape[1:]), x.dtype), piece)
    leaves, structure = jax.tree.flatten((lanes, times))
    leaves = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves]
    context = (float_dtype(), code_version.value)
    return Shapes(
        compiled_task(task, devices), task.driver, size, structure, tuple(leaves), context
    )


@functools.lru_cache(maxsize=256)
def footprint(shapes: Shapes) -> Footprint:
    piece, times = shapes.arguments()
    state = jax.eval_shape(shapes.compiled.start, piece, times)
    sizes = (separated(state)[0], shapes.compiled.finish.eval_shape(*state, times))
    return Footprint(
        *(sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(s)) // shapes.size for s in sizes)
    )


@functools.lru_cache(maxsize=256)
def findings(shapes: Shapes) -> Findings:
    start, advance, finish = shapes.compiled

    def whole(piece: Lane, times: Array) -> Any:
        state, lanes = start(piece, times)
        return finish(advance(state, lanes, times, COUNT(0))[0], lanes, times)

    try:
        closed = jax.make_jaxpr(whole)(*shapes.arguments())
    except ValueError as error:
        if not shapes.driver.refuses(error):
            raise
        return Findings(str(error), (), None)
    return Findings(None, tuple(filter(is_traced, closed.consts)), closed.jaxpr)
