import pytest

from inspector import InspectorError
from inspector.graph.sizes import format_bytes, format_change, parse_allowance, parse_bytes


@pytest.mark.parametrize(
    ("text", "nbytes"),
    [
        ("64MiB", 64 << 20),
        (" 512mib ", 512 << 20),
        ("1.5 GB", 1_500_000_000),
        ("1.5\u00a0gb", 1_500_000_000),
        ("2Gi", 2 << 30),
        (".5kB", 500),
        ("+10 MB", 10_000_000),
        ("1,048,576 bytes", 1 << 20),
        ("1_000 B", 1000),
        ("0", 0),
    ],
)
def test_sizes_as_people_type_them(text, nbytes):
    assert parse_bytes(text) == parse_allowance(text, 123) == nbytes


@pytest.mark.parametrize(("text", "nbytes"), [("2%", 20), ("0.7 %", 7), ("0%", 0), ("0.25%", 2)])
def test_shares_are_exact(text, nbytes):
    assert parse_allowance(text, 1000) == nbytes


@pytest.mark.parametrize("text", ["64M", "1g", "1,5 GB", "1,500MB", "1.2.3MB", "2", "0.02", "2,5%"])
def test_the_ambiguous_is_refused(text):
    with pytest.raises(InspectorError, match="ambiguous"):
        parse_allowance(text, 1000)


@pytest.mark.parametrize(
    "text", ["", "lots", "-1MB", "nan%", "5 furlongs", "9" * 5000 + "B"], ids=len
)
def test_nonsense_is_refused(text):
    with pytest.raises(InspectorError, match=r"not a size|needs one of the units"):
        parse_allowance(text, 1000)


def test_formatting():
    sizes = 0, 1023, 1024, 2**20 - 1, 3 * 2**29
    assert list(map(format_bytes, sizes)) == ["0 B", "1023 B", "1.0 KiB", "1.0 MiB", "1.5 GiB"]
    assert list(map(format_change, (2048, 0, -2048))) == ["+2.0 KiB", "0 B", "-2.0 KiB"]
