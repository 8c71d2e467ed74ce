"""Calls, loops and branches. Lanes that have left a loop, or skip a branch, are masked."""

from collections.abc import Sequence
from typing import Any

import jax
from jax.extend.core import jaxpr_as_fun

from jaxbandit.core.platforms import not_unrolled

from .. import arrays
from ..arrays import AnyArray, Long, as_long, canonical, carried, reshape, unflatten, view
from ..graph import INDEX, Unsupported, Value, clamp, select
from ..memory import MAX_UNROLLED, alloc, ancestors, tabulate
from .context import Context, lowers
from .elementwise import select_n
from .indexing import read_window, write_window

_UNROLLED_SCAN = 400  # a scan of fewer operations in all has no loop
_FEWEST_IN_A_LOOP = 4  # elements; fewer run faster unrolled
_SKIPPED_BRANCH = 100  # a branch of more operations, or of any on long arrays, is jumped over


@lowers("jit", "remat2", mixed=True)
def _call(ctx: Context, *operands: AnyArray, jaxpr: Any, name: str = "", **_: Any) -> list:
    graph, shapes = ctx.graph, {aval.shape for aval in ctx.results}
    is_marked = name == not_unrolled.__name__ and len(shapes) == 1 and len(ctx.shape) == 1
    if not is_marked or graph.always_unrolls or ctx.shape[0] < _FEWEST_IN_A_LOOP:
        return ctx.call(jaxpr, *operands)
    outer, graph.rolled_shape = graph.rolled_shape, ctx.shape
    results = ctx.call(jaxpr, *(canonical(graph, x, x.shape) for x in operands))
    graph.rolled_shape = outer
    return [Long.of(tabulate(x.element, *x.indices), x.shape) for x in results]


@lowers("closed_call", "eval_jaxpr", "custom_jvp_call", "custom_vjp_call", mixed=True)
def _primal_call(ctx: Context, *operands: AnyArray, call_jaxpr: Any, **_: Any) -> list[AnyArray]:
    return ctx.call(call_jaxpr, *operands)


@lowers("while", mixed=True)
def _while(ctx: Context, *operands: Any, cond_jaxpr: Any, body_jaxpr: Any, **params: Any) -> list:
    split = params["cond_nconsts"]
    consts = split + params["body_nconsts"]
    if cond_jaxpr.out_avals[0].shape:
        return ctx.call(_with_one_condition(cond_jaxpr, body_jaxpr, split, consts), *operands)
    start = [canonical(ctx.graph, x, x.shape) for x in operands[consts:]]

    def continues(active: Value, carry: Sequence[AnyArray]) -> Value:
        return active & Context(active).call(cond_jaxpr, *operands[:split], *carry)[0].item()

    def body(active: Value, *old: Value) -> list[Value]:
        new = Context(active).call(body_jaxpr, *operands[split:consts], *unflatten(old, start))
        again, updates = continues(active, new), zip(carried(new, active, old), old)
        return [again, *(a if a.size else select(active, a, b) for a, b in updates)]

    final = ctx.graph.loop([continues(ctx.active, start), *carried(start, ctx.active)], body)
    return unflatten(final[1:], start)


def _with_one_condition(cond_jaxpr: Any, body_jaxpr: Any, split: int, consts: int) -> Any:
    """`vmap` gives a loop a condition for each element. It goes on while any holds."""

    def loop(*operands: Any) -> list:
        def going(carry: list) -> Any:
            return jaxpr_as_fun(cond_jaxpr)(*operands[:split], *carry)[0]

        def step(carry: list) -> list:
            goes, new = going(carry), jaxpr_as_fun(body_jaxpr)(*operands[split:consts], *carry)
            masks = (jax.lax.broadcast_in_dim(goes, x.shape, range(goes.ndim)) for x in new)
            return [*map(jax.lax.select, masks, new, carry)]

        return jax.lax.while_loop(lambda carry: going(carry).any(), step, [*operands[consts:]])

    return jax.make_jaxpr(loop)(*cond_jaxpr.in_avals[:split], *body_jaxpr.in_avals)


@lowers("scan", mixed=True)
def _scan(ctx: Context, *operands: AnyArray, jaxpr: Any, length: int, **params: Any) -> list:
    if "ft_in" in params:  # newer JAX describes the operands as a tree
        consts, carries, _ = map(len, params["ft_in"].unpack())
    else:
        consts, carries = params["num_consts"], params["num_carry"]
    graph = ctx.graph
    carry = [canonical(graph, x, x.shape) for x in operands[consts : consts + carries]]
    start = [*carry, *ctx.zeros()[carries:]]
    sources = [x.materialized() if isinstance(x, Long) else x for x in operands[consts + carries :]]

    def advance(i: Value, state: list[AnyArray]) -> list[AnyArray]:
        """The state is the carry, followed by the stacked outputs."""
        at = length - 1 - i if params["reverse"] else i
        items = [_item(xs, at) for xs in sources]
        results = ctx.call(jaxpr, *operands[:consts], *state[:carries], *items)
        stacked = zip(state[carries:], results[carries:])
        return results[:carries] + [_with_item(ys, at, y) for ys, y in stacked]

    def body(i: Value, *old: Value) -> list[Value]:
        return carried(advance(i, unflatten(old, start)), ctx.active, old)

    size, long_operations, state = graph.size, graph.long_operations, start
    for i in range(length):
        state = advance(graph.constant(i, INDEX), state)
        operations = max(1, (graph.size - size) / (i + 1)) * length
        stacks_long = length > MAX_UNROLLED and len(start) > carries
        large = operations > _UNROLLED_SCAN or graph.long_operations > long_operations
        if i + 1 < length and (large or stacks_long):
            return unflatten(graph.fori(length, carried(start, ctx.active), body), start)
    return state


