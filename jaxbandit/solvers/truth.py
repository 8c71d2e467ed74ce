"""The pairs of the true answer, as NumPy arrays."""

import numpy as np
from jax import Array

from jaxbandit.core.errors import expecting_nans
from jaxbandit.families.base import Family, per_instance
from jaxbandit.solvers.game import Game
from jaxbandit.solvers.questions import Question, asks_best_arm
from jaxbandit.user_code.compiled import jit


def true_pairs(problem: Family, question: Question | None) -> tuple[Array, Array, Array, Array]:
    """As `Pairs.flat` lists them, for each instance."""
    if question is None or asks_best_arm(question):  # in NumPy, so that nothing compiles
        leader, arms = problem.means.argmax(axis=-1, keepdims=True), np.arange(problem.arms)
        return leader, arms, np.nan, arms != leader
    with expecting_nans():
        ahead, behind, level, needed = map(np.asarray, _listed_pairs(Game(problem, question)))
    return np.nan_to_num(ahead).astype(int), np.nan_to_num(behind).astype(int), level, needed > 0


@jit
def _listed_pairs(games: Game) -> tuple[Array, ...]:
    return per_instance(lambda game: game.pairs.flat(), games)
