"""Logarithms, exponentials and what follows from them."""

import math
from fractions import Fraction

import numpy as np

from ..graph import Value, apply, fma, select
from ..scalars import clamp, convert, copy_sign, is_nan, minimum, sqrt
from .polynomials import Fit, horner, taylor

LN2 = math.log(2)
_EXACT_LN2 = sum(Fraction(1, k << k) for k in range(1, 120))
_DOUBLE = np.dtype("float64")

# (log(1 + f) − f) / f² and (exp(r) − 1 − r) / r².
_LOG_TAIL = Fit(taylor(lambda k: (-1) ** (k + 1) / (k + 2)), 0.5**0.5 - 1, 2**0.5 - 1, (7, 19))
_EXP_TAIL = Fit(taylor(lambda k: 1 / math.factorial(k + 2)), -LN2 / 2, LN2 / 2, (4, 10))


def _exponent(x: Value) -> tuple[Value, Value]:
    """The e that puts x / 2ᵉ in [√½, √2): as a float, and in the exponent's bits."""
    places = np.finfo(x.dtype).nmant
    offset = x.view("i") - x.like(0.5**0.5).view("i")
    return convert(offset >> places, x.dtype), offset & -(1 << places)


def _log_near_one(f: Value) -> Value:
    return fma(f * f, _LOG_TAIL(f), f)


def _log_parts(x: Value) -> tuple[Value, Value]:
    """e and log(x / 2ᵉ)."""
    exponent, bits = _exponent(x)
    return exponent, _log_near_one((x.view("i") - bits).view("f") - 1)


def _log_edges(x: Value, ordinary: Value) -> Value:
    # A NaN made of all ones is chosen by a single OR with the mask.
    low = select(x < 0, -1, x.like(-np.inf).view("i")).view("f")
    return select(x < float(np.finfo(x.dtype).tiny), low, select(x < np.inf, ordinary, x))


def log(x: Value) -> Value:
    exponent, rest = _log_parts(x)
    return _log_edges(x, fma(exponent, LN2, rest))


def log2(x: Value) -> Value:
    exponent, rest = _log_parts(x)
    return _log_edges(x, fma(rest, 1 / LN2, exponent))


def log1p(x: Value) -> Value:
    exponent, bits = _exponent(1 + x)
    # (1 + x) / 2ᵉ − 1 without rounding 1 + x. The 4 keeps the scale normal for the largest x.
    scale = (x.like(4).view("i") - bits).view("f")
    return _log_edges(1 + x, fma(exponent, LN2, _log_near_one(fma(x, scale, scale - 4) * 0.25)))


def subtract_multiple(x: Value, n: Value, exact: Fraction, parts: int) -> Value:
    """x − n · exact, with the constant split over several floats."""
    for _ in range(parts):
        part = float(x.dtype.type(float(exact)))
        x, exact = fma(n, -part, x), exact - Fraction(part)
    return x


def _exp_parts(x: Value, binary: bool = False) -> tuple[Value, Value]:
    """h and r with exp(x), or 2ˣ, equal to 2 h exp(r). h is a power of 2, and |r| ≤ log(2) / 2."""
    info, unit = np.finfo(x.dtype), 1 if binary else LN2
    x = clamp(info.minexp * unit, x, (info.maxexp + 0.25) * unit)
    # Adding this rounds to an integer, and leaves the exponent of h in the lowest bits.
    magic = 1.5 * 2.0**info.nmant - info.minexp
    shifted = fma(x, 1 / unit, magic)
    n = shifted - magic
    r = (x - n) * LN2 if binary else subtract_multiple(x, n, Fraction(_EXACT_LN2), 2)
    return (shifted.view("i") << info.nmant).view("f"), r


def exp(x: Value, binary: bool = False) -> Value:
    half, r = _exp_parts(x, binary)
    return half * fma(fma(_EXP_TAIL(r, scale=2), r, 2), r, 2)


def exp2(x: Value) -> Value:
    return exp(x, binary=True)


def expm1(x: Value) -> Value:
    half, r = _exp_parts(x)
    return 2 * fma(half, fma(r * r, _EXP_TAIL(r), r), half - 0.5)


def _two_sum(x: Value, y: Value) -> tuple[Value, Value]:
    """x + y, and its rounding error (Knuth)."""
    total = x + y
    part = total - x
    return total, (x - (total - part)) + (y - part)


