"""The rounds after a commitment are skipped, and nothing but the time shows it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from engine_support import both_engines

import jaxbandit as jb
from jaxbandit.engine import steppers

PROBLEM = jb.Gaussian([[0.0, -0.5], [0.3, 0.4]], sigma=[1.0, 2.0])


def adaptive(problem=PROBLEM, **options):
    return jb.simulate(problem, jb.AdaptiveETC(), horizon=300, runs=32, record=5, **options)


def assert_same_results(found, played):
    np.testing.assert_array_equal(found.pulls, played.pulls)
    np.testing.assert_array_equal(found.recommended, played.recommended)
    np.testing.assert_allclose(found.regret, played.regret, rtol=1e-6)
    np.testing.assert_allclose(found.means, played.means, atol=1e-6)


@both_engines
def test_the_results_are_those_of_playing_every_round(engine, monkeypatch):
    monkeypatch.setattr(steppers, "_DRAWS_BETWEEN_INTERRUPTS", 64 * 70)
    played = adaptive(engine="fused", observe=time_played)
    assert np.ptp(played.pulls.min(axis=-1)) > 50  # runs commit at very different times
    assert_same_results(adaptive(engine=engine), played)


def time_played(run):
    return run.t


@pytest.mark.slow
def test_with_late_feedback():
    assert_same_results(adaptive(feedback_every=7), adaptive(feedback_every=7, observe=time_played))


@pytest.mark.exhaustive
def test_the_means_can_be_read_inside_and_outside_transformations():
    plain, alone = adaptive(), adaptive().means
    np.testing.assert_allclose(jax.jit(lambda: plain.means)(), alone, atol=1e-6)
    np.testing.assert_array_equal(plain.means, alone)  # no tracer was kept
    stacked = jax.vmap(lambda seed: adaptive(seed=seed))(np.zeros(1, int))
    np.testing.assert_allclose(stacked.means[0], alone, atol=1e-6)


def test_two_billion_rounds_need_not_be_played():
    problem, horizon = jb.Bernoulli([0.0, 1.0]), 2 * 10**9
    out = jb.simulate(problem, jb.ExploreThenCommit(5), horizon=horizon, runs=4096)
    assert (out.pulls == np.array([5, horizon - 5])).all() and (out.regret == 5).all()
    assert "means" not in out.to_xarray(means=False)
    assert jb.plots.regret_curves(out).lines


@pytest.mark.slow
def test_runs_that_never_commit_are_left_as_they_are():
    problem, policy = jb.Bernoulli([[0.5, 0.5], [0.9, 0.1]]), jb.SequentialETC([0.2, 0.8])
    options = {"horizon": 100, "runs": 32, "record": 5}
    played = jb.simulate(problem, policy, observe=time_played, **options)
    assert (played.pulls[0] == 50).any() and not (played.pulls[1] == 50).any()
    assert_same_results(jb.simulate(problem, policy, **options), played)


@pytest.mark.slow
def test_the_means_of_runs_with_an_invalid_traced_argument_can_be_read():
    out = jax.jit(lambda first: adaptive(first_run=first))(-1)
    assert not out.valid.any() and out.means.shape == out.pulls.shape


class Stubborn(jb.StatsPolicy):
    """Pulls each of two arms, and then commits to `arm`. It writes no `recommend`."""

    arm: int = 0
    may_commit = True

    def start(self, setting):
        return np.int32(-1)

    def choose(self, setting, stats, memory, key):
        committed = jnp.where(stats.t >= 2, self.arm, memory)
        return jnp.where(committed < 0, stats.t, committed % 2), committed

    def committed_arm(self, memory):
        return memory


@pytest.mark.parametrize("observe", [None, time_played])
def test_a_users_commitment_is_recommended_and_must_be_an_arm(observe):
    with pytest.warns(RuntimeWarning, match="valid"):
        out = jb.simulate(jb.Bernoulli([0, 1]), Stubborn([0, 2]), horizon=9, observe=observe)
    assert (out.recommended[0] == 0).all() and (out.pulls[0] == np.array([8, 1])).all()
    assert out.valid[0].all() and not out.valid[1].any()
