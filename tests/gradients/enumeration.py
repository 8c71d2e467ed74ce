"""Exact expectations on two Bernoulli arms, over every history of a few rounds."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np

import jaxbandit as jb

HORIZON = 6
_rng = np.random.default_rng(0)
PARAMS = {
    "in": _rng.normal(size=(3, 3)).astype(np.float32),
    "out": [_rng.normal(size=3).astype(np.float32), np.float32(2.0)],
}


def logits(params, pulls, sums):
    """NaN, and with a NaN slope, until each arm has a reward."""
    means = sums / pulls
    features = jnp.stack([means, pulls**-0.5, jnp.log(pulls / pulls.sum())], -1)
    return jnp.tanh(features @ params["in"]) @ params["out"][0] + params["out"][1] * means


class Network(jb.RandomisedPolicy):
    params: dict = jb.parameters()
    temperature: float = 1.0

    def log_weights(self, setting, stats):
        return 200 + logits(self.params, stats.pulls * 1.0, stats.sums) / self.temperature


def histories(rounds=HORIZON):
    """Arms and rewards, each [histories, rounds]."""
    plays = np.array(list(itertools.product(range(4), repeat=rounds)))
    return plays // 2, plays % 2


def probabilities(params, means, temperature=1.0, heeded=lambda age: age >= 0, floor=0.0):
    """Of each history. `means` is [rounds, 2]. `heeded` weighs a reward by the rounds since it."""
    arms, rewards = histories(len(means))
    rounds = np.arange(len(means))
    age = rounds[:, None] - 1 - rounds
    memory, pulled = (age >= 0) * heeded(age), np.eye(2)[arms]
    pulls, sums = (
        np.einsum("ts,hsk->htk", memory, x) for x in (pulled, pulled * rewards[..., None])
    )
    unseen = pulls == 0
    scores = jnp.vectorize(lambda n, s: logits(params, n, s), signature="(k),(k)->(k)")
    drawn = jax.nn.softmax(scores(np.where(unseen, 1, pulls), sums) / temperature)
    opening = unseen / np.maximum(unseen.sum(-1, keepdims=True), 1)
    choice = floor + (1 - 2 * floor) * jnp.where(unseen.any(-1, keepdims=True), opening, drawn)
    mean = means[rounds, arms]
    return jnp.prod((choice * pulled).sum(-1) * jnp.where(rewards, mean, 1 - mean), axis=-1)


def exact_regret(params, means, statistic=lambda regret: regret, **options):
    means = jnp.broadcast_to(means, (HORIZON, 2))
    regrets = jnp.sum(means.max(-1) - means[np.arange(HORIZON), histories()[0]], axis=-1)
    return probabilities(params, means, **options) @ statistic(regrets)


def assert_unbiased(function, exact, point, bias=0.0):
    """`function(point, seed)` against `exact(point)`, in every number, with errors that tell."""
    gradient = jax.jit(jax.grad(function))
    found = np.array([flat(gradient(point, seed)) for seed in range(48)])
    wanted = flat(jax.jit(jax.grad(exact))(point))
    stderr = found.std(axis=0, ddof=1) / np.sqrt(len(found))
    allowed = 4 * stderr + bias * abs(wanted) + 1e-5
    assert np.all(abs(found.mean(axis=0) - wanted) <= allowed), (found.mean(axis=0), wanted, stderr)
    assert np.linalg.norm(stderr) < 0.05 * np.linalg.norm(wanted)


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])
