"""The compiler as JAX sees it, and the self-test of a kernel's first launches."""

import collections
import contextlib
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from jaxbandit.core.platforms import inner_jaxprs

from .host import HostKernel
from .program import Program, lower, lower_once
from .rules.context import is_key

Step = Callable[..., Any]
OnFailure = Callable[[Exception], None]

_TESTED_RUNS = 4  # at each end; the last ones fill no whole vector, and may wait for scratch
_TEST_SECONDS = 0.1  # that testing one kernel may cost
_seconds_tested: dict[Hashable, float] = collections.defaultdict(float)


def check(
    step: Step, running: Step, state: Any, inputs: Any, *, target: str, shared: Any = None
) -> int:
    """Count the scalar operations in a step, or raise `Unsupported`. Compiles nothing.

    The leaves of `state` and `inputs` give the shapes and dtypes of one lane.
    """
    return lower(step, running, state, inputs, shared, target).operations


def ptx(step: Step, running: Step, state: Any, inputs: Any, *, shared: Any = None) -> str:
    """The GPU kernel's text, for the shapes and dtypes of one lane."""
    return _kernel(lower(step, running, state, inputs, shared, "cuda"), 1, 1).ptx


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
    state, inputs, shared = jax.tree.map(jnp.asarray, (state, inputs, shared))
    one_state, one_input = _one_lane((state, inputs))
    program = lower(step, running, one_state, one_input, shared, target)
    return _run(_Job(program, threads, on_failure), state, inputs, shared)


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
    program, result = lower_once(function, _one_lane(inputs), shared)
    lanes = len(jax.tree.leaves(inputs)[0])
    results = jax.tree.map(lambda x: jax.ShapeDtypeStruct((lanes, *x.shape), x.dtype), result)
    return _run(_Job(program, threads, on_failure), results, inputs, shared)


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


class _Job(NamedTuple):
    program: Program
    threads: int
    on_failure: OnFailure | None


def _run(job: _Job, state: Any, inputs: Any, shared: Any) -> Any:
    """The new state. Of the old one, a program that runs once needs only the shapes."""
    program = job.program
    rows = [_row(leaf) for leaf in jax.tree.leaves(state) if leaf.size]
    own = _buffers(inputs if program.once else (state, inputs))
    # A GPU gets constants from XLA: as bytes, since JAX may be unable to hold their dtype.
    tables = [jnp.asarray(x.numbers.view("u1")) for x in program.tables if program.target == "cuda"]
    new = iter(_launcher(job, rows)(own, _buffers(shared) + tables) if rows else ())

    def restore(leaf: jax.Array) -> jax.Array:
        if not leaf.size:
            return jnp.zeros(leaf.shape, leaf.dtype) if program.once else leaf
        # Inside shard_map this marks the result as varying like the state. XLA removes it.
        data = next(new) if program.once else jax.lax.select(np.True_, next(new), _data(leaf))
        return jax.random.wrap_key_data(data, impl="threefry2x32") if is_key(leaf) else data

    return jax.tree.map(restore, state)


def _data(leaf: jax.Array) -> jax.Array:
    return jax.random.key_data(leaf) if is_key(leaf) else leaf


def _buffers(tree: Any) -> list[jax.Array]:
    return [_data(leaf) for leaf in jax.tree.leaves(tree) if leaf.size]


def _row(leaf: Any) -> jax.ShapeDtypeStruct:
    """One lane's part of the leaf's buffer."""
    shape, dtype = ((*leaf.shape, 2), jnp.uint32) if is_key(leaf) else (leaf.shape, leaf.dtype)
    return jax.ShapeDtypeStruct(shape[1:], dtype)


def _kernel(program: Program, runs: int, threads: int) -> Any:
    if program.target != "cuda":
        return HostKernel(program, runs, threads, vectors=program.target == "cpu")
    from . import cuda  # only a GPU needs it

    return cuda.kernel_for(program)


