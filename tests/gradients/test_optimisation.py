import re
import subprocess
import sys
from pathlib import Path

import chex
import jax
import numpy as np
import optax
import pytest
from scipy.stats import norm

import jaxbandit as jb
from jaxbandit.gradients.optimisation import descend

ARMS = jb.Gaussian([0.0, -0.5])


@pytest.mark.slow
def test_ascent_finds_the_worst_gap_for_explore_then_commit():
    def exact(gap):
        return 10 * gap + 180 * gap * norm.cdf(-gap * np.sqrt(5))

    found = jb.hardest_instance(
        jb.Gaussian, jb.ExploreThenCommit(10), lower=[0, -1], upper=[0, 0], horizon=200, starts=4
    )
    gaps = np.linspace(0, 1, 10_001)
    gap = -found.problem.means[1]
    assert found.problem.means[0] == 0
    assert gap == pytest.approx(gaps[exact(gaps).argmax()], rel=0.02)
    assert abs(found.value - exact(gap)) < 4 * found.stderr
    assert found.history["means"].shape == (100, 4, 2) and found.history["value"].shape == (100, 4)
    assert np.all((found.history["means"] >= -1) & (found.history["means"] <= 0))


@pytest.mark.slow
def test_tuning_the_scale_of_ucb():
    found = jb.tune(ARMS, jb.UCB(sigma=2), horizon=1000)
    assert 0.65 < found.policy.sigma < 0.8
    assert abs(found.value - 13.8) < 4 * found.stderr + 0.1
    assert found.history["arguments"]["sigma"][0] == 2 and found.history["value"].shape == (100,)


