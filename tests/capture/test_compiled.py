import shutil

import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend

import inspector
from tests.support.allocator import graph_bytes

BACKEND = "aot_eager_decomp_partition"


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(16, 32), nn.BatchNorm1d(32), nn.Linear(32, 1)

    def forward(self, x):
        hidden = self.first(x)
        return self.last(self.norm(hidden).tanh()).sum()


@pytest.fixture(autouse=True)
def nothing_compiled():
    torch.compiler.reset()


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_graphs_that_the_compiler_traced_are_not_recorded(dynamic):
    model, x = torch.compile(Net(), backend="eager", dynamic=dynamic), torch.randn(8, 16)
    for _ in ("compiling", "compiled"):
        with inspector.record() as recording:
            loss = model(x)
        assert recording.report.bytes_by_device == {"cpu": graph_bytes(lambda: model(x))}
        del loss


@pytest.mark.parametrize("way", ["inspect", "profile"])
@pytest.mark.parametrize("is_warm", [False, True])
def test_a_compiled_model_compiles_once(way, is_warm):
    counter, x = CompileCounterWithBackend(BACKEND), torch.randn(8, 16)
    model = torch.compile(Net(), backend=counter)
    if is_warm:
        model(x)
    report = getattr(inspector, way)(model, x)
    with inspector.record():
        model(x).backward()
    assert report.activation_bytes == graph_bytes(lambda: model(x))
    assert counter.frame_count == 1
    assert report.environment["compilations"] == (not is_warm)
    assert [node.name for node in report.nodes if node.name != "AccumulateGrad"] == [
        "CompiledFunctionBackward"
    ]


def test_saved_tensors_name_the_op_module_and_line_that_made_them():
    report = inspector.inspect(torch.compile(Net(), backend=BACKEND), torch.randn(8, 16))
    (storage,) = [storage for storage in report.storages if storage.op == "addmm"]
    assert (storage.module, storage.source.text) == ("first", "hidden = self.first(x)")


@pytest.mark.skipif(not shutil.which("g++"), reason="Inductor needs a C++ compiler")
def test_inspection_causes_no_cache_miss(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))

    def product(a, b):
        return (a @ b) @ b

    a, b = (torch.randn(8, 8, requires_grad=True) for _ in range(2))
    torch.compile(product)(a, b).backward(torch.ones(8, 8))
    torch.compiler.reset()
    report = inspector.inspect(torch.compile(product), a, b)
    assert report.environment["compile_cache_hits"] > 0
    assert report.environment["compile_cache_misses"] == 0
    assert [s.op for s in report.storages if s.kind == "activation"] in (["mm"], ["permute"])


def test_an_estimate_refuses_compiled_code_and_leaves_it_working():
    counter, x = CompileCounterWithBackend("eager"), torch.randn(8, 16)
    model = torch.compile(Net(), backend=counter)
    with pytest.raises(inspector.InspectorError, match="Compiled code"):
        inspector.estimate(model, x)
    model(x).backward()
    assert counter.frame_count == 1


@pytest.mark.parametrize("way", ["inspect", "estimate"])
def test_an_exported_module_with_a_dynamic_batch(way):
    batch = {"x": {0: torch.export.Dim("batch")}}
    program = torch.export.export(Net(), (torch.randn(8, 16),), dynamic_shapes=batch)
    module, constraints = program.module(), str(program.range_constraints)
    for size in (4, 32):
        x = torch.randn(size, 16)
        report = getattr(inspector, way)(module, x)
        assert report.activation_bytes == graph_bytes(lambda x=x: module(x))
    assert str(program.range_constraints) == constraints
