"""Primitives that combine or order the elements along axes."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from jaxbandit.core.arrays import pairwise

from .. import arrays, graph as ir
from ..arrays import AnyArray, Axes, Long, Position, Shape, array, each, unravel, unrolled
from ..graph import BOOL, INDEX, Value, apply, is_nan, less, select, total_order
from ..memory import MAX_UNROLLED, alloc, fold, write
from .context import Context, lowers
from .elementwise import cast
from .indexing import concatenate, with_entry

_LOGICAL = {"max": "or", "min": "and", "add": "or"}


def _rows(x: np.ndarray, axes: Axes, batch: Axes = ()) -> np.ndarray:
    """With one row for each position along the other axes, among which `batch` come first."""
    kept = [*batch, *(axis for axis in range(x.ndim) if axis not in (*axes, *batch))]
    sizes = [math.prod(x.shape[axis] for axis in group) for group in (kept, axes)]
    return x.transpose(*kept, *axes).reshape(sizes)


def _from_rows(matrix: Any, shape: Shape, axis: int) -> np.ndarray:
    return np.moveaxis(array(matrix, [*shape[:axis], *shape[axis + 1 :], shape[axis]]), -1, axis)


def _combine(op: str, values: Any, order: Callable = reduce) -> Value:
    return ir.extreme(op, values) if op in ("max", "min") else order(partial(apply, op), values)


def _reduce(op: str, ctx: Context, x: AnyArray, *, axes: Axes, **_: Any) -> Any:
    if not x.size:
        return Long(ctx.shape, ctx.constant(ir.identity(op, ctx.dtype)))
    if isinstance(x, Long):
        return arrays.reshape(_reduce_long(ctx, op, x, axes), ctx.shape)
    # Floats go from left to right, because the order decides their rounding.
    order = reduce if ctx.dtype.kind == "f" else pairwise
    return [_combine(op, row, order) for row in _rows(x, sorted(axes))]


def _reduce_long(ctx: Context, op: str, x: Long, axes: Axes) -> Long:
    """The axes stay, with length 1."""
    op = _LOGICAL.get(op, op) if x.element.dtype == BOOL else op
    for axis in sorted(axes, key=lambda axis: x.shape[axis]):
        x = _reduce_axis(ctx, op, x, axis)
    return x


def _reduce_axis(ctx: Context, op: str, x: Long, axis: int) -> Long:
    graph, length, shape = ctx.graph, x.shape[axis], with_entry(x.shape, axis, 1)

    def combined(position: Position) -> Value:
        return _combine(op, [x.at(with_entry(position, axis, i)) for i in range(length)])

    if length <= MAX_UNROLLED:
        return Long.build(graph, shape, combined)
    # The result cannot be one formula, since each element takes a sweep.
    index, size = graph.index(length), math.prod(shape)

    def folded(position: Position) -> Value:
        value = x.at(with_entry(position, axis, index))
        total = fold(op, value, index)
        if value.dtype.kind == "f" and op in ("max", "min"):
            return select(fold("or", is_nan(value), index), np.nan, total)
        return total

    def body(i: Value, memory: Value) -> list[Value]:
        return [write(memory, i, folded(unravel(i, shape)), graph.constant(True, BOOL))]

    if size <= MAX_UNROLLED:
        return arrays.as_long(graph, array([folded(at) for at in np.ndindex(*shape)], shape))
    return Long.of(graph.fori(size, [alloc(graph, x.element.dtype, size)], body)[0], shape)


def _arg_extreme(op: str, ctx: Context, x: AnyArray, *, axes: Axes, **_: Any) -> Any:
    """The first position of the "max" or the "min". A NaN beats every number."""
    length = x.shape[axes[0]]

    def position_if_best(value: Value, best: Value, index: Value) -> Value:
        wins = value.equals(best) | is_nan(value) if value.dtype.kind == "f" else value.equals(best)
        return select(wins, index, length)

    def better(early: tuple[Value, Value], late: tuple[Value, Value]) -> tuple[Value, Value]:
        low, high = (early[0], late[0]) if op == "max" else (late[0], early[0])
        wins = ~((high <= low) | is_nan(early[0])) if low.dtype.kind == "f" else less(low, high)
        return select(wins, late[0], early[0]), select(wins, late[1], early[1])

    if isinstance(x, Long):
        best = _reduce_long(ctx, op, x, axes)
        candidates = each(position_if_best, x, best, Long(x.shape, x.indices[axes[0]]))
        return cast(ctx, _reduce("min", ctx, candidates, axes=axes))
    positions = [ctx.constant(i) for i in range(length)]
    return [pairwise(better, list(zip(row, positions)))[1] for row in _rows(x, axes)]


def _cumulative(op: str, ctx: Context, x: AnyArray, *, axis: int, reverse: bool) -> AnyArray:
    def combine(*pair: Value) -> Value:
        return _combine(op, pair)

    if not isinstance(x, Long):
        order = slice(None, None, -1 if reverse else 1)
        totals = (itertools.accumulate(row[order], combine) for row in _rows(x, [axis]))
        return _from_rows([list(row)[order] for row in totals], x.shape, axis)
    graph, length, source = ctx.graph, x.shape[axis], x.materialized()

    def body(i: Value, memory: Value, total: Value) -> list[Value]:
        *others, step = unravel(i, (*x.shape[:axis], *x.shape[axis + 1 :], length))
        at = [*others[:axis], length - 1 - step if reverse else step, *others[axis:]]
        total = select(step.equals(0), source.at(at), combine(total, source.at(at)))
        address = arrays.address(graph, at, x.shape)
        return [write(memory, address, total, graph.constant(True, BOOL)), total]

    starts = [alloc(graph, ctx.dtype, x.size), ctx.constant(0)]
    return Long.of(graph.fori(x.size, starts, body)[0], x.shape)


for _name, _op in {"sum": "add", "prod": "mul", "max": "max", "min": "min"}.items():
    lowers(f"reduce_{_name}")(partial(_reduce, _op))
    lowers(f"cum{_name}")(partial(_cumulative, _op))
for _op in ("and", "or", "xor"):
    lowers(f"reduce_{_op}")(partial(_reduce, _op))
for _op in ("max", "min"):
    lowers(f"arg{_op}")(partial(_arg_extreme, _op))


@lowers("reduce", mixed=True)
def _custom(ctx: Context, *operands: AnyArray, jaxpr: Any, dimensions: Axes, **_: Any) -> list:
    count, short = len(operands) // 2, list(map(unrolled, operands))
    totals = [
        reduce(lambda total, item: ctx.call(jaxpr, *total, *item), zip(*row), short[count:])
        for row in zip(*(_rows(x, sorted(dimensions)) for x in short[:count]))
    ]
    return [[total[i].item() for total in totals] for i in range(count)]


@lowers("dot_general")
def _dot(ctx: Context, x: Any, y: Any, *, dimension_numbers: Any, **_: Any) -> Any:
    summed, batch = dimension_numbers
    if ctx.is_long:
        products = _products(ctx, x, y, summed, batch)
        return _reduce("add", ctx, products, axes=range(len(ctx.shape), products.ndim))

    def dot(left: np.ndarray, right: np.ndarray) -> Value:
        total = ctx.constant(0)
        for a, b in zip(left, right):
            total = total | a & b if ctx.dtype == bool else ir.fma(a, b, total)
        return total

    batches = max(1, math.prod(x.shape[axis] for axis in batch[0]))
    xs, ys = (_rows(cast(ctx, z), *axes) for z, *axes in zip((x, y), summed, batch))
    pairs = zip(np.split(xs, batches), np.split(ys, batches))
    return [dot(left, right) for lefts, rights in pairs for left in lefts for right in rights]


def _products(ctx: Context, x: Long, y: Long, summed: Sequence, batch: Sequence) -> Long:
    """The terms of a dot product. They have the result's axes, and then those that are summed."""
    shape = (*ctx.shape, *(x.shape[axis] for axis in summed[0]))
    last, free = range(len(ctx.shape), len(shape)), iter(range(len(batch[0]), len(shape)))
    factors = []
    for factor, its_summed, its_batch in zip((x, y), summed, batch):
        axes = dict(zip([*its_batch, *its_summed], [*range(len(its_batch)), *last]))
        to = [axes[axis] if axis in axes else next(free) for axis in range(factor.ndim)]
        factors.append(arrays.broadcast(factor, shape, to))
    multiply = operator.and_ if ctx.dtype == BOOL else operator.mul
    return Long(shape, multiply(*(ir.convert(f.element, ctx.dtype) for f in factors)))


