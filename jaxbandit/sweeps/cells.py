"""The cells of a sweep: what each one holds, and the key that names its numbers.

Equal keys mean equal numbers. Users' stores rest on them, so how a key is made never changes.
"""

import functools
import hashlib
import json
import uuid
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbandit.core.arrays import COUNT, MAX_COUNT, float_dtype
from jaxbandit.core.errors import name_of
from jaxbandit.core.lanes import separated
from jaxbandit.core.precision import in_float64, needs_float64, using_64_bits
from jaxbandit.core.records import Record, numeric_fields
from jaxbandit.engine.leaps.choice import jobs_of, leaps_for, needs_wide_counts
from jaxbandit.engine.user_code import Usage
from jaxbandit.environments.changing import checked_any_problem
from jaxbandit.families.base import checked_problem
from jaxbandit.identification.strategy import checked_strategy
from jaxbandit.policies.policy import Policy, checked_policy
from jaxbandit.random import streams
from jaxbandit.solvers.questions import BeatsControl, question_for
from jaxbandit.sweeps.collector import KEY
from jaxbandit.sweeps.request import Request, Source, at_point, noting, require_single
from jaxbandit.sweeps.revisions import cell_revisions, record_revisions
from jaxbandit.user_code.compiled import users_code
from jaxbandit.user_code.digests import fingerprint, parts_of, without_later_defaults

# The warning of what has changed compares these by digests, since attributes say too little.
COMPARED_BY_DIGEST = ("record", "delay", "question")


def numerics() -> dict[str, Any]:
    """What decides the numbers, besides the arguments."""
    return {"precision": str(float_dtype()), "stream_version": streams.STREAM_VERSION}


class Code(NamedTuple):
    """The user's code in a call, known by its trace."""

    names: str  # of the classes and functions
    digest: str
    is_whole: bool  # whether the trace shows all that the code does; if not, the digest is random
    calls_back: bool


def code_of(problem: Any, policy: Any, arguments: dict[str, Any]) -> Code | None:
    """None if the call runs only built-ins."""
    usage = Usage.of_call(problem, policy, arguments)
    if not (code := users_code(usage)):
        return None
    if "exact" in arguments or needs_wide_counts(problem, policy, arguments):
        with using_64_bits():
            trace = in_float64(usage).trace()
    else:
        trace = usage.trace()
    names = " or ".join(dict.fromkeys(map(name_of, code)))
    if trace.digest is None or trace.callbacks:
        return Code(names, uuid.uuid4().hex, False, calls_back=trace.digest is not None)
    return Code(names, trace.digest, True, False)


class Form(NamedTuple):
    """Records that differ only in their numbers. They share a compilation."""

    example: Any
    joined: Callable[[list, list], Any]  # makes a record from its numbers and its data
    row: np.dtype  # one field for each numeric field
    structure: str  # the fingerprint of all but the numbers
    revisions: tuple[str, ...]
    digest: bytes


