"""Kinf, its searches on a grid, and the constants of data, against general optimisers."""

import bounded_support as oracle
import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from bounded_support import REFERENCE, data_and_family, random_counts
from numpy.testing import assert_allclose
from scipy import special

import jaxbandit as jb
from jaxbandit.core.platforms import enable_x64
from jaxbandit.families.bounded import Histograms

VALUES, WEIGHTS = np.array([0.0, 1, 2, 5]), np.array([0.5, 0.25, 0.25, 0])
with_slope = jax.jit(jax.value_and_grad(jb.kinf, argnums=2))


@pytest.mark.parametrize("record", REFERENCE["kinf"])
def test_reference_values_and_slopes(record):
    # With empty bins, all share a compilation.
    values, weights = (np.pad(record[x], (0, 4 - len(record[x]))) for x in ("values", "weights"))
    given = values * 1.0, weights * 1.0, *(float(record[x]) for x in ("mean", "low", "high"))
    assert_allclose(jb.kinf(*given), record["kinf"], rtol=1e-6)
    assert_allclose(with_slope(*given), [record["kinf"], record["d_mean"]], rtol=2e-5)


def test_two_values_at_the_ends_give_bernoullis_divergence():
    p, q = np.array([[0], [1e-6], [0.3], [1]]), np.array([0, 1e-4, 0.3, 0.9, 1])
    found = jb.kinf([2, 6], np.stack([1 - p, p], -1), 2 + 4 * q, low=2, high=6)
    expected = special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q)
    assert_allclose(found, expected, rtol=1e-6, atol=1e-30)


def test_values_that_crowd_towards_the_end():
    rng = np.random.default_rng(0)
    values = (1 - 10 ** rng.uniform(-6, 0, (500, 12))).astype("f4")
    weights = (10 ** rng.uniform(-8, 0, values.shape) * (1 - values)).astype("f4")
    means = rng.uniform(0.01, 0.99, 500).astype("f4")
    found = jax.jit(jb.kinf)(values, weights, means)
    assert_allclose(found, oracle.kinf(values, weights, means), rtol=1e-4, atol=1e-8)


def test_a_small_gap_far_from_zero_keeps_its_digits():
    found = jb.kinf(1e6 + np.array([0, 1]), [1, 1], 1e6 + 0.5001, low=1e6, high=1e6 + 1)
    assert_allclose(found, 2e-8, rtol=1e-4)
    assert_allclose(jb.kinf([0, 1], [1, 1], 0.1, 0, [1, 1e12]), np.log(5 / 3), rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("mean", [0.3, 0.875, 1.5])
def test_derivatives_in_every_argument(mean):
    def of_all(x):
        return jb.kinf(x[:3], x[3:6], *x[6:])

    point, steps = np.array([0.2, 1, 2, 0.5, 0.25, 0.25, mean, -1, 5]), 1e-5 * np.eye(9)
    with enable_x64(True):
        gradient = jax.jit(jax.grad(of_all))
        found, hessian = gradient(point), jax.jit(jax.hessian(of_all))(point)
        by_differences = [(gradient(point + h) - gradient(point - h)) / 2e-5 for h in steps]
    ahead, behind = (
        [oracle.kinf(x[:3], x[3:6], *x[6:]) for x in point + h] for h in (steps, -steps)
    )
    assert_allclose(found, np.subtract(ahead, behind) / 2e-5, atol=1e-7)
    assert_allclose(hessian, by_differences, atol=1e-6)


@pytest.mark.slow
def test_derivatives_at_the_edges():
    curvature = jax.hessian(jb.kinf, argnums=2)(VALUES, WEIGHTS, 0.75, 0, 5)
    assert_allclose(curvature, 1 / 0.6875, rtol=1e-5)  # of the variance
    by_weight = jax.grad(jb.kinf, argnums=1)(VALUES, WEIGHTS, 1.5, 0, 5)
    assert np.isfinite(by_weight).tolist() == [True, True, True, False]
    value, slope = with_slope(VALUES, WEIGHTS, 5.0, 0.0, 5.0)
    assert value == np.inf and np.isnan(slope)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mean": 6.0}, "mean must lie between"),
        ({"high": 1.5}, "values must lie between"),
        ({"low": 5.0}, "high must be above low"),
        ({"weights": 0 * WEIGHTS}, "not all be 0"),
        ({"weights": WEIGHTS - 0.1}, "weights must be finite, not negative"),
        ({"values": VALUES + np.nan}, "values must be finite"),
    ],
)
def test_bad_numbers_are_refused_or_give_nan(change, message):
    given = {"values": VALUES, "weights": WEIGHTS, "mean": 1.0, "low": 0.0, "high": 5.0} | change
    with pytest.raises(ValueError, match=message):
        jb.kinf(**given)
    assert np.isnan(with_slope(*given.values())).all()


