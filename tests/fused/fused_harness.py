"""Run plain functions through the compiler, many to a kernel, and compare them with JAX."""

from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

from jaxbandit import fused
from jaxbandit.fused import host

LANES = 203  # not a multiple of any vector's width
KERNELS = ("across", "along", "one-lane")  # vectors across runs, along arrays, and none


@dataclass
class Case:
    function: Callable
    arguments: list
    tolerance: float = 0.0
    x64: bool = False


@contextmanager
def kernel(name):
    """The target that gives one of `KERNELS`, whatever the compiler would choose."""
    with mock.patch.object(host, "vectors_along", lambda *_: name == "along"):
        yield "one-lane" if name == "one-lane" else "cpu"


def one_lane(tree):
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), tree)


def as_loop(function, *arguments):
    """The arguments of a `repeat` that applies a function once. The result ends the state."""
    arguments = jax.tree.map(jnp.asarray, arguments)
    shapes = jax.eval_shape(jax.vmap(function), *arguments)
    blank = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    state = np.ones(len(arguments[0]), bool), arguments, blank
    return lambda s, _: (False, s[1], function(*s[1])), lambda s, _: s[0], state, ()


def evaluate(function, *arguments, target="cpu"):
    step, running, state, inputs = as_loop(function, *arguments)
    return jax.jit(lambda s: fused.repeat(step, running, s, inputs, target=target)[2])(state)


def reference(function, *arguments):
    """Lane by lane, since XLA's reductions of large arrays on a CPU can lose a NaN."""
    # Without the barrier, XLA adds the lane's number to an index in that index's own dtype.
    mapped = partial(jax.lax.map, lambda lane: function(*jax.lax.optimization_barrier(lane)))
    return jax.jit(mapped, compiler_options={"xla_backend_optimization_level": 0})(arguments)


def assert_same(actual, expected, tolerance=0.0):
    """Floats may differ by a tolerance, relative and absolute; nothing else may differ at all."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for (path, x), y in zip(jax.tree.leaves_with_path(actual), jax.tree.leaves(expected)):
        x, y, name = np.asarray(x), np.asarray(y), jax.tree_util.keystr(path)
        assert (x.dtype, x.shape) == (y.dtype, y.shape), name
        if x.dtype.kind == "f":
            np.testing.assert_allclose(x, y, tolerance, tolerance, err_msg=name)
        else:
            np.testing.assert_array_equal(x, y, err_msg=name)


def edges(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        sizes = [0, 0.5, 1, 2, 2.5, 2.0**31, 2.0**32, np.finfo(dtype).max, np.inf]
        return np.array([*sizes, *np.negative(sizes), np.nan], dtype)
    info = np.iinfo(dtype)
    numbers = [0, 1, 2, 7, info.bits - 1, info.bits, info.max - 1, info.max, info.min, -1, -3]
    return np.array([n for n in numbers if n >= info.min], dtype)


def sample(seed, dtype, *shape, lanes=LANES, share_of_edges=0.3):
    """Ordinary numbers mixed with edge cases."""
    rng, shape, dtype = np.random.default_rng(seed), (lanes, *shape), np.dtype(dtype)
    if dtype.kind == "f":
        ordinary = rng.normal(0, 3, shape)
    else:
        ordinary = rng.integers(-(2**63), 2**63, shape) >> rng.integers(0, 64, shape)
    chosen = (rng.random(shape) < share_of_edges) | (dtype.kind == "b")
    return np.where(chosen, rng.choice(edges(dtype), shape), ordinary.astype(dtype))


def between(seed, low, high, *shape):
    return np.random.default_rng(seed).integers(low, high, (LANES, *shape), dtype="i4")


def tame(x):
    """Small integers, infinities and NaN, whose sums and products are exact in any order."""
    return np.where(np.isfinite(x), np.round(np.clip(x, -3, 3)), x)


def pairs(dtype):
    """Every pair of edge cases, followed by random pairs."""
    grid = np.meshgrid(edges(dtype), edges(dtype))
    return [np.concatenate([side.ravel(), sample(i, dtype)]) for i, side in enumerate(grid)]
