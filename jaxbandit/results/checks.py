"""What a user would want to know of a finished result. All of it is worked out on the host."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxbandit.core.arrays import is_traced
from jaxbandit.core.errors import ResultWarning, warn
from jaxbandit.core.records import is_built_in
from jaxbandit.families.base import Family, per_instance
from jaxbandit.families.builtin import UnknownVariance
from jaxbandit.identification.stopping import ThresholdRule
from jaxbandit.results.base import invalid_runs
from jaxbandit.results.drift import contradicted_means
from jaxbandit.results.estimate import proportion_interval
from jaxbandit.results.identification import IdentificationResult
from jaxbandit.results.tails import constant_arms
from jaxbandit.solvers.game import Game
from jaxbandit.solvers.questions import Question, asks_best_arm, has_ties
from jaxbandit.user_code.compiled import jit


def warn_of_doubts(result: Any, independent: bool = False) -> None:
    for doubt in doubts(result, independent):
        warn(doubt)


def require_varying_arms(problem: Family, strategy: Any) -> None:
    """Equal rewards show no variance, so a rule that must learn it would never stop."""
    if not isinstance(strategy.family, UnknownVariance) or is_traced(problem):
        return
    if isinstance(strategy._stopping_rule(), ThresholdRule):
        for *instance, arm in np.argwhere(constant_arms(problem)).tolist():
            name = problem.names[arm] if problem.names else arm
            raise ValueError(
                f"arm {name!r}{f' of instance {instance}' * bool(instance)} is constant, so under "
                "UnknownVariance no run could stop: assume a range, with Bounded(low, high)"
            )


def warn_of_ties(problem: Family, question: Question | None, max_rounds: int) -> None:
    """Before a search with no tolerance, which may then take very long."""
    if is_traced(problem, question):
        return
    if question is None or asks_best_arm(question):
        best = problem.means == problem.means.max(axis=-1, keepdims=True)
        tie = "the best arms tie" if np.any(best.sum(axis=-1) > 1) else None
    else:
        name = type(question).__name__
        tie = f"means that {name} must part tie" if np.any(_ties(Game(problem, question))) else None
    if tie:
        message = (
            f"{tie}, so most runs will go on to max_rounds={max_rounds}: give a tolerance to let "
            "them stop"
        )
        warn(ResultWarning(message, "ties"))


@jit
def _ties(games: Game) -> Array:
    return per_instance(lambda game: has_ties(game.question, game.problem.means), games)


def doubts(result: Any, independent: bool = False) -> Iterator[ResultWarning]:
    """At most one of each kind. `independent` says that no two instances share their noise."""
    if is_traced(result):
        return
    result = jax.device_get(result)
    yield from invalid_runs(result.valid)
    if isinstance(result, IdentificationResult):
        # From here on the risks or budgets come first, as one more batch axis.
        def by_run(x: np.ndarray) -> np.ndarray:
            axis = len(result.batch_shape) + 1
            return np.moveaxis(x, axis, 0) if result.valid.ndim > axis else x[None]

        pulls, means, valid = map(by_run, (result.pulls, result.means, result.valid))
        if result.delta is not None:
            yield from _capped_runs(result)
            wrong = by_run(result._wrong)
            yield from _excess_errors(wrong, result.delta.reshape(-1), independent)
    else:
        pulls, means, valid = result.pulls, result._means, result.valid
    if isinstance(result.problem, Family) and not is_built_in(result.problem):
        pulls = pulls if valid.all() else pulls * valid[..., None]
        yield from contradicted_means(result.problem, pulls, means)


def _capped_runs(result: IdentificationResult) -> Iterator[ResultWarning]:
    capped = result.valid & ~result.stopped
    if capped.any():
        yield ResultWarning(
            f"{np.count_nonzero(capped)} of {capped.size} runs reached max_rounds="
            f"{result.stopping_time.max()} without stopping, so their instances' mean stopping "
            "times are NaN: raise max_rounds, or give a tolerance",
            "capped",
        )


def _excess_errors(wrong: Array, risks: Array, independent: bool) -> Iterator[ResultWarning]:
    """`wrong` is [D, *batch, runs]."""
    errors = wrong.reshape(len(risks), -1, wrong.shape[-1]).sum(axis=-1)
    samples = [(errors, wrong.shape[-1])]
    if independent and errors.shape[1] > 1:  # each of many instances may have too few runs to tell
        samples.append((errors.sum(axis=1, keepdims=True), wrong[0].size))
    for counts, runs in samples:
        delta = np.broadcast_to(risks[:, None].astype(float), counts.shape)
        if not np.any(counts > runs * delta):
            continue
        low, high = map(np.asarray, proportion_interval(counts / runs, runs, 0.95))
        exceeds = low > delta
        if errors.size > 1:  # among many intervals, one in 40 would lie too high by chance
            from scipy.special import bdtrc  # slow to import

            exceeds &= bdtrc(counts - 1, runs, delta) < 0.025 / counts.size
        if exceeds.any():
            at = np.unravel_index(np.argmax(np.where(exceeds, low - delta, 0)), low.shape)
            yield ResultWarning(
                f"an error rate of {counts[at] / runs:.3g} (95% interval {low[at]:.3g} to "
                f"{high[at]:.3g}) is above delta={delta[at]:.3g}: the strategy assumes a family "
                "or a sigma that does not fit these arms, or its stopping rule has no guarantee",
                "errors",
            )
            return
