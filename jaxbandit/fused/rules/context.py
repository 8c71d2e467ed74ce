"""The table of rules, and the walk over a jaxpr that calls them."""

import functools
import itertools
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from jaxbandit.core.platforms import inner_jaxprs

from ..arrays import AnyArray, Long, array, as_long, canonical, each, element_type, is_long
from ..graph import Graph, Unsupported, Value, fma
from ..memory import table

Rule = TypeVar("Rule", bound=Callable[..., Any])
RULES: dict[str, Callable[..., Any]] = {}
MIXED: set[str] = set()  # the primitives whose rules take short and long operands together

_CALLS = {"jit", "remat2", "closed_call", "custom_jvp_call", "custom_vjp_call"}
_ROUNDING = {"floor", "ceil", "round", "rem"}


def lowers(*primitives: str, mixed: bool = False) -> Callable[[Rule], Rule]:
    """Register `rule(ctx, *operands, **params)`. It may return its elements in any shape.

    If any operand or result is long, all the operands are made long, unless the rule is `mixed`.
    """

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(primitives, rule))
        MIXED.update(primitives if mixed else ())
        return rule

    return register


def is_key(aval: Any) -> bool:
    return jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key)


@dataclass
class Context:
    """What a rule knows of the equation that it lowers."""

    active: Value  # false in lanes whose result is dropped, which must not keep loops going
    results: Sequence[Any] = ()  # the abstract values that the equation returns
    rounded: tuple[bool, ...] = ()  # for each, whether a rounding to a whole number depends on it
    is_long: bool = False  # whether any operand or result is

    @property
    def graph(self) -> Graph:
        return self.active.graph

    @property
    def shape(self) -> tuple[int, ...]:
        return self.results[0].shape

    @property
    def dtype(self) -> np.dtype:
        return element_type(self.results[0])

    def constant(self, number: Any) -> Value:
        return self.graph.constant(number, self.dtype)

    def build(self, element: Callable[[list[Value]], Value]) -> Long:
        """A long result, from the formula of its element at a position."""
        return Long.build(self.graph, self.shape, element)

    def zeros(self) -> list[AnyArray]:
        zeros = (Long(a.shape, self.graph.constant(0, element_type(a))) for a in self.results)
        return [canonical(self.graph, zero, zero.shape) for zero in zeros]

    def call(self, closed: Any, *operands: Any) -> list[Any]:
        """Lower a jaxpr, closed or not."""
        jaxpr = getattr(closed, "jaxpr", closed)
        arrays = (x if isinstance(x, Long) else array(x) for x in operands)
        env = dict(zip(jaxpr.invars, arrays, strict=True))
        for var, const in zip(jaxpr.constvars, getattr(closed, "consts", ())):
            env[var] = self._literal(const, var.aval)

        def read(atom: Any) -> AnyArray:
            return self._literal(atom.val, atom.aval) if isinstance(atom, Literal) else env[atom]

        products = _single_use_products(jaxpr)
        rounded = _rounded_later(jaxpr, self.rounded)
        for eqn in jaxpr.eqns:
            if (name := eqn.primitive.name) not in RULES:
                raise Unsupported(f"the fused engine does not support the primitive '{name}'")
            flags = tuple(var in rounded for var in eqn.outvars)
            ctx = Context(self.active, [var.aval for var in eqn.outvars], flags)
            for aval in ctx.results:
                element_type(aval)
            results: Any = _contract(eqn, products, read)
            if results is None:
                results = ctx._apply(name, list(map(read, eqn.invars)), eqn.params)
            if isinstance(results, AnyArray) or not eqn.primitive.multiple_results:
                results = [results]
            for var, value in zip(eqn.outvars, results, strict=True):
                env[var] = canonical(self.graph, value, var.aval.shape)
        return [canonical(self.graph, read(atom), atom.aval.shape) for atom in jaxpr.outvars]

    def _apply(self, name: str, operands: list[AnyArray], params: dict[str, Any]) -> Any:
        long_operand = any(isinstance(x, Long) for x in operands)
        self.is_long = long_operand or any(is_long(aval.shape) for aval in self.results)
        self.graph.long_operations += self.is_long
        if self.is_long and name not in MIXED:
            operands = [as_long(self.graph, x) for x in operands]
        return RULES[name](self, *operands, **params)

    def _literal(self, value: Any, aval: Any) -> AnyArray:
        dtype = element_type(aval)
        if is_key(aval):
            with jax.ensure_compile_time_eval():
                halves = np.asarray(jax.random.key_data(value)).astype(dtype)
            value = halves[..., 1] << dtype.type(32) | halves[..., 0]
        if is_long(aval.shape):
            return Long.of(table(self.graph, np.asarray(value, dtype)), aval.shape)
        return array([self.graph.constant(x, dtype) for x in np.asarray(value).flat], aval.shape)


def _single_use_products(jaxpr: Any) -> dict[int, JaxprEqn]:
    uses = Counter(id(atom) for eqn in jaxpr.eqns for atom in eqn.invars)
    uses.update(map(id, jaxpr.outvars))
    return {
        id(eqn.outvars[0]): eqn
        for eqn in jaxpr.eqns
        if eqn.primitive.name == "mul"
        and uses[id(eqn.outvars[0])] == 1
        and eqn.invars[0].aval.dtype == eqn.outvars[0].aval.dtype
        and eqn.outvars[0].aval.dtype.kind == "f"
    }


def _contract(eqn: JaxprEqn, products: dict[int, JaxprEqn], read: Callable) -> AnyArray | None:
    """Contract a sum and a product that nothing else reads into an FMA.

    The choice is made for the whole equation, so equal elements give equal bits.
    """
    if eqn.primitive.name in ("add", "sub"):
        for side, atom in enumerate(eqn.invars):
            if id(atom) in products:
                x, y = map(read, products[id(atom)].invars)
                z = read(eqn.invars[1 - side])
                if eqn.primitive.name == "sub":
                    x, z = (each(operator.neg, x), z) if side else (x, each(operator.neg, z))
                return each(fma, x, y, z)
    return None


@functools.lru_cache(maxsize=4096)
def _rounded_later(jaxpr: Any, results: tuple[bool, ...]) -> set:
    """The floats that go on to be rounded to whole numbers, given which of the results do.

    There the last digit decides, as in `ceil(log2(t))`, so they are computed as XLA computes them.
    """
    found = set(_floats(itertools.compress(jaxpr.outvars, results)))
    for eqn in reversed(jaxpr.eqns):
        name, outputs = eqn.primitive.name, tuple(var in found for var in eqn.outvars)
        truncates = name == "convert_element_type" and eqn.params["new_dtype"].kind in "iu"
        if name in _CALLS:
            inner = inner_jaxprs(eqn)[0]
            within = _rounded_later(inner, outputs)
            found.update(_floats(x for x, var in zip(eqn.invars, inner.invars) if var in within))
        elif truncates or name in _ROUNDING or (any(outputs) and name != "name"):  # `never_whole`
            found.update(_floats(eqn.invars))
    return found


def _floats(atoms: Iterable) -> Iterator:
    variables = (atom for atom in atoms if not isinstance(atom, Literal))
    return (var for var in variables if jax.dtypes.issubdtype(var.aval.dtype, np.floating))
