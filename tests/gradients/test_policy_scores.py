import jax
import jax.numpy as jnp
import numpy as np
import pytest
from engine_support import compilations
from enumeration import (
    HORIZON,
    PARAMS,
    Network,
    assert_unbiased,
    exact_regret,
    flat,
    histories,
    probabilities,
)

import jaxbandit as jb

MEANS = jnp.array([0.8, 0.3])
COINS = jb.Bernoulli(MEANS)


def regret(policy, seed=0, problem=COINS, runs=2050, horizon=HORIZON, **options):
    return jb.expected_regret(
        problem, policy, horizon=horizon, runs=runs, seed=seed, engine="scan", **options
    )


def test_parameters_arguments_and_means_at_once_on_a_batch():
    def simulated(point, seed):
        policy = Network(point["params"], point["temperature"])
        values = regret(policy, seed, jb.Bernoulli(point["means"]), policy_method="score")
        return values @ jnp.array([1.0, -3.0])

    def exact(point):
        first, second = (
            exact_regret(point["params"], means, temperature=temperature)
            for means, temperature in zip(point["means"], point["temperature"])
        )
        return first - 3 * second

    means = jnp.array([[0.8, 0.3], [0.4, 0.6]])
    point = {"params": PARAMS, "means": means, "temperature": jnp.array([1.0, 0.5])}
    assert_unbiased(simulated, exact, point)


@pytest.mark.exhaustive
def test_a_statistic_inside_a_window():
    def simulated(params, seed):
        return regret(jb.SlidingWindow(Network(params), window=3), seed, statistic=jnp.square)

    def exact(params):
        return exact_regret(params, MEANS, jnp.square, heeded=lambda age: age < 3)

    assert_unbiased(simulated, exact, PARAMS)


@pytest.mark.exhaustive
def test_single_runs_under_a_discount_and_a_floor():
    problems = jb.Bernoulli(np.tile(MEANS, (2050, 1)))

    def simulated(params, seed):
        policy = jb.Floor(jb.Discounted(Network(params), discount=0.7), floor=0.1)
        return regret(policy, seed, problems, runs=1).mean()

    def exact(params):
        return exact_regret(params, MEANS, heeded=lambda age: 0.7**age, floor=0.1)

    assert_unbiased(simulated, exact, PARAMS)


def enough_wins(setting, stats, delta):
    return (stats.sums.sum() >= -jnp.log2(delta) - 0.5) | (stats.t >= HORIZON)


@pytest.mark.exhaustive
def test_stopping_times_at_a_list_of_risks():
    def simulated(point, seed):
        strategy = jb.Strategy(sampling=Network(point[0]), stopping=enough_wins)
        times = jb.expected_stopping_time(
            jb.Bernoulli(point[1]), strategy, delta=[1 / 8, 1 / 4], runs=2050, seed=seed
        )
        return times @ jnp.array([1.0, 2.0])

    def exact(point):
        wins = histories()[1].cumsum(axis=-1)[:, :-1]
        times = 1 + (wins < 3).sum(-1) + 2 * (1 + (wins < 2).sum(-1))
        return probabilities(point[0], jnp.tile(point[1], (HORIZON, 1))) @ times

    assert_unbiased(simulated, exact, (PARAMS, MEANS))


def small(params, seed=0, **options):
    return regret(Network(params), seed, runs=20, **options)


@pytest.mark.exhaustive
def test_both_modes_agree_and_new_numbers_compile_nothing():
    gradient = jax.grad(small)(PARAMS)
    value, change = jax.jvp(small, (PARAMS,), (PARAMS,))
    assert value == small(PARAMS)
    np.testing.assert_allclose(change, flat(gradient) @ flat(PARAMS), rtol=1e-4)
    other = jax.tree.map(lambda x: x / 2, PARAMS)
    with compilations() as compiled:
        jax.grad(small)(other, 1, horizon=HORIZON + 3)
    assert not compiled


@pytest.mark.exhaustive
def test_vmap_and_a_jacobian_over_instances_agree_with_single_calls():
    def on(params, means):
        return small(params, problem=jb.Bernoulli(means), common_noise=True)

    means = jnp.stack([MEANS, MEANS[::-1] / 2])
    alone = np.stack([jax.grad(on)(PARAMS, row)["in"] for row in means])
    for transformed in (jax.vmap(jax.grad(on), (None, 0)), jax.jacrev(on)):
        np.testing.assert_allclose(jax.jit(transformed)(PARAMS, means)["in"], alone, atol=1e-5)


@pytest.mark.slow
def test_memory_follows_neither_the_horizon_nor_instances_times_parameters():
    class Table(jb.RandomisedPolicy):
        table: jax.Array = jb.parameters()

        def log_weights(self, setting, stats):
            return self.table[stats.pulls]

    def loss(table):
        problems = jb.Bernoulli(np.tile(MEANS, (1000, 1)))
        return regret(Table(table), 0, problems, runs=2, horizon=10**6).mean()

    table = jnp.zeros(10**5)
    memory = jax.jit(jax.grad(loss)).lower(table).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 20 * table.nbytes


class Pair(jb.RandomisedPolicy):
    """The last arm has no weight."""

    odds: jax.Array = jb.parameters()

    def weights(self, setting, stats):
        return self.odds * jnp.array([1, 1, 0])


@pytest.mark.exhaustive
def test_a_weight_of_zero():
    problem = jb.Bernoulli([0.8, 0.3, 0.1])
    assert_unbiased(
        lambda odds, seed: regret(Pair(odds), seed, problem),
        lambda odds: (HORIZON - 3) * 0.5 * odds[1] / odds[:2].sum(),
        jnp.array([1.0, 2.0, 3.0]),
    )


@pytest.mark.exhaustive
def test_the_score_reaches_an_argument_that_differences_cannot_but_not_an_edge():
    def on_constant_arms(epsilon):
        policy, problem = jb.EpsilonGreedy(epsilon), jb.Gaussian([0, -1], 0)
        return regret(policy, 0, problem, runs=2**15, policy_method="score")

    with pytest.warns(RuntimeWarning, match="epsilon is NaN for 1 of 2 .* edge of its range"):
        gradient = jax.grad(lambda x: on_constant_arms(x).sum())(jnp.array([0.3, 0.0]))
    assert gradient[0] == pytest.approx((HORIZON - 2) / 2, rel=0.05) and np.isnan(gradient[1])


class Index(jb.IndexPolicy):
    bonus: jax.Array = jb.parameters()

    def index(self, setting, stats, key):
        return stats.means + self.bonus


class OwnChoice(Pair):
    def choose(self, setting, stats, memory, key):
        return jnp.argmax(self.odds), memory


@pytest.mark.parametrize("policy", [Index, OwnChoice])
def test_a_deterministic_policys_parameters_are_refused_with_the_remedy(policy):
    with pytest.raises(TypeError, match=r"deterministic.*RandomisedPolicy.*log_weights"):
        jax.grad(lambda x: regret(policy(x)))(jnp.ones(2))


@pytest.mark.parametrize("policy", [lambda x: jb.UCB(sigma=x), lambda x: jb.Potential(0.8, x)])
def test_choices_without_a_score_are_refused_one(policy):
    with pytest.raises(TypeError, match=r'no score.*policy_method="differences"'):
        jax.grad(lambda x: regret(policy(x), policy_method="score"))(0.1)
