"""A finished result that would mislead comes with a warning, and any other comes with none."""

import warnings

import jax.numpy as jnp
import numpy as np
import pytest
from regret_support import simulated

import jaxbandit as jb
from jaxbandit.results.warnings import _excess_errors, contradicted_means


def warnings_of(call):
    with warnings.catch_warnings(record=True, action="always") as caught:
        call()
    assert all(warning.filename in (__file__, simulated.__code__.co_filename) for warning in caught)
    return {warning.message.kind: str(warning.message) for warning in caught}


def identified(problem, strategy, delta):
    return warnings_of(lambda: jb.identify(problem, strategy, delta=delta, runs=64, progress=False))


@pytest.mark.parametrize(("sigma", "kinds"), [(30, ["errors"]), (1, [])])
def test_an_error_rate_above_delta(sigma, kinds):
    strategy = jb.TrackAndStop(family=jb.Gaussian(sigma=1))
    assert list(identified(jb.Gaussian([10, 9], sigma=sigma), strategy, 0.05)) == kinds


@pytest.mark.parametrize(("instances", "runs"), [(2000, 200), (100_000, 1)])
def test_errors_at_exactly_delta_in_a_large_batch_are_no_alarm(instances, runs):
    risks = np.array([0.05, 0.001])
    draws = np.random.default_rng(0).random((2, instances, runs))
    assert not list(_excess_errors(draws < risks[:, None, None], risks, independent=True))
    assert list(_excess_errors(draws < 2 * risks[:, None, None], risks, independent=True))


class LogNormal(jb.Family):
    correction: float = 0.5

    def sample(self, key):
        return self.means * jnp.exp(jb.random.normal(key) - self.correction)


@pytest.mark.parametrize(("correction", "kinds"), [(0, ["means"]), (0.5, [])])
def test_a_sample_that_contradicts_its_means(correction, kinds):
    problem = LogNormal([1, 0.9, 0.5], correction)
    assert list(warnings_of(lambda: simulated(problem, jb.Greedy(), 100))) == kinds


class Unknown(jb.Family):
    pass


class Shares(jb.Family):
    reward_range = (0.0, 1.0)


HONEST = {  # rewards of mean 1
    "normal": lambda rng, size: rng.normal(1, 30, size),
    "log-normal": lambda rng, size: rng.lognormal(-4.5, 3, size),
    "Pareto": lambda rng, size: rng.pareto(1.2, size) * 0.2,
    "lottery": lambda rng, size: 1e4 * (rng.random(size) < 1e-4),
    "constant": lambda rng, size: np.ones(size),
}


@pytest.mark.parametrize("law", HONEST)
@pytest.mark.parametrize("runs", [1, 2, 10, 300])
def test_honest_rewards_stopped_at_will_are_no_alarm(law, runs):
    rewards = HONEST[law](np.random.default_rng(runs), (100, runs, 2, 30))
    running = rewards.cumsum(axis=-1) / np.arange(1, 31)
    # As a greedy policy does, a run leaves an arm once it looks bad.
    pulls = np.where((running < 0.9).any(axis=-1), (running < 0.9).argmax(axis=-1) + 1, 30)
    means = np.take_along_axis(running, pulls[..., None] - 1, axis=-1)[..., 0]
    assert not list(contradicted_means(Unknown(np.ones((100, 2))), pulls, means))


def test_a_range_lets_one_run_contradict_its_means():
    problem, pulls = Shares([0.6, 1e-6]), np.array([[1000, 1000]])
    assert not list(contradicted_means(problem, pulls, np.array([[0.56, 0]])))
    assert "arm 0 average 0.4," in str(*contradicted_means(problem, pulls, np.array([[0.4, 0]])))
