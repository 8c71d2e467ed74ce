"""A schedule's steps as instructions."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache, partial, reduce

import numpy as np

from .access import BLOCK, Access, Address
from .graph import BOOL, INDEX, Graph, Loop, Value, identity, reachable, split_constant
from .instructions import SCALAR, Lanes
from .schedule import Schedule, Sweep, operands_of


def emit(access: Access, schedule: Schedule, load: Callable) -> list[str]:
    """The names of the roots that are not memories. `load` gives those of the inputs."""
    if access.lanes.count > 1 and not access.along:
        return _Emitter(access, schedule, _varying(schedule)).run(load, vector=True)
    vectors = {value for value in schedule.live if value.indexed} if access.along else set()
    return _Emitter(access, schedule, vectors).run(load, vector=False)


def emit_run(access: Access) -> None:
    """Take `%run` to its end, in place, with `%column` of the scratch."""
    code, program = access.code, access.layout.program
    (running,) = emit(access, program.entry, code.load_scalar)
    with code.if_then(running):
        access.move(back=False)
        _, *scalars = emit(access, program.main, code.load_scalar)
        for location, scalar in zip(program.stores, scalars):
            code.store_scalar(location, scalar)
        access.move(back=True)


def _varying(schedule: Schedule) -> set[Value]:
    """What differs from run to run. The rest, such as a loop's counter, can stay scalars."""
    users: dict[Value, list[Value]] = defaultdict(list)
    sources = []
    for value in schedule.live:
        for operand in operands_of(value) if value.op != "loop" else ():
            users[operand].append(value)
        shared = value.op in ("buffer", "table") and value.detail.shared
        if value.op in ("load", "fold") or (value.size and not shared):
            sources.append(value)
    return reachable(sources, users.__getitem__)


@cache
def _subroutine(function: Callable, dtypes: tuple[np.dtype, ...]) -> Schedule:
    graph = Graph()
    with np.errstate(all="ignore"):
        return Schedule([function(*(graph.node("load", x, (), i) for i, x in enumerate(dtypes)))])


