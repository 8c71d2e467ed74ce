"""Finding the ties that a user's function breaks with a key that the library also needs."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax import Array
from jax.extend.core import Literal

from jaxbandit.core.platforms import inner_jaxprs
from jaxbandit.random.bits import offset_tie_bits, tie_offset

_TIE_BITS = offset_tie_bits.__name__  # type: ignore[attr-defined]


def with_unused_draw(function: Callable[[Array], Any], key: Array) -> tuple[Any, int]:
    """`function(key)`, and the first `draw` number with which it breaks no tie from this very key.

    The jaxpr shows it even where a jitted helper, traced long ago, breaks the tie.
    """
    function = jax.jit(function, inline=True)  # so that it is traced once
    value, used = function(key), set[int]()
    # Code that cannot be traced may still be run under `jax.disable_jit`.
    with jax.disable_jit(False), contextlib.suppress(TypeError, IndexError):
        jaxpr = jax.make_jaxpr(function)(key).jaxpr
        used.update(_offsets(jaxpr, jaxpr.invars[0]))
    return value, next(draw for draw in itertools.count() if int(tie_offset(draw)) not in used)


def _offsets(jaxpr: Any, key: Any) -> Iterator[int]:
    for equation in jaxpr.eqns:
        operands = equation.invars
        # Counted from the end, where a call, a branch and a loop's body all line up with them.
        places = [i - len(operands) for i, operand in enumerate(operands) if operand is key]
        if places and equation.params.get("name") == _TIE_BITS:
            if isinstance(operands[-1], Literal):
                yield int(operands[-1].val)
            continue
        for place, inner in itertools.product(places, inner_jaxprs(equation)):
            if -place <= len(inner.invars):
                yield from _offsets(inner, inner.invars[place])
