"""Mean stopping times against simulations in float64 C and a published table; engines agree."""

import json
from pathlib import Path

import numpy as np
import pytest
from identification_support import RUNS, STRATEGIES, identify, identify_capped

import jaxbandit as jb

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "stopping.json").read_text())

# Every case has a shape of its own, and scan takes seconds to compile each. These cover both
# strategies, families and thresholds; for the rest, the engines are compared run by run.
ALSO_UNDER_SCAN = (0, 9, 12)
# CI takes one variant of tracking, and one of top-two.
ENGINE_MARKS = {"uniform": (), **dict.fromkeys(["C-tracking", "EB-TCI"], pytest.mark.exhaustive)}


def reference_cases():
    for number, case in enumerate(REFERENCE):
        for engine in ("fused", "scan") if number in ALSO_UNDER_SCAN else ("fused",):
            marks = [] if (number, engine) in ((2, "fused"), (12, "scan")) else [pytest.mark.slow]
            yield pytest.param(case, engine, id=f"{number}-{engine}", marks=marks)


@pytest.mark.parametrize(("case", "engine"), list(reference_cases()))
def test_the_reference_values(case, engine):
    means = case["means"]
    problem = jb.Gaussian(means, sigma=case["sigma"]) if "sigma" in case else jb.Bernoulli(means)
    forced = {"exploration": "sqrt"} if case["strategy"] == "TrackAndStop" else {}
    strategy = getattr(jb, case["strategy"])(**case["params"], **forced)
    out = identify(problem, strategy, case["delta"], engine=engine)
    stderr = case["stderr"] * np.sqrt(1 + case["runs"] / RUNS)
    assert out.engine == engine
    assert abs(out.mean_stopping_time - case["mean_stopping_time"]) < 4 * stderr
    assert out.error_interval()[0] <= case["delta"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("strategy", "published"),
    [
        (STRATEGIES["best challenger"], (3968, 1370)),
        (jb.TrackAndStop(exploration="gk16", threshold="heuristic"), (4052, 1406)),
        (STRATEGIES["KL-LUCB"], (8437, 2716)),
        (STRATEGIES["racing"], (9590, 3334)),
    ],
    ids=["best challenger", "Track-and-Stop", "KL-LUCB", "racing"],
)
def test_table_1_of_garivier_and_kaufmann(strategy, published):
    for means, expected in zip(([0.5, 0.45, 0.43, 0.4], [0.3, 0.21, 0.2, 0.19, 0.18]), published):
        out = identify(jb.Bernoulli(means), strategy, 0.1)
        assert out.mean_stopping_time == pytest.approx(expected, rel=0.1)
        assert out.error_rate < 0.1


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=ENGINE_MARKS.get(name, pytest.mark.slow)) for name in STRATEGIES],
)
def test_the_engines_give_the_same_runs(name):
    scan, fused = (
        identify_capped(jb.Bernoulli([0.5, 0.8, 0.45, 0.3]), STRATEGIES[name], 0.1, 300, engine=e)
        for e in ("scan", "fused")
    )
    assert 0.1 < scan.stopped.mean() < 1
    same = np.all(scan.pulls == fused.pulls, axis=-1) & (scan.recommended == fused.recommended)
    assert np.mean(same & (scan.stopped == fused.stopped)) > 0.95


@pytest.mark.slow
def test_the_engines_agree_where_forced_pulls_skip_the_solver():
    problem, strategy = jb.Gaussian(np.linspace(0, -32, 33)), jb.TrackAndStop(exploration="sqrt")
    scan, fused = (
        identify(problem, strategy, 0.001, question=jb.TopArms(2), runs=32, engine=engine)
        for engine in ("scan", "fused")
    )
    assert scan.mean_stopping_time > 33**2
    assert np.mean(scan.stopping_time == fused.stopping_time) > 0.9
