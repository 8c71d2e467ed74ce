"""Primitives that work on each element separately."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from jax import lax

from jaxbandit.core.platforms import exp2_is_inexact

from .. import scalars
from ..arrays import AnyArray, Array, each
from ..graph import Value, apply, fma, select
from ..limits import Unsupported
from ..maths import exponentials, polynomials, special, trigonometry
from .site import Site, lowers

_SCALAR: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "add_any": operator.add,
    "sub": operator.sub,
    "neg": operator.neg,
    "abs": operator.abs,
    "div": scalars.divide,
    "rem": scalars.remainder,
    "square": lambda x: x * x,
    "one_minus_square": lambda x: (1 + x) * (1 - x),
    "fma": fma,
    "fmuladd": fma,
    "polynomial": lambda x, *terms: polynomials.horner(x, terms),
    "sqrt": scalars.sqrt,
    "rsqrt": lambda x: 1 / scalars.sqrt(x),
    "max": scalars.maximum,
    "min": scalars.minimum,
    "clamp": scalars.clamp,
    "sign": scalars.sign,
    "floor": partial(apply, "floor"),
    "ceil": partial(apply, "ceil"),
    "nextafter": scalars.next_after,
    "is_finite": lambda x: abs(x) < np.inf,
    "eq": Value.equals,
    "ne": Value.differs,
    "lt": scalars.less,
    "le": scalars.less_equal,
    "gt": lambda x, y: scalars.less(y, x),
    "ge": lambda x, y: scalars.less_equal(y, x),
    "lt_to": lambda x, y: scalars.less(scalars.total_order(x), scalars.total_order(y)),
    "le_to": lambda x, y: scalars.less_equal(scalars.total_order(x), scalars.total_order(y)),
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "shift_left": scalars.shift_left,
    "shift_right_logical": scalars.shift_right_logical,
    "shift_right_arithmetic": scalars.shift_right_arithmetic,
    "mulhi": partial(apply, "mulhi"),
    "population_count": partial(apply, "ctpop"),
    "clz": partial(apply, "ctlz"),
    "pow": exponentials.power,
    **{
        name: getattr(module, name)
        for module, names in [
            (exponentials, "log log2 log1p exp exp2 expm1 cbrt logistic"),
            (exponentials, "sinh cosh tanh asinh acosh atanh"),
            (trigonometry, "sin sinpi cos tan asin acos atan atan2"),
            (special, "erf erfc erf_inv lgamma"),
        ]
        for name in names.split()
    },
}


def _is_constant(x: Value) -> bool:
    """Also where only LLVM will fold it."""
    parts, seen = [x], {x}
    for part in parts:
        if part.op != "constant" and (part.loops or not part.args):
            return False
        parts += [arg for arg in part.args if arg not in seen]
        seen.update(part.args)
    return True


def _divide_as_xla(x: Value, y: Value) -> Value:
    return x * (1 / y) if _is_constant(y) and not _is_constant(x) else x / y


def _exp2_as_xla(x: Value) -> Value:
    if exp2_is_inexact():
        return exponentials.nearest_exp(x * exponentials.LN2, x.like(0))
    return exponentials.exp2(x)


# For floats that go on to be rounded to whole numbers.
_AS_XLA: dict[str, Callable[..., Value]] = {
    "div": _divide_as_xla,
    "log": exponentials.nearest_log,
    "exp": lambda x: exponentials.nearest_exp(x, x.like(0)),
    "exp2": _exp2_as_xla,
}


def _map(name: str, site: Site, *operands: Array, **_: Any) -> Array:
    return each(_AS_XLA[name] if name in _AS_XLA and site.rounded[0] else _SCALAR[name], *operands)


for _name in _SCALAR:
    lowers(_name, long_too=True)(partial(_map, _name))


@lowers("convert_element_type", long_too=True)
def cast(site: Site, x: AnyArray, **_: Any) -> Any:
    return each(partial(scalars.convert, dtype=site.dtype), x)


@lowers("mul", long_too=True)
def _mul(site: Site, x: Array, y: Array, **_: Any) -> Array:
    return each(operator.mul, cast(site, x), cast(site, y))


@lowers("bitcast_convert_type", long_too=True)
def _bitcast(site: Site, x: Array, **_: Any) -> Array:
    if x.shape != site.shape:
        raise Unsupported("the fused engine's 'bitcast_convert_type' needs dtypes of one width")
    return each(lambda value: value.view(site.dtype.kind), x)


@lowers("integer_pow", long_too=True)
def _integer_pow(site: Site, x: Array, *, y: int) -> Array:
    return each(partial(scalars.integer_power, power=y), x)


@lowers("round", long_too=True)
def _round(site: Site, x: Array, *, rounding_method: lax.RoundingMethod) -> Array:
    to_even = rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN
    return each(partial(apply, "rint") if to_even else scalars.round_half_away, x)


@lowers("select_n", long_too=True)
def select_n(site: Site, which: Array, *cases: Array) -> Array:
    def pick(index: Value, *values: Value) -> Value:
        chosen = values[0]
        for i, value in enumerate(values[1:]):
            chosen = select(index if index.dtype == bool else index > i, value, chosen)
        return chosen

    return each(pick, which, *cases)
