import json
import math
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import rel_entr

import jaxbandit as jb
from jaxbandit import theory
from jaxbandit.families.builtin import FAMILIES

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "solvers.json").read_text())


@pytest.mark.parametrize("family", FAMILIES)
def test_lai_robbins_matches_the_reference(family):
    cases = [case for case in REFERENCE["allocation"] if case["family"] == family]
    # Copies of the best arm add nothing, and let all the cases share one compilation.
    means = [case["means"] + [max(case["means"])] * (50 - len(case["means"])) for case in cases]
    sigma = {"sigma": [[case["sigma"]] for case in cases]} if family == "gaussian" else {}
    found = jb.lai_robbins(FAMILIES[family](means, **sigma))
    assert_allclose(found, [case["lai_robbins"] for case in cases], rtol=1e-5)


def test_each_arm_is_measured_with_its_own_sigma():
    problem = jb.Gaussian([1, 0.5, 0, 0, 1], sigma=[9, 2, 1, 0, 1])
    assert_allclose(theory.lai_robbins_pulls(problem), [0, 32, 2, 0, 0], rtol=1e-6)


def test_lai_robbins_has_a_gradient_beside_a_constant_arm():
    def constant(means):
        return jb.lai_robbins(jb.Gaussian(means, sigma=[1, 1, 0]))

    assert_allclose(jax.jit(jax.grad(constant))(jnp.array([0, -0.5, -1])), [-8, 8, 0], rtol=1e-6)


def test_lai_robbins_has_no_slope_at_an_end_of_the_range_or_at_a_tie():
    means = jnp.array([[0.5, 0, 0.2], [1, 0.5, 0.2], [0.5, 0.5, 0.2]])
    found = jax.jit(jax.grad(lambda means: jb.lai_robbins(jb.Bernoulli(means)).sum()))(means)
    divergence = 0.2 * np.log(0.4) + 0.8 * np.log(1.6)
    last = 0.3 * np.log(4) / divergence**2 - 1 / divergence
    expected = [[np.nan, last], [0, 0], [np.nan, last]]
    assert_allclose(found[:, 1:], expected, rtol=1e-4)
    assert np.isnan(found[:, 0]).tolist() == [False, True, True]


@pytest.mark.slow
def test_sample_complexity_puts_risks_last():
    problem, time = theory.two_gaussians([0.5, 1, 0]), np.array([[32], [8], [np.inf]])
    delta = np.array([0.49, 0.1, 1e-30])
    full = theory.sample_complexity(problem, delta)
    assert_allclose(full, time * (rel_entr(delta, 1 - delta) + rel_entr(1 - delta, delta)), 1e-5)
    simple = theory.sample_complexity(problem, delta, simplified=True)
    assert_allclose(simple[:2], time[:2] * np.maximum(-np.log(2.4 * delta), 0), rtol=1e-5)
    assert np.all(simple <= full)
    assert np.all(theory.sample_complexity(problem, [0.5] * 3) == 0)


@pytest.mark.parametrize("delta", [0, 0.6, 1, math.nan])
def test_sample_complexity_refuses_a_risk(delta):
    with pytest.raises(ValueError, match="delta"):
        theory.sample_complexity(theory.two_gaussians(1), delta)


def test_two_gaussian_constants():
    assert_allclose(theory.two_gaussian_constants(jb.Gaussian([3, 3.5], sigma=3)), (36, 72, 288))


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("means", "ratio"),
    [([0.9, 0.8], 2.118), ([0.5, 0.45, 0.43, 0.4], 1.558), ([0.3, 0.21, 0.2, 0.19, 0.18], 1.473)],
)
def test_commitment_ratio_on_known_instances(means, ratio):
    assert theory.commitment_ratio(jb.Bernoulli(means)) == pytest.approx(ratio, abs=5e-4)


@pytest.mark.exhaustive
def test_commitment_ratio_and_its_gradient_on_gaussians():
    both = jax.jit(jax.vmap(jax.value_and_grad(lambda m: theory.commitment_ratio(jb.Gaussian(m)))))
    means = np.random.default_rng(0).normal(size=(64, 3))
    point, step = np.array([0, -0.5, -1.2]), 0.01 * np.eye(3)
    means[:9] = [[0, -1, -1], [0, 0, -1], point, *(point + step), *(point - step)]
    ratio, gradient = map(np.asarray, both(means))
    assert ratio[0] == pytest.approx(1 + 1 / math.sqrt(2), rel=1e-5)
    assert np.isnan(ratio[1])
    assert np.all((ratio[2:] > 1) & (ratio[2:] <= 2))
    assert_allclose(gradient[2], (ratio[3:6] - ratio[6:9]) / 0.02, atol=5e-4)
