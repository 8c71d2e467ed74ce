"""The cells of a sweep: what each one holds, and the key that names its numbers."""

import functools
import hashlib
import json
import zlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxbandit.core.arrays import COUNT, MAX_COUNT
from jaxbandit.core.precision import in_float64, needs_float64
from jaxbandit.core.records import Record
from jaxbandit.environments.base import Problem, checked_any_problem
from jaxbandit.families.base import Family, checked_problem
from jaxbandit.identification.strategy import Strategy, checked_strategy
from jaxbandit.policies.policy import Policy, checked_policy
from jaxbandit.solvers.questions import BeatsControl, question_for
from jaxbandit.sweeps.block import KEY
from jaxbandit.sweeps.choices import is_function
from jaxbandit.sweeps.grid import at_point, noting_point
from jaxbandit.sweeps.request import Request, numerics
from jaxbandit.sweeps.revisions import cell_revisions
from jaxbandit.sweeps.table import Table
from jaxbandit.sweeps.user_code import Code, code_of
from jaxbandit.user_code.fingerprint import fingerprint
from jaxbandit.user_code.methods import users_code

# The columns of `Cells.contents`.
PROBLEM, POLICY, CALL, INSTANCE, RISK = range(5)
# The arguments of which a Dataset's attributes say too little to tell a change.
DIGESTED = ("record", "delay", "question")


