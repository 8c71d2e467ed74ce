"""What the command assumes of data, and which arm it takes for the control."""

from pathlib import Path

import numpy as np
import pytest
from bounded_support import REFERENCE

import jaxbandit as jb
from jaxbandit.cli.assumptions import require_fit
from jaxbandit.cli.experiment import from_file, from_flags

pytestmark = pytest.mark.usefixtures("command")


def save(name="past.csv", **arms):
    rows = (f"{arm},{reward}\n" for arm, rewards in arms.items() for reward in rewards)
    Path(name).write_text("arm,reward\n" + "".join(rows))
    return Path(name)


def sweep(content):
    Path("sweep.toml").write_text(content)
    return from_file(Path("sweep.toml")).arguments


def assumed(data, **flags):
    return from_flags({"horizon": "9", "data": str(data), **flags}).assumed


@pytest.mark.parametrize(
    ("old", "new", "family"),
    [
        ([0, 1], [1], jb.Bernoulli()),
        ([0], [0, 0], jb.Bernoulli()),
        ([-0.1, 2], [0.7, 600.3], jb.Bounded(-0.1, 600.3, bins=16)),
        ([1, 2], [5, 4], jb.Bounded(1, 5, bins=5)),
        ([0.1, 0.8], [0.3], jb.Bounded(0.1, 0.8, bins=8)),
        ([0, 7], [7], jb.Bounded(0, 7)),
        ([5], [5, 5], jb.Bounded(0, 5)),
        ([-5], [-5], jb.Bounded(-5, 0)),
    ],
)
def test_the_default_is_true_of_the_data(old, new, family):
    assert repr(assumed(save(old=old, new=new))) == repr(family)


@pytest.mark.slow
def test_a_rare_large_reward_keeps_the_guarantee(command):
    Path("rare.csv").write_text("arm,reward,n\na,0,700\na,10,300\nb,0,895\nb,10,100\nb,600,5\n")
    (row,) = command.json("identify --data rare.csv --count n --runs 32")["results"]
    assert row["capped_runs"] == 0 and row["error_rate"] <= 0.05


@pytest.mark.slow
@pytest.mark.parametrize(("old", "new"), [([1], [4, 6]), ([0, 60], [33])])
def test_a_constant_arm_lets_runs_stop(command, old, new):
    (row,) = command.json(f"identify --data {save(old=old, new=new)} --runs 32")["results"]
    assert row["capped_runs"] == 0 and row["error_rate"] <= 0.05


def test_policies_that_are_named_assume_the_range_too():
    flags, family = {"horizon": "9", "data": str(save(old=[1], new=[4, 6]))}, jb.Bounded(1, 6, 6)
    by_default = from_flags(flags).arguments["policies"]["thompson"]
    (named,) = from_flags(flags | {"policy": ["kl-ucb"]}).arguments["policies"].values()
    assert repr([by_default, named]) == repr([jb.Thompson(family=family), jb.KLUCB(family=family)])
    others = ["ucb", "bayes-ucb", "restarted:policy=information-directed", "multinomial-thompson"]
    others += ["thompson:alpha=2", "identify-then-commit:strategy=racing,strategy.threshold=slides"]
    assert repr(from_flags(flags | {"leap": True}).assumed) == repr(jb.Bounded(1, 6))
    for policy in from_flags(flags | {"policy": others}).arguments["policies"].values():
        assert repr(policy.family) == repr(jb.Bounded(1, 6))  # none can use the family's bins


@pytest.mark.slow
def test_data_get_their_own_bounds(command):
    record = REFERENCE["constants"][0]
    rows = zip("abc", record["counts"])
    data = save(**{arm: np.repeat(record["values"], counts) for arm, counts in rows})
    found = command.json(f"identify --data {data} --runs 8 --strategy uniform")
    assert found["characteristic_time"] == pytest.approx(record["T_star"], rel=1e-4)
    beyond = {"data": str(data), "delta": "0.1", "question": "above-threshold:level=9"}
    assert from_flags(beyond).family_of_bounds is None
    found = command.json(f"regret --data {data} --runs 8 --policy uniform --plot a.png")
    assert found["lai_robbins"] == pytest.approx(record["lai_robbins"], rel=1e-4)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--family gaussian", "give sigma, or leave the family out"),
        ("--family gaussian --sigma 1,30", "name each arm of the data: new=...,old=..."),
        ("--family gaussian:sigma=[1,30]", "name each arm"),
        ("--family gaussian --sigma old=1,neu=30", "name each arm"),
        ("--sigma 30", "sigma is for the gaussian family"),
        ("--family poisson --sigma 30", "sigma is for the gaussian family"),
        ("--family poisson", "'new' vary more than the poisson family allows"),
        ("--family exponential", "vary more than the exponential family allows"),
        ("--family bernoulli", "outside that range"),
        ("--family bounded:low=0,high=5", "outside that range"),
        ("--question beats-control", "which arm is the control.*new, old"),
        ("--question beats-control:control=0", "which arm is the control"),
    ],
)
def test_what_the_data_do_not_bear_out_is_refused(command, options, cause):
    refusal = command.refusal(f"identify --data {save(old=[0, 60], new=[3, 63])} {options}")
    assert all(part in refusal for part in cause.split(".*"))


