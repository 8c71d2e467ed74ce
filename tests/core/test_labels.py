"""Labelled values reach their own arms, in whatever order they come."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas import Series

import jaxbandit as jb

CLICKS, NAMED = jb.Setting(2, jb.Bernoulli()), jb.Setting(2, jb.Bernoulli({"b": 0.5, "a": 0.5}))
LOG = pd.DataFrame({"v": list("bbbaa"), "r": [1, 0, 0, 1, 1]})
ARMS = jb.Gaussian({"a": 1, "b": 0}, sigma={"a": 1, "b": 5})
either = pytest.mark.parametrize("labelled", [dict, Series])


def totals(pulls, sums, setting=CLICKS, **priors):
    stats = jb.Thompson(**priors).from_totals(setting, pulls, sums).stats
    return stats.pulls.tolist(), stats.totals.tolist()


@either
def test_totals_follow_the_names_or_else_the_order_given(labelled):
    given = labelled(LOG.v.value_counts()), labelled(LOG.groupby("v").r.sum())
    assert totals(*given) == ([3, 2], [1, 2])
    assert totals(*given, NAMED) == totals(*given, alpha={"b": 1, "a": 2}) == ([3, 2], [1, 2])
    assert totals(labelled({10: 3, 9: 2}), labelled({9: 2, 10: 1})) == ([3, 2], [1, 2])
    for setting in CLICKS, NAMED:
        assert totals(labelled({1: 3, 0: 2}), [2, 1], setting) == ([2, 3], [2, 1])
        assert totals(Series([3, 2])[::-1], Series([1, 2]), setting) == ([3, 2], [1, 2])


@either
def test_counts_go_to_their_values(labelled):
    data = {"a": [0, 0, 0, 0.1], "b": [0.1, 0.1, 0.1, 0], "c": [0.1]}
    rows = {arm: labelled(Series(x).value_counts()) for arm, x in data.items()}
    for values in [0, 0.1], np.float32([0.1, 7, 0]):
        for counts in rows, list(rows.values()):
            assert_allclose(jb.Empirical.from_counts(values, counts).means, [0.025, 0.075, 0.1])
    bins = [labelled({"high": 3, "low": 1}), labelled({"low": 1})]
    assert jb.Empirical.from_counts(Series({"low": 0, "high": 4}), bins).means.tolist() == [3, 0]
    assert jb.Empirical.from_counts([4, 0], bins[:1] * 2).means.tolist() == [3, 3]


def test_a_crosstab_gives_each_arm_its_own_mean():
    problem = jb.Empirical.from_counts(LOG.r.unique(), pd.crosstab(LOG.v, LOG.r))
    assert problem.names == ("a", "b")
    assert_allclose(problem.means, [1, 1 / 3])


@either
def test_replace_keeps_the_order(labelled):
    for changes in (
        {"sigma": {"b": 5, "a": 1}},
        {"means": {"b": 0, "a": 1}},
        {"means": {1: 0, 0: 1}},
    ):
        assert repr(ARMS.replace(**{n: labelled(x) for n, x in changes.items()})) == repr(ARMS)
    assert ARMS.replace(means=labelled({"x": 1, "y": 0})).names == ("x", "y")
    more = labelled({"c": 0, "a": 1, "b": 1})
    assert jb.Bernoulli({"a": 1, "b": 0}).replace(means=more).names == ("c", "a", "b")


@either
def test_rows_are_aligned(labelled):
    rows = [labelled({"a": 1, "b": 0}), labelled({"b": 0, "a": 1})]
    problem = jb.Bernoulli(rows)
    assert problem.names == ("a", "b") and problem.means.tolist() == [[1, 0], [1, 0]]
    assert jb.Bernoulli(dict(zip("xy", rows))).means.tolist() == [[1, 1], [0, 0]]


def test_unrelated_labels_stay_by_position():
    other = Series({"y": 5, "x": 1})
    for problem in jb.Gaussian({"a": 1, "b": 0}, sigma=other), ARMS.replace(sigma=other):
        assert problem.names == ("a", "b") and problem.sigma.tolist() == [5, 1]
    assert jb.Bernoulli(Series({1: 1, 0: 0})).means.tolist() == [1, 0]
    assert jb.Bernoulli({1: 1, 0: 0}).means.tolist() == [0, 1]


def test_labelled_values_may_be_traced():
    shape = jax.eval_shape(lambda x: ARMS.replace(sigma={"b": x, "a": 1}), 2.0)
    assert shape.names == ("a", "b") and shape.sigma.shape == (2,)


def test_an_environment_has_the_names_of_its_fields():
    class Steady(jb.Environment):
        rates: float = jb.per_arm()

        def at(self, t):
            return jb.Bernoulli(self.rates)

    assert Steady({"b": 0.1, "a": 0.2}).names == ("b", "a") and Steady([0.1, 0.2]).names is None


def test_a_column_of_means_may_be_delays():
    with pytest.warns(RuntimeWarning, match="batch of delays"):
        jb.Poisson([[10], [40]])


PRIOR = jb.Thompson(alpha={"a": 1, "b": 90})
REFUSED = [
    ("must name the arms", lambda: totals({"a": 2, "b": 3}, {"a": 1, "c": 1})),
    ("must name the arms", lambda: totals({"x": 2, "y": 3}, {"x": 1, "y": 1}, NAMED)),
    ("each once", lambda: totals(Series([2, 3], ["a", "a"]), Series([1, 1], ["a", "a"]))),
    ("order is unclear", lambda: totals({"a": 2, "b": 3}, [1, 1], NAMED)),
    ("must name the arms", lambda: jb.Gaussian({"a": 1, "b": 0}, sigma=Series({"B": 5, "a": 1}))),
    ("must name the arms", lambda: ARMS.replace(means={"a": 1, "c": 0})),
    ("must name the arms", lambda: ARMS.replace(sigma={"x": 1, "y": 2})),
    ("must name the arms", lambda: jb.Bernoulli([{"a": 1, "b": 0}, Series({"a": 1, "c": 0})])),
    ("must name the values", lambda: jb.Empirical.from_counts([0, 5], [{0: 1, 4: 1}])),
    ("all alike", lambda: jb.Empirical.from_counts([0, 5], [{"x": 1, "y": 2}, {"y": 1, "x": 2}])),
    ("same order", lambda: PRIOR.init(NAMED)),
    ("same order", lambda: jb.Floor(PRIOR, floor=0.1).from_totals(NAMED, [2, 2], [1, 1])),
    ("same order", lambda: jb.Strategy(sampling=PRIOR).init(NAMED)),
    ("same order", lambda: jb.Thompson(alpha={"b": 1, "A": 90}).init(NAMED)),
    ("different orders", lambda: PRIOR.update(CLICKS, PRIOR.init(CLICKS), LOG.r[::-1], LOG.r)),
]


@pytest.mark.parametrize(("message", "call"), REFUSED)
def test_labels_that_disagree_are_refused(message, call):
    with pytest.raises(ValueError, match=message):
        call()
