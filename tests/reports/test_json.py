import json
import re
from pathlib import Path

import msgspec
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import inspector
from inspector import InspectorError, examples
from inspector.graph import json_format
from tests.support.cases import CASES, case, leaf

SAMPLE = Path(__file__).with_name("sample_v1.json")


def sample():
    return json.loads(SAMPLE.read_bytes())


def load_bytes(folder, data):
    (folder / "step.json").write_bytes(data)
    return inspector.load(folder / "step.json")


def assert_round_trip(report, folder):
    loaded = inspector.load(report.save(folder / "step.json"))
    assert loaded.graph == report.graph
    assert loaded.findings == report.findings
    # Equality takes 1, 1.0 and True for the same.
    assert msgspec.json.encode(loaded.graph) == msgspec.json.encode(report.graph)


def test_a_profile_survives_the_round_trip(report, tmp_path):
    assert report.graph.timeline and report.suggestions
    assert_round_trip(report, tmp_path)


@pytest.mark.parametrize("name", [name for name in CASES if "compiled" not in name])
def test_every_case_survives_the_round_trip(name, tmp_path):
    function, arguments = case(name)
    assert_round_trip(inspector.inspect(function, *arguments), tmp_path)


def test_unobserved_and_freed_graphs_survive_the_round_trip(tmp_path):
    loss = torch.randn(4, requires_grad=True).clamp(max=torch.inf).exp().sum()
    assert_round_trip(inspector.inspect(loss), tmp_path)
    loss.backward()
    assert_round_trip(inspector.inspect(loss), tmp_path)


def test_other_kinds_of_capture_survive_the_round_trip(tmp_path):
    model, tokens = examples.GPT(64, 16, 1, 2), torch.randint(64, (2, 9))
    sparse = torch.eye(4).to_sparse().requires_grad_()

    def slimmed():
        with inspector.slim():
            return model(tokens)

    def offloaded():
        with torch.autograd.graph.save_on_cpu():
            return model(tokens)

    def second_derivative(x):
        return torch.autograd.grad(x.sin().sum(), x, create_graph=True)[0].square().sum()

    for report in (
        inspector.estimate(model, tokens),
        inspector.inspect(slimmed),
        inspector.inspect(offloaded),
        inspector.inspect(torch.compile(torch.nn.Tanh(), backend="aot_eager"), leaf(4)),
        inspector.inspect(lambda x: torch.sparse.mm(sparse * 2, x.exp()), leaf(4, 4)),
        inspector.profile(second_derivative, leaf(4)),
    ):
        assert_round_trip(report, tmp_path)


def test_sources_and_storages_are_written_once_and_shared_again(report, tmp_path):
    path = report.save(tmp_path / "step.json")
    document = json.loads(path.read_bytes())
    sources = [json.dumps(source) for source in document["sources"]]
    assert len(sources) == len(set(sources))
    assert path.read_text().count('"device":"cpu","kind"') == len(report.graph.storages)
    graph = inspector.load(path).graph
    held = [saved.storage for node in graph.nodes for saved in node.saved if saved.storage]
    assert all(storage is graph.storages[storage.id] for storage in held)


def test_the_sample_of_version_1_loads(tmp_path):
    """Never regenerate it: it stands for the files that users have stored."""
    report = inspector.load(SAMPLE)
    # The input of GELU, the dropout mask and its result; the log-probabilities; their weight.
    assert report.activation_bytes == 3 * 64 * 128 * 4 + 64 * 4 * 4 + 4
    assert report.peak_bytes > report.activation_bytes
    assert [node.module for node in report.nodes if node.name == "GeluBackward0"] == ["layers.1"]
    assert report.suggestions and report.problems
    for suffix in ("html", "md", "csv", "dot", "json"):
        text = report.save(tmp_path / f"again.{suffix}").read_text("utf-8")
        assert ("Classifier" if suffix == "html" else "layers") in text


def test_files_follow_the_schema(report, tmp_path):
    jsonschema = pytest.importorskip("jsonschema")
    validator = jsonschema.Draft202012Validator(json_format.schema())
    validator.validate(sample())
    validator.validate(json.loads(report.save(tmp_path / "step.json").read_bytes()))
    assert not validator.is_valid({**sample(), "sources": [{"file": 3}]})


