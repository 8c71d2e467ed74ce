"""T*, the Graves–Lai constant and the G-optimal design on linear arms, in float32."""

import jax
import numpy as np
import pytest
from linear_support import FEATURES, PROBLEM, THETA, cases, problem_of, variances
from numpy.testing import assert_allclose

import jaxbandit as jb
from jaxbandit.core.platforms import KEEPS_64_BITS, enable_x64


@cases("allocation")
def test_the_characteristic_time_its_weights_and_its_gradient(case):
    problem, features = problem_of(case), np.array(case["features"])
    weights, time, residual = jb.optimal_allocation(problem)
    assert_allclose(time, case["T_star"], rtol=1e-4)
    assert residual < 1e-4
    directions = np.delete(features[problem.means.argmax()] - features, problem.means.argmax(), 0)
    targets = directions / (directions @ case["theta"])[:, None]
    attained = 2 * case["sigma"] ** 2 * variances(features, weights, targets).max()
    assert_allclose(attained, case["T_star"], rtol=1e-3)
    gradient = jax.grad(lambda x: jb.characteristic_time(problem.replace(theta=x)))(problem.theta)
    assert_allclose(gradient, case["dT_d_theta"], atol=1e-3 * abs(gradient).max())
    if "unstructured_T_star" in case:
        plain = jb.characteristic_time(problem, family=jb.Gaussian(sigma=case["sigma"]))
        assert_allclose(plain, case["unstructured_T_star"], rtol=1e-3)


@cases("graves_lai")
def test_the_graves_lai_constant(case):
    problem = problem_of(case)
    assert_allclose(jb.lai_robbins(problem), case["constant"], rtol=1e-4)
    plain = jb.lai_robbins(problem, family=jb.Gaussian(sigma=case["sigma"]))
    assert_allclose(plain, case["unstructured"], rtol=1e-4)


@cases("design")
def test_the_g_optimal_design_attains_the_rank(case):
    features = np.array(case["features"])
    weights = np.asarray(jb.theory.g_optimal_design(features))
    assert_allclose(weights.sum(), 1, rtol=1e-6)
    assert_allclose(variances(features, weights, features).max(), case["rank"], rtol=1e-4)


