"""`jaxbandit regret`"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import jaxbandit as jb
from jaxbandit.cli import commands, comparison, text
from jaxbandit.cli.arms import Arms, typed_arms
from jaxbandit.cli.catalogue import POLICIES
from jaxbandit.cli.output import Output
from jaxbandit.cli.rare import compare_estimates
from jaxbandit.cli.values import choice, distinct, whole
from jaxbandit.results.text import as_text, counted, figure, with_error
from jaxbandit.sweeps.summary import summarise


def regret(given: commands.Regret) -> None:
    output = Output(given.json, given.plot, given.csv, given.curves, given.arms.data)
    arms, sizes = typed_arms(given.arms), comparison.typed_runs(given.runs)
    problem: Any = arms.problem
    sizes = {"horizon": whole("--horizon", given.horizon), **sizes}
    policies = comparison.contenders(POLICIES, given.policy or _defaults(arms), arms, sizes)
    manner: dict[str, Any] = {"engine": choice(given.engine), "progress": not given.quiet}
    facts = comparison.problem_facts(problem, arms.assumed)
    if given.rare or given.above is not None:
        if given.curves or (given.plot and given.above is None):
            raise ValueError("--rare gives one number for each policy, so there are no curves")
        sizes |= {} if given.above is None else {"above": distinct("--above", given.above)}
        return compare_estimates(
            "mean_regret" if given.above is None else "regret_tail",
            problem,
            policies,
            facts=facts,
            sizes=sizes,
            manner=manner,
            output=output,
            draw=lambda estimates, ax: jb.plots.regret_tail(estimates, ax=ax),
        )
    manner["record"] = whole("--record", given.record)
    results = comparison.run_each(
        lambda one: jb.simulate(problem, one, **sizes, **manner), policies
    )
    first = next(iter(results.values()))
    summaries = [_summary(label, result, first) for label, result in results.items()]
    has_line = comparison.has_theory(problem)
    document = {
        **facts,
        **sizes,
        "lai_robbins": jb.lai_robbins(problem) if has_line else None,
        "times": first.times,
        "results": summaries,
        **comparison.provenance(),
    }
    output.deliver(
        _report(document),
        document,
        _curves(document) if given.curves else summaries,
        lambda ax: jb.plots.regret_curves(results, lai_robbins=has_line, ax=ax),
    )


def _defaults(arms: Arms) -> list[str]:
    family: Any = arms.problem if arms.assumed is None else arms.assumed
    family = family.segments if isinstance(family, jb.Piecewise) else family
    if isinstance(family, jb.UnknownVariance) or not (arms.assumed is None or arms.is_stated):
        return ["thompson", "uniform"]
    return ["kl-ucb", "thompson", *(["ucb"] if family.scale is not None else [])]


def _summary(label: str, result: jb.RegretResult, first: jb.RegretResult) -> dict[str, Any]:
    summary = summarise(result)
    curve = {name: x for name, (dims, x) in summary.items() if "time" in dims}
    found = {name: x[-1] if name in curve else x for name, (_, x) in summary.items()}
    difference = np.asarray(result.difference(first))[:, -1]
    return {
        "policy": label,
        **{name: found[name] for name in ("mean_regret", "stderr")},
        "quantiles": dict(zip(("0.05", "0.5", "0.95"), np.asarray(result.quantiles())[:, -1])),
        "difference_from_first": dict(zip(("value", "stderr"), difference)),
        **{name: found[name] for name in ("error_rate", "simple_regret", "invalid_runs")},
        "curve": curve,
        "engine": result.engine,
        "engine_reason": result.engine_reason,
        **found,
        **comparison.pulls_by_name(found, result.problem.names),
    }


def _report(document: dict[str, Any]) -> str:
    rows: list[dict[str, str]] = []
    for found in document["results"]:
        row = {"policy": found["policy"], **text.columns(found)}
        if len(document["results"]) > 1:
            difference = with_error(*found["difference_from_first"].values())
            row["minus the first"] = difference if rows else ""
        rows.append(row | {"engine": found["engine"]})
    constant, horizon = document["lai_robbins"], document["horizon"]
    parts = [f"{text.heading(document)}\n{counted(horizon, 'round')}, {text.settings(document)}"]
    parts.append(as_text(rows))
    if constant is not None:
        line = f"{figure(constant)} log T = {figure(float(constant) * math.log(horizon))}"
        parts.append(f"Lai-Robbins line: {line}. It is a limit, and good policies can be below it.")
    elif "starts" in document:
        parts.append(
            "Regret is against each round's best arm, and errors against the last round's."
        )
    return "\n\n".join(parts)


def _curves(document: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for found in document["results"]:
        for time, *values in zip(np.asarray(document["times"]), *found["curve"].values()):
            yield {"policy": found["policy"], "time": time, **dict(zip(found["curve"], values))}
