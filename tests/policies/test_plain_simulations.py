"""The policies that have no reference value, against a plain simulation in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from regret_support import THREE, assert_mean, final_regrets, simulated, stderr
from scipy.optimize import brentq
from scipy.special import rel_entr, softmax

import jaxbandit as jb
from jaxbandit.policies.player import range_conditions

HORIZON, RUNS = 150, 1000
VALUES = np.array([-1, 0.2, 3])
PROBABILITIES = np.array([[0.5, 0.3, 0.2], [0.1, 0.8, 0.1], [0.3, 0.2, 0.5]])
RANGE = jb.Bounded(-1, 3)


class ThreeValued(jb.Family):
    """The rows of PROBABILITIES, known by their means."""

    reward_range = (-1.0, 3.0)

    def sample(self, key):
        row = jnp.argmin(abs(PROBABILITIES @ VALUES - self.means))
        passed = jb.random.uniform(key) > jnp.asarray(PROBABILITIES.cumsum(1))[row, :2]
        return jnp.asarray(VALUES)[passed.sum()]


def moments(counts):
    """N, and the mean and variance of rewards rescaled to [0, 1], from counts [runs, K, values]."""
    n, unit = counts.sum(-1), (VALUES + 1) / 4
    mean = counts @ unit / np.maximum(n, 1)
    return n, mean, (counts * (unit - mean[..., None]) ** 2).sum(-1) / np.maximum(n, 1)


def divergence(p, q):
    return rel_entr(p, q) + rel_entr(1 - p, 1 - q)


def kl_ucb(rng, counts, t):
    n, mean, _ = moments(counts)
    low = mean
    for step in range(1, 16):
        middle = low + (1 - mean) / 2**step
        low = np.where(
            np.maximum(n, 1) * divergence(mean, middle) <= np.log(max(t, 1)), middle, low
        )
    return np.where(n == 0, 9, low)


def imed(rng, counts, t):
    n, mean, _ = moments(counts)
    cost = np.minimum(divergence(mean, mean.max(1, keepdims=True)), 1e4)
    return np.where(n == 0, 9, -n * cost - np.log(np.maximum(n, 1)))


def ucb(rng, counts, t):
    n, mean, _ = moments(counts)
    return np.where(n == 0, 9, mean + np.sqrt(np.log(max(t, 1)) / 2 / np.maximum(n, 1)))


def beta_thompson(rng, counts, t):
    n, mean, _ = moments(counts)
    return rng.beta(1 + n * mean, 1 + n * (1 - mean))


def student_thompson(rng, counts, t):
    n, mean, variance = moments(counts)
    share = np.where(variance > 1e-12, 0.5 - n / np.maximum(n.max(1, keepdims=True), 1), 1)
    variance = np.maximum(variance, share * moments(counts.sum(1, keepdims=True))[2])
    freedom = np.maximum(n - 2, 1)
    return np.where(n < 3, 1e6, mean + rng.standard_t(freedom) * np.sqrt(variance / freedom))


def multinomial_thompson(rng, counts, t):
    weights = rng.gamma(1 + counts @ [[1, 0, 0], [0.4, 0.6, 0], [0, 0, 1]])
    return weights @ [0, 1, 2] / weights.sum(-1)


def floored(rng, counts, t):
    return np.where(rng.random((RUNS, 1)) < 0.15, 0, beta_thompson(rng, counts, t))


def plain_regrets(scores):
    rng, counts, runs = np.random.default_rng(0), np.zeros((RUNS, 3, 3)), np.arange(RUNS)
    for t in range(HORIZON):
        arms = np.argmax(scores(rng, counts, t) + 1e-9 * rng.random((RUNS, 3)), axis=1)
        counts[runs, arms, (rng.random((RUNS, 1)) > PROBABILITIES.cumsum(1)[arms]).sum(1)] += 1
    means = PROBABILITIES @ VALUES
    return counts.sum(-1) @ (means.max() - means)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "scores"),
    [
        (jb.KLUCB(family=RANGE), kl_ucb),
        (jb.IMED(family=RANGE), imed),
        (jb.UCB(family=RANGE), ucb),
        (jb.Thompson(family=RANGE), beta_thompson),
        (jb.Thompson(family=jb.UnknownVariance()), student_thompson),
        (jb.MultinomialThompson(3), multinomial_thompson),
        (jb.Floor(jb.Thompson(), 0.05, family=RANGE), floored),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_regret_matches(policy, scores):
    expected = plain_regrets(scores)
    found = final_regrets(ThreeValued(PROBABILITIES @ VALUES), policy, HORIZON, repeats=4)
    assert_mean(found, expected.mean(), stderr(expected))


@pytest.mark.slow
def test_thompson_starves_no_arm_that_looks_steady():
    """The best arm's large reward comes once in 83 pulls."""
    problem = jb.Empirical.from_counts([0, 5, 115], [[994, 0, 6], [978, 10, 12]])
    out = jb.simulate(problem, jb.Thompson(family=jb.UnknownVariance()), horizon=50_000, runs=400)
    assert np.mean(out.pulls[:, 1] < 500) < 0.01


