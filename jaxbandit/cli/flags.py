"""The flags of each command, and their help. Nothing here imports JAX, which is slow to load.

Values arrive as text, so that 1e4 can be a count.
"""

import inspect
from typing import Any, get_args

import typer

from jaxbandit.core.options import Options

_PLACEHOLDERS = {bool: "", int: "N", float: "X", str: "NAME"}
_FAMILIES = "bernoulli (the default), gaussian, poisson or exponential."
_ABOUT_BUDGETS = (
    "A budget is much shorter than a stopping time, since it asks only how often the answer is "
    "right on these arms, where a risk asks for proof that would hold on any. On rates of 5, 5, "
    "5, 5 and 6%, 25,000 visitors pick the best 95% of the time, and that guarantee takes a "
    "median of 156,000."
)
_ARMS = {
    "--means LIST": "The arms' means, as in 0.9,0.8, or with names, as in old=0.05,new=0.06.",
    "--family NAME": _FAMILIES,
    "--sigma LIST": "Gaussian arms' standard deviation: one, or one each. The default is 1; --data "
    "has no default.",
}
_PROBLEM = _ARMS | {
    "--family NAME": f"{_FAMILIES} With --data it is what policies assume: by default the data's "
    "range with up to 16 bins, or bernoulli for 0 and 1. It may then also be "
    "bounded:low=0,high=5,bins=16 or unknown-variance.",
    "--starts LIST": "For regret on arms that change: the first round of each segment, from 0. "
    "Separate the segments' means by semicolons, as in --means '0.5,0.3; 0.2,0.6' --starts 0,3000.",
    "--interpolate": "Move linearly from each start to the next.",
    "--period N": "The segments repeat after this.",
    "--data FILE": "In place of --means: resample a CSV file's rewards.",
    "--arm COLUMN": "Its column of arms.  [default: arm]",
    "--reward COLUMN": "Its column of rewards.  [default: reward]",
    "--count COLUMN": "Its column of how many rewards a row covers, if any.",
    "--rows KIND": "Where that is unclear: rewards, if a row has one reward that occurred --count "
    "times, or totals, if it has the successes among --count trials.",
    "--columns LIST": "In place of --arm and --reward: its columns that are arms, as in old,new.",
    "--decimal-comma": "Its numbers are written as 1,5.",
}
_HORIZON = {"--horizon N": "The number of rounds, as in 5000 or 1e18.  [default: 10000]"}
_RANGE = "a range such as start=100,stop=1e12,count=50,scale=log"
_FEEDBACK = {
    "--feedback-at LIST": "Rewards reach the policy once each of these many rounds is played, and "
    f"at the end. Give a list, or {_RANGE}."
}
_QUESTION = {
    "--question TEXT": "best-arm (the default), top-arms:count=2, beats-control:control=ARM, or "
    "above-threshold:level=0.5.",
    "--delta LIST": "The risk of a wrong answer, or several.  [default: 0.05]",
}
_REGRET = _HORIZON | {
    "--policy TEXT": "Any policy that jaxbandit exports, as in ucb or kl-ucb:level=plus; repeat it "
    "to compare. The default is kl-ucb, thompson and, on sub-Gaussian arms, ucb; on data with no "
    "--family, thompson and uniform. Others include imed, moss, greedy, epsilon-greedy, softmax, "
    "explore-then-commit or etc, adaptive-etc, sequential-etc, identify-then-commit, known-gap, "
    "potential, ucb-v, multinomial-thompson, exp3, tsallis-inf, sliding-window, discounted, floor.",
    "--rare": "Estimate a mean regret that rests on rare runs, by a change of measure.",
    "--above LIST": "Estimate in that way the probability of a regret above each of these levels.",
}
_IDENTIFY = _QUESTION | {
    "--strategy --policy TEXT": "Any strategy that jaxbandit exports, as in top-two or "
    "top-two:threshold=heuristic; repeat it to compare. The default is track-and-stop; with "
    "--budget, where any policy may sample, it is sequential-halving, successive-rejects and "
    "uniform. Others include best-challenger, uniform-sampling, kl-lucb, racing, strategy, ucb-e.",
    "--budget LIST": f"In place of --delta: this many rounds, or several. {_ABOUT_BUDGETS}",
    "--rare": "Estimate an error probability too small for plain runs, by a change of measure.",
}
_BOUNDS = _QUESTION | {
    "--budget LIST": "Give the least risk that a strategy could guarantee in this many rounds on "
    f"average, or in several. {_ABOUT_BUDGETS}",
    "--epsilon X": "The potential policy's least gap.  [default: 0]",
}
_SWEEP = {
    "file FILE.toml": "The experiment.",
    "--runs N": "Replaces the file's runs.",
    "--seed N": "Replaces the file's seed.",
    "--engine NAME": "Replaces the file's engine.",
    "--leap/--no-leap": "Replaces the file's leap.",
    "--store FOLDER": "Replaces the file's store.",
    "--plot-axis NAME": "The axis to draw along; by default the longest.",
}
_OUTPUT = {
    "--json": "Print JSON in place of the table.",
    "--plot FILE": "Draw a picture: .png, .pdf, .svg, ...",
    "--csv FILE": "Write the table as CSV.",
}
_CURVES = {"--curves": "Give the CSV file a row for each recorded round."}
_QUIET = {"--quiet": "Show no progress bar."}
# Where an option's own help describes what only Python can pass.
_OPTION_HELP = {
    "seed": "The seed of the random numbers.",
    "record": f"The number of points on a curve, or their rounds as {_RANGE}.",
    "leap": "Take many rounds in one step, or play every round. By default a job leaps where it "
    "can, if its horizon or budget is above 1e7, --max-rounds is above 2**31-1, or it has "
    "--feedback-at.",
    "variances": "Give the arms' empirical variances in JSON.",
    "delay": "Each reward arrives this many rounds late. To draw the delay, give a family and one "
    "mean or one each, as in poisson:40, or equally likely values, as in empirical:0,20,80.",
}


