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
