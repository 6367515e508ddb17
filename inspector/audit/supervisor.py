"""Running the probes in a child process, and starting another wherever one dies."""

import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from importlib.util import find_spec
from tempfile import TemporaryFile

import msgspec

from inspector.advice import facts
from inspector.advice.formulas import formula, shape_only_form
from inspector.audit.records import Audit, Began, Job, Listed, Message, Probed, Slot, Unread
from inspector.errors import InspectorError

Progress = Callable[[int, int, str], None]
"""Takes how many entries are done, how many there are, and the name of the current one."""

_CHILD = (sys.executable, "-m", "inspector.audit.child")


class _Crash(Exception):
    """The child process died. The argument is the last that it printed."""


def audit(ops: Sequence[str] = (), progress: Progress | None = None) -> Audit:
    """Probe these OpInfo entries ("gather", "linalg.det"), or all of them."""
    if find_spec("expecttest") is None:
        raise InspectorError(
            "The audit reads torch's test samples, which need one more package:"
            " run pip install expecttest."
        )
    session = _Session(tuple(ops), progress)
    while not session.run():
        pass
    return session.result()


class _Session:
    def __init__(self, ops: tuple[str, ...], progress: Progress | None) -> None:
        self._ops, self._progress = ops, progress
        self._listing = Listed("", [], [])
        self._start = 0
        self._read: set[Slot] = set()
        self._evidence: dict[Slot, Counter[str]] = defaultdict(Counter)
        self._crashed: list[str] = []

    def run(self) -> bool:
        """Run one child, and say whether it got to the end."""
        doing: Began | None = None
        try:
            with closing(_messages(Job(self._ops, self._start, tuple(self._read)))) as messages:
                for message in messages:
                    doing = self._note(message, doing)
        except _Crash as crash:
            if doing is None:
                raise InspectorError(f"torch's OpInfo samples did not load: {crash}") from None
            self._crashed.append(self._listing.ops[doing.index])
            # Values that crash a kernel are read by it. Any other crash ends the entry.
            self._read.update(filter(None, [doing.slot]))
            self._start = doing.index + (doing.slot is None)
            return self._start == len(self._listing.ops)
        return True

    def result(self) -> Audit:
        self._report(len(self._listing.ops), "")
        slots = sorted(self._evidence.keys() - self._read)
        unread = tuple(_unread(*slot, self._evidence[slot]) for slot in slots)
        crashed = tuple(dict.fromkeys(self._crashed))
        return Audit(self._listing.torch, len(self._listing.ops), unread, crashed)

    def _note(self, message: Message, doing: Began | None) -> Began | None:
        """Take in a message, and return what the child is now doing."""
        match message:
            case Listed(unknown=[name, *_]):
                raise InspectorError(
                    f"torch's OpInfo database has no differentiable op named {name!r}:"
                    " use a name such as gather, avg_pool2d or linalg.det."
                )
            case Listed():
                self._listing = message
                return None
            case Began():
                if message.slot is None:
                    self._report(message.index, self._listing.ops[message.index])
                return message
            case Probed():
                assert doing
                if message.is_read:
                    self._read.add(message.slot)
                elif message.is_whole:
                    self._evidence[message.slot][self._listing.ops[doing.index]] += 1
                return Began(doing.index)

    def _report(self, done: int, name: str) -> None:
        if self._progress:
            self._progress(done, len(self._listing.ops), name)


def _messages(job: Job) -> Generator[Message, None, None]:
    pipe = subprocess.PIPE
    with (
        TemporaryFile() as log,
        subprocess.Popen(_CHILD, stdin=pipe, stdout=pipe, stderr=log) as child,
    ):
        assert child.stdin and child.stdout
        try:
            with child.stdin:
                child.stdin.write(msgspec.json.encode(job))
            yield from map(msgspec.json.Decoder(Message).decode, child.stdout)
            if child.wait():
                log.seek(0)
                raise _Crash(log.read().decode(errors="replace").strip().rpartition("\n")[2])
        finally:
            child.kill()


def _unread(node: str, slot: str, evidence: Counter[str]) -> Unread:
    text = formula(node)
    better = text and shape_only_form(text, [slot])
    has_rule = slot in facts.SHAPE_ONLY.get(node, ())
    return Unread(
        node,
        slot,
        tuple(evidence),
        evidence.total(),
        text,
        better if better != text else None,
        has_rule,
    )
