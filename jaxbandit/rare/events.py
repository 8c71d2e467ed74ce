"""What is measured. Each event plays other means, and judges the runs by the true ones."""

import dataclasses
import functools
import math
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np

from jaxbandit.core.arrays import COUNT, float_dtype
from jaxbandit.core.options import Options
from jaxbandit.engine.batch import Batch
from jaxbandit.engine.execute import run
from jaxbandit.engine.tasks import Task
from jaxbandit.families.base import Family
from jaxbandit.policies.policy import Policy
from jaxbandit.rare.draws import Draws, TiltedDraws, has_known_chances, hides_draws
from jaxbandit.rare.likelihood import Proposals
from jaxbandit.rare.roulette import Roulette
from jaxbandit.rare.tasks import BudgetInLegs, Legs, RegretInLegs, StoppingInLegs, Tilted
from jaxbandit.solvers.pairs import LEVEL
from jaxbandit.solvers.questions import true_pairs

MARKS = 40
_LATE_MARKS = 12
_MOST_PHASES = 16


class Runs(NamedTuple):
    """The runs of J proposals: [J, runs, ...]."""

    totals: np.ndarray  # [marks, 2, K]: the pulls and sums, which end at a commitment
    draws: Draws
    outcome: np.ndarray
    boost: np.ndarray  # a factor of the weight; 0 for a run that the roulette dropped
    valid: np.ndarray
    capped: np.ndarray

    @classmethod
    def of(
        cls, proposals: Proposals, legs: Legs, outcome: Any, valid: Any, capped: Any = False
    ) -> "Runs":
        boost, draws = legs.boost.astype(float), Draws.none(valid.shape, legs.totals.shape[-1])
        if legs.draws is not None:
            # The mixture has only a bound on the ratio of the draws. A run's exact ratio on its own
            # proposal makes up for that, so that the weights stay unbiased.
            draws, exact = jax.tree.map(lambda x: np.nan_to_num(x.astype(float)), legs.draws)
            bound = draws.log_divisors(proposals.log_rates[:, None, None])[..., 0]
            boost *= np.exp(np.where(valid, exact - bound, 0))
        valid, capped = valid | (boost == 0), capped & (boost > 0)
        return cls(legs.totals, draws, outcome.astype(float), boost, valid, capped)


class Phases(NamedTuple):
    """[P]: the rounds at which a policy drops arms, if every run has the same."""

    ends: np.ndarray
    quotas: np.ndarray  # the pulls of an arm that is dropped then
    survivors: np.ndarray

    @classmethod
    def of(cls, pulls: np.ndarray) -> "Phases | None":
        """From the pulls of plain runs: [runs, marks, K]. The arms must be pulled in turn."""
        ordered = np.sort(pulls[:, -1], axis=1)
        usual = np.quantile(ordered, 0.5, axis=0, method="lower")
        is_alike = np.all(ordered == usual, axis=1)
        # A pull more than the others is only the remainder of a budget.
        if is_alike.mean() < 0.9 or not 1 < usual[0] < usual[-1] - 1:
            return None
        one = pulls[is_alike.argmax()]
        if np.any(np.ptp(one, axis=1)[one.min(axis=1) < usual[0]] > 1):
            return None
        quotas = np.unique(usual[:-1])[-_MOST_PHASES:, None]
        survivors = np.maximum(np.sum(usual > quotas, axis=1), 1)
        return cls(np.minimum(usual, quotas).sum(axis=1), quotas[:, 0], survivors)


class Claims(NamedTuple):
    """[P, 2]: the side ahead and the side behind, of each pair that a wrong answer may reverse."""

    arms: np.ndarray  # −1 for a level
    means: np.ndarray

    def reversed_in(self, totals: np.ndarray) -> np.ndarray:
        """A label for each run: which pairs it reverses, and which side of each it starves."""
        ahead, behind = np.where(self.arms == LEVEL, self.means, means_of(totals)[:, self.arms]).T
        one, other = np.where(self.arms == LEVEL, np.nan, totals[:, 0, self.arms]).T
        starved = 1 * (one > 2 * other) - (other > 2 * one)
        return np.sum(np.sin(2 + 3 * np.arange(len(one))[:, None] + starved) * (ahead < behind), 0)


