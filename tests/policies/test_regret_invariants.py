"""What holds for every regret policy."""

import functools

import jax
import numpy as np
import pytest
from regret_support import (
    COUNTS,
    FIVE,
    PLANE,
    RUNS,
    THREE,
    TWO,
    WAITS,
    assert_mean,
    simulated,
    stderr,
)
from regret_users import Bonus, Boxcar, Exp3, Geometric

import jaxbandit as jb

HORIZON = 300

POLICIES = [
    (jb.Uniform(), FIVE),
    (jb.Greedy(), FIVE),
    (jb.UCB(), FIVE),
    (jb.MOSS(), FIVE),
    (jb.KLUCB(), THREE),
    (jb.KLUCB(), COUNTS),
    (jb.KLUCB(), WAITS),
    (jb.KLUCB(), jb.Bernoulli(np.append(np.linspace(0.05, 0.5, 31), 0.9))),
    (jb.KLUCB("plus", c=3), THREE),
    (jb.KLUCB("star"), TWO),
    (jb.IMED(), COUNTS),
    (jb.IMED(), WAITS),
    (jb.Thompson(), TWO),
    (jb.Thompson(), FIVE),
    (jb.EpsilonGreedy(), THREE),
    (jb.Softmax(), THREE),
    (jb.ExploreThenCommit(10), FIVE),
    (jb.AdaptiveETC(), TWO),
    (jb.SequentialETC(0.5), TWO),
    (jb.IdentifyThenCommit(delta=0.1), jb.Bernoulli([0.3, 0.7])),
    (jb.KnownGap(0.0, 0.5), TWO),
    (jb.Potential(0.0, 0.25), TWO),
    (jb.Potential(0.7, 0.1, "log"), FIVE),
    (jb.SlidingWindow(jb.KLUCB(), 100), THREE),
    (jb.SlidingWindow(jb.Thompson(family=jb.UnknownVariance()), 100), TWO),
    (jb.Discounted(jb.Thompson(), 0.99), WAITS),
    (jb.Floor(jb.Exp3(), 0.05), THREE),
    (jb.Exp3(), THREE),
    (jb.TsallisINF(), FIVE),
    (jb.UCBV(), THREE),
    (jb.MultinomialThompson(3, family=jb.Bounded(-1, 2)), THREE),
    (jb.IMED(family=jb.Bounded(-1, 2, bins=5)), THREE),
    (jb.SlidingWindow(jb.KLUCB(family=jb.Bounded(0, 2, bins=4)), 100), THREE),
    (jb.BayesUCB(), THREE),
    (jb.InformationDirected(), THREE),
    (jb.Restarted(jb.UCB()), TWO),
    (jb.LinUCB(), PLANE),
    (jb.LinearThompson(), PLANE),
    (jb.SlidingWindow(jb.LinUCB(), 100), PLANE),
    (jb.IdentifyThenCommit(delta=0.1), PLANE),
    (Bonus(), Boxcar([0.0, 0.5], width=[1, 3])),
    (Exp3(), THREE),
    (jb.KLUCB(), Geometric([1.0, 2.0])),
]
QUICK = {"Greedy", "UCB", "AdaptiveETC", "KnownGap"}

every_policy = pytest.mark.parametrize(
    ("policy", "problem"),
    [
        pytest.param(
            policy,
            problem,
            id=f"{policy!r}-{type(problem).__name__}-{problem.arms}",
            marks=() if type(policy).__name__ in QUICK else pytest.mark.slow,
        )
        for policy, problem in POLICIES
    ],
)


@functools.cache
def played(policy, problem):
    return simulated(problem, policy, HORIZON)


def test_the_list_holds_every_exported_regret_policy():
    bases = {jb.Policy, jb.StatsPolicy, jb.IndexPolicy, jb.RandomisedPolicy}
    exported = {
        value
        for value in (getattr(jb, name) for name in jb.__all__)
        if isinstance(value, type) and issubclass(value, jb.Policy)
        if value not in bases and not issubclass(value, jb.Strategy)
    }
    assert len(exported) > 10
    assert exported <= {type(policy) for policy, _ in POLICIES}


@every_policy
def test_pulls_fill_the_horizon_and_account_for_the_regret(policy, problem):
    out, gaps = played(policy, problem), problem.means.max() - problem.means
    pulls, regret = np.asarray(out.pulls), np.asarray(out.regret)
    assert np.all(out.valid)
    assert pulls.dtype.kind == "i"
    assert np.all(pulls.sum(axis=-1) == HORIZON)
    np.testing.assert_allclose(regret[:, -1], pulls @ gaps, rtol=1e-5)
    steps = np.diff(regret, prepend=0)
    assert np.all((steps >= 0) & (steps <= np.diff(out.times, prepend=0) * gaps.max() + 1e-3))


@every_policy
def test_rewards_are_centred_on_the_true_means_whatever_was_pulled(policy, problem):
    out = played(policy, problem)
    # Wald's identity: the sum is unbiased even though the empirical mean is not.
    surplus = np.nan_to_num(np.asarray(out.pulls) * (np.asarray(out.means) - problem.means))
    assert_mean(surplus.sum(axis=-1), 0)


@every_policy
def test_it_learns_which_arm_is_best(policy, problem):
    out, gaps = played(policy, problem), problem.means.max() - problem.means
    assert np.bincount(out.recommended).argmax() == gaps.argmin()
    if not isinstance(policy, jb.Uniform):
        assert out.mean_regret[-1] + 4 * out.stderr[-1] < HORIZON * gaps.mean()


@every_policy
def test_the_order_of_the_arms_does_not_matter(policy, problem):
    mirrored = jax.tree.map(np.flip, problem)
    forward = np.asarray(played(policy, problem).regret)[:, -1]
    backward = np.asarray(simulated(mirrored, policy, HORIZON, first_run=RUNS).regret)[:, -1]
    assert_mean(backward, forward.mean(), stderr(forward))


@every_policy
def test_both_engines_play_the_same_runs(policy, problem):
    fused, scan = played(policy, problem), simulated(problem, policy, HORIZON, engine="scan")
    assert (fused.engine, scan.engine) == ("fused", "scan")
    fused, scan = jax.device_get((fused, scan))
    same = np.isclose(fused.regret, scan.regret, rtol=1e-5).all(axis=-1)
    same &= np.all(fused.pulls == scan.pulls, axis=-1) & (fused.recommended == scan.recommended)
    assert same.mean() > 0.95
