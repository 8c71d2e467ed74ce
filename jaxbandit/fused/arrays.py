"""A lane's arrays, in two forms.

A short array is a NumPy object array of scalars, so moving its elements emits no code. A long one
is a formula of its indices, whose leaves read memories.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import memory as mem
from .graph import BOOL, INDEX, Graph, Unsupported, Value, require_at_most
from .memory import MAX_UNROLLED, Span, Store, indexed, is_costly, substitute, write_spans

MAX_ELEMENTS = 4096  # in an array that is unrolled, and in all those of the state and inputs
_MOST_IN_REGISTERS = 256  # a larger array runs as fast from memory, and compiles far sooner
_MAX_SIZE = 2**31 - 64  # elements in a memory, whose addresses have 32 bits

KEY = np.dtype("uint64")  # a Threefry key is one value, which holds both halves
_NUMBERS = set(map(np.dtype, ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"]))

Shape = Sequence[int]
Axes = Sequence[int]
Position = Sequence[Value | int]  # along each axis


def is_long(shape: Shape) -> bool:
    size = math.prod(shape)
    return size > _MOST_IN_REGISTERS or (size > 0 and max(shape, default=0) > MAX_UNROLLED)


def indices(graph: Graph, shape: Shape) -> list[Value]:
    """Axes of length 1 are not counted, so adding or dropping one changes no formula."""
    return [
        graph.index(length, sum(n > 1 for n in shape[:axis]))
        if length > 1
        else graph.constant(0, INDEX)
        for axis, length in enumerate(shape)
    ]


def address(graph: Graph, position: Position, shape: Shape) -> Value:
    total = graph.constant(0, INDEX)
    for i, length in zip(position, shape):
        total = total * length + i
    return total


def unravel(flat: Value, shape: Shape) -> list[Value]:
    """Undo `address`."""
    position = []
    for axis, length in enumerate(shape):
        i = flat / max(1, math.prod(shape[axis + 1 :]))
        if math.prod(shape[:axis]) > 1:
            i %= length
        position.append(i if length > 1 else flat.like(0))
    return position


@dataclass(frozen=True, eq=False)
class Long:
    """A long array: one formula of its indices, so its size costs the compiler nothing."""

    shape: tuple[int, ...]
    element: Value  # a formula of `indices(shape)`

    @classmethod
    def build(cls, graph: Graph, shape: Shape, element: Callable[[list[Value]], Value]) -> Long:
        return cls(tuple(shape), element(indices(graph, shape)))

    @classmethod
    def of(cls, memory: Value, shape: Shape) -> Long:
        graph = memory.graph
        return cls.build(graph, shape, lambda at: mem.read(memory, address(graph, at, shape)))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def indices(self) -> list[Value]:
        return indices(self.element.graph, self.shape)

    @property
    def address(self) -> Value:
        return address(self.element.graph, self.indices, self.shape)

    @property
    def spans(self) -> list[Span]:
        """All of each axis that has an index."""
        return [Span(x, x.like(0), n) for x, n in zip(self.indices, self.shape) if n > 1]

    @property
    def memory(self) -> Value | None:
        """The memory that holds exactly this array, if one does."""
        if self.element.op != "read":
            return None
        memory, where = self.element.args
        return memory if memory.size == self.size and where is self.address else None

    def at(self, position: Position) -> Value:
        moved = {i: i.like(to) for i, to in zip(self.indices, position) if i.indexed}
        return substitute([self.element], moved)[0]

    def substituted(self, replacements: dict[Value, Value]) -> Long:
        return Long(self.shape, substitute([self.element], replacements)[0])

    def to_memory(self) -> Value:
        """A new memory that holds the array."""
        graph = self.element.graph
        change = Store(self.address, self.element, graph.constant(True, BOOL))
        return write_spans(mem.alloc(graph, self.element.dtype, self.size), change, self.spans)

    def materialized(self, reads: float = math.inf) -> Long:
        """In memory, if that is cheaper than computing the elements for so many reads."""
        worth = 4 * reads >= self.size > MAX_UNROLLED and is_costly(self.element)
        return Long.of(self.to_memory(), self.shape) if worth else self


AnyArray = np.ndarray | Long


def element_type(aval: Any) -> np.dtype:
    """The dtype of the values that stand for an array. Refuses what the compiler cannot hold."""
    require_at_most(_MAX_SIZE, aval.size, "elements in an array")
    if aval.dtype in _NUMBERS:
        return aval.dtype
    if str(aval.dtype) == "key<fry>":
        return KEY
    raise Unsupported(f"the fused engine does not support the dtype {aval.dtype}")


def array(values: Any, shape: Shape | None = None) -> np.ndarray:
    result = np.asarray(values, dtype=object)
    return result if shape is None else result.reshape(shape)


def as_long(graph: Graph, x: Any) -> Long:
    if isinstance(x, Long):
        return x
    x = array(x)
    values = list(x.flat) or [graph.constant(0, BOOL)]  # nothing reads an empty array
    return Long(x.shape, values[0]) if len(set(values)) == 1 else Long.of(mem.pack(values), x.shape)


def unrolled(x: AnyArray) -> np.ndarray:
    if not isinstance(x, Long):
        return x
    require_at_most(MAX_ELEMENTS, x.size, "elements in an array that must be unrolled")
    x = x.materialized() if is_long(x.shape) else x
    return array([x.at(position) for position in np.ndindex(x.shape)], x.shape)


def canonical(graph: Graph, x: Any, shape: Shape) -> Any:
    """Long or short, as its shape calls for."""
    x = x if isinstance(x, Long) else array(x, shape)
    return as_long(graph, x) if is_long(shape) or shape == graph.rolled_shape else unrolled(x)


def each(function: Callable[..., Value], *operands: Any) -> Any:
    """Apply a scalar function, with broadcasting."""
    if graphs := [x.element.graph for x in operands if isinstance(x, Long)]:
        longs = [as_long(graphs[0], x) for x in operands]
        shape = np.broadcast_shapes(*(x.shape for x in longs))
        stretched = (broadcast(x, shape, range(len(shape) - x.ndim, len(shape))) for x in longs)
        return Long(shape, function(*(x.element for x in stretched)))
    return array(np.frompyfunc(function, len(operands), 1)(*operands))


def carried(arrays: Iterable[AnyArray], active: Value, onto: Sequence[Value] = ()) -> list[Value]:
    """What a loop's variables hold: scalars, and a memory for each long array.

    `onto` are the variables, if these are their updates. Memory changes in `active` lanes only.
    """
    values: list[Value] = []
    for x in arrays:
        if isinstance(x, Long):
            values.append(store(x, active, onto[len(values)] if onto else None))
        else:
            values += x.flat
    return values


def unflatten(values: Iterable[Value], templates: Iterable[Any]) -> list[Any]:
    """Undo `carried`."""
    supply = iter(values)
    return [
        Long.of(next(supply), template.shape)
        if isinstance(template, Long)
        else array([next(supply) for _ in range(template.size)], template.shape)
        for template in templates
    ]


def view(x: AnyArray, shape: Shape, source: Callable) -> Any:
    """The array whose element at a position is that of `x` at `source(position)`."""
    if not isinstance(x, Long):
        return array([x[(*source(p),)] for p in itertools.product(*map(range, shape))], shape)
    size, position = math.prod(shape), source(indices(x.element.graph, shape))
    renamed = all(
        length == 1 or (isinstance(i, Value) and i.op == "index" and i.detail[0] == length)
        for i, length in zip(position, x.shape)
    )
    # Whole axes under other names share their formulas with the original.
    shares = renamed and size <= MAX_UNROLLED * x.size
    return Long(tuple(shape), (x if shares else x.materialized(size)).at(position))


def broadcast(x: AnyArray, shape: Shape, axes: Axes) -> Any:
    """Axis k of `x` becomes `axes[k]`."""
    return view(x, shape, lambda at: [at[k] if n != 1 else 0 for k, n in zip(axes, x.shape)])


def reshape(x: AnyArray, shape: Shape) -> Any:
    if not isinstance(x, Long):
        return x.reshape(shape)
    if [n for n in x.shape if n != 1] == [n for n in shape if n != 1]:
        return Long(tuple(shape), x.element)
    graph = x.element.graph
    x = x if base_of(x) else x.materialized()  # a few changes to a memory are no reason to copy it
    if x.memory:
        return Long.of(x.memory, shape)
    return Long.build(graph, shape, lambda at: x.at(unravel(address(graph, at, shape), x.shape)))


def store(x: Long, active: Value, onto: Value | None = None) -> Value:
    """A memory that holds `x` in `active` lanes. Others keep what it was made from, `onto`.

    Only the windows in which `x` differs are written. An update is a formula such as
    `select(index == i, new, read(memory, index))`, whether it came from a scatter or from one-hot
    arithmetic. Its windows are the comparisons that, when false, leave the plain read.
    """
    if onto is None:
        memory = base_of(x)
        if memory is None:
            return x.to_memory()
    else:
        sources = (value.args[0] for value in indexed([x.element]) if value.op == "read")
        later = (source for source in sources if onto in mem.ancestors(source))
        memory = max(later, key=lambda source: source.serial, default=onto)
    old = Long.of(memory, x.shape).element
    for change, spans in _changes(Store(x.address, x.element, active), old, x.spans, []):
        memory = write_spans(memory, change, spans)
    return memory


def base_of(x: Long) -> Value | None:
    """The memory from which `x` differs in some windows at most."""
    return x.substituted({test: test.like(False) for test in _windows(x.element, x.spans)}).memory


def _windows(formula: Value, spans: Sequence[Span]) -> dict[Value, Span]:
    """The tests of whether one of these indices is in a window, with each one's window."""
    free, found = {span.along for span in spans}, {}
    for test in indexed([formula]):
        if test.op in ("eq", "within"):
            index, start = sorted(test.args[:2], key=lambda arg: not arg.indexed)
            if index in free and not start.indexed:
                found[test] = Span(index, start, 1 if test.op == "eq" else int(test.args[2].detail))
    return found