def test_a_floor_of_nothing_and_the_unit_range_change_no_run():
    plain = simulated(THREE, jb.Thompson(), HORIZON)
    wrapped = simulated(THREE, jb.Floor(jb.Thompson(family=jb.Bounded(0, 1)), 0), HORIZON)
    assert_array_equal(wrapped.pulls, plain.pulls)


def tsallis(losses, t):
    def probabilities(x):
        return (t + 1) / (losses - losses.min() + x) ** 2

    return probabilities(brentq(lambda x: probabilities(x).sum() - 1, 0.5, 1e9, xtol=1e-12))


@pytest.mark.parametrize("arms", [1, 2, 4, 16, 1000])
def test_tsallis_inf_finds_its_normaliser(arms):
    rng, setting = np.random.default_rng(0), jb.Setting(arms, jb.Bernoulli())
    losses = 10 ** rng.uniform(-1, 4, (300, 1)) * rng.random((300, arms)) ** rng.integers(
        2, size=(300, 1)
    )
    losses[:, 0] = 0
    found = jax.jit(jax.vmap(lambda x: jb.TsallisINF()._weights(setting, 99, x)))(losses)
    assert_allclose(found, [tsallis(row, 99) for row in losses], rtol=1e-5)


def test_exp3_tells_losses_apart_when_their_sums_are_huge():
    policy, setting = jb.Exp3(), jb.Setting(2, jb.Bounded(0, 2), horizon=10)
    stats, memory = policy.init(setting)
    state = jb.PolicyState(stats, memory._replace(sums=memory.sums.plus(1e8)))
    losses, probabilities = np.zeros(2), np.full(2, 0.5)
    for arm, reward in [(0, 1.5), (1, 0.2), (0, 1.9), (1, 2), (0, 1)]:
        state = policy.update(setting, state, arm, reward)
        losses[arm] += (1 - reward / 2) / probabilities[arm]
        probabilities = softmax(-np.sqrt(np.log(2) / 10) * losses)
    assert_allclose(policy.probabilities(setting, state), probabilities, rtol=1e-5)


def test_the_ranges_assumed_within_a_policy_are_all_checked():
    policy = jb.Floor(jb.KLUCB(family=jb.Bounded(0, [5, 9])), 0.1)
    assert [list(holds) for holds, _, _ in range_conditions(policy, np.zeros(2), 7)] == [
        [True, True],
        [False, True],
    ]


NORMAL = jb.Gaussian([0, 1])
REFUSED = {
    "Bounded is not a problem": lambda: (jb.Bounded(0, 5), jb.UCB()),
    "UnknownVariance is not a problem": lambda: (jb.UnknownVariance([0, 1]), jb.UCB()),
    "high must be above low": lambda: (THREE, jb.UCB(family=jb.Bounded(1, 1))),
    r"in \[-1, 3\], but .* rewards outside": lambda: (NORMAL, jb.UCB(family=RANGE)),
    "Exp3 needs rewards in a known range.*Bounded": lambda: (NORMAL, jb.Exp3()),
    "UCBV needs rewards in a known range": lambda: (NORMAL, jb.UCBV()),
    "no divergence.*Bounded": lambda: (NORMAL, jb.KLUCB(family=jb.UnknownVariance())),
    "have no divergence.*Bounded.*UnknownVariance": lambda: (ThreeValued([0, 1]), jb.IMED()),
    "no sub-Gaussian.*Bounded.*UnknownVariance": lambda: (jb.Poisson([1, 2]), jb.UCB()),
    "no posterior.*Bounded.*UnknownVariance": lambda: (ThreeValued([0, 1]), jb.Thompson()),
    "bins must be at least 2": lambda: (THREE, jb.MultinomialThompson(1)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(message):
    with pytest.raises((ValueError, TypeError), match=message):
        simulated(*REFUSED[message](), 10)
