"""A problem that float32 cannot hold gives what the same problem gives near 0."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit.core.precision import given_digits, in_float64

FAR = 1e7
SIZES = {"horizon": 1000, "runs": 32, "record": 1}


def gaussians(offset):
    return jb.Gaussian([offset + 0.3, offset])


def regret(problem, policy, **options):
    return jb.simulate(problem, policy, **SIZES, **options).mean_regret[-1]


class Shifted(jb.Environment):
    gap_above: float

    def at(self, t):
        return jb.Gaussian(jnp.stack([self.gap_above, FAR]))


@pytest.mark.parametrize(
    ("problem", "gap"),
    [
        (gaussians(FAR), 0.3),
        (jb.Bernoulli([1 - 1e-9, 1 - 1e-8]), 9e-9),
        (jb.Empirical([[FAR + 0.3, FAR + 1.3], [FAR, FAR + 1]]), 0.3),
        (jb.Piecewise(jb.Gaussian([[FAR + 0.3, FAR], [FAR, FAR + 0.3]]), [0, 500]), 0.3),
        (Shifted(FAR + 0.3), 0.3),
    ],
    ids=lambda x: type(x).__name__,
)
def test_uniform_play_loses_half_the_gap_a_round(problem, gap):
    assert regret(problem, jb.Uniform(), engine="scan") == pytest.approx(500 * gap, 1e-6, 0)


def test_data_are_drawn_with_their_digits():
    values = [FAR + 0.1, FAR + 0.4]
    for problem in (
        jb.Empirical([values[:1], values[1:]]),
        jb.Empirical.from_counts(values, np.eye(2)),
    ):
        assert problem.values.tolist() == problem.means.tolist() == values


def test_a_policy_that_knows_the_best_mean_plays_the_same_runs():
    near, far = (
        regret(*pickle.loads(pickle.dumps((gaussians(x), jb.KnownGap(x + 0.3, 0.3)))))
        for x in (0, FAR)
    )
    assert far == pytest.approx(float(near), rel=1e-3)


@pytest.mark.slow
def test_a_question_keeps_the_digits_of_its_level():
    near, far = (
        jb.identify(
            gaussians(x),
            jb.TrackAndStop(),
            delta=0.05,
            question=jb.AboveThreshold(x + 0.1),
            runs=32,
        )
        for x in (0, FAR)
    )
    assert far.correct.all() and np.mean(far.stopping_time == near.stopping_time) > 0.9


def test_bounds_have_their_closed_forms():
    assert jb.lai_robbins(gaussians(FAR)) == pytest.approx(2 / 0.3)
    assert jb.characteristic_time(gaussians(FAR)) == pytest.approx(8 / 0.3**2)
    assert jb.kl(gaussians(FAR), FAR + 0.1) == pytest.approx([0.02, 0.005])
    # Failures this rare are Poisson.
    divergence = 1e-8 * np.log(10) - 9e-9
    assert jb.lai_robbins(jb.Bernoulli([1 - 1e-9, 1 - 1e-8])) == pytest.approx(9e-9 / divergence)


@pytest.mark.slow
def test_each_cell_of_a_sweep_has_its_own_precision_and_key(tmp_path):
    def swept(offsets, error=0.0):
        def policy(offset):
            return jb.KnownGap(offset + 0.3 + error, 0.3)

        return jb.sweep(gaussians, {"p": policy}, grid={"offset": offsets}, store=tmp_path, **SIZES)

    swept([0.0])
    both = swept([0.0, FAR])
    near, far = both.mean_regret.values.ravel()
    assert both.simulated_cells == 1 and far == pytest.approx(near, rel=1e-3)
    with pytest.warns(UserWarning, match="computed again"):
        assert swept([FAR], error=-0.1).simulated_cells == 1


@pytest.mark.slow
def test_under_jit_a_problem_is_closed_over_or_refused():
    def uniform(problem, seed=0):
        return regret(problem, jb.Uniform(), seed=seed, engine="scan")

    assert jax.jit(lambda seed: uniform(gaussians(FAR), seed))(0) == pytest.approx(150)
    with pytest.raises(ValueError, match="float32, which cannot hold"):
        jax.jit(uniform)(gaussians(FAR))
    assert np.isnan(jax.jit(lambda offset: uniform(gaussians(offset)))(FAR))


def test_what_float64_cannot_hold_is_refused():
    with pytest.raises(ValueError, match="even float64"):
        regret(gaussians(1e16), jb.UCB())


def test_ordinary_problems_stay_in_float32():
    rng = np.random.default_rng(0)
    for problem in (
        jb.Bernoulli([0.5001, 0.5, 0.5, 1, 0, 1e-10]),
        jb.Bernoulli(rng.random((10_000, 10))),
        jb.Bernoulli(np.linspace(0, 1, 10_000)),
        jb.Gaussian([1000.5, 1000]),
        jb.Gaussian([0.1 + 0.2, 0.3], sigma=0),
        jb.Poisson([1e4, 1.01e4]),
        jb.Exponential([1e9, 2e9]),
    ):
        assert problem.means.dtype == np.float32


def test_a_narrow_range_and_a_discount_near_1_keep_their_digits():
    assert jb.Bounded(FAR + 0.1, FAR + 0.4).scale == pytest.approx(0.15)
    assert 1 - jb.Discounted(jb.UCB(), 1 - 1e-8).discount == pytest.approx(1e-8, abs=1e-15)


def test_views_of_a_rounded_array_have_its_digits():
    problem = jb.Gaussian(np.array([[0.1, 0.2], [0.3, 0.4]]).T, sigma=0.7)
    assert given_digits(problem.means[::-1, 1]).tolist() == [0.4, 0.3]
    assert in_float64(jb.Setting(2, jb.Gaussian(sigma=0.7))).family.sigma.tolist() == [0.7, 0.7]


@pytest.mark.parametrize("policy", [jb.Uniform(), jb.ExploreThenCommit(20)])
def test_a_result_that_is_rounded_keeps_its_summaries(policy):
    out = jb.simulate(jb.Gaussian([1e7 + 0.3, 1e7]), policy, horizon=50, runs=20)
    rounded = jax.device_put(out)
    assert rounded.problem.means.dtype == np.float32 and out.error_rate > 0
    for name in ("error_rate", "simple_regret", "stderr"):
        np.testing.assert_allclose(getattr(rounded, name), getattr(out, name), 1e-4, 1e-12)


def test_plotted_intervals_keep_their_digits():
    out = jb.simulate(jb.Gaussian([1e7 + 0.3, 1e7]), jb.Uniform(), horizon=50, runs=20)
    bars = jb.plots.confidence_intervals(out, level=2.0).collections[0].get_segments()
    np.testing.assert_allclose([np.ptp(bar[:, 1]) for bar in bars], 2 * (4 / 25) ** 0.5, rtol=1e-4)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_gap_that_is_subnormal_in_float32_is_no_tie():
    problem = jb.Gaussian([1e-40, 0.0])
    out = jb.identify(problem, jb.UniformSampling(), budget=10, runs=200)
    np.testing.assert_array_equal(out.correct, out.recommended == 0)
    assert abs(out.error_rate - 0.5) < 4 * 0.5 / np.sqrt(200)
