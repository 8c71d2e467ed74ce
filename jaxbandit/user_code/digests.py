"""Digests that are the same in every process: of a value, and of what a function computes.

`fingerprint` reads records and arrays. Stored keys rest on it, so a built-in's never changes, even
if its class moves or gains fields. What the user's own code does is read by `trace_of`.
"""

import contextlib
import copyreg
import dataclasses
import functools
import hashlib
import inspect
import os
import sys
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from jaxbandit.core.arrays import is_traced
from jaxbandit.core.errors import silenced
from jaxbandit.core.platforms import full_precision
from jaxbandit.core.records import R, Record, is_ours, with_fields

# What these export is known by its name. So is the standard library.
_LIBRARIES = {
    *("jaxbandit", "jax", "jaxlib", "ml_dtypes", "numpy", "scipy", "chex", "optax"),
    *("pandas", "xarray", "matplotlib", "tqdm", "distributed", "IPython"),
}
_LIBRARY_FOLDERS = (f"{Path(jax.__file__).parent}{os.sep}", f"{Path(__file__).parents[1]}{os.sep}")
_PLAIN = frozenset([type(None), bool, int, float, complex, str, bytes, type(...)])
# The built-ins' fields in the first release. Any other counts only away from its default, so never
# add to these.
_FIRST_FIELDS = """
    Family.means Gaussian.sigma Policy.family ExploreThenCommit.pulls_per_arm AdaptiveETC.sigma
    SequentialETC.gap SequentialETC.sigma EpsilonGreedy.epsilon Softmax.temperature Thompson.alpha
    Thompson.beta UCB.sigma MOSS.sigma KLUCB.level KLUCB.c KnownGap.best_mean KnownGap.gap
    Potential.best_mean Potential.epsilon Potential.potential IdentifyThenCommit.strategy
    IdentifyThenCommit.delta Strategy.sampling Strategy.stopping Strategy.recommendation
    Strategy.threshold TopTwo.variant TopTwo.beta TrackAndStop.exploration TrackAndStop.tracking
    BestChallenger.exploration LikelihoodStopping.threshold ConfidenceStopping.threshold
""".split()  # noqa: SIM905


@functools.cache
def is_library(module: str) -> bool:
    top = module.partition(".")[0]
    if top in sys.stdlib_module_names:  # unless a file of the user's has taken the name
        file = getattr(sys.modules.get(top), "__file__", None)
        return file is None or file.startswith(os.path.dirname(os.__file__))
    return top in _LIBRARIES


def library_name(value: Any) -> str | None:
    """The name under which a library exports this very object."""
    module, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
    if not (isinstance(module, str) and isinstance(name, str) and is_library(module)):
        return None
    is_compiled_type = isinstance(value, type) and "__module__" not in vars(value)
    if is_compiled_type or getattr(sys.modules.get(module), name, None) is value:
        # Moving a class within jaxbandit must not orphan the cells that it computed.
        return f"jaxbandit.{name}" if is_ours(value) else f"{module}.{name}"
    return None


def fingerprint(value: Any) -> str:
    return hashlib.sha256(_digest(value)).hexdigest()


def _digest(value: Any) -> bytes:
    if type(value) in _PLAIN:
        return hashlib.sha256(ascii(value).encode()).digest()
    return hashlib.sha256(b"".join([b"tuple", *map(_digest, parts_of(value))])).digest()


def parts_of(value: Any) -> tuple:
    """The tuple that has the same fingerprint."""
    kind: Any = type(value)
    if kind is tuple:
        return value
    if kind in (list, dict):
        return (kind.__name__, *(value.items() if kind is dict else value))
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        with jax.ensure_compile_time_eval():
            return ("key", str(value.dtype), jax.random.key_data(value))
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        array = np.asarray(value)
        return ("array", str(array.dtype), array.shape, hashlib.sha256(array.tobytes()).digest())
    if name := library_name(value):
        return ("library", name)
    if isinstance(value, type):
        return ("class", value.__name__, value.__bases__)
    if not isinstance(value, Record):
        return ("traced",)
    record, later = without_later_defaults(value), _later_defaults(kind)
    counted = {"_leaf_names", *record._leaf_names, *(kind.__dataclass_fields__.keys() - later)}
    counted |= {n for n in later.keys() - counted - {"names"} if vars(record)[n] != later[n]}
    state = {name: field for name, field in vars(record).items() if name in counted}
    # The first release took this layout from `__reduce_ex__`.
    return ("object", kind, vars(copyreg)["__newobj__"], (kind,), state, [], [])


