"""Short arrays that a CPU's kernel takes in a loop."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fused_harness import KERNELS, as_loop, assert_same, evaluate, kernel, one_lane, reference

from jaxbandit import fused
from jaxbandit.fused.rules import control
from jaxbandit.random import samplers


def arguments(*shape):
    rng = np.random.default_rng(0)
    bits = rng.integers(2**32, size=(37, 2), dtype="u4")
    return bits, *rng.gamma(1, 3, (2, 37, *shape)).astype("f4")


def beta(bits, a, b):
    return samplers.beta(jax.random.wrap_key_data(bits), a, b)


def operations(arms, target):
    step, running, state, inputs = as_loop(beta, *arguments(arms))
    return fused.check(step, running, one_lane(state), inputs, target=target)


def test_a_cpus_code_hardly_grows_with_the_arms_and_a_gpus_is_unrolled():
    assert operations(32, "cpu") < 1.1 * operations(4, "cpu")
    assert operations(32, "cuda") > 7 * operations(4, "cuda")


@pytest.mark.parametrize("name", KERNELS)
def test_the_loop_gives_the_bits_of_the_unrolled_code(name, monkeypatch):
    with kernel(name) as target:
        looped = evaluate(beta, *arguments(5), target=target)
    monkeypatch.setattr(control, "_FEWEST_IN_A_LOOP", 6)
    assert_same(looped, evaluate(beta, *arguments(5), target="one-lane"))


@pytest.mark.parametrize(
    "function",
    [
        lambda bits, a, b: beta(bits, a[0], 2.0),
        lambda bits, a, b: beta(bits, a, b[0]),
        lambda bits, a, b: jax.vmap(beta, (None, 0, 0))(bits, a, b),
        lambda bits, a, b: jax.grad(lambda a: beta(bits, a + 1, b[0] + 1).sum())(a[0]),
        lambda bits, a, b: jax.lax.cond(a[0, 0] > 2, lambda: beta(bits, a[0], b[0]), lambda: b[1]),
        lambda bits, a, b: jax.lax.fori_loop(
            0, (bits[0] % 3).astype(int), lambda _, x: beta(bits, x + 1, b[0]), jnp.ones(4)
        ),
    ],
    ids=["broadcast", "matrix", "vmap", "grad", "branch", "loop"],
)
def test_it_composes(function):
    given = arguments(2, 4)
    assert_same(evaluate(function, *given, target="one-lane"), reference(function, *given), 1e-4)
