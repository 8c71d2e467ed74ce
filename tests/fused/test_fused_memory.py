"""Arrays that stay in memory from step to step: a run's own, and those that all runs share."""

import os
import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fused_harness import KERNELS, assert_same, kernel, one_lane, sample
from gpu.mock_driver import mock_gpu
from jax import lax, random

from jaxbandit import fused
from jaxbandit.fused import cuda, host
from jaxbandit.fused.access import Layout
from jaxbandit.fused.instructions import Lanes
from jaxbandit.fused.program import lower

ENDS = np.random.default_rng(0).integers(-3, 90, 21, dtype="i4")  # a vector, and twins in the next


def touch(state, inputs, shared):
    """Changes a few elements of each array, in every way that must not copy it."""
    t, log, ring, rows = state["t"], state["log"], state["ring"], state["rows"]
    reward = shared["table"][t % 3, state["total"]] + shared["small"][t % 2] + inputs["own"][t]
    leaving, ring = ring[t % len(ring)], ring.at[t % len(ring)].set(reward)

    def record(log):
        return log.at[t // 2 - 3].set(jnp.stack([t, leaving, ring[3]]), mode="drop")

    def deliver(queue):
        return lax.fori_loop(0, t % 3, lambda i, x: x.at[i * t].add(x[t] + 1), queue)

    return state | {
        "t": t + 1,
        "total": state["total"] + reward - leaving,
        "ring": ring,
        "log": lax.cond(reward % 3 == 0, record, lambda log: log, log),
        "queue": lax.cond(
            t % 4 > 0, deliver, lambda x: x.at[t].set(5), state["queue"].at[0].add(1)
        ),
        "seen": jnp.where(
            reward > 0, state["seen"].at[t].set(~state["seen"][t - 1]), state["seen"]
        ),
        "counts": state["counts"] + (jnp.arange(len(ring)) == reward % 50),
        "rows": rows.at[t % 7, t].max(leaving),
        "keys": state["keys"].at[t].set(random.fold_in(state["keys"][t + 1], t)),
    }


def sweep(state, inputs, shared):
    """Also changes whole arrays, each of which another needs as it was."""
    new = touch(state, inputs, shared)
    ring, counts, t = new["ring"], new["counts"], state["t"]
    return new | {
        "ring": jnp.where(t % 5 == 0, counts + shared["table"][1, : len(ring)], ring),
        "counts": jnp.roll(counts, 1) ^ ring,
        "queue": new["queue"] + inputs["own"],
        "rows": new["rows"].at[t].set(new["queue"] - ring.max()),
    }


def running(state, inputs, shared):
    return state["t"] < inputs["end"] + state["ring"][0] % 2


def problem(length=40, ends=ENDS):
    draw = partial(sample, lanes=len(ends))
    state = {
        "t": ends * 0,
        "total": draw(0, "i4"),
        "ring": draw(1, "i4", length),
        "log": draw(2, "i4", length, 3),
        "queue": draw(3, "i4", length),
        "seen": draw(4, "?", length),
        "counts": draw(5, "i4", length),
        "rows": draw(6, "i4", 35, length),
        "keys": random.wrap_key_data(draw(7, "u4", length, 2)),
        "kept": draw(8, "f4", length),
    }
    shared = {"table": sample(9, "i4", length, lanes=3), "small": np.int32([4, -9])}
    return state, {"end": ends, "own": draw(10, "i4", length)}, shared


@partial(jax.jit, static_argnums=0)
def in_jax(step, state, inputs, shared):
    def run(state, inputs):
        functions = (partial(f, inputs=inputs, shared=shared) for f in (running, step))
        return lax.while_loop(*functions, state)

    return lax.map(lambda lane: run(*lane), (state, inputs))


def assert_same_state(actual, expected):
    assert_same(*(state | {"keys": random.key_data(state["keys"])} for state in (actual, expected)))


def repeat(step, state, inputs, shared, target="cpu", threads=1):
    return fused.repeat(step, running, state, inputs, shared=shared, target=target, threads=threads)


@pytest.mark.parametrize("step", [touch, sweep])
@pytest.mark.parametrize("name", KERNELS)
def test_arrays_in_memory_follow_jax(name, step):
    arguments = jax.device_put(problem())
    with kernel(name) as target:
        assert_same_state(repeat(step, *arguments, target, threads=2), in_jax(step, *arguments))
    assert_same_state(arguments[0], problem()[0])
    assert_same(arguments[1:], problem()[1:])


@pytest.mark.parametrize(("name", "lanes"), [("across", Lanes(32, 1)), ("along", Lanes(16, 1))])
def test_the_masks_of_other_processors(name, lanes, monkeypatch):
    monkeypatch.setattr(host, "lanes_for", lambda *_: lanes)
    with kernel(name):
        assert_same_state(repeat(sweep, *problem()), in_jax(sweep, *problem()))


def test_a_gpu_thread_takes_several_runs_when_scratch_is_short(monkeypatch):
    monkeypatch.setattr(cuda, "_MOST_SCRATCH", 4 * Layout(lowered(sweep)).column_bytes)
    with mock_gpu() as driver:
        assert_same_state(repeat(sweep, *problem(), "cuda"), in_jax(sweep, *problem()))
    assert [launch.blocks * launch.threads for launch in driver.launches] == [4]


def lowered(step, length=40):
    state, inputs, shared = problem(length, ENDS[:1])
    return lower(step, running, *one_lane((state, inputs)), shared, "cpu")


def test_a_write_copies_nothing():
    program = lowered(touch, 10**4)
    assert not list(program.main.sweeps())
    assert not Layout(program).column_bytes


def test_the_code_does_not_grow_with_the_arrays():
    assert lowered(sweep, 10**4).operations == lowered(sweep, 50).operations


def test_few_runs_fill_the_vector_along_their_arrays():
    assert host.vectors_along(lowered(sweep, 1000), runs=1, threads=1)
    assert not host.vectors_along(lowered(sweep), runs=1024, threads=1)
    assert not host.vectors_along(lowered(touch, 1000), runs=1, threads=1)


def test_the_sweeps_of_a_branch_stay_inside_it():
    def step(x, _):
        logs = jnp.log(x)
        return lax.cond(x[0] > 0, lambda: logs / logs.sum(), lambda: x)

    state = jax.ShapeDtypeStruct((99,), "f4")
    main = lower(step, lambda x, _: x[1] > 0, state, (), None, "cpu").main
    assert list(main.sweeps())
    assert not any(sweep in main.bodies[main.main_loop.level] for sweep in main.sweeps())


def test_running_may_sweep():
    def grow(x, _):
        return x.at[x.argmin()].add(3)

    start = sample(0, "u1", 50, lanes=5).astype("i4")
    expected = start + 3 * (-((start - 40) // 3)).clip(0)
    for name in KERNELS:
        with kernel(name) as target:
            found = fused.repeat(
                grow, lambda x, _: x.cumsum().min() * 0 + x.min() < 40, start, (), target=target
            )
        np.testing.assert_array_equal(found, expected)


def hop(state, _, table):
    return state[0] + 1, table[state[1]]


def hops(start, table):
    state = jnp.zeros_like(start), start
    return fused.repeat(hop, lambda s, *_: s[0] < 2, state, (), shared=table, target="cpu")[1]


def test_a_table_of_ten_million():
    table, start = np.arange(10**7, dtype="i4")[::-1] // 2, sample(0, "i4")
    np.testing.assert_array_equal(jax.jit(hops)(start, table), table[jnp.asarray(table)[start]])


@pytest.mark.parametrize("axes", [(0, None), (None, 0), (0, 0)])
def test_vmap_over_lanes_tables_or_both(axes):
    batches = sample(0, "i1", 5, lanes=3).astype("i4"), sample(1, "i1", 99, lanes=3).astype("i4")
    arguments = [x[0] if axis is None else x for x, axis in zip(batches, axes)]
    expected = jax.vmap(lambda start, table: table[table[start]], axes)(*jax.device_put(arguments))
    np.testing.assert_array_equal(jax.vmap(hops, axes)(*arguments), expected)


def test_a_table_under_shard_map():
    script = """if True:
        import jax, numpy as np
        from jaxbandit import fused

        def climb(x, table):
            step = lambda x, _, table: table[x] + jax.numpy.arange(99)[::-1].cumsum()[0] - 98
            return fused.repeat(step, lambda x, *_: x < 50, x, (), shared=table, target="cpu")

        mesh, lanes = jax.sharding.Mesh(jax.devices(), "lanes"), jax.P("lanes")
        sharded = jax.shard_map(climb, mesh=mesh, in_specs=(lanes, jax.P()), out_specs=lanes)
        print(jax.jit(sharded)(np.arange(4, dtype="i4"), np.arange(7, 106, dtype="i4")).tolist())
    """
    devices = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2", "XLA_FLAGS": ""}
    output = subprocess.check_output([sys.executable, "-c", script], env=devices, text=True)
    assert output.strip() == "[56, 50, 51, 52]"
