"""Drop dead code, hoist each operation out of all the loops that it can leave, and order them.

Scalars go first, so that as many fills and folds as possible become ready together and share a
sweep. A step that changes a memory waits for all that read the old one, and then takes over its
slot. Only if those readers in turn wait for it does it work on a copy.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from .graph import BOOL, SWEEPS, Loop, Value, reachable
from .memory import Buffer, Table, indexed, is_costly, read

_FREE = {"constant", "variable", "result", "loop", "load", "bitcast", "index"}
_CHEAP_SEARCH = 20  # operations, on which a test in each iteration would cost more than it saves


@dataclass(eq=False)
class Slot:
    """The storage of a memory."""

    dtype: np.dtype
    size: int
    source: Buffer | Table | None = None  # None for scratch

    @property
    def shared(self) -> bool:
        return self.source is not None and self.source.shared


class Sweep:
    """One loop over an index, for all the fills and folds that can share it.

    `earlier` has the sweep that first computed each formula. This one adds its own.
    """

    def __init__(self, roots: Sequence[Value], earlier: dict[Value, "Sweep"]) -> None:
        self.roots, self.index = roots, roots[0].args[-1]
        self.length: int = self.index.detail[0]
        self.saved: dict[Value, Slot] = {}  # what it stores for later sweeps
        formulas = [arg for root in roots for arg in root.args]
        stored = {x: sweep.saved[x] for x, sweep in earlier.items() if x in sweep.saved}
        for value in indexed(formulas, earlier):
            if value in earlier and value not in stored and is_costly(value, stored):
                stored[value] = earlier[value].saved[value] = Slot(value.dtype, self.length)
        self.body = indexed(formulas, stored)
        self.reloaded = {value: stored[value] for value in self.body if value in stored}
        for value in self.body:
            earlier.setdefault(value, self)

    @property
    def exits_early(self) -> bool:
        """Whether it only asks "all" or "any" of costly tests, and so can stop once it knows."""
        asks = all(x.dtype == BOOL and x.detail in ("and", "or") for x in self.roots)
        return asks and not self.saved and len(self.body) > _CHEAP_SEARCH

    @property
    def guard(self) -> Value | None:
        """A mask without which the whole sweep does nothing."""
        masks = {root.args[3] if root.op == "fill" else None for root in self.roots}
        mask = masks.pop()
        useful = mask and not (masks or self.saved or mask.indexed or mask.op == "constant")
        return mask if useful else None


def operands_of(value: Value) -> Sequence[Value]:
    """With those that reach it through a loop."""
    if value.op == "loop":
        return value.detail.variables[:1]
    if value.op == "result":
        return value.args[0], value.args[0].detail.variables[value.detail]
    if value.op == "variable":
        loop, i = value.detail
        return loop.starts[i], loop.updates[i]
    return value.args


class Schedule:
    """The steps that `roots` need. A loop or a sweep is one step of the body that holds it."""

    def __init__(self, roots: Sequence[Value], main_loop: Loop | None = None) -> None:
        self.roots, self.main_loop, self.live = roots, main_loop, reachable(roots, operands_of)
        self.members: dict[int, list[Value]] = defaultdict(list)  # by loop level; 0 is outside all
        for value in sorted(self.live, key=lambda value: value.serial):
            if not value.indexed:
                self.members[value.level].append(value)
        given = (value for value in self.members[0] if value.op in ("buffer", "table"))
        self.slots = {value: Slot(value.dtype, value.size, value.detail) for value in given}
        self.bodies: dict[int, list[Value | Sweep]] = defaultdict(list)  # the members, in order
        self._captured: dict[int, set[Value]] = {}
        if any(value.size or value.indexed for value in self.live):
            _ListScheduler(self, None, {}).run()
            self.live.update(*(sweep.body for sweep in self.sweeps()))  # it may have added copies
        else:  # without memory, the order of creation will do
            self.bodies.update({level: list(steps) for level, steps in self.members.items()})

    def loads(self) -> list[Value]:
        return [value for value in self.members[0] if value.op == "load"]

    def sweeps(self, hoisted: bool = True) -> Iterator[Sweep]:
        bodies = (body for level, body in self.bodies.items() if hoisted or level)
        return (step for body in bodies for step in body if isinstance(step, Sweep))

    def operations(self, hoisted: bool = True) -> int:
        return sum(v.op not in _FREE and (hoisted or v.loops > 0) for v in self.live)

    def carried(self, loop: Loop) -> list[tuple[Value, Value, Value]]:
        """Each live variable, with its start and its update."""
        rows = zip(loop.variables, loop.starts, loop.updates)
        return [row for row in rows if row[0] in self.live]

    def dependencies(self, step: Value) -> set[Value]:
        if step.op == "loop":
            return self.captured(step.detail) | {start for _, start, _ in self.carried(step.detail)}
        formulas = indexed(step.args) if step.op in SWEEPS else ()
        return {arg for value in (step, *formulas) for arg in value.args if not arg.indexed}

    def captured(self, loop: Loop) -> set[Value]:
        """What a loop's body reads from outside."""
        if loop.level not in self._captured:
            used = {update for _, _, update in self.carried(loop)}
            used.update(*map(self.dependencies, self.members[loop.level]))
            self._captured[loop.level] = {x for x in used if x.level < loop.level}
        return self._captured[loop.level]


