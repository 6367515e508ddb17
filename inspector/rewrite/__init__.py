"""Rewrites on live tensors: `slim` applies them, `verify` and `compare` put them on trial."""

from inspector.rewrite.slimming import slim
from inspector.rewrite.verification import compare, verify

__all__ = ["compare", "slim", "verify"]
