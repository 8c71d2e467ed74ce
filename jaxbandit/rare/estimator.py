"""Importance sampling for one instance, and the diagnostics of its weights.

Pilots choose J proposals, and fresh runs on them give

    E[X] ≈ b + mean of w (X − b),    w = p_µ / (Σ_j p_λj / J).

The baseline b is 0 for a probability, and a typical outcome for a mean.
"""

import dataclasses
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbandit.core.arrays import float_dtype
from jaxbandit.core.options import Options
from jaxbandit.core.records import is_built_in
from jaxbandit.random.streams import derived_seed, seed_key
from jaxbandit.rare import likelihood
from jaxbandit.rare.draws import hides_draws
from jaxbandit.rare.events import Event, Phases, Roulette, Runs
from jaxbandit.rare.likelihood import Proposals, effective_number, log_sum
from jaxbandit.rare.proposals import FINAL, PILOT, Search, joined, with_true
from jaxbandit.results.warnings import contradicted_means

_PILOTS_IN_RUNS = 8  # a pilot is this many times smaller than a final sample
_MOST_PILOTS = 10
_MOST_SAMPLES = 4  # while the estimate lacks nothing but runs
_ENOUGH = 100  # effective runs
_LARGEST_SHARE = 0.03
_HARMLESS_BOUND = 0.1  # if no run could carry more than this share, no heavy tail can hide
_HEAVIEST_TAIL = 0.7  # as in Pareto smoothed importance sampling: past it, too many runs are needed
_COARSEST_LOG_WEIGHT = 0.1  # noise of this size in the log weights biases their mean by 0.5%
# As heavy as the heaviest, in the standard error: a sample that lacks its share of such runs has
# both too low a mean and too low a spread. It lacks four times this many once in 3,000.
_UNSEEN_RUNS = 2
_MORE_RUNS = ": raise runs"


