"""Pilots choose the proposals, and fresh runs on them give the estimate."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbandit.core.pytree import is_built_in
from jaxbandit.engine.options import Options
from jaxbandit.random.streams import derived_seed, seed_words
from jaxbandit.rare import proposals as moves
from jaxbandit.rare.diagnostics import (
    Finding,
    Sample,
    effective_number,
    finding,
    lacks_runs,
    log_sum,
    weighed,
)
from jaxbandit.rare.events import Event, Phases, Runs
from jaxbandit.rare.likelihood import Proposals, require_own_divergence
from jaxbandit.rare.proposals import Hits, Moves
from jaxbandit.rare.roulette import Roulette
from jaxbandit.rare.ruler import Ruler

_PILOTS_IN_RUNS = 8  # a pilot is this many times smaller than the final sample
_MOST_PILOTS = 10
_MOST_STAGES = 4  # of fresh runs, while only the want of them keeps an estimate from being reliable
_BLIND_PILOTS = 3  # that may find nothing, before the search is given up
_COMMON = 0.1  # an event this likely needs no other instance
_SETTLED = 0.08  # of a pilot's runs are effective, once its proposals fit the event
_ENOUGH_TO_COMPARE = 40  # effective runs, to tell that a pilot did no better than those before
_NEGLIGIBLE = 1e-3  # times the estimate: the weight below which roulette begins
_PATIENCE = 8  # times the longest rounds that matter


class _Mixture(NamedTuple):
    """The shares of the proposals. Centres take the rest."""

    true: float  # which bounds every weight by one over this share
    ladder: float
    scouts: float
    by_way: float  # of the centres: those spread over the ways to a wrong answer


_PILOT, _FINAL = _Mixture(1 / 16, 1 / 4, 1 / 4, 1 / 2), _Mixture(1 / 8, 1 / 16, 1 / 8, 1 / 8)


def measured(
    event: Event, options: Options, given: np.ndarray | None, progress: Callable[[float], Any]
) -> Finding:
    """Every call to the engine has one shape, so that the whole compiles once."""
    runs, arms = options.runs, event.problem.arms
    count = _proposal_count(runs, arms) if given is None else _with_true(len(given))
    each = max(math.ceil(runs / count), 2)
    width = int(np.clip(math.ceil(each / _PILOTS_IN_RUNS), 2, max(2**15 // count, 2)))

    def play(proposals: Proposals, roulette: Roulette, **changes: Any) -> Runs:
        progress(0.99 / (_MOST_PILOTS + math.ceil(each / width)))
        return event.play(proposals, roulette, options._replace(runs=width, **changes))

    search = _Search(event, count, np.random.default_rng(np.array(seed_words(options.seed))))
    proposals = search.true_instance()
    for pilot in range(_MOST_PILOTS):
        seed = derived_seed(options.seed, pilot)
        played = play(proposals, search.roulette, seed=seed)
        if pilot == 0 and (phases := Phases.of(np.vstack(played.totals[..., 0, :]))):
            event = search.event = dataclasses.replace(event, phases=phases)  # it has other marks
            played = play(proposals, search.roulette, seed=seed)
        search.learn(proposals, played)
        settled = search.settled if given is None else pilot == 1
        settled |= pilot == _MOST_PILOTS - 1
        if given is None:
            proposals = search.proposals(_FINAL if settled else _PILOT)
        else:
            proposals = search.including(given, Moves.of(given))
        if settled:
            break
    hidden, stages = event.hides_draws(options), []
    while True:
        parts, heaviest = [], (-math.inf, played)
        for first in range(0, each, width):
            played = play(proposals, search.roulette, first_run=len(stages) * each + first)
            wanted = jax.tree.map(lambda x, first=first: x[:, : each - first], played)
            parts.append(weighed(proposals, wanted, search.baseline))
            heaviest = max(heaviest, (parts[-1].log_terms.max(initial=-np.inf), played), key=lambda x: x[0])
        stages.append((proposals, Sample(*map(np.hstack, zip(*parts)))))
        mixture, sample = _joined(*stages)
        found = finding(event, mixture, sample, search.baseline, given is None, hidden)
        if given is not None or len(stages) == _MOST_STAGES or not lacks_runs(found):
            return found._replace(runs=count * each)
        search.learn(proposals, heaviest[1])
        proposals = search.proposals(_FINAL)


def _proposal_count(runs: int, arms: int) -> int:
    """Many proposals with few runs each make a smooth mixture, but each run meets all of them."""
    return min(max(runs // 40, min(runs // 2, 50)), 250 if arms <= 8 else 500)


def _with_true(count: int) -> int:
    return count + math.ceil(count * _FINAL.true)


def _joined(*parts: Any) -> Any:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)


class _Search:
    """What the pilots have shown. The first plays the true instance."""

    def __init__(self, event: Event, count: int, rng: np.random.Generator) -> None:
        self.event, self.count, self.rng = event, count, rng
        self.ruler, self.roulette = Ruler(event.problem), Roulette()
        if not is_built_in(event.problem):
            trials = self.ruler.means(np.outer([-0.5, -0.1, 0.1, 0.5], np.ones(event.problem.arms)))
            require_own_divergence(event.problem, trials)
        self.played: list[Proposals] = []
        self.settled = self.common = False
        self.most_effective = 0.0
        self.hits: Hits
        self.log_ratios = np.empty(0)  # of each hit, on the proposals of all pilots

    def true_instance(self) -> Proposals:
        none = np.empty((0, len(self.ruler.true)))
        return self.including(none, Moves.of(none))

    def including(self, means: np.ndarray, chosen: Moves) -> Proposals:
        """These proposals, after as many copies of the true instance as make up the count."""
        true = np.tile(self.ruler.true, (self.count - len(means), 1))
        _, first, last, log_rates = _joined(Moves.of(true), chosen)
        return Proposals.at(self.event.problem, np.vstack([true, means]), last, first, log_rates)

    def learn(self, proposals: Proposals, runs: Runs) -> None:
        if not self.played:
            self._learn_the_usual(runs)
        sizes = abs(runs.outcome - self.baseline) * runs.boost
        hit = runs.valid & (sizes > 0)
        totals, log_sizes = runs.totals[hit], np.log(sizes[hit])
        origins = len(self.played) * self.count + np.nonzero(hit)[0]
        new = Hits(totals, runs.draws.of(hit), self.event.ways(totals), log_sizes, origins)
        # Each run is weighed against the proposals of all pilots, as if they were one sample.
        own = proposals.log_total_ratio(*new[:2])
        ratios = np.logaddexp.reduce([own, *(x.log_total_ratio(*new[:2]) for x in self.played)])
        if self.played:
            older = np.logaddexp(self.log_ratios, proposals.log_total_ratio(*self.hits[:2]))
            new, ratios = _joined(self.hits, new), np.concatenate([older, ratios])
        self.hits, self.log_ratios, self.runs_each = new, ratios, hit.shape[1]
        self.played.append(proposals)

        pilots = len(self.played)
        if len(ratios):
            effective = effective_number(log_sizes - own)
            stalled = _ENOUGH_TO_COMPARE <= effective < 1.2 * self.most_effective
            fits = stalled or effective >= _SETTLED * hit.size
            self.most_effective = max(effective, self.most_effective if pilots > 2 else 0)
            self.settled = self.common or (fits and pilots > 3)
            self.roulette = self._roulette()
        else:
            self.settled = pilots > _BLIND_PILOTS
            self.roulette = Roulette(
                self.event.log_floor * 4 ** (pilots - 1), _PATIENCE * self.longest
            )

    def proposals(self, shares: _Mixture) -> Proposals:
        if self.common:
            return self.true_instance()
        true, ladder, scouts = (math.ceil(self.count * share) for share in shares[:3])
        found = self.count - true - ladder
        if len(self.played) == 1 or not len(self.log_ratios) or found < 1:
            ladder, found = self.count - true, 0
        chosen, ruler, rng = self._blind(ladder), self.ruler, self.rng
        if found:
            scouts = min(scouts, found - 1)
            mass = moves.mass_by_share(self._log_shares)
            scouted = moves.mass_by_way(self._log_shares, self.hits.ways)
            mass = mass + shares.by_way * (scouted - mass)
            played = _joined(*self.played)
            refits = (found - scouts) // 2
            known = ruler, self.event.turns, self.hits
            chosen.append(moves.refits(ruler, played, self.hits, mass, refits, rng))
            chosen.append(moves.centres(*known, mass, found - scouts - refits, rng))
            pairs = rng.integers(len(ruler.true), size=(scouts, 2))
            if claims := self.event.claims:
                pairs = claims.arms[moves.cheap_pairs(ruler, claims, self.usual_pulls[-1], scouts, rng)]
            around = moves.centres(*known, scouted, scouts, rng)
            chosen.append(moves.scouts(around, pairs, rng))
        joined = _joined(*chosen)
        return self.including(ruler.means(joined.z), joined)

    def _blind(self, count: int) -> list[Moves]:
        """Proposals that owe nothing to the hits, but for how rare the event seems."""
        event, ruler, usual, rng = self.event, self.ruler, self.usual_pulls, self.rng
        # No way that costs much more than the estimate can matter, and any cheaper one may.
        cost = event.reach**2 / 2 * 4 ** (len(self.played) - 1)
        if len(self.log_ratios):
            cost = max(math.log(event.largest) - self._log_estimate, 1)
        reach = max(event.reach, math.sqrt(2 * cost))
        chosen = [moves.openings(ruler, usual, cost, count // 5, rng)]
        if event.phases:
            chosen.append(moves.eliminations(ruler, event.phases, event.marks, count // 3, rng))
        count -= sum(len(x.z) for x in chosen)
        log_rates = moves.departures(self.usual_draws, count, rng)
        log_rates[rng.random(count) < 0.5] = 0
        reversed_ = count // 2 if event.claims else 0
        if event.claims and reversed_:
            pulls = moves.pulls_at(log_rates[:reversed_], usual[-1], self.usual_draws)
            chosen.append(moves.reversals(ruler, event.claims, pulls, reach, rng))
        rungs = moves.ladder(ruler, usual, reach, count - reversed_, rng)
        # The draws may need no help from the rewards.
        alone = log_rates[reversed_:].any(axis=(1, 2)) & (rng.random(len(rungs.z)) < 0.5)
        rungs = rungs._replace(z=rungs.z * ~alone[:, None])
        if event.claims and reversed_:
            rungs = _joined(chosen.pop(), rungs)
        return [*chosen, rungs._replace(log_rates=log_rates)]

    @property
    def _log_shares(self) -> np.ndarray:
        return self.hits.log_sizes - self.log_ratios

    @property
    def _log_estimate(self) -> float:
        return log_sum(self._log_shares) - math.log(self.runs_each)

    def _learn_the_usual(self, runs: Runs) -> None:
        self.usual_pulls = runs.totals[..., 0, :].mean(axis=(0, 1))
        self.usual_draws = jax.tree.map(lambda x: x.mean(axis=(0, 1)), runs.draws)
        self.longest = np.quantile(runs.totals[:, :, -1, 0].sum(axis=-1), 0.99)
        # A mean is taken about a typical outcome, so that the noise of the weights spares it.
        typical = np.quantile(runs.outcome, 0.5, method="lower")
        self.baseline = 0.0 if self.event.is_chance else float(typical)
        self.common = self.event.is_chance and runs.outcome.mean() >= _COMMON

    def _roulette(self) -> Roulette:
        log_shares = self._log_shares
        log_floor = self._log_estimate + math.log(_NEGLIGIBLE / self.event.largest)
        rounds = self.hits.totals[:, -1, 0].sum(axis=1)
        order = np.argsort(rounds)
        mass = np.cumsum(np.exp(log_shares - log_shares.max())[order])
        longest = max(self.longest, rounds[order][np.searchsorted(mass, 0.99 * mass[-1])])
        return Roulette(log_floor, _PATIENCE * longest)