def _long_log(x: Value) -> tuple[Value, Value]:
    """As a sum of two floats. For x = 2ᵉ m it is e log 2 + 2 atanh(s), with s = (m − 1)/(m + 1)."""
    exponent, bits = _exponent(x)
    f = (x.view("i") - bits).view("f") - 1
    s = f / (2 + f)
    s_error = fma(-s, f, f - 2 * s) / (2 + f)
    tail = s * s * s * horner(s * s, [2 / k for k in range(3, 27, 2)])
    ln2 = float(x.dtype.type(LN2))
    whole = exponent * ln2
    whole_error = fma(exponent, float(_EXACT_LN2 - Fraction(ln2)), fma(exponent, ln2, -whole))
    high, error = _two_sum(whole, 2 * s)
    return _two_sum(high, error + whole_error + fma(s_error, 2 / (1 - s * s), tail))


def nearest_log(x: Value) -> Value:
    """Like the next, it nearly always gives the nearest float, as XLA does in exact cases."""
    return _log_edges(x, _long_log(x)[0])


def nearest_exp(x: Value, error: Value) -> Value:
    """Of x + error."""
    half, ln2 = _exp_parts(x)[0], float(x.dtype.type(LN2))
    n = _exponent(half)[0] + 1
    r, error = _two_sum(fma(n, -ln2, x), fma(n, float(Fraction(ln2) - _EXACT_LN2), error))
    one, lost = _two_sum(x.like(1), r)
    near = half * (2 * (one + fma(r * r, _EXP_TAIL(r), fma(error, one, lost))))
    return select(abs(x) < -np.finfo(x.dtype).minexp * LN2 - 1, near, exp(x))


def _positive_power(x: Value, y: Value) -> Value:
    """With digits to spare, so that a result which a float can hold comes out exact."""
    if x.dtype != _DOUBLE:
        return convert(exp2(convert(y, _DOUBLE) * log2(convert(x, _DOUBLE))), x.dtype)
    high, low = _long_log(x)
    product = y * _log_edges(x, high)
    return nearest_exp(product, fma(y, low, fma(y, high, -product)))


def power(x: Value, y: Value) -> Value:
    y = convert(y, x.dtype)
    size = select(abs(x).equals(1) | y.equals(0), 1, _positive_power(abs(x), y))
    whole = apply("floor", y).equals(y)
    odd = whole & apply("floor", y / 2).differs(y / 2)
    undefined = (x < 0) & (x > -np.inf) & ~whole
    return select(undefined, np.nan, select(odd, copy_sign(size, x), size))


def cbrt(x: Value) -> Value:
    root = copy_sign(exp(log(abs(x)) * (1 / 3)), x)
    polished = fma(x / (root * root) - root, 1 / 3, root)  # a Newton step
    return select(is_nan(polished), x, polished)


def logistic(x: Value) -> Value:
    return 1 / (1 + exp(-x))


def tanh(x: Value) -> Value:
    grown = expm1(2 * minimum(abs(x), 20))
    return copy_sign(grown / (grown + 2), x)


def _half_exp(size: Value) -> Value:
    """exp(size) / 2, finite even where exp(size) has just overflowed."""
    root = exp(size / 2)
    return select(size < 80, exp(size) / 2, root / 2 * root)


def sinh(x: Value) -> Value:
    grown = expm1(abs(x))
    return copy_sign(select(abs(x) < 20, (grown + grown / (grown + 1)) / 2, _half_exp(abs(x))), x)


def cosh(x: Value) -> Value:
    half = _half_exp(abs(x))
    return half + 0.25 / half


def _log1p_or_double(size: Value, excess: Value) -> Value:
    """log(1 + excess), which is log(2 size) long before the square in `excess` overflows."""
    return select(size > 1e9, log(size) + LN2, log1p(excess))


def asinh(x: Value) -> Value:
    return copy_sign(_log1p_or_double(abs(x), abs(x) + x * x / (1 + sqrt(fma(x, x, 1)))), x)


def acosh(x: Value) -> Value:
    return _log1p_or_double(x, x - 1 + sqrt(x - 1) * sqrt(x + 1))


def atanh(x: Value) -> Value:
    return copy_sign(log1p(2 * abs(x) / (1 - abs(x))) / 2, x)
