"""The five commands. Each takes the flags that were given.

`regret` and `identify` read their flags as a sweep with no grid, and run its `Task` on each policy.
They keep the results and not a Dataset, so they start sooner and can say more of the runs.
"""

import json
import math
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import jaxbandit as jb
from jaxbandit.cli import experiment
from jaxbandit.cli.flags import flag_name, plain_options
from jaxbandit.cli.output import Output, plain
from jaxbandit.cli.values import is_number, number, numbers, whole
from jaxbandit.core.arguments import one_of, round_count
from jaxbandit.core.options import Options
from jaxbandit.results import quantities
from jaxbandit.results.quantities import AT_RISK, BUDGET, FEW_LOCK_INS, LEAPT, LEAST_STDERR, REGRET
from jaxbandit.results.result import LEVEL, summarise
from jaxbandit.results.text import as_text, counted, figure, label_of, with_error
from jaxbandit.sweeps.request import noting
from jaxbandit.sweeps.tasks import Task, chosen_task

Row = dict[str, Any]
_label = partial(label_of, digits=10)

_ARMS_SHOWN, _ROWS_SHOWN = 20, 200
# Programs may read CSV columns by their places. So these stay first, and in a sweep those last.
_ERRORS = ("error_rate", "error_low", "error_high")
_TIMES = ("mean_stopping_time", "stderr", "median_stopping_time", "lower_bound")
_REGRETS = ("mean_regret", "stderr", "quantiles", "difference_from_first")
_FIRST = {
    REGRET: (*_REGRETS, "error_rate", "simple_regret", "invalid_runs"),
    AT_RISK: (*_TIMES, *_ERRORS, "capped_runs", "invalid_runs"),
    BUDGET: (*_ERRORS, "invalid_runs"),
}
_LAST = ("median_stopping_time", "q95_stopping_time", FEW_LOCK_INS, "stop_rate", LEAPT)
# Of `jb.plots`, by a task's name: the picture along its own axis, and that along any other.
_PLOTS = {
    REGRET: ("regret_curves", "regret_against_gap"),
    AT_RISK: ("stopping_against_risk", "stopping_against_gap"),
    BUDGET: ("error_against_budget", "error_against_budget"),
    quantities.RARE_REGRET: ("regret_curves", "regret_against_gap"),
    quantities.RARE_TAIL: ("regret_tail", "regret_tail"),
    quantities.RARE_ERROR: ("error_against_risk", "error_against_risk"),
}
# JSON states these options even at their defaults. `jb.rare` has another default for the runs.
_ALWAYS_GIVEN = ("runs", "seed", "first_run", "feedback_every", "tolerance", "max_rounds")
# The settings of a sweep file that a flag may replace.
_REPLACED = ("runs", "seed", "engine", "leap", "store")


def check(flags: Row) -> int:
    return 0 if jb.check() else 1


def regret(flags: Row) -> None:
    if "rare" in flags or "above" in flags:
        if "curves" in flags or ("plot" in flags and "above" not in flags):
            raise ValueError("--rare gives one number for each policy, so there are no curves")
        flags.pop("record", None)  # which only curves need
    _compare("policy", {"horizon": "10000"} | flags)


def identify(flags: Row) -> None:
    for name in ("delta", "max_rounds"):
        if name in flags and "budget" in flags:
            raise ValueError(f"--budget fixes the number of rounds, so leave out {flag_name(name)}")
    _compare("strategy", flags if "budget" in flags else {"delta": "0.05"} | flags)


