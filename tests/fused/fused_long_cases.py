"""Functions of arrays that are too long to unroll, with arguments to try them on."""

import jax
import jax.numpy as jnp
import numpy as np
from fused_harness import Case, between, sample, tame
from jax import lax, random
from jax.extend.random import threefry2x32_p

N = 37  # two vectors along an array, and part of a third


def costly(x):
    """Exact, and dear enough to be stored for its second use."""
    return (x * 3 ^ x >> 2) // 3 + (x & 5) * x


def shapes(v, m, short):
    w = costly(v)
    return {
        "reshape": (w[:36].reshape(6, 6), m.reshape(3, N), m.T.ravel(), w[:, None], w[None][0]),
        "reorder": (lax.reshape(m, (N, 3), (1, 0)), w[::-1], m[::-1, ::-1]),
        "broadcast": (m + w[:, None], m * short, jnp.full(N, v[0]), v[:, None] - w[:34]),
        "slice": (w[1:] - w[:-1], w[2::3], w[5], m[:, 1], m[3:, ::2], m[:0], w[:32]),
        "join": (jnp.concatenate([w, short, v[:0], v]), jnp.stack([v, w], 1), jnp.roll(w, 20)),
        "part": (jnp.split(w, [2, 36]), jnp.unstack(m, axis=1), jnp.tile(short, 12)),
        "pad": (jnp.pad(w[:32], 1), lax.pad(m, v[0], [(-3, 2, 1), (1, -1, 0)])),
        "iota": (lax.broadcasted_iota("f4", (N, 2), 0), lax.empty((N,), "i4") * 0),
        "same": (jnp.copy(w), lax.stop_gradient(w), lax.optimization_barrier(w)),
        "constant": v + np.arange(N, dtype="i4") ** 2,
        "types": (w.astype("i1")[::-1], (w > 0)[1:], w.astype("u2")[1:]),
        "unrolled": lax.reduce(w, np.int32(0), lambda a, b: a + b + 2 * a * b, (0,)),
        "changed": m.at[short[0], 1].set(7).ravel(),
    }


def reductions(v, m):
    names = "sum max min any all argmax argmin"
    whole = {name: getattr(jnp, name)(v) for name in names.split()}
    along = {name: [getattr(jnp, name)(m, a) for a in (0, 1)] for name in ("sum", "min", "argmax")}
    signs, square = jnp.sign(v) + (v == 0), v[:, None] * v[:33]
    return {
        "whole": (whole, signs.prod(), lax.reduce_xor(v > 0, (0,)), (v > 0).argmin(), m.max()),
        "along": (along, square.max(0), square.sum(), m[:, :0].sum(1)),
        "search": (jnp.log(abs(v[1:]) + 2) > v[0]).all() ^ (jnp.exp(v[2:]) > 9 * v[1] + 9.5).any(),
        "top": (lax.top_k(v, 3), lax.top_k(m.T, 2), lax.top_k(m, 1)),
        "in turn": (v - v.max()).min() + (v == v.min()).sum(),
        "running": (v.cumsum(), lax.cummax(m, 0, reverse=True), lax.cummin(m, 1), signs.cumprod()),
        "products": (v @ v, v @ m, m @ m[0], (v > 0) @ (m > 0), jnp.einsum("ij,ij->j", m, m)),
    }


def indexing(v, m, i, many):
    results = {
        "dynamic": (v[i[0]], m[i[0]], lax.dynamic_slice(costly(v), i[:1], (34,)), m[:, i[1]]),
        "narrow index": (v[i[0].astype("u1")], v[i[0].astype("i2")], v[i[0].astype("u4")]),
        "update": (
            lax.dynamic_update_slice(m, m[:2, :2], i[:2]),
            lax.dynamic_update_slice(v, costly(v)[:34], i[:1], allow_negative_indices=False),
        ),
        "along": jnp.take_along_axis(m, many[:, None], 1),
        "batched": jax.vmap(lambda row, j: row.at[j].add(1))(m.T, i),
        "constant": (jnp.asarray(np.arange(5000) ** 2)[i], i[many], v.at[3].set(i[0])),
        "one hot": v + (jnp.arange(N) == i[0]),
        "histogram": jnp.zeros(5, "i4").at[many].add(v),
        "search": jnp.searchsorted(jnp.arange(N) * 2, i[0]),
    }
    for mode in ("clip", "fill"):
        results[mode] = (
            costly(v).at[many].get(mode=mode),
            m.at[i[0], i[1:]].get(mode=mode, fill_value=-7),
            m.at[i[0], i[1]].set(1, mode=mode).at[i[2]].add(i, mode=mode),
            m.at[:, i[0]].set(v, mode=mode).at[i[1]].set(i, mode=mode),
            v.at[many].max(v, mode=mode),
            v.at[i[0]].apply(lambda x: 2 * x + 1, mode=mode, wrap_negative_indices=False),
            [getattr(v.at[i], op)(i, mode=mode) for op in ("subtract", "mul", "min")],
        )
    return results


