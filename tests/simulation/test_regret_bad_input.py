"""Bad input gets an error that names the cause, before anything is simulated."""

import warnings

import jax
import numpy as np
import pytest
from regret_users import Boxcar, StayIfWon

import jaxbandit as jb

TWO, THREE = jb.Bernoulli([0.9, 0.8]), jb.Gaussian([0.0, 1.0, 2.0])
UCB, SETTING = jb.UCB(), jb.Setting(2, jb.Bernoulli())


def simulate(problem=TWO, policy=UCB, **options):
    return jb.simulate(problem, policy, **{"horizon": 100, "runs": 16, **options})


def select(policy=UCB, state=None, key=None):
    state = policy.init(SETTING) if state is None else state
    return policy.select(SETTING, state, jax.random.key(0) if key is None else key)


def update(arm, reward, policy=UCB, setting=SETTING):
    return policy.update(SETTING, policy.init(setting), arm, reward)


BAD_VALUES = {
    "means must be finite .* not NaN, got nan": lambda: jb.Gaussian([0.5, np.nan]),
    "means must be finite .* got inf": lambda: jb.Gaussian([0.5, 1e300]),
    r"in \[0, 1\].* got 1.2": lambda: jb.Bernoulli([[0.5, 0.4], [0.5, 1.2]]),
    "Poisson: means .* got -1": lambda: jb.Poisson([-1, 1]),
    "Exponential: means .* positive": lambda: jb.Exponential([0, 1]),
    "sigma is a standard deviation.* got -1": lambda: jb.Gaussian([0, 1], sigma=[1, -1]),
    "empty, so there are no arms": lambda: jb.Bernoulli([]),
    "no arms: give a list": lambda: simulate(jb.Bernoulli(0.5)),
    "no means": lambda: simulate(jb.Bernoulli()),
    "rows differ in length": lambda: jb.Bernoulli([[0.1, 0.2], [0.3]]),
    r"broadcast: means \(2,\), sigma \(3,\)": lambda: jb.Gaussian([0, 1], sigma=[1, 2, 3]),
    r"batch \(3,\), UCB's batch \(2,\)": lambda: simulate(jb.Gaussian(np.eye(3)), jb.UCB([1, 2])),
    "alpha has 3 values .* 2 arms": lambda: simulate(policy=jb.Thompson(alpha=[1, 2, 3])),
    "KnownGap is for two arms": lambda: simulate(THREE, jb.KnownGap(2, 1)),
    "AdaptiveETC is for two arms": lambda: simulate(THREE, jb.AdaptiveETC()),
    "SequentialETC is for two arms": lambda: simulate(THREE, jb.SequentialETC(1)),
    "horizon is past the counters": lambda: simulate(horizon=2**63),
    r"counters' limit .* 1e\+30": lambda: simulate(horizon=10**30),
    "horizon must be whole": lambda: simulate(horizon=10.5),
    "horizon must be at least 1": lambda: simulate(horizon=0),
    "runs must be at least 1": lambda: simulate(runs=0),
    "the result .* too large for memory": lambda: simulate(runs=10**8, horizon=1e6, record=1e6),
    "the trace .* too large for memory": lambda: simulate(runs=10**6, horizon=1e9, trace=True),
    "between 0 and the horizon": lambda: simulate(record=[10, 101]),
    "feedback_every must be at least 1": lambda: simulate(feedback_every=0),
    "StayIfWon needs each reward at once": lambda: simulate(policy=StayIfWon(), feedback_every=2),
    "did you mean 'fused'": lambda: simulate(engine="fuzed"),
    "did you mean 'plus'": lambda: jb.KLUCB(level="pls"),
    "did you mean 'square'": lambda: jb.Potential(0, 0.1, "squre"),
    "did you mean 'gaussian'": lambda: jb.UCB(family="gausian"),
    "needs a positive epsilon": lambda: jb.Potential(0, 0, "log"),
    r"epsilon must be in \[0, 1\]": lambda: jb.EpsilonGreedy([0.1, 10]),
    "temperature must be finite and positive": lambda: jb.Softmax(0),
    "gap must be finite and positive": lambda: jb.KnownGap(0, -0.5),
    "pulls_per_arm must be at least 1": lambda: jb.ExploreThenCommit(0),
    "pulls_per_arm must be whole": lambda: jb.ExploreThenCommit(2.5),
    r"no sub-Gaussian scale: .* MOSS\(sigma=\.": lambda: simulate(jb.Poisson([1, 2]), jb.MOSS()),
    "no posterior for Boxcar": lambda: simulate(Boxcar([0, 1]), jb.Thompson()),
    "prior for Bernoulli arms": lambda: simulate(THREE, jb.Thompson(alpha=2)),
    "assumes Bernoulli rewards": lambda: simulate(THREE, jb.KLUCB(family="bernoulli")),
    r"as in Gaussian\(sigma=2\)": lambda: jb.Thompson(family=jb.Gaussian(2.0)),
    "arms is 2, but the problem has 3": lambda: jb.Setting(2, THREE),
    "horizon must be one number": lambda: jb.Setting(2, TWO, horizon=[10, 20]),
    "MOSS needs the horizon": lambda: select(jb.MOSS()),
    "for one run, but UCB has batch": lambda: select(jb.UCB([1, 2])),
    r"range \[0, 1\], got 2": lambda: update(0, 2, jb.Thompson()),
    "reward must be finite .* got nan": lambda: update(0, np.nan),
    "reward must be one number": lambda: update(0, [1, 0]),
    "arm must be below 2": lambda: update(2, 1),
    "arm must be at least 0": lambda: update(-1, 1),
    "the state has 3 arms": lambda: update(0, 1, setting=jb.Setting(3, "bernoulli")),
}

