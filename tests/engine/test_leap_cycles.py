"""Leaps for round robin, against plain rounds, and against closed forms."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from leap_support import assert_leaps_keep_the_law, assert_same_law
from scipy import stats

import jaxbandit as jb
from jaxbandit.core.options import Options
from jaxbandit.core.precision import using_64_bits
from jaxbandit.engine.leaps.base import Job
from jaxbandit.engine.leaps.choice import leaps_for
from jaxbandit.engine.round import Lane, play_round, start_run

pytestmark = pytest.mark.filterwarnings("ignore::jaxbandit.core.errors.ResultWarning")

LONGEST = 2**63 - 1
COINS = jb.Bernoulli([[0.5, 0.4], [0.3, 0.7], [0.5, 0.5], [1, 0], [1, 1], [0, 0], [0.02, 0]])
PAIRS = {
    "bernoulli": COINS,
    # Sums of 0.25 are exact. Other constants that tie are told apart by their rounding alone.
    "gaussian": jb.Gaussian([[0, -0.1], [0, 0], [0.25, 0.25]], sigma=[[1, 2], [1, 1], [0, 0]]),
    "poisson": jb.Poisson([[0.5, 0.6], [0.1, 0], [0.5, 0.5]]),
    "exponential": jb.Exponential([[0.5, 0.6], [0.5, 0.5]]),
}
POLICIES = {
    "fixed": jb.ExploreThenCommit(40),
    "adaptive": jb.AdaptiveETC(sigma=0.5),
    "sequential": jb.SequentialETC(0.1, sigma=0.5),
    "known gap": jb.KnownGap(0.55, 0.1),
    "identify": jb.IdentifyThenCommit(jb.UniformSampling(threshold="heuristic"), delta=0.2),
}


def cases(names, quick=(), slow=()):
    """The others are exhaustive."""
    marks = {name: [pytest.mark.slow, pytest.mark.exhaustive] for name in names}
    marks |= dict.fromkeys(slow, pytest.mark.slow) | dict.fromkeys(quick, ())
    return [pytest.param(name, marks=mark, id=str(name)) for name, mark in marks.items()]


@pytest.mark.parametrize(
    "case",
    cases(
        itertools.product(PAIRS, POLICIES),
        quick=[("bernoulli", "known gap")],
        slow=[("bernoulli", name) for name in POLICIES] + [(name, "adaptive") for name in PAIRS],
    ),
)
def test_regret_and_pulls_keep_their_law(case):
    assert_leaps_keep_the_law(PAIRS[case[0]], POLICIES[case[1]], horizon=3001)


def _heuristic(rule=jb.LikelihoodStopping, **fields):
    """Its low threshold makes errors common enough to compare."""
    return jb.Strategy(sampling=jb.Uniform(), stopping=rule("heuristic"), **fields)


_BELLS = jb.Gaussian([[0, -0.15, -0.3], [0, 0, -0.2]], sigma=[1, 2, 0.5])
_TRIPLES = jb.Bernoulli([[0.5, 0.4, 0.45], [1, 0, 0.9], [1, 1, 0], [0.5, 0.5, 0.5]])
SEARCHES = {
    "best arm": (_BELLS, _heuristic(), {}),
    "default": (_TRIPLES, jb.UniformSampling(), {}),
    "intervals": (_TRIPLES, _heuristic(jb.ConfidenceStopping), {}),
    "tolerance": (_BELLS, jb.UniformSampling(), {"tolerance": 0.3}),
    "top": (jb.Poisson([1, 1.2, 0, 1.1]), _heuristic(), {"question": jb.TopArms(2)}),
    "control": (
        _BELLS,
        _heuristic(jb.ConfidenceStopping),
        {"question": jb.BeatsControl(1), "tolerance": 0.2},
    ),
    "level": (
        jb.Exponential([1, 1.3]),
        jb.UniformSampling(),
        {"question": jb.AboveThreshold(1.15)},
    ),
    "data": (jb.Empirical([[0, 1, 5], [1, 2, 5]]), _heuristic(family=jb.Bounded(0, 5)), {}),
}


@pytest.mark.filterwarnings("ignore:.*tie")
@pytest.mark.parametrize("name", cases(SEARCHES, ["best arm"], ["default", "control", "data"]))
def test_stopping_times_and_answers_keep_their_law(name):
    problem, strategy, asked = SEARCHES[name]
    options = {"delta": [0.9, 0.1], "max_rounds": 8000, "runs": 1500} | asked
    leapt = jb.identify(problem, strategy, leap=True, seed=1, **options)
    plain = jb.identify(problem, strategy, leap=False, seed=2, **options)
    assert leapt.leapt and leapt.valid.all() and leapt.stopped.any()
    assert (leapt.pulls.sum(-1) == leapt.stopping_time).all()
    assert np.isin(leapt.pulls[..., :1] - leapt.pulls, (0, 1)).all()
    for field in ("stopping_time", "stopped", "correct"):
        assert_same_law(*(np.moveaxis(getattr(x, field), -2, 0) for x in (leapt, plain)))


QUESTIONS = {
    "best arm": {},
    "top": {"question": jb.TopArms(2), "tolerance": 0.4},
    "control": {"question": jb.BeatsControl(1), "tolerance": 0.4},
    "level": {"question": jb.AboveThreshold(0.1), "tolerance": 0.4},
}


@pytest.mark.parametrize("rule", [jb.LikelihoodStopping("heuristic"), jb.ConfidenceStopping()])
@pytest.mark.parametrize("name", cases(QUESTIONS, slow=["best arm", "control"]))
def test_a_box_that_is_called_safe_holds_no_state_that_stops(rule, name):
    """Wide boxes, in which the answer often changes, and points at and between their corners."""
    rng, boxes = np.random.default_rng(0), 4000
    means, pulls = rng.normal(0, 0.5, (boxes, 3)), rng.integers(20, 400, (boxes, 1)).repeat(3, 1)
    low, high = (means + sign * rng.exponential(0.4, (boxes, 3)) for sign in (-1, 1))
    shares = np.array(list(itertools.product([0, 0.5, 1], repeat=3)))

    def tried(means, pulls, low, high):
        def at(means, more):
            return jb.Stats((pulls + more).sum(), pulls + more, means * (pulls + more))

        def stops(share, more):
            return rule(setting, at(low + share * (high - low), more), 0.1)

        found = [jax.vmap(stops, (0, None))(shares, more).any() for more in (0, 30)]
        may_stop = rule._may_stop(setting, at(means, 0), 0.1, at(low, 30), at(high, 30))
        return may_stop, jnp.any(jnp.array(found))

    with using_64_bits():
        family = jb.Gaussian(sigma=[1, 3, 2])
        setting = jb.Setting(3, family, **QUESTIONS[name])
        may_stop, stops = map(np.asarray, jax.jit(jax.vmap(tried))(means, pulls, low, high))
    assert stops.sum() > 100 and (~may_stop).sum() > 50
    assert not (stops & ~may_stop).any()


@pytest.mark.parametrize("engine", ["fused", "scan"])
def test_round_robin_counts_every_round_to_the_last(engine):
    problem, times = jb.Gaussian([0, -1, -2]), [1, 2, 10**18 + 1, LONGEST]
    out = jb.simulate(
        problem,
        jb.Uniform(),
        horizon=LONGEST,
        runs=400,
        record=times,
        engine=engine,
        observe=lambda run: run.pulls,
    )
    assert out.observed[0].tolist() == [[(t + 2 - arm) // 3 for arm in range(3)] for t in times]
    assert stats.kstest(out.means[:, 0] * np.sqrt(LONGEST / 3), "norm").pvalue > 1e-4


def test_a_budget_has_the_error_rate_of_its_formula():
    budgets = np.array([10**10, 4 * 10**10])
    out = jb.identify(jb.Gaussian([0, -2e-5]), jb.UniformSampling(), budget=budgets, runs=4000)
    expected = stats.norm.sf(2e-5 * np.sqrt(budgets / 4))
    assert (abs(out.error_rate - expected) < 4 * np.sqrt(expected / 4000)).all()


def test_explore_then_commit_has_its_closed_form_at_a_quintillion():
    gap, horizon, lengths = 1e-8, 10**18, np.array([10**9, 10**16, 4 * 10**16, 10**18])
    problem = jb.Gaussian([0, -gap])
    out = jb.simulate(problem, jb.ExploreThenCommit(lengths), horizon=horizon, runs=4000, record=1)
    assert (out.pulls.min(-1) == np.minimum(lengths, horizon // 2)[:, None]).all()
    expected = jb.theory.etc_regret(problem, pulls_per_arm=lengths, horizon=horizon)
    assert (abs(out.mean_regret - expected[:, None]) <= 4 * out.stderr + 1).all()


def test_a_sequential_test_has_the_errors_and_the_length_of_walds_formulas():
    """With a gap of 10⁻⁴ the overshoot is nothing, so the Brownian formulas are exact."""
    gap, horizon, runs = 1e-4, 10**18, 4000
    policy = jb.SequentialETC(1e-7, sigma=0.01)  # whose bar is low enough for errors to show
    bar = 0.01**2 * np.log(horizon * (1e-7 / 0.01) ** 2) / 1e-7
    out = jb.simulate(jb.Gaussian([0, -gap]), policy, horizon=horizon, runs=runs, record=1)
    wrong, sweeps = 1 / (1 + np.exp(gap * bar)), out.pulls.min(-1)
    assert abs((out.recommended == 1).mean() - wrong) < 4 * np.sqrt(wrong / runs)
    assert abs(sweeps.mean() - bar / gap * (1 - 2 * wrong)) < 4 * sweeps.std() / np.sqrt(runs)


@pytest.mark.parametrize("name", cases(POLICIES, slow=["adaptive", "known gap", "identify"]))
def test_a_run_does_not_depend_on_its_records_its_company_or_its_engine(name):
    problem, options = jb.Gaussian([0.55, 0.5]), {"horizon": 10**12 + 1}
    out = jb.simulate(problem, POLICIES[name], runs=8, record=1, **options)
    times = [1, 7, 100, 1001, 10**6]
    other = jb.simulate(problem, POLICIES[name], runs=5, record=times, engine="scan", **options)
    assert (other.pulls == out.pulls[:5]).all()
    assert (np.diff(other.regret) >= 0).all()


def test_only_jobs_that_would_take_days_are_refused():
    tied, long = jb.Gaussian([0, 0]), {"horizon": 10**18, "runs": 4}
    with pytest.raises(ValueError, match="days or more: leap=False"):
        jb.simulate(tied, jb.AdaptiveETC(), leap=False, **long)
    assert jb.simulate(tied, jb.SequentialETC(1), delay=1, **long).pulls.min(-1).max() < 10**5
    assert jb.simulate(tied, jb.Greedy(), **long).valid.all()


@pytest.mark.parametrize("name", cases(POLICIES, slow=["adaptive", "known gap"]))
def test_tied_and_constant_arms_reach_a_quintillion(name):
    """0.5 is on KnownGap's bar, and sums of 0.7 are rounded."""
    problem = jb.Gaussian([[0.5, 0.5], [0.6, 0.6], [0.7, 0.7], [0, 0]], sigma=[[1], [1], [0], [0]])
    out = jb.simulate(problem, POLICIES[name], horizon=10**18, runs=2)
    assert out.valid.all() and (out.pulls.sum(-1) == 10**18).all()
    assert name == "fixed" or (out.pulls[3] == 10**18 // 2).all()


@pytest.mark.parametrize("name", cases(POLICIES, slow=["fixed", "known gap"]))
def test_a_run_goes_on_from_a_pause_inside_a_sweep(name):
    """Constant arms leave nothing to chance, so plain rounds must give the same state."""
    with using_64_bits():
        problem, policy = jb.Gaussian([0.45, 0.4], sigma=[0, 0]), POLICIES[name]
        if name == "identify":
            policy = policy.replace(family=jb.Gaussian(sigma=0.2))
        leaps, _ = leaps_for(Job(problem, policy, Options(leap=True), 10**6, stops=False))
        lane = Lane(problem, policy, (np.uint32(0), np.uint32(1)), np.int64(10**6))
        lane = lane._replace(planned=lane.horizon)
        step = jax.jit(lambda run, lane: leaps.step(run, lane, lane.horizon)[0])
        run = leaps.start(plain := start_run(lane))
        for pause in (3, 10, 11, 57, 300, 901):
            lane = lane._replace(horizon=np.int64(pause))
            while run.stats.t < pause:
                run = step(run, lane)
            while plain.stats.t < pause:
                plain = play_round(plain, lane)[0]
            found, expected = (jax.tree.leaves((x.stats.pulls, x.memory)) for x in (run, plain))
            assert all(map(np.array_equal, found, expected))


class _Hasty(jb.UniformSampling):
    def should_stop(self, setting, state, delta=None):
        return state.stats.t == 7


class _Worst(jb.Question):
    def answer(self, means):
        return jnp.arange(len(means)) == jnp.argmin(means)

    def pairs(self, answer):
        return jb.Pairs(jnp.arange(len(answer)), jnp.argmax(answer), needed=~answer)


@pytest.mark.parametrize(
    ("strategy", "question", "obstacle"),
    [
        (_Hasty(), None, "_Hasty is a subclass"),
        (jb.UniformSampling(stopping=lambda setting, stats, delta: stats.t == 7), None, "rule of"),
        (jb.UniformSampling(threshold=lambda setting, stats, delta: 3.0), None, "threshold of"),
        (jb.UniformSampling(family=jb.UnknownVariance()), None, "reads variances"),
        (jb.UniformSampling(), _Worst(), "the answer to _Worst"),
    ],
)
def test_what_could_stop_inside_a_block_is_named(strategy, question, obstacle):
    with pytest.raises(ValueError, match=f"cannot leap, because .*{obstacle}"):
        jb.identify(jb.Gaussian([0, -1]), strategy, delta=0.1, question=question, leap=True)


def test_a_subclass_that_commits_plays_rounds_until_it_does():
    class Early(jb.ExploreThenCommit):
        may_commit = True

        def _has_explored(self, setting, stats, sweeps):
            return sweeps >= 3

    out = jb.simulate(jb.Bernoulli([1, 0]), Early(10**6), horizon=10**18, runs=1)
    assert out.pulls.tolist() == [[10**18 - 3, 3]]