def _compare(noun: str, flags: Row) -> None:
    output, described = Output(flags), experiment.from_flags(flags)
    output.protect("the data file", described.arms.files.values())
    given = dict(described.arguments)
    problem, policies, grid = given.pop("problem"), given.pop("policies"), given.pop("grid")
    task, facts = chosen_task(given, grid), _facts(problem, described.assumed)
    given = {name: getattr(Options, name) for name in _ALWAYS_GIVEN if task.takes(name)} | given
    results = _run_each(task, problem, policies, given | {"progress": "quiet" not in flags})

    first, axis = next(iter(results.values())), task.varying[-1]
    family = described.family_of_bounds
    theory, bounds, remark = _theory(task, problem, given, family)
    levels = [{}] if axis == "horizon" else [{axis: value} for value in given[axis]]
    cells = [
        {noun: label, **level, **_result_cell(task, result, place, first, bounds)}
        for label, result in results.items()
        for place, level in enumerate(levels)
    ]
    if leapt := [label for label, result in results.items() if result.leapt]:
        cells = [cell | {LEAPT: cell[noun] in leapt} for cell in cells]
        remark = f"{remark}\nLeapt: {', '.join(leapt)}. --no-leap plays every round.".lstrip()
    times = {"times": np.asarray(first.times)} if task.name == REGRET else {}
    rounds = f"{counted(given['horizon'], 'round')}, " if "horizon" in given else ""
    table = _table(task, cells, [noun, *levels[0]])
    text = f"{_heading(facts)}\n{rounds}{_settings(given)}\n\n{table}\n\n{remark}".rstrip()

    def draw(ax: Any) -> None:
        if task.name == REGRET:
            has_line = theory["lai_robbins"] is not None
            jb.plots.regret_curves(results, lai_robbins=has_line, family=family, ax=ax)
        elif task.name == AT_RISK:
            plot = jb.plots.stopping_boxes if len(levels) == 1 else jb.plots.stopping_against_risk
            plot(results, family=family, ax=ax)
        else:
            _plot(task)(results, ax=ax)

    rows = _curves(cells, [noun, "time"], times["times"]) if "curves" in flags else cells
    output.deliver(text, facts | given | theory | times | {"results": cells}, rows, draw)


def _run_each(task: Task, problem: Any, policies: Row, given: Row) -> Row:
    """Results by label, with which each one's warnings start. All are checked before any runs."""
    arguments = {name: value for name, value in given.items() if task.takes(name)}
    for label, policy in policies.items():
        with noting(f"policy {label!r}"):
            task.check(problem, policy, arguments | task.obstacle(policy))
    results, show = {}, warnings.showwarning
    with warnings.catch_warnings():
        warnings.showwarning = lambda text, *place, **more: show(f"{label}: {text}", *place, **more)
        for label, policy in policies.items():
            with warnings.catch_warnings():  # so that two policies may give the same warning
                results[label] = task.run(problem, policy, **arguments)
    return results


def _theory(task: Task, problem: Any, given: Row, family: Any) -> tuple[Row, Any, str]:
    """Its entries in JSON, the lower bound at each risk if there is one, and a line to print."""
    # Lai and Robbins's line and T* are for a family with a divergence, whose arms stay put.
    applies = family is not None or not isinstance(problem, jb.Empirical | jb.Environment)
    if task.is_rare:
        return {"quantity": task.name}, None, ""
    if task.name == REGRET and not applies:
        remark = "Regret is against each round's best arm, and errors against the last round's."
        return {"lai_robbins": None}, None, remark if isinstance(problem, jb.Piecewise) else ""
    if task.name == REGRET:
        constant = jb.lai_robbins(problem, family=family)
        line = f"{figure(constant)} log T = {figure(float(constant) * math.log(given['horizon']))}"
        remark = f"Lai-Robbins line: {line}. It is a limit, and good policies can be below it."
        return {"lai_robbins": constant}, None, remark
    if task.name == BUDGET or not applies:
        return {"characteristic_time": None, "optimal_weights": None}, None, ""
    question, risks = given.get("question"), np.minimum(given["delta"], 0.5)
    best = jb.optimal_allocation(problem, question=question, family=family)
    time, weights = best.characteristic_time, np.asarray(best.weights)
    entries = {"characteristic_time": time, "optimal_weights": weights}
    remark = f"T* = {figure(time)}, w* = {', '.join(figure(weight, 3) for weight in weights)}"
    if given["tolerance"] > 0:  # the bound is on the exact answer
        return entries, risks * math.nan, f"{remark} (with no tolerance)"
    bounds = jb.theory.sample_complexity(problem, risks, question=question, family=family)
    return entries, np.asarray(bounds), remark


