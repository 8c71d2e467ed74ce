"""Cells that were stored with the first version of the summaries.

Their runs are right, so their keys have not changed. But `error_rate` counted capped runs, there
was no `stop_rate`, and `stderr` left out rare lock-ins.
"""

from typing import Any

import numpy as np

from jaxbandit.core.errors import warn
from jaxbandit.core.options import Options
from jaxbandit.engine.batch import Batch
from jaxbandit.environments.base import last_arms
from jaxbandit.results.lock_ins import Seen, least_error, lock_in
from jaxbandit.results.quantities import FEW_COMMITMENTS, LEAST_STDERR
from jaxbandit.sweeps.block import Block, Variable
from jaxbandit.sweeps.cells import CALL, POLICY, PROBLEM, Cells
from jaxbandit.sweeps.dataset import Collector


def add_earlier(block: Block, collector: Collector, cells: Cells | None) -> None:
    """A sweep, which gives its `cells`, takes those that are still right. Loading takes all."""
    places, rows = collector.places(block.keys)
    if not len(rows):
        return
    block = _with_stop_rate(block, collector.description["attributes"]["runs"])
    if cells is None:
        _warn_if_outdated(block, rows)
    else:
        block = _still_right(block, cells, places, rows)
    if len(block.keys):
        collector.add(block)


def _with_stop_rate(block: Block, runs: int) -> Block:
    if "capped_runs" not in block.variables:
        return block
    capped, invalid = (block.variables[name].values for name in ("capped_runs", "invalid_runs"))
    rate = np.where(invalid == 0, 1 - capped / runs, np.nan)
    stop_rate = Variable((), rate.astype(block.variables["error_rate"].values.dtype))
    return block._replace(variables=block.variables | {"stop_rate": stop_rate})


def _still_right(block: Block, cells: Cells, places: np.ndarray, rows: np.ndarray) -> Block:
    """Of these rows, which hold the cells at `places`, those that would be the same today."""
    found = {name: values[rows] for name, (_, values) in block.variables.items()}
    variables = {name: Variable(dims, found[name]) for name, (dims, _) in block.variables.items()}
    variables.pop(FEW_COMMITMENTS, None)
    outdated = _counts_capped_runs(found)
    if cells.request.task.name == "regret":
        least = _least_errors(cells, places, Seen(*(found[name] for name in Seen._fields)))
        outdated = np.any(least > found["stderr"], -1)
        if cells.request.keep_runs and least.any():
            variables[LEAST_STDERR] = Variable(("time",), least)
    kept = {name: Variable(dims, values[~outdated]) for name, (dims, values) in variables.items()}
    return block._replace(keys=block.keys[rows[~outdated]], variables=kept)


def _warn_if_outdated(block: Block, rows: np.ndarray) -> None:
    """As far as the cells tell without the code that made them."""
    found = {name: values[rows] for name, (_, values) in block.variables.items()}
    if np.any(_counts_capped_runs(found) | found.get(FEW_COMMITMENTS, False)):
        message = (
            "an earlier release stored some of these cells, with an error_rate that counts capped "
            "runs or a stderr that is too small: run the sweep again, which computes only those"
        )
        warn(UserWarning(message))


def _counts_capped_runs(found: dict[str, np.ndarray]) -> np.ndarray:
    if "capped_runs" not in found:
        return np.zeros(len(found["invalid_runs"]), bool)
    return (found["capped_runs"] > 0) & (found["error_rate"] > 0)


def _least_errors(cells: Cells, places: np.ndarray, seen: Seen) -> np.ndarray:
    """The cells were one call's, so they stack."""
    contents, request = cells.contents[places], cells.request
    options = Options.among(call := request.shared | request.calls[contents[0, CALL]])
    problem = cells.problems.stacked(contents[:, PROBLEM])
    policy = cells.policies.stacked(contents[:, POLICY])
    batch = Batch(problem, policy, options, horizon=call["horizon"])
    if (way := lock_in(policy, batch)) is None:
        return np.zeros_like(seen.mean_regret)
    arms: Any = last_arms(batch.problem, batch.horizon) or batch.problem
    return least_error(way, arms, call["record"], seen, batch.runs)