class _Emitter:
    """A value that is not among `vectors` is a scalar, and is broadcast once a vector needs it."""

    def __init__(self, access: Access, schedule: Schedule, vectors: set[Value]) -> None:
        self.access, self.code, self.lanes = access, access.code, access.lanes
        self.schedule, self.vectors = schedule, vectors
        self._names: dict[Value, str] = {}
        self._broadcasts: dict[Value, str | int] = {}  # a name, or the line reserved for it
        self._results: dict[Value, dict[int, str]] = {}
        self._first: str | None = None  # a sweep's index in the first lane of a vector along it

    def run(self, load: Callable, vector: bool) -> list[str]:
        for value in self.schedule.loads():
            self._define(value, load(value.detail))
        self._body(0)
        names = [self._name(root, vector) for root in self.schedule.roots if not root.size]
        self.code.using(self.lanes if vector else SCALAR)
        return names

    def _body(self, level: int) -> None:
        for step in self.schedule.bodies[level]:
            if isinstance(step, Sweep):
                self._sweep(step)
            elif step.op == "loop":
                self._results[step] = self._loop(step.detail)
            elif step.op == "write":
                self._write(step, step in self.vectors)
            elif step.op == "pack":
                self._pack(step)
            elif step.args and not step.size:
                self._define(step, self._value(step))

    def _value(self, value: Value) -> str:
        vector = value in self.vectors
        if value.op == "result":
            return self._results[value.args[0]][value.detail]
        if value.op == "read":
            memory, address = value.args
            at = self._address(address, vector)
            return self.access.read(self.schedule.slots[memory], at, vector)
        operands = [self._name(arg, vector) for arg in value.args]
        if value.op == "call":
            inner = _subroutine(value.detail, tuple(arg.dtype for arg in value.args))
            emitter = _Emitter(self.access, inner, inner.live if vector else set())
            return emitter.run(operands.__getitem__, vector)[0]
        code = self.code.using(self._lanes_of(value))
        return code.operation(value.op, value.args[-1].dtype, value.dtype, operands)

    def _write(self, step: Value, vector: bool, in_range: str | None = None) -> None:
        """`in_range` is false in the lanes of a sweep's last vector that are past its end."""
        address, value, mask = step.args[1:4]
        allowed = None if mask.op == "constant" else self._name(mask, vector)
        slot, at = self.schedule.slots[step], self._address(address, vector)
        if in_range and not (at.span == range(slot.size) and slot in self.access.layout.offsets):
            both = self.code.using(self.lanes)
            allowed = both.operation("and", mask.dtype, mask.dtype, [allowed or in_range, in_range])
        self.access.write(slot, at, self._name(value, vector), allowed, vector)

    def _pack(self, step: Value) -> None:
        vector = step in self.vectors
        for i, value in enumerate(step.args):
            at = self._address(step.graph.constant(i, INDEX), vector)
            name = self._name(value, vector)
            self.access.write(self.schedule.slots[step], at, name, None, vector)

    def _any(self, mask: Value, every_lane: bool = False, name: str | None = None) -> str:
        """Whether any lane is set, or every one."""
        name = name or self._name(mask, mask in self.vectors)
        code = self.code.using(self._lanes_of(mask))
        test = "eq {} {}, -1" if every_lane else "ne {} {}, 0"
        return code.let("icmp " + test.format(f"i{code.lanes.count}", code.lane_bits(name)))

    def _loop(self, loop: Loop) -> dict[int, str]:
        code, condition = self.code, loop.variables[0]
        body, after = code.fresh(), code.fresh()
        live = {x.detail[1]: x for x, _, _ in self.schedule.carried(loop) if not x.size}

        def jump(mask: Value) -> str:
            # The loop over steps ends when one lane stops, so that it needs no masks.
            name = self._name(mask, condition in self.vectors)
            taken = self._any(condition, loop is self.schedule.main_loop, name)
            code.emit(f"br i1 {taken}, label %{body}, label %{after}")
            return code.block

        starts = {i: self._name(loop.starts[i], x in self.vectors) for i, x in live.items()}
        changing = [i for i, x in live.items() if loop.updates[i] is not x]
        before = jump(loop.starts[0])
        code.start(body)
        top, inside = code.reserve(), starts | {i: f"%{code.fresh()}" for i in changing}
        for i, variable in live.items():
            self._define(variable, inside[i])
        if condition not in self.vectors:  # it holds whenever the body runs
            self._define(condition, "true", self.lanes.constant(np.True_))
        self._body(loop.level)
        updates = {i: self._name(loop.updates[i], live[i] in self.vectors) for i in changing}
        end = jump(loop.updates[0])
        phis = {
            i: f"phi {self._lanes_of(live[i]).type(live[i].dtype)} "
            f"[{starts[i]}, %{before}], [{updates[i]}, %{end}]"
            for i in changing
        }
        code.lines[top] = "\n".join(f"{inside[i]} = {phi}" for i, phi in phis.items())
        code.start(after)
        return starts | {i: code.let(phi) for i, phi in phis.items()}

    def _sweep(self, sweep: Sweep) -> None:
        guard = sweep.guard
        with self.code.if_then(self._any(guard)) if guard else nullcontext():
            folds = [_Accumulator(self.access, x) for x in sweep.roots if x.op == "fold"]
            starts = [("i32", "0"), *(fold.start() for fold in folds)]
            _, *totals = self.code.repeat(starts, partial(self._iteration, sweep, folds))
            for fold, total in zip(folds, totals):
                self._define(fold.root, fold.finish(total))

    def _iteration(self, sweep: Sweep, folds: Sequence, i: str, *totals: str) -> list[str]:
        code, access, lanes = self.code, self.access, self.lanes
        vector, index, in_range = lanes.count > 1, i, None
        if access.along:
            self._first, first = i, code.using(lanes).broadcast(INDEX, i)
            index = code.let(f"add {lanes.type(INDEX)} {first}, {lanes.iota('i32')}")
            if sweep.length % BLOCK:
                end = lanes.splat("i32", sweep.length)
                in_range = code.mask(code.let(f"icmp slt {lanes.type(INDEX)} {index}, {end}"))
        self._define(sweep.index, index)
        here = Address(i, None, range(sweep.length))
        for value in sweep.body:
            if value in sweep.reloaded:
                self._define(value, access.read(sweep.reloaded[value], here, value in self.vectors))
            elif value is not sweep.index:
                self._define(value, self._value(value))
        for value, slot in sweep.saved.items():
            access.write(slot, here, self._name(value, vector), None, vector)
        for root in sweep.roots:
            if root.op == "fill":
                self._write(root, vector, in_range)
        terms = [self._name(fold.root.args[0], vector) for fold in folds]
        updates = [fold.add(a, b, i, in_range) for fold, a, b in zip(folds, totals, terms)]
        following = code.let(f"add nuw nsw i32 {i}, {BLOCK if access.along else 1}")
        self._first = None
        again = code.let(f"icmp ult i32 {following}, {sweep.length}")
        if sweep.exits_early:
            undecided = [fold.is_undecided(total) for fold, total in zip(folds, updates)]
            either = reduce(lambda x, y: code.let(f"or i1 {x}, {y}"), undecided)
            again = code.let(f"and i1 {again}, {either}")
        return [again, following, *updates]

    def _lanes_of(self, value: Value) -> Lanes:
        return self.lanes if value in self.vectors else SCALAR

    def _define(self, value: Value, name: str, broadcast: str | None = None) -> None:
        self._names[value] = name
        if value not in self.vectors:
            self._broadcasts[value] = broadcast or self.code.reserve()

    def _name(self, value: Value, vector: bool) -> str:
        if value.op == "constant":
            return (self.lanes if vector else SCALAR).constant(value.detail)
        if value in self.vectors or not vector:
            return self._names[value]
        if isinstance(line := self._broadcasts[value], int):
            with self.code.rewriting(line):
                code = self.code.using(self.lanes)
                self._broadcasts[value] = code.broadcast(value.dtype, self._names[value])
        return str(self._broadcasts[value])

    def _address(self, value: Value, vector: bool) -> Address:
        scalar = self._in_first_lane(value) if value in self.vectors else self._name(value, False)
        lanes = self._name(value, True) if vector else None
        if value.op == "constant":
            return Address(scalar, lanes, range(value.detail, int(value.detail) + 1))
        base, shift = split_constant(value)
        span = range(shift, int(shift) + base.detail[0]) if base.op == "index" else None
        return Address(scalar, lanes, span)

    def _in_first_lane(self, value: Value) -> str | None:
        """Of a value that grows by 1 from lane to lane, or else None."""
        if self._first is None or value.op not in ("add", "sub"):
            return self._first if value.op == "index" else None
        moving, fixed = value.args[:: -1 if value.op == "add" and value.args[1].indexed else 1]
        start = None if fixed.indexed else self._in_first_lane(moving)
        return start and self.code.let(f"{value.op} i32 {start}, {self._name(fixed, False)}")