def _result_cell(task: Task, result: Any, place: int, first: Any, bounds: Any) -> Row:
    """At one risk, budget or level: what a sweep's cell has, and what only the runs tell."""
    summary = summarise(result)
    cell: Row = {name: x[place] if LEVEL in dims else x for name, (dims, x) in summary.items()}
    if task.is_rare:
        return cell | {"doubt": str(np.ravel(result.doubts)[place])}
    if task.name == REGRET:
        spread, difference = np.asarray(result.quantiles()), np.asarray(result.difference(first))
        cell |= _at_horizon({n: x for n, (dims, x) in summary.items() if "time" in dims}, -1)
        cell["quantiles"] = dict(zip(("0.05", "0.5", "0.95"), spread[:, -1]))
        cell["difference_from_first"] = dict(zip(("value", "stderr"), difference[:, -1]))
    if task.name == AT_RISK:
        cell["lower_bound"] = None if bounds is None else bounds[place]
        if cell["capped_runs"]:
            cell["mean_pulls"] = cell["mean_pulls"] * math.nan
    ahead = {name: cell[name] for name in _FIRST[task.name]}
    ahead |= {"engine": result.engine, "engine_reason": result.engine_reason}
    last = {name: cell.pop(name) for name in cell.keys() & {"stop_rate"}}
    return ahead | cell | _pulls_by_name(cell, result.problem.names or ()) | last


def sweep(flags: Row) -> None:
    output, path = Output(flags), Path(flags["file"]).expanduser()
    with noting(flags["file"]):
        described = experiment.from_file(path)
    replaced = {name: flags[name] for name in flags.keys() & {*_REPLACED}}
    given = described.arguments | experiment.read_settings(replaced, Path(), flag_name)
    output.protect("the sweep file", [path])
    output.protect("the data file", described.arms.files.values())
    if store := given.get("store"):
        stored = (store, *store.glob("cells-*.nc"), *store.glob("sweep-*.json"))
        output.protect("the store at", stored)
    task = chosen_task(given, given["grid"])
    if "plot_axis" in flags and "plot" not in flags:
        raise ValueError("--plot-axis needs --plot FILE")
    is_final_only = isinstance(given.get("horizon"), list) and "record" not in given
    if "curves" in flags and (task.name != REGRET or is_final_only):
        raise ValueError("--curves is for a sweep of regret, with one horizon or with record = N")
    draw = _planned_plot(task, given, flags.get("plot_axis")) if "plot" in flags else None
    try:
        data = jb.sweep(**given, progress="quiet" not in flags)
    except KeyboardInterrupt as interrupt:
        if store:
            print("jaxbandit:", *getattr(interrupt, "__notes__", ()), file=sys.stderr)
        raise

    axes = [str(dim) for dim in data["done"].dims]
    fixed = {str(name): at.item() for name, at in data.coords.items() if not at.ndim}
    cells = list(_dataset_cells(data, axes, [*fixed]))
    arms = f"{data.attrs['family']} arms"
    if "arm_name" in data.coords and data["arm_name"].ndim == 1:
        arms += f" ({', '.join(data['arm_name'].to_numpy())})"
    settings = _settings({name: x for name, x in data.attrs.items() if name not in data.coords})
    heading = ", ".join([arms, *(f"{name} {_label(x)}" for name, x in fixed.items()), settings])
    ending = f"{data.attrs['simulated_cells']} of {len(cells)} cells simulated now."
    ending += f" Engine: {data.attrs['engine']}." if "engine" in data.attrs else ""
    ending += f" {counted(int(data[LEAPT].sum()), 'cell')} leapt." if LEAPT in data else ""
    if len(cells) > _ROWS_SHOWN:
        ending += f" The table has the first {_ROWS_SHOWN}; --csv and --json give them all."
    text = f"{heading}\n\n{_table(task, cells[:_ROWS_SHOWN], axes)}\n\n{ending}"
    times = {"times": data["time"].to_numpy()} if "time" in data.dims else {}
    rows = _curves(cells, [*axes, "time", *fixed], times["times"]) if "curves" in flags else cells
    document = data.attrs | times | {"policies": json.loads(data.attrs["policies"])}
    output.deliver(text, document | {"results": cells}, rows, draw and partial(draw, data))


def _dataset_cells(data: Any, axes: list[str], fixed: list[str]) -> Iterator[Row]:
    """Each cell's labels, and then its averages. Any other dimension stays inside its value."""
    averages = [name for name in data if "run" not in data[name].dims]
    averages.sort(key=lambda name: _LAST.index(name) if name in _LAST else -1)
    curves, found = [name for name in averages if "time" in data[name].dims], {}
    for name in (*axes, *fixed, *averages, *data.coords.keys() & {"arm_name"}):
        values = data[name].broadcast_like(data["done"]).transpose(*axes, ...).to_numpy()
        found[name] = values.reshape(-1, *values.shape[len(axes) :])
    ends = np.searchsorted(data["time"].to_numpy(), found["horizon"]) if curves else ()
    for place, values in enumerate(zip(*found.values())):
        cell = dict(zip(found, values))
        cell |= _at_horizon({name: cell[name] for name in curves}, ends[place]) if curves else {}
        yield cell | _pulls_by_name(cell, cell.get("arm_name", ()))


