import sys
import textwrap

import pytest

from inspector.capture.script import ScriptFailed, capture_script
from inspector.errors import InspectorError

SETUP = """
import sys
import torch
from torch import nn
model = nn.Sequential(nn.Linear(8, 100), nn.Tanh())
optimizer = torch.optim.SGD(model.parameters(), 0.1)
"""


class Finished(BaseException):
    pass


def finish(graph):
    raise Finished(graph)


@pytest.fixture
def run(tmp_path):
    def run(body, *args, step=1):
        script = tmp_path / "train.py"
        script.write_text(SETUP + textwrap.dedent(body))
        with pytest.raises(Finished) as finished:
            capture_script(str(script), list(args), is_module=False, step=step, finish=finish)
        return finished.value.args[0]

    return run


def kept(graph, kind="activation"):
    return sum(s.nbytes for s in graph.storages if s.holders and s.kind == kind)


LOOP = """
with torch.no_grad():
    model.eval()(torch.randn(64, 8))
for batch in map(int, sys.argv[1:]):
    try:
        loss = model.train()(torch.randn(batch, 8)).sum()
        loss.backward()
    except Exception:
        continue
    optimizer.step()
print("finished")
"""


@pytest.mark.parametrize(("step", "batch"), [(1, 2), (3, 5)])
def test_the_step_asked_for_is_captured_and_the_script_stops(run, capsys, step, batch):
    argv = sys.argv
    graph = run(LOOP, "2", "3", "5", step=step)
    assert (kept(graph), kept(graph, "input")) == (batch * 400, batch * 32)
    assert [(call.path, call.training) for call in graph.module_calls] == [
        (path, True) for path in ("", "0", "1")
    ]
    assert capsys.readouterr().out == "" and sys.argv is argv


def test_a_graph_that_waits_for_a_later_backward_keeps_its_lines(run):
    body = """
    fake = model(torch.randn(2, 8))
    nn.Linear(100, 1)(fake.detach()).sum().backward()
    fake.exp().sum().backward()
    """
    graph = run(body, step=2)
    assert kept(graph) == 2 * 800
    assert all(node.source for node in graph.nodes if node.name != "AccumulateGrad")


def test_a_compiled_model_keeps_its_line(run):
    body = """
    output = torch.compile(model, backend="aot_eager")(torch.randn(2, 8))
    labels = torch.zeros(2, dtype=torch.long)
    output[0].sum().backward()
    """
    (node,) = [node for node in run(body).nodes if node.name == "CompiledFunctionBackward"]
    assert node.source.text.startswith("output =") and not node.earlier


def test_a_failure_comes_with_the_graph_so_far(run):
    with pytest.raises(ScriptFailed) as failed:
        run("hidden = model(torch.randn(2, 8)); 1 / 0")
    assert isinstance(failed.value.__cause__, ZeroDivisionError)
    assert failed.value.graph.partial and kept(failed.value.graph) == 800


def test_too_few_steps_and_no_such_script(run):
    with pytest.raises(InspectorError, match="after 2 backward passes"):
        run(LOOP, "1", "1", step=3)
    with pytest.raises(InspectorError, match="never ran backward"):
        run("sys.exit(0)")
    with pytest.raises(InspectorError, match="no module absent"):
        capture_script("absent", [], is_module=True, step=1, finish=finish)


def test_features_made_before_the_step_are_inputs_though_an_older_graph_lives(run):
    graph = run("""
    shape_check = model(torch.randn(1, 8))
    with torch.no_grad():
        features = nn.Linear(4, 8)(torch.randn(1000, 4))
    model(features[:2]).sum().backward()
    """)
    assert (kept(graph), kept(graph, "input")) == (2 * 100 * 4, 1000 * 8 * 4)
