"""When a job leaps, what a run that leapt depends on, and which jobs are refused."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit.core.options import Options
from jaxbandit.core.platforms import enable_x64
from jaxbandit.engine import machine
from jaxbandit.engine.leaps.base import Job
from jaxbandit.engine.leaps.choice import leaps_for

NORMAL, COINS = jb.Gaussian([0, -0.5]), jb.Bernoulli([0.6, 0.3])
LONGEST = 2**63 - 1


class Plain(jb.IndexPolicy):
    def index(self, setting, stats, key):
        return stats.means + 1 / stats.pulls


class Laplace(jb.Family):
    def sample(self, key):
        return self.means + jax.random.laplace(key)


def long_run(problem=NORMAL, horizon=10**18, runs=16, **options):
    return jb.simulate(problem, jb.UCB(), horizon=horizon, runs=runs, **options)


@pytest.mark.parametrize(
    ("policy", "horizon", "stops", "options", "leaps"),
    [
        (jb.UCB(), 10**7, False, {}, False),
        (jb.UCB(), 10**7 + 1, False, {}, True),
        (jb.UCB(), 10**8, False, {"leap": False}, False),
        (jb.UCB(), 100, False, {"leap": True}, True),
        (jb.UCB(), 100, False, {"feedback_at": [50]}, True),
        (jb.UCB(), 100, False, {"feedback_every": 50}, False),
        (jb.UCB(), 10**8, False, {"trace": True}, False),
        (Plain(), 10**8, False, {}, False),
        (jb.UniformSampling(), 2**31 - 1, True, {}, False),
        (jb.UniformSampling(), 2**31, True, {}, True),
        (jb.TrackAndStop(), 2**31, True, {}, False),
        (jb.TrackAndStop(), 100, True, {"feedback_at": [50]}, True),
    ],
)
def test_which_jobs_leap(policy, horizon, stops, options, leaps):
    job = Job(NORMAL, policy, Options(**options), horizon, stops)
    assert (leaps_for(job)[0] is not None) == leaps


@pytest.mark.parametrize("horizon", [1, 2, 3, 2**31, 2**53 + 1, 1e18, LONGEST])
def test_counts_are_exact(horizon):
    out = long_run(horizon=horizon, leap=True, record=1)
    assert out.leapt and out.valid.all() and out.times.tolist() == [int(horizon)]
    assert [sum(row) for row in out.pulls.tolist()] == [int(horizon)] * 16
    assert type(out.pulls) is type(out.regret) is np.ndarray and out.regret.dtype == np.float64
    np.testing.assert_array_equal(out.regret[:, 0], out.pulls[:, 1] / 2)


def test_an_integer_beside_a_float_keeps_its_digits():
    assert long_run(record=[1e3, 10**18 - 1]).times.tolist() == [1000, 10**18 - 1, 10**18]


@pytest.mark.parametrize("horizon", [2**63, 1e19, 10**30])
def test_a_longer_horizon_is_refused(horizon):
    with pytest.raises(ValueError, match=f"horizon is past the counters' limit of {LONGEST}"):
        long_run(horizon=horizon)


def test_a_run_depends_on_neither_records_nor_runs_nor_launches(monkeypatch):
    times = np.unique(np.geomspace(1, 10**18, 300).astype(np.int64))
    dense, final = (
        long_run(record=times, observe=lambda run: (run.t, run.pulls)),
        long_run(record=1),
    )
    np.testing.assert_array_equal(dense.means, final.means)
    assert (dense.observed[0] == times).all() and (dense.observed[1].sum(-1) == times).all()
    assert (np.diff(dense.observed[1], axis=1) >= 0).all()
    np.testing.assert_array_equal(dense.regret, dense.observed[1][..., 1] / 2)
    monkeypatch.setattr(machine, "rounds_in_a_launch", lambda *_: 7)
    later = long_run(record=times[::7], first_run=9, runs=3)
    np.testing.assert_array_equal(later.regret[:, :-1], dense.regret[9:12, ::7])
    np.testing.assert_array_equal(later.means, final.means[9:12])


def test_single_pulls_keep_their_rewards():
    """So the worse arm's mean is the same in runs that pull it equally often."""
    arguments = {"problem": jb.Gaussian([0, -4]), "horizon": 1000, "record": 1}
    leapt, plain = long_run(**arguments, leap=True), long_run(**arguments)
    same = leapt.pulls[:, 1] == np.asarray(plain.pulls[:, 1])
    assert same.sum() >= 8
    np.testing.assert_allclose(leapt.means[same, 1], np.asarray(plain.means)[same, 1], rtol=1e-5)


@pytest.mark.slow
def test_the_engines_agree():
    fused, scan = (long_run(engine=name, horizon=10**12, record=1) for name in ("fused", "scan"))
    assert (fused.engine, scan.engine) == ("fused", "scan")
    assert np.mean(fused.regret == scan.regret) > 0.8


