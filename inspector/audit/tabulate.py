"""The audit as a table for the terminal."""

from rich.table import Table
from rich.text import Text

from inspector.advice.wording import listed
from inspector.audit.records import Audit


def table(audit: Audit) -> Table:
    caption = "A probe is evidence, not proof. Those marked * have a rule, and slim drops them."
    if audit.crashed:
        caption += f" The probe crashed on {listed(audit.crashed, most=8)}, and went on."
    title = (
        f"torch {audit.torch}: {len(audit.unread)} saved tensors that backward never reads,"
        f" in {audit.probed} ops"
    )
    result = Table(title=Text(title), caption=Text(caption), show_lines=True)
    for heading in ("Saved tensor", "Ops", "Formula", "Shape-only form"):
        result.add_column(heading, overflow="fold")
    for unread in audit.unread:
        name = f"{unread.node}.{unread.slot}{' *' * unread.has_rule}"
        cells = name, listed(unread.ops, most=3), unread.formula, unread.better_formula
        result.add_row(*(Text(cell or "") for cell in cells))
    return result
