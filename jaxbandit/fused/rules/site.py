"""The walk over a jaxpr, and what it tells each rule."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from ..arrays import (
    AnyArray,
    array,
    as_long,
    conformed,
    constants,
    each,
    element_type,
    is_key,
    unrolled,
)
from ..graph import Graph, Value, fma
from ..limits import Unsupported
from ..long.array import Long, is_long
from ..long.memory import table
from .whole_numbers import rounded_later

Rule = TypeVar("Rule", bound=Callable[..., Any])
RULES: dict[str, Callable[..., Any]] = {}
# Where an operand or a result is long. A primitive with no such rule has its operands unrolled.
LONG_RULES: dict[str, Callable[..., Any]] = {}


def lowers(*primitives: str, long_too: bool = False) -> Callable[[Rule], Rule]:
    """Register a rule for short arrays. With `long_too` it takes arrays of either kind."""

    def register(rule: Rule) -> Rule:
        for rules in (RULES, LONG_RULES) if long_too else (RULES,):
            rules.update(dict.fromkeys(primitives, rule))
        return rule

    return register


def lowers_long(*primitives: str) -> Callable[[Rule], Rule]:
    """Register a rule that is given every operand as a `Long`."""

    def register(rule: Rule) -> Rule:
        def lifted(site: Site, *operands: AnyArray, **params: Any) -> Any:
            return rule(site, *(as_long(site.graph, x) for x in operands), **params)

        LONG_RULES.update(dict.fromkeys(primitives, lifted))
        return rule

    return register


@dataclass
class Site:
    """Where an equation is being lowered."""

    active: (
        Value  # false in lanes whose result will be thrown away, which must not keep loops going
    )
    results: Sequence[Any] = ()  # the abstract values that the equation returns
    rounded: tuple[bool, ...] = ()  # for each, whether a rounding to a whole number depends on it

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

    def zeros(self) -> list[AnyArray]:
        zeros = (Long(a.shape, self.graph.constant(0, element_type(a))) for a in self.results)
        return [conformed(self.graph, zero, zero.shape) for zero in zeros]

    def call(self, closed: Any, *operands: Any) -> list[Any]:
        """Lower a jaxpr, closed or not."""
        jaxpr = getattr(closed, "jaxpr", closed)
        arrays = (x if isinstance(x, Long) else array(x) for x in operands)
        known = dict(zip(jaxpr.invars, arrays, strict=True))
        for var, const in zip(jaxpr.constvars, getattr(closed, "consts", ())):
            known[var] = self._literal(const, var.aval)

        def read(atom: Any) -> AnyArray:
            return self._literal(atom.val, atom.aval) if isinstance(atom, Literal) else known[atom]

        products = _single_use_products(jaxpr)
        rounded = rounded_later(jaxpr, self.rounded)
        for eqn in jaxpr.eqns:
            name = eqn.primitive.name
            if name not in RULES:
                raise Unsupported(f"the fused engine does not support the primitive '{name}'")
            flags = tuple(var in rounded for var in eqn.outvars)
            site = Site(self.active, [var.aval for var in eqn.outvars], flags)
            for aval in site.results:
                element_type(aval)
            results: Any = _contract(eqn, products, read)
            if results is None:
                results = site._apply(name, list(map(read, eqn.invars)), eqn.params)
            if isinstance(results, AnyArray) or not eqn.primitive.multiple_results:
                results = [results]
            for var, value in zip(eqn.outvars, results, strict=True):
                known[var] = conformed(self.graph, value, var.aval.shape)
        return [conformed(self.graph, read(atom), atom.aval.shape) for atom in jaxpr.outvars]

    def _apply(self, name: str, operands: list[AnyArray], params: dict[str, Any]) -> Any:
        long_operand = any(isinstance(x, Long) for x in operands)
        if not long_operand and not any(is_long(aval.shape) for aval in self.results):
            return RULES[name](self, *operands, **params)
        self.graph.long_operations += 1
        if name in LONG_RULES:
            return LONG_RULES[name](self, *operands, **params)
        return RULES[name](self, *map(unrolled, operands), **params)

    def _literal(self, value: Any, aval: Any) -> AnyArray:
        dtype = element_type(aval)
        if is_key(aval):
            with jax.ensure_compile_time_eval():
                words = np.asarray(jax.random.key_data(value)).astype(dtype)
            value = words[..., 1] << dtype.type(32) | words[..., 0]
        if is_long(aval.shape):
            return Long.of(table(self.graph, np.asarray(value, dtype)), aval.shape)
        return constants(self.graph, value, dtype)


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
    """Fuse a sum with a product that nothing else reads.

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
