"""The intermediate representation: a graph of pure operations on one lane's scalars.

Equal operations share a node, and constants fold as the graph is built. A node records which loops
it depends on, so it can be hoisted out of the others. `memory` adds nodes for whole arrays.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxbandit.core.arrays import pairwise

BOOL, INDEX, UINT32 = np.dtype(bool), np.dtype("int32"), np.dtype("uint32")
SWEEPS = ("fill", "fold")  # operations that visit every value of an index

MAX_OPERATIONS = 50_000  # in a step, after folding; compile time grows with them
_MAX_NODES = 3 * MAX_OPERATIONS  # before dead code is dropped

_COMMUTATIVE = {"add", "mul", "and", "or", "xor", "eq", "ne", "min", "max", "unordered"}

# Operations that NumPy rounds as the machine does. LLVM folds the rest.
_NUMPY: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "rem": np.fmod,
    "neg": np.negative,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "unordered": lambda x, y: np.isnan(x) | np.isnan(y),
    "convert": lambda x: x,
}


class Unsupported(ValueError):
    """The step uses a primitive or a dtype that the compiler lacks, or passes a size limit."""


def require_at_most(limit: int, count: int, what: str) -> None:
    if count > limit:
        raise Unsupported(f"the fused engine's limit is {limit:,} {what}, and this step has more")


def _operator(op: str, *, swap: bool = False, dtype: np.dtype | None = None) -> Any:
    def method(self: Value, other: Value | float) -> Value:
        other = self.like(other)
        return apply(op, other, self, dtype=dtype) if swap else apply(op, self, other, dtype=dtype)

    return method


@dataclass(eq=False, repr=False, slots=True)
class Value:
    """A scalar. Its operators are the machine's: the rules add XLA's edge cases."""

    graph: Graph
    op: str
    dtype: np.dtype
    args: tuple[Value, ...]
    detail: Any  # a constant's number, a load's location, a loop's body, a variable's position
    loops: int  # one bit for each loop whose variables it reads; inner loops have higher bits
    serial: int  # operands come first
    indexed: bool = False  # whether it stands for one value at each position along a long axis
    size: int = 0  # of a memory, which holds that many elements; 0 for a scalar

    def like(self, number: Value | float) -> Value:
        return number if isinstance(number, Value) else self.graph.constant(number, self.dtype)

    def view(self, kind: str) -> Value:
        """The same bits as a float ("f"), a signed ("i") or an unsigned ("u") integer."""
        return apply("bitcast", self, dtype=np.dtype(f"{kind}{self.dtype.itemsize}"))

    @property
    def width(self) -> int:
        return 8 * self.dtype.itemsize

    @property
    def level(self) -> int:
        """That of the innermost loop on which it depends, or 0."""
        return self.loops.bit_length()

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swap=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swap=True)
    __mod__ = _operator("rem")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lt__, __gt__ = _operator("lt", dtype=BOOL), _operator("lt", swap=True, dtype=BOOL)
    __le__, __ge__ = _operator("le", dtype=BOOL), _operator("le", swap=True, dtype=BOOL)
    equals, differs = _operator("eq", dtype=BOOL), _operator("ne", dtype=BOOL)
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")

    def __neg__(self) -> Value:
        return apply("neg", self) if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        return self if self.dtype.kind == "u" else apply("abs", self)


@dataclass
class Loop:
    """`while any lane's variables[0]: variables = updates`. The body does its own masking."""

    level: int
    variables: list[Value]
    starts: Sequence[Value]
    updates: Sequence[Value]
    once: bool  # a branch: the body runs once or not at all


class Graph:
    def __init__(self, always_unrolls: bool = True) -> None:
        self.always_unrolls = always_unrolls  # short arrays, even those of `not_unrolled`
        self.size = 0
        self.long_operations = 0
        self.rolled_shape: tuple[int, ...] | None = None  # a short one that counts as long for now
        self.open: list[Loop] = []  # the loops whose bodies are being built, outermost first
        self._loops = 0
        self._nodes: dict[tuple, Value] = {}

    def _create(self, op: str, dtype: np.dtype, args: tuple, detail: Any, loops: int) -> Value:
        self.size += 1
        require_at_most(_MAX_NODES, self.size, "scalar operations before folding")
        return Value(self, op, dtype, args, detail, loops, self.size)

    def node(
        self, op: str, dtype: np.dtype, args: tuple = (), detail: Any = None, size: int = 0
    ) -> Value:
        key = (op, dtype, args, detail, size)
        if (value := self._nodes.get(key)) is None:
            loops, indexed = 0, op == "index"
            for arg in args:
                loops |= arg.loops
                indexed |= arg.indexed
            value = self._nodes[key] = self._create(op, dtype, args, detail, loops)
            value.indexed, value.size = indexed and op not in SWEEPS, size
        return value

    def constant(self, number: Any, dtype: np.dtype) -> Value:
        number = np.asarray(number).astype(dtype)[()]
        key = (dtype, number.tobytes())  # tells −0 from 0, and finds NaN
        if (value := self._nodes.get(key)) is None:
            value = self._nodes[key] = self._create("constant", dtype, (), number, 0)
        return value

    def index(self, length: int, rank: int = 0) -> Value:
        """Every position along an axis. `rank` tells apart the axes of one array."""
        return self.node("index", INDEX, (), (length, rank))

    def loop(self, starts: Sequence[Value], body: Callable, once: bool = False) -> list[Value]:
        """The final variables of a `Loop`, whose updates are `body(*variables)`."""
        bit = 1 << self._loops
        self._loops += 1
        loop = Loop(bit.bit_length(), [], starts, (), once)
        for i, start in enumerate(starts):
            loop.variables.append(self._create("variable", start.dtype, (), (loop, i), bit))
            loop.variables[i].size = start.size
        self.open.append(loop)
        loop.updates = body(*loop.variables)
        self.open.pop()
        outer = 0
        for value in (*starts, *loop.updates):
            outer |= value.loops & ~bit
        node = self._create("loop", BOOL, (), loop, outer)
        return [
            x if x.size and new is old else self.node("result", x.dtype, (node,), i, x.size)
            for i, (x, old, new) in enumerate(zip(starts, loop.variables, loop.updates))
        ]

    def fori(self, trips: int, starts: Sequence[Value], body: Callable) -> list[Value]:
        """The result of `starts = body(i, *starts)` for each i below `trips`."""

        def counted(_: Value, i: Value, *others: Value) -> list[Value]:
            return [i + 1 < trips, i + 1, *body(i, *others)]

        zero = self.constant(0, INDEX)
        return self.loop([zero < trips, zero, *starts], counted)[2:]


def reachable(roots: Iterable[Value], edges: Callable[[Value], Iterable[Value]]) -> set[Value]:
    found, pending = set(), list(roots)
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += edges(value)
    return found


def apply(op: str, *args: Value, dtype: np.dtype | None = None) -> Value:
    """One machine operation. The result has the last operand's dtype unless told otherwise."""
    dtype = args[-1].dtype if dtype is None else dtype
    x, y = args[0], args[-1]
    if op in _COMMUTATIVE and (x.op == "constant", x.serial) > (y.op == "constant", y.serial):
        args = y, x
    return _simplify(op, dtype, args) or x.graph.node(op, dtype, args)


