"""A digest of what a function computes: its jaxpr and its constants, the same in every process."""

import contextlib
import dataclasses
import functools
import hashlib
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from jaxbandit.core.errors import silenced
from jaxbandit.core.platforms import full_precision
from jaxbandit.user_code.fingerprint import PLAIN, fingerprint
from jaxbandit.user_code.origin import is_users_file, library_name

# Under a new value of this, JAX traces again. It is None where no user's code runs.
code_version = jax.make_user_context()

_WITH_RULES = ("custom_jvp", "custom_vjp")


class Trace(NamedTuple):
    digest: str | None  # None if the function raises an error
    # These have no digest, and can be compared only within a process.
    tracers: tuple = ()
    callbacks: tuple = ()


class Inspection:
    """The `code_version` under which a function is traced for its digest."""


_USUAL = Inspection()


def trace_of(function: Callable, *arguments: Any) -> Trace:
    """Only the arguments' shapes count. The function may return any pytree.

    JAX keeps the first trace of a jitted helper, and of a function given to a loop or a branch.
    Under a new `code_version` it makes them all again, but that is slower, and it keeps those too.
    So that is done only if two traces share a part that the user wrote.
    """
    with contextlib.suppress(Exception):  # a kept trace may hold a tracer that has expired
        first = _Reader(function, arguments, _USUAL)
        if not (first.users_parts or first.met_copies):
            return first.trace()
        second = _Reader(function, arguments, _USUAL)
        if not first.users_parts.keys() & second.users_parts.keys():
            return second.trace()
    try:
        return _Reader(function, arguments, Inspection()).trace()
    except Exception:  # the call that follows gives it, in the library's words
        return Trace(None, callbacks=(object(),))


class _Same:
    """Equal only for the very same object, which it keeps alive."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


class _Reader:
    """Traces a function, and reads all of the trace. JAX's own text of it leaves numbers out."""

    def __init__(
        self, function: Callable, arguments: Any, version: Inspection, reads_rules: bool = True
    ) -> None:
        self.users_parts: dict[int, Any] = {}  # the inner jaxprs of users' functions, by id
        self.met_copies = False  # of NumPy arrays, which may have been out of date
        self._tracers: list = []
        self._callbacks: list = []
        self._version, self._reads_rules = version, reads_rules
        outputs: list = []

        def traced_outputs(*arguments: Any) -> list:
            leaves = jax.tree.leaves_with_path(function(*arguments))
            outputs.extend((jax.tree_util.keystr(path), _is_tracer(x) or [x]) for path, x in leaves)
            return [x for _, x in leaves if _is_tracer(x)]

        with code_version(version), full_precision(), jax.disable_jit(False), silenced():
            closed = jax.make_jaxpr(traced_outputs)(*arguments)
        # Known by their places in the tree, so that a new field that nothing reads is no change.
        paths = (jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(arguments))
        body = self._jaxpr(closed.jaxpr, dict(zip(closed.jaxpr.invars, paths)))
        self.digest = _hashed(self._read((outputs, closed.consts)) + body)

    def trace(self) -> Trace:
        return Trace(self.digest, tuple(self._tracers), tuple(self._callbacks))

    def _read(self, value: Any) -> str:
        if type(value) in PLAIN:
            return ascii(value)
        if isinstance(value, tuple | list) and not hasattr(value, "tag"):  # a PRNG has a tag
            return f"({','.join(map(self._read, value))})"
        if _is_tracer(value):
            self._tracers.append(_Same(value))
            return "tracer"
        if hasattr(value, "eqns"):
            jaxpr = getattr(value, "jaxpr", value)
            return self._read(getattr(value, "consts", ())) + self._jaxpr(jaxpr, {})
        if isinstance(value, jax.Array):
            return _fixed_array(value)
        if hasattr(value, "__array__") and not isinstance(value, type):
            self.met_copies |= _forget_copy(value)
            return fingerprint(np.asarray(value))
        if callable(value) and (name := library_name(value)):
            return name
        if dataclasses.is_dataclass(value) and _is_jaxs(value):
            return self._read([getattr(value, x.name) for x in dataclasses.fields(value)])
        if _runs(value) or " at 0x" in str(value):
            self._callbacks.append(_callback(value))
            return "callback"
        return str(value)

    def _jaxpr(self, jaxpr: Any, inputs: dict[Any, str]) -> str:
        """`inputs` names variables, which then count only where they are read."""
        if jaxpr in _library_digests:
            return _library_digests[jaxpr]
        before, numbers = self._found(), dict[Any, int]()

        def variable(x: Any) -> str:
            name = self._read(x.val) if isinstance(x, Literal) else inputs.get(x)
            return f"{name or numbers.setdefault(x, len(numbers))}:{x.aval!r}"

        lines = [variable(x) for x in (*jaxpr.constvars, *jaxpr.invars) if x not in inputs]
        for equation in jaxpr.eqns:
            lines += (equation.primitive.name, *map(variable, equation.invars))
            lines += (self._parameters(jaxpr, equation), *map(variable, equation.outvars))
        digest = _hashed(" ".join([*lines, "return", *map(variable, jaxpr.outvars)]))
        if _is_users(jaxpr):
            self.users_parts[id(jaxpr)] = jaxpr
        elif self._found() == before:
            _library_digests[jaxpr] = digest
        return digest

    def _parameters(self, jaxpr: Any, equation: Any) -> str:
        name, parameters = equation.primitive.name, equation.params
        has_rule = name.startswith(_WITH_RULES)
        # These functions alter no value: rules, a choice of what to recompute, and printers.
        skips_functions = has_rule or "policy" in parameters or not equation.outvars
        items = [x for x in sorted(parameters.items()) if not (skips_functions and _runs(x[1]))]
        text = self._read(items)
        if has_rule and self._reads_rules and _is_users(parameters["call_jaxpr"].jaxpr):
            text += self._derivative(jaxpr, equation)
        return text

    def _derivative(self, jaxpr: Any, equation: Any) -> str:
        """Of one equation, since a jaxpr holds its rule only as a Python function."""
        inputs = [*dict.fromkeys(x for x in equation.invars if not isinstance(x, Literal))]
        alone = jaxpr.replace(
            constvars=[], invars=inputs, outvars=equation.outvars, eqns=[equation]
        )

        def derivative(*values: Any) -> Any:
            def floats(*values: Any) -> list:
                results = jax.core.eval_jaxpr(alone, [], *values)
                return [x for x in results if jnp.issubdtype(x.dtype, jnp.inexact)]

            results, pull_back = jax.vjp(floats, *values)
            return results, pull_back(results)

        shapes = [jax.ShapeDtypeStruct(x.aval.shape, x.aval.dtype) for x in inputs]
        try:
            reader = _Reader(derivative, shapes, self._version, reads_rules=False)
        except Exception:  # then so does any gradient, and plain runs do not need it
            return "no derivative"
        self.users_parts |= reader.users_parts
        self.met_copies |= reader.met_copies
        return reader.digest

    def _found(self) -> int:
        return len(self.users_parts) + len(self._tracers) + len(self._callbacks)


