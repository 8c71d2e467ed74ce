"""Strategies one observation at a time, against their formulas in float64."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings, strategies as some
from identification_support import STRATEGIES, state_of, stats_of
from scipy import optimize, special

import jaxbandit as jb

KEYS = jax.random.split(jax.random.key(0), 400)
BERNOULLI, GAUSSIAN = jb.Setting(3, jb.Bernoulli()), jb.Setting(3, jb.Gaussian(sigma=1))


def bernoulli_statistic(means, pulls):
    best = np.argmax(means)
    pooled = (pulls[best] * means[best] + pulls * means) / (pulls[best] + pulls)

    def cost(mean, count):
        return count * (special.rel_entr(mean, pooled) + special.rel_entr(1 - mean, 1 - pooled))

    return np.delete(cost(means[best], pulls[best]) + cost(means, pulls), best).min()


def test_a_live_experiment_stops_when_the_formula_says():
    strategy, rng = jb.TrackAndStop(), np.random.default_rng(0)
    state, pulls, wins = strategy.init(BERNOULLI), np.zeros(3), np.zeros(3)
    for t, key in enumerate(KEYS):
        due = pulls.all() and bernoulli_statistic(wins / pulls, pulls) > np.log(6 * t / 0.05)
        assert strategy.should_stop(BERNOULLI, state, 0.05) == due
        if due:
            break
        arm, state = strategy.select(BERNOULLI, state, key)
        if pulls.min() < max(np.sqrt(t) - 1.5, 1):
            assert pulls[arm] == pulls.min()
        reward = rng.random() < (0.3, 0.85, 0.5)[arm]
        state = strategy.update(BERNOULLI, state, arm, reward)
        pulls[arm] += 1
        wins[arm] += reward
    assert due
    assert strategy.recommend(BERNOULLI, state, key) == 1


def mixture(pulls, partner, delta):
    x = np.log((len(pulls) - 1) / delta) / 2
    inverse = -special.lambertw(-np.exp(-1 - x), -1).real

    def bound(xi):
        return (1 + xi) * (inverse + np.log(np.pi**2 / (3 * np.log1p(xi) ** 2)))

    least = optimize.minimize_scalar(bound, bounds=(1e-6, 0.5), options={"xatol": 1e-9}).fun
    return 3 * (np.log1p(np.log(pulls)) + np.log1p(np.log(partner))) + 2 * least


THRESHOLDS = jax.jit(
    lambda stats, delta: [
        jb.LikelihoodStopping(name).threshold_at(GAUSSIAN, stats, delta, 1.0 * stats.pulls, 50.0)
        for name in ("informational", "slides", "heuristic", "mixture")
    ]
)


@pytest.mark.parametrize("delta", [0.999, 0.1, 1e-4, 1e-30])
@pytest.mark.parametrize("pulls", [(1, 1, 1), (50, 7, 10**9)])
def test_the_thresholds(pulls, delta):
    t, proven = sum(pulls), mixture(np.array(pulls), 50, delta)
    expected = *[np.log(6 * t / delta)] * 2, np.log((1 + np.log(t)) / delta), proven
    for found, value in zip(THRESHOLDS(stats_of([0, 0, 0], pulls), delta), expected):
        # A search for ξ that stops short leaves the mixture a little high, which is safe.
        excess = np.asarray(found) / value - 1
        assert np.all((excess > -1e-5) & (excess < (1e-5 if delta < 0.5 else 1e-3)))


def level_of_five(setting, stats, delta):
    return 5.0


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    means=some.lists(some.integers(-8, 8).map(lambda n: n / 8), min_size=3, max_size=3),
    pulls=some.lists(some.integers(0, 200), min_size=3, max_size=3),
    tolerance=some.sampled_from([0.0, 0.3]),
)
def test_both_stopping_rules_against_gaussian_closed_forms(means, pulls, tolerance):
    setting = GAUSSIAN.replace(tolerance=tolerance)
    state = jb.PolicyState(stats_of(means, pulls), ())
    found = [
        jb.UniformSampling(stopping=rule(level_of_five)).should_stop(setting, state, 0.1)
        for rule in (jb.LikelihoodStopping, jb.ConfidenceStopping)
    ]
    if min(pulls) == 0:
        assert not any(found)
        return
    (top, count), *others = sorted(zip(means, pulls), reverse=True)
    leads = [(top - mean + tolerance, n) for mean, n in others]
    assert found[0] == all(lead**2 / (2 / count + 2 / n) > 5 for lead, n in leads)
    assert found[1] == all(lead > np.sqrt(10 / count) + np.sqrt(10 / n) for lead, n in leads)


def choices(strategy, setting, state):
    """The arms asked for while no reward arrives."""
    arms = []
    for key in KEYS:
        arm, state = strategy.select(setting, state, key)
        arms.append(int(arm))
    return np.array(arms)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["D-tracking", "C-tracking"])
def test_a_batch_is_spread_by_the_optimal_weights(name):
    strategy = STRATEGIES[name]
    first = choices(strategy, GAUSSIAN, strategy.init(GAUSSIAN))
    assert np.ptp(np.bincount(first)) <= 1
    later = choices(strategy, GAUSSIAN, state_of(strategy, GAUSSIAN, [1, 0, 0], [1, 1, 1]))
    expected = len(KEYS) * np.array([0.41421, 0.29289, 0.29289])
    np.testing.assert_allclose(np.bincount(later), expected, atol=2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("exploration", "forced"), [("sqrt", True), ("gk16", False), (None, False)]
)
def test_forced_exploration(exploration, forced):
    """After 100 rounds, 9 pulls are below √t but not below √t − K/2."""
    strategy = jb.TrackAndStop(exploration=exploration, threshold="heuristic")
    state = state_of(strategy, GAUSSIAN, [1, 0.9, -9], [46, 45, 9])
    assert (strategy.select(GAUSSIAN, state, KEYS[0])[0] == 2) == forced


@pytest.mark.slow
def test_racing_drops_an_arm_only_when_it_is_beaten_outright():
    """Arms dropped within the tolerance of successive leaders could lose it several times."""
    strategy = jb.Racing(threshold=level_of_five)
    setting = GAUSSIAN.replace(delta=0.1, tolerance=0.5)
    state = state_of(strategy, setting, [1, 0.95, -1], [1000, 1000, 1000])
    assert set(choices(strategy, setting, state)) == {0, 1}
    assert strategy.should_stop(setting, state)
    assert not strategy.should_stop(setting, state, 0.01)
    assert not strategy.should_stop(setting.replace(tolerance=0.0), state)


def test_live_errors_are_named():
    strategy, lone = jb.TrackAndStop(), jb.Setting(1, jb.Gaussian(sigma=1))
    with pytest.raises(ValueError, match="should_stop needs delta"):
        strategy.should_stop(BERNOULLI, strategy.init(BERNOULLI))
    with pytest.raises(ValueError, match=r"range \[0, 1\]"):
        strategy.update(BERNOULLI, strategy.init(BERNOULLI), 0, 2)
    with pytest.raises(ValueError, match=r"Setting\(..., delta="):
        jb.KLLUCB().select(BERNOULLI, jb.KLLUCB().init(BERNOULLI), KEYS[0])
    with pytest.raises(ValueError, match="at least two arms"):
        strategy.select(lone, strategy.init(lone), KEYS[0])
    with pytest.raises(ValueError, match="at least two arms"):
        strategy.should_stop(lone, strategy.init(lone), 0.1)
