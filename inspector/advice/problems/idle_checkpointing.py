"""Checkpointing that is switched on and never ran."""

from collections.abc import Iterator

from inspector.advice.problems.merging import Sighting, merged
from inspector.advice.scene import Scene, held
from inspector.advice.wording import sources
from inspector.graph.findings import Problem


def idle_checkpointing(scene: Scene) -> list[Problem]:
    return [] if scene.graph.partial else merged("idle-checkpointing", _idle(scene))


def _idle(scene: Scene) -> Iterator[Sighting]:
    graph = scene.graph
    covered: set[int | None] = set()
    for visit in graph.module_calls:
        if visit.parent in covered:
            covered.add(visit.id)
        elif visit.wants_checkpointing and (span := scene.spans.get(visit.id)):
            covered.add(visit.id)
            calls = [graph.calls[call] for call in span]
            # A checkpoint may be around the module, or out of sight in a compiled region.
            if calls[0].within is not None or any(
                "checkpoint" in call.op.lower() or call.op == "compiled" for call in calls
            ):
                continue
            if visit.training:
                cure = "Check that its forward reads the flag, and that no condition skips it."
            else:
                cure = "It is in eval mode, where most models skip it: call train()."
            message = (
                f"{visit.type} has checkpointing switched on, but no checkpointed region ran,"
                f" so all its activations are kept. {cure}"
            )
            if keeping := next((n for n in scene.nodes_of(span) if any(held(n))), None):
                yield message, sources(visit.source), keeping
