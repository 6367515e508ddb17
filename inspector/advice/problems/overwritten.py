"""A saved tensor that a later op changed in place."""

from collections.abc import Iterator
from itertools import chain

from inspector.advice.problems.merging import Sighting, merged
from inspector.advice.scene import Scene, unread_slots
from inspector.advice.wording import at, sources
from inspector.graph.findings import Problem
from inspector.graph.model import Call, Node, SavedTensor, Source


def overwritten(scene: Scene) -> list[Problem]:
    inputs = _checkpoint_inputs(scene) if scene.last_writes else ()
    return merged("overwritten", chain(_modified(scene), inputs))


def overwritten_unchecked(scene: Scene) -> list[Problem]:
    """torch checks neither what a pack hook keeps nor what is parked on `ctx`."""
    return merged("overwritten-unchecked", _unchecked(scene) if scene.last_writes else ())


def _modified(scene: Scene) -> Iterator[Sighting]:
    for node in scene.nodes:
        for saved in node.saved:
            if saved.state != "modified":
                continue
            by = saved.overwritten_by
            write = None if by is None else scene.graph.calls[by]
            if saved.name in unread_slots(node):
                need = "It never reads those values, but torch checks all the same."
            else:
                need = "It needs the old values."
            message = f"{_story(scene, node, saved, write)} Backward will raise an error. {need}"
            yield f"{message} {_cure(saved, write)}", _lines(node, write), node


def _checkpoint_inputs(scene: Scene) -> Iterator[Sighting]:
    """These are in no slot of the graph, so capture does not find them modified."""
    for region in scene.graph.calls:
        for storage in region.inputs if region.op == "checkpoint" else ():
            write = scene.last_writes.get(storage)
            if write is None or write.id < region.id:
                continue
            for node in map(scene.nodes.__getitem__, scene.graph.storages[storage].holders):
                kept = [s for s in node.saved if s.storage and s.storage.id == storage]
                if kept and kept[0].name.startswith("checkpoint["):
                    message = (
                        f"The checkpoint{at(region.source)} keeps its input to run again, and"
                        f" {_name(write)}{at(write.source)} then overwrote it."
                        f" Backward will raise an error. {_cure(kept[0], write)}"
                    )
                    yield message, sources(region.source, write.source), node
                    break


def _unchecked(scene: Scene) -> Iterator[Sighting]:
    for node in scene.nodes:
        for saved in node.saved:
            is_parked = saved.name.startswith("ctx.")
            if node.call is None or not saved.storage or not (is_parked or saved.state == "packed"):
                continue
            write = scene.last_writes.get(saved.storage.id)
            if write is None or write.id <= node.call or _is_inside(scene, write, node.call):
                continue
            if saved.name not in unread_slots(node) and not (is_parked and saved.storage.name):
                place = "on ctx" if is_parked else "under a saved-tensor hook"
                message = (
                    f"{_story(scene, node, saved, write)} torch does not check a tensor {place},"
                    f" so the gradient can be wrong with no error. {_cure(saved, write)}"
                )
                yield message, _lines(node, write), node


def _is_inside(scene: Scene, call: Call, outer: int) -> bool:
    while call.within is not None and call.within != outer:
        call = scene.graph.calls[call.within]
    return call.within == outer


def _story(scene: Scene, node: Node, saved: SavedTensor, write: Call | None) -> str:
    writer = f"{_name(write)}{at(write.source)}" if write else "an in-place op"
    return (
        f"{scene.op(node)}{at(node.source)} saved `{saved.name}` for {node.wraps or node.name},"
        f" and {writer} then overwrote it."
    )


def _name(write: Call) -> str:
    if write.op == "setitem":
        return "an assignment to its elements"
    if write.op.endswith("_") or write.op in ("idiv", "ipow", "itruediv"):
        return f"the in-place {write.op}"
    if write.options.get("inplace"):
        return f"{write.op}(inplace=True)"
    return f"{write.op}(out=...)" if write.inplace else write.op


def _cure(saved: SavedTensor, write: Call | None) -> str:
    if saved.storage and saved.storage.kind == "parameter":
        return "Update the parameter after backward, or run the forward pass again."
    if write is None:
        return "Run the forward pass under inspect() or record() to see the line."
    return "Use the out-of-place form there, or write to a clone."


def _lines(node: Node, write: Call | None) -> tuple[Source, ...]:
    return sources(node.source, write.source if write else None)
