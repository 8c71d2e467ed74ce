"""Proven stopping under an unknown variance or a known range, and the Gaussian threshold."""

import numpy as np
import pytest
from identification_support import identify, identify_capped, state_of
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from scipy.special import betaln, xlogy, zeta

import jaxbandit as jb

UNKNOWN = jb.TrackAndStop(family=jb.UnknownVariance())
MEANS, SIGMAS = np.array([0.0, -0.5, -1.0]), np.array([0.5, 2.0, 1.0])
# Mostly zeros, with means 0.5, 0.25 and 0.1.
SPARSE = jb.Empirical.from_counts([0, 1, 5], [[90, 0, 10], [91, 5, 4], [90, 10, 0]])


def gaussians(means=MEANS, sigmas=SIGMAS):
    return jb.Gaussian(means, sigma=sigmas)


def test_an_unknown_variance_costs_little():
    problem = gaussians([MEANS, MEANS, 3 * MEANS], [SIGMAS, np.ones(3), SIGMAS])
    unknown, known = (
        identify(problem, x, [0.1, 1e-4], runs=256) for x in (UNKNOWN, jb.TrackAndStop())
    )
    assert unknown.correct.all()
    assert np.all(unknown.mean_stopping_time < 1.5 * known.mean_stopping_time)


def test_a_shift_or_a_scale_changes_no_run():
    scales = np.array([1, 1e-9, 1e9, 1])[:, None]
    problem = gaussians(scales * MEANS + [[0], [0], [0], [100]], scales * SIGMAS)
    times = identify(problem, UNKNOWN, [0.1, 1e-4], runs=192, common_noise=True).stopping_time
    assert np.all(np.mean(times[1:] == times[0], axis=1) > 0.9)