class _ListScheduler:
    """Orders the steps of one loop's body, and gives their memories slots."""

    def __init__(self, schedule: Schedule, loop: Loop | None, earlier: dict[Value, Sweep]) -> None:
        self.schedule, self.slots, self.earlier = schedule, schedule.slots, dict(earlier)
        level, self.carried = (loop.level, schedule.carried(loop)) if loop else (0, [])
        members, self.body = schedule.members[level], schedule.bodies[level]
        self.unplaced = set(members)
        self.users: dict[Value, list[Value]] = defaultdict(list)
        self.missing: dict[Value, int] = {}  # how many of a step's dependencies are unplaced
        for step in members:
            needed = schedule.dependencies(step) & self.unplaced
            self.missing[step] = len(needed)
            for value in needed:
                self.users[value].append(step)
        self.ready = [(step.serial, step) for step in members if not self.missing[step]]
        self.waiting: list[Value] = []  # ready too, but sweeps or changes of memory

    def run(self) -> None:
        while self.ready or self.waiting:
            if self.ready:
                self._admit(heapq.heappop(self.ready)[1])
            elif free := [x for x in self.waiting if x.op not in SWEEPS and self._is_free(x, [x])]:
                self._place(free[:1])
            elif group := self._next_sweep():
                self._place(group)
            else:
                self._break_cycle()
        for variable, _, update in self.carried:
            if variable.size and self.slots[update] is not self.slots[variable]:
                self._copy(update, self.slots[variable])

    def _admit(self, step: Value) -> None:
        for new, old in self._changes(step):
            if old.op == "alloc":
                self._new_slot(new)
            elif self._must_keep(old, step) or self._reads_overwritten(step, new, old):
                self._copy(old, self._new_slot(new))
        if step.op in SWEEPS or self._changes(step):
            self.waiting.append(step)
        else:
            self._place([step])

    def _changes(self, step: Value) -> list[tuple[Value, Value]]:
        """Each memory that a step makes and that has no slot yet, with the one it is made from."""
        pairs = [(step, step.args[0])] if step.op in ("write", "fill") else []
        if step.op == "loop":
            rows = self.schedule.carried(step.detail)
            pairs = [(x, start) for x, start, update in rows if x.size and update is not x]
        return pairs and [(new, old) for new, old in pairs if new not in self.slots]

    def _must_keep(self, memory: Value, step: Value) -> bool:
        """The caller's arrays change only as the state, and a loop must spare what outlives it."""
        if any(update is memory for _, _, update in self.carried):
            return True
        if memory.op in ("buffer", "table"):
            return step.op != "loop" or step.detail is not self.schedule.main_loop
        return memory.level != step.level

    def _reads_overwritten(self, step: Value, new: Value, old: Value) -> bool:
        """Whether the step could read an element of `old` after making `new` has changed it."""
        if step.op == "loop":
            others = (start for x, start, _ in self.schedule.carried(step.detail) if x is not new)
            return old in self.schedule.captured(step.detail) or old in others
        if step is not new and step.args[0] is old:
            return True
        reads = (value for value in indexed(step.args) if value.op == "read")
        return any(x.args[0] is old and x.args[1] is not new.args[1] for x in reads)

    def _readers(self, memory: Value, step: Value) -> list[Value]:
        return [user for user in self.users[memory] if user in self.unplaced and user is not step]

    def _is_free(self, step: Value, together: list[Value]) -> bool:
        """A sweep reads each element before it writes there, so its roots may read each other's."""
        return all(
            reader in together and not self._reads_overwritten(reader, new, old)
            for new, old in self._changes(step)
            for reader in self._readers(old, step)
        )

    def _next_sweep(self) -> list[Value]:
        roots = sorted((x for x in self.waiting if x.op in SWEEPS), key=lambda x: x.serial)
        for index in dict.fromkeys(root.args[-1] for root in roots):
            group = [root for root in roots if root.args[-1] is index]
            while len(free := [root for root in group if self._is_free(root, group)]) < len(group):
                group = free
            if group:
                return group
        return []

    def _break_cycle(self) -> None:
        """Copy a memory that is read after it has changed; failing that, the smallest."""
        choices = []
        for step in self.waiting:
            later = reachable(self.users[step], self.users.__getitem__)
            for new, old in self._changes(step):
                if readers := self._readers(old, step):
                    choices.append((later.isdisjoint(readers), old.size, new, old))
        *_, new, old = min(choices, key=lambda choice: choice[:2])
        self._copy(old, self._new_slot(new))

    def _new_slot(self, memory: Value) -> Slot:
        self.slots[memory] = Slot(memory.dtype, memory.size)
        return self.slots[memory]

    def _copy(self, memory: Value, slot: Slot) -> None:
        graph, index = memory.graph, memory.graph.index(memory.size)
        args = memory, index, read(memory, index), graph.constant(True, BOOL), index
        copy = graph.node("fill", memory.dtype, args, slot, memory.size)
        self.slots[copy] = slot
        self.body.append(Sweep([copy], {}))

    def _place(self, group: list[Value]) -> None:
        for step in group:
            self.slots.update({new: self.slots[old] for new, old in self._changes(step)})
            if step.op == "pack":
                self._new_slot(step)
            elif step.op == "result" and step.size:
                self.slots[step] = self.slots[step.args[0].detail.variables[step.detail]]
            elif step.op == "loop":
                self._enter(step.detail)
            self.unplaced.remove(step)
            for user in self.users[step]:
                self.missing[user] -= 1
                if not self.missing[user]:
                    heapq.heappush(self.ready, (user.serial, user))
        self.waiting = [step for step in self.waiting if step in self.unplaced]
        self.body.append(Sweep(group, self.earlier) if group[0].op in SWEEPS else group[0])

    def _enter(self, loop: Loop) -> None:
        for variable, start, update in self.schedule.carried(loop):
            if variable.size and update is variable:
                self.slots[variable] = self.slots.get(start) or self._new_slot(start)
        _ListScheduler(self.schedule, loop, self.earlier).run()