@pytest.mark.exhaustive
def test_an_optimiser_that_needs_values_and_bounds_at_the_edge_of_the_family():
    optimiser = optax.chain(optax.adamw(0.1), optax.contrib.reduce_on_plateau())
    found = jb.hardest_instance(
        "bernoulli", jb.Uniform(), lower=[1, 0], upper=1, horizon=20,
        starts=2, steps=20, runs=16, final_runs=16, optimiser=optimiser,
    )  # fmt: skip
    assert found.value == pytest.approx(10, rel=0.01)


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        (jb.UCB(), {"horizon": 9}, "give a starting value"),
        (jb.UCB(sigma=1), {}, "either horizon"),
        (jb.UCB(sigma=1), {"horizon": 9, "arguments": ["sigm"]}, "did you mean 'sigma'"),
        (jb.UCB(sigma=1), {"horizon": 9, "optimiser": optax.adam}, "optax.adam"),
        (jb.UCB(sigma=1), {"horizon": 9, "trace": True}, "expected_regret.. got an unexpected"),
        (jb.UCB(sigma=[1, 2]), {"horizon": 9}, "one policy"),
    ],
)
def test_tune_refuses(policy, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jb.tune(ARMS, policy, **options)


@pytest.mark.parametrize(
    ("lower", "upper", "message"),
    [
        (0, 1, "each arm"),
        ([0, 0], [1, 2], "upper must hold means"),
        ([0.5, 0.5], [0.4, 1], "must not exceed"),
        ([0.5, 0.5], 0.5, "nothing to search"),
    ],
)
def test_hardest_instance_refuses(lower, upper, message):
    with pytest.raises(ValueError, match=message):
        jb.hardest_instance(jb.Bernoulli, jb.UCB(), lower=lower, upper=upper, horizon=9)


def test_no_search_climbs_to_an_infinite_stopping_time():
    with pytest.raises(ValueError, match="let the best arms tie"):
        jb.hardest_instance(jb.Gaussian, jb.TrackAndStop(), lower=[0, -1], upper=0, delta=0.1)


@pytest.mark.parametrize("question", [jb.TopArms(2), jb.AboveThreshold(-0.5), jb.BeatsControl(1)])
def test_the_ties_to_avoid_are_the_questions(question):
    with pytest.raises(ValueError, match="must part tie"):
        jb.hardest_instance(
            jb.Gaussian, jb.UniformSampling(), lower=[1, -1, -2], upper=[1, 0, -1], delta=0.1,
            question=question,
        )  # fmt: skip


@pytest.mark.exhaustive
def test_the_hardest_instance_of_a_question_under_a_delay():
    found = jb.hardest_instance(
        jb.Gaussian, jb.UniformSampling(), lower=[1, 1], upper=[1, 3], delta=0.1, starts=1,
        question=jb.AboveThreshold(0), delay=2, steps=30, runs=256, final_runs=64,
    )  # fmt: skip
    assert found.problem.means[1] < 1.5 < found.history["means"][0, 0, 1]


class Scaled(jb.RandomisedPolicy):
    """Its tree has leaves of the kinds that libraries of networks use."""

    tree: dict = jb.parameters()

    def log_weights(self, setting, stats):
        return self.tree["squash"](self.tree["weight"] * stats.means * self.tree["mask"])


@pytest.mark.exhaustive
def test_training_a_wrapped_policy_on_fresh_instances():
    drawn = []

    def instances(key):
        drawn.append(np.asarray(jax.random.uniform(key, (16, 2))))
        return jb.Bernoulli(drawn[-1])

    tree = {"weight": [0.5, 0.5], "mask": np.ones(2, int), "squash": jax.nn.relu6}
    policy = jb.SlidingWindow(Scaled(tree), window=20)
    found = jb.tune(
        instances, policy, horizon=20, steps=30, runs=4, final_runs=512, optimiser=optax.adam(0.2)
    )
    assert np.all(found.policy.policy.tree["weight"] > 2) and not found.history["arguments"]
    assert len({batch.tobytes() for batch in drawn}) == 30 + 32
    problems = jb.Bernoulli(np.random.default_rng(0).random((2**14, 2)))
    regret = jb.expected_regret(problems, found.policy, horizon=20, runs=1)
    assert abs(found.value - regret.mean()) < 4 * found.stderr
    assert 0.5 < found.stderr / (regret.std() / np.sqrt(512)) < 2
    assert regret.mean() < 0.6 * 20 / 6  # choosing at random loses 1/6 a round


def test_a_descent_from_a_python_number_is_traced_once():
    @chex.assert_max_traces(n=1)
    def loss(x, key, data):
        return (x * np.float32(1) - 3) ** 2

    end, _ = descend(loss, 1.0, lambda _, x: x, optax.adam(0.3), steps=100, seed=0, progress=False)
    assert end == pytest.approx(3, abs=0.05)


@pytest.mark.exhaustive
def test_tuning_by_the_score_on_arms_that_change_with_a_delay():
    problem = jb.Piecewise(jb.Bernoulli([[0.9, 0.1], [0.8, 0.2]]), starts=[0, 10])
    found = jb.tune(
        problem, jb.EpsilonGreedy(0.8), horizon=20, steps=20, runs=256, final_runs=256, delay=1,
        policy_method="score",
    )  # fmt: skip
    assert found.policy.epsilon < 0.4 and found.value < 0.8 * found.history["value"][0]


def test_no_stopping_time_is_tuned_on_arms_that_change():
    problem = jb.Piecewise(ARMS, starts=[0])
    with pytest.raises(TypeError, match="no one best arm"):
        jb.tune(problem, jb.TopTwo(beta=0.5), delta=0.1)


@pytest.mark.example
@pytest.mark.parametrize(
    ("options", "at_most"),
    [
        (["--steps=40", "--final-runs=8192"], 2.3),  # KL-UCB has 2.47
        pytest.param([], 1.95, marks=pytest.mark.exhaustive),
    ],
    ids=["briefly", "in full"],
)
def test_the_script_trains_a_policy_close_to_the_best(options, at_most):
    script = Path(__file__).parents[2] / "scripts/train_policy.py"
    printed = subprocess.check_output([sys.executable, script, *options], text=True)
    assert 1.7 < float(re.search(r"Learned +([\d.]+)", printed)[1]) <= at_most
