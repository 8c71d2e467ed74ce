"""Stochastic descent, on fresh seeds at each step."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax import Array
from tqdm import tqdm

from jaxbandit.core.arguments import count, flag
from jaxbandit.core.arrays import strongly_typed
from jaxbandit.core.platforms import full_precision
from jaxbandit.random.streams import derived_seed


def default_optimiser(rate: float, steps: Any) -> optax.GradientTransformation:
    """Adam ignores the scale of regret, and the decay averages the noise away."""
    return optax.adam(optax.cosine_decay_schedule(rate, count("steps", steps)), b2=0.95)


class Step(NamedTuple):
    point: Any  # before the step
    gradient: Any
    loss: np.ndarray


@full_precision()
def descend(
    loss: Callable[[Any, Array, Any], Array],
    start: Any,
    confine: Callable[[Any, Any], Any],
    optimiser: Any,
    steps: Any,
    seed: Any,
    progress: bool,
    *,
    data: Callable[[Array], Any] = lambda _: None,
    noted: Callable[[Step], Any],
    several: bool = False,
) -> tuple[Any, Any]:
    """Minimise `loss(point, seed, data(seed))`. `confine(point, proposal)` gives the next point.

    Returns the last point, and what was `noted` of each step, as [steps, ...]. With `several`,
    points have a first axis of starts.
    """
    if not (hasattr(optimiser, "init") and hasattr(optimiser, "update")):
        raise TypeError(f"optimiser must be one such as optax.adam(0.1), got {optimiser!r}")
    optimiser = optax.with_extra_args_support(optimiser)

    def update(point: Any, state: Any, *arguments: Any) -> tuple:
        value, gradient = jax.value_and_grad(loss)(point, *arguments)
        updates, state = optimiser.update(
            gradient,
            state,
            point,
            value=value,
            grad=gradient,
            value_fn=lambda x: loss(x, *arguments),
        )
        return confine(point, optax.apply_updates(point, updates)), state, gradient, value

    take_step = jax.jit(jax.vmap(update, (0, 0, None, None)) if several else update)
    # A weakly typed number loses that in the first step, and the second would compile again.
    point = jax.tree.map(strongly_typed, start)
    state = (jax.vmap(optimiser.init) if several else optimiser.init)(point)
    history = []
    bar = tqdm(range(count("steps", steps)), disable=not flag("progress", progress), leave=False)
    with bar:
        for number in bar:
            visited, key = point, derived_seed(seed, number)
            point, state, *found = take_step(point, state, key, data(key))
            step = Step(*jax.device_get((visited, *found)))
            _require_finite(step.loss, step.gradient, number)
            history.append(noted(step))
            bar.set_postfix(value=f"{abs(step.loss.min()):.4g}", refresh=False)
    return point, jax.tree.map(lambda *rows: np.stack(rows), *history)


def _require_finite(values: np.ndarray, gradients: Any, step: int) -> None:
    if not np.isfinite(values).all():
        raise ValueError(
            f"the objective is not finite at step {step}: a run was invalid or reached max_rounds, "
            "or the policy refused the point"
        )
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients)):
        raise ValueError(
            f"there is no gradient at step {step}: an argument is at the edge of its range, the "
            'weights have a NaN slope, or an arm is constant, which needs method="differences"'
        )
