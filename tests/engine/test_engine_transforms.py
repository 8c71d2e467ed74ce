"""jit, vmap, float64, and what does and does not compile."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from engine_support import (
    MEANS,
    assert_same_runs,
    both_engines,
    compilations,
    run_python,
    ucb,
    uniform_search,
)

import jaxbandit as jb
from jaxbandit.core.platforms import enable_x64


@both_engines
def test_jit_and_vmap_give_the_runs_of_plain_calls(engine):
    instances = jnp.stack([MEANS, MEANS[::-1]])
    batched = jax.jit(jax.vmap(lambda means: ucb(means, engine=engine)))(instances)
    assert batched.engine == engine
    for place, means in enumerate(instances):
        np.testing.assert_array_equal(batched.pulls[place], ucb(means, engine=engine).pulls)


@pytest.mark.exhaustive
def test_identification_under_vmap_over_seeds():
    times = jax.vmap(lambda seed: uniform_search(seed=seed).stopping_time)(jnp.arange(2))
    np.testing.assert_array_equal(times, [uniform_search(seed=s).stopping_time for s in range(2)])


@pytest.mark.slow
def test_observe_may_close_over_a_value_that_jit_traces():
    def scaled_rounds(factor):
        return ucb(observe=lambda run: factor * run.t).observed[0]

    np.testing.assert_array_equal(jax.jit(scaled_rounds)(2), [100, 200, 300, 400])
    with pytest.raises(TypeError, match="traced value from outside"):
        jax.vmap(scaled_rounds)(jnp.arange(2))


@both_engines
def test_new_numbers_compile_nothing(engine):
    with compilations() as first:
        ucb(policy=jb.UCB(sigma=1.0), engine=engine, record=5)
    uniform_search(engine=engine)
    with compilations() as later:
        for i in range(1, 11):
            ucb(MEANS / i, jb.UCB(sigma=i), seed=i, horizon=50 * i, engine=engine, record=5)
            uniform_search(MEANS + i / 100, seed=i, delta=[0.1 / i, 0.2], engine=engine)
    assert first and not later


@pytest.mark.slow
def test_a_notebook_may_change_what_a_policy_reads():
    notebook = {"jb": jb}
    exec(
        """
FAVOURITE, traces = 0, 0
def favourite():
    return FAVOURITE
class Stubborn(jb.StatsPolicy):
    def choose(self, setting, stats, memory, key):
        global traces
        traces += 1
        return favourite(), memory
""",
        notebook,
    )

    def arm_after(cell):
        exec(cell, notebook)
        return ucb(policy=notebook["Stubborn"]()).pulls[0].argmax()

    assert arm_after("") == 0
    assert arm_after("FAVOURITE = 1") == 1
    assert arm_after("def favourite(): return 2") == 2
    with compilations() as later:
        assert arm_after("traces = 0") == 2
    assert notebook["traces"] == 1 and not later


@both_engines
def test_float64(engine):
    with enable_x64():
        out = jb.simulate(
            jb.Gaussian([1e9, 1e9 - 1], 1e-3), jb.UCB(), horizon=50, runs=4, engine=engine
        )
        assert out.regret.dtype == np.float64
        np.testing.assert_array_equal(out.regret[:, -1], 1)
        np.testing.assert_allclose(out.means[:, 0], 1e9, rtol=0, atol=4e-3 / 7)


class TestResult(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_it_is_a_pytree(self):
        out = ucb()
        copy = jax.tree.unflatten(*jax.tree.flatten(out)[::-1])
        assert_same_runs(copy, out)
        mean = self.variant(lambda out: out.mean_regret)(copy)
        np.testing.assert_allclose(mean, out.mean_regret, 1e-6)


@pytest.mark.slow
def test_importing_changes_no_setting_and_loads_nothing_heavy():
    changed = run_python(
        """
import os, sys, warnings, jax, jax.scipy.special, numpy
def settings():
    return dict(jax.config.values), dict(os.environ), numpy.geterr(), list(warnings.filters)
before = settings()
import jaxbandit
jaxbandit.simulate
heavy = {"dask", "llvmlite", "matplotlib", "optax", "typer", "xarray"}
print(settings() != before, *heavy.intersection(sys.modules))
"""
    )
    assert changed.split() == ["False"]
