"""Which module is which, after a layer was inserted into or removed from a numbered list."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import takewhile
from operator import eq

from inspector.graph.model import Graph


@dataclass
class _Module:
    path: str
    type: str = ""
    parameter_bytes: int = 0
    children: dict[str, _Module] = field(default_factory=dict)

    def lineage(self, path: str) -> list[_Module]:
        """This module and those down to the one at `path`, which are made where missing."""
        modules = [self]
        for name in path.split(".") if path else ():
            parent = modules[-1]
            if name not in parent.children:
                parent.children[name] = _Module(f"{parent.path}.{name}" if parent.path else name)
            modules.append(parent.children[name])
        return modules

    def numbered(self) -> list[_Module]:
        numbers = sorted(filter(str.isdecimal, self.children), key=lambda name: (len(name), name))
        return [self.children[number] for number in numbers]


def new_paths(before: Graph, after: Graph) -> dict[str, str]:
    """The path in `after` of each module of `before` that is still there."""
    pairs = [(_tree(before), _tree(after))]
    for old, new in pairs:
        lists = old.numbered(), new.numbered()
        # Types are unknown inside a compiled region, and there the numbers are all there is.
        is_typed = all(any(module.type for module in modules) for modules in lists)
        pairs += _aligned(*lists) if is_typed else ()
        pairs += [
            (child, new.children[name])
            for name, child in old.children.items()
            if name in new.children and not (is_typed and name.isdecimal())
        ]
    return {old.path: new.path for old, new in pairs}


def _tree(graph: Graph) -> _Module:
    top = _Module("")
    for path, kind in {call.path: call.type for call in graph.module_calls}.items():
        top.lineage(path)[-1].type = kind
    for path in {storage.module for storage in graph.storages}:
        top.lineage(path)
    for parameter in graph.parameters:
        for owner in top.lineage(parameter.name.rpartition(".")[0]):
            owner.parameter_bytes += parameter.nbytes
    return top


def _aligned(old: list[_Module], new: list[_Module]) -> Iterator[tuple[_Module, _Module]]:
    if [module.type for module in old] == [module.type for module in new]:
        yield from zip(old, new, strict=True)
        return
    a, b = ([f"{m.type} {m.parameter_bytes}" for m in modules] for modules in (old, new))
    # Stacks repeat themselves, which misleads difflib. Equal ends are settled without it.
    head = _shared_start(a, b)
    tail = _shared_start(a[head:][::-1], b[head:][::-1])
    yield from zip(old[:head], new[:head], strict=True)
    yield from zip(old[len(a) - tail :], new[len(b) - tail :], strict=True)
    middle = SequenceMatcher(None, a[head : len(a) - tail], b[head : len(b) - tail])
    for _, i, i_end, j, j_end in middle.get_opcodes():
        pairs = zip(old[head + i : head + i_end], new[head + j : head + j_end], strict=False)
        yield from ((first, second) for first, second in pairs if first.type == second.type)


def _shared_start(a: Sequence[str], b: Sequence[str]) -> int:
    return sum(takewhile(bool, map(eq, a, b)))
