"""Running real code on tensors that have a shape and no memory.

Whatever depends on a weight or is large is fake. Small results of real inputs, such as positions
and masks, stay real: models branch on their values, and take another path if they see fakes.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, nn
from torch._subclasses import fake_tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from inspector.capture.internals import FakeTensor, map_tensors
from inspector.capture.patches import QuietMode
from inspector.capture.simulation import Simulation
from inspector.capture.tensors import own_bytes, parts
from inspector.errors import InspectorError

NEEDS_VALUES = (fake_tensor.DataDependentOutputException, fake_tensor.DynamicOutputShapeException)
HAS_NO_FAKE = (fake_tensor.UnsupportedOperatorException, fake_tensor.UnsupportedFakeTensorException)

_LARGEST_REAL_RESULT = 4 * 2**20
_aten = torch.ops.aten


class Faking(TorchDispatchMode):
    def __init__(self, device: torch.device) -> None:
        """What is on the meta device is taken to be on `device`."""
        super().__init__()
        self.device = _available(device)
        self.simulation: Simulation | None = None
        self.made = WeakIdKeyDictionary()
        """Each fake result, and whether it depends on no weight."""
        self.any_scalar: float | None = None
        """What `item()` gives, for code whose allocations do not depend on it."""
        self._mode = fake_tensor.FakeTensorMode(allow_fallback_kernels=False)
        self._twins = WeakIdKeyDictionary()
        self._stale: WeakSet[Any] = WeakSet()
        """Real storages that an op wrote to only in pretence."""

    def fake(self, tensor: Tensor) -> Tensor:
        if isinstance(tensor, FakeTensor) and tensor.fake_mode is self._mode:
            return tensor
        device = self.device if tensor.is_meta else _available(tensor.device)
        with torch.utils._python_dispatch._disable_current_modes(), torch.no_grad():
            # Autograd has already dealt with a real tensor's history, which a twin cannot copy.
            source = tensor if tensor.is_leaf or tensor.is_meta else tensor.detach()
            twin = self._mode.from_tensor(source, static_shapes=True)
        twin.fake_device = device
        # The fake mode remembers a twin only while something else holds it.
        self._twins[tensor] = twin
        return twin

    @contextmanager
    def weights_of(self, roots: Iterable[nn.Module]) -> Iterator[None]:
        """Swap in fakes for the parameters, and for the buffers that have no values anyway."""
        places: list[tuple[Any, str, Tensor]] = [
            (table, name, tensor)
            for module in {module: None for root in roots for module in root.modules()}
            for table in (module._parameters, module._buffers)
            for name, tensor in table.items()
            if tensor is not None and (table is module._parameters or tensor.is_meta)
        ]
        try:
            for table, name, tensor in places:
                if nn.parameter.is_lazy(tensor):
                    raise InspectorError(f"A lazy module's {name} has no shape: run it once first.")
                table[name] = self.fake(tensor)
            yield
        finally:
            for table, name, tensor in places:
                table[name] = tensor

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.ops.prim.device.default and isinstance(args[0], FakeTensor):
            return args[0].fake_device
        if any(kind not in (FakeTensor, Tensor, nn.Parameter) for kind in types):
            return NotImplemented  # A wrapper such as DTensor comes back with its inner tensors.
        if device := kwargs.get("device"):
            kwargs["device"] = self.device if device.type == "meta" else _available(device)
        operands = _tensors_in((args, kwargs))
        result = self._run(func, args, kwargs, operands)
        results = _tensors_in(result)
        is_weightless = all(self.made.get(t, not has_no_values(t)) for t in operands)
        self.made.update(
            (t, is_weightless)
            for t in results
            if has_no_values(t) and not any(t is o for o in operands)
        )
        if self.simulation and not func.is_view:
            self.simulation.note(func, args, operands, results)
        return result

    def _run(self, func: Any, args: tuple[Any, ...], kwargs: Any, operands: list[Tensor]) -> Any:
        real = [tensor for tensor in operands if not has_no_values(tensor)]
        if len(real) == len(operands):
            if func.is_view:
                return func(*args, **kwargs)
            if all(map(self._is_known, real)):
                with suppress(*NEEDS_VALUES, *HAS_NO_FAKE):
                    if not func._schema.is_mutable and _is_large(
                        result := self._run_fake(func, args, kwargs)
                    ):
                        return result
                return func(*args, **kwargs)
        if func is _aten._is_all_true.default:  # How torch.distributions checks its arguments.
            return torch.ones((), dtype=torch.bool)
        if func is _aten._local_scalar_dense.default and self.any_scalar is not None:
            return self.any_scalar
        if func is _aten.embedding.default:
            self._check_rows(*args[:2])
        if func is _aten.index.Tensor:
            args = args[0], [each for index in args[1] for each in self._positions(index)]
        result = self._run_fake(func, args, kwargs)
        if not (real and func._schema.is_mutable):
            return result
        self._stale.update(memory for t in _written(func, args, kwargs) for *_, memory in parts(t))
        originals = {id(self._twins[tensor]): tensor for tensor in real}
        return map_tensors(lambda tensor: originals.get(id(tensor), tensor), result)

    def _run_fake(self, func: Any, args: tuple[Any, ...], kwargs: Any) -> Any:
        args, kwargs = map_tensors(self.fake, (args, kwargs))
        with self._mode:
            if func is _aten._grouped_mm.default and args[0].dtype is torch.float32:
                # The fake kernel has the limits of CUDA's. The CPU's takes any float type.
                return func(args[0].bfloat16(), args[1].bfloat16(), *args[2:], **kwargs).float()
            return func(*args, **kwargs)

    def _is_known(self, tensor: Tensor) -> bool:
        """Whether its values are there to compute with. Those of a weight are not used."""
        if has_no_values(tensor) or tensor.requires_grad:
            return False
        return not any(memory in self._stale for *_, memory in parts(tensor))

    def _positions(self, index: Tensor | None) -> tuple[Tensor | None, ...]:
        """A known mask tells how many elements it selects."""
        if index is not None and index.dtype is torch.bool and self._is_known(index):
            return index.nonzero(as_tuple=True)
        return (index,)

    def _check_rows(self, table: Tensor, indices: Tensor) -> None:
        """The real op fails on a sequence longer than the model allows, and so must this."""
        if indices.numel() and self._is_known(indices) and int(indices.max()) >= len(table):
            raise IndexError(f"index out of range in an embedding of {len(table)} rows")


class RefusingCompiled(QuietMode):
    """Under a dispatch mode compiled code runs eagerly, and so would give another graph."""

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        return func(*args, **(kwargs or {}))

    def enter_compiled(self, caller: FrameType) -> None:
        raise InspectorError(
            "Compiled code cannot run on fake tensors: estimate the model before torch.compile,"
            " or inspect the compiled one."
        )


def has_no_values(tensor: Tensor) -> bool:
    return isinstance(tensor, FakeTensor) or tensor.is_meta


def _available(device: torch.device) -> torch.device:
    """A fake tensor that needs a gradient on a missing device aborts the whole process."""
    present = torch.accelerator.current_accelerator(check_available=True)
    if device.type not in ("cpu", present and present.type):
        raise InspectorError(
            f"There is no {device.type} device here, and what it saves differs from the CPU:"
            " estimate on a machine that has one, or on the CPU."
        )
    return device


def _is_large(result: Any) -> bool:
    return own_bytes(_tensors_in(result)) > _LARGEST_REAL_RESULT


def _tensors_in(nest: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(nest) if isinstance(leaf, Tensor)]


def _written(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[Tensor]:
    for index, argument in enumerate(func._schema.arguments):
        if argument.alias_info and argument.alias_info.is_write:
            value = args[index] if index < len(args) else kwargs.get(argument.name)
            yield from _tensors_in(value)