BAD_TYPES = {
    r"the class UCB: write UCB\(\)": lambda: simulate(policy=jb.UCB),
    "must be a jaxbandit.Policy .* got 'ucb'": lambda: simulate(policy="ucb"),
    "problem is a class": lambda: simulate(jb.Bernoulli),
    "problem must be arms .* got list": lambda: simulate([0.9, 0.8]),
    "means must be a real number": lambda: jb.Bernoulli(["0.9", "0.8"]),
    "sigma must be a number, got None": lambda: jb.Gaussian([0, 1], sigma=None),
    "sigma must be a number, got '1'": lambda: jb.UCB("1"),
    "seed must be one integer": lambda: simulate(seed=1.5),
    "trace must be True or False": lambda: simulate(trace="no"),
    "observe must be a function": lambda: simulate(observe="pulls"),
    "IndexPolicy must define index": lambda: simulate(policy=jb.IndexPolicy()),
    "key must be a JAX key": lambda: select(key=0),
    r"returns the pair \(arm, state\)": lambda: select(state=(0, UCB.init(SETTING))),
}


@pytest.mark.parametrize("message", BAD_VALUES)
def test_a_bad_value_is_named(message):
    with pytest.raises(ValueError, match=message):
        BAD_VALUES[message]()


@pytest.mark.parametrize("message", BAD_TYPES)
def test_a_bad_type_is_named(message):
    with pytest.raises(TypeError, match=message):
        BAD_TYPES[message]()


def test_a_problem_rebuilt_by_a_pytree_operation_is_checked_again():
    with pytest.raises(ValueError, match=r"got 1\.8"):
        simulate(jax.tree.map(lambda means: 2 * means, TWO))


@pytest.mark.parametrize("means", [[1e6, 1e6 + 0.1], [0.5, 0.5 + 1e-9]])
def test_a_gap_that_float32_would_spoil_is_kept(means):
    assert jb.Gaussian(means).means.tolist() == means


@pytest.mark.parametrize(
    "means", [[1000, 1000.01], [0.3, 0.1 + 0.2], [0, 1e-20], [[0.5, 0.5 + 1e-9], [0.1, 0.2]]]
)
def test_harmless_rounding_gives_no_warning(means):
    with warnings.catch_warnings(action="error"):
        np.testing.assert_allclose(jb.Gaussian(means).means, means, rtol=1e-7)