def test_the_end_of_optimism_costs_128_however_close_the_arms_are():
    features = [[[1, 0], [0, 1], [1 - gap, 8 * gap]] for gap in (1e-2, 1e-5, 1e-9)]
    problem = jb.Linear(features, [1, 0])
    assert_allclose(jb.lai_robbins(problem), 128, rtol=1e-4)
    assert_allclose(jb.theory.lai_robbins_pulls(problem)[:2], [[0, 128, 0]] * 2, atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    "asked",
    [{"tolerance": 0.2}, {"question": jb.TopArms(2)}, {"question": jb.AboveThreshold(0.6)}],
    ids=str,
)
def test_identity_features_give_the_values_of_independent_arms(asked):
    means, sigma = [1, 0.7, 0.5, 0], [1, 2, 0.5, 1]
    problems = jb.Linear(np.eye(4), means, sigma), jb.Gaussian(means, sigma)
    linear, plain = (jb.optimal_allocation(problem, **asked) for problem in problems)
    assert_allclose(linear.characteristic_time, plain.characteristic_time, rtol=1e-3)
    assert_allclose(linear.weights, plain.weights, atol=2e-3)
    assert_allclose(*map(jb.lai_robbins, problems), rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "shape", [(40, 30, 11), pytest.param((1000, 20, 4), marks=pytest.mark.exhaustive)], ids=str
)
def test_units_a_redundant_column_and_a_copy_of_an_arm_change_nothing(shape):
    rng, (batch, _, rank) = np.random.default_rng(0), shape
    plain, mixing = rng.normal(size=shape), rng.normal(size=(batch, rank, rank + 1))
    theta = rng.normal(size=(batch, rank + 1))
    units = 10.0 ** rng.integers(-3, 4, theta.shape)
    worst = np.argmin(plain @ mixing @ theta[..., None], axis=1)
    plain[:, -1] = np.take_along_axis(plain, worst[..., None], 1)[:, 0]
    with enable_x64(True):
        exact = jb.Linear(plain, (mixing @ theta[..., None])[..., 0])
        wanted = np.asarray(jb.characteristic_time(exact)), np.asarray(jb.lai_robbins(exact))
    features = np.float32(plain @ mixing * units[:, None])
    problem = jb.Linear(features, np.float32(theta / units))
    assert_allclose(jb.characteristic_time(problem), wanted[0], rtol=2e-3)
    assert_allclose(jb.lai_robbins(problem), wanted[1], rtol=2e-3)
    weights = jb.theory.g_optimal_design(features)
    assert_allclose([variances(x, w, x).max() for x, w in zip(plain, weights)], rank, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "points", [np.arange(2000.0, 2012), np.arange(12) + 999.3], ids=["whole", "not"]
)
def test_nearly_dependent_columns_keep_their_rank(points):
    """Polynomials in years span what those in the years since the first do."""
    raw, centred = (np.vander(x, 3) for x in (points, points - points[0]))
    theta = np.array([-0.1, 1.06, 0])
    same_means = np.array([-0.1, 1.06 + 0.2 * points[0], -0.1 * points[0] ** 2 - 1.06 * points[0]])
    for solve in (jb.characteristic_time, jb.lai_robbins):
        wanted = solve(jb.Linear(centred, theta))
        assert_allclose(solve(jb.Linear(raw, same_means)), wanted, rtol=1e-3)
    weights = jb.theory.g_optimal_design(raw)
    assert_allclose(variances(centred, weights, centred).max(), 3, rtol=1e-4)
    # Twice the θ has half the constant.
    derivative = jax.grad if KEEPS_64_BITS else jax.jacfwd
    slope = derivative(lambda x: jb.lai_robbins(jb.Linear(raw, x * np.array([0, 0.5, 0]))))(1.0)
    assert_allclose(slope, -jb.lai_robbins(jb.Linear(centred, [0, 0.5, 0])), rtol=1e-3)
    with pytest.raises(ValueError, match="close over it"):
        jax.jit(jb.lai_robbins)(jb.Linear(raw, same_means))


def test_ties_noiseless_arms_and_rounded_zeros():
    features = [FEATURES, FEATURES[[0, 0, 1, 2]], FEATURES, [[1, 0], [-1, 1e-16], [0, 0], [0, 0]]]
    problem = jb.Linear(features, THETA, sigma=[[1], [1], [0], [1]])
    weights, time, _ = jb.optimal_allocation(problem)
    assert time[1] == np.inf and weights[1].tolist() == [0.25] * 4
    assert_allclose(time[2:], [0, 2], rtol=1e-4)
    assert jb.lai_robbins(problem)[2:].tolist() == [0, 0]


@pytest.mark.slow
def test_derivatives_match_differences_in_float64():
    rng = np.random.default_rng(1)
    point = rng.normal(size=(6, 3)), rng.normal(size=3), rng.uniform(1, 2, 6)
    move = tuple(rng.normal(size=x.shape) for x in point)

    @jax.jit
    def values(*fields):
        problem = jb.Linear(*fields)
        weights, time, _ = jb.optimal_allocation(problem)
        return weights, time, jb.lai_robbins(problem), jb.theory.g_optimal_design(fields[0])

    with enable_x64(True):
        found = jax.jvp(values, point, move)[1]
        up, down = (values(*(x + h * y for x, y in zip(point, move))) for h in (1e-5, -1e-5))
        for slope, above, below in zip(found, up, down):
            assert_allclose(slope, (above - below) / 2e-5, rtol=1e-3, atol=1e-4)


@pytest.mark.slow
def test_a_derivative_is_nan_only_where_the_value_jumps():
    def constant(features, theta):
        return jb.lai_robbins(jb.Linear(features, theta))

    on_a_line = np.array([[1, 0.5], [0.5, 0.25], [-1, -0.5]])
    in_features, in_theta = jax.grad(constant, (0, 1))(on_a_line, THETA)
    assert in_theta.tolist() == [0, 0] and np.isnan(in_features).all()


def test_structure_never_raises_a_bound():
    plain = jb.Gaussian(PROBLEM.means)
    assert jb.theory.sample_complexity(PROBLEM, 0.1) < jb.theory.sample_complexity(plain, 0.1)
