"""Numbers that act through a comparison, a floor or the like."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import binom

import jaxbandit as jb
from jaxbandit.gradients.fields import paths_through

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize(
    ("function", "jumps"),
    [
        (lambda x, t: jnp.where(t < x, 1.0, 2.0), True),
        (lambda x, t: x * jnp.floor(t / x), True),
        (lambda x, t: t % x, True),
        (lambda x, t: jnp.arange(3.0)[x.astype(int)], True),
        (lambda x, t: jnp.sign(jnp.sin(x * t)), True),
        (lambda x, t: jax.lax.cond(t < x, lambda: 1.0, lambda: 2.0), True),
        (lambda x, t: jax.lax.fori_loop(0, t, lambda i, y: y + (i < x), 0.0), True),
        (lambda x, t: jax.lax.while_loop(lambda y: y < x, lambda y: y + 1, 0.0), True),
        (lambda x, t: jnp.where(t < 5, x, 2 * x), False),
        (lambda x, t: jnp.clip(x * t, 0, 1) + jnp.abs(x), False),
        (lambda x, t: jax.nn.leaky_relu(x) + jax.nn.softplus(x) + jax.nn.elu(x), False),
        (lambda x, t: jax.nn.logsumexp(x * jnp.arange(3.0)), False),
        (lambda x, t: jax.lax.fori_loop(0, t, lambda i, y: y * x, 1.0), False),
        (lambda x, t: jnp.interp(t, jnp.arange(2.0), jnp.stack([x, x])), False),
    ],
)
def test_which_functions_jump(function, jumps):
    assert paths_through(function, jnp.float32(1), jnp.int32(0)).jumping == (
        {0} if jumps else set()
    )


class Gaps(jb.Environment):
    change: float = 30.0
    slide: float = 0.0
    bar: float = 0.0

    def at(self, t):
        gap = jnp.where(t < self.change, 1.0, 0.2) + self.slide * self.change + (self.bar > 0.5)
        return jb.Gaussian(jnp.stack([0.0, -gap]))


class Evenly(jb.RandomisedPolicy):
    def weights(self, setting, stats):
        return jnp.ones(2)


def regret(problem, seed=0):
    return jb.expected_regret(problem, Evenly(), horizon=100, runs=1024, seed=seed)


compiled = jax.jit(jax.grad(regret))


@pytest.mark.parametrize(
    ("change", "slide", "trend"),
    [(30, 0, 0.4), (7.3, 0, 0.4), (95, 0, 0.4), (104, 0, 0), (5000, 0, 0), (30.3, 0.01, 0.9)],
)
def test_a_change_point_has_its_trend_beside_any_smooth_effect(change, slide, trend):
    found = np.array([compiled(Gaps(change, slide), seed).change for seed in range(8)])
    assert abs(found.mean() - trend) <= 4 * found.std(ddof=1) / np.sqrt(8) < 0.03


def test_a_lone_jump_within_the_step_is_no_trend():
    assert compiled(Gaps(bar=0.2), 0).bar == 0
    with pytest.warns(RuntimeWarning, match="bar is NaN, since it acts through a jump"):
        gradient = jax.block_until_ready(compiled(Gaps(bar=0.48), 0))
        jax.effects_barrier()
    assert np.isnan(gradient.bar) and np.isfinite(gradient.change)


class Steps(jb.Environment):
    changes: jax.Array = jb.parameters()

    def at(self, t):
        return jb.Gaussian(jnp.stack([0.0, -1.0 * jnp.searchsorted(self.changes, t)]))


class Late(jb.RandomisedPolicy):
    """It gives up the worse arm in round `until`."""

    until: float

    def weights(self, setting, stats):
        return jnp.stack([1.0, 1.0 * (stats.t < self.until)])


@pytest.mark.exhaustive
def test_parameters_that_act_through_a_jump_have_no_gradient():
    with pytest.warns(RuntimeWarning, match="changes is NaN, since it acts through a jump"):
        assert np.isnan(jax.grad(lambda x: regret(Steps(x)))(jnp.array([20.0, 50]))).all()


@pytest.mark.exhaustive
def test_a_policys_argument_that_acts_through_a_jump_takes_differences():
    def simulated(until, seed):
        options = {"horizon": 100, "seed": seed, "policy_method": "score"}
        return jb.expected_regret(jb.Gaussian([0, -1]), Late(until), **options)

    found = jb.estimate_gradient(simulated, 50.0, repeats=8)
    assert abs(found.gradient - 0.5) < 4 * found.stderr < 0.02


@pytest.mark.slow
def test_a_statistic_with_dense_jumps_has_its_trend():
    def probability(point, seed):
        return jb.expected_regret(
            jb.Gaussian([0, -point[0]]), Evenly(), horizon=102, seed=seed, step=0.02,
            statistic=lambda regret: regret > point[1],
        )  # fmt: skip

    found = jb.estimate_gradient(probability, [1.0, 50.5], repeats=8)
    density = binom.pmf([49, 50], 100, 0.5).mean()  # of the 50 or 51 pulls that the steps pass
    assert np.all(abs(found.gradient - density * np.array([50.5, -1])) < 4 * found.stderr)


def test_a_level_has_its_trend_when_nothing_else_is_traced():
    def tail(level):
        return jb.expected_regret(
            jb.Gaussian([0, -1]), Evenly(), horizon=100, runs=1024, statistic=lambda x: x > level
        )

    assert jax.grad(tail)(50.0) == pytest.approx((tail(55.0) - tail(45.0)) / 10)


def test_the_starts_of_segments_have_no_derivative():
    with pytest.raises(TypeError, match="whole number and has no gradient"):
        jax.grad(lambda x: regret(jb.Piecewise(jb.Gaussian(np.eye(2)), jnp.stack([0, x]))))(50.0)