class Cells:
    """Calls the user's functions, once for each combination of the axes that they name."""

    def __init__(self, problem: Any, request: Request) -> None:
        self.request, grid = request, request.grid
        self.problems = (
            Table(checked_any_problem, Problem, "problem")
            if request.task.size == "horizon"
            else Table(checked_problem, Family, "problem")
        )
        self.policies = (
            Table(checked_strategy, Strategy, "strategy")
            if request.task.size == "delta"
            else Table(checked_policy, Policy, "policy")
        )
        labels = request.policy_axis.labels.tolist()
        titles = ["the problem", *(f"policy {label!r}" for label in labels)]
        sources = [problem, *request.policies]
        named = [self._named_axes(source, title) for source, title in zip(sources, titles)]
        self._require_used(request.used.union(*named))

        contents = np.zeros((*request.shape, 5), COUNT)
        is_wide: list[bool] = []  # of each problem: whether it runs in float64

        def add_problem(record: Any) -> int:
            is_wide.append(needs_float64(record))
            return self.problems.add(in_float64(record) if is_wide[-1] else record)

        def add_policy(record: Any) -> int:
            entry = self.policies.add(record)
            if has_wide:  # those cells take the next entry, which has the given digits
                self.policies.add(in_float64(record))
            return entry

        self._problem_of, shown = self._build(add_problem, problem, named[0], titles[0])
        wide, has_wide = np.array(is_wide)[self._problem_of], any(is_wide)
        contents[..., PROBLEM] = self._problem_of
        policies = {}
        for number, source in enumerate(zip(request.policies, named[1:], titles[1:])):
            entries, policies[labels[number]] = self._build(add_policy, *source)
            contents[number, ..., POLICY] = entries + wide
        contents[..., CALL] = request.call_of + wide * len(request.calls)
        request.calls += [*map(in_float64, request.calls)] * has_wide
        if not request.shared.get("common_noise", True) and named[0]:
            contents[..., INSTANCE] = self._over(named[0], _instance_number)
        if request.deltas is not None:
            contents[..., RISK] = np.arange(len(request.deltas)).reshape(grid.shape_over(["delta"]))
        self.contents = contents.reshape(-1, 5)
        self._observe_code = fingerprint(request.observe)
        self._problem_code = [fingerprint(form.template) for form in self.problems.forms]
        self._policy_code = [fingerprint(form.template) for form in self.policies.forms]
        self._calls = [_keyed(call) for call in request.calls]
        self.codes, self._code_of = self._trace_code()
        families = {type(example).__name__ for example in self.problems.examples}
        self.attributes = {
            "family": ", ".join(sorted(families)),
            "problem": shown,
            "policies": json.dumps(policies),
        }

    def keys(self) -> np.ndarray:
        """Equal keys mean equal numbers. Labels are no part of them."""
        request = self.request
        fixed = {**request.shared, **numerics(), "observe": self._observe_code}
        fixed |= {"rare": request.task.name} if request.task.is_rare else {}
        forms = self.problems.form_of(self.contents[:, PROBLEM]).tolist()

        @functools.cache
        def call_digest(call: int, form: int) -> bytes:
            numbered = _numbered(request.calls[call], self.problems.examples[form])
            return _digest(self._calls[call] | _keyed(numbered) | fixed)

        @functools.cache
        def revisions(problem: int, policy: int) -> bytes:
            return "".join(self._revisions(problem, policy)).encode()

        policy_forms = self.policies.form_of(self.contents[:, POLICY]).tolist()
        problems = _form_digests(self.problems, self._problem_code)
        policies = _form_digests(self.policies, self._policy_code)
        deltas = np.zeros(1) if request.deltas is None else request.deltas
        keys = np.empty(len(self.contents), KEY)
        traces = [b"" if code is None else code.digest.encode() for code in self.codes]
        for cell, (row, code) in enumerate(zip(self.contents, self._code_of)):
            problem, policy, call, instance, risk = row.tolist()
            parts = (
                call_digest(call, forms[cell]),
                self.problems.identity(problem, problems),
                self.policies.identity(policy, policies),
                f"{instance} {float(deltas[risk])}".encode(),
                traces[code],
                revisions(forms[cell], policy_forms[cell]),
            )
            keys[cell] = hashlib.sha256(b"".join(parts)).hexdigest()[: KEY.itemsize]
        return keys

    def code(self, cell: int) -> Code | None:
        """The user's code in a cell."""
        return self.codes[self._code_of[cell]]

    def arm_names(self) -> dict[str, Any] | None:
        """Their dimensions and values: over the arms, and over the axes along which they differ."""
        examples = self.problems.examples
        found = [_names(example) for example in examples]
        if not any(found):
            return None
        table = np.full((len(found), max(example.arms for example in examples)), "", object)
        for row, names in zip(table, found):
            row[: len(names)] = names
        values, dims = table[self.problems.form_of(self._problem_of)], [*self.request.grid.dims]
        for axis in reversed(range(len(dims))):
            if np.all(values == values.take([0], axis)):
                values = values.take(0, axis)
                del dims[axis]
        return {"dims": [*dims, "arm"], "values": values.tolist()}

    def labels(self, cells: np.ndarray) -> dict[str, list]:
        request = self.request
        axes = {"policy": request.policy_axis, **request.grid.axes}
        indices = np.unravel_index(cells, request.shape)
        return {
            dim: axes[dim].labels[index].tolist()
            for dim, index in zip(("policy", *request.grid.dims), indices)
        }

    def sources(self, cells: Any) -> dict[str, Any]:
        """Digests of what went into the keys of one call's cells, to tell later what changed."""
        contents = self.contents[cells]
        call, code = self._calls[contents[0, CALL]], self.code(cells[0])
        found: dict[str, Any] = {
            **{name: _digest(call.get(name)).hex()[:8] for name in DIGESTED},
            "observe": _source(self._observe_code, [0] * len(contents), ()),
            "trace": code and code.digest[:8],
        }
        for part, table, codes, entries in (
            ("problem", self.problems, self._problem_code, contents[:, PROBLEM]),
            ("policy", self.policies, self._policy_code, contents[:, POLICY]),
        ):
            form = int(table.form_of(entries[0]))
            numbers = [zlib.crc32(table.keyed_numbers(entry)) for entry in entries.tolist()]
            found[part] = _source(codes[form], numbers, table.forms[form].revisions)
        found["policy"]["revisions"] += self._revisions(
            self.problems.form_of(contents[0, PROBLEM]), self.policies.form_of(contents[0, POLICY])
        )
        return found

    def policy_label(self, cell: int) -> Any:
        return self.labels(np.array([cell]))["policy"][0]

    def policy_title(self, cell: int) -> str:
        return f"policy {self.policy_label(cell)!r}"

    def _revisions(self, problem_form: Any, policy_form: Any) -> tuple[str, ...]:
        problem, policy = self.problems.examples[problem_form], self.policies.examples[policy_form]
        return cell_revisions(self.request.task, problem, policy)

    def _trace_code(self) -> tuple[list[Code | None], np.ndarray]:
        """Once for each form of problem, of policy and of call. Gives each cell's place in them."""
        request, problems, policies = self.request, self.problems, self.policies
        given = [(call.get("question"), call.get("delay")) for call in request.calls]
        if not users_code([problems.examples, policies.examples, given, request.observe]):
            return [None], np.broadcast_to(0, len(self.contents))
        shared = request.shared | {"observe": request.observe}
        shared |= {} if request.deltas is None else {"delta": request.deltas}
        first: dict[tuple, int] = {}
        calls = np.array([first.setdefault(_form(x), n) for n, x in enumerate(request.calls)])
        problem, policy, call = self.contents[:, [PROBLEM, POLICY, CALL]].T
        forms = np.stack([problems.form_of(problem), policies.form_of(policy), calls[call]], 1)
        distinct, places = np.unique(forms, axis=0, return_inverse=True)
        return [
            code_of(problems.examples[a], policies.examples[b], shared | request.calls[c])
            for a, b, c in distinct.tolist()
        ], places.ravel()

    def _named_axes(self, source: Any, title: str) -> list[str]:
        return self.request.grid.named_by(source, title) if is_function(source) else []

    def _require_used(self, used: set[str]) -> None:
        for name in (name for name in self.request.grid.own if name not in used):
            if name in (*self.request.shared, "max_delay"):
                raise ValueError(f"{name} cannot be an axis: pass one {name}= to each sweep")
            raise ValueError(
                f"no function takes the axis {name!r}, so it would change nothing: name it, as in "
                f"`lambda {name}: ...`, or leave it out"
            )

    def _build(
        self, add: Callable[[Any], int], source: Any, names: list[str], title: str
    ) -> tuple[np.ndarray, str]:
        """The table's entries over the grid, and a description of the first."""
        shown: list[str] = []

        def entry(point: dict[str, Any]) -> int:
            with noting_point(title, point):
                record = source(**point) if is_function(source) else source
                number = add(record)
            if not shown:
                shown.append(f"{record!r}{at_point(point)}")
            return number

        return self._over(names, entry), shown[0]

    def _over(self, names: list[str], function: Callable[[dict], int]) -> np.ndarray:
        grid = self.request.grid
        return np.fromiter(map(function, grid.points(names)), COUNT).reshape(grid.shape_over(names))


