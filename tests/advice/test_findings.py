import subprocess
import sys

import msgspec
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import inspector
from inspector import examples
from inspector.advice import advise
from inspector.advice.formulas import formula
from inspector.advice.wording import paths
from tests.advice.proof import leaf, pasted
from tests.support.allocator import graph_bytes
from tests.support.cases import case

BEST = {
    "broadcast_einsum": None,
    "broadcast_matmul": "broadcast-copy",
    "attention_with_weights": "attention",
    "attention_without_weights": None,
    "casts_cached": None,
    "casts_frozen": "repeated-cast",
    "casts_uncached": "repeated-cast",
    "cudnn_on": None,
    "dropout_by_channel": None,
    "dropout_float_mask": "dropout-mask",
    "frozen_conv_and_norm": "frozen-input",
    "gather": "shape-only",
    "gather_by_index": None,
    "index_then_write": None,
    "logits_all_rows": "logits",
    "max_pool": "shape-only",
    "max_pool_after_relu": "pool-first",
    "pinning_view": "pinned-view",
    "sdpa_dropout": "attention",
    "sdpa_dropout_checkpointed": None,
    "sdpa_fused": None,
    "sdpa_rank_3": "attention" if torch.__version__ < "2.14" else None,
    "shared_view": None,
    "undefined_slots": None,
}


@pytest.mark.parametrize("name", BEST)
def test_each_reported_bug_gets_its_advice_first(name):
    function, args = case(name)
    found = inspector.inspect(function, *args).suggestions
    assert (found[0].rule if found else None) == BEST[name]
    assert not any("out=" in suggestion.code for suggestion in found)


@pytest.mark.parametrize(
    "name", ["broadcast_matmul", "casts_uncached", "max_pool", "pinning_view", "logits_all_rows"]
)
def test_a_graph_that_nobody_watched_gets_the_same_figure(name):
    function, args = case(name)
    watched = inspector.inspect(function, *args).suggestions[0]
    found = inspector.inspect(function(*args)).suggestions[0]
    assert (found.rule, found.source) == (watched.rule, None)
    assert found.bytes_freed == pytest.approx(watched.bytes_freed, rel=0.02)


def test_repeats_are_one_suggestion_with_the_users_line():
    report = inspector.inspect(*examples.cnn(2))
    (pooling,) = [s for s in report.suggestions if s.rule == "shape-only"]
    assert pooling is report.suggestions[0] and len(pooling.nodes) == 3
    assert "self.stages(images)" in pooling.source.text
    assert "in stages.{0-2}.3" in pooling.code


def test_the_combined_figure_is_attained_by_applying_everything():
    x = leaf(4, 16, 32, 32)

    def run(x, pool=lambda x: F.max_pool2d(x, 2), dropout=F.dropout):
        return dropout(pool(x.cumsum(0))).sum()

    findings = inspector.inspect(run, x).findings
    code = {suggestion.rule: pasted(suggestion) for suggestion in findings.suggestions}

    def pool(x):
        narrow = code["pool-indices"].narrow_indices(F.max_pool2d(x, 2))
        return code["shape-only"].shape_only_max_pool2d(narrow)

    after = graph_bytes(lambda: run(x, pool, code["dropout-mask"].dropout))
    assert findings.bytes_freed == graph_bytes(lambda: run(x)) - after


def test_overlaps_count_once():
    report = inspector.inspect(*examples.gpt(2, 64))
    each = [suggestion.bytes_freed for suggestion in report.suggestions]
    assert max(each) <= report.findings.bytes_freed <= report.activation_bytes < sum(each)


@pytest.mark.parametrize("example", [lambda: examples.gpt(2, 64), lambda: examples.cnn(2)])
def test_slim_frees_what_is_promised_for_it_and_is_not_suggested_again(example):
    model, *inputs = example()

    def slimmed():
        with inspector.slim():
            return model(*inputs)

    freed = graph_bytes(lambda: model(*inputs)) - graph_bytes(slimmed)
    assert 0 < inspector.inspect(model, *inputs).findings.slim_bytes_freed <= freed
    report = inspector.inspect(slimmed)
    assert not report.problems and not any(s.slim_rule for s in report.suggestions)


def test_the_nodes_of_a_gpu_get_its_advice():
    norm = nn.BatchNorm2d(8).eval().requires_grad_(False)
    graph = inspector.inspect(
        lambda x: torch.native_dropout(norm(x.cumsum(0)), 0.5, True)[0], leaf(4, 8, 16, 16)
    ).graph

    def on_cuda(node):
        storages = [
            s.storage and msgspec.structs.replace(s.storage, device="cuda:0") for s in node.saved
        ]
        saved = map(
            lambda s, storage: msgspec.structs.replace(s, storage=storage), node.saved, storages
        )
        name = node.name.replace("NativeBatchNorm", "CudnnBatchNorm")
        return msgspec.structs.replace(node, name=name, saved=tuple(saved))

    findings = advise(msgspec.structs.replace(graph, nodes=tuple(map(on_cuda, graph.nodes))))
    assert [(s.rule, s.only_on) for s in findings.suggestions] == [
        ("frozen-input", None),
        ("dropout-mask", None),
    ]
    assert "cudnn_batch_norm_backward" in findings.formulas["CudnnBatchNormBackward0"]


def test_a_name_cannot_break_out_of_the_comment():
    net = nn.Sequential()
    net.add_module("pool\nraise SystemExit", nn.AvgPool2d(2))
    (suggestion,) = inspector.inspect(lambda x: net(x + 1), leaf(2, 2, 8, 8)).suggestions
    assert "raise SystemExit" in suggestion.code and pasted(suggestion).shape_only_avg_pool2d


def test_paths_fold_their_numbers():
    assert paths(["h.0.mlp.2", "h.1.mlp.2", "h.2.mlp.2", "h.7.mlp.2", "fc1"]) == [
        "h.{0-2,7}.mlp.2",
        "fc1",
    ]


def test_every_built_in_node_has_a_formula_that_mentions_what_it_saves():
    checked = 0
    for name, kind in vars(torch._C._functions).items():
        slots = [a.removeprefix("_raw_saved_") for a in dir(kind) if a.startswith("_raw_saved_")]
        if slots and not name.startswith("Foreach"):
            assert all(slot in formula(name) for slot in slots), name
            checked += 1
    assert checked > 300
    assert formula("AccumulateGrad") is None


def test_advice_needs_neither_torch_nor_a_yaml_parser():
    script = (
        "import sys, inspector.audit; from inspector.advice.formulas import formula;"
        "assert formula('TanhBackward0') == 'self: tanh_backward(grad, result)';"
        "assert not {'torch', 'yaml'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_an_estimate_gets_the_advice_of_the_real_run():
    model, tokens = examples.gpt(2, 64)
    real, fake = inspector.inspect(model, tokens), inspector.estimate(model, tokens)
    assert not fake.problems
    assert [(s.title, s.bytes_freed) for s in fake.suggestions] == [
        (s.title, s.bytes_freed) for s in real.suggestions
    ]


def test_nothing_is_suggested_for_what_a_compiler_or_a_hook_controls():
    model, *inputs = examples.cnn(2)

    def hooked():
        with torch.autograd.graph.saved_tensors_hooks(torch.detach, lambda x: x):
            return model(*inputs)

    for function in hooked, lambda: torch.compile(model, backend="aot_eager")(*inputs):
        report = inspector.inspect(function)
        assert report.activation_bytes and not report.suggestions and not report.problems
