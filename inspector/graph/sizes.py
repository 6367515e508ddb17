"""Byte counts as people read and type them."""

import re
from fractions import Fraction

from inspector.errors import InspectorError

_SIZE = re.compile(r"\+?(?P<number>\d[\d.,_]{0,40}|\.\d{1,40})\s*(?P<unit>[a-z]*|%)", re.IGNORECASE)
_PLAIN_NUMBER = re.compile(r"\d+(_\d+)*(\.\d*)?|\.\d+|\d{1,3}(,\d{3}){2,}")
_UNITS: dict[str, int] = {
    **dict.fromkeys(("b", "byte", "bytes"), 1),
    **{f"{prefix}b": 1000**power for power, prefix in enumerate("kmgt", 1)},
    **{f"{prefix}ib": 1024**power for power, prefix in enumerate("kmgt", 1)},
    **{f"{prefix}i": 1024**power for power, prefix in enumerate("kmgt", 1)},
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
    number, unit = _split(text, "64MiB or 1.5 GB")
    if unit in _UNITS or (number == 0 and not unit):
        return round(number * _UNITS.get(unit, 1))
    if f"{unit}ib" in _UNITS:
        start = f"{float(number):g}{unit.upper()}"
        raise InspectorError(
            f"{text!r} is ambiguous: write {start}B for powers of 1000"
            f" or {start}iB for powers of 1024."
        )
    raise InspectorError(
        f"{text!r} needs one of the units B, kB, MB, GB, TB, KiB, MiB, GiB or TiB."
    )


def parse_allowance(text: str, baseline: int) -> int:
    """Read a size, or a share of the baseline such as "2%", as whole bytes."""
    number, unit = _split(text, "2% or 64MiB")
    if number and not unit:
        bare = text.strip()
        raise InspectorError(
            f"{text!r} is ambiguous: write {bare}% for a share, or add a unit, as in {bare}MiB."
        )
    return baseline * number // 100 if unit == "%" else parse_bytes(text)


def _split(text: str, examples: str) -> tuple[Fraction, str]:
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise InspectorError(f"{text!r} is not a size: write one such as {examples}.")
    if not _PLAIN_NUMBER.fullmatch(match["number"]):
        raise InspectorError(
            f"The number in {text!r} is ambiguous: use a point for decimals and no other separator."
        )
    return Fraction(re.sub("[,_]", "", match["number"])), match["unit"].lower()
