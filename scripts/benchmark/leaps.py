"""Leaps beside plain rounds, which are those of an earlier release if there is one."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jobs import TEN_ARMS
from timing import in_new_process, seconds

import jaxbandit as jb


class Job(NamedTuple):
    call: Callable[..., Any]
    runs: int


def _regret(problem: Any, policy: Any, runs: int, horizon: int) -> Job:
    return Job(partial(jb.simulate, problem, policy, horizon=horizon), runs)


def _search(problem: Any, runs: int, **options: Any) -> Job:
    # Named, since the default on Gaussian arms differs between releases.
    strategy = jb.TrackAndStop(threshold="mixture" if isinstance(problem, jb.Gaussian) else None)
    return Job(partial(jb.identify, problem, strategy, delta=0.05, **options), runs)


def _three_arms(gap: float) -> Any:
    return jb.Gaussian([0, -gap, -2 * gap])


_UCB = partial(_regret, jb.Gaussian([0, -0.5]), jb.UCB())
_THOMPSON = partial(_regret, jb.Bernoulli([0.7, 0.4, 0.3]), jb.Thompson())
_KL_UCB = partial(_regret, TEN_ARMS, jb.KLUCB())
_RATES = partial(_search, jb.Bernoulli([0.02, 0.021]), feedback_every=10_000, max_rounds=10**9)
_LOOKS = np.geomspace(1, 1e12, 2778).astype(np.int64)  # 1% apart

# Each has a job that leaps, and plain ones to compare it with.
JOBS = {
    "UCB to 10¹⁸": (_UCB(1024, 10**18), {"at 10⁶": _UCB(256, 10**6)}),
    "Thompson to 10¹⁸": (_THOMPSON(512, 10**18), {"at 10⁶": _THOMPSON(64, 10**6)}),
    "KL-UCB to 10¹⁸": (
        _KL_UCB(64, 10**18),
        {"at 10⁶": _KL_UCB(64, 10**6), "at 10⁷": _KL_UCB(64, 10**7)},
    ),
    "Track-and-Stop in batches": (_RATES(1024, leap=True), {"in batches": _RATES(64)}),
    "Track-and-Stop, gap 10⁻⁴": (
        _search(_three_arms(1e-4), 1024, feedback_at=_LOOKS, max_rounds=10**12),
        {"at gap 0.05": _search(_three_arms(0.05), 1024)},
    ),
}


def measure(quick: bool) -> dict[str, float]:
    figures, baseline = {}, os.environ.get("BASELINE_CHECKOUT")
    for name in list(JOBS)[:1] if quick else JOBS:
        figures[f"{name}, seconds to compile"], ours = timed(name, None, quick)
        figures[f"{name}, ms a run"] = ours
        for plain in JOBS[name][1]:
            _, theirs = in_new_process("leaps", "timed", name, plain, quick, checkout=baseline)
            figures[f"{name}, over plain rounds {plain}"] = ours / theirs
    return figures


def timed(name: str, plain: str | None, quick: bool) -> tuple[float, float]:
    """The seconds that the first call takes more than a later one, and a run's milliseconds."""
    job = JOBS[name][0] if plain is None else JOBS[name][1][plain]
    runs = 16 if quick else job.runs
    first, *later = (seconds(lambda: job.call(runs=runs, progress=False)) for _ in range(3))
    return first - min(later), 1e3 * min(later) / runs
