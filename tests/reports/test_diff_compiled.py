import pytest
import torch
from functorch.compile import make_boxed_func
from torch import nn
from torch._dynamo.backends.common import aot_autograd

import inspector
from tests.support.allocator import graph_bytes
from tests.support.cases import leaf


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(16, 32)
        self.act = nn.SiLU()
        self.down = nn.Linear(32, 16)

    def forward(self, x):
        hidden = self.act(self.up(x))
        return self.down(hidden).tanh().sum()


def compiled(model, decompositions):
    backend = aot_autograd(
        fw_compiler=lambda module, _: make_boxed_func(module.forward), decompositions=decompositions
    )
    return torch.compile(model, backend=backend)


TRANSPOSE_BY_COPY = {torch.ops.aten.t.default: lambda matrix: torch.permute_copy(matrix, (1, 0))}


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def test_eager_against_compiled_is_small_where_the_same_is_kept():
    model, x = Gated(), leaf(8, 16)
    result = inspector.diff(inspector.inspect(model, x), inspector.inspect(compiled(model, {}), x))
    assert result.changes == ()
    assert result.environment["compilations"] == (0, 1)
    assert "compilations changed from 0 to 1" in str(result)


@pytest.mark.parametrize("baseline", [lambda model: model, lambda model: compiled(model, {})])
def test_a_decomposition_names_the_tensors_that_appeared(baseline):
    model, x = Gated(), leaf(8, 16)
    reports, measured = [], []
    for variant in (baseline(model), compiled(model, TRANSPOSE_BY_COPY)):
        reports.append(inspector.inspect(variant, x))
        measured.append(graph_bytes(lambda variant=variant: variant(x)))
    result = inspector.diff(*reports)
    assert result.delta_bytes == measured[1] - measured[0]
    assert result.by_module == {"up": 16 * 32 * 4, "down": 16 * 32 * 4}
    assert {(change.kind, change.source.text) for change in result.changes} == {
        ("appeared", "hidden = self.act(self.up(x))"),
        ("appeared", "return self.down(hidden).tanh().sum()"),
    }
    assert "appeared: permute_copy" in str(result)


def test_a_compiled_region_lists_its_tensors_by_maker():
    markdown = inspector.inspect(compiled(Gated(), {}), leaf(8, 16)).to_markdown()
    tensors = markdown.partition("#### Tensors")[2]
    assert "`addmm` | `up` |" in tensors
    assert "`silu` | `act` |" in tensors
