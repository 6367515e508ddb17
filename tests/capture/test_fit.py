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


class Scored(nn.Sequential):
    def forward(self, x):
        output = super().forward(x)
        return (output[0] if isinstance(output, tuple) else output).square().mean()


@pytest.mark.parametrize(
    ("make_model", "shape", "dtype"),
    [
        (lambda: Scored(nn.Conv1d(1, 4, 9), nn.ReLU(), nn.Conv1d(4, 1, 9)), (1, 999), torch.float),
        (lambda: Scored(nn.Conv2d(3, 20, 3), nn.Conv2d(20, 3, 3, 2)), (3, 20, 20), torch.float),
        (lambda: Scored(nn.Conv2d(6, 6, 3, groups=6), nn.ReLU()), (6, 20, 20), torch.float),
        (lambda: Scored(nn.Conv3d(1, 8, 3), nn.Conv3d(8, 2, 3)), (1, 9, 9, 9), torch.float),
        (lambda: Scored(nn.ConvTranspose2d(8, 3, 2, 2)), (8, 16, 16), torch.float),
        (lambda: Scored(nn.Conv2d(8, 8, 5)).double(), (8, 16, 16), torch.double),
        (lambda: Scored(nn.LSTM(16, 32, 2, batch_first=True)), (12, 16), torch.float),
    ],
)
def test_what_kernels_allocate_for_themselves_fits_too(make_model, shape, dtype):
    def make_inputs(n):
        return torch.randn(n, *shape, dtype=dtype)

    fit = inspector.fit(make_model(), make_inputs, "32 MiB")
    assert 0.5 * 32 * MIB < really_needed(make_model, make_inputs, fit.n) <= 32 * MIB


def test_a_model_that_takes_only_multiples_of_four():
    down, up = nn.Conv2d(3, 8, 4, 4), nn.ConvTranspose2d(8, 3, 4, 4)

    def largest(unit):
        def make_inputs(n):
            return torch.randn(1, 3, unit * n, unit * n)

        return unit * inspector.fit(lambda x: (up(down(x)) * x).sum(), make_inputs, "9 MiB").n

    assert largest(1) == largest(4)


def test_inputs_that_are_padded_still_grow():
    assert inspector.fit(gpt(), lambda n: batch_of_tokens(n + -n % 8), "32 MiB").n % 8 == 0


def test_a_dataset_that_runs_out_is_shown_whole():
    data = batch_of_tokens(20)
    fit = inspector.fit(gpt(), lambda n: data[:n], "1 GiB")
    assert (fit.n, fit.input_bytes) == (None, data.nbytes)


@pytest.mark.parametrize(
    ("optimizer", "copies"),
    [
        (lambda model: None, 0),
        (lambda model: torch.optim.SGD, 0),
        (lambda model: torch.optim.SGD(model.parameters(), momentum=0.9), 1),
        (lambda model: torch.optim.AdamW(model.parameters()), 2),
        (lambda model: lambda parameters: torch.optim.Adam(parameters, amsgrad=True), 3),
        (lambda model: torch.optim.Adafactor, 2 / 256),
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


@pytest.mark.parametrize(
    ("optimizer", "cause"), [("adam", "must be one optimizer"), (torch.optim.LBFGS, "closure")]
)
def test_an_optimizer_that_cannot_be_used(optimizer, cause):
    with pytest.raises(inspector.InspectorError, match=cause):
        inspector.fit(gpt(), batch_of_tokens, "1 GiB", optimizer)
