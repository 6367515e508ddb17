"""Small pieces of wording that the text formats share. Our own words stay within ASCII."""

import re

from inspector.graph.kept import Tensor
from inspector.graph.model import Shape, Source

# What would move a cursor, reorder a line or make XML invalid.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """One line, with control characters spelled as escapes."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def printable_lines(text: str) -> list[str]:
    return [printable(line.expandtabs(4)) for line in text.rstrip().split("\n")]


def shorten(text: str, limit: int) -> str:
    """Cut from the middle, since both ends of a path or a line say something."""
    if len(text) <= limit:
        return text
    end = (limit - 3) // 2
    return f"{text[: limit - 3 - end]}...{text[len(text) - end :]}"


def shape_text(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "scalar"


def tensor_text(tensor: Tensor) -> str:
    return f"{shape_text(tensor.shape)} {tensor.dtype}"


def place(source: Source | None) -> str:
    return str(source) if source else ""


def module_name(path: str) -> str:
    return path or "(top)"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
