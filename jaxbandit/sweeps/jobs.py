"""One call of `simulate`, `identify` or a rare-event estimate, here or on another machine."""

import warnings
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbandit.core.errors import silenced
from jaxbandit.core.options import Options
from jaxbandit.results.warnings import result_warnings
from jaxbandit.simulation.identify import identify
from jaxbandit.simulation.simulate import simulate
from jaxbandit.simulation.trial import try_first_choice
from jaxbandit.sweeps.block import Block, Variable
from jaxbandit.sweeps.grid import noting_point
from jaxbandit.sweeps.tasks import Task, chosen_task
from jaxbandit.sweeps.user_code import Code, code_of
from jaxbandit.sweeps.variables import cell_variables
from jaxbandit.version import __version__


class Job(NamedTuple):
    task: Task
    problem: Any  # with one batch axis, whose last entries may be padding
    policy: Any
    arguments: dict[str, Any]
    keep_runs: bool
    cells: np.ndarray  # by instance, then by risk
    keys: np.ndarray
    title: str
    code: Code | None = None  # as it was when the keys were made, if they are to be stored


def run_job(job: Job, progress: bool = False) -> Block:
    arguments = job.arguments
    try:
        with silenced():  # the sweep gives each warning once
            _require_same_code(job)
            result = _result(job.task, job.problem, job.policy, arguments | {"progress": progress})
    except Exception as error:
        error.add_note(f"in {job.title}")
        raise
    risks = np.size(arguments.get("delta", 0))
    variables = cell_variables(result, job.keep_runs, risks)
    if "_places" in arguments:
        variables["instance"] = Variable((), np.repeat(arguments["_places"], risks))
    provenance = {"jaxbandit_version": __version__, "jax_version": jax.__version__}
    found: tuple = ()
    if not job.task.is_rare:
        provenance = {"engine": result.engine, "engine_reason": result.engine_reason, **provenance}
        found = tuple(result_warnings(result))
    return Block(
        job.keys,
        {name: Variable(dims, x[: len(job.keys)]) for name, (dims, x) in variables.items()},
        arguments.get("record"),
        provenance,
        found,
    )


def _require_same_code(job: Job) -> None:
    """Else a store would keep the numbers of one code under the key of another."""
    if (
        job.code
        and job.code.is_whole
        and job.code != code_of(job.problem, job.policy, job.arguments)
    ):
        raise RuntimeError(
            f"{job.code.names} no longer computes what it did when the sweep began: a file or a "
            "value that it reads has changed, or differs on a worker, or it draws random numbers "
            "without its key. Run the sweep again"
        )


def single_cells(problem: Any, policies: dict[str, Any], **given: Any) -> dict[str, Any]:
    """A sweep with no grid, as each policy's own result. A warning starts with its label."""
    task, results = chosen_task(given, ()), {}
    arguments = {n: x for n, x in given.items() if x is not None and n != "rare"}
    for name in ("first_run", "variances") * task.is_rare:
        arguments.pop(name, None)
    for label, policy in policies.items():
        with noting_point(f"policy {label!r}", {}):
            try_first_choice(problem, policy, {"max_rounds": 10**7} | arguments)
    for label, policy in policies.items():
        show = warnings.showwarning
        with warnings.catch_warnings():
            warnings.showwarning = lambda text, *x, **y: show(f"{label}: {text}", *x, **y)  # noqa: B023
            results[label] = _result(task, problem, policy, arguments)
    return results


def _result(task: Task, problem: Any, policy: Any, arguments: dict[str, Any]) -> Any:
    if task.is_rare:
        from jaxbandit import rare  # it loads SciPy

        return getattr(rare, task.name)(problem, policy, **arguments)
    call: Any = simulate if task.size == "horizon" else identify
    return jax.device_get(call(problem, policy, **arguments))
