"""Runs that take a batch of feedback as one step, against plain rounds under the same feedback."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from leap_support import assert_leaps_keep_the_law, assert_same_law

import jaxbandit as jb
from jaxbandit.core.platforms import enable_x64

pytestmark = pytest.mark.filterwarnings("ignore::jaxbandit.core.errors.ResultWarning")

COINS = jb.Bernoulli([[0.6, 0.45, 0.3], [0.5, 0.5, 0.2], [1, 0, 0], [1, 1, 0.9], [0.03, 0, 0]])
LOOKS = [2, 9, 10, 50, 130, 400]


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


def wide(*case):
    return pytest.param(*case, marks=[pytest.mark.slow, pytest.mark.exhaustive])


class Bonus(jb.IndexPolicy):
    def index(self, setting, stats, key):
        return stats.means + 2 / stats.divisors


@pytest.mark.parametrize(
    ("problem", "policy", "options"),
    [
        (COINS, Bonus(), {"feedback_at": LOOKS}),
        slow(COINS, jb.Thompson(), {"feedback_at": [9, 40]}),
        wide(COINS, jb.Floor(jb.Softmax(), 0.05), {"feedback_every": 70, "engine": "scan"}),
        wide(COINS, jb.ExploreThenCommit(30), {"feedback_every": 70}),
        wide(jb.Gaussian([0.3, 0]), jb.AdaptiveETC(), {"feedback_every": 33}),
        wide(jb.Gaussian([0.3, 0]), jb.KnownGap(0.3, 0.3), {"feedback_every": 33}),
        wide(jb.Poisson([2, 1.5, 0.1]), jb.KLUCB(), {"feedback_every": 33}),
        wide(COINS, jb.IdentifyThenCommit(jb.Racing(), 0.2), {"feedback_every": 70}),
        slow(COINS, jb.SuccessiveRejects(), {}),
    ],
    ids=lambda x: type(x).__name__,
)
def test_regret_keeps_its_law_inside_batches_and_in_a_last_one_cut_short(problem, policy, options):
    assert_leaps_keep_the_law(problem, policy, horizon=600, record=[5, 100, 333], **options)


@pytest.mark.parametrize(
    ("strategy", "options"),
    [
        (jb.TrackAndStop(), {"delta": [0.3, 0.01]}),
        slow(jb.TopTwo(), {"delta": 0.1, "engine": "scan"}),
        wide(jb.TrackAndStop(tracking="C"), {"delta": 0.1, "question": jb.TopArms(2)}),
        wide(jb.BestChallenger(), {"delta": 0.1, "tolerance": 0.05}),
        wide(jb.BestChallenger(), {"budget": 330, "question": jb.AboveThreshold(0.4)}),
        wide(jb.TopTwo("t3c"), {"delta": 0.1, "feedback_every": 1, "feedback_at": [60, 700, 1500]}),
        wide(jb.KLLUCB(), {"delta": [0.3, 0.01]}),
        wide(jb.UniformSampling(), {"delta": 0.1}),
        wide(jb.UCBE(), {"budget": 330}),
        wide(jb.SequentialHalving(), {"budget": 100, "feedback_every": 1}),
    ],
    ids=str,
)
def test_a_search_keeps_its_law_with_a_cap_inside_a_batch(strategy, options):
    options = {"feedback_every": 101, "max_rounds": 1500, "runs": 1500} | options
    leapt = jb.identify(COINS, strategy, leap=True, seed=1, **options)
    with enable_x64(True):  # in float32, an upper bound near 1 would tie with 1
        plain = jax.device_get(jb.identify(COINS, strategy, leap=False, **options))
    assert leapt.leapt and not plain.leapt and leapt.valid.all()
    np.testing.assert_array_equal(leapt.pulls.sum(-1), leapt.stopping_time)
    for name in ("stopping_time", "stopped", "correct", "answer"):
        assert_same_law(*(np.swapaxes(getattr(x, name), 0, 1) for x in (leapt, plain)))
    # A tracked share may be rounded the other way.
    found, expected = (np.asarray(x.pulls, float) for x in (leapt, plain))
    errors = np.sqrt((found.var(1) + expected.var(1)) / options["runs"])
    assert (abs(found.mean(1) - expected.mean(1)) <= 1 + 4.5 * errors).all()


@pytest.mark.parametrize(
    "policy",
    [
        slow(jb.IdentifyThenCommit(delta=0.2)),
        wide(jb.Floor(jb.ExploreThenCommit(20), 0.1)),
        wide(jb.IdentifyThenCommit(jb.KLLUCB(), 0.2)),
    ],
    ids=str,
)
def test_no_count_falls_inside_a_batch_and_records_change_no_run(policy):
    options = {"horizon": 300, "runs": 32, "feedback_at": LOOKS, "observe": pulls_of}
    each, few = (jb.simulate(COINS, policy, record=n, **options) for n in (300, 4))
    assert each.valid.all() and np.diff(each.observed, axis=-2).min() == 0
    assert (each.observed.sum(-1) == each.times).all()
    np.testing.assert_array_equal(each.observed[..., few.times - 1, :], few.observed)
    np.testing.assert_array_equal(each.means, few.means)


def pulls_of(run):
    return run.pulls


@pytest.mark.slow
def test_a_committed_policy_goes_on_receiving_its_batches():
    options = {"horizon": 10**18 + 5, "runs": 2, "feedback_every": 1000, "record": 1}

    def seen(run):
        return run.policy.stats.t, run.policy.memory.sweeps

    out = jb.simulate(jb.Bernoulli([1, 0]), jb.ExploreThenCommit(700), observe=seen, **options)
    assert [x.tolist() for x in out.observed] == [[[10**18]] * 2, [[700]] * 2]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_tracked_counts_are_exact_at_the_largest_horizon():
    arms, horizon = jb.Bernoulli([0.6, 0.5, 0.3]), 2**63 - 1
    options = {"horizon": horizon, "feedback_at": [10**9], "runs": 4, "record": 3}
    out = jb.simulate(arms, jb.TrackAndStop(tracking="C"), **options)
    assert out.valid.all() and (out.pulls.sum(-1) == horizon).all()
    np.testing.assert_allclose(out.pulls[0] / horizon, jb.optimal_weights(arms), atol=1e-3)


@pytest.mark.slow
def test_phases_spend_a_budget_that_rounds_could_not():
    arms, budget = jb.Gaussian([0, -1e-6, -1], sigma=1), 12 * 10**12
    out = jb.identify(arms, jb.SequentialHalving(), budget=budget, runs=4000)
    assert (out.pulls == [5 * 10**12, 5 * 10**12, 2 * 10**12]).all()
    # The last phase alone decides: Φ(−Δ √(n/2)) for n = 3 × 10¹².
    assert abs(out.error_rate - 0.11034) < 4 * np.sqrt(0.11 * 0.89 / 4000)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["fused", wide("scan")])
def test_looks_that_grow_reach_a_tiny_gap_in_the_time_that_its_scale_predicts(engine):
    """With a constant threshold and looks in one ratio, only the unit of time depends on Δ."""
    looks, gaps = np.ceil(1.01 ** np.arange(2800)).astype(int), np.array([[1e-2], [1e-4]])
    arms, strategy = jb.Gaussian(gaps * [0, -1, -2]), jb.TrackAndStop(threshold=constant)
    options = {"feedback_at": looks, "max_rounds": 10**12, "runs": 400, "engine": engine}
    out = jb.identify(arms, strategy, delta=0.05, **options)
    assert out.stopped.all() and out.correct.all() and np.isin(out.stopping_time, looks).all()
    assert_same_law(*(out.stopping_time * gaps**2))


def constant(setting, stats, delta):
    return 25.0


class Noisy(jb.IndexPolicy):
    def index(self, setting, stats, key):
        return stats.means + jax.random.uniform(key, stats.means.shape)


class Fewest(jb.StatsPolicy):
    def choose(self, setting, stats, memory, key):
        return jnp.argmin(stats.pulls), memory


class LateStart(jb.Uniform):
    def start(self, setting):
        return super().start(setting) + 1


@pytest.mark.parametrize(
    ("policy", "options", "cause"),
    [
        (jb.UCB(), {"delay": 3}, "a delay hands over"),
        (jb.UCBV(), {}, "UCBV reads variances"),
        (jb.SlidingWindow(jb.UCB(), 10), {}, "SlidingWindow learns from its rewards one by one"),
        (Noisy(), {}, "Noisy's index uses its key"),
        (jb.Floor(Fewest(), 0.1), {}, "Fewest has a choose of its own"),
        (LateStart(), {}, "LateStart has a start of its own"),
        (jb.TopTwo("t3c", "adaptive"), {"question": jb.TopArms(2)}, "T3C"),
    ],
    ids=str,
)
def test_an_obstacle_names_its_cause(policy, options, cause):
    with pytest.raises(ValueError, match=f"cannot leap, because .*{cause}"):
        jb.identify(COINS, policy, budget=100, feedback_every=10, leap=True, **options)


def test_too_many_batches_are_refused():
    with pytest.raises(ValueError, match="let feedback_at grow"):
        jb.simulate(COINS, jb.UCB(), horizon=10**18, feedback_every=1000)


class Broken(jb.IndexPolicy):
    def index(self, setting, stats, key):
        return jnp.log(stats.means - 0.1)


@pytest.mark.slow
def test_a_batch_with_no_arm_to_pull_clears_valid():
    arms = jb.Bernoulli([[1, 1], [1, 0]])
    out = jb.simulate(arms, Broken(), horizon=100, feedback_at=[50], runs=2)
    assert out.leapt and out.valid.tolist() == [[True] * 2, [False] * 2]