class _Accumulator:
    """The running total of a fold.

    Floats are summed in 16 interleaved parts that are then added in a tree, however wide the
    vectors are and whichever way they run. So every kernel rounds alike.
    """

    def __init__(self, access: Access, root: Value) -> None:
        self.access, self.root, self.lanes = access, root, access.lanes
        self.op, self.dtype, self.kind = root.detail, root.dtype, access.lanes.type(root.dtype)
        self._neutral = self.lanes.constant(identity(self.op, self.dtype))
        self._is_vector = self.lanes.count > 1
        # The parts are the lanes of a vector along the array. Without one they wait in scratch.
        in_parts = self.dtype.kind == "f" and self.op in ("add", "mul") and not access.along
        self._parts = access.layout.partial_sums[root] if in_parts else None

    def start(self) -> tuple[str, str]:
        if self._parts:
            for i in range(BLOCK):
                self.access.write(self._parts, _part(i), self._neutral, None, self._is_vector)
        return self.kind, self._neutral

    def add(self, total: str, term: str, index: str, in_range: str | None) -> str:
        code = self.access.code.using(self.lanes)
        if in_range:
            term = code.operation("select", self.dtype, self.dtype, [in_range, term, self._neutral])
        if not self._parts:
            return self._combined(total, term)
        at = _part(code.let(f"and i32 {index}, {BLOCK - 1}"))
        part = self._combined(self.access.read(self._parts, at, self._is_vector), term)
        self.access.write(self._parts, at, part, None, self._is_vector)
        return total

    def is_undecided(self, total: str) -> str:
        """Whether later terms could still change an "and" or an "or" of booleans, in some run."""
        code, kind = self.access.code.using(self.lanes), f"i{self.lanes.count}"
        neutral = -1 if self.op == "and" else 0
        test = f"eq {kind} {neutral}" if self.access.along else f"ne {kind} {~neutral}"
        return code.let(f"icmp {test}, {code.lane_bits(total)}")

    def finish(self, total: str) -> str:
        if self._parts:
            parts = [self.access.read(self._parts, _part(i), self._is_vector) for i in range(BLOCK)]
            while half := len(parts) // 2:
                parts = list(map(self._combined, parts[:half], parts[half:]))
            return parts[0]
        if not self.access.along:
            return total
        code, half = self.access.code, BLOCK
        while half := half // 2:
            order = [i + half if i < half else "undef" for i in range(BLOCK)]
            total = self._combined(total, code.shuffle(self.kind, total, "undef", order))
        first = code.let(f"extractelement {self.kind} {total}, i32 0")
        mask = self.lanes.element(BOOL)
        return code.let(f"icmp ne {mask} {first}, 0") if self.dtype == BOOL else first

    def _combined(self, total: str, term: str) -> str:
        code, dtype = self.access.code.using(self.lanes), self.dtype
        if dtype.kind != "f" or self.op in ("add", "mul"):
            return code.operation(self.op, dtype, dtype, [total, term])
        wins = code.operation("lt", dtype, BOOL, [total, term][:: 1 if self.op == "max" else -1])
        return code.operation("select", dtype, dtype, [wins, term, total])


def _part(i: object) -> Address:
    return Address(str(i), None, range(BLOCK))
