"""Maths functions made of arithmetic alone, so that kernels call no library."""

import importlib
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from .graph import Value, apply, call, clamp, convert, copy_sign, fma, is_nan, minimum, select, sqrt

LN2 = math.log(2)
_EXACT_LN2 = sum(Fraction(1, k << k) for k in range(1, 120))
_DOUBLE = np.dtype("float64")
_PI_BITS = 1400  # the largest float64 needs 1,216


@dataclass(eq=False)
class _Fit:
    """A function's Chebyshev series on an interval, near the minimax one. Fitted on first use."""

    function: Callable[[np.ndarray], np.ndarray]
    low: float
    high: float
    degrees: tuple[int, int]  # for float32 and float64

    def __call__(self, x: Value, scale: float = 1) -> Value:
        # Powers of x are ill-conditioned on an interval far from 0.
        centre = (self.low + self.high) / 2 if self.low > 0 else 0
        terms = [scale * term for term in _coefficients(self, self.degrees[x.width == 64], centre)]
        x = x - centre if centre else x
        # Taking the terms in pairs halves the chain of dependent operations.
        return horner(x * x, [horner(x, terms[i : i + 2]) for i in range(0, len(terms), 2)])


@cache
def _coefficients(fit: _Fit, degree: int, centre: float) -> list[float]:
    domain = [fit.low - centre, fit.high - centre]
    points = np.interp(np.polynomial.chebyshev.chebpts1(256), [-1, 1], domain)
    values = fit.function(points + centre)
    series = Chebyshev.fit(points, values, degree, domain)
    series += Chebyshev.fit(points, values - series(points), degree, domain)  # its own rounding
    return series.convert(kind=Polynomial).coef.astype(float).tolist()


def _taylor(term: Callable[[int], float]) -> Callable[[np.ndarray], np.ndarray]:
    """The function Σ term(k) xᵏ, which has none of a closed form's cancellation near 0."""
    return Polynomial([term(k) for k in range(60)])


def horner(x: Value, terms: Sequence[Value | float]) -> Value:
    total = x.like(terms[-1])
    for term in reversed(terms[:-1]):
        total = fma(total, x, term)
    return total


# (log(1 + f) − f) / f² and (exp(r) − 1 − r) / r².
_LOG_TAIL = _Fit(_taylor(lambda k: (-1) ** (k + 1) / (k + 2)), 0.5**0.5 - 1, 2**0.5 - 1, (7, 19))
_EXP_TAIL = _Fit(_taylor(lambda k: 1 / math.factorial(k + 2)), -LN2 / 2, LN2 / 2, (4, 10))


def _exponent(x: Value) -> tuple[Value, Value]:
    """The e that puts x / 2ᵉ in [√½, √2): as a float, and in the exponent's bits."""
    digits = np.finfo(x.dtype).nmant
    offset = x.view("i") - x.like(0.5**0.5).view("i")
    return convert(offset >> digits, x.dtype), offset & -(1 << digits)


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


def _subtract_multiple(x: Value, n: Value, exact: Fraction, parts: int) -> Value:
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
    r = (x - n) * LN2 if binary else _subtract_multiple(x, n, Fraction(_EXACT_LN2), 2)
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
    """Nearly always the nearest float, as XLA's is in exact cases."""
    return _log_edges(x, _long_log(x)[0])


def nearest_exp(x: Value, error: Value) -> Value:
    """exp(x + error), as accurately as `nearest_log`."""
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
    magnitude = select(abs(x).equals(1) | y.equals(0), 1, _positive_power(abs(x), y))
    whole = apply("floor", y).equals(y)
    odd = whole & apply("floor", y / 2).differs(y / 2)
    undefined = (x < 0) & (x > -np.inf) & ~whole
    return select(undefined, np.nan, select(odd, copy_sign(magnitude, x), magnitude))


def cbrt(x: Value) -> Value:
    root = copy_sign(exp(log(abs(x)) * (1 / 3)), x)
    polished = fma(x / (root * root) - root, 1 / 3, root)  # a Newton step
    return select(is_nan(polished), x, polished)


def logistic(x: Value) -> Value:
    return 1 / (1 + exp(-x))


def tanh(x: Value) -> Value:
    excess = expm1(2 * minimum(abs(x), 20))
    return copy_sign(excess / (excess + 2), x)


def _half_exp(magnitude: Value) -> Value:
    """exp(magnitude) / 2, finite even where exp(magnitude) has just overflowed."""
    root = exp(magnitude / 2)
    return select(magnitude < 80, exp(magnitude) / 2, root / 2 * root)


def sinh(x: Value) -> Value:
    excess = expm1(abs(x))
    magnitude = select(abs(x) < 20, (excess + excess / (excess + 1)) / 2, _half_exp(abs(x)))
    return copy_sign(magnitude, x)


def cosh(x: Value) -> Value:
    half = _half_exp(abs(x))
    return half + 0.25 / half