def test_a_trace_in_32_bits_gives_floats_that_cannot_wrap():
    def play(means):
        out = long_run(jb.Gaussian(means), record=1)
        return out.regret, out.pulls, out.times

    regret, pulls, times = jax.jit(play)(jnp.array([0, -0.5]))
    chex.assert_type([regret, pulls, times], jnp.float32)
    np.testing.assert_array_equal(regret, long_run(record=1).regret)
    np.testing.assert_allclose(pulls.sum(-1), 1e18, rtol=1e-6)
    np.testing.assert_allclose(times, [1e18], rtol=1e-6)


@pytest.mark.slow
def test_a_trace_in_64_bits_keeps_the_counts():
    with enable_x64(True):
        play = jax.vmap(lambda means: long_run(jb.Gaussian(means), record=1).pulls)
        pulls = np.asarray(jax.jit(play)(jnp.array([[0, -0.5], [0, -1]])))
    np.testing.assert_array_equal(pulls[0], long_run(record=1).pulls)


def test_a_cap_past_32_bits_needs_no_leap():
    found, expected = (
        jb.identify(COINS, jb.TrackAndStop(), delta=0.1, runs=16, max_rounds=cap)
        for cap in (LONGEST, 10**6)
    )
    assert not found.leapt and found.stopping_time.dtype == np.int64
    assert np.mean(found.stopping_time == np.asarray(expected.stopping_time)) > 0.8


OBSTACLES = [
    (COINS, Plain(), {}, "Plain decides each round afresh"),
    (COINS, jb.Exp3(), {}, "Exp3 decides each round afresh"),
    (COINS, jb.UCB(), {"delay": 5}, "delay"),
    (COINS, jb.UCB(), {"variances": True}, "variances"),
    (COINS, jb.UCB(), {"observe": lambda run: run.means}, "observe reads more than t and pulls"),
    (
        COINS,
        jb.ExploreThenCommit(5),
        {"observe": lambda run: run.policy.stats.pulls, "record": 1, "delay": 3},
        "observe reads",
    ),
    (Laplace([0.0, 1.0]), jb.UCB(1), {}, "Laplace does not define sample_sum"),
    (jb.Piecewise(jb.Bernoulli([[0.3, 0.7], [0.7, 0.3]]), [0, 9]), jb.UCB(), {}, "arms .* change"),
]


@pytest.mark.parametrize(("problem", "policy", "options", "cause"), OBSTACLES)
def test_an_obstacle_is_named(problem, policy, options, cause):
    with pytest.raises(ValueError, match=f"cannot leap, because.*{cause}"):
        jb.simulate(problem, policy, horizon=1000, leap=True, **options)
    with pytest.raises(ValueError, match=f"days or more.*{cause}"):
        jb.simulate(problem, policy, horizon=10**18, **options)


@pytest.mark.parametrize(
    ("problem", "policy", "options", "cause"),
    [
        (jb.Gaussian([[0, -1], [0, 0]]), jb.UCB(), {}, "best arms tie"),
        (jb.Bernoulli([1, 1]), jb.Thompson(), {}, "best arms tie"),
        (NORMAL, jb.UCB(), {"leap": False}, "leap=False plays every round"),
        (NORMAL, jb.ExploreThenCommit(9), {"leap": False}, "leap=False plays every round"),
        (NORMAL, jb.UCB(), {"feedback_every": 1000}, "let feedback_at grow"),
    ],
)
def test_a_job_of_days_is_refused(problem, policy, options, cause):
    with pytest.raises(ValueError, match=f"days or more.*{cause}"):
        jb.simulate(problem, policy, horizon=10**18, **options)


@pytest.mark.parametrize("means", [[0, -1e-7], [0, 0]])
def test_so_is_a_search_of_days(means):
    with pytest.raises(ValueError, match=r"days or more.*TrackAndStop decides each round afresh"):
        jb.identify(jb.Gaussian(means), jb.TrackAndStop(), delta=0.05, max_rounds=10**18)


@pytest.mark.parametrize("family", [jb.Gaussian(sigma=1), jb.Bounded(-1, np.array([1, 2]))])
def test_the_estimate_follows_a_wide_assumption(family):
    rare = jb.Bernoulli([1e-6, 2e-6])
    with pytest.raises(ValueError, match=r"days or more.*Thompson keeps to no arm"):
        jb.simulate(rare, jb.Thompson(family=family), horizon=10**18)


@pytest.mark.filterwarnings("ignore:an error rate")
def test_the_estimate_follows_a_narrow_assumption():
    assert jb.simulate(jb.Gaussian([0, 0]), jb.UCB(sigma=0), horizon=10**18, runs=4).valid.all()
    hasty = jb.UniformSampling(family=jb.Gaussian(sigma=1e-7))
    options = {"delta": 0.1, "max_rounds": 10**18, "runs": 4, "leap": False}
    assert jb.identify(jb.Gaussian([0, -1e-7]), hasty, **options).stopped.all()


def test_ties_under_jit_are_refused_or_clear_valid():
    def valid(means):
        return long_run(jb.Gaussian(means), record=1).valid

    assert not jax.jit(valid)(jnp.zeros(2)).any()
    with pytest.raises(ValueError, match="best arms tie"):
        jax.jit(lambda: valid([0, 0]))()


def test_leap_is_a_flag():
    with pytest.raises(TypeError, match="leap must be True or False"):
        long_run(leap="no")
