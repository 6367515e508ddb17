"""The process that probes torch's OpInfo samples. It says what it is about to do, and may die."""

import faulthandler
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import msgspec
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves

from inspector.audit.probe import Experiment
from inspector.audit.records import Began, Job, Listed, Message, Probed

_MOST_SAMPLES = 200
_MOST_SECONDS = 120
"""For one entry. A kernel that iterates may never converge on spoilt values."""


def run(job: Job, send: Callable[[Message], None]) -> None:
    entries = [entry for entry in op_db if entry.supports_autograd]
    unknown = sorted(set(job.ops).difference(*map(_names, entries)))
    entries = [entry for entry in entries if not job.ops or _names(entry).intersection(job.ops)]
    send(Listed(str(torch.__version__), [entry.full_name for entry in entries], unknown))
    read = set(job.read)
    for index, entry in list(enumerate(entries))[job.start :]:
        send(Began(index))
        faulthandler.dump_traceback_later(_MOST_SECONDS, exit=True)
        for experiment in _experiments(entry):
            # Samples are written for torch's own tests, and some cannot be differentiated.
            with suppress(RuntimeError, TypeError, ValueError):
                places = [place for place in experiment.slots() if place.slot not in read]
                for place in places if places and experiment.is_telling() else ():
                    send(Began(index, place.slot))
                    if is_read := experiment.reads(place):
                        read.add(place.slot)
                    send(Probed(place.slot, is_read, place.is_whole))


def _names(entry: Any) -> set[str]:
    """ "nn.functional.avg_pool2d" also answers to "avg_pool2d"."""
    return {entry.full_name, entry.name, entry.name.removeprefix("nn.functional.")}


def _experiments(entry: Any) -> Iterator[Experiment]:
    supported = entry.supported_backward_dtypes("cpu")
    reals = [dtype for dtype in (torch.float64, torch.float32) if dtype in supported]
    for dtype in reals[:1] + [torch.complex128] * (torch.complex128 in supported):
        for sample in islice(entry.sample_inputs("cpu", dtype, requires_grad=True), _MOST_SAMPLES):
            call = partial(entry.op, sample.input, *sample.args, **sample.kwargs)
            yield Experiment(call, tree_leaves((sample.input, sample.args, sample.kwargs)))


if __name__ == "__main__":
    # The messages get the real stdout to themselves: LAPACK prints its complaints there.
    with os.fdopen(os.dup(1), "wb", buffering=0) as channel:
        os.dup2(2, 1)
        warnings.simplefilter("ignore")
        torch.set_num_threads(1)
        run(
            msgspec.json.decode(sys.stdin.buffer.read(), type=Job),
            lambda message: channel.writelines([msgspec.json.encode(message) + b"\n"]),
        )
