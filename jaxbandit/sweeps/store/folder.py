"""A folder of finished cells, and of the sweeps that asked for them.

A file appears whole or not at all, is never changed, and has its checksum in its name. So
processes share a store without locks.
"""

import contextlib
import hashlib
import io
import json
import os
import re
import warnings
from collections.abc import Iterator, Set
from pathlib import Path
from typing import Any

import numpy as np

from jaxbandit.core.system import write_whole
from jaxbandit.sweeps.block import KEY, Block
from jaxbandit.sweeps.cells import Cells
from jaxbandit.sweeps.dataset import Collector
from jaxbandit.sweeps.store import netcdf
from jaxbandit.sweeps.store.drive import require_mounted
from jaxbandit.sweeps.store.outdated import add_earlier

_CHECKSUM_LENGTH = 24
_CELLS = re.compile(rf"cells-(?P<checksum>[0-9a-f]{{{_CHECKSUM_LENGTH}}})\.nc")
_SWEEP = re.compile(rf"sweep-(?P<number>\d+)-(?P<checksum>[0-9a-f]{{{_CHECKSUM_LENGTH}}})\.json")


class Store:
    def __init__(self, path: Any) -> None:
        if not isinstance(path, str | os.PathLike) or path == "":
            raise TypeError(f"store must be the path of a folder, got {path!r}")
        self.path = Path(path).expanduser().absolute()
        require_mounted(self.path)
        if self.path.exists() and not self.path.is_dir():
            raise NotADirectoryError(f"store must be a folder, but {self.path} is a file")
        self._unsaved: list[tuple[str, bytes]] = []
        self._keys: dict[re.Match, np.ndarray] = {}  # of the files that `fill` has opened

    def fill(self, collector: Collector, cells: Cells | None = None) -> None:
        """Give the collector every stored cell that it wants.

        A sweep, which gives its `cells`, sets damaged files aside and takes no outdated cell.
        """
        earlier = []
        for match in self._files(_CELLS):
            if collector.done.all():
                return
            path = self.path / match.string
            try:
                with path.open("rb") as stream:
                    found = _read(collector, stream, match["checksum"])
                if found is None:
                    _warn(f"{path} is damaged, so its cells count as not yet computed")
                    if cells is not None:
                        path.replace(path.with_suffix(".damaged"))
                    continue
            except FileNotFoundError:
                continue  # another process has set it aside
            (self._keys[match], _, is_current), block = found
            if block is not None and is_current:
                collector.add(block)
            elif block is not None:
                earlier.append(block)
        for block in earlier:  # last, since a cell that was computed again has the same key
            add_earlier(block, collector, cells)

    def notes(self, wanted: Set[bytes]) -> Iterator[tuple[list[bytes], dict[str, Any]]]:
        """After `fill`: the keys and the notes of each sound file that has one of these keys."""
        for match, keys in self._keys.items():
            if wanted and not wanted.isdisjoint(keys.tolist()):
                with contextlib.suppress(FileNotFoundError):
                    content = (self.path / match.string).read_bytes()
                    if _checksum(content) == match["checksum"]:
                        yield keys.tolist(), netcdf.read_notes(content)

    def save(self, block: Block, notes: dict[str, Any]) -> None:
        """A block that cannot be written waits in memory, and is tried again with the next."""
        content = netcdf.encode(block, notes)
        self._unsaved.append((f"cells-{_checksum(content)}.nc", content))
        was_failing = len(self._unsaved) > 1
        error = self._flush()
        if error and not was_failing:
            _warn(f"cannot write to the store ({error}): the sweep goes on, and will try again")

    def close(self) -> None:
        error = self._flush()
        if error:
            _warn(
                f"{len(self._unsaved)} files could not be written to {self.path} ({error}): their "
                "cells are in this result only"
            )

    def note_sweep(self, description: dict[str, Any], keys: np.ndarray) -> None:
        """Make this sweep the latest, so that it can be loaded without the code that made it."""
        version = {"format_version": netcdf.FORMAT_VERSION}
        content = json.dumps({**version, **description, "keys": keys.tobytes().decode()}).encode()
        checksum, number = _checksum(content), 1
        for latest in self.sweeps()[-1:]:
            is_whole = self.collector(latest) is not None
            if is_whole and latest["checksum"] == checksum:
                return
            number = int(latest["number"]) + (latest["checksum"] != checksum)
        self._write(f"sweep-{number:04}-{checksum}.json", content)

    def sweeps(self) -> list[re.Match]:
        """Oldest first. A sweep that was run again counts from its last run."""
        newest_first = sorted(self._files(_SWEEP), key=lambda match: int(match["number"]))[::-1]
        distinct: dict[str, re.Match] = {}
        for match in newest_first:
            distinct.setdefault(match["checksum"], match)
        return list(distinct.values())[::-1]

    def collector(self, sweep: re.Match) -> Collector | None:
        """An empty result for one of `sweeps()`; None if its file is damaged."""
        path = self.path / sweep.string
        content = path.read_bytes()
        try:
            description = json.loads(content)
            version = description["format_version"]
        except (ValueError, KeyError, TypeError):
            return None
        netcdf.require_known_format(version, str(path))
        if _checksum(content) != sweep["checksum"]:
            return None
        return Collector(description, np.frombuffer(description.pop("keys").encode(), KEY))

    def _files(self, pattern: re.Pattern) -> list[re.Match]:
        names = sorted(os.listdir(self.path)) if self.path.exists() else []
        return [match for match in map(pattern.fullmatch, names) if match]

    def _flush(self) -> OSError | None:
        try:
            while self._unsaved:
                self._write(*self._unsaved[0])
                del self._unsaved[0]
        except OSError as error:
            return error
        return None

    def _write(self, name: str, content: bytes) -> None:
        require_mounted(self.path)  # it may have gone since
        self.path.mkdir(parents=True, exist_ok=True)
        write_whole(self.path / name, content)


def _read(
    collector: Collector, stream: io.BufferedReader, checksum: str
) -> tuple[netcdf.Header, Block | None] | None:
    """A file's header, and its cells if the collector wants any. None if it is damaged."""

    def is_whole() -> bool:
        stream.seek(0)
        return hashlib.file_digest(stream, "sha256").hexdigest().startswith(checksum)

    try:
        header = netcdf.read_header(stream)
    except netcdf.NewerFormat:
        raise
    except Exception:
        # HDF5 fails in many ways. If the bytes are the ones written, the fault lies elsewhere.
        if is_whole():
            raise
        return None
    if not collector.wants(header.keys) or (collector.keep_runs and not header.has_runs):
        return header, None
    if not is_whole():
        return None
    return header, netcdf.decode(stream, header.keys, collector.keep_runs)


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_CHECKSUM_LENGTH]


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=4)
