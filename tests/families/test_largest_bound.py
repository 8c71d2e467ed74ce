"""KL-UCB's single root search, against the arms' separate indices in float64."""

import jax
import numpy as np
import pytest
import solver_oracle as oracle

from jaxbandit.families.kl import upper_bound_scores

scores_of = jax.jit(jax.vmap(upper_bound_scores))


def states(arms, balanced):
    """Means and levels after up to 1e8 rounds. A run keeps its indices `balanced`."""
    rng = np.random.default_rng(arms)
    true = oracle.hard_instances("bernoulli", rng, 1500, arms)
    true[::3] = rng.uniform(size=true.shape)[::3]
    rounds = oracle.log_uniform(rng, arms + 1, 1e8, (len(true), 1))
    level = np.log(rounds)
    divergence = oracle.kl("bernoulli", true, true.max(axis=1, keepdims=True))
    pulls = np.ceil(rng.uniform(0.7, 1.3, true.shape) / (divergence / level + arms / rounds) + 1e-9)
    means = oracle.rounded(rng.binomial(pulls.astype(int), true) / pulls)
    if balanced:
        common = oracle.bound("bernoulli", means, level / pulls, True).min(axis=1, keepdims=True)
        common = np.clip(common, means.max(axis=1, keepdims=True) + 1e-7, 1)
        wanted = level / np.maximum(oracle.kl("bernoulli", means, common), 1e-20)
        pulls = np.clip(np.round(wanted) + rng.integers(-1, 2, means.shape), 1, 1e8)
    return means, oracle.rounded(level / pulls)


@pytest.mark.parametrize("balanced", [False, True])
@pytest.mark.parametrize("arms", [2, pytest.param(10, marks=pytest.mark.slow)])
def test_the_chosen_arm_has_the_largest_index(arms, balanced):
    means, levels = states(arms, balanced)
    scores = np.asarray(scores_of(means, levels))
    indices = oracle.bound("bernoulli", means, levels, upper=True)
    largest = indices.max(axis=1)
    chosen = np.where(scores == scores.max(axis=1, keepdims=True), indices, np.inf).min(axis=1)
    assert np.isfinite(chosen).all()
    near_tie = 1.2e-7 * largest + 1e-4 * (largest - means.max(axis=1))
    assert np.all(largest - chosen <= near_tie)
    assert np.mean(chosen < largest) < (0.05 if balanced else 0.002)


def test_equal_arms_tie_exactly_and_a_level_of_zero_leaves_the_means():
    means = np.resize([[0.3, 0.3], [0, 0], [1, 1], [0.2, 0.7], [0.7, 0]], (1500, 2))
    levels = np.resize([[0.1, 0.1], [2, 2], [0.1, 3], [0, 0], [0, 0]], (1500, 2))
    first, second = np.asarray(scores_of(means, levels))[:5].T
    assert np.sign(first - second).tolist() == [0, 0, 0, -1, 1]
