"""Reading and writing reports on disk. A write that fails leaves the old file whole."""

import os
import secrets
import shutil
from collections.abc import Collection
from pathlib import Path

from inspector.errors import InspectorError, TargetError
from inspector.graph import json_format
from inspector.graph.findings import Findings
from inspector.graph.model import Graph

PathLike = str | os.PathLike[str]


def read(path: PathLike) -> tuple[Graph, Findings]:
    file, name = _as_path(path), f"'{path}'"
    try:
        with file.open("rb") as stream:
            json_format.check_size(file.stat().st_size, name)
            data = stream.read(json_format.MAX_BYTES + 1)  # A pipe has no size to check.
    except OSError as error:
        raise InspectorError(f"Cannot read {name}: {error.strerror}.") from error
    json_format.check_size(len(data), name)
    return json_format.decode(data, name)


def write(path: PathLike, content: str | bytes) -> Path:
    file = _as_path(path)
    try:
        # Through a link to the file behind it, so that the link stays one.
        _replace(Path(os.path.realpath(file)), content)
    except OSError as error:
        raise InspectorError(f"Cannot write '{path}': {error.strerror}.") from error
    return file


def check_destination(path: PathLike, suffixes: Collection[str]) -> str:
    """The path's suffix in lower case, if it is one of these and the path may be written."""
    file = _as_path(path)
    if file.suffix.lower() not in suffixes:
        raise InspectorError(
            f"Cannot tell which format to write to '{path}':"
            f" end the name with one of {', '.join(suffixes)}."
        )
    if os.path.exists(file) and not (file.is_file() and os.access(file, os.W_OK)):
        cause = "it is read-only" if file.is_file() else "it is a folder or a device"
        raise InspectorError(f"Cannot write '{path}', because {cause}: choose another name.")
    return file.suffix.lower()


def _as_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TargetError(
            f"Expected a path such as 'step.json', not a value of type {type(path).__name__}."
        )
    return Path(os.path.expanduser(path))


def _replace(file: Path, content: str | bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as stream:
            if file.exists():
                shutil.copymode(file, draft)
            stream.write(content.encode() if isinstance(content, str) else content)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
