"""What the pilots have shown of an event, and which proposals to play next."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbandit.core.records import is_built_in
from jaxbandit.rare import proposals as moves
from jaxbandit.rare.diagnostics import effective_number, log_sum
from jaxbandit.rare.events import Event, Phases, Runs
from jaxbandit.rare.likelihood import Proposals, require_own_divergence
from jaxbandit.rare.proposals import Hits, Moves
from jaxbandit.rare.roulette import Roulette
from jaxbandit.rare.ruler import Ruler

_BLIND_PILOTS = 3  # that may find nothing, before the search is given up
_COMMON = 0.1  # an event this likely needs no other instance
_SETTLED = 0.08  # of a pilot's runs are effective, once its proposals fit the event
_ENOUGH_TO_COMPARE = 40  # effective runs, to tell that a pilot did no better than those before
_NEGLIGIBLE = 1e-3  # times the estimate: the weight below which roulette begins
_PATIENCE = 8  # times the longest rounds that matter


class Mixture(NamedTuple):
    """The shares of the proposals. Centres and refits take the rest."""

    true: float  # which bounds every weight by one over this share
    blind: float
    scouts: float
    by_way: float  # of the rest: those spread over the ways to the event


PILOT, FINAL = Mixture(1 / 16, 1 / 4, 1 / 4, 1 / 2), Mixture(1 / 8, 1 / 16, 1 / 8, 1 / 8)


def joined(*parts: Any) -> Any:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)


class Search:
    """The first pilot plays the true instance."""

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
        _, first, last, log_rates = joined(Moves.of(true), chosen)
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
            new, ratios = joined(self.hits, new), np.concatenate([older, ratios])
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

    def proposals(self, shares: Mixture) -> Proposals:
        if self.common:
            return self.true_instance()
        true, blind, scouts = (math.ceil(self.count * share) for share in shares[:3])
        near = self.count - true - blind
        if len(self.played) == 1 or not len(self.log_ratios) or near < 1:
            chosen = self._blind(self.count - true)
        else:
            scouts = min(scouts, near - 1)
            chosen = joined(self._blind(blind), self._near(near - scouts, scouts, shares.by_way))
        return self.including(self.ruler.means(chosen.z), chosen)

    def _near(self, count: int, scouts: int, by_way: float) -> Moves:
        """Proposals at the hits, and scouts around them."""
        ruler, hits, claims, rng = self.ruler, self.hits, self.event.claims, self.rng
        mass = moves.mass_by_share(self._log_shares)
        scouted = moves.mass_by_way(self._log_shares, hits.ways)
        mass = mass + by_way * (scouted - mass)
        pairs = rng.integers(len(ruler.true), size=(scouts, 2))
        if claims:
            pairs = claims.arms[moves.cheap_pairs(ruler, claims, self.usual_pulls[-1], scouts, rng)]
        known, chosen = (ruler, self.event.turns, hits), []
        if claims and (phases := self.event.phases):
            chosen.append(self._eliminations(phases, hits.ways, mass, count // 3))
            count -= count // 3
        chosen += [
            moves.centres(*known, mass, count - count // 2, rng),
            moves.scouts(moves.centres(*known, scouted, scouts, rng), pairs, rng),
        ]
        if count > 1:
            chosen.append(moves.refits(ruler, joined(*self.played), hits, mass, count // 2, rng))
        return joined(*chosen)

    def _blind(self, count: int) -> Moves:
        """Proposals that owe nothing to the hits, but for how rare the event seems."""
        event, ruler, usual, rng = self.event, self.ruler, self.usual_pulls, self.rng
        # No way that costs much more than the estimate can matter, and any cheaper one may.
        cost = event.reach**2 / 2 * 4 ** (len(self.played) - 1)
        if len(self.log_ratios):
            cost = max(math.log(event.largest) - self._log_estimate, 1)
        reach = max(event.reach, math.sqrt(2 * cost))
        chosen = [moves.openings(ruler, usual, cost, count // 5, rng)]
        if event.phases:
            chosen.append(self._eliminations(event.phases, event.phases.quotas, 1, count // 3))
        count -= sum(len(x.z) for x in chosen)
        if event.claims and count > 1:
            known = event.claims, usual[-1], self.usual_draws
            chosen.append(moves.reversals(ruler, *known, reach, count // 2, rng))
            count -= count // 2
        return joined(*chosen, moves.ladder(ruler, usual, self.usual_draws, reach, count, rng))

    def _eliminations(self, phases: Phases, pulls: np.ndarray, mass: Any, count: int) -> Moves:
        """In the phases that drop the best arm with these pulls, each of which has a mass."""
        by_phase = np.zeros(len(phases.ends))
        np.add.at(by_phase, np.searchsorted(phases.quotas[:-1], pulls), mass)
        return moves.eliminations(self.ruler, phases, self.event.marks, by_phase, count, self.rng)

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
