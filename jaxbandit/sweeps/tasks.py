"""What a sweep can measure, and the arguments that each measure takes."""

from collections.abc import Collection
from typing import NamedTuple


class Task(NamedTuple):
    name: str  # in a Dataset's attributes
    title: str  # in messages
    size: str  # the argument that says how long a run is
    varying: tuple[str, ...]  # the arguments that may be axes, in the order of their dimensions
    fixed: tuple[str, ...]  # its other arguments, besides those of every task
    is_rare: bool = False

    def takes(self, argument: str) -> bool:
        return argument in (*self.varying, *self.fixed)


_LATE = ("feedback_every", "delay")
_ASKING = (*_LATE, "tolerance", "question")
_PLAIN = ("first_run", "common_noise", "keep_runs", "observe", "variances")
_ERROR, _RARE = "error_probability", "rare events"

TASKS = (
    Task("regret", "regret", "horizon", (*_LATE, "horizon"), (*_PLAIN, "record", "trace")),
    Task("identification", "identification", "delta", (*_ASKING, "delta"), (*_PLAIN, "max_rounds")),
    Task("budget", "fixed budgets", "budget", (*_ASKING, "budget"), _PLAIN),
    Task("mean_regret", _RARE, "horizon", (*_LATE, "horizon"), (), True),
    Task("regret_tail", "the regret's tail", "horizon", (*_LATE, "horizon", "above"), (), True),
    Task(_ERROR, _RARE, "delta", (*_ASKING, "delta"), ("max_rounds",), True),
    Task(_ERROR, _RARE, "budget", (*_ASKING, "budget"), (), True),
)
_HEADLINES = {
    "regret": "mean_regret",
    "identification": "mean_stopping_time",
    "budget": "error_rate",
}


def headline(task: str) -> str:
    """The variable that a task of this name is about."""
    return _HEADLINES.get(task, task)


def chosen_task(given: Collection[str], grid: Collection[str]) -> Task:
    """From the names of the arguments that are not at their defaults, and of the axes."""
    if isinstance(given, dict):
        flags = ("rare", "variances", "first_run", "trace", "keep_runs")
        given = [n for n, x in given.items() if (x if n in flags else x is not None)]
    sizes = [name for name in ("delta", "budget", "horizon") if name in given]
    sizes += [name for name in ("horizon", "delta", "budget") if name in grid]
    if not sizes:
        raise ValueError(
            "a sweep needs horizon= for regret, or delta= or budget= for identification"
        )
    is_rare = "rare" in given or "above" in given
    fitting = [task for task in TASKS if (task.size, task.is_rare) == (sizes[0], is_rare)]
    task = fitting[-1 if "above" in (*given, *grid) else 0]
    for name in given:
        others = [other for other in TASKS if other.takes(name)]
        if others and task not in others:
            if any(other.size == task.size for other in others):
                raise ValueError(f"{name} has no meaning for an estimate of a rare event")
            raise ValueError(
                f"{name} is for sweeps of {others[0].title}, but this one has {task.size}, so it "
                f"is of {task.title}: leave one of them out"
            )
    return task