def command_signatures() -> dict[str, tuple[str, inspect.Signature]]:
    """Each command's help, and its flags as typer reads them."""
    regret = _PROBLEM | _REGRET | _option_flags("simulate") | _OUTPUT | _CURVES | _QUIET
    identify = _PROBLEM | _IDENTIFY | _option_flags("identify") | _OUTPUT | _QUIET
    bounds, sweep = _ARMS | _HORIZON | _BOUNDS | _OUTPUT, _SWEEP | _OUTPUT | _CURVES | _QUIET
    listed = [
        ("regret", regret, "Compare the regret of policies on one problem."),
        ("identify", identify, "Compare how soon, or how surely, strategies answer a question."),
        ("bounds", bounds, "Print what theory says of one problem."),
        ("sweep", sweep, "Run the grid of experiments that a TOML file describes."),
        ("check", {}, "Test and time both engines on this machine."),
    ]
    return {
        name: (help, inspect.Signature([*map(_parameter, flags, flags.values())]))
        for name, flags, help in listed
    }


def plain_options(call: str | None = None) -> dict[str, type]:
    """The fields of `Options` that are a switch, a number or a word, and which each is."""
    kinds: dict[str, type] = {}
    for name, field in Options.fields(call).items():
        # No output holds a trace, and --quiet stands for progress.
        if name not in ("trace", "probabilities", "progress"):
            for kind in (field.type, *get_args(field.type), type(field.default)):
                if kind in _PLACEHOLDERS:
                    kinds.setdefault(name, kind)
    return kinds


def flag_name(name: str) -> str:
    return "--" + name.replace("_", "-")


def _option_flags(call: str) -> dict[str, str]:
    flags, fields = {}, Options.fields(call)
    for name, kind in plain_options(call).items():
        help, default = _OPTION_HELP.get(name, fields[name].metadata["help"]), fields[name].default
        shown = "" if default is None or default is False else f"  [default: {default}]"
        off = f"/{flag_name(f'no_{name}')}" if kind is bool and default is not False else ""
        if name != "common_noise":  # which needs several problems
            flags[f"{flag_name(name)}{off} {_PLACEHOLDERS[kind]}".strip()] = help + shown
    return flags | _FEEDBACK


def _parameter(usage: str, help: str) -> inspect.Parameter:
    """From a usage such as "--runs N", or "--json" for a switch. A flag not given is None."""
    *names, placeholder = usage.split() if " " in usage else (usage, "")
    kind: Any = list[str] if "--policy" in names else str if placeholder else bool
    if usage.startswith("--"):
        default = typer.Option(None, *names, metavar=placeholder, help=help)
    else:
        default = typer.Argument(metavar=placeholder, help=help)
    name = names[0].partition("/")[0].removeprefix("--").replace("-", "_")
    by_keyword = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, by_keyword, default=default, annotation=kind | None)
