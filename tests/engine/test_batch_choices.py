"""A batch's choices, against as many calls of `choose` on stats that stand still."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from leap_support import assert_same_law

import jaxbandit as jb
from jaxbandit.core.precision import using_64_bits
from jaxbandit.engine.leaps.batch_choices import choose_batch
from jaxbandit.engine.leaps.batch_strategies import _with_settled_weights
from jaxbandit.engine.leaps.shares import lowest_first
from jaxbandit.policies.player import Player

STATES = 120


def wide(*case):
    return pytest.param(*case, marks=[pytest.mark.slow, pytest.mark.exhaustive])


@pytest.fixture(autouse=True)
def with_64_bits():
    with using_64_bits():
        yield


def player_of(policy, arms, **goal):
    return Player(policy, jb.Setting(arms, "bernoulli", horizon=10**4, delta=0.1, **goal))


def stats_of(pulls, wins):
    pulls = jnp.asarray(pulls, np.int64)
    return jb.Stats(pulls.sum(-1), pulls, jnp.asarray(wins, np.int64))


def by_rounds(player, stats, memory, key, rounds):
    def choose(t, loop):
        arm, memory = player.choose(stats, loop[1], jax.random.fold_in(key, t))
        return loop[0].at[arm].add(1), memory

    return jax.lax.fori_loop(0, rounds, choose, (0 * stats.pulls, memory))


def in_two_batches(choose, player, stats, rounds, seed=0):
    """The pulls of each, so that the second shows what the first left in the memory."""

    def play(stats, key, rounds):
        def batch(memory, inputs):
            return choose(player, stats, memory, *inputs)[::-1]

        memory = player.start()
        if hasattr(memory, "weights"):  # rounds would pull while the solver settles
            memory = _with_settled_weights(player, stats, memory, jnp.asarray(10**6))
        return jax.lax.scan(batch, memory, (jax.random.split(key), rounds))[1]

    keys = jax.random.split(jax.random.key(seed), len(rounds))
    return np.asarray(jax.jit(jax.vmap(play))(stats, keys, jnp.asarray(rounds)))


def random_states(arms):
    """Some have no reward yet. No two arms are equal, so that no choice is left to chance."""
    generator = np.random.default_rng(arms)
    pulls = generator.permuted(np.tile(np.arange(20, 400), (STATES, 1)), axis=1)[:, :arms]
    wins = generator.binomial(pulls - 2, generator.beta(0.8, 0.8, pulls.shape)) + 1
    pulls[:10] = wins[:10] = 0
    rounds = generator.integers(0, 10 ** generator.integers(1, 4, (STATES, 2)))
    return stats_of(pulls, wins), rounds


@pytest.mark.parametrize(
    ("policy", "arms", "goal", "slack"),
    [
        (jb.TrackAndStop(), 3, {}, 1),
        (jb.ExploreThenCommit(40), 3, {}, 0),
        wide(jb.TrackAndStop(), 2, {"tolerance": 0.05}, 1),
        wide(jb.TrackAndStop(exploration="sqrt"), 6, {}, 1),
        wide(jb.TrackAndStop(), 40, {}, 1),
        wide(jb.TrackAndStop(tracking="C"), 4, {}, 1),
        wide(jb.TrackAndStop(), 4, {"question": jb.TopArms(2)}, 1),
        wide(jb.TrackAndStop(), 4, {"question": jb.BeatsControl(), "tolerance": 0.02}, 1),
        wide(jb.TrackAndStop(tracking="C"), 3, {"question": jb.AboveThreshold(0.41)}, 1),
        wide(jb.BestChallenger(), 4, {}, 1),
        wide(jb.BestChallenger(), 4, {"question": jb.TopArms(2)}, 1),
        wide(jb.Racing(), 4, {}, 1),
        wide(jb.UniformSampling(), 3, {}, 0),
        wide(jb.AdaptiveETC(), 2, {}, 0),
        wide(jb.SequentialETC(0.2), 2, {}, 0),
        wide(jb.KnownGap(0.7, 0.2), 2, {}, 0),
        wide(jb.IdentifyThenCommit(jb.Racing()), 3, {}, 1),
    ],
    ids=str,
)
def test_a_batch_is_within_a_pull_of_its_rounds(policy, arms, goal, slack):
    player, (stats, rounds) = player_of(policy, arms, **goal), random_states(arms)
    found, expected = (in_two_batches(x, player, stats, rounds) for x in (choose_batch, by_rounds))
    assert (found >= 0).all()
    np.testing.assert_array_equal(found.sum(-1), rounds)
    errors = abs(found.cumsum(1) - expected.cumsum(1)).max((1, 2))
    assert errors.max() <= slack


# No reward, one arm without, tied leaders, tied challengers, and no tie.
PULLS = [[0, 0, 0], [0, 4, 2], [8, 8, 6], [9, 5, 5], [12, 7, 5]]
WINS = [[0, 0, 0], [0, 3, 1], [5, 5, 3], [7, 2, 2], [8, 4, 0]]


@pytest.mark.parametrize(
    ("policy", "goal"),
    [
        (jb.Floor(jb.KLLUCB(), 0.1), {}),
        wide(jb.KLLUCB(), {}),
        wide(jb.UCB(), {}),
        wide(jb.UCBE(), {}),
        wide(jb.Softmax(), {}),
        wide(jb.Thompson(), {}),
        wide(jb.Strategy(sampling=jb.Floor(jb.ExploreThenCommit(4), 0.2)), {}),
        wide(jb.Racing(), {}),
        wide(jb.BestChallenger(), {}),
        *(wide(jb.TopTwo(x, 0.3), {}) for x in ("eb-tci", "eb-tc", "t3c", "ttucb")),
        *(wide(jb.TopTwo(x, "adaptive"), {}) for x in ("eb-tci", "t3c", "ttucb")),
        wide(jb.TopTwo(beta="adaptive"), {"question": jb.TopArms(2), "tolerance": 0.1}),
        wide(jb.TopTwo("eb-tc", "adaptive"), {"question": jb.AboveThreshold(0.5)}),
        wide(jb.TopTwo(beta="adaptive"), {"question": jb.BeatsControl()}),
    ],
    ids=str,
)
def test_a_random_batch_has_the_law_of_its_rounds(policy, goal):
    player, runs = player_of(policy, 3, **goal), 1000
    stats = stats_of(np.tile(PULLS, (runs, 1)), np.tile(WINS, (runs, 1)))
    rounds = np.tile([7, 22], (runs * len(PULLS), 1))
    found = in_two_batches(choose_batch, player, stats, rounds)
    expected = in_two_batches(by_rounds, player, stats, rounds, seed=1)
    np.testing.assert_array_equal(found.sum(-1), rounds)
    assert_same_law(found.reshape(runs, -1), expected.reshape(runs, -1))


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("policy", "slack"),
    [
        (jb.Floor(jb.Thompson(), 0.01), 0),
        (jb.ExploreThenCommit(50), 0),
        (jb.Racing(), 0),
        (jb.KLLUCB(), 1),
        (jb.TrackAndStop(), 1),
        (jb.TrackAndStop(tracking="C"), 1),
        (jb.BestChallenger(), 1),
    ],
    ids=str,
)
def test_more_rounds_take_no_pull_away_and_totals_are_exact(policy, slack):
    player = player_of(policy, 3)
    rounds = np.array([*range(300), *10 ** np.arange(3, 19) + 1, 2**63 - 100])

    def pulls(stats, rounds):
        return choose_batch(player, stats, player.start(), jax.random.key(0), rounds)[0]

    found = jax.jit(jax.vmap(jax.vmap(pulls, (None, 0)), (0, None)))(stats_of(PULLS, WINS), rounds)
    assert (found >= 0).all() and (found.sum(-1) == rounds).all()
    assert np.diff(found, axis=1).min() >= -slack


def test_the_lowest_arms_fill_up_exactly_at_any_size():
    counts, rounds = jnp.array([5, 2**61, 0]), jnp.asarray(2**62 + 1)
    pulls = jax.jit(lowest_first)(counts, rounds, jax.random.key(0))
    assert (counts + pulls).tolist() == [2**61 + 2] * 3
