"""A result's summary, as printed and as a notebook shows it."""

import math
from typing import Any

import jax
import numpy as np

from jaxbandit.core.arrays import is_traced
from jaxbandit.results import markup
from jaxbandit.results.numbers import counted, figure, with_error

POOL_ADVICE = "One run has no standard error: use more runs, or result.pool() on a batch"

_ROWS_SHOWN = 8


def as_text(result: Any) -> str:
    if not _has_values(result):
        return f"{type(result).__name__}(engine={result.engine!r})"
    rows, remarks = _summary(result)
    lines = []
    for index, row in rows.items():
        if result.runs == 1:
            row.pop("±", None)
        text = ", ".join(f"{label} {figure(value)}" for label, value in row.items())
        lines.append(f"{list(index)} " * bool(index) + text.replace(", ±", " ±"))
    return "\n  ".join([_heading(result), *lines, *remarks])


def as_html(result: Any) -> str | None:
    if not _has_values(result):
        return None
    rows, remarks = _summary(result)
    table = []
    for index, row in rows.items():
        cells = {"": str(list(index))} if index else {}
        for (label, value), following in zip(row.items(), [*list(row)[1:], None]):
            if label != "±":
                cells[label] = with_error(value, row["±"]) if following == "±" else figure(value)
        table.append(cells)
    return markup.as_html(table, int("" in table[0]), [_heading(result)], remarks)


def _has_values(result: Any) -> bool:
    leaves = jax.tree.leaves(result)
    return bool(leaves) and not is_traced(leaves) and all(hasattr(x, "__array__") for x in leaves)


def _heading(result: Any) -> str:
    arms = counted(result.last_arms.arms, f"{type(result.problem).__name__} arm")
    parts = [f"{type(result).__name__}: {counted(result.runs, 'run')} on {arms}"]
    if result.names is not None and len(result.names) <= _ROWS_SHOWN:
        parts[0] += f" ({', '.join(result.names)})"
    if result.pooled:
        parts.append(f"pooled from {counted(result._instances, 'instance')}")
    if result.batch_shape:
        parts.append(f"batch {result.batch_shape}")
    return ", ".join([*parts, f"{result.engine} engine"])


def _summary(result: Any) -> tuple[dict[tuple, dict[str, Any]], list[str]]:
    """The first rows by their index, and what to say under them."""
    columns = {label: np.asarray(values) for label, values in result._summary().items()}
    shape = next(iter(columns.values())).shape
    rows = {
        index: {label: values[index] for label, values in columns.items()}
        for _, index in zip(range(_ROWS_SHOWN), np.ndindex(shape))
    }
    hidden = math.prod(shape) - _ROWS_SHOWN
    remarks = [f"... and {hidden} more"] * (hidden > 0) + [POOL_ADVICE] * (result.runs == 1)
    return rows, remarks
