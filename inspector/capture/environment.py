"""The settings under which a graph was made, since each can change what is saved."""

from collections.abc import Iterable

import torch

from inspector.capture import internals
from inspector.capture.tensors import dtype_name

_FLAGS = {
    "cudnn": lambda: torch.backends.cudnn.enabled,
    "mkldnn": lambda: torch.backends.mkldnn.enabled,
    "flash_attention": torch.backends.cuda.flash_sdp_enabled,
    "efficient_attention": torch.backends.cuda.mem_efficient_sdp_enabled,
    "cudnn_attention": torch.backends.cuda.cudnn_sdp_enabled,
    "math_attention": torch.backends.cuda.math_sdp_enabled,
}


class Environment:
    """Flags are read at the ops that obey them, because a run may set them for itself."""

    def __init__(self) -> None:
        self.autocast: set[str] = set()
        self._flags: set[tuple[bool, ...]] = set()
        self._sampled: set[object] = set()
        self._counters = internals.compile_counters()

    def sample_flags(self, place: object) -> None:
        """Once for each place in the code, which is as often as a `with` block can differ."""
        if place not in self._sampled:
            self._sampled.add(place)
            self._flags.add(_current_flags())

    def describe(self, devices: Iterable[str], training: set[bool]) -> dict[str, bool | int | str]:
        flags = zip(_FLAGS, zip(*(self._flags or [_current_flags()]), strict=True), strict=True)
        counters = internals.compile_counters().items()
        return {
            "torch": str(torch.__version__),
            "device": ", ".join(sorted(devices)),
            "autocast": ", ".join(sorted(self.autocast)) or "off",
            **({"training": _agreed(training)} if training else {}),
            **{name: _agreed(set(values)) for name, values in flags},
            **_place_in_group(),
            **{name: count - self._counters[name] for name, count in counters},
        }


def autocast_dtype(device_type: str) -> str | None:
    if torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type):
        return dtype_name(torch.get_autocast_dtype(device_type))
    return None


def _place_in_group() -> dict[str, int]:
    group = torch.distributed
    if group.is_available() and group.is_initialized():
        return {"rank": group.get_rank(), "world_size": group.get_world_size()}
    return {}


def _current_flags() -> tuple[bool, ...]:
    return tuple(bool(read()) for read in _FLAGS.values())


def _agreed(values: set[bool]) -> bool | str:
    return next(iter(values)) if len(values) == 1 else "mixed"
