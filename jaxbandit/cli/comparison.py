"""Several policies on one problem."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np

import jaxbandit as jb
from jaxbandit.cli.arms import Arms
from jaxbandit.cli.assumptions import takes_family
from jaxbandit.cli.catalogue import Catalogue, build, checked
from jaxbandit.cli.options import RunOptions
from jaxbandit.cli.problems import typed_delay
from jaxbandit.cli.values import noted, whole
from jaxbandit.simulation.api import try_first_choice
from jaxbandit.sweeps.summary import LEVEL, Summary


def typed_runs(given: RunOptions) -> dict[str, Any]:
    """The last three are there only if they were given."""
    delay, max_delay = given.delay, given.max_delay
    if max_delay is not None and delay is None:
        raise ValueError("--max-delay needs --delay")
    return {
        "runs": whole("--runs", given.runs),
        "seed": whole("--seed", given.seed),
        "first_run": whole("--first-run", given.first_run),
        "feedback_every": whole("--feedback-every", given.feedback_every),
        **({} if delay is None else {"delay": typed_delay(delay)}),
        **({} if max_delay is None else {"max_delay": whole("--max-delay", max_delay)}),
        **({"variances": True} if given.variances else {}),
    }


def contenders(
    catalogue: Catalogue, typed: Iterable[str], arms: Arms, arguments: dict[str, Any]
) -> dict[str, Any]:
    """Policies by their text. One that does not suit the call is refused before any has run."""
    policies, stops = {}, "delta" in arguments
    for label in map(str.strip, typed):
        with noted(f"in --{catalogue.noun} {label}"):
            described = checked(catalogue, label)
            policy = build(catalogue, described)
            if arms.assumed is not None and takes_family(described, arms.is_stated, stops):
                policy = policy.replace(family=arms.assumed)
            try_first_choice(arms.problem, policy, arguments)
            policies[label] = policy
    return policies


def has_theory(problem: Any) -> bool:
    """Lai and Robbins's line and T* are for a family with a divergence, whose arms stay put."""
    return not isinstance(problem, jb.Empirical | jb.Environment)


def run_each(run: Callable[[Any], Any], policies: dict[str, Any]) -> dict[str, Any]:
    """Results by label. A warning says whose it is."""
    results = {}
    for label, policy in policies.items():
        show = warnings.showwarning
        with warnings.catch_warnings():
            warnings.showwarning = _labelled(show, label)
            results[label] = run(policy)
    return results


def at_level(summary: Summary, place: int) -> dict[str, Any]:
    return {name: x[place] if LEVEL in dims else x for name, (dims, x) in summary.items()}


def pulls_by_name(found: Mapping[str, Any], names: Iterable[str] | None) -> dict[str, Any]:
    """CSV leaves arrays out, but gives each of these a column."""
    pulls = {
        name: x for name, x in zip(() if names is None else names, found["mean_pulls"]) if name
    }
    return {"mean_pulls_of": pulls} if pulls else {}


def problem_facts(problem: Any, assumed: Any = None) -> dict[str, Any]:
    arms = problem.segments if isinstance(problem, jb.Piecewise) else problem
    facts = {"family": type(arms).__name__.lower(), "means": arms.means}
    if isinstance(arms, jb.Gaussian):
        facts["sigma"] = np.broadcast_to(arms.sigma, arms.means.shape).reshape(-1, arms.arms)[0]
    if problem.names is not None:
        facts["arm_names"] = problem.names
    if isinstance(problem, jb.Piecewise):
        facts |= {name: getattr(problem, name) for name in ("starts", "interpolate", "period")}
    if isinstance(problem, jb.Empirical) and problem.size is not None:
        facts["observations"] = problem.size
    return facts | ({} if assumed is None else {"assumed": assumed})


def provenance() -> dict[str, Any]:
    return {
        "jaxbandit_version": jb.__version__,
        "jax_version": jax.__version__,
        "stream_version": jb.STREAM_VERSION,
    }


def _labelled(show: Callable[..., None], label: str) -> Callable[..., None]:
    return lambda message, *place, **more: show(f"{label}: {message}", *place, **more)
