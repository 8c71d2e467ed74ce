"""On untested hardware, a job that `auto` gives to the kernel is right, or falls back."""

import warnings

import jax
import numpy as np
import pytest
from engine_support import assert_same_runs, compilations, run_python
from gpu.mock_driver import mock_gpu

import jaxbandit as jb
from jaxbandit import fused
from jaxbandit.engine import machine, steppers
from jaxbandit.fused import api as kernel_test, cuda, host

pytestmark = pytest.mark.usefixtures("new_process")

MEANS = np.float32([0, -1])


def play(means=MEANS, **options):
    options = {"horizon": 40, "record": (5, 20), "runs": 48} | options
    return jax.device_get(jb.simulate(jb.Gaussian(means), jb.UCB(), **options))


def under_jit(**options):
    return jax.device_get(jax.jit(lambda means, seed: play(means, seed=seed, **options))(MEANS, 0))


def test_the_test_is_of_the_jobs_own_kernel_and_compiles_no_other_program(monkeypatch):
    with mock_gpu() as driver, warnings.catch_warnings(action="error"), compilations() as compiled:
        assert play(record=7).engine == "fused"
        assert "cuMemcpyDtoH_v2" in driver.calls
        monkeypatch.setattr(kernel_test, "_TEST_SECONDS", 1e-9)  # so it has had its time
        driver.calls.clear()
        play(record=7)
    assert len(compiled) == 3 and len({launch.ptx for launch in driver.launches}) == 1
    assert "cuLaunchKernel" in driver.calls and "cuStreamSynchronize" not in driver.calls


@pytest.mark.slow
def test_a_traced_job_is_tested_while_it_is_traced():
    with mock_gpu() as driver:
        assert jax.eval_shape(lambda means: play(means), MEANS).engine == "fused"
        assert "cuMemcpyDtoH_v2" in driver.calls
        found = under_jit()
    assert_same_runs(found, play())


@pytest.mark.parametrize("call", [play, pytest.param(under_jit, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"failing": "cuLaunchKernel", "status": 2}, "OUT_OF_MEMORY .2.: free some"),
        ({"failing": "cuModuleLoadData", "status": 222}, "PTX_VERSION .222.: update the driver"),
        ({"corrupt": True}, "disagrees"),
    ],
)
def test_a_gpu_that_fails_gets_one_warning_and_scan(fault, reason, call):
    with mock_gpu(**fault), pytest.warns(RuntimeWarning, match=reason) as caught:
        first, second = call(), call()
    assert len(caught) == 1
    assert first.engine == second.engine == "scan" and second.engine_reason in str(
        caught[0].message
    )
    assert_same_runs(first, play(engine="fused"))


def search(**options):
    strategy = jb.UniformSampling()
    return jax.device_get(jb.identify(jb.Gaussian(MEANS), strategy, delta=0.1, runs=16, **options))


def on_data(**options):
    problem = jb.Empirical(np.arange(100).reshape(2, 50) % 7)
    return jax.device_get(jb.simulate(problem, jb.UCB(sigma=3), horizon=200, runs=16, **options))


