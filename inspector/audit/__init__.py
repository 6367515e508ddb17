"""Which ops of the installed torch save a tensor whose values backward never reads."""

from inspector.audit.records import Audit, Unread
from inspector.audit.supervisor import audit
from inspector.audit.tabulate import table

__all__ = ["Audit", "Unread", "audit", "table"]