def control(v, n):
    def mix(v):
        return jnp.roll(v, 1) * 3 ^ v

    def poke(v):
        return lax.fori_loop(0, n % 4, lambda i, v: v.at[i * n].add(v[i + 1]), v)

    def halve(pair):
        return pair[1], (pair[0] + costly(v) % 3) // 4

    pending = v.at[n].set(1)
    return {
        "while": lax.while_loop(lambda pair: abs(pair[0]).max() > 2**n, halve, (v, mix(v))),
        "read later": v[poke(v)[0] % N],
        "cond": lax.cond(n > 9, poke, lambda v: v, pending),
        "both write": lax.cond(n > 9, lambda v: v.at[n].set(0), lambda v: v.at[2].add(n), v + 1),
        "two from one": lax.cond(n > 9, lambda: (poke(v), v.at[1].set(n)), lambda: (v, v)),
        "switch": lax.switch(n % 5 - 1, [mix, poke, lambda v: lax.cond(n > 9, mix, poke, v)], v),
        "where": jnp.where(n > 9, poke(pending), v),
        "scan": lax.scan(lambda total, x: (total * 3 + x, total), n, costly(v), reverse=True),
        "rows": lax.scan(lambda v, _: (mix(v), (v, v.sum())), v, length=3),
    }


def keys(data, n):
    key = random.wrap_key_data(data)
    many = random.split(key, N)
    derived = {
        "split": many,
        "one": many[n],
        "pairs": jax.vmap(random.split)(many)[1:],
        "fold": jax.vmap(random.fold_in, (None, 0))(key, jnp.arange(N) + n),
        "seeds": jax.vmap(random.key)(jnp.arange(N) + n),
        "wrapped": random.wrap_key_data(random.bits(key, (N, 2)))[::-1],
    }
    counts = jnp.arange(N, dtype="u4")
    return jax.tree.map(random.key_data, derived) | {
        "raw": threefry2x32_p.bind(*(half + counts for half in (*data, *data)))
    }


def wide(v, i):
    far = i * 2**32 + 3
    return {
        "reduced": (v.sum(), v.argmax(), v.astype("i8").min(), v.cumsum()),
        "far": (v.at[far].get(mode="clip"), v.at[far].set(7, mode="drop"), v[far.astype("u8")]),
    }


def maths(x, y):
    return jnp.sin(x), lax.rem(x, y), jnp.log1p(abs(x)) * y + 1, jax.nn.softmax(x / 1e9)


def _places(seed, *shape):
    """Inside, just outside, and anywhere."""
    near = between(seed, -N - 2, N + 3, *shape)
    return np.where(between(seed + 1, 0, 6, *shape), near, sample(seed, "i4", *shape))


def _mostly_finite(seed, *shape):
    return tame(sample(seed, "f4", *shape, share_of_edges=0.05))


_v, _m = sample(0, "i4", N), sample(1, "i4", N, 3)
_sizes = (10.0 ** between(0, -2, 9, N)).astype("f4")

LONG_CASES = {
    "long shapes": Case(shapes, [_v, _m, sample(2, "i4", 3)]),
    "long float reductions": Case(reductions, [_mostly_finite(0, N), _mostly_finite(1, N, 2)]),
    "long integer reductions": Case(reductions, [_v, _m[..., :2]]),
    "long indexing": Case(indexing, [_v, _m, _places(0, 3), _places(2, N)]),
    "long control": Case(control, [_v >> 2, between(0, 2, 20)]),
    "long keys": Case(keys, [sample(3, "u4", 2), _places(0)]),
    "long 64-bit": Case(
        wide, [_mostly_finite(0, N).astype("f8"), np.int64(between(0, -1, 2))], x64=True
    ),
    "long maths": Case(
        maths, [sample(0, "f4", N, share_of_edges=0) * _sizes, 1 + abs(_sizes / 7e5)], 1e-5
    ),
}
