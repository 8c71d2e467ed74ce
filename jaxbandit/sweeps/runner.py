"""Computing the cells that a result still lacks, and saving them as they finish."""

import contextlib
from typing import Any

from jaxbandit.engine.progress import progress_bar
from jaxbandit.sweeps import cluster
from jaxbandit.sweeps.cells import Cells
from jaxbandit.sweeps.chunks import Chunks
from jaxbandit.sweeps.dataset import Collector
from jaxbandit.sweeps.doubts import Doubts
from jaxbandit.sweeps.early_errors import raise_early
from jaxbandit.sweeps.jobs import run_job
from jaxbandit.sweeps.store.folder import Store
from jaxbandit.user_code.origin import loose_modules

# With fewer jobs the bar of cells moves too seldom, so each job shows its own as well.
_JOBS_FOR_ONE_BAR = 20


def compute_missing(
    cells: Cells,
    collector: Collector,
    store: Store | None,
    client: Any,
    workers: int,
    progress: bool,
) -> int:
    """Returns how many cells were simulated."""
    chunks = Chunks(cells, collector, workers)
    if not chunks.cell_count:
        return 0
    raise_early(cells, chunks.samples())
    doubts = Doubts()
    jobs = doubts.before(chunks)
    if store is not None:
        jobs = (job._replace(code=cells.code(job.cells[0])) for job in jobs)
    if client is None:
        own_bars = progress and len(chunks) < _JOBS_FOR_ONE_BAR
        finished = ((job, run_job(job, own_bars)) for job in jobs)
    else:
        finished = cluster.run_on(client, jobs, loose_modules() if any(cells.codes) else set())
    done = collector.done
    bar = progress_bar(progress, total=len(done), initial=int(done.sum()), unit="cell")
    with contextlib.ExitStack() as stack:
        if store is not None:
            stack.callback(store.close)
        stack.callback(finished.close)
        stack.enter_context(bar)
        for job, block in finished:
            if store is not None:
                notes = {"labels": cells.labels(job.cells), "sources": cells.sources(job.cells)}
                store.save(block, {**collector.description["attributes"], **notes})
            collector.add(block)
            doubts.give(job, block.doubts)
            bar.update(int(done.sum()) - bar.n)
    return chunks.cell_count
