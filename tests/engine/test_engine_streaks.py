"""Streaks give the plain loop's runs, pull for pull."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gpu.mock_driver import mock_gpu

import jaxbandit as jb
from jaxbandit.contract.policy import check_monotone_index, experiment_for
from jaxbandit.core.options import Options
from jaxbandit.engine import steppers
from jaxbandit.engine.batch import Batch
from jaxbandit.engine.round import Lane, start_run
from jaxbandit.engine.tasks import RegretTask

RECORD = [1, 5000, 5001, 5010, 20_000, steppers.LEAST_HORIZON - 2]


class Mine(jb.IndexPolicy):
    monotone_index = True

    def index(self, setting, stats, key):
        return jnp.minimum(stats.means + (jnp.log(stats.t) / stats.pulls) ** 0.75, 1)


def random_means(seed, low=0.0, high=1.0):
    """Sixteen instances, among them ties, near ties and both ends of the range."""
    means = np.random.default_rng(seed).random((16, 3))
    means[:6] = [
        [0, 0, 0],
        [1, 1, 0.5],
        [1, 0.99, 0],
        [0.5, 0.5, 0.2],
        [0, 0.01, 0],
        [0.3, 0.301, 0],
    ]
    return low + (high - low) * means


def play(problem, policy, horizon, **options):
    options = {"runs": 4, "record": RECORD, "engine": "fused", "observe": sums} | options
    return jax.device_get(jb.simulate(problem, policy, horizon=horizon, **options))


def sums(run):
    return run.pulls, run.policy.stats.sums


def assert_the_plain_loops_runs(problem, policy, **options):
    """Below the least horizon a job takes no streak."""
    found, plain = (
        play(problem, policy, end, **options)
        for end in (steppers.LEAST_HORIZON, steppers.LEAST_HORIZON - 1)
    )
    assert found.valid.all()
    for ours, theirs in zip(found.observed, plain.observed):
        np.testing.assert_array_equal(ours[:, :, : len(RECORD)], theirs[:, :, : len(RECORD)])


CASES = {
    "KL-UCB": (jb.Bernoulli(random_means(0)), jb.KLUCB()),
    "UCB": (jb.Gaussian(random_means(1, -3, 3), sigma=[1, 0.1, 2]), jb.UCB()),
    "IMED": (jb.Poisson(random_means(2, 0, 20)), jb.IMED()),
    "KL-UCB+": (jb.Exponential(random_means(3, 0.1, 5)), jb.KLUCB("plus", c=3)),
    "Greedy": (
        jb.Empirical.from_counts([0, 1, 5], random_means(4)[..., None] ** [0, 1, 2]),
        jb.Greedy(),
    ),
    "IMED on histograms": (
        jb.Empirical.from_counts([0, 1, 5], random_means(6)[..., None] ** [0, 1, 2]),
        jb.IMED(family=jb.Bounded(0, 6, bins=4)),
    ),
    "a user's, clipped": (jb.Bernoulli(random_means(5)), Mine()),
}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n != "UCB")) for n in CASES]
)
def test_streaks_change_no_pull_and_no_sum(name):
    assert_the_plain_loops_runs(*CASES[name])


@pytest.mark.slow
def test_late_feedback_changes_none_either():
    assert_the_plain_loops_runs(*CASES["UCB"], feedback_every=7, delay=3)


@pytest.mark.slow
def test_an_outer_vmap_takes_streaks_in_one_call_and_not_in_another():
    def pulls(means):
        return jb.simulate(jb.Gaussian(means), jb.UCB(), horizon=50_000, runs=4, record=1).pulls

    apart_and_tied = np.float32([[0, -1], [0, 0]])
    np.testing.assert_array_equal(jax.vmap(pulls)(apart_and_tied), [*map(pulls, apart_and_tied)])


@pytest.mark.slow
def test_most_rounds_need_no_decision():
    problem = jb.Gaussian([0, -0.5], sigma=[1, 1])
    lane = Lane(problem, jb.UCB(), (np.uint32(1), np.uint32(2)), 10**6, None)
    stats = jb.Stats(10**5, jnp.array([99_800, 200]), jnp.array([0.0, -100]), jnp.zeros(2))
    tuning = steppers._Tuning(stats.t, 0.0)

    @jax.jit
    def rounds(stats):
        run = start_run(lane)._replace(stats=stats, stepping=tuning)
        return steppers.Streaks().step(run, lane, 10**6)[0].stats.t - stats.t

    # The second arm leads for one round only, from an index just above the first's.
    lead = np.sqrt(2 * np.log(10**5)) * (200**-0.5 - 99_800**-0.5) - 1e-4
    assert rounds(stats) > 20
    assert rounds(jb.Stats(10**5, stats.pulls, jnp.array([0, -200 * lead]), jnp.zeros(2))) == 1


@pytest.mark.slow
def test_the_gpus_kernel_takes_the_same_streaks():
    arguments = jb.Bernoulli([0.7, 0.2]), jb.UCB(), steppers.LEAST_HORIZON
    with mock_gpu() as driver:
        found = play(*arguments, runs=2)
    assert len({launch.ptx for launch in driver.launches}) == 2
    np.testing.assert_array_equal(found.regret, play(*arguments, runs=2).regret)


def false_claim(index):
    return type("Claimant", (jb.IndexPolicy,), {"monotone_index": True, "index": index})()


@pytest.mark.parametrize(
    ("index", "reason"),
    [
        (lambda _, __, stats, key: -stats.means, "fell as its mean rose"),
        (lambda _, __, stats, key: stats.means + 1e-6 * stats.pulls, "grew with more pulls"),
        (lambda _, __, stats, key: stats.means + jb.random.uniform(key, (2,)), "its key"),
    ],
)
def test_a_false_claim_is_caught(index, reason):
    with pytest.raises(AssertionError, match=reason):
        check(false_claim(index))


@pytest.mark.parametrize(
    "policy", [jb.Greedy(), jb.UCB(), jb.MOSS(), jb.IMED(), jb.KLUCB("star"), Mine()], ids=repr
)
def test_true_claims_pass(policy):
    check(policy)


def check(policy):
    check_monotone_index(experiment_for(policy, None, 200, 0.1, 0), 0, 1)


@pytest.mark.parametrize(
    ("policy", "options", "kind"),
    [
        (jb.UCB(), {}, steppers.Streaks),
        (jb.UCB(), {"delay": 3}, steppers.Stepper),
        (jb.UCB(), {"variances": True}, steppers.Stepper),
        (jb.Thompson(), {}, steppers.Stepper),
        (jb.ExploreThenCommit(5), {}, steppers.Commitment),
        (jb.ExploreThenCommit(5), {"observe": sums}, steppers.Stepper),
    ],
)
def test_a_job_takes_the_fastest_stepper_that_suits_it(policy, options, kind):
    batch = Batch(jb.Bernoulli([0.5, 0.4]), policy, Options(**options), horizon=10**6)
    task = RegretTask(observe=batch.options.observe, variances=batch.variances)
    assert type(task.stepper_for(batch.chunk(0, 1), batch.horizon, streaks=True)) is kind
