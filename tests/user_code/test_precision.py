"""Users' matrix products have full precision wherever we run them."""

import jax
import jax.numpy as jnp
import optax
import pytest

import jaxbandit as jb
from jaxbandit.gradients.optimisation import descend

SETTING = jb.Setting(2, jb.Bernoulli())
FULL, LEAST = "precision = [HIGHEST, HIGHEST]", "precision = [DEFAULT, DEFAULT]"


class Linear(jb.RandomisedPolicy):
    params: jax.Array = jb.parameters()
    precision: str | None = jb.static(default=None)

    def log_weights(self, setting, stats):
        return jnp.dot(self.params, stats.sums, precision=self.precision)


def products(function, *arguments):
    lines = jax.jit(function).lower(*arguments).as_text().splitlines()
    return [line for line in lines if "dot_general" in line]


@pytest.mark.parametrize(("precision", "expected"), [(None, FULL), ("default", LEAST)])
def test_live_use_has_it_unless_the_product_asks_for_another(precision, expected):
    policy = Linear(jnp.eye(2), precision)
    state, key = policy.init(SETTING), jax.random.key(0)
    found = products(lambda state: policy.select(SETTING, state, key)[0], state)
    found += products(lambda state: policy.probabilities(SETTING, state), state)
    assert len(found) >= 2 and all(expected in line for line in found)
    assert jax.config.values["jax_default_matmul_precision"] is None


def test_the_replay_of_a_gradient_has_it():
    def regret(params):
        problem = jb.Bernoulli([0.8, 0.3])
        return jb.expected_regret(problem, Linear(params), horizon=10, runs=16, engine="scan")

    _, pull_back = jax.vjp(regret, jnp.eye(2))
    found = products(pull_back, 1.0)
    assert found and all(FULL in line for line in found)


def test_a_step_of_descent_has_it():
    seen = []

    def loss(point, *_):
        seen.append(jax.config.values["jax_default_matmul_precision"])
        return point @ point

    descend(loss, jnp.ones(2), lambda _, x: x, optax.sgd(0.1), 1, 0, False)
    assert seen == ["highest"]


def test_the_rounds_of_a_simulation_have_it():
    def pulls(params):
        problem = jb.Bernoulli([0.8, 0.3])
        return jb.simulate(problem, Linear(params), horizon=10, runs=16, engine="scan").pulls

    found = products(pulls, jnp.eye(2))
    assert found and all(FULL in line for line in found)
