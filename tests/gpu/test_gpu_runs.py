"""The real PTX of everything built in gives exactly the SIMD kernel's runs."""

import inspect
import shutil
import subprocess
from functools import partial

import jax
import numpy as np
import pytest
from gpu.mock_driver import mock_gpu
from numpy.testing import assert_array_equal

import jaxbandit as jb
from jaxbandit.core.platforms import enable_x64

RUNS = 70  # more than a block of threads, and no multiple of one

COINS, NORMAL = jb.Bernoulli([0.3, 0.7, 0.5]), jb.Gaussian([-0.5, 0.0])
COUNTS, WAITS = jb.Poisson([1.0, 2.0]), jb.Exponential([1.0, 2.0])
PLANE = jb.Linear([[0.2, 0.9], [1.0, 0.1], [-0.5, 0.4]], [1.0, 0.2], sigma=0.5)

CASES = [
    (jb.Uniform(), COINS),
    (jb.Greedy(), COINS),
    (jb.UCB(), NORMAL),
    (jb.Greedy(), jb.Empirical([[0, 0, 3], [1, 2]])),
    (jb.MOSS(), COINS),
    (jb.KLUCB(), COINS),
    (jb.KLUCB(), WAITS),
    (jb.IMED(), COUNTS),
    (jb.Thompson(), COINS),
    (jb.Thompson(), NORMAL),
    (jb.EpsilonGreedy(), COINS),
    (jb.Softmax(), COINS),
    (jb.ExploreThenCommit(10), COINS),
    (jb.AdaptiveETC(), NORMAL),
    (jb.SequentialETC(0.5), NORMAL),
    (jb.IdentifyThenCommit(delta=0.1), NORMAL),
    (jb.KnownGap(0.0, 0.5), NORMAL),
    (jb.Potential(0.0, 0.25), NORMAL),
    (jb.SlidingWindow(jb.UCB(), 40), COINS),
    (
        jb.Discounted(jb.Greedy(), 0.9),
        jb.Piecewise(jb.Bernoulli([[0.3, 0.7], [0.7, 0.3]]), [0, 99]),
    ),
    (jb.Floor(jb.Greedy(), 0.1), COINS),
    (jb.Exp3(), COINS),
    (jb.TsallisINF(), COINS),
    (jb.UCBV(family=jb.Bounded(0, 1)), COINS),
    (jb.MultinomialThompson(bins=3), COINS),
    (jb.Thompson(family=jb.UnknownVariance()), NORMAL),
    (jb.IMED(family=jb.Bounded(0, 3, bins=20)), jb.Empirical([[0, 0, 3], [1, 2], [1]])),
    (jb.BayesUCB(), COINS),
    (jb.InformationDirected(), jb.Bernoulli([0.3, 0.7])),
    (jb.Restarted(jb.UCB()), jb.Piecewise(jb.Bernoulli([[0.1, 0.9], [0.9, 0.1]]), [0, 99])),
    (jb.LinUCB(), PLANE),
    (jb.LinearThompson(), PLANE),
    (jb.SuccessiveRejects(), COINS),
    (jb.SequentialHalving(), COINS),
    (jb.UCBE(2.0), COINS),
    (jb.TrackAndStop(), COINS),
    (jb.TrackAndStop(), PLANE),
    (jb.BestChallenger(), NORMAL),
    (jb.UniformSampling(), COINS),
    (jb.TopTwo(variant="t3c"), NORMAL),
    (jb.KLLUCB(), COINS),
    (jb.Racing(), NORMAL),
]
QUICK = (jb.UCB, jb.UniformSampling)
BASES = {jb.Family, jb.Policy, jb.StatsPolicy, jb.IndexPolicy, jb.RandomisedPolicy, jb.Strategy}


