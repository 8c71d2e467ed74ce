"""What cannot be compiled is refused by name, before anything runs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, random

from jaxbandit import fused

VECTOR = jax.ShapeDtypeStruct((4,), "f4")


def check(step, state=VECTOR, inputs=(), running=lambda state, inputs: False):
    return fused.check(lambda state, _: step(state), running, state, inputs, target="cpu")


def long_chain(x, links):
    wide = jnp.arange(2.0, 252).reshape(25, 10, 1) * x
    for _ in range(links):
        wide = jnp.sqrt(wide)
    return wide.sum((0, 1))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lax.digamma, "primitive 'digamma'"),
        (lambda x: lax.cond(x[0] > 0, lax.digamma, jnp.abs, x), "primitive 'digamma'"),
        (lambda x: random.gamma(random.key(0), x), "primitive 'random_gamma'"),
        (lambda x: (jax.debug.print("{}", x), x)[1], "primitive 'debug_"),
        (lambda x: x.astype("float16").astype("f4"), "dtype float16"),
        (lambda x: x.astype("bfloat16").astype("f4"), "dtype bfloat16"),
        (lambda x: abs(x.astype("complex64")), "dtype complex64"),
        (lambda x: random.uniform(random.key(0, impl="rbg"), (4,)), "dtype key<rbg>"),
        (lambda x: lax.bitcast_convert_type(x, "u1")[:, 0] * x, "one width"),
        (lambda x: x + jnp.sort(jnp.ones(10**6))[0], "4,096 elements in an array"),
        (lambda x: long_chain(x, 55), "50,000 scalar operations in a step"),
        (lambda x: long_chain(x, 500), "150,000 scalar operations before folding"),
    ],
)
def test_unsupported_steps(step, message):
    with pytest.raises(fused.Unsupported, match=message):
        check(step)


def test_too_much_state():
    with pytest.raises(fused.Unsupported, match="500 arrays"):
        check(list, [VECTOR] * 501)
    with pytest.raises(fused.Unsupported, match="4,096 elements in the state"):
        check(list, [jax.ShapeDtypeStruct((16, 16), "f4")] * 17)


def test_closing_over_a_tracer():
    with pytest.raises(fused.Unsupported, match="closes over a traced value"):
        jax.jit(lambda scale: check(lambda x: x * scale))(2.0)


def test_the_other_threefry_layout():
    with jax.threefry_partitionable(False), pytest.raises(fused.Unsupported, match="partitionable"):
        check(lambda x: random.uniform(random.key(0), (4,)))


def test_functions_that_return_the_wrong_thing():
    with pytest.raises(TypeError, match=r"step must return .*float32\[4\].* not .*float32\[3\]"):
        check(lambda x: x[1:])
    with pytest.raises(TypeError, match=r"running must return .*bool\[\]"):
        check(jnp.abs, running=lambda x, _: x > 0)


@pytest.mark.parametrize(
    ("inputs", "target", "message"),
    [(np.ones(2), "cpu", "axis of lanes"), (1.0, "cpu", "axis of lanes"), ((), "tpu", "target")],
)
def test_bad_arguments(inputs, target, message):
    with pytest.raises(ValueError, match=message):
        fused.repeat(lambda x, _: x, lambda x, _: False, np.ones(3), inputs, target=target)
