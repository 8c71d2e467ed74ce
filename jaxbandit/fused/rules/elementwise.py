"""Primitives that work on each element, Threefry keys among them.

Where the machine's result is undefined or differs, as in a division by zero, they give XLA's.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import lax

from jaxbandit.core.platforms import exp2_is_inexact

from .. import graph as ir, maths
from ..arrays import KEY, AnyArray, Long, Position, address, array, as_long, each, is_long
from ..graph import BOOL, UINT32, Unsupported, Value, apply, convert, fma, select
from .context import Context, lowers

_MATHS = """log log2 log1p exp exp2 expm1 cbrt logistic sinh cosh tanh asinh acosh atanh
    sin sinpi cos tan asin acos atan atan2 erf erfc erf_inv lgamma"""
_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)


def _less_equal(x: Value, y: Value) -> Value:
    return ~x | y if x.dtype == BOOL else x <= y


def _safe_divisor(x: Value, y: Value) -> Value:
    """1 in place of the divisors that would trap."""
    if y.op == "constant" and y.detail > 0:
        return y
    traps = y.equals(0)
    if x.dtype.kind == "i":
        traps |= x.equals(np.iinfo(x.dtype).min) & y.equals(-1)
    return select(traps, 1, y)


def _divide(x: Value, y: Value) -> Value:
    return x / y if x.dtype.kind == "f" else select(y.equals(0), -1, x / _safe_divisor(x, y))


def _remainder(x: Value, y: Value) -> Value:
    if x.dtype.kind != "f":
        return select(y.equals(0), x, x % _safe_divisor(x, y))
    return ir.call(_float_remainder, x, y)


def _float_remainder(x: Value, y: Value) -> Value:
    """Long division. A step takes as many digits as a float holds, so one is usually enough."""
    dividend, divisor, info = abs(x), abs(y), np.finfo(x.dtype)

    def body(active: Value, old: Value) -> list[Value]:
        excess = (old.view("i") - divisor.view("i") >> info.nmant) - (info.nmant - 2)
        multiple = (divisor.view("i") + (ir.maximum(excess, 0) << info.nmant)).view("f")
        rest = fma(-apply("floor", old / multiple), multiple, old)
        rest = select(rest < 0, rest + multiple, rest)  # the quotient was rounded up to an integer
        return [active & (rest >= divisor), select(active, rest, old)]

    defined = (dividend < np.inf) & (divisor >= float(info.tiny))
    rest = x.graph.loop([defined & (dividend >= divisor), dividend], body)[1]
    return select(defined, ir.copy_sign(abs(rest), x), np.nan)


def _shift_left(x: Value, count: Value) -> Value:
    return select(count.view("u") < x.width, x << count, 0)


def _shift_right_logical(x: Value, count: Value) -> Value:
    count = count.view("u")
    return select(count < x.width, x.view("u") >> count, 0).view(x.dtype.kind)


def _shift_right_arithmetic(x: Value, count: Value) -> Value:
    return (x.view("i") >> ir.minimum(count.view("u"), x.width - 1).view("i")).view(x.dtype.kind)


def _round_half_away(x: Value) -> Value:
    whole = apply("floor", abs(x))
    return ir.copy_sign(select(abs(x) - whole >= 0.5, whole + 1, whole), x)


def _next_after(x: Value, goal: Value) -> Value:
    bits = x.view("i")
    moved = select((x < goal) ^ (bits < 0), bits + 1, bits - 1).view("f")
    moved = select(x.equals(0), ir.copy_sign(bits.like(1).view("f"), goal), moved)
    return select(ir.is_nan(x, goal), np.nan, select(x.equals(goal), goal, moved))


def _integer_power(x: Value, power: int) -> Value:
    if power < 0:
        return _divide(x.like(1), _integer_power(x, -power))
    if power < 2:
        return x if power else x.like(1)
    rest = _integer_power(x * x, power // 2)
    return x * rest if power % 2 else rest


_SCALAR: dict[str, Callable[..., Value]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "neg", "abs", "xor")},
    **{name: partial(apply, name) for name in ("floor", "ceil", "mulhi")},
    **{name: getattr(maths, name) for name in _MATHS.split()},
    "add_any": operator.add,
    "div": _divide,
    "rem": _remainder,
    "square": lambda x: x * x,
    "one_minus_square": lambda x: (1 + x) * (1 - x),
    "fma": fma,
    "fmuladd": fma,
    "polynomial": lambda x, *terms: maths.horner(x, terms),
    "sqrt": ir.sqrt,
    "rsqrt": lambda x: 1 / ir.sqrt(x),
    "max": ir.maximum,
    "min": ir.minimum,
    "clamp": ir.clamp,
    "sign": lambda x: select(x > 0, 1, select(x < 0, -1, x)),
    "nextafter": _next_after,
    "is_finite": lambda x: abs(x) < np.inf,
    "eq": Value.equals,
    "ne": Value.differs,
    "lt": ir.less,
    "le": _less_equal,
    "gt": lambda x, y: ir.less(y, x),
    "ge": lambda x, y: _less_equal(y, x),
    "lt_to": lambda x, y: ir.less(ir.total_order(x), ir.total_order(y)),
    "le_to": lambda x, y: _less_equal(ir.total_order(x), ir.total_order(y)),
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "shift_left": _shift_left,
    "shift_right_logical": _shift_right_logical,
    "shift_right_arithmetic": _shift_right_arithmetic,
    "population_count": partial(apply, "ctpop"),
    "clz": partial(apply, "ctlz"),
    "pow": maths.power,
}


def _is_constant(x: Value) -> bool:
    """Even if only LLVM will fold it."""
    parts = ir.reachable([x], lambda value: value.args)
    return all(part.op == "constant" or (part.args and not part.loops) for part in parts)


def _divide_as_xla(x: Value, y: Value) -> Value:
    return x * (1 / y) if _is_constant(y) and not _is_constant(x) else x / y


def _exp2_as_xla(x: Value) -> Value:
    if exp2_is_inexact():
        return maths.nearest_exp(x * maths.LN2, x.like(0))
    return maths.exp2(x)


# For floats that go on to be rounded to whole numbers.
_AS_XLA: dict[str, Callable[..., Value]] = {
    "div": _divide_as_xla,
    "log": maths.nearest_log,
    "exp": lambda x: maths.nearest_exp(x, x.like(0)),
    "exp2": _exp2_as_xla,
}


def _map(name: str, ctx: Context, *operands: AnyArray, **_: Any) -> AnyArray:
    return each(_AS_XLA[name] if name in _AS_XLA and ctx.rounded[0] else _SCALAR[name], *operands)


for _name in _SCALAR:
    lowers(_name, mixed=True)(partial(_map, _name))


@lowers("convert_element_type", mixed=True)
def cast(ctx: Context, x: AnyArray, **_: Any) -> Any:
    return each(partial(convert, dtype=ctx.dtype), x)


@lowers("mul", mixed=True)
def _mul(ctx: Context, x: AnyArray, y: AnyArray, **_: Any) -> AnyArray:
    return each(operator.mul, cast(ctx, x), cast(ctx, y))


@lowers("bitcast_convert_type", mixed=True)
def _bitcast(ctx: Context, x: AnyArray, **_: Any) -> AnyArray:
    if x.shape != ctx.shape:
        raise Unsupported("the fused engine's 'bitcast_convert_type' needs dtypes of one width")
    return each(lambda value: value.view(ctx.dtype.kind), x)


@lowers("integer_pow", mixed=True)
def _integer_pow(ctx: Context, x: AnyArray, *, y: int) -> AnyArray:
    return each(partial(_integer_power, power=y), x)


@lowers("round", mixed=True)
def _round(ctx: Context, x: AnyArray, *, rounding_method: lax.RoundingMethod) -> AnyArray:
    to_even = rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN
    return each(partial(apply, "rint") if to_even else _round_half_away, x)


@lowers("select_n", mixed=True)
def select_n(ctx: Context, which: AnyArray, *cases: AnyArray) -> AnyArray:
    def pick(index: Value, *values: Value) -> Value:
        chosen = values[0]
        for i, value in enumerate(values[1:]):
            chosen = select(index if index.dtype == bool else index > i, value, chosen)
        return chosen

    return each(pick, which, *cases)


def _join(high: Value, low: Value) -> Value:
    return high.graph.node("join", KEY, (high, low))


def _halves(x: Value) -> tuple[Value, ...]:
    # A key that is only passed along never becomes a 64-bit integer.
    return x.args if x.op == "join" else (convert(x >> 32, UINT32), convert(x, UINT32))


def _key(first: Value, second: Value) -> Value:
    return _join(second, first)  # as the two halves lie in memory


def _data(key: Value) -> tuple[Value, ...]:
    return _halves(key)[::-1]


def _threefry(k0: Value, k1: Value, x: Value, y: Value) -> tuple[Value, Value]:
    """Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, 2011)."""
    schedule = k0, k1, k0 ^ k1 ^ 0x1BD11BDA
    x, y = x + k0, y + k1
    for block in range(1, 6):
        for rotation in _ROTATIONS[(block - 1) % 2]:
            x += y
            y = (y << rotation | y >> 32 - rotation) ^ x
        x, y = x + schedule[block % 3], y + (schedule[(block + 1) % 3] + block)
    return x, y


def _block(key: Value, count: Value) -> tuple[Value, Value]:
    k0, k1 = _data(key)
    return _threefry(k0, k1, k0.like(0), count)


def _from_blocks(ctx: Context, keys: AnyArray, combine: Callable[[Value, Value], Value]) -> Any:
    """Each key fills the result's last axes with its successive blocks."""
    if not jax.config.jax_threefry_partitionable:  # type: ignore[attr-defined]
        raise Unsupported("the fused engine needs JAX's default of jax_threefry_partitionable")
    shape, keys = ctx.shape[keys.ndim :], as_long(ctx.graph, keys)

    def element(position: Position) -> Value:
        count = address(ctx.graph, position[keys.ndim :], shape)
        return combine(*_block(keys.at(position[: keys.ndim]), convert(count, UINT32)))

    if is_long(ctx.shape):
        return ctx.build(element)
    return array([element(position) for position in np.ndindex(ctx.shape)])


