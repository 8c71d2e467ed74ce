"""Primitives that move elements: to fixed positions, or to windows that are known at run time.

Fixed moves emit no code. A window of a short array becomes comparisons and selects, and one of a
long array puts other indices in its formula.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax.lax import GatherScatterMode

from .. import arrays
from ..arrays import AnyArray, Axes, Long, Position, Shape, broadcast, each, reshape, view
from ..graph import BOOL, INDEX, Value, clamp, convert, extreme, minimum, select
from ..memory import within
from .context import Context, lowers

Starts = dict[int, Value]  # where a window begins along some axes; along the others, at 0
_UNROLLED_WINDOWS = 8  # a scatter of more windows in a long array is a loop


@lowers("device_put", "optimization_barrier", mixed=True)
def _identity(ctx: Context, *operands: AnyArray, **_: Any) -> Sequence[AnyArray]:
    return operands


@lowers("empty", mixed=True)
def _empty(ctx: Context, **_: Any) -> AnyArray:
    return ctx.zeros()[0]


@lowers("iota")
def _iota(ctx: Context, *, dimension: int, **_: Any) -> AnyArray:
    if ctx.is_long:
        return ctx.build(lambda at: convert(at[dimension], ctx.dtype))
    return each(ctx.constant, np.indices(ctx.shape)[dimension])


@lowers("copy", "name", "random_clone", "reshard", "squeeze", "stop_gradient", "reshape")
def _reshape(ctx: Context, x: AnyArray, **params: Any) -> AnyArray:
    order = params["dimensions"] if "new_sizes" in params else None
    return reshape(x if order is None else _transpose(ctx, x, permutation=order), ctx.shape)


@lowers("broadcast_in_dim")
def _broadcast(ctx: Context, x: AnyArray, *, broadcast_dimensions: Axes, **_: Any) -> AnyArray:
    return broadcast(x, ctx.shape, broadcast_dimensions)


@lowers("transpose")
def _transpose(ctx: Context, x: AnyArray, *, permutation: Axes) -> AnyArray:
    if not isinstance(x, Long):
        return x.transpose(permutation)
    return broadcast(x, [x.shape[axis] for axis in permutation], np.argsort(permutation).tolist())


@lowers("rev")
def _rev(ctx: Context, x: AnyArray, *, dimensions: Axes) -> AnyArray:
    def source(position: Position) -> Position:
        return [x.shape[k] - 1 - i if k in dimensions else i for k, i in enumerate(position)]

    return view(x, x.shape, source)


@lowers("slice")
def _slice(ctx: Context, x: AnyArray, *, start_indices: Axes, strides: Any, **_: Any) -> AnyArray:
    ranges = list(zip(start_indices, strides or [1] * x.ndim))
    return view(x, ctx.shape, lambda at: [i * step + start for i, (start, step) in zip(at, ranges)])


@lowers("tile")
def _tile(ctx: Context, x: AnyArray, *, reps: Axes) -> AnyArray:
    def source(position: Position) -> Position:
        return [i if count == 1 else i % n for i, n, count in zip(position, x.shape, reps)]

    return view(x, ctx.shape, source)


@lowers("split")
def _split(ctx: Context, x: AnyArray, *, sizes: Axes, axis: int) -> list[AnyArray]:
    starts = itertools.accumulate(sizes, initial=0)
    return [_part(x, axis, int(start), int(size)) for start, size in zip(starts, sizes)]


@lowers("unstack")
def _unstack(ctx: Context, x: AnyArray, *, axis: int) -> list[AnyArray]:
    x = x.materialized() if isinstance(x, Long) else x
    return [reshape(_part(x, axis, i, 1), ctx.shape) for i in range(x.shape[axis])]


def _part(x: AnyArray, axis: int, start: int, size: int) -> AnyArray:
    shape = with_entry(x.shape, axis, size)
    return view(x, shape, lambda at: with_entry(at, axis, at[axis] + start))


def with_entry(entries: Sequence, axis: int, entry: Any) -> tuple:
    return (*entries[:axis], entry, *entries[axis + 1 :])


@lowers("concatenate")
def concatenate(ctx: Context, *parts: Any, dimension: int) -> AnyArray:
    def element(position: list[Value]) -> Value:
        chosen, start, i = ctx.constant(0), 0, position[dimension]
        for part in (part for part in parts if part.size):
            source = part if part.shape[dimension] == 1 else part.materialized()  # else shared
            value = source.at(with_entry(position, dimension, i + -start))
            chosen = select(i < start, chosen, value) if start else value
            start += part.shape[dimension]
        return chosen

    if isinstance(parts[0], Long):
        return ctx.build(element)
    return np.concatenate(parts, dimension)


@lowers("stack")
def _stack(ctx: Context, *parts: AnyArray, axis: int) -> AnyArray:
    rows = (reshape(x, with_entry(ctx.shape, axis, 1)) for x in parts)
    return concatenate(ctx, *rows, dimension=axis)


@lowers("pad")
def _pad(ctx: Context, x: Any, filler: Any, *, padding_config: Sequence[Axes]) -> AnyArray:
    def element(position: list[Value]) -> Value:
        source, tests = [], []
        for i, length, (low, high, gap) in zip(position, x.shape, padding_config):
            source.append((i - low) / (gap + 1))
            if low > 0 or high > 0:
                tests.append((i - low).view("u") <= (length - 1) * (gap + 1))
            if gap:
                tests.append((source[-1] * (gap + 1)).equals(i - low))
        value = x.materialized().at(source)
        for inside in tests:
            value = select(inside, value, filler.element)
        return value

    if ctx.is_long:
        return ctx.build(element if x.size else lambda _: filler.element)
    padded = np.full(ctx.shape, filler)
    for index, value in np.ndenumerate(x):
        position = tuple(low + i * (gap + 1) for i, (low, _, gap) in zip(index, padding_config))
        if all(0 <= i < size for i, size in zip(position, ctx.shape)):  # negative padding crops
            padded[position] = value
    return padded


def _widened(start: Value) -> Value:
    """In a dtype that holds every position in an array."""
    return convert(start, INDEX) if start.width < 32 else start


def _narrowed(start: Value) -> Value:
    """As an index, which is out of range if `start` was."""
    if start.width < 32 or start.dtype == INDEX:
        return convert(start, INDEX)
    top = np.iinfo(INDEX).max
    return convert(minimum(start, top) if start.dtype.kind == "u" else clamp(-1, start, top), INDEX)


def _clamped(starts: Starts, shape: Shape, sizes: Shape) -> Starts:
    """Moved so that the window is inside."""
    last = {axis: shape[axis] - sizes[axis] for axis in starts}
    return {k: clamp(0, _widened(i), last[k]) if last[k] else i.like(0) for k, i in starts.items()}


def _fits(start: Value, length: int, size: int) -> Value:
    return start.view("u") <= length - size


def read_window(x: AnyArray, starts: Starts, sizes: Shape) -> AnyArray:
    """A window that sticks out is moved inside."""
    if isinstance(x, Long):
        inside = _clamped(starts, x.shape, sizes)
        return view(x, sizes, lambda at: [i + inside.get(axis, 0) for axis, i in enumerate(at)])
    x = x[(*(slice(None if axis in starts else size) for axis, size in enumerate(sizes)), ...)]
    for axis, start in starts.items():
        x = _bisect(x, axis, _widened(start), sizes[axis], 0, x.shape[axis] - sizes[axis])
    return x


def _bisect(x: Any, axis: int, start: Value, size: int, first: int, last: int) -> Any:
    """The window along one axis, by bisection on its start, which is clamped to [first, last]."""
    if start.op == "constant":
        first = last = min(max(int(start.detail), first), last)
    if first == last:
        return x.take(range(first, first + size), axis)
    middle = (first + last) // 2
    early = _bisect(x, axis, start, size, first, middle)
    return each(select, start > middle, _bisect(x, axis, start, size, middle + 1, last), early)


def write_window(x: Any, starts: Starts, new: Any, combine: Callable | None = None) -> AnyArray:
    """Replace a window, or combine it with `new`. A window that sticks out is dropped."""
    if isinstance(x, Long):
        return _write_long_window(x, starts, new, combine) if new.size else x
    x, choices = x.copy(), []
    for axis, (length, size) in enumerate(zip(x.shape, new.shape)):
        if axis in starts:
            tests = [(i, _widened(starts[axis]).equals(i)) for i in range(length - size + 1)]
            choices.append([(i, [hit]) for i, hit in tests if hit.op != "constant" or hit.detail])
        else:
            choices.append([(0, [])])
    for choice in itertools.product(*choices):
        window: tuple = (*(slice(i, i + size) for (i, _), size in zip(choice, new.shape)), ...)
        hits = [hit for _, tests in choice for hit in tests]
        value = each(combine, x[window], new) if combine else new
        x[window] = each(select, extreme("min", hits), value, x[window]) if hits else value
    return x


def _write_long_window(x: Long, starts: Starts, new: Long, combine: Callable | None) -> Long:
    hit, source = x.element.graph.constant(True, BOOL), []
    for axis, (index, length, size) in enumerate(zip(x.indices, x.shape, new.shape)):
        start = starts.get(axis, index.like(0))
        if size > 1 or length == 1:
            hit &= _fits(start, length, size)
        if size < length:
            hit &= within(index, start, size)
        source.append(index - start if size < length else index)
    value = new.at(source)
    return Long(x.shape, select(hit, combine(x.element, value) if combine else value, x.element))


def _scalar_starts(starts: Sequence[AnyArray]) -> Starts:
    scalars = (_narrowed(x.element) if isinstance(x, Long) else x.item() for x in starts)
    return dict(enumerate(scalars))


@lowers("dynamic_slice")
def _dynamic_slice(ctx: Context, x: AnyArray, *starts: AnyArray, slice_sizes: Shape) -> AnyArray:
    return read_window(x, _scalar_starts(starts), slice_sizes)


@lowers("dynamic_update_slice")
def _dynamic_update_slice(ctx: Context, x: AnyArray, new: AnyArray, *starts: AnyArray) -> AnyArray:
    return write_window(x, _clamped(_scalar_starts(starts), x.shape, new.shape), new)


def _starts_at(ctx: Context, indices: Any, at: Any, dimensions: tuple[Axes, Axes, Axes]) -> Starts:
    """The window that a gather or a scatter uses at one position of its indices."""
    axes, batch, paired = dimensions
    if ctx.is_long:
        starts = {axis: _narrowed(indices.at([*at, k])) for k, axis in enumerate(axes)}
        return starts | {axis: at[other] for axis, other in zip(batch, paired)}
    batched = [ctx.graph.constant(at[other], INDEX) for other in paired]
    return dict(zip([*batch, *axes], [*batched, *indices[at]]))


@lowers("gather")
def _gather(ctx: Context, x: Any, indices: Any, *, slice_sizes: Shape, **params: Any) -> AnyArray:
    dims, fills = params["dimension_numbers"], params["mode"] == GatherScatterMode.FILL_OR_DROP
    axes = dims.start_index_map, dims.operand_batching_dims, dims.start_indices_batching_dims
    dropped = (*dims.collapsed_slice_dims, *dims.operand_batching_dims)

    def element(position: list[Value]) -> Value:
        batch = [i for axis, i in enumerate(position) if axis not in dims.offset_dims]
        starts = _starts_at(ctx, indices, batch, axes)
        given = {axis: starts[axis] for axis in dims.start_index_map}
        inside = starts | _clamped(given, x.shape, slice_sizes)
        source: list[Any] = [inside.get(axis, 0) for axis in range(x.ndim)]
        for axis, offset in zip((k for k in range(x.ndim) if k not in dropped), dims.offset_dims):
            source[axis] += position[offset]
        value = x.materialized(math.prod(ctx.shape)).at(source)
        for axis, start in given.items() if fills else ():
            fits = _fits(start, x.shape[axis], slice_sizes[axis])
            value = select(fits, value, ctx.constant(params["fill_value"]))
        return value

    if ctx.is_long:
        return ctx.build(element)
    result = np.empty(ctx.shape, object)
    windows = np.moveaxis(result, dims.offset_dims, range(-len(dims.offset_dims), 0))
    for at in np.ndindex(indices.shape[:-1]):
        starts = _starts_at(ctx, indices, at, axes)
        window = read_window(x, starts, slice_sizes)
        if fills and starts:
            inside = _clamped(starts, x.shape, slice_sizes)
            fits = extreme("min", [inside[axis].equals(_widened(i)) for axis, i in starts.items()])
            window = each(select, fits, window, ctx.constant(params["fill_value"]))
        windows[(*at, ...)] = reshape(window, windows.shape[len(at) :])
    return result


@lowers("scatter", "scatter-add", "scatter-sub", "scatter-mul", "scatter-min", "scatter-max")
def _scatter(ctx: Context, x: Any, indices: Any, updates: Any, **params: Any) -> AnyArray:
    dims, jaxpr, grid = params["dimension_numbers"], params["update_jaxpr"], indices.shape[:-1]
    batch, window_axes = dims.operand_batching_dims, dims.update_window_dims
    axes = dims.scatter_dims_to_operand_dims, batch, dims.scatter_indices_batching_dims
    window = [updates.shape[axis] for axis in window_axes]
    sizes = np.expand_dims(np.broadcast_to(0, window), (*dims.inserted_window_dims, *batch)).shape
    combine = None if jaxpr is None else lambda old, new: ctx.call(jaxpr, old, new)[0].item()

    def apply_window(x: AnyArray, at: Any) -> Any:
        def source(offsets: Position) -> Position:
            parts = iter(at), iter(offsets)
            return [next(parts[axis in window_axes]) for axis in range(updates.ndim)]

        at = arrays.unravel(at, grid) if ctx.is_long else at
        starts = _starts_at(ctx, indices, at, axes)
        if params["mode"] == GatherScatterMode.CLIP:
            starts = _clamped(starts, x.shape, sizes)
        return write_window(x, starts, reshape(view(updates, window, source), sizes), combine)

    def body(i: Value, memory: Value) -> list[Value]:
        return [arrays.store(apply_window(Long.of(memory, x.shape), i), ctx.active, memory)]

    if ctx.is_long and math.prod(grid) > _UNROLLED_WINDOWS:
        indices, updates = indices.materialized(), updates.materialized()
        (memory,) = ctx.graph.fori(math.prod(grid), [arrays.store(x, ctx.active)], body)
        return Long.of(memory, x.shape)
    for i, at in enumerate(np.ndindex(grid)):
        x = apply_window(x, ctx.graph.constant(i, INDEX) if ctx.is_long else at)
    return x
