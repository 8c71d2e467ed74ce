import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb

MEANS = jnp.array([0.7, 0.4])
SIZE = {"horizon": 50, "runs": 256}


def regret(means, seed=0, **options):
    return jb.expected_regret(jb.Bernoulli(means), jb.UCB(), seed=seed, **SIZE | options)


def test_the_value_is_simulates_with_or_without_a_gradient():
    plain = jb.simulate(jb.Bernoulli(MEANS), jb.UCB(), horizon=50, runs=250, record=1)
    assert regret(MEANS, runs=250) == plain.mean_regret[-1]
    value, _ = jax.value_and_grad(regret)(MEANS, runs=250)
    np.testing.assert_allclose(value, plain.mean_regret[-1], rtol=1e-6)


def test_both_modes_agree():
    gradient, direction = jax.grad(regret)(MEANS), jnp.array([0.3, -2.0])
    np.testing.assert_allclose(
        jax.jvp(regret, (MEANS,), (direction,))[1], gradient @ direction, 1e-5
    )


@pytest.mark.slow
def test_jit_vmap_batches_and_engines_agree():
    points = jnp.stack([MEANS, MEANS[::-1] / 2])
    alone = np.stack([jax.grad(regret)(point) for point in points])
    for found in (
        jax.jit(jax.vmap(jax.grad(regret)))(points),
        jax.grad(lambda points: jax.jit(regret, static_argnames="common_noise")(
            points, common_noise=True).sum())(points),
        np.stack([jax.grad(regret)(point, engine="scan") for point in points]),
    ):  # fmt: skip
        np.testing.assert_allclose(found, alone, rtol=1e-3, atol=1e-3)


@pytest.mark.exhaustive
def test_a_batch_of_policies_gets_a_gradient_each():
    def total(sigma):
        return jb.expected_regret(jb.Bernoulli(MEANS), jb.UCB(sigma=sigma), **SIZE).sum()

    sigmas = jnp.array([0.5, 1.0])
    by_hand = [(total(1.1 * sigma) - total(0.9 * sigma)) / (0.2 * sigma) for sigma in sigmas]
    np.testing.assert_allclose(jax.jit(jax.grad(total))(sigmas), by_hand, rtol=1e-3)


@pytest.mark.parametrize("differentiate", [jax.grad, jax.jacfwd, lambda f: jax.grad(jax.jit(f))])
def test_simulations_refuse_to_be_differentiated(differentiate):
    with pytest.raises(TypeError, match="expected_regret"):
        differentiate(lambda m: jb.simulate(jb.Bernoulli(m), jb.UCB(), **SIZE).mean_regret[-1])(
            MEANS
        )


def test_identification_refuses_to_be_differentiated():
    with pytest.raises(TypeError, match="expected_stopping_time"):
        jax.grad(lambda m: jb.identify(jb.Bernoulli(m), jb.UniformSampling(), delta=0.1).stderr)(
            MEANS
        )


@pytest.mark.parametrize(
    "twice",
    [
        jax.hessian,
        lambda f: jax.jacfwd(jax.jacfwd(f)),
        lambda f: jax.jacrev(jax.grad(jax.jit(f))),
        lambda f: jax.jacfwd(jax.jit(jax.grad(f))),
    ],
)
def test_second_derivatives_raise(twice):
    with pytest.raises(TypeError, match="no second derivatives"):
        twice(regret)(MEANS)


@pytest.mark.parametrize("differentiate", [jax.grad, jax.jacfwd])
def test_a_bernoulli_mean_of_one_spoils_only_its_own_component(differentiate):
    gradient = differentiate(regret)(jnp.array([1.0, 0.6]))
    assert np.isnan(gradient[0]) and np.isfinite(gradient[1])


@pytest.mark.slow
def test_no_one_sided_difference_passes_for_a_gradient():
    gradient = jax.grad(regret)(jnp.array([1.0, 0.01]), method="differences")
    assert np.isnan(gradient[0]) and np.isfinite(gradient[1])


@pytest.mark.slow
def test_capped_runs_give_nan():
    def time(means):
        return jb.expected_stopping_time(
            jb.Bernoulli(means), jb.UniformSampling(), delta=0.01, runs=16, max_rounds=30
        )

    with pytest.warns(RuntimeWarning, match="max_rounds"):
        value, gradient = jax.value_and_grad(time)(MEANS)
    assert np.isnan(value) and np.isnan(gradient).all()


def with_potential(power, means=MEANS):
    policy = jb.Potential(0.7, 0.1, lambda x: x**power)
    return jb.expected_regret(jb.Bernoulli(means), policy, **SIZE)


@pytest.mark.parametrize("differentiate", [jax.grad, jax.jacfwd])
def test_a_variable_hidden_in_a_policys_function_is_refused(differentiate):
    with pytest.raises(TypeError, match="numeric field"):
        differentiate(with_potential)(2.0)


@pytest.mark.slow
@pytest.mark.parametrize("transform, message", [(lambda f: f, "numeric field"), (jax.jit, None)])
def test_a_hidden_variable_is_refused_beside_the_means(transform, message):
    with pytest.raises(TypeError, match=message):
        jax.jacfwd(transform(with_potential), (0, 1))(2.0, MEANS)


class TestAStatistic(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_with_its_own_variable(self):
        scaled = self.variant(lambda factor, means: regret(means, statistic=lambda r: factor * r))
        np.testing.assert_allclose(jax.grad(scaled)(3.0, MEANS), regret(MEANS), rtol=1e-5)
        by_factor, by_means = jax.grad(scaled, (0, 1))(3.0, MEANS)
        np.testing.assert_allclose(by_factor, regret(MEANS), rtol=1e-5)
        plain = jax.grad(regret)(MEANS, statistic=lambda r: r)
        np.testing.assert_allclose(by_means, 3 * plain, rtol=1e-4)


def test_risks_have_no_gradient():
    problem = jb.Bernoulli(MEANS)
    with pytest.raises(TypeError, match="no derivative in delta"):
        jax.grad(lambda d: jb.expected_stopping_time(problem, jb.UniformSampling(), delta=d))(0.1)


def test_a_function_that_drops_its_seed_is_warned_of():
    with pytest.warns(RuntimeWarning, match="seed"):
        jb.estimate_gradient(lambda means, seed: regret(means), MEANS, repeats=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "difference"}, "did you mean 'differences'"),
        ({"step": 0}, "step must lie"),
        ({"statistic": 3}, "statistic must be a function"),
        ({"statistic": lambda r: jnp.stack([r, r])}, "one number"),
        ({"horizon": 0}, "horizon"),
        ({"record": 5}, "expected_regret.. got an unexpected keyword argument 'record'"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jax.grad(regret)(MEANS, **options)


@pytest.mark.exhaustive
def test_second_derivatives_raise_inside_a_scan():
    def mapped(means):
        return jax.lax.map(lambda row: regret(row, engine="scan"), means[None])[0]

    with pytest.raises((TypeError, NotImplementedError), match=r"second derivatives|nextafter"):
        jax.hessian(mapped)(MEANS)
