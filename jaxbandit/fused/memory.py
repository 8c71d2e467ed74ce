"""Memories as values of the graph, and the formulas of an index that read and write them.

A write gives a new memory, which `schedule` makes in place where it can.

| operation | the memory holds |
| buffer    | an array that the kernel is given |
| table     | constants, which the kernel is given too |
| alloc     | anything |
| pack      | its operands |
| write     | another memory, with one element changed |
| fill      | another memory, with an element changed for each value of an index |

A loop's variables and results can be memories too. A `fold` combines a formula over its index.
"""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .graph import BOOL, Graph, Value, apply

MAX_UNROLLED = 32  # elements along an axis; an array with a longer one lives in memory

# A formula that costs more is stored and read back, not computed twice.
_CHEAP = 5
_COSTS = {"index": 0, "bitcast": 0, "div": _CHEAP, "rem": _CHEAP, "sqrt": _CHEAP, "call": _CHEAP}


@dataclass(frozen=True)
class Buffer:
    number: int
    shared: bool  # by all runs; otherwise each run has a row of it


@dataclass(frozen=True)
class Table:
    data: bytes = field(repr=False)
    dtype: np.dtype
    shared = True

    @property
    def numbers(self) -> np.ndarray:
        return np.frombuffer(self.data, self.dtype)


def indexed(roots: Iterable[Value], stop: Container[Value] = ()) -> list[Value]:
    """The indexed values under `roots`, operands first. What is under `stop` is left out."""
    found: set[Value] = set()
    pending = list(roots)
    while pending:
        value = pending.pop()
        if value.indexed and value not in found:
            found.add(value)
            pending += () if value in stop else value.args
    return sorted(found, key=lambda value: value.serial)


def is_costly(value: Value, stored: Container[Value] = ()) -> bool:
    found = indexed([value], stored)
    return sum(1 if x in stored else _COSTS.get(x.op, 1) for x in found) > _CHEAP


def substitute(roots: Sequence[Value], replacements: Mapping[Value, Value]) -> list[Value]:
    """The formulas with other indices, memories or indexed values, simplified afresh."""
    new = {old: value for old, value in replacements.items() if old is not value}
    for value in indexed(roots, replacements) if new else ():
        args = tuple(new.get(arg, arg) for arg in value.args)
        if value not in replacements and args != value.args:
            new[value] = _rebuilt(value, args)
    return [new.get(root, root) for root in roots]


def _rebuilt(value: Value, args: tuple[Value, ...]) -> Value:
    if value.op == "read":
        return read(*args)
    if value.op == "within":
        return within(args[0], args[1], int(args[2].detail))
    if value.op == "call":
        return value.graph.node("call", value.dtype, args, value.detail)
    return apply(value.op, *args, dtype=value.dtype)


def read(memory: Value, address: Value) -> Value:
    """An element. An address outside the memory gives an arbitrary value, and does no harm."""
    if address.op == "constant":
        position = min(max(int(address.detail), 0), memory.size - 1)
        if memory.op == "pack":
            return memory.args[position]
        if memory.op == "table":
            return memory.graph.constant(memory.detail.numbers[position], memory.dtype)
    return memory.graph.node("read", memory.dtype, (memory, address))


def within(position: Value, start: Value, size: int) -> Value:
    """Whether a position is in a window, in the form that `arrays.store` recognises."""
    if size == 1:
        return position.equals(start)
    if position.op == "index":
        return position.graph.node("within", BOOL, (position, start, position.like(size)))
    return (position - start).view("u") < size


def table(graph: Graph, numbers: np.ndarray) -> Value:
    source = Table(numbers.tobytes(), numbers.dtype)
    return graph.node("table", numbers.dtype, (), source, numbers.size)


def alloc(graph: Graph, dtype: np.dtype, size: int) -> Value:
    return graph.node("alloc", dtype, size=size)


def pack(values: Sequence[Value]) -> Value:
    graph, dtype = values[0].graph, values[0].dtype
    if all(value.op == "constant" for value in values):
        return table(graph, np.array([value.detail for value in values], dtype))
    return graph.node("pack", dtype, tuple(values), size=len(values))


def write(
    memory: Value, address: Value, value: Value, mask: Value, index: Value | None = None
) -> Value:
    """Change an element where `mask` holds and the address is inside, for each value of `index`."""
    if mask.op == "constant" and not mask.detail:
        return memory
    if index is None:
        args = memory, address, value, mask
        return memory.graph.node("write", memory.dtype, args, size=memory.size)
    return _sweep("fill", (memory, address, value, mask), index, None, memory.size)


def tabulate(value: Value, index: Value) -> Value:
    """A new memory with the formula's value at each position."""
    graph = value.graph
    empty = alloc(graph, value.dtype, index.detail[0])
    return write(empty, index, value, graph.constant(True, BOOL), index)


def fold(op: str, value: Value, index: Value) -> Value:
    """A binary operation over all positions. For floats, "max" and "min" pass over NaN."""
    return _sweep("fold", (value,), index, op, 0)


def ancestors(memory: Value) -> list[Value]:
    """The memory, then the one that was changed to make it, and so on."""
    chain = [memory]
    while memory.op in ("write", "fill", "result"):
        source = memory.args[0]
        memory = source.detail.starts[memory.detail] if memory.op == "result" else source
        chain.append(memory)
    return chain


def _sweep(op: str, args: tuple[Value, ...], index: Value, detail: Any, size: int) -> Value:
    graph, level = index.graph, max(arg.level for arg in args)
    repeating = [loop.level for loop in graph.open if not loop.once and loop.level <= level]
    if repeating:
        args = tuple(substitute(args, _hoisted(args, index, repeating[-1])))
    # Depending on a branch keeps the sweep inside it, unless that puts it inside a loop too.
    anchor: tuple[Value, ...] = ()
    for loop in (loop for loop in graph.open if loop.level > level):
        if not loop.once:
            break
        anchor = (loop.variables[0],)
    return graph.node(op, args[0].dtype, (*args, *anchor, index), detail, size)


def _hoisted(roots: Sequence[Value], index: Value, level: int) -> dict[Value, Value]:
    """Reads in place of the costly formulas that do not change in the loop at `level`."""
    used = [*roots, *(x for value in indexed(roots) if value.level >= level for x in value.args)]
    return {
        value: read(tabulate(value, index), index)
        for value in dict.fromkeys(used)
        if value.indexed and value.level < level and is_costly(value)
    }


class Span(NamedTuple):
    """The values that an index takes."""

    along: Value
    start: Value
    size: int


class Store(NamedTuple):
    """The operands of a write, as formulas of the indices."""

    address: Value
    value: Value
    mask: Value

    def at(self, span: Span, offset: Value | int) -> "Store":
        return Store(*substitute(self, {span.along: span.start + offset}))


def write_spans(
    memory: Value, store: Store, spans: Sequence[Span], copies: int = MAX_UNROLLED
) -> Value:
    """Write a box. Its longest span is swept, and the others unrolled in up to so many `copies`."""
    graph = memory.graph
    if not spans:
        return write(memory, *store)
    span, *others = sorted(spans, key=lambda span: span.size)
    if span.size <= copies:
        for offset in range(span.size):
            memory = write_spans(memory, store.at(span, offset), others, copies // span.size)
        return memory
    if not others:
        index = graph.index(span.size)
        return write(memory, *store.at(span, index), index)

    def body(offset: Value, memory: Value) -> list[Value]:
        return [write_spans(memory, store.at(span, offset), others, copies)]

    return graph.fori(span.size, [memory], body)[0]
