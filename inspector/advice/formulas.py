"""Backward formulas, from the `derivatives.yaml` that ships with the installed torch.

A YAML parser takes longer over that file than the whole analysis may. Its layout is regular, so
it is cut into entries, and only those that a graph needs are read.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path

_NODE_NAME = re.compile(r"(\w+Backward)(Autograd[A-Za-z]+)?(\d+)(?:_copy)?")
_OP_NAME = re.compile(r"\w+")
_COMMENT = re.compile(r"(^|\s)#.*", re.MULTILINE)
_KEY = re.compile(r"^ {2}(?: {2}){0,2}(\w+(?:, \w+)*):(?=\s)", re.MULTILINE)
_ARGUMENT = re.compile(r" (\w+)(?==|,|$)")


def formulas(node_names: Iterable[str]) -> dict[str, str]:
    return {name: text for name in node_names if (text := formula(name))}


@cache
def formula(node_name: str) -> str | None:
    """One line for each gradient: "self: gather_backward(grad, self, dim, index, sparse_grad)"."""
    match = _NODE_NAME.fullmatch(node_name)
    if match is None:
        return None
    prefix, dispatch, number = match[1], match[2] or "Default", int(match[3])
    # torch numbers an op's nodes in the file's order, skipping overloads that have no gradient.
    overloads = [
        "\n".join(lines)
        for entry in _entries().get(prefix, ())
        if (lines := list(_gradients(entry, dispatch)))
    ]
    return overloads[number] if number < len(overloads) else None


def shape_only_form(text: str, slots: Iterable[str]) -> str:
    """The formula as it would have to read for torch to save only the sizes of these slots."""
    for slot in slots:
        for pattern, replacement in (
            # torch saves whatever argument a formula spells, even as the name of a function.
            (rf"at::{slot}\(grad\)", f"at::view_as_real(grad).select(-1, {int(slot == 'imag')})"),
            (rf"(expand|reshape)_as\({slot}\)", rf"\1_symint({slot}.sym_sizes())"),
            (rf"\b{slot}\.sym_size\((\w+\.back\(\))\)", rf"{slot}.sym_sizes()[\1]"),
            (rf"(?<=, ){slot}(?=[,)])", f"zeros_like({slot})"),
        ):
            text = re.sub(pattern, replacement, text)
    return text


@cache
def _entries() -> dict[str, list[str]]:
    """The file's entries, by the prefix of their nodes' names. Empty where torch is missing."""
    entries = defaultdict(list)
    if (package := find_spec("torchgen")) and package.origin:
        path = Path(package.origin).parent / "packaged" / "autograd" / "derivatives.yaml"
        for entry in path.read_text(encoding="utf-8").split("\n- name: ")[1:]:
            words = _OP_NAME.findall(entry, 0, entry.index("("))[0].title().replace("_", "")
            entries[f"{words}Backward".replace("ForwardBackward", "Backward")].append(entry)
    return entries


def _gradients(entry: str, dispatch: str) -> Iterator[str]:
    signature, _, body = _COMMENT.sub("", entry).partition("\n")
    arguments = _ARGUMENT.findall(signature.rpartition(") -> ")[0])
    _, *parts = _KEY.split(f"{body}\n")
    section = "Default"
    for key, value in zip(parts[::2], parts[1::2], strict=True):
        text = " ".join(value.split()).strip("\"'")
        if not text:
            section = key
        elif (
            section == dispatch and key.split(",")[0] in arguments and text != "non_differentiable"
        ):
            yield f"{key}: {text}"