def _merge(positions: Sequence[int]) -> Iterator[tuple[int, int]]:
    if len(positions) > 2:
        yield from _merge(positions[::2])
        yield from _merge(positions[1::2])
        yield from zip(positions[1::2], positions[2::2])
    else:
        yield positions[0], positions[1]


def _network(positions: Sequence[int]) -> Iterator[tuple[int, int]]:
    """The pairs that Batcher's odd-even merge sort exchanges, for a power of 2 of positions."""
    if len(positions) > 1:
        yield from _network(positions[: len(positions) // 2])
        yield from _network(positions[len(positions) // 2 :])
        yield from _merge(positions)


def _sort_row(records: list[list[Value]], keys: int) -> list[list[Value]]:
    for i, j in _network(range(1 << (len(records) - 1).bit_length())):
        if j < len(records):  # the missing positions would hold the largest keys, and never move
            early, late = records[i], records[j]
            swap = less(late[keys - 1], early[keys - 1])
            for k in reversed(range(keys - 1)):
                swap = less(late[k], early[k]) | (late[k].equals(early[k]) & swap)
            records[i] = [select(swap, b, a) for a, b in zip(early, late)]
            records[j] = [select(swap, a, b) for a, b in zip(early, late)]
    return records


def _stable_sort(ctx: Context, keys: list, data: Sequence, axis: int) -> list[np.ndarray]:
    """The original positions, and then each of `data`, in the order of the keys."""
    shape = keys[0].shape
    fields = [*keys, each(partial(ctx.graph.constant, dtype=INDEX), np.indices(shape)[axis]), *data]
    table = np.stack([_rows(field, [axis]) for field in fields], -1)
    for row in table if table.size else ():
        row[:] = _sort_row(row.tolist(), len(keys) + 1)
    return [_from_rows(table[..., i], shape, axis) for i in range(len(keys), len(fields))]


def _sort_key(x: Value) -> Value:
    """JAX sorts both zeros as equal, and every NaN last."""
    if x.dtype.kind == "f":
        x = select(is_nan(x), np.nan, select(x.equals(0), 0, x))
    return total_order(x)


@lowers("sort", mixed=True)
def _sort(ctx: Context, *operands: AnyArray, dimension: int, num_keys: int, **_: Any) -> list:
    short = list(map(unrolled, operands))
    return _stable_sort(ctx, [each(_sort_key, x) for x in short[:num_keys]], short, dimension)[1:]


@lowers("top_k")
def _top_k(ctx: Context, x: AnyArray, *, k: int, axis: int = -1, **_: Any) -> Sequence[AnyArray]:
    axis %= x.ndim
    if isinstance(x, Long) and 0 < k <= MAX_UNROLLED:
        return _top_k_by_sweeps(ctx, x, k, axis)
    x = unrolled(x)
    positions, values = _stable_sort(ctx, [~each(total_order, x)], [x], axis)
    return values.take(range(k), axis), positions.take(range(k), axis)


def _top_k_by_sweeps(ctx: Context, x: Long, k: int, axis: int) -> tuple[Long, Long]:
    """Each is the first of the largest among those that come after the one before it."""
    key, index = total_order(x.element), x.indices[axis]
    least = 0 if key.dtype == BOOL else np.iinfo(key.dtype).min

    def over_axis(op: str, value: Value) -> Long:
        return _reduce_long(ctx, op, Long(x.shape, value), [axis])

    left, found = ctx.graph.constant(True, BOOL), []
    for _ in range(k):
        best = over_axis("max", select(left, key, least)).at(x.indices)
        found.append(over_axis("min", select(left & key.equals(best), index, x.shape[axis])))
        left = less(key, best) | key.equals(best) & (index > found[-1].at(x.indices))
    positions: Any = concatenate(Context(ctx.active, ctx.results[1:]), *found, dimension=axis)
    return Long(ctx.shape, x.at(with_entry(positions.indices, axis, positions.element))), positions