def play(policy, problem, **options):
    options = {"runs": RUNS, "engine": "fused", "progress": False} | options
    if isinstance(policy, jb.Strategy):
        goal = {"budget": 300} if policy.needs_budget else {"delta": 0.1}
        return jax.device_get(jb.identify(problem, policy, **goal, **options))
    return jax.device_get(jb.simulate(problem, policy, **{"horizon": 300, "record": 3} | options))


def assert_same_on_the_gpu(policy, problem, **options):
    expected = play(policy, problem, **options)
    with mock_gpu() as driver:
        found = play(policy, problem, **options)
    assert found.leapt == bool(options)
    assert driver.launches and expected.valid.all()
    for (path, x), y in zip(
        jax.tree.leaves_with_path(found), jax.tree.leaves(expected), strict=True
    ):
        # On a GPU, XLA draws the sum that follows a commitment.
        is_drawn = found.leapt and x.dtype == float
        same = partial(np.testing.assert_allclose, rtol=1e-12) if is_drawn else assert_array_equal
        same(x, y, err_msg=jax.tree_util.keystr(path))


def test_every_exported_policy_strategy_and_family_has_a_case():
    classes = filter(inspect.isclass, (getattr(jb, name) for name in jb.__all__))
    built_in = {kind for kind in classes if issubclass(kind, (jb.Policy, jb.Family))} - BASES
    assert built_in <= {
        type(x) for policy, problem in CASES for x in (policy, policy.family, problem)
    }


@pytest.mark.parametrize(
    ("policy", "problem"),
    [
        pytest.param(
            policy,
            problem,
            id=f"{type(policy).__name__}-{type(problem).__name__}",
            marks=() if isinstance(policy, QUICK) else pytest.mark.slow,
        )
        for policy, problem in CASES
    ],
)
def test_the_ptx_gives_the_simd_kernels_runs(policy, problem):
    assert_same_on_the_gpu(policy, problem)


@pytest.mark.slow
def test_the_ptx_gives_the_same_runs_in_float64():
    with enable_x64(True):
        assert_same_on_the_gpu(jb.KLUCB(), jb.Bernoulli([0.3, 0.7]))


LONG, LOOKS = {"horizon": 10**18}, {"feedback_at": 2 ** np.arange(40)}
LEAPS = [
    (jb.UCB(), jb.Gaussian([0, -1, -2, -3]), LONG),
    (jb.KLUCB(), COINS, LONG),
    (jb.Thompson(), COINS, LONG),
    (jb.Potential(0.0, 0.25), NORMAL, LONG),
    (jb.KnownGap(0.0, 0.5), NORMAL, LONG),
    (jb.AdaptiveETC(), NORMAL, LONG),
    (jb.UniformSampling(), COUNTS, {"max_rounds": 10**18}),
    (jb.Thompson(), WAITS, LOOKS | LONG),
    (jb.Greedy(), jb.Empirical([np.arange(50) ** 2 / 50, [0, 1, 5]]), LOOKS | LONG),
    (jb.TrackAndStop(), jb.Bernoulli([0.02, 0.0201]), LOOKS | {"max_rounds": 10**12}),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "problem", "options"), LEAPS, ids=[type(case[0]).__name__ for case in LEAPS]
)
def test_the_ptx_takes_the_same_leaps(policy, problem, options):
    assert_same_on_the_gpu(policy, problem, runs=5, **options)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("ptxas"), reason="needs ptxas")
@pytest.mark.parametrize("policy", [jb.KLUCB(), jb.TrackAndStop()], ids=repr)
def test_a_real_kernel_assembles_without_spills(policy, tmp_path):
    with mock_gpu() as driver:
        play(policy, COINS)
    (ptx,) = {launch.ptx for launch in driver.launches}
    (tmp_path / "kernel.ptx").write_text(ptx)
    for card in ("sm_75", "sm_90"):
        command = ["ptxas", "-v", f"-arch={card}", "kernel.ptx"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert " 0 bytes spill stores" in done.stderr, done.stderr
