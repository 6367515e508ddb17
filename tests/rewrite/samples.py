"""torch's own samples of ops and modules, run with and without slim.

`python -m tests.rewrite.samples` runs them all, which takes some minutes. The tests run a few.
"""

import copy
import warnings
from contextlib import nullcontext
from itertools import islice
from unittest import mock

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_leaves, tree_map_only

import inspector
from inspector.rewrite import layout
from tests.rewrite.support import bits, forward

OPS = [op for op in op_db if op.supports_autograd and op.supports_dtype(torch.float32, "cpu")]
MODULES = list(module_db)


def differences_in_op(op, dtype=torch.float32, limit=None):
    """How many samples were compared, and those that differ."""
    with _quiet():
        samples = list(islice(op.sample_inputs("cpu", dtype, requires_grad=True), limit))
        calls = [(op, (s.input, *s.args), s.kwargs) for s in samples]
        return _compare(calls)


def differences_in_module(info, training, limit=None):
    with _quiet():
        options = {"device": "cpu", "dtype": torch.float32, "requires_grad": True}
        calls = []
        for sample in info.module_inputs_func(info, training=training, **options)[:limit]:
            if sample.forward_input is not None:
                made, given = sample.constructor_input, sample.forward_input
                module = info.module_cls(*made.args, **made.kwargs).train(training)
                calls.append((module, given.args, given.kwargs))
        return _compare(calls)


def _quiet():
    return mock.patch.object(warnings, "warn")


def _compare(calls):
    compared, different = 0, []
    # The samples are tiny, and slim would leave them alone.
    with mock.patch.object(layout, "SMALLEST", 1):
        for number, call in enumerate(calls):
            try:
                plain = _outcome(nullcontext, *call)
            except (RuntimeError, TypeError, ValueError, AssertionError):
                continue
            compared += 1
            # A few kernels leave part of a result uninitialised, and differ from themselves.
            if _outcome(inspector.slim, *call) != plain == _outcome(nullcontext, *call):
                different.append(number)
    return compared, different


def _outcome(block, function, args, kwargs):
    """Cheap ops on both sides let slim rewrite what the op saves, and what it returns."""
    parameters = []
    if isinstance(function, torch.nn.Module):
        function = copy.deepcopy(function)
        parameters = list(function.parameters())

    def run():
        fresh_args, fresh_kwargs = tree_map_only(torch.Tensor, _recomputable, (args, kwargs))
        outputs = _tensors(function(*fresh_args, **fresh_kwargs))
        dense = [output.to_dense() for output in outputs if output.requires_grad]
        return sum(output.abs().sin().sum() for output in dense), list(map(_snapshot, outputs))

    loss, outputs = forward(block, run)
    leaves = [t for t in (*_tensors((args, kwargs)), *parameters) if t.requires_grad]
    first = torch.autograd.grad(loss, leaves, allow_unused=True, retain_graph=True)
    return outputs, list(map(bits, (*first, *_second_derivatives(loss, leaves))))


def _second_derivatives(loss, leaves):
    try:
        first = torch.autograd.grad(loss, leaves, allow_unused=True, create_graph=True)
        size = sum(each.to_dense().abs().square().sum() for each in first if each is not None)
        return torch.autograd.grad(size, leaves, allow_unused=True)
    except RuntimeError:
        return ()


def _snapshot(tensor):
    """Of a copy: asking for a pointer to the tensor itself would make slim keep it."""
    return bits(tensor.detach().clone())


def _recomputable(tensor):
    if tensor.layout is not torch.strided:
        return tensor
    return (
        tensor * torch.ones_like(tensor, requires_grad=True)
        if tensor.requires_grad
        else tensor.clone()
    )


def _tensors(nest):
    return [each for each in tree_leaves(nest) if isinstance(each, torch.Tensor)]


if __name__ == "__main__":
    torch.set_num_threads(1)
    results = {
        (op.full_name, dtype): differences_in_op(op, dtype)
        for dtype in (torch.float32, torch.bfloat16)
        for op in OPS
        if op.supports_dtype(dtype, "cpu")
    } | {
        (info.name, mode): differences_in_module(info, mode)
        for info in MODULES
        for mode in (True, False)
    }
    print(sum(compared for compared, _ in results.values()), "samples compared")
    print("different:", {key: different for key, (_, different) in results.items() if different})
