"""Checking what users hand over, with one sentence on the cause and the cure where it is wrong."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from inspector.capture.internals import map_tensors
from inspector.capture.search import search
from inspector.errors import InspectorError, TargetError

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def require_callable(target: object) -> None:
    if isinstance(target, type):
        name = target.__name__
        raise TargetError(f"{name} is a class: pass an instance, {name}(...), in its place.")
    if not callable(target):
        raise TargetError(
            f"Cannot run {_describe(target)}: pass a model or a function, followed by its inputs."
        )


def tensors_of(output: object) -> list[Tensor]:
    """The tensors in any nest of tuples, dicts, dataclasses and other objects."""
    return search(output).tensors


def no_graph(output: object, modules: list[nn.Module], was_run: bool) -> InspectorError:
    """The error for an output that has no graph."""
    tensors = tensors_of(output)
    parameters = [parameter for module in modules for parameter in module.parameters()]
    if not tensors:
        if was_run:
            return InspectorError(
                f"The call returned {_describe(output)}, which holds no tensor: return the loss"
                " or the model's output, or run the code under inspector.record()."
            )
        return TargetError(
            f"There is no tensor in {_describe(output)}: pass a loss, or a model and its inputs."
        )
    if any(tensor.is_inference() for tensor in tensors):
        cause = "it was computed under torch.inference_mode(): run it outside that block"
    elif was_run and not torch.is_grad_enabled():
        cause = "gradients are off, as under torch.no_grad(): run it outside that block"
    elif any(tensor.requires_grad for tensor in tensors):
        cause = "this is a leaf, such as a parameter: pass a result computed from it"
    elif parameters and not any(parameter.requires_grad for parameter in parameters):
        cause = "every parameter is frozen: call requires_grad_() on the model or on an input"
    else:
        cause = (
            "the result was detached, computed under torch.no_grad(), or made from nothing that"
            " requires grad: pass the loss as it is before detach(), with gradients on"
        )
    return InspectorError(f"There is no autograd graph, because {cause}.")


def scalar_loss(output: Any) -> Tensor:
    """Where backward starts: a scalar output, its `.loss` or its `["loss"]`."""
    loss = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", output)
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        raise InspectorError(
            f"Backward needs a scalar loss, but the call returned {_describe(output)}:"
            " pass a function that computes one, such as lambda x: loss_fn(model(x), labels)."
        )
    return loss


def without_history(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    """Inputs at which backward stops, since going on would free the graph that made them."""

    def detached(argument: Any) -> Any:
        if all(tensor.grad_fn is None for tensor in tensors_of(argument)):
            return argument
        return map_tensors(lambda t: t.detach().requires_grad_() if t.grad_fn else t, argument)

    return tuple(map(detached, args)), {key: detached(value) for key, value in kwargs.items()}


def as_arguments(inputs: object) -> Arguments:
    """What a `make_inputs` function returns: a dict of keywords, a tuple, or one argument."""
    if isinstance(inputs, Mapping):
        return (), dict(inputs)
    return (tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)), {}


def _describe(value: object) -> str:
    if isinstance(value, Tensor):
        return f"a tensor of shape {tuple(value.shape)}"
    return "None" if value is None else f"a value of type {type(value).__name__}"
