"""A loss that keeps log-probabilities for every row and class of a wide output layer."""

from collections.abc import Iterator

from inspector.advice.regions import operands
from inspector.advice.rules.axes import keeps_order
from inspector.advice.rules.output_layer import OutputLayer, output_layer
from inspector.advice.savings import CHEAP, Advice, Rewrite, holds_of
from inspector.advice.scene import Scene, dtype_of, held, numel, shape_of, slot
from inspector.advice.wording import listed
from inspector.graph.model import Node

_CHUNKS = 8

_SELECTED = '''
import torch
import torch.nn.functional as F


def loss_of_labelled_rows(head, hidden, labels, {parameters}, reduction="{reduction}"):
    """{usage}
    """
    labelled = labels != ignore_index
    logits = {logits}
    return F.cross_entropy(
        logits, labels[labelled], reduction=reduction, label_smoothing=label_smoothing
    )
'''
_CHUNKED = '''
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint


def chunked_loss(head, hidden, labels, {parameters}, chunks={chunks}):
    """{usage}
    """
    options = dict(ignore_index=ignore_index, label_smoothing=label_smoothing, reduction="none")

    def losses_of(rows, targets):
        return F.cross_entropy({logits}, targets, **options)

    parts = zip(hidden.flatten(0, -2).chunk(chunks), labels.flatten().chunk(chunks))
    settings = dict(use_reentrant=False, preserve_rng_state=False)
    losses = torch.cat([checkpoint(losses_of, *part, **settings) for part in parts])
    return {reduction}
'''
_USAGE = """Use in place of F.cross_entropy({logits}, labels).

    If your code shifts, slices or transposes the logits, do that to `hidden` first.
    The defaults are the options that your loss had. Pass on any that vary."""
_ADJUST = """
    `adjust` must do all that your code does to the logits before the loss, casts included:
    {ops}. Without that, this is another loss."""
_REDUCTIONS = {
    0: "losses.view(labels.shape)  # Each is minus the label's log-probability.",
    1: "losses.sum() / (labels != ignore_index).sum()",
    2: "losses.sum()",
}


def logits(scene: Scene) -> Iterator[Rewrite]:
    for softmax in scene.named(["LogSoftmaxBackward0"]):
        is_by_row = softmax.values["dim"] in (-1, len(shape_of(softmax)) - 1)
        loss = _loss(scene, softmax) if is_by_row and slot(softmax, "result") else None
        if loss is None or slot(loss, "weight") or not (layer := output_layer(scene, softmax)):
            continue
        head = layer.product
        steps = [*scene.step(head), *layer.path, *scene.step(softmax), *scene.step(loss)]
        nodes = sorted({node.id: node for node in steps}.values(), key=lambda node: node.id)
        rows = numel(softmax) // shape_of(softmax)[-1]
        ignored, reduction = loss.values.get("ignored_targets", 0), loss.values.get("reduction", 0)
        assert isinstance(ignored, int) and isinstance(reduction, int)
        if rows > ignored >= rows / 2 and reduction:
            blanks = _blanks(scene, layer, softmax, loss, "hidden[labelled]")
            advice = _selected(ignored * 100 // rows, blanks, reduction)
            yield _selecting(advice, layer, loss, nodes, ignored / rows)
        elif rows >= 2 * _CHUNKS:
            calls = {head.call} if head.call is not None else set()
            keeps = operands(scene, scene.step(head), calls)
            keeps += [s.storage for s in held(loss) if s.storage and s.name in ("target", "index")]
            advice = _chunked(_blanks(scene, layer, softmax, loss, "rows"), reduction)
            involves = [head, *layer.adjustments, softmax, loss]
            yield Rewrite(advice, loss, holds_of(nodes), 0, keeps, involves)


def _loss(scene: Scene, softmax: Node) -> Node | None:
    """The node that picks each row's label, if no other op uses the log-probabilities."""
    users = scene.users(softmax)
    # Label smoothing adds a second user, inside the same call.
    is_one_call = softmax.call is not None and all(user.call == softmax.call for user in users)
    for user in users if is_one_call else filter(None, [scene.sole_user(softmax)]):
        if user.name not in ("NllLossBackward0", "GatherBackward0"):
            continue
        views = [scene.parents(user)[0]]
        while views[-1] is not softmax:
            views.append(scene.parents(views[-1])[0])
        *rows, classes = shape_of(views[0])
        is_by_row = user.name == "NllLossBackward0" or (
            user.values["dim"] in (-1, len(rows)) and shape_of(user) == (*rows, 1)
        )
        if is_by_row and classes == shape_of(softmax)[-1] and keeps_order(softmax, views[-2::-1]):
            return user
    return None


def _blanks(
    scene: Scene, layer: OutputLayer, softmax: Node, loss: Node, rows: str
) -> dict[str, str]:
    """What the pasted code needs to be this very loss."""
    call = scene.call(loss)
    smoothing = call.options.get("label_smoothing", 0.0) if call else 0.0
    ignore_index = loss.values.get("ignore_index", -100)
    parameters = f"ignore_index={ignore_index}, label_smoothing={smoothing}"
    logits, usage = "head({})", _USAGE
    if layer.adjustments:
        logits, parameters = f"adjust({logits})", f"*, adjust, {parameters}"
        ops = (
            scene.op(node) + (f" (line {node.source.line})" if node.source else "")
            for node in layer.adjustments
        )
        usage += _ADJUST.format(ops=listed(ops, len(layer.adjustments)))
    dtype = dtype_of(softmax)
    cast = "" if dtype == dtype_of(layer.product) else f".to(torch.{dtype})"
    return {
        "parameters": parameters,
        "usage": usage.format(logits=logits.format("hidden")),
        "logits": logits.format(rows) + cast,
    }


def _selecting(
    advice: Advice, layer: OutputLayer, loss: Node, nodes: list[Node], ignored: float
) -> Rewrite:
    """All that has a row for each label shrinks, and the mask of labelled rows is added."""
    head = layer.product
    rows, classes = shape_of(head)
    adjusting = {node.id for node in layer.adjustments}
    releases = [
        (node, saved)
        for node, saved in holds_of(nodes)
        if saved.shape and (node, saved.name) != (head.id, "mat2")
        if node not in adjusting or numel(saved) > classes
    ]
    sizes = {saved.storage.id: saved.nbytes for _, saved in releases if saved.storage}
    adds = round(sum(sizes.values()) * (1 - ignored)) + rows
    return Rewrite(advice, loss, releases, adds, (), [head, *layer.adjustments, loss])


def _selected(percent: int, blanks: dict[str, str], reduction: int) -> Advice:
    return Advice(
        "logits",
        "Select the labelled rows before the output layer",
        f"The loss keeps log-probabilities for every row and class, and {percent}% of the rows have"
        " a label that it ignores. Selecting waits for the device once a step.",
        _SELECTED.format(reduction="mean" if reduction == 1 else "sum", **blanks),
        "rounding",
    )


def _chunked(blanks: dict[str, str], reduction: int) -> Advice:
    return Advice(
        "logits",
        "Compute the output layer and the loss in chunks",
        "The loss keeps log-probabilities for every row and class, and backward makes more tensors"
        " of that size. In chunks only a part exists at a time, and the output layer runs twice.",
        _CHUNKED.format(reduction=_REDUCTIONS[reduction], chunks=_CHUNKS, **blanks),
        "rounding",
        CHEAP,
    )
