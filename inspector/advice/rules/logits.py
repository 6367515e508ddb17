"""A loss that keeps log-probabilities for every row and class of a wide output layer."""

from collections.abc import Iterator
from functools import cache

from inspector.advice import facts
from inspector.advice.regions import operands
from inspector.advice.savings import CHEAP, Advice, Rewrite, holds_of
from inspector.advice.scene import Scene, held, numel, shape_of, slot
from inspector.graph.model import Node

_HEADS = ("MmBackward0", "AddmmBackward0")
_LONGEST = 16
_CHUNKS = 8

_SELECTED = '''
import torch.nn.functional as F


def loss_of_labelled_rows(head, hidden, labels, ignore_index={ignore_index}, **options):
    """Use in place of F.cross_entropy(head(hidden), labels). Shift both first, if the loss does."""
    labelled = labels != ignore_index
    return F.cross_entropy(head(hidden[labelled]){upcast}, labels[labelled], **options)
'''
_CHUNKED = '''
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint


def chunked_loss(head, hidden, labels, ignore_index={ignore_index}, chunks={chunks}, **options):
    """Use in place of F.cross_entropy(head(hidden), labels). Shift both first, if the loss does."""

    def losses_of(rows, targets):
        logits = head(rows){upcast}
        return F.cross_entropy(
            logits, targets, ignore_index=ignore_index, reduction="none", **options
        )

    parts = zip(hidden.flatten(0, -2).chunk(chunks), labels.flatten().chunk(chunks))
    settings = dict(use_reentrant=False, preserve_rng_state=False)
    losses = torch.cat([checkpoint(losses_of, *part, **settings) for part in parts])
    return {reduction}
'''
_REDUCTIONS = {
    0: "losses.view(labels.shape)  # Each is minus the label's log-probability.",
    1: "losses.sum() / (labels != ignore_index).sum()",
    2: "losses.sum()",
}


def logits(scene: Scene) -> Iterator[Rewrite]:
    for softmax in scene.named(["LogSoftmaxBackward0"]):
        kept, loss, path = slot(softmax, "result"), _loss(scene, softmax), _head(scene, softmax)
        if kept is None or loss is None or not path:
            continue
        head, classes = path[-1], shape_of(softmax)[-1]
        is_by_row = softmax.values["dim"] in (-1, len(shape_of(softmax)) - 1)
        if not is_by_row or classes != shape_of(head)[-1] or slot(loss, "weight"):
            continue
        steps = [*scene.step(head), *path, *scene.step(softmax), *scene.step(loss)]
        nodes = sorted({node.id: node for node in steps}.values(), key=lambda node: node.id)
        rows, ignored = numel(softmax) // classes, loss.values.get("ignored_targets", 0)
        upcast = "" if kept.dtype == head.outputs[0].dtype else ".float()"
        settings = loss.values.get("ignore_index", -100), upcast
        reduction = loss.values.get("reduction", 0)
        assert isinstance(ignored, int) and isinstance(reduction, int)
        if rows > ignored >= rows / 2 and reduction:
            yield _selecting(
                _selected(ignored * 100 // rows, *settings), loss, nodes, ignored / rows
            )
        elif rows >= 2 * _CHUNKS:
            calls = {head.call} if head.call is not None else set()
            keeps = operands(scene, scene.step(head), calls)
            keeps += [s.storage for s in held(loss) if s.storage and s.name in ("target", "index")]
            advice = _chunked(*settings, reduction)
            yield Rewrite(advice, loss, holds_of(nodes), 0, keeps, [head, softmax, loss])


def _loss(scene: Scene, softmax: Node) -> Node | None:
    """The node that picks each row's label, if no other op uses the log-probabilities."""
    users = scene.users(softmax)
    # Label smoothing adds a second user, inside the same call.
    is_one_call = softmax.call is not None and all(user.call == softmax.call for user in users)
    for user in users if is_one_call else filter(None, [scene.sole_user(softmax)]):
        if user.name == "NllLossBackward0":
            return user
        if user.name == "GatherBackward0" and shape_of(user) == (*shape_of(softmax)[:-1], 1):
            return user
    return None


def _head(scene: Scene, node: Node) -> list[Node]:
    """The path back to the output layer, through ops that work row by row."""
    path: list[Node] = []
    while len(path) < _LONGEST and (parents := scene.parents(node)):
        path.append(node := max(parents, key=numel))
        if len(scene.users(node)) > 1:
            break
        if node.name in _HEADS:
            return path
        is_bias = node.name == "AddBackward0" and scene.op(node) == "linear"
        is_copy = node.name in facts.VIEW_NODES or node.name in (
            "CloneBackward0",
            "ToCopyBackward0",
        )
        if not (is_bias or is_copy or scene.op(node) in facts.POINTWISE_OPS):
            break
    return []


def _selecting(advice: Advice, loss: Node, nodes: list[Node], ignored: float) -> Rewrite:
    """All that has a row for each label shrinks, and the mask of labelled rows is added."""
    head = next(node for node in nodes if node.name in _HEADS)
    releases = [(n, s) for n, s in holds_of(nodes) if (n, s.name) != (head.id, "mat2") and s.shape]
    rows = shape_of(head)[0]
    sizes = {saved.storage.id: saved.nbytes for _, saved in releases if saved.storage}
    adds = round(sum(sizes.values()) * (1 - ignored)) + rows
    return Rewrite(advice, loss, releases, adds, (), [head, loss])


@cache
def _selected(percent: int, ignore_index: object, upcast: str) -> Advice:
    return Advice(
        "logits",
        "Select the labelled rows before the output layer",
        f"The loss keeps log-probabilities for every row and class, and {percent}% of the rows have"
        " a label that it ignores. Selecting waits for the device once a step.",
        _SELECTED.format(ignore_index=ignore_index, upcast=upcast),
        "rounding",
    )


@cache
def _chunked(ignore_index: object, upcast: str, reduction: int) -> Advice:
    settings = {"ignore_index": ignore_index, "upcast": upcast, "chunks": _CHUNKS}
    return Advice(
        "logits",
        "Compute the output layer and the loss in chunks",
        "The loss keeps log-probabilities for every row and class, and backward makes more tensors"
        " of that size. In chunks only a part exists at a time, and the output layer runs twice.",
        _CHUNKED.format(reduction=_REDUCTIONS[reduction], **settings),
        "rounding",
        CHEAP,
    )