def _at_horizon(curves: Row, end: int) -> Row:
    """Each curve's last value under its own name, and the whole curves under "curve"."""
    kept = {name: x for name, x in curves.items() if name != LEAST_STDERR}
    return {name: x[end] for name, x in curves.items()} | {"curve": kept}


def _curves(cells: list[Row], labels: list[str], times: np.ndarray) -> Iterator[Row]:
    for cell in cells:
        for time, *values in zip(times, *cell["curve"].values()):
            # Horizons share one axis of rounds, and each recorded only its own.
            if time == cell.get("horizon", time) or np.isfinite(values[0]):
                row = {name: time if name == "time" else cell[name] for name in labels}
                yield row | dict(zip(cell["curve"], values))


def _table(task: Task, cells: list[Row], axes: list[str]) -> str:
    """The columns of the task's quantities, and between them those that only the runs tell."""
    lines: list[dict[str, str]] = []
    for cell in cells:
        shown = list(quantities.columns(task.name, cell).items())
        if "engine_reason" in cell:  # a result's own, and not a sweep's
            quantiles = map(figure, cell.get("quantiles", {}).values())
            shown[1:1] = zip(("5%", "median", "95%"), quantiles)
            if cell.get("lower_bound") is not None:
                shown.insert(3, ("lower bound", figure(cell["lower_bound"])))
            if len(cells) > 1 and (difference := cell.get("difference_from_first")):
                shown.append(("minus the first", with_error(*difference.values()) if lines else ""))
            shown.append(("engine", cell["engine"]))
        # An axis may be called median too.
        apart = {f"{title} " if title in axes else title: text for title, text in shown}
        lines.append({axis: _label(cell[axis]) for axis in axes} | apart)
    return as_text(lines)


def _planned_plot(task: Task, given: Row, axis: str | None) -> Callable[..., Any]:
    """Decided from the arguments of `sweep`, so that a refusal comes before the simulation."""
    from jaxbandit.results.datasets import MOST_SERIES

    axes = given["grid"] | {n: given[n] for n in experiment.AXES if isinstance(given.get(n), list)}
    numeric = [name for name, values in axes.items() if all(map(is_number, values))]
    own = "time" if task.name == REGRET and "horizon" not in axes else task.varying[-1]
    varying = [name for name in numeric if len(axes[name]) > 1]
    axis = axis or max(varying, key=lambda name: len(axes[name]), default=own)
    one_of("axis to draw along", axis, dict.fromkeys([*numeric, own]))
    curves = len(given["policies"]) * math.prod(len(axes[name]) for name in axes if name != axis)
    if curves > MOST_SERIES:
        raise ValueError(
            f"a plot along {axis} would have {curves} curves, and at most {MOST_SERIES} can be "
            "told apart: choose another --plot-axis, or use --csv"
        )
    return _plot(task, None if axis == own else axis)


def _plot(task: Task, axis: str | None = None) -> Callable[..., Any]:
    """Along the task's own axis, unless another is named."""
    own, other = _PLOTS[BUDGET if task.size == "budget" else task.name]
    return partial(getattr(jb.plots, other), axis=axis) if axis else getattr(jb.plots, own)


