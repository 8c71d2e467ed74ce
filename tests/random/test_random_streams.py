"""The bits behind the samplers, for keys as close together as a run's are."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.random import threefry_2x32
from scipy import stats

import jaxbandit as jb
from jaxbandit.random.streams import SELECTION, run_key, seed_key, stream_key, threefry

COUNT = 2**16


def test_threefry_equals_jaxs():
    bits = np.random.default_rng(0).integers(2**32, size=(3, 2), dtype=np.uint32)
    bits[1] = 0, 2**32 - 1
    key, counters = bits[0], bits[1:].T
    expected = threefry_2x32(tuple(key), counters)
    assert np.array_equal(jax.jit(threefry)(key, counters), expected)


def test_numpy_gives_a_run_the_words_that_jax_does():
    seed = tuple(np.random.default_rng(1).integers(2**32, size=(2, 3), dtype=np.uint32))
    places = seed, np.int32([0, 5, 2**31 - 1]), np.int32([0, -1, 7])
    assert np.array_equal(run_key(*places), jax.jit(run_key)(*places))


def assert_evenly_spread(cells, size):
    assert stats.chisquare(np.bincount(np.asarray(cells), minlength=size)).pvalue > 1e-4


def key_at(place):
    instance, run, stream, position = place
    return stream_key(run_key(seed_key(0), instance, run), stream, position)


uniforms = jax.jit(jax.vmap(lambda place: jb.random.uniform(key_at(place))))


@pytest.mark.parametrize("axis", range(4), ids=["instances", "runs", "arms", "pulls"])
def test_neighbouring_draws_are_independent(axis):
    places = np.arange(COUNT)[:, None] * (np.arange(4) == axis)
    first, second = np.asarray(8 * uniforms(places)).astype(int).reshape(-1, 2).T
    assert_evenly_spread(8 * first + second, 64)


@pytest.mark.parametrize("arms", [3, 40])
def test_ties_are_broken_evenly_and_afresh(arms):
    def ties(position):
        scores = jnp.where(jnp.arange(arms) < arms - 3, -1.0, 0.0)
        key, following = (key_at((0, 0, SELECTION, 2 * position + i)) for i in range(2))
        picks = [
            jb.argmax(scores, key),
            jb.argmax(scores, key, draw=1),
            jb.argmax(scores, following),
        ]
        return jnp.stack(picks) - (arms - 3)

    picks = np.asarray(jax.jit(jax.vmap(ties))(np.arange(COUNT)))
    assert_evenly_spread(picks @ [9, 3, 1], 27)
