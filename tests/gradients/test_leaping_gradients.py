"""Gradients of runs that leap, against closed forms, asymptotic slopes and plain rounds."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxbandit as jb
from jaxbandit.core.platforms import KEEPS_64_BITS, enable_x64

LONG = 10**18
MEANS = jnp.array([0.0, -0.5])


def ucb(means, seed=0, family=jb.Gaussian, **options):
    options = {"horizon": LONG, "runs": 32} | options
    return jb.expected_regret(family(means), jb.UCB(), seed=seed, **options)


def committing(gap, seed=0, pulls=20, horizon=2**63 - 1, **options):
    problem, policy = jb.Gaussian([0.0, -gap]), jb.ExploreThenCommit(pulls)
    return jb.expected_regret(problem, policy, horizon=horizon, seed=seed, **options)


def slope_of_committing(gap, pulls=20, horizon=2**63 - 1):
    z = gap * math.sqrt(pulls / 2)
    return pulls + (horizon - 2 * pulls) * (stats.norm.sf(z) - z * stats.norm.pdf(z))


def assert_near(found, expected, bias=0.0):
    allowed = 4 * np.asarray(found.stderr) + bias * np.abs(expected)
    assert (np.abs(found.gradient - np.asarray(expected)) <= allowed).all(), (found, expected)


@pytest.mark.parametrize("method, noise", [(None, 0.07), ("score", 0.3)])
def test_ucb_has_the_slope_of_its_asymptotic_regret(method, noise):
    found = jb.estimate_gradient(lambda m, seed: ucb(m, seed, method=method), MEANS, repeats=12)
    slope = 2 * math.log(LONG) / 0.5**2
    assert_near(found, [-slope, slope], bias=0.03)
    assert (found.stderr < noise * slope).all() and found.gradient.dtype == jnp.float32


def test_a_score_that_is_only_noise_is_nan():
    with pytest.warns(RuntimeWarning, match=r"means\[1\] is NaN.*nearly all the pulls"):
        found = jax.grad(ucb)(jnp.array([0.3, 0.7]), family=jb.Bernoulli, method="score")
    assert np.isfinite(found[0]) and np.isnan(found[1])


def test_a_commitment_keeps_the_score_at_the_longest_horizon():
    found = jb.estimate_gradient(committing, 0.5, repeats=16)
    assert_near(found, slope_of_committing(0.5))
    assert found.stderr < 0.15 * abs(found.gradient)
    assert jax.grad(committing)(0.5) == jax.grad(committing)(0.5, method="score")


def test_the_errors_allow_for_lock_ins_that_no_run_shows():
    found = jb.estimate_gradient(lambda gap, seed: committing(gap, seed, 400), 0.5, repeats=2)
    assert found.value == 200
    assert_near(found, slope_of_committing(0.5, 400))
    assert found.stderr < 4 * abs(slope_of_committing(0.5, 400))


@pytest.mark.slow
def test_a_rule_that_runs_after_the_call_keeps_its_64_bits():
    if not KEEPS_64_BITS:
        with pytest.raises(TypeError, match=r"write jit\(grad"):
            jax.grad(jax.jit(committing))(0.5)
        return
    value, slope = jax.value_and_grad(jax.jit(committing))(0.5)
    np.testing.assert_allclose([value, slope], jax.value_and_grad(committing)(0.5), rtol=1e-5)
    assert value.dtype == slope.dtype == jnp.float32


@pytest.mark.slow
@pytest.mark.parametrize("method", [None, "score"])
def test_the_transformations_agree(method):
    def regret(means):
        return ucb(means, method=method)

    expected = jax.grad(regret)(MEANS)
    for found in (jax.jit(jax.vmap(jax.grad(regret)))(MEANS[None])[0], jax.jacfwd(regret)(MEANS)):
        np.testing.assert_allclose(found, expected, rtol=1e-4)
    with enable_x64(True):
        wide = jax.grad(regret)(np.asarray(MEANS, float))
    assert wide.dtype == np.float64
    np.testing.assert_allclose(wide, expected, rtol=1e-4)


@pytest.mark.slow
def test_the_best_bernoulli_arm_has_the_slope_of_its_asymptotic_regret():
    def limit(best, other):  # UCB's σ is 1/2, and it pulls until the bonus is the gap
        return math.log(LONG) / (2 * (best - other))

    slope = (limit(0.6001, 0.4) - limit(0.5999, 0.4)) / 0.0002
    means = jnp.array([0.6, 0.4])
    found = jb.estimate_gradient(lambda m, seed: ucb(m, seed, jb.Bernoulli), means, repeats=8)
    assert_near(found, [slope, -slope], bias=0.03)
    assert (found.stderr < 0.15 * abs(slope)).all()


@pytest.mark.slow
def test_an_argument_and_sigma_take_differences_of_leaps():
    def regret(sigma, assumed):
        policy = jb.UCB(sigma=assumed)
        return jb.expected_regret(jb.Gaussian(MEANS, sigma=sigma), policy, horizon=LONG, runs=128)

    by_sigma, by_assumed = jax.grad(regret, (0, 1))(1.0, 1.0)
    slope = 4 * math.log(LONG) / 0.5  # of 2σ² log T/Δ
    assert abs(by_assumed / slope - 1) < 0.1 and abs(by_sigma) < 0.1 * slope


@pytest.mark.slow
def test_a_statistic_with_its_own_variable():
    def scaled(factor, means):
        return ucb(means, statistic=lambda regret: jnp.where(regret > 0, factor * regret, 0))

    by_factor, by_means = jax.grad(scaled, (0, 1))(3.0, MEANS)
    np.testing.assert_allclose(by_factor, ucb(MEANS), rtol=1e-5)
    np.testing.assert_allclose(by_means, 3 * jax.grad(ucb)(MEANS), rtol=1e-4)


def softmax(temperature, **options):
    options = {"horizon": 64, "runs": 64, "policy_method": "score"} | options
    return jb.expected_regret(jb.Gaussian(MEANS), jb.Softmax(temperature), **options)


@pytest.mark.slow
def test_a_replay_plays_plain_rounds():
    value, slope = jax.value_and_grad(softmax)(0.5, feedback_at=[4, 16])
    assert value == np.float32(softmax(0.5, feedback_at=[4, 16]))
    with enable_x64(True):
        plain = jax.grad(softmax)(0.5, feedback_at=[4, 16], leap=False)
    np.testing.assert_allclose(slope, plain, rtol=1e-5)
    forward = jax.jit(jax.jacfwd(lambda temperature: softmax(temperature, feedback_at=[4, 16])))
    np.testing.assert_allclose(forward(0.5), plain, rtol=1e-5)


def test_a_replay_that_must_leap_is_refused():
    with pytest.raises(ValueError, match="cannot leap, because this gradient takes the score"):
        jax.grad(softmax)(0.5, feedback_at=[4, 16], leap=True)
    with pytest.raises(ValueError, match=r"horizon must be at most .* in a replay"):
        jax.grad(softmax)(0.5, feedback_at=[4, 16], horizon=LONG)


def one_pull_each(means, seed=0, **options):
    problem, policy = jb.Bernoulli(means), jb.ExploreThenCommit(1)
    return jb.expected_regret(problem, policy, horizon=LONG, seed=seed, **options)


@pytest.mark.slow
@pytest.mark.parametrize("method", [None, "score"])
def test_a_mean_beside_an_end_of_its_range(method):
    means = jnp.array([0.25, 1e-6])
    exact = jax.grad(lambda m: LONG / 2 * (m[0] - m[1]) * (1 - m[0] + m[1]))
    found = jb.estimate_gradient(lambda m, s: one_pull_each(m, s, method=method), means, repeats=8)
    np.testing.assert_allclose(found.gradient, exact(means), rtol=0.2)  # about 4 standard errors


@pytest.mark.slow
def test_altered_rewards_that_must_leap_are_refused():
    with pytest.raises(ValueError, match=r"days.*cannot leap, because .* alters single rewards"):
        jax.grad(ucb)(jnp.array([0.7, 1e-6]), family=jb.Bernoulli, method="score")


@pytest.mark.slow
def test_a_stopping_time_of_billions():
    def time(gap, seed):
        problem, strategy = jb.Gaussian([0.0, -gap]), jb.UniformSampling()
        sizes = {"runs": 256, "max_rounds": 10**13}
        return jb.expected_stopping_time(problem, strategy, delta=0.01, seed=seed, **sizes)

    found = jb.estimate_gradient(time, 1e-4, repeats=8)
    assert found.value > 2.0**31 and found.stderr < 0.1 * abs(found.gradient)
    assert_near(found, -2 * found.value / 1e-4, bias=0.03)  # it goes as 1/Δ², but for a log log


@pytest.mark.slow
def test_the_hardest_gap_for_a_commitment():
    bounds = {"lower": [0, -1.0], "upper": [0, -0.05], "starts": 1, "steps": 40}
    policy = jb.ExploreThenCommit(20)
    found = jb.hardest_instance(jb.Gaussian, policy, horizon=2**63 - 1, progress=False, **bounds)
    z = -found.problem.means[1] * math.sqrt(10)  # z Φ(−z) is largest at 0.752
    assert abs(z - 0.752) < 0.15
    assert abs(found.value - 2.0**63 * z * special.ndtr(-z) / math.sqrt(10)) < 4 * found.stderr


@pytest.mark.exhaustive
def test_tuning_at_a_long_horizon():
    sizes = {"horizon": 10**12, "steps": 8, "runs": 16, "final_runs": 64, "progress": False}
    found = jb.tune(jb.Gaussian(MEANS), jb.UCB(sigma=3.0), **sizes)
    assert found.policy.sigma < 2.5
    limit = 2 * found.policy.sigma**2 * math.log(10**12) / 0.5
    assert abs(found.value - limit) < 4 * found.stderr + 0.02 * limit
