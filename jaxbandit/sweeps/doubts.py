"""The warnings of `simulate` and `identify`, given once a sweep and not once a job."""

from collections.abc import Iterable, Iterator

import numpy as np

from jaxbandit.core.errors import ResultWarning, warn
from jaxbandit.sweeps.jobs import Job


class Doubts:
    def __init__(self) -> None:
        # These two are counted at the end, over all the cells, stored ones included.
        self._given = {"invalid", "capped"}

    def before(self, jobs: Iterable[Job]) -> Iterator[Job]:
        """Passes the jobs on. A tie is worth knowing of before its runs have taken hours."""
        for job in jobs:
            if _must_part_the_best(job) and _has_ties(job.problem.means):
                message = (
                    "the best arms tie in a problem, so most of its runs will go on to max_rounds="
                    f"{job.arguments['max_rounds']}: give a tolerance to let them stop"
                )
                self.give(job, [ResultWarning(message, "ties")])
            yield job

    def give(self, job: Job, doubts: Iterable[ResultWarning]) -> None:
        for doubt in doubts:
            if doubt.kind not in self._given:
                self._given.add(doubt.kind)
                warn(ResultWarning(f"{doubt} (first seen with {job.title})", doubt.kind))


def _must_part_the_best(job: Job) -> bool:
    arguments = job.arguments
    return "delta" in arguments and "question" not in arguments and arguments["tolerance"] == 0


def _has_ties(means: np.ndarray) -> bool:
    return int(np.sum(means == means.max(axis=-1, keepdims=True))) > len(means)
