import copy

import pytest
import torch
from torch import nn

import inspector
from inspector import examples
from tests.advice.proof import leaf, loss_of, pasted, prove, suggestions
from tests.support.allocator import allocation


class Block(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, x):
        return x + self.layers(x)


def mlp(wrap=lambda layer: layer):
    return Block(
        wrap(nn.Linear(32, 128)), nn.Tanh(), nn.Linear(128, 128), nn.Tanh(), nn.Linear(128, 32)
    )


def stack(make, depth=4):
    return nn.Sequential(*(make() for _ in range(depth)))


def run(model, *inputs):
    return model(*inputs)


def checkpointed(code, model, *inputs):
    if not hasattr(model, "is_wrapped"):
        model.is_wrapped = code.checkpoint_blocks(model)
    return model(*inputs)


def test_repeated_blocks_are_checkpointed_and_the_peak_falls():
    model, x = stack(mlp, 6), leaf(512, 32)
    suggestion = prove("checkpoint", run, checkpointed, model, x)
    assert suggestion.wraps == tuple("012345")

    def peak(model):
        return allocation(lambda: loss_of(model(x)).backward()).peak

    wrapped = copy.deepcopy(model)
    pasted(suggestion).checkpoint_blocks(wrapped)
    assert peak(wrapped) < 0.6 * peak(model)


def test_dropout_draws_the_same_masks_again():
    prove("checkpoint", run, checkpointed, *examples.gpt(2, 64), title="blocks.{0-3}")


def test_batch_norm_updates_its_statistics_once():
    def block():
        return Block(
            nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 1)
        )

    suggestion = prove("checkpoint", run, checkpointed, stack(block), leaf(8, 8, 16, 16))
    assert not suggestion.wraps, "a plain checkpoint around these would change the statistics"


def test_the_blocks_that_free_most_for_their_arithmetic_are_chosen():
    class Thrifty(Block):
        pass

    def pair():
        wide = Thrifty(nn.Linear(64, 4), nn.Linear(4, 512), nn.Softmax(-1), nn.Linear(512, 1))
        return nn.Sequential(wide, Block(nn.Linear(64, 512), nn.Linear(512, 64)))

    model = nn.ModuleList(pair() for _ in range(4))

    def layers(model, x):
        for wide, dense in model:
            x = dense(wide(x))
        return x

    found = suggestions("checkpoint", layers, model, leaf(256, 64))
    thriftiest, largest = found
    assert thriftiest.wraps == ("0.0", "1.0", "2.0", "3.0")
    assert len(largest.wraps) == 8 and largest.bytes_freed > thriftiest.bytes_freed


def test_a_flat_sequence_is_cut_into_segments():
    layers = nn.Sequential(*(m for _ in range(16) for m in (nn.Linear(64, 64), nn.Tanh())))
    prove("checkpoint", run, lambda c, *args: c.run_in_segments(*args), layers, leaf(256, 64))


@pytest.mark.parametrize(
    "model",
    [
        stack(mlp, 1),
        stack(lambda: mlp(nn.utils.parametrizations.spectral_norm)),
        stack(lambda: nn.Sequential(nn.ReLU(inplace=True), mlp())).insert(0, nn.Linear(32, 32)),
    ],
    ids=["the whole model", "state that each run changes", "an input that is overwritten"],
)
def test_no_checkpoint_that_would_not_help_or_not_work(model):
    for suggestion in suggestions("checkpoint", run, model, leaf(512, 32)):
        assert suggestion.wraps and all(path.count(".") for path in suggestion.wraps)
        prove("checkpoint", run, checkpointed, model, leaf(512, 32))


def test_blocks_that_are_checkpointed_already_are_left_alone():
    model, x = stack(mlp), leaf(512, 32)
    pasted(*suggestions("checkpoint", run, model, x)).checkpoint_blocks(model)
    assert not suggestions("checkpoint", run, model, x)


def test_a_key_value_cache_has_to_be_turned_off_first():
    hf = pytest.importorskip("transformers")
    config = hf.GPT2Config(vocab_size=64, n_embd=32, n_layer=3, n_head=4)
    model, tokens = hf.GPT2Model(config).train(), torch.randint(64, (2, 64))
    for use_cache in (True, False):
        report = inspector.inspect(model, tokens, use_cache=use_cache)
        (blocks,) = [s for s in report.suggestions if s.title == "Checkpoint h.{0-2}"]
        assert ("use_cache=False" in blocks.why) == use_cache == (not blocks.wraps)


def test_blocks_that_share_a_growing_list():
    class Dense(Block):
        def forward(self, features):
            return self.layers(torch.cat(features, -1))

    def grow(model, x):
        features = [x]
        for block in model:
            features.append(block(features))
        return features[-1]

    def rewritten(code, model, x):
        if not hasattr(model, "is_wrapped"):
            model.is_wrapped = code.checkpoint_blocks(model)
        return grow(model, x)

    model = nn.ModuleList(Dense(nn.Linear(32 * n, 32), nn.Tanh()) for n in range(1, 7))
    assert not prove("checkpoint", grow, rewritten, model, leaf(512, 32)).wraps


def test_a_module_that_the_model_does_not_own_is_not_named():
    class Model(nn.Module):
        def forward(self, x):
            for _ in range(4):
                x = mlp()(x)
            return x

    assert not suggestions("checkpoint", Model(), leaf(512, 32))


class Noise(nn.Module):
    def forward(self, x):
        return x * torch.randn(x.shape, generator=torch.Generator())


def with_halved_weights(model, x):
    return torch.func.functional_call(model, {k: p / 2 for k, p in model.named_parameters()}, x)


def frozen_for_the_call(model, x):
    output = model.requires_grad_(False)(x)
    model.requires_grad_(True)
    return output


@pytest.mark.parametrize(
    ("block", "call"),
    [
        (mlp, with_halved_weights),
        (mlp, frozen_for_the_call),
        (mlp, lambda model, x: torch.func.vmap(model)(x)),
        (lambda: mlp(lambda layer: nn.Sequential(layer, Noise())), run),
    ],
)
def test_blocks_that_a_second_run_would_not_repeat_are_left_out(block, call):
    assert not suggestions("checkpoint", call, stack(block), leaf(512, 32))
