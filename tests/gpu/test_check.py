"""`jaxbandit check` exercises every kind of kernel, against values that are independent of it."""

import collections

import jax
import numpy as np
import pytest
from gpu.mock_driver import mock_gpu

from jaxbandit.cli import main
from jaxbandit.fused import cuda
from jaxbandit.fused.access import Layout
from jaxbandit.simulation import check

CASES = {case.name: case for case in check.cases()}


def plain_ucb(means, sigma, horizon, runs, window=None, seed=0):
    """Each run's regret, in float64. The arms are Bernoulli if σ is 1/2, and else Gaussian."""
    rng, rows, recent = np.random.default_rng(seed), np.arange(runs), collections.deque()
    (pulls, sums), regret = np.zeros((2, runs, len(means))), np.zeros(runs)
    for t in range(horizon):
        seen = np.maximum(pulls, 1)
        index = sums / seen + sigma * np.sqrt(2 * np.log(max(min(t, window or t), 1)) / seen)
        arm = np.argmax(np.where(pulls > 0, index, 100) + 1e-10 * rng.random(pulls.shape), axis=1)
        reward = rng.random(runs) < means[arm] if sigma == 0.5 else rng.normal(means[arm], sigma)
        regret += means.max() - means[arm]
        pulls[rows, arm] += 1
        sums[rows, arm] += reward
        if window:
            recent.append((arm, reward))
        if window and len(recent) > window:
            arm, reward = recent.popleft()
            pulls[rows, arm] -= 1
            sums[rows, arm] -= reward
    return regret


PLAIN = {
    "UCB's regret at a long horizon": (np.array([0, -0.5]), 1, 40_000, 400),
    "UCB's regret in a window": (np.array([0, -0.5]), 1, 1000, 2000, 100),
    "UCB's regret on 100 arms": (np.linspace(0.9, 0.1, 100), 0.5, 1000, 400),
    "UCB's regret on 1,000 arms": (np.linspace(0.9, 0.1, 1000), 0.5, 2000, 40),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PLAIN)
def test_a_known_value_is_that_of_a_plain_simulation(name):
    regret, case = plain_ucb(*PLAIN[name], seed=1), CASES[name]
    error = np.hypot(regret.std() / np.sqrt(len(regret)), case.stderr)
    assert abs(regret.mean() - case.value) < 4 * error


@pytest.mark.slow
def test_the_cases_have_every_kind_of_kernel(monkeypatch):
    programs, kernel_for = collections.defaultdict(list), cuda.kernel_for
    with mock_gpu():
        for name, case in CASES.items():
            noted = programs[name].append
            monkeypatch.setattr(
                cuda, "kernel_for", lambda x, noted=noted: noted(x) or kernel_for(x)
            )
            jax.block_until_ready(case.call(runs=1, engine="fused"))
    everything = [program for kernels in programs.values() for program in kernels]
    assert any(program.tables for program in everything)
    assert any(Layout(program).column_bytes for program in everything)
    assert any(load.dtype == np.float64 for x in everything for load in x.main.loads())
    assert len(programs["UCB's regret at a long horizon"]) == 2  # with the kernel of streaks


@pytest.mark.exhaustive
def test_the_command_passes_here(capsys):
    assert main(["check"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert jax.__version__ in lines[0] and lines[-1] == "pass"
    for engine in ("scan", "fused"):
        timed = [x for x in lines if x.split()[0] == engine and "first call" in x]
        assert len(timed) == len(CASES) and all("rounds a second" in line for line in timed)


@pytest.mark.slow
@pytest.mark.usefixtures("new_process")
@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"failing": "cuModuleLoadData"}, "cuModuleLoadData failed"),
        ({"corrupt": True}, "disagrees"),
    ],
)
def test_the_command_fails_on_a_broken_gpu(fault, reason, capsys, monkeypatch):
    fresh = [case for case in check.cases() if "jit" in case.name]  # a new jit, with no trace
    monkeypatch.setattr(check, "cases", lambda: fresh)
    with mock_gpu(**fault):
        assert main(["check"]) == 1
    printed = capsys.readouterr().out
    assert reason in printed and printed.endswith("fail\n")
