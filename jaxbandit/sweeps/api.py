"""`sweep` and `load_sweep`."""

import os
import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any, Literal, overload

import xarray

from jaxbandit.core.arguments import flag
from jaxbandit.engine.round import Observation
from jaxbandit.environments.base import Problem
from jaxbandit.sweeps.cells import Cells
from jaxbandit.sweeps.cluster import worker_count
from jaxbandit.sweeps.dataset import Collector, describe, warn_of_failed_runs
from jaxbandit.sweeps.request import Request
from jaxbandit.sweeps.runner import compute_missing
from jaxbandit.sweeps.store.changes import warn_of_callbacks, warn_of_changes
from jaxbandit.sweeps.store.folder import Store


def sweep(
    problem: Problem | Callable[..., Problem],
    policies: Any,
    *,
    grid: Mapping[str, Any] | None = None,
    horizon: Any = None,
    delta: Any = None,
    budget: Any = None,
    question: Any = None,
    runs: int = 1000,
    seed: Any = 0,
    record: Any = None,
    max_rounds: int | None = None,
    tolerance: Any = None,
    first_run: int = 0,
    common_noise: bool = True,
    feedback_every: Any = None,
    delay: Any = None,
    max_delay: int | None = None,
    variances: bool = False,
    rare: bool = False,
    above: Any = None,
    observe: Callable[[Observation], Any] | None = None,
    trace: bool = False,
    keep_runs: bool = False,
    engine: str = "auto",
    store: str | os.PathLike | None = None,
    client: Any = None,
    progress: bool = True,
) -> xarray.Dataset:
    """Run each policy over a grid: regret with `horizon`, identification with `delta` or `budget`.

    Args:
        problem: one instance, or a function that gives one. A function receives the axes that it
            names.
        policies: labels and policies, each of which may be such a function.
        grid: the axes, by name.
        horizon: one, for regret curves; or a list, for an axis of final regrets.
        delta: one risk, or a list for an axis. `budget`, `feedback_every` and `tolerance` may be
            lists too.
        question, delay: one, or a list or a dict of labels for an axis, or a function of the axes.
        rare: estimate the mean regret or the error probability as `jaxbandit.rare` does.
        above: estimate the chance of a regret above this level, or above each of a list.
        common_noise: give each cell the numbers that it would get alone, so that curves over the
            grid are smooth. False gives each problem noise of its own.
        keep_runs: keep each run's values too. `observe` and `trace` imply it.
        store: a folder that receives cells as they finish, and from which the sweep resumes.
        client: a `dask.distributed.Client` on whose workers to run.

    The other arguments are those of `simulate` and `identify`; None means their default.
    """
    given = {
        "horizon": horizon,
        "delta": delta,
        "budget": budget,
        "question": question,
        "runs": runs,
        "seed": seed,
        "record": record,
        "max_rounds": max_rounds,
        "tolerance": tolerance,
        "first_run": first_run,
        "common_noise": common_noise,
        "feedback_every": feedback_every,
        "delay": delay,
        "max_delay": max_delay,
        "variances": variances,
        "rare": rare,
        "above": above,
        "observe": observe,
        "trace": trace,
        "keep_runs": keep_runs,
        "engine": engine,
    }
    progress = flag("progress", progress)
    folder = None if store is None else Store(store)
    workers = 0 if client is None else worker_count(client)
    cells = Cells(problem, Request(problem, policies, grid, given))
    collector = Collector(describe(cells), cells.keys())
    if folder is not None:
        folder.fill(collector, cells)
        warn_of_callbacks(cells)
        warn_of_changes(cells, collector, folder)
        try:
            folder.note_sweep(collector.description, collector.keys)
        except OSError as error:
            if not collector.done.all():  # a finished store may be read-only
                error.add_note(f"in the store {folder.path}")
                raise
    try:
        simulated = compute_missing(cells, collector, folder, client, workers, progress)
    except (KeyboardInterrupt, Exception) as stop:
        vars(stop)["partial"] = collector.dataset()
        if isinstance(stop, KeyboardInterrupt):
            where = "in this exception's `partial`" if folder is None else f"kept in {folder.path}"
            stop.add_note(f"{collector.done.sum()} of {collector.done.size} cells are {where}")
        raise
    data = collector.dataset()
    data.attrs["simulated_cells"] = simulated
    warn_of_failed_runs(data)
    return data


@overload
def load_sweep(store: str | os.PathLike, which: int = -1) -> xarray.Dataset: ...
@overload
def load_sweep(store: str | os.PathLike, which: Literal["all"]) -> list[xarray.Dataset]: ...
def load_sweep(store: str | os.PathLike, which: Any = -1) -> Any:
    """What `sweep` returned, or as much of it as has finished. Cells not yet `done` are NaN.

    Args:
        which: an index into the store's sweeps, which are in the order of their last runs; or
            "all", for a list of them.
    """
    folder = Store(store)
    sweeps = folder.sweeps()
    if not sweeps:
        raise FileNotFoundError(f"there is no sweep in {folder.path}")

    def load(sweep: re.Match) -> xarray.Dataset:
        collector = folder.collector(sweep)
        if collector is None:
            raise _Damaged(
                f"{folder.path / sweep.string} is damaged: run that sweep again, which will find "
                "its finished cells"
            )
        folder.fill(collector)
        return collector.dataset()

    if which == "all":
        loaded = []
        for each in sweeps:
            try:
                loaded.append(load(each))
            except _Damaged as damage:
                warnings.warn(str(damage), RuntimeWarning, stacklevel=2)
        return loaded
    if not isinstance(which, int) or not -len(sweeps) <= which < len(sweeps):
        raise ValueError(
            f'which must be "all" or an index into the {len(sweeps)} sweeps of {folder.path}, '
            f"got {which!r}"
        )
    return load(sweeps[which])


class _Damaged(ValueError):
    pass
