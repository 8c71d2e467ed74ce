"""Drawing the rewards of the rounds that were skipped, from the same stream as in a full round."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.core.arrays import COUNT, is_traced
from jaxbandit.engine import machine
from jaxbandit.engine.drivers.base import Driver
from jaxbandit.engine.drivers.scan import scan_driver
from jaxbandit.engine.round import known_means
from jaxbandit.engine.self_test import again_if_a_kernel_fails, cautious_driver, reason_to_distrust
from jaxbandit.engine.tally import counted_next, merged, tally_of
from jaxbandit.engine.tasks.committed import Remainder

_DRAWS_BETWEEN_INTERRUPTS = 2**26


def final_means(rest: Remainder, engine: str) -> Array:
    """The empirical means at the horizon, for runs along any number of axes."""
    shape = rest.arm.shape
    rest = jax.tree.map(lambda x: x.reshape(-1, *x.shape[len(shape) :]), rest)
    means = again_if_a_kernel_fails(lambda: _drawn(rest, engine)).reshape(*shape, -1)
    # A float64 result is in NumPy, since JAX would round it.
    return np.asarray(means) if isinstance(rest.arm, np.ndarray) and not is_traced(means) else means


def _drawn(rest: Remainder, engine: str) -> Array:
    device, lanes = machine.devices()[0], len(rest.arm)
    driver, target = scan_driver(device), machine.kernel_target(device)
    # The result may have been made elsewhere, so only this process can vouch for the kernel.
    if engine == "fused" and target and reason_to_distrust(device) is None:
        driver = cautious_driver(target, threads=machine.cores())
    rounds = max(_DRAWS_BETWEEN_INTERRUPTS // lanes, 1)
    if target == "cuda":
        rounds = machine.rounds_in_a_launch(device, lanes, arms=1)

    def draw(loop: tuple) -> tuple:
        return _draw_some(driver, loop[0], COUNT(rounds))

    loop = draw((rest,))
    while not (is_traced(loop) or loop[2]):
        loop = draw(loop)
    return jax.lax.while_loop(lambda loop: ~loop[2], draw, loop)[1] if is_traced(loop) else loop[1]


@functools.partial(jax.jit, static_argnums=0)
def _draw_some(driver: Driver, rest: Remainder, rounds: Array) -> tuple:
    tallies = driver.repeat(
        lambda tally, rest: counted_next(tally, rest.single_arm, rest.raw_key, rest.arm)[0],
        jax.vmap(tally_of)(rest.stats, rest.arm),
        rest._replace(stats=None),  # type: ignore[arg-type]
        rounds,
        lambda tally, rest: tally.t < rest.horizon,
    )
    stats = jax.vmap(merged)(rest.stats, tallies, rest.arm)
    return rest._replace(stats=stats), known_means(stats), jnp.all(stats.t == rest.horizon)
