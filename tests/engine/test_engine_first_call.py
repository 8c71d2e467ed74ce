"""A first call traces, compiles and imports only what it will run."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from engine_support import programs, run_python

import jaxbandit as jb
from jaxbandit.core.platforms import enable_x64
from jaxbandit.engine import steppers
from jaxbandit.random.streams import seed_key

PROBLEM = jb.Bernoulli([0.6, 0.5, 0.4])

# Prints the number of XLA programs, and then the back ends that were imported.
NEW_PROCESS = """
import sys, jax, jaxbandit as jb
events = []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
means, size = [0.6, 0.5, 0.4], dict(runs=32, progress=False)
{}
print(sum(event.endswith("backend_compile_duration") for event in events))
print(*(name for name in ("host", "cuda") if "jaxbandit.fused." + name in sys.modules))
"""


@pytest.mark.parametrize(
    ("call", "back_ends"),
    [
        ("jb.simulate(jb.Bernoulli(means), jb.UCB(), horizon=99, **size)", ["host"]),
        ("jb.identify(jb.Bernoulli(means), jb.TrackAndStop(), delta=0.1, **size)", ["host"]),
        ("jb.simulate(jb.Bernoulli(means), jb.UCB(), horizon=99, engine='scan', **size)", []),
    ],
)
@pytest.mark.slow
def test_a_job_is_three_programs_and_one_back_end(call, back_ends):
    programs, *imported = run_python(NEW_PROCESS.format(call)).split()
    assert (int(programs), imported) == (3, back_ends)


def test_a_short_job_traces_its_round_once_and_no_streaks():
    chex.clear_trace_counter()

    class Counted(jb.UCB):
        monotone_index = True

        @chex.assert_max_traces(n=2)  # the other shows whether the code has changed
        def index(self, setting, stats, key):
            return super().index(setting, stats, key)

    with programs() as found:
        jb.simulate(PROBLEM, Counted(), horizon=100, runs=16, engine="fused")
    assert found[0].task.stepper == steppers.Stepper()


class Scheduled(jb.StatsPolicy):
    """Pulls the second arm log₂ T times, and the third once for each root that it finds."""

    finds_roots: bool = jb.static(default=False)

    def start(self, setting):
        roots = jnp.linalg.eigvalsh(jnp.eye(2)).sum() if self.finds_roots else 0
        return jnp.ceil(jnp.array([jnp.log2(setting.horizon), roots])).astype(int).cumsum()

    def choose(self, setting, stats, ends, key):
        return jnp.select([stats.t < ends[0], stats.t < ends[1]], [1, 2], 0), ends


@pytest.mark.parametrize("finds_roots", [False, True])
def test_a_users_start_is_left_to_xla(finds_roots):
    fused, scan = (
        jb.simulate(PROBLEM, Scheduled(finds_roots=finds_roots), horizon=8192, runs=16, engine=x)
        for x in ("fused", "scan")
    )
    np.testing.assert_array_equal(fused.pulls, scan.pulls)
    assert fused.pulls[0, 2] == 2 * finds_roots


@pytest.mark.parametrize("x64", [False, True])
def test_a_seeds_raw_key_is_that_of_its_jax_key(x64):
    wide = [2**32, 2**40 + 5, -(2**40)] * x64
    with enable_x64(x64):
        for seed in [0, 7, -1, 2**31 - 1, -(2**31), np.uint32(2**32 - 1), *wide]:
            expected = jax.random.key_data(jax.random.key(seed))
            np.testing.assert_array_equal(seed_key(seed), expected, err_msg=repr(seed))


class TestConstantArguments(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_they_give_the_same_runs(self):
        def pulls():
            return jb.simulate(PROBLEM, jb.UCB(), horizon=50, runs=16, seed=3).pulls

        np.testing.assert_array_equal(self.variant(pulls)(), pulls())