@pytest.mark.parametrize(
    "bins", [16, *(pytest.param(x, marks=pytest.mark.exhaustive) for x in (3, 32, 500, 10_000))]
)
def test_searches_on_random_histograms(bins):
    rng, grid = np.random.default_rng(0), np.linspace(0, 1, bins)
    counts = random_counts(rng, 32_000 // bins + 30, bins)
    means = counts @ grid / counts.sum(1)
    counts, means = (x[(means > 1e-3) & (means < 0.999)] for x in (counts, means))
    shares = 0.999 * 10 ** rng.uniform(-2, 0, len(means))
    family = Histograms(weights=counts)
    for upper in (False, True):
        targets = means + shares * (upper - means)
        expected = oracle.kinf(grid, counts, targets)
        found = jax.jit(Histograms.kl)(family, means, targets)
        assert_allclose(found, expected, rtol=1e-4 + 3e-7 / np.min(abs(targets - means)))
        bounds = jax.jit(Histograms.kl_bound, static_argnums=3)(family, means, expected, upper)
        assert_allclose(bounds - means, targets - means, rtol=1e-3, atol=2e-7)


@pytest.mark.parametrize("tolerance", [None, 0.3])
def test_pair_costs_of_random_histograms(tolerance):
    grid = np.linspace(0, 1, 6)
    counts = random_counts(np.random.default_rng(1), 40, 6).reshape(-1, 2, 6)
    constant = 7 * np.eye(6)[[[5, 0], [5, 2], [3, 0], [4, 1]]]
    counts = np.concatenate([counts, constant * [[1], [3]]])
    counts = np.take_along_axis(counts, np.argsort(-counts @ grid / counts.sum(-1))[..., None], 1)
    pulls = counts.sum(-1).T
    means, families = (counts @ grid).T / pulls, (Histograms(weights=counts[:, x]) for x in (0, 1))
    first, second = jax.jit(Histograms.pair_cost)(*families, *means, pulls[1] / pulls[0], tolerance)
    expected = [oracle.pair_cost(grid, *pair, tolerance or 0) for pair in counts]
    assert_allclose(pulls[0] * first + pulls[1] * second, expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(
    "record",
    [
        pytest.param(
            record, marks=[pytest.mark.exhaustive] * (place > 1) + [pytest.mark.slow] * (place == 1)
        )
        for place, record in enumerate(REFERENCE["constants"])
    ],
)
def test_the_constants_of_data(record):
    data, family = data_and_family(record)
    assert_allclose(jb.lai_robbins(data, family=family), record["lai_robbins"], rtol=2e-5)
    assert_allclose(jb.characteristic_time(data, family=family), record["T_star"], rtol=2e-5)
    assert_allclose(jb.optimal_weights(data, family=family), record["w_star"], rtol=2e-5)


@pytest.mark.parametrize(
    ("arms", "size"),
    [(3, 12), *(pytest.param(x, 60, marks=pytest.mark.exhaustive) for x in (2, 5))],
)
def test_the_constants_of_sparse_and_constant_arms(arms, size):
    """Where the end bins are empty, a pair's cost bends sharply in the weights."""
    grid, counts = np.arange(6), oracle.random_instances(np.random.default_rng(0), size, arms, 6)
    counts = counts.astype(float)
    for place, gap in enumerate([1, 0.1, 0.01]):
        counts[place] = np.maximum(1 - abs(2.5 - gap * np.arange(arms)[:, None] / 2 - grid), 0)
    counts[3] = np.eye(6)[4 - np.arange(arms)]
    data, (time, weights) = (
        jb.Empirical.from_counts(grid, counts),
        oracle.best_arm_allocation(counts),
    )
    found = jb.optimal_allocation(data, family=jb.Bounded(0, 5, bins=6))
    assert_allclose(found.characteristic_time, time, rtol=3e-4)
    assert_allclose(found.weights, weights, atol=6e-3)


def test_samples_off_the_grid_are_shared_between_their_neighbours():
    data = jb.Empirical([[0.5, 4.25], [1.0, 1.0, 1.5, 0.0], [5.0, 0.0, 0.0]])
    counts = np.array([[0.5, 0.5, 0, 0, 0.75, 0.25], [1, 2.5, 0.5, 0, 0, 0], [2, 0, 0, 0, 0, 1]])
    rates = 1 / oracle.kinf(np.arange(6), counts[1:], np.full(2, 2.375), 0, 5)
    family = jb.Bounded(0, 5, bins=6)
    assert_allclose(jb.theory.lai_robbins_pulls(data, family=family), [0, *rates], rtol=1e-5)
    assert_allclose(
        jax.jit(jb.lai_robbins)(data, family=family), rates @ (2.375 - data.means[1:]), rtol=1e-5
    )


@pytest.mark.slow
def test_data_and_ranges_batch_and_compile_once():
    counts = np.random.default_rng(0).integers(1, 9, (2, 3, 3))
    highs, values = np.array([[5.0], [8], [9]]), [0, 1, 5]

    @jax.jit
    @chex.assert_max_traces(n=1)
    def constant(counts, high):
        return jb.lai_robbins(
            jb.Empirical.from_counts(values, counts), family=jb.Bounded(0, high, 6)
        )

    found = jb.lai_robbins(jb.Empirical.from_counts(values, counts), family=jb.Bounded(0, highs, 6))
    assert_allclose(found, [[constant(x, high) for x in counts] for (high,) in highs], rtol=1e-4)
    assert np.isnan(constant(counts[0], np.float64(4)))


def test_a_long_sample_is_counted_accurately_under_jit():
    data = jb.Empirical([np.full(10**6, 0.3), [1.0, 0.0]])
    weights = jax.jit(lambda x: jb.Bounded(0, 1, 3)._assumed_of(x).weights)(data)
    assert_allclose(weights[0], [0.4, 0.6, 0], rtol=3e-5)


@pytest.mark.exhaustive
@pytest.mark.parametrize("question", [jb.TopArms(2), jb.BeatsControl(1), jb.AboveThreshold(0.45)])
def test_on_coins_every_question_has_bernoullis_constants(question):
    coins = jb.Bernoulli([0.3, 0.5, 0.7, 0.4])
    for tolerance in (0, 0.05):
        asked = {"question": question, "tolerance": tolerance}
        found = jb.optimal_allocation(coins, family=jb.Bounded(0, 1, bins=4), **asked)
        for x, y in zip(found[:2], jb.optimal_allocation(coins, **asked)):
            assert_allclose(x, y, rtol=1e-3)


@pytest.mark.exhaustive
@pytest.mark.parametrize("values", [[0, 1, 5], [2, 2.2, 3]])
def test_the_constants_have_derivatives_in_the_counts(values):
    counts, family = np.array([[6.0, 2, 2], [7, 2, 1], [5, 5, 0]]), jb.Bounded(0, 5, bins=6)

    def constants(counts):
        data = jb.Empirical.from_counts(values, counts)
        weights, time, _ = jb.optimal_allocation(data, family=family)
        return jnp.array([jb.lai_robbins(data, family=family), time, weights[2]])

    with enable_x64(True):
        found = np.array(jax.jacrev(constants)(counts)).reshape(3, -1)
        steps = 1e-5 * np.eye(9)[:8].reshape(8, 3, 3)
        expected = [
            (jax.jit(constants)(counts + h) - jax.jit(constants)(counts - h)) / 2e-5 for h in steps
        ]
    assert_allclose(found[:, :8], np.transpose(expected), rtol=1e-3, atol=1e-6)
    assert np.isnan(found[:, 8]).all()


def test_a_family_must_suit_the_problem():
    data, family = jb.Empirical([[0, 5], [1, 2]]), jb.Bounded(0, 5, bins=6)
    assert_allclose(jb.lai_robbins(data, family=jb.Gaussian(sigma=2)), 8)
    for problem, assumed, message in [
        (data, None, "no divergence.*Bounded"),
        (data, jb.Bounded(0, 4, bins=5), "outside the range of Bounded, got 5"),
        (data, jb.Bernoulli(), "outside the range"),
        (data, jb.Gaussian(), "does not state"),
        (data, jb.UnknownVariance(), "gives no bound"),
        (jb.Gaussian([0, 1]), family, "outside the range"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            jb.lai_robbins(problem, family=assumed)
    assert np.isnan(
        jax.jit(lambda x: jb.lai_robbins(x, family="bernoulli"))(jb.Empirical([[0, 0, 2], [0, 1]]))
    )
    with pytest.raises(TypeError, match="no derivative in the data's values"):
        jax.grad(lambda x: jb.lai_robbins(jb.Empirical([x, [4.0]]), family=family))(VALUES)
