import copy
import gc
import random
import subprocess
import sys
import weakref
from collections import deque
from dataclasses import dataclass

import pytest
import torch
from torch import nn

import inspector
from tests.support.allocator import allocation
from tests.support.cases import case, leaf
from tests.support.programs import PROGRAMS

WAYS = ["inspect", "profile", "estimate"]


class Stateful(nn.Module):
    def __init__(self, error=None):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout(0.5))
        self.register_buffer("total", torch.zeros(8))
        self.calls, self.log, self.error = 0, [], error

    def forward(self, x):
        self.calls += 1
        self.log.append(random.random())
        hidden = self.body(x.relu_())
        self.total = self.total + hidden.detach().mean(0)
        if self.error:
            raise self.error
        return hidden.square().sum()


def snapshot(model, x):
    tensors = [*model.state_dict().values(), *(p.grad for p in model.parameters()), x]
    return (
        [tensor.tolist() for tensor in (*tensors, torch.get_rng_state())],
        [(id(p), id(p.grad), p._version) for p in (*model.parameters(), *model.buffers())],
        [(len(m._forward_hooks), len(m._forward_pre_hooks)) for m in model.modules()],
        (model.calls, list(model.log), random.getstate()),
        (torch.autograd._engine_run_backward, torch.overrides.has_torch_function),
        torch.overrides._get_current_function_mode_stack(),
    )


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("error", [None, ZeroDivisionError("mine"), KeyboardInterrupt()])
def test_everything_is_as_before(way, error):
    model, x = Stateful(), torch.randn(4, 8)
    model(x.clone()).backward()
    model.error = error
    before = snapshot(model, x)
    if error:
        with pytest.raises(type(error)) as raised:
            getattr(inspector, way)(model, x)
        assert raised.value is error
    else:
        getattr(inspector, way)(model, x)
    assert snapshot(model, x) == before


@pytest.mark.parametrize("way", WAYS)
def test_a_graph_built_earlier_still_runs_backward(way):
    model, x = Stateful(), torch.randn(4, 8)
    twin = copy.deepcopy(model)
    torch.manual_seed(1)
    twin(x.clone()).backward()
    torch.manual_seed(1)
    loss = model(x)
    getattr(inspector, way)(model, x)
    loss.backward()
    assert torch.equal(model.body[0].weight.grad, twin.body[0].weight.grad)


class Cache:
    def __init__(self):
        self.layers, self.last = [[]], None


class Growing(nn.Module):
    def __init__(self):
        super().__init__()
        self.head, self.recent, self.own = None, deque(maxlen=4), Cache()

    def forward(self, x, cache):
        self.head = self.head or nn.Linear(8, 1)
        self.scale = nn.Parameter(torch.ones(1))
        self.recent.append(x)
        for each in (cache, self.own):
            each.layers[0].append(x)
            each.last = x
        return (self.head(x) * self.scale).sum()


@pytest.mark.parametrize("way", WAYS)
def test_caches_and_layers_made_on_first_use_are_undone(way):
    model, cache = Growing(), Cache()
    getattr(inspector, way)(model, torch.randn(4, 8), cache=cache)
    assert (model.head, model.state_dict(), list(model.recent)) == (None, {}, [])
    assert vars(cache) == vars(model.own) == {"layers": [[]], "last": None}


@dataclass(slots=True)
class Slotted:
    last: object = None


def test_a_cache_that_a_function_names_is_undone_and_a_log_is_not():
    layer, cache, log = nn.Linear(8, 1), Slotted(), Cache()

    def step(x):
        cache.last, log.last = layer(x), "another thread may have written this"
        return cache.last

    inspector.inspect(step, torch.randn(4, 8))
    assert cache.last is None and log.last is not None


def test_profile_spares_the_graph_behind_an_input():
    x = leaf(4, 8)
    features = x.exp()
    inspector.profile(lambda features: features.sin().sum(), features)
    with pytest.raises(inspector.InspectorError, match="detach"):
        inspector.profile(lambda: features.sin().sum())
    assert x.grad is None
    features.sum().backward()
    assert torch.equal(x.grad, features)


