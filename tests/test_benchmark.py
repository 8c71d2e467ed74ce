"""The benchmark runs. Its figures are not judged here: a test machine may be busy."""

import json
import math
import subprocess
import sys
from pathlib import Path

import pytest

RUNNER = Path(__file__).parent.parent / "scripts/benchmark/run.py"
SECTIONS = [
    "regret",
    "identification",
    "warm_start",
    "cores",
    "first_call",
    "scaling",
    "long_and_wide",
    "leaps",
    "exact",
    "policies",
    "bounded",
    "linear",
    "questions",
    "rare",
    "gradients",
    "learning",
    "gradient_noise",
    "sweeps",
]
IN_CI = {"regret"}  # the README's table


@pytest.mark.example
@pytest.mark.parametrize(
    "section",
    [pytest.param(name, marks=[pytest.mark.exhaustive] * (name not in IN_CI)) for name in SECTIONS],
)
def test_a_section_gives_finite_figures(section, tmp_path):
    saved = tmp_path / "figures.json"
    subprocess.run([sys.executable, RUNNER, section, "--quick", "--json", saved], check=True)
    figures = json.loads(saved.read_text())[section]
    assert figures and all(map(math.isfinite, figures.values()))
