"""A new family is one class. With its name listed and exported, nothing else has to change."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import xlogy
from numpy.testing import assert_allclose

import jaxbandit as jb
from jaxbandit.cli import main, values as catalogue
from jaxbandit.families.builtin import FAMILIES


class Geometric(jb.Family):
    """Failures before the first success."""

    reward_range = (0.0, float("inf"))

    def sample(self, key):
        return jnp.floor(jb.random.exponential(key) / jnp.log1p(1 / self.means))

    def kl(self, p, q):
        return xlogy(p, p) - xlogy(p, q) - (1 + p) * (jnp.log1p(p) - jnp.log1p(q))

    def posterior(self, stats):
        return lambda key: 1 / jb.random.beta(key, 1 + stats.pulls, 1 + stats.sums) - 1


ARMS = Geometric([1.0, 3.0])
SIZES = {"horizon": 300, "runs": 64, "record": 1}


@pytest.fixture
def listed(monkeypatch):
    """What its line in `FAMILIES` and its export do for a built-in."""
    monkeypatch.setitem(FAMILIES, "geometric", Geometric)
    monkeypatch.setattr(jb, "Geometric", Geometric, raising=False)
    monkeypatch.setitem(catalogue._CLASSES, "geometric", "Geometric")


@pytest.mark.parametrize("policy", [jb.Thompson(), jb.KLUCB()], ids=repr)
def test_regret_policies_learn_on_it(policy):
    out = jb.simulate(ARMS, policy, **SIZES)
    assert out.valid.all() and out.pulls[:, 0].mean() < 40


@pytest.mark.slow
def test_track_and_stop_follows_its_weights():
    out = jb.identify(ARMS, jb.TrackAndStop(), delta=1e-6, runs=64)
    shares = np.sum(out.pulls, 0) / np.sum(out.pulls)
    assert out.correct.all()
    assert_allclose(shares, jb.optimal_weights(ARMS), atol=0.02)


@pytest.mark.slow
def test_a_setting_knows_its_name_and_thompson_its_probabilities(listed):
    policy, setting = jb.Thompson(), jb.Setting(2, "geometric")
    state = policy.from_totals(setting, pulls=[1, 1], sums=[0, 1])
    # A Beta(2, 1) rate of success is below a Beta(2, 2) one with probability 3/10.
    assert_allclose(policy.probabilities(setting, state), [0.3, 0.7], atol=2e-3)
    with pytest.raises(ValueError, match="prior for Bernoulli arms, not Geometric"):
        jb.Thompson(alpha=2).select(setting, state, jax.random.key(0))


@pytest.mark.slow
def test_the_command_knows_its_name(listed, capsys):
    line = "regret --family geometric --means 1,3 --policy thompson --horizon 300 --runs 64 --json"
    assert main([*line.split(), "--record", "1"]) == 0
    (row,) = json.loads(capsys.readouterr().out)["results"]
    expected = jb.simulate(ARMS, jb.Thompson(), **SIZES).mean_regret[-1]
    assert row["mean_regret"] == pytest.approx(float(expected))
