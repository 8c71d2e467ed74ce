"""The one way in which a task meets a batch."""

from typing import Any

from jax import Array

from jaxbandit.core.errors import explained
from jaxbandit.core.platforms import full_precision
from jaxbandit.engine.batch import Batch
from jaxbandit.engine.choice import make_plan
from jaxbandit.engine.execute import execute
from jaxbandit.engine.plan import Plan
from jaxbandit.engine.self_test import again_if_a_kernel_fails
from jaxbandit.engine.tasks.base import Task
from jaxbandit.engine.user_code import following_code


def run(task: Task, batch: Batch, times: Array) -> tuple[Any, Plan]:
    """What the task's `finish` gives, as [*batch, runs, ...], and how it was run."""

    def job() -> tuple[Any, Plan]:
        with explained(*batch.given):
            plan = make_plan(task, batch, times)
        return execute(plan, batch, times), plan

    with following_code(batch, task.observe), full_precision():
        return again_if_a_kernel_fails(job)
