import jax
import jax.numpy as jnp
import numpy as np
import pytest
import solver_oracle as oracle
from numpy.testing import assert_allclose
from solver_oracle import NAMES

import jaxbandit as jb
from jaxbandit.families.builtin import FAMILIES


def stats_of(means, pulls):
    pulls = jnp.asarray(pulls, jnp.int32)
    return jb.Stats(pulls.sum(), pulls, means * pulls, jnp.zeros(len(pulls)))


@jax.jit
def evidence(problem, pulls, tolerance=None):
    setting = jb.Setting(problem.arms, problem, tolerance=tolerance)
    return jb.likelihood_ratio(setting, stats_of(problem.means, pulls))


@pytest.mark.slow
def test_the_reference_values():
    for case in oracle.REFERENCE["glr"]:
        options = {"sigma": case["sigma"]} if "sigma" in case else {}
        problem = FAMILIES[case["family"]](case["means"], **options)
        found = evidence(problem, np.array(case["counts"])).statistic
        # Rebuilding a mean from its sum rounds it once, which matters where means are close.
        top, second = np.sort(case["means"])[:-3:-1]
        assert_allclose(found, case["Z"], rtol=1e-4 + 2e-7 * abs(top) / max(top - second, 1e-9))


@pytest.mark.parametrize("tolerant", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", NAMES)
def test_pair_costs_against_a_direct_search(name, tolerant):
    rng = np.random.default_rng(1)
    means = oracle.hard_instances(name, rng, 2000, 3)
    # Powers of two, so that sums and means are exact.
    pulls = 2.0 ** (rng.integers(0, 11, means.shape) + rng.integers(0, 17, (len(means), 1)))
    sigma = oracle.rounded(rng.uniform(0.1, 5, means.shape))
    options = {"sigma": sigma} if name == "gaussian" else {}
    scale = np.maximum(abs(means).max(axis=1), 1e-3 * (name != "exponential"))
    tolerance = oracle.rounded(scale * oracle.log_uniform(rng, 1e-4, 0.9, len(means)))
    found = jax.jit(jax.vmap(evidence))(
        FAMILIES[name](means, **options), pulls, tolerance if tolerant else None
    )
    expected = oracle.pair_costs(
        name, means, pulls, tolerance=tolerance[:, None] * tolerant, **options
    )
    assert_allclose(found.costs, expected, rtol=2e-4)
    assert_allclose(found.statistic, expected.min(axis=1), rtol=2e-4)
    assert np.array_equal(found.leader, means.argmax(axis=1))
    challenger = np.take_along_axis(expected, np.asarray(found.challenger)[:, None], 1)
    assert_allclose(challenger[:, 0], expected.min(axis=1), rtol=4e-4)


def test_ties_and_unseen_arms_give_no_evidence():
    assert evidence(jb.Bernoulli([0.5, 0.5, 0.1]), np.array([40, 80, 40])).statistic == 0
    assert evidence(jb.Bernoulli([0.9, 0.1, 0.0]), np.array([40, 40, 0])).statistic == 0


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["bernoulli", "exponential"])
def test_warm_steps_reach_the_optimal_weights_from_any_start(name):
    rng = np.random.default_rng(2)
    means = oracle.rounded(rng.uniform(0.01, 0.99, (50, 4)))
    start = oracle.log_uniform(rng, 1e-12, 1, means.shape)
    setting = jb.Setting(4, name)

    def steps(means, weights):
        stats = stats_of(means, [64] * 4)
        return jax.lax.fori_loop(0, 8, lambda _, w: jb.weights_step(setting, stats, w), weights)

    found = jax.jit(jax.vmap(steps))(means, start)
    assert_allclose(found, oracle.allocation(name, means)[0], atol=2e-3)
