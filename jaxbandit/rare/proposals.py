"""Where to look for an event: blindly at first, then beside the runs that carried its weight."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from jaxbandit.rare.draws import KINDS, Draws
from jaxbandit.rare.events import MARKS, Claims, Phases, means_of
from jaxbandit.rare.likelihood import Proposals
from jaxbandit.rare.ruler import Ruler
from jaxbandit.solvers.pairs import LEVEL

Random = np.random.Generator

_TINY = 1e-30
_FITTED_RUNS = 1000
_PRIOR_RUNS = 2  # that a proposal counts for, against the runs to which it is fitted


class Hits(NamedTuple):
    """The pilots' runs in which the event happened."""

    totals: np.ndarray
    draws: Draws
    ways: np.ndarray  # a label, which runs that came to the event alike have in common
    log_sizes: np.ndarray
    origins: np.ndarray  # the number of its proposal, among those of all pilots


class Moves(NamedTuple):
    """[count, K]"""

    z: np.ndarray  # distances on the `Ruler`
    first_legs: np.ndarray
    last_legs: np.ndarray
    log_rates: np.ndarray  # [count, KINDS, K]

    @classmethod
    def of(cls, z: np.ndarray, first: Any = 0, last: Any = MARKS - 1, rates: Any = 0.0) -> "Moves":
        first, last = (np.broadcast_to(leg, z.shape) for leg in (first, last))
        return cls(z, first, last, np.broadcast_to(rates, (len(z), KINDS, z.shape[1])))


