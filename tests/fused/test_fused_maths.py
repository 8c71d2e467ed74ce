"""The maths functions keep to the errors that the documentation gives."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from fused_cases import MATHS, maths
from fused_harness import edges, evaluate
from jax import lax

from jaxbandit.core.platforms import enable_x64


def in_double(function):
    return lambda x: function(x.astype("f8"))


# The largest error in units in the last place, and a reference with more digits where there is one.
LIMITS = {
    "exp": (1, np.exp),
    "exp2": (1, np.exp2),
    "cbrt": (1, np.cbrt),
    "log": (2, np.log),
    "log1p": (2, np.log1p),
    "expm1": (2, np.expm1),
    "rsqrt": (2, lambda x: 1 / np.sqrt(x)),
    "sin": (2, np.sin),
    "cos": (2, np.cos),
    "logistic": (3, lambda x: 1 / (1 + np.exp(-x))),
    "sinh": (3, np.sinh),
    "cosh": (3, np.cosh),
    "tanh": (3, np.tanh),
    "asinh": (3, np.arcsinh),
    "acosh": (3, np.arccosh),
    "atanh": (3, np.arctanh),
    "tan": (4, np.tan),
    "asin": (4, np.arcsin),
    "acos": (4, np.arccos),
    "atan": (4, np.arctan),
    "erf": (6, in_double(np.vectorize(math.erf))),
    "erf_inv": (6, in_double(scipy.special.erfinv)),
    "erfc": (10, in_double(np.vectorize(math.erfc))),
    "lgamma": (100, in_double(scipy.special.gammaln)),
}


@pytest.fixture(scope="module", params=["float32", "float64"])
def computed(request):
    dtype, rng, count = request.param, np.random.default_rng(0), 5000
    info = np.finfo(dtype)
    sizes = [
        *(rng.uniform(0, top, count) for top in (1, 10, info.maxexp)),
        2 ** rng.uniform(info.minexp + 3, info.maxexp, count),
        2 ** rng.uniform(-30, 17, count),
        1 - 2 ** rng.uniform(-info.nmant - 1, 0, count),
    ]
    ordinary = np.concatenate([*sizes, *np.negative(sizes)]).astype(dtype)
    grid = np.meshgrid(edges(dtype), [*edges(dtype), 3, -3])
    x = np.concatenate([grid[0].ravel(), ordinary])
    y = np.concatenate([grid[1].ravel(), rng.normal(0, 2, ordinary.size)]).astype(dtype)
    with enable_x64(dtype == "float64"):
        return x, y, jax.device_get(evaluate(maths, x, y))


def assert_within(limit, actual, exact, smallest_unit=0):
    # A reference with no more digits than the result has its own rounding.
    limit = limit + (np.finfo(exact.dtype).nmant <= np.finfo(actual.dtype).nmant)
    rounded = exact.astype(actual.dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    unit = np.spacing(np.nextafter(np.maximum(abs(rounded), smallest_unit), 0))
    unit = np.where(abs(rounded) < 2 * np.finfo(actual.dtype).tiny, np.inf, unit)  # may be flushed
    assert (abs(actual - exact) / unit / limit)[finite].max() <= 1


@pytest.mark.parametrize("name", MATHS.split())
@np.errstate(all="ignore")
def test_errors_of_one_argument(computed, name):
    x, _, results = computed
    limit, function = LIMITS[name]
    exact = function(x.astype(np.longdouble))
    if name == "lgamma":
        exact[np.isinf(x)] = np.inf
    assert_within(limit, results[name], exact, smallest_unit=name == "lgamma")


@np.errstate(all="ignore")
def test_errors_of_two_arguments(computed):
    x, y, results = computed
    wide = x.astype(np.longdouble), y.astype(np.longdouble)
    assert_within(4, results["atan2"], np.arctan2(*wide))
    exact = np.power(*wide)
    if x.itemsize == 4:
        assert_within(1, results["pow"], exact)
    else:
        kept = abs(exact) != np.finfo("f8").max  # there, any error overflows
        limit = 2 + 3 * np.nan_to_num(abs(np.log(abs(exact))), posinf=0)
        assert_within(limit[kept], results["pow"][kept], exact[kept])


def test_whole_powers_are_exact():
    powers = np.arange(11, dtype="f4")
    twos, tens = evaluate(lambda n: (lax.exp2(n), 10.0**n), powers)
    np.testing.assert_array_equal(twos, [2**n for n in range(11)])
    np.testing.assert_array_equal(tens, [10**n for n in range(11)])


@np.errstate(all="ignore")
def test_a_remainder_is_exact(computed):
    x, y, results = computed
    np.testing.assert_array_equal(results["rem"], np.fmod(x, y))


@pytest.mark.parametrize(
    "x", [np.float32(16367173 * 2.0**72), np.float64(6381956970095103 * 2.0**797)]
)
def test_the_floats_that_are_nearest_to_a_multiple_of_a_quarter_turn(x):
    with enable_x64(x.dtype == "f8"):
        found = np.asarray(evaluate(jnp.cos, x[None]))
    assert abs(found) < 2e-9
    assert_within(2, found, np.cos(np.longdouble(x[None])))
