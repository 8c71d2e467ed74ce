"""Draws and ties keep their odds where rounding or a shared key could bend them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit.random import choice

KEYS = jax.random.split(jax.random.key(0), 20_000)


def assert_shares(chosen, expected):
    shares, expected = (
        np.bincount(chosen, minlength=len(expected)) / len(chosen),
        np.array(expected),
    )
    assert np.all(abs(shares - expected) <= 4 * np.sqrt(expected * (1 - expected) / len(chosen)))


def selected(policy, setting, state):
    return np.asarray(jax.vmap(lambda key: policy.select(setting, state, key)[0])(KEYS))


@pytest.mark.parametrize("count", [1, 10, 40])
def test_each_arm_gets_its_share_of_the_random_words(count, monkeypatch):
    monkeypatch.setattr(choice, "random_bits", lambda word: (word, None))
    draw = jax.jit(jax.vmap(choice.draw_arm, (None, 0)))
    rng = np.random.default_rng(count)
    for trial in range(60):
        weights = rng.choice(
            [0, 2e-9, 5.8e-8, 1e-5, 0.3, 1], count, p=[0.1, 0.2, 0.4, 0.1, 0.1, 0.1]
        )
        weights[trial % count] = 1
        weights = (weights * rng.uniform(1, 2) * 10.0 ** rng.integers(-15, 30)).astype(np.float32)
        last_words = np.full(count, -1)  # the last that gives each arm or an earlier one
        for bit in range(31, -1, -1):
            tried = last_words + 2**bit
            chosen = np.asarray(draw(weights, tried.astype(np.uint32)))
            last_words = np.where(chosen <= np.arange(count), tried, last_words)
        widths = np.diff([-1, *last_words])
        expected = weights / np.sum(weights, dtype=float) * 2**32
        np.testing.assert_allclose(widths, expected, rtol=1e-6, atol=2)
        assert np.all(widths[weights == 0] == 0)
        assert weights[draw(weights, np.full(count, 2**32 - 1, np.uint32))[0]] > 0


@pytest.mark.parametrize("bad", [[0, 0], [1, -1e-9], [1, np.nan], [np.inf, 1], [3e38, 3e38]])
def test_weights_that_are_no_distribution_give_no_arm(bad):
    assert choice.draw_arm(jnp.array(bad, float), KEYS[0]) == 2


@pytest.mark.parametrize(
    ("prior", "first"),
    [
        ({"alpha": 1, "beta": [0.01, 0.03]}, 0.75),
        ({"alpha": 1, "beta": [0.001, 0.003]}, 0.75),
        ({"alpha": [0.003, 0.001], "beta": 1}, 0.75),
        ({"alpha": [1e-6, 3e-6], "beta": 1}, 0.25),
        ({"alpha": [3e8, 1e8], "beta": 1}, 0.75),
        ({"alpha": [3, 1], "beta": 1}, 0.75),
    ],
)
def test_thompson_tells_draws_apart_at_the_edges(prior, first):
    policy, setting = jb.Thompson(**prior), jb.Setting(2, jb.Bernoulli())
    assert_shares(selected(policy, setting, policy.init(setting)), [first, 1 - first])


@jax.jit
def jitted_leader(means, key):
    return jb.argmax(means, key)


LEADERS = {
    "plain": lambda stats, key: jb.argmax(stats.means, key),
    "jitted": lambda stats, key: jitted_leader(stats.means, key),
    "in a branch": lambda stats, key: jax.lax.cond(
        stats.t > 0, lambda: jb.argmax(stats.means, key), lambda: 0
    ),
    "two draws": lambda stats, key: jb.argmax(
        jnp.arange(4) != jb.argmax(stats.means, key), key, draw=1
    ),
}


class AvoidsLeader(jb.IndexPolicy):
    leader: object

    def index(self, setting, stats, key):
        return jnp.where(jnp.arange(setting.arms) == self.leader(stats, key), 0.0, 1.0)


def tied_state():
    ones = jnp.ones(4)
    return jb.PolicyState(jb.Stats(jnp.asarray(4), ones.astype(int), ones, 0 * ones), ())


@pytest.mark.parametrize("leader", LEADERS.values(), ids=LEADERS)
def test_an_index_may_break_a_tie_with_its_own_key(leader):
    jitted_leader(jnp.ones(4), KEYS[0])  # its trace is now cached
    chosen = selected(AvoidsLeader(leader), jb.Setting(4, jb.Gaussian(sigma=1)), tied_state())
    leaders = jax.vmap(lambda key: leader(tied_state().stats, key))(KEYS)
    assert_shares(4 * np.asarray(leaders) + chosen, (1 - np.eye(4)).ravel() / 12)


def test_an_index_that_splits_its_key_leaves_the_first_draw_to_the_policy():
    policy = AvoidsLeader(lambda stats, key: jb.argmax(stats.means, jax.random.split(key)[0]))
    setting, state = jb.Setting(4, jb.Gaussian(sigma=1)), tied_state()
    expected = jax.vmap(lambda key: jb.argmax(policy.index(setting, state.stats, key), key))(KEYS)
    np.testing.assert_array_equal(selected(policy, setting, state), expected)
