"""Leaps of a monotone index have the law of plain rounds."""

import json
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from leap_support import assert_leaps_keep_the_law, assert_same_law

import jaxbandit as jb
from jaxbandit.engine.leaps import index

REFERENCE = json.loads((Path(__file__).parent.parent / "reference/leaps.json").read_text())

# Five arms are enough for a block to be drawn in pieces.
COINS = jb.Bernoulli(
    [
        [0.6, 0.4, 0.3, 0.3, 0.1],
        [1, 0.9, 0.5, 0, 0],
        [0.02, 0, 0, 0.001, 0],
        [0.5, 0.5, 0.2, 0.1, 0],
        [1, 1, 0, 0.5, 0.9],
        [0, 0, 0, 0, 0],
    ]
)
NORMAL = jb.Gaussian([[0, -0.5], [0, 0], [100, 99.75]], sigma=[1, 2])
COUNTS = jb.Poisson([[2, 1.5, 0, 1], [0.05, 0, 0.01, 0.05], [300, 290, 280, 0]])
WAITS = jb.Exponential([[1, 0.7, 0.1], [1, 1, 0.5]])


class Mine(jb.IndexPolicy):
    monotone_index = True

    def index(self, setting, stats, key):
        return jnp.minimum(stats.means + (jnp.log(stats.t) / stats.pulls) ** 0.75, 1)


CASES = {
    "UCB-Gaussian": (NORMAL, jb.UCB(), ()),
    "KL-UCB-Bernoulli": (COINS, jb.KLUCB(), pytest.mark.slow),
    "IMED-Poisson": (COUNTS, jb.IMED(), pytest.mark.slow),
    "KL-UCB+-Exponential": (WAITS, jb.KLUCB("plus", c=3), pytest.mark.slow),
    "a user's-Bernoulli": (COINS, Mine(), pytest.mark.slow),
}
_RARELY = [pytest.mark.slow, pytest.mark.exhaustive]
for _problem in (COINS, NORMAL, COUNTS, WAITS):
    for _policy in (jb.Greedy(), jb.UCB(1), jb.MOSS(1), jb.KLUCB("star"), jb.IMED()):
        CASES[f"{_policy!r}-{type(_problem).__name__}"] = _problem, _policy, _RARELY


@pytest.mark.parametrize(
    ("problem", "policy"), [pytest.param(*x[:2], marks=x[2], id=name) for name, x in CASES.items()]
)
def test_regret_and_pulls_have_the_plain_law(problem, policy):
    assert_leaps_keep_the_law(problem, policy, horizon=4000, runs=768)


@pytest.mark.slow
def test_so_do_long_runs_and_the_rare_ones_among_them():
    """MOSS often leaves the best arm for long."""
    problem = jb.Gaussian([0, -1, -0.6, -2])
    assert_leaps_keep_the_law(problem, jb.MOSS(), horizon=30_000, runs=8192)


@pytest.mark.slow
def test_unchecked_pulls_move_no_regret(monkeypatch):
    """A share of 2⁻¹⁰ is 16,384 times the real one, and acts at a horizon that rounds can reach."""
    monkeypatch.setattr(index, "UNCHECKED_BITS", 10)
    # No other test has this shape, so none shares the program.
    assert_leaps_keep_the_law(jb.Gaussian([0, -1]), jb.UCB(), horizon=100_000, runs=2048, record=7)


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(x, marks=[pytest.mark.slow] * (x["policy"] != "UCB"), id=f"{x['horizon']:.0e}")
        for x in REFERENCE
        if x["policy"] != "Thompson"
    ],
)
def test_regret_at_long_horizons_is_that_of_a_separate_program(case):
    problem = getattr(jb, case["family"].title())(case["means"])
    out = jb.simulate(problem, getattr(jb, case["policy"])(), horizon=case["horizon"], runs=512)
    error = np.hypot(out.stderr[-1], case["stderr"])
    assert out.leapt and abs(out.mean_regret[-1] - case["mean_regret"]) < 4 * error


def test_the_best_arms_mean_has_the_noise_of_its_pulls():
    out = jb.simulate(jb.Gaussian([0, -0.5]), jb.UCB(), horizon=10**18, runs=512)
    normal = np.random.default_rng(0).normal(size=4096)
    assert_same_law(out.means[:, 0] * np.sqrt(out.pulls[:, 0]), normal)
