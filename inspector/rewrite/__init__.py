"""Rewrites on live tensors: `slim` applies them, `verify` and `compare` put them on trial."""

from inspector.rewrite.slimming import slim

__all__ = ["slim"]
