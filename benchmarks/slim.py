"""`inspector.slim()` beside plain eager, `torch.compile` and checkpointing every block.

Bytes and peaks come from the allocator. A step is forward and backward; its time is the median of
five interleaved runs, in CPU seconds. `torch.compile` has the `aot_eager_decomp_partition` backend
and its default budget, and its compile time is left out. "Same bits" compares the loss and every
gradient with those of plain eager, from the same seed.
"""

import hashlib
from contextlib import nullcontext
from functools import partial
from statistics import geometric_mean
from typing import NamedTuple

import torch

import inspector
from benchmarks import workloads
from benchmarks.timing import race, table
from inspector.rewrite.verification import checkpointed
from tests.support.allocator import allocation, graph_bytes

BLOCKS = ("GPT2Block", "BertLayer", "ResNetBottleNeckLayer", "LlamaDecoderLayer", "ViTLayer")
METHODS = ("Plain", "slim", "torch.compile", "Checkpoint every block")
MIB = 2**20


class Result(NamedTuple):
    kept: int
    peak: int
    peak_from_none: int
    digest: bytes
    seconds: float = 0.0


def loss_of(model, inputs, block=nullcontext):
    torch.manual_seed(1)
    with block():
        return model(**inputs).loss


def measure(model, forward):
    kept = graph_bytes(forward)
    model.zero_grad()
    digest = hashlib.sha256()

    def first_step():
        loss = forward()
        loss.backward()
        digest.update(loss.detach().numpy())

    from_none = allocation(first_step).peak
    for parameter in model.parameters():
        digest.update(parameter.grad.contiguous().numpy())
    return Result(kept, allocation(lambda: forward().backward()).peak, from_none, digest.digest())


def contest(make):
    model, inputs = make()
    blocks = [module for module in model.modules() if type(module).__name__ in BLOCKS]
    compiled = torch.compile(model, backend="aot_eager_decomp_partition")
    loss_of(compiled, inputs).backward()
    contenders = (
        partial(loss_of, model, inputs),
        partial(loss_of, model, inputs, inspector.slim),
        partial(loss_of, compiled, inputs),
        partial(loss_of, model, inputs, partial(checkpointed, blocks)),
    )
    forwards = dict(zip(METHODS, contenders, strict=True))
    results = {name: measure(model, forward) for name, forward in forwards.items()}
    seconds = race({name: lambda f=f: f().backward() for name, f in forwards.items()}, rounds=5)
    torch.compiler.reset()
    return {name: result._replace(seconds=seconds[name]) for name, result in results.items()}


def frozen_resnet():
    model, inputs = workloads.resnet50()
    model.eval().requires_grad_(False)
    inputs["pixel_values"].requires_grad_()
    return [graph_bytes(partial(loss_of, model, inputs, b)) for b in (nullcontext, inspector.slim)]


def overhead_on_tiny_ops():
    model, inputs = workloads.rnn(2_000)
    slimmed = inspector.slim()(model)
    steps = {run: lambda run=run: run(**inputs).backward() for run in (model, slimmed)}
    seconds = race(steps, rounds=5)
    return seconds[slimmed] / seconds[model]


def figures():
    results = {name: contest(make) for name, make in workloads.WORKLOADS.items()}

    def ratios(field, method="slim"):
        return [getattr(r[method], field) / getattr(r["Plain"], field) for r in results.values()]

    def by_workload(title, field, show):
        rows = [
            [
                method,
                *(show(getattr(result[method], field)) for result in results.values()),
                f"{geometric_mean(ratios(field, method)):.2f}×",
            ]
            for method in METHODS
        ]
        return table([title, *results, "Geometric mean, of plain"], rows)

    def mib(nbytes):
        return f"{nbytes / MIB:,.1f}"

    def same_bits(method):
        same = sum(r[method].digest == r["Plain"].digest for r in results.values())
        return f"on {same} of {len(results)}"

    def row(name, target, show):
        return [name, target, *map(show, METHODS[1:])]

    plain_frozen, slim_frozen = frozen_resnet()
    targets = [
        row(
            "Activation bytes, geometric mean",
            "at least 2× fewer",
            lambda m: f"{1 / geometric_mean(ratios('kept', m)):.2f}× fewer",
        ),
        row("GPT-2", "under 326 MiB", lambda m: f"{mib(results['GPT-2'][m].kept)} MiB"),
        row(
            "Step time, geometric mean",
            "at most 1.10×",
            lambda m: f"{geometric_mean(ratios('seconds', m)):.2f}×",
        ),
        row(
            "Peak, `.grad` allocated, highest",
            "at most 0.85×",
            lambda m: f"{max(ratios('peak', m)):.2f}×",
        ),
        row(
            "Peak, `.grad` allocated, geometric mean",
            "at most 0.60×",
            lambda m: f"{geometric_mean(ratios('peak', m)):.2f}×",
        ),
        row(
            "Peak, `.grad` None, highest",
            "at most 1×",
            lambda m: f"{max(ratios('peak_from_none', m)):.4f}×",
        ),
        row("Same bits", "on all", same_bits),
        [
            f"Frozen ResNet-50, gradient to the input (plain: {mib(plain_frozen)} MiB)",
            "under 8 MiB",
            f"{mib(slim_frozen)} MiB",
            "",
            "",
        ],
        [
            "Step time of an unrolled `RNNCell` of width 32",
            "",
            f"{overhead_on_tiny_ops():.1f}×",
            "",
            "",
        ],
    ]
    return "\n\n".join(
        [
            table(["", "Target", *METHODS[1:]], targets),
            by_workload("Activation MiB", "kept", mib),
            by_workload("Peak MiB, `.grad` allocated", "peak", mib),
            by_workload("Peak MiB, `.grad` None", "peak_from_none", mib),
            by_workload("Step seconds", "seconds", "{:.2f}".format),
        ]
    )
