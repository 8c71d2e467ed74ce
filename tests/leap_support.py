"""Comparing runs that leapt with plain ones, which are independent of them."""

import numpy as np
from scipy import stats

import jaxbandit as jb

LEVELS = (0.01, 0.1, 0.5, 0.9, 0.99)


def assert_same_law(leapt, plain, errors=4.5):
    """Two samples along axis 0: their means, their shares past some quantiles, and their CDFs."""
    leapt, plain = (np.asarray(x, float).reshape(len(x), -1) for x in (leapt, plain))
    for ours, theirs in zip(leapt.T, plain.T):
        both, scale = np.concatenate([ours, theirs]), np.sqrt(1 / len(ours) + 1 / len(theirs))
        # Plain runs round to float32, so equal values are first given one rank.
        rising = np.sort(both)
        edges = rising[1:][np.diff(rising) > 1e-6 * abs(rising[1:])]
        ranks = np.searchsorted(edges, both, "right")
        for x in (both, *(ranks > cut for cut in np.quantile(ranks, LEVELS))):
            found, expected = x[: len(ours)].mean(), x[len(ours) :].mean()
            allowed = errors * x.std() * scale + 1e-6 * abs(expected)
            assert abs(found - expected) <= allowed, (found, expected, allowed)
        assert stats.ks_2samp(*np.split(ranks, [len(ours)]), method="asymp").pvalue > 1e-5


def assert_leaps_keep_the_law(problem, policy, *, horizon, runs=2000, record=3, **options):
    """Of regret at each record, and of the pulls. The problem has one batch axis, or none."""
    options |= {"horizon": horizon, "runs": runs, "record": record}
    leapt = jb.simulate(problem, policy, leap=True, seed=1, **options)
    plain = jb.simulate(problem, policy, leap=False, seed=2, **options)
    assert leapt.leapt and not plain.leapt and leapt.valid.all()
    assert (leapt.pulls.sum(-1) == horizon).all()
    for name in ("regret", "pulls"):
        assert_same_law(*(np.moveaxis(getattr(x, name), -2, 0) for x in (leapt, plain)))
    return leapt