KINDS = {
    "scratch": lambda **options: play(np.linspace(0, -1, 40), horizon=200, **options),
    "stopping": search,
    "data": on_data,
    "streaks": lambda **options: play(horizon=steppers.LEAST_HORIZON, runs=2, **options),
    "traced streaks": lambda **options: under_jit(
        horizon=steppers.LEAST_HORIZON, runs=2, **options
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_kernel_of_another_kind_is_not_trusted_for_one_that_passed(kind):
    sound = set()
    with mock_gpu(corrupt=lambda ptx: sound and ptx not in sound) as driver:
        assert play().engine == "fused"
        sound.update(launch.ptx for launch in driver.launches)
        with pytest.warns(RuntimeWarning, match="disagrees"):
            found = KINDS[kind]()
    assert found.engine == "scan"
    assert_same_runs(found, KINDS[kind](engine="scan"))


def test_an_error_after_the_self_test_falls_back_or_is_named(monkeypatch):
    monkeypatch.setattr(kernel_test, "_TEST_SECONDS", 0)
    with mock_gpu() as driver:
        right = play()
        driver.failing, driver.status = "cuLaunchKernel", 702
        with pytest.raises(Exception, match=r"CUDA_ERROR_LAUNCH_TIMEOUT.*watchdog.*start it again"):
            play(engine="fused")
        with pytest.warns(RuntimeWarning, match="CUDA_ERROR_LAUNCH_TIMEOUT"):
            assert_same_runs(play(), right)


def test_an_error_in_compiling_falls_back_too(monkeypatch):
    def no_target(program):
        raise RuntimeError("no NVPTX here")

    monkeypatch.setattr(cuda, "kernel_for", no_target)
    with mock_gpu(), pytest.warns(RuntimeWarning, match="no NVPTX here"):
        assert play(record=8).engine == "scan"


@pytest.mark.slow
def test_the_rewards_after_a_commitment_are_right_on_a_gpu_that_fails():
    def means():
        return jb.simulate(jb.Gaussian(MEANS), jb.ExploreThenCommit(5), horizon=99, runs=16).means

    with mock_gpu() as driver:
        out = jb.simulate(jb.Gaussian(MEANS), jb.ExploreThenCommit(5), horizon=99, runs=16)
        driver.corrupt = lambda ptx: True
        with pytest.warns(RuntimeWarning, match="disagrees"):
            found = np.asarray(out.means)
    np.testing.assert_allclose(found, means(), atol=1e-5)


def test_an_untested_cpu_is_tested_too_unless_that_could_abort(monkeypatch):
    monkeypatch.setattr(fused, "host_is_tested", lambda: False)
    assert play().engine == "fused" and kernel_test._seconds_tested
    monkeypatch.setattr(fused, "host_trouble", lambda: "it could abort")
    with pytest.warns(RuntimeWarning, match="it could abort"):
        assert play().engine == "scan"


def test_an_untested_cpu_whose_vectors_are_wrong_falls_back(monkeypatch):
    def corrupted(source, *sizes):
        return host.Kernel(source.replace("lshr <", "ashr <"), *sizes)

    monkeypatch.setattr(fused, "host_is_tested", lambda: False)
    monkeypatch.setattr(host, "_compiled", corrupted)
    with pytest.warns(RuntimeWarning, match="disagrees"):
        assert play(record=9).engine == "scan"


@pytest.mark.slow
@pytest.mark.parametrize("module", ["jax.experimental.buffer_callback", "llvmlite"])
def test_scan_works_without_what_the_compiler_imports(module):
    printed = run_python(
        f"""
import sys
sys.modules[{module!r}] = None
import jaxbandit as jb
for engine in ("scan", "auto", "fused"):
    try:
        out = jb.simulate(jb.Bernoulli([1, 0]), jb.ExploreThenCommit(2), horizon=9, engine=engine)
        print(out.engine, out.mean_regret[-1], out.means[0], out.engine_reason)
    except ValueError as error:
        print(error)
"""
    )
    asked, chosen, refused = printed.splitlines()
    assert asked == "scan 2.0 [1. 0.] requested"
    assert chosen.startswith("scan 2.0 [1. 0.] the fused engine cannot be imported")
    assert module in refused and 'engine="scan"' in refused


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arms", "runs", "engine"), [(100, 4, "fused"), (400, 1000, "scan"), (400, 4000, "fused")]
)
def test_many_arms_take_the_kernel_only_if_their_runs_fill_the_card(arms, runs, engine):
    """The mock's card holds 40 × 65,536 / 128 runs."""
    with mock_gpu() as driver:
        out = play(np.linspace(0, -1, arms), runs=runs, horizon=1, record=1)
    assert out.engine == engine and not driver.retained
    assert ("at 128 registers each, it holds 20480 runs" in out.engine_reason) == (engine == "scan")


@pytest.mark.slow
def test_launches_under_a_tracer_are_short():
    policy, problem, horizon = jb.ExploreThenCommit(10**5), jb.Gaussian(MEANS), 20_000
    with mock_gpu() as driver:
        rounds = machine.rounds_in_a_launch(jax.devices()[0], 16, 2)
        call = jax.jit(
            lambda: jb.simulate(problem, policy, horizon=horizon, runs=1, engine="fused")
        )
        assert call().pulls.sum() == horizon
    assert len(driver.launches) == -(-horizon // rounds) > 2


@pytest.mark.slow
def test_the_kernel_records_without_returning_to_python():
    with mock_gpu() as driver:
        few = play(engine="fused")
        launches = len(driver.launches)
        every = play(engine="fused", record=40, trace=True, observe=lambda run: run.pulls)
    assert len(driver.launches) - launches <= launches + 1  # one plays no round, to compile
    np.testing.assert_array_equal(every.regret[:, few.times - 1], few.regret)
    np.testing.assert_array_equal(every.observed[..., 1], every.trace.arms.cumsum(-1))