def _log1p_or_double(magnitude: Value, excess: Value) -> Value:
    """log(1 + excess), which is log(2 magnitude) long before the square in `excess` overflows."""
    return select(magnitude > 1e9, log(magnitude) + LN2, log1p(excess))


def asinh(x: Value) -> Value:
    return copy_sign(_log1p_or_double(abs(x), abs(x) + x * x / (1 + sqrt(fma(x, x, 1)))), x)


def acosh(x: Value) -> Value:
    return _log1p_or_double(x, x - 1 + sqrt(x - 1) * sqrt(x + 1))


def atanh(x: Value) -> Value:
    return copy_sign(log1p(2 * abs(x) / (1 - abs(x))) / 2, x)


def _half_pi() -> Fraction:
    """Σ k! / (2k + 1)!!, of which each term gives a bit."""
    term, total = 1 << _PI_BITS, 0
    for k in range(1, _PI_BITS):
        term, total = term * k // (2 * k + 1), total + term
    return Fraction(total, 1 << _PI_BITS)


_HALF_PI = _half_pi()


def _reduce_angle(x: Value) -> tuple[Value, Value]:
    """Argument reduction: x = n π/2 + r, with |r| ≤ π/4 and all the digits of r."""
    n = apply("rint", x * (2 / math.pi))
    return n, _subtract_multiple(x, n, _HALF_PI, 3)


def _reduce_large_angle(x: Value) -> tuple[Value, Value]:
    """The same for a large x, with n modulo 4 (Payne and Hanek, 1983)."""
    info, width, bits = np.finfo(x.dtype), x.width, abs(x).view("u")
    digits = bits & (1 << info.nmant) - 1 | 1 << info.nmant
    skipped = (bits >> info.nmant) + (width - info.nmant - 1) - info.maxexp
    first, second, third = _two_over_pi(skipped)
    # Two words of the product, of which two bits stand before the point.
    low = digits * second + apply("mulhi", digits, third)
    carry = convert(low < digits * second, bits.dtype)
    high = digits * first + apply("mulhi", digits, second) + carry + (low >> width - 1)
    n = high + (1 << width - 3) >> width - 2
    high, low = (high - (n << width - 2)).view("i"), low.view("i")
    head = convert(high, x.dtype)
    missed = convert(high - apply("convert", head, dtype=high.dtype), x.dtype)
    tail = fma(convert(low, x.dtype), 2.0**-width, missed)
    unit = _HALF_PI / 2 ** (width - 2)
    rounded = float(x.dtype.type(float(unit)))
    r = fma(head, rounded, fma(head, float(unit - Fraction(rounded)), tail * rounded))
    sign = select(abs(x) < np.inf, select(x < 0, x.like(-1), 1), np.nan)
    return sign * convert(n, x.dtype), sign * r


def _two_over_pi(skipped: Value) -> list[Value]:
    """Three words of 2/π, after so many bits. A word of zeros stands before its point."""
    width = skipped.width
    starts = np.finfo(f"f{width // 8}").maxexp // width + 1
    table = [int(2 ** (width * k) / _HALF_PI) % 2**width for k in range(starts + 3)]
    words = [skipped.like(word) for word in table[:4]]
    for k in range(1, starts):
        words = [select(skipped >= k * width, new, old) for new, old in zip(table[k:], words)]
    shift = skipped & width - 1
    return [a << shift | b >> 1 >> width - 1 - shift for a, b in itertools.pairwise(words)]


# In w = r²: (sin(r) − r) / r³, (cos(r) − 1) / r² and (atan(r) − r) / r³.
_SIN_TAIL = _Fit(_taylor(lambda k: (-1) ** (k + 1) / math.factorial(2 * k + 3)), 0, 0.7, (3, 6))
_COS_TAIL = _Fit(_taylor(lambda k: (-1) ** (k + 1) / math.factorial(2 * k + 2)), 0, 0.7, (3, 6))
_ATAN_TAIL = _Fit(_taylor(lambda k: (-1) ** (k + 1) / (2 * k + 3)), 0, 0.25, (5, 12))


def _sine(n: Value, r: Value) -> Value:
    """sin(n π/2 + r)."""
    w, quadrant = r * r, fma(apply("floor", n / 4), -4, n)
    odd = quadrant.equals(1) | quadrant.equals(3)
    value = select(odd, fma(w, _COS_TAIL(w), 1), fma(r * w, _SIN_TAIL(w), r))
    return select(quadrant >= 2, -value, value)


def _shifted_sine(x: Value, quarter_turns: Value) -> Value:
    def if_large(is_large: Value, angle: Value, small: Value) -> list[Value]:
        n, r = _reduce_large_angle(angle)
        return [is_large.like(False), angle, select(is_large, _sine(n + quarter_turns, r), small)]

    n, r = _reduce_angle(x)
    is_large = abs(x) > 2.0 ** (np.finfo(x.dtype).nmant - 5)  # there n is too coarse
    return x.graph.loop([is_large, x, _sine(n + quarter_turns, r)], if_large, once=True)[2]


