import random

import pytest
import torch
from torch import nn

import inspector
from inspector import examples
from inspector.graph.folding import flames, fold, picture
from inspector.graph.folding.repeats import runs
from inspector.graph.folding.tree import MAX_PARTS
from tests.support.graphs import OPS, Loop, RandomModule, irregular


def descendants(group):
    yield group
    for child in group.children:
        yield from descendants(child)


def repeats(report):
    return [group for group in descendants(fold(report.graph)) if group.kind == "repeat"]


@pytest.mark.parametrize("seed", range(30))
def test_every_cut_adds_up(seed):
    rng = random.Random(seed)
    model, x = RandomModule(rng, depth=3), torch.randn(2, 4, requires_grad=True)
    report = inspector.inspect(model, x) if seed % 3 else inspector.inspect(model(x))
    total = sum(it.nbytes for it in report.storages if it.kind in ("activation", "unknown"))
    root = fold(report.graph)

    assert (root.start, root.stop, root.nbytes) == (0, len(report.nodes), total)
    for group in descendants(root):
        parts = list(group.parts())
        spans = [[it] if isinstance(it, int) else range(it.start, it.stop) for it in parts]
        assert [node for span in spans for node in span] == list(range(group.start, group.stop))
        assert parts == list(group.children) if group.kind == "repeat" else len(parts) <= MAX_PARTS
    for limit in (1, 20, 100):
        flat = picture(report.graph, limit)
        assert sum(box.nbytes for box in flat.boxes) == total
        assert [node for box in flat.boxes for node in box.nodes] == list(range(len(report.nodes)))
        assert all(producer < user for producer, user in flat.edges)
    top_row = sum(flame.nbytes for flame in flames(report.graph, root) if flame.row == 0)
    assert 0.9 * total <= top_row <= total


@pytest.mark.parametrize("seed", range(20))
def test_a_run_is_found_among_noise_and_is_true(seed):
    rng = random.Random(seed)
    body = [rng.randrange(4) for _ in range(rng.randint(1, 40))]
    symbols = [*range(10, 20), *body * 30, *range(20, 25)]
    (run,) = runs(symbols)
    assert (run.start, run.stop) == (10, 10 + 30 * len(body))
    assert symbols[run.start : run.stop] == symbols[10 : 10 + run.period] * run.times


def test_blocks_fold_by_module(gpt):
    (blocks,) = repeats(gpt)
    assert blocks.label() == "blocks.0–3 ×4"
    assert [child.label("blocks.0") for child in blocks.children[0].children] == ["attn", "mlp"]


def test_blocks_fold_with_no_observed_run():
    model, tokens = examples.gpt(2, 8)
    assert [len(it.children) for it in repeats(inspector.inspect(model(tokens)))] == [4]


def test_nested_loops_fold_with_no_modules():
    def nested(x):
        for _ in range(7):
            for _ in range(9):
                x = x.sin().cos()
            x = x.exp()
        return x

    outer, *inner = repeats(inspector.inspect(nested, torch.ones(2, requires_grad=True)))
    assert len(outer.children) == 7
    assert [it.label() for it in inner] == ["Sin, Cos ×9"] * 7


def test_the_first_step_folds_with_the_rest_though_it_has_the_parameters():
    report = inspector.inspect(Loop(), torch.randn(50, 1, 4))
    assert [it.label() for it in repeats(report)] == ["cell ×50"]


def test_layers_with_different_names_stay_apart():
    class Named(nn.Module):
        def __init__(self):
            super().__init__()
            for name in "abcdefghijklmnop":
                self.add_module(name, nn.Linear(4, 4))

        def forward(self, x):
            return nn.Sequential(*self.children())(x)

    assert not repeats(inspector.inspect(Named(), torch.randn(2, 4)))


def test_a_small_graph_is_drawn_whole():
    report = inspector.inspect(*examples.cnn(2))
    flat = picture(report.graph)
    assert [box.node for box in flat.boxes] == list(report.nodes)
    assert flat.note == ""


def test_a_long_graph_with_no_pattern_still_folds_and_says_so():
    report = irregular(3000)
    flat = picture(report.graph)
    folded = sum(len(box.nodes) for box in flat.boxes if box.node is None)
    assert len(flat.boxes) <= 100
    assert flat.note.startswith(f"{folded:,} of 3,001 nodes are folded")


def test_deep_recursion_of_modules_makes_no_deep_tree():
    class Deep(nn.Module):
        def forward(self, x, depth):
            return self(OPS[depth % 3](x).exp(), depth - 1) if depth else x

    def depth(group):
        return 1 + max(map(depth, group.children), default=0)

    report = inspector.inspect(Deep(), torch.zeros(1, requires_grad=True), 150)
    assert depth(fold(report.graph)) < 20
