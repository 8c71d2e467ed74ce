"""`jaxbandit identify`"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import jaxbandit as jb
from jaxbandit.cli import commands, comparison, text
from jaxbandit.cli.arms import typed_arms
from jaxbandit.cli.catalogue import STRATEGIES, UNDER_BUDGET, typed_question
from jaxbandit.cli.output import Output
from jaxbandit.cli.rare import compare_estimates
from jaxbandit.cli.values import choice, distinct, number, whole
from jaxbandit.families.base import checked_problem
from jaxbandit.results.text import as_text, figure
from jaxbandit.solvers.questions import asks_best_arm
from jaxbandit.sweeps.summary import summarise

_FIRST_COLUMNS = (
    *("mean_stopping_time", "stderr", "median_stopping_time", "lower_bound"),
    *("error_rate", "error_low", "error_high", "capped_runs", "invalid_runs"),
)


def identify(given: commands.Identify) -> None:
    output = Output(given.json, given.plot, given.csv, data=given.arms.data)
    arms, sizes = typed_arms(given.arms), comparison.typed_runs(given.runs)
    problem = checked_problem(arms.problem)
    tolerance = number("--tolerance", given.tolerance)
    sizes = _ending(given.delta, given.budget, given.max_rounds, tolerance) | sizes
    sizes |= {} if given.question is None else {"question": typed_question(given.question, problem)}
    catalogue = STRATEGIES if given.budget is None else UNDER_BUDGET
    typed = given.strategy or _defaults(sizes)
    strategies = comparison.contenders(catalogue, typed, arms, sizes)
    manner: dict[str, Any] = {"engine": choice(given.engine), "progress": not given.quiet}
    facts = comparison.problem_facts(problem, arms.assumed)
    if given.rare:
        return compare_estimates(
            "error_probability",
            problem,
            strategies,
            facts=facts,
            sizes=sizes,
            manner=manner,
            output=output,
            draw=_draw_errors,
        )
    results = comparison.run_each(
        lambda one: jb.identify(problem, one, **sizes, **manner), strategies
    )
    theory, bounds = _theory(problem, sizes)
    rows = [row for label in results for row in _rows(label, results[label], sizes, bounds)]
    document = {**facts, **sizes, **theory, "results": rows, **comparison.provenance()}

    def draw(ax: Any) -> None:
        if given.budget is not None:
            jb.plots.error_against_budget(results, ax=ax)
        elif len(sizes["delta"]) > 1:
            jb.plots.stopping_against_risk(results, ax=ax)
        else:
            jb.plots.stopping_boxes(results, ax=ax)

    output.deliver(_report(document), document, rows, draw)


def _draw_errors(estimates: dict[str, Any], ax: Any) -> None:
    is_budget = next(iter(estimates.values())).axis == "budget"
    (jb.plots.error_against_budget if is_budget else jb.plots.error_against_risk)(estimates, ax=ax)


def _ending(delta: Any, budget: Any, max_rounds: Any, tolerance: float) -> dict[str, Any]:
    if budget is None:
        return {
            "delta": distinct("--delta", "0.05" if delta is None else delta),
            "tolerance": tolerance,
            "max_rounds": whole("--max-rounds", "1e7" if max_rounds is None else max_rounds),
        }
    for name, value in (("--delta", delta), ("--max-rounds", max_rounds)):
        if value is not None:
            raise ValueError(f"--budget fixes the number of rounds, so leave out {name}")
    budgets = [whole("each of --budget", str(x)) for x in distinct("--budget", budget)]
    return {"budget": budgets, "tolerance": tolerance}


def _defaults(sizes: dict[str, Any]) -> list[str]:
    if "delta" in sizes:
        return ["track-and-stop"]
    eliminating = ["sequential-halving", "successive-rejects"]
    return [*(eliminating if asks_best_arm(sizes.get("question")) else []), "uniform"]


def _theory(problem: jb.Family, sizes: dict[str, Any]) -> tuple[dict[str, Any], np.ndarray | None]:
    """T* and w*, and the lower bound at each risk."""
    if "budget" in sizes:
        return {"characteristic_time": None, "optimal_weights": None}, None
    unknown = np.full(len(sizes["delta"]), math.nan)
    if not comparison.has_theory(problem):
        return {"characteristic_time": None, "optimal_weights": None}, unknown
    question, risks = sizes.get("question"), np.minimum(sizes["delta"], 0.5)
    best = jb.optimal_allocation(problem, question=question)
    found = {"characteristic_time": best.characteristic_time, "optimal_weights": best.weights}
    if sizes["tolerance"] > 0:  # the bound is on the exact answer
        return found, unknown
    return found, np.asarray(jb.theory.sample_complexity(problem, risks, question=question))


def _rows(
    label: str, result: jb.IdentificationResult, sizes: dict[str, Any], bounds: np.ndarray | None
) -> Iterator[dict[str, Any]]:
    summary, level = summarise(result), "budget" if "budget" in sizes else "delta"
    engine = {"engine": result.engine, "engine_reason": result.engine_reason}
    for place, value in enumerate(sizes[level]):
        found = comparison.at_level(summary, place)
        found |= {} if bounds is None else {"lower_bound": bounds[place]}
        if found.get("capped_runs"):
            found["mean_pulls"] = found["mean_pulls"] * math.nan
        first = {name: found[name] for name in _FIRST_COLUMNS if name in found}
        by_name = comparison.pulls_by_name(found, result.problem.names)
        last = {"stop_rate": found.pop("stop_rate")} if level == "delta" else {}
        yield {"strategy": label, level: value, **first, **engine, **found, **by_name, **last}


def _report(document: dict[str, Any]) -> str:
    level = "budget" if "budget" in document else "delta"
    rows = [
        {"strategy": row["strategy"], level: text.listed([row[level]])}
        | text.columns(row)
        | {"engine": row["engine"]}
        for row in document["results"]
    ]
    heading = f"{text.heading(document)}\n{text.settings(document)}"
    if document["characteristic_time"] is None:
        for row in rows:
            row.pop("lower bound", None)
        return f"{heading}\n\n{as_text(rows)}"
    weights = ", ".join(figure(w, 3) for w in np.asarray(document["optimal_weights"]))
    theory = f"T* = {figure(document['characteristic_time'])}, w* = {weights}"
    theory += " (with no tolerance)" * (document["tolerance"] > 0)
    return f"{heading}\n\n{as_text(rows)}\n\n{theory}"