class _Callback:
    """What XLA calls. The results are the state, and then any scratch."""

    def __init__(self, job: _Job, runs: int) -> None:
        self._program, self._threads, self._on_failure = job
        self._runs, self.aliased = runs, 0 if job.program.once else job.program.state
        is_tested = job.on_failure and job.program.target != "one-lane"
        with self._reporting():
            self.kernel = _kernel(job.program, runs, job.threads)
            self._reference = HostKernel(job.program, runs, 1, vectors=False) if is_tested else None

    def __call__(self, context: Any, results: list, *operands: Any) -> None:
        state = self._program.state
        buffers = [*results[:state], *operands[self.aliased :], *results[state:]]
        with self._reporting():
            self.kernel.launch(context, buffers, self._runs, self._threads, self._self_test)

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # whatever LLVM or a driver may throw
            if self._on_failure:
                self._on_failure(error)
            raise

    @contextlib.contextmanager
    def _self_test(self, kernel: Hashable, buffers: Sequence, read: Callable) -> Iterator[None]:
        """Around a launch, play some runs in scalar code on the CPU, which must give the same bits.

        `read(buffer, rows)` copies some rows to the host, or all of them for None.
        """
        if self._reference is None or _seconds_tested[kernel] >= _TEST_SECONDS:
            yield
            return
        program, first = self._program, range(min(self._runs, _TESTED_RUNS))
        ends = first, range(max(len(first), self._runs - _TESTED_RUNS), self._runs)

        def sample(buffer: Any) -> np.ndarray:
            return np.concatenate([read(buffer, rows) for rows in ends if rows])

        began = time.thread_time()
        expected = [*map(sample, buffers[: program.own])]
        expected += [read(buffer, None) for buffer in buffers[program.own : program.leaves]]
        self._reference.launch(None, expected, len(expected[0]), 1, None)
        seconds = time.thread_time() - began
        yield
        for found, right in zip(map(sample, buffers[: program.state]), expected):
            if not _same(found, right):
                raise RuntimeError(
                    "the kernel disagrees with its scalar code on the CPU, in an array of "
                    f"{found.dtype}{list(found.shape[1:])}"
                )
        _seconds_tested[kernel] += seconds


def _same(found: np.ndarray, right: np.ndarray) -> bool:
    if found.dtype.kind != "f":
        return np.array_equal(found, right)
    # A GPU keeps the denormal doubles that a CPU flushes.
    return np.allclose(found, right, rtol=0, atol=np.finfo(found.dtype).tiny, equal_nan=True)


def _launcher(job: _Job, rows: list) -> Callable:
    """The kernel as a JAX function of buffers, for which `vmap` only adds lanes."""

    @jax.custom_batching.custom_vmap
    def launch(own: list, shared: list) -> list[jax.Array]:
        runs = len(own[0])
        callback = _Callback(job, runs)
        shapes = [jax.ShapeDtypeStruct((runs, *row.shape), row.dtype) for row in rows]
        if scratch := callback.kernel.scratch_bytes(runs):
            shapes.append(jax.ShapeDtypeStruct((scratch,), jnp.uint8))
        aliases = {i: i for i in range(callback.aliased)}
        # This is the only use of the experimental `buffer_callback`.
        call = buffer_callback(callback, shapes, input_output_aliases=aliases)
        return call(*own, *shared)[: len(rows)]

    @launch.def_vmap
    def launch_batch(size: int, batched: list, own: list, shared: list) -> tuple[list, list[bool]]:
        def launch_one(i: jax.Array) -> list[jax.Array]:
            def pick(x: jax.Array, has_axis: bool) -> jax.Array:
                return jnp.asarray(x)[i] if has_axis else x

            return launch(*jax.tree.map(pick, [own, shared], list(batched)))

        def merge(x: jax.Array, has_axis: bool) -> jax.Array:
            return jax.lax.collapse(x if has_axis else jax.lax.broadcast(x, [size]), 0, 2)

        if any(batched[1]):  # these lanes share nothing, so each batch is a launch
            return jax.lax.map(launch_one, jnp.arange(size)), [True] * len(rows)
        results = launch(jax.tree.map(merge, own, batched[0]), shared)
        return [x.reshape(size, -1, *x.shape[1:]) for x in results], [True] * len(rows)

    return launch
