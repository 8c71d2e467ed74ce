"""Memory limits, platforms and the progress bar."""

import io
import sys
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from engine_support import ucb

from jaxbandit.engine import machine
from jaxbandit.engine.execute import progress_bar


@pytest.mark.parametrize(
    ("own", "limits"),
    [
        ("0::/", {"memory.max": "3000000"}),
        ("0::/slurm/job/step", {"slurm/job/step/memory.max": "max", "slurm/memory.max": "3000000"}),
        ("5:cpu:/a\n4:memory:/docker/a", {"memory/memory.limit_in_bytes": "3000000"}),
    ],
    ids=["Docker", "Slurm", "version 1"],
)
def test_a_containers_memory_limit_counts(own, limits, tmp_path, monkeypatch):
    for name, text in {"own": own, **limits}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(machine, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(machine, "_GROUPS", tmp_path)
    monkeypatch.setattr(machine, "host_bytes", machine.host_bytes.__wrapped__)
    assert machine.host_bytes() == 3_000_000
    with pytest.raises(ValueError, match="too large for memory"):
        ucb(runs=10**5)


def test_a_result_too_large_for_the_device_needs_no_cpu_backend(monkeypatch):
    def only_cuda(backend=None):
        raise RuntimeError(f"Unknown backend {backend}")

    expected = ucb()
    monkeypatch.setattr(machine, "free_bytes", lambda device: 1000)
    monkeypatch.setattr(jax, "devices", only_cuda)
    np.testing.assert_array_equal(ucb().mean_regret, expected.mean_regret)


@pytest.mark.parametrize(("in_use", "free"), [(0, 2**33), (10**9, 2**33), (11 * 10**9, 2**29)])
def test_memory_in_use_on_a_card_is_not_free(in_use, free):
    stats = {"bytes_limit": 12 * 10**9, "bytes_in_use": in_use}
    assert machine.free_bytes(SimpleNamespace(memory_stats=lambda: stats)) == free


def test_a_bar_is_drawn_in_a_notebook_and_not_into_a_file(monkeypatch):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    assert progress_bar(True, file=io.StringIO()).disable
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    assert not progress_bar(True, file=io.StringIO()).disable
    assert progress_bar(False, file=io.StringIO()).disable


@pytest.mark.slow
def test_a_traced_first_run_out_of_range_is_not_valid():
    valid = jax.jit(lambda first: ucb(first_run=first).valid)
    assert valid(3).all() and not valid(-1).any() and not valid(2**31 - 10).any()