def _changes(
    change: Store, old: Value, whole: list[Span], narrowed: list[Span]
) -> Iterator[tuple[Store, list[Span]]]:
    """Boxes that cover every difference from `old`, found by narrowing one axis at a time."""
    if change.value is old:
        return
    longest = sorted(whole, key=lambda span: -span.size)
    for axes in [*([span] for span in longest), longest]:
        windows = _windows(change.value, axes)
        outside = {test: test.like(False) for test in windows}
        if windows and substitute([change.value], outside)[0] is old:
            break
    else:
        yield _without_selects(change, old), whole + narrowed
        return
    for test, span in windows.items():
        inside = {test: test.like(True)} | ({span.along: span.start} if span.size == 1 else {})
        in_range = span.along.view("u") < span.along.detail[0]
        *moved, before = substitute([*change._replace(mask=change.mask & in_range), old], inside)
        others = [other for other in whole if other.along is not span.along]
        yield from _changes(Store(*moved), before, others, narrowed + [span] * (span.size > 1))


def _without_selects(change: Store, old: Value) -> Store:
    """Not writing is cheaper than writing back what was there."""
    address, value, mask = change
    while value.op == "select" and old in value.args[1:] and not value.args[0].indexed:
        test, yes, no = value.args
        value, mask = (yes, mask & test) if no is old else (no, mask & ~test)
    return Store(address, value, mask)