class Table:
    """Many problems or policies, kept as rows of numbers under the few forms that they take.

    So a long grid takes no more room than its result. Equal data, which are the contents of
    `parameters()` fields, are held once.
    """

    def __init__(self, checked: Callable[[Any], Any]) -> None:
        self._checked = checked
        self.forms: list[Form] = []
        self._data: list[list] = []
        self._form_numbers: dict[tuple, int] = {}
        self._data_numbers: dict[tuple, int] = {}
        # For each entry: its form, its data, its numbers, and those of them that enter a key.
        self.form_of: list[int] = []
        self.data_of: list[int] = []
        self._rows: list[bytes] = []
        self.keyed_numbers: list[bytes] = []

    def add(self, record: Any) -> int:
        """Returns the number of the new entry."""
        if not isinstance(record, Record):
            self._checked(record)
        own, shared, joined = separated(record)
        own = [np.asarray(leaf) for leaf in own]
        keyed, revisions = without_later_defaults(record), record_revisions(record)
        keyed_own, keyed_shared = (own, shared) if keyed is record else separated(keyed)[:2]

        arrays = jax.tree.leaves(keyed_shared)
        digest = fingerprint(arrays).encode() if arrays else b""
        data = self._data_numbers.setdefault((digest, jax.tree.structure(shared)), len(self._data))
        if data == len(self._data):
            self._data.append(shared)

        shapes = ((leaf.dtype, leaf.shape) for leaf in (*own, *jax.tree.leaves(shared)))
        layout = (jax.tree.structure((record, keyed is record or keyed)), revisions, *shapes)
        form = self._form_numbers.setdefault(layout, len(self.forms))
        if form == len(self.forms):
            example = self._checked(joined(own, self._data[data]))
            require_single(example, "policy" if isinstance(example, Policy) else "problem")
            structure = fingerprint(jax.tree.map(lambda _: 0, keyed))
            in_keys = _digest([structure, _row_type(keyed).descr, *revisions])
            row = _row_type(record)
            self.forms.append(Form(example, joined, row, structure, revisions, in_keys))

        self.form_of.append(form)
        self.data_of.append(data)
        self._rows.append(b"".join(leaf.tobytes() for leaf in own))
        self.keyed_numbers.append(b"".join(np.asarray(x).tobytes() for x in keyed_own) + digest)
        return len(self._rows) - 1

    def form(self, entry: int) -> Form:
        return self.forms[self.form_of[entry]]

    def stacked(self, entries: np.ndarray) -> Any:
        """Entries of one form and one set of data, as a record with one batch axis."""
        form, data = self.form(entries[0]), self._data[self.data_of[entries[0]]]
        rows = np.ndarray(len(entries), form.row, b"".join(self._rows[x] for x in entries))
        return form.joined([rows[name].copy() for name in form.row.names or ()], data)


def _row_type(record: Record) -> np.dtype:
    # Stacked, one number for all the arms must not be read as one number for each.
    return np.dtype(
        [
            (f"leaf_{number}", np.asarray(leaf).dtype, np.shape(leaf) or (1,) * len(axes))
            for number, (_, leaf, axes) in enumerate(numeric_fields(record))
        ]
    )


