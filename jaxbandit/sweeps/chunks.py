"""Cutting the missing cells into jobs.

Cells of one form run in chunks of one width, which share a compilation. A chunk is small enough to
bound the memory and what a kill can lose, and large enough to keep the machine busy.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jaxbandit.core.records import described_fields
from jaxbandit.engine import machine
from jaxbandit.sweeps.cells import CALL, INSTANCE, POLICY, PROBLEM, RISK, Cells
from jaxbandit.sweeps.dataset import Collector
from jaxbandit.sweeps.jobs import Job

_MOST_INSTANCES = 256
_MOST_BYTES = 2**27
# Work is counted in rounds times arms. A core does about this much in a second or two, which is
# also what a compilation costs.
_CHUNK_WORK = 2**29
_LANES_PER_CORE, _LANES_PER_ACCELERATOR = 256, 2**17
_GUESSED_STOPPING_TIME = 1000
_CHUNKS_PER_WORKER = 4


class _Group(NamedTuple):
    cells: np.ndarray  # [instances, risks]
    width: int


class Chunks:
    """`workers` is the size of the cluster, or 0."""

    def __init__(self, cells: Cells, collector: Collector, workers: int) -> None:
        keys, done = collector.keys, collector.done
        self._cells, self._keys, self._workers = cells, keys, workers
        # The last width of each pair of forms, for which this process has probably compiled.
        self._widths = _finished_widths(cells, collector)
        self._arms = [example.arms for example in cells.problems.examples]
        # Cells with one key are computed once.
        missing = np.flatnonzero(~done)
        missing = np.sort(missing[np.unique(keys[missing], return_index=True)[1]])
        self.cell_count = len(missing)
        self._groups = [_Group(group, self._width(group)) for group in _alike(cells, missing)]

    def __len__(self) -> int:
        return sum(math.ceil(len(cells) / width) for cells, width in self._groups)

    def __iter__(self) -> Iterator[Job]:
        for cells, width in self._groups:
            for first in range(0, len(cells), width):
                yield self._job(cells[first : first + width], width)

    def samples(self) -> list[int]:
        """A cell from each group, in the order in which they run."""
        return [int(cells[0, 0]) for cells, _ in self._groups]

    def _job(self, chunk: np.ndarray, width: int) -> Job:
        cells, request = self._cells, self._cells.request
        contents = cells.contents[np.resize(chunk[:, 0], width)]
        arguments = {**request.shared, **request.calls[contents[0, CALL]]}
        if request.observe is not None:
            arguments["observe"] = request.observe
        if request.deltas is not None:
            arguments["delta"] = request.deltas[cells.contents[chunk[0], RISK]]
        if not arguments.get("common_noise", True):
            arguments["_places"] = contents[:, INSTANCE].squeeze()  # one may have no batch axis
        return Job(
            request.task,
            cells.problems.stacked(contents[:, PROBLEM]),
            cells.policies.stacked(contents[:, POLICY]),
            arguments,
            request.keep_runs,
            chunk.ravel(),
            self._keys[chunk.ravel()],
            cells.policy_title(chunk[0, 0]),
        )

    def _width(self, group: np.ndarray) -> int:
        cells, request, (instances, risks) = self._cells, self._cells.request, group.shape
        contents, runs = cells.contents[group[0, 0]], request.shared["runs"]
        problem = int(cells.problems.form_of(contents[PROBLEM]))
        policy = int(cells.policies.form_of(contents[POLICY]))
        examples = cells.problems.examples[problem], cells.policies.examples[policy]
        # A rare event is estimated for each instance alone, and a batch needs a field to lie in.
        if request.task.is_rare or not any(
            field for x in examples for field in described_fields(x)
        ):
            return 1
        arms = self._arms[problem]
        # The longest call sets the width, so that all the horizons share it.
        size = request.task.size
        longest = max(request.calls, key=lambda call: call.get(size, 0))
        rounds = longest.get(size) or request.shared["max_rounds"]
        likely_rounds = rounds if size in longest else min(rounds, _GUESSED_STOPPING_TIME)
        numbers = risks * (2 * arms + 4) + len(longest.get("record", ()))
        numbers += 2 * rounds * request.shared.get("trace", False)
        most = _most_instances(runs, arms * likely_rounds, 4 * numbers)
        share = instances / (_CHUNKS_PER_WORKER * self._workers) if self._workers else most
        chunks = math.ceil(instances / min(most, math.ceil(share)))
        width = math.ceil(instances / chunks)

        forms = (problem, policy, risks)
        known = self._widths.get(forms)
        if known and known <= most:
            padding = -instances % known
            is_cheap = padding <= instances / 8 or padding * runs * arms * rounds <= _CHUNK_WORK / 4
            if is_cheap and instances / known <= max(2 * chunks, 16):
                width = known
        self._widths[forms] = width
        return width


def _finished_widths(cells: Cells, collector: Collector) -> dict[tuple, int]:
    """A sweep that resumes keeps the widths of the blocks that it found."""
    contents, deltas = cells.contents[collector.done], cells.request.deltas
    risks = 1 if deltas is None else len(deltas)
    found = np.column_stack(
        [
            cells.problems.form_of(contents[:, PROBLEM]),
            cells.policies.form_of(contents[:, POLICY]),
            collector.block_sizes[collector.done] // risks,
        ]
    )
    # Sorted, so that the widest stays.
    rows = np.unique(found, axis=0).tolist()
    return {(problem, policy, risks): width for problem, policy, width in rows}


def _most_instances(runs: int, run_work: int, run_bytes: int) -> int:
    devices = machine.devices()
    if devices[0].platform == "cpu":
        lanes = machine.cores() * max(_CHUNK_WORK // run_work, _LANES_PER_CORE)
    else:
        lanes = len(devices) * max(_CHUNK_WORK // run_work, _LANES_PER_ACCELERATOR)
    wanted = max(lanes // runs, 1)
    fitting = min(max(_MOST_BYTES // (runs * run_bytes), 1), _MOST_INSTANCES)
    return min(wanted, 2 ** int(math.log2(fitting)))


def _alike(cells: Cells, missing: np.ndarray) -> Iterator[np.ndarray]:
    """The cells, as [instances, risks], that one call could compute."""
    if not len(missing):
        return
    contents, deltas = cells.contents[missing], cells.request.deltas
    instances, instance_of = np.unique(contents[:, :RISK], axis=0, return_inverse=True)
    by_risk = np.full((len(instances), 1 if deltas is None else len(deltas)), -1)
    by_risk[instance_of.ravel(), contents[:, RISK]] = missing
    traits = np.column_stack(
        [
            cells.policies.form_of(instances[:, POLICY]),
            cells.problems.form_of(instances[:, PROBLEM]),
            instances[:, CALL],
            cells.policies.data_of(instances[:, POLICY]),
            cells.problems.data_of(instances[:, PROBLEM]),
            by_risk >= 0,
        ]
    )
    _, kind_of, sizes = np.unique(traits, axis=0, return_inverse=True, return_counts=True)
    order = np.argsort(kind_of.ravel(), kind="stable")
    for group in np.split(by_risk[order], sizes.cumsum()[:-1]):
        yield group[:, group[0] >= 0]
