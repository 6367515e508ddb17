"""Holding a suggestion to its word: its code runs, frees its bytes, and has its effect."""

import copy
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import inspector
from tests.support.allocator import graph_bytes


def leaf(*shape, dtype=torch.float32):
    return torch.randn(shape).to(dtype).requires_grad_()


def loss_of(output):
    """A scalar that keeps nothing alive, and gives each element another gradient."""
    return _Weighted.apply(torch.view_as_real(output) if output.is_complex() else output)


class _Weighted(torch.autograd.Function):
    @staticmethod
    def forward(ctx, output):
        ctx.shape = output.shape
        return output.float().sum()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * torch.arange(ctx.shape.numel()).cos().view(ctx.shape)


def suggestions(rule, function, *args):
    report = inspector.inspect(lambda *args: loss_of(function(*args)), *args)
    return [suggestion for suggestion in report.suggestions if suggestion.rule == rule]


def pasted(suggestion):
    """What the suggestion's code defines."""
    namespace = {}
    exec(suggestion.code, namespace)
    return SimpleNamespace(**namespace)


def wrapper(code):
    """The function that makes a node keep only a shape. It is named after the op."""
    (function,) = [value for name, value in vars(code).items() if name.startswith("shape_only_")]
    return function


def prove(rule, original, rewritten, *args, title=""):
    """`rewritten(code, *args)` is `original(*args)` with the one suggestion's code pasted in."""
    (suggestion,) = [s for s in suggestions(rule, original, *args) if title in s.title]
    code = pasted(suggestion)
    kept, expected = _measure(original, args)
    left, gradients = _measure(lambda *args: rewritten(code, *args), args)
    assert suggestion.bytes_freed == pytest.approx(kept - left, rel=0.02), (
        suggestion.bytes_freed,
        kept - left,
    )
    assert _effect(gradients, expected) in _ALLOWED[suggestion.effect], suggestion.effect
    if suggestion.slim_rule:
        left, _ = _measure(_slimmed(original, suggestion.slim_rule), args)
        assert kept - left >= 0.85 * suggestion.slim_bytes_freed > 0, (
            suggestion.slim_bytes_freed,
            kept - left,
        )
    return suggestion


_ALLOWED = {
    "identical": ["identical"],
    "rounding": ["identical", "rounding"],
    "changes-training": ["changes-training"],
}


def _measure(function, args):
    """The bytes that the graph keeps; then the output, the gradients and the buffers."""
    function(*(warm := copy.deepcopy(args)))
    nbytes = graph_bytes(lambda: loss_of(function(*warm)))
    args = copy.deepcopy(args)
    modules = nn.ModuleList(arg for arg in args if isinstance(arg, nn.Module))
    tensors = [*(arg for arg in args if isinstance(arg, torch.Tensor)), *modules.parameters()]
    torch.manual_seed(1)
    output = function(*args)
    gradients = torch.autograd.grad(loss_of(output), [t for t in tensors if t.requires_grad])
    return nbytes, [output.detach(), *gradients, *modules.buffers()]


def _effect(found, expected):
    pairs = list(zip(found, expected, strict=True))
    if all(torch.equal(a, b) for a, b in pairs):
        return "identical"
    # Some of the programs round to bfloat16 on the way.
    is_coarse = any(torch.equal(b, b.bfloat16().to(b.dtype)) for _, b in pairs[1:])
    tolerance = 3e-2 if is_coarse else 1e-4
    scale = max(b.abs().max() for _, b in pairs[1:])
    is_close = all((a - b).abs().max() <= tolerance * max(scale, b.abs().max()) for a, b in pairs)
    return "rounding" if is_close else "changes-training"


def _slimmed(function, rule):
    def run(*args):
        with inspector.slim(rule):
            return function(*args)

    return run
