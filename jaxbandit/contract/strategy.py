"""The promises of an identification strategy."""

from typing import Any

import jax
import numpy as np

from jaxbandit.contract import claims, live
from jaxbandit.contract.policy import check_sampling, experiment_for
from jaxbandit.contract.promises import blaming, expect, expect_most, expect_pure, expect_subclass
from jaxbandit.core.arguments import risks
from jaxbandit.core.arrays import COUNT, float_dtype
from jaxbandit.core.platforms import full_precision
from jaxbandit.families.base import Family
from jaxbandit.identification.strategy import Strategy, checked_for, one_trajectory_serves_all_risks
from jaxbandit.policies.calls import as_written
from jaxbandit.simulation.identify import identify
from jaxbandit.solvers.questions import Question, answer_to, asks_best_arm, is_correct, question_for

STOPPING = "stopping rule"
MONOTONE = "monotone"
QUESTION = "an answer's pairs"
FROZEN = "a stopped run stays frozen"


@full_precision()
@as_written()
def check_strategy(
    strategy: Any,
    problem: Family | None = None,
    *,
    delta: float = 0.1,
    max_rounds: int = 400,
    seed: Any = 0,
    question: Question | None = None,
) -> None:
    """Raise `ContractError`, naming the promise, unless `strategy` keeps the contract.

    `problem` is one instance, by default two Bernoulli arms, on which some runs stop within
    `max_rounds`. Whether the error rate is below `delta` is for `identify` to measure. A strategy
    that needs a budget gets `max_rounds` as one. A `question` is checked too.
    """
    expect_subclass(strategy, Strategy)
    if np.ndim(risks(delta)):
        raise ValueError(f"delta must be one risk, got shape {np.shape(delta)}")
    experiment = experiment_for(strategy, problem, max_rounds, delta, seed)
    arms, budgets = experiment.setting.arms, [experiment.horizon] if strategy.needs_budget else None
    question = question and question_for(experiment.problem, question)
    checked_for(strategy, arms, question, budgets)
    if question is not None:
        if question.batch_shape:
            raise ValueError(f"question must be one, but has batch {question.batch_shape}")
        _check_question(question, np.asarray(experiment.problem.means))
        experiment = experiment._replace(setting=experiment.setting.replace(question=question))
    history = check_sampling(experiment)
    claims.check_late_feedback(experiment, history, simulated=False)
    _check_against_identify(experiment, history, _check_stopping(experiment, history, delta))


def _check_question(question: Question, means: np.ndarray) -> None:
    """On means near these, each answer's pairs hold just where it is the answer."""
    spread = np.ptp(means) or 1.0
    trials = means + spread * np.random.default_rng(0).normal(size=(32, len(means)))
    trials, pulls = trials.astype(float_dtype()), np.zeros(len(means), COUNT)

    def judged(answer: Any, means: Any) -> Any:
        return is_correct(question, answer, means, None)

    with blaming(QUESTION, f"{type(question).__name__} fails"):
        answers = np.asarray(jax.jit(jax.vmap(lambda x: answer_to(question, x, pulls)))(trials))
        holds = jax.jit(jax.vmap(jax.vmap(judged, (None, 0)), (0, None)))(answers, trials)
    is_the_answer = np.all(answers[:, None] == answers, axis=-1)
    expect(holds >= is_the_answer, QUESTION, "a pair fails on the means that gave its answer")
    expect(holds <= is_the_answer, QUESTION, "all pairs hold on means that give another answer")


def _check_stopping(experiment: live.Experiment, history: live.History, delta: float) -> np.ndarray:
    """Returns whether the rule would stop: [runs, rounds]."""
    strategy: Any = experiment.policy

    def should_stop(state: Any, delta: Any = delta) -> Any:
        return strategy.should_stop(experiment.setting, state, delta)

    everywhere = jax.jit(jax.vmap(jax.vmap(should_stop, (0, None)), (0, None)))
    with blaming(STOPPING, "should_stop fails"):
        stops = np.asarray(everywhere(history.states, delta))
    is_boolean = stops.shape == history.arms.shape and stops.dtype == bool
    expect(is_boolean, STOPPING, "should_stop must return one boolean")
    expect_pure("should_stop", should_stop, [x[:1] for x in live.moments(experiment, history)])
    if not strategy.needs_budget and one_trajectory_serves_all_risks(strategy):
        by_risk = np.array([everywhere(history.states, d) for d in (0.5, 0.1, 1e-2, 1e-4, 1e-8)])
        expect(
            by_risk[:-1] >= by_risk[1:],
            MONOTONE,
            "the stopping rule declares monotone, but stops at one risk and not at a larger one",
        )
    expect(
        stops.any(),
        STOPPING,
        f"no run stopped in {experiment.horizon} rounds. If that is as it should be, pass an "
        "easier problem or a larger max_rounds",
    )
    return stops


def _check_against_identify(
    experiment: live.Experiment, history: live.History, stops: np.ndarray
) -> None:
    strategy: Any = experiment.policy
    setting = experiment.setting
    goal = {"budget": experiment.horizon} if strategy.needs_budget else {"delta": setting.delta}
    with blaming(live.LIVE, "identify fails"):
        out = identify(
            experiment.problem,
            strategy,
            question=setting.question,
            runs=live.RUN_COUNT,
            seed=experiment.seed,
            max_rounds=experiment.horizon,
            progress=False,
            **goal,
        )
    out = jax.device_get(out)
    expect(out.valid, live.LIVE, "identify gives runs that are not valid")
    times = np.where(stops.any(axis=-1), stops.argmax(axis=-1) + 1, experiment.horizon)
    expect_most(out.stopping_time == times, live.LIVE, "identify stops at another round")

    at_stop = np.arange(live.RUN_COUNT), times - 1
    recommended: Any = live.recommendations(experiment, history)
    expect_most(
        np.all(out.pulls == np.asarray(history.pulls)[at_stop], axis=-1)
        & (out.recommended == recommended[at_stop]),
        FROZEN,
        "identify reports other pulls or another recommendation than the run had when it stopped",
    )
    if not asks_best_arm(setting.question):
        answer = jax.jit(jax.vmap(lambda state, key: strategy.answer(setting, state, key)))
        answers = answer(*jax.tree.map(lambda x: x[at_stop], (history.states, history.keys)))
        same = np.all(out.answer == answers, axis=-1)
        expect_most(
            same, FROZEN, "identify reports another answer than the run had when it stopped"
        )
