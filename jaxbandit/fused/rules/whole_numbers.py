"""Which floats of a jaxpr go on to be rounded to whole numbers.

There the last digit decides, as in `ceil(log2(t))`, so such a float is computed as XLA computes it.
"""

import functools
from typing import Any

import jax.numpy as jnp
from jax.extend.core import Literal

from jaxbandit.core.platforms import inner_jaxprs

_CALLS = {"jit", "remat2", "closed_call", "custom_jvp_call", "custom_vjp_call"}
_ROUNDING = {"floor", "ceil", "round", "rem"}


@functools.lru_cache(maxsize=4096)
def rounded_later(jaxpr: Any, results: tuple[bool, ...]) -> set:
    """The variables on which a rounding depends, given for which of its results one does."""
    found = set(_floats(jaxpr.outvars, results))
    for eqn in reversed(jaxpr.eqns):
        name, outputs = eqn.primitive.name, tuple(var in found for var in eqn.outvars)
        if name in _CALLS:
            inner = inner_jaxprs(eqn)[0]
            within = rounded_later(inner, outputs)
            found.update(_floats(eqn.invars, [var in within for var in inner.invars]))
        elif _rounds(eqn) or (any(outputs) and name != "name"):  # see targets.never_whole
            found.update(filter(_is_float, eqn.invars))
    return found


def _rounds(eqn: Any) -> bool:
    if eqn.primitive.name == "convert_element_type":
        return eqn.params["new_dtype"].kind in "iu"
    return eqn.primitive.name in _ROUNDING


def _floats(atoms: Any, chosen: Any) -> list:
    return [atom for atom, is_chosen in zip(atoms, chosen) if is_chosen and _is_float(atom)]


def _is_float(atom: Any) -> bool:
    return not isinstance(atom, Literal) and jnp.issubdtype(atom.aval.dtype, jnp.floating)
