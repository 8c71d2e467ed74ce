"""What needs a process of its own: several devices, the progress bar, Ctrl-C and forks."""

import json
import os
import signal
import subprocess
import sys
import termios
from pathlib import Path

import numpy as np
import pytest
from engine_support import run_python, ucb, uniform_search

pytestmark = pytest.mark.slow

ON_THREE_DEVICES = """
import json, jax
jax.config.update("jax_num_cpu_devices", 3)
from engine_support import ucb, uniform_search
results = [call(runs=53, engine=e) for e in ("scan", "fused") for call in (ucb, uniform_search)]
print(json.dumps([(out.devices, out.pulls.tolist()) for out in results]))
"""

ENDLESS = """
import signal, jaxbandit as jb
signal.signal(signal.SIGINT, signal.default_int_handler)
def play(**size):
    return jb.simulate(jb.Bernoulli([0.5, 0.4]), jb.UCB(), engine="{engine}", **size)
try:
    play(**{size})
except KeyboardInterrupt:
    print(play(horizon=200).pulls[0].sum())
"""


@pytest.mark.exhaustive
def test_several_devices_give_the_same_runs():
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    found = json.loads(run_python(ON_THREE_DEVICES, cwd=Path(__file__).parents[1], env=environment))
    for (devices, pulls), alone in zip(found, [ucb(), uniform_search()] * 2, strict=True):
        assert devices == 3
        np.testing.assert_array_equal(pulls, alone.pulls[:53])


PLAIN, LEAPING = {"horizon": 2e9, "leap": False}, {"horizon": 1e18, "runs": 10**6, "record": 1}


@pytest.mark.parametrize(
    ("engine", "size"),
    [("scan", PLAIN), ("fused", PLAIN), ("fused", LEAPING)],
    ids=["scan", "fused", "leaps"],
)
def test_a_long_run_shows_progress_and_stops_on_ctrl_c(engine, size):
    """The run would take an hour or so, and the library is usable afterwards."""
    command = [sys.executable, "-c", ENDLESS.format(engine=engine, size=size)]
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal) as process:
        os.close(terminal)
        try:
            while (character := os.read(screen, 1)) != b"%":
                assert character, "it ended without a progress bar"
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=120)[0].split() == [b"200"]
        finally:
            process.kill()
            os.close(screen)


FORKED = """
import os, signal, jax, jaxbandit as jb
def play():
    return jb.simulate(jb.Bernoulli([0.5, 0.4]), jb.Uniform(), horizon=10, runs=1)
def in_a_child():
    if os.fork() == 0:
        signal.alarm(100)
        try:
            print(play().pulls.sum(), flush=True)
        except RuntimeError as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()
in_a_child()
jax.devices()
in_a_child()
play()
in_a_child()
"""


@pytest.mark.exhaustive
def test_a_child_forked_after_jax_has_started_is_told_to_spawn():
    early, *late = run_python(FORKED).splitlines()
    assert early == "10" and ['"spawn"' in line for line in late] == [True, True]
