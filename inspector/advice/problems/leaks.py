"""Tensors that outlive the backward pass that they were kept for."""

from collections.abc import Iterator

from inspector.advice.problems.merging import Sighting, merged
from inspector.advice.scene import Scene
from inspector.advice.wording import at, listed, sources
from inspector.graph.findings import Problem
from inspector.graph.model import Node
from inspector.graph.totals import is_cost


def parked_on_ctx(scene: Scene) -> list[Problem]:
    return merged("parked-on-ctx", _parked(scene))


def hook_cycle(scene: Scene) -> list[Problem]:
    """A payload that leads back to its own node was packed with its history."""
    nodes = [
        node
        for node in scene.nodes
        for saved in node.saved
        if saved.state == "packed" and saved.producer == node.id
    ]
    message = (
        "A pack hook keeps the very tensor that it is given, so an op's saved output points back at"
        " its own node. If backward never runs, not even gc.collect() frees that cycle."
        " Return tensor.detach() from the hook. save_on_cpu has this fault for CPU tensors."
    )
    return merged("hook-cycle", ((message, sources(nodes[0].source), node) for node in nodes))


def _is_the_users(scene: Scene, node: Node) -> bool:
    """Checkpoints, compiled regions and the insides of torch's ops use `ctx` on purpose."""
    if "Checkpoint" in node.name or node.name.startswith("CompiledFunction"):
        return False
    call = scene.call(node)
    return call is None or node.name == f"{call.op}Backward"


def _parked(scene: Scene) -> Iterator[Sighting]:
    for node in scene.nodes:
        parked = [
            saved
            for saved in node.saved
            if saved.name.startswith("ctx.") and saved.storage and is_cost(saved.storage)
        ]
        if not parked or not _is_the_users(scene, node):
            continue
        is_cycle = any(saved.producer == node.id for saved in parked)
        cycle = ", and its own output forms a cycle that only the garbage collector breaks"
        message = (
            f"{node.name.removesuffix('Backward')}{at(node.source)} keeps"
            f" {listed(saved.name for saved in parked)} as an attribute. That outlives backward and"
            f" escapes the in-place check{cycle if is_cycle else ''}. Use ctx.save_for_backward:"
            " it keeps as many bytes after forward, but frees them in backward."
        )
        yield message, sources(node.source), node
