"""Where a command's results go: the terminal, a CSV file and a picture."""

import csv
import io
import json
import math
import os
import uuid
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxbandit as jb
from jaxbandit.core.records import Record
from jaxbandit.core.system import write_whole
from jaxbandit.sweeps.request import noting, require_mounted

_PICTURE_ENDINGS = (".png", ".pdf", ".svg", ".eps", ".jpg", ".jpeg", ".tif", ".tiff", ".webp")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class Output:
    """Made before any work, so that a file that cannot or must not be written costs no time."""

    def __init__(self, flags: dict[str, Any]) -> None:
        if "curves" in flags and "csv" not in flags:
            raise ValueError("--curves needs --csv FILE")
        self._as_json, self._files = "json" in flags, dict[str, Path]()
        for name, endings in (("plot", _PICTURE_ENDINGS), ("csv", (".csv",))):
            if name in flags:
                path = _writable(f"--{name}", Path(flags[name]).expanduser(), endings)
                self.protect(f"the output of --{name}", [path])
                self._files[name] = path

    def protect(self, title: str, paths: Iterable[Path]) -> None:
        """Refuse to write over these files, which the command needs."""
        for path in paths:
            for name, output in self._files.items():
                is_same = output.exists() and path.exists() and output.samefile(path)
                # By name too, for a file or a folder that is yet to be made.
                if is_same or Path(os.path.realpath(path)).is_relative_to(os.path.realpath(output)):
                    raise ValueError(
                        f"--{name} {output} would overwrite {title} {path}: choose another name"
                    )

    def deliver(self, text: str, document: Mapping, rows: Iterable[Mapping], draw: Any) -> None:
        """The terminal comes first, so that a full disk does not take the numbers with it."""
        if self._as_json:
            versions = {"jaxbandit_version": jb.__version__, "jax_version": jax.__version__}
            document = {**versions, "stream_version": jb.STREAM_VERSION, **document}
            text = json.dumps(plain(document), allow_nan=False)
        try:
            print(text, flush=True)
        finally:  # and a closed pipe does not take the files
            for name, path in sorted(self._files.items()):
                with noting(f"--{name} {path}"):
                    write_whole(path, _csv(rows) if name == "csv" else _picture(draw, path.suffix))


def plain(value: Any) -> Any:
    """Python's own types, with None for NaN and infinity. A float32 0.1 becomes 0.1."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, Record):
        return repr(value)
    if isinstance(value, jax.Array | np.ndarray):
        value = np.asarray(value)[()]
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        typed: Any = value.astype(str).astype(float).astype(object)
        typed[~np.isfinite(value)] = None
        return typed.tolist()
    if isinstance(value, list | tuple | np.ndarray):
        return [plain(item) for item in value]
    if isinstance(value, float | np.floating):
        return float(str(value)) if math.isfinite(value) else None
    return value.item() if isinstance(value, np.generic) else value


def _writable(flag: str, path: Path, endings: tuple[str, ...]) -> Path:
    if path.suffix.lower() not in endings:
        raise ValueError(f"{flag} {path}: the name must end in {', '.join(endings)}")
    try:
        require_mounted(path)
        if not path.parent.is_dir():
            raise ValueError(f"{flag} {path}: there is no folder {path.parent}")
        # Neither leaves a trace, nor touches what is there.
        if path.is_file() or not path.exists():
            # Not tempfile, which on Windows takes a refusal for a name in use, and tries again.
            probe = path.resolve().with_name(f".{uuid.uuid4().hex}.tmp")
            probe.touch(exist_ok=False)
            probe.unlink()
        if path.exists():
            path.open("ab").close()
        return path
    except OSError as error:
        raise ValueError(f"{flag} {path} cannot be written: {error.strerror}") from None


def _csv(rows: Iterable[Mapping]) -> bytes:
    file = io.StringIO(newline="")
    writer, flat = csv.writer(file), [plain(_flat(row)) for row in rows]
    header = list(dict.fromkeys(key for row in flat for key in row))  # arms' names may differ
    writer.writerow(map(_inert, header))
    writer.writerows([_inert(row.get(key)) for key in header] for row in flat)
    return file.getvalue().encode()


def _flat(row: Mapping) -> dict[str, Any]:
    """Nested numbers get columns of their own, and arrays are left to JSON."""
    return {
        f"{key}_{name}" if name else key: item
        for key, value in row.items()
        for name, item in (value if isinstance(value, Mapping) else {"": value}).items()
        if np.ndim(item) == 0
    }


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text such as =A1 as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def _picture(draw: Callable[..., Any], ending: str) -> bytes:
    from matplotlib.figure import Figure  # slow to load

    figure, file = Figure(figsize=(8, 5), dpi=150, layout="constrained"), io.BytesIO()
    draw(ax=figure.subplots())
    figure.savefig(file, format=ending.removeprefix(".").lower())
    return file.getvalue()
