"""Adaptive importance sampling: which proposals to play, from what the pilots have shown.

Blind proposals try the known ways to an event, at many scales. Others are fitted to the *hits*, the
pilots' runs in which it happened. Means are moved on the scale z of `SignedRoot`.
"""

import math
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import softmax

from jaxbandit.families.base import Family
from jaxbandit.rare.draws import KINDS, Draws
from jaxbandit.rare.events import CHECKPOINTS, Comparisons, Event, Phases, Roulette, Runs
from jaxbandit.rare.likelihood import Proposals, SignedRoot, effective_number, log_sum, means_of
from jaxbandit.solvers.pairs import LEVEL

_END = CHECKPOINTS - 1  # the last segment
_TINY = 1e-30
_FITTED_RUNS = 1000
_PRIOR_RUNS = 2  # that a proposal counts for, against the runs to which it is fitted
_BLIND_PILOTS = 3  # that may find nothing, before the search is given up
_COMMON = 0.1  # an event this likely needs no other instance
_SETTLED = 0.08  # of a pilot's runs are effective, once its proposals fit the event
_ENOUGH_TO_COMPARE = 40  # effective runs, to tell that a pilot did no better than those before
_NEGLIGIBLE = 1e-3  # times the estimate: the weight below which roulette begins
_PATIENCE = 8  # times the longest rounds that matter


class Shares(NamedTuple):
    """Of the proposals. Those that are fitted to the hits take the rest."""

    true: float  # which bounds every weight by one over this share
    blind: float
    perturbed: float
    by_way: float  # of the rest: those spread over the ways to the event


PILOT, FINAL = Shares(1 / 16, 1 / 4, 1 / 4, 1 / 2), Shares(1 / 8, 1 / 16, 1 / 8, 1 / 8)


class _Hits(NamedTuple):
    totals: np.ndarray
    draws: Draws
    ways: np.ndarray
    log_sizes: np.ndarray
    origins: np.ndarray  # the number of its proposal, among those of all pilots


def joined(*parts: Any) -> Any:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)


class _Moves(NamedTuple):
    """Proposals in the making: [count, K]."""

    z: np.ndarray
    first: np.ndarray  # segment
    last: np.ndarray
    log_rates: np.ndarray  # [count, KINDS, K]


def _moves(z: np.ndarray, first: Any = 0, last: Any = _END, log_rates: Any = 0.0) -> _Moves:
    first, last = (np.broadcast_to(segment, z.shape) for segment in (first, last))
    return _Moves(z, first, last, np.broadcast_to(log_rates, (len(z), KINDS, z.shape[1])))


def with_true(problem: Family, count: int, means: np.ndarray, *rest: Any) -> Proposals:
    """Some proposals, after as many copies of the true instance as make up the count."""
    true = np.tile(np.asarray(problem.means, float), (count - len(means), 1))
    return Proposals.at(problem, *joined(_moves(true), _moves(means, *rest)))


