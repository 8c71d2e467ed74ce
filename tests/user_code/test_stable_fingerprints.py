"""Fingerprints stay the same where the numbers do."""

import sys

import pytest

import jaxbandit as jb
from jaxbandit.sweeps.cells import Cells
from jaxbandit.sweeps.request import Request
from jaxbandit.sweeps.revisions import RECORD_REVISIONS


@pytest.fixture
def later_ucb(monkeypatch):
    """UCB as a later release might define it: in another module, with more fields."""
    module = type(sys)("jaxbandit.elsewhere")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    fields = {"rate": 0.5, "mode": "plain", "extra": None, "names": None}
    body = {"__module__": module.__name__, "__annotations__": dict.fromkeys(fields, object)}
    module.UCB = type("UCB", (jb.UCB,), body | fields)
    return module.UCB


def keys(policy):
    return Cells(Request(jb.Bernoulli([0.5, 0.4]), policy, None, {"horizon": 10})).keys().item()


def subclass(base):
    class Mine(base):
        c: float = 1.0

    return Mine


@pytest.mark.parametrize(
    "use", [lambda c: c, subclass, lambda c: lambda **k: jb.Strategy(sampling=c(**k))]
)
def test_later_fields_count_only_away_from_their_defaults(later_ucb, use):
    make, old = use(later_ucb), keys(use(jb.UCB)(sigma=2))
    assert keys(make(sigma=2)) == keys(make(sigma=2, names="labels")) == old
    changes = [{"rate": 0}, {"rate": 1}, {"extra": 1}, {"mode": "other"}, {}]
    assert len({keys(make(sigma=2, **change)) for change in changes}) == len(changes)


@pytest.mark.parametrize(
    "make",
    [
        jb.UCB,
        subclass(jb.UCB),
        lambda sigma: jb.IdentifyThenCommit(jb.Strategy(sampling=jb.UCB(sigma))),
    ],
)
def test_a_revision_changes_the_keys_of_the_wrong_arguments_alone(make, monkeypatch):
    right, wrong = keys(make(2)), keys(make(0.5))
    monkeypatch.setitem(RECORD_REVISIONS, jb.UCB, lambda policy: policy.sigma < 1)
    assert keys(make(2)) == right and keys(make(0.5)) != wrong
