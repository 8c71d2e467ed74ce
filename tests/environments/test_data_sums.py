"""Sums of data against their exact laws, which come from convolutions."""

import jax
import numpy as np
import pytest
from leap_support import assert_leaps_keep_the_law
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxbandit as jb
from jaxbandit.core.precision import using_64_bits

KEY, DRAWS = jax.random.key(0), 2**12
_rng = np.random.default_rng(0)
DATA = {
    "few": _rng.integers(0, 32, 700) * 3,
    "even": _rng.integers(0, 200, 501),
    "heavy": np.minimum(10 * _rng.pareto(1.1, 1000), 3000).astype(int),
    "mostly zero": _rng.integers(1, 300, 1000) * (_rng.random(1000) < 0.05),
    "capped": np.where(_rng.random(300) < 0.3, 500, _rng.integers(0, 50, 300)),
    "one outlier": np.append(_rng.integers(0, 50, 999), 3000),
}
MEANS, DEVIATIONS = (np.array([f(x) for x in DATA.values()]) for f in (np.mean, np.std))


def raw():
    return jb.Empirical(DATA)


def histogram():
    values = np.unique(np.concatenate([*DATA.values()]))[::-1]
    return jb.Empirical.from_counts(values, [(x == values[:, None]).sum(1) for x in DATA.values()])


def sums(problem, count, draws=DRAWS):
    with using_64_bits():
        return np.asarray(problem().sample_sum(KEY, np.full((draws, 1), count)))


