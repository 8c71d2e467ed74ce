"""What a sweep measures, and which of its arguments that takes."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbandit.core.arguments import flag
from jaxbandit.core.arrays import MAX_COUNT
from jaxbandit.core.options import Options
from jaxbandit.engine.leaps.base import Job
from jaxbandit.engine.leaps.choice import is_meant_to_leap
from jaxbandit.exact import api as exact
from jaxbandit.results import quantities
from jaxbandit.simulation.api import identify, simulate, try_first_choice

# Each of these keeps the runs.
KEEP_RUNS = ("keep_runs", "observe", "trace", "probabilities")
# What the functions of `jaxbandit.rare` do not take. Importing them would load SciPy.
_NOT_FOR_RARE_EVENTS = (*KEEP_RUNS, "first_run", "common_noise", "variances", "record")
# All that an exact sweep takes, and what it ignores, since that could change no exact value.
_FOR_EXACT = ("horizon", "record", "delta", "max_rounds", "budget", "question", "tolerance")
_NO_EFFECT_IF_EXACT = ("runs", "seed", "first_run", "common_noise", "engine", "leap")


class Task(NamedTuple):
    """What a sweep measures."""

    name: str  # in a Dataset's attributes
    title: str  # in messages
    size: str  # the argument that says how long a run is
    varying: tuple[str, ...]  # the arguments that may be axes, in the order of their dimensions
    is_rare: bool = False
    is_exact: bool = False

    def takes(self, argument: str) -> bool:
        if argument == "max_rounds":
            return self.size == "delta"
        if self.is_rare and argument in _NOT_FOR_RARE_EVENTS:
            return False
        if self.is_exact and argument not in _FOR_EXACT:
            return False
        options = Options.fields("simulate" if self.size == "horizon" else "identify")
        return argument in (*self.varying, *options, "keep_runs")

    def rounds(self, arguments: dict[str, Any]) -> int:
        """The horizon, the budget or the cap."""
        return arguments["max_rounds" if self.size == "delta" else self.size]

    def is_long(self, arguments: dict[str, Any]) -> bool:
        """Whether a call may have 64-bit counts, for some problem and policy."""
        rounds, stops = self.rounds(arguments), self.size == "delta"
        job = Job(None, None, Options.among(arguments), rounds, stops)
        return not self.is_exact and (rounds > MAX_COUNT or is_meant_to_leap(job))

    def obstacle(self, policy: Any) -> dict[str, Any]:
        """What the task itself adds to its arguments, for checks that come before it runs."""
        if not self.is_rare:
            return {}
        from jaxbandit.rare.draws import obstacle_to_leaps  # it loads SciPy

        return {"_obstacle": obstacle_to_leaps(policy)}

    def check(self, problem: Any, policy: Any, arguments: dict[str, Any]) -> None:
        """Raise now what `run` would. It only traces."""
        if self.is_exact:
            jax.eval_shape(lambda: self.run(problem, policy, **arguments))
        else:
            try_first_choice(problem, policy, arguments)

    def run(self, problem: Any, policy: Any, /, **arguments: Any) -> Any:
        if self.is_exact:
            own = {name: x for name, x in arguments.items() if name in (*_FOR_EXACT, "progress")}
            call: Any = exact.regret_result if self.size == "horizon" else exact.identify
            return call(problem, policy, **own)
        if self.is_rare:
            from jaxbandit import rare  # it loads SciPy

            arguments.pop("_obstacle", None)
            return getattr(rare, self.name)(problem, policy, **arguments)
        return (simulate if self.size == "horizon" else identify)(problem, policy, **arguments)


_LATE = ("feedback_every", "delay")
_FEEDBACK = (*_LATE, "feedback_at", "max_delay")
_ASKING = (*_LATE, "tolerance", "question")
_TASKS = (
    Task(quantities.REGRET, "regret", "horizon", (*_LATE, "horizon")),
    Task(quantities.AT_RISK, "identification", "delta", (*_ASKING, "delta")),
    Task(quantities.BUDGET, "fixed budgets", "budget", (*_ASKING, "budget")),
    Task(quantities.RARE_REGRET, "rare events", "horizon", (*_LATE, "horizon"), True),
    Task(quantities.RARE_TAIL, "the regret's tail", "horizon", (*_LATE, "horizon", "above"), True),
    Task(quantities.RARE_ERROR, "rare events", "delta", (*_ASKING, "delta"), True),
    Task(quantities.RARE_ERROR, "rare events", "budget", (*_ASKING, "budget"), True),
)


def chosen_task(given: Mapping[str, Any], grid: Collection[str]) -> Task:
    """From a sweep's arguments and the names of its axes."""
    changed = changed_arguments(given)
    sizes = [name for name in ("delta", "budget", "horizon") if name in changed]
    sizes += [name for name in ("horizon", "delta", "budget") if name in grid]
    if not sizes:
        raise ValueError(
            "a sweep needs horizon= for regret, or delta= or budget= for identification"
        )
    is_rare = "rare" in changed or "above" in changed
    fitting = [task for task in _TASKS if (task.size, task.is_rare) == (sizes[0], is_rare)]
    task = fitting[-1 if "above" in (*changed, *grid) else 0]
    for name in changed:
        others = [other for other in _TASKS if other.takes(name)]
        if others and task not in others:
            if any(other.size == task.size for other in others):
                raise ValueError(f"{name} has no meaning for an estimate of a rare event")
            raise ValueError(
                f"{name} is for sweeps of {others[0].title}, but this one has {task.size}, so it "
                f"is of {task.title}: leave one of them out"
            )
    if "exact" not in changed:
        return task
    for name in sorted(changed.keys() - {"exact", *_FOR_EXACT, *_NO_EFFECT_IF_EXACT}):
        reason = "its policy gets each reward at once" if name in _FEEDBACK else "it has no runs"
        raise ValueError(f"an exact sweep takes no {name}, since {reason}: leave one of them out")
    if task.size == "delta" and "max_rounds" not in changed:
        raise ValueError(exact.NEEDS_A_CAP)
    return task._replace(is_exact=True)


def defaults() -> dict[str, Any]:
    options = {name: field.default for name, field in Options.fields().items()}
    return options | {"common_noise": True, "keep_runs": False, "rare": False, "exact": False}


def changed_arguments(given: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that are neither None nor at their defaults. Flags are checked."""
    usual, changed = defaults(), {}
    for name, value in given.items():
        default = usual.get(name)
        if value is not None and (isinstance(default, bool) or name == "leap"):
            value = flag(name, value)
        if value is not None and not (np.isscalar(value) and value == default):
            changed[name] = value
    return changed
