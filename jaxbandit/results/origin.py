"""What a result remembers of the call that made it."""

from typing import Any, NamedTuple

import numpy as np

from jaxbandit.core.arrays import AnyArray, float_dtype, namespace
from jaxbandit.engine.batch import Batch
from jaxbandit.families.bounded import Bounded
from jaxbandit.policies.player import histogram_grid

_POLICY_BYTES = 512


class Origin(NamedTuple):
    """The seed and the policy, as arrays, so that they are no part of the pytree's structure."""

    streams: AnyArray  # [*batch, 4]: the seed's two halves, the instance's place, the first run
    policy: AnyArray  # the bytes of its repr
    grid: AnyArray  # [3]: the ends and the bins of the policy's one histogram, or else zeros

    def attributes(self) -> dict[str, Any]:
        """Under an outer vmap they are the first call's."""
        high, low, _, first_run = np.ravel(self.streams)[:4].tolist()
        text = np.ravel(self.policy)[:_POLICY_BYTES].tobytes().decode(errors="ignore").rstrip("\0")
        return {"seed": [high, low] if high else low, "first_run": first_run, "policy": text}

    @property
    def family(self) -> Bounded | None:
        """That of the policy's histogram, under which data have their bounds."""
        (low, high, bins), *others = np.unique(np.reshape(self.grid, (-1, 3)), axis=0).tolist()
        return Bounded(low, high, int(bins)) if bins and not others else None

    def shares_noise(self) -> AnyArray:
        """Of a pooled result. If any instances share their noise, the first is among them."""
        streams = namespace(self.streams).asarray(self.streams)
        return (streams[..., 1:, :] == streams[..., :1, :]).all(-1).any()


def origin(policy: Any, batch: Batch) -> Origin:
    text = repr(policy).encode(errors="replace")[:_POLICY_BYTES].ljust(_POLICY_BYTES, b"\0")
    parts = (*batch.seed, batch.places, batch.first_run)
    xp = namespace(parts)
    streams = xp.broadcast_arrays(*(xp.asarray(part).astype(np.uint32) for part in parts))
    grid = histogram_grid(policy)
    ends = (0, 0, 0) if grid is None or any(map(np.ndim, grid)) else grid
    ends = namespace(ends).array(ends, float_dtype())
    return Origin(xp.stack(streams, -1), np.frombuffer(text, np.uint8), ends)
