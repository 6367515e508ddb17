import pytest
import torch

import inspector
from tests.support.allocator import allocation, graph_bytes
from tests.support.architectures import ARCHITECTURES

pytestmark = pytest.mark.filterwarnings("ignore")

# These route tokens, or size a loss, by computed values.
NEED_VALUES = ("MixtralForCausalLM", "Wav2Vec2ForCTC")


def gradients(model, loss):
    loss.backward()
    found = [parameter.grad for parameter in model.parameters()]
    model.zero_grad()
    return [loss.detach(), *found]


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_every_entry_point(name, tmp_path):
    function, arguments = ARCHITECTURES[name]()
    model = arguments[0]

    def plain():
        torch.manual_seed(1)
        return function(*arguments)

    def slimmed():
        with inspector.slim():
            return plain()

    expected = gradients(model, plain())
    saved, peak = graph_bytes(plain), allocation(lambda: plain().backward()).peak
    model.zero_grad()

    report = inspector.profile(plain)
    assert (report.activation_bytes, report.at_least) == (saved, False)
    assert report.peak_bytes == pytest.approx(peak, rel=0.02)
    assert report.problems == ()
    assert all(0 < each.bytes_freed <= saved for each in report.suggestions)
    report.save(tmp_path / "step.html")
    report.save(tmp_path / "step.json")
    assert inspector.diff(tmp_path / "step.json", inspector.inspect(plain)).changes == ()

    try:
        estimate = inspector.estimate(function, *arguments)
    except inspector.InspectorError:
        assert name in NEED_VALUES
    else:
        assert estimate.at_least or estimate.activation_bytes == pytest.approx(saved, rel=0.01)

    torch.testing.assert_close(gradients(model, slimmed()), expected, rtol=0, atol=0)
    left = graph_bytes(slimmed)
    assert inspector.inspect(slimmed).activation_bytes == left
    assert left <= saved - report.findings.slim_bytes_freed