def test_every_field_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "json-format.md").read_text()
    sections = dict(re.findall(r"^### (\w+)\n(.*?)(?=^#|\Z)", page, re.MULTILINE | re.DOTALL))
    missing = [
        f"{record}.{field}"
        for record, definition in json_format.schema()["$defs"].items()
        for field in definition["properties"]
        if f"`{field}`" not in sections.get(record, "")
    ]
    assert not missing


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_file_loads_however_an_editor_saved_it(encoding, tmp_path):
    document = sample()
    document["graph"]["title"] = "Modèle 模型"
    text = json.dumps(document, indent=2, sort_keys=True, ensure_ascii=False)
    report = load_bytes(tmp_path, f"{text}\n".replace("\n", "\r\n").encode(encoding))
    assert report.graph.title == "Modèle 模型"
    assert report.nodes == inspector.load(SAMPLE).nodes


def test_unknown_fields_are_ignored(tmp_path):
    document = {**sample(), "commit": "abc"}
    document["graph"]["nodes"][0]["colour"] = "red"
    assert load_bytes(tmp_path, json.dumps(document).encode()).nodes == inspector.load(SAMPLE).nodes


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is cut short"),
        (b'{"format": "autograd-inspector", "version": 1, "gra', "is cut short"),
        (b'{"traceEvents": []}', "is not a report"),
        (b"[1, 2]", "is not a report"),
        (b"<!doctype html>", "is not readable JSON"),
        (b"\x80\x04cos\nsystem\n", "is not readable JSON"),
        (b'{"a":' * 200_000, "is not readable JSON"),
        (b'{"format": "autograd-inspector", "version": 2}', "version 2, newer .* upgrade"),
        (b'{"format": "autograd-inspector", "version": "1"}', "no valid format version"),
        (b'{"format": "autograd-inspector", "version": 1}', "inconsistent .*missing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_refused_by_name(data, message, tmp_path):
    with pytest.raises(InspectorError, match=rf"step\.json.* {message}"):
        load_bytes(tmp_path, data)


def edited(path, value):
    document = holder = sample()
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = value
    return json.dumps(document).encode()


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("activation_bytes",), 1, "do not add up"),
        (("graph", "nodes", 1, "id"), 0, r"nodes\[1\] has the id 0"),
        (("graph", "nodes", 1, "inputs"), [999], r"nodes\[999\], which does not exist"),
        (("graph", "nodes", 1, "inputs"), [-1], r"nodes\[-1\], which does not exist"),
        (("graph", "nodes", 1, "inputs"), [1], "cycle"),
        (("graph", "nodes", 1, "source"), 999, "source, storage or value"),
        (("graph", "nodes", 0, "saved", 0, "storage"), -1, r"nodes\[0\].saved\[0\].storage"),
        (("graph", "nodes", 0, "saved", 0, "state"), "lost", "lost"),
        (("graph", "storages", 0, "nbytes"), -4, "negative"),
        (("graph", "storages", 0, "nbytes"), 10**400, "nbytes"),
        (("graph", "storages", 0, "holders"), [0, 1, 2], "holders"),
        (("graph", "module_calls", 0, "parent"), 0, "before its parent"),
        (("graph", "calls", 0, "within"), 0, "within itself"),
        (("sources", 0, "caller"), 0, "source, storage or value"),
        (("values", 0), {"dim": {"a": 1}}, "holds an object"),
        (("findings", "suggestions", 0, "nodes"), [999], "a suggestion names"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_inconsistent_file_is_refused(path, value, message, tmp_path):
    with pytest.raises(InspectorError, match=f"inconsistent.*{message}"):
        load_bytes(tmp_path, edited(path, value))


def paths_in(value, path=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from paths_in(value[key], (*path, key))


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.data(), st.sampled_from([None, -1, 0, 1, 7, 2**62, "", "a.b", [], [0], {}, True]))
def test_any_damage_is_refused_or_harmless(data, value):
    path = data.draw(st.sampled_from(list(paths_in(sample()))))
    try:
        report = inspector.Report(*json_format.decode(edited(path, value), "it"))
    except InspectorError as error:
        assert str(error).startswith("it ")
    else:
        for result in (report, inspector.diff(SAMPLE, report)):
            assert "kept for backward" in str(result)
            assert "iframe" in result._repr_html_()


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with open(tmp_path / "huge.json", "wb") as sparse:
        sparse.truncate(json_format.MAX_BYTES + 1)
    with pytest.raises(InspectorError, match=r"limit of 1\.0 GiB"):
        inspector.load(tmp_path / "huge.json")


def test_what_could_not_be_loaded_is_not_saved(report, tmp_path, monkeypatch):
    monkeypatch.setattr(json_format, "MAX_BYTES", 1024)
    with pytest.raises(InspectorError, match="limit"):
        report.save(tmp_path / "step.json")
    assert not list(tmp_path.iterdir())
