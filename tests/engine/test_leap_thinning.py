"""Leaps of Thompson and Potential: one round against SciPy, and whole runs against plain ones."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from leap_support import assert_leaps_keep_the_law
from scipy import special, stats as laws

import jaxbandit as jb
from jaxbandit.core.precision import using_64_bits
from jaxbandit.engine.leaps.thinning import Block, PotentialLeaps, ThompsonLeaps
from jaxbandit.policies.player import Player

REFERENCE = json.loads((Path(__file__).parents[1] / "reference/leaps.json").read_text())
COINS = jb.Bernoulli([0.7, 0.4, 0.3])


def stats_of(pulls, sums):
    return jb.Stats(jnp.asarray(sum(pulls)), jnp.asarray(pulls), jnp.asarray(sums, float), None)


def block_of(more, lowest):
    return Block(jnp.int32(0), jnp.asarray(more), jnp.asarray(lowest, float))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "prior", "sums"),
    [
        (jb.Bernoulli(), {}, [7000, 2, 0, 15]),
        (jb.Bernoulli(), {"alpha": 0.3, "beta": 0.2}, [7000, 2, 0, 15]),
        (jb.Gaussian(sigma=[1, 1, 0.5, 2]), {}, [0, -4, -1, -1]),
        (jb.Poisson(), {}, [20_000, 5, 0, 40]),
        (jb.Exponential(), {}, [20_000, 6, 1, 40]),
    ],
    ids=["beta", "prior", "normal", "gamma", "inverse"],
)
def test_marks_and_proposals_give_each_arm_its_probability(family, prior, sums):
    policy, setting, pulls = jb.Thompson(**prior), jb.Setting(4, family), [10_000, 6, 2, 20]
    expected = policy.probabilities(setting, policy.from_totals(setting, pulls, sums))

    @jax.jit
    def rounds(stats, marking, keys):
        block = block_of(100, stats.means[0] - 0.01)
        chances, choose = ThompsonLeaps().marks(Player(policy, setting), stats, block)
        return chances, jax.vmap(choose, (None, 0, 0))(stats, marking < chances, keys)

    with using_64_bits():
        marking = np.random.default_rng(0).random((400_000, 4))
        keys = jax.random.split(jax.random.key(0), len(marking))
        chances, arms = map(np.asarray, rounds(stats_of(pulls, sums), marking, keys))
    assert (chances[1:3] > 0).all() and (chances[1:3] < 1).all() and chances[3] == 1
    errors = np.sqrt(expected * (1 - expected) / len(arms))
    assert (abs(np.bincount(arms) / len(arms) - expected) < 4 * errors).all()


@pytest.mark.parametrize(
    ("family", "prior"),
    [
        (jb.Bernoulli(), {"alpha": 1, "beta": 1}),
        (jb.Bernoulli(), {"alpha": 1e5, "beta": 1e-3}),
        (jb.Bernoulli(), {"alpha": 1e-3, "beta": 1e5}),
        (jb.Gaussian(sigma=1), {}),
        (jb.Poisson(), {}),
        (jb.Exponential(), {}),
    ],
    ids=["uniform", "high", "low", "normal", "gamma", "inverse"],
)
def test_no_posterior_of_a_block_reaches_below_the_bar(family, prior):
    player, leaps = Player(jb.Thompson(**prior), jb.Setting(2, family)), ThompsonLeaps()
    with using_64_bits():
        bar_of = jax.jit(lambda stats, block: leaps._bar(player, stats, block))
        for pulls in (1, 30, 10**5, 10**9):
            for more, mean in ((0, 0.5), (pulls, 1e-6), (pulls, 0.5), (pulls // 7, 1)):
                bar = float(bar_of(stats_of([pulls, 1], [0, 0]), block_of(more, mean)))
                n = pulls + np.linspace(0, more, 20)
                if prior:
                    a, b = prior["alpha"] + n * mean, prior["beta"] + n * (1 - mean)
                    below = laws.beta.cdf(special.expit(bar), a, b)
                elif isinstance(family, jb.Gaussian):
                    below = laws.norm.cdf(bar, mean, n**-0.5)
                elif isinstance(family, jb.Poisson):
                    below = laws.gamma.cdf(np.exp(bar), 1 + n * mean, scale=1 / n)
                else:
                    below = laws.invgamma.cdf(np.exp(bar), n, scale=n * mean)
                assert below.max() * (more + 1) <= np.exp(-leaps.level)


@pytest.mark.parametrize(("epsilon", "potential"), [(0, "square"), (0.2, "square"), (0.2, "log")])
def test_potentials_other_arms_lose_as_the_leader_rises(epsilon, potential):
    player = Player(jb.Potential(0.0, epsilon, potential), jb.Setting(3, "gaussian"))

    @jax.jit
    @jax.vmap
    def bounds(sums):
        def at(mean):
            return PotentialLeaps().marks(player, stats_of([9, 1, 1], sums), block_of(5, mean))[0]

        return jax.vmap(at)(jnp.linspace(-2, 1, 301))[:, 0]

    with using_64_bits():
        found = np.asarray(bounds(np.array([[0, -1, -0.11], [0, -0.05, -3], [0, 0.5, 0.5]])))
    assert (np.diff(found) <= 1e-15).all() and (found[:, -1] == 0).all()


def test_thompson_keeps_the_law_on_coins():
    means = [[0.7, 0.4, 0.3], [0.3, 0.9, 0.3], [1, 0, 0.8], [0.6, 0.1, 0.6], [0, 0.05, 0]]
    assert_leaps_keep_the_law(jb.Bernoulli(means), jb.Thompson(), horizon=3000, runs=500)


GAUSSIANS = jb.Gaussian(
    [[0, -1, -0.6], [-1, 0, -1], [0, -0.5, -0.25], [0, 0, -1], [1, 0.5, 0]],
    sigma=[[1, 1, 1], [1, 0.5, 2], [0, 1, 0], [0, 0, 0], [1, 0, 0]],
)
DATA = [[0, 1, 5, 5, 4], [0, 0, 3], [1, 2]]
CASES = {
    "gaussian": (GAUSSIANS, jb.Thompson()),
    "poisson": (jb.Poisson([[3, 2, 2], [0.2, 0, 0.05], [100, 110, 90]]), jb.Thompson()),
    "exponential": (jb.Exponential([[2, 1, 1], [1e-3, 3e-3, 2e-3]]), jb.Thompson()),
    "priors": (
        COINS,
        jb.Thompson([[1e-3] * 3, [1, 200, 1], [500, 1, 1]], [[1e-3] * 3, [30, 9, 1], [1, 1, 1]]),
    ),
    "data": (jb.Empirical(DATA), jb.Thompson(family=jb.Bounded(0, 5))),
    "assumed": (jb.Bernoulli([0.8, 0.3, 0]), jb.Thompson(family=jb.Exponential())),
    "potential": (GAUSSIANS, jb.Potential([0, 0, 0.1, 0, 1], [0, 0.5, 0, 0, 0.25])),
    "log": (
        jb.Bernoulli([[0.7, 0.5, 0.5], [1, 0, 0.8], [0.6, 0.6, 0.2]]),
        jb.Potential([0.7, 1, 0.6], 0.1, "log"),
    ),
    "potential-poisson": (jb.Poisson([3, 2, 0]), jb.Potential(3.0)),
    "potential-exponential": (jb.Exponential([2, 1, 1]), jb.Potential(2.0)),
    "potential-data": (jb.Empirical(DATA), jb.Potential(3.0)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_leaps_keep_the_law(name):
    assert_leaps_keep_the_law(*CASES[name], horizon=5000, runs=1000)


@pytest.mark.slow
@pytest.mark.parametrize("policy", [jb.Thompson(), jb.Potential(0.7)], ids=repr)
def test_a_run_depends_on_neither_the_engine_nor_the_records(policy):
    options = {"horizon": 10**18, "runs": 32}
    fused = jb.simulate(COINS, policy, engine="fused", record=1, **options)
    scan = jb.simulate(COINS, policy, engine="scan", record=7, **options)
    np.testing.assert_array_equal(fused.pulls, scan.pulls)


@pytest.mark.slow
@pytest.mark.parametrize(
    "row", [row for row in REFERENCE if row["policy"] == "Thompson"], ids=lambda row: row["family"]
)
def test_the_reference_regrets(row):
    problem = getattr(jb, row["family"].title())(row["means"])
    out = jb.simulate(problem, jb.Thompson(), horizon=row["horizon"], runs=2000, record=1)
    regrets = out.regret[:, -1]
    error = np.hypot(regrets.std() / len(regrets) ** 0.5, row["stderr"])
    assert abs(regrets.mean() - row["mean_regret"]) < 4 * error


class Wider(jb.Thompson):
    def index(self, setting, stats, key):
        return super().index(setting, stats, key) + 1 / stats.divisors


class Forgetful(jb.Thompson):
    def beta_posterior(self, stats):
        return tuple(1 + x / 2 for x in super().beta_posterior(stats))


class Sharp(jb.Bernoulli):
    def posterior(self, stats):
        return lambda key: stats.means


class Flatter(jb.Potential):
    def weights(self, setting, stats):
        return super().weights(setting, stats) + 0.01


@pytest.mark.parametrize(
    ("policy", "obstacle"),
    [
        (Wider(), "Wider has its own index"),
        (Forgetful(), "Forgetful has its own beta_posterior"),
        (jb.Thompson(family=Sharp()), "Sharp has its own posterior"),
        (jb.Thompson(family=jb.UnknownVariance()), "reads variances"),
        (Flatter(0.7), "Flatter has its own weights"),
        (jb.Potential(0.7, potential=jnp.abs), "a potential of your own"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_another_law_is_an_obstacle(policy, obstacle):
    with pytest.raises(ValueError, match=f"cannot leap, because .*{obstacle}"):
        jb.simulate(COINS, policy, horizon=100, leap=True)


def test_a_subclass_that_keeps_the_law_leaps():
    class Optimist(jb.Potential):
        epsilon: float = 0.2

    assert jb.simulate(COINS, Optimist(0.7), horizon=2**63 - 1, runs=4).valid.all()


@pytest.mark.parametrize(
    ("means", "policy", "cause"),
    [
        ([0.5, 0.5, 0.1], jb.Thompson(), "best arms tie"),
        ([0.5, 0.5 - 1e-7], jb.Thompson(), "keeps to no arm"),
        ([0.5, 0.5], jb.Potential(0.5), "best arms tie"),
        ([1, 1], jb.Potential(1.0, 0.2), "best arms tie"),
        ([0.5, 0.3], jb.Potential(0.6, 0.1), "keeps to no arm"),
    ],
)
def test_a_job_with_no_leader_is_refused(means, policy, cause):
    with pytest.raises(ValueError, match=cause):
        jb.simulate(jb.Bernoulli(means), policy, horizon=10**18)
