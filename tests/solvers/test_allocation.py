import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import solver_oracle as oracle
from numpy.testing import assert_allclose
from solver_oracle import NAMES

import jaxbandit as jb
from jaxbandit.core.platforms import enable_x64
from jaxbandit.families.builtin import FAMILIES

COUNT = 100  # instances in a batch, so that tests share their compiled code


def problem_of(name, means, sigma):
    return jb.Gaussian(means, sigma=sigma) if name == "gaussian" else FAMILIES[name](means)


def solved(problem):
    """The allocation, and the gradient of T* in the means."""

    def time(means):
        allocation = jb.optimal_allocation(problem.replace(means=means))
        return allocation.characteristic_time.sum(), allocation

    gradient, allocation = jax.grad(time, has_aux=True)(problem.means)
    return allocation, gradient


# Each shape is solved only once or twice, so XLA's optimisations cost more than they save.
quickly_compiled = functools.partial(
    jax.jit, compiler_options={"xla_backend_optimization_level": 0}
)
solved_alone, solved_with_gradient = map(quickly_compiled, (jb.optimal_allocation, solved))


def assert_solution(problem, tolerance, weights, time, gradient=None):
    allocation, slopes = (
        (solved_alone(problem), None) if gradient is None else solved_with_gradient(problem)
    )
    tolerance = np.broadcast_to(tolerance, time.shape)
    # Beside a Bernoulli mean of 1, a weight of 1e-6 has only three digits in float32.
    error = abs(np.asarray(allocation.weights) - weights)
    assert np.all(error <= tolerance[:, None] * (weights + 1e-4))
    assert np.all(abs(np.asarray(allocation.characteristic_time) / time - 1) <= tolerance)
    assert np.all(np.asarray(allocation.residual) <= tolerance)
    if gradient is not None:
        known = np.isfinite(gradient)
        allowed = 10 * tolerance[:, None] * abs(gradient)
        assert np.all(abs(np.asarray(slopes) - gradient)[known] <= allowed[known])


def reference_groups():
    groups = {}
    for case in oracle.REFERENCE["allocation"]:
        groups.setdefault((case["family"], len(case["means"])), []).append(case)
    for (name, arms), cases in groups.items():
        longer = pytest.mark.slow if arms in (3, 50) else pytest.mark.exhaustive
        marks = () if (name, arms) == ("bernoulli", 3) else longer
        yield pytest.param(name, cases, id=f"{name}-{arms}", marks=marks)


@pytest.mark.parametrize(("name", "cases"), list(reference_groups()))
def test_the_reference_values(name, cases):
    cases = (cases * COUNT)[:COUNT]
    means, weights, time, gradient, condition = (
        np.array([case[field] for case in cases], float)
        for field in ("means", "w_star", "T_star", "dT_d_means", "condition")
    )
    sigma = np.array([case.get("sigma", 1.0) * np.ones(means.shape[1]) for case in cases])
    # A gradient takes seconds to compile for each family and number of arms.
    if means.shape[1] != 3 and (name, means.shape[1]) != ("gaussian", 50):
        gradient = None
    problem = problem_of(name, means, sigma)
    assert_solution(problem, 1e-4 + 1e-6 * condition, weights, time, gradient)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_hard_instances_against_nested_bisection(name):
    rng = np.random.default_rng(0)
    means = oracle.hard_instances(name, rng, COUNT, 3)
    sigma = oracle.rounded(oracle.log_uniform(rng, 0.03, 30, means.shape) ** (name == "gaussian"))
    weights, time, gradient = oracle.allocation(name, means, sigma)
    gradient[(time < 1e-4) | (time > 1e12)] = np.nan  # intermediate values leave float32
    problem = problem_of(name, means, sigma)
    assert_solution(problem, 1e-4, weights, time, gradient)


def test_the_gradient_at_an_end_of_the_range_is_nan_in_that_mean_alone():
    means = np.resize([[0.5, 0, 0.2], [1, 0.5, 0.2], [0.5, 1e-10, 0.2]], (COUNT, 3))
    expected = oracle.allocation("bernoulli", np.clip(means, 1e-12, 1 - 1e-12))[2]
    found = solved_with_gradient(problem_of("bernoulli", means, 1.0))[1]
    assert_allclose(found, np.where(means % 1 == 0, np.nan, expected), rtol=1e-3)