def call(function: Callable[..., Value], *args: Value) -> Value:
    """`function(*args)` as one node, so that a loop in it can serve each element of an array."""
    return args[0].graph.node("call", args[-1].dtype, args, function)


def select(mask: Value, yes: Value | float, no: Value | float) -> Value:
    """One of `yes` and `no` may be a Python number."""
    model = yes if isinstance(yes, Value) else no
    assert isinstance(model, Value)
    return apply("select", mask, model.like(yes), model.like(no))


def fma(x: Value, y: Value | float, z: Value | float) -> Value:
    """x y + z, rounded once."""
    return apply("fma", x, x.like(y), x.like(z)) if x.dtype.kind == "f" else x * y + z


def sqrt(x: Value) -> Value:
    return apply("sqrt", x)


def is_nan(x: Value, other: Value | None = None) -> Value:
    """Whether either is NaN, in one instruction."""
    return apply("unordered", x, other or x, dtype=BOOL)


def copy_sign(magnitude: Value, source: Value) -> Value:
    """`magnitude`, which must not be negative, with the sign of `source`."""
    return (magnitude.view("u") | (source.view("u") & (1 << source.width - 1))).view("f")


def extreme(op: str, values: Sequence[Value]) -> Value:
    """The "max" or the "min", or NaN if any value is."""
    if values[0].dtype.kind == "b":
        return pairwise(lambda x, y: x | y if op == "max" else x & y, values)
    if values[0].dtype.kind != "f":
        return pairwise(lambda x, y: apply(op, x, y), values)
    # The machine's instruction passes on a NaN in its last operand only, so constants go first.
    values = sorted(values, key=lambda x: x.op != "constant")
    best = pairwise(lambda x, y: select(x > y if op == "max" else x < y, x, y), values)
    maybe_nan = [x for x in values[:-1] if x.op != "constant" or np.isnan(x.detail)]
    pairs = [is_nan(*maybe_nan[i : i + 2]) for i in range(0, len(maybe_nan), 2)]
    return select(extreme("max", pairs), np.nan, best) if pairs else best


def maximum(x: Value, y: Value | float) -> Value:
    return extreme("max", [x, x.like(y)])


def minimum(x: Value, y: Value | float) -> Value:
    return extreme("min", [x, x.like(y)])


def clamp(low: Value | float, x: Value, high: Value | float) -> Value:
    return minimum(maximum(x, low), high)


def less(x: Value, y: Value) -> Value:
    return ~x & y if x.dtype == BOOL else x < y


def total_order(x: Value) -> Value:
    """An integer that sorts floats as −NaN < −∞ < −0 < 0 < ∞ < NaN."""
    if x.dtype.kind != "f":
        return x
    bits = x.view("i")
    return bits ^ ((bits >> x.width - 1) & np.iinfo(bits.dtype).max)