def ladder(
    ruler: Ruler, usual: np.ndarray, draws: Draws, reach: float, count: int, rng: Random
) -> Moves:
    """Instances that order the arms otherwise, from barely distinguishable out to `reach`.

    `usual` is the mean pulls on the true instance: [marks, K]. No kind of rung knows the question,
    so users' own are served too.
    """
    true, shape, pulls = ruler.true, (count, len(ruler.true)), np.maximum(usual[-1], 1)
    by_rank = np.argsort(-true, kind="stable")
    # Mostly the best arm against another, and otherwise neighbours in the ranking.
    behind = (np.arange(count) + rng.integers(shape[1])) % max(shape[1] - 1, 1) + (shape[1] > 1)
    ahead = np.where(rng.random(count) < 0.7, 0, np.maximum(behind - 1, 0))
    ahead, behind = by_rank[ahead][:, None], by_rank[behind][:, None]
    is_ahead, is_behind = (np.arange(shape[1]) == arm for arm in (ahead, behind))

    def chance(p: float) -> np.ndarray:
        return rng.random((count, 1)) < p

    # The pair meets where its usual pulls make that cheapest, at one of its ends, or anywhere.
    share = np.where(
        chance(0.4),
        pulls[ahead] / (pulls[ahead] + pulls[behind]),
        np.clip(rng.uniform(-0.5, 1.2, (count, 1)), 0, 1),
    )
    meeting = true[behind] + share * (true[ahead] - true[behind])
    met = ruler.distances(np.broadcast_to(meeting, shape))
    size = np.exp(rng.uniform(np.log(0.5 / np.sqrt(pulls.max())), np.log(reach), (count, 1)))
    up = np.where(share > 0, size * rng.random((count, 1)), 0)
    down = size * rng.uniform(0.3, 1, (count, 1))

    pair = np.where(is_behind, met + up, is_ahead * (met - down))
    promoted = np.where(is_behind, met + up, np.minimum(met - down, 0))
    single = size * np.where(chance(0.5), -1.0 * is_ahead, is_behind)
    scattered = size * rng.normal(size=shape) * (rng.random(shape) < rng.random((count, 1)))
    kind = rng.choice(4, (count, 1), p=[0.35, 0.35, 0.15, 0.15])
    busy = np.searchsorted(usual.sum(axis=1), 0.99 * usual[-1].sum())
    last = np.where(chance(0.7), MARKS - 1, rng.integers(busy + 1, size=(count, 1)))
    # A policy that forgets may be fooled most cheaply by its last rewards alone.
    is_late = chance(0.15) & (last == MARKS - 1)
    first = np.where(is_late, rng.integers(busy // 2, busy + 1, size=(count, 1)), 0)
    log_rates = _departures(draws, ruler.true.argmax(), count, rng)
    # The draws may need no help from the rewards.
    is_needless = (abs(log_rates).sum(axis=(1, 2))[:, None] > 0) & chance(0.5)
    z = np.choose(kind, [pair, promoted, single, scattered]) * ~is_needless
    return Moves.of(z, first, last, log_rates)


def openings(ruler: Ruler, usual: np.ndarray, cost: float, count: int, rng: Random) -> Moves:
    """One arm's first few rewards are about as unlikely as the event, whose chance is exp(−cost).

    That may shut the best arm out. Pilots that began with a longer streak would not creep there.
    """
    arms = len(ruler.true)
    is_best = rng.random(count) < 0.7
    arm = np.where(is_best, ruler.true.argmax(), rng.integers(arms, size=count))
    pulls = np.maximum(np.floor(2 ** rng.uniform(-1, 5, count)), 1)
    z = np.where(is_best | (rng.random(count) < 0.5), -1, 1) * np.sqrt(2 * cost / pulls)
    soonest = np.minimum(np.sum(usual[:, arm] < pulls - 0.5, axis=0), MARKS - 1)
    z = (z * rng.uniform(0.7, 1.1, count))[:, None] * (arm[:, None] == np.arange(arms))
    return Moves.of(z, last=rng.integers(soonest, MARKS)[:, None])


def eliminations(
    ruler: Ruler, phases: Phases, marks: np.ndarray, mass: np.ndarray, count: int, rng: Random
) -> Moves:
    """In one phase, or up to its end, the best arm meets as many rivals as survive it.

    `mass` is that of each phase.
    """
    true, phase = ruler.true, _evenly(mass, count, rng)
    best = true.argmax()
    levels = np.linspace(true.min(), true.max(), 256)
    z = ruler.distances(np.repeat(levels[:, None], len(true), axis=1))
    raised = np.maximum(z, 0)
    # The rivals are those that it costs least to raise, or nearly so.
    ease = np.log(z[-1] + _TINY) + 0.1 * rng.normal(size=(count, len(true)))
    ease[:, best] = np.inf
    rivals = ease.argsort(axis=1).argsort(axis=1) < phases.survivors[phase, None]
    level = np.argmin(z[:, best] ** 2 + rivals @ raised.T**2, axis=1)
    z = np.where(np.arange(len(true)) == best, z[level], rivals * raised[level])
    # There may be more sets of rivals than proposals. Their mean stands for them all.
    alike = phase[:, None] == phase
    z = np.where(rng.random((count, 1)) < 0.4, alike @ z / alike.sum(axis=1)[:, None], z)
    last = np.searchsorted(marks, phases.ends)
    first = np.insert(last[:-1] + 1, 0, 0)[phase] * (rng.random(count) < 0.6)
    return Moves.of(z * rng.uniform(1, 1.1, (count, 1)), first[:, None], last[phase, None])


def _departures(usual: Draws, best: Any, count: int, rng: Random) -> np.ndarray:
    """Log rates. Half of them make one kind of departure rarer or commoner, by any step."""
    expected = usual.expected.sum(axis=0)
    log_rates = np.zeros((count, *expected.shape))
    if not expected.any():
        return log_rates
    kind, arm = rng.choice(np.argwhere(expected), count).T
    most = expected.max(axis=1)[kind]
    is_rarer = (most > 1) & (rng.random(count) < 0.5)
    # The best arm has few departures to it until its rewards are tilted. Then it has as many.
    arm = np.where(is_rarer & (rng.random(count) < 0.5), best, arm)
    root = np.sqrt(np.where(is_rarer, most, expected[kind, arm]))
    step = np.exp(rng.uniform(0, np.log(5 * np.sqrt(usual.rounds.sum() + 1)), count))
    size = 2 * np.log1p(step / root) * np.where(is_rarer, -1, 1) * (rng.random(count) < 0.5)
    # If the other arms' rates go the other way, the arm is sought or shunned as the favourite too.
    log_rates[np.arange(count), kind] = -(size * (root > 1) * (rng.random(count) < 0.5))[:, None]
    log_rates[np.arange(count), kind, arm] = size
    return log_rates


def reversals(
    ruler: Ruler,
    claims: Claims,
    pulls: np.ndarray,
    draws: Draws,
    reach: float,
    count: int,
    rng: Random,
) -> Moves:
    """Instances on which one pair of the true answer meets or has crossed, the cheapest most often.

    A ladder may find one of several equally likely errors, and the pilots would never leave it.
    """
    arms, is_arm = claims.arms, claims.arms != LEVEL
    pair = cheap_pairs(ruler, claims, pulls, count, rng)
    log_rates = _departures(draws, ruler.true.argmax(), count, rng)
    pulls = pulls + np.sum(draws.expected.sum(axis=0) * np.expm1(log_rates), axis=1)
    ease = _ease(ruler, claims, pair, np.take_along_axis(pulls, arms[pair], axis=1))
    # A strategy that adapts has other pulls on its way to an error, so any side may do the moving.
    share = np.where(
        is_arm[pair].all(axis=1) & (rng.random(count) < 0.5),
        np.clip(rng.uniform(-0.5, 1.5, count), 0, 1),
        ease[:, 0] / ease.sum(axis=1),
    )
    ahead, behind = claims.means[pair].T
    moved = (arms[pair, :, None] == np.arange(len(ruler.true))).any(axis=1)
    meeting = np.broadcast_to((ahead + share * (behind - ahead))[:, None], moved.shape)
    z = moved * ruler.distances(meeting)
    # One that stops needs the pair well crossed, and may be fooled most cheaply by single rewards.
    furthest = reach / np.clip(abs(z).max(axis=1), _TINY, reach)
    beyond = np.where(
        rng.random(count) < 0.5,
        np.exp(rng.uniform(-0.7, 1.2, count)),
        furthest ** np.sqrt(rng.random(count)),
    )
    return Moves.of(np.maximum(beyond, 1)[:, None] * z, rates=log_rates)


def _ease(ruler: Ruler, claims: Claims, pairs: Any, pulls: np.ndarray) -> np.ndarray:
    """One over what each side would pay to go all the way to the other. A level never moves."""
    arms = claims.arms[pairs]
    whole = np.maximum(pulls, 1) * ruler.distances_of(arms, claims.means[pairs, ::-1]) ** 2
    return np.where((arms != LEVEL) & (whole > 0), 1 / np.maximum(whole, 1), _TINY)


def cheap_pairs(
    ruler: Ruler, claims: Claims, pulls: np.ndarray, count: int, rng: Random
) -> np.ndarray:
    """Places among the claims, the cheapest to reverse most often."""
    ease = _ease(ruler, claims, slice(None), pulls[claims.arms]).sum(axis=1)
    return rng.permutation(_evenly((ease / ease.max()) ** 4, count, rng))


def mass_by_share(log_shares: np.ndarray) -> np.ndarray:
    """For each run, powers of its share of the estimate: below 1, for a pilot may underrate it."""
    logs = log_shares - log_shares.max()
    return np.mean([x / x.sum() for x in (np.exp(0.5 * logs), np.exp(0.9 * logs))], axis=0)


def mass_by_way(log_shares: np.ndarray, ways: np.ndarray) -> np.ndarray:
    """Each way gets its part, since one that was found late still looks far rarer than it is."""
    labels, way = np.unique(ways, return_inverse=True)
    best = np.full(len(labels), -np.inf)
    np.maximum.at(best, way, log_shares)
    within = np.exp(0.7 * (log_shares - best[way]))
    costs = np.maximum(-best, 1)
    parts = (costs.min() / costs) ** 8
    return within * (parts / parts.sum() / np.bincount(way, within))[way]


def centres(
    ruler: Ruler, turns: np.ndarray, runs: Hits, mass: np.ndarray, count: int, rng: Random
) -> Moves:
    """The proposals likeliest to repeat some runs, which are drawn by their mass.

    `turns` says at which marks an arm's luck may begin or end.
    """
    last, arms = runs.totals[:, -1], len(ruler.true)
    by_kind = np.lexsort((last[:, 0].sum(axis=1), means_of(last).argmax(axis=1), runs.ways))
    picked = by_kind[_evenly(mass[by_kind], count, rng)]
    totals = np.insert(runs.totals[picked].astype(float), 0, 0, axis=1)
    legs = np.arange(MARKS)[:, None]

    def most_surprising(spans: np.ndarray, handicap: np.ndarray) -> tuple[np.ndarray, ...]:
        surprise = spans[:, :, 0] * ruler.distances(means_of(spans)) ** 2 - handicap
        return surprise.argmax(axis=1), surprise.max(axis=1)

    # An arm's luck ends and begins where that makes it most surprising, but only at a clear peak.
    early = (legs < MARKS - 1) * rng.uniform(0.1, 3, (count, 1, 1))
    ends = most_surprising(totals[:, 1:], np.where(turns[:, None], early, np.inf))[0]
    late = (legs > 0) * rng.uniform(4, 12, (count, 1, 1))
    late = np.where(np.roll(turns, 1)[:, None] & (legs <= ends[:, None]), late, np.inf)
    first, surprise = most_surprising(_at(totals, ends + 1) - totals[:, :-1], late)
    z = _distances(ruler, _at(totals, ends + 1) - _at(totals, first), rng)
    # It may have ended at any time since the arm's last pull, and the next may be an ordinary one.
    soonest = np.sum(totals[:, 1:, 0] < _at(totals, ends + 1)[:, :, 0], axis=1)
    sooner = rng.random((count, 1)) * (rng.random((count, 1)) < 0.4)
    ends = ends - np.floor((ends - soonest + 1) * sooner).astype(int)
    # An arm that is within its noise of the truth played no part. Moving it only spreads weights.
    noise = rng.uniform(0, 2 + 4 * np.log(arms), (count, 1))
    log_rates = runs.draws.of(picked).likeliest_log_rates(noise)
    return Moves(np.where(surprise > noise, z, 0), first, ends, log_rates)


def refits(
    ruler: Ruler, played: Proposals, runs: Hits, mass: np.ndarray, count: int, rng: Random
) -> Moves:
    """The proposals that gave the runs of most mass, each moved towards the mean of its runs.

    It is a step of the EM algorithm. A centre finds new legs, but copies one run's noise.
    """
    origins = runs.origins[_evenly(mass, count, rng)]
    chosen = Proposals(*(x[origins] for x in played))
    picked, times = np.unique(_evenly(mass, _FITTED_RUNS, rng), return_counts=True)
    totals, draws = runs.totals[picked], runs.draws.of(picked)
    parts = softmax(np.hstack([*chosen.log_ratios(totals, draws)]), axis=0) * times + _TINY
    parts /= parts.sum(axis=1, keepdims=True)
    trust = 1 / (1 + _PRIOR_RUNS * np.sum(parts**2, axis=1, keepdims=True))

    totals = np.insert(np.tensordot(parts, totals, 1), 0, 0, axis=1)
    span = _at(totals, chosen.last_legs + 1) - _at(totals, chosen.first_legs)
    z = ruler.distances(chosen.means) * (chosen.slopes != 0)
    fitted = _distances(ruler, span, rng)
    z += trust * (span[:, 0, 0] > 0.1) * (fitted - z)
    rates = Draws(*(np.tensordot(parts, x, 1) for x in draws)).likeliest_log_rates(1 - trust)
    rates = chosen.log_rates + trust[..., None] * (rates - chosen.log_rates)
    return Moves(z * (span[:, 0, 0] * z**2 > 1 - trust), chosen.first_legs, chosen.last_legs, rates)


def _distances(ruler: Ruler, spans: np.ndarray, rng: Random) -> np.ndarray:
    """Of their means. One at an edge is moved inside, or no run could differ by one reward."""
    pulls, sums = spans[:, 0, 0], spans[:, 0, 1]
    means = sums / np.maximum(pulls, _TINY)
    inwards = np.isin(means, ruler.edges) * rng.random((len(spans), 1)) / (pulls + 2)
    return ruler.distances(means + inwards * (ruler.true - means))


def _at(totals: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """Each arm's at its own mark: [count, 1, 2, K]."""
    return np.take_along_axis(totals, marks[:, None, None], axis=1)


def scouts(centres: Moves, pairs: np.ndarray, rng: Random) -> Moves:
    """Centres moved at many scales. Alone, centres creep by a few standard errors a pilot."""
    z, first, last, log_rates = centres
    count, shape = len(z), z.shape
    step = np.exp(rng.uniform(np.log(0.01), 0, (count, 1)))
    z = z * np.exp(step * (rng.normal(size=(count, 1)) + rng.normal(size=shape)) / 2)
    log_rates = log_rates * np.exp(step * rng.normal(size=(count, 1)) / 2)[..., None]
    shift = np.round(2 * step * rng.normal(size=(count, 1))).astype(int)
    last = np.clip(last + shift, first, MARKS - 1)
    # Away from another centre, which follows a ridge that steps at random would fall off.
    kind, others = rng.random(count), rng.permutation(count)
    beyond, rows = rng.uniform(0, 0.6, (count, 1)), np.flatnonzero(kind < 0.2)
    z[rows] = (centres.z + beyond * (centres.z - centres.z[others]))[rows]
    rates = centres.log_rates
    log_rates[rows] = (rates + beyond[..., None] * (rates - rates[others]))[rows]
    moved = Moves(z, first.copy(), last, log_rates)
    # What happened to one pair of arms may as well happen to another.
    rows = np.flatnonzero(kind > 0.55)
    for side, sign in enumerate((-1, 1)):
        one, other = (sign * z[rows]).argmax(axis=1), pairs[rows, side]
        other = np.where((other == LEVEL) | (sign * z[rows, one] <= 0), one, other)
        for x in moved:
            x[rows, ..., one], x[rows, ..., other] = x[rows, ..., other], x[rows, ..., one]
    return moved


def _evenly(mass: np.ndarray, count: int, rng: Random) -> np.ndarray:
    """Places in proportion to their mass. Even steps cover them better than independent draws."""
    below = np.cumsum(mass)
    return np.searchsorted(below, below[-1] * (np.arange(count) + rng.random()) / count)
