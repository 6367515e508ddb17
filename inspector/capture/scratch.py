"""What kernels allocate for themselves, which no fake tensor shows.

The figures follow the layouts of torch's CPU kernels, as the allocator shows them. Those of the
LSTM are torch 2.10's, which are the largest.
"""

import math
from typing import Any

import torch
from torch import Tensor

from inspector.capture.internals import select_convolution_backend
from inspector.capture.tensors import own_bytes

_LANES = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8
"""mkldnn pads channels to a multiple of this."""


def scratch_bytes(
    op: Any, args: tuple[Any, ...], operands: list[Tensor], results: list[Tensor]
) -> int:
    """What one op holds only while it runs."""
    name = op.overloadpacket.__name__
    if name == "convolution":
        return _convolution(args[0], args[1], results[0], args[3:9])
    if name == "convolution_backward":
        return _convolution(args[1], args[2], args[0], args[4:10], args[10])
    if name == "native_batch_norm_backward":
        return own_bytes(results)
    if name.startswith("mkldnn_rnn_layer"):
        return 4 * _gates(args) + 2 * own_bytes(args[:3])
    if name.endswith("mm") or "softmax" in name or "norm" in name:
        # An expanded gradient, such as that of a sum, is written out in full.
        return own_bytes(t for t in operands if t.layout is torch.strided and 0 in t.stride())
    return 0


def workspace_bytes(op: Any, args: tuple[Any, ...]) -> int:
    """What an op's last result really holds, where its fake is empty."""
    if op.overloadpacket.__name__ != "mkldnn_rnn_layer":
        return 0
    (steps, batch, width), hidden = args[0].shape, args[2].size(1)
    # States and their gradients, below and above the layer, before and after each step.
    states = 2 * (steps + 1) * batch * (5 * _padded(max(width, hidden)) + 2 * _padded(hidden))
    return int(_gates(args) + 4 * states)


def _gates(args: tuple[Any, ...]) -> int:
    (steps, batch, _), hidden = args[0].shape, args[2].size(1)
    return int(4 * steps * batch * (_padded(4 * hidden) + _padded(hidden)))


def _convolution(
    source: Tensor, weight: Tensor, result: Tensor, settings: tuple[Any, ...], wanted: Any = None
) -> int:
    """`wanted` says which gradients a backward pass makes. It is None in forward."""
    strides, _, _, is_transposed, _, groups = settings
    before = copied = source.nbytes
    after, is_strided = result.nbytes, False
    if source.is_cpu:
        if select_convolution_backend(source, weight, None, *settings).name.startswith("Slow"):
            # Every window is written out. A transposed convolution has one for each input element.
            windows = source if is_transposed else result
            places = windows.numel() // max(windows.size(1), 1)
            return places * math.prod(weight.shape[1:]) * source.itemsize + max(before, after)
        before, after, is_strided = _blocked(source), _blocked(result), max(strides) > 1
        # Few channels, as in an image, are read as they are.
        is_narrow = source.size(1) < _LANES and groups == 1 and not is_transposed
        copied = source.nbytes * is_strided if is_narrow and max(weight.shape[2:]) > 1 else before
    # Operands and results pass through the backend's own layout, and results are then copied out.
    # Undoing a stride takes a second copy.
    if wanted is None:
        undoing = 2 * result.nbytes if is_strided and is_transposed else after
        return max(copied + weight.nbytes + after - result.nbytes, after, undoing)
    gradient = before if wanted[0] else 0
    undoing = gradient + source.nbytes if wanted[0] and is_strided and not is_transposed else 0
    return max(after + max(copied, gradient - source.nbytes) + weight.nbytes, gradient, undoing)


def _blocked(tensor: Tensor) -> int:
    channels = tensor.size(1)
    return tensor.nbytes * _padded(channels) // max(channels, 1)


def _padded(count: int) -> int:
    return -(-count // _LANES) * _LANES
