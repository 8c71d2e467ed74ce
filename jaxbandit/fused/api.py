"""The compiler as JAX sees it."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from jaxbandit.core.platforms import inner_jaxprs

from .arrays import is_key
from .backend.self_test import SelfTest
from .program import Program, lower
from .tracing import trace, trace_once

Step = Callable[..., Any]
OnFailure = Callable[[Exception], None]

_TARGETS = "cpu", "one-lane", "cuda"


class _Options(NamedTuple):
    target: str
    threads: int
    on_failure: OnFailure | None


def check(
    step: Step, running: Step, state: Any, inputs: Any, *, target: str, shared: Any = None
) -> int:
    """Count the scalar operations in a step, or raise `Unsupported`. Compiles nothing.

    The leaves of `state` and `inputs` give the shapes and dtypes of one lane.
    """
    _require_target(target)
    return lower(trace(step, running, state, inputs, shared), target).operations


def ptx(step: Step, running: Step, state: Any, inputs: Any, *, shared: Any = None) -> str:
    """The GPU kernel's text, for the shapes and dtypes of one lane."""
    from .backend import cuda

    return cuda.kernel_for(lower(trace(step, running, state, inputs, shared), "cuda")).ptx


def repeat(
    step: Step,
    running: Step,
    state: Any,
    inputs: Any,
    *,
    target: str,
    threads: int = 1,
    shared: Any = None,
    on_failure: OnFailure | None = None,
) -> Any:
    """In each lane: `while running(state, inputs): state = step(state, inputs)`.

    Every leaf has a leading axis of lanes, and the functions are written for one lane. `target`
    is "cpu", "cuda", or "one-lane" for the GPU's code on the CPU. `threads` share a CPU's lanes.

    `shared` has no axis of lanes. Unless it is None, both functions get it as a third argument.

    With `on_failure`, the kernel's first launches take a self-test. It is given any error in
    compiling or launching, which XLA passes on only as text.
    """
    _require_target(target)
    state, inputs, shared = jax.tree.map(jnp.asarray, (state, inputs, shared))
    one_state, one_input = _one_lane((state, inputs))
    program = lower(trace(step, running, one_state, one_input, shared), target)
    return _run(program, _Options(target, threads, on_failure), state, inputs, shared)


def each(
    function: Step,
    inputs: Any,
    *,
    threads: int = 1,
    shared: Any = None,
    on_failure: OnFailure | None = None,
) -> Any:
    """In each lane: `function(inputs, shared)`, in scalar code for the CPU.

    Such a kernel compiles in a small part of the time that XLA needs for the same function.
    """
    inputs, shared = jax.tree.map(jnp.asarray, (inputs, shared))
    traced = trace_once(function, _one_lane(inputs), shared)
    lanes = len(jax.tree.leaves(inputs)[0])
    results = jax.tree.map(lambda x: jax.ShapeDtypeStruct((lanes, *x.shape), x.dtype), traced.state)
    return _run(lower(traced), _Options("one-lane", threads, on_failure), results, inputs, shared)


def kernels_in(jaxpr: Any) -> Iterator[Any]:
    """Those that a traced computation launches."""
    for equation in jaxpr.eqns:
        yield from (x.kernel for x in equation.params.values() if isinstance(x, _Callback))
        for inner in inner_jaxprs(equation):
            yield from kernels_in(inner)


def _one_lane(tree: Any) -> Any:
    lanes = {leaf.shape[:1] for leaf in jax.tree.leaves(tree)}
    if len(lanes) > 1 or () in lanes:
        raise ValueError(f"state and inputs need one leading axis of lanes, not {sorted(lanes)}")
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), tree)


def _run(program: Program, options: _Options, state: Any, inputs: Any, shared: Any) -> Any:
    """The new state. Of the old one, a program that runs once needs only the shapes."""
    rows = [_row(leaf) for leaf in jax.tree.leaves(state) if leaf.size]
    own = _buffers(inputs if program.once else (state, inputs))
    # A GPU gets constants from XLA: as bytes, since JAX may be unable to hold their dtype.
    tables = [jnp.asarray(x.numbers.view("u1")) for x in program.tables if options.target == "cuda"]
    launch = _launcher(program, options, rows)
    new = iter(launch(own, _buffers(shared) + tables) if rows else ())

    def restore(leaf: jax.Array) -> jax.Array:
        if not leaf.size:
            return jnp.zeros(leaf.shape, leaf.dtype) if program.once else leaf
        # Inside shard_map this marks the result as varying like the state. XLA removes it.
        data = next(new) if program.once else jax.lax.select(np.True_, next(new), _data(leaf))
        return jax.random.wrap_key_data(data, impl="threefry2x32") if is_key(leaf) else data

    return jax.tree.map(restore, state)


