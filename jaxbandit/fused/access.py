"""Where memories lie, and their reads and writes. Nothing else follows a computed address.

Scratch has a column for each run in progress, and an element's columns lie side by side. So a sweep
reads whole vectors, across runs or with one column along the array, and a GPU's threads read
neighbouring words. A run's own arrays move there if they are swept in many steps. The others stay
in their buffers, where a step costs only what it touches.

A read outside a slot is moved inside it, and a write there is dropped. Only vectors along an array
go past its ends, and then into the padding of its own slot.
"""

from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from .graph import UINT32
from .instructions import SCALAR, Function, Lanes
from .memory import Buffer
from .program import Program
from .schedule import Slot

BLOCK = 16  # elements in a vector along an array, and in the padding on either side of a slot
_SWEPT_SHARE = 32  # an array is swept if a sweep visits one in this many of its elements
CACHE_LINE = 64  # bytes
UNALIGNED = ", align 1"
_UINT64 = np.dtype("uint64")


class Layout:
    """Which slots lie in scratch, and where."""

    def __init__(self, program: Program) -> None:
        self.program, self.column_bytes = program, 0
        self.offsets: dict[Slot, int] = {}  # in a column of scratch
        self.partial_sums: dict[object, Slot] = {}
        swept = set()
        for schedule in (program.entry, program.main):
            for sweep in schedule.sweeps():
                reads = (value.args[0] for value in sweep.body if value.op == "read")
                for memory in (*reads, *(root for root in sweep.roots if root.size)):
                    slot = schedule.slots[memory]
                    if schedule is program.main and _SWEPT_SHARE * sweep.length >= slot.size:
                        swept.add(slot)
                for root in sweep.roots:
                    if root.op == "fold" and root.dtype.kind == "f":
                        self.partial_sums[root] = Slot(root.dtype, BLOCK)
                self._allocate(*sweep.saved.values())
            self._allocate(*(slot for slot in schedule.slots.values() if slot.source is None))
        given = () if program.once else dict.fromkeys(program.main.slots.values())
        self.moved = [slot for slot in given if slot in swept and slot.source and not slot.shared]
        self._allocate(*self.moved, *self.partial_sums.values())

    def _allocate(self, *slots: Slot) -> None:
        for slot in slots:
            if slot not in self.offsets:
                self.offsets[slot] = self.column_bytes + BLOCK * slot.dtype.itemsize
                size = (padded(slot.size) + 2 * BLOCK) * slot.dtype.itemsize
                self.column_bytes += padded(size, CACHE_LINE)


