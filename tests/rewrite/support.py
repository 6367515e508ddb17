"""Running one function with and without slim, and comparing bit for bit."""

from contextlib import nullcontext

import torch

import inspector
from tests.support.allocator import graph_bytes

IN_PLACE = "modified by an inplace operation"
N = 64
"""The side of the square matrix that most tests work on."""
FLOATS = 4 * N * N


def leaf(*shape, dtype=torch.float32, device="cpu"):
    return torch.randn(shape, device=device).to(dtype).requires_grad_()


def bits(tensor):
    """Equal only for the same bytes in the same layout: NaN equals NaN, and 0.0 is not -0.0."""
    if tensor is None:
        return None
    dense = tensor.detach().to_dense().resolve_conj().resolve_neg()
    data = dense.flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8)
    return dense.dtype, dense.shape, dense.stride(), data.cpu().numpy().tobytes()


def weighted_sum(output):
    """A loss that gives each element a gradient of its own, and saves nothing."""
    weights = torch.linspace(-1, 2, output.numel(), device=output.device).view(output.shape)
    return _Weigh.apply(output, weights.cpu().numpy())


class _Weigh(torch.autograd.Function):
    @staticmethod
    def forward(ctx, output, weights):
        ctx.weights, ctx.options = weights.copy(), (output.device, output.dtype)
        return (output * torch.from_numpy(weights).to(output.device)).sum()

    @staticmethod
    def backward(ctx, gradient):
        return (gradient * torch.from_numpy(ctx.weights).to(gradient.device)).to(*ctx.options), None


def forward(block, function):
    torch.manual_seed(1)
    with block():
        return function()


def step(block, function, leaves):
    """The output, the gradients and the random state that a step ends with."""
    output = forward(block, function)
    gradients = torch.autograd.grad(weighted_sum(output), leaves, allow_unused=True)
    on_gpu = [torch.cuda.get_rng_state(output.device)] if output.is_cuda else []
    return [bits(each) for each in (output, *gradients, torch.get_rng_state(), *on_gpu)]


def assert_same_bits(function, leaves, *rules):
    plain = step(nullcontext, function, leaves)
    slimmed = step(lambda: inspector.slim(*rules), function, leaves)
    assert [
        place for place, pair in enumerate(zip(plain, slimmed, strict=True)) if pair[0] != pair[1]
    ] == []


def plain_bytes(function):
    return graph_bytes(lambda: forward(nullcontext, lambda: function().sum()))


def slim_bytes(function, *rules):
    return graph_bytes(lambda: forward(lambda: inspector.slim(*rules), lambda: function().sum()))
