"""What the kernel knows of the cell that is running, and closing the widgets of its last run."""

from typing import Any

from IPython.core.getipython import get_ipython

_widgets_by_cell: dict[str, list[tuple[str, Any]]] = {}
"""Each with the id of the request that made it."""


def _request() -> dict[str, Any]:
    kernel = getattr(get_ipython(), "kernel", None)
    return kernel.get_parent() if kernel else {}


def is_headless() -> bool:
    """Whether a program such as nbconvert runs the notebook, so that no widget could be used."""
    return _request().get("content", {}).get("allow_stdin") is False


def close_with_cell(widget: Any) -> None:
    """Close `widget` once its cell has run again or is deleted.

    ipywidgets keeps every open widget for the life of the kernel, and with it the model.
    """
    request = _request()
    if not request:
        widget.close()  # Nothing could draw it. It works all the same, and can be collected.
        return
    metadata, run = request.get("metadata", {}), request["header"]["msg_id"]
    # Not every client names its cells, and a callback of another widget has none.
    content = request["content"]
    cell = metadata.get("cellId") or content.get("code") or content.get("comm_id", "")
    current = [(run, widget)]
    for stale in (cell, *metadata.get("deletedCells", ())):
        for made_by, older in _widgets_by_cell.pop(stale, ()):
            if made_by == run:
                current.append((run, older))
            else:
                older.retire()
    _widgets_by_cell[cell] = current
