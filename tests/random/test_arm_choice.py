"""Reductions over arms, which take another form when there are many."""

import jax
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit.core.arrays import largest, smallest, total

ARM_COUNTS = [1, 3, 32, 33, 48, 530]


@pytest.mark.parametrize("arms", ARM_COUNTS)
def test_every_arm_takes_part_once(arms):
    spikes = np.eye(arms, dtype=np.float32)
    np.testing.assert_array_equal(jax.jit(jax.vmap(largest))(spikes), 1)
    np.testing.assert_array_equal(jax.jit(jax.vmap(smallest))(-spikes), -1)
    np.testing.assert_array_equal(jax.jit(jax.vmap(total))(spikes), 1)
    np.testing.assert_array_equal(jax.jit(jax.vmap(jax.grad(largest)))(spikes), spikes)


@pytest.mark.parametrize("arms", ARM_COUNTS)
def test_argmax_finds_any_arm_and_any_nan(arms):
    spikes = np.eye(arms, dtype=np.float32)
    choose = jax.jit(jax.vmap(lambda scores: jb.argmax(scores, jax.random.key(0))))
    np.testing.assert_array_equal(choose(spikes), np.arange(arms))
    assert np.all(choose(np.where(spikes, np.nan, 0)) >= arms)
