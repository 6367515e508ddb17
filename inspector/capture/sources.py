"""Whose code a file is, and how a report names its lines without giving away a path."""

import enum
import linecache
import os
import sys
import sysconfig
import traceback
from functools import cache
from pathlib import Path, PurePath

import torch

from inspector.graph.model import Source

_PACKAGE = Path(__file__).parents[1]
_INTERNAL = (f"{Path(torch.__file__).parent}{os.sep}", f"{_PACKAGE}{os.sep}")
_EXAMPLES = str(_PACKAGE / "examples.py")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_INSTALL_FOLDERS = ("site-packages", "dist-packages")


class Role(enum.Enum):
    INTERNAL = enum.auto()
    """torch and this package: never a source."""
    LIBRARY = enum.auto()
    USER = enum.auto()


@cache
def role_of(filename: str) -> Role:
    if filename == _EXAMPLES:
        return Role.USER
    if filename.startswith((*_INTERNAL, "<frozen ")):
        return Role.INTERNAL
    is_library = _installed_name(PurePath(filename)) or filename.startswith(_STANDARD_LIBRARY)
    is_generated = filename.startswith("<eval_with_key>")
    return Role.LIBRARY if is_library or is_generated else Role.USER


class Sources:
    """Makes one `Source` for each distinct line."""

    def __init__(self) -> None:
        self._sources: dict[tuple[str, int, str, int], Source] = {}
        self._names: dict[str, str] = {}

    def at(self, filename: str, line: int, function: str, caller: Source | None = None) -> Source:
        key = (filename, line, function, id(caller))
        source = self._sources.get(key)
        if source is None:
            if filename not in self._names:
                linecache.checkcache(filename)
                self._names[filename] = _display_name(filename).encode(errors="replace").decode()
            text = linecache.getline(filename, line).strip()
            source = Source(self._names[filename], line, text, function, caller)
            self._sources[key] = source
        return source


def line_of(error: BaseException) -> str:
    """The innermost line outside torch that an exception passed through."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        code = frame.f_code
        if role_of(code.co_filename) is not Role.INTERNAL and code.co_name != "__exit__":
            source = Sources().at(code.co_filename, line, code.co_name)
            return f"{source} ({source.text})"
    return "the model"


def _display_name(filename: str) -> str:
    if filename.startswith("<"):
        return filename.partition(" from ")[0]
    if cell := _cell_name(filename):
        return cell
    path = Path(os.path.abspath(filename))
    if installed := _installed_name(path):
        return installed
    for root in (Path.cwd(), _PACKAGE.parent):
        if path.is_relative_to(root) and root != root.parent:
            return path.relative_to(root).as_posix()
    return path.name


def _installed_name(path: PurePath) -> str | None:
    for index, part in reversed(list(enumerate(path.parts))):
        if part in _INSTALL_FOLDERS:
            return "/".join(path.parts[index + 1 :])
    return None


def _cell_name(filename: str) -> str | None:
    """ "In[3]" for the temporary file that a kernel compiles a cell from."""
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    label = shell.compile.format_code_name(filename) if shell else None
    return label[1] if label else None
