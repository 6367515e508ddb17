import threading

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import inspector
from inspector import examples
from tests.support.cases import case, leaf
from tests.support.programs import PROGRAMS, mlp


def only(report, name):
    (node,) = [node for node in report.nodes if node.name == name]
    return node


def slots(node):
    return {saved.name: saved for saved in node.saved}


def report_of(name):
    function, arguments = case(name) if name not in PROGRAMS else PROGRAMS[name]()
    return inspector.inspect(function, *arguments)


def test_a_node_has_its_slots_values_outputs_and_line():
    def pick(x, index):
        hidden = x + 1
        return hidden.t().gather(-1, index)

    report = inspector.inspect(pick, leaf(6, 4), torch.zeros(4, 2, dtype=torch.long))
    node = only(report, "GatherBackward0")
    saved, index = slots(node)["self"], slots(node)["index"]
    assert (saved.shape, saved.strides, saved.dtype) == ((4, 6), (1, 4), "float32")
    assert (saved.device, saved.state, index.storage.kind) == ("cpu", "held", "input")
    storage = saved.storage
    assert (storage.nbytes, storage.kind, storage.holders) == (96, "activation", (node.id,))
    assert (storage.op, storage.source.text) == ("add", "hidden = x + 1")
    assert (node.values["dim"], node.outputs[0].shape) == (-1, (4, 2))
    assert node.source.text == "return hidden.t().gather(-1, index)"
    assert node.source.file.endswith("test_details.py") and not node.source.file.startswith("/")
    assert report.nodes[node.inputs[0]].name == "TBackward0"


def test_nodes_have_module_paths_and_calls_have_their_inputs():
    report = inspector.inspect(*examples.gpt(2, 8))
    gelus = [node.module for node in report.nodes if node.name == "GeluBackward0"]
    assert gelus == [f"blocks.{index}.mlp.1" for index in range(4)]
    call = next(call for call in report.graph.module_calls if call.path == "blocks.1")
    assert [report.graph.storages[storage].shape for storage in call.inputs] == [(2, 8, 128)]


def test_a_custom_function_is_one_call_at_the_line_that_applied_it():
    report = report_of("ctx_saved")
    node = only(report, "SavedExpBackward")
    assert "function.apply(x)" in node.source.text
    function, inner, _ = report.graph.calls
    assert (function.id, function.op, len(function.inputs)) == (node.call, "SavedExp", 1)
    assert (inner.op, inner.within) == ("exp", function.id)


def test_a_module_called_twice_has_two_calls():
    calls = report_of("called_twice").graph.module_calls
    assert [call.path for call in calls] == ["", "0", "1", "2", "3"] * 2


def test_a_library_line_keeps_the_users_line_too():
    source = only(report_of("logits_all_rows"), "NllLossBackward0").source
    assert source.file == "transformers/loss/loss_utils.py"
    assert "ForCausalLMLoss" in source.caller.text


def test_a_cast_of_a_weight_is_an_activation_and_a_view_of_one_is_not():
    assert (
        slots(only(report_of("view_of_a_weight"), "MmBackward0"))["mat2"].storage.name == "0.weight"
    )
    casts = [
        s for s in report_of("casts_uncached").storages if s.shape == (128, 128) and not s.name
    ]
    assert [storage.kind for storage in casts] == ["activation"] * 16


@pytest.mark.parametrize(
    ("name", "node", "slot", "state"),
    [
        ("undefined_slots", "NativeLayerNormBackward0", "weight", "empty"),
        ("saved_none", "SquareSavingNoneBackward", "saved_tensors[1]", "empty"),
        ("skip_in_place", "ReluBackward0", "result", "modified"),
        ("hook_detaching", "TanhBackward0", "result", "packed"),
        ("checkpoint_with_keywords", "GeluBackward0", "self", "recomputed"),
        ("ctx_attribute", "ParkedExpBackward", "ctx.out", "held"),
    ],
)
def test_states(name, node, slot, state):
    assert slots(only(report_of(name), node))[slot].state == state


def test_a_freed_graph_is_reported_as_such():
    loss = mlp()(leaf(4, 32)).sum()
    assert not inspector.inspect(loss).freed
    loss.backward()
    report = inspector.inspect(loss)
    assert (report.freed, report.activation_bytes) == (True, 0)


def test_what_cannot_be_seen_makes_the_total_a_lower_bound():
    class Elsewhere:
        tensors = []  # noqa: RUF012

    def pack(tensor):
        Elsewhere.tensors.append(tensor.detach())
        return 0

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda key: Elsewhere.tensors[key]):
        loss = leaf(8).tanh().sum()
    assert inspector.inspect(loss).at_least


def test_no_checkpoint_is_rerun():
    runs = []

    def block(x):
        runs.append(1)
        return x.sin().cos()

    inspector.inspect(checkpoint(block, leaf(8), use_reentrant=False).sum())
    inspector.inspect(lambda x: checkpoint(block, x, use_reentrant=False), leaf(8))
    assert len(runs) == 2


def test_the_environment_has_the_settings_of_the_run():
    assert report_of("cudnn_on").environment["cudnn"] is True
    assert report_of("cudnn_off").environment["cudnn"] is False
    assert report_of("autocast").environment["autocast"] == "bfloat16"
    environment = inspector.inspect(mlp().eval(), leaf(2, 32)).environment
    assert (environment["torch"], environment["device"]) == (torch.__version__, "cpu")
    assert (environment["training"], environment["autocast"]) == (False, "off")


def test_runs_inside_one_autocast_block_agree():
    model, x = mlp(), leaf(4, 32)
    with torch.autocast("cpu", torch.bfloat16):
        first, second = (inspector.inspect(model, x).activation_bytes for _ in range(2))
    assert first == second == 2 * (2 * 32 * 64 + 4 * 32 + 3 * 4 * 64)


def test_options_of_the_model_never_collide_with_ours():
    def model(x, *, target, args):
        return F.mse_loss(x * args, target)

    assert inspector.inspect(model, leaf(8), target=torch.ones(8), args=2).nodes


def test_a_long_chain_is_walked_without_recursion():
    assert len(report_of("deep_chain").nodes) == 1502


def test_other_threads_are_left_alone():
    model, seen = nn.Linear(4, 4), []

    def train_elsewhere():
        model(torch.ones(4)).sum().backward()
        seen.append(torch.overrides._get_current_function_mode_stack())

    def run(x):
        thread = threading.Thread(target=train_elsewhere)
        thread.start()
        thread.join()
        return x.exp()

    assert inspector.inspect(run, leaf(8)).activation_bytes == 32
    assert seen == [[]]


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_a_torchscript_model_has_its_own_name():
    model = torch.jit.script(nn.Sequential(nn.Linear(8, 100), nn.Tanh()))
    report = inspector.inspect(model, torch.randn(4, 8))
    assert (report.graph.title, report.activation_bytes) == ("Sequential", 4 * 100 * 4)
