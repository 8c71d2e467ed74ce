"""Sums of rewards, and the bounds on their paths, against SciPy's laws."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from leap_support import assert_leaps_keep_the_law
from scipy import stats

import jaxbandit as jb
from jaxbandit.contract import ContractError
from jaxbandit.core.precision import using_64_bits

KEY, DRAWS = jax.random.key(0), 2**13
LEVELS = np.array([1e-3, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 0.999])
COUNTS = np.array([0, 1, 2, 30, 1000, 10**6, 2**31 - 1, 10**13, 10**18, 2**63 - 1])
# Past this variance, or this many exponential rewards, a sum is Gaussian to 1e-4.
GAUSSIAN = 1e8

FAMILIES = {
    "bernoulli": (lambda: jb.Bernoulli([0, 1e-12, 0.02, 0.5, 0.9, 1]), stats.binom),
    "poisson": (lambda: jb.Poisson([0, 1e-12, 0.3, 1e6]), lambda n, m: stats.poisson(n * m)),
    "exponential": (lambda: jb.Exponential([1e-9, 3]), lambda n, m: stats.gamma(n, scale=m)),
    "gaussian": (lambda: jb.Gaussian([0, -2, 0.5], sigma=[3, 1, 0]), None),
}


def laws(problem, exact, count):
    """Of each arm's sum, or its value if that is certain."""
    means = np.asarray(problem.means, float)
    variances = np.asarray(problem.variance(problem.means), float) * float(count)
    for mean, variance in zip(means, variances):
        if variance == 0:
            yield float(count) * mean
        elif exact is None or (variance if problem.whole_rewards else count) > GAUSSIAN:
            yield stats.norm(float(count) * mean, variance**0.5)
        elif count > GAUSSIAN and problem.whole_rewards:
            yield stats.poisson(float(count) * mean)
        else:
            yield exact(float(count), mean)


@pytest.mark.parametrize("bits", [using_64_bits, contextlib.nullcontext])
@pytest.mark.parametrize("name", FAMILIES)
def test_sums_follow_their_law_as_far_as_floats_can_show(name, bits):
    make, exact = FAMILIES[name]
    with bits():
        problem = make()
        counts = np.broadcast_to(COUNTS[:, None], (DRAWS, len(COUNTS), 1))
        sums = np.asarray(jax.jit(lambda key: problem.sample_sum(key, counts))(KEY))
        rounding = 4 * np.finfo(jnp.zeros(()).dtype).eps
        expected = [[*laws(problem, exact, count)] for count in COUNTS]
    assert not problem.whole_rewards or np.all(sums == np.round(sums))
    for by_arm, own_laws in zip(np.sort(sums.astype(float), 0).transpose(1, 2, 0), expected):
        for found, law in zip(by_arm, own_laws):
            if isinstance(law, float):
                assert np.all(abs(found - law) <= rounding * abs(law))
                continue
            slack = rounding * abs(law.mean())
            assert abs(found.mean() - law.mean()) <= 4.5 * law.std() / DRAWS**0.5 + slack
            points = law.ppf(LEVELS)
            low, high = stats.binom.interval(1 - 1e-6, DRAWS, law.cdf(points))
            assert np.all(np.searchsorted(found, points + slack, "right") >= low)
            slack *= not problem.whole_rewards or slack > 0.5
            assert np.all(np.searchsorted(found, points - slack, "right") <= high)


def test_a_sum_needs_means_and_a_count():
    with pytest.raises(ValueError, match="needs a mean"):
        jb.Gaussian().sample_sum(KEY, 3)
    with pytest.raises(ValueError, match="not negative"):
        jb.Poisson(1.0).sample_sum(KEY, -3)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_deviation_bounds_the_tails_and_is_not_far_beyond_them(name):
    make, exact = FAMILIES[name]
    level = 32 * np.log(2)
    with using_64_bits():
        problem, counts = make(), jnp.asarray(COUNTS[:, None], float)
        bounds = [np.asarray(problem._deviation(counts, level, upper)) for upper in (False, True)]
        for count, *row in zip(COUNTS, *np.broadcast_arrays(*bounds, problem.means)[:2]):
            for law, down, up in zip(laws(problem, exact, count), *row):
                if isinstance(law, float):
                    assert count == 0 or down == up == 0
                    continue
                below = law.cdf(law.mean() - down * (1 + 1e-9))
                assert max(below, law.sf(law.mean() + up * (1 + 1e-9))) <= np.exp(-level)
                assert count < 10**18 or max(down, up) < 1.01 * (2 * level) ** 0.5 * law.std()


class Counts(jb.Family):
    """Poisson arms, whose sums only their divergence bounds."""

    reward_range = (0.0, np.inf)

    def sample(self, key):
        return jb.random.poisson(key, self.means)

    def sample_sum(self, key, count):
        return jb.random.poisson(key, count * self.means)

    def kl(self, p, q):
        return q - p + jax.scipy.special.xlogy(p, p / jnp.maximum(q, 1e-30))


class Halves(jb.Family):
    """Bounded by its range."""

    reward_range = (0.0, 1.0)

    def sample(self, key):
        return jnp.mean(jb.random.uniform(key, (2,)) < self.means)

    def sample_sum(self, key, count):
        return jb.random.binomial(key, 2 * count.astype(float), self.means) / 2