@pytest.mark.slow
def test_the_gradient_in_a_sigma_of_zero_is_nan():
    """T* = 2(σ₁ + σ₂)², whose slope in σ₁ a floor on the variance would hide."""
    gradient = jax.grad(lambda sigma: jb.characteristic_time(jb.Gaussian([0, -1], sigma)))
    assert_allclose(quickly_compiled(gradient)(jnp.array([0.0, 1])), [np.nan, 4], rtol=1e-4)


@pytest.mark.slow
def test_float64():
    means = np.random.default_rng(0).uniform(size=(10, 3))
    with enable_x64():
        expected = oracle.allocation("bernoulli", means)
        assert_solution(jb.Bernoulli(means), 1e-9, *expected[:2])


def gaussian(means, sigma=1.0):
    return jb.optimal_allocation(jb.Gaussian(means, sigma=sigma * np.ones(3)))


@pytest.mark.parametrize(
    ("means", "sigma", "weights", "time"),
    [
        ([1, 0, 0], 1, [0.41421, 0.29289, 0.29289], 11.657),
        ([1e-20, 0, 0], 1e-20, [0.41421, 0.29289, 0.29289], 11.657),
        ([1e20, 0, 0], 1e20, [0.41421, 0.29289, 0.29289], 11.657),
        ([1, 0.999, 0], 1, [0.5, 0.5, 2.5e-7], 8.0e6),
        # Two arms share pulls in proportion to σ, and T* = 2 (σ₁ + σ₂)²/Δ².
        ([0, 1, -1e4], [3, 1, 1], [0.75, 0.25, 0], 32),
        # Against a constant best arm, arm a needs 2σ²/Δ² pulls of its own.
        ([1, 0, 0.5], [0, 1, 1], [0, 0.2, 0.8], 10),
        ([1, 0, 0.5], [1, 0, 0], [1, 0, 0], 8),
        ([1, 1, 0], 1, [1 / 3] * 3, np.inf),
    ],
)
def test_gaussian_closed_forms(means, sigma, weights, time):
    allocation = gaussian(means, np.array(sigma))
    assert_allclose(allocation.weights, weights, atol=1e-5)
    assert_allclose(allocation.characteristic_time, time, rtol=1e-4)
    assert allocation.residual < 1e-5


def test_constant_arms_need_no_time():
    allocation = gaussian([1, 0, 0.5], 0)
    assert allocation.characteristic_time < 1e-9
    assert_allclose(allocation.weights.sum(), 1, rtol=1e-6)


@pytest.mark.slow
def test_batches_keep_their_shape_and_a_bad_instance_spoils_only_itself():
    means = jnp.array([[[0.6, 0.4], [0.5, 0.5]], [[0.4, 0.6], [np.inf, 0.5]]])
    times = jax.jit(lambda means: jb.characteristic_time(jb.Gaussian(means)))(means)
    assert_allclose(times, [[200, np.inf], [200, np.nan]], rtol=1e-5)


@pytest.mark.slow
def test_derivatives_of_weights_and_sigma_and_second_derivatives():
    point = np.array([[0.2, 1.0, 0.6], [1.0, 0.5, 2.0]])
    direction = np.array([[0.3, -0.5, 1.0], [0.7, 0.2, -0.4]])

    def exact(point):
        weights, time, gradient = oracle.allocation("gaussian", point[:1], point[1:])
        return np.concatenate([weights[0], time, gradient[0]])

    def ours(point):
        allocation, gradient = solved(jb.Gaussian(point[0], sigma=point[1]))
        return jnp.concatenate([allocation.weights, allocation.characteristic_time[None], gradient])

    expected = (exact(point + 1e-4 * direction) - exact(point - 1e-4 * direction)) / 2e-4
    jacobian = np.asarray(quickly_compiled(jax.jacrev(ours))(point))
    assert_allclose(np.tensordot(jacobian, direction), expected, rtol=1e-3)


class Scaled(jb.Family):
    """Gaussian arms as a user would write them, which takes the general path."""

    spread: float = jb.per_arm(1.0)

    def kl(self, p, q):
        return (p - q) ** 2 / (2 * self.spread**2)

    def variance(self, mean):
        return self.spread**2 + 0 * mean


@pytest.mark.slow
def test_a_users_family_with_a_parameter_per_arm():
    means, sigma = np.array([[0.2, 1.0, 0.6]]), np.array([1.0, 0.5, 2.0])
    expected = oracle.allocation("gaussian", means, sigma)
    assert_solution(Scaled(means, spread=sigma), 1e-4, *expected[:2])


def test_one_arm_is_refused():
    with pytest.raises(ValueError, match="at least two arms"):
        jb.optimal_weights(jb.Bernoulli([0.5]))
