"""Every primitive gives JAX's results, on ordinary numbers and on edge cases."""

from functools import partial

import pytest
from fused_cases import CASES, Case, apply_all, maths
from fused_harness import (
    KERNELS,
    as_loop,
    assert_same,
    edges,
    evaluate,
    kernel,
    one_lane,
    pairs,
    reference,
)
from fused_long_cases import LONG_CASES
from jax import lax
from jax.extend.core import primitives

from jaxbandit import fused
from jaxbandit.core.platforms import enable_x64
from jaxbandit.fused.rules.context import MIXED, RULES


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_primitives_match_jax(name):
    case = CASES[name]
    with enable_x64(case.x64):
        expected = reference(case.function, *case.arguments)
        for kind in KERNELS if name in LONG_CASES else ("across", "one-lane"):
            with kernel(kind) as target:
                actual = evaluate(case.function, *case.arguments, target=target)
            assert_same(actual, expected, case.tolerance)


@pytest.mark.parametrize(
    ("dtype", "names"),
    [
        ("i4", "add sub mul div rem max min lt shift_left shift_right_logical"),
        ("u4", "sub div rem le shift_right_arithmetic"),
        ("f4", "add sub mul div max min eq ne"),
    ],
)
def test_constants_fold_to_what_jax_computes(dtype, names):
    x, y = (side[: len(edges(dtype)) ** 2 : 7] for side in pairs(dtype))
    folded = evaluate(lambda _: apply_all(names, x, y), x[:1], target="one-lane")
    assert_same(folded, reference(partial(apply_all, names), x[None], y[None]))


def test_the_branch_for_a_cpu_is_the_only_one_lowered():
    def choose(x):
        for_cpu = lax.platform_dependent(x, cuda=lax.digamma, cpu=lax.neg, default=lax.digamma)
        return lax.platform_dependent(for_cpu, cuda=lax.digamma, default=lambda x: x + 1)

    x = edges("f4")
    assert_same(evaluate(choose, x), 1 - x)


def test_the_cases_use_every_rule(monkeypatch):
    used = {False: set(), True: set()}  # on short arrays, and on long ones

    def spy(name, rule):
        def noted(ctx, *operands, **params):
            used[ctx.is_long].add(name)
            return rule(ctx, *operands, **params)

        return noted

    for name, rule in RULES.items():
        monkeypatch.setitem(RULES, name, spy(name, rule))
    for case in [*CASES.values(), Case(maths, pairs("f4"))]:
        if not case.x64:
            step, running, state, inputs = as_loop(case.function, *case.arguments)
            fused.check(step, running, one_lane(state), inputs, target="cpu")
    # These depend on the version of JAX.
    newer = "fma fmuladd log2 mulhi one_minus_square polynomial sinpi stack tile unstack"
    absent = {name for name in newer.split() if not hasattr(lax, name)}
    absent |= {"closed_call", "eval_jaxpr"} - {primitives.closed_call_p.name}
    absent.add("reshard")  # appears on several devices only, which tests/engine covers
    assert set(RULES) - used[False] == absent
    # The others have code of their own for long arrays.
    aliases = {"copy", "name", "random_clone", "stop_gradient"}  # of reshape
    assert set(RULES) - used[True] - MIXED - aliases <= absent