def bounds(flags: Row) -> None:
    output, theory = Output(flags), jb.theory
    if "means" not in flags:
        raise ValueError("give the arms as --means, a list such as 0.9, 0.8")
    stated = {name: flags[name] for name in flags.keys() & {"means", "family", "sigma", "question"}}
    # Read as the flags of `identify` are. Only the problem and the question are used.
    given = experiment.from_flags(stated | {"delta": "0.05"}).arguments
    problem, deltas = given["problem"], numbers("--delta", flags.get("delta", "0.05"))
    asked = {name: given[name] for name in given.keys() & {"question"}}
    horizon = whole("--horizon", flags.get("horizon", 10000))
    if not 1 <= horizon <= 1e30:
        raise ValueError(f"--horizon must be between 1 and 1e30, got {flags['horizon']}")
    if epsilon := number("--epsilon", flags.get("epsilon", 0)):
        theory.general_potential_bound(problem, epsilon=epsilon)  # asked for, so it may refuse
    best = jb.optimal_allocation(problem, **asked)
    time = best.characteristic_time
    found: Row = _facts(problem) | asked | {"horizon": horizon, "delta": deltas, "epsilon": epsilon}
    found |= {
        "gaps": problem.means.max() - problem.means,
        "lai_robbins_pulls": np.asarray(theory.lai_robbins_pulls(problem)),
        "optimal_weights": np.asarray(best.weights),
        "characteristic_time": time,
        "sample_complexity": np.asarray(theory.sample_complexity(problem, deltas, **asked)),
    }
    lines: list[tuple] = [("characteristic_time", "characteristic time T*", time)]
    for risk, mean in zip(deltas, found["sample_complexity"]):
        lines.append(("sample_complexity", f"mean stopping time at delta {risk:g}, at least", mean))
    if "budget" in flags:
        found["budget"] = [round_count("--budget", x) for x in numbers("--budget", flags["budget"])]
        spans = np.divide(found["budget"], float(time))
        found["least_risk"] = list(map(_least_risk, spans))
        for length, least in zip(found["budget"], found["least_risk"]):
            lines.append(("least_risk", f"delta that {length} rounds can prove, at least", least))
    refusals = found["not_applicable"] = {}
    for key, meaning, compute in _regret_bounds(problem, horizon, epsilon):
        try:
            found[key] = compute()
            lines.append((key, meaning, found[key]))
        except ValueError as refusal:
            found[key], refusals[key] = None, str(refusal).split(": ", 1)[-1]

    titles = {"gap": "gaps", "pulls / log T": "lai_robbins_pulls", "w*": "optimal_weights"}
    by_arm = [
        {"arm": str(name), "mean": _label(plain(problem.means[arm]))}
        | {title: figure(found[key][arm]) for title, key in titles.items()}
        for arm, name in enumerate(problem.names or range(problem.arms))
    ]
    question = f", question {asked['question']}" if asked else ""
    parts = [
        f"{_heading(found)}\n{counted(horizon, 'round')}, epsilon {epsilon:g}{question}",
        as_text(by_arm),
        as_text([{"quantity": meaning, "value": figure(value)} for _, meaning, value in lines]),
    ]
    if refusals:
        parts.append(f"{len(refusals)} more do not apply to this problem: --json says why.")
    rows = [dict(zip(("name", "meaning", "value"), line)) for line in lines]
    output.deliver("\n\n".join(parts), found, rows, partial(_draw_shares, found))


def _least_risk(span: float) -> float:
    """The δ at which kl(δ, 1 − δ) is `span`. In the log odds x, that is x tanh(x/2)."""
    from scipy import optimize, special  # slow to import

    if not math.isfinite(span):
        return 0.0 if span > 0 else math.nan
    return special.expit(-optimize.brentq(lambda x: x * math.tanh(x / 2) - span, 0, span + 2))


def _regret_bounds(problem: Any, horizon: int, epsilon: float) -> Iterator[tuple]:
    """Each one's key in JSON, its line in the table, and how to compute it."""
    theory = jb.theory

    def entry(bound: Callable, meaning: str, suffix: str = "", **given: Any) -> tuple:
        return bound.__name__ + suffix, meaning, partial(bound, problem, **given)

    def lai_robbins_line(problem: jb.Family) -> Any:
        return np.asarray(theory.lai_robbins(problem)) * math.log(horizon)

    def best_etc_constant(problem: jb.Family) -> Any:
        return theory.two_gaussian_constants(problem).best_etc

    def tuned_etc_regret(problem: jb.Family) -> Any:
        length = theory.tuned_etc_length(problem, horizon=horizon)
        return theory.etc_regret(problem, pulls_per_arm=length, horizon=horizon)

    def on_its_gap(bound: Callable) -> Any:
        theory.two_gaussian_constants(problem)  # it has the same conditions
        return bound(np.ptp(problem.means), horizon=horizon, sigma=np.ravel(problem.sigma)[0])

    timed: Row = {"horizon": horizon}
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
        for name in ("square", "log"):
            meaning = f"{name} potential: regret at most (Theorem {theorem})"
            yield entry(bound, meaning, f"_{name}", epsilon=epsilon, potential=name, **timed)
    both, only = theory.mean_and_gap_lower_bound, theory.only_gap_lower_bound
    for known, lower in (("best mean and gap", both), ("only the gap", only)):
        meaning = f"{known} known: regret on the worse of two instances, at least"
        yield lower.__name__, meaning, partial(on_its_gap, lower)