class Cells:
    """Calls the user's functions, once for each combination of the axes that they name.

    Cells are numbered over the policies and then the grid. `problem_of`, `policy_of` and `call_of`
    give each one's entries in `problems`, `policies` and `calls`. `pair_of` numbers the pairs of
    a problem's form and a policy's. Cells of one kind, in `kind_of`, also have one form of call, so
    they run the same code. `leaps` says which cells leap, and `is_long` which may have to be
    refused for their length.

    Those that run in float64 take entries that have the given digits. `is_widened` is true where
    only their 64-bit counts ask for that, and not their problem.
    """

    def __init__(self, request: Request) -> None:
        self.request, size = request, request.task.size
        problem_check = checked_any_problem if size == "horizon" else checked_problem
        self.problems = Table(problem_check)
        self.policies = Table(checked_strategy if size == "delta" else checked_policy)
        self._shown: dict[Source, str] = {}  # the first record of each
        self._add_entries()
        self.instance_of = self.risk_of = self._by_cell(0)
        if not request.shared.get("common_noise", True) and request.problem.axes:
            self.instance_of = self._by_cell(self._over(request.problem.axes, _instance_number))
        if request.deltas is not None:
            risks = np.arange(len(request.deltas)).reshape(request.shape_over(["delta"]))
            self.risk_of = self._by_cell(risks)

        self.pair_of = self._pairs()
        kinds = self.pair_of * len(self.calls) + _call_forms(self.calls)[self.call_of]
        kinds = 4 * kinds + 2 * self.leaps + self._has_wide_counts
        _, firsts, self.kind_of = np.unique(kinds, return_index=True, return_inverse=True)
        examples = [self.example(cell) for cell in firsts]
        self.codes = [code_of(*example) for example in examples]
        self._revisions = [cell_revisions(request.task, *example[:2]) for example in examples]

    def _add_entries(self) -> None:
        request, calls = self.request, self.request.calls
        are_long = [request.task.is_long(request.shared | call) for call in calls]
        is_fine: dict[int, bool] = {}  # by a problem's entry: whether it needs float64
        has_long = any(are_long) or request.task.is_exact

        def add(table: Table, record: Any, twice: bool) -> int:
            entry = table.add(record)
            if twice:  # the next entry has the given digits
                table.add(in_float64(record))
            return entry

        def add_problem(record: Any) -> int:
            needs = needs_float64(record)
            entry = add(self.problems, in_float64(record) if needs else record, has_long)
            is_fine[entry] = needs
            return entry

        self.problem_of = self._by_cell(self._build(request.problem, add_problem))
        fine = np.isin(self.problem_of, [entry for entry, needs in is_fine.items() if needs])
        may_be_wide = has_long or bool(fine.any())
        add_policy = functools.partial(add, self.policies, twice=may_be_wide)
        entries = np.broadcast_arrays(*(self._build(x, add_policy) for x in request.policies))
        self.policy_of = self._by_cell(np.stack(entries))
        self.calls = [*calls, *map(in_float64, calls if may_be_wide else [])]
        self.call_of = self._by_cell(request.call_of)
        self.is_long = np.take(are_long, self.call_of)

        self.leaps, self._has_wide_counts = self._leaping()
        self.is_widened = self._has_wide_counts & ~fine
        wide = self._has_wide_counts | fine
        self.problem_of += self.is_widened
        self.policy_of += wide
        self.call_of += wide * COUNT(len(calls))

    def _leaping(self) -> np.ndarray:
        """Which cells leap, and which have 64-bit counts. Their forms and calls decide that."""
        found, long = np.zeros((2, len(self.call_of)), bool), np.flatnonzero(self.is_long)
        cases = (self._pairs() * len(self.calls) + self.call_of)[long]
        _, firsts, case_of = np.unique(cases, return_index=True, return_inverse=True)

        def decided(cell: int) -> tuple[bool, bool]:
            with noting(self.title(cell)):
                (job,) = jobs_of(*(call := self.example(cell)))
                return leaps_for(job)[0] is not None, needs_wide_counts(*call)

        found[:, long] = np.reshape([*map(decided, long[firsts])], (-1, 2))[case_of].T
        found[1] |= self.request.task.is_exact
        return found

    def _pairs(self) -> np.ndarray:
        of_policy = np.take(self.policies.form_of, self.policy_of) * len(self.problems.forms)
        return of_policy + np.take(self.problems.form_of, self.problem_of)

    def arguments(self, cell: int) -> dict[str, Any]:
        """Those of a cell's call, with all the sweep's risks."""
        risks = {} if self.request.deltas is None else {"delta": self.request.deltas}
        obstacle = self.request.task.obstacle(self.policies.form(self.policy_of[cell]).example)
        return self.request.shared | self.calls[self.call_of[cell]] | risks | obstacle

    def code(self, cell: int) -> Code | None:
        return self.codes[self.kind_of[cell]]

    def example(self, cell: int) -> tuple[Any, Any, dict[str, Any]]:
        """A problem, a policy and arguments of a cell's kind."""
        problem, policy = self.problem_of[cell], self.policy_of[cell]
        forms = self.problems.form(problem), self.policies.form(policy)
        return forms[0].example, forms[1].example, self.arguments(cell)

    def stacked(self, cells: np.ndarray) -> tuple[Any, Any, dict[str, Any]]:
        """The batch of problems, that of policies, and the arguments of one call's cells."""
        problem = self.problems.stacked(self.problem_of[cells])
        return problem, self.policies.stacked(self.policy_of[cells]), self.arguments(cells[0])

    def keys(self) -> np.ndarray:
        """Each cell's key. A sweep reuses the stored cell of that key, whichever sweep made it.

        A key is a digest of the problem and the policy (their classes, numbers and data), the
        call's arguments, the cell's risk and its noise, the `numerics`, the trace of the user's own
        code, and the `revisions` that apply. Labels and arms' names are no part of it, except that
        without common noise the problem's labels choose its noise. In place of the argument `leap`
        it has a mark if the cell does leap.

        A cell is computed again if any of those has changed; if its code calls back into Python or
        has no digest; if its file is damaged, or lacks the runs that the sweep keeps; or if
        `revisions.usable_cells` finds its stored averages wrong.
        """
        request, problems, policies = self.request, self.problems, self.policies
        fixed = _keyed({"observe": None, **request.shared}) | numerics()
        fixed.pop("leap", None)
        fixed |= {"rare": request.task.name} if request.task.is_rare else {}

        @functools.cache
        def call_digest(call: int, form: int) -> bytes:
            arguments = _with_numbered_control(self.calls[call], problems.forms[form].example)
            return _digest(_keyed(arguments) | fixed)

        ends = [
            "".join([code.digest if code else "", *revisions]).encode()
            for code, revisions in zip(self.codes, self._revisions)
        ]
        deltas = [0.0] if request.deltas is None else request.deltas.tolist()
        columns = self.problem_of, self.policy_of, self.call_of, self.instance_of, self.risk_of
        keys = np.empty(len(self.kind_of), KEY)
        for cell, (problem, policy, call, instance, risk) in enumerate(zip(*columns)):
            parts = (
                call_digest(call, problems.form_of[problem]),
                problems.form(problem).digest + problems.keyed_numbers[problem],
                policies.form(policy).digest + policies.keyed_numbers[policy],
                f"{instance} {deltas[risk]}".encode(),
                ends[self.kind_of[cell]],
                b" leaps" if self.leaps[cell] else b"",
            )
            keys[cell] = hashlib.sha256(b"".join(parts)).hexdigest()[: KEY.itemsize]
        return keys

    def sources(self, cells: Any) -> dict[str, Any]:
        """Short digests of the parts of one call's keys, to tell later what changed."""

        def source(table: Table, entries: np.ndarray, revisions: tuple = ()) -> dict[str, Any]:
            form = table.form(entries[0])
            return {
                "code": form.structure[:8],
                "numbers": [zlib.crc32(table.keyed_numbers[entry]) for entry in entries],
                "revisions": [*form.revisions, *revisions],
            }

        kind, call = self.kind_of[cells[0]], _keyed({"observe": None} | self.arguments(cells[0]))
        return {
            **{name: _digest(call.get(name)).hex()[:8] for name in COMPARED_BY_DIGEST},
            "observe": {"code": call["observe"][:8], "numbers": [0] * len(cells), "revisions": []},
            "leaps": bool(self.leaps[cells[0]]),
            "trace": (code := self.code(cells[0])) and code.digest[:8],
            "problem": source(self.problems, self.problem_of[cells]),
            "policy": source(self.policies, self.policy_of[cells], self._revisions[kind]),
        }

    def labels(self, cells: Any) -> dict[str, list]:
        request = self.request
        axes = {"policy": request.policy_axis, **{dim: request.axes[dim] for dim in request.dims}}
        indices = np.unravel_index(cells, request.shape)
        return {dim: axes[dim].labels[index].tolist() for dim, index in zip(axes, indices)}

    def policy_title(self, cell: int) -> str:
        return f"policy {self.labels([cell])['policy'][0]!r}"

    def title(self, cell: int) -> str:
        point = {dim: x for dim, (x,) in self.labels([cell]).items() if dim != "policy"}
        return self.policy_title(cell) + at_point(point)

    def description(self) -> dict[str, Any]:
        """All that a Dataset needs besides its cells, as JSON values."""
        request = self.request
        return {
            "axes": [
                {"name": name, "dtype": axis.labels.dtype.name, "labels": axis.labels.tolist()}
                for name, axis in {"policy": request.policy_axis, **request.axes}.items()
            ],
            "times": None if request.times is None else request.times.tolist(),
            "keep_runs": request.keep_runs,
            "attributes": self._attributes(),
            **self._arm_names(),
        }

    def _attributes(self) -> dict[str, Any]:
        request = self.request
        same = {n: x for n, x in self.calls[0].items() if n not in (*request.dims, "record")}
        fixed = request.shared | same
        if "seed" in fixed and isinstance(request.seed, int | np.integer):
            fixed["seed"] = request.seed
        for name, source in request.sources.items():
            if source.axes and name not in request.dims:
                first = f", first {fixed[name]!r}" if name in fixed else ""
                fixed[name] = f"a function of {' and '.join(source.axes)}{first}"
        if "engine" in fixed:
            fixed["engine_requested"] = fixed.pop("engine")
        families = {type(form.example).__name__ for form in self.problems.forms}
        labelled = zip(request.policy_axis.labels.tolist(), request.policies)
        return {
            "task": request.task.name,
            **{name: _attribute(value) for name, value in fixed.items()},
            **numerics() | ({"precision": "float64"} if request.task.is_exact else {}),
            "family": ", ".join(sorted(families)),
            "problem": self._shown[request.problem],
            "policies": json.dumps({label: self._shown[source] for label, source in labelled}),
        }

    def _arm_names(self) -> dict[str, Any]:
        """Over the arms, and over the axes along which they differ."""
        examples = [form.example for form in self.problems.forms]
        # A user's own field called `names` is left alone.
        found = [() if "names" in x.__dataclass_fields__ else x.names or () for x in examples]
        if not any(found):
            return {}
        arms = max(example.arms for example in examples)
        table = np.array([[*names, *[""] * (arms - len(names))] for names in found], object)
        forms = np.take(self.problems.form_of, self.problem_of.reshape(self.request.shape)[0])
        values, dims = table[forms], [*self.request.dims]
        for axis in reversed(range(len(dims))):
            if np.all(values == values.take([0], axis)):
                values = values.take(0, axis)
                del dims[axis]
        return {"arm_names": {"dims": [*dims, "arm"], "values": values.tolist()}}

    def _build(self, source: Source, add: Callable[[Any], int]) -> np.ndarray:
        """A table's entries over the grid."""

        def entry(point: dict[str, Any]) -> int:
            with noting(source.title + at_point(point)):
                number = add(record := source.at(point))
            if source not in self._shown:
                self._shown[source] = f"{record!r}{at_point(point)}"
            return number

        return self._over(source.axes, entry)

    def _over(self, axes: list[str], function: Callable[[dict], int]) -> np.ndarray:
        found = np.fromiter(map(function, self.request.points(axes)), COUNT)
        return found.reshape(self.request.shape_over(axes))

    def _by_cell(self, over_grid: Any) -> np.ndarray:
        return np.broadcast_to(over_grid, self.request.shape).astype(COUNT).ravel()


