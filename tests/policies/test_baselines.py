"""Bayes-UCB, information-directed sampling and restarts, against their papers' formulas."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from bounded_support import REFERENCE
from numpy.testing import assert_allclose, assert_array_equal
from regret_support import THREE, TWO, assert_mean, final_regrets, simulated
from scipy import integrate, optimize, special, stats

import jaxbandit as jb
from jaxbandit.policies.restarted import _splits_after

COINS, KEY = jb.Setting(3, jb.Bernoulli()), jax.random.key(0)


@pytest.mark.parametrize(
    "record",
    [pytest.param(x, id=x["policy"], marks=pytest.mark.slow) for x in REFERENCE["policies"]],
)
def test_reference_regret(record):
    problem, policy = jb.Bernoulli(record["means"]), getattr(jb, record["policy"])
    if "starts" in record:
        problem, policy, repeats = jb.Piecewise(problem, record["starts"]), policy(jb.KLUCB()), 1
    else:
        policy, repeats = policy(), 8
    regrets = final_regrets(problem, policy, record["horizon"], repeats)
    assert_mean(regrets, record["mean_regret"], record["stderr"])


def test_bayes_ucb_takes_the_quantiles_of_any_posteriors():
    rng = np.random.default_rng(0)
    pulls = np.floor(10 ** rng.uniform(-1, rng.uniform(0, 8, (3000, 1)), (3000, 3))).astype("i4")
    pulls[:, 0] += pulls.sum(1) == 0
    sums = rng.binomial(pulls, rng.choice([0, 1e-4, 0.01, 0.5, 0.99, 1], pulls.shape)).astype("i4")
    t = pulls.sum(1, dtype="i4")
    scores = jax.jit(jax.vmap(lambda x: jb.BayesUCB().argmax_scores(COINS, x, KEY)))
    a, b, tail = 1.0 + sums, 1.0 + pulls - sums, 1 / (t[:, None] + 1)
    expected = np.log(stats.beta.isf(tail, a, b) / stats.beta.ppf(tail, b, a))
    errors = abs(scores(jb.Stats(t, pulls, sums)) - expected)
    assert np.all(errors < 1e-4 * np.sqrt(1 / a + 1 / b) + 1e-6 * (1 + abs(expected)))


def test_bayes_ucb_starts_with_ties_and_then_medians():
    policy, setting = jb.BayesUCB(), jb.Setting(3, jb.Bounded(1, 3))
    state = policy.init(setting)
    assert_allclose(policy.probabilities(setting, state), 1 / 3)
    state = policy.update(setting, state, 0, 3)
    assert_allclose(policy.probabilities(setting, state), [1, 0, 0])
    assert_allclose(policy.index(setting, state.stats, KEY), [1 + np.sqrt(2), 2, 2], rtol=1e-5)


def regrets_and_gains(a, b):
    """From their definitions, by Simpson's rule on every posterior's quantiles."""
    levels = special.expit(np.linspace(-30, 30, 2001))[:, None]
    x = np.unique(stats.beta.ppf(levels, a, b))[:, None]
    density, below, means = stats.beta.pdf(x, a, b), stats.beta.cdf(x, a, b), a / (a + b)
    given_below = means * stats.beta.cdf(x, a + 1, b) / np.maximum(below, 1e-300)
    wins = np.stack([density[:, j] * np.delete(below, j, 1).prod(1) for j in range(len(a))], 1)
    given_best = np.where(np.eye(len(a)), x[:, None], given_below[:, :, None])
    chances = integrate.simpson(wins, x=x[:, 0], axis=0)
    given_best = integrate.simpson(given_best * wins[:, None], x=x[:, 0], axis=0) / chances
    regrets = (np.diag(given_best) - given_best) @ chances
    return regrets, (given_best - means[:, None]) ** 2 @ chances


@pytest.mark.parametrize(
    ("pulls", "sums"),
    [([10, 6, 9], [7, 2, 1]), ([40, 2, 9], [28, 1, 2]), ([10**5, 85, 24], [70_000, 45, 9])],
)
def test_information_directed_sampling_has_the_least_ratio(pulls, sums):
    policy = jb.InformationDirected()
    found = policy.probabilities(COINS, policy.from_totals(COINS, pulls, sums))
    regrets, gains = regrets_and_gains(1.0 + np.array(sums), 1.0 + np.subtract(pulls, sums))

    def ratio(weights):
        return (weights @ regrets) ** 2 / (weights @ gains)

    def best_mixture(first, second):
        def mixed(odds):
            return ratio(special.expit(odds) * first + special.expit(-odds) * second)

        return optimize.minimize_scalar(mixed, bounds=(-20, 20)).fun

    least = min(best_mixture(*np.eye(3)[pair]) for pair in ([0, 1], [0, 2], [1, 2]))
    assert_allclose(ratio(found), least, rtol=1e-5)


def test_information_directed_sampling_treats_equal_arms_alike():
    policy = jb.InformationDirected()
    assert_allclose(policy.probabilities(COINS, policy.init(COINS)), 1 / 3)
    found = policy.probabilities(COINS, policy.from_totals(COINS, [2, 40, 2], [1, 28, 1]))
    assert found[0] > 0.1 and found[0] == pytest.approx(found[2])
    sure = policy.from_totals(COINS, [10**6] * 3, [10**5, 9 * 10**5, 10**5])
    assert_array_equal(policy.probabilities(COINS, sure), [0, 1, 0])


@pytest.mark.parametrize("policy", [jb.BayesUCB(), jb.InformationDirected()], ids=repr)
def test_they_need_a_beta_posterior(policy):
    for problem, family in ((TWO, None), (THREE, jb.Bounded(bins=3))):
        with pytest.raises(ValueError, match=r"needs a Beta posterior.*Bounded\(low, high\)"):
            jb.simulate(problem, policy.replace(family=family), horizon=9)


def first_alarm(rewards, horizon):
    """The paper's test, on every fifth split."""

    def divergence(p, q):
        return special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q)

    sums = np.cumsum(rewards)
    for n in range(10, len(rewards) + 1, 10):
        s, mean = np.arange(5, n, 5), sums[n - 1] / n
        before, after = sums[s - 1] / s, (sums[n - 1] - sums[s - 1]) / (n - s)
        evidence = s * divergence(before, mean) + (n - s) * divergence(after, mean)
        if evidence.max() > np.log(n**1.5 * np.sqrt(horizon)):
            return n
    return None


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:means has shape")
@pytest.mark.parametrize("engine", ["fused", pytest.param("scan", marks=pytest.mark.exhaustive)])
def test_restarts_come_when_the_papers_test_finds_a_change(engine):
    """A small change is found only by splits that lie far back."""
    problem = jb.Piecewise(jb.Bernoulli([[[0.3], [0.9]], [[0.3], [0.42]]]), starts=[0, 2003])
    options = {"runs": 24, "record": 600, "trace": True, "engine": engine}
    options["observe"] = lambda run: run.policy.memory.own.number
    out = simulated(problem, jb.Restarted(jb.UCB()), 6000, **options)
    found = np.asarray(out.times)[np.argmax(np.asarray(out.observed) > 1, -1)]
    expected = np.array(
        [[first_alarm(x, 6000) for x in runs] for runs in np.asarray(out.trace.rewards, float)]
    )
    assert_array_equal(found[0], expected[0])
    assert np.all(found[1] >= expected[1]) and np.mean(found[1] - expected[1]) < 0.1 * np.mean(
        expected[1] - 2003
    )


