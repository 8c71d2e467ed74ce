"""Probabilities near 2⁻³² are drawn as they are. The tests count the bits that give the event."""

import jax
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit.core.platforms import enable_x64
from jaxbandit.environments import empirical
from jaxbandit.families.base import one_arm
from jaxbandit.random import samplers
from jaxbandit.sweeps.revisions import record_revisions as revisions

EDGE, STEPS = 8, 2**12


@pytest.fixture
def probability(monkeypatch):
    """Of an event that only the least and the largest first 32 bits can give."""
    for module in (samplers, empirical):
        monkeypatch.setattr(module, "random_bits", lambda key, shape=(): key)
    first, second = np.meshgrid(np.arange(-EDGE, EDGE), (np.arange(STEPS) + 0.5) * 2**32 / STEPS)
    bits = tuple(x.ravel().astype(np.uint32) for x in (first, second))
    return lambda event: int(jax.jit(jax.vmap(event))(bits).sum()) / STEPS * 2.0**-32


@pytest.mark.parametrize("mean", [1e-9, 1e-10])
@pytest.mark.parametrize("sampler", [jb.random.bernoulli, jb.random.poisson])
def test_a_rare_success(probability, sampler, mean):
    assert probability(lambda key: sampler(key, mean) > 0) == pytest.approx(mean, 1e-3, 0)


def test_a_rare_failure(probability):
    with enable_x64(True):
        found = probability(lambda key: ~jb.random.bernoulli(key, 1 - 1e-10))
    assert found == pytest.approx(1e-10, 1e-3, 0)


@pytest.mark.parametrize(("value", "share"), [(0, 1e-10), (1, 0), (3, 1e-9), (4, 0)])
def test_a_rare_value_of_a_histogram(probability, value, share):
    arm = one_arm(jb.Empirical.from_counts(range(5), [[1, 0, 1e10, 10, 0]]), 0)
    assert probability(lambda key: arm.sample(key) == value) == pytest.approx(share, 1e-3, 0)


def test_only_the_stored_cells_of_rare_means_are_computed_again():
    assert revisions(jb.Bernoulli([0.5, 1e-9])) and revisions(jb.Poisson([1e-9, 3]))
    assert revisions(jb.Piecewise(jb.Bernoulli([[0.5, 0.1], [0.5, 1e-9]]), [0, 9]))
    assert not revisions(jb.Bernoulli([0, 1e-6, 1])) and not revisions(jb.Poisson())
