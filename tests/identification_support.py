"""Strategies and one number of runs for all tests, so that they share their compiled code."""

import json
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxbandit as jb

RUNS = 1024

QUESTIONS = json.loads((Path(__file__).parent / "reference" / "questions.json").read_text())

PROVEN = jb.TrackAndStop(threshold="informational")

STRATEGIES = {
    "D-tracking": jb.TrackAndStop(threshold="heuristic"),
    "C-tracking": jb.TrackAndStop(tracking="C", threshold="heuristic"),
    "best challenger": jb.BestChallenger(exploration="gk16", threshold="heuristic"),
    "uniform": jb.UniformSampling(threshold="heuristic"),
    "EB-TCI": jb.TopTwo(threshold="heuristic"),
    "T3C": jb.TopTwo(variant="t3c", threshold="heuristic"),
    "KL-LUCB": jb.KLLUCB(threshold="heuristic"),
    "racing": jb.Racing(threshold="heuristic"),
}


def identify(problem, strategy, delta, **options):
    options = {"runs": RUNS, "engine": "fused", "progress": False, **options}
    return jax.device_get(jb.identify(problem, strategy, delta=delta, **options))


def identify_capped(problem, strategy, delta, max_rounds, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* reached max_rounds")
        return identify(problem, strategy, delta, max_rounds=max_rounds, **options)


def assert_respects_the_lower_bound(out, delta):
    """E τ ≥ T* kl(δ, 1 − δ)."""
    divergence = (1 - 2 * delta) * np.log((1 - delta) / delta)
    assert out.mean_stopping_time > float(jb.characteristic_time(out.problem)) * divergence


def stats_of(means, pulls):
    pulls = np.array(pulls, np.int32)
    totals = (np.array(means) * pulls).astype(np.float32)
    return jb.Stats(*map(jnp.asarray, (pulls.sum(dtype=np.int32), pulls, totals, 0 * totals)))


def state_of(strategy, setting, means, pulls):
    """A live experiment that has been told these results."""
    return strategy.init(setting)._replace(stats=stats_of(means, pulls))
