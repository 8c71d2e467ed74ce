"""What the scan engine does on an accelerator, run on the CPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gpu.test_gpu_runs import CASES
from jax.extend.core import ClosedJaxpr, Jaxpr

import jaxbandit as jb
from jaxbandit.core.arrays import refined_quotient
from jaxbandit.engine import plan
from jaxbandit.engine.drivers import BlockDriver
from jaxbandit.environments.changing import arms_at
from jaxbandit.families.kl import arm_by_arm

COINS = jb.Bernoulli([0.3, 0.7, 0.5])
JOBS = {
    "trace": lambda **options: jb.simulate(
        COINS,
        jb.UCB(),
        horizon=75,
        record=[0, 1, 40],
        trace=True,
        observe=lambda run: run.pulls,
        **options,
    ),
    "commitment": lambda **options: jb.simulate(
        COINS, jb.ExploreThenCommit(12), horizon=10**6, record=[5, 37, 1000], **options
    ),
    "stopping": lambda **options: jb.identify(
        COINS, jb.UniformSampling(), delta=[0.1, 0.01], **options
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("job", JOBS)
def test_blocks_of_rounds_give_the_same_runs(job, monkeypatch):
    monkeypatch.setattr(plan, "scan_driver", lambda device: BlockDriver())
    found, expected = (JOBS[job](runs=20, engine=engine) for engine in ("scan", "fused"))
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6)


def waits(jaxpr):
    """The loops of unknown length and the branches that an accelerator would meet."""
    for eqn in jaxpr.eqns:
        if eqn.params.get("branches_platforms"):
            yield from waits(eqn.params["branches"][-1].jaxpr)
            continue
        if eqn.primitive.name in ("while", "cond"):
            yield eqn.primitive.name
        for inner in jax.tree.leaves(eqn.params):
            if isinstance(inner, Jaxpr | ClosedJaxpr):
                yield from waits(getattr(inner, "jaxpr", inner))


def test_a_loop_is_found_inside_a_scan_inside_a_jit():
    def halve(x, _):
        return jax.lax.while_loop(lambda x: x > 1, lambda x: x / 2, x), None

    nested = jax.jit(lambda x: jax.lax.scan(halve, x, length=3))
    assert list(waits(jax.make_jaxpr(nested)(8.0).jaxpr)) == ["while"]


@pytest.mark.parametrize(("policy", "problem"), CASES, ids=lambda x: type(x).__name__)
def test_a_round_has_no_loop_of_unknown_length(policy, problem):
    setting = jb.Setting(problem.arms, arms_at(problem, 0), horizon=100, delta=0.1, tolerance=0.01)

    def one_round(key):
        arm, state = policy.select(setting, policy.init(setting), key)
        state = policy.update(setting, state, arm, 1.0)
        return policy.should_stop(setting, state) if isinstance(policy, jb.Strategy) else state

    # A fixed number of nodes is wrong once the posteriors' widths are far apart.
    known = ["while"] if isinstance(policy, jb.InformationDirected) else []
    # A branch on a run's own numbers, which becomes a select under the engine's vmap.
    known += ["cond"] * (isinstance(policy, jb.TrackAndStop) and isinstance(problem, jb.Linear))
    assert list(waits(jax.make_jaxpr(one_round)(jax.random.key(0)).jaxpr)) == known


@pytest.mark.parametrize("roundings", [-2, -1, 0, 1, 2])
def test_an_inexact_division_is_made_exact(roundings):
    rng = np.random.default_rng(0)
    pulls = np.float32(np.round(2 ** rng.uniform(0, 20, 100_000)))
    sums = np.float32(np.maximum(np.round(pulls * rng.random(len(pulls)) ** 0.1), 1))
    estimate = ((sums / pulls).view(np.int32) + roundings).view(np.float32)
    np.testing.assert_array_equal(jax.jit(refined_quotient)(estimate, sums, pulls), sums / pulls)
    assert refined_quotient(jnp.float32(np.inf), jnp.float32(np.inf), jnp.float32(3)) == np.inf


def test_kl_ucb_ranks_arms_by_their_bounds_in_a_fixed_number_of_steps():
    rng = np.random.default_rng(0)
    pulls = rng.integers(1, 10 ** rng.integers(1, 6, 2000))
    means = np.float32(rng.binomial(pulls, rng.random(2000)) / pulls)
    levels = np.float32(rng.choice([0, 1, 10], 2000) / pulls)
    scores = np.asarray(jax.jit(arm_by_arm)(means, levels), float)
    bounds = jb.kl_upper(jb.Bernoulli(means), levels)
    np.testing.assert_allclose(-np.expm1(-scores), bounds, rtol=1e-5, atol=1e-12)
    np.testing.assert_array_equal(scores == np.inf, means == 1)
