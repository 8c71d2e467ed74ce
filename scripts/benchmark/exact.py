"""The exact pass on two arms, beside a hand-written one."""

import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jobs import YARDSTICKS
from timing import best_rates, in_new_process, rate, seconds

import jaxbandit as jb

MEANS = np.array([0.3, 0.5])
_MANY = np.random.default_rng(0).uniform(size=(200, 2))
_BY_HAND = ("UCB", "Thompson")


def _regret(policy: str, horizon: int, means: Any = MEANS) -> Any:
    chosen = getattr(jb, policy)()
    return jb.exact.regret(jb.Bernoulli(means), chosen, horizon=horizon, progress=False)


def _by_hand(program: Path, policy: str, horizon: int) -> float:
    """Passes a second, once its answer is known to be ours."""
    printed = subprocess.check_output([program, policy, *map(str, (horizon, *MEANS))], text=True)
    regret, *_, taken = map(float, printed.split())
    np.testing.assert_allclose(_regret(policy, horizon), regret, rtol=1e-9)
    return 1 / max(taken, 1e-3)


def measure(quick: bool) -> dict[str, float]:
    horizon, longest = (60, 80) if quick else (200, 500)
    policies = _BY_HAND if quick else (*_BY_HAND, "KLUCB", "EpsilonGreedy", "IMED")
    figures = {"UCB, the first call at horizon 50, seconds": seconds(partial(_regret, "UCB", 50))}
    rates = {name: rate(1, partial(_regret, name, horizon)) for name in policies}
    others = {
        f"{name}, 200 instances": rate(1, partial(_regret, name, horizon, _MANY))
        for name in _BY_HAND
    }
    hessian = jax.jit(jax.hessian(partial(_regret, "UCB", horizon)))
    others["UCB, the Hessian"] = rate(1, partial(hessian, MEANS))
    with tempfile.TemporaryDirectory() as folder:
        if shutil.which("gcc"):
            program, source = Path(folder, "exact"), YARDSTICKS / "exact.c"
            subprocess.run(
                ["gcc", "-O3", "-march=native", source, "-o", program, "-lm"], check=True
            )
            rates |= {f"{x}, yardstick": partial(_by_hand, program, x, horizon) for x in _BY_HAND}
        else:
            print("  exact.c is left out: gcc is not installed", file=sys.stderr)
        found = best_rates(rates | others, quick, turns=3)
    figures |= {f"{name}, seconds": 1 / found[name] for name in rates}
    for name in _BY_HAND:
        if yardstick := found.get(f"{name}, yardstick"):
            figures[f"{name}, time over the yardstick's"] = yardstick / found[name]
    for name in others:
        figures[f"{name}, time over one value's"] = found[name.partition(",")[0]] / found[name]
    for name in _BY_HAND:
        taken, size = in_new_process("exact", "long_pass", name, longest)
        figures[f"{name}, horizon {longest}, seconds"] = taken
        figures[f"{name}, horizon {longest}, GB of the whole process"] = size
    return figures


def long_pass(policy: str, horizon: int) -> tuple[float, float]:
    taken = seconds(partial(_regret, policy, horizon))
    status = Path("/proc/self/status").read_text()  # getrusage would count the parent's peak too
    return taken, int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e9
