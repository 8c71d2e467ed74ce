"""Gradients of regret on linear arms, against a closed form.

After one pull of the first of the arms 1 and −1, a greedy ridge estimate takes the other if that
reward was negative. With the features (x, −1) and x > 1, the regret at 2 is (x + 1) θ Φ(−xθ/σ).
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.stats import norm
from linear_support import FEATURES, THETA
from numpy.testing import assert_allclose

import jaxbandit as jb

pytestmark = pytest.mark.slow

POINT = jnp.array([[2.0], [-1.0]]), jnp.array([0.2]), jnp.array(0.8)


def exact(features, theta, sigma):
    first, second = features @ theta
    return (first - second) * norm.cdf(-first / sigma)


def assert_near(found, wanted):
    for value, error, truth in zip(*map(jax.tree.leaves, (found.gradient, found.stderr, wanted))):
        # Differences have a small bias too.
        assert np.all(abs(value - truth) < 4 * error + 0.01 * abs(truth)), (value, truth)
        assert np.all(error < 0.05 * abs(truth).max())


@pytest.mark.parametrize(
    ("method", "unit"),
    [
        ("score", 1e-3),
        ("differences", 1e3),
        pytest.param("differences", 1e-3, marks=pytest.mark.exhaustive),
    ],
)
def test_the_gradient_in_features_theta_and_sigma(method, unit):
    policy = jb.LinUCB(regularisation=unit**2, width=1e-4)
    point = POINT[0] * unit, POINT[1] / unit, POINT[2]

    def regret(fields, seed):
        options = {"horizon": 2, "runs": 2**16, "method": method, "seed": seed}
        return jb.expected_regret(jb.Linear(*fields), policy, **options)

    assert_near(jb.estimate_gradient(regret, point), jax.grad(exact, (0, 1, 2))(*point))


def test_a_piecewise_theta_has_the_gradient_of_its_segments():
    def regret(thetas, seed):
        problem = jb.Piecewise(jb.Linear(POINT[0], thetas, POINT[2]), starts=[0, 1])
        return jb.expected_regret(problem, jb.LinUCB(width=1e-4), horizon=2, runs=2**16, seed=seed)

    def wanted(thetas):
        return exact(POINT[0], thetas[0], POINT[2]) * thetas[1, 0] / thetas[0, 0]

    thetas = jnp.array([[0.2], [0.5]])
    assert_near(jb.estimate_gradient(regret, thetas), jax.grad(wanted)(thetas))


def test_the_means_of_a_problem_carry_no_gradient_of_their_own():
    def regret(problem):
        return jb.expected_regret(problem, jb.Uniform(), horizon=4, runs=16)

    found = jax.grad(regret)(jb.Linear(FEATURES, THETA))
    assert not found.means.any()
    assert_allclose(found.theta, (FEATURES[0] - FEATURES).sum(axis=0), atol=1e-4)
    assert_allclose(found.features, np.outer([3, -1, -1, -1], THETA), atol=1e-3)


@pytest.mark.exhaustive
def test_a_step_in_theta_suits_the_smallest_gap():
    """A step that suits the average gap is 13% off."""

    def gradient(method):
        def time(theta, seed):
            problem, options = jb.Linear(FEATURES, theta), {"method": method, "seed": seed}
            return jb.expected_stopping_time(
                problem, jb.TrackAndStop(), delta=0.1, runs=8192, **options
            )

        return jb.estimate_gradient(time, THETA)

    score, differences = gradient("score"), gradient("differences")
    allowed = 4 * np.hypot(score.stderr, differences.stderr) + 0.02 * abs(score.gradient)
    assert np.all(abs(score.gradient - differences.gradient) < allowed)
