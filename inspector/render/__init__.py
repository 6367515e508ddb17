"""A graph as text, tables, DOT and HTML: one format a file. Imports no torch."""
