"""Putting back whatever a run changes: buffers, gradients, attributes, inputs and RNG state."""

import random
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from weakref import ReferenceType, ref

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from inspector.capture import internals, parallel
from inspector.capture.contents import CONTAINERS, Contents
from inspector.capture.ops import tensors_among
from inspector.capture.search import named_by
from inspector.capture.tensors import base_of, parts

_MODULES_OWN = frozenset(vars(nn.Module()))
_HOLD_NO_TENSOR = frozenset((OrderedDict, dict, set, bool, int, float, str, type(None)))


class Guard(ExitStack):
    """On exit, undoes changes to all that it was asked to keep, and to the random generators."""

    def __init__(self) -> None:
        super().__init__()
        self.histories: list[Tensor] = []
        """The tensors with a graph that the kept modules have as attributes."""
        self.copies: list[torch.UntypedStorage] = []
        """The memory that this guard has allocated for itself."""
        self._kept: dict[int, object] = {}
        self._written = WeakIdKeyDictionary()
        self._contents = Contents()
        self._parameters: list[tuple[dict[str, Any], dict[str, Any]]] = []
        self._gradients: dict[Tensor, Tensor | None] = {}

    def __enter__(self) -> "Guard":
        self.callback(self._forget)
        self.callback(self._restore_gradients)
        self.callback(self._restore_parameter_names)
        self.callback(self._contents.restore)
        # Inside the user's autocast block, cached casts would hide from one run or the next.
        torch.clear_autocast_cache()
        self.callback(torch.clear_autocast_cache)
        self.callback(random.setstate, random.getstate())
        if numpy_random := sys.modules.get("numpy.random"):
            self.callback(numpy_random.set_state, numpy_random.get_state())
        self.keep_generator(torch.default_generator)
        for accelerator in (torch.cuda, torch.xpu):
            self._keep_generators_of(accelerator)
        if torch.backends.mps.is_available():
            self.callback(torch.mps.set_rng_state, torch.mps.get_rng_state())
        return self

    def keep_generator(self, generator: torch.Generator) -> None:
        if self._is_new(generator):
            self.callback(generator.set_state, generator.get_state())

    def keep_objects_of(self, target: object, *arguments: object) -> None:
        """Keep what a call's arguments hold, and the caches that its target names."""
        self._contents.keep_deeply(arguments)
        # A list or dict that a function names is how its author collects results.
        named = (each for each in named_by(target) if not issubclass(type(each), CONTAINERS))
        self._contents.keep_caches(named)

    def keep_module(self, root: nn.Module) -> None:
        """Keep a module tree. Its buffers are copied; its parameters are not."""
        if id(root) in self._kept:
            return
        for module in root.modules():
            if self._is_new(module) and not _is_lazy(module):
                self._keep_attributes(module)
                parallel.keep_apart(module, self)
                for parameter in module._parameters.values():
                    if parameter is not None and parameter.is_leaf:
                        self._gradients.setdefault(parameter, parameter.grad)
                for buffer in module._buffers.values():
                    if buffer is not None:
                        self.keep_tensor(buffer)

    def keep_tensor(self, tensor: Tensor, may_be_rebound: bool = True) -> None:
        """Keep a tensor's values, shape and version, so that older graphs still accept it.

        Unless it may be given another storage, it is not kept alive: it may be a temporary.
        """
        base = base_of(tensor)
        if base.grad_fn is not None:
            # A write joins its history, which cannot be undone, and the values must match that.
            return
        storages = [m for _, _, m in parts(base) if isinstance(m, torch.UntypedStorage)]
        for storage in storages:
            if may_be_rebound:
                self._kept[id(storage)] = storage
            self._keep_bytes(storage)
        if base not in self._written and not base.is_inference():
            self._written[base] = True
            self.callback(_restore_state, ref(base), base._version, base.requires_grad)
            if type(base) in (Tensor, nn.Parameter) and _is_dense(base):
                place = base.storage_offset(), base.shape, base.stride()
                self.callback(_restore_view, ref(base), ref(storages[0]), base.dtype, place)

    def keep_as_did(self, earlier: "Guard") -> None:
        """Keep all that a guard of the same call was told of, for a run with no observer."""
        for each in list(earlier._written):
            (self.keep_tensor if isinstance(each, Tensor) else self._keep_bytes)(each)

    def set_gradients_aside(self, leaves: Iterable[Tensor] = ()) -> None:
        """Give backward empty gradients to fill, since it adds to existing ones in place."""
        for leaf in leaves:
            self._gradients.setdefault(leaf, leaf.grad)
        for leaf, original in self._gradients.items():
            if leaf.grad is original:
                leaf.grad = None
            # An optimizer that runs inside backward would train the model.
            if hooks := leaf._post_accumulate_grad_hooks:
                self.callback(hooks.update, hooks.copy())
                hooks.clear()

    @contextmanager
    def gradients_aside(self, leaves: Iterable[Tensor]) -> Iterator[list[Tensor]]:
        """The same for one block, which is given every tensor that may get a gradient."""
        self.set_gradients_aside(leaves)
        try:
            yield list(self._gradients)
        finally:
            self._restore_gradients()

    def _keep_bytes(self, storage: torch.UntypedStorage) -> None:
        if storage not in self._written:
            with internals.undispatched():
                self.copies.append(storage.clone())
            self._written[storage] = True
            self.callback(_restore_bytes, ref(storage), self.copies[-1])

    def _keep_attributes(self, module: nn.Module) -> None:
        attributes = vars(module)
        self._contents.keep(attributes)
        for name, value in attributes.items():
            if issubclass(type(value), CONTAINERS) and name != "_parameters":
                self._contents.keep(value)
        self._contents.keep_caches(v for k, v in attributes.items() if k not in _MODULES_OWN)
        if type(table := module._parameters) is dict:
            self._parameters.append((table, table.copy()))
        held = [value for value in attributes.values() if type(value) not in _HOLD_NO_TENSOR]
        self.histories += [tensor for tensor in tensors_among(held) if tensor.grad_fn is not None]

    def _restore_parameter_names(self) -> None:
        """Wrappers that shard a model swap the tensors, and track that elsewhere."""
        for table, before in self._parameters:
            now = table.copy()
            table.clear()
            table.update({k: old if old is None else now.get(k, old) for k, old in before.items()})

    def _keep_generators_of(self, accelerator: Any) -> None:
        if accelerator.is_initialized():
            for generator in accelerator.default_generators:
                self.keep_generator(generator)
        else:
            # Asking for its state would start the device. If the run starts it, rewind to the seed.
            self.callback(_rewind, lambda: accelerator.default_generators)

    def _is_new(self, item: object) -> bool:
        is_new = id(item) not in self._kept
        self._kept[id(item)] = item
        return is_new

    def _restore_gradients(self) -> None:
        for leaf, original in self._gradients.items():
            if leaf.grad is not original:
                leaf.grad = original

    def _forget(self) -> None:
        self.histories.clear()
        self.copies.clear()
        self._kept.clear()
        self._parameters.clear()
        self._gradients.clear()


