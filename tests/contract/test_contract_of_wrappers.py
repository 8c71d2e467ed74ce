"""The wrappers and the policies for bounded rewards keep the contract, on any kind of problem."""

import pytest

import jaxbandit as jb

DATA = jb.Empirical([[0, 0, 1, 5], [0, 1, 1, 1]])
SWITCHING = jb.Piecewise(jb.Bernoulli([[0.5, 0.3], [0.2, 0.6]]), starts=[0, 50])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "problem"),
    [
        pytest.param(jb.SlidingWindow(jb.UCBV(), 20), SWITCHING, marks=pytest.mark.exhaustive),
        (jb.Floor(jb.Exp3(family=jb.Bounded(0, 5)), 0.1), DATA),
        pytest.param(jb.Greedy(), SWITCHING, marks=pytest.mark.exhaustive),
    ],
    ids=lambda value: type(value).__name__,
)
def test_it_keeps_the_contract(policy, problem):
    jb.check_policy(policy, problem)


def test_data_outside_the_assumed_range_is_no_broken_promise():
    with pytest.raises(ValueError, match=r"in \[0, 2\], but .* got 5"):
        jb.check_policy(jb.UCB(family=jb.Bounded(0, 2)), DATA)
