"""Leaving out work that a round does not need."""

from collections.abc import Callable
from typing import TypeVar

import jax
from jax import Array

from jaxbandit.core.platforms import in_kernel

T = TypeVar("T")


def unless_needless(is_needed: Callable[[], Array], work: Callable[[], T], otherwise: T) -> T:
    """`work()`, for which `otherwise` must serve as well where it is not needed.

    Only a fused kernel can jump over it. XLA would pay for both the test and the work.
    """
    return jax.lax.cond(is_needed(), work, lambda: otherwise) if in_kernel.value else work()
