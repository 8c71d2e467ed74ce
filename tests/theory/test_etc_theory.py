import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxbandit as jb
from jaxbandit import theory


def test_tuned_length_and_its_regret_match_scipy():
    rng = np.random.default_rng(0)
    gap, sigma = np.float32(10 ** rng.uniform([[-3], [-1]], [[1], [1]], (2, 200))).astype(float)
    horizon = np.round(10 ** rng.uniform(1, 12, 200))
    gap[0], sigma[0], horizon[0] = 0.2, 1, 1e4
    problem, g = theory.two_gaussians(gap, sigma=sigma), gap / sigma
    exact = 2 * special.lambertw(horizon**2 * g**4 / (32 * np.pi)).real / g**2
    n = np.asarray(theory.tuned_etc_length(problem, horizon=horizon))
    assert n.dtype == np.int64
    assert np.all((n >= exact * (1 - 5e-6)) & (n < exact * (1 + 5e-6) + 1))

    regret = theory.etc_regret(problem, pulls_per_arm=n, horizon=horizon)
    wrong = stats.norm.cdf(-g * np.sqrt(n / 2))
    assert_allclose(regret, n * gap + (horizon - 2 * n) * gap * wrong, rtol=1e-5)
    assert regret[0] == pytest.approx(72.97, abs=0.005)


def test_a_long_horizon_gives_lengths_past_32_bits_and_keeps_their_digits():
    gap, horizon = np.array([0.5, 1e-4, 1e-8]), 2**63 - 1
    problem = jb.Gaussian(np.outer(gap, [0, -1]))
    n = theory.tuned_etc_length(problem, horizon=horizon)
    exact = 2 * special.lambertw(float(horizon) ** 2 * gap**4 / (32 * np.pi)).real / gap**2
    assert_allclose(n, np.ceil(exact), rtol=1e-13)
    wrong = stats.norm.sf(gap * np.sqrt(n / 2))
    regret = theory.etc_regret(problem, pulls_per_arm=n, horizon=horizon)
    assert_allclose(regret, n * gap + (horizon - 2 * n) * gap * wrong, rtol=1e-11)

    traced = jax.jit(lambda problem: theory.tuned_etc_length(problem, horizon=horizon))(problem)
    assert traced.tolist() == [n[0], 0, 0]


def test_a_measured_bound_reads_pulls_past_32_bits():
    policy = jb.ExploreThenCommit(10**12)
    out = jb.simulate(jb.Gaussian([0, -0.5]), policy, horizon=10**18, runs=4)
    assert_allclose(theory.measured_etc_bound(out), (5e11, 0), rtol=1e-6)


def test_the_other_bounds_hold_their_formulas_at_the_longest_horizon():
    problem, horizon = jb.Gaussian([0, -0.5]), 2**63 - 1
    level, harmonic = np.log(horizon / 16), np.log(float(horizon)) + np.euler_gamma
    found = [
        theory.adaptive_etc_bound(problem, horizon=horizon),
        theory.potential_bound(problem, epsilon=0, horizon=horizon),
        theory.general_potential_bound(problem, epsilon=0, horizon=horizon),
        theory.only_gap_lower_bound(0.5, horizon=horizon),
    ]
    expected = [
        2 * (4 * level + 334 * np.sqrt(level) + 178) + 0.5,
        0.5 + 8 * np.log(21.0 * horizon),
        16.5 + 8 * harmonic,
        np.log(horizon / 8) / 2,
    ]
    assert_allclose(found, expected, rtol=1e-6)


def test_a_short_horizon_leaves_round_robin_and_constant_arms_never_mislead():
    problem = jb.Gaussian([[1, 0.5], [0.5, 1], [1, 0.5]], sigma=0)
    regret = theory.etc_regret(problem, pulls_per_arm=25, horizon=[31, 31, 100])
    assert_allclose(regret, [15 * 0.5, 16 * 0.5, 25 * 0.5])


def test_exact_regret_has_a_gradient_in_the_gap():
    def regret(gap):
        return theory.etc_regret(theory.two_gaussians(gap), pulls_per_arm=50, horizon=1000)

    exact = 50 + 900 * (stats.norm.cdf(-1.5) - 1.5 * stats.norm.pdf(1.5))
    assert jax.jit(jax.grad(regret))(0.3) == pytest.approx(exact, rel=1e-4)


def test_adaptive_bounds_rescale_with_sigma():
    problem, level = theory.two_gaussians([0.2, 0.6], sigma=[1, 3]), np.log(100)
    unit = (4 * level + 334 * np.sqrt(level) + 178) / 0.2 + 0.2
    assert_allclose(theory.adaptive_etc_bound(problem, horizon=1e4), [unit, 3 * unit], rtol=1e-6)
    minimax = theory.adaptive_etc_minimax_bound(problem, horizon=1e4)
    assert_allclose(minimax, [3200.2, 9600.6], rtol=1e-6)


def test_the_two_terms():
    terms = theory.etc_bound(
        jb.Bernoulli([0.25, 0.75]), horizon=1000, mean_stopping_time=80, error_rate=0.01
    )
    assert_allclose([*terms, terms.total], [20, 5, 25], rtol=1e-6)
