"""Writing files whole, and noticing a fork. Nothing here imports JAX."""

import contextlib
import os
import shutil
import uuid
from pathlib import Path


def write_whole(path: Path, content: bytes) -> None:
    """After a full disk or a kill, the path still holds what it held."""
    path = path.resolve()  # a link stays one
    if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        path.write_bytes(content)
        return
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        with contextlib.suppress(OSError):  # the file is new, or its disk keeps no modes
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


_home: int | None = None  # the process in which JAX is known to have started


def require_own_jax() -> None:
    """A child that is forked after JAX has started inherits none of its threads."""
    global _home
    _home = _home or os.getpid()
    if _home != os.getpid():
        raise RuntimeError(
            "this process was forked from one that had already started JAX, so it would hang: "
            'start workers with multiprocessing.get_context("spawn"). One call of jaxbandit '
            "already uses every core"
        )


def _before_fork() -> None:
    """JAX may have started without jaxbandit. Only the names of its threads tell."""
    global _home
    for name in Path("/proc/self/task").glob("*/comm"):
        with contextlib.suppress(OSError):  # the thread has ended
            if _home is None and name.read_bytes().startswith(b"tf_XLA"):
                _home = os.getpid()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)
