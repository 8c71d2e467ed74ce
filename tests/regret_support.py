"""One shape of simulation, so that tests share their compilations."""

import numpy as np

import jaxbandit as jb

RUNS = 512

# Most of these have the shape of a reference case.
FIVE = jb.Bernoulli([0.3, 0.5, 0.7, 0.6, 0.4])
THREE = jb.Bernoulli([0.5, 0.8, 0.2])
TWO = jb.Gaussian([-0.5, 0.0])
COUNTS = jb.Poisson([1.0, 3.0, 2.0])
WAITS = jb.Exponential([1.0, 3.0, 2.0])
PLANE = jb.Linear([[0.2, 0.9], [1.0, 0.1], [-0.5, 0.4], [0.3, -0.6]], [1.0, 0.2], sigma=0.5)


def simulated(problem, policy, horizon, **options):
    options = {"runs": RUNS, "record": 4, "engine": "fused", "progress": False, **options}
    return jb.simulate(problem, policy, horizon=horizon, **options)


def final_regrets(problem, policy, horizon, repeats=1, **options):
    parts = [
        simulated(problem, policy, horizon, first_run=part * RUNS, **options).regret
        for part in range(repeats)
    ]
    return np.concatenate(parts)[:, -1].astype(float)


def stderr(samples):
    return np.std(samples, ddof=1) / np.sqrt(len(samples))


def assert_mean(samples, expected, error=0.0):
    """Within 4 standard errors: the samples' own, and `error` for the expected value."""
    allowed = 4 * np.hypot(stderr(samples), error) + 1e-6 * abs(expected)
    assert abs(np.mean(samples) - expected) <= allowed, (np.mean(samples), expected, allowed / 4)


def fed(policy, setting, rewards_by_arm):
    """The live state once each arm has reported its rewards."""
    state = policy.init(setting)
    for arm, rewards in enumerate(rewards_by_arm):
        for reward in rewards:
            state = policy.update(setting, state, arm, reward)
    return state
