import gc
import weakref

import ipywidgets
import pytest
import torch
from torch import nn

import inspector
from inspector import InspectorError, examples
from inspector.notebook.subject import Settings, Subject


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Linear(64, 64), nn.BatchNorm1d(64).eval()
        self.dropout, self.last = nn.Dropout(), nn.Linear(64, 64)
        self.last.weight = self.first.weight
        self.failure = None

    def forward(self, x):
        if self.failure:
            raise self.failure
        return self.last(self.dropout(self.norm(self.first(x)))).tanh().sum()


def control(explorer, name):
    """The control with this word in its description or tooltip."""
    controls = explorer.children[0].children
    (found,) = (it for it in controls if name in (it.description, it.tooltip))
    return found


def status(explorer):
    return explorer.children[1].children[1].value


def flags(model):
    return [module.training for module in model.modules()]


@pytest.fixture
def model():
    return Net()


@pytest.fixture
def explorer(model):
    return inspector.explore(model, torch.randn(256, 64))


def test_it_is_made_of_ipywidgets(explorer):
    assert isinstance(explorer, ipywidgets.VBox)
    assert isinstance(control(explorer, "Capture again"), ipywidgets.Button)


def test_eval_drops_the_mask_and_leaves_the_flags(model, explorer):
    before, first = flags(model), explorer.report
    control(explorer, "Train or eval").value = "eval"
    assert first.activation_bytes - explorer.report.activation_bytes == 256 * 64 * 4
    assert flags(model) == before


def test_autocast_peak_and_slim_capture_again(explorer):
    control(explorer, "Autocast dtype").value = "bfloat16"
    assert explorer.report.environment["autocast"] == "bfloat16"
    control(explorer, "peak").value = True
    plain = explorer.report
    assert plain.peak_bytes > plain.activation_bytes
    control(explorer, "slim").value = True
    assert explorer.report.activation_bytes < plain.activation_bytes


def test_the_batch_slider_uses_make_inputs_and_no_randomness():
    explorer = inspector.explore(nn.Tanh(), torch.ones(1, 8, requires_grad=True))
    explorer.vary(lambda size: torch.randn(size, 8, requires_grad=True), sizes=[3, 5])
    state = torch.get_rng_state()
    control(explorer, "batch").value = 5
    assert explorer.report.activation_bytes == 5 * 8 * 4
    assert torch.equal(torch.get_rng_state(), state)


def test_another_device_gets_copies_and_tied_weights_stay_tied(model):
    tensors = [*model.parameters(), *model.buffers()]
    report = Subject(model, ((torch.randn(4, 64),), {})).capture(Settings(device="meta"))
    assert set(report.bytes_by_device) == {"meta"}
    assert sum(node.name == "AccumulateGrad" for node in report.nodes) == 5
    assert list(map(id, [*model.parameters(), *model.buffers()])) == list(map(id, tensors))
    assert all(tensor.is_cpu for tensor in tensors)


@pytest.mark.parametrize("failure", [RuntimeError("<b>no</b>"), KeyboardInterrupt("<b>no</b>")])
def test_an_error_shows_in_the_widget_and_changes_nothing(model, explorer, failure):
    before, weight, first = flags(model), model.first.weight, explorer.report
    model.failure = failure
    control(explorer, "Device").value = "cpu"
    control(explorer, "Train or eval").value = "eval"
    assert f"{type(failure).__name__}: &lt;b&gt;no" in status(explorer)
    assert explorer.report is first
    assert flags(model) == before
    assert model.first.weight is weight
    model.failure = None
    control(explorer, "Capture again").click()
    assert type(failure).__name__ not in status(explorer)


def test_verify_shows_progress_then_its_table(explorer):
    bar, seen = explorer.children[1].children[0], []
    bar.observe(lambda change: seen.append(change.new), "value")
    control(explorer, "Verify").click()
    assert len(seen) > 2
    assert "<table" in status(explorer)
    assert not control(explorer, "Verify")._dom_classes


def test_save_asks_before_it_replaces_a_file(explorer, tmp_path):
    path = tmp_path / "step.json"
    path.write_text("mine")
    control(explorer, "The suffix chooses the format").value = str(path)
    control(explorer, "Save").click()
    assert path.read_text() == "mine"
    control(explorer, "Save").click()
    assert inspector.load(path).activation_bytes == explorer.report.activation_bytes


def test_a_report_or_a_tensor_has_no_capture_controls(model):
    loss = model(torch.randn(2, 64))
    for explorer in (inspector.explore(loss, model), inspector.explore(inspector.inspect(loss))):
        assert len(explorer.children[0].children) == 3
        with pytest.raises(InspectorError, match="no model to run again"):
            explorer.vary(torch.ones)


def test_only_the_reports_own_records_can_be_selected(explorer):
    explorer.selection = node = explorer.report.nodes[3]
    assert explorer.selection is node
    with pytest.raises(InspectorError, match="cannot be selected"):
        explorer.selection = inspector.inspect(*examples.cnn(2)).nodes[3]
    assert explorer.selection is node


def test_a_dropped_explorer_lets_go_of_the_model():
    model = Net()
    inspector.explore(model, torch.randn(2, 64))
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None
