"""The methods through which policies and solvers use a family."""

import pickle

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxbandit as jb
from jaxbandit.families.builtin import GaussianWithoutSigma

STATS = jb.Stats(jnp.int32(14), jnp.array([4, 10]), jnp.array([2.0, 4.0]), jnp.zeros(2))


@pytest.mark.parametrize(
    ("family", "means"),
    [
        (jb.Bernoulli(), [3 / 6, 5 / 12]),
        (jb.Bounded(-1, 1), [2 * 4 / 6 - 1, 2 * 8 / 12 - 1]),
        (jb.Gaussian(sigma=0.5), [2 / 4, 4 / 10]),
        (jb.Poisson(), [3 / 4, 5 / 10]),
        (jb.Exponential(), [2 / 3, 4 / 9]),
    ],
    ids=repr,
)
def test_a_posterior_has_its_mean(family, means):
    draw = jax.jit(jax.vmap(lambda key: family.posterior(STATS)(key)))
    assert_allclose(draw(jax.random.split(jax.random.key(0), 20_000)).mean(0), means, atol=0.012)


class Twice:
    def kl(self, p, q):
        return (p - q) ** 2


class Tighter(jb.Gaussian):
    kl = Twice.kl


class Mixed(Twice, jb.Gaussian):
    pass


class Solved(Tighter):
    def invert_kl(self, mean, level, upper):
        return mean + (1 if upper else -1) * jnp.sqrt(level)


class TestANewDivergence(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_it_leaves_its_parents_formulas_behind(self):
        upper = self.variant(lambda family: family.kl_bound(jnp.ones(2), jnp.array([0.0, 4.0])))
        for kind in (Tighter, Mixed, Solved):
            assert_allclose(upper(kind()), [1, 3], rtol=1e-6)

    def test_a_subclass_keeps_the_formulas_of_its_own_divergence(self):
        for parent in (Solved, jb.Poisson):
            assert type("Child", (parent,), {}).invert_kl is parent.invert_kl
        assert Solved.pair_cost is jb.Family.pair_cost


def test_a_familys_own_pair_cost_is_what_the_likelihood_ratio_uses():
    class Flat(jb.Bernoulli):
        def pair_cost(self, other, mean, other_mean, ratio, tolerance):
            return jnp.ones_like(other_mean), jnp.zeros_like(other_mean)

    ratio = jax.jit(jb.likelihood_ratio)(jb.Setting(2, Flat()), STATS)
    assert ratio.statistic == STATS.pulls[0]


def test_a_family_names_its_default_threshold():
    class Hopeful(jb.Bernoulli):
        default_threshold = "heuristic"

    class Misspelt(jb.Bernoulli):
        default_threshold = "heuristics"

    def threshold(kind):
        return jb.LikelihoodStopping().threshold_at(jb.Setting(2, kind()), STATS, 0.1)

    assert_allclose(threshold(Hopeful), np.log((1 + np.log(14)) / 0.1), rtol=1e-6)
    with pytest.raises(ValueError, match=r"default_threshold.*did you mean 'heuristic'"):
        threshold(Misspelt)


def test_a_problem_without_sigma_compiles_as_with_a_sigma_of_one():
    gap = jax.jit(chex.assert_max_traces(lambda arms: jnp.ptp(arms.means) / arms.sigma, n=1))
    assert gap(jb.Gaussian([0, 2])) == gap(jb.Gaussian([0, 2], sigma=1)) == 2


@pytest.mark.parametrize(
    "copied",
    [
        lambda family: family.replace(),
        lambda family: jax.tree.map(lambda x: x, family),
        lambda family: pickle.loads(pickle.dumps(family)),
    ],
)
def test_a_copy_remembers_whether_sigma_was_stated(copied):
    assert type(copied(jb.Gaussian())._on_data()) is GaussianWithoutSigma
    assert copied(jb.Gaussian(sigma=1))._on_data().sigma == 1


def test_a_divergence_that_is_assigned_later_leaves_the_formulas_behind_too():
    class Edited(jb.Bernoulli):
        pass

    Edited.kl = Twice.kl
    assert_allclose(jb.kl_upper(Edited(0.3), 0.01), 0.4, rtol=1e-5)


@pytest.mark.parametrize("means", [{"a": 0, "b": 1}, [0, 0]])
def test_a_problems_family_has_a_sigma_of_one(means):
    assert_allclose(jb.Setting(2, jb.Gaussian(means).family).family.sigma, 1)
    assert type(jb.Setting(2, jb.Gaussian(means)).family) is GaussianWithoutSigma
