"""Pilots choose the proposals, and fresh runs on them give the estimate."""

import dataclasses
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxbandit.core.options import Options
from jaxbandit.random.streams import derived_seed, seed_key
from jaxbandit.rare.diagnostics import Finding, Sample, finding, lacks_runs, weighed
from jaxbandit.rare.events import Event, Phases, Runs
from jaxbandit.rare.likelihood import Proposals
from jaxbandit.rare.proposals import Moves
from jaxbandit.rare.search import FINAL, PILOT, Search, joined

_PILOTS_IN_RUNS = 8  # a pilot is this many times smaller than a final sample
_MOST_PILOTS = 10
_MOST_SAMPLES = 4  # while the estimate lacks nothing but runs


def measured(
    event: Event, options: Options, given: np.ndarray | None, progress: Callable[[float], Any]
) -> Finding:
    """Every call to the engine has one shape, so that the whole compiles once."""
    runs, arms = options.runs, event.problem.arms
    count = _proposal_count(runs, arms) if given is None else _with_true(len(given))
    each = max(math.ceil(runs / count), 2)
    width = int(np.clip(math.ceil(each / _PILOTS_IN_RUNS), 2, max(2**15 // count, 2)))
    search = Search(event, count, np.random.default_rng(np.array(seed_key(options.seed))))
    calls = _MOST_PILOTS + math.ceil(each / width)
    steps = iter([0.99 / calls] * calls)

    def play(proposals: Proposals, **changes: Any) -> Runs:
        progress(next(steps, 0))
        return search.event.play(proposals, search.roulette, options.replace(runs=width, **changes))

    def sample_of(proposals: Proposals, first_run: int) -> tuple[Sample, Runs]:
        """With the batch of runs that holds its heaviest."""
        parts, heaviest, kept = [], -math.inf, played
        for first in range(0, each, width):
            runs = play(proposals, first_run=first_run + first)
            wanted = jax.tree.map(operator.itemgetter(np.s_[:, : each - first]), runs)
            parts.append(weighed(proposals, wanted, search.baseline))
            if (weight := parts[-1].log_terms.max(initial=-math.inf)) > heaviest:
                heaviest, kept = weight, runs
        return Sample(*map(np.hstack, zip(*parts))), kept

    proposals = search.true_instance()
    for pilot in range(_MOST_PILOTS):
        seed = derived_seed(options.seed, pilot)
        played = play(proposals, seed=seed)
        if pilot == 0 and (phases := Phases.of(np.concatenate(played.totals[..., 0, :]))):
            search.event = dataclasses.replace(event, phases=phases)
            played = play(proposals, seed=seed)  # to its new marks
        search.learn(proposals, played)
        settled = search.settled if given is None else pilot == 1
        settled |= pilot == _MOST_PILOTS - 1
        if given is None:
            proposals = search.proposals(FINAL if settled else PILOT)
        else:
            proposals = search.including(given, Moves.of(given))
        if settled:
            break

    facts = {"searched": given is None, "hidden": event.hides_draws(options)}
    samples: list[tuple[Proposals, Sample]] = []
    while True:
        sample, played = sample_of(proposals, len(samples) * each)
        samples.append((proposals, sample))  # none is discarded, which would bias the rest
        mixture, sample = joined(*samples)
        found = finding(event, mixture, sample, search.baseline, **facts)
        if given is not None or len(samples) == _MOST_SAMPLES or not lacks_runs(found):
            return found._replace(runs=count * each)
        search.learn(proposals, played)
        proposals = search.proposals(FINAL)


def _proposal_count(runs: int, arms: int) -> int:
    """Many proposals with few runs each make a smooth mixture, but each run meets all of them."""
    return min(max(runs // 40, min(runs // 2, 50)), 250 if arms <= 8 else 500)


def _with_true(count: int) -> int:
    return count + math.ceil(count * FINAL.true)
