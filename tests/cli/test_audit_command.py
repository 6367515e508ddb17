import json

import pytest

pytest.importorskip("expecttest")


def test_the_audit_as_a_table_and_as_json(command):
    table, data = command("audit", "gather"), command("audit", "--json", "gather")
    assert (table.exit_code, data.exit_code) == (0, 0)
    assert "gather" in table.stdout.lower()
    assert len(json.loads(data.stdout)["unread"]) == 1
