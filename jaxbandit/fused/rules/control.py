"""Calls and loops. Lanes that have left a loop are masked."""

from collections.abc import Sequence
from typing import Any

from jaxbandit.core.platforms import not_unrolled

from ..arrays import AnyArray, array, as_long, carried, conformed, unflatten
from ..graph import INDEX, Value, select
from ..limits import MAX_UNROLLED
from ..long.array import Long, view
from ..long.memory import tabulated
from .indexing import read, write
from .long_indexing import updated
from .site import Site, lowers

_UNROLLED_SCAN = 400  # a scan of fewer operations in all has no loop
_FEWEST_IN_A_LOOP = 4  # elements; fewer run faster unrolled


@lowers("jit", "remat2", long_too=True)
def _call(site: Site, *operands: AnyArray, jaxpr: Any, name: str = "", **_: Any) -> list[AnyArray]:
    graph, shapes = site.graph, {aval.shape for aval in site.results}
    is_marked = name == not_unrolled.__name__ and len(shapes) == 1 and len(site.shape) == 1
    if not is_marked or graph.unrolls_all or site.shape[0] < _FEWEST_IN_A_LOOP:
        return site.call(jaxpr, *operands)
    outer, graph.looped = graph.looped, site.shape
    results = site.call(jaxpr, *(conformed(graph, x, x.shape) for x in operands))
    graph.looped = outer
    return [Long.of(tabulated(x.element, *x.indices), x.shape) for x in results]


@lowers("closed_call", "eval_jaxpr", "custom_jvp_call", "custom_vjp_call", long_too=True)
def _primal_call(site: Site, *operands: AnyArray, call_jaxpr: Any, **_: Any) -> list[AnyArray]:
    return site.call(call_jaxpr, *operands)


@lowers("while", long_too=True)
def _while(
    site: Site,
    *operands: AnyArray,
    cond_jaxpr: Any,
    body_jaxpr: Any,
    cond_nconsts: int,
    body_nconsts: int,
) -> list[AnyArray]:
    fixed = cond_nconsts + body_nconsts
    start = [conformed(site.graph, x, x.shape) for x in operands[fixed:]]

    def goes_on(active: Value, carry: Sequence[AnyArray]) -> Value:
        return active & Site(active).call(cond_jaxpr, *operands[:cond_nconsts], *carry)[0].item()

    def body(variables: list[Value]) -> list[Value]:
        active, *old = variables
        new = Site(active).call(body_jaxpr, *operands[cond_nconsts:fixed], *unflatten(old, start))
        again, updates = goes_on(active, new), zip(carried(new, active, old), old)
        return [again, *(a if a.size else select(active, a, b) for a, b in updates)]

    final = site.graph.loop([goes_on(site.active, start), *carried(start, site.active)], body)
    return unflatten(final[1:], start)


@lowers("scan", long_too=True)
def _scan(
    site: Site, *operands: AnyArray, jaxpr: Any, length: int, reverse: bool, **params: Any
) -> list[AnyArray]:
    if "ft_in" in params:  # newer JAX describes the operands as a tree
        fixed, kept, _ = map(len, params["ft_in"].unpack())
    else:
        fixed, kept = params["num_consts"], params["num_carry"]
    graph = site.graph
    carry = [conformed(graph, x, x.shape) for x in operands[fixed : fixed + kept]]
    start = [*carry, *site.zeros()[kept:]]
    sources = [x.settled() if isinstance(x, Long) else x for x in operands[fixed + kept :]]

    def advance(turn: Value, state: list[AnyArray]) -> list[AnyArray]:
        """The state is the carry, followed by the stacked outputs."""
        at = length - 1 - turn if reverse else turn
        items = [_item(xs, at) for xs in sources]
        results = site.call(jaxpr, *operands[:fixed], *state[:kept], *items)
        stacked = zip(state[kept:], results[kept:])
        return results[:kept] + [_with_item(ys, at, y) for ys, y in stacked]

    def body(turn: Value, old: list[Value]) -> list[Value]:
        return carried(advance(turn, unflatten(old, start)), site.active, old)

    size, long_operations, state = graph.size, graph.long_operations, start
    for turn in range(length):
        state = advance(graph.constant(turn, INDEX), state)
        operations = max(1, (graph.size - size) / (turn + 1)) * length
        stacks_long = length > MAX_UNROLLED and len(start) > kept
        large = operations > _UNROLLED_SCAN or graph.long_operations > long_operations
        if turn + 1 < length and (large or stacks_long):
            return unflatten(graph.count(length, carried(start, site.active), body), start)
    return state


def _item(xs: AnyArray, at: Value) -> AnyArray:
    if isinstance(xs, Long):
        item = view(xs, xs.shape[1:], lambda place: [at, *place])
        return conformed(at.graph, item, item.shape)
    return read(xs, {0: at}, (1, *xs.shape[1:]))[0, ...]


def _with_item(ys: AnyArray, at: Value, y: Any) -> AnyArray:
    if isinstance(ys, Long):
        return updated(ys, {0: at}, Long((1, *y.shape), as_long(at.graph, y).element))
    return write(ys, {0: at}, array(y[None])) if ys.size else ys
