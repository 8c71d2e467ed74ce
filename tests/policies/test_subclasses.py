"""Users' subclasses, whose helpers may have any name and whose methods may be jitted or edited."""

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxbandit as jb

CLICKS, KEY = jb.Setting(3, jb.Bernoulli()), jax.random.key(0)
TOTALS = [9, 20, 9], [1, 12, 4]
WIDE = jb.Bounded(0, 8)


def test_a_class_that_calls_its_own_learn_is_refused():
    class Helper:
        def learn(self, setting, memory, arm, reward):
            return memory + reward

    with pytest.raises(TypeError, match=r"Twice\.update uses learn.*another name"):

        class Twice(Helper, jb.StatsPolicy):
            def update(self, setting, state, arm, reward):
                state = super().update(setting, state, arm, reward)
                return jax.tree.map(lambda x: self.learn(setting, x, arm, reward), state)

    class Once(jb.Exp3):
        def learn(self, setting, memory, arm, reward):
            return super().learn(setting, memory, arm, 1 - reward)


def test_a_helper_does_not_replace_part_of_a_built_in():
    class Wider(jb.KLUCB):
        def radii(self, setting, stats):
            return 1 / stats.pulls

    class Estimated(jb.Gaussian):
        def fitted(self, stats):
            return jb.Gaussian(sigma=9)

    stats = jb.UCB().from_totals(CLICKS, *TOTALS).stats
    assert_array_equal(*(x.index(CLICKS, stats, KEY) for x in (Wider(), jb.KLUCB())))
    settings = (jb.Setting(3, kind(sigma=1)) for kind in (Estimated, jb.Gaussian))
    assert_array_equal(*(jb.likelihood_ratio(x, stats).statistic for x in settings))


@pytest.mark.parametrize("family", [None, jb.Bounded(0, 1)])
def test_thompson_draws_from_an_overridden_beta_posterior(family):
    class Reversed(jb.Thompson):
        def beta_posterior(self, stats):
            return super().beta_posterior(stats)[::-1]

    state = jb.Thompson().from_totals(CLICKS, *TOTALS)
    assert_allclose(Reversed(family=family).probabilities(CLICKS, state)[0], 0.926, atol=2e-3)


def test_a_posterior_of_the_users_own_gets_an_opening_round_or_a_clear_error():
    class Plain(jb.Bernoulli):
        def posterior(self, stats):
            return lambda key: stats.means

    class Helped(jb.Bernoulli):
        def posterior(self, stats):
            return stats.sums, stats.pulls

    state = jb.Thompson().from_totals(CLICKS, [0, 1, 1], [0, 1, 0])
    assert jb.Thompson(family=Plain()).select(CLICKS, state, KEY)[0] == 0
    with pytest.raises(TypeError, match=r"Helped\.posterior.*function of a key"):
        jb.Thompson(family=Helped()).select(CLICKS, state, KEY)


def add_scale(self, setting, state, arm, reward):
    return state + reward * setting.family.scale


def test_a_jitted_or_assigned_method_is_a_live_call_too():
    class Jitted(jb.Policy):
        update = jax.jit(add_scale)

    class Assigned(jb.Policy):
        pass

    Assigned.update = add_scale
    for kind in (Jitted, Assigned, cloudpickle.loads(cloudpickle.dumps(Jitted))):
        found = kind(family=WIDE).update(CLICKS, jnp.zeros(()), 0, 1)
        assert found == 4 and found.dtype == np.float64


def test_an_edit_to_a_mixin_is_followed():
    class Scores:
        def index(self, setting, stats, key):
            return stats.means

    class Mixed(Scores, jb.IndexPolicy):
        pass

    state = Mixed().from_totals(CLICKS, *TOTALS)
    assert Mixed().select(CLICKS, state, KEY)[0] == 1
    Scores.index = lambda self, setting, stats, key: -stats.means
    assert Mixed().select(CLICKS, state, KEY)[0] == 0


def test_a_plain_policys_helper_gets_the_setting_that_it_is_given():
    class Own(jb.Policy):
        def weights(self, setting):
            return setting.family.scale

    assert Own(family=WIDE).weights(CLICKS) == 0.5


def test_a_subclass_with_its_own_update_still_checks_the_state():
    class Passing(jb.Uniform):
        def update(self, *arguments):
            return super().update(*arguments)

    state = Passing().init(jb.Setting(2, jb.Bernoulli()))
    with pytest.raises(ValueError, match="the state has 2 arms"):
        Passing().select(CLICKS, state, KEY)
    with pytest.raises(ValueError, match="the state has 2 arms"):
        Passing().update(CLICKS, state, 2, 1)


def test_a_users_shortcut_holds_only_for_the_index_beside_it():
    class Best(jb.IndexPolicy):
        def index(self, setting, stats, key):
            return jnp.sqrt(stats.means)

        def argmax_scores(self, setting, stats, key):
            return stats.means

    class Worst(Best):
        def index(self, setting, stats, key):
            return -stats.means

    assert Worst().select(CLICKS, Worst().from_totals(CLICKS, *TOTALS), KEY)[0] == 0


@pytest.mark.slow
def test_an_overridden_beta_posterior_may_have_small_parameters():
    class Vague(jb.Thompson):
        def beta_posterior(self, stats):
            return tuple(x / 10 for x in super().beta_posterior(stats))

    stats = jb.Stats.empty(2).add(0, 1.0)
    draw = jax.jit(jax.vmap(lambda key: Vague().index(jb.Setting(2, "bernoulli"), stats, key)))
    draws = np.asarray(draw(jax.random.split(jax.random.key(0), 20_000)))
    assert (abs(draws.mean(0) - [2 / 3, 1 / 2]) < 4 * draws.std(0) / len(draws) ** 0.5).all()
