"""The seed and the policy that gave a result."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxbandit.core.arrays import namespace
from jaxbandit.engine.batch import Batch

_TEXT_BYTES = 512


class Origin(NamedTuple):
    """Arrays, so that the seed and the policy are no part of the pytree's structure."""

    # [*batch, 4]: what decides an instance's noise. The seed's two words, the place, the first run.
    streams: Array
    text: Array
    unused: Any = None  # pickles of earlier releases have a third field

    @property
    def seed(self) -> int | list[int]:
        """An integer seed, or a key's two words. Under an outer vmap it is the first call's."""
        high, low = np.ravel(self.streams)[:2].tolist()
        return [high, low] if high else low

    @property
    def first_run(self) -> int:
        return int(np.ravel(self.streams)[3])

    @property
    def policy(self) -> str:
        """Its repr."""
        return np.ravel(self.text)[:_TEXT_BYTES].tobytes().decode(errors="ignore").rstrip("\0")


def origin(policy: Any, batch: Batch) -> Origin:
    text = repr(policy).encode(errors="replace")[:_TEXT_BYTES].ljust(_TEXT_BYTES, b"\0")
    parts = (*batch.seed, batch.places, batch.first_run)
    xp = namespace(parts)
    words = xp.broadcast_arrays(*(xp.asarray(part).astype(np.uint32) for part in parts))
    return Origin(xp.stack(words, -1), np.frombuffer(text, np.uint8))
