"""Exact results in batches and under JAX's transformations."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from engine_support import compilations
from exact_support import REFERENCE, Cooling, Fewest
from gradients import enumeration
from jax import export

import jaxbandit as jb
from jaxbandit.core.platforms import enable_x64

CASE = REFERENCE["regret"][0]
MEANS = np.array(CASE["means"], np.float32)
close = functools.partial(np.testing.assert_allclose, rtol=1e-5)
slow, exhaustive = pytest.mark.slow, pytest.mark.exhaustive


def regret(means, policy=None, horizon=CASE["horizon"]):
    return jb.exact.regret(jb.Bernoulli(means), policy or jb.UCB(), horizon=horizon)


def test_the_gradient_of_a_jitted_call():
    value, gradient = jax.value_and_grad(jax.jit(regret))(MEANS)
    assert value.dtype == np.float32
    close(value, CASE["regret"])
    close(gradient, CASE["gradient"])


@slow
def test_a_batch_of_jitted_calls_of_a_policy_with_its_own_argmin():
    points = np.stack([MEANS, MEANS / 2, 2 * MEANS])
    found = jax.vmap(jax.jit(regret), (0, None))(points, Fewest())
    close(found[:2], regret(points[:2], Fewest()))
    assert np.isnan(found[2])  # a mean above 1


@exhaustive
def test_reverse_mode_to_the_third_order():
    def polynomial(mean):
        return jb.exact.expectation(
            jb.Bernoulli([mean, 0.5]), jb.Uniform(), lambda stats: stats.sums[0] == 4, horizon=8
        )

    third = jax.grad(jax.grad(jax.grad(polynomial)))
    close([third(0.25), third(1.0)], [6, 24])  # of µ⁴


@slow
def test_a_statistic_may_close_over_what_is_differentiated():
    def squared_error(means):
        error = lambda stats: (stats.means - means)[0] ** 2  # noqa: E731
        return jb.exact.expectation(jb.Bernoulli(means), jb.Uniform(), error, horizon=20)

    close(jax.grad(squared_error)(MEANS), [(1 - 2 * MEANS[0]) / 10, 0], atol=1e-7)


@slow
def test_each_policy_of_a_batch_has_its_own_derivative_even_at_an_end_of_its_range():
    epsilons, means = np.array([[0.0], [0.3]]), np.array([MEANS, [0.1, 0.5], [0.5, 0.6]])

    def table(epsilons):
        return regret(means, jb.EpsilonGreedy(epsilons), 12)

    found = jax.jvp(table, (epsilons.astype("f4"),), (np.ones((2, 1), "f4"),))[1]
    close(found, (table(epsilons + 1e-7) - table(epsilons)) / 1e-7, rtol=1e-4)
    close(table(epsilons)[1], regret(means, jb.EpsilonGreedy(0.3), 12), rtol=1e-12)


@exhaustive
def test_the_gradient_in_a_networks_parameters_is_that_over_all_histories():
    def exact(params):
        return regret(MEANS, enumeration.Network(params), enumeration.HORIZON)

    found, wanted = (
        enumeration.flat(jax.grad(function)(enumeration.PARAMS))
        for function in (exact, lambda params: enumeration.exact_regret(params, MEANS))
    )
    close(found, wanted, rtol=1e-3, atol=1e-6)


@exhaustive
@pytest.mark.parametrize(
    "point", [[0.5, 2, 1.5, 0.1], [2, 1, 1, 0.1], [0.5, 0.5, 0.5, 0], [1, 1, 1, 0.5]]
)
def test_the_gradient_in_thompsons_prior_and_in_a_floor(point):
    def at(x):
        return regret(MEANS, jb.Floor(jb.Thompson(x[:2], x[2]), x[3]), 20)

    with enable_x64(True):
        point, step = np.array(point, float), -1e-4 if point[3] else 1e-4  # into the floor's range
        near, far = (np.array([*map(at, point + n * step * np.eye(4))]) for n in (1, 2))
        close(jax.grad(at)(point), (4 * near - far - 3 * at(point)) / (2 * step), atol=1e-5)


@exhaustive
def test_a_result_passes_through_jit_and_vmap():
    def search(means, delta):
        strategy = jb.UniformSampling(threshold="heuristic")
        return jb.exact.identify(jb.Bernoulli(means), strategy, delta=delta, max_rounds=40)

    found = jax.jit(jax.vmap(search, (None, 0)))(MEANS, jnp.array([0.1, 0.01, 2.0]))
    close(found.error_rate[:2], search(MEANS, [0.1, 0.01]).error_rate)
    assert np.isnan(found.error_rate[2])


@pytest.mark.parametrize(
    "make", [jb.UCB, lambda x: jb.Floor(jb.UCB(x), 0.1), lambda x: jb.Potential(0.7, x)]
)
def test_a_number_that_moves_the_choices_in_steps_has_no_derivative(make):
    with pytest.raises(TypeError, match=r"moves in steps as (UCB's sigma|Potential's epsilon)"):
        jax.grad(lambda x: regret(MEANS, make(x)))(0.5)


@slow
def test_new_numbers_compile_nothing_and_changed_code_is_followed():
    class Scaled(Cooling):
        def weights(self, setting, stats):
            return super().weights(setting, stats) ** power

    def pulls(means, rate, horizon):
        problem, first = jb.Bernoulli(means), lambda stats: stats.pulls[0]
        return jb.exact.expectation(problem, Scaled(rate), first, horizon=horizon)

    power = 1.0
    before = pulls([0.6, 0.4], 2.0, 30)
    with compilations() as compiled:
        assert pulls([0.2, 0.5], 1.0, 25) < 12.5 < before
    assert not compiled
    power = 2.0
    close(pulls([0.6, 0.4], 1.0, 30), before, rtol=1e-12)


@slow
@pytest.mark.parametrize("policy", [jb.KLUCB(), jb.Thompson()], ids=repr)
def test_the_pass_is_lowered_for_a_gpu_with_no_call_to_the_host(policy):
    with enable_x64(True):
        function = jax.jit(jax.grad(lambda means: regret(means, policy)))
        text = export.export(function, platforms=["cuda"])(MEANS.astype(float)).mlir_module()
    assert "scatter" in text and "custom_call" not in text
