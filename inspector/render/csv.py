"""One row for each saved tensor: the table behind the CSV file and `to_pandas`."""

import csv
import io
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

from inspector.errors import InspectorError
from inspector.graph import totals
from inspector.graph.kept import op_of
from inspector.graph.model import Graph
from inspector.render.words import place, printable, shape_text

if TYPE_CHECKING:
    import pandas

COLUMNS = (
    *("node_id", "node", "op", "module", "file", "line", "function", "code"),
    *("saved", "state", "shape", "dtype", "tensor_bytes"),
    *("storage_id", "storage_bytes", "kind", "device", "storage_name"),
    *("made_by", "made_in", "made_at", "activation_bytes"),
)
_OPTIONAL_INTEGERS = ("line", "storage_id", "storage_bytes")
_FORMULA_STARTS = ("=", "+", "-", "@")


def csv_text(graph: Graph) -> str:
    inert = cache(_inert)
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(COLUMNS)
    writer.writerows([inert(c) if type(c) is str else c for c in row] for row in _rows(graph))
    return buffer.getvalue()


def data_frame(graph: Graph) -> "pandas.DataFrame":
    try:
        import pandas
    except ImportError as error:
        raise InspectorError("to_pandas needs pandas: run pip install pandas.") from error
    frame = pandas.DataFrame(_rows(graph), columns=COLUMNS)
    return frame.astype(dict.fromkeys(_OPTIONAL_INTEGERS, "Int64"))


def _rows(graph: Graph) -> Iterator[tuple[Any, ...]]:
    """A storage's bytes stand in the last column of its first row only, so that column adds up."""
    uncharged = {storage.id: storage.nbytes for storage in totals.counted(graph)}
    shape_of = cache(shape_text)
    for node in graph.nodes:
        if not node.saved:
            continue
        source = node.source
        line = (source.file, source.line, source.function, source.text) if source else [None] * 4
        holder = node.id, node.name, op_of(graph, node), node.module, *line
        for saved in node.saved:
            shape = None if saved.shape is None else shape_of(saved.shape)
            tensor = saved.name, saved.state, shape, saved.dtype, saved.nbytes
            if storage := saved.storage:
                what = storage.id, storage.nbytes, storage.kind, storage.device, storage.name
                maker = storage.op, storage.module, place(storage.source)
                yield *holder, *tensor, *what, *maker, uncharged.pop(storage.id, 0)
            else:
                yield *holder, *tensor, *[None] * 8, 0


def _inert(text: str) -> str:
    """Spreadsheets run a cell that starts like a formula, unless a quote comes first."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
