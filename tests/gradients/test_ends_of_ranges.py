"""Means and arguments beside an end of their range."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from enumeration import flat
from scipy.stats import binom, poisson

import jaxbandit as jb

ETC = jb.ExploreThenCommit(20)
WINS = np.arange(40)
LAWS = {
    jb.Bernoulli: lambda m: binom.pmf(WINS, 20, m),
    jb.Poisson: lambda m: poisson.pmf(WINS, 20 * m),
}


def exact_regret(means, family=jb.Bernoulli):
    first, second = map(LAWS[family], means)
    wrong = np.triu(np.outer(first, second), 1).sum() + first @ second / 2
    return (means[0] - means[1]) * (20 + 960 * wrong)


def slopes_of(function, point):
    point = np.array(point)
    steps = 1e-8 * np.eye(point.size).reshape(-1, *point.shape)
    return np.array([(function(point + h) - function(point - h)) / 2e-8 for h in steps])


def assert_covers(gradients, exact, relative_error, bias=0.0):
    found = np.array([flat(gradient) for gradient in gradients], float)
    mean, stderr = found.mean(axis=0), found.std(axis=0, ddof=1) / np.sqrt(len(found))
    assert np.all(abs(mean - exact) <= 4 * stderr + bias * abs(exact)), (mean, stderr, exact)
    assert stderr.max() < relative_error * abs(exact).max()


def regret(means, seed, family=jb.Bernoulli, **options):
    return jb.expected_regret(family(means), ETC, horizon=1000, seed=seed, **options)


compiled = jax.jit(jax.grad(regret))


@pytest.mark.parametrize(
    "means",
    [
        [0.05, 1e-7],
        pytest.param([1 - 2**-23, 0.95], marks=pytest.mark.slow),
        pytest.param([0.05, 1e-3], marks=pytest.mark.exhaustive),
    ],
)
def test_a_mean_whose_other_reward_is_rare(means):
    gradients = [jax.grad(regret)(jnp.array(means), seed) for seed in range(64)]
    assert_covers(gradients, slopes_of(exact_regret, means), 0.05)


@pytest.mark.parametrize("means", [[0.05, 1e-3], [0.999, 0.95], [0.05, 0.01]])
def test_a_traced_mean_whose_other_reward_the_runs_draw(means):
    gradients = [compiled(jnp.array(means), seed) for seed in range(512)]
    assert_covers(gradients, slopes_of(exact_regret, means), 0.05)


def test_a_traced_mean_whose_other_reward_no_run_draws_is_nan_alone():
    means = [0.05, 1e-7]
    gradients = np.array([compiled(jnp.array(means), seed) for seed in range(256)])
    assert np.isnan(gradients[:, 1]).all()
    assert_covers(gradients[:, :1], slopes_of(exact_regret, means)[:1], 0.05)


@pytest.mark.exhaustive
def test_eager_compiled_and_mapped_calls_agree():
    points = jnp.array([[0.05, 1e-7], [0.05, 0.01], [0.05, 0]])
    eager = np.array([jax.grad(regret)(point, 0) for point in points])
    assert np.isnan(eager).tolist() == [[False, False], [False, False], [False, True]]
    eager[0, 1] = np.nan
    np.testing.assert_allclose(jax.vmap(compiled, (0, None))(points, 0), eager, rtol=1e-3)


@pytest.mark.slow
def test_a_climb_beside_an_end_follows_the_rare_reward():
    found = jb.hardest_instance(
        jb.Bernoulli, ETC, lower=[0.05, 0], upper=[0.05, 1e-6], horizon=1000, starts=1, steps=8
    )
    assert found.history["means"][-1, 0, 1] > found.history["means"][0, 0, 1]


@pytest.mark.parametrize(
    ("options", "bias"),
    [
        pytest.param({"family": jb.Poisson}, 0, marks=pytest.mark.exhaustive),
        pytest.param({"method": "differences", "runs": 8192}, 0.01, marks=pytest.mark.exhaustive),
    ],
)
def test_rare_counts_and_differences(options, bias):
    means, family = [0.05, 1e-7], options.get("family", jb.Bernoulli)
    gradients = [jax.grad(regret)(jnp.array(means), seed, **options) for seed in range(32)]
    assert_covers(gradients, slopes_of(lambda m: exact_regret(m, family), means), 0.15, bias)


@pytest.mark.slow
def test_a_rare_reward_in_a_segment():
    def simulated(table, seed):
        problem = jb.Piecewise(jb.Bernoulli(table), starts=[0, 40])
        return jb.expected_regret(problem, ETC, horizon=1000, seed=seed)

    def exact(table):
        before, after = table[:, 0] - table[:, 1]
        wrong = (exact_regret(table[0]) / before - 20) / 960
        return 20 * before + 960 * wrong * after

    table = [[0.05, 1e-7], [0.1, 1e-6]]
    gradient = jax.jit(jax.grad(simulated))
    assert_covers([gradient(jnp.array(table), s) for s in range(32)], slopes_of(exact, table), 0.1)


def first_loss(setting, stats, delta):
    return (stats.sums.sum() < stats.t) & (stats.t >= 2) | (stats.t >= 10)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:an error rate")
def test_a_stopping_time_that_a_rare_reward_cuts_short():
    def time(mean, seed):
        strategy = jb.Strategy(sampling=jb.Uniform(), stopping=first_loss)
        problem = jb.Bernoulli([mean, 2 * mean - 1])
        return jb.expected_stopping_time(problem, strategy, delta=[0.1, 0.2], seed=seed)

    found = jb.estimate_gradient(time, 1 - 2**-22, repeats=16)
    saved = 10 - np.maximum(np.arange(1, 11), 2)  # by a loss in each round
    assert np.all(abs(found.gradient - saved @ np.resize([1, 2], 10)) < 4 * found.stderr)
    assert np.all(found.stderr < 1)


def switch(at):
    return jb.Piecewise(jb.Bernoulli([[0.7, 0.3], [0.3, 0.7]]), starts=[0, at])


@pytest.mark.slow
def test_a_discount_beside_one():
    def simulated(discount, seed):
        policy = jb.Discounted(jb.UCB(), discount)
        return jb.expected_regret(switch(600), policy, horizon=1200, seed=seed)

    found = jb.estimate_gradient(simulated, 0.9984, repeats=16)
    assert abs(found.gradient + 971) < 4 * np.hypot(found.stderr, 100) and found.stderr < 250


class Wary(jb.RandomisedPolicy):
    """The worse arm has the probability √(3 − bar)."""

    bar: float

    def conditions(self):
        yield (self.bar > 2) & (self.bar < 3), "bar must lie between 2 and 3", self.bar

    def weights(self, setting, stats):
        return jnp.stack([1 - jnp.sqrt(3 - self.bar), jnp.sqrt(3 - self.bar)])


CONSTANT = jb.Gaussian([0, -1], 0)


def on_constant_arms(policy, seed=0, **options):
    return jb.expected_regret(CONSTANT, policy, horizon=102, seed=seed, **options)


@pytest.mark.parametrize(
    ("policy", "value", "slope"),
    [
        (Wary, 2.99, -100 / (2 * 0.1)),
        pytest.param(lambda x: jb.Floor(jb.Greedy(), x), 0.49, 100, marks=pytest.mark.exhaustive),
        pytest.param(jb.EpsilonGreedy, 0.999, 50, marks=pytest.mark.exhaustive),
    ],
)
def test_an_arguments_scale_is_its_distance_from_the_nearer_end(policy, value, slope):
    gradient = jax.jit(jax.grad(lambda x, seed: on_constant_arms(policy(x), seed)))
    assert_covers([gradient(value, seed) for seed in range(48)], np.array([slope]), 0.05, 0.01)


@pytest.mark.exhaustive
def test_the_score_of_choices_that_no_run_draws_is_nan():
    def total(epsilon):
        return on_constant_arms(jb.EpsilonGreedy(epsilon), policy_method="score").sum()

    with pytest.warns(RuntimeWarning, match="epsilon is NaN for 1 of 2"):
        gradient = jax.grad(total)(jnp.array([0.01, 1e-7]))
    assert gradient[0] == pytest.approx(50, rel=0.5) and np.isnan(gradient[1])


@pytest.mark.exhaustive
def test_tuning_a_discount_beside_one():
    found = jb.tune(switch(500), jb.Discounted(jb.UCB(), 0.999), horizon=1000, runs=256)
    assert abs(found.value - 28.4) < 4 * found.stderr and 0.998 < found.policy.discount < 0.9987


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:at most steps")
def test_a_search_that_goes_uphill_stays_in_range_and_returns_its_start():
    uphill = {"optimiser": optax.sgd(-100.0), "steps": 4, "runs": 256, "final_runs": 256}
    found = jb.tune(CONSTANT, Wary(2.9), horizon=102, **uphill)
    visited = found.history["arguments"]["bar"]
    assert np.all(visited > 2) and visited[-1] < 2.01
    assert found.policy.bar == np.float32(2.9)
    assert abs(found.value - (1 + 100 * np.sqrt(0.1))) < 4 * found.stderr


@pytest.mark.exhaustive
def test_a_climb_that_goes_downhill_returns_its_start():
    found = jb.hardest_instance(
        jb.Bernoulli, jb.Uniform(), lower=[1, 0], upper=1, horizon=20,
        starts=2, steps=5, runs=16, final_runs=16, optimiser=optax.sgd(-0.01),
    )  # fmt: skip
    assert found.problem.means[1] == 0.25 and found.value == pytest.approx(7.5)