@pytest.mark.parametrize("pulls", [10, 330, 12_340, 5_000_000])
def test_a_split_is_kept_near_any_round(pulls):
    kept = np.asarray(_splits_after(jnp.int32(pulls)))
    kept = np.sort(np.append(kept[kept > 0], 0))
    assert kept[-1] == pulls and np.all(np.diff(kept) <= np.maximum((pulls - kept[1:]) / 7, 5))


def test_an_episode_forces_its_share_of_pulls_and_forgets_the_last_one():
    policy, setting = jb.Restarted(jb.Greedy()), COINS.replace(horizon=400)

    @jax.jit
    def play(means):
        def step(state, mean):
            arm, state = policy.select(setting, state, KEY)
            return policy.update(setting, state, arm, mean[arm]), (arm, state.memory.own.number)

        return jax.lax.scan(step, policy.init(setting), means)[1]

    arms, episodes = map(np.asarray, play(np.repeat([[1.0, 0, 0], [0, 0, 1]], 200, axis=0)))
    assert episodes[:200].max() == 1 and episodes[-1] == 2
    for episode, best in ((1, 0), (2, 2)):
        found = arms[episodes == episode][:200]
        turns = np.arange(len(found)) % int(3 / np.sqrt(episode * 3 * np.log(400) / 400))
        assert_array_equal(found, np.where(turns < 3, turns, best))


@pytest.mark.slow
def test_arms_that_stay_put_far_from_zero_cause_no_restart():
    options = {"runs": 8, "record": 1, "observe": lambda run: run.policy.memory.own.number}
    out = simulated(jb.Gaussian([1000.0, 999.0]), jb.Restarted(jb.UCB()), 300_000, **options)
    assert np.all(np.asarray(out.observed) == 1)


def test_what_a_restart_cannot_wrap_is_refused():
    with pytest.raises(TypeError, match="makes some pulls itself, and Exp3"):
        jb.Restarted(jb.Exp3())
    with pytest.raises(ValueError, match="Restarted needs the horizon"):
        jb.Restarted(jb.UCB()).init(COINS)
    with pytest.raises(TypeError, match=r"no divergence.*Bounded"):
        jb.simulate(jb.Empirical([[0, 1], [1]]), jb.Restarted(jb.Greedy()), horizon=9)
