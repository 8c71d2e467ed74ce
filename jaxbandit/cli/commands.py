"""What each command takes, and its help. Nothing here may import JAX, which is slow to load."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from jaxbandit.cli import names, options
from jaxbandit.cli.options import option

_POLICY_HELP = (
    "A policy, as in ucb or kl-ucb:level=plus; repeat it to compare. The default is kl-ucb, "
    "thompson and, on sub-Gaussian arms, ucb; on data with no --family, thompson and uniform. "
    f"Names: {', '.join(names.POLICIES)}."
)
_RARE_REGRET_HELP = "Estimate a mean regret that rests on rare runs, by a change of measure."
_ABOVE_HELP = "Estimate in that way the chance of a regret above this level, or above several."
_STRATEGY_HELP = (
    "A strategy, as in top-two or top-two:threshold=heuristic; repeat it to compare. The default "
    "is track-and-stop; with --budget, where any policy may sample, it is sequential-halving, "
    f"successive-rejects and uniform. Names: {', '.join(names.STRATEGIES)}."
)
_DELTA_HELP = "The risk of a wrong answer (default 0.05), or several."
_BUDGET_HELP = f"In place of --delta: this many rounds, or several. {options.BUDGET_HELP}"
_RARE_ERROR_HELP = (
    "Estimate an error probability too small to see in plain runs, by a change of measure."
)
_RISKS_HELP = "The risk of a wrong answer, or several."
_LEAST_RISK_HELP = (
    "Give the least risk that a strategy could guarantee in this many rounds on average, or in "
    f"several. {options.BUDGET_HELP}"
)


@dataclass(kw_only=True)
class Regret:
    """Compare the regret of policies on one problem."""

    arms: options.ArmOptions
    policy: Annotated[list[str] | None, option("--policy", "NAME:KEY=VALUE", _POLICY_HELP)] = None
    horizon: options.Horizon = "10000"
    runs: options.RunOptions
    rare: Annotated[bool, typer.Option("--rare", help=_RARE_REGRET_HELP)] = False
    above: Annotated[str | None, option("--above", "LIST", _ABOVE_HELP)] = None
    record: Annotated[str, option("--record", "N", "The number of points on a curve.")] = "100"
    engine: options.Engine = "auto"
    json: options.Json = False
    plot: options.Plot = None
    csv: options.Csv = None
    curves: options.Curves = False
    quiet: options.Quiet = False


@dataclass(kw_only=True)
class Identify:
    """Compare how soon, or how surely, strategies find the best arm or answer another question."""

    arms: options.ArmOptions
    strategy: Annotated[
        list[str] | None, option("--strategy", "NAME:KEY=VALUE", _STRATEGY_HELP, "--policy")
    ] = None
    question: options.Question = None
    delta: Annotated[str | None, option("--delta", "LIST", _DELTA_HELP)] = None
    budget: Annotated[str | None, option("--budget", "LIST", _BUDGET_HELP)] = None
    tolerance: Annotated[
        str, option("--tolerance", "X", "An answer may misorder arms that are this close.")
    ] = "0"
    max_rounds: Annotated[
        str | None, option("--max-rounds", "N", "A run is capped at this round (default 1e7).")
    ] = None
    runs: options.RunOptions
    rare: Annotated[bool, typer.Option("--rare", help=_RARE_ERROR_HELP)] = False
    engine: options.Engine = "auto"
    json: options.Json = False
    plot: options.Plot = None
    csv: options.Csv = None
    quiet: options.Quiet = False


@dataclass(kw_only=True)
class Bounds:
    """Print what theory says of one problem."""

    means: Annotated[str, option("--means", "LIST", options.MEANS_HELP)]
    family: Annotated[str | None, option("--family", "NAME", options.FAMILY_HELP)] = None
    sigma: options.Sigma = None
    horizon: options.Horizon = "10000"
    question: options.Question = None
    delta: Annotated[str, option("--delta", "LIST", _RISKS_HELP)] = "0.05"
    budget: Annotated[str | None, option("--budget", "LIST", _LEAST_RISK_HELP)] = None
    epsilon: Annotated[str, option("--epsilon", "X", "The potential policy's least gap.")] = "0"
    json: options.Json = False
    plot: options.Plot = None
    csv: options.Csv = None


@dataclass(kw_only=True)
class Sweep:
    """Run the grid of experiments that a TOML file describes."""

    file: Annotated[Path, typer.Argument(metavar="FILE.toml", help="The experiment.")]
    runs: Annotated[str | None, option("--runs", "N", "Replaces the file's runs.")] = None
    seed: Annotated[str | None, option("--seed", "N", "Replaces the file's seed.")] = None
    engine: Annotated[str | None, option("--engine", "NAME", "Replaces the file's engine.")] = None
    store: Annotated[Path | None, option("--store", "FOLDER", "Replaces the file's store.")] = None
    json: options.Json = False
    plot: options.Plot = None
    plot_axis: Annotated[
        str | None, option("--plot-axis", "NAME", "The axis to draw along; by default the longest.")
    ] = None
    csv: options.Csv = None
    curves: options.Curves = False
    quiet: options.Quiet = False
