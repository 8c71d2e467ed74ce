"""The real PTX of each kind of primitive gives the SIMD kernel's numbers."""

import jax
import numpy as np
import pytest
from fused_cases import CASES
from fused_harness import assert_same, evaluate
from gpu.mock_driver import mock_gpu

from jaxbandit.core.platforms import enable_x64


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_ptx_computes_what_the_simd_kernel_does(name):
    case = CASES[name]
    with enable_x64(case.x64), mock_gpu() as driver:
        found = jax.device_get(evaluate(case.function, *case.arguments, target="cuda"))
        expected = evaluate(case.function, *case.arguments)
    # A GPU keeps the subnormal doubles that XLA's CPU threads flush.
    assert_same(found, expected, tolerance=np.finfo(np.float64).tiny)
    assert driver.launches