def _names(problem: Problem) -> tuple[str, ...]:
    """A user's own field called `names` is left alone."""
    return () if "names" in problem.__dataclass_fields__ else problem.names or ()  # type: ignore[union-attr]


def _keyed(call: dict[str, Any]) -> dict[str, Any]:
    return {n: fingerprint(x) if isinstance(x, Record) else x for n, x in call.items()}


def _form(call: dict[str, Any]) -> tuple:
    """Calls of one form give the user's code one trace."""
    leaves, structure = jax.tree.flatten([x for x in call.values() if isinstance(x, Record)])
    return (bool(call.get("tolerance")), structure, *map(jax.typeof, leaves))


def _numbered(call: dict[str, Any], problem: Any) -> dict[str, Any]:
    """Names are no part of a key, so a control enters it by its number. Arm 0 is the default."""
    if type(call.get("question")) is not BeatsControl:
        return {}
    question: Any = question_for(problem, call["question"])
    return {"question": question if question.control else BeatsControl()}


def _instance_number(point: dict[str, Any]) -> int:
    """From the labels and not the position, so that a cell keeps its noise in a longer grid."""
    labels = {
        name: int(value) if isinstance(value, float) and value.is_integer() else value
        for name, value in point.items()
    }
    return int.from_bytes(_digest(labels)[:4]) & MAX_COUNT


def _source(code: str, numbers: list[int], revisions: tuple[str, ...]) -> dict[str, Any]:
    return {"code": code[:8], "numbers": numbers, "revisions": list(revisions)}


def _form_digests(table: Table, codes: list[str]) -> list[bytes]:
    return [
        _digest([code, form.keyed_row.descr, *form.revisions])
        for code, form in zip(codes, table.forms)
    ]


def _digest(value: Any) -> bytes:
    text = json.dumps(value, sort_keys=True, default=np.ndarray.tolist)
    return hashlib.sha256(text.encode()).digest()