@lowers("random_wrap")
def wrap(ctx: Context, data: AnyArray, **_: Any) -> AnyArray:
    if isinstance(data, Long):
        return ctx.build(lambda p: _key(*(data.at((*p, i)) for i in (0, 1))))
    return each(_key, data[..., 0], data[..., 1])


@lowers("random_unwrap")
def unwrap(ctx: Context, keys: AnyArray) -> AnyArray:
    if isinstance(keys, Long):
        return Long.build(
            ctx.graph, ctx.shape, lambda p: select(p[-1] < 1, *_data(keys.at(p[:-1])))
        )
    return array([_data(key) for key in keys.flat], (*keys.shape, 2))


@lowers("random_seed", mixed=True)
def _seed(ctx: Context, seeds: AnyArray, **_: Any) -> AnyArray:
    def key(seed: Value) -> Value:
        return _key(*_halves(convert(seed if seed.width == 64 else convert(seed, UINT32), KEY)))

    return each(key, seeds)


@lowers("random_fold_in", mixed=True)
def _fold_in(ctx: Context, keys: AnyArray, data: AnyArray) -> AnyArray:
    return each(lambda key, count: _key(*_block(key, convert(count, UINT32))), keys, data)


@lowers("random_split", mixed=True)
def _split(ctx: Context, keys: AnyArray, **_: Any) -> Any:
    return _from_blocks(ctx, keys, _key)


@lowers("random_bits", mixed=True)
def _bits(ctx: Context, keys: AnyArray, *, bit_width: int, **params: Any) -> Any:
    if params.get("num_streams", 1) != 1 or "order" in params:
        raise Unsupported("the fused engine's 'random_bits' draws one stream, in the default order")
    combine = _join if bit_width == 64 else lambda x, y: convert(x ^ y, ctx.dtype)
    return _from_blocks(ctx, keys, combine)


@lowers("threefry2x32", mixed=True)
def _raw(ctx: Context, *operands: AnyArray) -> list[AnyArray]:
    return [each(lambda *x, half=half: _threefry(*x)[half], *operands) for half in (0, 1)]
