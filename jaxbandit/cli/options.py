"""The options that commands share. Numbers arrive as text, so that 1e4 can be a count."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

Text = str | None


def option(name: str, metavar: str, help: str, *other_names: str) -> Any:
    return typer.Option(name, *other_names, metavar=metavar, help=help)


MEANS_HELP = "The arms' means, as in 0.9,0.8, or with names, as in old=0.05,new=0.06."
FAMILY_HELP = "bernoulli (the default), gaussian, poisson or exponential."
_SIGMA_HELP = (
    "Gaussian arms' standard deviation: one, or one each. The default is 1; --data has no default."
)
Sigma = Annotated[str | None, option("--sigma", "LIST", _SIGMA_HELP)]
Horizon = Annotated[str, option("--horizon", "N", "The number of rounds.")]
Question = Annotated[
    str | None,
    option(
        "--question",
        "NAME:KEY=VALUE",
        "best-arm (the default), top-arms:count=2, beats-control:control=ARM, or "
        "above-threshold:level=0.5.",
    ),
]
BUDGET_HELP = (
    "A budget is much shorter than a stopping time, since it asks only how often the answer is "
    "right on these arms, where a risk asks for proof that would hold on any. On rates of 5, 5, "
    "5, 5 and 6%, 25,000 visitors pick the best 95% of the time, and that guarantee takes a "
    "median of 156,000."
)
Engine = Annotated[str, option("--engine", "NAME", "auto, scan or fused.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON in place of the table.")]
Plot = Annotated[Path | None, option("--plot", "FILE", "Draw a picture: .png, .pdf, .svg, ...")]
Csv = Annotated[Path | None, option("--csv", "FILE", "Write the table as CSV.")]
Curves = Annotated[
    bool, typer.Option("--curves", help="Give the CSV file a row for each recorded round.")
]
Quiet = Annotated[bool, typer.Option("--quiet", help="Show no progress bar.")]

_DELAY_HELP = (
    "Each reward arrives this many rounds late. To draw the delay, give a family and one mean or "
    "one each, as in poisson:40, or equally likely values, as in empirical:0,20,80."
)
_FAMILY_HELP = (
    f"{FAMILY_HELP} With --data it is what policies assume: by default the data's range, or "
    "bernoulli for 0 and 1. It may then also be bounded:low=0,high=5 or unknown-variance."
)
_ROWS_HELP = (
    "Where that is unclear: rewards, if a row has one reward that occurred --count times, or "
    "totals, if it has the successes among --count trials."
)
_COLUMNS_HELP = "In place of --arm and --reward: its columns that are arms, as in old,new."
_STARTS_HELP = (
    "For regret on arms that change: the first round of each segment, from 0. Separate the "
    "segments' means by semicolons, as in --means '0.5,0.3; 0.2,0.6' --starts 0,3000."
)


@dataclass
class ArmOptions:
    means: Annotated[Text, option("--means", "LIST", MEANS_HELP)] = None
    family: Annotated[Text, option("--family", "NAME", _FAMILY_HELP)] = None
    sigma: Sigma = None
    starts: Annotated[Text, option("--starts", "LIST", _STARTS_HELP)] = None
    interpolate: Annotated[
        bool, typer.Option("--interpolate", help="Move linearly from each start to the next.")
    ] = False
    period: Annotated[Text, option("--period", "N", "The segments repeat after this.")] = None
    data: Annotated[
        Path | None, option("--data", "FILE", "In place of --means: resample a CSV file's rewards.")
    ] = None
    arm: Annotated[Text, option("--arm", "COLUMN", "Its column of arms (default arm).")] = None
    reward: Annotated[
        Text, option("--reward", "COLUMN", "Its column of rewards (default reward).")
    ] = None
    count: Annotated[
        Text, option("--count", "COLUMN", "Its column of how many rewards a row covers, if any.")
    ] = None
    rows: Annotated[Text, option("--rows", "KIND", _ROWS_HELP)] = None
    columns: Annotated[Text, option("--columns", "LIST", _COLUMNS_HELP)] = None
    decimal_comma: Annotated[
        bool, typer.Option("--decimal-comma", help="Its numbers are written as 1,5.")
    ] = False


@dataclass
class RunOptions:
    runs: Annotated[str, option("--runs", "N", "The number of independent runs.")] = "1000"
    seed: Annotated[str, option("--seed", "N", "The seed of the random numbers.")] = "0"
    first_run: Annotated[str, option("--first-run", "N", "The number of the first run.")] = "0"
    feedback_every: Annotated[
        str, option("--feedback-every", "N", "Rewards arrive in batches of this size.")
    ] = "1"
    delay: Annotated[str | None, option("--delay", "N", _DELAY_HELP)] = None
    max_delay: Annotated[
        str | None, option("--max-delay", "N", "A drawn delay is cut to this.")
    ] = None
    variances: Annotated[
        bool, typer.Option("--variances", help="Give the arms' empirical variances in JSON.")
    ] = False
