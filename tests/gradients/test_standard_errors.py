"""The errors of gradients and of searches cover lock-ins that no run shows."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import norm

import jaxbandit as jb
from jaxbandit.random.streams import derived_seed

HORIZON, MEANS = 10**7, jnp.array([0, -0.5])


def simulated(means, seed, pulls=150, **options):
    policy = jb.ExploreThenCommit(pulls)
    return jb.expected_regret(jb.Gaussian(means), policy, horizon=HORIZON, seed=seed, **options)


def exact(means, pulls=150):
    gap = means[0] - means[1]
    wrong = jax.scipy.stats.norm.cdf(-gap * jnp.sqrt(pulls / 2))
    return gap * (pulls + (HORIZON - 2 * pulls) * wrong)


def assert_covers(found, truth):
    """With errors no wider than a few times what the runs missed."""
    for value, error, right in (
        (found.value, found.value_stderr, truth(MEANS)),
        (found.gradient, found.stderr, jax.jacrev(truth)(MEANS)),
    ):
        assert np.all(abs(value - right) <= 4 * error), (value, error, right)
        assert np.all(error <= 5 * (abs(right) + abs(value - right)))


@pytest.mark.parametrize("pulls", [100, 150])
def test_a_wrong_commitment_is_in_both_errors(pulls):
    found = jb.estimate_gradient(lambda m, seed: simulated(m, seed, pulls), MEANS, repeats=4)
    assert_covers(found, lambda m: exact(m, pulls))


@pytest.mark.parametrize(
    "of",
    [
        lambda regret: jnp.log(regret(150)),
        lambda regret: regret(150) - regret(160),
        pytest.param(lambda regret: regret(np.array([20, 150])), marks=pytest.mark.exhaustive),
    ],
)
def test_the_errors_pass_through_the_function(of):
    found = jb.estimate_gradient(
        lambda m, seed: of(lambda pulls: simulated(m, seed, pulls)), MEANS, repeats=16
    )
    assert_covers(found, lambda m: of(lambda pulls: exact(m, pulls)))


@pytest.mark.slow
def test_a_compiled_function_has_the_same_errors():
    assert_covers(jb.estimate_gradient(jax.jit(simulated), MEANS, repeats=4), exact)


@pytest.mark.exhaustive
def test_the_chance_of_a_large_regret():
    def probability(means, seed):
        return simulated(means, seed, statistic=lambda regret: regret > 1000)

    found = jb.estimate_gradient(probability, MEANS, repeats=4)
    assert_covers(found, lambda m: jax.scipy.stats.norm.cdf((m[1] - m[0]) * np.sqrt(75)))


def test_lock_ins_that_many_runs_show_keep_the_sample_errors():
    def common(means, seed):
        return simulated(means, seed, 20)

    found = jb.estimate_gradient(common, MEANS, repeats=8)
    each = [jax.value_and_grad(common)(MEANS, derived_seed(0, i)) for i in range(8)]
    for error, samples in zip((found.value_stderr, found.stderr), zip(*each)):
        np.testing.assert_allclose(error, np.std(samples, axis=0, ddof=1) / 8**0.5, rtol=1e-3)


def test_a_seed_that_is_not_passed_on_still_has_its_warning():
    with pytest.warns(RuntimeWarning, match="pass its seed on"):
        jb.estimate_gradient(lambda m, seed: simulated(m, 0), MEANS, repeats=2)


@pytest.mark.slow
def test_the_hardest_instance_allows_for_a_wrong_commitment():
    found = jb.hardest_instance(
        jb.Gaussian, jb.ExploreThenCommit(150), lower=[0, -0.51], upper=[0, -0.5],
        horizon=HORIZON, starts=1, steps=1,
    )  # fmt: skip
    truth = exact(found.problem.means)
    assert abs(found.value - truth) < 4 * found.stderr < 2 * truth


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore:at most steps")
@pytest.mark.parametrize("problem", [jb.Gaussian([0, -4]), lambda key: jb.Gaussian([0, -4])])
def test_a_tuned_policy_allows_for_a_shut_out(problem):
    found = jb.tune(problem, jb.UCB(sigma=1e-3), horizon=10**5, steps=1, runs=16, final_runs=32)
    # At least the runs whose first reward lies well below the other arm's mean.
    assert found.value + 4 * found.stderr > 4 + 4e5 * norm.cdf(-4.5) and found.stderr < 20