def convert(x: Value, dtype: np.dtype) -> Value:
    """Floats saturate on the way to integers, and NaN becomes 0."""
    if x.dtype == dtype:
        return x
    if dtype == BOOL:
        return x.differs(0)
    if x.dtype == BOOL:
        return select(x, x.graph.constant(1, dtype), 0)
    if x.dtype.kind != "f" or dtype.kind == "f":
        same_bits = "f" not in (x.dtype.kind, dtype.kind) and x.dtype.itemsize == dtype.itemsize
        return apply("bitcast" if same_bits else "convert", x, dtype=dtype)
    limits = np.iinfo(dtype)
    inside = apply("convert", maximum(x, float(limits.min)), dtype=dtype)
    return select(is_nan(x), 0, select(x >= float(limits.max), limits.max, inside))


def identity(op: str, dtype: np.dtype) -> Any:
    """The result of combining no elements."""
    if op not in ("max", "min"):
        return np.asarray({"mul": 1, "and": -1}.get(op, 0)).astype(dtype)[()]
    if dtype.kind == "f":
        return dtype.type(-np.inf if op == "max" else np.inf)
    return dtype.type(np.iinfo(dtype).min if op == "max" else np.iinfo(dtype).max)


def _simplify(op: str, dtype: np.dtype, args: tuple[Value, ...]) -> Value | None:
    """A cheaper value with the same bits, if there is one. Constants come last."""
    x, y = args[0], args[-1]
    if op == "select":
        return _simplify_select(*args)
    if op in ("bitcast", "convert") and x.dtype == dtype:
        return x
    if op == "bitcast" and x.op == "bitcast":
        return x.args[0].view(dtype.kind)
    if y.dtype.kind in "iu" and (simpler := _simplify_offsets(op, x, y)):
        return simpler
    if y.op != "constant":
        return None
    if op == "bitcast":
        return x.graph.constant(x.detail.view(dtype), dtype)
    if op in _NUMPY:
        if x.op == "constant":
            return _evaluate(op, dtype, args)
        if x.op == "select" and x.args[1].op == x.args[2].op == "constant":
            mask, *cases = x.args
            yes, no = (_evaluate(op, dtype, (case, y)) for case in cases)
            return select(mask, yes, no)
    return _simplify_identities(op, x, y)


def _simplify_offsets(op: str, x: Value, y: Value) -> Value | None:
    """Sums of integers, which shifted slices and windows pile up in their addresses."""
    if op == "eq" and x is y:
        return x.graph.constant(True, BOOL)
    if op not in ("add", "sub") or x.op == "constant":
        return None
    base, offset = split_constant(x)
    if y.op == "constant":
        unchanged = op == "add" and base is x
        return None if unchanged else base + x.like(_NUMPY[op](offset, y.detail))
    if op == "sub" and x.op == "add" and y in x.args:
        return x.args[x.args[0] is y]
    other, other_offset = split_constant(y)
    return x.like(offset - other_offset) if op == "sub" and other is base else None


def split_constant(x: Value) -> tuple[Value, Any]:
    if x.op == "add" and x.args[1].op == "constant":
        return x.args[0], x.args[1].detail
    return x, x.dtype.type(0)


def _evaluate(op: str, dtype: np.dtype, args: tuple[Value, ...]) -> Value:
    numbers = [arg.detail for arg in args]
    if op == "div" and dtype.kind != "f":
        number = (numbers[0] - np.fmod(*numbers)) // numbers[1]  # towards zero
    else:
        number = _NUMPY[op](*numbers)
    if dtype.kind == "f" and abs(number) < np.finfo(dtype).tiny:
        number *= 0  # kernels flush denormals
    return args[0].graph.constant(number, dtype)


def _simplify_identities(op: str, x: Value, y: Value) -> Value | None:
    number = y.detail
    if op in ("mul", "div") and number == 1:
        return x
    if y.dtype.kind == "f":
        halving = op == "div" and abs(np.frexp(number)[0]) == 0.5 and 1e-30 < abs(number) < 1e30
        return x * (1 / number) if halving else None
    if number == 0 and op in ("add", "sub", "or", "xor", "shl", "shr", "mul", "and"):
        return y if op in ("mul", "and") else x
    if ~number == 0 and op in ("and", "or"):
        return x if op == "and" else y
    if op == "xor" and x.op == "xor" and x.args[1] is y:
        return x.args[0]
    return None


def _simplify_select(mask: Value, yes: Value, no: Value) -> Value | None:
    if mask.op == "constant":
        return yes if mask.detail else no
    if yes is no:
        return yes
    if yes.dtype.kind == "b":
        if yes.op == "constant":
            return mask | no if yes.detail else ~mask & no
        if no.op == "constant":
            return ~mask | yes if no.detail else mask & yes
    if mask.op == "xor" and mask.args[1].op == "constant":
        return mask.graph.node("select", yes.dtype, (mask.args[0], no, yes))
    return None
