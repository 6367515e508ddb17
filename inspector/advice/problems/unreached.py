"""Trainable parameters that backward will not reach."""

from collections.abc import Iterator

from inspector.advice.scene import LEAF, Scene
from inspector.advice.wording import at, listed, paths, sources
from inspector.graph.findings import Problem
from inspector.graph.model import Call, Parameter

_KIND = "unreached-parameters"


def unreached_parameters(scene: Scene) -> Iterator[Problem]:
    graph = scene.graph
    missing = [p for p in graph.parameters if p.trainable and not p.reached and p.nbytes]
    if not missing or graph.partial or _may_hide_parameters(scene):
        return
    uses = _uses(scene, missing)
    dropped: list[tuple[Parameter, Call]] = []
    unused = []
    # A model that the graph does not reach at all is a teacher or an opponent, not a mistake.
    trained = {parameter.model for parameter in graph.parameters if parameter.reached}
    for parameter in missing:
        regions = [r for call in uses.get(parameter.storage, ()) for r in _around(scene, call)]
        functions = [region for region in regions if region.op != "checkpoint"]
        if any(function.id in scene.by_call for function in functions):
            continue  # That Function's backward may run the code again, with gradients on.
        if cut := next((f for f in functions if "checkpoint" in f.op.lower()), None):
            dropped.append((parameter, cut))
        elif parameter.model in trained:
            unused.append(parameter)
    if dropped:
        source = dropped[0][1].source
        message = (
            f"No gradient will reach {_named([parameter for parameter, _ in dropped])}: no input of"
            f" the reentrant checkpoint{at(source)} requires grad, so the block dropped out of"
            " the graph. Pass use_reentrant=False."
        )
        yield Problem(_KIND, message, sources(source), ())
    if unused:
        used = [uses[p.storage][0].source for p in unused if p.storage in uses]
        cause = (
            "The result is unused, detached or made under no_grad."
            if used
            else "The forward pass does not lead from there to the output."
        )
        message = (
            f"No gradient will reach {_named(unused)}. {cause}"
            " If that is meant, set requires_grad to False."
        )
        yield Problem(_KIND, message, sources(*used)[:3], ())


def _may_hide_parameters(scene: Scene) -> bool:
    """Whether gradients may reach parameters by a way that the graph does not show."""
    if not scene.graph.calls:
        return any("Checkpoint" in name for name in scene.by_name)
    # A sharded model trains stand-ins for its parameters, which have no name in it.
    leaves = (saved.storage for node in scene.named([LEAF]) for saved in node.saved)
    return any(s and s.kind == "parameter" and s.name is None for s in leaves) or any(
        "PostBackward" in name for name in scene.by_name
    )


def _uses(scene: Scene, parameters: list[Parameter]) -> dict[int | None, list[Call]]:
    wanted = {parameter.storage for parameter in parameters}
    uses: dict[int | None, list[Call]] = {}
    for call in scene.graph.calls:
        for storage in wanted.intersection(call.inputs):
            uses.setdefault(storage, []).append(call)
    return uses


def _around(scene: Scene, call: Call) -> Iterator[Call]:
    while call.within is not None:
        yield (call := scene.graph.calls[call.within])


def _named(parameters: list[Parameter]) -> str:
    count = f"{len(parameters)} trainable parameter{'s' * (len(parameters) > 1)}"
    return f"{count} ({listed(paths(parameter.name for parameter in parameters))})"
