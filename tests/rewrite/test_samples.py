"""A few of each op's and module's samples. `python -m tests.rewrite.samples` runs them all."""

import pytest

from inspector.rewrite import tracing
from tests.rewrite import samples

REWRITTEN = (
    "pool",
    "pad",
    "norm",
    "gather",
    "index",
    "scatter",
    "sort",
    "topk",
    "max",
    "conv",
    "loss",
)


def concerns_slim(op):
    name = op.name.rpartition(".")[2]
    return "linalg" not in op.name and (
        name in tracing._TRACED or any(part in name for part in REWRITTEN)
    )


def assert_no_difference(results):
    assert {name: different for name, (_, different) in results.items() if different} == {}
    assert sum(compared for compared, _ in results.values()) > len(results)


def test_ops():
    ops = filter(concerns_slim, samples.OPS)
    assert_no_difference({op.full_name: samples.differences_in_op(op, limit=4) for op in ops})


@pytest.mark.parametrize("training", [True, False])
def test_modules(training):
    assert_no_difference(
        {info.name: samples.differences_in_module(info, training, 2) for info in samples.MODULES}
    )