def sin(x: Value) -> Value:
    return call(_shifted_sine, x, x.like(0))


def cos(x: Value) -> Value:
    return call(_shifted_sine, x, x.like(1))


def sinpi(x: Value) -> Value:
    n = apply("rint", x)
    value = _sine(*_reduce_angle(math.pi * (x - n)))
    return select(apply("rint", n / 2).equals(n / 2), value, -value)


def tan(x: Value) -> Value:
    return sin(x) / cos(x)


def atan2(y: Value, x: Value) -> Value:
    steep = abs(y) > abs(x)
    short, long = select(steep, abs(x), abs(y)), select(steep, abs(y), abs(x))
    slope = select(long.equals(0), 0, select(short.equals(np.inf), 1, short / long))
    turned = slope > 0.5  # then measure from the diagonal
    r = select(turned, (slope - 1) / (slope + 1), slope)
    angle = fma(r * (r * r), _ATAN_TAIL(r * r), r)
    angle = select(turned, angle + math.pi / 4, angle)
    angle = select(steep, math.pi / 2 - angle, angle)
    angle = select(x.view("i") < 0, math.pi - angle, angle)
    return select(is_nan(x, y), np.nan, copy_sign(angle, y))


def atan(x: Value) -> Value:
    return atan2(x, x.like(1))


def _other_side(x: Value) -> Value:
    return sqrt((1 - x) * (1 + x))


def asin(x: Value) -> Value:
    return atan2(x, _other_side(x))


def acos(x: Value) -> Value:
    return atan2(_other_side(x), x)


def _special() -> Any:
    return importlib.import_module("scipy.special")  # slow to load, and few kernels need it


def _scaled_erfc(t: np.ndarray) -> np.ndarray:
    x = 3 * (1 + t) / (1 - t)
    return (1 + 2 * x) * _special().erfcx(x)


def _inverse_ratio(w: np.ndarray) -> np.ndarray:
    """erf⁻¹(x) / x at w = −log(1 − x²), the variable of Giles's approximation (2010)."""
    x = np.sqrt(-np.expm1(-w))
    return np.where(w < 1, _special().erfinv(x), _special().erfcinv(np.exp(-w) / (1 + x))) / x


_ERF_RATIO = _Fit(lambda w: _special().erf(np.sqrt(w)) / np.sqrt(w), 0, 1, (6, 12))
_SCALED_ERFC = _Fit(_scaled_erfc, -1, 0.82, (10, 23))
_INVERSE_MIDDLE = _Fit(_inverse_ratio, 1e-300, 5, (9, 22))
_INVERSE_TAIL = _Fit(lambda root: _inverse_ratio(root**2), 5**0.5, 6.01, (12, 31))


def _upper_tail(x: Value) -> Value:
    x = minimum(x, 30)
    square = x * x
    scaled = _SCALED_ERFC((x - 3) / (x + 3)) / fma(x, 2, 1)
    return exp(-square) * fma(scaled, fma(-x, x, square), scaled)  # the square's rounding


def erf(x: Value) -> Value:
    return select(abs(x) < 1, x * _ERF_RATIO(x * x), copy_sign(1 - _upper_tail(abs(x)), x))


def erfc(x: Value) -> Value:
    tail = _upper_tail(abs(x))
    return select(x < 0, 2 - tail, tail)


def erf_inv(x: Value) -> Value:
    w = -log(fma(-x, x, 1))
    ratio = select(w < 5, _INVERSE_MIDDLE(w), _INVERSE_TAIL(sqrt(w)))
    return x * select(w.equals(np.inf), np.inf, ratio)


def _positive_lgamma(x: Value) -> Value:
    """Stirling's series, after Γ(x + 1) = x Γ(x) has moved small arguments up."""
    shift, terms = (3, 4) if x.width == 32 else (8, 7)
    product = x
    for k in range(1, shift):
        product *= x + k
    z = select(x < shift, x + shift, x)
    bernoulli = _special().bernoulli(2 * terms)
    stirling = [bernoulli[k] / (k * (k - 1)) for k in range(2, 2 * terms + 1, 2)]
    series = fma(1 / z, horner((1 / z) * (1 / z), stirling), math.log(2 * math.pi) / 2 - 0.5)
    value = fma(z - 0.5, log(z) - 1, series) - log(select(x < shift, product, 1))
    return select(x.equals(1) | x.equals(2), 0, value)


def lgamma(x: Value) -> Value:
    value = _positive_lgamma(select(x < 0, 1 - x, x))
    reflected = math.log(math.pi) - log(abs(sinpi(x))) - value
    infinite = ((x <= 0) & apply("rint", x).equals(x)) | x.equals(np.inf)
    return select(infinite, np.inf, select(x < 0, reflected, value))
