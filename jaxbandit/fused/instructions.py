"""A builder of LLVM functions, with each graph operation on scalars or on vectors of lanes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import numpy as np

from .graph import BOOL
from .program import Location

# For floats, signed integers, and unsigned integers or masks.
_BINARY = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": (None, "srem", "urem"),
    "shl": (None, "shl", "shl"),
    "shr": (None, "ashr", "lshr"),
    **{op: (None, op, op) for op in ("and", "or", "xor")},
}
_COMPARISONS = {
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
    "unordered": ("fcmp uno", None, None),
}
_INTRINSICS = {
    "abs": ("fabs", "abs", None),
    "min": (None, "smin", "umin"),
    "max": (None, "smax", "umax"),
    "fma": ("fmuladd", None, None),
    **{op: (op, op, op) for op in ("sqrt", "floor", "ceil", "rint", "ctpop", "ctlz", "cttz")},
}


def _vector(element: str, entries: Iterable) -> str:
    return f"<{', '.join(f'{element} {entry}' for entry in entries)}>"


@dataclass(frozen=True)
class Lanes:
    """How values are held: as scalars, or as vectors of `count` lanes."""

    count: int = 1
    # Without mask registers, LLVM packs and unpacks vectors of i1 at great cost, so masks are
    # kept as the 32 equal bits that comparisons produce.
    mask_bits: int = 1
    emulates_sqrt: bool = False  # for float32, with AVX-512

    def of(self, element: str) -> str:
        return element if self.count == 1 else f"<{self.count} x {element}>"

    def element(self, dtype: np.dtype) -> str:
        if dtype.kind == "f":
            return "float" if dtype.itemsize == 4 else "double"
        return f"i{self.mask_bits if dtype == BOOL else 8 * dtype.itemsize}"

    def type(self, dtype: np.dtype) -> str:
        return self.of(self.element(dtype))

    def splat(self, element: str, text: object) -> str:
        return str(text) if self.count == 1 else _vector(element, [text] * self.count)

    def iota(self, element: str) -> str:
        return _vector(element, range(self.count))

    def constant(self, number: np.generic) -> str:
        if number.dtype.kind == "f":
            text = f"0x{int(np.float64(number).view(np.uint64)):016X}"
        else:
            text = str(-int(number) if number.dtype == BOOL else int(number))
        return self.splat(self.element(number.dtype), text)


SCALAR = Lanes()
_FLOAT, _REGISTER, _ALL_LANES = np.dtype("float32"), "<16 x float>", ("i16", "-1")
_OWN_ROOTS = _vector("i32", [0x100100] * 16)  # for vfixupimm: ±0 and +∞ are their own roots


class Function:
    """The lines of one function. A pointer is its type and its name, which every LLVM reads."""

    def __init__(self, lanes: Lanes) -> None:
        self.lanes = lanes
        self.lines: list[str] = []
        self.emit = self.lines.append
        self.declarations: set[str] = set()
        self._conditions: dict[str, str] = {}  # the i1 form of wide masks, within a block
        self._stack: dict[tuple[str, str], str] = {}
        self._count = 0
        self.start("entry")

    def define(self, signature: str, ending: str) -> str:
        stack = [f"{name} = alloca {kind}" for (_, kind), name in self._stack.items()]
        entry, *rest = filter(None, self.lines)
        return "\n".join([f"define {signature} #0 {{", entry, *stack, *rest, ending, "}"])

    def on_stack(self, purpose: str, kind: str) -> str:
        return self._stack.setdefault((purpose, kind), f"%{self.fresh()}")

    def reserve(self) -> int:
        """The number of a line to be written later."""
        self.lines.append("")
        return len(self.lines) - 1

    @contextmanager
    def rewriting(self, line: int) -> Iterator[None]:
        """What is emitted meanwhile takes the place of a reserved line."""
        end, lanes = len(self.lines), self.lanes
        yield
        self.lines[line], self.lanes = "\n".join(self.lines[end:]), lanes
        del self.lines[end:]

    def using(self, lanes: Lanes) -> Self:
        """From now on, operations are on such lanes."""
        self.lanes = lanes
        return self

    def fresh(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def start(self, label: str) -> None:
        self.block = label
        self.emit(f"{label}:")
        self._conditions.clear()

    def let(self, instruction: str) -> str:
        name = f"%{self.fresh()}"
        self.emit(f"{name} = {instruction}")
        return name

    @contextmanager
    def if_then(self, condition: str) -> Iterator[None]:
        inside, after = self.fresh(), self.fresh()
        self.emit(f"br i1 {condition}, label %{inside}, label %{after}")
        self.start(inside)
        yield
        self.emit(f"br label %{after}")
        self.start(after)

    def repeat(
        self, starts: Sequence[tuple[str, str]], body: Callable[..., Sequence[str]]
    ) -> Sequence[str]:
        """A loop of at least one iteration, over variables given as types and first values.

        `body` returns whether to go on, and then their next values.
        """
        before, inside, after = self.block, self.fresh(), self.fresh()
        self.emit(f"br label %{inside}")
        self.start(inside)
        top, names = self.reserve(), [f"%{self.fresh()}" for _ in starts]
        again, *updates = body(*names)
        self.lines[top] = "\n".join(
            f"{name} = phi {kind} [{start}, %{before}], [{update}, %{self.block}]"
            for name, (kind, start), update in zip(names, starts, updates)
        )
        self.emit(f"br i1 {again}, label %{inside}, label %{after}")
        self.start(after)
        return updates

    def pointer(self, base: str, offset: object, kind: str) -> str:
        address = self.let(f"getelementptr i8, i8* {base}, i64 {offset}")
        return f"{kind}* {self.let(f'bitcast i8* {address} to {kind}*')}"

    def load(self, pointer: str, suffix: str = "") -> str:
        return self.let(f"load {pointer.split('*')[0]}, {pointer}{suffix}")

    def store(self, value: str, pointer: str, suffix: str = "") -> None:
        self.emit(f"store {pointer.split('*')[0]} {value}, {pointer}{suffix}")

    def element_at(self, pointer: str, offset: str) -> str:
        kind = pointer.split("*")[0]
        return f"{kind}* {self.let(f'getelementptr {kind}, {pointer}, i64 {offset}')}"

    def _in_buffer(self, location: Location) -> str:
        """A pointer to the scalar of run `%run`."""
        kind, size = self.stored(location.dtype), location.dtype.itemsize
        row = self.let(f"mul i64 %run, {location.stride * size}")
        offset = self.let(f"add i64 {row}, {location.offset * size}")
        return self.pointer(f"%buffer{location.buffer}", offset, kind)

    def load_scalar(self, location: Location) -> str:
        return self.unpacked(location.dtype, self.load(self._in_buffer(location)))

    def store_scalar(self, location: Location, scalar: str) -> None:
        pointer = self._in_buffer(location)
        self.store(self.packed(location.dtype, scalar), pointer)

    def stored(self, dtype: np.dtype) -> str:
        """The type of an element in memory, where a boolean is a byte."""
        return "i8" if dtype == BOOL else self.lanes.element(dtype)

    def packed(self, dtype: np.dtype, value: str) -> str:
        if dtype != BOOL:
            return value
        of = self.lanes.of
        return self.let(f"zext {of('i1')} {self.condition(value)} to {of('i8')}")

    def unpacked(self, dtype: np.dtype, value: str) -> str:
        if dtype != BOOL:
            return value
        return self.mask(self.let(f"icmp ne {self.lanes.of('i8')} {value}, zeroinitializer"))

    def condition(self, mask: str) -> str:
        if self.lanes.mask_bits == 1:
            return mask
        if mask not in self._conditions:
            test = f"icmp slt {self.lanes.type(BOOL)} {mask}, zeroinitializer"
            self._conditions[mask] = self.let(test)
        return self._conditions[mask]

    def lane_bits(self, mask: str) -> str:
        """An integer with one bit for each lane."""
        bits = self.condition(mask)
        return self.let(f"bitcast {self.lanes.of('i1')} {bits} to i{self.lanes.count}")

    def broadcast(self, dtype: np.dtype, scalar: str) -> str:
        """A scalar in every lane."""
        element, kind = self.lanes.element(dtype), self.lanes.type(dtype)
        if dtype == BOOL and element != "i1":
            scalar = self.let(f"sext i1 {scalar} to {element}")
        first = self.let(f"insertelement {kind} undef, {element} {scalar}, i32 0")
        order = f"{self.lanes.of('i32')} zeroinitializer"
        return self.let(f"shufflevector {kind} {first}, {kind} undef, {order}")

    def shuffle(self, kind: str, x: str, y: str, order: Sequence) -> str:
        mask = f"<{len(order)} x i32> {_vector('i32', order)}"
        return self.let(f"shufflevector {kind} {x}, {kind} {y}, {mask}")

    def masked(self, name: str, element: str, pointer: str, allowed: str) -> str:
        """A "load" through a pointer to a vector, or a "gather" through a vector of pointers."""
        kind, count = self.lanes.of(element), self.lanes.count
        tag = {"float": "f32", "double": "f64"}.get(element, element)
        if name == "gather":
            source, suffix = self.lanes.of(f"{element}*"), f"v{count}p0{tag}"
        else:
            source, suffix = f"{kind}*", f"p0v{count}{tag}"
        arguments = (source, pointer), ("i32", "1"), (self.lanes.of("i1"), allowed)
        function = f"{kind} @llvm.masked.{name}.v{count}{tag}.{suffix}"
        return self.call(function, [*arguments, (kind, "zeroinitializer")])

    def operation(self, op: str, source: np.dtype, goal: np.dtype, operands: list[str]) -> str:
        """`source` is the dtype of the last operand, and `goal` that of the result."""
        given, result = self.lanes.type(source), self.lanes.type(goal)
        variant, listed = "fiu".find(source.kind), ", ".join(operands)
        if op == "within":
            offset = self.let(f"sub {given} {operands[0]}, {operands[1]}")
            return self.mask(self.let(f"icmp ult {given} {offset}, {operands[2]}"))
        if op == "shr" and source == np.int64:
            # LLVM 14 and 15 merge this with a mask into a GPU instruction that loses the sign.
            return self._frozen(given, self.let(f"ashr {given} {listed}"))
        if op in _BINARY:
            return self.let(f"{_BINARY[op][variant]} {given} {listed}")
        if op in _COMPARISONS:
            if source.kind in "iu":
                # LLVM 14 takes the wrong side of a select on a sign bit that it knows to be
                # clear. A freeze hides what it knows, and emits no instruction.
                listed = ", ".join(self._frozen(given, operand) for operand in operands)
            return self.mask(self.let(f"{_COMPARISONS[op][variant]} {given} {listed}"))
        if op == "sqrt" and source == np.float32 and self.lanes.emulates_sqrt:
            return _square_root(self, listed)
        if op in _INTRINSICS:
            return self._intrinsic(str(_INTRINSICS[op][variant]), source, operands)
        if op == "select":
            mask, yes, no = operands
            condition = f"{self.lanes.of('i1')} {self.condition(mask)}"
            return self.let(f"select {condition}, {given} {yes}, {given} {no}")
        if op == "neg":
            return self.let(f"fneg {given} {listed}")
        if op in ("join", "mulhi"):
            return self._double_width(op, source, operands)
        if given == result:
            return listed
        cast = "bitcast" if op == "bitcast" else _conversion(source, goal)
        return self.let(f"{cast} {given} {listed} to {result}")

    def _frozen(self, kind: str, operand: str) -> str:
        return self.let(f"freeze {kind} {operand}") if operand.startswith("%") else operand

    def mask(self, condition: str) -> str:
        if self.lanes.mask_bits == 1:
            return condition
        mask = self.let(f"sext {self.lanes.of('i1')} {condition} to {self.lanes.type(BOOL)}")
        self._conditions[mask] = condition
        return mask

    def _intrinsic(self, name: str, dtype: np.dtype, operands: list[str]) -> str:
        kind = self.lanes.type(dtype)
        arguments = [(kind, operand) for operand in operands]
        if name in ("abs", "ctlz", "cttz"):
            arguments.append(("i1", "false"))  # defined for every input
        vector = f"v{self.lanes.count}" if self.lanes.count > 1 else ""
        tag = f"{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"
        return self.call(f"{kind} @llvm.{name}.{vector}{tag}", arguments)

    def call(self, function: str, arguments: Sequence[tuple[str, str]]) -> str:
        self.declarations.add(f"declare {function}({', '.join(t for t, _ in arguments)})")
        return self.let(f"call {function}({', '.join(map(' '.join, arguments))})")

    def _double_width(self, op: str, dtype: np.dtype, operands: list[str]) -> str:
        """Two words joined into one, or the high word of their product."""
        narrow, element = self.lanes.type(dtype), f"i{16 * dtype.itemsize}"
        wide, word = self.lanes.of(element), self.lanes.splat(element, 8 * dtype.itemsize)
        extend = "sext" if dtype.kind == "i" else "zext"
        x, y = (self.let(f"{extend} {narrow} {operand} to {wide}") for operand in operands)
        if op == "join":
            return self.let(f"or {wide} {self.let(f'shl {wide} {x}, {word}')}, {y}")
        high = self.let(f"lshr {wide} {self.let(f'mul {wide} {x}, {y}')}, {word}")
        return self.let(f"trunc {wide} {high} to {narrow}")


def _conversion(source: np.dtype, goal: np.dtype) -> str:
    grows = goal.itemsize > source.itemsize
    if source.kind == "f":
        return {"f": "fpext" if grows else "fptrunc", "i": "fptosi", "u": "fptoui"}[goal.kind]
    if goal.kind == "f":
        return "sitofp" if source.kind == "i" else "uitofp"
    return ("sext" if source.kind == "i" else "zext") if grows else "trunc"


def _square_root(code: Function, x: str) -> str:
    """From AVX-512's estimate. It has the instruction's bits, but leaves the divider free."""

    def op(name: str, *operands: str | float) -> str:
        names = [y if isinstance(y, str) else code.lanes.constant(np.float32(y)) for y in operands]
        return code.operation(name, _FLOAT, BOOL if name == "lt" else _FLOAT, names)

    def estimate(x: str) -> str:
        arguments = [(_REGISTER, x), (_REGISTER, "zeroinitializer"), _ALL_LANES]
        return code.call(f"{_REGISTER} @llvm.x86.avx512.rsqrt14.ps.512", arguments)

    def with_edges(root: str, x: str) -> str:
        arguments = [(_REGISTER, root), (_REGISTER, x), ("<16 x i32>", _OWN_ROOTS), ("i32", "0")]
        function = f"{_REGISTER} @llvm.x86.avx512.mask.fixupimm.ps.512"
        return code.call(function, [*arguments, _ALL_LANES, ("i32", "4")])

    is_small = op("lt", x, 2.0**-64)  # its residual could be flushed to zero
    x = op("select", is_small, op("mul", x, 2.0**64), x)
    # A step of Goldschmidt's iteration for √x and 1/(2√x), then Markstein's final rounding.
    inverse = _by_register(code, estimate, x)
    root, half = op("mul", x, inverse), op("mul", inverse, 0.5)
    error = op("fma", op("neg", root), half, 0.5)
    root, half = op("fma", root, error, root), op("fma", half, error, half)
    root = op("fma", op("fma", op("neg", root), root, x), half, root)
    root = op("select", is_small, op("mul", root, 2.0**-32), root)
    return _by_register(code, with_edges, root, x)


def _by_register(code: Function, function: Callable[..., str], *vectors: str) -> str:
    """LLVM splits its own operations over two registers, but not a processor's intrinsics."""
    if code.lanes.count == 16:
        return function(*vectors)
    low, high = (
        function(*(code.shuffle(code.lanes.type(_FLOAT), x, x, order) for x in vectors))
        for order in (range(16), range(16, 32))
    )
    return code.shuffle(_REGISTER, low, high, range(32))


def buffer_parameters(count: int) -> str:
    return ", ".join(f"i8* %buffer{i}" for i in range(count))


def declarations(functions: Iterable[Function]) -> str:
    return "\n".join(sorted({line for function in functions for line in function.declarations}))
