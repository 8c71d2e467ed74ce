"""What gradients do on an accelerator, run on the CPU."""

import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gpu.test_scan_on_a_gpu import waits
from jax.extend.core import ClosedJaxpr, Jaxpr

import jaxbandit as jb
from jaxbandit.engine.drivers import BLOCK_ROUNDS
from jaxbandit.gradients import replay

COINS = jb.Bernoulli([0.8, 0.3])


def test_without_the_cpu_platform_a_derivative_calls_nothing_back(monkeypatch):
    def without_cpu(backend=None, local_devices=jax.local_devices):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return local_devices()

    def regret(epsilon):
        options = {"horizon": 10, "runs": 16, "engine": "scan", "policy_method": "score"}
        return jb.expected_regret(COINS, jb.EpsilonGreedy(epsilon), **options)

    monkeypatch.setattr(jax, "local_devices", without_cpu)
    traced = jax.jit(jax.grad(regret)).trace(0.0)
    assert not traced.jaxpr.effects and np.isnan(traced.lower().compile()(0.0))
    with pytest.warns(RuntimeWarning, match="edge of its range"):
        assert np.isnan(jax.grad(regret)(0.0))


class Linear(jb.RandomisedPolicy):
    """Its weights are NaN in the opening rounds."""

    params: jax.Array = jb.parameters()
    temperature: float = 1.0

    def log_weights(self, setting, stats):
        features = jnp.stack([stats.sums / stats.pulls, jax.lax.rsqrt(stats.pulls * 1.0)], -1)
        return features @ self.params / self.temperature


POINT = jnp.array([2.0, 1.0]), jnp.array(0.5), jnp.array([0.8, 0.3])


def regret(point):
    policy, problem = Linear(*point[:2]), jb.Piecewise(jb.Bernoulli(point[2][None]), [0])
    options = {"horizon": BLOCK_ROUNDS + 9, "runs": 20, "engine": "scan", "policy_method": "score"}
    return jb.expected_regret(problem, policy, **options)


def replay_as_on_a_card(monkeypatch):
    card = types.SimpleNamespace(platform="gpu")
    monkeypatch.setattr(replay, "machine", types.SimpleNamespace(devices=lambda: [card]))


@pytest.mark.slow
@pytest.mark.parametrize(
    "derivative", [jax.grad, pytest.param(jax.jacfwd, marks=pytest.mark.exhaustive)]
)
def test_blocks_of_rounds_give_the_same_derivatives(derivative, monkeypatch):
    expected = derivative(regret)(POINT)
    replay_as_on_a_card(monkeypatch)
    for found, on_cpu in zip(derivative(regret)(POINT), expected, strict=True):
        assert np.all(np.abs(on_cpu) > 0)
        np.testing.assert_allclose(found, on_cpu, rtol=1e-4)


def equations(jaxpr):
    for eqn in jaxpr.eqns:
        yield eqn
        for inner in jax.tree.leaves(eqn.params):
            if isinstance(inner, Jaxpr | ClosedJaxpr):
                yield from equations(getattr(inner, "jaxpr", inner))


def test_the_host_waits_for_the_replay_only_between_blocks(monkeypatch):
    replay_as_on_a_card(monkeypatch)
    blocks = [
        eqn.params["jaxpr"].jaxpr
        for eqn in equations(jax.make_jaxpr(jax.grad(regret))(POINT).jaxpr)
        if eqn.primitive.name == "scan" and eqn.params["length"] == BLOCK_ROUNDS
    ]
    assert blocks and not [wait for block in blocks for wait in waits(block)]
