"""A control is named, and a level or a tolerance is one that the arms can have."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxbandit as jb

FRAME = pd.DataFrame({"arm": ["old", "old", "new", "new"], "x": [0, 1, 2, 3]})
DATA = jb.Empirical.from_frame(FRAME, arm="arm", reward="x")
SMALL = {"budget": 4, "runs": 4, "progress": False, "engine": "scan"}


def test_a_control_by_name():
    out = jb.identify(DATA, jb.Uniform(), question=jb.BeatsControl("old"), **SMALL)
    assert out.names == ("new", "old")
    assert np.all(out.answer == np.array([True, False])) and np.all(out.correct)


def test_the_solver_takes_names_and_a_written_order():
    problem = jb.Gaussian({"a": 0.0, "b": 1.0, "c": 3.0})
    times = [
        jb.characteristic_time(problem, question=jb.BeatsControl(control))
        for control in ([2, 0], ["c", "a"], None)
    ]
    assert_allclose(times[1], times[0])
    assert_allclose(times[2], times[0][1], rtol=1e-5)


@pytest.mark.filterwarnings("ignore:.*computed again")
def test_a_sweep_keys_a_control_by_its_number(tmp_path):
    def control(means):
        options = {"question": jb.BeatsControl("old"), "store": tmp_path, **SMALL}
        return jb.sweep(jb.Gaussian(means), jb.Uniform(), **options).question_control.item()

    assert (control({"old": 0, "new": 1}), control({"new": 0, "old": 1})) == (0, 1)


def asked(problem, question=None, strategy=jb.TrackAndStop(), **options):  # noqa: B008
    return jb.identify(problem, strategy, delta=0.05, question=question, **options)


COINS, IN_RANGE = jb.Bernoulli([0.95, 0.85]), jb.TrackAndStop(family=jb.Bounded(0, 3))
HIGH, WHICH = jb.AboveThreshold(90), "which of the arms .* is the control"
REFUSED = [
    (WHICH, lambda: asked(DATA, jb.BeatsControl(), IN_RANGE)),
    (WHICH, lambda: asked(jb.Gaussian(FRAME.groupby("arm").x.mean()), jb.BeatsControl())),
    (WHICH, lambda: jb.Setting(np.unique(FRAME.arm), jb.Bounded(), question=jb.BeatsControl())),
    (WHICH, lambda: jb.sweep(DATA, jb.Uniform(), question=jb.BeatsControl(), **SMALL)),
    ("did you mean 'old'", lambda: asked(DATA, jb.BeatsControl("odl"), IN_RANGE)),
    ("the arms have no names", lambda: asked(COINS, jb.BeatsControl("old"))),
    ("no Bernoulli arm can have the level.* 90", lambda: asked(COINS, HIGH)),
    ("no Bernoulli arm", lambda: jb.optimal_weights(COINS, question=HIGH)),
    ("no Bernoulli arm", lambda: jb.Setting(2, jb.Bernoulli(), question=HIGH)),
    ("no Bounded arm", lambda: asked(DATA, HIGH, IN_RANGE)),
    ("no Bounded arm", lambda: IN_RANGE.init(jb.Setting(2, jb.UnknownVariance(), question=HIGH))),
    ("no Exponential arm", lambda: asked(jb.Exponential([1, 2]), jb.AboveThreshold([1, 0]))),
    ("every answer would pass", lambda: asked(COINS, tolerance=5)),
    ("every answer would pass", lambda: jb.Setting(2, jb.Bernoulli(), tolerance=1)),
]


@pytest.mark.parametrize(("message", "call"), REFUSED)
def test_a_question_that_is_ambiguous_or_impossible_is_refused(message, call):
    with pytest.raises(ValueError, match=message):
        call()