def _item(xs: AnyArray, at: Value) -> AnyArray:
    if isinstance(xs, Long):
        item = view(xs, xs.shape[1:], lambda position: [at, *position])
        return canonical(at.graph, item, item.shape)
    return reshape(read_window(xs, {0: at}, (1, *xs.shape[1:])), xs.shape[1:])


def _with_item(ys: AnyArray, at: Value, y: Any) -> AnyArray:
    y = as_long(at.graph, y) if isinstance(ys, Long) else y
    return write_window(ys, {0: at}, reshape(y, (1, *y.shape))) if ys.size else ys


@lowers("platform_index", mixed=True)
def _platform(ctx: Context, *, platforms: Sequence[Sequence[str] | None]) -> Value:
    """Code for a CPU suits both targets, since kernels round correctly and loop freely."""
    for wanted in ("cpu", "default"):
        for i, names in enumerate(platforms):
            if wanted in (names or ["default"]):
                return ctx.constant(i)
    raise Unsupported("the fused engine needs a 'cpu' or default branch of platform_dependent")


@lowers("cond", mixed=True)
def _cond(ctx: Context, index: Any, *operands: AnyArray, branches: Any, **_: Any) -> list:
    graph, which = ctx.graph, clamp(0, index.item(), len(branches) - 1)
    if which.op == "constant":
        return ctx.call(branches[which.detail], *operands)
    contexts = [Context(ctx.active & which.equals(i), ctx.results) for i in range(len(branches))]
    results, skipped, older = [], [], graph.size
    for i, (inner, branch) in enumerate(zip(contexts, branches)):
        size, long_operations = graph.size, graph.long_operations
        results.append(inner.call(branch, *operands))
        if graph.size - size >= _SKIPPED_BRANCH or graph.long_operations > long_operations:
            skipped.append(i)
    # Each branch writes in its own lanes only, so all can change the same memories in turn.
    memories = bases = _bases(results, older)
    for i in skipped:
        results[i], memories = _skippable(contexts[i], branches[i], operands, bases, memories)
    for i, outputs in enumerate(results):
        for k, memory in memories.items():
            if i in skipped:
                outputs[k] = Long.of(memory, outputs[k].shape)
            else:
                outputs[k] = outputs[k].substituted({bases[k]: memory})
    return [select_n(ctx, index, *cases) for cases in zip(*results)]


def _bases(results: Sequence[list], older: int) -> dict[int, Value]:
    """For each long result, the memory from before the branches in which to make it."""
    bases: dict[int, Value] = {}
    for k, cases in enumerate(zip(*results)):
        if isinstance(cases[0], Long):
            chains = (ancestors(base) for base in map(arrays.base_of, cases) if base)
            free = (next((x for x in chain if x.serial <= older), None) for chain in chains)
            element = cases[0].element
            new = alloc(element.graph, element.dtype, cases[0].size)
            bases[k] = next((x for x in free if x and x not in bases.values()), new)
    return bases


def _skippable(
    ctx: Context, jaxpr: Any, operands: Sequence[AnyArray], bases: dict, memories: dict
) -> tuple[list, dict[int, Value]]:
    """A branch's results, and what it makes of the `memories` that stand for the `bases`.

    It is a loop that runs at most once, so it is skipped if no lane takes it.
    """
    # Operands enter as the loop's variables, which keeps the work inside.
    scalars = carried((x for x in operands if not isinstance(x, Long)), ctx.active)
    varying, templates = list(dict.fromkeys(x for x in scalars if x.loops)), ctx.zeros()
    starts = carried(
        (arrays.array(memories.get(k, x)) for k, x in enumerate(templates)), ctx.active
    )

    def once(taken: Value, *variables: Value) -> list[Value]:
        passed, outputs = variables[: len(varying)], variables[len(varying) :]
        made = unflatten(outputs, templates)
        inner = dict(zip([*varying, *bases.values()], [*passed, *(made[k].memory for k in bases)]))

        def renamed(x: AnyArray) -> AnyArray:
            if isinstance(x, Long):
                return x.substituted(inner)
            return arrays.array([inner.get(value, value) for value in x.flat], x.shape)

        results = Context(taken).call(jaxpr, *map(renamed, operands))
        return [taken.like(False), *passed, *carried(results, taken, outputs)]

    final = ctx.graph.loop([ctx.active, *varying, *starts], once, once=True)
    results = unflatten(final[1 + len(varying) :], templates)
    return results, {k: results[k].memory for k in memories}