class Wide(jb.Gaussian):
    """Bounded by its scale."""

    scale = 2.0

    def sample(self, key):
        return self.means + 2 * jb.random.normal(key)

    def sample_sum(self, key, count):
        return count * self.means + 2 * jnp.sqrt(count) * jb.random.normal(key)

    variance = jb.Family.variance


@pytest.mark.parametrize(
    ("problem", "draw"),
    [
        (jb.Bernoulli(0.02), lambda rng, shape: rng.random(shape) < 0.02),
        (jb.Exponential(2.0), lambda rng, shape: rng.exponential(2, shape)),
        (Counts(0.25), lambda rng, shape: rng.poisson(0.25, shape)),
        (Halves(0.125), lambda rng, shape: rng.binomial(2, 0.125, shape) / 2),
        (Wide(1.0), lambda rng, shape: rng.normal(1, 2, shape)),
    ],
)
def test_a_deviation_bounds_the_whole_path(problem, draw):
    paths = np.cumsum(draw(np.random.default_rng(0), (4000, 300)) - float(problem.means), -1)
    counts, level = np.array([1, 5, 40, 300]), 3.0
    for sign in (-1, 1):
        bound = jax.jit(type(problem)._deviation, static_argnums=3)(
            problem, counts, level, sign > 0
        )
        furthest = np.maximum.accumulate(sign * paths, -1)[:, counts - 1]
        shares = np.mean(furthest > np.asarray(bound) + 1e-5, 0)
        assert np.all(shares <= np.exp(-level) + 4 * (np.exp(-level) / len(paths)) ** 0.5)


def test_a_divergence_that_cancels_still_bounds_huge_sums():
    counts, level = np.array([1e6, 1e12, 1e18]), 22.0
    with using_64_bits():
        for upper in (False, True):
            ratios = Counts(3.0)._deviation(counts, level, upper) / np.sqrt(2 * level * 3 * counts)
            assert np.all((ratios > 0.999) & (ratios < 1.5))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("problem", "policy"),
    [
        (jb.Poisson([[2, 1, 0], [0.02, 0.01, 0.01]]), jb.KLUCB()),
        (jb.Exponential([[2, 1, 0.5], [1, 0.8, 1]]), jb.KLUCB()),
        (Counts([2, 1, 0.5]), jb.UCB(sigma=1.5)),
        (Halves([0.6, 0.3, 0]), jb.UCB()),
    ],
)
def test_leaps_keep_the_law(problem, policy):
    assert_leaps_keep_the_law(problem, policy, horizon=5000, runs=1000)


class Doubled(jb.Gaussian):
    def sample(self, key):
        return 2 * super().sample(key) - self.means


class Summed(Doubled):
    def sample_sum(self, key, count):
        return count * self.means + 2 * jnp.sqrt(count) * jb.random.normal(key)


class Tripled(Summed):
    scale = 3.0

    def sample(self, key):
        return self.means + 3 * jb.random.normal(key)


class Rounded(Halves):
    def sample(self, key):
        return jb.random.bernoulli(key, self.means)


class Jittered(jb.Empirical):
    def sample(self, key):
        return super().sample(key) + jb.random.normal(key)


@pytest.mark.parametrize(
    ("problem", "obstacle"),
    [
        (Doubled([0.5, 0.2]), "does not define sample_sum"),
        (Tripled([0.5, 0.2]), "does not define sample_sum"),
        (Rounded([0.5, 0.2]), "does not define sample_sum"),
        (Jittered([[0, 1], [1, 2]]), "does not define sample_sum"),
        (Summed([0.5, 0.2]), "has no scale"),
    ],
)
def test_another_sample_takes_neither_its_parents_sum_nor_its_bound(problem, obstacle):
    with pytest.raises(ValueError, match=obstacle):
        jb.simulate(problem, jb.UCB(sigma=1), horizon=100, leap=True)


@pytest.mark.slow
@pytest.mark.parametrize("problem", [Counts([0, 1e-4, 3]), Halves([0, 0.3, 1]), Wide([0.1, -50])])
def test_the_contract_passes_true_sums(problem):
    jb.check_family(problem)


def _gaussian_sum(self, key, count):
    return count * self.means + jnp.sqrt(count * self.means) * jb.random.normal(key)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("members", "detail"),
    [
        ({"sample_sum": lambda self, key, count: count * self.sample(key)}, "has the variance"),
        ({"sample_sum": lambda self, key, count: Counts.sample_sum(self, key, count - 1)}, "off"),
        ({"sample_sum": _gaussian_sum}, "often than by sample"),
        (
            {"sample_sum": lambda self, key, n: Counts.sample_sum(self, key, n.astype("int32"))},
            "1000000000000 rewards",
        ),
        (
            {"sample_sum": Counts.sample_sum, "kl": lambda self, p, q: (p - q) ** 2},
            "strays further",
        ),
    ],
)
def test_the_contract_finds_wrong_sums(members, detail):
    with pytest.raises(ContractError, match=detail) as error:
        jb.check_family(type("Wrong", (Counts,), members)([10.0]))
    assert error.value.promise == "sample_sum"