_library_digests: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
_array_digests: dict[int, str] = {}


def _fixed_array(array: jax.Array) -> str:
    """A JAX array never changes, so a large table is read once."""
    if id(array) not in _array_digests:
        _array_digests[id(array)] = fingerprint(array)
        weakref.finalize(array, _array_digests.pop, id(array), None)
    return _array_digests[id(array)]


def _forget_copy(constant: Any) -> bool:
    """Make JAX read a NumPy array again at its next use. Returns whether it had kept a copy.

    It converts a float64 array once, and ignores edits in place for as long as any trace holds the
    copy. That cache has no way to clear it, so it is told that the copy has gone.
    """
    references = weakref.getweakrefs(constant) if _is_jaxs(constant) else []
    for reference in references:
        if reference.__callback__:
            reference.__callback__(reference)
    return bool(references)


def _callback(value: Any) -> Any:
    """Equal for two callbacks if a program may call either. Each trace makes its lambdas anew."""
    if type(value) in PLAIN:
        return ascii(value)
    if isinstance(value, functools.partial):
        parts: Any = (value.func, value.args, value.keywords)
    elif hasattr(value, "__func__"):
        parts = (value.__func__, value.__self__)
    elif hasattr(value, "__closure__"):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        others = [x for x in cells if x is not value]
        parts = (_Same(value.__code__), others, value.__defaults__, value.__kwdefaults__)
    elif isinstance(value, _Same):
        return value
    elif jax.tree_util.all_leaves([value]):
        return None if _is_tracer(value) else _Same(value)  # no callback can read a tracer
    else:
        parts = value
    leaves, structure = jax.tree.flatten(parts)
    return (structure, *map(_callback, leaves))


def _runs(value: Any) -> bool:
    is_mesh = isinstance(value, jax.sharding.Mesh | jax.sharding.AbstractMesh)
    return (callable(value) and not is_mesh) or hasattr(value, "call_wrapped")


def _is_users(jaxpr: Any) -> bool:
    return is_users_file(jaxpr.debug_info.func_filename)


def _is_jaxs(value: Any) -> bool:
    return type(value).__module__.startswith("jax.")


def _is_tracer(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
