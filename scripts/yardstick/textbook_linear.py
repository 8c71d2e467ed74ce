"""The baseline for linear arms: scan under vmap, with Sherman–Morrison updates of V⁻¹.

Both policies have jaxbandit's default settings.
"""

import jax
import jax.numpy as jnp


def lin_ucb(key, features, inverse, estimate, log_det, sigma, horizon):
    width = sigma * jnp.sqrt(2 * jnp.log(horizon) + log_det) + 1
    return features @ estimate + width * jnp.sqrt(((features @ inverse) * features).sum(1))


def thompson(key, features, inverse, estimate, log_det, sigma, horizon):
    noise = jnp.linalg.cholesky(inverse) @ jax.random.normal(key, estimate.shape)
    return features @ (estimate + sigma * noise)


def simulator(index, runs, horizon):
    """Return a jitted function from features, theta and sigma to each run's regret."""

    def run(key, features, theta, sigma):
        means, d = features @ theta, len(theta)

        def play(carry, key):
            inverse, sums, log_det, regret = carry
            choice, draw = jax.random.split(key)
            scores = index(choice, features, inverse, inverse @ sums, log_det, sigma, horizon)
            arm = jnp.argmax(scores)
            x, reward = features[arm], means[arm] + sigma * jax.random.normal(draw)
            u = inverse @ x
            inverse, log_det = inverse - jnp.outer(u, u) / (1 + x @ u), log_det + jnp.log1p(x @ u)
            return (inverse, sums + reward * x, log_det, regret + means.max() - means[arm]), None

        start = jnp.eye(d), jnp.zeros(d), 0.0, 0.0
        return jax.lax.scan(play, start, jax.random.split(key, horizon))[0][-1]

    keys = jax.random.split(jax.random.key(0), runs)
    return jax.jit(lambda *problem: jax.vmap(run, (0, None, None, None))(keys, *problem))