def means_of(totals: np.ndarray) -> np.ndarray:
    """[..., 2, K] to [..., K], with 0 for an arm never pulled."""
    return totals[..., 1, :].astype(float) / np.maximum(totals[..., 0, :], 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Event:
    """An outcome of the runs of one policy on one instance."""

    problem: Family
    policy: Policy
    horizon: int
    phases: Phases | None = None

    is_chance: ClassVar[bool] = True

    def play(self, proposals: Proposals, roulette: Roulette, options: Options) -> Runs:
        raise NotImplementedError

    @property
    def largest(self) -> float:
        """A bound on the outcome."""
        return 1.0

    @property
    def claims(self) -> Claims | None:
        """The ways to the event that are known beforehand, if any."""
        return None

    def ways(self, totals: np.ndarray) -> np.ndarray:
        """A label for each run: when it drops the best arm, what it reverses, or else how often
        it has pulled the best arm by half time.
        """
        best = totals[:, :, 0, np.argmax(self.problem.means)]
        if self.phases:
            return best[:, -1]
        if self.claims:
            return self.claims.reversed_in(totals[:, -1])
        return np.floor(np.log2(best[:, np.searchsorted(self.marks, self.horizon / 2)] + 0.5))

    @property
    def evidence(self) -> float:
        """About the logarithm of the likelihood ratio that the policy asks for."""
        return math.log(self.horizon)

    @property
    def reach(self) -> float:
        """A distance on the `Ruler` at which single rewards would fool the policy."""
        return max(6, 3 * math.sqrt(self.evidence))

    @property
    def log_floor(self) -> float:
        """Where roulette begins until a pilot has seen the event."""
        return -40 - 3 * self.evidence

    @property
    def marks(self) -> np.ndarray:
        """The rounds at which the legs end. Each phase ends at one."""
        marks, ends = self._grid, np.empty(0) if self.phases is None else self.phases.ends
        for end in ends:
            distances = np.where(np.isin(marks, ends), np.inf, abs(np.log(marks / end)))
            if end not in marks:
                marks[distances[:-1].argmin()] = end
        return np.sort(marks)

    @property
    def turns(self) -> np.ndarray:
        """[marks]: whether the policy could tell the rewards before a mark from those after it."""
        ends = self.marks if self.phases is None else [*self.phases.ends, self.horizon]
        return np.isin(self.marks, ends)

    def hides_draws(self, options: Options) -> bool:
        batch = Batch(self.problem, self.policy, options, horizon=self.horizon, **self._asked)
        return hides_draws(batch.chunk(0, 1))

    @property
    def _asked(self) -> dict[str, Any]:
        return {}

    @property
    def _grid(self) -> np.ndarray:
        """Rounds that crowd at both ends, where a few pulls can decide an outcome."""
        half = self.horizon / 2
        early = np.geomspace(min(self.problem.arms, half), half, MARKS - _LATE_MARKS - 1)
        late = self.horizon - half * np.geomspace(0.75, 0.03, _LATE_MARKS)
        return np.concatenate([early, late, [self.horizon]]).round().astype(COUNT)

    def _played(
        self, task: Task, proposals: Proposals, roulette: Roulette, options: Options
    ) -> Any:
        marks, policy = self.marks, self.policy
        since, until = np.insert(marks, 0, 0)[proposals.first_legs], marks[proposals.last_legs]
        tilted = Tilted(self.problem, proposals.means, since, until, roulette)
        if has_known_chances(policy):
            rates = np.exp(proposals.log_rates).swapaxes(0, 1)
            policy = TiltedDraws(policy, int(np.argmax(self.problem.means)), *rates)
        batch = Batch(tilted, policy, options, horizon=self.horizon, **self._asked)
        return run(task, batch, marks)[0]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Regret(Event):
    is_chance = False

    def play(self, proposals: Proposals, roulette: Roulette, options: Options) -> Runs:
        (pulls, valid), legs = self._played(RegretInLegs(), proposals, roulette, options)
        return Runs.of(proposals, legs, pulls @ self._gaps, valid)

    @property
    def largest(self) -> float:
        return self.horizon * self._gaps.max()

    @property
    def _gaps(self) -> np.ndarray:
        """Of the means as they were typed: 0.8 − 0.3 is 0.5, and not a float32's width more."""
        means = np.asarray(self.problem.means).astype(str).astype(float)
        return means.max() - means


@dataclasses.dataclass(frozen=True, kw_only=True)
class LargeRegret(Regret):
    above: float

    is_chance = True
    largest = 1.0

    def play(self, proposals: Proposals, roulette: Roulette, options: Options) -> Runs:
        runs = super().play(proposals, roulette, options)
        # A regret that equals the level is not above it, however its sum was rounded.
        return runs._replace(outcome=1.0 * (runs.outcome > self.above + 1e-12 * abs(self.above)))


@dataclasses.dataclass(frozen=True, kw_only=True)
class WrongAnswer(Event):
    tolerance: Any
    question: Any = None

    @functools.cached_property
    def claims(self) -> Claims | None:
        *sides, level, needed = np.broadcast_arrays(*true_pairs(self.problem, self.question))
        arms = np.stack(sides, axis=1)
        means = np.where(arms == LEVEL, level[:, None], np.asarray(self.problem.means, float)[arms])
        apart = needed & (means[:, 0] - means[:, 1] > (self.tolerance or 0))
        return Claims(arms[apart], means[apart]) if apart.any() else None

    @property
    def _asked(self) -> dict[str, Any]:
        return {"tolerance": self.tolerance, "question": self.question}


@dataclasses.dataclass(frozen=True, kw_only=True)
class WrongWithinBudget(WrongAnswer):
    def play(self, proposals: Proposals, roulette: Roulette, options: Options) -> Runs:
        verdict, legs = self._played(BudgetInLegs(), proposals, roulette, options)
        return Runs.of(proposals, legs, *verdict)


@dataclasses.dataclass(frozen=True, kw_only=True)
class WrongAtRisk(WrongAnswer):
    delta: float

    def play(self, proposals: Proposals, roulette: Roulette, options: Options) -> Runs:
        verdict, legs = self._played(StoppingInLegs(), proposals, roulette, options)
        return Runs.of(proposals, legs, *verdict)

    @property
    def evidence(self) -> float:
        return math.log(self.problem.arms) - math.log(self.delta)

    @property
    def _asked(self) -> dict[str, Any]:
        return super()._asked | {"risks": np.full(1, self.delta, float_dtype())}

    @property
    def _grid(self) -> np.ndarray:
        first = min(self.problem.arms, self.horizon)
        return np.geomspace(first, self.horizon, MARKS).round().astype(COUNT)
