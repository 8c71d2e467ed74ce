import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import jaxbandit as jb
from jaxbandit import theory

GAPS = np.array([0.25, 0.75])
# The same instance at two scales. One best arm is quieter, and the second adds no regret.
SCALES = np.array([1.0, 8.0])
SCALED = jb.Gaussian(np.outer(SCALES, [0, -0.25, -0.75, 0]), np.outer(SCALES, [0.5, 1, 0, 1]))


def test_theorem_1():
    assert theory.known_gap_bound(jb.Gaussian([0, 2], sigma=[0, 3])) == 2 + 16 * 9 / 2
    assert theory.known_gap_bound(jb.Bernoulli([0.75, 0.25])) == 32.5
    assert theory.known_gap_bound(jb.Bernoulli([0.75, 0.25]), sigma=0.5) == 8.5


@pytest.mark.parametrize(
    ("epsilon", "options", "numerator"),
    [
        (0.1, {}, 32 * math.log(50)),
        (0.0, {}, 4 * math.log(21000)),
        (0.0, {"proven": False}, 4 * math.log(9000)),
        (0.1, {"potential": "log"}, 32 * np.log(20 * GAPS) * (3 + math.log(math.log(40)))),
    ],
)
def test_theorem_2(epsilon, options, numerator):
    found = theory.potential_bound(SCALED, epsilon=epsilon * SCALES, horizon=1000, **options)
    assert_allclose(found, SCALES * np.sum(GAPS + numerator / GAPS), rtol=1e-6)


def test_epsilon_may_equal_a_gap_that_rounding_has_shrunk():
    found = theory.potential_bound(jb.Bernoulli([0.9, 0.8]), epsilon=0.1)
    assert found == pytest.approx(0.1 + 320 * math.log(50), rel=1e-5)


def theorem_3(psi, bracket, sigma=1):
    gaps = sigma * GAPS
    return np.sum(gaps + 8 * sigma**2 / gaps + gaps * bracket / psi(gaps / 2))


def by_quadrature(psi, epsilon, sigma):
    def integrand(log_x):
        x = math.exp(log_x)
        slope = psi(x + 1e-20j).imag / 1e-20
        return x * 2 * slope / math.expm1((x / sigma) ** 2 / 2)

    integral = integrate.quad(integrand, math.log(epsilon / 2), math.log(30 * sigma), limit=200)[0]
    return theorem_3(psi, 8 * sigma**2 * psi(epsilon / 2) / epsilon**2 + integral, sigma)


def uneven(x):
    return x**0.5 + x**4


@pytest.mark.parametrize(
    ("potential", "psi"),
    [
        ("square", lambda x, epsilon: x**2),
        pytest.param("log", lambda x, e: x**2 / np.log(4 * x / e), marks=pytest.mark.slow),
        pytest.param(uneven, lambda x, epsilon: uneven(x), marks=pytest.mark.slow),
    ],
)
def test_theorem_3_matches_scipy(potential, psi):
    epsilons = np.outer([1e-6, 0.01, 0.25], SCALES)
    expected = [
        [by_quadrature(lambda x, e=e: psi(x, e), e, sigma) for e, sigma in zip(row, SCALES)]
        for row in epsilons
    ]
    found = theory.general_potential_bound(SCALED, epsilon=epsilons, potential=potential)
    assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.slow
def test_theorem_3_without_epsilon_sums_the_moments_of_a_gaussian():
    def bracket(horizon, spread):
        deviation = spread / np.sqrt(np.arange(1, horizon + 1))
        return np.sum(stats.halfnorm.expect(np.sqrt) * deviation**0.5 + 3 * deviation**4)

    horizons = [1, 128, 129, 5000, 10**6]
    expected = [[theorem_3(uneven, bracket(T, s / 2), s) for s in SCALES] for T in horizons]
    found = theory.general_potential_bound(
        SCALED, epsilon=0, potential=uneven, horizon=np.c_[horizons]
    )
    assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.slow
def test_theorem_3_without_epsilon_on_bernoulli_arms():
    problem = jb.Bernoulli([0.75, 0.5, 0])
    harmonic = special.digamma(1e9 + 1) + np.euler_gamma
    found = theory.general_potential_bound(problem, epsilon=0, horizon=1e9)
    assert found == pytest.approx(theorem_3(np.square, harmonic * 3 / 16), rel=1e-5)
    # Any other potential gets the moments of the sub-Gaussian tail: E z² = 2 + 2 log 2.
    found = theory.general_potential_bound(problem, epsilon=0, horizon=1e9, potential=jnp.square)
    assert found == pytest.approx(theorem_3(np.square, harmonic * (2 + math.log(4))), rel=1e-5)


@pytest.mark.slow
def test_theorem_3_has_a_gradient_in_a_potentials_parameter():
    def bound(power):
        problem = jb.Gaussian([0, *-GAPS])
        return theory.general_potential_bound(problem, epsilon=0.1, potential=lambda x: x**power)

    above, below = (by_quadrature(lambda x, p=p: x**p, 0.1, 1) for p in (2.0001, 1.9999))
    assert jax.jit(jax.grad(bound))(2.0) == pytest.approx((above - below) / 2e-4, rel=1e-3)


def test_theorems_5_and_6():
    gap, sigma = np.array([1e-5, 0.2, 0.6]), np.array([1, 1, 3])
    found = theory.mean_and_gap_lower_bound(gap, horizon=100, sigma=sigma)
    assert_allclose(found, [100e-5 / 4, 1.25 * -math.expm1(-4), 3.75 * -math.expm1(-4)], rtol=1e-5)
    found = theory.only_gap_lower_bound(gap, horizon=100, sigma=sigma)
    assert_allclose(found, [0, 1.25 * math.log(2), 3.75 * math.log(2)], rtol=1e-5)


def test_the_instances():
    def arms(problem):
        return problem.means.tolist(), np.broadcast_to(problem.sigma, problem.means.shape).tolist()

    assert arms(theory.mean_and_gap_instances(0.5)) == ([[0, -0.5], [-0.5, 0]], [[1, 1]] * 2)
    assert arms(theory.only_gap_instances(0.5, sigma=2)) == ([[0, -0.5], [0, 0.5]], [[0, 2]] * 2)
    means, sigmas = arms(theory.only_mean_instances([0.5, 2], sigma=2))
    assert (means, sigmas) == ([[0, -2], [-0.5, 0], [-2, 0]], [[2, 2]] * 3)
    assert theory.only_gap_instances([0.1, 0.2, 0.3]).batch_shape == (3, 2)
