"""Live torch objects in, a graph out."""
