import jax
import jax.numpy as jnp
import numpy as np
import pytest
from enumeration import HORIZON, PARAMS, Network, assert_unbiased, exact_regret
from jax.scipy.stats import norm

import jaxbandit as jb
from jaxbandit.core.platforms import enable_x64
from jaxbandit.gradients.expectations import _estimator_for

TABLES = jnp.array([[[0.8, 0.3], [0.2, 0.6]], [[0.5, 0.7], [0.4, 0.9]]])
DATA = [[0, 1, 1, 1, 1], [0, 0, 0, 1]]


class Seasonal(jb.Environment):
    swing: float = 0.3
    pace: float = 1.0

    def at(self, t):
        return jb.Bernoulli(jnp.stack([0.55 + self.swing * jnp.cos(self.pace * t), 0.5]))


def regret(problem, policy, seed=0, horizon=HORIZON, **options):
    return jb.expected_regret(
        problem, policy, horizon=horizon, runs=4096, seed=seed, engine="scan", **options
    )


@pytest.mark.slow
def test_a_batch_of_tables_and_a_policys_parameters_at_once():
    def simulated(point, seed):
        problem = jb.Piecewise(jb.Bernoulli(point[1]), starts=[0, 3])
        return regret(problem, Network(point[0]), seed) @ jnp.array([1.0, 2.0])

    def exact(point):
        first, second = (exact_regret(point[0], jnp.repeat(x, 3, axis=0)) for x in point[1])
        return first + 2 * second

    assert_unbiased(simulated, exact, (PARAMS, TABLES))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "bias"),
    [("score", 0), pytest.param("differences", 0.03, marks=pytest.mark.exhaustive)],
)
def test_an_environments_fields_with_a_statistic(method, bias):
    def simulated(point, seed):
        return regret(Seasonal(*point), Network(PARAMS), seed, statistic=jnp.square, method=method)

    def exact(point):
        first = 0.55 + point[0] * jnp.cos(point[1] * jnp.arange(HORIZON))
        return exact_regret(PARAMS, jnp.stack([first, jnp.full(HORIZON, 0.5)], -1), jnp.square)

    assert_unbiased(simulated, exact, (0.3, 1.0), bias)


@pytest.mark.exhaustive
def test_the_means_and_sigma_of_segments_under_explore_then_commit():
    def simulated(point, seed):
        problem = jb.Piecewise(jb.Gaussian(*point), starts=[0, 10])
        return regret(problem, jb.ExploreThenCommit(2), seed, horizon=30)

    def exact(point):
        (before, after), sigma = point
        gap, later = before[0] - before[1], after[1] - after[0]
        wrong = norm.cdf(-gap / sigma)
        return 2 * gap + 6 * gap * wrong + 20 * later * (1 - wrong)

    point = (jnp.array([[0.0, -0.5], [0.0, 1.0]]), 1.0)
    assert_unbiased(simulated, exact, point, bias=0.02)


@pytest.mark.exhaustive
def test_interpolation_over_many_rounds_does_not_drift():
    def simulated(table):
        problem = jb.Piecewise(jb.Gaussian(table), starts=[0, 10**5], interpolate=True)
        return jb.expected_regret(problem, jb.Uniform(), horizon=10**5, runs=2, engine="scan")

    gradient = jax.grad(simulated)(jnp.array([[0.0, -1.0], [0.0, -3.0]]))
    np.testing.assert_allclose(gradient, [[25_000, -25_000]] * 2, rtol=1e-4)


@pytest.mark.exhaustive
def test_a_policys_fields_on_data_with_a_drawn_delay():
    def simulated(point, seed):
        return regret(jb.Empirical(DATA), Network(*point), seed, delay=jb.Empirical([[1, 1]]))

    def exact(point):
        means = jnp.array([0.8, 0.25])
        return exact_regret(point[0], means, temperature=point[1], heeded=lambda age: age >= 1)

    assert_unbiased(simulated, exact, (PARAMS, 1.0), bias=0.02)


class Noisier(jb.Environment):
    noise: jax.Array = jb.parameters()

    def at(self, t):
        return jb.Gaussian([0, 1], self.noise * (1 + t))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: regret(jb.Empirical([x, x]), jb.Uniform()), "Empirical's data or means"),
        (
            lambda x: regret(jb.Empirical.from_counts([0, 1], jnp.stack([x, x])), jb.Uniform()),
            "Empirical's data or means",
        ),
        (lambda x: regret(Noisier(x), jb.Uniform()), "nothing but the means"),
        (
            lambda x: regret(Seasonal(), jb.Uniform(), delay=jb.Poisson(x), max_delay=3),
            "no derivative in delay",
        ),
        (
            lambda x: jb.expected_stopping_time(Seasonal(x[0]), jb.TrackAndStop(), delta=0.1),
            "no one best arm",
        ),
    ],
)
def test_what_has_no_meaning_is_refused(function, message):
    with pytest.raises(TypeError, match=message):
        jax.grad(function)(jnp.array([0.1, 0.2]))


def test_parameters_in_float32_are_refused_or_served_alike_in_float64():
    narrow = jnp.float32(0.5)

    class Sloped(jb.Environment):
        slope: jax.Array = jb.parameters()

        def at(self, t):
            return jb.Gaussian(jnp.stack([0.0, -self.slope * t]))

    with enable_x64(True):
        with pytest.raises(TypeError, match="nothing but the means"):
            jax.grad(lambda x: regret(Noisier(x), jb.Uniform()))(narrow)
        # Round robin's regret is in proportion to the slope.
        value, slope = jax.value_and_grad(lambda x: regret(Sloped(x), jb.Uniform(), 0, 2))(narrow)
    assert float(value) > 0 and float(slope) == pytest.approx(float(value) * 2, abs=0.1)


class Laplace(jb.Gaussian):
    def sample(self, key):
        return self.means + jax.random.laplace(key)


class LaplaceSegments(jb.Piecewise):
    def at(self, t):
        return Laplace(super().at(t).means)


def test_the_arms_of_a_round_decide_whether_there_is_a_score():
    def estimator(kind):
        records = kind(jb.Gaussian(TABLES[0]), [0, 3]), jb.Uniform()
        return _estimator_for(records, 0, "score", lambda: None).name

    assert estimator(jb.Piecewise) == "REPLAY" and estimator(LaplaceSegments) == "DIFFERENCES"


@pytest.mark.parametrize(
    ("family", "message"),
    [(jb.Empirical, "its data"), (jb.Empirical(DATA), "its data"), (Seasonal(), "never change")],
)
def test_only_a_family_has_a_hardest_instance(family, message):
    with pytest.raises(TypeError, match=message):
        jb.hardest_instance(family, jb.Uniform(), lower=[0, 0], upper=1, horizon=9)