def without_later_defaults(record: R) -> R:
    """A later numeric field that holds its default leaves the tree."""
    kind: Any = type(record)
    defaults, changes = _later_defaults(kind), dict[str, Any]()
    for name in record._leaf_names:
        value = vars(record)[name]
        if name in defaults and _holds(value, defaults[name]):
            changes[name] = None
        elif isinstance(value, Record) and (inner := without_later_defaults(value)) is not value:
            changes[name] = inner
    if changes:
        record = with_fields(record, **changes)
        vars(record).update({name: defaults[name] for name in changes if changes[name] is None})
    return record


@functools.lru_cache(maxsize=256)
def _later_defaults(kind: Any) -> dict[str, Any]:
    """Of the fields that are neither the user's own nor among the first release's."""

    def always_counts(name: str, base: type) -> bool:
        if is_ours(base):
            return f"{base.__name__}.{name}" in _FIRST_FIELDS
        return "__dataclass_fields__" in vars(base) and name in inspect.get_annotations(base)

    fields, bases = dataclasses.fields(kind), kind.__mro__
    return {f.name: f.default for f in fields if not any(always_counts(f.name, x) for x in bases)}


def _holds(value: Any, default: Any) -> bool:
    if isinstance(value, Record):
        leaves, forms = zip(*map(jax.tree.flatten, (value, default)))
        return forms[0] == forms[1] and all(map(_holds, *leaves))
    if not (isinstance(default, int | float | np.ndarray) and hasattr(value, "dtype")):
        return False
    return not is_traced(value) and np.array_equal(value, np.asarray(default).astype(value.dtype))


# Under a new value of this, JAX traces again. It is None where no user's code runs.
code_version = jax.make_user_context()


class Inspection:
    """The `code_version` under which a function is traced for its digest."""


_USUAL = Inspection()


class Trace(NamedTuple):
    digest: str | None  # None if the function raises an error
    # These have no digest, and can be compared only within a process.
    tracers: tuple = ()
    callbacks: tuple = ()


def trace_of(function: Callable, *arguments: Any) -> Trace:
    """Only the arguments' shapes count. The function may return any pytree.

    JAX keeps the first trace of a jitted helper, and of a function given to a loop or a branch.
    Under a new `code_version` it makes them all again, but that is slower, and it keeps those too.
    So that is done only if two traces share a part that the user wrote.
    """
    with contextlib.suppress(Exception):  # a kept trace may hold a tracer that has expired
        first = _Reader(function, arguments, _USUAL)
        if not (first.users_parts or first.met_copies):
            return first.trace
        second = _Reader(function, arguments, _USUAL)
        if not first.users_parts.keys() & second.users_parts.keys():
            return second.trace
    try:
        return _Reader(function, arguments, Inspection()).trace
    except Exception:  # the call that follows gives it, with the library's explanation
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
        self.digest = fingerprint(self._read((outputs, closed.consts)) + body)
        self.trace = Trace(self.digest, tuple(self._tracers), tuple(self._callbacks))

    def _read(self, value: Any) -> str:
        if type(value) in _PLAIN:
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
        digest = fingerprint(" ".join([*lines, "return", *map(variable, jaxpr.outvars)]))
        if _is_users(jaxpr):
            self.users_parts[id(jaxpr)] = jaxpr
        elif self._found() == before:
            _library_digests[jaxpr] = digest
        return digest

    def _parameters(self, jaxpr: Any, equation: Any) -> str:
        name, parameters = equation.primitive.name, equation.params
        has_rule = name.startswith(("custom_jvp", "custom_vjp"))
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
    if type(value) in _PLAIN:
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
    return not (jaxpr.debug_info.func_filename or "").startswith(_LIBRARY_FOLDERS)


def _is_jaxs(value: Any) -> bool:
    return type(value).__module__.startswith("jax.")


def _is_tracer(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)
