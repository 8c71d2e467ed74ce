"""From weighted runs to an estimate, and to the reasons not to trust it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxbandit.core.arrays import float_dtype
from jaxbandit.core.records import is_built_in
from jaxbandit.families.base import Family
from jaxbandit.rare.events import Event, Runs, means_of
from jaxbandit.rare.likelihood import Proposals
from jaxbandit.results.warnings import contradicted_means

_FEWEST_EFFECTIVE = 100
_LARGEST_SHARE = 0.03
_HARMLESS_BOUND = 0.1  # if no run could carry more than this share, no heavy tail can hide
# Past this, the sample needed grows out of reach, as in Pareto smoothed importance sampling.
_HEAVIEST_TAIL = 0.7
# Noise of this size in the logarithms of the weights biases their mean by half a percent.
_COARSEST_LOG_WEIGHT = 0.1
_MORE_RUNS = ": raise runs"
# As heavy as the heaviest, in the standard error: a sample that lacks its share of such runs has
# both too low a mean and too low a spread. It lacks four times this many once in 3,000.
_UNSEEN_RUNS = 2
_NO_EVENT = "no run showed the event, so it is impossible or the proposals missed it"
_NO_DIFFERENCE = (
    "every run had the same regret, so it is constant or the proposals missed what changes it: "
    "give bolder ones, or none"
)
_HIDDEN_DRAWS = (
    "the policy's own draws could cause more of it than this, and cannot be tilted: write it as a "
    "RandomisedPolicy, and break ties with jaxbandit.random.argmax"
)


class Finding(NamedTuple):
    """One entry of a `RareEstimate`."""

    log_value: float
    relative_error: float
    effective_runs: float
    tail_shape: float
    unfinished: float
    invalid_runs: int
    doubts: str
    runs: int


class Sample(NamedTuple):
    """What is kept of the final runs: [J, runs, ...]."""

    differences: np.ndarray  # of the outcomes from the baseline
    log_weights: np.ndarray  # −∞ for a run whose weight nothing needs
    totals: np.ndarray  # [2, K], at the end
    rounding: np.ndarray  # how far the rounding of its sums can have moved its log weight
    valid: np.ndarray
    capped: np.ndarray

    @property
    def log_terms(self) -> np.ndarray:
        hit = self.differences != 0
        return self.log_weights[hit] + np.log(abs(self.differences[hit]))


def weighed(proposals: Proposals, runs: Runs, baseline: float) -> Sample:
    """A run's weight is p_µ over the mixture of all the proposals, times its boost."""
    differences = np.where(runs.valid & (runs.boost > 0), runs.outcome - baseline, 0)
    wanted = (differences != 0) | runs.capped | ~runs.valid
    with np.errstate(invalid="ignore"):
        ratios = proposals.log_total_ratio(runs.totals[wanted], runs.draws.of(wanted))
    # A run with a reward that is not a number has no weight, and must not pass for a light one.
    log_mixture = np.nan_to_num(ratios - math.log(len(proposals.means)), nan=0.0)
    log_weights = np.full(wanted.shape, -np.inf)
    log_weights[wanted] = np.log(runs.boost[wanted]) - log_mixture
    sums = np.take_along_axis(runs.totals[..., 1, :], proposals.last_legs[:, None, None], axis=2)
    rounding = np.sum(np.spacing(abs(sums[:, :, 0])) / 2 * abs(proposals.slopes[:, None]), axis=-1)
    last = runs.totals[:, :, -1].copy()  # a view would keep all the marks
    return Sample(differences, log_weights, last, rounding, runs.valid, runs.capped)


