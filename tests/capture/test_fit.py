import pytest
import torch
from torch import nn

import inspector
from inspector import examples
from tests.support.allocator import allocation

MIB = 2**20


def gpt():
    return examples.GPT(vocab=256, width=64, depth=2)


def batch_of_tokens(n):
    return torch.randint(256, (n, 65))


def tokens_of_length(n):
    return torch.randint(256, (4, n + 1))


def batch_of_images(n):
    return {"images": torch.randn(n, 3, 32, 32), "labels": torch.zeros(n, dtype=torch.long)}


def really_needed(make_model, make_inputs, n):
    """The allocator's peak over building the model and training it for two steps."""

    def train():
        model, inputs = make_model(), make_inputs(n)
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(2):
            optimizer.zero_grad()
            (model(**inputs) if isinstance(inputs, dict) else model(inputs)).backward()
            optimizer.step()

    return allocation(train).peak


@pytest.mark.parametrize(
    ("make_model", "make_inputs", "growth"),
    [
        (gpt, batch_of_tokens, "linear"),
        (gpt, tokens_of_length, "quadratic"),
        (examples.CNN, batch_of_images, "linear"),
    ],
)
def test_the_predicted_size_really_fits_and_wastes_little(make_model, make_inputs, growth):
    fit = inspector.fit(make_model(), make_inputs, "48 MiB")
    assert fit.growth == growth
    assert 0.88 * 48 * MIB < really_needed(make_model, make_inputs, fit.n) <= 48 * MIB
    assert f"n = {fit.n} fits in 48.0 MiB" in str(fit)


@pytest.mark.parametrize(
    ("optimizer", "copies"),
    [
        (lambda model: None, 0),
        (lambda model: torch.optim.SGD, 0),
        (lambda model: torch.optim.SGD(model.parameters(), momentum=0.9), 1),
        (lambda model: torch.optim.AdamW(model.parameters()), 2),
        (lambda model: lambda parameters: torch.optim.Adam(parameters, amsgrad=True), 3),
    ],
)
def test_weights_gradients_and_optimizer_state_are_counted(optimizer, copies):
    model = nn.Sequential(nn.Linear(256, 256, bias=False), nn.Linear(256, 256, bias=False))
    model[0].requires_grad_(False)
    weight = 256 * 256 * 4
    fit = inspector.fit(
        lambda x: model(x).sum(), lambda n: torch.ones(n, 256), 8 * MIB, optimizer(model)
    )
    assert (fit.weight_bytes, fit.gradient_bytes) == (2 * weight, weight)
    assert fit.optimizer_bytes == pytest.approx(copies * weight, abs=4)
    assert model[1].weight.grad is None


def test_where_nothing_fits_and_where_everything_does():
    assert inspector.fit(gpt(), batch_of_tokens, "1 MiB").n == 0
    unlimited = inspector.fit(gpt(), lambda n: batch_of_tokens(2), "1 GiB")
    assert (unlimited.n, unlimited.growth) == (None, "constant")


def test_the_models_own_limit_is_respected():
    fit = inspector.fit(examples.GPT(256, 16, depth=1), tokens_of_length, "1 TiB")
    assert fit.n == 1024 and "out of range" in fit.limit


def test_an_error_at_every_size_passes_through():
    with pytest.raises(ZeroDivisionError):
        inspector.fit(gpt(), lambda n: n / 0, "1 GiB")


@pytest.mark.parametrize(
    ("make_inputs", "memory", "cause"),
    [(batch_of_tokens(2), "1 GiB", "must be a function"), (batch_of_tokens, "24G", "ambiguous")],
)
def test_bad_input(make_inputs, memory, cause):
    with pytest.raises(inspector.InspectorError, match=cause):
        inspector.fit(gpt(), make_inputs, memory)