def distance(found, data, count, size=2**19):
    """Kolmogorov's, between the whole numbers. The convolution wraps round beyond its tails."""
    masses = np.fft.irfft(np.fft.rfft(np.bincount(data) / len(data), size) ** count)
    start = max(int(count * data.mean()) - size // 2, 0)
    seen = np.bincount(np.round(found).astype(int) - start, minlength=size) / len(found)
    return abs(np.cumsum(seen - np.roll(masses, -start))).max()


@pytest.mark.parametrize("count", [1, 32, 33, 300, 5000])
@pytest.mark.parametrize("problem", [raw, pytest.param(histogram, marks=pytest.mark.slow)])
def test_sums_follow_their_law(problem, count):
    found = sums(problem, count)
    for own, data in zip(found.T, DATA.values()):
        assert distance(own, data, count) < stats.kstwobign.isf(1e-4) / DRAWS**0.5
        assert count * data.min() <= own.min() and own.max() <= count * data.max()
    assert np.all(found[:, 0] % 3 == 0) and (count > 32 or np.all(found % 1 == 0))
    assert abs(np.corrcoef(found[:, :2].T)[0, 1]) < 4 / DRAWS**0.5


@pytest.mark.exhaustive
def test_a_million_sums_are_within_two_thousandths_of_their_law():
    for own, data in zip(sums(raw, 100, 10**6).T, DATA.values()):
        assert distance(own, data, 100) < 0.002


@pytest.mark.parametrize("count", [0, 10**9, 2**63 - 1])
def test_huge_sums_are_gaussian(count):
    found = sums(raw, count)
    if not count:
        return assert_array_equal(found, 0)
    for z in ((found / count - MEANS) / DEVIATIONS * count**0.5).T:
        assert stats.kstest(z, "norm").pvalue > 1e-4


@pytest.mark.parametrize("values", [3, pytest.param(100, marks=pytest.mark.slow)])
def test_a_rare_large_value_comes_as_often_as_it_should(values):
    """In 32 bits, where the count is a float. The other arm's digits are not lost beside it."""
    rewards, weights = np.linspace(0, 1, values), np.ones((2, values)) / (values - 1)
    rewards[-1], weights[:, -1] = 1e12, (2e-10, 0)
    arms = jb.Empirical.from_counts(rewards, weights)
    found = np.asarray(arms.sample_sum(KEY, np.full((DRAWS, 1), 10**10)), float)
    seen = np.bincount(np.minimum(found[:, 0] // 1e12, 6).astype(int))
    expected = np.append(stats.poisson(2).pmf(range(6)), stats.poisson(2).sf(5))
    assert stats.chisquare(seen, DRAWS * expected).pvalue > 1e-4
    assert_allclose(found[:, 1].std(), rewards[:-1].std() * 1e5, rtol=4 / (2 * DRAWS) ** 0.5)


@pytest.mark.slow
def test_traced_data_give_the_same_sums():
    data, counts = [x / 7 for x in DATA.values()], np.array([[5], [100], [10**12]])
    with using_64_bits():
        expected = jb.Empirical(data).sample_sum(KEY, counts)
        built = jax.jit(lambda data: jb.Empirical(data).sample_sum(KEY, counts))(data)
    assert_allclose(built, expected, rtol=1e-9)


@pytest.mark.slow
def test_a_slice_of_a_batch_draws_its_own_data():
    data = np.arange(6.0).reshape(3, 2, 1) * 100 + np.linspace(-1, 1, 50)
    found = jax.jit(lambda arms: arms.sample_sum(KEY, 1000))
    middle = jb.Empirical(data)
    for name in ("means", "first", "size"):
        vars(middle)[name] = getattr(middle, name)[1]
    assert_allclose(found(middle) / 1000, [200, 300], atol=0.1)


def test_a_deviation_bounds_the_whole_path():
    rng, counts, level = np.random.default_rng(1), np.array([1, 20, 500]), 3.0
    bounds = [np.asarray(raw()._deviation(counts[:, None], level, x)) for x in (False, True)]
    for arm, data in enumerate(DATA.values()):
        paths = np.cumsum(rng.choice(data, (2000, 500)) - data.mean(), -1)
        for sign, bound in zip((-1, 1), bounds):
            furthest = np.maximum.accumulate(sign * paths, -1)[:, counts - 1]
            shares = np.mean(furthest > bound[:, arm] * (1 + 1e-6), 0)
            assert np.all(shares <= np.exp(-level) + 4 * (np.exp(-level) / len(paths)) ** 0.5)


def test_a_deviation_allows_for_the_rounding_of_a_histogram():
    def rates():
        return jb.Empirical.from_counts([0, 1], [[1, 1.1e-6], [1, 1.3e-6]])

    strays = abs(sums(rates, 10**18, 64) - 1e18 * np.array([1.1, 1.3]) / [1e6 + 1.1, 1e6 + 1.3])
    with using_64_bits():
        assert np.all(strays < np.asarray(rates()._deviation(1e18, 22.0, True)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("problem", "policy"),
    [
        (
            jb.Empirical([DATA[x] for x in ("heavy", "mostly zero", "one outlier")]),
            jb.UCB(sigma=80),
        ),
        (
            jb.Empirical.from_counts([0, 1, 5], [[[6, 3, 1], [8, 1, 1]], [[0, 1, 0], [1, 0, 0]]]),
            jb.KLUCB(family=jb.Bounded(0, 5)),
        ),
    ],
)
def test_leaps_keep_the_law(problem, policy):
    leapt = assert_leaps_keep_the_law(problem, policy, horizon=10_000, runs=1000)
    assert leapt.problem.sum_tables is None


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["fused", pytest.param("scan", marks=pytest.mark.exhaustive)])
def test_a_batch_draws_the_sums_of_all_arms_at_once(engine):
    policy = jb.Softmax(temperature=100)
    options = {"horizon": 2000, "runs": 1000, "feedback_every": 200, "engine": engine}
    assert_leaps_keep_the_law(raw(), policy, **options)


@pytest.mark.slow
def test_traced_data_leap_to_any_horizon():
    data = np.stack([DATA["heavy"], DATA["mostly zero"]]).astype(np.float32)

    def regret(data):
        return jb.simulate(jb.Empirical(data), jb.UCB(sigma=150), horizon=10**18, runs=8).regret

    assert_allclose(jax.jit(regret)(data)[:, -1].mean(), regret(data)[:, -1].mean(), rtol=0.1)
