"""The square root that spares the divider, against NumPy's, which is correctly rounded."""

import jax
import jax.numpy as jnp
import llvmlite.binding as llvm
import numpy as np
import pytest
from fused_harness import evaluate

from jaxbandit.fused import host
from jaxbandit.fused.instructions import Lanes
from jaxbandit.fused.program import lower

pytestmark = pytest.mark.skipif(
    not llvm.get_host_cpu_features().get("avx512f"), reason="needs AVX-512"
)


def assert_rounded_correctly(bits):
    x = bits.astype(np.uint32).view(np.float32)
    with np.errstate(invalid="ignore"):
        expected = np.sqrt(np.where(abs(x) < np.finfo(x.dtype).tiny, 0 * x, x))
    found, is_nan = np.asarray(evaluate(jnp.sqrt, x)), np.isnan(expected)
    np.testing.assert_array_equal(np.isnan(found), is_nan)
    np.testing.assert_array_equal(found.view("u4")[~is_nan], expected.view("u4")[~is_nan])


@pytest.mark.parametrize("count", [16, 32])
def test_every_sign_and_exponent(count, monkeypatch):
    monkeypatch.setattr(host, "lanes_for", lambda *_: Lanes(count, emulates_sqrt=True))
    fractions = [0, 1, 2**22, 2**23 - 1, *np.random.default_rng(0).integers(2**23, size=200)]
    assert_rounded_correctly((np.arange(2**9)[:, None] << 23 | np.array(fractions)).ravel())


def test_every_number_from_one_to_four(monkeypatch):
    monkeypatch.setattr(host, "lanes_for", lambda *_: Lanes(32, emulates_sqrt=True))
    assert_rounded_correctly(np.arange(127 << 23, 129 << 23, dtype=np.uint32))


@pytest.mark.parametrize(
    ("step", "spares"),
    [
        (jnp.sqrt, True),
        (lambda x: jnp.sqrt(jnp.log(1 + jnp.exp(x))), False),
        (jnp.reciprocal, False),
    ],
)
def test_it_is_taken_only_where_roots_are_the_limit(step, spares):
    state = jax.ShapeDtypeStruct((4,), jnp.float32)
    program = lower(lambda x, _: step(x), lambda x, _: x[0] > 2, state, (), None, "cpu")
    assert host.lanes_for(program).emulates_sqrt == spares
