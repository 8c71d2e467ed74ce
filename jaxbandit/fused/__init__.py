"""A compiler from a JAX loop body to one native loop: SIMD lanes on CPU, threads on GPU."""

from .api import check, each, kernels_in, ptx, repeat
from .graph import Unsupported
from .host import host_is_tested, host_trouble

__all__ = [
    "Unsupported",
    "check",
    "each",
    "host_is_tested",
    "host_trouble",
    "kernels_in",
    "ptx",
    "repeat",
]
