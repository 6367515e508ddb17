"""Frozen, tensor-free data, and what is computed from it alone. Imports no torch."""
