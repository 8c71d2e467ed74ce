"""Functions that between them use every primitive, with arguments to try them on."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from fused_harness import LANES, Case, between, pairs, sample, tame
from fused_long_cases import LONG_CASES
from jax import lax, random
from jax.ad_checkpoint import checkpoint_name
from jax.extend.core import primitives
from jax.extend.random import threefry2x32_p
from jax.scipy.linalg import cho_factor, cho_solve


def apply_all(names, *operands):
    return {name: getattr(lax, name)(*operands) for name in names.split()}


def comparisons(x, y):
    types = "? i1 u2 i4 u4 f4" + (" i8 u8 f8" if jax.config.jax_enable_x64 else "")
    converted = {code: lax.convert_element_type(x, np.dtype(code)) for code in types.split()}
    return apply_all("eq ne lt le gt ge max min", x, y) | converted


def arithmetic(x, y):
    return (
        comparisons(x, y)
        | apply_all("add sub mul div", x, y)
        | apply_all("neg sign square", x)
        | {
            "abs": jnp.abs(x),
            "clamp": lax.clamp(y, x, jnp.full_like(x, 9)),
            "with constants": (jnp.maximum(x, 1), jnp.minimum(2, x), x * 1, x / 4, x**0, x**3),
            "bits": lax.bitcast_convert_type(y, np.dtype(f"u{y.dtype.itemsize}")),
        }
    )


def floats(x, y):
    return (
        arithmetic(x, y)
        | apply_all("floor ceil round sqrt is_finite", x)
        | {
            "to even": jnp.round(x),
            "nextafter": lax.bitcast_convert_type(
                jnp.nan_to_num(lax.nextafter(jnp.where(x == 0, 1, x), y)), f"i{x.dtype.itemsize}"
            ),
            "total order": (primitives.lt_to_p.bind(x, y), primitives.le_to_p.bind(x, y)),
            "rem": lax.rem(x, y),
            "reciprocal": x**-2,
        }
    )


def booleans(x, y):
    logic = apply_all("bitwise_and bitwise_or bitwise_xor", x, y) | {"not": ~x}
    choices = jnp.where(x, y, ~y), jnp.where(x, True, y), jnp.where(~x, y, False)
    return comparisons(x, y) | logic | {"select": (*choices, jnp.where(x, y, True))}


def integers(x, y):
    shifts = "shift_left shift_right_logical shift_right_arithmetic"
    high = "mulhi" if hasattr(lax, "mulhi") else ""
    return (
        arithmetic(x, y)
        | apply_all(f"rem {high} bitwise_and bitwise_or bitwise_xor {shifts}", x, y)
        | apply_all("bitwise_not population_count clz", x)
        | {"by constants": (x // 7, x % 7, x << 3, x >> 3, x << 70, x & 0, x | 0, x * 0)}
    )


MATHS = (
    "log log1p exp exp2 expm1 cbrt rsqrt logistic sinh cosh tanh asinh acosh atanh"
    " sin cos tan asin acos atan erf erfc erf_inv lgamma"
)


def maths(x, y):
    return apply_all(MATHS, x) | apply_all("pow atan2 rem", x, y)


def shapes(m, v):
    return {
        "reshape": (m.reshape(2, 6), lax.reshape(m, (12,), (1, 0)), m[:1].squeeze(0), m.T),
        "broadcast": (jnp.broadcast_to(v, (2, 4)), m + v, lax.broadcast_in_dim(v, (4, 2), (0,))),
        "slice": (m[1:, ::2], m[::-1], m[:0], lax.slice(m, (0, 1), (3, 4), (2, 2))),
        "join": (jnp.concatenate([m, v[None]]), jnp.stack([v, v * 2], 1), jnp.tile(v, (2, 2))),
        "part": (jnp.split(m, [1, 3], 1), jnp.unstack(m, axis=1), jnp.unstack(v)),
        "pad": (jnp.pad(v, 1), lax.pad(m, v[0], [(-1, 2, 1), (1, -1, 0)])),
        "iota": (lax.broadcasted_iota("i4", (2, 3), 1), lax.empty((2,), "i4") * 0),
        "same": (jnp.copy(v), lax.stop_gradient(v), checkpoint_name(v, "v"), jax.device_put(v)),
        "barrier": lax.optimization_barrier((m, v)),
    }


def reductions(m):
    names = "sum prod max min any all argmax argmin"
    along = {name: [getattr(jnp, name)(m, a) for a in (0, 1, None)] for name in names.split()}
    scans = {
        name: (getattr(lax, name)(m + 0, 1), getattr(lax, name)(m + 0, 0, reverse=True))
        for name in ("cumsum", "cumprod", "cummax", "cummin")
    }
    others = {
        "empty": m[:0].sum(0),
        "xor": lax.reduce_xor(m > 0, (1,)),
        "custom": lax.reduce(m > 0, np.False_, lambda a, b: a != b, (0,)),
    }
    return along | scans | others


_NEWER = {"fma": 3, "fmuladd": 3, "one_minus_square": 1, "sinpi": 1}


def matrices(m, b):
    """Two matrices of 3 rows, and right-hand sides: short ones, or long."""
    m = jnp.tanh(m) + 4 * jnp.eye(3)
    definite, solve = m @ m.mT, lax.linalg.triangular_solve
    flags = "left_side", "lower", "transpose_a", "unit_diagonal"
    options = [dict(zip(flags, x)) for x in itertools.product([False, True], repeat=4)]
    many = jnp.broadcast_to(definite, (20, 2, 3, 3)) if b.shape[-1] > 32 else definite
    return {
        "factors": (jnp.linalg.cholesky(many), jnp.linalg.cholesky(definite[0], upper=True)),
        "indefinite": jnp.linalg.cholesky(definite.at[0, 2, 2].set(-1)),
        "solves": [solve(m, b if x["left_side"] else b.mT, **x) for x in options],
        "vector": cho_solve(cho_factor(definite[0]), b[0, :, 0]),
    }


def _matrix_arguments(columns):
    shapes = (2, 3, 3), (2, 3, columns)
    return [between(i, -99, 99, *s).astype("f4") / 99 for i, s in enumerate(shapes)]


def products(m, v):
    batched = lax.dot_general(m.reshape(2, 3, 2), v.reshape(2, 2), (((2,), (0,)), ((0,), (1,))))
    return {
        "dot": (m @ v, m.T @ m, batched, (m > 0) @ (v > 0), jnp.einsum("ij,kj->ki", m, m)),
        "fused": (m * v + 1, 2 - m * v, m * v - v, v + m * m),
        "gradient": jax.grad(lambda v: jnp.sum(v * v + jnp.sin(v)))(v),
        "polynomial": (jnp.polyval(v, m[0] / 9), jnp.log2(abs(v)), jnp.sinc(v)),
        "newer JAX": [
            getattr(lax, name)(*v[:n]) for name, n in _NEWER.items() if hasattr(lax, name)
        ],
        "softmax": (jax.nn.softmax(v), jax.nn.logsumexp(v), jnp.logaddexp(v, 1), jnp.std(m)),
    }


def sorting(m, n):
    return {
        "sort": (jnp.sort(m), jnp.argsort(m), jnp.argsort(n, 0, descending=True)),
        "two keys": lax.sort((n > 0, n, m), num_keys=2),
        "top": (lax.top_k(m, 3), lax.top_k(n.T, 1)),
        "search": jnp.searchsorted(jnp.sort(n[0]), n[1, :2]),
    }


def indexing(m, i, new):
    results = {
        "dynamic": (lax.dynamic_slice(m, i[:2], (2, 2)), m[i[0]], m[:, i[1].astype("u1")]),
        "update": lax.dynamic_update_slice(m, new[None, :2], i[:2]),
        "along": jnp.take_along_axis(m, i[:, None], 1),
        "batched": jax.vmap(lambda row, j, x: row.at[j].add(x))(m, i, new),
        "constant": (m[np.array([2, 0])], m.at[1, 2].set(new[0]), jnp.diag(m)),
        "apply": m.at[i[0]].apply(lax.neg),
        "select": lax.select_n(i[0] % 3, *new),
    }
    for mode in ("clip", "fill"):
        results[mode] = (
            m.at[i].get(mode=mode),
            m.at[i[0], i[1:]].get(mode=mode, fill_value=-7),
            m.at[:, i[:2]].get(mode=mode),
            m.at[i[0], i[1]].set(new[0], mode=mode),
            m.at[:, i[0]].set(new, mode=mode),
            [
                getattr(m[0].at[i], op)(new, mode=mode)
                for op in ("add", "subtract", "mul", "min", "max")
            ],
        )
    return results


def one_entry(v, i, new):
    """Every way to read or change one entry, or a few."""
    narrow = i[0].astype("u1")
    results = {"dynamic": (v[narrow], lax.dynamic_update_slice(v, new[None], [narrow]))}
    for mode in ("clip", "fill", "promise_in_bounds"):
        for number, place in enumerate([i[0], i[0].astype("i1"), i[:2].astype("u4"), -1]):
            options = {"mode": mode, "wrap_negative_indices": number != 1}
            at, shared = v.at[place], jnp.arange(len(v), dtype=v.dtype).at[place]
            results[f"{mode} {number}"] = (
                [at.get(**options), shared.get(**options), shared.set(new, **options)],
                [getattr(at, op)(new, **options) for op in ("set", "add", "max")],
                at.apply(lambda x: 2 * x + 1, **options),
            )
        numbers = lax.ScatterDimensionNumbers((), (0,), (0,))
        results[f"{mode} narrow"] = lax.scatter(v, i[:1].astype("i1"), new, numbers, mode=mode)
    return results


def whole_numbers(n):
    """The last digit of each of these floats decides its floor and its ceiling."""
    x, power = n.astype(float), (2 ** (n % 31)).astype(float)
    exact = {
        "log2": jnp.log2(power),
        "quotient": (7 * n / 7, 41 * n / 41, 49 * n / 49, n * n / n),
        "root": (jnp.sqrt(n * n), (n * n) ** 0.5, (n * n) ** 1.5),
        "power": (jnp.exp2(x % 24), 2.0 ** (x % 31), 10.0 ** (x % 10), 3.0 ** (x % 15)),
    }
    if not hasattr(lax, "log2"):  # since then, XLA's natural log may miss the nearest float
        exact["log"] = jnp.log(power) / jnp.log(2.0), jnp.log10((10 ** (n % 10)).astype(float))
    return jax.tree.map(lambda y: (jnp.floor(y), jnp.ceil(y), y.astype("i4")), exact)


def collatz(n):
    """How many steps it takes to reach 1. From 0 it never does."""
    step = lambda s: (jnp.where(s[0] % 2, 3 * s[0] + 1, s[0] // 2), s[1] + 1)  # noqa: E731
    return lax.while_loop(lambda s: s[0] != 1, step, (n, 0))[1]


@jax.custom_vjp
def doubled(x):
    return 2 * x


doubled.defvjp(lambda x: (2 * x, None), lambda _, g: (2 * g,))


def control(n, v):
    def mix(v):
        return lax.fori_loop(0, 4, lambda i, v: jnp.roll(v, 1) * 3 ^ v >> 1 + i, v)

    def running_total(total, x):
        return total * 3 + x, (total, mix(v + x)[0])

    call = primitives.closed_call_p
    negation = call.get_bind_params({"call_jaxpr": jax.make_jaxpr(jnp.negative)(n)})
    functions, negation = negation if isinstance(negation, tuple) else ((), negation)  # older JAX
    return {
        "closed call": call.bind(*functions, n, **negation),
        "while": collatz(n),
        "mapped while": jax.vmap(collatz)(n + jnp.arange(3, dtype=n.dtype)),
        "nested": lax.fori_loop(0, n % 4, lambda i, total: total + collatz(n + i), 0),
        "cond": lax.cond(n > 9, lambda: v + n, lambda: v * 2),
        "long branches": lax.switch(n % 5 - 1, [mix, lambda v: mix(mix(v)), jnp.flip], v),
        "known branch": lax.cond(jnp.array(1) > 0, mix, jnp.flip, v),
        "platform": lax.platform_dependent(v, cuda=lambda v: v + 1, default=mix),
        "long fori": lax.fori_loop(0, 500, lambda i, x: x * 5 + i, n),
        "short scan": lax.scan(lambda total, x: (total + x, total), n, v, reverse=True),
        "long scan": [lax.scan(running_total, n, v, reverse=back) for back in (False, True)],
        "empty scan": lax.scan(running_total, n, v[:0]),
        "calls": (jax.jit(mix)(v), jax.checkpoint(mix)(v), doubled(n * 1.0), jax.nn.relu(n - 9.0)),
    }


def keys(data, n):
    key, fixed = random.wrap_key_data(data), random.key(5)
    carried = lax.while_loop(
        lambda s: s[0] < n % 3, lambda s: (s[0] + 1, random.split(s[1])[1]), (0, key)
    )
    derived = {
        "seed": random.key(n),
        "split": random.split(key, (2, 2))[n % 2],
        "fold": random.fold_in(random.clone(key), n),
        "constant": random.fold_in(fixed, n),
        "carried": jnp.where(n > 0, carried[1], key),
    }
    widths = (1, 4, 8) if jax.config.jax_enable_x64 else (1, 2, 4)
    return jax.tree.map(random.key_data, derived) | {
        "bits": [random.bits(key, (2,), f"u{width}") for width in widths],
        "raw": threefry2x32_p.bind(*data, *data[::-1]),
    }


def samplers(data, p):
    key = random.wrap_key_data(data)
    return {
        "reals": [draw(key, (2,)) for draw in (random.uniform, random.normal, random.gumbel)],
        "exponential": random.exponential(key),
        "bernoulli": random.bernoulli(key, p),
        "randint": random.randint(key, (), -3, 10),
        "choice": (random.choice(key, 3, p=p), random.categorical(key, jnp.log(p))),
        "permutation": random.permutation(key, 3),
    }


_places = np.where(between(0, 0, 5, 3), between(1, -6, 7, 3), sample(2, "i4", 3))
_counts = np.arange(1, LANES + 1, dtype="i4")
_raw_keys = sample(3, "u4", 2)

CASES = {
    "booleans": Case(booleans, pairs("?")),
    "float32": Case(floats, pairs("f4"), 2e-7),
    "float64": Case(floats, pairs("f8"), 4e-16, x64=True),
    **{code: Case(integers, pairs(code)) for code in ("int8", "uint16", "int32", "uint32")},
    **{code: Case(integers, pairs(code), x64=True) for code in ("int64", "uint64")},
    "shapes": Case(shapes, [sample(0, "f4", 3, 4), sample(1, "f4", 4)]),
    "float reductions": Case(reductions, [tame(sample(0, "f4", 2, 5))]),
    "integer reductions": Case(reductions, [sample(0, "i4", 2, 5)]),
    "products": Case(
        products,
        [sample(i, "f4", *s, share_of_edges=0) for i, s in enumerate([(3, 4), (4,)])],
        2e-5,
    ),
    "matrices": Case(matrices, _matrix_arguments(2), 2e-5),
    "matrices with many columns": Case(matrices, _matrix_arguments(40), 2e-5),
    "sorting": Case(sorting, [sample(0, "f4", 2, 5), sample(1, "i4", 2, 5)]),
    "indexing": Case(indexing, [tame(sample(0, "f4", 3, 4)), _places, tame(sample(1, "f4", 3))]),
    "one entry": Case(one_entry, [sample(0, "i4", 4), _places, sample(1, "i4")]),
    "whole numbers": Case(whole_numbers, [_counts]),
    "64-bit whole numbers": Case(whole_numbers, [_counts.astype("i8")], x64=True),
    "control": Case(control, [between(0, 1, 40), sample(1, "i4", 6)]),
    "keys": Case(keys, [_raw_keys, sample(1, "i4")]),
    "64-bit keys": Case(keys, [_raw_keys, sample(1, "i8")], x64=True),
    "samplers": Case(samplers, [_raw_keys, between(0, 1, 9, 3).astype("f4") / 9], 2e-5),
    **LONG_CASES,
}