def _require_target(target: str) -> None:
    if target not in _TARGETS:
        raise ValueError(f"target must be one of {list(_TARGETS)}, not {target!r}")


def _data(leaf: jax.Array) -> jax.Array:
    return jax.random.key_data(leaf) if is_key(leaf) else leaf


def _buffers(tree: Any) -> list[jax.Array]:
    return [_data(leaf) for leaf in jax.tree.leaves(tree) if leaf.size]


def _row(leaf: Any) -> jax.ShapeDtypeStruct:
    """One lane's part of the leaf's buffer."""
    shape, dtype = ((*leaf.shape, 2), jnp.uint32) if is_key(leaf) else (leaf.shape, leaf.dtype)
    return jax.ShapeDtypeStruct(shape[1:], dtype)


def _kernel(program: Program, target: str, runs: int, threads: int) -> Any:
    """A back end is imported when it is first used."""
    if target == "cuda":
        from .backend import cuda

        return cuda.kernel_for(program)
    from .backend import host

    return host.Job(program, runs, threads, vectors=target == "cpu")


class _Callback:
    """What XLA calls. The results are the state, and then any scratch."""

    def __init__(self, program: Program, options: _Options, runs: int) -> None:
        self.aliased = 0 if program.once else program.state
        self._state, self._options, self._runs, self._test = program.state, options, runs, None
        with self._reporting():
            self.kernel = _kernel(program, options.target, runs, options.threads)
            if options.on_failure and options.target != "one-lane":
                self._test = SelfTest(program, _kernel(program, "one-lane", runs, 1))

    def __call__(self, context: Any, results: list, *operands: Any) -> None:
        buffers = [*results[: self._state], *operands[self.aliased :], *results[self._state :]]
        with self._reporting():
            self.kernel.launch(context, buffers, self._runs, self._options.threads, self._test)

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # whatever LLVM or a driver may throw
            if self._options.on_failure:
                self._options.on_failure(error)
            raise


def _launcher(program: Program, options: _Options, rows: list) -> Callable:
    """The kernel as a JAX function of buffers, for which `vmap` only adds lanes."""

    @jax.custom_batching.custom_vmap
    def launch(own: list, shared: list) -> list[jax.Array]:
        runs = len(own[0])
        callback = _Callback(program, options, runs)
        shapes = [jax.ShapeDtypeStruct((runs, *row.shape), row.dtype) for row in rows]
        if scratch := callback.kernel.scratch_bytes(runs):
            shapes.append(jax.ShapeDtypeStruct((scratch,), jnp.uint8))
        aliases = {i: i for i in range(callback.aliased)}
        # This is the only use of the experimental `buffer_callback`.
        call = buffer_callback(callback, shapes, input_output_aliases=aliases)
        return call(*own, *shared)[: len(rows)]

    @launch.def_vmap
    def fold(size: int, batched: list, own: list, shared: list) -> tuple[list, list[bool]]:
        marks = [True] * len(rows)
        if any(batched[1]):  # these lanes share nothing, so each batch is a launch

            def one(i: jax.Array) -> list[jax.Array]:
                def pick(x: jax.Array, has_axis: bool) -> jax.Array:
                    return jnp.asarray(x)[i] if has_axis else x

                return launch(*jax.tree.map(pick, [own, shared], list(batched)))

            return jax.lax.map(one, jnp.arange(size)), marks

        def merge(x: jax.Array, has_axis: bool) -> jax.Array:
            return jax.lax.collapse(x if has_axis else jax.lax.broadcast(x, [size]), 0, 2)

        results = launch(jax.tree.map(merge, own, batched[0]), shared)
        return [x.reshape(size, -1, *x.shape[1:]) for x in results], marks

    return launch
