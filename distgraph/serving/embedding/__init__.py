"""Vectors for nodes and edges that training never saw."""