def estimated(event: Event, options: Options, given: Any, progress: Callable) -> dict[str, Any]:
    """One entry of a `RareEstimate`, by field. `given` holds the user's proposals, or is None.

    Each call to the engine plays `width` runs on each of `count` proposals, so it compiles once.
    """
    problem, runs, scale = event.problem, options.runs, likelihood.SignedRoot(event.problem)
    whole = event.batch(problem, event.policy, options)  # which refuses a job of days
    event = dataclasses.replace(event, leaping=options if whole.leaps else None)
    # Many proposals with few runs each make a smooth mixture, but each run meets all of them.
    count = min(max(runs // 40, min(runs // 2, 50)), 250 if problem.arms <= 8 else 500)
    count = count if given is None else len(given) + math.ceil(len(given) * FINAL.true)
    each = max(math.ceil(runs / count), 2)
    width = int(np.clip(math.ceil(each / _PILOTS_IN_RUNS), 2, max(2**15 // count, 2)))
    calls = _MOST_PILOTS + math.ceil(each / width)
    steps = iter([0.99 / calls] * calls)

    def play(proposals: Proposals, roulette: Roulette, **changes: Any) -> Runs:
        progress(next(steps, 0))
        return event.play(proposals, roulette, options.replace(runs=width, **changes))

    # The pilots. The first plays the true instance.
    proposals = with_true(problem, count, np.empty((0, problem.arms)))
    played = play(proposals, Roulette(), seed=derived_seed(options.seed, 0))
    if phases := Phases.of(np.concatenate(played.totals[..., 0, :])):
        event = dataclasses.replace(event, phases=phases)
        played = play(proposals, Roulette(), seed=derived_seed(options.seed, 0))  # new checkpoints
    search = Search(event, scale, proposals, played, np.array(seed_key(options.seed)))
    for pilot in range(1, _MOST_PILOTS if given is None else 2):
        if given is None and search.is_settled:
            break
        proposals = search.proposals(PILOT) if given is None else with_true(problem, count, given)
        played = play(proposals, search.roulette, seed=derived_seed(options.seed, pilot))
        search.learn(proposals, played)

    # The final samples, of `each` runs on each proposal.
    is_hidden = hides_draws(whole.chunk(0, 1))
    samples: list[tuple[Proposals, _Sample]] = []
    while True:
        proposals = search.proposals(FINAL) if given is None else proposals
        parts, heaviest = [], -math.inf
        for first in range(0, each, width):
            batch = play(proposals, search.roulette, first_run=len(samples) * each + first)
            wanted = jax.tree.map(operator.itemgetter(np.s_[:, : each - first]), batch)
            parts.append(_weighed(proposals, wanted, search.baseline))
            if (weight := parts[-1].log_terms.max(initial=-math.inf)) > heaviest:
                heaviest, played = weight, batch
        # No sample is discarded, which would bias the rest.
        samples.append((proposals, _Sample(*map(np.hstack, zip(*parts)))))
        mixture, sample = joined(*samples)
        found = _diagnosed(event, mixture, sample, search.baseline, given is None, is_hidden)
        if given is not None or len(samples) == _MOST_SAMPLES or not _lacks_only_runs(found):
            return found | {"runs": count * each, "leapt": whole.leaps is not None}
        search.learn(proposals, played)  # the batch that holds the heaviest run


class _Sample(NamedTuple):
    """What is kept of the final runs: [J, runs, ...]."""

    differences: np.ndarray  # X − b
    log_weights: np.ndarray  # −∞ for a run whose weight nothing needs
    totals: np.ndarray  # [2, K], at the end
    rounding: np.ndarray  # how far the rounding of its sums can have moved its log weight
    valid: np.ndarray
    capped: np.ndarray

    @property
    def log_terms(self) -> np.ndarray:
        hit = self.differences != 0
        return self.log_weights[hit] + np.log(abs(self.differences[hit]))


def _weighed(proposals: Proposals, runs: Runs, baseline: float) -> _Sample:
    differences = np.where(runs.valid & (runs.factor > 0), runs.outcome - baseline, 0)
    wanted = (differences != 0) | runs.capped | ~runs.valid
    with np.errstate(invalid="ignore"):
        ratios = proposals.log_total_ratio(runs.totals[wanted], runs.draws.of(wanted))
    # A run with a reward that is not a number has no weight, and must not pass for a light one.
    log_mixture = np.nan_to_num(ratios - math.log(len(proposals.means)), nan=0.0)
    log_weights = np.full(wanted.shape, -np.inf)
    log_weights[wanted] = np.log(runs.factor[wanted]) - log_mixture
    sums = np.take_along_axis(runs.totals[..., 1, :], proposals.last[:, None, None], axis=2)
    rounding = np.sum(np.spacing(abs(sums[:, :, 0])) / 2 * abs(proposals.slopes[:, None]), axis=-1)
    last = runs.totals[:, :, -1].copy()  # a view would keep all the checkpoints
    return _Sample(differences, log_weights, last, rounding, runs.valid, runs.capped)


def _diagnosed(
    event: Event, mixture: Proposals, runs: _Sample, baseline: float, searched: bool, hidden: bool
) -> dict[str, Any]:
    """`searched` says that pilots chose the proposals, and so looked far and wide for a difference.

    `hidden` says that the policy has draws of its own that no proposal could tilt.
    """
    hit, log_terms = runs.differences != 0, runs.log_terms
    # From here on, numbers are in units of the largest term or the baseline.
    log_baseline = math.log(baseline) if baseline else -math.inf
    log_unit = np.max(log_terms, initial=log_baseline) if hit.any() or baseline else 0.0
    terms = np.zeros(hit.shape)
    terms[hit] = np.sign(runs.differences[hit]) * np.exp(log_terms - log_unit)
    value = math.exp(log_baseline - log_unit) + terms.mean()
    # Each proposal has a fixed number of runs, so only the spread within proposals counts.
    stderr = math.sqrt(terms.var(axis=1, ddof=1).mean() / terms.size)
    stderr = math.hypot(stderr, _UNSEEN_RUNS * abs(terms).max() / terms.size)
    with np.errstate(divide="ignore", invalid="ignore"):
        log_value, log_stderr = log_unit + np.log([value, stderr])
        relative_error = np.exp(log_stderr - log_value) if hit.any() else math.nan
    log_capped = log_sum(runs.log_weights[runs.capped]) - math.log(hit.size)
    log_invalid = log_sum(runs.log_weights[~runs.valid]) - math.log(hit.size)
    # A regret that no search could change, such as round robin's, is known exactly.
    is_constant = searched and not hit.any() and not event.is_probability
    effective = hit.size if is_constant else effective_number(log_terms)
    shares, shape = np.exp(log_terms - log_sum(log_terms)), _tail_shape(log_terms)
    # The true instance's share of the mixture bounds the weights.
    is_true = ~(mixture.slopes.any(axis=1) | mixture.log_rates.any(axis=(1, 2)))
    is_bounded = event.largest / is_true.mean() <= _HARMLESS_BOUND * hit.size * np.exp(log_value)

    reasons = []
    if not hit.any() and not is_constant:
        reasons.append(
            "no run showed the event, so it is impossible or the proposals missed it"
            if event.is_probability
            else "every run had the same regret, so it is constant or the proposals missed what "
            "changes it: give bolder ones, or none"
        )
    elif hit.any() and effective < _ENOUGH:
        reasons.append(f"it rests on {effective:.3g} effective runs, not {_ENOUGH}{_MORE_RUNS}")
    elif not is_bounded and shares.max(initial=0) > _LARGEST_SHARE:
        reasons.append(f"one run carries {shares.max():.0%} of it{_MORE_RUNS}")
    elif not is_bounded and shape > _HEAVIEST_TAIL:
        reasons.append(f"the weights have a heavy tail, of shape {shape:.2f}{_MORE_RUNS}")
    if shares @ runs.rounding[hit] > _COARSEST_LOG_WEIGHT:
        reasons.append(
            f"{float_dtype()} sums are too coarse for the likelihood ratio: move the means nearer "
            "to zero, or turn on jax_enable_x64"
        )
    # Draws too rare for any run to have made them could add this much.
    if hidden and event.largest / hit.size > 4 * np.exp(log_stderr):
        reasons.append(
            "the policy's own draws could cause more of it than this, and cannot be tilted: write "
            "it as a RandomisedPolicy, and break ties with jaxbandit.random.argmax"
        )
    if log_capped > log_stderr:
        reasons.append(
            f"a run reaches max_rounds with probability {math.exp(log_capped):.2g}, and might yet "
            "have erred: raise max_rounds, or give a tolerance"
        )
    if log_invalid > log_stderr:
        reasons = ["runs that matter are not valid (a NaN index or reward, or an arm out of range)"]
        log_value = relative_error = math.nan
    if not is_built_in(event.problem):  # rewards of another mean have other likelihood ratios too
        plain = runs.totals[runs.valid & (mixture.means == event.problem.means).all(1)[:, None]]
        means = likelihood.means_of(plain)
        reasons += map(str, contradicted_means(event.problem, plain[:, 0], means))
    return {
        "log_value": log_value,
        "relative_error": 0.0 if is_constant and not reasons else relative_error,
        "effective_runs": effective,
        "tail_shape": shape,
        "unfinished": math.exp(log_capped),
        "invalid_runs": int(np.count_nonzero(~runs.valid)),
        "doubts": "; ".join(reasons),
    }


def _lacks_only_runs(found: dict[str, Any]) -> bool:
    """Whether a few times as many runs would probably make the estimate reliable."""
    is_only_reason = found["doubts"].endswith(_MORE_RUNS) and ";" not in found["doubts"]
    return is_only_reason and found["effective_runs"] > _ENOUGH / 4


def _tail_shape(log_terms: np.ndarray) -> float:
    """Hill's estimate of the Pareto shape. Above 1/2 the terms seem to have no variance."""
    # A longer tail would reach into the bulk, where bounded terms fall off as steeply.
    count, effective = len(log_terms), effective_number(log_terms)
    tail = int(min(count / 5, 3 * math.sqrt(count), max(effective / 4, 20)))
    largest = np.sort(log_terms)[-tail - 1 :]
    return float(np.mean(largest[1:]) - largest[0]) if tail >= 5 else math.nan