def finding(
    event: Event,
    proposals: Proposals,
    runs: Sample,
    baseline: float,
    *,
    searched: bool,
    hidden: bool,
) -> Finding:
    """The baseline plus the weighted mean of the outcomes' differences from it.

    `searched` says that pilots chose the proposals, and so looked far and wide for a difference.
    `hidden` says that the policy has draws of its own that no proposal could tilt.
    """
    differences, log_weights, hit = runs.differences, runs.log_weights, runs.differences != 0
    log_terms = runs.log_terms
    # From here on, numbers are in units of the largest term or the baseline.
    log_baseline = math.log(baseline) if baseline else -math.inf
    log_unit = np.max(log_terms, initial=log_baseline) if hit.any() or baseline else 0.0
    terms = np.zeros(hit.shape)
    terms[hit] = np.sign(differences[hit]) * np.exp(log_terms - log_unit)
    value = math.exp(log_baseline - log_unit) + terms.mean()
    # Each proposal has a fixed number of runs, so only the spread within proposals counts.
    stderr = math.sqrt(terms.var(axis=1, ddof=1).mean() / terms.size)
    stderr = math.hypot(stderr, _UNSEEN_RUNS * abs(terms).max() / terms.size)
    with np.errstate(divide="ignore", invalid="ignore"):
        log_value, log_stderr = log_unit + np.log([value, stderr])
        relative_error = np.exp(log_stderr - log_value) if hit.any() else math.nan

    log_capped, log_invalid = (
        log_sum(log_weights[which]) - math.log(hit.size) for which in (runs.capped, ~runs.valid)
    )
    # A regret that no search could change, such as round robin's, is known exactly.
    constant = searched and not hit.any() and not event.is_chance
    effective = hit.size if constant else effective_number(log_terms)
    # The true instance's share of the mixture bounds the weights.
    heaviest = 1 / proposals.is_true.mean()
    bounded = heaviest * event.largest <= _HARMLESS_BOUND * hit.size * np.exp(log_value)
    if hit.any():
        doubts = list(_doubts_of_terms(log_terms, runs.rounding[hit], bounded))
    else:
        doubts = [] if constant else [_NO_EVENT if event.is_chance else _NO_DIFFERENCE]
    # Draws too rare for any run to have made them could add this much.
    if hidden and event.largest / hit.size > 4 * np.exp(log_stderr):
        doubts.append(_HIDDEN_DRAWS)
    if log_capped > log_stderr:
        doubts.append(
            f"a run reaches max_rounds with chance {math.exp(log_capped):.2g}, and might yet "
            "have erred: raise max_rounds, or give a tolerance"
        )
    if log_invalid > log_stderr:
        doubts = ["runs that matter are not valid (a NaN index or reward, or an arm out of range)"]
        log_value = relative_error = math.nan
    if not is_built_in(event.problem):
        doubts.extend(_doubts_of_family(event.problem, proposals, runs))
    return Finding(
        log_value,
        0.0 if constant and not doubts else relative_error,
        effective,
        _tail_shape(log_terms),
        math.exp(log_capped),
        int(np.count_nonzero(~runs.valid)),
        "; ".join(doubts),
        hit.size,
    )


def lacks_runs(found: Finding) -> bool:
    """Whether a few times as many runs would probably remove its only doubt."""
    is_near = found.effective_runs > _FEWEST_EFFECTIVE / 4
    return is_near and found.doubts.endswith(_MORE_RUNS) and ";" not in found.doubts


def log_sum(logs: np.ndarray) -> float:
    return float(np.logaddexp.reduce(logs, initial=-np.inf))


def effective_number(log_terms: np.ndarray) -> float:
    """(Σ x)²/Σ x²: as many equal terms would give the same precision."""
    return math.exp(2 * log_sum(log_terms) - log_sum(2 * log_terms)) if len(log_terms) else 0.0


def _tail_shape(log_terms: np.ndarray) -> float:
    """Hill's estimate of the Pareto shape. Above 1/2 the terms seem to have no variance."""
    # A longer tail would reach into the bulk, where bounded terms fall off as steeply.
    count, effective = len(log_terms), effective_number(log_terms)
    tail = int(min(count / 5, 3 * math.sqrt(count), max(effective / 4, 20)))
    if tail < 5:
        return math.nan
    largest = np.sort(log_terms)[-tail - 1 :]
    return float(np.mean(largest[1:]) - largest[0])


def _doubts_of_terms(log_terms: np.ndarray, rounding: np.ndarray, bounded: bool) -> Iterator[str]:
    shares = np.exp(log_terms - log_sum(log_terms))
    if (effective := effective_number(log_terms)) < _FEWEST_EFFECTIVE:
        yield f"it rests on {effective:.3g} effective runs, not {_FEWEST_EFFECTIVE}{_MORE_RUNS}"
    elif not bounded and shares.max() > _LARGEST_SHARE:
        yield f"one run carries {shares.max():.0%} of it{_MORE_RUNS}"
    elif not bounded and (shape := _tail_shape(log_terms)) > _HEAVIEST_TAIL:
        yield f"the weights have a heavy tail, of shape {shape:.2f}{_MORE_RUNS}"
    if shares @ rounding > _COARSEST_LOG_WEIGHT:
        yield (
            f"{float_dtype()} sums are too coarse for the likelihood ratio: move the means nearer "
            "to zero, or turn on jax_enable_x64"
        )


def _doubts_of_family(problem: Family, proposals: Proposals, runs: Sample) -> Iterator[str]:
    """Rewards whose mean is not the one declared have other likelihood ratios too."""
    plain = runs.valid & np.all(proposals.means == problem.means, axis=1)[:, None]
    totals = runs.totals[plain]
    yield from map(str, contradicted_means(problem, totals[:, 0], means_of(totals)))
