"""What a policy says of itself, such as `takes_late_feedback` and `shift_invariant`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit.contract import live
from jaxbandit.contract.promises import ContractError, agree, blaming, expect, expect_most
from jaxbandit.core.arrays import COUNT, as_float
from jaxbandit.core.records import declares
from jaxbandit.families.builtin import Gaussian
from jaxbandit.policies.setting import Setting
from jaxbandit.policies.stats import Stats
from jaxbandit.policies.traits import traits

LATE = "late feedback"
DELTA = "reads_delta"
SHIFT = "shift_invariant"
MONOTONE = "monotone_index"

_TRIALS = 512
_BATCH = 7
_DECLARE_DELTA = "the sampling rule reads setting.delta, so it must declare reads_delta = True"
_REFUSE_LATE = "(takes_late_feedback = False refuses late rewards)"


def check_late_feedback(
    experiment: live.Experiment, history: live.History, *, simulated: bool
) -> None:
    policy, setting = experiment.policy, experiment.setting
    if not traits(policy).takes_late_feedback:
        return
    heeds_arm, heeds_reward = False, False
    for state, _, arm, reward in live.moments(experiment, history):
        updated = policy.update(setting, state, arm, reward)
        other_arm, other_reward = (arm + 1) % setting.arms, reward / 2 + 0.25
        heeds_arm |= not agree(updated, policy.update(setting, state, other_arm, reward))
        heeds_reward |= not agree(updated, policy.update(setting, state, arm, other_reward))
    expect(
        heeds_arm or not heeds_reward or setting.arms == 1,
        LATE,
        f"update ignores its arm, so a late reward would go to the wrong one {_REFUSE_LATE}",
    )

    late = live.play(experiment, _BATCH)
    live.expect_arms(late.arms, experiment, LATE, f"with late rewards {_REFUSE_LATE}, select")
    if simulated:
        live.expect_same_pulls(experiment, late, _BATCH, LATE)


def check_unread_risk_is_not_needed(experiment: live.Experiment) -> None:
    """Simulations hide δ from a rule that has not declared that it reads it."""
    if not traits(experiment.policy).reads_delta:
        hidden = _failure(_at_risk(experiment, None))
        if hidden is not None and _failure(experiment) is None:
            raise ContractError(DELTA, _DECLARE_DELTA) from hidden


def check_risk_is_unread(experiment: live.Experiment, history: live.History) -> None:
    if not traits(experiment.policy).reads_delta:
        for delta in (0.9, 1e-20):
            other = live.play(_at_risk(experiment, delta))
            expect_most(_same_arms(history, other), DELTA, f"{_DECLARE_DELTA}: δ changed its arms")


def check_shift_invariance(experiment: live.Experiment) -> None:
    policy, setting, problem, seed = experiment
    if not declares(policy, "shift_invariant"):
        return
    if not isinstance(problem, Gaussian):
        try:
            experiment = live.Experiment.of(
                policy, Gaussian(problem.means), experiment.horizon, setting.delta, seed
            )
        except ValueError:
            return  # the promise is about Gaussian arms, which this policy refuses
        if _failure(experiment) is not None:
            return
    with blaming(SHIFT, "the policy fails on shifted Gaussian rewards"):
        plain, *shifted = (live.play(experiment, shift=shift) for shift in (0.0, 8.0, -8.0))
    for history in shifted:
        expect_most(
            _same_arms(plain, history), SHIFT, "adding a constant to all rewards changed its arms"
        )


def check_monotone_index(experiment: live.Experiment, history: live.History) -> None:
    """On random stats of up to 10⁷ rounds, since streaks rest on the claim in long runs only."""
    policy: Any = experiment.policy
    arms = experiment.setting.arms
    if not declares(policy, "monotone_index") or arms == 1 or traits(policy).reads_variances:
        return
    expect(hasattr(policy, "index"), MONOTONE, "only an IndexPolicy has an index")
    setting, rng = experiment.setting.replace(horizon=10**8), np.random.default_rng(0)
    low, high = float(np.min(history.rewards)), float(np.max(history.rewards))
    pulls = np.round(10 ** rng.uniform(0, 6, (_TRIALS, arms))).astype(COUNT)
    pulls[:, 0] += 100
    means = rng.uniform(low, high, pulls.shape)
    means = means[:, :1] + (means - means[:, :1]) * 10 ** rng.uniform(-3, 0, (_TRIALS, 1))
    own = rng.integers(arms, size=(_TRIALS, 1)) == np.arange(arms)

    @jax.vmap
    def scores(pulls: Array, means: Array, seed: Array) -> Array:
        stats = Stats(pulls.sum(dtype=COUNT), pulls, as_float(means * pulls), None)
        return policy.index(setting, stats, jax.random.key(seed))

    # A longer way than one pull, so that rounding does not hide the trend.
    more = own * np.ceil(pulls * 10 ** rng.uniform(-2, 1, (_TRIALS, 1))).astype(COUNT)
    higher = means + own * (high - means) * 10 ** rng.uniform(-3, 0, (_TRIALS, 1))
    changes = [(pulls, means, 0), (pulls, means, 1), (pulls, higher, 0), (pulls + more, means, 0)]
    with blaming(MONOTONE, "the index fails on the stats of a long run"):
        stacked = [
            np.concatenate(part)
            for part in zip(*((n, m, np.full(_TRIALS, s)) for n, m, s in changes))
        ]
        found = np.asarray(jax.jit(scores)(*stacked), float).reshape(len(changes), _TRIALS, arms)
    expect(
        np.array_equal(found[0], found[1], equal_nan=True), MONOTONE, "the index depends on its key"
    )
    with np.errstate(invalid="ignore"):
        lead, _, raised, pulled = found[:, own] - np.where(own, -np.inf, found).max(axis=-1)
        rounding = 1e-5 * np.abs(found).max(axis=(0, 2))
        falls, grows = raised < lead - rounding, pulled > lead + rounding
    expect(not falls.any(), MONOTONE, "an arm's lead over the others fell as its mean rose")
    expect(not grows.any(), MONOTONE, "an arm's lead grew with more pulls at the same mean")


def _at_risk(experiment: live.Experiment, delta: float | None) -> live.Experiment:
    return experiment._replace(setting=experiment.setting.replace(delta=delta))


def _failure(experiment: live.Experiment) -> Exception | None:
    """What the policy raises when its first round is traced."""

    def first_round(setting: Setting) -> None:
        policy = experiment.policy
        _, state = policy.select(setting, policy.init(setting), jax.random.key(0))
        policy.update(setting, state, jnp.zeros((), COUNT), as_float(1.0))

    try:
        jax.eval_shape(first_round, experiment.setting)
    except Exception as error:
        return error
    return None


def _same_arms(first: live.History, second: live.History) -> Array:
    return np.all(np.asarray(first.arms) == np.asarray(second.arms), axis=-1)
