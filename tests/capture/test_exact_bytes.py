import dataclasses

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.checkpoint import checkpoint

import inspector
from inspector.graph import totals
from tests.support.allocator import graph_bytes
from tests.support.cases import CASES, case
from tests.support.programs import PROGRAMS, mlp

pytestmark = pytest.mark.filterwarnings("ignore")


def assert_exact(function, arguments):
    function(*arguments)  # Compiles, and fills whatever is cached once.
    expected = graph_bytes(lambda: function(*arguments))
    report = inspector.inspect(function, *arguments)
    assert (report.activation_bytes, report.at_least) == (expected, False)
    return report


@pytest.mark.parametrize("name", CASES)
def test_reported_cases_match_the_allocator(name):
    assert_exact(*case(name))


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs_match_the_allocator(name):
    function, arguments = PROGRAMS[name]()
    report = assert_exact(function, arguments)
    for key in ("id", "module", "name", "source"):
        split = totals.bytes_by(report.graph, lambda node, key=key: getattr(node, key))
        assert sum(split.values()) == report.activation_bytes
    with inspector.record() as recording:
        function(*arguments).backward()
    assert recording.report.activation_bytes == report.activation_bytes


def _written_slice(a, b):
    a = a.clone()
    a[1:3].mul_(b[:2].sigmoid())
    return a


STEPS = [
    lambda a, b: a * b,
    lambda a, b: a + b,
    lambda a, b: a @ b,
    lambda a, b: a.tanh(),
    lambda a, b: a.t(),
    lambda a, b: a[:1].expand(8, 8),
    lambda a, b: a.reshape(64).flip(0).view(8, 8),
    lambda a, b: (a + 1).relu_(),
    lambda a, b: a * b.detach(),
    lambda a, b: a.double().sin().float(),
    lambda a, b: torch.cat([a, b])[3:11],
    lambda a, b: torch.where(a > 0, a, b),
    lambda a, b: a.gather(1, b.argsort(1)),
    lambda a, b: F.dropout(a, 0.5),
    lambda a, b: F.layer_norm(a, (8,), b[0]),
    lambda a, b: a.softmax(0),
    lambda a, b: checkpoint(lambda a, b: (a * b).cos(), a, b, use_reentrant=False),
    lambda a, b: checkpoint(torch.sin, a, use_reentrant=True),
    _written_slice,
]
_back = st.integers(0, 5)


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.sampled_from(range(len(STEPS))), _back, _back), max_size=12))
def test_random_programs_match_the_allocator(steps):
    def run(*inputs):
        values = list(inputs)
        for step, first, second in steps:
            values.append(STEPS[step](values[~first % len(values)], values[~second % len(values)]))
        return (values[-1] + inputs[0]).sum()

    assert_exact(run, (torch.randn(8, 8, requires_grad=True), torch.randn(8, 8)))


@dataclasses.dataclass
class Pair:
    first: torch.Tensor
    rest: object


@pytest.mark.parametrize(
    "nest", [lambda a, b: (a, [b]), lambda a, b: {"a": a, "b": {"c": b, "d": 1}}, Pair]
)
def test_every_tensor_of_an_output_is_a_root(nest):
    x = torch.randn(100, requires_grad=True)
    assert inspector.inspect(lambda x: nest(x.exp(), x[:10].tanh()), x).activation_bytes == 440


def test_a_graph_as_it_stands_counts_what_may_be_inputs_apart():
    model, x = mlp(), torch.randn(16, 32)
    observed = graph_bytes(lambda: model(x).sum())
    report = inspector.inspect(model(x).sum(), model)
    mask = 16 * 64 * 4
    assert report.activation_bytes == observed + x.nbytes
    assert totals.unknown_bytes(report.graph) == x.nbytes + mask
    assert {s.name for s in report.storages if s.kind == "parameter"} == set(model.state_dict())


@pytest.mark.parametrize("name", ["gpt2", "bert", "resnet50", "llama", "vit"])
def test_workloads_match_the_allocator(name):
    pytest.importorskip("transformers")
    from benchmarks import workloads

    with torch.device("meta"):
        model, inputs = getattr(workloads, name)()
    # Random weights take longer to draw than the model takes to run.
    model.to_empty(device="cpu")
    for tensor in (*model.parameters(), *model.buffers()):
        tensor.detach().zero_()
    inputs = {
        k: torch.ones_like(v, device="cpu") if torch.is_tensor(v) else v for k, v in inputs.items()
    }
    expected = graph_bytes(lambda: model(**inputs).loss)
    assert inspector.inspect(model, **inputs).activation_bytes == expected
    assert inspector.estimate(model, **inputs).activation_bytes == expected
