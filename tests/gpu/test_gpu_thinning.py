"""The PTX of leaps by thinning gives exactly the SIMD kernel's runs."""

import numpy as np
import pytest
from gpu.mock_driver import mock_gpu

import jaxbandit as jb


@pytest.mark.slow
@pytest.mark.parametrize(
    "policy", [jb.Thompson(), jb.Potential(0.8)], ids=["thompson", "potential"]
)
def test_the_ptx_leaps_as_the_simd_kernel_does(policy):
    def play():
        options = {"horizon": 10**18, "runs": 5, "engine": "fused", "progress": False}
        return jb.simulate(jb.Bernoulli([0.2, 0.8]), policy, record=3, **options)

    expected = play()
    with mock_gpu() as driver:
        found = play()
    assert driver.launches and expected.leapt and expected.valid.all()
    np.testing.assert_array_equal(found.regret, expected.regret)
