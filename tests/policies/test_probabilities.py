"""Each arm's probability, against closed forms and SciPy's quadrature."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats as laws

import jaxbandit as jb

CLICKS = jb.Setting(3, jb.Bernoulli())


def probabilities(policy, setting, pulls, sums, variances=None):
    return policy.probabilities(setting, policy.from_totals(setting, pulls, sums, variances))


def largest(law):
    """The probability that each of a vector of SciPy laws gives the largest draw."""
    tails = np.concatenate([10 ** -np.arange(28, 1, -0.5), np.linspace(0.05, 0.5, 10)])[:, None]
    cuts = np.unique([law.ppf(tails), law.isf(tails)])
    cuts, (nodes, weights) = cuts[np.isfinite(cuts)], np.polynomial.legendre.leggauss(8)
    halves = np.diff(cuts)[:, None] / 2
    points = (cuts[:-1, None] + halves * (nodes + 1)).reshape(-1, 1)
    below = law.cdf(points)
    others = np.where(np.eye(below.shape[1]), 1, below[:, None]).prod(-1)
    return (halves * weights).ravel() @ (law.pdf(points) * others)


def test_two_beta_posteriors():
    found = probabilities(jb.Thompson(), jb.Setting(2, jb.Bernoulli()), [3, 3], [2, 1])
    assert_allclose(found, [53 / 70, 17 / 70], atol=1e-6)


def test_small_probabilities_keep_their_digits_at_any_count():
    coins, unit = jb.Setting(2, jb.Bernoulli()), jb.Setting(2, jb.Gaussian(sigma=1))
    for n in (10, 10**9, 10**15):
        # Against a uniform draw, a Beta draw wins as often as its mean.
        found = probabilities(jb.Thompson(), coins, [n, 0], [0, 0])
        assert_allclose(found[0], 1 / (n + 2), rtol=1e-4)
        for pulls, z in itertools.product((10, n), (1, 6.2, 8.7)):
            gap = z * np.sqrt(1 / n + 1 / pulls)
            found = probabilities(jb.Thompson(), unit, [n, pulls], [0, -gap * pulls])
            assert_allclose(found[1], laws.norm.sf(z), rtol=1e-4)
    found = probabilities(jb.Thompson(), coins, [10**15, 100], [7 * 10**14, 30])
    assert_allclose(found[1], laws.beta(31, 71).sf(0.7), rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["fused", "scan"])
def test_a_simulation_records_thompsons_probabilities(engine):
    options = {"horizon": 60, "runs": 2, "probabilities": True, "engine": engine}
    trace = jb.simulate(jb.Bernoulli([0.8, 0.4, 0.1]), jb.Thompson(), **options).trace
    pulled = np.eye(3)[np.asarray(trace.arms[0, :-1])]
    n, s = pulled.sum(0), np.asarray(trace.rewards[0, :-1]) @ pulled
    assert_allclose(trace.probabilities[0, -1], largest(laws.beta(1 + s, 1 + n - s)), rtol=1e-3)


def test_thompsons_probabilities_have_derivatives():
    def second(gap):
        return probabilities(jb.Thompson(), unit, [2, 2], jnp.stack([2 * gap, 0]))[1]

    unit = jb.Setting(2, jb.Gaussian(sigma=1))
    assert_allclose(jax.jit(jax.grad(second))(1.0), -laws.norm.pdf(1), rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["Bernoulli", "Gaussian", "Poisson", "Exponential", "UnknownVariance"]
)
def test_thompson_on_posteriors_of_very_different_widths(name):
    family = jb.Gaussian(sigma=1) if name == "Gaussian" else getattr(jb, name)()
    rng, setting = np.random.default_rng(0), jb.Setting(3, family)
    for _ in range(12):
        n = np.round(3 * 10 ** (rng.random(3) * rng.choice([0.5, 3, 7])))
        mean, v = rng.choice([0.01, 0.5, 0.97]), rng.uniform(0.5, 2, 3)
        apart = rng.choice([0, 2, 6]) * rng.normal(size=3) * np.sqrt(mean * (1 - mean) / n)
        s = rng.binomial(n.astype(int), np.clip(mean + apart, 0, 1)) + 0.5 * (name == "Exponential")
        overall = np.average(v + (s / n - s.sum() / n.sum()) ** 2, weights=n)
        floored = np.maximum(v, (0.5 - n / n.max()) * overall)
        law = {
            "Bernoulli": lambda: laws.beta(1 + s, 1 + n - s),  # noqa: B023
            "Gaussian": lambda: laws.norm(s / n, n**-0.5),  # noqa: B023
            "Poisson": lambda: laws.gamma(1 + s, scale=1 / n),  # noqa: B023
            "Exponential": lambda: laws.invgamma(n, scale=s),  # noqa: B023
            "UnknownVariance": lambda: laws.t(n - 2, s / n, np.sqrt(floored / (n - 2))),  # noqa: B023
        }[name]()
        variances = v if name == "UnknownVariance" else None
        found = probabilities(jb.Thompson(), setting, n, s, variances)
        assert_allclose(found, largest(law), rtol=1e-4, atol=1e-22)


def test_thompson_with_constant_arms_and_tiny_priors():
    setting = jb.Setting(3, jb.Gaussian(sigma=[0, 0, 1]))
    below = laws.norm.cdf(-0.5)
    found = probabilities(jb.Thompson(), setting, [1, 1, 1], [1, 1, 1.5])
    assert_allclose(found, [below / 2, below / 2, 1 - below], atol=5e-4)
    found = probabilities(jb.Thompson(), jb.Setting(3, jb.Gaussian(sigma=0)), [1, 1, 1], [2, 1, 2])
    assert_allclose(found, [0.5, 0, 0.5], atol=1e-6)
    # Such an arm draws 0 or 1, with even odds.
    found = probabilities(jb.Thompson(1e-6, 1e-6), CLICKS, [0, 10, 10], [0, 5, 5])
    assert_allclose(found, [0.5, 0.25, 0.25], atol=5e-4)


def test_ties_and_the_opening_share_the_probability():
    assert_allclose(probabilities(jb.KLUCB(), CLICKS, [9, 9, 9], [5, 2, 5]), [0.5, 0, 0.5])
    assert_allclose(probabilities(jb.KLUCB(), CLICKS, [0, 0, 9], [0, 0, 9]), [0.5, 0.5, 0])
    setting = jb.Setting(3, jb.UnknownVariance())
    assert_allclose(
        probabilities(jb.Thompson(), setting, [2, 1, 9], [0, 0, 9], [1, 0, 1]), [0.5, 0.5, 0]
    )


def test_a_users_random_index_or_choice_is_tried():
    class Noisy(jb.IndexPolicy):
        def index(self, setting, stats, key):
            return stats.means + jb.random.normal(key, (3,))

    class Last(jb.Greedy):
        def choose(self, setting, stats, memory, key):
            return jnp.asarray(2), memory

    expected = largest(laws.norm([1, 0.5, 0]))
    assert_allclose(probabilities(Noisy(), CLICKS, [2, 2, 2], [2, 1, 0]), expected, atol=2e-3)
    assert_allclose(probabilities(Last(), CLICKS, [2, 2, 2], [2, 1, 0]), [0, 0, 1])


@pytest.mark.parametrize(
    "policy",
    [
        jb.Floor(jb.Floor(jb.Thompson(), 0.1), 0.05),
        jb.Discounted(jb.Thompson(family=jb.Exponential()), 0.7),
        jb.Thompson(family=jb.UnknownVariance()),
        jb.TsallisINF(),
    ],
    ids=repr,
)
def test_select_draws_with_these_probabilities(policy):
    log = [0, 0, 0, 0, 1, 1, 1, 2, 2, 2, 2, 2], [1, 0, 1, 1, 1, 0, 0, 0, 0, 1, 0, 0]
    state = policy.update(CLICKS, policy.init(CLICKS), *log)
    keys = jax.random.split(jax.random.key(0), 200_000)
    arms = jax.jit(jax.vmap(lambda key: policy.select(CLICKS, state, key)[0]))(keys)
    expected = policy.probabilities(CLICKS, state)
    assert_allclose(np.bincount(arms) / len(keys), expected, atol=4 * 0.5 / len(keys) ** 0.5)


def test_totals_and_probabilities_work_under_jit_and_vmap():
    sums = np.array([[2, 1, 0], [0, 3, 3]])
    found = jax.jit(jax.vmap(lambda s: probabilities(jb.Thompson(), CLICKS, [3, 3, 3], s)))(sums)
    assert_allclose(found, [largest(laws.beta(1 + s, 4 - s)) for s in sums], atol=5e-4)


def test_a_floor_lifts_every_probability():
    assert_allclose(
        probabilities(jb.Floor(jb.UCB(), 0.1), CLICKS, [9] * 3, [1, 5, 2]), [0.1, 0.8, 0.1]
    )
    assert_allclose(probabilities(jb.Floor(jb.UCB(), 1 / 3), CLICKS, [9] * 3, [1, 5, 2]), 1 / 3)
    with pytest.raises(ValueError, match="with 3 arms, floor must be at most 1/3"):
        jb.Floor(jb.UCB(), 0.4).init(CLICKS)


def test_ties_that_a_choice_breaks_are_shared_exactly():
    class Leader(jb.StatsPolicy):
        def choose(self, setting, stats, memory, key):
            return jb.argmax(stats.sums, key, draw=1), memory

    found = probabilities(Leader(), jb.Setting(5, "bernoulli"), [4] * 5, [3, 1, 3, 3, 0])
    assert_allclose(found, np.array([1, 0, 1, 1, 0]) / 3, 1e-6)


def test_an_index_that_breaks_a_tie_leaves_the_next_one_independent():
    class Challenger(jb.IndexPolicy):
        def index(self, setting, stats, key):
            return -1.0 * (jnp.arange(setting.arms) == jb.argmax(stats.means, key))

    assert_allclose(probabilities(Challenger(), CLICKS, [2] * 3, [1] * 3), 1 / 3, atol=2e-3)


@pytest.mark.slow
def test_the_slope_in_a_prior_that_is_even():
    def first(alpha):
        policy, setting = jb.Thompson(alpha=alpha), jb.Setting(2, "bernoulli")
        return policy.probabilities(setting, policy.init(setting))[0]

    assert_allclose(jax.grad(first)(jnp.ones(2)), [0.25, -0.25], 1e-3)  # of α₀/(α₀ + α₁)
