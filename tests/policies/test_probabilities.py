"""Each arm's probability, against closed forms and SciPy's quadrature."""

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
    points = law.ppf((np.arange(4000)[:, None] + 0.5) / 4000)
    below = law.cdf(points[..., None])
    return np.where(np.eye(points.shape[1]), 1, below).prod(-1).mean(0)


def test_two_beta_posteriors():
    found = probabilities(jb.Thompson(), jb.Setting(2, jb.Bernoulli()), [3, 3], [2, 1])
    assert_allclose(found, [53 / 70, 17 / 70], atol=2e-4)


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
        s = rng.binomial(n.astype(int), mean) + 0.5 * (name == "Exponential")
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
        assert_allclose(
            probabilities(jb.Thompson(), setting, n, s, variances), largest(law), atol=1e-3
        )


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
