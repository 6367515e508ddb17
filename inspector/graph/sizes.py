"""Byte counts as people read and type them."""

import re

from inspector.errors import InspectorError

_SIZE = re.compile(r"(?P<number>\d[\d.,_]*|\.\d+)\s*(?P<unit>[a-z]*)", re.IGNORECASE)
_PLAIN_NUMBER = re.compile(r"\d+(_\d+)*(\.\d*)?|\.\d+|\d{1,3}(,\d{3}){2,}")
_UNITS = {
    **dict.fromkeys(("b", "byte", "bytes"), 1),
    **{f"{prefix}b": 1000**power for power, prefix in enumerate("kmgt", 1)},
    **{f"{prefix}ib": 1024**power for power, prefix in enumerate("kmgt", 1)},
}


def format_bytes(nbytes: int) -> str:
    """858.8 MiB"""
    size, unit = float(nbytes), "B"
    for larger in ("KiB", "MiB", "GiB", "TiB"):
        if round(abs(size), 1) < 1024:
            break
        size, unit = size / 1024, larger
    return f"{nbytes} B" if unit == "B" else f"{size:.1f} {unit}"


def format_change(nbytes: int) -> str:
    """+1.5 MiB"""
    return f"+{format_bytes(nbytes)}" if nbytes > 0 else format_bytes(nbytes)


def parse_bytes(text: str) -> int:
    """Read "1.5 GB" or "512mib". What could mean two sizes is refused."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise InspectorError(f"{text!r} is not a size: write one such as 64MiB or 1.5 GB.")
    number, unit = match["number"], match["unit"].lower()
    if not _PLAIN_NUMBER.fullmatch(number):
        raise InspectorError(
            f"The number in {text!r} is ambiguous: use a point for decimals and no other separator."
        )
    value = float(number.replace(",", ""))
    if unit in _UNITS or (value == 0 and not unit):
        return round(value * _UNITS.get(unit, 1))
    if f"{unit}b" in _UNITS and len(unit) == 1:
        prefix = unit.upper()
        raise InspectorError(
            f"{text!r} is ambiguous: write {number}{prefix}B for powers of 1000"
            f" or {number}{prefix}iB for powers of 1024."
        )
    raise InspectorError(
        f"{text!r} needs one of the units B, kB, MB, GB, TB, KiB, MiB, GiB or TiB."
    )
