"""Telling a user why cells that a store seems to hold are computed again."""

import collections
import json
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxbandit.sweeps.block import KEY
from jaxbandit.sweeps.cells import DIGESTED, Cells
from jaxbandit.sweeps.dataset import Collector
from jaxbandit.sweeps.store.folder import Store
from jaxbandit.sweeps.user_code import Code

# The notes of a file that are not arguments.
_APART = {"family", "problem", "policies", "labels", "sources"}
_REASONS_SHOWN = 5


def warn_of_callbacks(cells: Cells) -> None:
    for names in {code.names for code in cells.codes if code and code.calls_back}:
        warnings.warn(
            f"{names} calls back into Python as it runs, where a change cannot be seen, so its "
            "stored cells are never reused",
            RuntimeWarning,
            stacklevel=3,
        )


def warn_of_changes(cells: Cells, collector: Collector, store: Store) -> None:
    """Compares each missing cell with the latest stored one that has its labels."""
    waiting, reasons = ~collector.done, collections.Counter[str]()
    for sweep in reversed(store.sweeps()):
        if not waiting.any() or (earlier := store.collector(sweep)) is None:
            continue
        old_keys = _at_same_labels(earlier, collector)
        changed = np.flatnonzero(waiting & (old_keys != b"") & (old_keys != collector.keys))
        cell_of = dict(zip(old_keys[changed].tolist(), changed))
        for keys, notes in store.notes(cell_of.keys()):
            rows = [row for row, key in enumerate(keys) if key in cell_of]
            cell = int(cell_of[keys[rows[0]]])
            new = {**collector.description["attributes"], "sources": cells.sources([cell])}
            old = {**earlier.description["attributes"], "sources": notes.get("sources")}
            label, code = cells.policy_label(cell), cells.code(cell)
            reasons.update(_differences(old, rows[0], new, label, code))
            waiting[[cell_of[keys[row]] for row in rows]] = False
    if reasons:
        shown = "; ".join(reason for reason, _ in reasons.most_common(_REASONS_SHOWN))
        warnings.warn(
            f"{np.sum(~collector.done & ~waiting)} of {len(waiting)} cells are computed again, and "
            f"the store also keeps its older cells of the same labels. What changed: {shown}",
            stacklevel=3,
        )


def _at_same_labels(earlier: Collector, now: Collector) -> np.ndarray:
    """For each cell, the key that its labels had in the earlier sweep, or an empty one."""
    old, new = (
        {a["name"]: a["labels"] for a in sweep.description["axes"] if np.ndim(a["labels"])}
        for sweep in (earlier, now)
    )
    if old.keys() != new.keys():
        return np.zeros(len(now.keys), KEY)
    # A label that is new leads to the extra place at the end of its axis.
    keys = np.zeros([len(labels) + 1 for labels in old.values()], KEY)
    keys[(slice(-1),) * len(old)] = earlier.keys.reshape(list(map(len, old.values())))
    places = []
    for name, labels in new.items():
        place_of = {label: place for place, label in enumerate(old[name])}
        places.append([place_of.get(label, -1) for label in labels])
    return keys.transpose([list(old).index(name) for name in new])[np.ix_(*places)].ravel()


def _differences(
    old: dict[str, Any], row: int, new: dict[str, Any], label: Any, code: Code | None
) -> list[str]:
    """`row` is the old cell's place in its file."""
    found = [
        f"{name.removesuffix('_requested')}, from {old.get(name)} to {new.get(name)}"
        for name in sorted((old.keys() | new.keys()) - _APART)
        if old.get(name) != new.get(name)
    ]
    digests = new["sources"] | (old["sources"] or {})
    found = found or [name for name in DIGESTED if digests[name] != new["sources"][name]]
    policies = [json.loads(sweep["policies"]).get(str(label)) for sweep in (old, new)]
    for part, title, (before, after) in (
        ("problem", "the problem", (old["problem"], new["problem"])),
        ("policy", f"policy {label!r}", policies),
        ("observe", "observe", ("", "")),
    ):
        text = f"{title}, from {before} to {after}" if before != after else None
        then = old["sources"] and old["sources"][part]
        found += _part_differences(then, row, new["sources"][part], title, text)
    if code and old["sources"] and "trace" not in old["sources"]:
        return [f"jaxbandit, which now knows {code.names} by its trace"]
    if code and not found and digests["trace"] != new["sources"]["trace"]:
        return [f"the code of {code.names}, a value that it reads, or a library that it calls"]
    return found or ["record, or the numbers or the code of the problem, the policy or observe"]


def _part_differences(
    old: dict | None, row: int, new: dict, title: str, text: str | None
) -> Iterator[str]:
    """The first release's files give no `old`."""
    if new["revisions"] != (old["revisions"] if old else []) and not text:
        yield f"jaxbandit, which has corrected the results of {title}"
    elif not old:
        yield from filter(None, [text])
    elif old["code"] != new["code"]:
        yield text or f"the code of {title}"
    elif old["numbers"][row] != new["numbers"][0]:
        yield text or f"the numbers of {title}"