def _call_forms(calls: list[dict[str, Any]]) -> np.ndarray:
    """Calls of one form give the user's code one trace, and suit the same policies."""
    least_budget = min(call.get("budget", 0) for call in calls)
    numbers, forms = dict[tuple, int](), []
    for call in calls:
        leaves, structure = jax.tree.flatten([x for x in call.values() if isinstance(x, Record)])
        is_late = call["feedback_every"] > 1, "delay" in call
        form = (is_late, bool(call.get("tolerance")), call.get("budget") == least_budget, structure)
        forms.append(numbers.setdefault((*form, *map(jax.typeof, leaves)), len(numbers)))
    return np.array(forms)


def _keyed(arguments: dict[str, Any]) -> dict[str, Any]:
    """With digests in place of records and functions."""
    keyed = dict(arguments)
    for name, value in arguments.items():
        if isinstance(value, Record):
            keyed[name] = fingerprint((*parts_of(value), *record_revisions(value)))
        elif value is None or callable(value):
            keyed[name] = fingerprint(value)
    return keyed


def _with_numbered_control(call: dict[str, Any], problem: Any) -> dict[str, Any]:
    """Names are no part of a key, so a control enters it by its number. Arm 0 is the default."""
    if type(call.get("question")) is not BeatsControl:
        return call
    question: Any = question_for(problem, call["question"])
    return call | {"question": question if question.control else BeatsControl()}


def _instance_number(point: dict[str, Any]) -> int:
    """From the labels and not the position, so that a cell keeps its noise in a longer grid."""
    labels = {n: int(x) if isinstance(x, float) and x.is_integer() else x for n, x in point.items()}
    return int.from_bytes(_digest(labels)[:4]) & MAX_COUNT


def _attribute(value: Any) -> Any:
    """As netCDF can hold it."""
    if isinstance(value, Record):
        return repr(value)
    if callable(value):
        return name_of(value)
    return int(value) if isinstance(value, bool) else np.asarray(value).tolist()


def _digest(value: Any) -> bytes:
    text = json.dumps(value, sort_keys=True, default=lambda array: array.tolist())
    return hashlib.sha256(text.encode()).digest()
