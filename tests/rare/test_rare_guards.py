"""Roulette, diagnostics, users' own parts, and refusals."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxbandit as jb
from jaxbandit.core.options import Options
from jaxbandit.rare.events import Event, Roulette
from jaxbandit.rare.proposals import with_true

ARMS = jb.Bernoulli([0.7, 0.4])


class Wide(jb.Family):
    exponential_family = True

    def sample(self, key):
        return self.means + 2 * jb.random.normal(key)

    def kl(self, p, q):
        return (p - q) ** 2 / 8

    def variance(self, mean):
        return 4 + jnp.zeros_like(mean)


class Loose(Wide):
    exponential_family = True

    def kl(self, p, q):
        return (p - q) ** 2 / 16


class Undeclared(Wide):
    pass


def test_the_survivors_of_roulette_count_for_the_dropped():
    event = Event("error_probability", ARMS, jb.UniformSampling(), 10**7, delta=0.05)
    true = with_true(ARMS, 250, np.empty((0, 2)))
    whole, cut = (
        event.play(true, roulette, Options(runs=10))
        for roulette in (Roulette(), Roulette(patience=60))
    )
    assert np.all(whole.factor == 1) and np.mean(cut.factor == 0) > 0.5
    rounds = [runs.totals[:, :, -1, 0].sum(axis=-1) * runs.factor for runs in (whole, cut)]
    assert abs(np.mean(rounds[0] - rounds[1])) < 4 * np.std(rounds[0] - rounds[1]) / 50


def test_a_users_family_and_proposals_reach_past_the_range_of_floats():
    found = jb.rare.error_probability(
        Wide([0, -20]), jb.Uniform(), budget=64, proposals=[[-10, -10]]
    )
    assert found.reliable and found.value == 0 and "e-350" in str(found)
    assert abs(found.log_value - stats.norm.logcdf(-40)) < 4 * found.relative_error


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"proposals": [[0.69, 0.41]], "delta": 1e-10}, "no run showed the event"),
        ({"proposals": [[0.6, 0.5]], "delta": 0.9}, "effective runs"),
        ({"max_rounds": 100, "delta": 1e-10}, "reaches max_rounds"),
    ],
)
def test_an_unreliable_estimate_says_so(options, reason):
    with pytest.warns(RuntimeWarning, match=reason):
        found = jb.rare.error_probability(ARMS, jb.UniformSampling(), runs=800, **options)
    assert not found.reliable
    assert "UNRELIABLE" in str(found) and "±" not in str(found)


def test_means_far_from_zero_give_the_estimate_of_those_near_it():
    near, far = (
        jb.rare.error_probability(jb.Gaussian([x, x - 0.5]), jb.Uniform(), budget=400)
        for x in (0, 1e7)
    )
    assert far.reliable and abs(far.value - near.value) < near.stderr


def test_a_regret_that_cannot_vary_is_exact_and_not_above_itself():
    arguments, options = (jb.Bernoulli([0.8, 0.3]), jb.Uniform()), {"horizon": 160, "runs": 400}
    found = jb.rare.mean_regret(*arguments, **options)
    assert found.reliable and math.isclose(found.value, 40) and found.stderr == 0
    with pytest.warns(RuntimeWarning, match="1 of 2 estimates"):
        tail = jb.rare.regret_tail(*arguments, above=[39.9, 40], **options)
    np.testing.assert_allclose(tail.value, [1, 0])


@pytest.mark.parametrize(
    ("problem", "options", "reason"),
    [
        (jb.Empirical([[0, 1], [0, 2]]), {}, "resample data"),
        (jb.Piecewise(jb.Bernoulli([[0.5, 0.3], [0.2, 0.6]]), starts=[0, 9]), {}, "change with"),
        (Undeclared([0, 1]), {}, "does not declare exponential_family"),
        (Loose([0, 1]), {}, "not the divergence"),
        (ARMS, {"proposals": [[0, 1]]}, "inside the range"),
        (ARMS, {"proposals": [[0.5, 0.5, 0.5]]}, "rows of 2 means"),
        (ARMS, {"runs": 1}, "at least 2"),
        (ARMS, {"first_run": 5}, "mean_regret.. got an unexpected keyword argument 'first_run'"),
    ],
)
def test_refusals_give_the_reason(problem, options, reason):
    with pytest.raises((TypeError, ValueError), match=reason):
        jb.rare.mean_regret(problem, jb.Uniform(), horizon=10, **options)


def test_a_tracer_is_refused():
    with pytest.raises(TypeError, match="works from the host"):
        jax.jit(lambda arms: jb.rare.mean_regret(arms, jb.Uniform(), horizon=10).value)(ARMS)


def test_timid_proposals_do_not_make_a_regret_constant():
    problem, policy = jb.Gaussian([0, -0.5]), jb.ExploreThenCommit(150)
    with pytest.warns(RuntimeWarning, match="the same regret"):
        found = jb.rare.mean_regret(problem, policy, horizon=10**7, proposals=[[0, -0.45]], runs=64)
    assert not found.reliable and np.isnan(found.stderr)
    data = found.to_xarray()
    assert np.isnan(data.mean_regret) and math.isclose(data.value, 75)
    assert "(unreliable)" in str(jb.table(found)) and "nan" not in str(jb.table(data))