def _draw_shares(found: Row, ax: Any) -> None:
    """How identification and regret would spread their exploration over the arms."""
    rates, arms = found["lai_robbins_pulls"], np.arange(len(found["means"]))
    ax.bar(arms - 0.2, found["optimal_weights"], 0.4, label="identification: w*")
    shares = rates / (rates.sum() or 1)
    ax.bar(arms + 0.2, shares, 0.4, label="regret: Lai–Robbins, among the worse arms")
    if "arm_names" in found:
        ax.set_xticks(arms, found["arm_names"], parse_math=False)
    else:
        ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="arm", ylabel="share of pulls")
    ax.margins(y=0.2)
    ax.legend()


def _facts(problem: Any, assumed: Any = None) -> Row:
    """What JSON and the heading say of the arms."""
    arms = problem.segments if isinstance(problem, jb.Piecewise) else problem
    facts = {"family": type(arms).__name__.lower(), "means": arms.means}
    if isinstance(arms, jb.Gaussian):
        facts["sigma"] = np.broadcast_to(arms.sigma, arms.means.shape).reshape(-1, arms.arms)[0]
    if isinstance(problem, jb.Piecewise):
        facts |= {name: getattr(problem, name) for name in ("starts", "interpolate", "period")}
    sizes = problem.size if isinstance(problem, jb.Empirical) else None
    optional = {"arm_names": problem.names, "observations": sizes, "assumed": assumed}
    return facts | {name: value for name, value in optional.items() if value is not None}


def _heading(facts: Row) -> str:
    means, names, sigma = facts["means"], facts.get("arm_names"), facts.get("sigma")
    if "assumed" in facts:
        arms = [f"{name} {figure(mean)}" for name, mean in zip(facts["arm_names"], means)]
        for arm, size in enumerate(facts.get("observations", ())):
            arms[arm] += f" ({counted(int(size), 'row')})"
        more = f", and {len(arms) - _ARMS_SHOWN} more" if len(arms) > _ARMS_SHOWN else ""
        assumed = f"A policy that names no family assumes {facts['assumed']}"
        if facts["assumed"]._histogram_grid:
            assumed += ", or two bins if it can use no more"
        return f"Arms from data with means {', '.join(arms[:_ARMS_SHOWN])}{more}\n{assumed}"
    text = f"{facts['family'].capitalize()} arms with means "
    if "starts" in facts:
        joint, word = ("; then, linearly, ", "at") if facts["interpolate"] else ("; then ", "from")
        segments = zip(means, facts["starts"])
        text += joint.join(f"{_listed(row, names)} {word} round {start}" for row, start in segments)
        text += "" if facts["period"] is None else f"; period {facts['period']}"
    else:
        text += _listed(means, names)
    if sigma is not None:
        text += f" and sigma {_listed(sigma if np.ptp(sigma) else sigma[:1])}"
    return text


def _settings(given: Row) -> str:
    """The runs and the seed, and whatever else shapes a run and is not at its default."""
    hidden = {"runs", "seed", "record", "max_rounds", "common_noise", "variances", "engine"}
    hidden |= {"leap"}  # what did leap is said below the table
    others = [name for name in (*plain_options(), "question") if name in given.keys() - hidden]
    unusual = [name for name in others if given[name] != getattr(Options, name, None)]
    shown = [f"{name.replace('_', ' ')} {given[name]}" for name in ("seed", *unusual)]
    if "feedback_at" in given:
        shown.append(f"feedback at {counted(len(given['feedback_at']), 'round')}")
    return ", ".join([counted(given["runs"], "run"), *shown])


def _pulls_by_name(row: Row, names: Iterable[str]) -> Row:
    """CSV leaves arrays out, but gives each of these a column."""
    pulls = {name: x for name, x in zip(names, row.get("mean_pulls", ())) if name}
    return {"mean_pulls_of": pulls} if pulls else {}


def _listed(values: Any, names: Iterable[str] | None = None) -> str:
    shown = map(_label, plain(values))
    return ", ".join(shown if names is None else map(" ".join, zip(names, shown)))
