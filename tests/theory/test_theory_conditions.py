import dataclasses
import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from result_cases import regret_result, two_arms

import jaxbandit as jb
from jaxbandit import theory

TWO = jb.Gaussian([0, -2], sigma=[1, 1])
TIED = jb.Gaussian([0, 0], sigma=[1, 1])
UNEQUAL = jb.Gaussian([0, -2], sigma=[1, 2])


@pytest.mark.parametrize(
    ("function", "first", "arguments", "cause"),
    [
        (theory.known_gap_bound, jb.Gaussian([0, 1, 2]), {}, "known_gap_bound: .* two arms"),
        (theory.known_gap_bound, TIED, {}, "tie"),
        (theory.known_gap_bound, jb.Gaussian([0, 1], sigma=[0, 0]), {}, "positive sigma"),
        (theory.known_gap_bound, jb.Poisson([1, 2]), {}, "sub-Gaussian"),
        (theory.known_gap_bound, jb.Bernoulli([0, 1]), {"sigma": 0.4}, "at least the arms'"),
        (theory.potential_bound, TWO, {"epsilon": 3}, "smallest gap, got 3"),
        (theory.potential_bound, TWO, {"epsilon": 1.5}, "at most sigma"),
        (theory.potential_bound, TWO, {"epsilon": -1}, "epsilon"),
        (theory.potential_bound, TWO, {"epsilon": np.nan}, "epsilon"),
        (theory.potential_bound, TWO, {"epsilon": 0}, "give a horizon"),
        (theory.potential_bound, TWO, {"epsilon": 0, "potential": "log"}, "positive epsilon"),
        (theory.potential_bound, TWO, {"epsilon": 1, "potential": "sqare"}, "mean 'square'"),
        (theory.potential_bound, TWO, {"epsilon": [1, 1], "horizon": [1, 2, 3]}, "broadcast"),
        (theory.adaptive_etc_bound, TWO, {"horizon": 7}, "4e²"),
        (theory.adaptive_etc_bound, TWO, {"horizon": 0}, "horizon"),
        (theory.adaptive_etc_bound, UNEQUAL, {"horizon": 100}, "same sigma"),
        (theory.etc_regret, TWO, {"pulls_per_arm": 0, "horizon": 9}, "pulls_per_arm"),
        (theory.tuned_etc_length, jb.Bernoulli([0, 1]), {"horizon": 9}, "Gaussian arms"),
        (theory.commitment_ratio, jb.Gaussian([1]), {}, "two arms"),
        (theory.only_gap_instances, 0, {}, "gap must be finite and positive"),
        (theory.two_gaussians, -1, {}, "gap"),
        (theory.only_mean_instances, [0.5, 1.5], {}, "at most sigma, got 1.5"),
    ],
)
def test_a_bound_is_refused_outside_its_conditions(function, first, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        function(first, **arguments)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("potential", "cause"), [(jnp.cos, "increasing"), (lambda x: jnp.exp(x * x / 2), "slowly")]
)
def test_theorem_3_refuses_a_potential(potential, cause):
    with pytest.raises(ValueError, match=cause):
        theory.general_potential_bound(TWO, epsilon=0.5, potential=potential)


def test_wrong_kinds_of_argument():
    with pytest.raises(TypeError, match="general_potential_bound"):
        theory.potential_bound(TWO, epsilon=1, potential=jnp.square)
    with pytest.raises(TypeError, match="simulate"):
        theory.measured_etc_bound(TWO)
    with pytest.raises(TypeError, match="problem"):
        jb.lai_robbins([0.5, 0.4])


def test_a_traced_instance_outside_the_conditions_is_nan_and_spares_the_others():
    @jax.jit
    @jax.vmap
    def traced(gap):
        bound = jax.value_and_grad(lambda gap: theory.known_gap_bound(jb.Gaussian([0, -gap])))
        return *bound(gap), theory.tuned_etc_length(theory.two_gaussians(gap), horizon=1e4)

    value, gradient, length = traced(np.array([0.2, 0, np.nan]))
    np.testing.assert_allclose(value, [80.2, np.nan, np.nan], rtol=1e-6)
    np.testing.assert_allclose(gradient, [-399, np.nan, np.nan], rtol=1e-6)
    assert length.tolist() == [283, 0, 0]


def test_a_measured_bound_needs_one_gap():
    with pytest.raises(ValueError, match="pooled"):
        theory.measured_etc_bound(regret_result(two_arms([1, 2])).pool())
    changing = dataclasses.replace(regret_result(TWO), problem=jb.Environment(), _last_arms=TWO)
    with pytest.raises(ValueError, match="these arms change"):
        theory.measured_etc_bound(changing)


def test_a_formula_takes_its_problem_by_name_and_none_only_for_a_default():
    assert list(inspect.signature(theory.known_gap_bound).parameters) == ["problem", "sigma"]
    assert theory.known_gap_bound(problem=TWO, sigma=None) == 10
    with pytest.raises(TypeError, match="horizon must be a real number"):
        theory.tuned_etc_length(TWO, horizon=None)
    with pytest.raises(TypeError, match=r"tuned_etc_length.*missing.*'horizon'"):
        theory.tuned_etc_length(TWO)


def test_an_unknown_keyword_is_named():
    with pytest.raises(TypeError, match=r"lai_robbins\(\) got an unexpected .* 'question'"):
        theory.lai_robbins(TWO, question=jb.TopArms(1))