@pytest.mark.parametrize("strategy", [UNKNOWN, jb.TrackAndStop()])
def test_the_risk_holds_on_nearly_tied_arms(strategy):
    scales = np.array([1e-6, 1, 1e6])[:, None]
    problem = gaussians(1e-4 * scales * MEANS, scales * SIGMAS)
    out = identify_capped(problem, strategy, [0.5, 0.1], 2000, runs=256)
    assert np.all(np.mean(out.stopped & ~out.correct, axis=1) < [0.5, 0.1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("strategy", "options"),
    [
        (UNKNOWN, {"delay": 30}),
        (jb.TopTwo(beta="adaptive", family=jb.UnknownVariance()), {"question": jb.TopArms(2)}),
        (jb.KLLUCB(family=jb.UnknownVariance()), {}),
        (jb.TopTwo(variant="ttucb", family=jb.Bounded(0, 5)), {}),
    ],
)
def test_data_that_is_mostly_zeros(strategy, options):
    out = identify(SPARSE, strategy, 0.1, runs=128, max_rounds=10**5, **options)
    assert out.stopped.all() and out.valid.all() and out.error_rate < 0.1


# Each of the first two arms shows its large reward once in 100 pulls, and looks steady till then.
RARE = [[9800, 100, 100, 0], [9800, 100, 0, 100]]
STEADY = [[9800, 200, 0, 0]] * 2


@pytest.mark.parametrize(
    ("strategy", "steady"),
    [
        (UNKNOWN, []),
        *(
            pytest.param(kind(family=jb.UnknownVariance()), STEADY, marks=pytest.mark.slow)
            for kind in (jb.TrackAndStop, jb.TopTwo, jb.KLLUCB)
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:the best arms tie")
def test_an_arm_that_looks_steady_is_not_starved(strategy, steady):
    problem = jb.Empirical.from_counts([0, 1, 100, 110], [RARE + steady, [RARE[0]] * 2 + steady])
    out = identify_capped(problem, strategy, 0.05, 10_000, runs=256)
    assert np.mean(out.stopped[0] & ~out.correct[0]) < 0.05 and np.mean(out.stopped[1]) < 0.05


@pytest.mark.slow
def test_many_poor_arms_cost_few_pulls():
    """Round robin until t = K² would take 10,000 rounds, and the two best alone need about 500."""
    problem = jb.Gaussian([[0, -0.5] + [poor] * 98 for poor in (-5, -100)])
    for strategy in (jb.TrackAndStop(), UNKNOWN):
        assert np.all(identify(problem, strategy, 0.05, runs=32).mean_stopping_time < 2500)


@pytest.mark.parametrize(
    ("problem", "arm"),
    [
        (jb.Empirical({"new": [4, 6], "old": [0.1] * 3}), "'old'"),
        (jb.Empirical.from_counts([0, 7], [[1, 1], [0, 5]]), "1"),
        (jb.Gaussian([0, 1], sigma=[[1, 1], [0, 1]]), r"0 of instance \[1\]"),
        (jb.Bernoulli([0.5, 0]), "1"),
    ],
)
def test_an_unknown_variance_names_a_constant_arm(problem, arm):
    with pytest.raises(ValueError, match=f"arm {arm} is constant"):
        jb.identify(problem, UNKNOWN, delta=0.05)


def test_a_range_keeps_the_risk_on_nearly_tied_data():
    problem = jb.Empirical.from_counts([-1, 1, 3], [[5000, 0, 5001], [1, 0, 1], [1, 8, 1]])
    out = identify_capped(problem, jb.TopTwo(variant="eb-tc", family=jb.Bounded(-1, 3)), 0.5, 2000)
    assert np.mean(out.stopped & ~out.correct) < 0.5


def test_the_informational_threshold_covers_sums_that_are_not_whole():
    """Jeffreys' mixture is within 2√N of the best likelihood, so the proof carries to a range."""
    pulls = np.unique(np.geomspace(1, 1e6, 50).astype(int))[:, None]
    share = np.linspace(0, 1, 201)
    best = pulls * (xlogy(share, share) + xlogy(1 - share, 1 - share))
    mixture = betaln(pulls * share + 0.5, pulls * (1 - share) + 0.5) - np.log(np.pi)
    assert np.all(best - mixture <= np.log(2 * np.sqrt(pulls)) + 1e-9)


def test_the_intervals_are_the_t_tests():
    strategy, setting = jb.UniformSampling(), jb.Setting(2, jb.UnknownVariance(), delta=0.1)
    pulls, variances = np.array([40, 9]), np.array([4.0, 0.25])
    rho = ((pulls + 1) / 0.05**2) ** (1 / pulls)
    radii = np.sqrt(variances * (pulls + 1) * (rho - 1) / (pulls + 1 - rho))
    for lead, shown in [(0.99 * radii.sum(), 1), (1.01 * radii.sum(), 1), (100, [1, 0])]:
        state = strategy.from_totals(setting, pulls, [lead * 40, 0], variances * shown)
        found = strategy.evidence(setting, state)
        assert_allclose(found.threshold, radii.sum() if shown == 1 else np.inf, rtol=1e-4)
        assert strategy.should_stop(setting, state) == (lead > found.threshold)


def test_the_gaussian_threshold():
    def calibration(x):
        def bound(rate):
            g = 2 * rate - 2 * rate * np.log(4 * rate) + np.log(zeta(2 * rate))
            return (g - np.log(1 - rate) / 2 + x) / rate

        return minimize_scalar(bound, bounds=(0.5, 1), options={"xatol": 1e-9}).fun

    setting, risks = jb.Setting(3, jb.Gaussian(sigma=1)), np.array([0.5, 1e-3, 1e-30])
    tight, default, mixture = (
        strategy.evidence(
            setting, state_of(strategy, setting, MEANS, [50, 7, 900]), risks
        ).threshold
        for strategy in (jb.UniformSampling(threshold=x) for x in ("gaussian", None, "mixture"))
    )
    counts = 2 * np.log(4 + np.log([50, 7])).sum()
    excess = tight - np.array([counts + 2 * calibration(np.log(2 / risk) / 2) for risk in risks])
    assert np.all((excess > -1e-4) & (excess < 0.02)) and np.all(tight < mixture)
    assert np.all(default == tight)


@pytest.mark.parametrize(
    ("strategy", "message"),
    [
        (jb.UniformSampling(threshold="gaussian"), "is for Gaussian arms, not Bernoulli"),
        (UNKNOWN.replace(threshold="mixture"), "needs a known variance"),
    ],
)
def test_a_threshold_refuses_arms_that_its_proof_does_not_cover(strategy, message):
    with pytest.raises(ValueError, match=message):
        jb.identify(jb.Bernoulli([0.6, 0.4]), strategy, delta=0.1)
