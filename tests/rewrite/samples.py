"""torch's own samples of ops and modules, run with and without slim.

`python -m tests.rewrite.samples` runs them all, which takes some minutes. `--quick` runs a few.
"""

import copy
import json
import sys
import warnings
from contextlib import nullcontext
from itertools import islice, product
from unittest import mock

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_leaves, tree_map_only

import inspector
from inspector.rewrite import layout, tracing
from tests.rewrite.support import bits, forward

# lstsq gives other bits from one run to the next, with or without slim.
OPS = [op for op in op_db if op.supports_autograd and op.name != "linalg.lstsq"]
REWRITTEN = "conv gather index loss max norm pad pool scatter sort topk".split()


def differences_in_op(op, dtype, limit):
    """How many samples were compared, and those that differ."""
    with _quiet():
        samples = list(islice(op.sample_inputs("cpu", dtype, requires_grad=True), limit))
        calls = [(op, (s.input, *s.args), s.kwargs) for s in samples]
        return _compare(calls)


def differences_in_module(info, training, limit):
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
            # A few kernels leave part of a result uninitialised, and so differ from themselves.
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


def _concerns_slim(op):
    name = op.name.rpartition(".")[2]
    return name in tracing._TRACED or any(part in name for part in REWRITTEN)


def main(is_quick):
    torch.set_num_threads(1)
    limit = 3 if is_quick else None
    results = {
        (op.full_name, dtype): differences_in_op(op, dtype, limit)
        for dtype in ([torch.float32] if is_quick else [torch.float32, torch.bfloat16])
        for op in OPS
        if op.supports_dtype(dtype, "cpu") and (_concerns_slim(op) or not is_quick)
    }
    for info, training in product(module_db, (True, False)):
        results[info.name, training] = differences_in_module(info, training, limit)
    compared = sum(count for count, _ in results.values())
    different = {key: numbers for key, (_, numbers) in results.items() if numbers}
    print(json.dumps({"compared": compared, "different": list(map(str, different.items()))}))


if __name__ == "__main__":
    main("--quick" in sys.argv)
