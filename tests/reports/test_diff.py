import runpy
from collections import Counter, OrderedDict

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import inspector
from inspector import InspectorError, examples
from tests.support.allocator import graph_bytes
from tests.support.cases import leaf

ROW = 8 * 16 * 4
"""The bytes of one activation in the small models here."""

SCRIPT = """
def step(x):
    hidden = x.exp()
    gate = hidden.sigmoid()
    return gate.tanh().sum()
"""


def of_script(path, text):
    path.write_text(text)
    return inspector.inspect(runpy.run_path(str(path))["step"], leaf(8, 16))


def of_layers(*layers, batch=8):
    return inspector.inspect(nn.Sequential(*layers), leaf(batch, 16))


def summary(result):
    return [
        (change.kind, change.module, change.op, change.delta_bytes) for change in result.changes
    ]


def test_the_same_run_has_no_change(report, tmp_path):
    result = inspector.diff(report.save(tmp_path / "base.json"), report)
    assert (result.delta_bytes, result.changes, result.environment) == (0, (), {})
    assert "as before" in str(result)


@pytest.mark.parametrize(
    "edited",
    [
        "# A comment\n\n\n" + SCRIPT,
        SCRIPT.replace("hidden", "h"),
        SCRIPT.replace("def step", "def renamed") + "step = renamed",
    ],
    ids=["moved", "variable renamed", "function renamed"],
)
def test_an_edit_that_keeps_the_same_tensors_is_no_change(edited, tmp_path):
    before, after = of_script(tmp_path / "a.py", SCRIPT), of_script(tmp_path / "b.py", edited)
    assert inspector.diff(before, after).changes == ()


def test_an_inserted_line_is_the_only_change(tmp_path):
    edited = SCRIPT.replace("    gate =", "    hidden = hidden.tanh()\n    gate =")
    after = of_script(tmp_path / "b.py", edited)
    result = inspector.diff(of_script(tmp_path / "a.py", SCRIPT), after)
    (change,) = result.changes
    assert (change.source.line, change.source.text) == (4, "hidden = hidden.tanh()")
    assert result.by_line == {change.source: ROW}
    assert [after.nodes[node].source for node in change.nodes] == [change.source]


def test_an_inserted_layer_is_the_only_change():
    def stack():
        return [nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 16), nn.ReLU(), nn.Tanh()]

    longer = stack()
    longer.insert(2, nn.Tanh())
    before, after = of_layers(*stack()), of_layers(*longer)
    assert summary(inspector.diff(before, after)) == [("appeared", "2", "tanh", ROW)]
    assert summary(inspector.diff(after, before)) == [("vanished", "2", "tanh", -ROW)]


def test_two_layers_inserted_apart_are_both_found():
    before = of_layers(nn.Tanh(), nn.Sigmoid(), nn.ReLU(), nn.Tanh(), nn.Sigmoid())
    after = of_layers(
        nn.Tanh(), nn.ReLU(), nn.Sigmoid(), nn.ReLU(), nn.Tanh(), nn.Softmax(1), nn.Sigmoid()
    )
    assert inspector.diff(before, after).by_module == {"1": ROW, "5": ROW}


def test_a_layer_inserted_in_one_of_many_blocks():
    model, tokens = examples.GPT(64, 16, 3, 2), torch.randint(64, (2, 9))
    before, bytes_before = inspector.inspect(model, tokens), graph_bytes(lambda: model(tokens))
    model.blocks[1].mlp.insert(2, nn.Dropout())
    result = inspector.diff(before, inspector.inspect(model, tokens))
    grown = graph_bytes(lambda: model(tokens)) - bytes_before
    assert summary(result) == [("appeared", "blocks.1.mlp.2", "dropout", grown)]


def test_a_renamed_or_wrapped_model_is_no_change():
    def named(name):
        return nn.Sequential(OrderedDict([(name, nn.Linear(16, 16)), ("act", nn.Tanh())]))

    before = inspector.inspect(named("fc"), leaf(8, 16) + 1)
    for model in (named("projection"), nn.Sequential(OrderedDict(module=named("fc")))):
        assert inspector.diff(before, inspector.inspect(model, leaf(8, 16) + 1)).changes == ()


def test_a_replaced_layer_shows_both_ops():
    result = inspector.diff(of_layers(nn.Tanh()), of_layers(nn.Sigmoid()))
    assert (result.delta_bytes, result.by_module) == (0, {})
    assert result.by_op == {"tanh": -ROW, "sigmoid": ROW}


def test_a_changed_backend_shows_only_what_it_saves_differently():
    def attend(x):
        q = x.tanh()
        return nn.functional.scaled_dot_product_attention(q, q, q).sum(-1).exp().sum()

    x, reports, measured = leaf(2, 2, 32, 8), [], []
    for backend in (SDPBackend.FLASH_ATTENTION, SDPBackend.MATH):
        with sdpa_kernel(backend):
            reports.append(inspector.inspect(attend, x))
            measured.append(graph_bytes(lambda: attend(x)))
    result = inspector.diff(*reports)
    assert result.by_op == {"scaled_dot_product_attention": measured[1] - measured[0]}
    assert result.changes[0].after.shape[-2:] == (32, 32)
    assert result.environment["flash_attention"] == (True, False)