class Search:
    """What the pilots have shown so far. It starts from one on the true instance."""

    def __init__(
        self, event: Event, scale: SignedRoot, true: Proposals, runs: Runs, seed: Any
    ) -> None:
        self.event, self.scale, self.rng = event, scale, np.random.default_rng(seed)
        self.count, self.runs_each = runs.outcome.shape
        self.arms, self.best = len(scale.true), scale.true.argmax()
        self.usual_pulls = runs.totals[..., 0, :].mean(axis=(0, 1))  # [checkpoints, K]
        self.usual_draws = Draws(*(x.mean(axis=(0, 1)) for x in runs.draws))
        self.usual_length = np.quantile(runs.totals[:, :, -1, 0].sum(axis=-1), 0.99)
        # A mean is taken about a typical outcome, so that the noise of the weights spares it.
        typical = np.quantile(runs.outcome, 0.5, method="lower")
        self.baseline = 0.0 if event.is_probability else float(typical)
        self.is_common = event.is_probability and runs.outcome.mean() >= _COMMON
        self.played: list[Proposals] = []
        self.hits: _Hits
        self.log_ratios: np.ndarray  # of each hit, on the proposals of all pilots
        self.most_effective = 0.0
        self.learn(true, runs)

    def learn(self, proposals: Proposals, runs: Runs) -> None:
        """From one more pilot. It sets `is_settled`, and the `roulette` for the next."""
        sizes = abs(runs.outcome - self.baseline) * runs.factor
        hit = runs.valid & (sizes > 0)
        totals, log_sizes = runs.totals[hit], np.log(sizes[hit])
        origins = len(self.played) * self.count + np.nonzero(hit)[0]
        hits = _Hits(totals, runs.draws.of(hit), self.event.ways(totals), log_sizes, origins)
        # Each run is weighed against the proposals of all pilots, as if they were one sample.
        own = proposals.log_total_ratio(*hits[:2])
        ratios = np.logaddexp.reduce([own, *(x.log_total_ratio(*hits[:2]) for x in self.played)])
        if self.played:
            older = np.logaddexp(self.log_ratios, proposals.log_total_ratio(*self.hits[:2]))
            hits, ratios = joined((self.hits, older), (hits, ratios))
        self.hits, self.log_ratios = hits, ratios
        self.log_shares = hits.log_sizes - ratios  # of the estimate
        self.log_estimate = log_sum(self.log_shares) - math.log(self.runs_each)
        self.played.append(proposals)

        pilots, longest = len(self.played), self.usual_length
        if len(ratios):
            effective = effective_number(log_sizes - own)
            stalled = _ENOUGH_TO_COMPARE <= effective < 1.2 * self.most_effective
            fits = stalled or effective >= _SETTLED * hit.size
            self.most_effective = max(effective, self.most_effective if pilots > 2 else 0)
            self.is_settled = self.is_common or (fits and pilots > 3)
            log_floor = self.log_estimate + math.log(_NEGLIGIBLE / self.event.largest)
            rounds = hits.totals[:, -1, 0].sum(axis=1)
            order = np.argsort(rounds)
            mass = np.cumsum(np.exp(self.log_shares - self.log_shares.max())[order])
            longest = max(longest, rounds[order][np.searchsorted(mass, 0.99 * mass[-1])])
        else:
            self.is_settled = pilots > _BLIND_PILOTS
            log_floor = (-40 - 3 * self.event.evidence) * 4 ** (pilots - 1)
        self.roulette = Roulette(log_floor, _PATIENCE * longest)

    def proposals(self, shares: Shares) -> Proposals:
        if self.is_common:
            return self.played[0]
        true, blind, perturbed = (math.ceil(self.count * share) for share in shares[:3])
        near = self.count - true - blind
        if len(self.played) == 1 or not len(self.log_ratios) or near < 1:
            moves = self._blind(self.count - true)
        else:
            perturbed = min(perturbed, near - 1)
            moves = self._blind(blind) + self._near(near - perturbed, perturbed, shares.by_way)
        z, *rest = joined(*moves)
        return with_true(self.event.problem, self.count, self.scale.means(z), *rest)

    def _blind(self, count: int) -> list[_Moves]:
        """Proposals that owe nothing to the hits, but for how rare the event seems."""
        event = self.event
        reach = max(6, 3 * math.sqrt(event.evidence))  # the z at which single rewards would mislead
        # No way that costs much more than the estimate can matter, and any cheaper one may.
        cost = reach**2 / 2 * 4 ** (len(self.played) - 1)
        if len(self.log_ratios):
            cost = max(math.log(event.largest) - self.log_estimate, 1)
        reach = max(reach, math.sqrt(2 * cost))
        moves = [self._first_rewards(count // 5, cost)]
        if event.phases:
            moves.append(self._eliminations(count // 3, event.phases, event.phases.quotas, 1))
        count -= sum(len(x.z) for x in moves)
        if event.comparisons and count > 1:
            moves.append(self._reversals(count // 2, event.comparisons, reach))
            count -= count // 2
        return [*moves, self._reorderings(count, reach)]

    def _reorderings(self, count: int, reach: float) -> _Moves:
        """Instances that order the arms otherwise, from barely distinguishable out to `reach`.

        They know nothing of the question, so users' own are served too.
        """
        rng, true, usual, arms = self.rng, self.scale.true, self.usual_pulls, self.arms
        shape, column, pulls = (count, arms), (count, 1), np.maximum(usual[-1], 1)
        by_rank = np.argsort(-true, kind="stable")
        # Mostly the best arm against another, and otherwise neighbours in the ranking.
        behind = (np.arange(count) + rng.integers(arms)) % max(arms - 1, 1) + (arms > 1)
        ahead = np.where(rng.random(count) < 0.7, 0, np.maximum(behind - 1, 0))
        ahead, behind = by_rank[ahead][:, None], by_rank[behind][:, None]
        is_ahead, is_behind = (np.arange(arms) == arm for arm in (ahead, behind))
        # The pair meets where its usual pulls make that cheapest, at one of its ends, or anywhere.
        cheapest = pulls[ahead] / (pulls[ahead] + pulls[behind])
        is_cheapest = rng.random(column) < 0.4
        share = np.where(is_cheapest, cheapest, rng.uniform(-0.5, 1.2, column).clip(0, 1))
        met = self._z_at(true[behind] + share * (true[ahead] - true[behind]))
        size = np.exp(rng.uniform(np.log(0.5 / np.sqrt(pulls.max())), np.log(reach), column))
        up = np.where(share > 0, size * rng.random(column), 0)
        down = size * rng.uniform(0.3, 1, column)

        pair = np.where(is_behind, met + up, is_ahead * (met - down))
        promoted = np.where(is_behind, met + up, np.minimum(met - down, 0))
        single = size * np.where(rng.random(column) < 0.5, -1.0 * is_ahead, is_behind)
        scattered = size * rng.normal(size=shape) * (rng.random(shape) < rng.random(column))
        kind = rng.choice(4, column, p=[0.35, 0.35, 0.15, 0.15])
        busy = np.searchsorted(usual.sum(axis=1), 0.99 * usual[-1].sum())
        last = np.where(rng.random(column) < 0.7, _END, rng.integers(busy + 1, size=column))
        # A policy that forgets may be fooled most cheaply by its last rewards alone.
        is_late = (rng.random(column) < 0.15) & (last == _END)
        first = np.where(is_late, rng.integers(busy // 2, busy + 1, size=column), 0)
        log_rates = self._departures(count)
        # The draws may need no help from the rewards.
        is_needless = (abs(log_rates).sum(axis=(1, 2))[:, None] > 0) & (rng.random(column) < 0.5)
        z = np.choose(kind, [pair, promoted, single, scattered]) * ~is_needless
        return _moves(z, first, last, log_rates)

    def _first_rewards(self, count: int, cost: float) -> _Moves:
        """One arm's first few rewards are about as unlikely as the event, exp(−cost).

        That may shut the best arm out. Pilots that began with more rewards would not creep there.
        """
        rng, is_best = self.rng, self.rng.random(count) < 0.7
        arm = np.where(is_best, self.best, rng.integers(self.arms, size=count))
        pulls = np.maximum(np.floor(2 ** rng.uniform(-1, 5, count)), 1)
        z = np.where(is_best | (rng.random(count) < 0.5), -1, 1) * np.sqrt(2 * cost / pulls)
        soonest = np.minimum(np.sum(self.usual_pulls[:, arm] < pulls - 0.5, axis=0), _END)
        z = (z * rng.uniform(0.7, 1.1, count))[:, None] * (arm[:, None] == np.arange(self.arms))
        return _moves(z, last=rng.integers(soonest, CHECKPOINTS)[:, None])

    def _eliminations(self, count: int, phases: Phases, pulls: np.ndarray, mass: Any) -> _Moves:
        """In one phase, or up to its end, the best arm meets as many rivals as survive it.

        The phases are those that drop the best arm with these `pulls`, each of which has a `mass`.
        """
        rng, true, best, by_phase = self.rng, self.scale.true, self.best, np.zeros(len(phases.ends))
        np.add.at(by_phase, np.searchsorted(phases.quotas[:-1], pulls), mass)
        phase = self._resampled(by_phase, count)
        z = self._z_at(np.linspace(true.min(), true.max(), 256)[:, None])
        raised = np.maximum(z, 0)
        # The rivals are those that it costs least to raise, or nearly so.
        cost = np.log(z[-1] + _TINY) + 0.1 * rng.normal(size=(count, self.arms))
        cost[:, best] = np.inf
        rivals = cost.argsort(axis=1).argsort(axis=1) < phases.survivors[phase, None]
        level = np.argmin(z[:, best] ** 2 + rivals @ raised.T**2, axis=1)
        z = np.where(np.arange(self.arms) == best, z[level], rivals * raised[level])
        # There may be more sets of rivals than proposals. Their mean stands for them all.
        alike = phase[:, None] == phase
        z = np.where(rng.random((count, 1)) < 0.4, alike @ z / alike.sum(axis=1)[:, None], z)
        last = np.searchsorted(self.event.checkpoints, phases.ends)
        first = np.insert(last[:-1] + 1, 0, 0)[phase] * (rng.random(count) < 0.6)
        return _moves(z * rng.uniform(1, 1.1, (count, 1)), first[:, None], last[phase, None])

    def _departures(self, count: int) -> np.ndarray:
        """Log rates. Half of them make one kind of departure rarer or commoner, by any step."""
        rng, expected = self.rng, self.usual_draws.expected.sum(axis=0)
        log_rates, rows = np.zeros((count, *expected.shape)), np.arange(count)
        if not expected.any():
            return log_rates
        kind, arm = rng.choice(np.argwhere(expected), count).T
        most = expected.max(axis=1)[kind]
        is_rarer = (most > 1) & (rng.random(count) < 0.5)
        # The best arm has few departures to it until its rewards are tilted. Then it has as many.
        arm = np.where(is_rarer & (rng.random(count) < 0.5), self.best, arm)
        root = np.sqrt(np.where(is_rarer, most, expected[kind, arm]))
        step = np.exp(rng.uniform(0, np.log(5 * np.sqrt(self.usual_draws.rounds.sum() + 1)), count))
        size = 2 * np.log1p(step / root) * np.where(is_rarer, -1, 1) * (rng.random(count) < 0.5)
        # If the others' rates go the other way, the arm is sought or shunned as the favourite too.
        log_rates[rows, kind] = -(size * (root > 1) * (rng.random(count) < 0.5))[:, None]
        log_rates[rows, kind, arm] = size
        return log_rates

    def _reversals(self, count: int, comparisons: Comparisons, reach: float) -> _Moves:
        """Instances on which one pair of the true answer meets or has crossed.

        Reorderings may find one of several equally likely errors, and the pilots never leave it.
        """
        rng, (arms, means) = self.rng, self._cheap_pairs(count, comparisons)
        log_rates = self._departures(count)
        added = np.sum(self.usual_draws.expected.sum(axis=0) * np.expm1(log_rates), axis=1)
        ease = self._ease(arms, means, np.take_along_axis(self.usual_pulls[-1] + added, arms, 1))
        # A strategy that adapts has other pulls on its way to an error, so either side may move.
        is_free = (arms != LEVEL).all(axis=1) & (rng.random(count) < 0.5)
        anywhere = np.clip(rng.uniform(-0.5, 1.5, count), 0, 1)
        share, (ahead, behind) = np.where(is_free, anywhere, ease[:, 0] / ease.sum(axis=1)), means.T
        moved = (arms[:, :, None] == np.arange(self.arms)).any(axis=1)
        z = moved * self._z_at((ahead + share * (behind - ahead))[:, None])
        # One that stops needs the pair well crossed, and may be fooled most cheaply by one reward.
        furthest = reach / np.clip(abs(z).max(axis=1), _TINY, reach)
        is_near, near = rng.random(count) < 0.5, np.exp(rng.uniform(-0.7, 1.2, count))
        beyond = np.where(is_near, near, furthest ** np.sqrt(rng.random(count)))
        return _moves(np.maximum(beyond, 1)[:, None] * z, log_rates=log_rates)

    def _cheap_pairs(self, count: int, pairs: Comparisons) -> Comparisons:
        """The cheapest to reverse most often."""
        ease = self._ease(*pairs, self.usual_pulls[-1][pairs.arms]).sum(axis=1)
        chosen = self.rng.permutation(self._resampled((ease / ease.max()) ** 4, count))
        return Comparisons(pairs.arms[chosen], pairs.means[chosen])

    def _ease(self, arms: np.ndarray, means: np.ndarray, pulls: np.ndarray) -> np.ndarray:
        """One over what each side would pay to go all the way to the other. A level never moves."""
        whole = np.maximum(pulls, 1) * self.scale.z(means[:, ::-1], arms) ** 2
        return np.where((arms != LEVEL) & (whole > 0), 1 / np.maximum(whole, 1), _TINY)

    def _near(self, count: int, perturbed: int, share_by_way: float) -> list[_Moves]:
        """Proposals at the hits, and `perturbed` more around them."""
        event, logs, moves = self.event, self.log_shares, []
        # A hit's mass is a power of its share: below 1, since a pilot may underrate it.
        powers = (np.exp(power * (logs - logs.max())) for power in (0.5, 0.9))
        mass = np.mean([x / x.sum() for x in powers], axis=0)
        # Each way gets its part, since one that was found late still looks far rarer than it is.
        labels, way = np.unique(self.hits.ways, return_inverse=True)
        best = np.full(len(labels), -np.inf)
        np.maximum.at(best, way, logs)
        within, costs = np.exp(0.7 * (logs - best[way])), np.maximum(-best, 1)
        parts = (costs.min() / costs) ** 8
        by_way = within * (parts / parts.sum() / np.bincount(way, within))[way]
        mass = mass + share_by_way * (by_way - mass)

        pairs = self.rng.integers(self.arms, size=(perturbed, 2))
        if event.comparisons:
            pairs = self._cheap_pairs(perturbed, event.comparisons).arms
        if event.comparisons and event.phases:
            moves.append(self._eliminations(count // 3, event.phases, self.hits.ways, mass))
            count -= count // 3
        moves.append(self._centres(count - count // 2, mass))
        moves.append(self._perturbed(self._centres(perturbed, by_way), pairs))
        return [*moves, self._refits(count // 2, mass)] if count > 1 else moves

    def _centres(self, count: int, mass: np.ndarray) -> _Moves:
        """The proposals likeliest to repeat some hits, which are drawn by their mass."""
        rng, hits, last, phases = self.rng, self.hits, self.hits.totals[:, -1], self.event.phases
        by_kind = np.lexsort((last[:, 0].sum(axis=1), means_of(last).argmax(axis=1), hits.ways))
        picked = by_kind[self._resampled(mass[by_kind], count)]
        totals = np.insert(hits.totals[picked].astype(float), 0, 0, axis=1)
        # Within a phase, the policy could not tell the rewards before a checkpoint from the rest.
        rounds, segments = self.event.checkpoints, np.arange(CHECKPOINTS)[:, None]
        may_end = np.isin(rounds, [*phases.ends, self.event.horizon] if phases else rounds)[:, None]

        def deviance(spans: np.ndarray) -> np.ndarray:
            return spans[:, :, 0] * self.scale.z(means_of(spans)) ** 2

        # An arm's tilt ends and begins where its deviance is largest, but only at a clear peak.
        early = (segments < _END) * rng.uniform(0.1, 3, (count, 1, 1))
        ends = np.argmax(deviance(totals[:, 1:]) - np.where(may_end, early, np.inf), axis=1)
        late, at_end = (segments > 0) * rng.uniform(4, 12, (count, 1, 1)), _at(totals, ends + 1)
        late = np.where(np.roll(may_end, 1) & (segments <= ends[:, None]), late, np.inf)
        by_start = deviance(at_end - totals[:, :-1]) - late
        first = by_start.argmax(axis=1)
        z = self._z_of(at_end - _at(totals, first))
        # It may have ended at any time since the arm's last pull, and the next may be ordinary.
        soonest = np.sum(totals[:, 1:, 0] < at_end[:, :, 0], axis=1)
        sooner = rng.random((count, 1)) * (rng.random((count, 1)) < 0.4)
        ends = ends - np.floor((ends - soonest + 1) * sooner).astype(int)
        # An arm within its noise of the truth played no part. Moving it only spreads the weights.
        noise = rng.uniform(0, 2 + 4 * np.log(self.arms), (count, 1))
        log_rates = hits.draws.of(picked).likeliest_log_rates(noise)
        return _Moves(np.where(by_start.max(axis=1) > noise, z, 0), first, ends, log_rates)

    def _refits(self, count: int, mass: np.ndarray) -> _Moves:
        """The proposals that gave the hits of most mass, each moved towards the mean of its hits.

        It is a step of the EM algorithm. A centre finds new segments, but copies one run's noise.
        """
        origins = self.hits.origins[self._resampled(mass, count)]
        old = Proposals(*(x[origins] for x in joined(*self.played)))
        picked, times = np.unique(self._resampled(mass, _FITTED_RUNS), return_counts=True)
        totals, draws = self.hits.totals[picked], self.hits.draws.of(picked)
        parts = softmax(np.hstack([*old.log_ratios(totals, draws)]), axis=0) * times + _TINY
        parts /= parts.sum(axis=1, keepdims=True)
        trust = 1 / (1 + _PRIOR_RUNS * np.sum(parts**2, axis=1, keepdims=True))

        totals = np.insert(np.tensordot(parts, totals, 1), 0, 0, axis=1)
        span = _at(totals, old.last + 1) - _at(totals, old.first)
        z = self.scale.z(old.means) * (old.slopes != 0)
        z += trust * (span[:, 0, 0] > 0.1) * (self._z_of(span) - z)
        rates = Draws(*(np.tensordot(parts, x, 1) for x in draws)).likeliest_log_rates(1 - trust)
        rates = old.log_rates + trust[..., None] * (rates - old.log_rates)
        return _Moves(z * (span[:, 0, 0] * z**2 > 1 - trust), old.first, old.last, rates)

    def _perturbed(self, centres: _Moves, pairs: np.ndarray) -> _Moves:
        """Centres moved at many scales. Alone, centres creep by a few standard errors a pilot."""
        rng, (old_z, first, last, old_rates), count = self.rng, centres, len(pairs)
        step = np.exp(rng.uniform(np.log(0.01), 0, (count, 1)))
        z = old_z * np.exp(step * (rng.normal(size=(count, 1)) + rng.normal(size=old_z.shape)) / 2)
        rates = old_rates * np.exp(step * rng.normal(size=(count, 1)) / 2)[..., None]
        shift = np.round(2 * step * rng.normal(size=(count, 1))).astype(int)
        # Away from another centre, which follows a ridge that steps at random would fall off.
        kind, others = rng.random(count), rng.permutation(count)
        beyond, rows = rng.uniform(0, 0.6, (count, 1)), np.flatnonzero(kind < 0.2)
        z[rows] = (old_z + beyond * (old_z - old_z[others]))[rows]
        rates[rows] = (old_rates + beyond[..., None] * (old_rates - old_rates[others]))[rows]
        moves = _Moves(z, first, np.clip(last + shift, first, _END), rates)
        # What happened to one pair of arms may as well happen to another.
        rows = np.flatnonzero(kind > 0.55)
        for side, sign in enumerate((-1, 1)):
            one, other = (sign * z[rows]).argmax(axis=1), pairs[rows, side]
            other = np.where((other == LEVEL) | (sign * z[rows, one] <= 0), one, other)
            for x in moves:
                x[rows, ..., one], x[rows, ..., other] = x[rows, ..., other], x[rows, ..., one]
        return moves

    def _z_at(self, levels: np.ndarray) -> np.ndarray:
        """[n, 1] to [n, K]: where each arm's mean is at the level."""
        return self.scale.z(np.repeat(levels, self.arms, axis=1))

    def _z_of(self, spans: np.ndarray) -> np.ndarray:
        """Of their means. One at an edge is moved inside, or no run could differ by one reward."""
        pulls, sums = spans[:, 0, 0], spans[:, 0, 1]
        means = sums / np.maximum(pulls, _TINY)
        at_edge = np.isin(means, self.event.problem.reward_range)
        inwards = at_edge * self.rng.random((len(spans), 1)) / (pulls + 2)
        return self.scale.z(means + inwards * (self.scale.true - means))

    def _resampled(self, mass: np.ndarray, count: int) -> np.ndarray:
        """Places in proportion to their mass, by systematic resampling."""
        below = np.cumsum(mass)
        return np.searchsorted(below, below[-1] * (np.arange(count) + self.rng.random()) / count)


def _at(totals: np.ndarray, checkpoints: np.ndarray) -> np.ndarray:
    """Each arm's at its own checkpoint: [count, 1, 2, K]."""
    return np.take_along_axis(totals, checkpoints[:, None, None], axis=1)
