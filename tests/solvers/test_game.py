"""T* and w* of every question, against reference values, SciPy, closed forms and differences."""

import game_oracle
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import solver_oracle as oracle
from identification_support import QUESTIONS
from numpy.testing import assert_allclose

import jaxbandit as jb
from jaxbandit.solvers.pairs import Pairs

MEANS = np.array([1.0, 0.7, 0.3, 0.0, -0.6])


class BestAndAbove(jb.Question):
    """The best arm, which must also be shown to pass a level: both kinds of pair, and padding."""

    level: float

    def answer(self, means):
        return jnp.arange(len(means)) == jnp.argmax(means)

    def pairs(self, answer):
        others = jnp.arange(-1, len(answer))
        return Pairs(jnp.argmax(answer), others, self.level, needed=others != jnp.argmax(answer))


@pytest.mark.parametrize("case", QUESTIONS["times"], ids=lambda x: x["question"])
def test_the_reference_values(case):
    problem = getattr(jb, case["family"].title())(case["means"])
    found = jb.optimal_allocation(problem, question=getattr(jb, case["question"])(case["value"]))
    assert found.characteristic_time == pytest.approx(case["T_star"], rel=1e-4)
    assert_allclose(found.weights, case["w_star"], atol=1e-4)
    assert found.residual < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "arms", "question", "value", "tolerance"),
    [
        ("gaussian", 30, "TopArms", 12, 0),
        ("exponential", 12, "BeatsControl", 3, 0),
        ("bernoulli", 7, "TopArms", 5, 0.02),
    ],
)
def test_random_instances_against_scipy(name, arms, question, value, tolerance):
    rng = np.random.default_rng(arms)
    means = rng.uniform(0.05, 0.95, (4, arms))
    # In two tight clusters, nearly every pair nearly binds.
    means[2:] = np.where(np.arange(arms) < value, 0.8, 0.3) + (means[2:] - 0.5) * [[0.1], [0.003]]
    means, sigmas = (
        oracle.rounded(means),
        oracle.rounded(oracle.log_uniform(rng, 0.1, 10, (4, arms))),
    )
    family = getattr(jb, name.title())
    problem = family(means, sigma=sigmas) if name == "gaussian" else family(means)
    found = jb.optimal_allocation(
        problem, question=getattr(jb, question)(value), tolerance=tolerance
    )
    for mean, sigma, weights, time, residual in zip(means, sigmas, *jax.device_get(found)):
        pairs = game_oracle.true_pairs(question, mean, value)
        expected = game_oracle.solved(name, mean, pairs, sigma, tolerance)
        assert_allclose(weights, expected[0], atol=2e-4)
        assert time == pytest.approx(expected[1], rel=2e-4)
        assert residual < 1e-3


@pytest.mark.slow
def test_gradients_against_differences_of_scipy():
    means, tolerance, step = np.array([0.7, 0.55, 0.4, 0.1]), 0.03, 1e-4
    pairs = game_oracle.true_pairs("TopArms", means, 2)

    def solved(means):
        weights, time = game_oracle.solved("bernoulli", means, pairs, tolerance=tolerance)
        return np.append(weights, np.log(time))

    def ours(means):
        found = jb.optimal_allocation(
            jb.Bernoulli(means), question=jb.TopArms(2), tolerance=tolerance
        )
        return jnp.append(found.weights, jnp.log(found.characteristic_time))

    expected = [
        (solved(means + move) - solved(means - move)) / (2 * step) for move in step * np.eye(4)
    ]
    assert_allclose(jax.jit(jax.jacrev(ours))(jnp.array(means)).T, expected, rtol=5e-3, atol=5e-3)


def test_levels_batch_and_have_a_closed_form():
    levels = np.array([0.1, 2.0, 0.3], np.float32)
    found = jb.optimal_allocation(jb.Gaussian(MEANS), question=jb.AboveThreshold(levels))
    times = 2 / (MEANS - levels[:2, None]) ** 2
    assert_allclose(found.characteristic_time, [*times.sum(axis=1), np.inf], rtol=1e-5)
    assert_allclose(found.weights, [*(times / times.sum(axis=1)[:, None]), [0.2] * 5], rtol=1e-4)
    bound = jb.theory.sample_complexity(jb.Gaussian(MEANS), 0.1, question=jb.AboveThreshold(0.1))
    assert bound == pytest.approx(times[0].sum() * 0.8 * np.log(9), rel=1e-5)


def test_a_question_of_the_users_own():
    """A far level leaves the best arm's game, and a near one takes nearly every pull."""
    problem = jb.Gaussian(MEANS)
    found = jb.optimal_allocation(problem, question=BestAndAbove([-9.0, 0.999]))
    best = jb.optimal_allocation(problem)
    assert_allclose(found.weights[0], best.weights, atol=1e-4)
    assert_allclose(found.characteristic_time, [best.characteristic_time, 2e6], rtol=1e-3)
    top_one = jb.characteristic_time(problem, question=jb.TopArms(1))
    assert top_one == best.characteristic_time
