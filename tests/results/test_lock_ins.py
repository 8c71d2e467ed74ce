"""An error bar covers the true mean regret, however rarely a policy locks in on a wrong arm."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from result_cases import RUNS, regret_result, stopping_result
from scipy import stats

import jaxbandit as jb
from jaxbandit.cli import main
from jaxbandit.core.options import Options
from jaxbandit.core.precision import using_64_bits
from jaxbandit.engine.batch import Batch
from jaxbandit.results.lock_ins import Seen, lock_in, stderr_floor

PULLS = np.array([10, 60, 100, 150, 200, 400])
ROUNDS = np.array([150, 1000, 10**7])
ARMS = jb.Gaussian([0.0, -0.5])


def without_lock_ins(problem, policy, horizon=10**6, runs=1000, **options):
    """As if every run had had a regret of 1. It takes no simulation."""
    batch = Batch(problem, policy, Options(runs=runs, **options), horizon=horizon)
    shape = (*batch.shape, runs)
    best = np.asarray(batch.problem.means).argmax(-1)
    return dataclasses.replace(
        regret_result(),
        pulls=None,
        _means=None,
        problem=batch.problem,
        times=np.array([horizon], np.int32),
        regret=np.ones((*shape, 1), np.float32),
        recommended=np.broadcast_to(best[..., None], shape),
        valid=np.ones(shape, bool),
        _lock_in=lock_in(policy, batch),
    )


def commitment_regret(pulls, rounds):
    wrong = stats.norm.cdf(-0.5 * np.sqrt(pulls / 2))
    return 0.5 * (np.minimum(pulls, rounds / 2) + np.maximum(rounds - 2 * pulls, 0) * wrong)


def committed(pulls):
    return jb.simulate(ARMS, jb.ExploreThenCommit(pulls), horizon=10**7, record=ROUNDS)


@pytest.fixture(scope="module")
def out():
    return committed(PULLS)


def test_the_error_covers_wrong_commitments_at_every_round(out):
    truth = commitment_regret(PULLS[:, None], ROUNDS)
    assert_allclose(truth[2:5, -1], [1067, 112, 101], atol=0.6)
    assert np.all(abs(out.mean_regret - truth) <= 4 * out.stderr + 1e-6 * truth)


def test_it_is_the_sample_error_where_they_are_common_impossible_or_negligible(out):
    assert_allclose(out.stderr[0], stats.sem(out.regret[0]), rtol=1e-5)
    assert not out.stderr[2:, 0].any() and not out.stderr[-1].any()
    assert out.stderr[4, -1] < 2


def test_a_paired_difference_covers_them(out):
    value, stderr = out.difference(committed(PULLS + 1))
    truth = commitment_regret(PULLS[:, None] + [[[0]], [[1]]], ROUNDS)
    assert np.all(abs(value - (truth[0] - truth[1])) <= 4 * stderr + 1e-4)


def test_pooled_instances_cover_them():
    arms = jb.Gaussian(np.tile(ARMS.means, (1000, 1)))
    pooled = without_lock_ins(arms, jb.ExploreThenCommit(100), runs=1).pool()
    assert_allclose(pooled.stderr, without_lock_ins(ARMS, jb.ExploreThenCommit(100)).stderr, 1e-3)


def test_no_winner_is_marked_that_unseen_runs_could_overturn(out):
    data = out.to_xarray(means=False).rename(batch_0="policy").assign_coords(policy=PULLS)
    for some in (data, data.drop_dims("run")):
        undecided = jb.table(some.sel(policy=[10, 100, 150, 200]))
        assert not undecided.to_pandas()["near_best"].any() and "textbf" not in undecided.to_latex()
        decided = jb.table(some.sel(policy=[10, 200, 400])).to_pandas()
        assert decided["marked"].tolist() == [False, True, False]
    assert f"regret 50 ± {out.stderr[2, -1]:.4g}" in str(out)


def test_a_tie_has_no_winner():
    table = jb.table({"a": regret_result(), "b": regret_result()})
    assert not table.to_pandas()["marked"].any() and "*" not in str(table)


@pytest.mark.parametrize(("errors", "marked"), [(0, False), (4, False), (20, True)])
def test_no_error_seen_is_not_a_rate_of_exactly_zero(errors, marked):
    results = {
        label: dataclasses.replace(stopping_result(delta=0.1), delta=None, budget=np.array(50))
        for label in "ab"
    }
    results["b"].correct[:errors] = False
    assert_allclose(results["a"].stderr, 3 / RUNS)
    assert jb.table(results).to_pandas()["near_best"].tolist() == [marked, False]


def binomial_commitment(best, other, pulls):
    wins = np.arange(pulls + 1)
    ahead = stats.binom.sf(wins, pulls, other) + stats.binom.pmf(wins, pulls, other) / 2
    return stats.binom.pmf(wins, pulls, best) @ ahead


class Undeclared(jb.Family):
    def sample(self, key):
        return self.means + jax.random.normal(key)


FAR = jb.Gaussian([0.0, -4.0])
# That the best arm's first reward is below the other's mean, which shuts it out for good.
SHUT_OUT = stats.norm.cdf(-4)
ETC = jb.ExploreThenCommit(50)
COINS = binomial_commitment(0.7, 0.3, 50)
# Each lock-in's probability, and the gap that it costs in a round.
LOCK_INS = {
    "Greedy": (FAR, jb.Greedy(), SHUT_OUT, 4),
    "no epsilon": (FAR, jb.EpsilonGreedy(0), SHUT_OUT, 4),
    "a tiny epsilon": (FAR, jb.EpsilonGreedy(1e-9), SHUT_OUT, 4),
    "a cold Softmax": (FAR, jb.Softmax(1e-4), SHUT_OUT, 4),
    "no bonus": (FAR, jb.UCB(0), SHUT_OUT, 4),
    "a small bonus": (ARMS, jb.UCB(0.6), stats.norm.cdf(-0.5 - 0.6 * np.log(1e12) ** 0.5), 0.5),
    "no assumed noise": (FAR, jb.KLUCB(family=jb.Gaussian(sigma=1e-4)), SHUT_OUT, 4),
    "a floor": (FAR, jb.Floor(jb.Greedy(), 1e-9), SHUT_OUT, 4),
    "a window": (FAR, jb.SlidingWindow(jb.Greedy(), 1000), SHUT_OUT / 1000, 4),
    "no discount": (FAR, jb.Discounted(jb.Greedy(), 1), SHUT_OUT, 4),
    "too low a best mean": (FAR, jb.KnownGap(-4, 4), SHUT_OUT, 4),
    "a user's family": (Undeclared([0.0, -3.0]), jb.Greedy(), stats.norm.cdf(-3), 3),
    "a third arm": (jb.Gaussian([0, -1e-6, -0.8]), ETC, 1.3e-6, 0.8),
    "Bernoulli": (jb.Bernoulli([0.7, 0.3]), ETC, COINS, 0.4),
    "Poisson": (jb.Poisson([2.0, 1.0]), ETC, stats.skellam.cdf(-1, 100, 50), 1),
    "Exponential": (jb.Exponential([2.5, 1.0]), ETC, stats.f.sf(2.5, 100, 100), 1.5),
    "data": (jb.Empirical([[0] * 3 + [1] * 7, [0] * 7 + [1] * 3]), ETC, COINS, 0.4),
    "counts": (jb.Empirical.from_counts([0, 1], [[7, 3], [3, 7]]), ETC, COINS, 0.4),
    "a floor on ETC": (jb.Bernoulli([0.7, 0.3]), jb.Floor(ETC, 1e-12), COINS, 0.4),
    # Wald's approximation, with Siegmund's correction for the overshoot.
    "SequentialETC": (ARMS, jb.SequentialETC(0.5), np.exp(-0.583 * 0.5**0.5) / 2.5e5, 0.5),
}


@pytest.mark.parametrize(
    ("problem", "policy", "probability", "gap"), LOCK_INS.values(), ids=LOCK_INS
)
def test_an_unseen_lock_in_is_within_the_error(problem, policy, probability, gap):
    stderr = without_lock_ins(problem, policy).stderr
    assert stderr / 100 < probability * gap * 10**6 < 4 * stderr


def test_rewards_that_come_late_do_not_inform_a_commitment():
    stderr = without_lock_ins(ARMS, jb.ExploreThenCommit(300), delay=400).stderr
    assert stderr / 2 < commitment_regret(100, 10**6) - 50 < 4 * stderr


@pytest.mark.parametrize(
    ("problem", "policy"),
    [
        *((FAR, x) for x in (jb.UCB(), jb.UCB(1), jb.EpsilonGreedy(), jb.KnownGap(0, 4))),
        *((jb.Gaussian([0.0, -30.0]), x) for x in (jb.Greedy(), jb.AdaptiveETC())),
        (Undeclared([0.0, -3.0]), jb.UCB(1)),
        (jb.Gaussian([0.0, 0.0]), jb.Greedy()),
        (jb.Gaussian([0.0, -1.0], 0), jb.Greedy()),
        (jb.Bernoulli([1.0, 0.0]), jb.Greedy()),
        (jb.Empirical([[2, 3], [0, 1]]), jb.Greedy()),
    ],
)
def test_other_policies_and_harmless_arms_keep_the_sample_error(problem, policy):
    assert without_lock_ins(problem, policy).stderr == 0


def test_lock_ins_that_many_runs_show_keep_the_sample_error():
    out = without_lock_ins(jb.Bernoulli([0.9, 0.7, 0.1]), jb.Greedy(), runs=100)
    assert out.stderr > 0
    assert dataclasses.replace(out, recommended=np.arange(100) // 80).stderr == 0


@pytest.mark.parametrize("case", ["a window", "SequentialETC", "data"])
def test_the_error_is_the_same_under_jit_and_vmap(case):
    out = without_lock_ins(*LOCK_INS[case][:2])
    assert_allclose(jax.jit(lambda out: out.stderr)(out), out.stderr, rtol=1e-3)
    if case != "data":
        twice = jax.tree.map(lambda x: np.stack([x, x]), out)
        assert_allclose(twice.stderr, [out.stderr] * 2, rtol=1e-5)


@pytest.mark.slow
def test_greedy_on_arms_far_apart():
    out = jb.simulate(FAR, jb.Greedy(), horizon=10**5)
    assert out.mean_regret[-1] < 4.1 and out.stderr[-1] / 10 < 7.3 - 4.1 < 4 * out.stderr[-1]


@pytest.mark.slow
@pytest.mark.parametrize("family", [jb.Bernoulli, jb.Gaussian, jb.Poisson])
def test_the_default_thresholds_are_no_lower_than_the_bound_takes_them(family):
    arms, strategy = family([0.6, 0.4]), jb.UniformSampling()
    model = without_lock_ins(arms, jb.IdentifyThenCommit(strategy, delta=0.5))._lock_in.model
    setting = jb.Setting(2, arms.family, delta=0.5)
    for n in (1, 100, 10**5):
        threshold = strategy.evidence(setting, strategy.from_totals(setting, [n, n], [n, 0]))[1]
        assert threshold + 1e-4 > model.evidence + min(np.log(model.growth * n), 8)


class Swapping(jb.Environment):
    def at(self, t):
        return jb.Gaussian(jnp.where(t < 500, jnp.array([0.0, -3.0]), jnp.array([-9.0, 0.0])))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("problem", "policy"),
    [
        (jb.Gaussian([0.0, -1.0]), jb.AdaptiveETC(0.8)),
        (jb.Gaussian([0.0, -2.0]), jb.IdentifyThenCommit(jb.UniformSampling(), delta=0.1)),
        (Swapping(), jb.ExploreThenCommit(2)),
    ],
)
def test_each_of_many_experiments_covers_the_mean_of_all(problem, policy):
    many = jb.simulate(problem, policy, horizon=2000, runs=50_000, record=[4, 10, 100], seed=1)
    truth = many.mean_regret
    for runs in np.split(np.arange(many.runs), 100):
        by_run = {x: np.asarray(getattr(many, x))[runs] for x in ("regret", "valid", "recommended")}
        one = dataclasses.replace(many, **by_run)
        assert np.all(abs(np.subtract(one.mean_regret, truth)) <= 4 * np.asarray(one.stderr))


@pytest.mark.slow
def test_a_sweep_and_the_command_give_the_same_errors(out, capsys):
    policies = {str(n): jb.ExploreThenCommit(n) for n in PULLS}
    data = jb.sweep(ARMS, policies, horizon=10**7, record=ROUNDS, progress=False)
    assert_allclose(data.stderr, out.stderr, rtol=1e-5)
    assert_array_equal(data.few_lock_ins, [False, False, True, True, True, False])
    assert not jb.table(data).to_pandas()["near_best"].any()
    line = "regret --family gaussian --means 0,-0.5 --horizon 10000000 --record 3"
    assert main([*line.split(), "--policy=etc:pulls_per_arm=100"]) == 0
    assert f"50 ± {out.stderr[2, -1]:.0f}" in capsys.readouterr().out


def floor_of(policy, horizon, traced=False, problem=ARMS, **options):
    """For 1,000 runs that each had a regret of 1."""
    with using_64_bits():
        batch = Batch(problem, policy, Options(**options), horizon=horizon)
        risk, seen = lock_in(policy, batch), Seen(np.ones(1), np.zeros(()), np.zeros(()))

    def floor(risk, seen):
        return stderr_floor(risk, batch.problem, np.array([horizon]), seen, 1000)

    return float((jax.jit(floor) if traced else floor)(risk, seen)[0])


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("policy", [jb.ExploreThenCommit(200), jb.Greedy()])
def test_a_lock_in_costs_every_round_of_any_horizon(policy, traced):
    problem = jb.Gaussian([0.0, -5.0]) if isinstance(policy, jb.Greedy) else ARMS
    short = floor_of(policy, 10**7, problem=problem)
    assert short > 0
    long = floor_of(policy, 2**63 - 1, traced, problem)
    assert long / 2.0**63 == pytest.approx(short / 1e7, rel=0.01)


def test_a_commitment_knows_what_has_arrived_by_the_last_look():
    def floor(pulls, **options):
        return floor_of(jb.ExploreThenCommit(pulls), 10**7, **options)

    assert floor(200, feedback_at=[100, 300, 5000]) == pytest.approx(floor(150), rel=1e-3)
    assert floor(200, feedback_at=[400], delay=100) == pytest.approx(floor(150), rel=1e-3)
    assert floor(20, feedback_at=[300]) == pytest.approx(floor(150), rel=1e-3)


def test_looks_survive_pooling():
    arms, policy = jb.Gaussian(np.tile([0.0, -5.0], (3, 1))), jb.Greedy()
    late, prompt = (without_lock_ins(arms, policy, feedback_at=x) for x in ([10**5], None))
    assert late.pool().stderr > prompt.pool().stderr > 0