def test_the_environment_says_what_differs():
    model, x = nn.Sequential(nn.Linear(16, 16), nn.Tanh()), leaf(8, 16)
    before = inspector.inspect(model, x)
    with torch.autocast("cpu", torch.bfloat16), torch.backends.cudnn.flags(enabled=False):
        result = inspector.diff(before, inspector.inspect(model.eval(), x))
    assert result.environment == {
        "autocast": ("off", "bfloat16"),
        "training": (True, False),
        "cudnn": (True, False),
    }
    for text in (str(result), result.to_markdown()):
        assert "cudnn changed from True to False" in text


def test_a_larger_batch_resizes_each_tensor_in_its_own_module():
    def widening(batch):
        layers = nn.Tanh(), nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 64), nn.Tanh()
        return of_layers(*layers, batch=batch)

    result = inspector.diff(widening(8), widening(16))
    assert {change.kind for change in result.changes} == {"resized"}
    assert result.by_module == {"4": 4 * ROW, "2": 2 * ROW, "0": ROW}


def test_an_unobserved_graph_is_matched_by_size():
    model, x = nn.Sequential(nn.Tanh(), nn.Sigmoid()), leaf(8, 16)
    result = inspector.diff(inspector.inspect(model(x)), inspector.inspect(model, x))
    assert result.changes == ()
    assert "observed no run" in str(result)


LAYERS = st.lists(
    st.sampled_from([nn.Tanh, nn.GELU, nn.Dropout, lambda: nn.Linear(16, 16)]),
    min_size=1,
    max_size=8,
)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(LAYERS, LAYERS, st.sampled_from([8, 16]))
def test_every_breakdown_adds_up(first, second, batch):
    before = of_layers(*(make() for make in first))
    after = of_layers(*(make() for make in second), batch=batch)
    result = inspector.diff(before, after)
    by_op = Counter(after.to_pandas().groupby("op").activation_bytes.sum().to_dict())
    by_op.subtract(before.to_pandas().groupby("op").activation_bytes.sum().to_dict())
    assert result.by_op == {op: nbytes for op, nbytes in by_op.items() if nbytes}
    for sums in (result.by_module, result.by_line, result.by_op):
        assert sum(sums.values()) == after.activation_bytes - before.activation_bytes


def test_a_diff_is_text_markdown_and_a_viewer(tmp_path):
    result = inspector.diff(of_layers(nn.Tanh()), of_layers(nn.Tanh(), nn.Sigmoid()))
    for text in (str(result), result.save(tmp_path / "diff.md").read_text()):
        assert "+512 B (+100.0%)" in text
        assert all(title in text for title in ("By module", "By line", "By op", "sigmoid"))
    assert result._repr_html_() != result.after._repr_html_()
    pages = [each.save(tmp_path / "a.html").read_text("utf-8") for each in (result, result.after)]
    assert pages[0] != pages[1]
    with pytest.raises(InspectorError, match=r"\.html, \.md"):
        result.save(tmp_path / "diff.png")


def test_the_gate_passes_at_its_limit_and_names_the_cause_above_it():
    before, after = of_layers(nn.Tanh()), of_layers(nn.Tanh(), nn.Sigmoid())
    result = inspector.diff(before, after)
    for limit in ("100%", "0.5KiB", ROW):
        result.fail_above(limit)
    inspector.diff(after, before).fail_above("0%")
    for limit in ("99.9%", "511 B", ROW - 1):
        with pytest.raises(AssertionError, match=r"largest cause, \+512 B, is sigmoid in 1 "):
            result.fail_above(limit)


def test_the_gate_does_not_blame_a_swap_of_equal_size():
    def model(act, *more):
        tail = nn.Sequential(nn.AvgPool1d(4), *more)
        return inspector.inspect(nn.Sequential(OrderedDict(act=act, tail=tail)), leaf(8, 16))

    result = inspector.diff(model(nn.Tanh()), model(nn.Sigmoid(), nn.ReLU()))
    with pytest.raises(AssertionError, match=r"is relu in tail\.1 "):
        result.fail_above(0)


def test_repeated_blocks_are_one_row():
    def stack(batch):
        layers = (nn.Tanh() if index in (0, 2) else nn.Sigmoid() for index in range(9))
        return of_layers(*layers, batch=batch)

    text = str(inspector.diff(stack(8), stack(16)))
    assert all(modules in text for modules in ("{0,2}", "{1,3,...,8}", "{0-8}"))


def test_the_gate_refuses_a_report_that_would_pass_by_accident():
    loss = leaf(8, 16).exp().sum()
    before = inspector.inspect(loss)
    loss.backward()
    with pytest.raises(InspectorError, match="later report cannot be gated"):
        inspector.diff(before, inspector.inspect(loss)).fail_above("2%")
