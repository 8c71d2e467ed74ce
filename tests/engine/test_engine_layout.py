"""The scan engine's own mapping over lanes gives what plain JAX gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fused_cases import CASES
from fused_harness import assert_same, reference, sample
from test_fused_random_programs import random_block, random_program

from jaxbandit.core.platforms import enable_x64
from jaxbandit.engine import layout
from jaxbandit.engine.layout import map_last

LANES = 7
SIZES = dict(zip("abcdez", (2, 3, 4, 5, 6, 0)))


@pytest.fixture(autouse=True)
def long_as_in_the_compiler(monkeypatch):
    monkeypatch.setattr(layout, "_LONG", 32)


def mapped(function, *arguments):
    def last(ones, arguments):
        results = map_last(
            function, ones, *jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), arguments)
        )
        return jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), results)

    ones = np.ones(len(jax.tree.leaves(arguments)[0]), "f4")
    return jax.jit(last, compiler_options={"xla_backend_optimization_level": 0})(ones, arguments)


def cost(name):
    if name in ("one entry", "indexing", "control", "whole numbers"):
        return pytest.mark.slow
    return pytest.mark.exhaustive


# XLA's own reductions of large arrays can lose a NaN.
@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=cost(x)) for x in CASES if x != "long float reductions"]
)
def test_the_compilers_cases(name):
    case = CASES[name]
    with enable_x64(case.x64):
        expected = reference(case.function, *case.arguments)
        assert_same(mapped(case.function, *case.arguments), expected, case.tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, *(pytest.param(x, marks=cost(x)) for x in (1, 2, 3))])
def test_the_compilers_random_programs(seed):
    def both(numbers, state):
        return random_program(seed, 60)(numbers), random_block(seed, 2)(state)

    start = sample(seed, "i4", 8), ([sample(i, "i4", 40) for i in range(3)], sample(3, "i4"))
    assert_same(mapped(both, *start), reference(both, *start))


def whole_numbers(random, axes, *more):
    """Their products are exact in any order."""
    return random.integers(-9, 10, (*(SIZES[axis] for axis in axes), *more)).astype("float32")


@pytest.mark.parametrize("shared_side", [0, 1])
@pytest.mark.parametrize(
    ("left", "right", "summed", "batch"),
    [
        ("a", "a", "a", ""),
        ("ab", "b", "b", ""),
        ("ab", "bc", "b", ""),
        ("ab", "c", "", ""),
        ("abc", "dcea", "ca", ""),
        ("ab", "abc", "b", "a"),
        ("az", "zc", "z", ""),
    ],
)
def test_a_product_with_a_shared_array_and_its_slope(left, right, summed, batch, shared_side):
    random, axes = np.random.default_rng(0), (left, right)
    shared = whole_numbers(random, axes[shared_side])
    own = whole_numbers(random, axes[1 - shared_side], LANES)
    numbers = [[[*map(side.index, kind)] for side in axes] for kind in (summed, batch)]

    def value_and_slopes(mapping):
        def product(shared, own):
            def of_lane(own):
                pair = (own, shared) if shared_side else (shared, own)
                return jax.lax.dot_general(*pair, numbers)

            return mapping(of_lane, own)

        value, pull_back = jax.vjp(product, shared, own)
        return value, *pull_back(value)

    found, expected = jax.jit(
        lambda: (
            value_and_slopes(lambda function, x: map_last(function, jnp.ones(LANES), x)),
            value_and_slopes(lambda function, x: jax.vmap(function, -1, -1)(x)),
        )
    )()
    for ours, theirs in zip(found, expected):
        np.testing.assert_array_equal(ours, theirs, strict=True)
