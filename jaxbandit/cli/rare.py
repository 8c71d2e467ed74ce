"""`regret` and `identify`, when they are asked for an estimate of a rare event."""

from collections.abc import Callable
from typing import Any

import numpy as np

import jaxbandit as jb
from jaxbandit.cli import text
from jaxbandit.cli.comparison import at_level, provenance, run_each
from jaxbandit.cli.output import Output
from jaxbandit.results.text import as_text
from jaxbandit.sweeps.summary import summarise


def compare_estimates(
    quantity: str,
    problem: Any,
    policies: dict[str, Any],
    *,
    facts: dict[str, Any],
    sizes: dict[str, Any],
    manner: dict[str, Any],
    output: Output,
    draw: Callable[[dict[str, Any], Any], Any],
) -> None:
    sizes = dict(sizes)
    for name in ("first_run", "variances"):
        if sizes.pop(name, None):
            raise ValueError(f"--{name.replace('_', '-')} has no meaning for a rare event")
    estimate = getattr(jb.rare, quantity)
    estimates = run_each(lambda one: estimate(problem, one, **sizes, **manner), policies)
    noun, rows, lines = "policy" if "horizon" in sizes else "strategy", [], []
    for label, found in estimates.items():
        levels = [{}] if found.axis is None else [{found.axis: x} for x in sizes[found.axis]]
        for place, (level, doubt) in enumerate(zip(levels, np.ravel(found.doubts))):
            row = at_level(summarise(found), place)
            rows.append({noun: label, **level, **row, "doubt": str(doubt)})
            shown = {name: text.listed([value]) for name, value in level.items()}
            lines.append({noun: label, **shown, **text.columns(row)})
    document = {**facts, **sizes, "quantity": quantity, "results": rows, **provenance()}
    horizon = f"{sizes['horizon']} rounds, " if "horizon" in sizes else ""
    report = f"{text.heading(facts)}\n{horizon}{text.settings(sizes)}\n\n{as_text(lines)}"
    output.deliver(report, document, rows, lambda ax: draw(estimates, ax))
