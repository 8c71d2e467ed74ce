"""The loop over steps: lanes that stop at different times, threads, and JAX's transformations."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fused_cases import CASES, collatz
from fused_harness import assert_same, evaluate, one_lane, reference, sample
from jax import lax, random

from jaxbandit import fused
from jaxbandit.fused import host
from jaxbandit.fused.instructions import Lanes


def step(state, inputs):
    key = random.fold_in(state["key"], state["t"])
    return state | {
        "t": state["t"] + 1,
        "key": key,
        "odd": ~state["odd"],
        "small": state["small"] + 3,
        # This never ends in a lane of zeros, or in a run that is not running.
        "total": state["total"] * 3 + collatz(inputs["end"] - state["t"]) + inputs["weights"],
    }


def running(state, inputs):
    return state["t"] < inputs["end"]


def problem(ends):
    lanes = len(ends)
    state = {
        "t": np.zeros(lanes, "i4"),
        "key": random.wrap_key_data(sample(0, "u4", 2, lanes=lanes)),
        "odd": sample(1, "?", 2, lanes=lanes),
        "small": sample(2, "i1", lanes=lanes),
        "total": sample(3, "i4", 3, lanes=lanes),
        "kept": sample(4, "f4", lanes=lanes),
        "empty": np.zeros((lanes, 0), "f4"),
    }
    inputs = {"end": np.asarray(ends, "i4"), "weights": sample(5, "i4", 3, lanes=lanes)}
    return state, inputs | {"empty": state["empty"], "unread": state["kept"]}


@jax.jit
def in_jax(state, inputs):
    """One lane at a time, because under vmap JAX would step the lanes that have stopped."""

    def run(state, inputs):
        return lax.while_loop(partial(running, inputs=inputs), partial(step, inputs=inputs), state)

    return lax.map(lambda lane: run(*lane), (state, inputs))


def assert_same_state(actual, expected):
    assert_same(*(state | {"key": random.key_data(state["key"])} for state in (actual, expected)))


repeat = partial(fused.repeat, step, running, target="cpu")
rng = np.random.default_rng(0)
RAGGED = rng.integers(-3, 30, 300)


@pytest.mark.parametrize(("target", "threads"), [("cpu", 1), ("cpu", 3), ("one-lane", 2)])
def test_each_lane_stops_on_its_own(target, threads):
    compiled = jax.jit(partial(repeat, target=target, threads=threads))
    for ends in (RAGGED, RAGGED * 0, RAGGED * 0 + 7, RAGGED * (rng.random(300) < 0.02)):
        assert_same_state(compiled(*problem(ends)), in_jax(*problem(ends)))


@pytest.mark.parametrize("lanes", [1, 16, 17])
def test_any_number_of_lanes(lanes):
    arguments = problem(5 + np.arange(lanes))
    assert_same_state(repeat(*arguments, threads=2), in_jax(*arguments))


@pytest.mark.parametrize(
    "lanes", [Lanes(4, 32), Lanes(8, 32), Lanes(16, 32), Lanes(16, 1), Lanes(32, 1)]
)
def test_the_vectors_of_other_processors(lanes, monkeypatch):
    monkeypatch.setattr(host, "lanes_for", lambda *_: lanes)
    assert_same_state(repeat(*problem(RAGGED)), in_jax(*problem(RAGGED)))
    case = CASES["booleans"]
    assert_same(evaluate(case.function, *case.arguments), reference(case.function, *case.arguments))


def test_the_callers_arrays_are_left_alone():
    state, inputs = jax.device_put(problem(RAGGED))
    jax.block_until_ready(repeat(state, inputs))
    assert_same_state(state, problem(RAGGED)[0])


def test_chunks_inside_a_jax_loop():
    state, inputs = problem(RAGGED)

    def chunk(i, state):
        return repeat(state, inputs | {"end": jnp.minimum(inputs["end"], 10 * i)})

    expected = state
    for i in range(4):
        expected = in_jax(expected, inputs | {"end": np.minimum(inputs["end"], 10 * i)})
    assert_same_state(lax.fori_loop(0, 4, chunk, state), expected)


def test_vmap_adds_lanes():
    state, inputs = problem(RAGGED)
    extras = np.arange(6, dtype="i4").reshape(2, 3)
    longer = jax.vmap(
        jax.vmap(lambda extra: repeat(state, inputs | {"end": inputs["end"] + extra}))
    )
    results = jax.jit(longer)(extras)
    for place, extra in np.ndenumerate(extras):
        expected = in_jax(state, inputs | {"end": inputs["end"] + extra})
        assert_same_state({name: leaf[place] for name, leaf in results.items()}, expected)


def test_several_python_threads():
    problems = [problem(np.roll(RAGGED, shift)) for shift in range(4)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda arguments: repeat(*arguments, threads=2), problems))
    for actual, arguments in zip(results, problems):
        assert_same_state(actual, in_jax(*arguments))


def test_shard_map():
    script = """if True:
        import jax, numpy as np
        from jaxbandit import fused

        def chunks(x, end):
            step, running = lambda x, end: x + 2, lambda x, end: x < end
            grow = lambda _, x: fused.repeat(step, running, x, end, target="cpu")
            return jax.lax.fori_loop(0, 2, grow, x)

        mesh, lanes = jax.sharding.Mesh(jax.devices(), "lanes"), jax.P("lanes")
        sharded = jax.shard_map(chunks, mesh=mesh, in_specs=lanes, out_specs=lanes)
        result = jax.jit(sharded)(np.zeros(6, "i4"), np.arange(6, dtype="i4"))
        print(len(result.devices()), result.tolist())
    """
    devices = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2", "XLA_FLAGS": ""}
    output = subprocess.check_output([sys.executable, "-c", script], env=devices, text=True)
    assert output.strip() == "2 [0, 2, 2, 4, 4, 6]"


def test_a_branch_that_is_not_taken_cannot_hang():
    def guarded(n):
        return lax.cond(n > 0, collatz, jnp.negative, n)

    numbers = np.arange(-20, 20, dtype="i4")
    assert_same(evaluate(guarded, numbers), lax.map(guarded, numbers))


def test_equal_code_shares_a_kernel():
    def compile_afresh():
        fused.repeat(lambda x, _: x * 3, lambda x, _: x < 99, np.ones(3, "i4"), (), target="cpu")
        return host._compiled.cache_info().misses

    assert compile_afresh() == compile_afresh()


def test_a_function_is_applied_once_in_each_lane():
    squares = jnp.arange(99) ** 2

    def function(inputs, scale):
        x, long, key = inputs
        return {
            "scalar": squares[x] * scale,
            "filled": jnp.full((40, 2), x),
            "changed": long.at[x].add(long.sum()),
            "passed": long,
            "key": random.fold_in(key, x),
            "empty": jnp.zeros(0),
        }

    def as_data(results):
        return results | {"key": random.key_data(results["key"])}

    inputs = np.arange(7, dtype="i4"), np.arange(350, dtype="i4").reshape(7, 50)
    inputs = *inputs, random.split(random.key(3), 7)
    found = jax.jit(lambda inputs: fused.each(function, inputs, shared=3, threads=2))(inputs)
    assert_same(as_data(found), as_data(jax.vmap(function, (0, None))(inputs, 3)))


def test_work_that_is_dead_shared_or_fixed_costs_nothing():
    def count(step):
        shapes = one_lane([np.ones((1, 5), "f4")] * 2)
        return fused.check(step, lambda x, _: x[0] < 9, *shapes, target="cpu")

    assert count(lambda x, c: x + c) == 6
    assert count(lambda x, c: x + jnp.exp(c)) == 6
    assert count(lambda x, c: jnp.stack([x + c, jnp.exp(x)])[0]) == 6
    assert count(lambda x, c: (x + c) / (c + x)) == 11
