"""Reference values for any bounded law, and Kinf by SciPy's general searches."""

import json
from pathlib import Path

import numpy as np
from scipy import optimize

import jaxbandit as jb

REFERENCE = json.loads((Path(__file__).parent / "reference" / "bounded.json").read_text())


def data_and_family(record):
    data = jb.Empirical.from_counts(record["values"], record["counts"])
    return data, jb.Bounded(record["low"], record["high"], bins=record["bins"])


def kinf(values, weights, mean, low=0.0, high=1.0):
    """By bisection on the slope of the dual, elementwise over a batch."""
    weights = np.asarray(weights, float) / np.sum(weights, -1, keepdims=True)
    offsets = np.asarray(values, float) - np.asarray(mean, float)[..., None]
    end = np.where((weights * offsets).sum(-1) < 0, high, low)
    z = offsets / (end - mean)[..., None]
    least, most = np.zeros(end.shape), np.full(end.shape, 1 - 1e-15)
    for _ in range(60):
        middle = (least + most) / 2
        rises = (weights * z / (1 - middle[..., None] * z)).sum(-1) < 0
        least, most = np.where(rises, middle, least), np.where(rises, most, middle)
    return (weights * np.log1p(-least[..., None] * z)).sum(-1)


def one_sided(values, counts, mean, upper):
    """N Kinf to any law whose mean is at least, or at most, this."""
    is_needed = (mean > np.average(values, weights=counts)) == upper
    return np.sum(counts) * kinf(values, counts, mean, values[0], values[-1]) * is_needed


def pair_cost(values, ahead, behind, tolerance=0.0):
    def cost(x):
        return one_sided(values, ahead, x, False) + one_sided(values, behind, x + tolerance, True)

    bounds = values[0], values[-1] - tolerance
    return optimize.minimize_scalar(cost, bounds=bounds, options={"xatol": 1e-12}).fun


def random_counts(rng, size, bins):
    """From one reward to millions: skewed, constant or flat, some with a rare value near an end."""
    grid, shapes = np.linspace(0, 1, bins), 10 ** rng.uniform(-2, 1, (size, 1))
    centres, falls = (rng.choice(x, (size, 1)) for x in ([0, 0.3, 0.8, 1], [0, 3, 10, 30]))
    weights = (rng.gamma(shapes * np.ones(bins)) + 1e-300) * np.exp(-abs(grid - centres) * falls)
    pulls = np.round(10 ** rng.uniform(0, 7, size)).astype(int)
    counts = rng.multinomial(pulls, weights / weights.sum(1, keepdims=True))
    counts[np.arange(size), rng.choice([0, 1, bins - 2, bins - 1], size)] += rng.random(size) < 0.4
    return counts


def state_of(policy, setting, counts):
    """A live state with these counts on the family's own grid."""
    family = policy.family or setting.family
    return policy.from_counts(setting, np.linspace(family.low, family.high, family.bins), counts)


def best_arm_allocation(counts, steps=40):
    """T* and w* of [batch, K, B] histograms on [0, 1], whose first arm is the best.

    With N rewards of the best arm, another needs the largest (1 − N Kinf_b)/Kinf_a over the meeting
    points. T* is the least total over N. The first is read from a table, and the second is
    found by golden sections.
    """
    grid = np.linspace(0, 1, counts.shape[-1])
    means = counts @ grid / counts.sum(-1)
    best, others = counts[:, :1], counts[:, 1:]

    def least(function, low, high):
        for _ in range(steps):
            inner = low + np.multiply.outer([0.382, 0.618], high - low)
            falls = np.greater(*function(inner))
            low, high = np.where(falls, inner[0], low), np.where(falls, high, inner[1])
        return (low + high) / 2

    # The meeting points are denser towards both means.
    shares = 1 / (1 + np.exp(-np.linspace(-12, 12, 800)))[:, None, None]
    points = means[:, 1:] + shares * (means[:, :1] - means[:, 1:])
    down, up = kinf(grid, best, points), kinf(grid, others, points)

    def needs(log_pulls):
        pulls = np.exp(log_pulls)[..., None]
        found = np.max((1 - pulls[..., None, :, :] * down) / np.maximum(up, 1e-300), -3)
        return np.concatenate([pulls, found], -1)

    fewest = -np.log(down[0].min(-1))
    pulls = needs(least(lambda x: needs(x).sum(-1), fewest, fewest + 12))
    return pulls.sum(-1), pulls / pulls.sum(-1, keepdims=True)


def random_instances(rng, size, arms, bins):
    """Histograms with the best arm first, and no mean at an end or tied with the best."""
    counts = random_counts(rng, 8 * size * arms, bins).reshape(-1, arms, bins)
    means = counts @ np.linspace(0, 1, bins) / counts.sum(-1)
    counts = np.take_along_axis(counts, np.argsort(-means)[..., None], 1)
    second, first = np.sort(means)[:, -2:].T
    return counts[(first - second > 1e-3) & (first < 0.999) & (means.min(-1) > 1e-3)][:size]
