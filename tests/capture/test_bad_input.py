import pytest
import torch
from torch import nn

import inspector

X = torch.ones(2, 4)


def model():
    return nn.Linear(4, 4)


@pytest.mark.parametrize("way", ["inspect", "profile", "estimate"])
@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda look: torch.no_grad()(look)(model(), X), "no_grad"),
        (lambda look: torch.inference_mode()(look)(model(), X), "inference_mode"),
        (lambda look: look(model().requires_grad_(False), X), "frozen"),
        (lambda look: look(lambda m: m(X).detach(), model()), "detach"),
        (
            lambda look: look(
                lambda m: m(X).sum().item() if look is inspector.inspect else 1, model()
            ),
            "no tensor",
        ),
        (lambda look: look(nn.Linear, X), "Linear is a class"),
        (lambda look: look("gpt2"), "type str"),
    ],
)
def test_the_cause_is_named(way, call, cause):
    with pytest.raises(inspector.InspectorError, match=cause):
        call(getattr(inspector, way))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [((X,), "detach"), ((model().weight,), "leaf"), ((X, model(), X), "Only a model may follow")],
)
def test_tensors_without_a_graph(arguments, cause):
    with pytest.raises(inspector.InspectorError, match=cause):
        inspector.inspect(*arguments)


def test_backward_needs_a_scalar_and_the_error_shows_the_lambda():
    with pytest.raises(inspector.InspectorError, match=r"shape \(2, 4\).*lambda"):
        inspector.profile(model(), X)


def test_profile_refuses_a_call_that_runs_backward():
    with pytest.raises(inspector.InspectorError, match="ran backward itself"):
        inspector.profile(lambda m: m(X).sum().backward(), model())


def test_profile_leaves_a_running_profiler_alone():
    with torch.profiler.profile(), pytest.raises(inspector.InspectorError, match="already running"):
        inspector.profile(lambda m: m(X).sum(), model())