def test_a_whole_training_step_is_undone():
    model, x = nn.Linear(8, 8), torch.randn(4, 8)
    optimizer, before = torch.optim.SGD(model.parameters(), 0.1), model.weight.clone()

    def step():
        model(x).tanh().sum().backward()
        optimizer.step()

    assert inspector.inspect(step).activation_bytes == 4 * 8 * 4
    assert torch.equal(model.weight, before) and model.weight.grad is None


def test_an_optimizer_inside_backward_does_not_step():
    model, steps = nn.Linear(8, 1), []
    model.weight.register_post_accumulate_grad_hook(steps.append)
    inspector.profile(model, torch.randn(8))
    assert not steps
    model(torch.randn(8)).backward()
    assert len(steps) == 1


def test_parameters_are_never_copied():
    model, x = nn.Linear(1024, 1024), torch.randn(1, 1024)
    assert allocation(lambda: inspector.inspect(model, x)).peak < model.weight.nbytes / 100


def count_tensors():
    return sum(issubclass(type(each), torch.Tensor) for each in gc.get_objects())


@pytest.mark.parametrize("way", WAYS)
def test_reports_keep_nothing_alive(way):
    function, (model, x) = PROGRAMS["write_to_a_view"]()
    reports, look = [], getattr(inspector, way)
    look(function, model, x)
    before = count_tensors()
    reports += [look(function, model, x) for _ in range(50 if way == "inspect" else 5)]
    gc.collect()
    assert count_tensors() <= before
    references = weakref.ref(model), weakref.ref(x)
    del model, x
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_the_graph_is_freed_without_waiting_for_the_collector():
    made = []

    def run(x):
        hidden = x.exp()
        made.append(weakref.ref(hidden.untyped_storage()))
        return hidden

    gc.disable()
    try:
        inspector.inspect(run, leaf(8))
        assert made[0]() is None
    finally:
        gc.enable()


DEEP_GRAPH = """
import threading, torch, inspector

def chains():
    a = b = torch.ones(256, requires_grad=True)
    for step in range(10_000):
        a, b = (a * b).tanh(), a + b
        if step == 5_000:
            middle = a
    return a, middle

def look():
    inspector.inspect(chains)
    end, middle = chains()
    inspector.inspect(end)
    del end, middle
    with inspector.slim():
        chains()
    print("freed")

threading.stack_size(2**20)
threading.Thread(target=look).start()
"""


def test_a_deep_graph_can_still_be_freed():
    done = subprocess.run([sys.executable, "-c", DEEP_GRAPH], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "freed\n")


def test_the_first_use_draws_no_random_number():
    code = "import inspector as i, random as r; s = r.getstate(); i.load; exit(s != r.getstate())"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def gradients(function, arguments):
    torch.manual_seed(1)
    function(*arguments).backward()
    return [tensor.grad for tensor in (*arguments[0].parameters(), arguments[1])]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", PROGRAMS)
def test_recorded_gradients_keep_their_bits(name):
    expected = gradients(*PROGRAMS[name]())
    with inspector.record():
        actual = gradients(*PROGRAMS[name]())
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_a_frozen_encoder_stays_on_its_fused_path():
    layer = nn.TransformerEncoderLayer(16, 2, batch_first=True)
    encoder, x = nn.TransformerEncoder(layer, 2).eval().requires_grad_(False), torch.randn(2, 8, 16)
    with inspector.record():
        recorded = encoder(x)
    assert torch.equal(recorded, encoder(x))


def _overwrite_after_a_view_write(x):
    hidden = x + 1
    hidden[:2].tanh_()
    return hidden.add_(1).sum()


@pytest.mark.parametrize(
    ("function", "arguments"), [case("skip_in_place"), (_overwrite_after_a_view_write, [leaf(4)])]
)
def test_torch_still_raises_its_in_place_error(function, arguments):
    with pytest.raises(RuntimeError, match="modified by an inplace"), inspector.record():
        function(*arguments).backward()
