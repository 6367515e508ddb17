import functools

import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode

import inspector
from inspector import examples
from tests.support.allocator import allocation, graph_bytes
from tests.support.cases import leaf
from tests.support.programs import PROGRAMS


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [name for name in PROGRAMS if name not in ("lstm", "sparse")])
def test_an_estimate_matches_the_allocator(name):
    function, arguments = PROGRAMS[name]()
    report = inspector.estimate(function, *arguments)
    assert report.estimated
    assert report.activation_bytes == pytest.approx(graph_bytes(lambda: function(*arguments)), 0.01)


def test_an_op_that_has_no_fake_form_is_named():
    function, arguments = PROGRAMS["sparse"]()
    with pytest.raises(inspector.InspectorError, match=r"programs.py:\d+ .*sparse_addmm"):
        inspector.estimate(function, *arguments)


def test_a_workspace_of_unknown_size_makes_the_total_a_lower_bound():
    function, arguments = PROGRAMS["lstm"]()
    report, truth = (
        inspector.estimate(function, *arguments),
        graph_bytes(lambda: function(*arguments)),
    )
    assert report.activation_bytes <= truth
    assert report.at_least or report.activation_bytes == truth


@pytest.mark.parametrize("build", [examples.gpt, examples.cnn])
def test_a_model_on_the_meta_device_counts_as_on_the_cpu(build):
    model, *inputs = build(2)
    with torch.device("meta"):
        hollow, *hollow_inputs = build(2)
    expected = graph_bytes(lambda: model(*inputs))
    assert inspector.estimate(hollow, *inputs).bytes_by_device == {"cpu": expected}
    assert inspector.estimate(hollow, *hollow_inputs).bytes_by_device == {"cpu": expected}
    assert all(type(p) is nn.Parameter and p.is_meta for p in hollow.parameters())


def test_terabytes_take_no_memory():
    with torch.device("meta"):
        model = examples.GPT(vocab=2**17, width=2**14, depth=2, heads=128)
    tokens, reports = torch.zeros(256, 1025, dtype=torch.long), []
    assert allocation(lambda: reports.append(inspector.estimate(model, tokens))).peak < 2**24
    assert reports[0].activation_bytes > 2**40


def test_a_branch_on_the_inputs_is_followed():
    def run(x, mask):
        return x.exp() if mask.all() else x[mask].exp()

    mask = torch.arange(100) < 10
    assert inspector.estimate(run, leaf(100), mask).activation_bytes == 40
    assert inspector.estimate(run, leaf(100), mask | True).activation_bytes == 400


def _branches(x):
    return x.exp() if x.sum() > 0 else x


def _branches_on_what_was_written(x):
    flags = torch.zeros(4)
    flags.copy_(x.exp().detach())
    return x.exp() if flags.any() else x.sin()


@pytest.mark.parametrize(
    ("function", "line"),
    [
        (_branches, "if x.sum"),
        (_branches_on_what_was_written, "if flags.any"),
        (lambda x: x[x > 0], "x > 0"),
        (lambda x: x * x.exp().detach().numpy().sum(), "numpy"),
    ],
)
def test_control_flow_on_computed_values_is_refused_with_its_line(function, line):
    with pytest.raises(inspector.InspectorError, match=rf"test_estimate.py:\d+ .*{line}.* values"):
        inspector.estimate(function, leaf(4))


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_a_missing_gpu_is_an_error_and_no_abort():
    with FakeTensorMode():
        x = torch.empty(4, 4, device="cuda")
    with pytest.raises(inspector.InspectorError, match="no cuda device"):
        inspector.estimate(nn.Linear(4, 4, device="meta"), x)
    with pytest.raises((AssertionError, RuntimeError, inspector.InspectorError)):
        inspector.estimate(lambda x: x.exp().to("cuda").sin(), leaf(4))


def test_no_fake_tensor_stays_in_a_cache():
    layer, x, table = nn.Linear(8, 8), torch.randn(1100, 8), {}

    @functools.lru_cache
    def mask(n):
        return torch.ones(n, n).tril()

    def step():
        lower, _ = table.setdefault(len(x), (torch.ones(len(x), len(x)), None))
        return (lower @ mask(len(x)) @ layer(x)).sum()

    inspector.estimate(step)
    assert step().isfinite()


def test_a_fake_tensor_that_cannot_be_taken_back_is_named():
    layer, outputs = nn.Linear(8, 3), {}
    with pytest.warns(UserWarning, match=r"fake tensor of shape \[4, 3\]"):
        inspector.estimate(lambda x: outputs.setdefault(0, layer(x)), torch.randn(4, 8))
    assert list(outputs) == [0]


def test_a_cache_that_is_filled_in_place():
    layer, x = nn.Linear(8, 8), torch.randn(4, 8)

    def loss(cache):
        cache.index_copy_(0, torch.arange(4), layer(x))
        return cache.t().exp().sum()

    cache = torch.zeros(16, 8)
    assert inspector.estimate(loss, cache).activation_bytes == graph_bytes(lambda: loss(cache))


def test_distributions_check_their_arguments_without_values():
    layer, x = nn.Linear(8, 8), torch.randn(64, 8)

    def loss():
        return torch.distributions.Normal(layer(x), 1.0).log_prob(x).mean()

    assert inspector.estimate(loss).activation_bytes == graph_bytes(loss)