def padded(size: int, multiple: int = BLOCK) -> int:
    return -(-size // multiple) * multiple


class Address(NamedTuple):
    """`scalar` is the one address of all lanes, or the first of consecutive ones."""

    scalar: str | None
    vector: str | None
    span: range | None = None  # all that a sweep gives it, if that is known

    def inside(self, slot: Slot) -> bool:
        return self.span is not None and self.span.start >= 0 and self.span.stop <= slot.size

    def inside_padding(self, slot: Slot) -> bool:
        """Even when the span is rounded up to whole vectors."""
        room = padded(slot.size) + BLOCK
        return self.span is not None and -BLOCK <= self.span.start <= room - padded(len(self.span))


@dataclass
class Access:
    """For code whose vectors, if it has any, run `along` arrays or else across runs."""

    code: Function
    layout: Layout
    lanes: Lanes
    along: bool
    columns: int | str  # of the scratch

    def read(self, slot: Slot, at: Address, is_vector: bool) -> str:
        code = self.code
        if not is_vector:
            pointer = self._element(slot, self._clamped(slot, at))
            return code.using(SCALAR).unpacked(slot.dtype, code.load(pointer))
        if whole := self._whole_vector(slot, at):
            loaded = code.load(whole, UNALIGNED)
        elif self.along and at.scalar:
            pointer, inside = self._vector_at(slot, at.scalar).split()[-1], self._inside(slot, at)
            loaded = code.using(self.lanes).masked("load", code.stored(slot.dtype), pointer, inside)
        else:
            loaded = self._gather(slot, at)
        return code.using(self.lanes).unpacked(slot.dtype, loaded)

    def write(self, slot: Slot, at: Address, value: str, mask: str | None, is_vector: bool) -> None:
        """Without a mask, in all lanes."""
        code = self.code.using(self.lanes if is_vector else SCALAR)
        kind, value = code.lanes.of(code.stored(slot.dtype)), code.packed(slot.dtype, value)
        bits, allowed = code.lanes.of("i1"), mask and code.condition(mask)
        if not at.inside(slot):
            inside = self._inside(slot, at, is_vector)
            allowed = code.let(f"and {bits} {allowed}, {inside}") if allowed else inside
        if not is_vector:
            with code.if_then(allowed) if allowed else nullcontext():
                code.store(value, self._element(slot, at.scalar))
        elif pointer := self._whole_vector(slot, at):
            if allowed:
                old = code.load(pointer, UNALIGNED)
                value = code.let(f"select {bits} {allowed}, {kind} {value}, {kind} {old}")
            code.store(value, pointer, UNALIGNED)
        else:
            self._scatter(slot, at, value, allowed or self.lanes.splat("i1", "true"))

    def move(self, back: bool) -> None:
        """Copy the swept arrays of `%run` to `%column`, or those that have changed `back`."""
        code, main = self.code, self.layout.program.main

        def copy(slot: Slot, i: str) -> list[str]:
            ends = self._in_buffer(slot, i, "%run"), self._in_scratch(slot, i, "%column")
            following = code.let(f"add i64 {i}, 1")
            code.store(code.load(ends[back]), ends[not back])
            return [code.let(f"icmp ult i64 {following}, {slot.size}"), following]

        changed = {main.slots[root] for root in main.roots if root.size and root.op == "result"}
        for slot in self.layout.moved:
            if not back or slot in changed:
                code.repeat([("i64", "0")], partial(copy, slot))

    def _inside(self, slot: Slot, at: Address, is_vector: bool = True) -> str:
        lanes, address = (self.lanes, at.vector) if is_vector else (SCALAR, at.scalar)
        size = lanes.splat("i32", slot.size)
        return self.code.let(f"icmp ult {lanes.of('i32')} {address}, {size}")

    def _clamped(self, slot: Slot, at: Address) -> str | None:
        return at.scalar if at.inside(slot) else self._at_most(SCALAR, at.scalar, slot)

    def _at_most(self, lanes: Lanes, address: str | None, slot: Slot) -> str:
        last = lanes.splat("i32", slot.size - 1)
        return self.code.using(lanes).operation("min", UINT32, UINT32, [str(address), last])

    def _element(self, slot: Slot, address: str | None, column: str = "", run: str = "%run") -> str:
        """A pointer to an element, whose address is inside."""
        offset = self.code.let(f"sext i32 {address} to i64")
        if slot not in self.layout.offsets:
            return self._in_buffer(slot, offset, run)
        return self._in_scratch(
            slot, offset, column or ("%column" if self.lanes.count == 1 else "0")
        )

    def _in_scratch(self, slot: Slot, offset: str, column: str) -> str:
        row = self.code.let(f"mul i64 {offset}, {self.columns}")
        offset = self.code.let(f"add i64 {row}, {column}")
        return self.code.element_at(self._scratch_start(slot), offset)

    def _in_buffer(self, slot: Slot, offset: str, run: str) -> str:
        if not slot.shared:
            row = self.code.let(f"mul i64 {run}, {slot.size}")
            offset = self.code.let(f"add i64 {row}, {offset}")
        return self.code.element_at(self._buffer_start(slot), offset)

    def _scratch_start(self, slot: Slot) -> str:
        offset = self.code.let(f"mul i64 {self.layout.offsets[slot]}, {self.columns}")
        return self.code.pointer("%scratch", offset, self.code.stored(slot.dtype))

    def _buffer_start(self, slot: Slot) -> str:
        source, program = slot.source, self.layout.program
        number = source.number if isinstance(source, Buffer) else program.tables[source]
        return self.code.pointer(f"%buffer{number}", 0, self.code.stored(slot.dtype))

    def _vector_at(self, slot: Slot, address: str | None) -> str:
        kind = self.lanes.of(self.code.stored(slot.dtype))
        return f"{kind}* {self.code.let(f'bitcast {self._element(slot, address)} to {kind}*')}"

    def _whole_vector(self, slot: Slot, at: Address) -> str | None:
        """A pointer, if the lanes' elements lie side by side in scratch."""
        if not at.scalar or slot not in self.layout.offsets:
            return None
        if self.along:
            return self._vector_at(slot, at.scalar) if at.inside_padding(slot) else None
        return self._vector_at(slot, self._clamped(slot, at))

    def _gather(self, slot: Slot, at: Address) -> str:
        code, lanes, scratch = self.code, self.lanes, slot in self.layout.offsets
        own = not (scratch or slot.shared)
        element = "i64" if own or slot.size * lanes.count >= 2**31 else "i32"
        kind, offsets = lanes.of(element), self._at_most(lanes, at.vector, slot)
        if element == "i64":
            offsets = code.let(f"zext {lanes.of('i32')} {offsets} to {kind}")
        if self.along:
            base = self._element(slot, "0")
        else:
            base = self._scratch_start(slot) if scratch else self._buffer_start(slot)
            if scratch:
                row = code.let(f"mul {kind} {offsets}, {lanes.splat(element, lanes.count)}")
                offsets = code.let(f"add {kind} {row}, {lanes.iota(element)}")
            elif own:
                row = code.let(f"mul {kind} %runs_held, {lanes.splat(element, slot.size)}")
                offsets = code.let(f"add {kind} {row}, {offsets}")
        stored = code.stored(slot.dtype)
        pointers = code.let(f"getelementptr {stored}, {base}, {kind} {offsets}")
        return code.using(lanes).masked("gather", stored, pointers, lanes.splat("i1", "true"))

    def _scatter(self, slot: Slot, at: Address, value: str, allowed: str) -> None:
        """A loop over the lanes that write, which is short code and costs nothing if none does."""
        code, count, stored = self.code, self.lanes.count, self.code.stored(slot.dtype)
        bits = code.let(f"bitcast {self.lanes.of('i1')} {allowed} to i{count}")
        pending = code.let(f"zext i{count} {bits} to i64")

        def spilled(purpose: str, element: str, vector: str) -> str:
            kind = self.lanes.of(element)
            pointer = f"{kind}* {code.on_stack(purpose, kind)}"
            code.store(vector, pointer)
            return f"{element}* {code.let(f'bitcast {pointer} to {element}*')}"

        def body(pending: str) -> list[str]:
            lane = code.using(SCALAR).operation("cttz", _UINT64, _UINT64, [pending])
            whose = () if self.along else (lane, code.load(code.element_at("i64* %held", lane)))
            pointer = self._element(slot, code.load(code.element_at(addresses, lane)), *whose)
            code.store(code.load(code.element_at(values, lane)), pointer)
            rest = code.let(f"and i64 {pending}, {code.let(f'sub i64 {pending}, 1')}")
            return [code.let(f"icmp ne i64 {rest}, 0"), rest]

        with code.if_then(code.let(f"icmp ne i64 {pending}, 0")):
            addresses = spilled("address", "i32", str(at.vector))
            values = spilled("value", stored, value)
            code.repeat([("i64", pending)], body)