def test_sigma_is_matched_by_name():
    family = assumed(save(old=[0], new=[3]), family="gaussian", sigma="old=1,new=30")
    assert family.sigma.tolist() == [30, 1]  # the arms are sorted


def test_true_samples_fit_their_family():
    rng = np.random.default_rng(0)
    for family, draw in ((jb.Poisson(), rng.poisson), (jb.Exponential(), rng.exponential)):
        data = jb.Empirical({f"{mean}": draw(mean, 300) for mean in (0.05, 1, 20, 1e4)})
        require_fit(family, data)


def test_a_histogram_is_held_against_its_family():
    def data(rare):
        return jb.Empirical.from_counts([0, 1, 2, 600], {"a": [600, 300, 100, rare]})

    require_fit(jb.Poisson(), data(0))
    with pytest.raises(ValueError, match="vary more"):
        require_fit(jb.Poisson(), data(1))


def test_each_cell_of_a_sweep_assumes_the_range_of_its_own_data():
    save("clicks.csv", old=[0, 1], new=[1])
    save("sales.csv", old=[2], new=[3, 9])
    files = 'grid.file = ["clicks.csv", "sales.csv"]\nproblem.data = "file"\n'
    (uniform,) = sweep(f'{files}delta = 0.1\nstrategies = ["uniform"]')["policies"].values()
    assert repr(uniform(file="clicks.csv").family) == repr(jb.Bernoulli())
    assert repr(uniform(file="sales.csv").family) == repr(jb.Bounded(2, 9, bins=8))

    needing = ["floor:policy=thompson,floor=0.1", "identify-then-commit:strategy=uniform"]
    for policy in sweep(f"{files}horizon = 9\npolicies = {needing}")["policies"].values():
        assert repr(policy(file="sales.csv").family) == repr(jb.Bounded(2, 9, bins=8))
    # With a family, their stored cells would not be found.
    others = ["uniform", "ucb:sigma=2", "discounted:policy=greedy,discount=0.9"]
    for policy in sweep(f"{files}horizon = 9\npolicies = {others}")["policies"].values():
        assert policy.family is None


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ('problem.family = "gaussian"', "give sigma"),
        ('problem.family = "poisson"', "vary more"),
        ('question = "beats-control"', "which arm is the control"),
    ],
)
def test_a_sweep_file_guesses_nothing_of_its_data(command, lines, cause):
    data = save(old=[0, 60], new=[3, 63])
    content = f'delta = 0.1\nstrategies = ["uniform"]\nproblem.data = "{data}"\n{lines}'
    Path("sweep.toml").write_text(content)
    assert cause in command.refusal("sweep sweep.toml")


def test_a_control_is_a_name_before_it_is_a_number():
    data = save(**{"1": [0], "2": [1]})
    start = f'budget = 9\nstrategies = ["uniform"]\nproblem.data = "{data}"\n'
    question = sweep(start + 'question = { name = "beats-control", control = 1 }')["question"]
    assert question.control == 0
    question = sweep(start + 'grid.c = ["2"]\nquestion = "beats-control:control=c"')["question"]
    assert question(c="2").control == 1
    flags = {"means": "old=0.1,new=0.2", "delta": "0.1", "question": "beats-control"}
    assert from_flags(flags).arguments["question"].answer(np.array([0.1, 0.2]))[1]


def test_a_stated_family_need_fit_only_for_the_policies_that_take_it():
    save(a=[0, 0, 0, 40], b=[1, 2])
    start = 'horizon = 9\nproblem = { data = "past.csv", family = "poisson" }\n'
    own = sweep(start + 'policies = ["ucb:family=bounded,family.low=0,family.high=40"]')
    assert [repr(x.family) for x in own["policies"].values()] == [repr(jb.Bounded(0, 40))]
    with pytest.raises(ValueError, match="vary more than the poisson family"):
        sweep(start + 'policies = ["kl-ucb"]')
