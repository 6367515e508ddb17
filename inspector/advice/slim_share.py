"""How much of a rewrite `inspector.slim` can do by itself.

It recomputes a tensor only from what an earlier node keeps anyway, where an edit may keep more.
"""

from inspector.advice.savings import Rewrite
from inspector.advice.scene import Hold, held, numel, shape_of
from inspector.graph.model import Storage

_SMALLEST = 1024
_WIDEST_HEAD = 256


def slim_share(rewrite: Rewrite) -> Rewrite:
    releases = [(node, saved) for node, saved in rewrite.releases if saved.nbytes >= _SMALLEST]
    if rewrite.advice.slim_rule == "attention":
        return rewrite._replace(releases=_probabilities(rewrite), adds=0, keeps=())
    if rewrite.advice.slim_rule == "recompute" or rewrite.advice.rebuilds:
        releases = [
            (node, saved)
            for node, saved in releases
            if saved.storage and _is_rebuilt(saved.storage, rewrite)
        ]
        return rewrite._replace(releases=releases, adds=0, keeps=())
    return rewrite._replace(releases=releases)


def _is_rebuilt(storage: Storage, rewrite: Rewrite) -> bool:
    """Whether all its large sources are kept by then. Small ones are copied."""
    sources = [s for s in rewrite.keeps if s.kind != "parameter" and 8 * s.nbytes > storage.nbytes]
    return storage.kind == "activation" and all(
        source.id != storage.id and source.holders and source.holders[0] <= storage.holders[0]
        for source in sources
    )


def _probabilities(rewrite: Rewrite) -> list[Hold]:
    """The T×T matrices, though not dropout's mask, if q and k are kept and any bias is small."""
    softmax = rewrite.node
    products = [n for n in rewrite.involves if n.id < softmax.id and "mm" in n.name.lower()]
    widths = [min((factor.shape or (0,))[-2:]) for factor in held(products[-1])]
    biases = [s for s in rewrite.keeps if s.shape[-2:] == shape_of(softmax)[-2:] and not s.holders]
    if products[-1].name != "BmmBackward0" or len(widths) < 2 or max(widths) > _WIDEST_HEAD:
        return []
    if any(8 * numel(bias) > numel(softmax) for bias in biases):
        return []
    return [
        (node, saved)
        for node, saved in rewrite.releases
        if saved.producer is not None and saved.producer >= softmax.id
        if numel(saved) == numel(softmax)
    ]