def _is_lazy(module: nn.Module) -> bool:
    """A lazy module changes class in its first forward. It is left initialised."""
    return "_initialize_hook" in vars(module) and module.has_uninitialized_params()  # type: ignore[operator]


def _rewind(generators: Callable[[], Iterable[torch.Generator]]) -> None:
    for generator in generators():
        generator.manual_seed(generator.initial_seed())


def _is_dense(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and not (
        tensor.is_nested or tensor.is_quantized or tensor.is_meta or tensor._is_zerotensor()
    )


def _restore_bytes(
    reference: ReferenceType[torch.UntypedStorage], original: torch.UntypedStorage
) -> None:
    if (storage := reference()) is not None:
        if storage.nbytes() != original.nbytes():
            storage.resize_(original.nbytes())
        storage.copy_(original)


def _restore_state(reference: ReferenceType[Tensor], version: int, requires_grad: bool) -> None:
    if (tensor := reference()) is not None:
        if tensor.grad_fn is not None:
            tensor.detach_()
        tensor.requires_grad_(requires_grad)
        internals.set_version(tensor, version)


def _restore_view(
    reference: ReferenceType[Tensor],
    memory: ReferenceType[torch.UntypedStorage],
    dtype: torch.dtype,
    place: tuple[Any, ...],
) -> None:
    tensor, storage = reference(), memory()
    if tensor is None or storage is None:
        return
    now = tensor.storage_offset(), tensor.shape, tensor.stride()
    if tensor.untyped_storage() is not storage or (tensor.dtype, now) != (dtype, place):
        tensor.data = torch.empty(0, dtype=dtype, device=storage.device).set_(storage, *place)
