"""The memory behind a tensor of any layout or class, found without copying or computing."""

from collections.abc import Iterable
from functools import cache
from typing import Any, ClassVar, Protocol
from weakref import WeakValueDictionary

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from inspector.capture import internals


class Memory(Protocol):
    """An untyped storage. torch keeps one Python object for each, so identity is meaningful."""

    def nbytes(self) -> int: ...

    def resizable(self) -> bool: ...


Part = tuple[str, Tensor, Memory]
"""A suffix such as ".values", a tensor that has a single storage, and that storage."""

_PLAIN = (Tensor, torch.nn.Parameter, internals.FakeTensor)
_ROWS, _COLUMNS = ("crow_indices", "col_indices"), ("ccol_indices", "row_indices")
_SPARSE_INDICES = {
    torch.sparse_coo: ("_indices",),
    torch.sparse_csr: _ROWS,
    torch.sparse_bsr: _ROWS,
    torch.sparse_csc: _COLUMNS,
    torch.sparse_bsc: _COLUMNS,
}
_NESTED_METADATA = ("size", "strides", "storage_offsets")


def parts(tensor: Tensor) -> list[Part]:
    if type(tensor) in _PLAIN and not tensor.is_nested:
        try:
            return [("", tensor, tensor.untyped_storage())]
        except RuntimeError:
            pass
    return _compound_parts(internals.without_transforms(tensor))


def own_bytes(tensors: Iterable[Tensor]) -> int:
    """The size of their elements, whatever the storages behind them."""
    return sum([part.nbytes for tensor in tensors for _, part, _ in parts(tensor)])


def base_of(tensor: Tensor) -> Tensor:
    base = tensor._base
    return tensor if base is None else base


@cache
def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _compound_parts(tensor: Tensor) -> list[Part]:
    if torch.nn.parameter.is_lazy(tensor) or tensor._is_zerotensor():
        return []
    if tensor.is_mkldnn:
        return [("", tensor, _MkldnnBuffer.of(tensor))]
    inner = _inner_tensors(tensor)
    if not inner:
        return [("", tensor, tensor.untyped_storage())]
    return [
        (f".{name.lstrip('_')}{suffix}", part, memory)
        for name, piece in inner.items()
        for suffix, part, memory in parts(piece)
    ]


def _inner_tensors(tensor: Any) -> dict[str, Tensor]:
    if hasattr(tensor, "__tensor_flatten__"):
        fields = {name: getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]}
    elif tensor.layout in _SPARSE_INDICES:
        values = "_values" if tensor.is_sparse else "values"
        with torch.no_grad():
            names = (values, *_SPARSE_INDICES[tensor.layout])
            fields = {name: getattr(tensor, name)() for name in names}
    elif tensor.is_nested:
        fields = {name: getattr(tensor, f"_nested_tensor_{name}")() for name in _NESTED_METADATA}
        with torch.no_grad():
            fields = {"values": tensor.values(), **fields}
    elif type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        fields = vars(tensor)
    else:
        fields = {}
    return {name: field for name, field in fields.items() if isinstance(field, Tensor)}


class _MkldnnBuffer:
    """Stands for the memory of mkldnn tensors, which have no storage, while any of them lives."""

    _by_address: ClassVar[WeakValueDictionary[int, "_MkldnnBuffer"]] = WeakValueDictionary()
    _by_tensor = WeakIdKeyDictionary()

    def __init__(self, size: int) -> None:
        self._size = size

    @classmethod
    def of(cls, tensor: Tensor) -> "_MkldnnBuffer":
        new = cls(torch.ops.mkldnn._nbytes(tensor))
        buffer = cls._by_address.setdefault(torch.ops.mkldnn.data_ptr(tensor), new)
        cls._by_tensor[tensor] = buffer
        return buffer

    def nbytes(self) -> int:
        return self._size

    def resizable(self) -> bool:
        return True
