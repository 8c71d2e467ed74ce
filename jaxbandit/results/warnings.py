"""Warnings that a result may mislead, given before a simulation and after it, on the host."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbandit.core.arrays import MAX_ROUNDS, AnyArray, is_traced
from jaxbandit.core.errors import ResultWarning, expecting_nans, warn
from jaxbandit.core.records import is_built_in
from jaxbandit.environments.feedback import checked_looks
from jaxbandit.families.base import Family, per_instance
from jaxbandit.identification.stopping import ThresholdRule
from jaxbandit.results.estimate import proportion_interval
from jaxbandit.results.lock_ins import constant_arms
from jaxbandit.results.quantities import AT_RISK
from jaxbandit.results.simulated import SimulatedResult
from jaxbandit.solvers.questions import Game, Question, asks_best_arm, has_ties
from jaxbandit.user_code.compiled import jit

_FALSE_ALARMS = 1e-6  # in a call
# A heavy tail hides from the standard error, but not by this many times the wildest run,
# once this many rewards are in.
_WILDEST_RUNS, _ENOUGH_REWARDS = 50, 300


def warn_of_result(result: SimulatedResult, independent: bool = False, looks: Any = None) -> None:
    for warning in result_warnings(result, independent, looks):
        warn(warning)


def warn_of_ties(problem: Family, question: Question | None, max_rounds: int) -> None:
    for warning in tie_warnings(problem, question, max_rounds):
        warn(warning)


def warn_of_invalid_runs(valid: AnyArray) -> None:
    for warning in _invalid_runs(valid):
        warn(warning)


def require_varying_arms(problem: Family, strategy: Any) -> None:
    """Equal rewards show no variance, so a rule that must learn it would never stop."""
    if not (strategy.family and strategy.family.variance_is_unknown) or is_traced(problem):
        return
    if isinstance(strategy._stopping_rule(), ThresholdRule):
        for *instance, arm in np.argwhere(constant_arms(problem)).tolist():
            name = problem.names[arm] if problem.names else arm
            raise ValueError(
                f"arm {name!r}{f' of instance {instance}' * bool(instance)} is constant, so under "
                "UnknownVariance no run could stop: assume a range, with Bounded(low, high)"
            )


def tie_warnings(problem: Family, question: Any, max_rounds: int) -> Iterator[ResultWarning]:
    """Before a search with no tolerance, which may then take very long."""
    if is_traced(problem, question):
        return
    if question is None or asks_best_arm(question):
        best = problem.means == problem.means.max(axis=-1, keepdims=True)
        ties, which = best.sum(axis=-1) > 1, "the best arms"
    else:
        ties = _ties(Game(problem, question))
        which = f"means that {type(question).__name__} must part"
    if np.any(ties):
        yield ResultWarning(
            f"{which} tie, so most runs will go on to max_rounds={max_rounds}: give a tolerance to "
            "let them stop",
            "ties",
        )


@jit
def _ties(games: Game) -> jax.Array:
    return per_instance(lambda game: has_ties(game.question, game.problem.means), games)


def result_warnings(
    result: Any, independent: bool = False, looks: Any = None
) -> Iterator[ResultWarning]:
    """At most one of each kind. `independent` says that no two instances share their noise.

    `looks` is the call's `feedback_at`.
    """
    if is_traced(result):
        return
    result = jax.device_get(result)

    def levels_first(x: np.ndarray) -> np.ndarray:
        """The risks or budgets as one more batch axis."""
        return x[None] if result._run_axis == -1 else np.moveaxis(x, len(result.batch_shape) + 1, 0)

    yield from _invalid_runs(result.valid)
    if result.task == AT_RISK:
        if (capped := result.valid & ~result.stopped).any():
            cap = int(result.stopping_time.max())
            yield ResultWarning(
                f"{np.count_nonzero(capped)} of {capped.size} runs reached max_rounds={cap} "
                "without stopping, so their instances' mean stopping times are NaN: "
                f"{'raise max_rounds, or ' * (cap < MAX_ROUNDS)}give a tolerance",
                "capped",
            )
        if looks is not None:
            yield from _late_stops(result, int(checked_looks(looks).max(initial=0)))
        yield from _excess_errors(levels_first(result._wrong), result.delta.ravel(), independent)
    if isinstance(result.problem, Family) and not is_built_in(result.problem):
        pulls = result.pulls if result.valid.all() else result.pulls * result.valid[..., None]
        yield from contradicted_means(result.problem, *map(levels_first, (pulls, result.means)))


def _invalid_runs(valid: AnyArray) -> Iterator[ResultWarning]:
    if not is_traced(valid) and not np.all(valid):
        yield ResultWarning(
            f"{np.size(valid) - np.count_nonzero(valid)} of {np.size(valid)} runs are not valid (a "
            "NaN index or reward, an arm out of range, or means that leave their range), so "
            "their instances' means are NaN",
            "invalid",
        )


def _late_stops(result: Any, last_look: int) -> Iterator[ResultWarning]:
    """The cap is a look too. Far past the others, it decides the mean stopping time."""
    if (late := result.stopped & (result.stopping_time // 2 > last_look)).any():
        yield ResultWarning(
            f"{np.count_nonzero(late)} of {late.size} runs went past the end of feedback_at, "
            f"{last_look}, and could stop only at max_rounds={int(result.stopping_time.max())}, "
            "which is thus their stopping time: let feedback_at go on to max_rounds",
            "looks",
        )


def _excess_errors(wrong: Any, risks: Any, independent: bool) -> Iterator[ResultWarning]:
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


def contradicted_means(problem: Any, pulls: Any, means: Any) -> Iterator[ResultWarning]:
    """Whether the rewards of a user's family average the means that it declares.

    `pulls` and `means` are [..., runs, K]. Adaptive sampling biases each run's empirical mean, but
    not the sum of (reward − mean) over all pulls (Wald's identity), so that sum is what is tested.
    """
    pulls, declared = pulls.astype(float), problem.means.astype(float)
    means, count = np.where(pulls > 0, means, 0), pulls.sum(axis=-2)
    with np.errstate(all="ignore"):
        pooled = np.sum(pulls * means, axis=-2) / count
        drift = count * abs(pooled - declared)
        rounding = 16 * np.spacing(abs(problem.means))
        far = abs(pooled - declared) > np.ptp(declared, axis=-1, keepdims=True) / 100 + rounding

        runs, residues = np.count_nonzero(pulls, axis=-2), means - pooled[..., None, :]
        spread = np.sum(pulls * residues**2, axis=-2) / (runs - 1)
        wildest = np.max(pulls * abs(residues), axis=-2)
        errors = drift / np.sqrt(count * spread)
        far &= (runs < 8) | ~(errors < 4)
        if not far.any():
            return

        from scipy.special import rel_entr, stdtrit  # slow to import

        level = _FALSE_ALARMS / far.size
        # Rewards that never varied may be waiting for a rare one, of any size if they were 0.
        unseen = np.where(pooled == 0, np.inf, np.maximum(abs(pooled), abs(declared)))
        wildest = np.where(wildest > 0, wildest, unseen)
        found = (errors > -stdtrit(runs - 1, level)) & (drift > _WILDEST_RUNS * wildest)
        if (variances := _declared_variances(problem)) is None:
            found &= count >= _ENOUGH_REWARDS
        else:
            promised = drift / np.sqrt(count * variances)
            chebyshev = 100 * np.sqrt(far.size)
            found = (found & (promised > 6)) | ((promised > chebyshev) & ~(errors < 4))
        low, high = problem.reward_range
        p, q = (pooled - low) / (high - low), (declared - low) / (high - low)
        chernoff = count * (rel_entr(p, q) + rel_entr(1 - p, 1 - q))
        found = far & (found | (np.isfinite(chernoff) & (chernoff > 10 - np.log(level))))
    if found.any():
        at = np.unravel_index(np.argmax(np.where(found, drift, 0)), found.shape)
        yield ResultWarning(
            f"{count[at]:.0f} rewards of arm {at[-1]} average {pooled[at]:.4g}, but its mean is "
            f"{np.broadcast_to(declared, found.shape)[at]:.4g}, from which regret and errors are "
            f"counted: the expectation of {type(problem).__name__}.sample must be means. See "
            "check_family",
            "means",
        )


def _declared_variances(problem: Any) -> AnyArray | None:
    """[*batch, K], or a bound on them from the family's scale."""
    for variance in (lambda one: one.variance(one.means), lambda one: one.scale**2):
        # Neither need be defined, and a check must not lose a finished result.
        with contextlib.suppress(Exception), expecting_nans():
            by_arm = per_instance(lambda one: variance(one) * jnp.ones(one.arms), problem)  # noqa: B023
            return np.asarray(by_arm, float)
    return None
