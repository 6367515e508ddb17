"""The JSON file of a report. Reading one only decodes and checks data: nothing in it is run."""

import json
from typing import Any

import msgspec

from inspector.errors import InspectorError
from inspector.graph import consistency, totals
from inspector.graph.findings import Findings
from inspector.graph.model import Graph, Source
from inspector.graph.sizes import format_bytes
from inspector.graph.stored import pack, twin, unpack

FORMAT = "autograd-inspector"
VERSION = 1
MAX_BYTES = 1024**3

_SAVE_AGAIN = "save it again with report.save('step.json')"


class _Header(msgspec.Struct):
    format: Any = None
    version: Any = None


_Report: Any = msgspec.defstruct(
    "Report",
    [
        ("format", str),
        ("version", int),
        ("activation_bytes", int),
        ("findings", twin(Findings)),
        ("graph", twin(Graph)),
        ("sources", list[twin(Source)]),  # type: ignore[misc]
        ("values", list[dict[str, Any]]),
    ],
)


def schema() -> dict[str, Any]:
    """The format as a JSON Schema."""
    return msgspec.json.schema(_Report)


def encode(graph: Graph, findings: Findings) -> bytes:
    total = totals.activation_bytes(graph)
    data = msgspec.json.encode(_Report(FORMAT, VERSION, total, **pack(graph, findings)))
    check_size(len(data), "The JSON")
    return data


def decode(data: bytes, name: str) -> tuple[Graph, Findings]:
    """`name` is what errors call the file."""
    try:
        # PowerShell and Notepad write UTF-16 and byte order marks.
        text = data.decode(json.detect_encoding(data))
        _check_header(text, name)
        stored = msgspec.json.decode(text, type=_Report)
        del text  # As large as the file, and the records are about to be built.
        graph, findings = unpack(stored)
    except IndexError:
        raise _inconsistent(name, "it names a source, storage or value that it lacks") from None
    except (msgspec.ValidationError, TypeError) as error:
        raise _inconsistent(name, str(error)) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        cause = "is cut short" if "truncated" in str(error) else f"is not readable JSON ({error})"
        raise InspectorError(f"{name} {cause}: {_SAVE_AGAIN}.") from None
    if fault := next(consistency.faults(graph, findings), None):
        raise _inconsistent(name, fault)
    if stored.activation_bytes != totals.activation_bytes(graph):
        raise _inconsistent(name, "its storages do not add up to its activation_bytes")
    return graph, findings


def check_size(nbytes: int, name: str) -> None:
    if nbytes > MAX_BYTES:
        raise InspectorError(
            f"{name} is larger than the limit of {format_bytes(MAX_BYTES)} for a report:"
            " inspect a shorter sequence or a part of the model."
        )


def _check_header(text: str, name: str) -> None:
    try:
        header = msgspec.json.decode(text, type=_Header)
    except msgspec.ValidationError:
        header = _Header()
    if header.format != FORMAT:
        raise InspectorError(
            f"{name} is not a report of {FORMAT}: pass a file made by report.save('step.json')."
        )
    if type(header.version) is not int or header.version < 1:
        raise _inconsistent(name, "it has no valid format version")
    if header.version > VERSION:
        raise InspectorError(
            f"{name} has format version {header.version}, newer than the version {VERSION} that"
            f" this release reads: upgrade {FORMAT}."
        )


def _inconsistent(name: str, fault: str) -> InspectorError:
    return InspectorError(f"{name} is inconsistent ({fault}): {_SAVE_AGAIN}.")
