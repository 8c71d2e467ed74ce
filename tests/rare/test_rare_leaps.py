"""Estimates from runs that leap, against closed forms and against plain rounds."""

import math

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxbandit as jb
from jaxbandit.core.options import Options
from jaxbandit.core.precision import using_64_bits
from jaxbandit.rare.draws import Draws
from jaxbandit.rare.events import CHECKPOINTS, Event, Roulette
from jaxbandit.rare.proposals import with_true

ARMS, LONG = jb.Gaussian([0, -0.5]), 10**18
slow = pytest.mark.slow
exhaustive = [slow, pytest.mark.exhaustive]


def assert_covers(estimate, exact):
    assert estimate.leapt and estimate.reliable, estimate
    assert estimate.stderr <= 0.15 * estimate.value, estimate
    assert abs(estimate.value - exact) <= 4 * estimate.stderr, (estimate, exact)


def assert_agree(one, other):
    assert one.leapt and not other.leapt and one.reliable and other.reliable, (one, other)
    assert abs(one.value - other.value) < 4 * math.hypot(one.stderr, other.stderr), (one, other)


def played(event, means, first, last, roulette, **options):
    """Eight runs on the true means, and eight on these between two segments."""
    with using_64_bits():
        proposals = with_true(event.problem, 2, np.array([means], float), first, last)
        return event.play(proposals, roulette, Options(runs=8, **options))


@pytest.mark.parametrize("horizon", [LONG, 2**63 - 1])
def test_a_commitment_that_errs_about_once_in_its_horizon(horizon):
    policy, wrong = jb.ExploreThenCommit(550), stats.norm.sf(0.5 * math.sqrt(550 / 2))
    found = jb.rare.mean_regret(ARMS, policy, horizon=horizon, runs=4000)
    assert_covers(found, 275 + 0.5 * horizon * wrong)
    assert_covers(jb.rare.regret_tail(ARMS, policy, horizon=horizon, above=1e9, runs=4000), wrong)


@slow
def test_an_index_that_explores_too_little_loses_most_in_runs_that_shut_the_best_arm_out():
    found = jb.rare.mean_regret(ARMS, jb.UCB(sigma=0.7), horizon=LONG, runs=4000)
    # Up to round t, the index of its first n rewards stays below the other arm's mean.
    logs, step = np.linspace(5, math.log(LONG), 2000, retstep=True)
    by_n = stats.norm.sf(0.7 * np.sqrt(2 * logs) + 0.5 * np.sqrt(np.arange(1, 200))[:, None])
    regrets = 0.5 * step * by_n @ np.exp(logs)
    assert found.reliable and found.stderr < 0.1 * found.value
    assert regrets[0] < found.value < regrets.sum() + 4 * found.stderr


@slow
def test_rewards_after_a_commitment_stay_out_of_the_weights_of_an_answer():
    asked = {"budget": LONG, "runs": 4000, "proposals": [[-0.25, -0.25]]}
    found = jb.rare.error_probability(ARMS, jb.ExploreThenCommit(550), **asked)
    assert_covers(found, stats.norm.sf(0.5 * math.sqrt(550 / 2)))


@slow
def test_an_error_within_a_budget_whose_every_pull_enters_the_weights():
    gap = 1e-8
    found = jb.rare.error_probability(
        jb.Bernoulli([0.5, 0.5 - gap]), jb.Uniform(), budget=LONG, runs=4000
    )
    assert_covers(found, stats.norm.sf(gap * math.sqrt(LONG)))


@slow
def test_an_error_at_a_fixed_risk_under_a_long_cap():
    arguments = jb.Bernoulli([0.7, 0.4]), jb.UniformSampling()
    found = jb.rare.error_probability(*arguments, delta=1e-10, max_rounds=LONG, runs=8000)
    assert_covers(found, 1.35e-19)  # as in reference/rare.json


@pytest.mark.exhaustive
@slow
def test_an_error_at_a_few_looks_is_that_of_plain_rounds():
    arguments = jb.Gaussian([0, -0.5]), jb.TrackAndStop(threshold="heuristic")
    asked = {"delta": 1e-4, "feedback_at": 20 * 2 ** np.arange(12), "runs": 4000}
    assert_agree(*(jb.rare.error_probability(*arguments, leap=x, **asked) for x in (None, False)))


def test_a_tilt_begins_and_ends_at_its_checkpoints():
    event = Event("mean_regret", ARMS, jb.UCB(), LONG)
    totals = played(event, [3, -0.5], 10, 14, Roulette()).totals
    with using_64_bits():
        np.testing.assert_allclose(totals[..., 0, :].sum(-1) / event.checkpoints, 1, rtol=1e-15)
    pulls, sums = np.moveaxis(np.diff(totals[..., 0], axis=2, prepend=0), -1, 0)
    means = np.zeros((2, 1, CHECKPOINTS))
    means[1, :, 10:15] = 3
    assert np.all(abs(sums - means * pulls) <= 4.5 * np.sqrt(pulls))


