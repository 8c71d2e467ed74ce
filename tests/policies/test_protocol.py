"""The public hooks, and what a subclass loses by overriding a method."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from regret_support import THREE, simulated

import jaxbandit as jb

CLICKS, KEY = jb.Setting(3, jb.Bernoulli()), jax.random.key(0)
TOTALS = [9, 9, 9], [1, 5, 2]


class LastWin(jb.StatsPolicy):
    def start(self, setting):
        return jnp.zeros((), jnp.int32)

    def choose(self, setting, stats, memory, key):
        return memory, memory

    def learn(self, setting, memory, arm, reward):
        return jnp.where(reward > 0, arm, (arm + 1) % setting.arms).astype(jnp.int32)


class TestLiveCalls(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_learn_sees_each_row_of_a_log(self):
        policy = jb.Floor(LastWin(), 0)
        update = self.variant(lambda *log: policy.update(CLICKS, policy.init(CLICKS), *log))
        assert update(np.array([0, 2, 1]), np.array([1.0, 1.0, 0.0])).memory.inner == 2

    @chex.variants(with_jit=True, without_jit=True)
    def test_klucb_pulls_the_arm_of_largest_index(self):
        policy = jb.KLUCB()
        state = policy.from_totals(CLICKS, [90, 3, 9], [50, 1, 2])
        arm, _ = self.variant(policy.select)(CLICKS, state, KEY)
        assert arm == policy.index(CLICKS, state.stats, KEY).argmax() == 1


def test_writing_learn_says_that_the_stats_do_not_suffice():
    with pytest.raises(ValueError, match="totals cannot restore"):
        jb.Floor(LastWin(), 0.1).from_totals(CLICKS, *TOTALS)
    with pytest.raises(TypeError, match="keeps its own record"):
        jb.SlidingWindow(LastWin(), 5)


@pytest.mark.parametrize("base", [jb.KLUCB, jb.Thompson])
def test_a_new_index_replaces_the_shortcuts_of_the_old(base):
    class Worst:
        def index(self, setting, stats, key):
            return -stats.means

    class Mixed(Worst, base):
        pass

    class Patched(base):
        pass

    Patched.index = Worst.index
    for policy in (Mixed(), Patched()):
        state = policy.from_totals(CLICKS, *TOTALS)
        assert policy.select(CLICKS, state, KEY)[0] == 0
        assert_array_equal(policy.probabilities(CLICKS, state), [1, 0, 0])


def test_a_subclass_may_build_on_its_parents_probabilities():
    class Shifted(jb.Softmax):
        def choose(self, setting, stats, memory, key):
            return (super().choose(setting, stats, memory, key)[0] + 1) % 3, memory

        def arm_probabilities(self, setting, stats, memory):
            return jnp.roll(super().arm_probabilities(setting, stats, memory), 1)

    state = jb.Softmax().from_totals(CLICKS, *TOTALS)
    expected = np.roll(jb.Softmax().probabilities(CLICKS, state), 1)
    assert_allclose(Shifted().probabilities(CLICKS, state), expected)
    assert Shifted().log_probability is None and jb.Softmax().log_probability is not None


def test_a_built_in_with_its_own_update_is_played_through_it():
    class Flipped(jb.EpsilonGreedy):
        def update(self, setting, state, arm, reward):
            return super().update(setting, state, arm, 1 - reward)

    named, policy = CLICKS.replace(arms=["a", "b", "c"]), Flipped(0.3)
    state = policy.update(named, policy.init(named), ["a", "b", "c"], np.array([1, 1, 0]))
    assert state.names == named.names
    assert_allclose(policy.probabilities(named, state), [0.1, 0.1, 0.8])
    assert np.mean(simulated(THREE, policy, 150).pulls, 0).argmax() == THREE.means.argmin()


def test_a_plain_policy_may_use_the_names_of_hooks_for_itself():
    class Own(jb.Policy):
        start: int = 2

        def choose(self):
            return self.start

        def init(self, setting):
            return ()

        def select(self, setting, state, key):
            return self.choose(), state

    assert_array_equal(Own().probabilities(CLICKS, ()), [0, 0, 1])


def test_an_override_may_show_its_parent_another_family():
    class Wider(jb.UCB):
        def index(self, setting, stats, key):
            return super().index(setting.replace(family=jb.Gaussian(sigma=4)), stats, key)

    stats = jb.UCB().from_totals(CLICKS, *TOTALS).stats
    found = Wider(family=jb.Gaussian(sigma=1)).index(CLICKS, stats, KEY)
    assert_allclose(found, jb.UCB(sigma=4).index(CLICKS, stats, KEY))


def test_a_users_memory_can_say_what_it_was_made_for():
    class Counter(LastWin):
        step: int = 1

        memory_terms = ("step",)

    saved = Counter().state_to_dict(Counter().init(CLICKS))
    with pytest.raises(ValueError, match=r"Counter\(step=1\).*Counter\(step=2\)"):
        Counter(step=2).state_from_dict(CLICKS, saved)


@pytest.mark.slow
def test_a_simulation_follows_what_an_optional_hook_reads():
    stated = np.array([1.0, 0, 0])

    class Stating(LastWin):
        def arm_probabilities(self, setting, stats, memory):
            return jnp.asarray(stated)

    for stated[0] in (0.25, 0.5):
        out = simulated(THREE, jb.Floor(Stating(), 0), 2, probabilities=True, engine="scan")
        assert out.trace.probabilities[0, 0, 0] == stated[0]


def test_a_committed_arm_is_recommended_and_checked():
    class Stubborn(LastWin):
        may_commit = True

        def committed_arm(self, memory):
            return memory + 2

    class Vague(LastWin):
        may_commit = True

        def committed_arm(self, memory):
            return 2.0

    for policy in (Stubborn(), jb.Floor(Stubborn(), 0)):
        state = policy.update(CLICKS, policy.init(CLICKS), 0, 1)
        assert policy.recommend(CLICKS, state, KEY) == 2
    with pytest.raises(TypeError, match=r"Vague\.committed_arm must give its arm as one integer"):
        Vague().recommend(CLICKS, Vague().init(CLICKS), KEY)
