"""What a `Linear` problem takes, what it refuses, and what it shows to a policy."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas
import pytest
from linear_support import FEATURES, PROBLEM, THETA
from numpy.testing import assert_allclose

import jaxbandit as jb


def test_the_batches_of_features_and_theta_broadcast():
    features, theta = np.stack([FEATURES, 2 * FEATURES])[:, None], np.outer([1, 2, 3], THETA)
    problem = jb.Linear(features, theta)
    assert (problem.batch_shape, problem.arms) == ((2, 3), 4)
    assert_allclose(problem.means, np.einsum("ikd,jd->ijk", features[:, 0], theta), rtol=1e-6)


def test_the_means_follow_every_change_of_theta():
    assert_allclose(PROBLEM.replace(theta=[0, 1]).means, FEATURES[:, 1])
    # As an optimiser's update leaves it: with a new θ, and the old means.
    stale = jax.tree.map(lambda x: x[::-1] if x.shape == (2,) else x, PROBLEM)
    result = jb.simulate(stale, jb.Uniform(), horizon=4, runs=1)
    assert_allclose(result.problem.means, FEATURES @ THETA[::-1], rtol=1e-6)


def test_a_dict_or_a_frame_names_the_arms_and_matches_theta_by_label():
    assert jb.Linear({"a": [1, 0], "b": [0, 2]}, [1, 1]).names == ("a", "b")
    frame = pandas.DataFrame({"price": [1, 0, 2], "size": [0, 1, 2]}, index=["x", "y", "z"])
    problem = jb.Linear(frame, pandas.Series({"size": 10, "price": 1}))
    assert (problem.names, problem.means.tolist()) == (("x", "y", "z"), [1, 10, 22])


def test_labels_of_columns_are_matched_wherever_they_stand():
    first, second = pandas.Series({"u": 1, "v": 0}), pandas.Series({"v": 0, "u": 2})
    theta, frame = pandas.Series({"v": 10, "u": 1}), pandas.DataFrame({"a": first, "b": second}).T
    for features in ({"a": first, "b": second}, {"a": dict(first), "b": dict(second)}, frame):
        assert jb.Linear(features, [theta, theta[::-1]]).means.tolist() == [[1, 2]] * 2
    batch = jb.Linear([frame, frame[["v", "u"]]], theta)
    assert (batch.names, batch.means.tolist()) == (("a", "b"), [[1, 2]] * 2)
    with pytest.raises(ValueError, match="same arms, in one order"):
        jb.Linear([frame, frame[::-1]], theta)
    with pytest.raises(ValueError, match="keeps no labels"):
        batch.replace(theta=theta)


def test_named_arms_keep_their_order_and_their_sigma():
    frame = pandas.DataFrame(FEATURES, index=list("abcd"))
    problem = jb.Linear(frame, THETA, sigma=[1, 2, 3, 4])
    assert repr(problem.replace(features=frame[::-1])) == repr(problem)
    assert jb.Linear(frame, sigma=1).replace(sigma=2).names == tuple("abcd")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jb.Linear(FEATURES.T, THETA), r"shape \(2, 4\) and theta \(2,\)"),
        (lambda: jb.Linear([1, 2], [1, 2]), r"\[\*batch, arms, d\], got \(2,\)"),
        (lambda: jb.Linear(np.ones((3, 4, 2)), np.ones((5, 2))), r"\(3,\).*\(5,\)"),
        (lambda: jb.Linear(FEATURES, THETA, [1, 2]), r"sigma has shape \(2,\).* 4 arms"),
        (lambda: jb.Linear([[np.nan, 0]], THETA), "features must be finite"),
        (lambda: jb.Linear(FEATURES, [np.inf, 0]), "theta must be finite"),
        (lambda: jb.Linear(FEATURES, THETA, [1, 1, 1, 0]), "positive, or 0 for all"),
        (lambda: jb.Linear(FEATURES), "needs theta"),
        (lambda: jb.lai_robbins(PROBLEM.family), "give Linear its theta"),
        (lambda: PROBLEM.replace(means=[1, 2, 3, 4]), "means follow from"),
        (lambda: jb.lai_robbins(jb.Gaussian(np.ones(4)), family=PROBLEM.family), "needs theta"),
        (lambda: jb.Setting(3, PROBLEM.family), r"shape \(4, 2\).* 3 arms"),
        (lambda: jb.Piecewise(jb.Linear([FEATURES, -FEATURES], THETA), [0, 9]), "in all rounds"),
        (lambda: jb.simulate(jb.Gaussian([0, 1]), jb.LinUCB(), horizon=9), "needs the arms' feat"),
    ],
)
def test_bad_input_is_refused_with_its_cause(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_what_moves_single_means_refuses_it():
    with pytest.raises(TypeError, match="tilted one by one"):
        jb.rare.mean_regret(PROBLEM, jb.LinUCB(), horizon=10)
    with pytest.raises(TypeError, match="follow from theta"):
        jb.hardest_instance(PROBLEM.family, jb.LinUCB(), lower=[0] * 4, upper=1, horizon=10)


def test_an_environment_may_move_theta_and_not_the_features():
    class Turning(jb.Environment):
        turns_features: bool = jb.static(False)

        def at(self, t):
            sign = jnp.where(t < 4, 1.0, -1.0)
            return jb.Linear(FEATURES * (sign if self.turns_features else 1), sign * THETA)

    means = FEATURES @ THETA
    result = jb.simulate(Turning(), jb.Uniform(), horizon=8, runs=1)
    assert_allclose(result.regret[0, -1], 4 * np.ptp(means), rtol=1e-6)
    with pytest.raises(ValueError, match="features must be the same in all rounds"):
        jb.simulate(Turning(True), jb.Uniform(), horizon=8, runs=1)


def test_a_users_policy_reads_the_features_and_never_theta():
    class Tallest(jb.IndexPolicy):
        def has_opening_round(self, setting):
            return False

        def index(self, setting, stats, key):
            assert setting.family.theta is None and setting.family.means is None
            return setting.family.features[:, 1]

    assert jb.simulate(PROBLEM, Tallest(), horizon=9, runs=1).pulls.tolist() == [[0, 9, 0, 0]]


def test_other_policies_play_it_as_independent_gaussian_arms():
    linear, plain = (
        jb.simulate(problem, jb.KLUCB(), horizon=100, runs=16)
        for problem in (PROBLEM, jb.Gaussian(PROBLEM.means))
    )
    np.testing.assert_array_equal(linear.pulls, plain.pulls)
