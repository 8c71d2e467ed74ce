"""`jaxbandit bounds`"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import jaxbandit as jb
from jaxbandit.cli import commands, text
from jaxbandit.cli.arms import typed_arms
from jaxbandit.cli.catalogue import typed_question
from jaxbandit.cli.comparison import problem_facts, provenance
from jaxbandit.cli.options import ArmOptions
from jaxbandit.cli.output import Output
from jaxbandit.cli.values import number, numbers, whole
from jaxbandit.core.arguments import count
from jaxbandit.results.text import as_text, counted, figure

# Its key in JSON, its line in the table, and how to compute it.
Entry = tuple[str, str, Callable[[], Any]]


def bounds(given: commands.Bounds) -> None:
    output = Output(given.json, given.plot, given.csv)
    problem: Any = typed_arms(ArmOptions(given.means, given.family, given.sigma)).problem
    asked: dict[str, Any] = (
        {} if given.question is None else {"question": typed_question(given.question, problem)}
    )
    rounds, margin = whole("--horizon", given.horizon), number("--epsilon", given.epsilon)
    deltas = numbers("--delta", given.delta)
    if not 1 <= rounds <= 1e30:
        raise ValueError(f"--horizon must be between 1 and 1e30, got {given.horizon}")
    allocation = jb.optimal_allocation(problem, **asked)
    least_times = np.asarray(jb.theory.sample_complexity(problem, deltas, **asked))
    if margin != 0:  # asked for, so a refusal is an error
        jb.theory.general_potential_bound(problem, epsilon=margin)
    document = {
        **problem_facts(problem),
        "horizon": rounds,
        **asked,
        "delta": deltas,
        "epsilon": margin,
        "gaps": problem.means.max() - problem.means,
        "lai_robbins_pulls": np.asarray(jb.theory.lai_robbins_pulls(problem)),
        "optimal_weights": np.asarray(allocation.weights),
        "characteristic_time": allocation.characteristic_time,
        "sample_complexity": least_times,
    }
    lines = [("characteristic_time", "characteristic time T*", allocation.characteristic_time)]
    for risk, time in zip(deltas, least_times):
        lines.append(("sample_complexity", f"mean stopping time at delta {risk:g}, at least", time))
    if given.budget is not None:
        document["budget"] = [count("--budget", x) for x in numbers("--budget", given.budget)]
        spans = np.divide(document["budget"], float(allocation.characteristic_time))
        document["least_risk"] = list(map(_least_risk, spans))
        for length, least in zip(document["budget"], document["least_risk"]):
            lines.append(("least_risk", f"delta that {length} rounds can prove, at least", least))
    refusals = {}
    for key, meaning, compute in _entries(problem, rounds, margin):
        try:
            document[key] = compute()
            lines.append((key, meaning, document[key]))
        except ValueError as refusal:
            document[key], refusals[key] = None, str(refusal).split(": ", 1)[-1]
    document |= {"not_applicable": refusals, **provenance()}
    rows = [dict(zip(("name", "meaning", "value"), line)) for line in lines]
    output.deliver(_report(document, rows), document, rows, functools.partial(_draw, document))


def _least_risk(span: float) -> float:
    """The δ at which kl(δ, 1 − δ) is `span`. In the log odds x, that is x tanh(x/2)."""
    from scipy import optimize, special  # slow to import

    if not math.isfinite(span):
        return 0.0 if span > 0 else math.nan
    return special.expit(-optimize.brentq(lambda x: x * math.tanh(x / 2) - span, 0, span + 2))


def _entries(problem: jb.Family, horizon: int, epsilon: float) -> Iterator[Entry]:
    theory = jb.theory

    def entry(function: Callable, meaning: str, key: str = "", **arguments: Any) -> Entry:
        return key or function.__name__, meaning, lambda: function(problem, **arguments)

    def lai_robbins_line(problem: jb.Family) -> Any:
        return np.asarray(theory.lai_robbins(problem)) * math.log(horizon)

    def best_etc_constant(problem: jb.Family) -> Any:
        return theory.two_gaussian_constants(problem).best_etc

    def tuned_etc_regret(problem: jb.Family) -> Any:
        length = theory.tuned_etc_length(problem, horizon=horizon)
        return theory.etc_regret(problem, pulls_per_arm=length, horizon=horizon)

    def on_its_gap(bound: Callable, meaning: str) -> Entry:
        def compute() -> Any:
            theory.two_gaussian_constants(problem)  # it has the same conditions
            sigma = problem_facts(problem)["sigma"][0]
            return bound(np.ptp(problem.means), horizon=horizon, sigma=sigma)

        return bound.__name__, meaning, compute

    timed: dict[str, Any] = {"horizon": horizon}
    yield entry(theory.lai_robbins, "Lai-Robbins constant: regret / log T in the limit")
    yield entry(lai_robbins_line, "Lai-Robbins line at the horizon")
    yield entry(theory.commitment_ratio, "identify-then-commit over the best policy, in the limit")
    yield entry(best_etc_constant, "best explore-then-commit: regret / log T in the limit")
    yield entry(theory.tuned_etc_length, "tuned etc: pulls per arm", **timed)
    yield entry(tuned_etc_regret, "tuned etc: exact regret")
    yield entry(theory.adaptive_etc_bound, "adaptive-etc: regret at most", **timed)
    yield entry(theory.adaptive_etc_minimax_bound, "adaptive-etc, any gap: regret at most", **timed)
    yield entry(theory.known_gap_bound, "known-gap: regret at most (Theorem 1)")
    for theorem, bound in ((2, theory.potential_bound), (3, theory.general_potential_bound)):
        for potential in ("square", "log"):
            meaning = f"{potential} potential: regret at most (Theorem {theorem})"
            key = f"{bound.__name__}_{potential}"
            yield entry(bound, meaning, key, epsilon=epsilon, potential=potential, **timed)
    worst = "regret on the worse of two instances, at least"
    yield on_its_gap(theory.mean_and_gap_lower_bound, f"best mean and gap known: {worst}")
    yield on_its_gap(theory.only_gap_lower_bound, f"only the gap known: {worst}")


def _report(document: dict[str, Any], lines: list[dict[str, Any]]) -> str:
    columns = {"gap": "gaps", "pulls / log T": "lai_robbins_pulls", "w*": "optimal_weights"}
    names = document.get("arm_names") or map(str, range(len(document["means"])))
    asked = f", question {document['question']}" if "question" in document else ""
    arms = [
        {"arm": name, "mean": text.listed([mean])}
        | {title: figure(document[key][arm]) for title, key in columns.items()}
        for arm, (name, mean) in enumerate(zip(names, document["means"]))
    ]
    rows = [{"quantity": line["meaning"], "value": figure(line["value"])} for line in lines]
    rounds = counted(document["horizon"], "round")
    parts = [
        f"{text.heading(document)}\n{rounds}, epsilon {document['epsilon']:g}{asked}",
        as_text(arms),
        as_text(rows),
    ]
    if document["not_applicable"]:
        left_out = len(document["not_applicable"])
        parts.append(f"{left_out} more do not apply to this problem: --json says why.")
    return "\n\n".join(parts)


def _draw(document: dict[str, Any], ax: Any) -> None:
    """How identification and regret would spread their exploration over the arms."""
    rates, arms = document["lai_robbins_pulls"], np.arange(len(document["means"]))
    ax.bar(arms - 0.2, document["optimal_weights"], 0.4, label="identification: w*")
    shares = rates / (rates.sum() or 1)
    ax.bar(arms + 0.2, shares, 0.4, label="regret: Lai–Robbins, among the worse arms")
    if "arm_names" in document:
        ax.set_xticks(arms, document["arm_names"], parse_math=False)
    else:
        ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="arm", ylabel="share of pulls")
    ax.margins(y=0.2)
    ax.legend()
