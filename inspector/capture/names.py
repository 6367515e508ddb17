"""Dotted names for the modules, parameters and buffers that a run used.

A run may call several top modules, or parts of one that it never calls itself. The module that
owns most of what was used gives the plain names, and the others are prefixed with their class.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from torch import Tensor, nn
from torch.jit import ScriptModule

from inspector.capture.ledger import Note
from inspector.capture.notes import Notes
from inspector.capture.parallel import gathered_parameters
from inspector.capture.tensors import own_bytes
from inspector.graph.model import Kind, ModuleCall, Parameter

_COMPILED = "_orig_mod"
_FLAG = re.compile(r"checkpointing|checkpoint_act|(^|grad\w*_|act\w*_|use_|with_)checkpoints?$")


class Named(NamedTuple):
    name: str
    kind: Kind


class Names:
    def __init__(self, notes: Notes, model: nn.Module | None, leaves: set[int]) -> None:
        """`leaves` are the storages whose gradient the graph accumulates."""
        self._notes, self._leaves = notes, leaves
        self.paths: dict[int, str] = {}
        self.storages: dict[int, Named] = {}
        self.parameters: list[Parameter] = []
        self._tensors: set[int] = set()
        self._gathered: dict[int, Tensor] = {}
        self._prefixes: Counter[str] = Counter()
        self.top = model
        if model is not None:
            self._add(model)
        for root in self._other_roots():
            self._add(root)

    def module_calls(self) -> tuple[ModuleCall, ...]:
        calls: list[ModuleCall] = []
        flags: dict[int, bool] = {}
        for visit in self._notes.visits:
            module, parent = visit.module, visit.scope.module_call
            path = self.paths.get(id(module))
            if path is None:
                # Made on the spot, or kept where its caller does not register it.
                path = join(calls[parent].path if parent is not None else "", class_name(module))
            if id(module) not in flags:
                flags[id(module)] = _wants_checkpointing(module)
            state = visit.scope.source, visit.training, flags[id(module)]
            name = type(module).__name__
            calls.append(ModuleCall(len(calls), path, name, parent, visit.inputs, *state))
        return tuple(calls)

    def _add(self, root: nn.Module) -> None:
        prefix = ""
        if self.paths:
            name = class_name(root)
            self._prefixes[name] += 1
            prefix = name if self._prefixes[name] == 1 else f"{name}_{self._prefixes[name]}"
        elif self.top is None:
            self.top = root
        for path, module in root.named_modules(prefix=prefix):
            self._gathered |= gathered_parameters(module)
            if id(module) not in self.paths:
                if _COMPILED in path:
                    path = ".".join(part for part in path.split(".") if part != _COMPILED)
                self.paths[id(module)] = path
                self._add_tensors(path, module._parameters.items(), "parameter")
                self._add_tensors(path, module._buffers.items(), "buffer")

    def _add_tensors(
        self, path: str, tensors: Iterable[tuple[str, Tensor | None]], kind: Kind
    ) -> None:
        for key, tensor in tensors:
            if tensor is None or id(tensor) in self._tensors:
                continue
            self._tensors.add(id(tensor))
            name = join(path, key)
            in_use = self._gathered.get(id(tensor), tensor)
            used = [note.id for note in self._notes.ledger.find_all(in_use)]
            for storage in used:
                self.storages.setdefault(storage, Named(name, kind))
            if kind == "parameter":
                nbytes = own_bytes([tensor])
                reached = not self._leaves.isdisjoint(used)
                storage_id, model = used[0] if used else None, self._prefixes.total()
                self.parameters.append(
                    Parameter(name, nbytes, tensor.requires_grad, storage_id, reached, model)
                )

    def _other_roots(self) -> Iterator[nn.Module]:
        """The fewest and smallest modules that own all that has no name yet."""
        notes = self._notes
        called = {id(visit.module): visit.module for visit in notes.visits}
        outermost = {id(v.module): v.module for v in notes.visits if v.scope.module_call is None}
        wanted = [module for key, module in outermost.items() if key not in self.paths]
        is_all_named = all(
            note.id in self.storages for note in notes.ledger.notes if note.is_parameter
        )
        if not wanted and is_all_named:
            return
        known = [module for reference in notes.known_modules if (module := reference()) is not None]
        modules, parents = _family_tree([*called.values(), *known])
        wanted += [module for module in modules if self._owns_something_unnamed(module)]
        lineages = {id(module): _lineage(module, parents) for module in wanted}
        owners = {id(owner): owner for lineage in lineages.values() for owner in lineage}
        shares = Counter(id(owner) for lineage in lineages.values() for owner in lineage)
        # Among equals, one that the user named wins. Then the first counted, which is the nearest.
        for key in sorted(shares, key=lambda key: (-shares[key], key not in notes.given_modules)):
            if any(id(m) in lineages and id(m) not in self.paths for m in owners[key].modules()):
                yield owners[key]

    def _owns_something_unnamed(self, module: nn.Module) -> bool:
        used: Iterable[Note] = (
            note
            for _, tensor in (*module._parameters.items(), *module._buffers.items())
            if tensor is not None
            for note in self._notes.ledger.find_all(tensor)
        )
        return any(note.id not in self.storages for note in used)


def join(path: str, name: str) -> str:
    return f"{path}.{name}" if path and name else path or name


def class_name(module: nn.Module) -> str:
    if isinstance(module, ScriptModule):
        return str(module.original_name)
    return type(module._modules.get(_COMPILED, module)).__name__


def _wants_checkpointing(module: nn.Module) -> bool:
    return any(value is True and _FLAG.search(name) for name, value in vars(module).items())


def _family_tree(start: list[nn.Module]) -> tuple[list[nn.Module], dict[int, list[nn.Module]]]:
    """These modules with all their descendants, and the parents of each."""
    # One that failed in its constructor has no `_modules`.
    modules = list({id(module): module for module in start if "_modules" in vars(module)}.values())
    seen = set(map(id, modules))
    parents = defaultdict(list)
    for module in modules:
        for child in module.children():
            parents[id(child)].append(module)
            if id(child) not in seen:
                seen.add(id(child))
                modules.append(child)
    return modules, parents


def _lineage(module: nn.Module, parents: dict[int, list[nn.Module]]) -> list[nn.Module]:
    """A module and all that own it, nearest first."""
    lineage, seen = [module], {id(module)}
    for member in lineage:
        for parent in parents.get(id(member), ()):
            if id(parent) not in seen:
                seen.add(id(parent))
                lineage.append(parent)
    return lineage