@pytest.mark.parametrize(
    ("means", "policy", "options"),
    [
        ([0, -0.5, -1], jb.ExploreThenCommit(300), {}),
        pytest.param([0, -0.5], jb.KnownGap(1, 0.5), {}, marks=slow),  # in pairs for ever
        pytest.param([0, -0.2], jb.AdaptiveETC(sigma=1), {}, marks=slow),
        pytest.param([0, -0.37], jb.MOSS(sigma=1), {}, marks=slow),
        pytest.param([0, -0.5, -1], jb.Uniform(), {}, marks=exhaustive),
        pytest.param([0, -0.2], jb.AdaptiveETC(1), {"feedback_every": 37}, marks=exhaustive),
    ],
)
def test_a_run_goes_on_from_each_checkpoint_as_plain_rounds_do(means, policy, options):
    event = Event("mean_regret", jb.Gaussian(means, 1e-9), policy, 5001, leaping=Options(**options))
    leaping, plain = (
        played(event, means, 0, 0, Roulette(), leap=leap, **options) for leap in (True, False)
    )
    np.testing.assert_array_equal(leaping.totals[..., 0, :], plain.totals[..., 0, :])
    np.testing.assert_array_equal(leaping.outcome, plain.outcome)


def test_a_proposal_that_ties_the_arms_does_not_play_for_ever():
    event, roulette = Event("mean_regret", ARMS, jb.UCB(), LONG), Roulette(log_floor=-60)
    runs = played(event, [-0.5, -0.5], 0, CHECKPOINTS - 1, roulette)
    assert np.all(runs.factor[0] == 1) and runs.valid.all()
    # It is starved, which one run in e⁶⁰ is at the most, or else dropped.
    assert np.all((runs.factor[1] == 0) | (runs.totals[1, :, -1, 0, 0] < 1000))


@slow
def test_the_runs_do_not_depend_on_the_engine():
    event, roulette = Event("mean_regret", ARMS, jb.UCB(), 10**12), Roulette(log_floor=-60)
    scan, fused = (played(event, [-0.4, -0.5], 0, 9, roulette, engine=x) for x in ("scan", "fused"))
    np.testing.assert_array_equal(scan.factor, fused.factor)
    np.testing.assert_allclose(scan.outcome, fused.outcome, rtol=1e-6)


@slow
@pytest.mark.parametrize(
    ("problem", "policy", "above"),
    [
        (jb.Gaussian([0.5, 0], 0.5), jb.UCB(sigma=1), 1200),
        pytest.param(ARMS, jb.KnownGap(0, 0.5), 150, marks=exhaustive),
        pytest.param(ARMS, jb.Thompson(), 200, marks=exhaustive),
    ],
)
def test_a_tail_of_regret_is_that_of_plain_rounds(problem, policy, above):
    asked = {"horizon": 3000, "above": above, "runs": 10_000}
    assert_agree(*(jb.rare.regret_tail(problem, policy, leap=x, **asked) for x in (True, False)))


def test_a_ratio_keeps_its_digits_after_many_pulls():
    with using_64_bits():
        late = with_true(jb.Gaussian([0.3, 0]), 1, np.array([[1.37, 0.7]]), 30, 35)
    totals = np.zeros((1, CHECKPOINTS, 2, 2))
    totals[..., 0], totals[:, 32:, :, 1] = [LONG, 0.3 * LONG], [4, 3]
    found = late.log_total_ratio(totals, Draws.none((1,), 2))
    np.testing.assert_allclose(found, 3 * 0.7 - 4 * 0.7**2 / 2)


class Counts(jb.Family):
    exponential_family = True

    def kl(self, p, q):
        return p * jnp.log(p / q) - p + q


def test_a_users_divergence_is_not_trusted_down_to_its_rounding():
    with using_64_bits():
        means = with_true(Counts([3.0, 2.0]), 1, np.array([[3 + 1e-7, 2.5]])).means
    assert means.tolist() == [[3, 2.5]]


@pytest.mark.parametrize(
    ("policy", "options", "reason"),
    [
        (jb.EpsilonGreedy(0.1), {"horizon": LONG}, "days.*tilts EpsilonGreedy's own draws"),
        (jb.Potential(0), {"horizon": 99, "leap": True}, "cannot leap.*tilts Potential"),
        (jb.UCB(), {"horizon": LONG, "delay": 3}, "days.*a delay"),
        (jb.UCB(), {"horizon": LONG, "leap": False}, "days.*leap=False"),
    ],
)
def test_what_cannot_leap_and_would_take_days_is_refused(policy, options, reason):
    with pytest.raises(ValueError, match=reason):
        jb.rare.mean_regret(ARMS, policy, **options)
