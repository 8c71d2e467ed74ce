"""Machines on which LLVM could abort the process are recognised before it is asked to compile."""

import ctypes
import re
from types import SimpleNamespace

import llvmlite.binding as llvm
import numpy as np
import pytest

from jaxbandit import fused
from jaxbandit.fused import host


@pytest.fixture(autouse=True)
def _asked_afresh():
    fused.host_trouble.cache_clear()
    yield
    fused.host_trouble.cache_clear()


def pretend(monkeypatch, name, machine, bits=64):
    monkeypatch.setattr(host, "sys", SimpleNamespace(platform=name, maxsize=2 ** (bits - 1) - 1))
    monkeypatch.setattr(host, "platform", SimpleNamespace(machine=lambda: machine))


@pytest.mark.parametrize(
    ("host", "tested", "trouble"),
    [
        (("linux", "x86_64"), True, None),
        (("linux", "aarch64"), False, None),
        (("darwin", "arm64"), False, None),
        (("linux", "ppc64le"), False, "64-bit linux on ppc64le"),
        (("win32", "ARM64"), False, "64-bit win32 on ARM64"),
        (("win32", "AMD64", 32), False, "32-bit win32 on AMD64"),
    ],
)
def test_which_hosts_are_tested_and_which_are_safe(monkeypatch, host, tested, trouble):
    pretend(monkeypatch, *host)
    assert fused.host_is_tested() == tested
    assert trouble in fused.host_trouble() if trouble else fused.host_trouble() is None


def test_windows_needs_its_stack_probe_and_elf_objects(monkeypatch):
    pretend(monkeypatch, "win32", "AMD64")
    assert host._code_model()["codemodel"] == "jitdefault"
    assert "__chkstk" in fused.host_trouble()
    monkeypatch.setattr(ctypes, "CDLL", lambda name: {"__chkstk": ctypes.c_void_p(4096)})
    fused.host_trouble.cache_clear()
    assert fused.host_trouble() is None
    assert llvm.address_of_symbol("__chkstk") == 4096


def count_to(end):
    return fused.repeat(lambda x, _: x + 7, lambda x, _: x < end, np.zeros(3), (), target="cpu")


def test_the_code_model_of_windows_runs_here_too(monkeypatch):
    with monkeypatch.context() as patch:
        pretend(patch, "win32", "AMD64")
        model = host._code_model()
    monkeypatch.setattr(host, "_code_model", lambda: model)
    assert count_to(71.5).tolist() == [77] * 3


def test_a_kernel_for_arm_flushes_denormals_and_restores_the_mode():
    source = host._ARM_KERNEL.format(parameters="i64 %runs") + "declare void @work(i64)\n"
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple("aarch64-linux-gnu").create_target_machine()
    text = machine.emit_assembly(llvm.parse_assembly(source + "attributes #0 = { nounwind }"))
    # Bit 24 of the control register is FZ.
    assert re.search(
        r"mrs\s+(x\d+), FPCR.*#0x1000000.*msr\s+FPCR.*work.*msr\s+FPCR, \1", text, re.S
    )


def test_nothing_is_compiled_where_memory_cannot_be_executed(monkeypatch):
    def refuse():
        raise OSError(13, "cannot allocate executable memory")

    monkeypatch.setattr(llvm, "check_jit_execution", refuse)
    with pytest.raises(fused.Unsupported, match="execute memory"):
        count_to(72.5)
